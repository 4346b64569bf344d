//! Bounds the fetched bytes that workers have not decoded yet, and decides which partitions may fetch more.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

/// A partition is processed from one response while the next is in flight.
const PIPELINED_RESPONSE_COUNT: usize = 2;
const MIN_RESPONSE_BYTES: usize = 1 << 20;

pub struct Budget {
    limit: usize,
    used_bytes: AtomicUsize,
    /// Notified when a broker may have more to fetch.
    pub changed: Notify,
}

/// One partition's part of the budget.
#[derive(Default)]
pub struct Usage {
    bytes: AtomicUsize,
    response_count: AtomicUsize,
}

/// One partition's part of a response. It counts until its last chunk is dropped.
pub struct PendingResponse(Arc<Usage>);

/// The bytes of one chunk. Dropping it releases them.
pub struct Reservation {
    budget: Arc<Budget>,
    /// `None` only while it is dropped.
    response: Option<Arc<PendingResponse>>,
    bytes: usize,
}

impl Usage {
    pub fn add_response(self: &Arc<Usage>) -> Arc<PendingResponse> {
        self.response_count.fetch_add(1, Ordering::Relaxed);
        Arc::new(PendingResponse(self.clone()))
    }
}

impl Drop for PendingResponse {
    fn drop(&mut self) {
        self.0.response_count.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Budget {
    pub fn new(limit: usize) -> Budget {
        Budget { limit, used_bytes: AtomicUsize::new(0), changed: Notify::new() }
    }

    /// Partitions with a backlog share the limit. The others may exceed it, up to twice, so that their latency does not
    /// depend on a backlog.
    pub fn can_fetch(&self, usage: &Usage, has_backlog: bool, partition_count: usize) -> bool {
        let (used_bytes, response_count) =
            (self.used_bytes.load(Ordering::Relaxed), usage.response_count.load(Ordering::Relaxed));
        if used_bytes >= self.limit {
            return !has_backlog && response_count == 0 && used_bytes < 2 * self.limit;
        }
        // With few partitions, more responses keep all workers busy.
        response_count < PIPELINED_RESPONSE_COUNT
            || has_backlog && usage.bytes.load(Ordering::Relaxed) < self.limit / 8 / partition_count
    }

    /// Returns a response size with which the requests to all brokers together fit in half of the limit.
    pub fn compute_response_bytes(&self, broker_count: usize) -> usize {
        (self.limit / 2 / broker_count.max(1)).max(MIN_RESPONSE_BYTES)
    }

    pub fn reserve_bytes(self: &Arc<Budget>, response: &Arc<PendingResponse>, bytes: usize) -> Reservation {
        self.used_bytes.fetch_add(bytes, Ordering::Relaxed);
        response.0.bytes.fetch_add(bytes, Ordering::Relaxed);
        Reservation { budget: self.clone(), response: Some(response.clone()), bytes }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // The response is released before the notification.
        if let Some(response) = self.response.take() {
            response.0.bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        }
        self.budget.used_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        self.budget.changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_budget_blocks_only_backlogs_and_is_released_per_chunk() {
        let (budget, busy, idle) = (Arc::new(Budget::new(100)), Arc::new(Usage::default()), Usage::default());
        let response = busy.add_response();
        let [first, _second] = [60, 60].map(|bytes| budget.reserve_bytes(&response, bytes));
        assert!(!budget.can_fetch(&idle, true, 2) && !budget.can_fetch(&busy, false, 2));
        assert!(budget.can_fetch(&idle, false, 2));
        drop(first);
        assert!(budget.can_fetch(&idle, true, 2));
    }
}
