//! A sink's `rate_limit`. Transactions and leases are tested in `broker::rate_limit`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::http_sink::{create_pipeline, get_bodies, join_lines, read_dead_letter_values, run_pipeline};
use crate::support::endpoint::*;
use crate::support::*;

/// Creates a pipeline that copies the numbers below `count` from a file to stdout, and resumes where it stopped.
fn create_file_pipeline(count: u32, rate_limit: &str, delivery: &str) -> TestDirectory {
    let directory = TestDirectory::new(&format!(
        "envelope = 'value-only'\n[source]\ntype = 'file'\npath = 'in'\noffsets_file = 'offsets'\n\
         {ADMIN}[delivery]\n{delivery}\n{TO_STDOUT}rate_limit = {rate_limit}"
    ));
    directory.write_file("in", join_lines(0..count));
    directory
}

#[test]
fn events_are_paced_and_stay_in_order_across_a_retry_and_a_rejection() {
    let has_failed = AtomicBool::new(false);
    let endpoint = Endpoint::start(move |request| match request.get_body_text().as_str() {
        "33" if !has_failed.swap(true, Ordering::Relaxed) => Reply::from_status(503),
        "66" => Reply::from_status(422),
        _ => Reply::from_status(200),
    });
    let directory = create_pipeline(&endpoint.get_url(), "rate_limit = 100", "");
    let started = Instant::now();
    assert_eq!(run_pipeline(&directory, &join_lines(0..100)).get_record_counts(), [100, 99, 0, 1]);
    assert_eq!(read_dead_letter_values(&directory), ["66"]);
    let accepted = endpoint.get_accepted_requests();
    assert_eq!(join_lines(get_bodies(&accepted)), join_lines((0..100).filter(|&n| n != 66)));
    for (index, request) in accepted.iter().enumerate() {
        // A chunk has 10 events.
        let earliest = Duration::from_millis(10 * index.saturating_sub(10) as u64);
        assert!(request.received_at - started >= earliest, "event {index} was sent early");
    }
}

#[test]
fn waiting_for_the_limit_is_not_a_stall() {
    let output = create_file_pipeline(2, "0.25", "").run_command("run p.toml").assert_success();
    assert_eq!(output.stdout, "0\n1\n");
    assert!(!output.stderr.contains("not responding"), "{}", output.stderr);
}

#[test]
fn sink_that_does_not_respond_is_still_a_stall() {
    let endpoint = Endpoint::start(|_| Reply::create_hanging());
    let directory = create_pipeline(&endpoint.get_url(), "rate_limit = 10", "");
    let process = directory.write_file("in", join_lines(0..100)).spawn_process("run p.toml");
    process.wait_for_log("sink.out is not responding");
}

#[test]
fn shutdown_neither_waits_for_the_backlog_nor_loses_it() {
    for guarantee in ["at-least-once", "at-most-once"] {
        let directory = create_file_pipeline(10_000, "20", &format!("guarantee = '{guarantee}'"));
        let process = directory.spawn_process("run p.toml");
        process.wait_for_counter("emitted", 5);
        let first_output = process.stop().assert_success().stdout;
        // Under at-most-once the backlog is committed, so the shutdown delivers it.
        assert!(guarantee == "at-most-once" || first_output.lines().count() < 1000);
        directory.write_file("p.toml", directory.read_file("p.toml").replace("rate_limit = 20", ""));
        let second_output = directory.run_command("run p.toml").assert_success().stdout;
        assert!(first_output + &second_output == join_lines(0..10_000), "{guarantee} lost or repeated a line");
    }
}

#[test]
fn invalid_rate_is_a_config_error() {
    for rate in ["0", "-1", "nan", "'10/s'"] {
        let output = create_file_pipeline(0, rate, "").run_command("check p.toml").assert_exit_code(2);
        output.assert_stderr_contains("`sink.out.rate_limit` must be a number of events per second");
    }
}
