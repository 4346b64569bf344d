//! The `http` sink, tested against a scripted endpoint.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::endpoint::*;
use crate::support::*;

/// Appends `sink_settings` to the sink table and `delivery` to `[delivery]`.
pub fn create_pipeline(url: &str, sink_settings: &str, delivery: &str) -> TestDirectory {
    TestDirectory::new(&format!(
        "envelope = 'value-only'\n[source]\ntype = 'file'\npath = 'in'\n{TO_DEAD_LETTERS}\
         [delivery]\nbackoff = ['10ms']\n{delivery}\n[sink.out]\ntype = 'http'\nurl = '{url}'\n{sink_settings}\n"
    ))
}

pub fn join_lines<T: std::fmt::Display>(values: impl IntoIterator<Item = T>) -> String {
    values.into_iter().map(|value| format!("{value}\n")).collect()
}

#[track_caller]
pub fn run_pipeline(directory: &TestDirectory, input: &str) -> ProcessOutput {
    directory.write_file("in", input).run_command("run p.toml --json").assert_success()
}

pub fn get_bodies(requests: &[Request]) -> Vec<String> {
    requests.iter().map(Request::get_body_text).collect()
}

/// Returns the events in `requests`, flattening array bodies.
fn parse_events(requests: &[Request]) -> Vec<Value> {
    requests.iter().map(Request::parse_json).flat_map(|body| body.as_array().cloned().unwrap_or(vec![body])).collect()
}

pub fn read_dead_letter_values(directory: &TestDirectory) -> Vec<Value> {
    parse_json_lines(&directory.read_file("dead-letters"))
        .iter()
        .map(|dead_letter| dead_letter["value"].clone())
        .collect()
}

/// Starts an endpoint that responds with `status` to the first `failure_count` requests whose body is `1`.
fn start_failing_endpoint(status: u16, failure_count: usize) -> Endpoint {
    let attempts = AtomicUsize::new(0);
    Endpoint::start(move |request| {
        match request.get_body_text() == "1" && attempts.fetch_add(1, Ordering::SeqCst) < failure_count {
            true => Reply::from_status(status).with_header("location", "/elsewhere").with_body("hush-reply"),
            false => Reply::from_status(200).with_body("thanks"),
        }
    })
}

#[test]
fn request_has_body_idempotency_key_and_headers() {
    let endpoint = Endpoint::start(|_| Reply::from_status(201));
    let url = format!("{}/hook?a=b", endpoint.get_url().replace("://", "://me:p%40ss@"));
    let sink_settings = "method = 'put'\nheaders.X-Tenant = 't-{value.tenant}'\n[mapping]\nid = 'value.id'";
    let input = r#"{"id":"e1","tenant":"acme","n":1.10}"#;
    assert_eq!(run_pipeline(&create_pipeline(&url, sink_settings, ""), input).get_record_counts(), [1, 1, 0, 0]);
    let request = endpoint.get_requests().remove(0);
    assert_eq!(
        [request.method.as_str(), request.path.as_str(), request.get_body_text().as_str()],
        ["PUT", "/hook?a=b", input]
    );
    assert_eq!(
        ["content-type", "idempotency-key", "x-tenant", "authorization"].map(|name| request.get_header(name).unwrap()),
        ["application/json", "e1", "t-acme", "Basic bWU6cEBzcw=="]
    );
}

#[test]
fn preserves_partition_order_and_reuses_connections() {
    let endpoint = start_failing_endpoint(200, 0);
    run_pipeline(&create_pipeline(&endpoint.get_url(), "", ""), &join_lines(0..500));
    assert_eq!(join_lines(get_bodies(&endpoint.get_requests())), join_lines(0..500));
    assert!(endpoint.get_connection_count() < 50);
}

#[test]
fn record_cannot_inject_a_header() {
    let endpoint = start_failing_endpoint(200, 0);
    let input = join_lines([json!({ "t": "a\r\nx-evil: 1" }), json!({ "t": "b" })]);
    run_pipeline(&create_pipeline(&endpoint.get_url(), "headers.x-tenant = '{value.t}'", ""), &input);
    let requests = endpoint.get_requests();
    assert!(requests.iter().all(|request| request.get_header("x-evil").is_none()));
    assert_eq!(requests.last().unwrap().get_header("x-tenant"), Some("b"));
}

#[test]
fn concurrency_preserves_key_order_with_one_request_per_key_in_flight() {
    for batch in ["", "batch = 7"] {
        // The key set of each in-flight request, and the peak number of in-flight requests.
        let state = Arc::new(Mutex::new((Vec::<HashSet<u64>>::new(), 0)));
        let endpoint_state = state.clone();
        let endpoint = Endpoint::start(move |request| {
            let keys: HashSet<_> =
                parse_events(std::slice::from_ref(request)).iter().map(|event| event["k"].as_u64().unwrap()).collect();
            {
                let (in_flight, max_in_flight) = &mut *endpoint_state.lock();
                if in_flight.iter().any(|other| !other.is_disjoint(&keys)) {
                    return Reply::from_status(400);
                }
                in_flight.push(keys.clone());
                *max_in_flight = in_flight.len().max(*max_in_flight);
            }
            std::thread::sleep(Duration::from_micros(fastrand::u64(..4000)));
            endpoint_state.lock().0.retain(|other| *other != keys);
            Reply::from_status(200)
        });
        let directory =
            create_pipeline(&endpoint.get_url(), &format!("concurrency = 4\n{batch}\n[mapping]\nkey = 'value.k'"), "");
        let input = join_lines((0..600u64).map(|n| json!({ "k": if n % 3 == 0 { 0 } else { n % 40 }, "n": n })));
        assert_eq!(run_pipeline(&directory, &input).get_record_counts(), [600, 600, 0, 0]);
        let (received, mut last_by_key) = (parse_events(&endpoint.get_requests()), HashMap::new());
        assert_eq!(received.len(), 600);
        assert!(
            received
                .iter()
                .all(|event| last_by_key.insert(event["k"].as_u64(), event["n"].as_u64()).flatten()
                    < event["n"].as_u64())
        );
        assert!((2..=4).contains(&state.lock().1));
    }
}

#[test]
fn batch_groups_events_with_equal_headers_and_has_its_own_idempotency_key() {
    let endpoint = start_failing_endpoint(200, 0);
    let directory = create_pipeline(&endpoint.get_url(), "batch = 3\nheaders.x-tenant = '{value.t}'", "");
    let input = join_lines(["a", "a", "a", "a", "b", "b", "a"].map(|tenant| json!({ "t": tenant })));
    run_pipeline(&directory, &input);
    run_pipeline(&directory, &input);
    let requests = endpoint.get_requests();
    let batch_sizes: Vec<_> = requests
        .iter()
        .map(|request| (request.get_header("x-tenant").unwrap(), request.parse_json().as_array().unwrap().len()))
        .collect();
    assert_eq!(batch_sizes, [("a", 3), ("a", 1), ("b", 2), ("a", 1)].repeat(2));
    let keys: Vec<_> = requests.iter().map(|request| request.get_header("idempotency-key").unwrap()).collect();
    assert!(keys[..4] == keys[4..] && keys.iter().collect::<HashSet<_>>().len() == 4);
}

#[test]
fn failed_batch_is_split_to_isolate_the_failing_event() {
    for (status, concurrency) in [(422, ""), (422, "concurrency = 3"), (500, ""), (500, "concurrency = 3")] {
        let endpoint = Endpoint::start(move |request| {
            Reply::from_status(if parse_events(std::slice::from_ref(request)).contains(&json!(37)) {
                status
            } else {
                200
            })
        });
        let directory = create_pipeline(&endpoint.get_url(), &format!("batch = 20\n{concurrency}"), "max_deliver = 2");
        assert_eq!(run_pipeline(&directory, &join_lines(0..100)).get_record_counts(), [100, 99, 0, 1]);
        assert_eq!(read_dead_letter_values(&directory), ["37"]);
        let accepted: HashSet<_> = parse_events(&endpoint.get_accepted_requests()).iter().map(Value::as_u64).collect();
        assert_eq!(accepted.len(), 99);
    }
}

#[test]
fn service_error_status_stalls_and_does_not_count_toward_max_deliver() {
    for status in [301, 307, 401, 403, 404, 405, 408, 410, 429] {
        let endpoint = start_failing_endpoint(status, 3);
        assert_eq!(
            run_pipeline(&create_pipeline(&endpoint.get_url(), "", "max_deliver = 1"), &join_lines(0..3))
                .get_record_counts(),
            [3, 3, 0, 0]
        );
        assert_eq!(get_bodies(&endpoint.get_requests()), ["0", "1", "1", "1", "1", "2"], "{status}");
        assert!(endpoint.get_requests().iter().all(|request| request.path == "/"));
    }
}

#[test]
fn other_4xx_status_is_poison() {
    for status in [400, 409, 413, 422] {
        let endpoint = start_failing_endpoint(status, usize::MAX);
        let directory = create_pipeline(&endpoint.get_url(), "", "");
        assert_eq!(
            run_pipeline(&directory, &join_lines(0..3))
                .assert_stderr_contains(&format!("returned {status}"))
                .get_record_counts(),
            [3, 2, 0, 1]
        );
        assert_eq!(get_bodies(&endpoint.get_requests()), ["0", "1", "2"]);
        assert_eq!(read_dead_letter_values(&directory), ["1"]);
    }
}

#[test]
fn retries_5xx_with_the_same_idempotency_key_until_max_deliver() {
    for (delivery, attempts, poison) in [("", 6, 0), ("max_deliver = 3", 3, 1)] {
        let endpoint = start_failing_endpoint(503, 5);
        assert_eq!(
            run_pipeline(&create_pipeline(&endpoint.get_url(), "", delivery), "1").get_record_counts(),
            [1, 1 - poison, 0, poison]
        );
        let requests = endpoint.get_requests();
        let keys: Vec<_> = requests.iter().map(|request| request.get_header("idempotency-key").unwrap()).collect();
        assert_eq!(keys, vec![keys[0]; attempts]);
    }
}

#[test]
fn retries_timeout_until_max_deliver() {
    let endpoint =
        Endpoint::start(
            |request| if request.get_body_text() == "1" { Reply::create_hanging() } else { Reply::from_status(200) },
        );
    let directory = create_pipeline(&endpoint.get_url(), "", "ack_timeout = '1s'\nmax_deliver = 2");
    assert_eq!(
        run_pipeline(&directory, &join_lines(0..3))
            .assert_stderr_contains("timed out waiting for a response")
            .get_record_counts(),
        [3, 2, 0, 1]
    );
    assert_eq!(get_bodies(&endpoint.get_requests()), ["0", "1", "1", "2"]);
}

#[test]
fn honors_retry_after() {
    let attempts = AtomicUsize::new(0);
    let endpoint = Endpoint::start(move |_| match attempts.fetch_add(1, Ordering::SeqCst) {
        0 => Reply::from_status(429).with_header("retry-after", "1"),
        _ => Reply::from_status(200),
    });
    run_pipeline(&create_pipeline(&endpoint.get_url(), "", ""), "1");
    let requests = endpoint.get_requests();
    // This is a lower bound, so it also holds on a slow machine.
    assert!(requests[1].received_at - requests[0].received_at >= Duration::from_secs(1));
}

#[test]
fn outage_loses_no_records_and_does_not_count_toward_max_deliver() {
    let attempts = AtomicUsize::new(0);
    let endpoint = Endpoint::start(move |_| match attempts.fetch_add(1, Ordering::SeqCst) {
        10 => Reply::create_hanging(),
        _ => Reply::from_status(200),
    });
    endpoint.kill();
    let directory = create_pipeline(&endpoint.get_url(), "", "max_deliver = 1");
    let process = directory.write_file("in", join_lines(0..20)).spawn_process("run p.toml --json");
    process.wait_for_log("cannot connect to http://127.0.0.1");
    endpoint.restart();
    wait_until("a request to be in flight", || endpoint.get_requests().len() == 11);
    endpoint.restart();
    assert_eq!(process.wait().assert_success().get_record_counts(), [20, 20, 0, 0]);
    assert_eq!(join_lines(get_bodies(&endpoint.get_accepted_requests())), join_lines(0..20));
}

#[test]
fn stall_reports_status_and_host_without_secrets() {
    for (status, message) in [(401, "returned 401 Unauthorized"), (308, "redirects are not followed")] {
        let endpoint = start_failing_endpoint(status, usize::MAX);
        let url = format!("{}/hush-path?hush-query", endpoint.get_url().replace("://", "://hush-user:hush-word@"));
        let directory = create_pipeline(&url, &format!("headers.x-token = 'hush-token'\n{ADMIN}"), "");
        let process = directory.write_file("in", "1\n").spawn_process("run p.toml");
        process.wait_for_log(message);
        let diagnostics = process.read_stderr()
            + &process.get_admin_response("/status").1
            + &process.get_admin_response("/metrics").1;
        assert!(diagnostics.contains(&endpoint.get_url()) && !diagnostics.contains("hush"), "{diagnostics}");
    }
}

#[test]
fn verifies_the_server_certificate() {
    let pki = Pki::generate();
    let endpoint = Endpoint::start_with_tls(Some(&pki), |_| Reply::from_status(200));
    for sink_settings in ["", "ca_file = 'ca'"] {
        let directory = create_pipeline(&endpoint.get_url(), sink_settings, "");
        directory
            .write_file("ca", Pki::generate().ca)
            .write_file("in", "1\n")
            .spawn_process("run p.toml")
            .wait_for_log("certificate verify failed");
        assert_ne!(directory.run_command("check p.toml --connect").exit_code, 0);
    }
    assert!(endpoint.get_requests().is_empty());

    let directory = create_pipeline(&format!("{}/hook", endpoint.get_url()), "ca_file = 'ca'", "");
    assert_eq!(run_pipeline(directory.write_file("ca", &pki.ca), "1").get_record_counts(), [1, 1, 0, 0]);
    directory.run_command("check p.toml --connect").assert_success();
    let request_lines: Vec<_> =
        endpoint.get_requests().iter().map(|request| format!("{} {}", request.method, request.path)).collect();
    assert_eq!(request_lines, ["POST /hook", "OPTIONS /"]);
}

#[test]
fn presents_client_certificate_and_stalls_if_it_is_rejected() {
    let (client, untrusted) = (Pki::generate(), Pki::generate());
    let server = Pki { client_ca: Some(client.ca.clone()), ..Pki::generate() };
    let endpoint = Endpoint::start_with_tls(Some(&server), |_| Reply::from_status(200));
    let create_tls_pipeline = |tls_settings: &str, pki: &Pki| {
        let directory =
            create_pipeline(&endpoint.get_url(), &format!("ca_file = 'ca'\n{tls_settings}"), "max_deliver = 1");
        directory
            .write_file("ca", &server.ca)
            .write_file("certificate", &pki.certificate)
            .write_file("key", &pki.key)
            .write_file("in", "1\n");
        directory
    };
    let certificate_and_key = "cert_file = 'certificate'\nkey_file = 'key'";
    for rejected in [create_tls_pipeline("", &client), create_tls_pipeline(certificate_and_key, &untrusted)] {
        rejected.spawn_process("run p.toml").wait_for_log("will be retried");
        rejected.run_command("check p.toml --connect").assert_exit_code(1).assert_stderr_contains(&endpoint.get_url());
        assert!(read_dead_letter_values(&rejected).is_empty() && endpoint.get_requests().is_empty());
    }
    create_tls_pipeline("cert_file = 'certificate'", &client)
        .run_command("check p.toml")
        .assert_exit_code(2)
        .assert_stderr_contains("requires `key_file`");
    assert_eq!(run_pipeline(&create_tls_pipeline(certificate_and_key, &client), "1").get_record_counts(), [1, 1, 0, 0]);
    assert_eq!(get_bodies(&endpoint.get_requests()), ["1"]);
}

fn run_with_proxy(proxy: &str, directory: &TestDirectory) {
    let (mut command, proxy) =
        (directory.write_file("in", "1\n").create_command("run p.toml --json"), proxy.replace("://", "://me:pw@"));
    command.env("HTTP_PROXY", &proxy).env("HTTPS_PROXY", &proxy).env_remove("NO_PROXY").env_remove("no_proxy");
    assert_eq!(Process::start(command).wait().assert_success().get_record_counts(), [1, 1, 0, 0]);
}

#[test]
fn proxy_receives_absolute_url_and_proxy_credentials() {
    let [proxy, endpoint] = [(); 2].map(|()| Endpoint::start(|_| Reply::from_status(200)));
    let url = format!("{}/hook", endpoint.get_url());
    run_with_proxy(&proxy.get_url(), &create_pipeline(&url, "", ""));
    let request = proxy.get_requests().remove(0);
    assert_eq!((&request.path, request.get_header("proxy-authorization")), (&url, Some("Basic bWU6cHc=")));
    assert!(endpoint.get_requests().is_empty());
}

#[test]
fn tls_uses_a_tunnel_and_hides_proxy_credentials_from_the_host() {
    let pki = Pki::generate();
    let endpoint = Endpoint::start_with_tls(Some(&pki), |_| Reply::from_status(200));
    let host = endpoint.get_url().replace("https://", "");
    let (proxy_url, tunnel) = start_tunnel(&host);
    run_with_proxy(&proxy_url, create_pipeline(&endpoint.get_url(), "ca_file = 'ca'", "").write_file("ca", &pki.ca));
    let head = tunnel.join().unwrap();
    assert_eq!(head[0], format!("CONNECT {host} HTTP/1.1"));
    assert!(head.iter().any(|line| line.ends_with("Basic bWU6cHc=")), "{head:?}");
    assert_eq!(endpoint.get_requests()[0].get_header("proxy-authorization"), None);
}
