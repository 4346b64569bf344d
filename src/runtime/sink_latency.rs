//! Estimates whether the sinks are slow, since only then does throughput need many bytes in flight.

use std::time::{Duration, Instant};

pub const INTERVAL: Duration = Duration::from_secs(1);
const MAX_FAST_LATENCY: Duration = Duration::from_millis(40);

/// By Little's law, the mean latency in an interval is the total time in flight divided by the number of replies.
pub struct SinkLatency {
    interval_start: Instant,
    updated_at: Instant,
    time_in_flight: Duration,
    reply_count: u32,
    has_failure: bool,
    was_slow: bool,
}

impl SinkLatency {
    pub fn new(now: Instant) -> SinkLatency {
        SinkLatency {
            interval_start: now,
            updated_at: now,
            time_in_flight: Duration::ZERO,
            reply_count: 0,
            has_failure: false,
            was_slow: false,
        }
    }

    /// `request_count` requests have been in flight since the previous call.
    pub fn advance_time(&mut self, now: Instant, request_count: usize) {
        self.time_in_flight += (now - self.updated_at).saturating_mul(request_count as u32);
        self.updated_at = now;
        if now - self.interval_start >= INTERVAL {
            let was_slow = self.has_failure || self.time_in_flight > MAX_FAST_LATENCY * self.reply_count.max(1);
            *self = SinkLatency { was_slow, ..SinkLatency::new(now) };
        }
    }

    pub fn record_reply(&mut self, is_failure: bool) {
        self.reply_count += 1;
        self.has_failure |= is_failure;
    }

    /// A failure counts as slow, because the partition that retries keeps its batches in flight.
    pub fn is_slow(&self) -> bool {
        self.was_slow || self.has_failure
    }
}
