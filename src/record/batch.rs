//! The units passed between threads: a batch of input records, and the output events for one sink.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use super::resume::{Entry, EntryKind};
use super::{Message, Messages};
use crate::json::Span;

/// Identifies one assignment of one partition. A reassigned partition gets a new epoch, so that events from the
/// previous assignment can be ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch(u64);

impl Epoch {
    pub fn allocate_next() -> Epoch {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Epoch(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RecordPosition {
    /// The `offset` field of the envelope.
    pub offset: i64,
    /// The record's offset in the source being read. Differs from `offset` for a stored record or a dead letter.
    pub source_offset: i64,
}

/// Records of one partition, in order.
#[derive(Clone, Debug)]
pub struct Batch {
    pub epoch: Epoch,
    pub topic: Arc<str>,
    pub partition: i32,
    pub messages: Messages,
    /// One for each message.
    pub positions: Vec<RecordPosition>,
    /// Set unless the records come from the pipeline's source.
    pub entry: Option<Entry>,
}

impl Batch {
    pub fn new(epoch: Epoch, topic: Arc<str>, partition: i32) -> Batch {
        Batch { epoch, topic, partition, messages: Messages::default(), positions: Vec::new(), entry: None }
    }

    /// Appends a record without headers.
    pub fn push(&mut self, position: RecordPosition, key: Option<&[u8]>, value: Option<&[u8]>, timestamp: Option<i64>) {
        self.positions.push(position);
        self.messages.push(key, value, timestamp);
    }

    /// Returns the last of `batches` if it has this `topic` and `partition`, otherwise appends a new batch.
    pub fn get_last_or_push<'a>(
        batches: &'a mut Vec<Batch>,
        epoch: Epoch,
        topic: &str,
        partition: i32,
    ) -> &'a mut Batch {
        if batches.last().is_none_or(|last| (&*last.topic, last.partition) != (topic, partition)) {
            batches.push(Batch::new(epoch, topic.into(), partition));
        }
        batches.last_mut().expect("`batches` is not empty")
    }

    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    /// Keeps the first `count` records, and releases the memory of the others.
    pub fn truncate(&mut self, count: usize) {
        self.positions.truncate(count);
        self.positions.shrink_to(2 * count);
        self.messages.truncate(count);
        self.messages.shrink_buffers();
    }

    pub fn size_bytes(&self) -> usize {
        self.messages.size_bytes() + size_of_val(&self.positions[..])
    }

    /// Formats the coordinates of record `index` for messages: `payments[3] at offset 91422`.
    pub fn describe_record(&self, index: usize) -> String {
        match self.entry.as_ref().map(|entry| (entry.kind, entry.step.escape_debug())) {
            Some((EntryKind::WindowResult, step)) => return format!("a result of window {step}"),
            Some((EntryKind::Timer, step)) => return format!("a timer of step {step}"),
            _ => {}
        }
        format!("{}[{}] at offset {}", self.topic.escape_debug(), self.partition, self.positions[index].offset)
    }
}

/// Encoded events from one batch for one sink, in order.
#[derive(Debug, Default)]
pub struct Events {
    pub messages: Messages,
    /// For each event, the index of its record in the batch.
    pub records: Vec<u32>,
    /// The topic of each event if the sink's topic is a template, otherwise empty.
    topics: Vec<Span>,
    topic_names: Vec<u8>,
    /// The partition that the records came from.
    pub partition: i32,
    /// The destination partition of each event for a repartition topic, otherwise empty.
    pub partitions: Vec<i32>,
    /// For a changelog: the producer stores the offset after the last event that it has written.
    pub end_offset: Option<Arc<AtomicI64>>,
}

impl Events {
    pub fn new(partition: i32) -> Events {
        Events { partition, ..Events::default() }
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Message<'_>> {
        (0..self.len()).map(|index| self.messages.get(index))
    }

    /// Sets the topic of the next event.
    pub fn push_topic(&mut self, name: &[u8]) {
        self.topics.push(Span::from_written(&mut self.topic_names, |out| out.extend_from_slice(name)));
    }

    pub fn get_topic(&self, index: usize) -> Option<&str> {
        str::from_utf8(self.topics.get(index)?.get_slice(&self.topic_names)?).ok()
    }

    /// Returns the number of events whose record index is less than `record`.
    pub fn count_before_record(&self, record: usize) -> usize {
        self.records.partition_point(|&origin| (origin as usize) < record)
    }

    /// Drops the events of `record` and all later ones.
    pub fn truncate_at_record(&mut self, record: usize) {
        let count = self.count_before_record(record);
        self.messages.truncate(count);
        self.records.truncate(count);
        self.topics.truncate(count);
        self.partitions.truncate(count);
    }

    pub fn remove(&mut self, index: usize) {
        self.messages.remove(index);
        self.records.remove(index);
        if !self.topics.is_empty() {
            self.topics.remove(index);
        }
    }

    /// Memory used until delivery, including the client's overhead for each event.
    pub fn size_bytes(&self) -> usize {
        const CLIENT_OVERHEAD_BYTES: usize = 224;
        self.messages.size_bytes() + self.topic_names.len() + self.len() * CLIENT_OVERHEAD_BYTES
    }
}
