//! A service error stalls the partition, and a record error makes the record poison.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde_json::json;

use crate::http_sink::{create_pipeline, get_bodies, join_lines, read_dead_letter_values, run_pipeline};
use crate::support::endpoint::*;

const TENANT_HEADER: &str = "headers.x-tenant = '{value.tenant}'\n";

fn generate_input(tenants: &str) -> String {
    join_lines(tenants.chars().enumerate().map(|(n, tenant)| json!({ "tenant": tenant, "n": n })))
}

fn start_tenant_endpoint() -> Endpoint {
    Endpoint::start(|request| Reply::from_status(if request.get_header("x-tenant") == Some("x") { 403 } else { 200 }))
}

/// Starts an endpoint that responds with `status` until the returned flag is set.
fn start_failing_endpoint(status: u16) -> (Endpoint, Arc<AtomicBool>) {
    let is_repaired = Arc::new(AtomicBool::new(false));
    let flag = is_repaired.clone();
    (Endpoint::start(move |_| Reply::from_status(if flag.load(Ordering::SeqCst) { 200 } else { status })), is_repaired)
}

#[test]
fn conflict_with_retry_after_is_retried() {
    let attempts = AtomicUsize::new(0);
    let endpoint = Endpoint::start(move |_| match attempts.fetch_add(1, Ordering::SeqCst) {
        0 => Reply::from_status(409).with_header("retry-after", "0"),
        _ => Reply::from_status(200),
    });
    assert_eq!(run_pipeline(&create_pipeline(&endpoint.get_url(), "", ""), "1").get_record_counts(), [1, 1, 0, 0]);
}

#[test]
fn forbidden_tenant_is_poison_once_another_tenant_is_accepted() {
    for (tenants, delivery) in [("axa", ""), ("xxxaxa", ""), ("axxa", "guarantee = 'at-most-once'")] {
        let endpoint = start_tenant_endpoint();
        let directory = create_pipeline(&endpoint.get_url(), TENANT_HEADER, delivery);
        let (input, forbidden) = (generate_input(tenants), tenants.matches('x').count() as u64);
        let total = tenants.len() as u64;
        assert_eq!(
            run_pipeline(&directory, &input).get_record_counts(),
            [total, total - forbidden, 0, forbidden],
            "{tenants}"
        );
        let expected: Vec<_> = input.lines().filter(|line| line.contains("\"a\"")).collect();
        assert_eq!(get_bodies(&endpoint.get_accepted_requests()), expected, "{tenants}");
    }
}

#[test]
fn forbidden_tenant_at_the_end_of_the_input_is_poison_after_a_timeout() {
    let endpoint = start_tenant_endpoint();
    let directory = create_pipeline(&endpoint.get_url(), TENANT_HEADER, "");
    assert_eq!(run_pipeline(&directory, &generate_input("aaxx")).get_record_counts(), [4, 2, 0, 2]);
}

#[test]
fn forbidden_for_every_tenant_is_a_stall() {
    let (endpoint, is_repaired) = start_failing_endpoint(403);
    let directory = create_pipeline(&endpoint.get_url(), TENANT_HEADER, "");
    let input = generate_input(&"abc".repeat(20));
    let process = directory.write_file("in", &input).spawn_process("run p.toml --json");
    process.wait_for_log("it accepts no later event either");
    is_repaired.store(true, Ordering::SeqCst);
    assert_eq!(process.wait().assert_success().get_record_counts(), [60, 60, 0, 0]);
    // An event accepted as a probe is sent again in partition order.
    assert!(join_lines(get_bodies(&endpoint.get_accepted_requests())).ends_with(&input));
}

#[test]
fn rejection_of_every_event_stalls_after_the_limit() {
    let (endpoint, is_repaired) = start_failing_endpoint(400);
    let directory = create_pipeline(&endpoint.get_url(), "", "max_consecutive_rejections = 5");
    let process = directory.write_file("in", join_lines(0..100)).spawn_process("run p.toml --json");
    process.wait_for_log("max_consecutive_rejections");
    is_repaired.store(true, Ordering::SeqCst);
    assert_eq!(process.wait().assert_success().get_record_counts(), [100, 95, 0, 5]);
}

#[test]
fn long_run_of_invalid_events_is_poison_if_a_later_event_is_accepted() {
    let endpoint = Endpoint::start(|request| {
        Reply::from_status(if request.parse_json().as_u64() < Some(150) { 400 } else { 200 })
    });
    assert_eq!(
        run_pipeline(&create_pipeline(&endpoint.get_url(), "", ""), &join_lines(0..160)).get_record_counts(),
        [160, 10, 0, 150]
    );
    assert!(join_lines(get_bodies(&endpoint.get_accepted_requests())).ends_with(&join_lines(150..160)));
}

#[test]
fn see_other_is_never_repeated() {
    for (sink, expected) in [("", [2, 1, 0, 1]), ("success_statuses = [303]", [2, 2, 0, 0])] {
        let endpoint =
            Endpoint::start(|request| Reply::from_status(if request.get_body_text() == "0" { 303 } else { 200 }));
        assert_eq!(
            run_pipeline(&create_pipeline(&endpoint.get_url(), sink, ""), &join_lines(0..2)).get_record_counts(),
            expected
        );
        assert_eq!(get_bodies(&endpoint.get_requests()), ["0", "1"]);
    }
}

#[test]
fn at_most_once_counts_an_unacknowledged_event_as_unconfirmed() {
    let endpoint =
        Endpoint::start(|request| Reply::from_status(if request.get_body_text() == "1" { 500 } else { 200 }));
    let directory = create_pipeline(&endpoint.get_url(), "", "guarantee = 'at-most-once'");
    let status = run_pipeline(&directory, &join_lines(0..3)).assert_stderr_contains("1 unconfirmed").parse_json();
    assert_eq!([&status["records_in"], &status["emitted"], &status["unconfirmed"]], [3, 2, 1]);
    assert!(get_bodies(&endpoint.get_requests()) == ["0", "1", "2"] && read_dead_letter_values(&directory).is_empty());
}
