//! When windows close and entries expire.

use rdkafka::Message;

use super::*;

#[test]
#[ignore = "needs Kafka"]
fn backfill_through_repartition_has_no_late_records_if_one_partition_is_read_last() {
    let kafka = Kafka::from_env();
    let create_records = |partition| (0..100).map(move |hour| create_record(partition, 0, hour * HOUR));
    // Partition 1 halts at its first record, so the first run reads all of partition 0 and nothing of it.
    let records = create_records(0).chain([(1, None, "{".to_owned())]).chain(create_records(1));
    kafka.create_topic("in", 2, &[]).send_records("in", records);
    let rest = format!("{}{TO_STDOUT}", format_window_step("1h", "0s"));
    let directory = create_pipeline(&kafka, &rest);
    let output = directory.run_command("run p.toml --drain").assert_exit_code(1);
    assert_eq!((output.stdout.as_str(), kafka.get_committed_offsets("in", 2)), ("", vec![100, 0]));

    directory.write_file("p.toml", render_config(&kafka, "", &format!("{rest}{TO_DEAD_LETTERS}")));
    let expected: Vec<_> = (0..99).map(|hour| (hour * HOUR, 2)).collect();
    assert_eq!(parse_window_counts(&drain_pipeline(&directory).stdout), expected);
    assert_eq!(directory.read_file("dead-letters").lines().count(), 1);
}

#[test]
#[ignore = "needs Kafka"]
fn last_window_closes_on_a_quiet_topic_and_watermark_does_not_jump_to_the_present() {
    let started = std::time::Instant::now();
    let runs = [false, true].map(|repartition| {
        let kafka = Kafka::from_env();
        kafka.create_topic("in", 2, &[]).send_records("in", [create_record(0, 0, 0), create_record(0, 1, 0)]);
        let step = format_window_step("1s", "1s");
        let directory = create_pipeline(&kafka, &format!("{step}repartition = {repartition}\n{TO_STDOUT}"));
        (directory.spawn_process("run p.toml"), directory)
    });
    for (process, _directory) in runs {
        wait_until("the window to close", || process.read_stdout().ends_with('\n'));
        let watermark = wait_for("a watermark", || process.get_status()["state"]["s"]["watermark"].as_i64());
        assert!(watermark <= START_TIME * 1000 + started.elapsed().as_millis() as i64, "{watermark}");
        assert_eq!(parse_window_counts(&process.stop().assert_success().stdout), [(0, 2)]);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn idle_and_empty_partitions_do_not_hold_back_windows() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 3, &[]).send_records("in", [create_record(0, 0, 0), create_record(1, 1, 0)]);
    let directory = create_pipeline(&kafka, &format!("{}{TO_STDOUT}", format_window_step("1h", "10m")));
    let (process, producer) = (directory.spawn_process("run p.toml"), kafka.create_producer(&[]));
    // Partition 0 never becomes idle.
    wait_until("the window to close", || {
        kafka.send_with_producer(&producer, "in", [create_record(0, 2, 2 * HOUR)]);
        process.read_stdout().ends_with('\n')
    });
    assert_eq!(parse_window_counts(&process.stop().assert_success().stdout), [(0, 2)]);
}

#[test]
#[ignore = "needs Kafka"]
fn time_in_the_far_future_is_poison_and_closes_no_window() {
    let (kafka, future) = (Kafka::from_env(), jiff::Timestamp::now().as_second() + 2 * HOUR - START_TIME);
    let records = [0, future, 1, HOUR].map(|seconds| create_record(0, 0, seconds));
    kafka.create_topic("in", 1, &[]).send_records("in", records);
    let directory = create_pipeline(&kafka, &format!("{}{TO_STDOUT}{TO_DEAD_LETTERS}", format_window_step("1h", "0s")));
    let output = drain_pipeline(&directory).assert_stderr_contains("over an hour ahead");
    assert_eq!(parse_window_counts(&output.stdout), [(0, 2)]);
    let dead_letters = parse_json_lines(&directory.read_file("dead-letters"));
    assert_eq!(dead_letters.iter().map(|dead_letter| &dead_letter["offset"]).collect::<Vec<_>>(), [1]);
}

#[test]
#[ignore = "needs Kafka"]
fn drain_leaves_open_windows_that_a_later_run_completes() {
    for repartition in [false, true] {
        let (kafka, step) = (Kafka::from_env(), format_window_step("1h", "10m"));
        kafka.create_topic("in", 2, &[]);
        let directory = create_pipeline(&kafka, &format!("{step}repartition = {repartition}\n{TO_STDOUT}"));
        let drain_times = |times: &[i64]| {
            kafka.send_records("in", times.iter().map(|&seconds| create_record(0, 0, seconds)));
            parse_window_counts(&drain_pipeline(&directory).stdout)
        };
        assert_eq!(drain_times(&[0, HOUR, HOUR + 1, 2 * HOUR]), [(0, 1)]);
        assert_eq!(drain_times(&[2 * HOUR - 1, 2 * HOUR, 4 * HOUR]), [(HOUR, 3), (2 * HOUR, 2)]);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn ttl_removes_entries_from_the_state_and_its_changelog() {
    let kafka = Kafka::from_env();
    send_ids(kafka.create_topic("in", 1, &[]), 1, 0..100);
    let directory = create_pipeline(&kafka, &format!("{DEDUPE_BY_KEY}{EVENT_TIME}{TO_STDOUT}"));
    assert_eq!(parse_sorted_ids(&drain_pipeline(&directory).stdout), collect_range(0..100));

    // Key 0 is repeated within its ttl, and key 1 after it.
    kafka.send_records("in", [create_record(0, 0, HOUR - 1), create_record(0, 1, 5 * HOUR)]);
    let process = directory.spawn_process("run p.toml");
    process.wait_for_counter("records_in", 2);
    wait_until("99 entries to expire", || process.get_status()["state"]["s"]["entries"] == 1);
    wait_until("99 tombstones", || {
        kafka.read_records("g-s-changelog").iter().filter(|record| record.payload().is_none()).count() == 99
    });
    assert_eq!(parse_sorted_ids(&process.stop().assert_success().stdout), [1]);
}
