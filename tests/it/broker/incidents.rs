//! `dlq`, filtered replays, ranges and `offsets`, on topics and consumer groups.

use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use super::*;
use crate::support::kafka::{Kafka, flush_producer};
use crate::support::*;

/// Creates `in` with the numbers 0 to 9, alternating over two partitions. Each is its timestamp in seconds.
fn create_timed_input(kafka: &Kafka) {
    kafka.create_topic("in", 2, &[("retention.ms", "-1")]);
    let (producer, topic) = (kafka.create_producer(&[]), kafka.prefix_name("in"));
    for number in 0..10 {
        let value = number.to_string();
        let record = BaseRecord::to(&topic).partition(number % 2).key(&value).payload(&value);
        producer.send(record.timestamp(i64::from(number) * 1000 + 1)).map_err(|(error, _)| error).unwrap();
    }
    flush_producer(&producer);
}

fn collect_field(objects: &[Value], name: &str) -> Vec<i64> {
    objects.iter().map(|object| object[name].as_i64().unwrap()).collect()
}

#[test]
#[ignore = "needs Kafka"]
fn filtered_replay_keeps_the_skipped_dead_letters_pending() {
    for delivery in ["", EXACTLY_ONCE] {
        let kafka = Kafka::from_env();
        kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[]).create_topic("dead-letters", 1, &[]);
        kafka.send_records("in", ["{a", "{b", "{c", "{d"].map(|value| (0, None, value.to_owned())));
        let render_config = |decoder: &str| {
            let source = format!("{GROUP}{READ_IN}decoder = '{decoder}'\n");
            kafka.render_config("", &format!("{source}{WRITE_OUT}encoder = 'original'\n{WRITE_DEAD_LETTERS}{delivery}"))
        };
        let directory = TestDirectory::new(&render_config("json"));
        directory.run_command("run p.toml --drain").assert_success();
        let read_pending =
            || parse_json_lines(&directory.run_command("dlq show p.toml --json").assert_success().stdout);
        // Transaction markers are written after the commit has returned.
        wait_until("four dead letters", || read_pending().len() == 4);
        let first = read_pending().remove(0);
        assert_eq!((&first["topic"], &first["headers"]), (&json!(kafka.prefix_name("in")), &json!([])));
        let group = directory.run_command("dlq list p.toml --json").assert_success().parse_json()["groups"][0].take();
        assert_eq!((&group["count"], &group["stage"]), (&json!(4), &json!("decode")));

        directory.write_file("p.toml", render_config("raw"));
        let run_replay = |command: &str| directory.run_command(command).assert_success().get_record_counts();
        assert_eq!(run_replay("replay p.toml --dry-run --json"), [4, 4, 0, 0]);
        assert_eq!(run_replay("replay p.toml --offset 2 --json"), [1, 1, 0, 0]);
        assert_eq!(collect_field(&read_pending(), "offset"), [0, 1, 3]);
        assert_eq!(run_replay("replay p.toml --json"), [3, 3, 0, 0]);
        wait_until("four events", || kafka.read_values("out").len() >= 4);
        assert_eq!(kafka.read_values("out"), ["{c", "{a", "{b", "{d"]);
        assert!(read_pending().is_empty());
    }
}

#[test]
#[ignore = "needs Kafka"]
fn range_runs_beside_an_exactly_once_pipeline() {
    let kafka = Kafka::from_env();
    create_timed_input(&kafka);
    kafka.create_topic("out", 1, &[("cleanup.policy", "compact"), ("min.compaction.lag.ms", "9000000000000")]);
    let identity = "group.instance.id = '@member'\ntransactional.id = '@producer'\n";
    let directory =
        kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{identity}{READ_IN}{WRITE_OUT}{EXACTLY_ONCE}{ADMIN}"));
    let live = directory.spawn_process("run p.toml");
    live.wait_for_counter("emitted", 10);

    let output = directory
        .run_command("run p.toml --from 1970-01-01T00:00:03Z --until 1970-01-01T00:00:06Z")
        .assert_success()
        .assert_stderr_contains("at-least-once")
        .assert_stderr_contains("sink.out is keyed");
    assert!(!output.stderr.contains("on http://"), "{}", output.stderr);
    directory.run_command("run p.toml --partition 0 --from 0 --until 1").assert_success();
    directory.run_command("run p.toml --from 1").assert_exit_code(1).assert_stderr_contains("--partition");
    assert_eq!(kafka.get_committed_offsets("in", 2), [5, 5]);

    kafka.send_numbers("in", 2, 10..11);
    wait_until("15 events", || kafka.read_values("out").len() >= 15);
    assert_eq!(kafka.read_numbers("out"), [0, 0, 1, 2, 3, 3, 4, 4, 5, 5, 6, 7, 8, 9, 10]);
    let status = live.get_status();
    assert_eq!((&status["rebalances"], &status["failed_commits"]), (&json!(0), &json!(0)));
    assert!(!live.read_stderr().contains("fenced"));
}

#[test]
#[ignore = "needs Kafka"]
fn inspect_reads_from_an_offset() {
    let kafka = Kafka::from_env();
    create_timed_input(&kafka);
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{TO_STDOUT}"));
    let run_inspect = |arguments: &str| directory.run_command(&format!("inspect p.toml --json {arguments}"));
    let outcomes = parse_json_lines(&run_inspect("--partition 1 --offset 2 -n 2").assert_success().stdout);
    assert_eq!((collect_field(&outcomes, "partition"), collect_field(&outcomes, "offset")), (vec![1, 1], vec![2, 3]));
    let outcomes = parse_json_lines(&run_inspect("--partition 0").assert_success().stdout);
    assert_eq!(collect_field(&outcomes, "partition"), [0; 5]);
    run_inspect("--partition 1 --offset 9").assert_exit_code(1).assert_stderr_contains("starts at 0 and ends at 5");
    run_inspect("--partition 2 --offset 0").assert_exit_code(1).assert_stderr_contains("2 partitions");
}

#[test]
#[ignore = "needs Kafka"]
fn offsets_are_reset_only_while_the_pipeline_is_stopped() {
    for (group, expected_error) in [(GROUP, "active members (1)"), ("", "locked by another process")] {
        let kafka = Kafka::from_env();
        create_timed_input(&kafka);
        let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{group}{READ_IN}{TO_STDOUT}{ADMIN}"));
        let reset = "offsets p.toml --reset 1970-01-01T00:00:07Z --json";
        let live = directory.spawn_process("run p.toml");
        live.wait_for_counter("emitted", 10);
        directory.run_command(&format!("{reset} --execute")).assert_exit_code(1).assert_stderr_contains(expected_error);
        live.stop().assert_success();

        let read_offsets = |command: &str, name: &str| {
            let report = directory.run_command(command).assert_success().parse_json();
            collect_field(report["partitions"].as_array().unwrap(), name)
        };
        assert_eq!(read_offsets(reset, "new"), [4, 3]);
        assert_eq!(read_offsets(&format!("{reset} --execute"), "committed"), [5, 5]);
        assert_eq!(read_offsets("offsets p.toml --json", "lag"), [1, 2]);
        let output = directory.run_command("run p.toml --drain").assert_success();
        assert_eq!(parse_sorted_numbers(&output.stdout), [7, 8, 9]);
    }
}
