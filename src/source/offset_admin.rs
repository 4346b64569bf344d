//! Reads and overwrites the stored offsets of a source, without running it.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::bail;

use super::SourceConfig;
use super::file::FileOffsetAdmin;
use super::kafka::KafkaOffsetAdmin;
use crate::record::{Checkpoints, Offsets, Partition};

/// The offsets that each partition retains.
pub type Bounds = BTreeMap<Partition, Range<i64>>;

/// Every method blocks. None joins a group, and only [`OffsetAdmin::write_offsets`] takes a lock.
pub trait OffsetAdmin {
    /// Returns, for example, `group payments`.
    fn describe_store(&self) -> String;

    fn fetch_bounds(&self) -> anyhow::Result<Bounds>;

    /// Returns the offset of the first record at or after `time` in each partition of `bounds`, or else its end.
    fn find_offsets_at(&self, bounds: &Bounds, time: jiff::Timestamp) -> anyhow::Result<Offsets>;

    /// Omits the partitions that have no stored offset.
    fn read_checkpoints(&self) -> anyhow::Result<Checkpoints>;

    /// `None` if the source has no consumer group.
    fn count_members(&self) -> anyhow::Result<Option<usize>> {
        Ok(None)
    }

    /// Fails if a running pipeline uses the store.
    fn write_offsets(&self, offsets: &Offsets) -> anyhow::Result<()>;
}

impl SourceConfig {
    /// `own_topics` are those that the pipeline writes on the source's cluster.
    pub fn open_offset_admin(&self, own_topics: &[String]) -> anyhow::Result<Box<dyn OffsetAdmin>> {
        Ok(match self {
            SourceConfig::Kafka(config) => Box::new(KafkaOffsetAdmin::connect(config, own_topics)?),
            SourceConfig::File(config) => Box::new(FileOffsetAdmin::new(config)?),
            SourceConfig::Http(_) => bail!("an HTTP source stores no offsets"),
        })
    }
}

/// The context of a failure to open an offsets file, which a running pipeline has locked.
pub(super) const RESET_CONTEXT: &str = "cannot reset the offsets, which requires that the pipeline is stopped";

pub(super) fn to_checkpoints(offsets: &Offsets) -> Checkpoints {
    offsets.iter().map(|(partition, &offset)| (partition.clone(), offset.into())).collect()
}
