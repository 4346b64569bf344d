//! `dlq`, filtered replays, ranges and `offsets`, on files.

use serde_json::{Value, json};

use crate::support::*;

const FROM_FILE: &str = "envelope = 'value-only'\n[source]\ntype = 'file'\npath = 'in'\noffsets_file = 'in.offsets'\n";

/// Has five dead letters, with their offsets as values. Only the last fails again.
fn create_queue() -> TestDirectory {
    let dead_letters = [
        ("1", "step 1 (m.wasm)", "no field at byte 7"),
        ("2", "sink.out", "rejected \u{1b}[2J"),
        ("3", "step 1 (m.wasm)", "no field at byte 12"),
        ("4", "step 12 (m.wasm)", "timeout"),
        ("{5\u{7}", "decode", "not JSON"),
    ];
    let lines = dead_letters.into_iter().zip(1..).map(|((value, stage, reason), offset)| {
        let failure = json!({ "time": format!("2026-01-0{offset}T00:00:00.000Z"), "stage": stage, "reason": reason });
        let record = json!({
            "version": 1, "topic": "t", "partition": offset % 2, "offset": offset, "value": value, "failure": failure
        });
        format!("{record}\n")
    });
    let directory = TestDirectory::new(&format!("envelope = 'value-only'\n{FROM_STDIN}{TO_STDOUT}{TO_DEAD_LETTERS}"));
    directory.write_file("dead-letters", lines.collect::<String>());
    directory
}

fn list_pending_offsets(directory: &TestDirectory, arguments: &str) -> Vec<i64> {
    let output = directory.run_command(format!("dlq show p.toml --json {arguments}").trim_end()).assert_success();
    parse_json_lines(&output.stdout).iter().map(|line| line["offset"].as_i64().unwrap()).collect()
}

#[test]
fn dlq_list_groups_by_stage_and_reason() {
    let directory = create_queue();
    let report = directory.run_command("dlq list p.toml --json").assert_success().parse_json();
    let expected = json!({
        "count": 2,
        "stage": "step 1 (m.wasm)",
        "reason": "no field at byte #",
        "first_time": "2026-01-01T00:00:00.000Z",
        "last_time": "2026-01-03T00:00:00.000Z",
        "example": "t[1] at offset 1",
    });
    assert_eq!((&report["total"], &report["groups"][0]), (&json!(5), &expected));
    assert_eq!(report["groups"].as_array().unwrap().len(), 4);
    for command in ["dlq list p.toml", "dlq show p.toml"] {
        let output = directory.run_command(command).assert_success().assert_stdout_contains(r"rejected \u{1b}[2J");
        assert!(!output.stdout.contains(['\u{1b}', '\u{7}']), "{}", output.stdout);
    }
    assert!(!directory.get_path("p.replay.offsets").exists());
}

#[test]
fn dlq_show_applies_each_filter() {
    let directory = create_queue();
    assert_eq!(list_pending_offsets(&directory, "-n 2"), [1, 2]);
    assert_eq!(list_pending_offsets(&directory, "--stage sink.out"), [2]);
    assert_eq!(list_pending_offsets(&directory, "--reason 12"), [3]);
    assert_eq!(list_pending_offsets(&directory, "--topic t --partition 0"), [2, 4]);
    assert_eq!(list_pending_offsets(&directory, "--offset 4"), [4]);
    assert_eq!(list_pending_offsets(&directory, "--from 2026-01-02T00:00:00Z --until 2026-01-04T00:00:00Z"), [2, 3]);
    assert!(list_pending_offsets(&directory, "--topic other").is_empty());
    let mut command = directory.create_command("dlq list p.toml --json");
    command.args(["--stage", "step 1", "--reason", "byte #"]);
    assert_eq!(Process::start(command).wait().assert_success().parse_json()["total"], 2);
    directory.run_command("dlq show p.toml --from yesterday").assert_exit_code(2).assert_stderr_contains("such as 2h");
}

#[test]
fn dlq_reads_version_1_dead_letters_and_offsets() {
    let dead_letter = "[dead_letter]\ntype = 'file'\npath = 'letters'";
    let directory = TestDirectory::new(&format!("name = 'old'\n{FROM_STDIN}{TO_STDOUT}{dead_letter}"));
    directory.run_command("dlq list p.toml").assert_success().assert_stdout_contains("0 pending dead letters");
    for name in ["letters", "old.replay.offsets"] {
        directory.install_file(name, get_repository_path("tests/fixtures/v1").join(name));
    }
    assert_eq!(list_pending_offsets(&directory, ""), [11]);
    assert_eq!(list_pending_offsets(&directory, "--all --module 0123"), [11]);
    let output = directory.run_command("dlq show p.toml --all --json").assert_success();
    assert_eq!(output.stdout, directory.read_file("letters"));
}

#[test]
fn dlq_ignores_an_incomplete_last_line_and_reports_an_invalid_one() {
    let directory = create_queue();
    let text = directory.read_file("dead-letters") + "{\"version\":1,";
    assert_eq!(list_pending_offsets(directory.write_file("dead-letters", &text), "").len(), 5);
    directory
        .write_file("dead-letters", text + "\n")
        .run_command("dlq list p.toml")
        .assert_exit_code(1)
        .assert_stderr_contains("line 6: not in the records format");
}

#[test]
fn dry_run_predicts_a_replay_and_changes_nothing() {
    let directory = create_queue();
    let dead_letters = directory.read_file("dead-letters");
    let output = directory.run_command("replay p.toml --dry-run --partition 1 --json").assert_success();
    assert_eq!((output.get_record_counts(), output.get_stdout_lines().len()), ([3, 2, 0, 1], 1));
    let report = output.parse_json();
    assert_eq!((&report["skipped"], &report["failures"][0]["stage"]), (&json!(2), &json!("decode")));
    assert_eq!(directory.read_file("dead-letters"), dead_letters);
    assert!(!directory.get_path("p.replay.offsets").exists() && !directory.get_path("p.replay.ledger").exists());
}

#[test]
fn filtered_replays_and_a_full_one_send_each_dead_letter_once() {
    let directory = create_queue();
    let run_replay = |command: &str| directory.run_command(command).assert_success().stdout;
    assert_eq!(run_replay("replay p.toml --partition 1"), "1\n3\n");
    // Record 5 has failed again.
    assert_eq!(list_pending_offsets(&directory, ""), [2, 4, 5]);
    assert_eq!(run_replay("replay p.toml --offset 3"), "");
    assert_eq!(run_replay("replay p.toml --offset 4"), "4\n");
    assert_eq!(run_replay("replay p.toml"), "2\n");
    assert_eq!(list_pending_offsets(&directory, ""), [5]);
    assert!(!directory.get_path("p.replay.ledger").exists());

    directory.run_command("offsets p.toml --replay --reset earliest --execute").assert_success();
    assert_eq!(list_pending_offsets(&directory, ""), [1, 2, 3, 4, 5, 5, 5]);
}

#[test]
fn ledger_does_not_hide_the_dead_letters_of_a_new_file() {
    let directory = create_queue();
    directory.run_command("replay p.toml --offset 3").assert_success();
    directory.write_file("dead-letters", directory.read_file("dead-letters").replace("2026", "2027"));
    assert_eq!(list_pending_offsets(&directory, ""), [1, 2, 3, 4, 5]);
}

#[test]
fn range_of_a_file_leaves_its_offsets_unchanged() {
    let directory = TestDirectory::new(&format!("{FROM_FILE}{TO_STDOUT}"));
    directory.write_file("in", "1\n2\n3\n4\n5\n").run_command("run p.toml").assert_success();
    let offsets = directory.read_file("in.offsets");
    assert_eq!(directory.run_command("run p.toml --from 2 --until 4").assert_success().stdout, "2\n3\n");
    assert_eq!(directory.run_command("run p.toml --until 2").assert_success().stdout, "1\n");
    assert_eq!(directory.read_file("in.offsets"), offsets);
    directory.run_command("run p.toml --from 1h").assert_exit_code(1).assert_stderr_contains("no timestamps");
    directory.run_command("run p.toml --partition 0").assert_exit_code(2).assert_stderr_contains("--from or --until");

    let output = directory.run_command("inspect p.toml --offset 3 -n 2 --json").assert_success();
    let offsets: Vec<Value> = parse_json_lines(&output.stdout).iter().map(|line| line["offset"].clone()).collect();
    assert_eq!(offsets, [3, 4]);
}

#[test]
fn offsets_of_a_file_are_reset_only_with_execute() {
    let directory = TestDirectory::new(&format!("{FROM_FILE}{TO_STDOUT}"));
    directory.write_file("in", "1\n2\n3\n").run_command("run p.toml").assert_success();
    let report = directory.run_command("offsets p.toml --reset 2 --json").assert_success().parse_json();
    let expected = json!({ "topic": "in", "partition": 0, "start": 1, "end": 4, "committed": 4, "lag": 0, "new": 2 });
    assert_eq!((&report["partitions"][0], &report["executed"]), (&expected, &json!(false)));
    assert_eq!(directory.run_command("run p.toml").assert_success().stdout, "");
    directory.run_command("offsets p.toml --reset 5 --execute").assert_exit_code(1).assert_stderr_contains("ends at 4");

    let lock = std::fs::File::create(directory.get_path("in.offsets.lock")).unwrap();
    lock.lock().unwrap();
    directory.run_command("offsets p.toml").assert_success().assert_stdout_contains("COMMITTED");
    directory.run_command("offsets p.toml --reset 2 --execute").assert_exit_code(1).assert_stderr_contains("locked");
    lock.unlock().unwrap();
    directory.run_command("offsets p.toml --reset 2 --execute").assert_success();
    assert_eq!(directory.run_command("run p.toml").assert_success().stdout, "2\n3\n");
}

#[test]
fn stateful_pipeline_rejects_a_range_and_names_the_state_reset() {
    let step = "[[step]]\nname = 'seen'\ndedupe = 'value.id'\nttl = '1h'\n";
    let directory = TestDirectory::new(&format!("{FROM_FILE}{step}{TO_STDOUT}"));
    directory.write_file("in", "{\"id\":1}\n{\"id\":2}\n");
    directory.run_command("run p.toml --from 1").assert_exit_code(2).assert_stderr_contains("stateful step seen");
    let forwards = directory.run_command("offsets p.toml --reset latest --execute --json").assert_success();
    assert_eq!(forwards.parse_json()["state_resets"], json!([]));
    directory
        .run_command("offsets p.toml --reset 2")
        .assert_success()
        .assert_stderr_contains("wasmweir state p.toml seen --reset");
}
