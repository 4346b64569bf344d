//! Limits librdkafka's queue to about one second of the recent throughput.
//!
//! `message.timeout.ms` includes the time in that queue. Behind a quota or a slow link, a whole buffer of events would
//! time out there, and each retry would repeat the events that other partitions of the topic had accepted.

use std::time::{Duration, Instant};

/// The limit of a producer with no recent acknowledgement.
const BASE_BYTES: usize = 256 << 10;
const INTERVAL: Duration = Duration::from_millis(500);

pub struct QueueLimit {
    interval_start: Instant,
    /// The bytes that were acknowledged in the previous and in the current interval.
    acknowledged_bytes: [usize; 2],
}

impl QueueLimit {
    pub fn new(now: Instant) -> QueueLimit {
        QueueLimit { interval_start: now, acknowledged_bytes: [0, 0] }
    }

    pub fn record_acknowledgement(&mut self, size_bytes: usize, now: Instant) {
        self.advance_interval(now);
        self.acknowledged_bytes[1] += size_bytes;
    }

    pub fn compute_max_bytes(&mut self, now: Instant) -> usize {
        self.advance_interval(now);
        BASE_BYTES + self.acknowledged_bytes[0] + self.acknowledged_bytes[1]
    }

    fn advance_interval(&mut self, now: Instant) {
        let elapsed = now - self.interval_start;
        if elapsed >= 2 * INTERVAL {
            *self = QueueLimit::new(now);
        } else if elapsed >= INTERVAL {
            self.interval_start += INTERVAL;
            self.acknowledged_bytes = [self.acknowledged_bytes[1], 0];
        }
    }
}
