//! Measures one pipeline variant under one workload: a worker's processor and its sink.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use wasmweir::connector::{Sink, SinkRequest};
use wasmweir::pipeline::Spec;
use wasmweir::process::{Plan, Processor};
use wasmweir::record::{Batch, Epoch, Guarantee, Output, RecordPosition};
use wasmweir::sink::Sinks;
use wasmweir::task::Stall;

use crate::services::MockServer;
use crate::variant::PipelineVariant;
use crate::workload::Workload;

const BATCH_BYTES: usize = 256 << 10;
const ACK_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Measurement {
    /// Mean size of the decoder's input, including framing.
    pub bytes_per_record: f64,
    pub ns_per_record: f64,
}

pub struct Harness<'a> {
    pub server: &'a MockServer,
    /// Runs one timed round of 4 records, which only checks that the variant works.
    pub is_smoke_test: bool,
    /// The previous measurement's plan, whose compiled modules are reused.
    pub previous_plan: Option<Arc<Plan>>,
}

impl Harness<'_> {
    pub fn measure_variant(&mut self, variant: &PipelineVariant, workload: Workload) -> anyhow::Result<Measurement> {
        let directory = tempfile::tempdir()?;
        let (schema, encode) = variant.format.build_encoder(&workload.generate_order(0, true));
        self.server.set_schema(variant.format.get_schema_type(), &schema);
        ["order.avsc", "order.proto"]
            .iter()
            .try_for_each(|name| std::fs::write(directory.path().join(name), &schema))?;
        let spec = Spec::from_text(
            &directory.path().join("matrix.toml"),
            &variant.render_pipeline(workload, &self.server.url),
        )?;
        let plan = Arc::new(Plan::new(spec.plan_config.clone(), self.previous_plan.as_deref())?);
        self.previous_plan = Some(plan.clone());

        // Outside a smoke test, each of 200 partitions gets a record, and 1% of `record_count` is an integer.
        let record_count = if self.is_smoke_test { 4 } else { (2_000_000 / workload.record_size).clamp(200, 4000) };
        let records =
            workload.generate_records(record_count, |order| [variant.framing, encode(order).as_slice()].concat());
        let (mut processor, sinks) =
            (Processor::new(plan)?, Sinks::open(&spec.sinks, &[], Guarantee::AtLeastOnce, None)?);
        let (partitions, expected_count) = (
            build_partition_batches(&records, workload),
            (0..record_count).filter(|&index| workload.passes_filter(index)).count(),
        );
        let mut run_round = || -> anyhow::Result<()> {
            let delivered_count = deliver_batches(&mut processor, sinks.all[0].as_ref(), &partitions)?;
            ensure!(delivered_count == expected_count, "delivered {delivered_count} events, expected {expected_count}");
            Ok(())
        };

        // The untimed warm-up round fetches schemas and opens connections.
        run_round()?;
        let min_duration = Duration::from_millis(if self.is_smoke_test { 0 } else { 100 });
        let (start_time, cpu_start, mut round_count) = (Instant::now(), self.server.get_pipeline_cpu_time(), 0);
        while round_count == 0 || start_time.elapsed() < min_duration {
            run_round()?;
            round_count += 1;
        }
        Ok(Measurement {
            bytes_per_record: records.iter().map(Vec::len).sum::<usize>() as f64 / record_count as f64,
            ns_per_record: self.server.get_pipeline_cpu_time().saturating_sub(cpu_start).as_nanos() as f64
                / (round_count * record_count) as f64,
        })
    }
}

/// Distributes `records` round-robin and returns each partition's batches. More partitions give shorter batches.
fn build_partition_batches(records: &[Vec<u8>], workload: Workload) -> Vec<Vec<Batch>> {
    let build_partition = |partition: usize| {
        let record_indices: Vec<_> = (partition..records.len()).step_by(workload.partition_count).collect();
        let epoch = Epoch::allocate_next();
        let build_batch = |indices: &[usize]| {
            let mut batch = Batch::new(epoch, "orders".into(), partition as i32);
            for &index in indices {
                let (offset, key) = (index as i64, format!("c-{index:06}"));
                let position = RecordPosition { offset, source_offset: offset };
                batch.push(position, Some(key.as_bytes()), Some(&records[index]), Some(1_700_000_000_000 + offset));
                batch.messages.push_header(b"op", Some(if workload.passes_filter(index) { b"keep" } else { b"drop" }));
            }
            batch
        };
        record_indices.chunks(BATCH_BYTES / workload.record_size).map(build_batch).collect::<Vec<_>>()
    };
    (0..workload.partition_count).map(build_partition).collect()
}

/// Processes and sends every batch. Returns the number of events that `sink` acknowledged.
fn deliver_batches(processor: &mut Processor, sink: &dyn Sink, partitions: &[Vec<Batch>]) -> anyhow::Result<usize> {
    let (reply_sender, reply_receiver) = crossbeam_channel::unbounded();
    let (mut request_count, mut delivered_count) = (0, 0);
    for batches in partitions {
        // Sinks identify a partition by this `Arc`.
        let cancelled = Arc::new(AtomicBool::new(false));
        for batch in batches {
            let mut next_index = 0;
            while next_index < batch.len() {
                let mut output = process_batch(processor, batch, next_index)?;
                next_index = output.range.end;
                let Some(events) = output.events.pop().filter(|events| !events.is_empty()) else { continue };
                let (event_count, reply_sender) = (events.len(), reply_sender.clone());
                request_count += 1;
                sink.send(SinkRequest {
                    events: Arc::new(events),
                    range: 0..event_count,
                    is_isolated: false,
                    cancelled: cancelled.clone(),
                    lease_deadline: None,
                    report_progress: Box::new(|_| ()),
                    reply: Box::new(move |result| _ = reply_sender.send(result.map(|()| event_count))),
                });
            }
        }
    }
    for _ in 0..request_count {
        let reply =
            reply_receiver.recv_timeout(ACK_TIMEOUT).context("timed out waiting for the sink's acknowledgement")?;
        delivered_count += reply.map_err(|failure| anyhow!("sink request failed: {:?}", failure.error))?;
    }
    Ok(delivered_count)
}

/// Unlike `Processor::process_all`, returns an owned `Output`, which the sink requires.
fn process_batch(processor: &mut Processor, batch: &Batch, start_index: usize) -> anyhow::Result<Output> {
    let mut output = Output::default();
    while let Err(stall) = processor.process_records(batch, start_index..batch.len(), &mut output) {
        let Stall::SchemaPending(_) = stall else { return Err(stall.into()) };
        std::thread::sleep(Stall::SCHEMA_POLL_INTERVAL);
    }
    if let Some(poison) = output.poisons.first() {
        bail!("{}", poison.describe_failure(batch));
    }
    Ok(output)
}
