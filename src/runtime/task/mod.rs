//! One assignment of one partition: its batches in order, and its state.
//!
//! The committable position is the start of the first batch that is not delivered, so a commit never passes an
//! incomplete record.

mod batch;
mod delivery;
mod denials;
mod failure_runs;
mod keyed_state;
mod processing;
mod send_window;
mod state;
mod summary;
mod transaction;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use batch::{BatchState, InFlightBatch, Records, SinkOutput, TransactionState};
use delivery::SinkId;
use failure_runs::FailureRuns;
use keyed_state::StateTracker;
use processing::{RunningJob, SlowRange};
use send_window::SendWindow;
use state::{Halt, Handover, HandoverPhase, TaskState};

use super::{Command, Context, Report};
use crate::connector::Retention;
use crate::observe::PartitionState;
use crate::record::{Batch, EncodedBatch, Epoch, Guarantee, Partition};

/// A partition that cannot start a job for this long evicts its waiting batches if they block other partitions.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(1);

pub struct PartitionTask {
    pub epoch: Epoch,
    partition: Partition,
    guarantee: Guarantee,
    is_transactional: bool,
    /// Set in a stateful pipeline.
    tracker: Option<StateTracker>,
    /// Changed only by [`PartitionTask::transition`].
    state: TaskState,
    reported_state: PartitionState,
    batches: VecDeque<InFlightBatch>,
    /// For a source that cannot rewind: the batches after a halt, which it cannot return again.
    retained: Option<VecDeque<InFlightBatch>>,
    /// One for each sink.
    windows: Vec<SendWindow>,
    sink_ids: Vec<SinkId>,
    jobs: Vec<RunningJob>,
    /// Partitions get workers in the order of this time, so that a backlog delays no other partition.
    last_job_at: Instant,
    slow_range: Option<SlowRange>,
    failure_runs: FailureRuns,
    /// Why the source cannot read the partition.
    pub source_failure: Option<String>,
    /// The position after the last batch.
    read_position: i64,
    committed: Option<i64>,
    /// The source has returned its last record.
    has_reached_end: bool,
    /// The group is waiting for it.
    is_revoked: bool,
    last_id: u64,
}

impl PartitionTask {
    pub fn new(
        epoch: Epoch,
        partition: Partition,
        position: i64,
        is_committed: bool,
        context: &mut Context,
    ) -> PartitionTask {
        let config = &context.config;
        let mut task = PartitionTask {
            epoch,
            tracker: config.state.as_ref().map(|state| StateTracker::new(state, &partition, context.now)),
            partition,
            guarantee: config.policy.guarantee,
            is_transactional: config.is_transactional(),
            state: TaskState::Running,
            reported_state: PartitionState::Running,
            batches: VecDeque::new(),
            retained: (!config.can_rewind()).then(VecDeque::new),
            windows: config.policy.sinks.iter().map(|_| SendWindow::new(context.now)).collect(),
            sink_ids: (0..config.policy.sinks.len())
                .map(|index| SinkId { index, is_transactional: config.is_transactional_sink(index) })
                .collect(),
            jobs: Vec::new(),
            last_job_at: context.now,
            slow_range: None,
            failure_runs: FailureRuns::default(),
            source_failure: None,
            read_position: position,
            committed: is_committed.then_some(position),
            has_reached_end: false,
            is_revoked: false,
            last_id: 0,
        };
        if task.tracker.is_some() {
            task.transition(context, |_| TaskState::Restoring);
            context.emit(Command::Restore { epoch, partition: task.partition.clone(), position });
        }
        task
    }

    fn generate_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Performs every change of state, and pauses or resumes the source to match.
    fn transition(&mut self, context: &mut Context, next: impl FnOnce(TaskState) -> TaskState) {
        let was_paused = self.state.is_paused();
        self.state = next(std::mem::replace(&mut self.state, TaskState::Running));
        match (was_paused, self.state.is_paused()) {
            (false, true) => context.emit(Command::Pause(self.epoch)),
            (true, false) => {
                // Under at-most-once, a committed record has had its one attempt.
                self.read_position = self.read_position.max(self.committed.unwrap_or(0));
                self.has_reached_end &= self.retained.is_some();
                context.emit(Command::Seek(self.epoch, self.read_position));
                let (position, retained) = (self.read_position, self.retained.as_mut().map(std::mem::take));
                for batch in retained.iter().flatten().filter_map(|batch| batch.copy_from_position(position)) {
                    let id = self.generate_id();
                    self.append_batch(InFlightBatch { id, ..batch });
                }
            }
            _ => {}
        }
    }

    /// Applies the transitions that follow from the batches and the plan, and reports a change of health.
    pub fn update_state(&mut self, context: &mut Context) {
        let (is_empty, is_stopping) = (self.is_empty(), context.shutdown.is_some());
        if let (TaskState::Halting { halt, .. }, true) = (&self.state, is_empty) {
            let halted = TaskState::Halted(halt.clone());
            self.transition(context, |_| halted);
        }
        match &self.state {
            TaskState::Halted(halt) if halt.plan_version < context.plan_version && !is_stopping => {
                self.transition(context, |_| TaskState::Running);
            }
            TaskState::Running if is_empty && self.has_reached_end => self.transition(context, |_| TaskState::Finished),
            _ => {}
        }
        self.cancel_obsolete_jobs(context);
        let (state, cause) = self.get_health(context);
        let previous = std::mem::replace(&mut self.reported_state, state);
        if previous != state {
            context.emit(Command::Report(Report::StateChanged {
                partition: self.partition.clone(),
                previous,
                state,
                cause,
                is_corrupt: self.state.get_halt().is_some_and(|halt| halt.is_corrupt),
            }));
        }
    }

    pub fn push_batch(&mut self, records: Batch, now: Instant) {
        if !records.is_empty() {
            let (id, range) = (self.generate_id(), 0..records.len());
            self.append_batch(InFlightBatch::new(id, Records::Decoded(Arc::new(records)), range, now));
        }
    }

    pub fn push_encoded_batch(&mut self, records: EncodedBatch, now: Instant) {
        let id = self.generate_id();
        self.append_batch(InFlightBatch::new(id, Records::Encoded(records), 0..0, now));
    }

    fn append_batch(&mut self, batch: InFlightBatch) {
        if !self.state.is_paused() {
            self.read_position = batch.end_position();
            self.batches.push_back(batch);
        } else if let Some(retained) = &mut self.retained {
            retained.push_back(batch);
        }
    }

    /// The source has no records before `position`.
    pub fn skip_to(&mut self, position: i64) {
        if !self.state.is_paused() {
            self.read_position = self.read_position.max(position);
        }
    }

    pub fn record_end(&mut self) {
        self.has_reached_end = true;
    }

    /// Drops the records from `position` on, and pauses the source.
    fn truncate_at_position(&mut self, position: i64, halt: Option<Halt>, context: &mut Context) {
        let is_kept = |batch: &InFlightBatch| {
            batch.start_position() < position
                || batch.end_position() == position && batch.state >= BatchState::Processed
        };
        self.truncate_batches(self.batches.partition_point(is_kept), position, halt, context);
    }

    /// As [`PartitionTask::truncate_at_position`], and keeps at most `batch_count` batches.
    fn truncate_batches(&mut self, batch_count: usize, position: i64, halt: Option<Halt>, context: &mut Context) {
        if let Some(retained) = &mut self.retained {
            let fetched = self.batches.iter().rev().filter(|batch| batch.tick.is_none());
            let dropped = fetched.map_while(|batch| batch.copy_from_position(position));
            dropped.for_each(|batch| retained.push_front(batch));
        }
        self.drop_batches_from(batch_count);
        if let Some(batch) = self.batches.back_mut().filter(|batch| batch.end_position() > position) {
            batch.truncate_at_position(position);
            // The state includes the dropped records, so the others are processed again.
            if let Some(tracker) = self.tracker.as_mut().filter(|_| batch.state >= BatchState::Processed) {
                tracker.roll_back(batch);
                self.restart_from(batch_count - 1);
                self.failure_runs = FailureRuns::default();
            }
        }
        self.read_position = position;
        let now = context.now;
        self.transition(context, |state| state.with_truncation(halt, now));
    }

    /// Acts on a stop, and on the timeouts of a handover, a slow job and a waiting batch.
    pub fn apply_deadlines(&mut self, context: &mut Context) {
        // After a read error in a file, the lines before it are still delivered.
        let can_discard = |is_failure: bool| {
            context.config.can_rewind() || context.config.retention == Retention::NextRun && !is_failure
        };
        if let Some(shutdown) = context.shutdown.filter(|shutdown| can_discard(shutdown.is_failure)) {
            self.start_handover(shutdown.deadline, context);
        }
        self.continue_handover(context);
        self.preempt_slow_jobs(context);
        if let Some(position) = self.find_eviction_position(context) {
            self.truncate_at_position(position, None, context);
        }
    }

    /// The start of the waiting batches, if they cannot run and should not occupy the buffer meanwhile.
    fn find_eviction_position(&self, context: &Context) -> Option<i64> {
        let batch = self.find_waiting_batch().filter(|_| self.retained.is_none())?;
        let is_buffer_full = context.quota.available_bytes() == 0;
        let is_blocked = || {
            context.now >= batch.fetched_at + EVICTION_TIMEOUT
                && (is_buffer_full || self.find_stall_reason(context).is_some())
                && !self.classify_admission(context).is_some_and(|admission| context.quota.can_admit(admission))
        };
        (is_buffer_full && self.is_in_backoff(context.now) || is_blocked()).then(|| batch.start_position())
    }

    pub fn revoke(&mut self, deadline: Instant, context: &mut Context) {
        self.is_revoked = true;
        self.start_handover(deadline, context);
    }

    fn start_handover(&mut self, deadline: Instant, context: &mut Context) {
        if matches!(self.state, TaskState::Revoking(_)) {
            return;
        }
        // A cancellation would abort the transaction, or lose records that are already committed.
        let can_cancel = context.config.can_cancel_requests();
        let phase = if can_cancel { HandoverPhase::Cancelling } else { HandoverPhase::CatchingUp };
        let catch_up_deadline = deadline - context.config.handover_timeout / 2;
        self.transition(context, |state| {
            TaskState::Revoking(Handover { catch_up_deadline, phase, halt: state.get_halt().cloned() })
        });
    }

    /// Drops what is not processed yet, and cancels what no sink has started. The next owner reads both again.
    fn continue_handover(&mut self, context: &mut Context) {
        // With state, a halt during the handover can make a batch unprocessed again.
        if matches!(self.state, TaskState::Revoking(_))
            && let Some(batch) = self.batches.iter().find(|batch| batch.state < BatchState::Processed)
        {
            self.truncate_at_position(batch.start_position(), None, context);
        }
        let TaskState::Revoking(handover) = &self.state else { return };
        let handover = handover.clone();
        let is_overdue = context.now >= handover.catch_up_deadline && context.config.can_cancel_requests();
        if handover.phase == HandoverPhase::CatchingUp && !is_overdue {
            return;
        }
        self.cancel_requests(|_, _| true, context);
        let phase = if self.has_requests_in_flight() { HandoverPhase::Cancelling } else { HandoverPhase::CatchingUp };
        self.transition(context, |_| TaskState::Revoking(Handover { phase, ..handover }));
        if phase == HandoverPhase::Cancelling {
            return;
        }
        let completed = self.find_completed_position();
        let sent = self.batches.iter().rev().find_map(|batch| {
            let record = batch.outputs.iter().filter_map(SinkOutput::find_last_sent_record).max()?;
            Some(batch.get_position(record) + 1).filter(|&sent| sent > completed)
        });
        if is_overdue && sent.is_some() {
            context.emit(Command::Report(Report::HandoverIncomplete(self.partition.clone())));
        }
        let end = sent.filter(|_| !is_overdue).unwrap_or(completed);
        if end < self.read_position {
            self.truncate_at_position(end, None, context);
        }
    }

    /// Cancels all of its work. Returns whether it has released events that are not complete.
    pub fn close(mut self, context: &mut Context) -> bool {
        let has_released = self.batches.front().is_some_and(|batch| batch.state == BatchState::Released)
            || self.iter_enlisted().next().is_some();
        self.batches.clear();
        self.cancel_obsolete_jobs(context);
        self.cancel_requests(|_, _| true, context);
        has_released || self.has_requests_in_flight()
    }

    /// Emits the records that are delivered and, with transactions, committed.
    pub fn complete_records(&mut self, context: &mut Context) {
        while let Some(batch) = self.batches.front_mut()
            && (!self.is_transactional || batch.transaction == TransactionState::Committed)
            && let Some(completed) = batch.take_completed()
        {
            self.batches.pop_front_if(|batch| batch.range.is_empty());
            context.emit(Command::Complete(completed));
            context.record_progress();
        }
    }

    /// Every record before this position is delivered.
    fn find_completed_position(&self) -> i64 {
        self.batches
            .iter()
            .find(|batch| !batch.is_delivered())
            .map_or(self.read_position, InFlightBatch::start_position)
    }

    /// `None` if there is nothing to commit.
    pub fn find_commit_position(&self) -> Option<i64> {
        let position = match self.guarantee {
            _ if self.is_transactional => {
                self.find_pending_batch().map_or(self.read_position, InFlightBatch::start_position)
            }
            Guarantee::AtMostOnce => {
                let unprocessed = self.batches.iter().find(|batch| batch.state < BatchState::Processed);
                unprocessed.map_or(self.read_position, InFlightBatch::start_position)
            }
            _ => self.find_completed_position(),
        };
        // The offset of a tick is committed again, since that is how the group fences a previous owner.
        (Some(position) > self.committed || self.iter_enlisted().next().is_some()).then_some(position)
    }

    fn is_empty(&self) -> bool {
        self.batches.is_empty() && !self.has_requests_in_flight()
    }
}
