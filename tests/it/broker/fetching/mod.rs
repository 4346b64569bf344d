//! The fetcher. Checks that kill brokers or edit their files share two clusters, as a cluster starts slowly.

mod differential;
mod group_member;
mod limits;
mod memory;
mod network;
mod recreation;
mod reference;
mod replicas;
mod segments;
mod starvation;

use serde_json::Value;

use super::*;
use crate::support::kafka::*;
use crate::support::*;

const TO_FILE: &str = "[sink.out]\ntype = 'file'\npath = 'out'\n";
/// The `[kafka]` settings of a pipeline that stores its offsets in a file.
const NO_GROUP: &str = "";

#[test]
#[ignore = "needs Kafka"]
fn replica_selection_leader_changes_and_truncation_lose_no_records() {
    let cluster = &DedicatedCluster::start(20_100, 3);
    std::thread::scope(|scope| {
        scope.spawn(|| replicas::check_client_rack_selects_follower(cluster));
        scope.spawn(|| recreation::check_recreation_after_leader_change(cluster));
    });
    replicas::check_leaderless_partition_stalls_alone(cluster);
    // This check is last, because it leaves a broker down.
    replicas::check_unclean_election_resets_offsets(cluster);
}

#[test]
#[ignore = "needs Kafka"]
fn legacy_segments_match_librdkafka_and_corrupt_batch_halts_its_partition() {
    let cluster = &DedicatedCluster::start(20_130, 1);
    segments::check_legacy_formats_match_librdkafka(cluster);
    segments::check_corrupt_batch_halts_its_partition(cluster);
}

/// Returns the `[kafka]` settings of a group with the default session timeout, which outlasts a broker restart.
fn format_group(name: &str) -> String {
    format!("group.id = '@{name}'\n")
}

/// Creates a pipeline that appends the values of `@in` to the file `out`. Each setting must end with a newline.
fn create_reader(kafka: &Kafka, kafka_settings: &str, source_settings: &str) -> TestDirectory {
    kafka.create_pipeline(VALUE_ONLY, &format!("{kafka_settings}{READ_IN}{source_settings}{TO_FILE}{ADMIN}"))
}

fn read_output_numbers(directory: &TestDirectory) -> Vec<u64> {
    parse_sorted_numbers(&directory.read_file("out"))
}

#[track_caller]
fn drain_pipeline(directory: &TestDirectory) -> ProcessOutput {
    directory.run_command("run p.toml --drain --json").assert_success()
}

/// Asserts that a run with `--json` logged `expected_message` and counted `expected_count` offset resets.
#[track_caller]
fn assert_offset_resets(output: ProcessOutput, expected_message: &str, expected_count: u64) {
    let output = output.assert_success().assert_stderr_contains(expected_message);
    assert_eq!(output.parse_json()["offsets_out_of_range"], expected_count, "{}", output.stderr);
}

/// Waits until /status lists `partition` in `state` with `cause_substring` in its cause, and returns that entry.
#[track_caller]
fn wait_for_partition_state(process: &Process, partition: i32, state: &str, cause_substring: &str) -> Value {
    wait_for(&format!("partition {partition} to be {state} with {cause_substring:?} in its cause"), || {
        let status = process.get_status();
        let entry = status["partitions"].as_array()?.iter().find(|entry| entry["partition"] == partition)?;
        (entry["state"] == state && entry["cause"].as_str()?.contains(cause_substring)).then(|| entry.clone())
    })
}

fn generate_random_text(length: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(length).collect()
}
