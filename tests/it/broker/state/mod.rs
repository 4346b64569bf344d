//! Keyed state on Kafka. Every stateful step is named `s`, unless a pipeline has several.

mod delivery;
mod event_time;
mod oracle;
mod oracle_cases;
mod oracle_input;
mod restarts;
mod storage;

use std::ops::Range;

use serde_json::json;

use super::*;
use crate::support::kafka::*;
use crate::support::state_directory::*;
use crate::support::*;

/// 2023-11-14T00:00:00Z in seconds, which is aligned to every window size in these tests.
const START_TIME: i64 = 1_699_920_000;
const HOUR: i64 = 3600;

const EVENT_TIME: &str = "time = 'value.time'\ntime_unit = 's'\n";
const DEDUPE_BY_KEY: &str = "[[step]]\nname = 's'\ndedupe = 'key'\nttl = '1h'\n";
/// Needs a repartition.
const DEDUPE_BY_ID: &str = "[[step]]\nname = 's'\ndedupe = 'value.id'\nttl = '1h'\n";

/// A partition, a key and a value.
type Record = (i32, Option<String>, String);

/// `seconds` is the event time relative to `START_TIME`.
fn create_record(partition: i32, id: u64, seconds: i64) -> Record {
    (partition, Some(id.to_string()), json!({ "id": id, "merchant": "m", "time": START_TIME + seconds }).to_string())
}

/// Sends a record for each of `ids` to `@in`, round-robin over `partition_count` partitions.
fn send_ids(kafka: &Kafka, partition_count: u64, ids: Range<u64>) {
    kafka.send_records("in", ids.map(|id| create_record((id % partition_count) as i32, id, 0)));
}

/// Returns a step that counts each merchant's records through a repartition. More keys can be appended.
fn format_window_step(size: &str, grace: &str) -> String {
    format!(
        "[[step]]\nname = 's'\nwindow = 'tumbling'\nsize = '{size}'\ngrace = '{grace}'\nkey = 'value.merchant'\n\
         {EVENT_TIME}aggregate.count = 'count'\n"
    )
}

/// `kafka_settings` is appended to `[kafka]`, and `rest` to `[source]`.
fn render_config(kafka: &Kafka, kafka_settings: &str, rest: &str) -> String {
    kafka.render_config(VALUE_ONLY, &format!("{GROUP}{kafka_settings}\n{READ_IN}{rest}\n{ADMIN}{STATE_DIRECTORY}"))
}

fn create_pipeline(kafka: &Kafka, rest: &str) -> TestDirectory {
    TestDirectory::new(&render_config(kafka, "", rest))
}

#[track_caller]
fn drain_pipeline(directory: &TestDirectory) -> ProcessOutput {
    directory.run_command("run p.toml --drain").assert_success()
}

fn parse_sorted_ids(lines: &str) -> Vec<u64> {
    let mut ids: Vec<_> = parse_json_lines(lines).iter().map(|event| event["id"].as_u64().unwrap()).collect();
    ids.sort_unstable();
    ids
}

fn read_sorted_ids(kafka: &Kafka) -> Vec<u64> {
    parse_sorted_ids(&kafka.read_values("out").join("\n"))
}

/// Returns each window's start in seconds relative to `START_TIME`, and its count, in order.
fn parse_window_counts(lines: &str) -> Vec<(i64, u64)> {
    let parse_result = |result: &serde_json::Value| {
        let start: jiff::Timestamp = result["window_start"].as_str().unwrap().parse().unwrap();
        (start.as_second() - START_TIME, result["count"].as_u64().unwrap())
    };
    let mut counts: Vec<_> = parse_json_lines(lines).iter().map(parse_result).collect();
    counts.sort_unstable();
    counts
}
