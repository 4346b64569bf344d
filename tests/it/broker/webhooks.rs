//! Offsets and group membership with an HTTP endpoint that rejects requests, hangs or is down.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::*;
use crate::support::endpoint::*;
use crate::support::kafka::*;
use crate::support::*;

/// `group` is appended to `[kafka]`, and `sink` to `[sink.out]`.
fn create_pipeline(kafka: &Kafka, endpoint: &Endpoint, group: &str, sink: &str) -> TestDirectory {
    let rest = format!(
        "{GROUP}{group}\n{READ_IN}[sink.out]\ntype = 'http'\nurl = '{}'\n{sink}\n{ADMIN}\
         [delivery]\ncommit_interval = '10ms'\nbackoff = ['50ms']",
        endpoint.get_url()
    );
    kafka.create_pipeline(VALUE_ONLY, &rest)
}

/// Starts an endpoint that responds to `body` with `reply()` until the returned flag is set, and otherwise with 200.
fn start_faulty_endpoint(body: &'static str, reply: fn() -> Reply) -> (Endpoint, Arc<AtomicBool>) {
    let is_recovered = Arc::new(AtomicBool::new(false));
    let flag = is_recovered.clone();
    let endpoint =
        Endpoint::start(move |request| match request.get_body_text() == body && !flag.load(Ordering::SeqCst) {
            true => reply(),
            false => Reply::from_status(200),
        });
    (endpoint, is_recovered)
}

/// Returns the accepted numbers, sorted and deduplicated.
fn get_accepted_numbers(endpoint: &Endpoint) -> Vec<u64> {
    let mut numbers = parse_sorted_numbers(
        &endpoint.get_accepted_requests().iter().map(|request| request.get_body_text() + "\n").collect::<String>(),
    );
    numbers.dedup();
    numbers
}

#[test]
#[ignore = "needs Kafka"]
fn later_success_does_not_commit_past_a_401() {
    for sink in ["", "concurrency = 3"] {
        let (kafka, (endpoint, is_recovered)) =
            (Kafka::from_env(), start_faulty_endpoint("1", || Reply::from_status(401)));
        kafka.create_topic("in", 1, &[]).send_numbers("in", 1, 0..3);
        let directory = create_pipeline(&kafka, &endpoint, "", sink);
        let process = directory.spawn_process("run p.toml");
        process.wait_for_log("returned 401");
        process.stop();
        assert!(kafka.get_committed_offsets("in", 1)[0] <= 1);
        is_recovered.store(true, Ordering::SeqCst);
        directory.run_command("run p.toml --drain").assert_success();
        assert_eq!(
            (get_accepted_numbers(&endpoint), kafka.get_committed_offsets("in", 1)),
            (collect_range(0..3), vec![3])
        );
    }
}

#[test]
#[ignore = "needs Kafka"]
fn hanging_request_stays_uncommitted_after_sigkill() {
    let (kafka, (endpoint, is_recovered)) = (Kafka::from_env(), start_faulty_endpoint("0", Reply::create_hanging));
    kafka.create_topic("in", 1, &[]).send_numbers("in", 1, 0..10);
    let directory = create_pipeline(&kafka, &endpoint, "", "concurrency = 4");
    let process = directory.spawn_process("run p.toml");
    wait_until("the other records to be accepted", || get_accepted_numbers(&endpoint) == collect_range(1..10));
    wait_until("a partition to stall", || process.count_partitions("stalled") == 1);
    drop(process);
    assert_eq!(kafka.get_committed_offsets("in", 1), [0]);
    is_recovered.store(true, Ordering::SeqCst);
    directory.run_command("run p.toml --drain").assert_success();
    assert_eq!(get_accepted_numbers(&endpoint), collect_range(0..10));
}

#[test]
#[ignore = "needs Kafka"]
fn hanging_request_does_not_block_other_partitions() {
    let (kafka, (endpoint, _)) = (Kafka::from_env(), start_faulty_endpoint("0", Reply::create_hanging));
    kafka.create_topic("in", 2, &[]).send_numbers("in", 2, 0..200);
    let directory = create_pipeline(&kafka, &endpoint, "", "timeout = '1h'");
    let _process = directory.spawn_process("run p.toml");
    wait_until("the offsets to be committed", || kafka.get_committed_offsets("in", 2) == [0, 100]);
    assert_eq!(get_accepted_numbers(&endpoint), (1..200).step_by(2).collect::<Vec<u64>>());
}

#[test]
#[ignore = "needs Kafka"]
fn outage_longer_than_poll_interval_causes_no_rebalance() {
    let (kafka, endpoint) = (Kafka::from_env(), Endpoint::start(|_| Reply::from_status(200)));
    kafka.create_topic("in", 2, &[]).send_numbers("in", 2, 0..100);
    let directory = create_pipeline(&kafka, &endpoint, "max.poll.interval.ms = 6000", "");
    let process = directory.spawn_process("run p.toml");
    process.wait_for_counter("emitted", 100);
    endpoint.kill();
    kafka.send_numbers("in", 2, 100..1000);
    wait_until("a partition to stall", || process.count_partitions("stalled") == 2);
    std::thread::sleep(Duration::from_secs(20));
    endpoint.restart();
    wait_until("the offsets to be committed", || kafka.get_committed_offsets("in", 2) == [500, 500]);
    assert_eq!(process.get_status()["rebalances"], 0);
    assert_eq!(get_accepted_numbers(&endpoint), collect_range(0..1000));
}

#[test]
#[ignore = "needs Kafka"]
fn reassigned_stalled_partition_resumes_when_endpoint_recovers() {
    let (kafka, endpoint) = (Kafka::from_env(), Endpoint::start(|_| Reply::from_status(200)));
    kafka.create_topic("in", 2, &[]).send_numbers("in", 2, 0..100);
    endpoint.kill();
    let directory = create_pipeline(&kafka, &endpoint, "", "");
    let process = directory.spawn_process("run p.toml");
    wait_until("a partition to stall", || process.count_partitions("stalled") == 2);
    let new_member = directory.spawn_process("run p.toml");
    wait_until("each member to own 1 stalled partition", || {
        process.count_partitions("stalled") == 1 && new_member.count_partitions("stalled") == 1
    });
    new_member.stop();
    wait_until("the revoked partition to be reassigned", || process.count_partitions("stalled") == 2);
    endpoint.restart();
    kafka.send_numbers("in", 2, 100..200);
    wait_until("the offsets to be committed", || kafka.get_committed_offsets("in", 2) == [100, 100]);
    assert_eq!(get_accepted_numbers(&endpoint), collect_range(0..200));
}
