//! Decodes records that stand for those of other partitions: dead letters, and records of a repartition topic.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Batch, CorruptData, DecodeRecords, DecodedBatch, EncodedBatch};

/// Converts every record of a batch, in order.
type RestoreRecords = fn(&Batch) -> Vec<Batch>;

pub fn wrap_decoder(batch: EncodedBatch, restore_records: RestoreRecords) -> EncodedBatch {
    let data = Arc::new(RestoringDecoder { inner: batch.data, restore_records, pending: Mutex::default() });
    EncodedBatch { data, ..batch }
}

struct RestoringDecoder {
    inner: Arc<dyn DecodeRecords>,
    restore_records: RestoreRecords,
    /// A batch has one original partition, so one call restores several. Each is kept here with its positions.
    pending: Mutex<VecDeque<(Range<i64>, Batch)>>,
}

impl DecodeRecords for RestoringDecoder {
    fn decode_records(&self, positions: Range<i64>, max_bytes: usize) -> Result<DecodedBatch, CorruptData> {
        let mut pending = self.pending.lock();
        if !pending.front().is_some_and(|(range, _)| range.start == positions.start && range.end <= positions.end) {
            let decoded = self.inner.decode_records(positions.clone(), max_bytes)?;
            if decoded.batch.is_empty() {
                return Ok(decoded);
            }
            let mut start = positions.start;
            pending.clear();
            pending.extend((self.restore_records)(&decoded.batch).into_iter().map(|batch| {
                let end = batch.positions[batch.len() - 1].source_offset + 1;
                (std::mem::replace(&mut start, end)..end, batch)
            }));
        }
        let (range, batch) = pending.pop_front().expect("a batch with records restores at least one batch");
        Ok(DecodedBatch { batch: Arc::new(batch), next_position: range.end })
    }
}
