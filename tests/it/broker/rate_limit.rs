//! A sink's `rate_limit`, with a backlog that outlasts a transaction or a lease.

use std::time::{Duration, Instant};

use super::*;
use crate::support::kafka::*;
use crate::support::wait_until;

#[test]
#[ignore = "needs Kafka"]
fn backlog_that_outlasts_the_transaction_timeout_is_delivered_once() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[]).send_numbers("in", 1, 0..500);
    let rest = format!("{GROUP}transaction.timeout.ms = 3000\n{READ_IN}{WRITE_OUT}rate_limit = 100\n{EXACTLY_ONCE}");
    let (directory, started) = (kafka.create_pipeline(VALUE_ONLY, &rest), Instant::now());
    let output = directory.run_command("run p.toml --drain --json").assert_success();
    assert!(started.elapsed() > Duration::from_millis(4900));
    assert_eq!(output.get_record_counts(), [500, 500, 0, 0]);
    assert_eq!(kafka.read_numbers("out"), collect_range(0..500));
}

#[test]
#[ignore = "needs Kafka"]
fn shutdown_ends_the_delay_between_transactions() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[]).send_numbers("in", 1, 0..500);
    let rest = format!("{GROUP}{READ_IN}{WRITE_OUT}rate_limit = 0.01\n{EXACTLY_ONCE}");
    let directory = kafka.create_pipeline(VALUE_ONLY, &rest);
    let process = directory.spawn_process("run p.toml");
    wait_until("a transaction", || kafka.get_committed_offsets("in", 1)[0] > 0);
    process.stop().assert_success();
    assert_eq!(kafka.read_numbers("out"), collect_range(0..kafka.get_committed_offsets("in", 1)[0] as u64));
}

#[test]
#[ignore = "needs Kafka"]
fn partitions_share_the_limit_and_outlast_their_lease_without_duplicates() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 4, &[]).create_topic("out", 1, &[]).send_numbers("in", 4, 0..1300);
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{WRITE_OUT}rate_limit = 200"));
    let started = Instant::now();
    directory.run_command("run p.toml --drain").assert_success();
    assert!(started.elapsed() > Duration::from_secs(6));
    assert_eq!(kafka.read_numbers("out"), collect_range(0..1300));
}
