//! Records that are still in their source's format, so that a worker decompresses and parses them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{Batch, Epoch};

/// The records of one partition at `positions`, of which there may be none.
#[derive(Clone)]
pub struct EncodedBatch {
    pub epoch: Epoch,
    /// Never empty. It may be narrowed to any part of the original range.
    pub positions: Range<i64>,
    pub size_bytes: usize,
    pub data: Arc<dyn DecodeRecords>,
}

pub trait DecodeRecords: Send + Sync {
    /// Decodes the first records at `positions`: about `max_bytes` of them, and at least one if there is any. It may be
    /// called again for the same positions. It fails only if the data before the first record is corrupt.
    fn decode_records(&self, positions: Range<i64>, max_bytes: usize) -> Result<DecodedBatch, CorruptData>;
}

#[derive(Debug)]
pub struct DecodedBatch {
    pub batch: Arc<Batch>,
    /// The start of the positions that remain.
    pub next_position: i64,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct CorruptData(pub String);

impl EncodedBatch {
    /// Passes all records to `on_batch`, about `max_bytes` at a time.
    pub fn decode_all(
        mut self,
        max_bytes: usize,
        mut on_batch: impl FnMut(Batch) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        while !self.positions.is_empty() {
            let DecodedBatch { batch, next_position } = self.data.decode_records(self.positions.clone(), max_bytes)?;
            self.positions.start = next_position;
            if !batch.is_empty() {
                on_batch(Arc::unwrap_or_clone(batch))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for EncodedBatch {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "EncodedBatch({:?}, {:?})", self.epoch, self.positions)
    }
}

impl DecodedBatch {
    /// Keeps the first `count` records. The others become part of the positions that remain.
    pub fn truncate(&mut self, count: usize) {
        if let Some(first_dropped) = self.batch.positions.get(count) {
            self.next_position = first_dropped.source_offset;
            Arc::make_mut(&mut self.batch).truncate(count);
        }
    }
}
