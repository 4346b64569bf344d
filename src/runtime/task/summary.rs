//! What a task reports to the task manager and the status page.

use std::time::{Duration, Instant};

use super::batch::{BatchState, Records};
use super::send_window::SendWindow;
use super::state::TaskState;
use super::{EVICTION_TIMEOUT, PartitionTask};
use crate::observe::{PartitionState, PartitionStatus, escape_control_chars};
use crate::runtime::Context;
use crate::runtime::quota::Admission;
use crate::runtime::task_manager::{Counter, Counters, TaskSummary};

/// Eviction depends on other partitions' use of the buffer, so a task with waiting batches checks for it this often.
const EVICTION_CHECK_INTERVAL: Duration = Duration::from_millis(250);

impl PartitionTask {
    pub fn summarize(&self, context: &Context) -> TaskSummary {
        let (waiting_bytes, active_bytes) = self.sum_bytes();
        let needs_commit = self.find_commit_position().is_some();
        let has_output = self.has_transactional_output(&context.config);
        let is_backing_off = |(sink, window): (usize, &SendWindow)| {
            window.is_backing_off(context.now) && context.config.is_transactional_sink(sink)
        };
        let reads_repartition_topic = self.tracker.as_ref().is_some_and(|tracker| tracker.reads_repartition_topic);
        let is_unfinished = !self.has_finished_reading(context);
        let mut counters = Counters::default();
        counters[Counter::WaitingBytes as usize] = waiting_bytes;
        counters[Counter::ActiveBytes as usize] = active_bytes;
        for (counter, applies) in [
            (Counter::NonEmpty, !self.is_empty()),
            (Counter::Unfinished, is_unfinished && !reads_repartition_topic),
            (Counter::AwaitingMarkers, is_unfinished && reads_repartition_topic),
            (Counter::Halted, self.state.get_halt().is_some()),
            (Counter::Undelivered, !self.iter_enlisted().all(|batch| batch.is_delivered_to(true, &context.config))),
            (Counter::BackingOff, has_output && self.windows.iter().enumerate().any(is_backing_off)),
            (Counter::NeverCommitted, self.committed.is_none()),
            (Counter::HandingOver, self.is_revoked && (needs_commit || !self.is_empty())),
        ] {
            counters[counter as usize] = usize::from(applies);
        }
        TaskSummary {
            counters,
            queue_entry: self.find_queue_entry(context),
            needs_commit,
            has_output,
            timer: self.find_next_timer(context.now),
        }
    }

    /// The bytes of the batches that wait for a worker, and of all others.
    fn sum_bytes(&self) -> (usize, usize) {
        self.batches.iter().chain(self.retained.iter().flatten()).fold((0, 0), |(waiting, active), batch| {
            match batch.state {
                BatchState::Waiting => (waiting + batch.size_bytes(), active),
                _ => (waiting, active + batch.size_bytes()),
            }
        })
    }

    fn has_finished_reading(&self, context: &Context) -> bool {
        match &self.state {
            state if !state.is_paused() => match &self.tracker {
                Some(tracker) if tracker.reads_repartition_topic => tracker.is_drained,
                _ => self.has_reached_end && !self.needs_final_tick(context),
            },
            TaskState::Restoring => false,
            _ if context.shutdown.is_some() => true,
            // The lines of a pipe would be lost, so a halt waits for a newer plan until the pipe closes.
            _ if context.config.is_unbounded && !context.config.is_drain => self.has_reached_end,
            state => state.get_halt().is_some(),
        }
    }

    /// `None` if a stalled sink keeps it from starting jobs.
    pub(super) fn classify_admission(&self, context: &Context) -> Option<Admission> {
        // Only the remainder of a batch has a plan version while it waits. An encoded one has not been charged yet, so
        // it goes first only if later batches of the partition occupy the buffer.
        let active_bytes = self.sum_bytes().1;
        if self.batches.front().is_some_and(|batch| {
            batch.state == BatchState::Waiting
                && batch.plan_version.is_some()
                && (active_bytes > 0 || matches!(batch.records, Records::Decoded(_)))
        }) {
            return Some(Admission::Always);
        }
        // A later event may be the proof that ends the stall.
        let needs_proof = || self.windows.iter().any(|window| window.denials.needs_proof());
        (self.find_stalled_sink(context.now).is_none() || needs_proof())
            .then(|| context.quota.classify_usage(active_bytes))
    }

    fn find_queue_entry(&self, context: &Context) -> Option<(Admission, Instant)> {
        let since = match (self.find_waiting_batch(), &self.state) {
            _ if self.state.get_retry().is_some_and(|retry| context.now < retry.retry_at) => return None,
            (Some(batch), _) if !self.is_at_job_limit(context) => batch.fetched_at.max(self.last_job_at),
            (None, TaskState::Paused { since, .. }) => *since,
            _ => return None,
        };
        Some((self.classify_admission(context)?, since))
    }

    fn find_next_timer(&self, now: Instant) -> Option<Instant> {
        let state_timer = match &self.state {
            TaskState::Revoking(handover) => Some(handover.catch_up_deadline),
            state => state.get_retry().map(|retry| retry.retry_at),
        };
        let waiting_batch = self.find_waiting_batch().filter(|_| self.retained.is_none());
        let eviction_timer =
            waiting_batch.map(|batch| (batch.fetched_at + EVICTION_TIMEOUT).max(now + EVICTION_CHECK_INTERVAL));
        let timers = self.windows.iter().map(SendWindow::next_timer).chain([
            state_timer,
            eviction_timer,
            self.find_slow_job_timer(),
            self.find_tick_timer(),
        ]);
        timers.flatten().filter(|&timer| timer > now).min()
    }

    /// A failure counts only while the sink has events to retry: a halt may have dropped them.
    fn find_stalled_sink(&self, now: Instant) -> Option<usize> {
        let has_pending_events = |sink| {
            self.batches
                .iter()
                .flat_map(|batch| &batch.outputs)
                .any(|output| output.sink == sink && !output.is_delivered())
        };
        self.windows.iter().enumerate().position(|(sink, window)| {
            window.retry.is_some() && has_pending_events(sink) || window.is_unresponsive(now)
        })
    }

    pub fn find_stall_reason(&self, context: &Context) -> Option<String> {
        if let Some(sink) = self.find_stalled_sink(context.now) {
            let reason = self.windows[sink].retry.as_ref().map(|retry| retry.reason.clone());
            return reason.or_else(|| Some(format!("{} is not responding", context.config.policy.sinks[sink])));
        }
        let retry = self.state.get_retry().filter(|retry| retry.failure_count > 0);
        retry
            .map(|retry| retry.reason.clone())
            .or_else(|| self.slow_range.as_ref().filter(|_| !self.is_empty())?.timeout_reason.clone())
    }

    /// The state that operators see, with its cause.
    pub(super) fn get_health(&self, context: &Context) -> (PartitionState, Option<String>) {
        let stall_reason = self.find_stall_reason(context).or_else(|| self.source_failure.clone());
        match (self.state.get_halt().filter(|_| self.is_empty()), stall_reason) {
            (Some(halt), _) => (PartitionState::Halted, Some(halt.cause.clone())),
            _ if matches!(self.state, TaskState::Restoring) => (PartitionState::Restoring, None),
            (_, Some(reason)) => (PartitionState::Stalled, Some(escape_control_chars(&reason).into_owned())),
            _ => (PartitionState::Running, None),
        }
    }

    pub fn get_status(&self, context: &Context) -> PartitionStatus {
        let ((state, cause), offset) = (self.get_health(context), self.find_completed_position());
        PartitionStatus {
            topic: self.partition.topic.to_string(),
            partition: self.partition.index,
            state,
            offset,
            lag: None,
            cause,
        }
    }
}
