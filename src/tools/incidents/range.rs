//! Reads a part of a source, for `run --from --until` and `inspect --offset`. The stored offsets are not involved.

use std::sync::Arc;

use anyhow::{bail, ensure};
use clap::Args;

use super::{PartitionFilter, Position, open_offset_admin};
use crate::connector::Source;
use crate::pipeline::Spec;
use crate::record::{Batch, Checkpoints, Guarantee};
use crate::sink::SinkConfig;
use crate::source::{
    FileConfig, FilteredSource, Format, KafkaConfig, OffsetRange, OffsetStore, OpenOptions, RecordFilter, SourceConfig,
    Subscription, select_records,
};
use crate::tools::replay::find_keyed_sinks;
use crate::tools::sample::{read_without_commit, sample_records};

#[derive(Args, Clone)]
pub struct RecordRange {
    /// Reprocess from this time, duration before now (2h), offset or `earliest`, and leave the stored offsets unchanged
    #[arg(long, value_name = "POSITION")]
    from: Option<Position>,
    /// Reprocess up to this position, excluding it [default with --from: the current end]
    #[arg(long, value_name = "POSITION")]
    until: Option<Position>,
    #[command(flatten)]
    partitions: PartitionFilter,
}

impl RecordRange {
    pub fn is_set(&self) -> bool {
        self.has_position() || self.partitions.is_set()
    }

    pub fn has_position(&self) -> bool {
        self.from.is_some() || self.until.is_some()
    }

    fn get_positions(&self) -> (Position, Position) {
        (self.from.unwrap_or(Position::Earliest), self.until.unwrap_or(Position::Latest))
    }

    fn includes_record(&self, batch: &Batch, record: usize) -> bool {
        let (from, until) = self.get_positions();
        self.partitions.includes_partition(&batch.topic, batch.partition)
            && from.is_reached_by(batch, record)
            && !until.is_reached_by(batch, record)
    }

    /// Returns a pipeline that can run beside the one of `spec`. [`RecordRange::open_source`] must open its source.
    pub fn isolate_pipeline(&self, mut spec: Spec) -> anyhow::Result<Spec> {
        spec.source = self.restrict_source(&spec, &spec.source)?;
        (spec.admin_address, spec.lease) = (None, None);
        // A transaction commits offsets as a member of the group, and its ID would fence the pipeline's producer.
        if spec.policy.guarantee == Guarantee::ExactlyOnce {
            spec.policy.guarantee = Guarantee::AtLeastOnce;
            tracing::warn!(
                "a range is delivered at-least-once, without transactions: \
                 readers also get the events that the pipeline has written for these records"
            );
        }
        for sink in &mut spec.sinks {
            if let SinkConfig::Kafka(config) = sink {
                config.properties = config.properties.clone().without("transactional.id");
            }
        }
        for name in find_keyed_sinks(&spec, true)?.keys() {
            tracing::warn!("sink.{name} is keyed, so the range may overwrite the values that later records wrote");
        }
        Ok(spec)
    }

    pub fn open_source(&self, config: &SourceConfig, options: OpenOptions) -> anyhow::Result<Box<dyn Source>> {
        let source = config.open(options)?;
        Ok(match config {
            SourceConfig::File(_) => FilteredSource::wrap_source(source, Arc::new(self.clone())),
            _ => source,
        })
    }

    /// The result stores no offsets. For Kafka it reads only the range; a file cannot seek, and must be filtered.
    fn restrict_source(&self, spec: &Spec, source: &SourceConfig) -> anyhow::Result<SourceConfig> {
        match source {
            SourceConfig::Kafka(config) => {
                let offset_store = OffsetStore::Range(self.resolve_offsets(spec, source)?);
                Ok(SourceConfig::Kafka(KafkaConfig { offset_store, ..config.clone() }))
            }
            SourceConfig::File(config) => {
                let has_time = [self.from, self.until].iter().any(|end| matches!(end, Some(Position::Time(_))));
                ensure!(
                    !has_time || config.format == Format::Records,
                    "the lines of a file have no timestamps; give line numbers to --from and --until"
                );
                Ok(SourceConfig::File(FileConfig { offsets_file: None, ..config.clone() }))
            }
            SourceConfig::Http(_) => bail!("an HTTP source retains no records"),
        }
    }

    fn resolve_offsets(&self, spec: &Spec, source: &SourceConfig) -> anyhow::Result<OffsetRange> {
        let admin = open_offset_admin(spec, source)?;
        let (bounds, (from, until)) = (self.partitions.fetch_bounds(&*admin)?, self.get_positions());
        let (starts, ends) = (from.resolve_offsets(&*admin, &bounds)?, until.resolve_offsets(&*admin, &bounds)?);
        let mut checkpoints = Checkpoints::new();
        for (partition, start) in starts {
            let end = ends[&partition];
            ensure!(start <= end, "--from is after --until: offsets {start} and {end} of {partition}");
            if matches!(from, Position::Time(_)) && start > 0 && start == bounds[&partition].start {
                tracing::warn!("{partition} no longer has the offsets before {start}, which may belong to the range");
            }
            if start < end {
                tracing::info!("the range has offsets {start} to {} of {partition}", end - 1);
            }
            checkpoints.insert(partition, start.into());
        }
        Ok(OffsetRange::new(checkpoints, ends))
    }
}

impl RecordFilter for RecordRange {
    fn is_selected(&self, _: i32, batch: &Batch, record: usize) -> bool {
        self.includes_record(batch, record)
    }
}

#[derive(Args)]
pub struct RecordLocation {
    #[command(flatten)]
    partitions: PartitionFilter,
    /// Start at this offset
    #[arg(long, value_parser = clap::value_parser!(i64).range(0..))]
    offset: Option<i64>,
}

impl RecordLocation {
    /// As [`sample_records`], at this location.
    pub fn read_records(
        &self,
        spec: &Spec,
        source: &SourceConfig,
        count: usize,
        mut on_batch: impl FnMut(&Batch) -> anyhow::Result<()>,
    ) -> anyhow::Result<usize> {
        let (from, partitions) = (self.offset.map(Position::Offset), self.partitions.clone());
        let range = RecordRange { from, until: None, partitions };
        match source {
            _ if !range.is_set() => sample_records(source, count, on_batch),
            SourceConfig::Kafka(config) if from.is_none() => {
                let admin = open_offset_admin(spec, source)?;
                let starts = Position::Earliest.resolve_offsets(&*admin, &self.partitions.fetch_bounds(&*admin)?)?;
                let config = KafkaConfig { subscription: Subscription::Assign(starts), ..config.clone() };
                sample_records(&SourceConfig::Kafka(config), count, on_batch)
            }
            SourceConfig::Kafka(_) => read_without_commit(&range.restrict_source(spec, source)?, count, on_batch),
            _ => {
                let mut record_count = 0;
                read_without_commit(&range.restrict_source(spec, source)?, usize::MAX, |batch| {
                    let mut selected = select_records(batch, |record| range.includes_record(batch, record));
                    selected.truncate(selected.len().min(count - record_count));
                    record_count += selected.len();
                    if selected.is_empty() { Ok(()) } else { on_batch(&selected) }
                })?;
                Ok(record_count)
            }
        }
    }
}
