//! The fetch state of one assigned partition.

use std::sync::Arc;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::budget::Usage;
use super::{FetchEvent, RequestToken, UNKNOWN_OFFSET};
use crate::connector::SourceEvent;
use crate::record::{Checkpoint, Epoch, Partition};

/// Failures that last less than this, as during a leader election, are not reported.
const FAILURE_REPORT_DELAY: Duration = Duration::from_secs(3);
const INITIAL_BACKOFF: Duration = Duration::from_millis(10);
/// After a follower has failed, the leader is read for this long: it may keep selecting one that is unreachable.
const FOLLOWER_BACKOFF: Duration = Duration::from_secs(30);
/// A partition that is fewer records behind than this has no backlog.
const MIN_BACKLOG_RECORDS: i64 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Reading,
    Paused,
    /// It has reached the end of a drain, corrupt data or an offset reset.
    Finished,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Unrouted { retry_at: Instant },
    Validating { leader: i32 },
    Fetching { leader: i32, leader_epoch: Option<i32>, follower: Option<Follower> },
}

#[derive(Clone, Copy, PartialEq)]
pub struct Follower {
    pub broker: i32,
    pub expires_at: Instant,
}

pub struct PartitionFetch {
    pub partition: Partition,
    pub next_offset: i64,
    pub drain_end: Option<i64>,
    pub topic_id: Option<Uuid>,
    /// The leader epoch of the records from each offset on, in ascending order. Never empty.
    leader_epochs: Vec<(i64, Option<i32>)>,
    /// With the time at which the broker stated it.
    pub high_watermark: Option<(i64, Instant)>,
    pub mode: Mode,
    pub route: Route,
    /// Incremented with each change of `mode` or `route`.
    pub version: u64,
    pub usage: Arc<Usage>,
    /// When a response last had records for it.
    pub served_at: Option<Instant>,
    follower_failed_at: Option<Instant>,
    failure: Option<Failure>,
}

struct Failure {
    since: Instant,
    count: u32,
    reported_cause: Option<String>,
}

impl PartitionFetch {
    pub fn new(partition: Partition, checkpoint: &Checkpoint, drain_end: Option<i64>) -> PartitionFetch {
        PartitionFetch {
            partition,
            next_offset: checkpoint.offset,
            drain_end,
            topic_id: checkpoint.topic_id,
            leader_epochs: vec![(i64::MIN, checkpoint.leader_epoch)],
            high_watermark: None,
            mode: Mode::Reading,
            route: Route::Unrouted { retry_at: Instant::now() },
            version: 0,
            usage: Arc::default(),
            served_at: None,
            follower_failed_at: None,
            failure: None,
        }
    }

    pub fn create_token(&self, epoch: Epoch) -> RequestToken {
        RequestToken { epoch, version: self.version }
    }

    pub fn set_mode(&mut self, mode: Mode) {
        (self.mode, self.version) = (mode, self.version + 1);
    }

    pub fn set_route(&mut self, route: Route) {
        (self.route, self.version) = (route, self.version + 1);
    }

    pub fn seek_to(&mut self, offset: i64) {
        self.next_offset = offset;
        self.set_mode(Mode::Reading);
        // Validation also finds the first offset, and ends a drain that has nothing left to fetch.
        if offset == UNKNOWN_OFFSET || self.drain_end.is_some_and(|end| offset >= end) {
            self.set_route(Route::Unrouted { retry_at: Instant::now() });
        }
    }

    /// The broker that has to send the partition's next request.
    pub fn get_broker(&self) -> Option<i32> {
        match self.route {
            Route::Fetching { follower: Some(follower), .. } => Some(follower.broker),
            Route::Fetching { leader, .. } | Route::Validating { leader } => Some(leader),
            Route::Unrouted { .. } => None,
        }
        .filter(|_| self.mode == Mode::Reading)
    }

    pub fn avoids_followers(&self) -> bool {
        self.follower_failed_at.is_some_and(|time| time.elapsed() < FOLLOWER_BACKOFF)
    }

    pub fn get_end_offset(&self) -> Option<i64> {
        self.drain_end.or(self.high_watermark.map(|(offset, _)| offset))
    }

    pub fn has_backlog(&self) -> bool {
        self.get_end_offset().is_some_and(|end| end - self.next_offset >= MIN_BACKLOG_RECORDS)
    }

    pub fn has_stale_watermark(&self, max_age: Duration) -> bool {
        let is_stale = self.high_watermark.is_some_and(|(_, time)| time.elapsed() > max_age);
        is_stale && self.drain_end.is_none() && self.failure.is_none()
    }

    pub fn get_checkpoint(&self, offset: i64) -> Checkpoint {
        let leader_epoch = self.leader_epochs.iter().rfind(|(start, _)| *start < offset).and_then(|entry| entry.1);
        Checkpoint { offset, leader_epoch, topic_id: self.topic_id, cluster_id: None }
    }

    pub fn record_leader_epoch(&mut self, start: i64, leader_epoch: Option<i32>) {
        // After a seek, the later entries are recorded again.
        self.leader_epochs.retain(|entry| entry.0 < start);
        if self.leader_epochs.last().is_none_or(|last| last.1 != leader_epoch) {
            self.leader_epochs.push((start, leader_epoch));
        }
    }

    /// The first offset that was read in a later epoch than `leader_epoch`, if that is known.
    pub fn find_epoch_end(&self, leader_epoch: i32) -> Option<i64> {
        self.leader_epochs
            .iter()
            .find(|entry| entry.1 > Some(leader_epoch))
            .map(|entry| entry.0)
            .filter(|&end| end >= 0)
    }

    /// Moves past offsets that have no records for the pipeline.
    pub fn skip_to(&mut self, epoch: Epoch, offset: i64, events: &mut Vec<FetchEvent>) {
        self.next_offset = offset;
        events.push(FetchEvent::Source(SourceEvent::Skipped { epoch, position: offset }));
    }

    pub fn finish_if_drained(&mut self, epoch: Epoch, events: &mut Vec<FetchEvent>) {
        if self.next_offset != UNKNOWN_OFFSET && self.drain_end.is_some_and(|end| self.next_offset >= end) {
            self.set_mode(Mode::Finished);
            self.record_success(epoch, events);
            events.push(FetchEvent::Source(SourceEvent::EndOfPartition(epoch)));
        }
    }

    pub fn record_success(&mut self, epoch: Epoch, events: &mut Vec<FetchEvent>) {
        if self.failure.take().is_some_and(|failure| failure.reported_cause.is_some()) {
            events.push(FetchEvent::Source(SourceEvent::Availability { epoch, cause: None }));
        }
    }

    /// Schedules a retry. Returns `cause` if it is to be reported.
    pub fn record_failure(&mut self, cause: String, max_backoff: Duration, now: Instant) -> Option<String> {
        if matches!(self.route, Route::Fetching { follower: Some(_), .. }) {
            self.follower_failed_at = Some(now);
        }
        let failure = self.failure.get_or_insert(Failure { since: now, count: 0, reported_cause: None });
        let retry_at = now + (INITIAL_BACKOFF * (1 << failure.count.min(16))).min(max_backoff.max(INITIAL_BACKOFF));
        failure.count += 1;
        let is_new = now >= failure.since + FAILURE_REPORT_DELAY && failure.reported_cause.as_ref() != Some(&cause);
        let reported = is_new.then(|| failure.reported_cause.insert(cause).clone());
        self.set_route(Route::Unrouted { retry_at });
        reported
    }
}
