//! Runs processors over the sample without a source or sinks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::report::{Latency, LatencyRecorder};
use super::snapshot::{self, MetricsSnapshot, SNAPSHOT_INTERVAL};
use super::{Bench, Sample, WARM_UP_RATIO};
use crate::observe::Monitor;
use crate::process::{Plan, PlanConfig, Processor};
use crate::record::{Batch, Output, RecordOutcome, Stage};
use crate::task::{Stall, spawn_thread};

/// Limits the snapshot count, so that a long run's snapshots do not inflate its peak memory.
const MAX_SNAPSHOTS: u32 = 200;
const PROFILED_BATCHES: usize = 16;
const PROFILED_RECORDS: usize = 32;

/// Saturates all workers and returns the snapshots taken during `duration`, after the warm-up.
pub fn measure_throughput(bench: &Bench, duration: Duration) -> anyhow::Result<Vec<MetricsSnapshot>> {
    let processors = (0..bench.workers).map(|_| Processor::new(bench.plan.clone())).collect::<Result<Vec<_>, _>>()?;
    let (monitor, should_stop) = (Monitor::default(), Arc::new(AtomicBool::new(false)));
    let workers = processors.into_iter().enumerate().map(|(index, processor)| {
        let (sample, monitor, should_stop) = (bench.sample.clone(), monitor.clone(), should_stop.clone());
        let first_batch =
            if bench.plan.config.is_stateful() { 0 } else { index * sample.batches.len() / bench.workers };
        spawn_thread("worker", move || run_worker(processor, &sample, first_batch, &monitor, &should_stop))
    });
    let (workers, started): (Vec<_>, _) = (workers.collect(), Instant::now());
    // Each period is extended until at least one record completes, however slow a module is.
    let collect_snapshots = |period: Duration| {
        let take_snapshot = || {
            let status = monitor.lock().clone();
            MetricsSnapshot::from_status(status, started)
        };
        let (mut snapshots, period_start) = (vec![take_snapshot()], Instant::now());
        let is_complete = |snapshots: &[MetricsSnapshot]| {
            period_start.elapsed() >= period && MetricsSnapshot::compute_delta(snapshots).records > 0
        };
        while !is_complete(&snapshots) && !workers.iter().any(|worker| worker.is_finished()) {
            std::thread::sleep(SNAPSHOT_INTERVAL.max(period / MAX_SNAPSHOTS));
            snapshots.push(take_snapshot());
        }
        snapshots
    };
    collect_snapshots(duration.mul_f64(WARM_UP_RATIO));
    snapshot::reset_peak_memory();
    let snapshots = collect_snapshots(duration);
    should_stop.store(true, Ordering::Relaxed);
    workers.into_iter().try_for_each(|worker| worker.join().expect("the panic hook exits the process"))?;
    Ok(snapshots)
}

fn run_worker(
    mut processor: Processor,
    sample: &Sample,
    first_batch: usize,
    monitor: &Monitor,
    should_stop: &AtomicBool,
) -> Result<(), Stall> {
    let (plan, mut output) = (processor.plan().clone(), Output::default());
    for (index, sample_batch) in sample.batches.iter().enumerate().cycle().skip(first_batch) {
        if index == 0 {
            sample.reset_state(&mut processor);
        }
        let mut next_index = 0;
        while next_index < sample_batch.batch.len() {
            if should_stop.load(Ordering::Relaxed) {
                return Ok(());
            }
            sample_batch.process(&mut processor, next_index..sample_batch.batch.len(), &mut output)?;
            update_counters(&sample_batch.batch, &output, &plan.config, monitor);
            next_index = output.range.end;
        }
        if index + 1 == sample.batches.len() && plan.config.is_stateful() {
            // Window results and timers add to the time of their stages, but are no input records.
            processor.fire_timers(true, &mut Output::default(), |_, output| {
                let mut status = monitor.lock();
                for &(stage, time) in &output.timings {
                    status.get_stage_mut(&plan.config.get_stage_name(stage)).seconds += time.as_secs_f64();
                }
            })?;
        }
    }
    Ok(())
}

/// Aggregates `output` before locking `monitor`, to minimize lock contention between workers.
fn update_counters(batch: &Batch, output: &Output, plan_config: &PlanConfig, monitor: &Monitor) {
    let bytes: usize = output.range.clone().map(|index| batch.messages.get(index).size_bytes()).sum();
    let count_outcome =
        |outcome: RecordOutcome| output.outcomes.iter().filter(|&&actual| actual == outcome).count() as u64;
    let stages = output.timings.iter().map(|&(stage, time)| {
        (
            plan_config.get_stage_name(stage),
            time,
            count_outcome(RecordOutcome::Filtered(stage)),
            count_outcome(RecordOutcome::Poison(stage)),
        )
    });
    let stages: Vec<_> = stages.collect();
    let mut status = monitor.lock();
    status.records_in += output.range.len() as u64;
    status.bytes_in += bytes as u64;
    for (name, time, filtered, poison) in stages {
        let stage = status.get_stage_mut(&name);
        stage.seconds += time.as_secs_f64();
        stage.filtered += filtered;
        stage.poison += poison;
    }
}

/// Measures the latency of single-record batches on one worker.
pub fn measure_latency(bench: &Bench, duration: Duration) -> anyhow::Result<Option<Latency>> {
    let (mut processor, mut output) = (Processor::new(bench.plan.clone())?, Output::default());
    let batches = &bench.sample.batches;
    let mut records: Vec<_> = batches
        .iter()
        .flat_map(|sample_batch| (0..sample_batch.batch.len()).map(move |index| (sample_batch, index)))
        .collect();
    // Interleaves the batches, so that a short measurement covers every topic. That would make records late
    // for a window.
    if !bench.plan.config.is_stateful() {
        records.sort_by_key(|(_, index)| *index);
    }
    let (mut latencies, started, warm_up) =
        (LatencyRecorder::default(), Instant::now(), duration.mul_f64(WARM_UP_RATIO));
    for (position, &(sample_batch, index)) in records.iter().enumerate().cycle() {
        if position == 0 {
            bench.sample.reset_state(&mut processor);
        }
        let call_start = Instant::now();
        sample_batch.process(&mut processor, index..index + 1, &mut output)?;
        let (latency, start_offset) = (call_start.elapsed(), call_start - started);
        if start_offset >= warm_up {
            latencies.record(latency);
            if start_offset + latency >= warm_up + duration {
                break;
            }
        }
    }
    Ok(latencies.summarize("a single record, from decoding to encoding"))
}

/// Returns the stages in execution order, each with the mean size in bytes of its full input envelopes.
pub fn profile_stages(bench: &Bench) -> anyhow::Result<Vec<(Stage, Option<u64>)>> {
    let plan = Plan::new(bench.plan.config.clone(), Some(&bench.plan))?.with_tracing();
    let mut processor = Processor::new(Arc::new(plan))?;
    let mut output = Output { traces: Some(Vec::new()), ..Output::default() };
    let (mut order, mut sizes, batches) = (Vec::<Stage>::new(), Vec::<(Stage, u64)>::new(), &bench.sample.batches);
    for sample_batch in batches.iter().step_by(batches.len().div_ceil(PROFILED_BATCHES)) {
        sample_batch.process(&mut processor, 0..sample_batch.batch.len().min(PROFILED_RECORDS), &mut output)?;
        order.extend(output.timings.iter().skip(order.len()).map(|timing| timing.0));
        sizes.extend(output.traces.iter().flatten().map(|trace| (trace.stage, trace.envelope.len() as u64)));
    }
    // A stateful plan skips the stages that no event reaches, such as those after a window.
    for stage in (0..bench.plan.config.steps.len() as u16).map(Stage::Step).chain([Stage::Output]) {
        if !order.contains(&stage) {
            order.push(stage);
        }
    }
    let mean_size_after = |stage: Stage| {
        let sizes = || sizes.iter().filter(|entry| entry.0 == stage).map(|entry| entry.1);
        sizes().sum::<u64>().checked_div(sizes().count() as u64)
    };
    let means = std::iter::once(None).chain(order.iter().map(|&stage| mean_size_after(stage)));
    Ok(order.iter().copied().zip(means).collect())
}
