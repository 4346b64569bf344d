//! Subscription modes and start offsets.

use rdkafka::producer::BaseRecord;

use super::*;
use crate::support::kafka::*;
use crate::support::*;

const REFRESH: &str = "topic.metadata.refresh.interval.ms = 300\n";

fn drain_numbers(directory: &TestDirectory) -> Vec<u64> {
    parse_sorted_numbers(&directory.run_command("run p.toml --drain").assert_success().stdout)
}

#[test]
#[ignore = "needs Kafka"]
fn topic_pattern_matches_whole_names_and_excludes_output_topics() {
    let kafka = Kafka::from_env();
    for (topic, n) in ["orders", "orders.dlq", "orders2", "xorders"].into_iter().zip(0..) {
        kafka.create_topic(topic, 1, &[]).send_numbers(topic, 1, n..n + 1);
    }
    let dead_letters = WRITE_DEAD_LETTERS.replace("@dead-letters", "@orders.dlq");
    for (n, (pattern, expected)) in [
        ("'@orders'", &[0][..]),
        ("'@orders|x'", &[0]),
        (r"'@orders\d'", &[2]),
        ("'@orders.*'", &[0, 2]),
        ("'@.*'\nexclude_topics = ['@x.*', '@orders2']", &[0]),
    ]
    .into_iter()
    .enumerate()
    {
        let directory = kafka.create_pipeline(
            VALUE_ONLY,
            &format!(
                "group.id = '@{n}'\n[source]\ntype = 'kafka'\ntopic_pattern = {pattern}\n{TO_STDOUT}{dead_letters}"
            ),
        );
        assert_eq!(drain_numbers(&directory), expected, "{pattern}");
    }
    // The same cluster with a different `bootstrap.servers` string.
    let aliased_cluster_config = format!("{READ_IN}{WRITE_OUT}kafka.bootstrap.servers = '{0},{0}'", kafka.servers)
        .replace("@in", "@orders")
        .replace("@out", "@orders");
    kafka
        .create_pipeline("", &aliased_cluster_config)
        .run_command("run p.toml")
        .assert_exit_code(1)
        .assert_stderr_contains("which it writes on the same cluster");
}

#[test]
#[ignore = "needs Kafka"]
fn new_topics_and_partitions_are_read_from_their_first_record() {
    for group in [GROUP, ""] {
        let kafka = Kafka::from_env();
        let rest = format!(
            "{group}{REFRESH}[source]\ntype = 'kafka'\ntopic_pattern = '@ev\\..*'\nstart = 'latest'\n{TO_STDOUT}{ADMIN}"
        );
        let directory = kafka.create_pipeline(VALUE_ONLY, &rest);
        let process = directory.spawn_process("run p.toml");
        process.wait_for_log("no topic matches");
        kafka.create_topic("ev.new", 1, &[]).send_numbers("ev.new", 1, 0..1);
        process.wait_for_counter("emitted", 1);
        kafka.increase_partitions("ev.new", 2).send_numbers("ev.new", 2, 1..3);
        process.wait_for_counter("emitted", 3);
        assert_eq!(parse_sorted_numbers(&process.stop().assert_success().stdout), collect_range(0..3));

        kafka.increase_partitions("ev.new", 3).send_numbers("ev.new", 3, 3..6);
        kafka.create_topic("ev.newer", 1, &[]).send_numbers("ev.newer", 1, 6..7);
        assert_eq!(drain_numbers(&directory), collect_range(3..7));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn start_offset_applies_once_and_is_committed_immediately() {
    for (group, start) in [(GROUP, "start = 'latest'"), ("auto.offset.reset = 'latest'\n", "")] {
        let kafka = Kafka::from_env();
        kafka.create_topic("in", 2, &[]).send_numbers("in", 2, 0..4);
        let directory = kafka.create_pipeline(
            VALUE_ONLY,
            &format!("{group}{READ_IN}{start}\n{TO_STDOUT}[delivery]\ncommit_interval = '1h'"),
        );
        let killed = directory.spawn_process("run p.toml");
        killed.wait_for_log("reading");
        drop(killed);
        kafka.send_numbers("in", 2, 4..8);
        assert_eq!(drain_numbers(&directory), collect_range(4..8));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn start_accepts_a_timestamp() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 2, &[("retention.ms", "-1")]);
    let (producer, topic) = (kafka.create_producer(&[]), kafka.prefix_name("in"));
    for (partition, seconds) in [(0, 1), (0, 2), (0, 3), (1, 1)] {
        producer
            .send(
                BaseRecord::<(), _>::to(&topic)
                    .partition(partition)
                    .payload(&seconds.to_string())
                    .timestamp(seconds * 1000),
            )
            .unwrap();
    }
    flush_producer(&producer);
    let directory =
        kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}start = 1970-01-01T01:00:02+01:00\n{TO_STDOUT}"));
    assert_eq!((drain_numbers(&directory), kafka.get_committed_offsets("in", 2)), (vec![2, 3], vec![3, 1]));
}

#[test]
#[ignore = "needs Kafka"]
fn assigned_partitions_store_offsets_in_locked_file_bound_to_cluster_id() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 2, &[]).send_numbers("in", 2, 0..10);
    let directory = kafka.create_pipeline(
        VALUE_ONLY,
        &format!("[source]\ntype = 'kafka'\nassign = {{ @in = {{ 1 = 3 }} }}\n{TO_STDOUT}"),
    );
    assert_eq!(drain_numbers(&directory), [7, 9]);
    kafka.send_numbers("in", 2, 10..12);
    assert_eq!(drain_numbers(&directory), [11]);

    let first = directory.spawn_process("run p.toml");
    first.wait_for_log("reading");
    directory.run_command("run p.toml").assert_exit_code(1).assert_stderr_contains("locked by another process");
    drop(first);
    let offsets_json = directory.read_file("p.offsets");
    directory
        .write_file("p.offsets", offsets_json.replace("\"source\": \"", "\"source\": \"other"))
        .run_command("run p.toml")
        .assert_exit_code(1)
        .assert_stderr_contains("offsets of cluster other");
    directory
        .write_file("p.offsets", &offsets_json[..20])
        .run_command("run p.toml")
        .assert_exit_code(1)
        .assert_stderr_contains("the file is corrupt");
}

#[test]
#[ignore = "needs Kafka"]
fn out_of_range_offset_is_reset_logged_and_counted() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).send_numbers("in", 1, 0..10);
    kafka.delete_records_before("in", 6);
    for (committed_offset, start, expected) in
        [(2, "latest", collect_range(6..10)), (99, "earliest", collect_range(6..10)), (99, "latest", vec![])]
    {
        kafka.commit_offset("in", committed_offset);
        let directory = kafka.create_pipeline(
            VALUE_ONLY,
            &format!("{GROUP}{READ_IN}start = '{start}'\n[sink.out]\ntype = 'file'\npath = 'out'"),
        );
        assert_eq!(
            directory
                .run_command("run p.toml --drain --json")
                .assert_success()
                .assert_stderr_contains("; resetting the offset to")
                .parse_json()["offsets_out_of_range"],
            1
        );
        assert_eq!(
            (parse_sorted_numbers(&directory.read_file("out")), kafka.get_committed_offsets("in", 1)),
            (expected, vec![10])
        );
    }
}

#[test]
#[ignore = "needs Kafka"]
fn detects_records_deleted_while_running() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).send_records("in", ["0", "poison", "2", "3"].map(|value| (0, None, value.into())));
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{TO_STDOUT}{ADMIN}"));
    let process = directory.spawn_process("run p.toml");
    process.wait_for_log("is halted at that record");
    kafka.delete_records_before("in", 3);
    process.send_signal("HUP");
    process.wait_for_counter("offsets_out_of_range", 1);
    process.wait_for_counter("emitted", 2);
    assert_eq!(process.stop().assert_success().assert_stderr_contains("no longer has offsets 1 to 2").stdout, "0\n3\n");
}
