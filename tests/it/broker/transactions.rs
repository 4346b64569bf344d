//! `exactly-once`.

use super::groups::run_under_load;
use super::*;
use crate::support::kafka::*;
use crate::support::*;

#[test]
#[ignore = "needs Kafka"]
fn abort_of_first_transaction_still_delivers_each_event_once() {
    let kafka = Kafka::from_env();
    // Source partition 1 has no matching sink partition, which aborts the transaction with partition 0's events.
    kafka.create_topic("in", 2, &[]).create_topic("out", 1, &[]).send_numbers("in", 2, 0..1000);
    let rest = format!(
        "{GROUP}topic.metadata.refresh.interval.ms = 500\n{READ_IN}{WRITE_OUT}partition = 'source'\n{EXACTLY_ONCE}commit_interval = '3s'\nbackoff = ['200ms']"
    );
    let directory = kafka.create_pipeline(VALUE_ONLY, &rest);
    let process = directory.spawn_process("run p.toml --drain --json");
    process.wait_for_log("has no partition 1");
    kafka.increase_partitions("out", 2);
    assert_eq!(process.wait().assert_success().get_record_counts(), [1000, 1000, 0, 0]);
    assert_eq!(
        (kafka.read_numbers("out"), kafka.get_committed_offsets("in", 2)),
        (collect_range(0..1000), vec![500, 500])
    );
}

#[test]
#[ignore = "needs Kafka"]
fn revoked_partition_is_committed_and_lost_partition_is_aborted() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 4, &[]).create_topic("out", 2, &[]);
    let rest = format!(
        "{GROUP}transaction.timeout.ms = 5000\n{READ_IN}{WRITE_OUT}{ADMIN}{EXACTLY_ONCE}commit_interval = '1s'"
    );
    let directory = kafka.create_pipeline(VALUE_ONLY, &rest);
    let first = directory.spawn_process("run p.toml");
    let sent_count = run_under_load(
        &kafka,
        4,
        |n| n.to_string(),
        || {
            first.wait_for_counter("emitted", 100);
            let second = directory.spawn_process("run p.toml");
            second.wait_for_counter("emitted", 100);
            // The member is suspended with an open transaction, and is fenced and evicted by the time it resumes.
            first.send_signal("STOP");
            wait_until("the second member to own all partitions", || second.count_partitions("running") == 4);
            first.send_signal("CONT");
            let emitted_before = first.get_status()["emitted"].as_u64().unwrap();
            drop(second);
            first.wait_for_counter("emitted", emitted_before + 5000);
        },
    );
    wait_until("all offsets to be committed", || {
        kafka.get_committed_offsets("in", 4).iter().sum::<i64>() == sent_count as i64
    });
    assert_eq!(kafka.read_numbers("out"), collect_range(0..sent_count));
}
