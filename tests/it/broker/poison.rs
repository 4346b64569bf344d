//! Poison records, and stalls that no record causes.

use std::collections::HashMap;

use rdkafka::Message;

use super::*;
use crate::support::kafka::*;
use crate::support::*;

fn create_sized_record(n: u32, bytes: usize) -> (i32, Option<String>, String) {
    // Random data, so that compression does not shrink the record much.
    (
        0,
        Some(n.to_string()),
        format!("\"{}\"", std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect::<String>()),
    )
}

fn read_keys(kafka: &Kafka, topic: &str) -> Vec<String> {
    kafka
        .read_records(topic)
        .iter()
        .map(|record| String::from_utf8_lossy(record.key().unwrap_or(b"-")).into_owned())
        .collect()
}

#[test]
#[ignore = "needs Kafka"]
fn only_the_record_over_the_client_or_topic_size_limit_is_poison() {
    for (guarantee, bytes) in [("", 2_000_000), ("", 200_000), (EXACTLY_ONCE, 2_000_000), (EXACTLY_ONCE, 200_000)] {
        let (kafka, large_limit) = (Kafka::from_env(), [("max.message.bytes", "5000000")]);
        kafka
            .create_topic("in", 1, &large_limit)
            .create_topic("out", 1, &[("max.message.bytes", "100000")])
            .create_topic("dead-letters", 1, &large_limit);
        kafka.send_records(
            "in",
            [create_sized_record(0, 10), create_sized_record(1, bytes), create_sized_record(2, 10)],
        );
        let directory =
            kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{WRITE_OUT}{WRITE_DEAD_LETTERS}{guarantee}"));
        assert_eq!(
            directory
                .run_command("run p.toml --drain --json")
                .assert_success()
                .assert_stderr_contains("too large")
                .get_record_counts(),
            [3, 2, 0, 1]
        );
        let mut output_keys = read_keys(&kafka, "out");
        if guarantee.is_empty() {
            output_keys.dedup();
        }
        assert_eq!(
            (output_keys, read_keys(&kafka, "dead-letters")),
            (vec!["0".to_owned(), "2".to_owned()], vec!["1".to_owned()])
        );
    }
}

#[test]
#[ignore = "needs Kafka"]
fn rejected_dead_letter_halts_its_partition() {
    let (kafka, limit) = (Kafka::from_env(), [("max.message.bytes", "100000")]);
    let (_, key, value) = create_sized_record(1, 99_850);
    kafka
        .create_topic("in", 1, &limit)
        .create_topic("dead-letters", 1, &limit)
        .send_records("in", [create_sized_record(0, 10)]);
    kafka.send_records("in", [(0, key, value[1..].to_owned())]);
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{TO_STDOUT}{WRITE_DEAD_LETTERS}"));
    directory
        .run_command("run p.toml --drain")
        .assert_exit_code(1)
        .assert_stderr_contains("at offset 1")
        .assert_stderr_contains("its dead letter was rejected too");
    assert_eq!(kafka.get_committed_offsets("in", 1), [1]);
}

/// A compacted topic rejects a whole batch for one keyless record, including records from other source partitions.
#[test]
#[ignore = "needs Kafka"]
fn batch_rejection_is_isolated_to_one_record_and_keys_end_on_newest_value() {
    for guarantee in ["", EXACTLY_ONCE, "[delivery]\nguarantee = 'at-most-once'\n"] {
        let kafka = Kafka::from_env();
        kafka.create_topic("in", 2, &[]).create_topic("out", 1, &[("cleanup.policy", "compact")]).create_topic(
            "dead-letters",
            1,
            &[],
        );
        let keyless = [17, 9000, 9002];
        kafka.send_records(
            "in",
            (0..20_000).map(|n| (n % 2, (!keyless.contains(&n)).then(|| (n % 50).to_string()), n.to_string())),
        );
        let directory =
            kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{WRITE_OUT}{WRITE_DEAD_LETTERS}{guarantee}"));
        assert_eq!(
            directory.run_command("run p.toml --drain --json").assert_success().get_record_counts(),
            [20_000, 19_997, 0, 3]
        );
        assert_eq!(kafka.read_numbers("dead-letters"), keyless.map(|n| n as u64));

        let mut numbers = kafka.read_numbers("out");
        if guarantee.is_empty() {
            numbers.dedup();
        }
        assert!(numbers.into_iter().eq((0..20_000).filter(|&n| !keyless.contains(&(n as i32)))), "{guarantee}");
        let last_by_key: HashMap<_, _> =
            kafka.read_values("out").iter().map(|value| value.parse::<u64>().unwrap()).map(|n| (n % 50, n)).collect();
        assert!(guarantee.contains("most") || last_by_key.values().all(|&n| n >= 19_950));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn thousand_poison_records_cause_no_rebalance_and_can_be_replayed() {
    let kafka = Kafka::from_env();
    kafka
        .create_topic("in", 2, &[])
        .create_topic("out", 1, &[])
        .create_topic("dead-letters", 2, &[])
        .send_records("in", (0..1000).map(|n| (n % 2, None, format!("<{n}>"))));
    let format_tables =
        |decoder| format!("{GROUP}{READ_IN}decoder = '{decoder}'\n{WRITE_OUT}encoder = 'event'\n{WRITE_DEAD_LETTERS}");
    let directory = kafka.create_pipeline("", &format_tables("json"));
    let output = directory.run_command("run p.toml --drain --json").assert_success();
    assert!(
        output.get_record_counts() == [1000, 0, 0, 1000]
            && output.parse_json()["rebalances"] == 0
            && output.stderr.lines().count() < 100
    );

    assert_eq!(directory.run_command("replay p.toml --json").assert_success().get_record_counts(), [1000, 0, 0, 1000]);
    directory.write_file("p.toml", kafka.render_config("", &format_tables("text")));
    assert_eq!(directory.run_command("replay p.toml --json").assert_success().get_record_counts(), [1000, 1000, 0, 0]);
    assert_eq!(directory.run_command("replay p.toml --json").assert_success().get_record_counts(), [0; 4]);
    for event in parse_json_lines(&kafka.read_values("out").join("\n")) {
        let n: u64 = event["data"]["value"].as_str().unwrap().trim_matches(['<', '>']).parse().unwrap();
        assert_eq!(
            (&event["id"], &event["data"]["headers"]),
            (&format!("{}-{}-{}", kafka.prefix_name("in"), n % 2, n / 2).into(), &serde_json::json!({}))
        );
    }
}

#[test]
#[ignore = "needs Kafka"]
fn halt_does_not_block_other_partitions_and_module_swap_resumes_it() {
    let kafka = Kafka::from_env();
    let create_payment = |n: i32| {
        (
            n % 2,
            None,
            if n == 10 { format!(r#"{{"n":{n},"email":""}}"#) } else { format!(r#"{{"n":{n},"email":"","card":""}}"#) },
        )
    };
    kafka.create_topic("in", 2, &[]).send_records("in", (0..100).map(create_payment));
    let directory = kafka.create_pipeline(
        VALUE_ONLY,
        &format!("{GROUP}{READ_IN}[[step]]\nmap = 'm.wasm'\nconfig.secret = ''\n{TO_STDOUT}{ADMIN}"),
    );
    let drain_output = directory
        .install_file("m.wasm", get_prebuilt_path("redact"))
        .run_command("run p.toml --drain")
        .assert_exit_code(1)
        .assert_stderr_contains("in[0] at offset 5: missing field `card`");
    assert_eq!(kafka.get_committed_offsets("in", 2), [5, 50]);

    let process = directory.spawn_process("run p.toml");
    wait_until("a partition to halt", || process.count_partitions("halted") == 1);
    kafka.send_records("in", (100..110).map(create_payment));
    wait_until("the lag of the halted partition", || process.get_status()["partitions"][0]["lag"] == 50);
    assert!(process.get_admin_response("/healthz").0.contains("200") && process.get_status()["buffered_bytes"] == 0);
    directory.install_file("m.wasm", get_prebuilt_path("pseudonymize"));
    process.wait_for_counter("emitted", 55);
    let numbers = parse_json_lines(&(drain_output.stdout + &process.stop().assert_success().stdout))
        .into_iter()
        .map(|event| format!("{}\n", event["n"]));
    assert_eq!(parse_sorted_numbers(&numbers.collect::<String>()), collect_range(0..110));
}

#[test]
#[ignore = "needs Kafka"]
fn stalled_partition_keeps_offset_and_membership_while_others_continue() {
    let kafka = Kafka::from_env();
    // Source partition 1 has no matching sink partition until the sink topic gains one.
    kafka.create_topic("in", 2, &[]).create_topic("out", 1, &[]).send_numbers("in", 2, 0..2000);
    let rest = format!(
        "{GROUP}max.poll.interval.ms = 6000\n{REFRESH}{READ_IN}{WRITE_OUT}partition = 'source'\n{WRITE_DEAD_LETTERS}create_topic = true\n{ADMIN}[delivery]\nbackoff = ['200ms']",
        REFRESH = "topic.metadata.refresh.interval.ms = 500\n"
    );
    let directory = kafka.create_pipeline(VALUE_ONLY, &rest);
    let process = directory.spawn_process("run p.toml");
    process.wait_for_log("has no partition 1");
    for round in 1..=4 {
        std::thread::sleep(std::time::Duration::from_secs(5));
        kafka.send_numbers("in", 2, round * 2000..(round + 1) * 2000);
        process.wait_for_counter("emitted", (round + 1) * 1000);
    }
    wait_until("the offsets to be committed", || kafka.get_committed_offsets("in", 2) == [5000, 0]);
    assert_eq!(process.count_partitions("stalled"), 1);
    kafka.increase_partitions("out", 2);
    process.wait_for_counter("emitted", 10_000);
    let status = process.get_status();
    assert!(status["rebalances"] == 0 && status["poison"] == 0 && status["stalls"] == 1, "{status}");
    assert_eq!(kafka.read_numbers("out"), collect_range(0..10_000));
}

#[test]
#[ignore = "needs Kafka"]
fn record_blocked_in_one_sink_stays_uncommitted_after_sigkill() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).send_numbers("in", 1, 0..1);
    let sinks = format!("{TO_STDOUT}where.value.gt = 0\n[sink.held]\ntype = 'file'\npath = 'held'\nwhere.value = 0\n");
    let directory = kafka
        .create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{sinks}{ADMIN}[delivery]\ncommit_interval = '10ms'"));
    assert!(std::process::Command::new("mkfifo").arg(directory.get_path("held")).status().unwrap().success());
    let process = directory.spawn_process("run p.toml");
    kafka.send_numbers("in", 1, 1..10);
    wait_until("a partition to stall", || process.count_partitions("stalled") == 1);
    drop(process);
    assert_eq!(kafka.get_committed_offsets("in", 1), [0]);
    std::fs::remove_file(directory.get_path("held")).unwrap();
    assert_eq!(
        (
            parse_sorted_numbers(&directory.run_command("run p.toml --drain").assert_success().stdout),
            directory.read_file("held")
        ),
        (collect_range(1..10), "0\n".into())
    );
}
