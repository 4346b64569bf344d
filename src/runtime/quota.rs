//! Divides `[runtime] buffer` among the partitions.
//!
//! One quarter holds batches that wait for a worker, which can be evicted and fetched again. Batches in workers and sinks
//! cannot be evicted, so for them one quarter is shared, and each partition is guaranteed its share of another. Stalled
//! partitions therefore never block the rest. While the sinks reply quickly, a smaller window replaces those quarters.

use super::RuntimeConfig;

const MIN_FETCH_BYTES: usize = 16 << 10;
const MAX_FETCH_BYTES: usize = 512 << 10;
/// A Kafka batch of the default size fits, with its index.
const MAX_DECODE_BYTES: usize = 2 << 20;
const MIN_WINDOW_BYTES: usize = 8 << 20;

/// A snapshot of the buffer usage.
#[derive(Clone, Copy)]
pub struct BufferQuota {
    quarter: usize,
    share: usize,
    /// How many active bytes the partitions share, and one partition's part of as many.
    window: usize,
    window_share: usize,
    waiting_bytes: usize,
    active_bytes: usize,
}

/// How full the buffer may be for a partition to start another job. Each class has its own queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    /// The job is the remainder of the partition's oldest batch, so nothing frees memory until it has run.
    Always,
    BelowShare,
    AboveShare,
}

impl Admission {
    pub const ALL: [Admission; 3] = [Admission::Always, Admission::BelowShare, Admission::AboveShare];
}

impl BufferQuota {
    pub fn new(
        config: &RuntimeConfig,
        has_slow_sinks: bool,
        partition_count: usize,
        waiting_bytes: usize,
        active_bytes: usize,
    ) -> BufferQuota {
        let quarter = config.buffer_bytes / 4;
        // With transactions, batches stay in flight until their transaction commits.
        let window = match has_slow_sinks || config.is_transactional() {
            true => quarter,
            false => (quarter / 8 * config.worker_count).max(MIN_WINDOW_BYTES).min(quarter),
        };
        let [share, window_share] = [quarter, window].map(|bytes| bytes / partition_count.max(1));
        BufferQuota { quarter, share, window, window_share, waiting_bytes, active_bytes }
    }

    pub fn used_bytes(self) -> usize {
        self.waiting_bytes + self.active_bytes
    }

    /// How many bytes the next fetch may return.
    pub fn available_bytes(self) -> usize {
        if self.waiting_bytes < self.quarter { self.share.clamp(MIN_FETCH_BYTES, MAX_FETCH_BYTES) } else { 0 }
    }

    /// How many bytes of records the next job may decode. Once the shared quarter is full, it is a partition's share.
    pub fn decode_bytes(self) -> usize {
        let bytes = if self.active_bytes < self.quarter { self.quarter / 8 } else { self.share.min(self.quarter / 8) };
        bytes.clamp(MIN_FETCH_BYTES, MAX_DECODE_BYTES)
    }

    /// `active_bytes` are one partition's.
    pub fn classify_usage(self, active_bytes: usize) -> Admission {
        if active_bytes < self.window_share { Admission::BelowShare } else { Admission::AboveShare }
    }

    pub fn can_admit(self, admission: Admission) -> bool {
        match admission {
            Admission::Always => true,
            Admission::BelowShare => self.active_bytes < self.quarter * 3,
            Admission::AboveShare => self.active_bytes < self.window,
        }
    }
}
