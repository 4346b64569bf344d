//! A sink's `rate_limit`, and a wrapper that enforces it for any sink.

mod pacer;
mod split_request;

use std::time::{Duration, Instant};

pub use pacer::RateLimitedSink;
use parking_lot::Mutex;

use crate::config::Item;

/// How much unused time is credited, so that a timer that fires late does not lower the rate.
const MAX_CREDIT: Duration = Duration::from_millis(20);
/// Interval between checks for a suspension or a cancellation, which have no notification.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// The schedule of one sink: each event delays the later ones by `1 / events_per_second`.
pub struct RateLimit {
    events_per_second: f64,
    state: Mutex<State>,
}

struct State {
    next_send_at: Instant,
    is_suspended: bool,
}

impl RateLimit {
    /// Reads the value of `rate_limit`.
    pub fn read_rate(item: &Item) -> Option<f64> {
        item.read_parsed("a number of events per second from 0.001 to 1000000000", |text| {
            text.parse::<f64>().ok().filter(|rate| (0.001..=1e9).contains(rate))
        })
    }

    pub fn new(events_per_second: f64) -> RateLimit {
        RateLimit { events_per_second, state: Mutex::new(State { next_send_at: Instant::now(), is_suspended: false }) }
    }

    pub fn record_events(&self, event_count: usize) {
        let mut state = self.state.lock();
        let start = state.next_send_at.max(Instant::now() - MAX_CREDIT);
        state.next_send_at = start + Duration::from_secs_f64(event_count as f64 / self.events_per_second);
    }

    /// Makes the recorded events delay no later ones.
    pub fn discard_events(&self) {
        self.state.lock().next_send_at = Instant::now();
    }

    /// A suspended limit delays nothing. The events that it records meanwhile delay those after the suspension.
    pub fn set_suspended(&self, is_suspended: bool) {
        self.state.lock().is_suspended = is_suspended;
    }

    /// Blocks until more events may be sent.
    pub fn wait_for_capacity(&self) {
        while let Some(delay) = self.compute_delay() {
            std::thread::sleep(delay.min(POLL_INTERVAL));
        }
    }

    /// Returns `None` if events may be sent now.
    fn compute_delay(&self) -> Option<Duration> {
        let state = self.state.lock();
        state.next_send_at.checked_duration_since(Instant::now()).filter(|_| !state.is_suspended)
    }

    /// How many events may be sent in `seconds`, which is at least one.
    fn count_allowed_events(&self, seconds: f64) -> usize {
        if self.state.lock().is_suspended { usize::MAX } else { (self.events_per_second * seconds).ceil() as usize }
    }
}
