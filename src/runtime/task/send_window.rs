//! Flow control from one partition to one sink.
//!
//! The window is unlimited until a request fails. Sending then waits for all requests in flight, and resumes at the
//! first failed event: after a backoff for a transient error, and with a window of one event after a rejection. Each
//! success doubles the window, so the invalid event is isolated within a few rounds and few valid ones are repeated.

use std::time::{Duration, Instant};

use super::denials::Denials;
use super::state::RetryState;

/// A window of this many events becomes unlimited.
const MAX_WINDOW: usize = 4096;
/// The largest window after an event was rejected, since more invalid events often follow.
const REJECTION_WINDOW: usize = 64;
/// A sink that has not replied for this long is reported as stalled.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SendState {
    Open,
    /// A request has failed or was cancelled, and others are still in flight.
    Draining,
    Backoff {
        until: Instant,
    },
    /// Later events are sent one at a time, to find out whether a denial is the event's fault. It has the index of the
    /// event that is in flight.
    Probing(Option<usize>),
}

pub struct SendWindow {
    pub state: SendState,
    /// How many events that have never been accepted one request may have.
    pub size: usize,
    pub requests_in_flight: usize,
    pub generation: u64,
    /// Set from a transient error until the next success.
    pub retry: Option<RetryState>,
    pub last_activity: Instant,
    pub denials: Denials,
    /// The output id and index of a probe that was written ahead of earlier events.
    pub written_probe: Option<(u64, usize)>,
}

impl SendWindow {
    pub fn new(now: Instant) -> SendWindow {
        SendWindow {
            state: SendState::Open,
            size: usize::MAX,
            requests_in_flight: 0,
            generation: 0,
            retry: None,
            last_activity: now,
            denials: Denials::default(),
            written_probe: None,
        }
    }

    pub fn can_send(&self, now: Instant) -> bool {
        let is_open = matches!(self.state, SendState::Open | SendState::Backoff { .. }) && !self.is_backing_off(now);
        is_open && (self.size == usize::MAX || self.requests_in_flight == 0)
    }

    pub fn is_backing_off(&self, now: Instant) -> bool {
        matches!(self.state, SendState::Backoff { until } if now < until)
    }

    pub fn is_unresponsive(&self, now: Instant) -> bool {
        self.requests_in_flight > 0 && now >= self.last_activity + STALL_TIMEOUT
    }

    /// When the backoff ends, or the sink becomes unresponsive.
    pub fn next_timer(&self) -> Option<Instant> {
        match self.state {
            SendState::Backoff { until } => Some(until),
            _ => (self.requests_in_flight > 0).then(|| self.last_activity + STALL_TIMEOUT),
        }
    }

    pub fn record_request(&mut self, state: SendState, now: Instant) {
        if self.requests_in_flight == 0 {
            self.last_activity = now;
        }
        (self.state, self.requests_in_flight) = (state, self.requests_in_flight + 1);
    }

    pub fn record_reply(&mut self, now: Instant) {
        (self.requests_in_flight, self.last_activity) = (self.requests_in_flight - 1, now);
    }

    /// Enters `state` with no request in flight. Earlier failures and cancellations do not affect the next request.
    pub fn start_generation(&mut self, state: SendState) {
        (self.state, self.generation) = (state, self.generation + 1);
    }

    pub fn start_backoff(&mut self, retry: RetryState) {
        (self.state, self.retry) = (SendState::Backoff { until: retry.retry_at }, Some(retry));
    }

    pub fn double_size(&mut self) {
        self.size = if self.size >= MAX_WINDOW { usize::MAX } else { self.size * 2 };
    }

    pub fn limit_after_rejection(&mut self) {
        (self.size, self.retry) = (self.size.min(REJECTION_WINDOW), None);
    }
}
