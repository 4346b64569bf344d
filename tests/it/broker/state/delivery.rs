//! The state counts each record once across crashes, halts and rejections.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;
use crate::support::endpoint::{Endpoint, Reply, Request};

/// A restarted process replaces its killed predecessor without waiting for a session or transaction timeout.
const STATIC_MEMBER: &str = "group.instance.id = 'member'\n";

fn format_http_sink(endpoint: &Endpoint) -> String {
    format!("[sink.out]\ntype = 'http'\nurl = '{}'\ntimeout = '10m'\n", endpoint.get_url())
}

fn join_bodies(requests: &[Request]) -> String {
    requests.iter().map(|request| request.get_body_text() + "\n").collect()
}

#[test]
#[ignore = "needs Kafka"]
fn dedupe_does_not_drop_a_record_whose_delivery_was_lost_in_a_crash() {
    let (kafka, endpoint) = (Kafka::from_env(), Endpoint::start(|_| Reply::from_status(200)));
    send_ids(kafka.create_topic("in", 1, &[]), 1, 0..10);
    let rest = format!("{DEDUPE_BY_KEY}{}", format_http_sink(&endpoint));
    let directory = TestDirectory::new(&render_config(&kafka, STATIC_MEMBER, &rest));
    let process = directory.spawn_process("run p.toml");
    wait_until("the offset to be committed", || kafka.get_committed_offsets("in", 1) == [10]);

    endpoint.kill();
    send_ids(&kafka, 1, 0..20);
    wait_until("the partition to stall", || process.count_partitions("stalled") == 1);
    drop(process);
    endpoint.restart();
    drain_pipeline(&directory);
    assert_eq!(parse_sorted_ids(&join_bodies(&endpoint.get_requests())), collect_range(0..20));
}

#[test]
#[ignore = "needs Kafka"]
fn changelog_records_without_committed_offsets_do_not_suppress_the_redelivery() {
    let kafka = Kafka::from_env();
    send_ids(kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[]), 1, 0..100);
    let settings = format!("{STATIC_MEMBER}transaction.timeout.ms = 120000");
    let format_config = |commit_interval: &str| {
        let rest = format!("{DEDUPE_BY_KEY}{WRITE_OUT}{EXACTLY_ONCE}commit_interval = '{commit_interval}'");
        render_config(&kafka, &settings, &rest)
    };
    let directory = TestDirectory::new(&format_config("1m"));
    let process = directory.spawn_process("run p.toml");
    wait_until("the changelog to have every key", || {
        kafka.get_offset_range("g-s-changelog").is_some_and(|offsets| offsets.end > 100)
    });
    drop(process);
    assert!(kafka.get_committed_offsets("in", 1)[0] <= 0, "the transaction was committed before the crash");

    drain_pipeline(directory.write_file("p.toml", format_config("100ms")));
    assert_eq!(read_sorted_ids(&kafka), collect_range(0..100));
}

#[test]
#[ignore = "needs Kafka"]
fn at_most_once_commits_the_state_before_it_sends() {
    let endpoint = Endpoint::start(|request| {
        if request.parse_json()["id"] == 9 { Reply::create_hanging() } else { Reply::from_status(200) }
    });
    let kafka = Kafka::from_env();
    send_ids(kafka.create_topic("in", 1, &[]), 1, 0..10);
    let rest = format!("{DEDUPE_BY_ID}{}[delivery]\nguarantee = 'at-most-once'", format_http_sink(&endpoint));
    let directory = TestDirectory::new(&render_config(&kafka, STATIC_MEMBER, &rest));
    let process = directory.spawn_process("run p.toml");
    wait_until("the request that hangs", || endpoint.get_requests().len() == 10);
    drop(process);

    // Neither the unacknowledged record nor its repeat is sent again.
    send_ids(&kafka, 1, 0..20);
    drain_pipeline(&directory);
    assert_eq!(parse_sorted_ids(&join_bodies(&endpoint.get_requests())), collect_range(0..20));
}

#[test]
#[ignore = "needs Kafka"]
fn halt_within_a_batch_and_fix_by_swap_count_each_record_once() {
    let kafka = Kafka::from_env();
    let create_order = |id: u64| {
        let card = if id == 50 { "" } else { r#","card":"""# };
        (0, Some(id.to_string()), format!(r#"{{"order_id":{id},"account":"a","amount":1,"email":""{card}}}"#))
    };
    kafka.create_topic("in", 1, &[]).send_records("in", (0..100).chain(0..100).map(create_order));
    // `dedupe` would drop a record that it has seen before the halt, and `totals` would add one twice.
    let rest = format!(
        "{DEDUPE_BY_KEY}[[step]]\nmap = 'm.wasm'\nconfig.secret = ''\n\
         [[step]]\nname = 'totals'\nprocess = {:?}\nkey = 'value.account'\nrepartition = false\n{TO_STDOUT}",
        get_prebuilt_path("totals")
    );
    let directory = create_pipeline(&kafka, &rest);
    let process = directory.install_file("m.wasm", get_prebuilt_path("redact")).spawn_process("run p.toml");
    process.wait_for_log("at offset 50: missing field `card`");
    wait_until("the records before the halt to be committed", || kafka.get_committed_offsets("in", 1) == [50]);

    directory.install_file("m.wasm", get_prebuilt_path("pseudonymize"));
    wait_until("every record to be committed", || kafka.get_committed_offsets("in", 1) == [200]);
    let expected: Vec<_> = (0..100).map(|id| json!({ "order_id": id, "total": f64::from(id + 1) })).collect();
    let convert_total = |mut event: serde_json::Value| {
        event["total"] = event["total"].as_f64().into();
        event
    };
    let events = parse_json_lines(&process.stop().assert_success().stdout);
    assert_eq!(events.into_iter().map(convert_total).collect::<Vec<_>>(), expected);
}

#[test]
#[ignore = "needs Kafka"]
fn rejected_window_result_is_dead_lettered_and_replayed_without_changing_the_state() {
    let (kafka, is_fixed) = (Kafka::from_env(), Arc::new(AtomicBool::new(false)));
    let endpoint = Endpoint::start({
        let is_fixed = is_fixed.clone();
        move |request| {
            Reply::from_status(if request.parse_json()["count"] == 2 && !is_fixed.load(SeqCst) { 400 } else { 200 })
        }
    });
    let get_accepted_counts = || parse_window_counts(&join_bodies(&endpoint.get_accepted_requests()));
    let send_hours =
        |hours: &[i64]| kafka.send_records("in", hours.iter().map(|hour| create_record(0, 0, hour * HOUR)));
    kafka.create_topic("in", 1, &[]).create_topic("dead-letters", 1, &[]);
    send_hours(&[0, 1, 1, 2, 3, 3]);
    let rest = format!("{}{}{WRITE_DEAD_LETTERS}", format_window_step("1h", "0s"), format_http_sink(&endpoint));
    let directory = create_pipeline(&kafka, &rest);
    drain_pipeline(&directory).assert_stderr_contains("a result of window s");
    assert_eq!(get_accepted_counts(), [(0, 1), (2 * HOUR, 1)]);
    assert_eq!(parse_window_counts(&kafka.read_values("dead-letters").join("\n")), [(HOUR, 2)]);

    is_fixed.store(true, SeqCst);
    let changelog_offsets = kafka.get_offset_range("g-s-changelog").unwrap();
    assert_eq!(directory.run_command("replay p.toml --json").assert_success().get_record_counts(), [1, 1, 0, 0]);
    assert_eq!(kafka.get_offset_range("g-s-changelog"), Some(changelog_offsets));

    send_hours(&[3, 4]);
    drain_pipeline(&directory);
    assert_eq!(get_accepted_counts(), [(0, 1), (HOUR, 2), (2 * HOUR, 1), (3 * HOUR, 3)]);
}
