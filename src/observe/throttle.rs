//! Rate limiting for log lines.

use std::time::{Duration, Instant};

/// Admits up to `max_lines` lines per `period`, and counts the suppressed ones.
#[derive(Debug)]
pub struct Throttle {
    max_lines: u32,
    period: Duration,
    period_start: Instant,
    admitted_count: u32,
    suppressed_count: u64,
}

impl Throttle {
    pub fn new(max_lines: u32, period: Duration) -> Throttle {
        Throttle { max_lines, period, period_start: Instant::now(), admitted_count: 0, suppressed_count: 0 }
    }

    /// Returns `None` if the line must be suppressed, otherwise a suffix that reports previously suppressed lines.
    pub fn admit_line(&mut self) -> Option<String> {
        if self.period_start.elapsed() >= self.period {
            (self.period_start, self.admitted_count) = (Instant::now(), 0);
        }
        if self.admitted_count == self.max_lines {
            self.suppressed_count += 1;
            return None;
        }
        self.admitted_count += 1;
        Some(match std::mem::take(&mut self.suppressed_count) {
            0 => String::new(),
            suppressed_count => format!(" ({suppressed_count} earlier lines were suppressed)"),
        })
    }
}
