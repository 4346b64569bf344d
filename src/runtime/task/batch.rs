//! Consecutive records of one fetched batch, and their progress through workers and sinks.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use crate::connector::SendFailure;
use crate::record::{Batch, EncodedBatch, Events, Poison, RecordOutcome, Tick};
use crate::runtime::{CompletedRecords, Delivery, RuntimeConfig, StateVersions};

/// Charged to the buffer for each batch, which bounds their number when each has only one record.
const BATCH_OVERHEAD_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum BatchState {
    Waiting,
    Running,
    /// Processed, and waiting for earlier batches or a commit.
    Processed,
    /// Its events may be sent to the sinks without transactions. The released batches are a prefix of a partition's.
    Released,
}

/// It stays `Pending` in a pipeline without transactions. The other states are those of a prefix of the batches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransactionState {
    Pending,
    /// It is in the open transaction, so its events may be sent to the transactional sinks.
    Enlisted,
    Committed,
}

#[derive(Clone)]
pub enum Records {
    /// Only before [`BatchState::Processed`].
    Encoded(EncodedBatch),
    Decoded(Arc<Batch>),
}

pub struct InFlightBatch {
    pub id: u64,
    pub records: Records,
    /// Indexes into decoded `records`. Empty only until the first job has returned them.
    pub range: Range<usize>,
    pub state: BatchState,
    pub transaction: TransactionState,
    /// Set if its job generates the records, which then cover no positions.
    pub tick: Option<Tick>,
    /// Set by its job in a stateful pipeline.
    pub versions: Option<StateVersions>,
    /// Fixed by its first job, so that a partition changes plans at one offset.
    pub plan_version: Option<u64>,
    pub fetched_at: Instant,
    /// Its outcomes have been added to the partition's `FailureRuns`.
    pub is_counted: bool,
    pub outcomes: Vec<RecordOutcome>,
    pub poisons: Vec<Poison>,
    pub outputs: Vec<SinkOutput>,
}

/// A batch's events for one sink.
pub struct SinkOutput {
    pub id: u64,
    pub sink: usize,
    pub events: Arc<Events>,
    /// The events from this index on belong to records that have been dropped.
    pub end: usize,
    /// The events before this index are acknowledged or skipped.
    pub acked: usize,
    /// The events before this index have been accepted once, so a retry need not isolate them.
    pub max_acked: usize,
    /// The end of the range that is in flight.
    pub in_flight_end: Option<usize>,
    /// Events that must not be sent again.
    skipped: BTreeSet<usize>,
    /// The subset of `skipped` that the sink has acknowledged.
    written_early: BTreeSet<usize>,
    pub failure: Option<SendFailure>,
    /// An event's index, and how many times it has gone unacknowledged.
    attempts: (usize, u32),
}

impl Records {
    pub fn get_decoded(&self) -> &Arc<Batch> {
        match self {
            Records::Decoded(batch) => batch,
            Records::Encoded(_) => unreachable!("a processed batch is decoded"),
        }
    }

    pub fn get_position(&self, record: usize) -> i64 {
        self.get_decoded().positions[record].source_offset
    }
}

impl InFlightBatch {
    pub fn new(id: u64, records: Records, range: Range<usize>, fetched_at: Instant) -> InFlightBatch {
        let (outcomes, poisons, outputs) = Default::default();
        InFlightBatch {
            id,
            records,
            range,
            state: BatchState::Waiting,
            transaction: TransactionState::Pending,
            tick: None,
            versions: None,
            plan_version: None,
            fetched_at,
            is_counted: false,
            outcomes,
            poisons,
            outputs,
        }
    }

    pub fn get_position(&self, record: usize) -> i64 {
        self.records.get_position(record)
    }

    pub fn start_position(&self) -> i64 {
        match (&self.records, self.tick) {
            (_, Some(tick)) => tick.position,
            (Records::Encoded(batch), _) => batch.positions.start,
            (Records::Decoded(_), _) => self.get_position(self.range.start),
        }
    }

    /// The position after its last record.
    pub fn end_position(&self) -> i64 {
        match (&self.records, self.tick) {
            (_, Some(tick)) => tick.position,
            (Records::Encoded(batch), _) => batch.positions.end,
            (Records::Decoded(_), _) => self.get_position(self.range.end - 1) + 1,
        }
    }

    pub fn is_delivered(&self) -> bool {
        self.state == BatchState::Released && self.outputs.iter().all(SinkOutput::is_delivered)
    }

    /// Whether the sinks with transactions, or those without, have acknowledged its events.
    pub fn is_delivered_to(&self, transactional_sinks: bool, config: &RuntimeConfig) -> bool {
        let is_other = |output: &SinkOutput| config.is_transactional_sink(output.sink) != transactional_sinks;
        self.outputs.iter().all(|output| output.is_delivered() || is_other(output))
    }

    pub fn size_bytes(&self) -> usize {
        let input_bytes = match &self.records {
            Records::Encoded(batch) => batch.size_bytes,
            Records::Decoded(batch) => batch.size_bytes() * self.range.len() / batch.len().max(1),
        };
        BATCH_OVERHEAD_BYTES + input_bytes + self.outputs.iter().map(|output| output.events.size_bytes()).sum::<usize>()
    }

    fn find_index(&self, position: i64) -> usize {
        let positions = &self.records.get_decoded().positions[self.range.clone()];
        self.range.start + positions.partition_point(|record| record.source_offset < position)
    }

    /// An unprocessed copy of its records from `position` on, if it has any.
    pub fn copy_from_position(&self, position: i64) -> Option<InFlightBatch> {
        let range = self.find_index(position)..self.range.end;
        (!range.is_empty()).then(|| InFlightBatch::new(self.id, self.records.clone(), range, self.fetched_at))
    }

    /// Drops the records from `position` on, which must leave at least one.
    pub fn truncate_at_position(&mut self, position: i64) {
        if self.tick.is_some() {
            return;
        }
        if let Records::Encoded(batch) = &mut self.records {
            batch.positions.end = batch.positions.end.min(position);
            return;
        }
        let end = self.find_index(position);
        self.range.end = end;
        self.outcomes.truncate(self.range.len());
        self.poisons.retain(|poison| poison.record < end);
        for output in &mut self.outputs {
            output.end = output.end.min(output.events.count_before_record(end));
        }
    }

    /// Removes the records before the first that has an undelivered event, which may leave `range` empty. Only a
    /// partition's first batch may do so, since a failure in an earlier batch would send these again.
    pub fn take_completed(&mut self) -> Option<CompletedRecords> {
        let pending = self.outputs.iter().filter(|output| !output.is_delivered());
        let end = pending.map(|output| output.events.records[output.acked] as usize).min().unwrap_or(self.range.end);
        let range =
            Some(self.range.start..end).filter(|range| self.state == BatchState::Released && !range.is_empty())?;
        self.range.start = end;
        let remaining_outcomes = self.outcomes.split_off(range.len());
        Some(CompletedRecords {
            batch: self.records.get_decoded().clone(),
            outcomes: std::mem::replace(&mut self.outcomes, remaining_outcomes),
            poisons: self.poisons.extract_if(.., |poison| poison.record < end).collect(),
            deliveries: self.outputs.iter().map(|output| output.count_delivered(&range)).collect(),
            range,
        })
    }

    /// Under at-most-once: an event of `record` may not have arrived, and is not sent again.
    pub fn mark_unconfirmed(&mut self, record: usize) {
        let outcome = record.checked_sub(self.range.start).and_then(|index| self.outcomes.get_mut(index));
        if let Some(outcome @ RecordOutcome::Emitted) = outcome {
            *outcome = RecordOutcome::Unconfirmed;
        }
    }
}

impl SinkOutput {
    pub fn new(id: u64, sink: usize, events: Events) -> SinkOutput {
        SinkOutput {
            id,
            sink,
            end: events.len(),
            events: Arc::new(events),
            acked: 0,
            max_acked: 0,
            in_flight_end: None,
            skipped: BTreeSet::new(),
            written_early: BTreeSet::new(),
            failure: None,
            attempts: (0, 0),
        }
    }

    pub fn is_delivered(&self) -> bool {
        self.acked >= self.end
    }

    /// The index in the batch of the record that `event` comes from.
    pub fn get_record(&self, event: usize) -> usize {
        self.events.records[event] as usize
    }

    pub fn set_acked(&mut self, acked: usize) {
        self.acked = acked;
        while self.skipped.contains(&self.acked) {
            self.acked += 1;
        }
    }

    /// Returns false if `event` was already skipped.
    pub fn skip_event(&mut self, event: usize) -> bool {
        let is_new = self.skipped.insert(event);
        self.set_acked(self.acked);
        is_new
    }

    /// Skips `events`, which were acknowledged ahead of earlier ones.
    pub fn mark_written(&mut self, events: &[usize]) {
        self.skipped.extend(events);
        self.written_early.extend(events);
        self.set_acked(self.acked);
    }

    /// Sends the events from `index` on again, including those that were written early.
    pub fn rewind_to(&mut self, index: usize) {
        for event in self.written_early.split_off(&index) {
            self.skipped.remove(&event);
        }
        self.set_acked(self.acked.min(index));
    }

    pub fn iter_pending(&self) -> impl Iterator<Item = usize> {
        (self.acked..self.end).filter(|index| !self.skipped.contains(index))
    }

    /// The last record with an event that the sink has written or rejected.
    pub fn find_last_sent_record(&self) -> Option<usize> {
        Some(self.get_record(self.acked.checked_sub(1).max(self.skipped.last().copied())?))
    }

    /// Counts an unacknowledged attempt of `event`, and returns how many there have been.
    pub fn count_attempt(&mut self, event: usize) -> u32 {
        self.attempts = (event, if self.attempts.0 == event { self.attempts.1 + 1 } else { 1 });
        self.attempts.1
    }

    /// The events to send next, of which at most `window` have never been accepted.
    pub fn find_next_range(&self, window: usize) -> Range<usize> {
        let limit = if self.acked < self.max_acked { self.max_acked } else { self.acked.saturating_add(window) };
        let next_skipped = self.skipped.range(self.acked..).next().copied().unwrap_or(usize::MAX);
        self.acked..limit.min(next_skipped).min(self.end)
    }

    fn count_delivered(&self, records: &Range<usize>) -> Delivery {
        let mut delivery = Delivery { sink: self.sink, event_count: 0, byte_count: 0 };
        let is_written = |index: &usize| {
            self.skipped.is_empty() || !self.skipped.contains(index) || self.written_early.contains(index)
        };
        for index in (self.events.count_before_record(records.start)..self.events.count_before_record(records.end))
            .filter(is_written)
        {
            delivery.event_count += 1;
            delivery.byte_count += self.events.messages.get(index).size_bytes();
        }
        delivery
    }
}
