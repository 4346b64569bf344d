//! Consumer lag in seconds.

/// Estimates how long the oldest uncompleted record of one partition has waited. That record may not have been fetched,
/// so its own timestamp is unknown. Times are in milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimeLag {
    completed_timestamp: Option<i64>,
    caught_up_at: Option<i64>,
    first_measured_at: Option<i64>,
}

impl TimeLag {
    /// `timestamp` is that of the last completed record.
    pub fn record_completed(&mut self, timestamp: Option<i64>) {
        self.completed_timestamp = timestamp.or(self.completed_timestamp);
    }

    pub fn measure_seconds(&mut self, offset_lag: u64, now: i64) -> f64 {
        if offset_lag == 0 {
            self.caught_up_at = Some(now);
        }
        let first_measured_at = *self.first_measured_at.get_or_insert(now);
        // Without `caught_up_at`, the first record after an idle hour would show an hour of lag.
        let waiting_since = self.completed_timestamp.max(self.caught_up_at).unwrap_or(first_measured_at);
        (now - waiting_since).max(0) as f64 / 1e3
    }
}

#[cfg(test)]
mod tests {
    use super::TimeLag;

    #[test]
    fn backlog_has_the_age_of_the_last_completed_record() {
        let mut lag = TimeLag::default();
        lag.record_completed(Some(1_000));
        assert_eq!(lag.measure_seconds(5, 61_000), 60.0);
        lag.record_completed(Some(60_000));
        assert_eq!(lag.measure_seconds(1, 62_500), 2.5);
        assert_eq!(lag.measure_seconds(0, 63_000), 0.0);
    }

    #[test]
    fn idle_time_is_not_lag() {
        let mut lag = TimeLag::default();
        lag.record_completed(Some(1_000));
        assert_eq!(lag.measure_seconds(0, 3_600_000), 0.0);
        assert_eq!(lag.measure_seconds(1, 3_600_500), 0.5);
    }

    #[test]
    fn grows_while_no_record_completes() {
        let mut lag = TimeLag::default();
        assert_eq!(lag.measure_seconds(5, 10_000), 0.0);
        assert_eq!(lag.measure_seconds(5, 40_000), 30.0);
    }

    #[test]
    fn future_timestamp_is_not_negative_lag() {
        let mut lag = TimeLag::default();
        lag.record_completed(Some(i64::MAX));
        assert_eq!(lag.measure_seconds(5, 10_000), 0.0);
    }
}
