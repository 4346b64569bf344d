//! The states of a partition.

use std::time::Instant;

use crate::runtime::Context;

#[derive(Clone, Debug)]
pub enum TaskState {
    /// Its keyed state is being loaded.
    Restoring,
    Running,
    /// Processing has stalled. The source is still read.
    Backoff(RetryState),
    /// Batches have been evicted, and are fetched again once the buffer has space.
    Paused {
        since: Instant,
        retry: Option<RetryState>,
    },
    /// The batches before a poison record are still in flight.
    Halting {
        halt: Halt,
        retry: Option<RetryState>,
    },
    /// Waits for a newer plan.
    Halted(Halt),
    /// The source has no more records, and all are complete.
    Finished,
    /// It is being handed over, for a rebalance or a stop, and is never resumed.
    Revoking(Handover),
}

/// Corrupt data at the read position, or a poison record that can be neither dead-lettered nor skipped.
#[derive(Clone, Debug)]
pub struct Halt {
    pub cause: String,
    pub plan_version: u64,
    pub is_corrupt: bool,
}

#[derive(Clone, Debug)]
pub struct Handover {
    /// Until then, each sink catches up with the one that is furthest ahead, so that no event is repeated.
    pub catch_up_deadline: Instant,
    pub phase: HandoverPhase,
    pub halt: Option<Halt>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HandoverPhase {
    /// Nothing is sent until the requests in flight have returned.
    Cancelling,
    CatchingUp,
}

/// A transient failure, and when to retry.
#[derive(Clone, Debug)]
pub struct RetryState {
    pub reason: String,
    pub retry_at: Instant,
    /// Zero while a first schema lookup is polled, which is not reported as a stall.
    pub failure_count: u32,
}

impl RetryState {
    pub fn after_failure(previous: Option<&RetryState>, reason: String, context: &mut Context) -> RetryState {
        let failure_count = previous.map_or(0, |retry| retry.failure_count).saturating_add(1);
        let delay = context.config.policy.backoff.compute_delay(failure_count, &mut context.rng);
        RetryState { reason, retry_at: context.now + delay, failure_count }
    }
}

impl TaskState {
    /// Whether the source is paused, so that records which still arrive are not appended.
    pub fn is_paused(&self) -> bool {
        !matches!(self, TaskState::Running | TaskState::Backoff(_) | TaskState::Finished)
    }

    pub fn get_retry(&self) -> Option<&RetryState> {
        match self {
            TaskState::Backoff(retry) => Some(retry),
            TaskState::Paused { retry, .. } | TaskState::Halting { retry, .. } => retry.as_ref(),
            _ => None,
        }
    }

    pub fn get_halt(&self) -> Option<&Halt> {
        match self {
            TaskState::Halting { halt, .. } | TaskState::Halted(halt) => Some(halt),
            TaskState::Revoking(handover) => handover.halt.as_ref(),
            _ => None,
        }
    }

    /// The state after processing has stalled or, with `None`, has recovered.
    pub fn with_retry(self, retry: Option<RetryState>) -> TaskState {
        match self {
            // A finished partition still runs ticks.
            TaskState::Running | TaskState::Backoff(_) | TaskState::Finished => {
                retry.map_or(TaskState::Running, TaskState::Backoff)
            }
            TaskState::Paused { since, .. } => TaskState::Paused { since, retry },
            TaskState::Halting { halt, .. } => TaskState::Halting { halt, retry },
            other => other,
        }
    }

    /// The state after records have been dropped from the end. `halt` is the reason, unless they were evicted.
    pub fn with_truncation(self, halt: Option<Halt>, now: Instant) -> TaskState {
        let retry = self.get_retry().cloned();
        match (self, halt) {
            (TaskState::Revoking(handover), halt) => TaskState::Revoking(Handover { halt, ..handover }),
            (_, Some(halt)) => TaskState::Halting { halt, retry },
            (_, None) => TaskState::Paused { since: now, retry },
        }
    }
}
