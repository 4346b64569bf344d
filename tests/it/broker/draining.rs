//! `--drain`, commits and shutdown.

use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::producer::Producer;

use super::*;
use crate::support::kafka::*;
use crate::support::*;

#[test]
#[ignore = "needs Kafka"]
fn committed_offset_is_last_record_offset_plus_one() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).send_numbers("in", 1, 0..3);
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{TO_STDOUT}"));
    assert_eq!(directory.run_command("run p.toml --drain").assert_success().stdout, "0\n1\n2\n");
    assert_eq!(kafka.get_committed_offsets("in", 1), [3]);
}

#[test]
#[ignore = "needs Kafka"]
fn sigterm_commits_before_exit() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 2, &[]).create_topic("out", 1, &[]).send_numbers("in", 2, 0..100);
    let directory = kafka
        .create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{WRITE_OUT}{ADMIN}[delivery]\ncommit_interval = '60s'"));
    let process = directory.spawn_process("run p.toml");
    process.wait_for_counter("emitted", 100);
    process.stop().assert_success();
    assert_eq!(directory.run_command("run p.toml --drain --json").assert_success().get_record_counts(), [0; 4]);
    assert_eq!(kafka.read_numbers("out"), collect_range(0..100));
}

#[test]
#[ignore = "needs Kafka"]
fn drain_skips_markers_and_aborted_records_and_stops_at_open_transaction() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]);
    let producer = kafka.create_producer(&[("transactional.id", &kafka.prefix_name("writer"))]);
    let send_in_transaction = |value: &str| {
        producer.begin_transaction().unwrap();
        kafka.send_with_producer(&producer, "in", [(0, None, value.to_owned())]);
    };
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{TO_STDOUT}"));
    let wait_for_stable_offset =
        |end_offset| wait_until("the transaction marker", || kafka.get_end_offset("in") == end_offset);
    producer.init_transactions(KAFKA_TIMEOUT).unwrap();
    send_in_transaction("1");
    producer.commit_transaction(KAFKA_TIMEOUT).unwrap();
    wait_for_stable_offset(2);
    assert_eq!(
        (directory.run_command("run p.toml --drain").assert_success().stdout, kafka.get_committed_offsets("in", 1)),
        ("1\n".into(), vec![2])
    );

    send_in_transaction("2");
    producer.abort_transaction(KAFKA_TIMEOUT).unwrap();
    send_in_transaction("3");
    wait_for_stable_offset(4);
    assert_eq!(
        directory
            .run_command("run p.toml --drain")
            .assert_success()
            .assert_stderr_contains("last stable offset, 4")
            .stdout,
        ""
    );
    producer.commit_transaction(KAFKA_TIMEOUT).unwrap();
    wait_for_stable_offset(6);
    assert_eq!(directory.run_command("run p.toml --drain").assert_success().stdout, "3\n");
}

#[test]
#[ignore = "needs Kafka"]
fn compaction_gaps_do_not_block_commits_or_drain() {
    let kafka = Kafka::from_env();
    kafka.create_topic(
        "in",
        1,
        &[("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")],
    );
    let keys = [0, 1, 7, 7, 7, 7, 7, 7];
    kafka.send_records("in", keys.iter().zip(0..).map(|(key, n)| (0, Some(key.to_string()), n.to_string())));
    let mut end_offset = 8;
    wait_until("compaction", || {
        // Kafka compacts only closed segments.
        kafka.send_numbers("in", 1, end_offset..end_offset + 1);
        end_offset += 1;
        kafka.read_numbers("in")[2] == 7
    });
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{TO_STDOUT}"));
    assert_eq!(
        parse_sorted_numbers(&directory.run_command("run p.toml --drain").assert_success().stdout),
        [vec![0, 1], collect_range(7..end_offset)].concat()
    );
    assert_eq!(kafka.get_committed_offsets("in", 1), [end_offset as i64]);
}

#[test]
#[ignore = "needs Kafka"]
fn drain_finishes_with_ongoing_writes_an_empty_partition_and_idle_members() {
    let (kafka, is_done) = (Kafka::from_env(), AtomicBool::new(false));
    kafka.create_topic("in", 2, &[]).send_numbers("in", 1, 0..5000);
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{TO_STDOUT}"));
    let numbers = std::thread::scope(|scope| {
        scope.spawn(|| {
            let producer = kafka.create_producer(&[]);
            for n in (5000..25_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                kafka.send_with_producer(&producer, "in", [(0, None, n.to_string())]);
            }
        });
        let members = [(); 3].map(|()| directory.spawn_process("run p.toml --drain"));
        let numbers = members.map(|member| member.wait().assert_success().stdout).concat();
        is_done.store(true, Ordering::Relaxed);
        parse_sorted_numbers(&numbers)
    });
    assert!(numbers.len() >= 5000 && numbers.len() < 25_000);
    assert_eq!(numbers, collect_range(0..numbers.len() as u64));
}

#[test]
#[ignore = "needs Kafka"]
fn empty_topic_does_not_end_drain_of_another_topic() {
    let kafka = Kafka::from_env();
    kafka.create_topic("a", 1, &[]).create_topic("b", 1, &[]).send_numbers("b", 1, 0..10_000);
    for group in [GROUP, ""] {
        let directory = kafka.create_pipeline(
            VALUE_ONLY,
            &format!("{group}[source]\ntype = 'kafka'\ntopics = ['@a', '@b']\n{TO_STDOUT}"),
        );
        assert_eq!(
            parse_sorted_numbers(&directory.run_command("run p.toml --drain").assert_success().stdout),
            collect_range(0..10_000)
        );
    }
}

#[test]
#[ignore = "needs Kafka"]
fn sigterm_exits_right_after_subscribing_and_after_topic_deletion() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 4, &[]).send_numbers("in", 4, 0..8);
    let directory = kafka.create_pipeline("", &format!("{GROUP}{READ_IN}{TO_STDOUT}{ADMIN}"));
    let process = directory.spawn_process("run p.toml");
    wait_until("the source to open", || process.get_admin_response("/readyz").0.contains("200"));
    process.stop().assert_success();

    let process = directory.spawn_process("run p.toml");
    wait_until("an assignment", || process.count_partitions("running") == 4);
    kafka.delete_topic("in");
    assert!(matches!(process.stop().exit_code, 0 | 1));
}

#[test]
#[ignore = "needs Kafka"]
fn missing_topic_is_an_error_and_is_not_created() {
    let kafka = Kafka::from_env();
    kafka.create_topic("inn", 1, &[]);
    kafka
        .create_pipeline("", &format!("{GROUP}{READ_IN}{TO_STDOUT}"))
        .run_command("run p.toml")
        .assert_exit_code(1)
        .assert_stderr_contains("in does not exist")
        .assert_stderr_contains("did you mean");
    kafka
        .create_pipeline("", &format!("{FROM_STDIN}{WRITE_OUT}"))
        .run_command("run p.toml")
        .assert_exit_code(1)
        .assert_stderr_contains("`create_topic = true`");
    assert_eq!((kafka.get_partition_count("in"), kafka.get_partition_count("out")), (None, None));
}

#[test]
#[ignore = "needs Kafka"]
fn inspect_and_capture_read_latest_records_without_side_effects() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 3, &[]).send_numbers("in", 2, 0..100);
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{WRITE_OUT}"));
    let values = parse_json_lines(&directory.run_command("capture p.toml -n 10").assert_success().stdout)
        .into_iter()
        .map(|line| line["value"].as_str().unwrap().to_owned() + "\n");
    let values = parse_sorted_numbers(&values.collect::<String>());
    assert!(values.len() == 10 && values[0] >= 88, "{values:?}");
    assert_eq!(directory.run_command("inspect p.toml --json -n 1000").assert_success().get_stdout_lines().len(), 100);
    assert_eq!((kafka.get_committed_offsets("in", 3), kafka.get_partition_count("out")), (vec![-1; 3], None));
}
