//! Runs the real pipeline against a broker, with dedicated topics and a dedicated consumer group.
//!
//! The pipeline runs in a child process, so that its CPU time and memory exclude load generation and output reading.

mod child;
mod environment;
mod traffic;

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::ensure;
use child::PipelineProcess;
pub use child::run_pipeline_process;
pub use environment::{BenchEnvironment, TopicLayout};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use traffic::{LoadGenerator, OutputReader};

use super::report::Latency;
use super::snapshot::{MetricsSnapshot, SNAPSHOT_INTERVAL};
use super::{Bench, WARM_UP_RATIO, start_spinner};

/// Maximum time that any operation may run without progress.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);
/// Limits on the backlog size if `--records` is not set.
const MAX_BACKLOG_BYTES: u64 = 1 << 30;
const MAX_BACKLOG_RECORDS: u64 = 5_000_000;
/// Maximum records sent between reads of the output when the load generator is behind schedule.
const MAX_BURST_RECORDS: u64 = 10_000;

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

#[derive(Clone, Copy)]
pub enum Load {
    /// The number of records produced before the pipeline starts.
    Backlog(u64),
    /// The number of records produced per second.
    Steady(u64),
}

impl Load {
    /// Sizes a backlog for `duration` plus the warm-up, at the throughput of the offline run `trial`.
    pub(super) fn from_trial_run(duration: Duration, trial: &[MetricsSnapshot]) -> Load {
        let trial = MetricsSnapshot::compute_delta(trial);
        let required_records = trial.records as f64 / trial.seconds * duration.as_secs_f64() * (1.0 + WARM_UP_RATIO);
        let max_records = MAX_BACKLOG_BYTES / (trial.bytes / trial.records.max(1)).max(1);
        Load::Backlog((required_records as u64).min(max_records).clamp(1, MAX_BACKLOG_RECORDS))
    }

    pub fn get_rate(self) -> Option<u64> {
        if let Load::Steady(rate) = self { Some(rate) } else { None }
    }
}

/// Returns the snapshots taken after the warm-up and, for `Load::Steady`, the end-to-end latency.
pub(super) fn measure_pipeline(
    bench: &Bench,
    environment: &BenchEnvironment,
    load: Load,
    pipeline: Command,
) -> anyhow::Result<(Vec<MetricsSnapshot>, Option<Latency>)> {
    // Signals are converted to errors, so that the topics are deleted before exit. A second SIGINT exits immediately.
    signal_hook::flag::register_conditional_shutdown(SIGINT, 1, INTERRUPTED.clone())?;
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    let progress = start_spinner("creating topics");
    let _topics = environment.create_topics()?;
    let _state_directory = environment.create_state_directory()?;
    match load {
        Load::Backlog(record_count) => {
            progress.set_message("producing the backlog");
            LoadGenerator::new(environment, &bench.sample, None)?.produce_backlog(record_count)?;
            progress.set_message("measuring");
            Ok((measure_backlog(PipelineProcess::start(pipeline)?, record_count, bench.duration)?, None))
        }
        Load::Steady(rate) => {
            progress.set_message("measuring");
            measure_steady_rate(PipelineProcess::start(pipeline)?, bench, environment, rate)
        }
    }
}

fn check_interruption() -> anyhow::Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

fn measure_backlog(
    mut child: PipelineProcess,
    record_count: u64,
    duration: Duration,
) -> anyhow::Result<Vec<MetricsSnapshot>> {
    let warm_up = (record_count as f64 * WARM_UP_RATIO / (1.0 + WARM_UP_RATIO)) as u64;
    loop {
        std::thread::sleep(SNAPSHOT_INTERVAL);
        child.receive_snapshots()?;
        let first = child.snapshots.partition_point(|snapshot| snapshot.records <= warm_up) - 1;
        let measured = &child.snapshots[first..];
        match measured.iter().position(|snapshot| snapshot.records >= record_count) {
            // The pipeline was idle for part of the last interval, so it is excluded if enough snapshots remain.
            Some(last) => return Ok(measured[..if last > 4 { last } else { last + 1 }].to_vec()),
            None if MetricsSnapshot::compute_delta(measured).seconds >= duration.as_secs_f64() => {
                return Ok(measured.to_vec());
            }
            None => {}
        }
    }
}

fn measure_steady_rate(
    mut child: PipelineProcess,
    bench: &Bench,
    environment: &BenchEnvironment,
    rate: u64,
) -> anyhow::Result<(Vec<MetricsSnapshot>, Option<Latency>)> {
    while child.get_latest_snapshot().partitions < environment.count_input_partitions() {
        std::thread::sleep(SNAPSHOT_INTERVAL);
        child.receive_snapshots()?;
    }
    let (started, warm_up) = (Instant::now(), bench.duration.mul_f64(WARM_UP_RATIO));
    let (mut generator, mut reader) = (
        LoadGenerator::new(environment, &bench.sample, Some(started))?,
        OutputReader::new(environment, started, warm_up)?,
    );
    // Runs until the output of all sent records is received, because the last records may have the highest latency.
    let [mut first, mut last] = [child.snapshots.len() - 1; 2];
    loop {
        let elapsed = started.elapsed();
        if elapsed < warm_up + bench.duration {
            let target_count = (elapsed.as_secs_f64() * rate as f64) as u64 + 1;
            generator.send_up_to(target_count.min(generator.sent_count + MAX_BURST_RECORDS))?;
            last = child.snapshots.len() - 1;
            first = if elapsed < warm_up { last } else { first };
        } else if child.get_latest_snapshot().records >= generator.sent_count
            && reader.received_count >= child.get_latest_snapshot().events
        {
            return Ok((child.snapshots[first..=last].to_vec(), reader.summarize_latency()));
        }
        generator.poll_deliveries()?;
        reader.poll_events()?;
        child.receive_snapshots()?;
    }
}
