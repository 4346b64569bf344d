//! The settings that the runtime's decisions depend on.

use std::ops::Range;
use std::time::Duration;

use crate::connector::Retention;
use crate::record::{Guarantee, dead_letter};
use crate::task::Backoff;

/// The `[delivery]` settings that apply to each record.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub guarantee: Guarantee,
    pub on_poison: OnPoison,
    pub backoff: Backoff,
    /// How many times an event may go unacknowledged before its record is poison.
    pub max_deliver: Option<u32>,
    /// After this many denials in a row on one partition, the next needs proof that the sink accepts other events.
    pub max_consecutive_rejections: Option<u32>,
    /// A partition halts once a step's module has failed on this many of its records in a row.
    pub max_consecutive_failures: Option<u32>,
    /// The sinks' names in messages. The dead-letter sink, if there is one, is the last.
    pub sinks: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnPoison {
    #[default]
    Halt,
    Skip,
    DeadLetter(dead_letter::DeadLetterFormat),
}

#[derive(Clone, Debug)]
pub struct RuntimeConfig {
    pub policy: Policy,
    pub retention: Retention,
    /// The source is a pipe or a server.
    pub is_unbounded: bool,
    pub is_drain: bool,
    pub worker_count: usize,
    pub buffer_bytes: usize,
    pub commit_interval: Duration,
    pub shutdown_timeout: Duration,
    /// How long a revoked partition may take to finish and commit.
    pub handover_timeout: Duration,
    /// Set if the pipeline has a stateful step.
    pub state: Option<StateConfig>,
}

#[derive(Clone, Debug, Default)]
pub struct StateConfig {
    pub tick_interval: Duration,
    /// The indexes of the sinks that write changelogs, and of those that write `repartition_topics`.
    pub changelog_sinks: Range<usize>,
    pub repartition_sinks: Range<usize>,
    pub repartition_topics: Vec<String>,
}

impl Policy {
    pub(super) fn dead_letter_sink(&self) -> Option<usize> {
        matches!(self.on_poison, OnPoison::DeadLetter(_)).then(|| self.sinks.len() - 1)
    }
}

impl RuntimeConfig {
    /// The part of the buffer for batches that wait for a worker.
    pub fn compute_waiting_bytes(buffer_bytes: usize) -> usize {
        buffer_bytes / 4
    }

    /// Whether offsets are committed in transactions.
    pub fn is_transactional(&self) -> bool {
        self.policy.guarantee == Guarantee::ExactlyOnce || self.state.is_some()
    }

    /// The internal topics are written exactly once under every guarantee.
    pub(super) fn get_guarantee(&self, sink: usize) -> Guarantee {
        let is_internal =
            |state: &StateConfig| state.changelog_sinks.contains(&sink) || state.repartition_sinks.contains(&sink);
        if self.state.as_ref().is_some_and(is_internal) { Guarantee::ExactlyOnce } else { self.policy.guarantee }
    }

    pub(super) fn is_transactional_sink(&self, sink: usize) -> bool {
        self.get_guarantee(sink) == Guarantee::ExactlyOnce
    }

    /// Whether a handover may cancel requests and commit a part of a batch.
    pub(super) fn can_cancel_requests(&self) -> bool {
        self.policy.guarantee == Guarantee::AtLeastOnce && self.state.is_none()
    }

    pub(super) fn can_rewind(&self) -> bool {
        self.retention == Retention::Rewindable
    }
}
