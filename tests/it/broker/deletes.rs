//! Deletes and replays into a compacted topic, and rebalances with a slow sink or module.

use std::time::Duration;

use rdkafka::Message;
use rdkafka::producer::BaseRecord;

use super::*;
use crate::support::endpoint::{Endpoint, Reply};
use crate::support::kafka::*;
use crate::support::*;

fn send_keyed_records(kafka: &Kafka, records: &[(&str, Option<&str>)]) {
    let (producer, topic) = (kafka.create_producer(&[]), kafka.prefix_name("in"));
    for &(key, payload) in records {
        producer.send(BaseRecord::<str, str> { payload, ..BaseRecord::to(&topic).key(key) }).unwrap();
    }
    flush_producer(&producer);
}

#[test]
#[ignore = "needs Kafka"]
fn tombstone_reaches_kafka_through_a_condition_with_every_envelope() {
    for (envelope, encoder) in [("", "json"), ("", "event"), (VALUE_ONLY, "json"), ("", "original")] {
        let kafka = Kafka::from_env();
        kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[]);
        send_keyed_records(&kafka, &[("A1", Some(r#"{"region":"eu"}"#)), ("A1", None)]);
        let rest = format!("{READ_IN}[[step]]\nwhere = {{ 'value.region' = 'eu' }}\n{WRITE_OUT}encoder = '{encoder}'");
        kafka.create_pipeline(envelope, &rest).run_command("run p.toml --drain").assert_success();
        let records = kafka.read_records("out");
        assert_eq!((records.len(), records[1].key(), records[1].payload()), (2, Some(&b"A1"[..]), None));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn replay_withholds_superseded_dead_letters_only_from_a_compacted_topic() {
    for (policy, group, expected) in
        [("compact", GROUP, &["c2"][..]), ("compact", "", &["c2"]), ("delete", "", &["a2", "b2", "c2"])]
    {
        let kafka = Kafka::from_env();
        kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[("cleanup.policy", policy)]).create_topic(
            "dead-letters",
            1,
            &[],
        );
        send_keyed_records(
            &kafka,
            &[("a", Some("a2")), ("b", Some("b2")), ("c", Some("c2")), ("a", Some("3")), ("b", None)],
        );
        let format_tables = |decoder| {
            format!("{group}{READ_IN}decoder = '{decoder}'\n{WRITE_OUT}encoder = 'original'\n{WRITE_DEAD_LETTERS}")
        };
        let directory = kafka.create_pipeline("", &format_tables("json"));
        assert_eq!(
            directory.run_command("run p.toml --drain --json").assert_success().get_record_counts(),
            [5, 2, 0, 3]
        );
        let status = directory
            .write_file("p.toml", kafka.render_config("", &format_tables("text")))
            .run_command("replay p.toml --json")
            .assert_success()
            .parse_json();
        assert_eq!(status["superseded"], 3 - expected.len());
        assert_eq!(&kafka.read_values("out")[2..], expected);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn replay_needs_force_once_the_source_has_lost_the_record() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[("cleanup.policy", "compact")]).create_topic(
        "dead-letters",
        1,
        &[],
    );
    send_keyed_records(&kafka, &[("a", Some("a2")), ("a", Some("3")), ("b", Some("1"))]);
    let format_tables =
        |decoder| format!("{READ_IN}decoder = '{decoder}'\n{WRITE_OUT}encoder = 'original'\n{WRITE_DEAD_LETTERS}");
    let directory = kafka.create_pipeline("", &format_tables("json"));
    directory.run_command("run p.toml --drain").assert_success();
    kafka.delete_records_before("in", 2);
    directory
        .write_file("p.toml", kafka.render_config("", &format_tables("text")))
        .run_command("replay p.toml")
        .assert_exit_code(1)
        .assert_stderr_contains("--force");
    assert_eq!(kafka.read_values("out"), ["3", "1"]);
    directory.run_command("replay p.toml --force").assert_success();
    assert_eq!(kafka.read_values("out"), ["3", "1", "a2"]);
}

#[test]
#[ignore = "needs Kafka"]
fn rebalance_and_sigterm_with_a_slow_sink_cause_no_duplicates() {
    let (kafka, endpoint) =
        (Kafka::from_env(), Endpoint::start(|_| Reply::from_status(200).with_delay(Duration::from_millis(20))));
    kafka.create_topic("in", 2, &[]).send_numbers("in", 2, 0..100_000);
    // A rebalance that waited for the backlog would exceed the test's timeout.
    let sink =
        format!("[sink.out]\ntype = 'http'\nurl = '{}'\n[delivery]\nshutdown_timeout = '10m'\n", endpoint.get_url());
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{sink}{ADMIN}"));
    let first = directory.spawn_process("run p.toml");
    first.wait_for_counter("emitted", 20);
    let second = directory.spawn_process("run p.toml");
    second.wait_for_counter("emitted", 20);
    first.stop().assert_success();
    second.stop().assert_success();
    let mut numbers: Vec<_> =
        endpoint.get_requests().iter().map(|request| request.parse_json().as_i64().unwrap()).collect();
    numbers.sort_unstable();
    let committed = kafka.get_committed_offsets("in", 2);
    assert_eq!(numbers, Vec::from_iter((0..100_000).filter(|n| n / 2 < committed[*n as usize % 2])));
}

#[test]
#[ignore = "needs Kafka"]
fn partition_with_hanging_calls_leaves_a_worker_for_the_others() {
    let kafka = Kafka::from_env();
    let hanging = format!(r#"{{"do":"loop","padding":"{}"}}"#, "x".repeat(100_000));
    kafka.create_topic("in", 2, &[]).send_records("in", (0..50).map(|_| (0, None, hanging.clone())));
    let step =
        format!("[[step]]\nmap = {:?}\ntimeout = '1h'\n[runtime]\nworkers = 2\n", get_prebuilt_path("misbehaving"));
    let directory = kafka.create_pipeline("", &format!("{READ_IN}{step}{TO_STDOUT}{ADMIN}"));
    let process = directory.spawn_process("run p.toml");
    wait_until("over 1 MiB of buffered records", || process.get_status()["buffered_bytes"].as_u64() > Some(1 << 20));
    kafka.send_records("in", (0..100).map(|_| (1, None, "{}".to_owned())));
    process.wait_for_counter("emitted", 100);
    process.stop().assert_success();
}
