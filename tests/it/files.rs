//! Delivery with files: dead letters, replay, offsets, crashes and a full disk.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::records::build_record_line;
use crate::support::*;

#[test]
fn dead_letters_are_replayed_once_with_their_original_position() {
    let build_config = |decoder| {
        format!(
            "{FROM_STDIN}format = 'records'\ndecoder = '{decoder}'\n{TO_STDOUT}encoder = 'event'\n{TO_DEAD_LETTERS}"
        )
    };
    let directory = TestDirectory::new(&build_config("json"));
    let invalid_record = json!({ "offset": 10, "key": { "base64": "/w==" }, "headers": [["a", null]], "timestamp": 5, "value": "{oops" });
    assert_eq!(
        directory
            .run_with_stdin(
                "run p.toml --json",
                build_record_line(json!({})) + &build_record_line(invalid_record.clone())
            )
            .assert_success()
            .get_record_counts(),
        [2, 1, 0, 1]
    );
    let mut dead_letter = parse_json_lines(&directory.read_file("dead-letters")).remove(0);
    let failure = dead_letter.as_object_mut().unwrap().remove("failure").unwrap();
    assert_eq!([dead_letter], *parse_json_lines(&build_record_line(invalid_record)));
    assert_eq!(
        (&failure["stage"], &failure["reason"]),
        (&json!("decode"), &json!("the value is not JSON: expected a quoted name at byte 1"))
    );

    // A record that fails again becomes a new dead letter for the next replay.
    assert_eq!(directory.run_command("replay p.toml --json").assert_success().get_record_counts(), [1, 0, 0, 1]);
    directory.write_file("p.toml", build_config("text"));
    let event = directory.run_command("replay p.toml").assert_success().parse_json();
    assert_eq!((&event["id"], &event["data"]["value"]), (&json!("t-3-10"), &json!("{oops")));
    assert_eq!(directory.run_command("replay p.toml").assert_success().stdout, "");
}

#[test]
fn poison_is_skipped_when_on_poison_is_skip() {
    let directory = TestDirectory::new(&format!("{FROM_STDIN}{TO_STDOUT}[delivery]\non_poison = 'skip'\n"));
    assert_eq!(
        directory
            .run_with_stdin("run p.toml --json", "1\nx\n2\n")
            .assert_success()
            .assert_stderr_contains("the record was skipped")
            .get_record_counts(),
        [3, 2, 0, 1]
    );
}

const FILE_TO_FILE: &str = "envelope = 'value-only'\n[source]\ntype = 'file'\npath = 'in'\noffsets_file = 'offsets'\n\
                            [sink.out]\ntype = 'file'\npath = 'out'\n[dead_letter]\ntype = 'file'\npath = 'dead-letters'\n\
                            [delivery]\ncommit_interval = '1ms'\nbackoff = ['20ms']\n";

#[test]
fn file_source_resumes_from_its_offset_unless_the_file_was_replaced() {
    let directory = TestDirectory::new(FILE_TO_FILE);
    for input in ["1\n2\n", "1\n2\n3\n", "1\n2\n3\n", "1\n5\n6\n7\n", "4", "4\n8", "4\n89\n"] {
        directory.write_file("in", input).run_command("run p.toml").assert_success();
    }
    assert_eq!(directory.read_file("out").replace('\n', " "), "1 2 3 1 5 6 7 4 8 89 ");
}

#[test]
fn reads_version_1_records_and_offsets_files() {
    let directory = TestDirectory::new(&format!(
        "name = 'old'\n{FROM_STDIN}decoder = 'raw'\n{TO_STDOUT}[dead_letter]\ntype = 'file'\npath = 'letters'"
    ));
    for name in ["letters", "old.replay.offsets"] {
        directory.install_file(name, get_repository_path("tests/fixtures/v1").join(name));
    }
    let expected = json!({ "key": "\u{fffd}", "headers": { "a": null, "b": "2" }, "topic": "t", "partition": 3, "offset": 11, "timestamp": "1970-01-01T00:00:00.005Z", "value": "/wA=" });
    assert_eq!(parse_json_lines(&directory.run_command("replay p.toml").assert_success().stdout), [expected]);
}

/// Every tenth line is poison.
fn generate_mixed_input() -> String {
    (0..30_000)
        .map(|n| format!("{{\"n\":{n},\"padding\":\"é{}\"{}\n", "x".repeat(60), if n % 10 == 0 { "" } else { "}" }))
        .collect()
}

#[track_caller]
fn assert_no_records_lost(output: &str, dead_letters: &str) {
    let emitted = parse_json_lines(output).into_iter().map(|event| event["n"].as_u64().unwrap());
    let dead_lettered =
        parse_json_lines(dead_letters).into_iter().map(|dead_letter| dead_letter["offset"].as_u64().unwrap() - 1);
    assert!(emitted.chain(dead_lettered).collect::<std::collections::BTreeSet<_>>().into_iter().eq(0..30_000));
}

#[test]
fn crash_during_a_write_loses_no_records_and_leaves_no_partial_line() {
    let directory = TestDirectory::new(FILE_TO_FILE);
    directory.write_file("in", generate_mixed_input());
    // At this file size limit the kernel truncates the write and kills the process. A limit of 0 fails the first
    // write to any file.
    for blocks in [0, 1, 333, 1111, 2222] {
        let limited_command = directory.create_wrapped_command(
            &["sh", "-c", &format!("ulimit -c 0; ulimit -f {blocks}; exec \"$0\" \"$@\"")],
            "run p.toml --log-level off",
        );
        Process::start(limited_command).wait().assert_exit_code(-1);
    }
    directory.run_command("run p.toml").assert_success().assert_stderr_contains("a partially written event");
    assert_no_records_lost(&directory.read_file("out"), &directory.read_file("dead-letters"));
}

#[test]
#[ignore = "needs Linux and permission to mount a tmpfs in a user namespace"]
fn full_disk_stalls_without_losing_records() {
    let directory = TestDirectory::new("");
    std::fs::create_dir(directory.get_path("disk")).unwrap();
    let mut mount_process = Command::new("unshare");
    mount_process
        .args(["-Urm", "sh", "-c", "mount -t tmpfs -o size=8m none \"$0\" && echo mounted >&2 && exec cat"])
        .arg(directory.get_path("disk"));
    let mount_process = Process::start(mount_process);
    mount_process.wait_for_log("mounted");
    let disk = format!("/proc/{}/root{}", mount_process.child.id(), directory.get_path("disk").display());
    let config = ["offsets", "out", "dead-letters"].iter().fold(FILE_TO_FILE.to_owned(), |text, name| {
        text.replace(&format!("= '{name}'"), &format!("= '{disk}/{name}'"))
    });
    directory.write_file("p.toml", config + ADMIN).write_file("in", generate_mixed_input());
    std::fs::write(format!("{disk}/ballast"), vec![1; 7 << 20]).unwrap();

    let first = directory.spawn_process("run p.toml");
    first.wait_for_log("No space left on device");
    assert_eq!(first.count_partitions("stalled"), 1);
    assert!(std::fs::write(format!("{disk}/more-ballast"), vec![1; 2 << 20]).is_err());
    drop(first);
    let second = directory.spawn_process("run p.toml");
    second.wait_for_log("No space left on device");
    std::fs::remove_file(format!("{disk}/ballast")).unwrap();
    second.wait().assert_success();
    let read_file = |name| std::fs::read_to_string(format!("{disk}/{name}")).unwrap();
    assert_no_records_lost(&read_file("out"), &read_file("dead-letters"));
}

#[test]
fn sigterm_delivers_what_has_been_read_from_stdin() {
    let directory = TestDirectory::new(&format!(
        "envelope = 'value-only'\n{FROM_STDIN}[[step]]\nmap = {:?}\n{TO_STDOUT}{ADMIN}",
        get_prebuilt_path("misbehaving")
    ));
    let mut process = directory.spawn_process("run p.toml");
    let input = "{\"do\":\"sleep\",\"n\":5}\n".repeat(150);
    process.write_stdin(&input);
    process.wait_for_counter("records_in", 1);
    assert_eq!(process.stop().assert_success().stdout, input);
}

#[test]
fn closed_stdout_stops_the_pipeline() {
    let directory = TestDirectory::new(&format!("{FROM_STDIN}{TO_STDOUT}"));
    let mut process = Process::start_with_stdout(directory.create_command("run p.toml"), Some(Stdio::piped()));
    drop(process.child.stdout.take());
    process.write_stdin("1\n");
    process.wait().assert_exit_code(1).assert_stderr_contains("stdout has been closed");
}

#[test]
fn malformed_record_line_stops_the_pipeline_after_the_preceding_lines() {
    let directory = TestDirectory::new(&format!("{FROM_STDIN}format = 'records'\n{TO_STDOUT}"));
    let output = directory
        .run_with_stdin("run p.toml", build_record_line(json!({})) + "{\"secret\":1}\n")
        .assert_exit_code(1)
        .assert_stderr_contains("line 2: not in the records format");
    assert_eq!(output.get_stdout_lines().len(), 1);
}

#[test]
fn admin_serves_consistent_metrics_and_logs_support_json() {
    let directory = TestDirectory::new(&format!(
        "{FROM_STDIN}[[step]]\nwhere = {{ value = {{ gt = 1 }} }}\n{TO_STDOUT}{TO_DEAD_LETTERS}{ADMIN}"
    ));
    let mut process = directory.spawn_process("run p.toml");
    process.write_stdin("1\n2\n3\nx\n");
    process.wait_for_counter("records_in", 4);
    wait_until("the partition to be listed", || process.count_partitions("running") == 1);
    let metrics = process.get_admin_response("/metrics").1;
    for sample in [
        "wasmweir_records_in_total 4",
        "wasmweir_bytes_in_total 4",
        r#"wasmweir_records_total{outcome="emitted",stage="output"} 2"#,
        r#"wasmweir_records_total{outcome="filtered",stage="step 1"} 1"#,
        r#"wasmweir_records_total{outcome="poison",stage="decode"} 1"#,
        r#"wasmweir_events_out_total{stage="dead_letter"} 1"#,
        r#"wasmweir_partition_state{topic="stdin",partition="0",state="running"} 1"#,
        r#"wasmweir_stage_seconds_total{stage="step 1"} "#,
    ] {
        assert!(metrics.contains(sample), "expected {sample} in metrics:\n{metrics}");
    }
    assert!(["/healthz", "/readyz"].iter().all(|path| process.get_admin_response(path).0.contains("200")));
    let log = directory.run_with_stdin("run p.toml --log-format json", "x\n").assert_success().stderr;
    assert!(
        parse_json_lines(&log)
            .iter()
            .any(|line| line["level"] == "WARN" && line["message"].as_str().unwrap().contains("dead-lettered"))
    );
}
