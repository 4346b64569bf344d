//! Tombstones in conditions, modules and the mapping. A null sink routes them as a Kafka sink does.

use serde_json::json;

use crate::records::build_record_line;
use crate::support::*;

const DELETING_SINK: &str = "[sink.deleting]\ntype = 'null'\n";
const EU_ONLY: &str = "where = { 'value.region' = 'eu' }\n";

fn run_tombstone(settings: &str) -> ProcessOutput {
    let directory = TestDirectory::new(&format!("{FROM_STDIN}format = 'records'\n{settings}"));
    directory.run_with_stdin("run p.toml --json", build_record_line(json!({ "key": "A1", "value": null })))
}

/// Returns the event counts of the deleting sink and the file sink.
fn count_deliveries(steps: &str, sink_keys: &str) -> [u64; 2] {
    let status = run_tombstone(&format!("{steps}{DELETING_SINK}{sink_keys}{TO_STDOUT}{sink_keys}"))
        .assert_success()
        .parse_json();
    ["sink.deleting", "sink.out"].map(|sink| status["stages"][sink]["events_out"].as_u64().unwrap_or(0))
}

#[test]
fn condition_on_a_value_field_passes_a_tombstone_to_deleting_sinks() {
    for (keys, expected) in [
        (EU_ONLY.to_owned(), [1, 0]),
        (format!("{EU_ONLY}tombstones = 'drop'\n"), [0, 0]),
        (format!("{EU_ONLY}tombstones = 'pass'\n"), [1, 1]),
        ("where = { 'value.region' = 'eu', key = 'A1' }\n".into(), [1, 0]),
        ("where = { 'value.region' = 'eu', key = 'B2' }\n".into(), [0, 0]),
        ("where = { value = { exists = true }, 'value.region' = 'eu' }\n".into(), [0, 0]),
        ("where = { value = { exists = false } }\n".into(), [1, 1]),
        ("where = { 'value.region' = { not = 'eu' } }\n".into(), [1, 1]),
    ] {
        assert_eq!(count_deliveries(&format!("[[step]]\n{keys}"), ""), expected, "step: {keys}");
        assert_eq!(count_deliveries("", &keys), expected, "sink: {keys}");
    }
}

#[test]
fn delete_only_tombstone_skips_a_filter_module() {
    let steps = format!("[[step]]\n{EU_ONLY}[[step]]\nfilter = {:?}\nconfig.min = 1\n", get_prebuilt_path("large"));
    assert_eq!(count_deliveries(&steps, ""), [1, 0]);
    assert_eq!(count_deliveries(&format!("{steps}tombstones = 'drop'\n"), ""), [0, 0]);
}

#[test]
fn mapping_that_removes_the_key_of_a_tombstone_is_poison() {
    let settings = format!("[mapping]\nkey = 'value.id'\n{DELETING_SINK}");
    run_tombstone(&settings)
        .assert_exit_code(1)
        .assert_stderr_contains("`key` in [mapping] is missing")
        .assert_stderr_contains("`tombstones = \"drop\"`");
    assert_eq!(
        run_tombstone(&format!("{settings}tombstones = 'drop'")).assert_success().get_record_counts(),
        [1, 0, 1, 0]
    );
    assert_eq!(
        run_tombstone(&settings.replace("value.id", "c-{key}")).assert_success().get_record_counts(),
        [1, 1, 0, 0]
    );
}
