//! Stateful steps on old events, failing timers, changed settings and rewound files.

use serde_json::{Value, json};

use crate::records::build_record_line;
use crate::support::*;

const FROM_FILE: &str = "envelope = 'value-only'\n[source]\ntype = 'file'\npath = 'in'\n";
const REST: &str = "[delivery]\non_poison = 'skip'\n[sink.out]\ntype = 'file'\npath = '-'\n";
/// 2026-03-02T10:00:00Z, and one hour, in milliseconds.
const START: i64 = 1_772_445_600_000;
const HOUR: i64 = 3_600_000;

/// `settings` follows the module's, which implements guests/conformance/processor.toml.
fn format_config(source_settings: &str, settings: &str) -> String {
    let module = get_prebuilt_path("conformance-processor");
    format!(
        "{FROM_FILE}format = 'records'\n{source_settings}\n\
         [[step]]\nname = 's'\nprocess = {module:?}\ngrace = '0s'\n{settings}\n{REST}"
    )
}

fn format_call(key: &str, operation: &str, time: i64, value: Value) -> String {
    let headers = [["op", operation]];
    build_record_line(json!({ "key": key, "headers": headers, "timestamp": time, "value": value.to_string() }))
}

fn format_addition(key: &str, time: i64) -> String {
    format_call(key, "add", time, json!({ "n": 1 }))
}

fn run_for_totals(directory: &TestDirectory, input: &str) -> Vec<i64> {
    directory.write_file("in", input);
    let events = parse_json_lines(&directory.run_command("run p.toml").assert_success().stdout);
    events.iter().filter_map(|event| event["total"].as_i64()).collect()
}

#[test]
fn key_far_behind_the_watermark_keeps_its_state() {
    let input = format_addition("other", START + 48 * HOUR) + &format_addition("a", START).repeat(100);
    let totals = run_for_totals(&TestDirectory::new(&format_config("", "ttl = '1h'")), &input);
    assert_eq!(totals[1..], (1..=100).collect::<Vec<_>>());

    let step = "[[step]]\nname = 's'\ndedupe = 'value.total'\nttl = '1h'\ntime = 'value.t'\ntime_unit = 'ms'\n";
    let format_event = |id: i64, time: i64| format!("{}\n", json!({ "total": id, "t": time }));
    let input = format_event(1, START + 2 * HOUR) + &format_event(2, START).repeat(3);
    assert_eq!(run_for_totals(&TestDirectory::new(&format!("{FROM_FILE}{step}{REST}")), &input), [1, 2]);
}

#[test]
fn poison_record_past_the_ttl_does_not_expire_its_key() {
    let failure = format_call("a", "fail", START + 2 * HOUR, json!({}));
    let input = format_addition("a", START) + &failure + &format_addition("a", START + 1000);
    assert_eq!(run_for_totals(&TestDirectory::new(&format_config("", "ttl = '1h'")), &input), [1, 2]);
}

#[test]
fn timer_whose_event_is_poison_fails_no_record() {
    // Only the timer's event has the member `key`, which is not an integer.
    let directory = TestDirectory::new(&format_config("", "[[step]]\ncast = { 'value.key' = 'integer' }"));
    let input = format_call("a", "timer", START, json!({ "at": START + 1000 }));
    assert_eq!(run_for_totals(&directory, &(input + &format_addition("a", START + HOUR).repeat(3))), [1, 2, 3]);
}

#[test]
fn removed_ttl_applies_to_stored_keys() {
    let directory = TestDirectory::new(&format_config("offsets_file = 'offsets'", "ttl = '1h'"));
    let input = format_addition("a", START) + &format_addition("b", START + HOUR / 2);
    assert_eq!(run_for_totals(&directory, &input), [1, 1]);
    directory.write_file("p.toml", format_config("offsets_file = 'offsets'", ""));
    let appended = format_addition("c", START + 2 * HOUR).repeat(100) + &format_addition("a", START + 2 * HOUR);
    assert_eq!(run_for_totals(&directory, &(input + &appended)).last(), Some(&2));
}

#[test]
fn file_that_is_rewound_by_one_line_is_rejected() {
    let directory = TestDirectory::new(&format_config("offsets_file = 'offsets'", ""));
    assert_eq!(run_for_totals(&directory, &format_addition("a", START).repeat(3)), [1, 2, 3]);
    directory.run_command("offsets p.toml --reset 3 --execute").assert_success();
    let output = directory.run_command("run p.toml");
    assert!(output.exit_code == 1 && output.stderr.contains("would count records twice"), "{output:?}");
}

#[test]
fn window_that_ends_in_the_future_reaches_a_later_step() {
    let window = "window = 'tumbling'\nsize = '3650d'\naggregate.total = 'count'";
    let steps = format!("[[step]]\nname = 'w'\n{window}\n[[step]]\nname = 'd'\ndedupe = 'key'\nttl = '1h'\n");
    let directory = TestDirectory::new(&format!("{FROM_FILE}format = 'records'\n{steps}{REST}"));
    assert_eq!(run_for_totals(&directory, &format_addition("a", jiff::Timestamp::now().as_millisecond())), [1]);
}

/// A changelog has the same entries.
#[test]
fn stored_state_of_format_1_opens_whole() {
    let fixture = get_repository_path("tests/fixtures/state-v1");
    let config = std::fs::read_to_string(fixture.join("p.toml")).unwrap();
    let directory = TestDirectory::new(&format!("{config}[delivery]\non_poison = 'skip'\n"));
    ["in", "totals.wasm"].iter().for_each(|name| _ = directory.install_file(name, fixture.join(name)));
    let mut tar = std::process::Command::new("tar");
    assert!(
        tar.arg("-xf")
            .arg(fixture.join("stored.tar.gz"))
            .current_dir(directory.get_path(""))
            .status()
            .unwrap()
            .success()
    );
    let output = directory.run_command("run p.toml").assert_success();
    let expected = json!({
        "key": "a", "window_start": "2026-03-02T10:00:00Z", "window_end": "2026-03-02T10:01:04Z",
        "count": 3, "sum": 12.5, "max": 7.5, "first": 1, "distinct": 3,
    });
    assert!(output.stderr.contains("3 records"), "{output:?}");
    assert_eq!(parse_json_lines(&output.stdout), [expected]);
}
