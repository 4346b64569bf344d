//! Changes between two runs: those that keep the state, and those that are rejected.

use super::*;

/// Asserts that a run fails with `reason` and the reset command, before it emits anything.
#[track_caller]
fn assert_run_is_rejected(directory: &TestDirectory, reason: &str) {
    let output = directory.run_command("run p.toml --drain").assert_exit_code(1).assert_stderr_contains(reason);
    assert_eq!(output.assert_stderr_contains("`wasmweir state p.toml s --reset`").stdout, "");
}

#[test]
#[ignore = "needs Kafka"]
fn inserted_steps_keep_the_state() {
    let kafka = Kafka::from_env();
    send_ids(kafka.create_topic("in", 2, &[]), 2, 0..10);
    let directory = create_pipeline(&kafka, &format!("{DEDUPE_BY_ID}{TO_STDOUT}"));
    assert_eq!(parse_sorted_ids(&drain_pipeline(&directory).stdout), collect_range(0..10));

    let inserted = "[[step]]\nwhere.value.merchant = 'm'\n[[step]]\nset = { 'value.version' = 2 }\n";
    directory.write_file("p.toml", render_config(&kafka, "", &format!("{inserted}{DEDUPE_BY_ID}{TO_STDOUT}")));
    send_ids(&kafka, 2, 0..20);
    assert_eq!(parse_sorted_ids(&drain_pipeline(&directory).stdout), collect_range(10..20));
}

#[test]
#[ignore = "needs Kafka"]
fn missing_changelog_is_an_error_if_the_group_has_offsets() {
    let kafka = Kafka::from_env();
    send_ids(kafka.create_topic("in", 1, &[]), 1, 0..10);
    let directory = create_pipeline(&kafka, &format!("{DEDUPE_BY_KEY}{TO_STDOUT}"));
    drain_pipeline(&directory);
    send_ids(&kafka, 1, 0..20);

    kafka.delete_topic("g-s-changelog");
    assert_run_is_rejected(&directory, "g-s-changelog of step s is missing or empty");
    assert_eq!(kafka.get_partition_count("g-s-changelog"), None);

    kafka.create_topic("g-s-changelog", 1, &[("cleanup.policy", "compact")]);
    assert_run_is_rejected(&directory, "g-s-changelog of step s is missing or empty");
    assert_eq!(kafka.get_committed_offsets("in", 1), [10]);
}

#[test]
#[ignore = "needs Kafka"]
fn changed_size_key_or_partition_count_is_rejected_and_leaves_the_state_unchanged() {
    let kafka = Kafka::from_env();
    send_ids(kafka.create_topic("in", 1, &[]), 1, 0..10);
    let directory = create_pipeline(&kafka, &format!("{}{TO_STDOUT}", format_window_step("1h", "0s")));
    drain_pipeline(&directory);
    kafka.send_records("in", [create_record(0, 10, 0), create_record(0, 11, 2 * HOUR)]);

    let config = directory.read_file("p.toml");
    for (name, old, new) in [("size", "'1h'", "'2h'"), ("key", "'value.merchant'", "'value.id'")] {
        directory.write_file("p.toml", config.replace(old, new));
        assert_run_is_rejected(&directory, &format!("the `{name}` of step s has changed"));
    }
    assert_eq!(parse_window_counts(&drain_pipeline(directory.write_file("p.toml", config)).stdout), [(0, 11)]);

    kafka.increase_partitions("in", 2);
    assert_run_is_rejected(&directory, "the source has 2 partitions");
}

#[test]
#[ignore = "needs Kafka"]
fn offset_that_has_moved_backwards_is_rejected() {
    for step in [DEDUPE_BY_KEY.to_owned(), format_window_step("1h", "0s")] {
        let kafka = Kafka::from_env();
        // The last record is sent separately and has no later time, so it does not move the watermark.
        send_ids(kafka.create_topic("in", 1, &[]), 1, 0..9);
        let directory = create_pipeline(&kafka, &format!("{step}{TO_STDOUT}"));
        drain_pipeline(&directory);
        send_ids(&kafka, 1, 9..10);
        drain_pipeline(&directory);
        kafka.commit_offset("in", 9);
        assert_run_is_rejected(&directory, "step s would count records twice");
    }
}

#[test]
#[ignore = "needs Kafka"]
fn reset_after_a_rewind_also_resets_the_steps_behind_its_repartition() {
    let kafka = Kafka::from_env();
    send_ids(kafka.create_topic("in", 2, &[]), 1, 0..10);
    let steps = format!("{}{}", DEDUPE_BY_ID.replace("'s'", "'first'"), format_window_step("1h", "0s"));
    let directory = create_pipeline(&kafka, &format!("{steps}{TO_STDOUT}"));
    drain_pipeline(&directory);
    kafka.commit_offset("in", 0);
    directory.run_command("state p.toml first --reset").assert_success();
    kafka.send_records("in", [create_record(0, 10, 2 * HOUR)]);
    assert_eq!(parse_window_counts(&drain_pipeline(&directory).stdout), [(0, 10)]);
}

#[test]
#[ignore = "needs Kafka"]
fn repartition_before_a_compacted_topic_must_be_explicit() {
    let kafka = Kafka::from_env();
    send_ids(kafka.create_topic("in", 2, &[]).create_topic("out", 1, &[("cleanup.policy", "compact")]), 2, 0..4);
    let sink = "[sink.out]\ntype = 'kafka'\ntopic = '@out'\n";
    let output = create_pipeline(&kafka, &format!("{DEDUPE_BY_ID}{sink}")).run_command("run p.toml --drain");
    assert!(output.exit_code == 2 && output.stderr.contains("would reorder the updates"), "{output:?}");
    drain_pipeline(&create_pipeline(&kafka, &format!("{DEDUPE_BY_ID}repartition = false\n{sink}")));
    assert_eq!(read_sorted_ids(&kafka), [0, 1, 2, 3]);
}
