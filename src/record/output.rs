//! The result of processing a range of records.

use std::ops::Range;
use std::time::Duration;

use super::{Events, Poison, RecordOutcome, Stage};

#[derive(Debug, Default)]
pub struct Output {
    /// The indexes of the processed records in the batch.
    pub range: Range<usize>,
    /// One for each record in `range`.
    pub outcomes: Vec<RecordOutcome>,
    /// Sorted by record index, at most one for each record.
    pub poisons: Vec<Poison>,
    /// Indexed by sink.
    pub events: Vec<Events>,
    pub timings: Vec<(Stage, Duration)>,
    /// Set to `Some` to collect the envelope of each record after each stage.
    pub traces: Option<Vec<StageTrace>>,
    /// Set if the records are already the JSON that a schema decoder would produce.
    pub is_predecoded: bool,
    /// The partition's state has windows to close, timers to fire or entries to expire.
    pub has_due_timers: bool,
    /// A [`Tick`] has found that all input of the partition's state is processed.
    pub is_drained: bool,
}

/// The input of a job that advances a partition's watermarks and fires its timers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tick {
    /// Every record before this position has been processed.
    pub position: i64,
    /// The previous periodic tick is complete, so this one may report the partition as idle.
    pub is_periodic: bool,
    /// The source has no more records.
    pub has_reached_end: bool,
}

#[derive(Debug)]
pub struct StageTrace {
    pub record: usize,
    pub stage: Stage,
    /// The wrapped envelope, with `id`, `name` and `tags` once it is an event.
    pub envelope: Vec<u8>,
    pub is_tombstone: bool,
    /// The indexes of the sinks that receive the event. Empty before the mapping.
    pub sinks: Vec<usize>,
}

impl Output {
    #[inline]
    pub fn get_outcome(&self, record: usize) -> RecordOutcome {
        self.outcomes[record - self.range.start]
    }

    #[inline]
    pub(crate) fn set_outcome(&mut self, record: u32, outcome: RecordOutcome) {
        self.outcomes[record as usize - self.range.start] = outcome;
    }

    pub(crate) fn add_poison(&mut self, stage: Stage, poison: Poison) {
        let is_already_poison = matches!(self.get_outcome(poison.record), RecordOutcome::Poison(_));
        self.set_outcome(poison.record as u32, RecordOutcome::Poison(stage));
        if !is_already_poison {
            self.poisons.push(poison);
        } else if poison.must_halt {
            self.poisons.retain(|other| other.record != poison.record);
            self.poisons.push(poison);
        }
    }

    pub(crate) fn add_time(&mut self, stage: Stage, time: Duration) {
        match self.timings.iter_mut().find(|timing| timing.0 == stage) {
            Some(timing) => timing.1 += time,
            None => self.timings.push((stage, time)),
        }
    }

    /// Removes `record` and all later records.
    pub(crate) fn truncate_at_record(&mut self, record: usize) {
        self.range.end = record;
        self.outcomes.truncate(self.range.len());
        self.poisons.retain(|poison| poison.record < record);
        self.events.iter_mut().for_each(|events| events.truncate_at_record(record));
        self.traces.iter_mut().for_each(|traces| traces.retain(|trace| trace.record < record));
    }

    pub fn size_bytes(&self) -> usize {
        let poison_bytes: usize = self.poisons.iter().map(|poison| poison.reason.len() + size_of::<Poison>()).sum();
        poison_bytes + self.events.iter().map(Events::size_bytes).sum::<usize>()
    }
}
