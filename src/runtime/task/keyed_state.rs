//! The runtime's view of a partition's keyed state: its version, and the ticks that fire its timers.
//!
//! The state is a function of the batches that have been processed. So a partition runs one job at a time, and discarding
//! a processed batch returns the state to the version before it.

use std::sync::Arc;
use std::time::Instant;

use super::PartitionTask;
use super::batch::{BatchState, InFlightBatch, Records};
use super::state::TaskState;
use crate::record::{Batch, Output, Partition, Tick};
use crate::runtime::{Context, StateConfig, StateVersions};

pub struct StateTracker {
    /// The version after the last processed batch.
    version: u64,
    /// Also set while a cancelled job has not returned.
    pub has_running_job: bool,
    has_due_timers: bool,
    next_tick_at: Instant,
    /// It ends with the markers of its writers, and not at an offset.
    pub reads_repartition_topic: bool,
    pub is_drained: bool,
}

impl StateTracker {
    pub fn new(config: &StateConfig, partition: &Partition, now: Instant) -> StateTracker {
        StateTracker {
            version: 0,
            has_running_job: false,
            has_due_timers: false,
            next_tick_at: now,
            reads_repartition_topic: config.repartition_topics.iter().any(|topic| **topic == *partition.topic),
            is_drained: false,
        }
    }

    pub fn start_job(&mut self, result: u64) -> StateVersions {
        self.has_running_job = true;
        StateVersions { base: self.version, result }
    }

    pub fn record_output(&mut self, versions: StateVersions, output: &Output) {
        (self.version, self.has_due_timers) = (versions.result, output.has_due_timers);
        self.is_drained |= output.is_drained;
    }

    /// A tick that has waited for a worker must not be followed at once by the next, ahead of the records.
    pub fn delay_next_tick(&mut self, context: &Context) {
        let interval = context.config.state.as_ref().map(|config| config.tick_interval).unwrap_or_default();
        self.next_tick_at = self.next_tick_at.max(context.now + interval / 2);
    }

    /// Undoes `batch` and all later ones.
    pub fn roll_back(&mut self, batch: &InFlightBatch) {
        if let Some(versions) = batch.versions.filter(|_| batch.state >= BatchState::Processed) {
            (self.version, self.is_drained) = (self.version.min(versions.base), false);
        }
    }
}

impl PartitionTask {
    pub fn finish_restore(&mut self, context: &mut Context) {
        if matches!(self.state, TaskState::Restoring) {
            self.transition(context, |_| TaskState::Running);
        }
    }

    /// Whether the state still needs a tick at the end of the input. A failed source has no end.
    pub(super) fn needs_final_tick(&self, context: &Context) -> bool {
        self.tracker.as_ref().is_some_and(|tracker| !tracker.is_drained)
            && !context.shutdown.is_some_and(|shutdown| shutdown.is_failure)
    }

    pub(super) fn find_tick_timer(&self) -> Option<Instant> {
        self.tracker.as_ref().map(|tracker| tracker.next_tick_at)
    }

    /// Inserts a tick before the waiting batches, if one is due.
    pub fn queue_tick(&mut self, context: &Context) {
        let (Some(tracker), Some(config)) = (&self.tracker, &context.config.state) else { return };
        let index = self.batches.partition_point(|batch| batch.state >= BatchState::Processed);
        let next = self.batches.get(index);
        let position = next.map_or(self.read_position, InFlightBatch::start_position);
        // A backoff outlasts a stalled batch that was evicted or has no records, and only another job ends it.
        if self.state.is_paused()
            || self.state.get_retry().is_some() && next.is_some()
            || tracker.has_running_job
            || next.is_some_and(|batch| batch.tick.is_some())
            || position < 0
            || context.shutdown.is_some_and(|shutdown| shutdown.is_failure)
        {
            return;
        }
        let has_reached_end = self.has_reached_end && next.is_none();
        let is_final = has_reached_end && !tracker.is_drained;
        let is_periodic = context.now >= tracker.next_tick_at
            && !context.is_input_exhausted
            && !self.batches.iter().any(|batch| batch.tick.is_some_and(|tick| tick.is_periodic));
        if !(is_periodic || is_final || tracker.has_due_timers) {
            return;
        }
        // The plan changes at one position, since a newer module may have migrated the state.
        let (plan_version, tick) =
            (next.and_then(|batch| batch.plan_version), Some(Tick { position, is_periodic, has_reached_end }));
        let records = Arc::new(Batch::new(self.epoch, self.partition.topic.clone(), self.partition.index));
        let batch = InFlightBatch::new(self.generate_id(), Records::Decoded(records), 0..0, context.now);
        self.batches.insert(index, InFlightBatch { plan_version, tick, ..batch });
        if let Some(tracker) = self.tracker.as_mut().filter(|_| is_periodic) {
            tracker.next_tick_at = context.now + config.tick_interval;
        }
    }

    /// Drops the batches from `index` on.
    pub(super) fn drop_batches_from(&mut self, index: usize) {
        if let (Some(tracker), Some(batch)) = (&mut self.tracker, self.batches.get(index)) {
            tracker.roll_back(batch);
        }
        self.batches.truncate(index);
    }
}
