//! Tests of the latency estimate, on a simulated clock.

use std::time::{Duration, Instant};

use crate::runtime::sink_latency::{INTERVAL, SinkLatency};

/// Keeps four requests in flight for the given milliseconds each, one group after another.
fn is_slow_after(latencies: impl IntoIterator<Item = u64>) -> bool {
    let mut now = Instant::now();
    let mut latency = SinkLatency::new(now);
    for milliseconds in latencies {
        now += Duration::from_millis(milliseconds);
        latency.advance_time(now, 4);
        (0..4).for_each(|_| latency.record_reply(false));
    }
    latency.is_slow()
}

#[test]
fn only_sustained_latency_is_slow() {
    assert!(is_slow_after([100; 10]));
    assert!(is_slow_after([1000]));
    assert!(!is_slow_after([10; 70].into_iter().chain([300])));
    assert!(!is_slow_after([100; 10].into_iter().chain([10; 100])));
}

#[test]
fn failure_is_slow_until_a_whole_interval_has_none() {
    let start = Instant::now();
    let mut latency = SinkLatency::new(start);
    latency.record_reply(true);
    let states = [0, 1, 2].map(|index| {
        latency.advance_time(start + INTERVAL * index, 0);
        latency.is_slow()
    });
    assert_eq!(states, [true, true, false]);
}
