//! A source that returns only some of the records of another.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::connector::{Positions, Retention, Source, SourceEvent, TransactionOffsets};
use crate::record::{Batch, CorruptData, DecodeRecords, DecodedBatch, EncodedBatch, Epoch, Poison};

/// `partition` is the index of the partition that is read, which for a stored record differs from that of `batch`.
pub trait RecordFilter: Send + Sync {
    fn is_selected(&self, partition: i32, batch: &Batch, record: usize) -> bool;

    /// Returns what to commit once every selected record before `position` has completed.
    fn limit_commit(&self, _partition: i32, position: i64) -> i64 {
        position
    }

    fn mark_completed(&self, _partition: i32, _position: i64) {}
}

/// Copies the records of `batch` whose index `is_selected` accepts.
pub fn select_records(batch: &Batch, is_selected: impl Fn(usize) -> bool) -> Batch {
    let mut selected = Batch::new(batch.epoch, batch.topic.clone(), batch.partition);
    for record in (0..batch.len()).filter(|&record| is_selected(record)) {
        let message = batch.messages.get(record);
        selected.push(batch.positions[record], message.key(), message.value(), message.timestamp());
        message.headers().for_each(|(name, value)| selected.messages.push_header(name, value));
    }
    selected
}

struct FilteredDecoder {
    inner: Arc<dyn DecodeRecords>,
    filter: Arc<dyn RecordFilter>,
    partition: i32,
}

impl DecodeRecords for FilteredDecoder {
    fn decode_records(&self, mut positions: Range<i64>, max_bytes: usize) -> Result<DecodedBatch, CorruptData> {
        loop {
            let DecodedBatch { batch, next_position } = self.inner.decode_records(positions.clone(), max_bytes)?;
            let selected = select_records(&batch, |record| self.filter.is_selected(self.partition, &batch, record));
            positions.start = next_position;
            if !selected.is_empty() || positions.is_empty() {
                return Ok(DecodedBatch { batch: Arc::new(selected), next_position });
            }
        }
    }
}

pub struct FilteredSource {
    inner: Box<dyn Source>,
    filter: Arc<dyn RecordFilter>,
    /// The partition index of each assignment.
    partitions: HashMap<Epoch, i32>,
}

impl FilteredSource {
    pub fn wrap_source(inner: Box<dyn Source>, filter: Arc<dyn RecordFilter>) -> Box<dyn Source> {
        Box::new(FilteredSource { inner, filter, partitions: HashMap::new() })
    }

    fn filter_event(&mut self, event: SourceEvent, events: &mut Vec<SourceEvent>) {
        if let SourceEvent::Assigned { epoch, partition, .. } = &event {
            self.partitions.insert(*epoch, partition.index);
        }
        match event {
            SourceEvent::Records(batch) => {
                let (epoch, partition) = (batch.epoch, self.partitions[&batch.epoch]);
                let selected = select_records(&batch, |record| self.filter.is_selected(partition, &batch, record));
                events.push(SourceEvent::Records(selected));
                let end = batch.positions.last().map(|last| last.source_offset + 1);
                events.extend(end.map(|position| SourceEvent::Skipped { epoch, position }));
            }
            SourceEvent::EncodedRecords(batch) => {
                let (filter, partition) = (self.filter.clone(), self.partitions[&batch.epoch]);
                let data = Arc::new(FilteredDecoder { inner: batch.data, filter, partition });
                events.push(SourceEvent::EncodedRecords(EncodedBatch { data, ..batch }));
            }
            other => events.push(other),
        }
    }

    fn limit_positions(&self, positions: &Positions) -> Positions {
        let limit =
            |&(epoch, position): &(Epoch, i64)| (epoch, self.filter.limit_commit(self.partitions[&epoch], position));
        positions.iter().map(limit).collect()
    }
}

impl Source for FilteredSource {
    fn poll_events(&mut self, max_bytes: usize, events: &mut Vec<SourceEvent>) -> anyhow::Result<bool> {
        let mut unfiltered = Vec::new();
        // Events may accompany an error.
        let result = self.inner.poll_events(max_bytes, &mut unfiltered);
        unfiltered.into_iter().for_each(|event| self.filter_event(event, events));
        result
    }

    fn start_commit(&mut self, positions: Positions) {
        let positions = self.limit_positions(&positions);
        self.inner.start_commit(positions);
    }

    fn acknowledge_records(&mut self, batch: &Batch, records: Range<usize>, skipped: &[Poison]) {
        for position in &batch.positions[records.clone()] {
            self.filter.mark_completed(self.partitions[&batch.epoch], position.source_offset);
        }
        self.inner.acknowledge_records(batch, records, skipped);
    }

    fn get_transaction_offsets(&self, positions: &Positions) -> Option<TransactionOffsets> {
        self.inner.get_transaction_offsets(&self.limit_positions(positions))
    }

    fn stop_reading(&mut self) {
        self.inner.stop_reading();
    }

    fn is_assignment_stable(&self) -> bool {
        self.inner.is_assignment_stable()
    }

    fn get_end_position(&self, epoch: Epoch) -> Option<i64> {
        self.inner.get_end_position(epoch)
    }

    fn get_recent_end(&self, epoch: Epoch) -> Option<i64> {
        self.inner.get_recent_end(epoch)
    }

    fn retention(&self) -> Retention {
        self.inner.retention()
    }

    fn is_unbounded(&self) -> bool {
        self.inner.is_unbounded()
    }

    fn pause_partition(&mut self, epoch: Epoch) {
        self.inner.pause_partition(epoch);
    }

    fn resume_at(&mut self, epoch: Epoch, position: i64) {
        self.inner.resume_at(epoch, position);
    }

    fn release_revoked(&mut self) -> anyhow::Result<()> {
        self.inner.release_revoked()
    }
}
