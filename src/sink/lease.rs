//! Extends the leases of requests, so that a slow sink does not make them expire.
//!
//! A running group member is notified when it loses a partition, and cancels its requests. A suspended process is not.
//! So while a sink holds a request, only the time for which the process is suspended counts against its lease.

use std::pin::pin;
use std::time::{Duration, Instant};

use crate::connector::SinkRequest;

/// A longer interval between two clock readings counts as a suspension.
const SUSPENSION_THRESHOLD: Duration = Duration::from_millis(500);
const TICK_INTERVAL: Duration = Duration::from_millis(25);

/// Measures the time for which the process runs. It must be read more often than [`SUSPENSION_THRESHOLD`].
pub struct ActiveTimeClock(Instant);

impl ActiveTimeClock {
    pub fn start() -> ActiveTimeClock {
        ActiveTimeClock(Instant::now())
    }

    /// Returns the time since the previous call, or zero if the process was suspended.
    pub fn take_elapsed(&mut self) -> Duration {
        let previous = std::mem::replace(&mut self.0, Instant::now());
        let elapsed = self.0 - previous;
        if elapsed > SUSPENSION_THRESHOLD { Duration::ZERO } else { elapsed }
    }
}

/// Returns the output of `future`, and the time for which the process ran while it was pending.
pub async fn measure_active_time<T>(future: impl Future<Output = T>) -> (T, Duration) {
    let (mut future, mut clock, mut active_time) = (pin!(future), ActiveTimeClock::start(), Duration::ZERO);
    loop {
        let result = tokio::time::timeout(TICK_INTERVAL, future.as_mut()).await;
        active_time += clock.take_elapsed();
        if let Ok(output) = result {
            return (output, active_time);
        }
    }
}

impl SinkRequest {
    pub(super) fn extend_lease(&mut self, active_time: Duration) {
        self.lease_deadline = self.lease_deadline.map(|deadline| deadline + active_time);
    }
}
