//! Consumer group membership changes.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::support::kafka::*;
use crate::support::*;

/// Sends records to `@in` until `work` returns, and returns the record count.
pub fn run_under_load(
    kafka: &Kafka,
    partitions: i32,
    create_value: impl Fn(u64) -> String + Sync,
    work: impl FnOnce(),
) -> u64 {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let load_generator = scope.spawn(|| {
            let (producer, mut sent_count) = (kafka.create_producer(&[("compression.type", "lz4")]), 0);
            while !is_done.load(Ordering::Relaxed) {
                kafka.send_with_producer(
                    &producer,
                    "in",
                    (sent_count..sent_count + 100)
                        .map(|n| ((n % partitions as u64) as i32, Some((n % 64).to_string()), create_value(n))),
                );
                sent_count += 100;
            }
            sent_count
        });
        let stop_guard = SetOnDrop(&is_done);
        work();
        drop(stop_guard);
        load_generator.join().unwrap()
    })
}

#[test]
#[ignore = "needs Kafka"]
fn scaling_under_load_causes_no_loss_duplicates_or_reordering() {
    for strategy in ["cooperative-sticky", "range", "roundrobin"] {
        let kafka = Kafka::from_env();
        kafka.create_topic("in", 4, &[]).create_topic("out", 4, &[]);
        let rest = format!(
            "{GROUP}partition.assignment.strategy = '{strategy}'\n{READ_IN}{WRITE_OUT}{ADMIN}[delivery]\ncommit_interval = '10ms'"
        );
        let directory = kafka.create_pipeline(VALUE_ONLY, &rest);
        let mut member = directory.spawn_process("run p.toml");
        let sent_count = run_under_load(
            &kafka,
            4,
            |n| n.to_string(),
            || {
                for _ in 0..3 {
                    member.wait_for_counter("emitted", 500);
                    let new_member = directory.spawn_process("run p.toml");
                    wait_until("each member to own 2 partitions", || {
                        new_member.count_partitions("running") == 2 && member.count_partitions("running") == 2
                    });
                    new_member.wait_for_counter("emitted", 500);
                    std::mem::replace(&mut member, new_member).stop().assert_success();
                }
            },
        );
        wait_until("all offsets to be committed", || {
            kafka.get_committed_offsets("in", 4).iter().sum::<i64>() == sent_count as i64
        });
        assert_eq!(kafka.read_numbers("out"), collect_range(0..sent_count), "{strategy}");
        let mut last_by_key = HashMap::new();
        assert!(
            kafka
                .read_values("out")
                .iter()
                .map(|value| value.parse::<u64>().unwrap())
                .all(|n| last_by_key.insert(n % 64, n) < Some(n))
        );
    }
}

#[test]
#[ignore = "needs Kafka"]
fn static_member_restarts_without_rebalance() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 4, &[]);
    let create_member = |id| {
        kafka.create_pipeline(
            VALUE_ONLY,
            &format!(
                "group.id = '@g'\nheartbeat.interval.ms = 200\ngroup.instance.id = '{id}'\n{READ_IN}{TO_STDOUT}{ADMIN}"
            ),
        )
    };
    let (a, b) = (create_member("a"), create_member("b"));
    let (staying, leaving) = (a.spawn_process("run p.toml"), b.spawn_process("run p.toml"));
    wait_until("each member to own 2 partitions", || {
        staying.count_partitions("running") == 2 && leaving.count_partitions("running") == 2
    });
    let rebalances = staying.get_status()["rebalances"].clone();
    leaving.stop().assert_success();
    kafka.send_numbers("in", 4, 0..100);
    staying.wait_for_counter("emitted", 50);
    let restarted = b.spawn_process("run p.toml");
    restarted.wait_for_counter("emitted", 50);
    assert_eq!((&staying.get_status()["rebalances"], staying.count_partitions("running")), (&rebalances, 2));
    assert_eq!(parse_sorted_numbers(&(staying.read_stdout() + &restarted.read_stdout())), collect_range(0..100));
}

#[test]
#[ignore = "needs Kafka"]
fn evicted_member_warns_and_rejoins() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 2, &[]).send_numbers("in", 2, 0..10);
    let directory =
        kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}max.poll.interval.ms = 6000\n{READ_IN}{TO_STDOUT}{ADMIN}"));
    let suspended = directory.spawn_process("run p.toml");
    wait_until("the offsets to be committed", || kafka.get_committed_offsets("in", 2) == [5, 5]);
    suspended.send_signal("STOP");
    kafka.send_numbers("in", 2, 10..20);
    assert_eq!(
        parse_sorted_numbers(&directory.run_command("run p.toml --drain").assert_success().stdout),
        collect_range(10..20)
    );
    suspended.send_signal("CONT");
    suspended.wait_for_log("over half of `max.poll.interval.ms`");
    suspended.wait_for_log("may have evicted it");
    kafka.send_numbers("in", 2, 20..30);
    wait_until("the remaining offsets to be committed", || kafka.get_committed_offsets("in", 2) == [15, 15]);
    assert!(parse_sorted_numbers(&suspended.read_stdout()).ends_with(&collect_range(20..30)));
}

#[test]
#[ignore = "needs Kafka"]
fn stale_acknowledgements_after_reassignment_do_not_move_the_offset() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).send_numbers("in", 1, 0..10);
    let rest = format!(
        "{GROUP}partition.assignment.strategy = 'range'\n{READ_IN}[sink.out]\ntype = 'file'\npath = 'out'\n{ADMIN}[delivery]\nshutdown_timeout = '500ms'\ncommit_interval = '10ms'"
    );
    // The range assignor assigns the only partition to the member whose id sorts first.
    let [slow, fast] = ["z", "a"].map(|id| kafka.create_pipeline(VALUE_ONLY, &format!("client.id = '{id}'\n{rest}")));
    assert!(std::process::Command::new("mkfifo").arg(slow.get_path("out")).status().unwrap().success());
    let stalled = slow.spawn_process("run p.toml");
    wait_until("a partition to stall", || stalled.count_partitions("stalled") == 1);
    kafka.send_numbers("in", 1, 10..20);
    assert_eq!(fast.run_command("run p.toml --drain --json").assert_success().get_record_counts(), [20, 20, 0, 0]);
    wait_until("the partition to be reassigned", || stalled.count_partitions("running") == 1);

    let mut reader = std::process::Command::new("cat");
    reader.arg(slow.get_path("out"));
    let reader = Process::start(reader);
    wait_until("the blocked records to be written", || reader.read_stdout().starts_with("0\n"));
    assert_eq!((kafka.get_committed_offsets("in", 1), get_record_counts(&stalled.get_status())), (vec![20], [0; 4]));
    kafka.send_numbers("in", 1, 20..21);
    wait_until("offset 21 to be committed", || kafka.get_committed_offsets("in", 1) == [21]);
    assert!(reader.read_stdout().ends_with("\n20\n") && !reader.read_stdout().contains("19"));
}
