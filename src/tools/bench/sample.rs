//! The records that a benchmark cycles through, batched as a source would batch them.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Serialize;

use super::generate::generate_batch;
use crate::pipeline::Spec;
use crate::process::{Decoder, Plan, PlanConfig, Processor};
use crate::record::{Batch, Output};
use crate::source::SourceConfig;
use crate::state::TableId;
use crate::task::Stall;
use crate::tools::cases::Case;
use crate::tools::sample_state::{find_step_key, is_process_step, load_live_state};

const BATCH_BYTES: usize = 256 << 10;
/// A smaller sample is repeated up to this size, so that it fills batches and does not fit in the L1 and L2 CPU caches.
pub const MIN_SAMPLE_BYTES: usize = 4 << 20;
/// Reading an input file stops at this size.
const MAX_SAMPLE_BYTES: usize = 64 << 20;
const DEFAULT_VALUE_BYTES: usize = 400;
const REGISTRY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Sample {
    /// Contains at least one batch, and no batch is empty.
    pub(super) batches: Vec<SampleBatch>,
    pub(super) input: Input,
    /// The store's keys and values that each pass starts with.
    initial_state: Vec<(Vec<u8>, Vec<u8>)>,
}

pub struct SampleBatch {
    pub batch: Batch,
    /// Whether the records are JSON that represents a schema decoder's output.
    pub is_predecoded: bool,
}

#[derive(Clone, Serialize)]
pub struct Input {
    pub origin: Origin,
    /// Record count before repetition.
    pub records: u64,
    /// Mean size of key plus value.
    pub mean_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    File,
    Cases,
    Generated,
}

#[derive(Debug, thiserror::Error)]
#[error("the sample has reached its maximum size")]
struct SampleFull;

impl Sample {
    /// Reads up to `MAX_SAMPLE_BYTES` from the start of a file or stdin.
    pub fn from_source(source: &SourceConfig, plan: &Plan) -> anyhow::Result<Sample> {
        let (mut batches, mut size_bytes) = (Vec::new(), 0);
        let result = crate::tools::sample::sample_records(source, usize::MAX, |batch| {
            batches.push(SampleBatch { batch: batch.clone(), is_predecoded: false });
            size_bytes += batch.size_bytes();
            if size_bytes < MAX_SAMPLE_BYTES { Ok(()) } else { Err(SampleFull.into()) }
        });
        match result {
            Err(error) if !error.is::<SampleFull>() => Err(error),
            _ => Sample::new(Origin::File, &batches, plan).context("the input has no records"),
        }
    }

    /// Uses the most realistic records available without a broker: the source file, else `cases`, else generated ones.
    pub fn from_pipeline(source: &SourceConfig, cases: &[Case], plan: &Arc<Plan>) -> anyhow::Result<Sample> {
        // Only regular files are sampled: reading a pipe would consume the pipeline's input.
        if source
            .get_file_path()
            .and_then(|path| path.metadata().ok())
            .is_some_and(|metadata| metadata.is_file() && metadata.len() > 0)
        {
            return Sample::from_source(source, plan);
        }
        // Each case of a stateful pipeline has its own timeline, so their records do not form one stream.
        let inputs = cases.iter().filter(|_| !plan.config.is_stateful()).flat_map(Case::iter_valid_inputs);
        let batches: Vec<_> =
            inputs.map(|(batch, is_json)| SampleBatch::new(batch.clone(), is_json, &plan.config)).collect();
        Sample::new(Origin::Cases, &batches, plan)
            .map_or_else(|| Sample::generate_records(source, plan, DEFAULT_VALUE_BYTES), Ok)
    }

    /// Generates records with values of about `size` bytes.
    pub fn generate_records(source: &SourceConfig, plan: &Arc<Plan>, size: usize) -> anyhow::Result<Sample> {
        let topics =
            if let SourceConfig::Kafka(kafka) = source { kafka.subscription.list_named_topics() } else { Vec::new() };
        let topic = topics.first().copied().unwrap_or("generated");
        ensure!(
            !matches!(plan.config.decoders.get_for_topic(topic).value, Decoder::Telemetry(_) | Decoder::Module(_)),
            "records cannot be generated for this decoder\n  \
             help: save records with `wasmweir capture` and pass them with --input"
        );
        Sample::new(Origin::Generated, &[generate_batch(plan, topic, size)?], plan).context("no records were generated")
    }

    fn new(origin: Origin, originals: &[SampleBatch], plan: &Plan) -> Option<Sample> {
        let iter_records = || {
            originals
                .iter()
                .flat_map(|sample_batch| (0..sample_batch.batch.len()).map(move |index| (sample_batch, index)))
        };
        let (records, bytes) = (
            iter_records().count(),
            iter_records()
                .map(|(sample_batch, index)| sample_batch.batch.messages.get(index).size_bytes())
                .sum::<usize>(),
        );
        let input = Input { origin, records: records as u64, mean_bytes: bytes.checked_div(records)? as u64 };
        let size_bytes: usize = originals.iter().map(|sample_batch| sample_batch.batch.size_bytes()).sum();
        // Within one pass, a stateful step would drop repeated records as duplicates, or reject them as late.
        let repeat_count = if plan.config.is_stateful() { 1 } else { (MIN_SAMPLE_BYTES / size_bytes).max(1) };
        let mut batches_by_partition = BTreeMap::<_, Vec<SampleBatch>>::new();
        for (&SampleBatch { ref batch, is_predecoded }, index) in (0..repeat_count).flat_map(|_| iter_records()) {
            let partition_batches =
                batches_by_partition.entry((&batch.topic, batch.partition, is_predecoded)).or_default();
            if partition_batches.last().is_none_or(|last| last.batch.size_bytes() >= BATCH_BYTES) {
                partition_batches.push(SampleBatch {
                    batch: Batch::new(batch.epoch, batch.topic.clone(), batch.partition),
                    is_predecoded,
                });
            }
            let (copy, record) = (&mut partition_batches.last_mut()?.batch, batch.messages.get(index));
            copy.push(batch.positions[index], record.key(), record.value(), record.timestamp());
            record.headers().for_each(|(name, value)| copy.messages.push_header(name, value));
        }
        Some(Sample {
            batches: batches_by_partition.into_values().flatten().collect(),
            input,
            initial_state: Vec::new(),
        })
    }

    /// Makes each pass start with the live state that the `process` steps have for the keys of the sample, if that was
    /// read from `source`. The other steps start empty, so that they do not drop the records.
    pub fn load_initial_state(&mut self, spec: &Spec, source: &SourceConfig, plan: &Arc<Plan>) -> anyhow::Result<()> {
        let steps = plan.config.iter_stateful_steps().filter(|(_, step)| is_process_step(step));
        let table_ids: Vec<_> = steps.map(|(_, step)| TableId::new(&step.name)).collect();
        if self.input.origin != Origin::File || table_ids.is_empty() {
            return Ok(());
        }
        let live_state = load_live_state(spec, source, is_process_step)?;
        let mut processor = Processor::new(plan.clone())?;
        for SampleBatch { batch, .. } in &self.batches {
            processor.process_batch(batch, &mut Output::default(), |_| {})?;
        }
        for id in table_ids {
            let (mut prefix, mut sample_keys) = (Vec::new(), HashSet::<Vec<u8>>::new());
            id.write_key(&[], &mut prefix);
            processor.offline_state_mut().keyed.get_store().visit_entries(&prefix, |key, _| {
                sample_keys.extend(find_step_key(key).map(<[u8]>::to_vec));
                true
            })?;
            live_state.keyed.get_store().visit_entries(&prefix, |key, value| {
                if find_step_key(key).is_some_and(|key| sample_keys.contains(key)) {
                    self.initial_state.push((key.0.to_vec(), value.to_vec()));
                }
                true
            })?;
        }
        Ok(())
    }

    /// Gives `processor` the state that a pass starts with.
    pub(super) fn reset_state(&self, processor: &mut Processor) {
        if processor.plan().config.is_stateful() {
            let table = processor.reset_offline_state().keyed.get_table(0);
            self.initial_state.iter().for_each(|(key, value)| table.store.write_value(key, Some(value), true));
        }
    }

    pub(super) fn is_predecoded(&self) -> bool {
        self.batches.iter().any(|sample_batch| sample_batch.is_predecoded)
    }
}

impl SampleBatch {
    /// `is_json` is true if the records are JSON regardless of the format that the decoders expect.
    pub fn new(batch: Batch, is_json: bool, plan_config: &PlanConfig) -> SampleBatch {
        let decoding = plan_config.decoders.get_for_topic(&batch.topic);
        let has_schema =
            decoding.key.iter().chain([&decoding.value]).any(|decoder| matches!(decoder, Decoder::Schema(_)));
        SampleBatch { batch, is_predecoded: is_json && has_schema }
    }

    /// Calls [`Processor::process`], retrying for up to `REGISTRY_TIMEOUT` while schemas are being fetched.
    pub fn process(&self, processor: &mut Processor, records: Range<usize>, output: &mut Output) -> Result<(), Stall> {
        output.is_predecoded = self.is_predecoded;
        loop {
            match processor.process_records(&self.batch, records.clone(), output) {
                Err(Stall::SchemaPending(pending)) if pending.since.elapsed() < REGISTRY_TIMEOUT => {
                    std::thread::sleep(Stall::SCHEMA_POLL_INTERVAL)
                }
                result => return result,
            }
        }
    }
}
