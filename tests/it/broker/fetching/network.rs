//! Connections with high latency, and connections that the broker closes.

use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::*;
use crate::support::proxy::{Proxy, ProxyOptions};

const RECORD_COUNT: usize = 4000;
const RECORD_BYTES: usize = 10_000;

/// Calls `measure` with a handle that connects through a proxy with 150 ms of latency, and returns its duration.
fn measure_through_proxy(kafka: &Kafka, measure: fn(&Kafka) -> Duration) -> Duration {
    let options = ProxyOptions { round_trip_time: Duration::from_millis(150), ..ProxyOptions::default() };
    let proxy = Proxy::start(&kafka.servers, options);
    let duration = measure(&kafka.with_servers(&proxy.address));
    assert!(proxy.get_response_bytes() >= RECORD_COUNT * RECORD_BYTES, "the client bypassed the proxy");
    duration
}

/// Returns the time from the first record to the last, for a consumer with the default fetch settings.
fn measure_librdkafka(kafka: &Kafka) -> Duration {
    let group = kafka.prefix_name("reference");
    let settings = [("group.id", group.as_str()), ("enable.auto.commit", "false")];
    let consumer: BaseConsumer = kafka.create_client_config(&settings).create().unwrap();
    consumer.assign(&kafka.build_partition_list("in", 0..1, Offset::Beginning)).unwrap();
    let receive_record = || wait_until("a record", || matches!(consumer.poll(Duration::from_secs(1)), Some(Ok(_))));
    receive_record();
    let started = Instant::now();
    (1..RECORD_COUNT).for_each(|_| receive_record());
    started.elapsed()
}

/// Returns the time from the first emitted record to the last.
fn measure_wasmweir(kafka: &Kafka) -> Duration {
    let sink = "[sink.out]\ntype = 'null'\nencoder = 'original'\n";
    let directory = kafka.create_pipeline("", &format!("{READ_IN}decoder = 'raw'\n{sink}{ADMIN}"));
    let process = directory.spawn_process("run p.toml");
    process.wait_for_counter("emitted", 1);
    let started = Instant::now();
    process.wait_for_counter("emitted", RECORD_COUNT as u64);
    started.elapsed()
}

#[test]
#[ignore = "needs Kafka"]
fn throughput_at_150_ms_round_trip_is_at_least_80_percent_of_librdkafka() {
    let kafka = Kafka::from_env();
    let (producer, value) = (kafka.create_producer(&[("batch.size", "100000")]), "x".repeat(RECORD_BYTES));
    kafka.create_topic("in", 1, &[]);
    kafka.send_with_producer(&producer, "in", (0..RECORD_COUNT).map(|_| (0, None, value.clone())));
    // The measurements are concurrent, so that the load of other tests affects both.
    let (reference_duration, duration) = std::thread::scope(|scope| {
        let reference = scope.spawn(|| measure_through_proxy(&kafka, measure_librdkafka));
        let duration = measure_through_proxy(&kafka, measure_wasmweir);
        (reference.join().unwrap(), duration)
    });
    assert!(
        duration.mul_f64(0.8) <= reference_duration,
        "{RECORD_COUNT} records took {duration:?}, and {reference_duration:?} with librdkafka"
    );
}

#[test]
#[ignore = "needs Kafka"]
fn connections_closed_for_8_seconds_at_startup_are_retried() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 2, &[]).send_numbers("in", 2, 0..100);
    let options = ProxyOptions { outage_duration: Duration::from_secs(8), ..ProxyOptions::default() };
    let runs = [(NO_GROUP, "run p.toml"), (GROUP, "run p.toml --drain")].map(|(group, arguments)| {
        let proxy = Proxy::start(&kafka.servers, options);
        let directory = create_reader(&kafka.with_servers(&proxy.address), group, "");
        (directory.spawn_process(arguments), arguments.ends_with("--drain"), directory, proxy)
    });
    for (mut process, is_drain, directory, proxy) in runs {
        wait_until("100 events, or the process to exit", || {
            directory.read_file("out").lines().count() >= 100 || process.child.try_wait().unwrap().is_some()
        });
        let has_exited = process.child.try_wait().unwrap().is_some();
        let output = if is_drain || has_exited { process.wait() } else { process.stop() };
        output.assert_success();
        assert_eq!(read_output_numbers(&directory), collect_range(0..100));
        assert!(proxy.get_closed_connection_count() > 1);
    }
}
