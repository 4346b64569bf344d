//! `wasmweir state`, and `check --connect` for the internal topics.

use std::fs::{self, File};

use serde_json::{Value, json};

use super::{EXACTLY_ONCE, GROUP, READ_IN, VALUE_ONLY, WRITE_OUT};
use crate::support::kafka::Kafka;
use crate::support::state_directory::STATE_DIRECTORY;
use crate::support::*;

const EVENT_TIME: &str = "time = 'value.t'\ntime_unit = 's'\ngrace = '0s'\n";
const DEDUPE_BY_KEY: &str = "[[step]]\nname = 'seen'\ndedupe = 'key'\nttl = '1h'\n";
const READ_FILE: &str = "[source]\ntype = 'file'\npath = 'in'\noffsets_file = 'offsets'\n";

fn format_window_step(key: &str) -> String {
    format!(
        "[[step]]\nname = 'counts'\nwindow = 'tumbling'\nsize = '1m'\nkey = '{key}'\n{EVENT_TIME}\
         aggregate = {{ count = 'count' }}\n"
    )
}

fn render_pipeline(kafka: &Kafka, steps: &str) -> String {
    kafka.render_config(VALUE_ONLY, &format!("{GROUP}{READ_IN}{steps}{TO_STDOUT}{STATE_DIRECTORY}"))
}

/// Each event is a partition, an ID and a time. The ID is also the record's key.
fn send_events(kafka: &Kafka, events: &[(i32, &str, i64)]) {
    let to_record = |&(partition, id, time): &(i32, &str, i64)| {
        (partition, Some(id.to_owned()), json!({ "id": id, "t": time }).to_string())
    };
    kafka.send_records("in", events.iter().map(to_record));
}

#[track_caller]
fn query_state(directory: &TestDirectory, arguments: &str) -> Vec<Value> {
    parse_json_lines(&directory.run_command(&format!("state {arguments} --json")).assert_success().stdout)
}

#[track_caller]
fn drain_pipeline(directory: &TestDirectory) -> ProcessOutput {
    directory.run_command("run p.toml --drain").assert_success()
}

#[test]
#[ignore = "needs Kafka"]
fn lists_steps_and_prints_open_windows() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 2, &[]);
    send_events(&kafka, &[(0, "a", 1), (0, "a", 60), (1, "a", 61), (1, "b\u{1b}\u{9b}", 62)]);
    let directory = TestDirectory::new(&render_pipeline(&kafka, &format_window_step("value.id")));
    let topics = ["g-counts-changelog", "g-counts-watermarks", "g-counts-repartition"];

    directory.run_command("check p.toml --connect").assert_success().assert_stderr_contains("can be created");
    directory.run_command("state p.toml").assert_success().assert_stdout_contains("no stored state");
    assert!(query_state(&directory, "p.toml counts").is_empty());
    assert_eq!(topics.map(|topic| kafka.get_partition_count(topic)), [None; 3]);

    drain_pipeline(&directory);
    directory.run_command("check p.toml --connect").assert_success().assert_stderr_contains("repartition exists");
    let summary = query_state(&directory, "p.toml").remove(0);
    assert_eq!(summary["topics"], json!(topics.map(|topic| kafka.prefix_name(topic))));
    assert_eq!(
        json!([summary["kind"], summary["entries"], summary["watermark"]]),
        json!(["window", 2, "1970-01-01T00:01:02Z"])
    );
    let entries = query_state(&directory, "p.toml counts");
    assert_eq!(entries.iter().map(|entry| entry["key"].as_str().unwrap()).collect::<Vec<_>>(), ["a", "b\u{1b}\u{9b}"]);
    assert_eq!(
        entries[0]["value"],
        json!({ "key": "a", "window_start": "1970-01-01T00:01:00Z", "window_end": "1970-01-01T00:02:00Z", "count": 2 })
    );
    assert_eq!(query_state(&directory, "p.toml counts --key a"), entries[..1]);
    for command in ["state p.toml counts", "state p.toml counts --json"] {
        let stdout = directory.run_command(command).assert_success().stdout;
        assert!(stdout.lines().count() == 2 && !stdout.contains(['\u{1b}', '\u{9b}']), "{stdout:?}");
    }
}

#[test]
#[ignore = "needs Kafka"]
fn reset_repairs_each_error_that_recommends_it() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]);
    send_events(&kafka, &[(0, "a", 1)]);
    let directory = TestDirectory::new(&render_pipeline(&kafka, ""));
    drain_pipeline(&directory);
    // The key has passed before, so it passes again only if the state is empty.
    let assert_reset_repairs = |expected_error: &str, expected_output: &str| {
        send_events(&kafka, &[(0, "a", 1)]);
        let offsets = kafka.get_committed_offsets("in", 1);
        for command in ["check p.toml --connect", "run p.toml --drain"] {
            directory
                .run_command(command)
                .assert_exit_code(1)
                .assert_stderr_contains(expected_error)
                .assert_stderr_contains("`wasmweir state p.toml seen --reset`");
        }
        directory.run_command("state p.toml seen --reset").assert_success();
        assert_eq!(kafka.get_committed_offsets("in", 1), offsets);
        assert_eq!(drain_pipeline(&directory).stdout, expected_output, "{expected_error}");
    };
    let event = "{\"id\":\"a\",\"t\":1}\n";

    directory.write_file("p.toml", render_pipeline(&kafka, DEDUPE_BY_KEY));
    assert_reset_repairs("is missing or empty", event);
    directory.write_file("p.toml", render_pipeline(&kafka, &format!("{DEDUPE_BY_KEY}{EVENT_TIME}")));
    assert_reset_repairs("the `time` of step seen has changed", event);
    kafka.commit_offset("in", 0);
    assert_reset_repairs("would count records twice", event);
    kafka.delete_topic("g-seen-changelog");
    assert_reset_repairs("is missing or empty", event);
    kafka.increase_partitions("in", 2);
    assert_reset_repairs("the source has 2 partitions", event);
    assert_eq!(kafka.get_partition_count("g-seen-changelog"), Some(2));
}

#[test]
#[ignore = "needs Kafka"]
fn reset_deletes_unconsumed_records_only_with_force() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]);
    send_events(&kafka, &[(0, "a", 1), (0, "a", 600)]);
    let directory = TestDirectory::new(&render_pipeline(&kafka, &format_window_step("value.id")));
    let first_output = drain_pipeline(&directory).stdout;
    assert_eq!(parse_json_lines(&first_output)[0]["count"], 1);

    // No watermark of the first run may make the records late.
    directory.run_command("state p.toml counts --reset").assert_success();
    kafka.commit_offset("in", 0);
    assert_eq!(drain_pipeline(&directory).stdout, first_output);

    let has_unconsumed_record = || kafka.read_values("g-counts-repartition").iter().any(|value| value == "unconsumed");
    kafka.send_records("g-counts-repartition", [(0, None, "unconsumed".to_owned())]);
    directory.run_command("state p.toml counts --reset").assert_success();
    assert!(query_state(&directory, "p.toml counts").is_empty());
    assert!(has_unconsumed_record());

    directory.write_file("p.toml", render_pipeline(&kafka, &format_window_step("key")));
    directory.run_command("state p.toml counts --reset").assert_exit_code(1).assert_stderr_contains("--force");
    assert!(has_unconsumed_record());
    directory.run_command("state p.toml counts --reset --force").assert_success();
    let topics = ["g-counts-changelog", "g-counts-watermarks", "g-counts-repartition"];
    assert_eq!(topics.map(|topic| kafka.get_partition_count(topic)), [Some(1), None, None]);
    drain_pipeline(&directory);
}

#[test]
#[ignore = "needs Kafka"]
fn running_pipeline_blocks_a_reset_and_is_not_fenced_by_a_check() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[]).send_numbers("in", 1, 0..3);
    let tables = format!("{READ_IN}{DEDUPE_BY_KEY}{WRITE_OUT}{EXACTLY_ONCE}{STATE_DIRECTORY}{ADMIN}");
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}transactional.id = '@producer'\n{tables}"));
    let process = directory.spawn_process("run p.toml");
    process.wait_for_counter("records_in", 3);

    directory.run_command("state p.toml seen --reset").assert_exit_code(1).assert_stderr_contains("has members");
    directory.run_command("check p.toml --connect").assert_success().assert_stderr_contains("may use transactions");
    assert_eq!(query_state(&directory, "p.toml seen").len(), 3);
    let log_length = process.read_stderr().len();
    kafka.send_numbers("in", 1, 0..5);
    process.wait_for_counter("records_in", 8);
    let status = process.get_status();
    assert_eq!(json!([status["failed_commits"], status["rebalances"]]), json!([0, 0]));
    assert!(!process.stop().assert_success().stderr[log_length..].contains("retrying"));
    assert_eq!(kafka.read_numbers("out"), [0, 1, 2, 3, 4]);
}

#[test]
#[ignore = "needs Kafka"]
fn check_rejects_topic_settings_that_lose_state() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).create_topic("g-seen-changelog", 1, &[("cleanup.policy", "compact,delete")]);
    kafka.create_topic("g-counts-repartition", 1, &[("retention.ms", "60000")]);
    TestDirectory::new(&render_pipeline(&kafka, &format!("{DEDUPE_BY_KEY}{}", format_window_step("value.id"))))
        .run_command("check p.toml --connect")
        .assert_exit_code(1)
        .assert_stderr_contains("g-seen-changelog has the `cleanup.policy` \"compact,delete\"")
        .assert_stderr_contains("g-counts-repartition has the `retention.ms` \"60000\"");
}

#[test]
fn prints_dedupe_times_and_module_values_of_a_file() {
    let steps = format!(
        "[[step]]\nname = 'seen'\ndedupe = 'value.id'\nttl = '1m'\n{EVENT_TIME}\
         [[step]]\nname = 'totals'\nprocess = 'totals.wasm'\nkey = 'value.account'\n"
    );
    let directory = TestDirectory::new(&format!("{READ_FILE}{steps}{TO_STDOUT}"));
    let long_id = "x".repeat(100);
    let orders = [("expired", 0), ("recent", 100), (long_id.as_str(), 101)].map(|(id, time)| {
        format!("{}\n", json!({ "id": id, "t": time, "account": "a", "order_id": 1, "amount": 1.5 }))
    });
    directory.install_file("totals.wasm", get_prebuilt_path("totals")).write_file("in", orders.concat());
    assert_eq!(query_state(&directory, "p.toml")[1]["is_stored"], false);
    assert!(!directory.get_path("offsets.state").exists());

    drain_pipeline(&directory);
    assert_eq!(query_state(&directory, "p.toml seen").len(), 2);
    let (time, expiry) = ("1970-01-01T00:01:40Z", "1970-01-01T00:02:40Z");
    assert_eq!(
        query_state(&directory, "p.toml seen --key recent"),
        [json!({ "key": "recent", "partition": 0, "times": [time], "expires_at": expiry })]
    );
    assert!(query_state(&directory, &format!("p.toml seen --key {long_id}"))[0]["key"]["sha256"].is_string());
    directory.run_command("state p.toml totals").assert_success().assert_stdout_contains("a  4.5  version ");

    directory.run_command("state p.toml seen --reset").assert_success();
    assert!(query_state(&directory, "p.toml seen").is_empty());
    assert_eq!(query_state(&directory, "p.toml totals")[0]["value"], 4.5);
}

#[test]
fn reset_repairs_a_changed_missing_or_damaged_file_state() {
    let render_config = |path: &str| {
        format!("{VALUE_ONLY}\n{READ_FILE}[[step]]\nname = 'seen'\ndedupe = '{path}'\nttl = '1h'\n{TO_STDOUT}")
    };
    let (directory, line) = (TestDirectory::new(&render_config("value.a")), "{\"a\":1,\"b\":1}\n");
    directory.write_file("in", line);
    drain_pipeline(&directory);
    let assert_reset_repairs = |expected_error: &str| {
        directory.write_file("in", directory.read_file("in") + line);
        directory.run_command("run p.toml").assert_exit_code(1).assert_stderr_contains(expected_error);
        let offsets = directory.read_file("offsets");
        directory.run_command("state p.toml seen --reset").assert_success();
        assert_eq!(directory.read_file("offsets"), offsets);
        assert_eq!(drain_pipeline(&directory).stdout, line, "{expected_error}");
    };

    directory.write_file("p.toml", render_config("value.b"));
    directory.run_command("state p.toml seen").assert_exit_code(1).assert_stderr_contains("has changed");
    directory.run_command("state p.toml").assert_success().assert_stdout_contains("has changed");
    assert_reset_repairs("the `key` of step seen has changed");
    fs::remove_dir_all(directory.get_path("offsets.state")).unwrap();
    assert_reset_repairs("has no stored state");
    directory.write_file("offsets.state/version", "damaged");
    assert_reset_repairs("cannot open the state");

    let lock = File::open(directory.get_path("offsets.lock")).unwrap();
    lock.lock().unwrap();
    directory.run_command("state p.toml seen --reset").assert_exit_code(1).assert_stderr_contains("is locked");
    assert_eq!(query_state(&directory, "p.toml seen").len(), 1);
}

#[test]
fn rejects_invalid_arguments() {
    let directory = TestDirectory::new(&format!("{READ_FILE}{DEDUPE_BY_KEY}{TO_STDOUT}"));
    directory.write_file("stateless.toml", format!("{READ_FILE}{TO_STDOUT}"));
    for (arguments, expected_error) in [
        ("p.toml --reset", "<STEP>"),
        ("p.toml seen --force", "--reset"),
        ("p.toml seen --reset --key a", "cannot be used with"),
        ("p.toml sean", "valid names are seen"),
        ("stateless.toml", "has no stateful step"),
    ] {
        directory.run_command(&format!("state {arguments}")).assert_exit_code(2).assert_stderr_contains(expected_error);
    }
}
