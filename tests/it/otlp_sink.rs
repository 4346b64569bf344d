//! The `otlp` sink: over HTTP to a scripted endpoint, and over gRPC to OpenTelemetry's own services in Python.

use std::io::Read;
use std::sync::atomic::{AtomicUsize, Ordering};

use opentelemetry_proto::tonic::collector::logs::v1::{
    ExportLogsPartialSuccess, ExportLogsServiceRequest, ExportLogsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::any_value;
use prost::Message;
use serde_json::{Value, json};

use crate::support::endpoint::*;
use crate::support::*;

const TEXT_DECODER: &str = "decoder = 'text'";
const HTTP_PROTOCOL: &str = "protocol = 'http'\n";
const AUTH_HEADER: &str = "headers.Authorization = 'Bearer hush'\n";

fn create_pipeline(decoder: &str, url: &str, sink: &str, input: &str) -> TestDirectory {
    let directory = TestDirectory::new(&format!(
        "[source]\ntype = 'file'\npath = 'in'\n{decoder}\n{TO_DEAD_LETTERS}[delivery]\nbackoff = ['10ms']\n\
         [sink.out]\ntype = 'otlp'\nendpoint = '{url}'\n{sink}\n"
    ));
    directory.write_file("in", input);
    directory
}

/// Runs the pipeline to completion, asserts that no secret leaked, and returns the record counts.
#[track_caller]
fn run_pipeline(directory: &TestDirectory) -> [u64; 4] {
    let output = directory.run_command("run p.toml --json").assert_success();
    assert!(!(output.stderr.clone() + &directory.read_file("dead-letters")).contains("hush"), "{}", output.stderr);
    output.get_record_counts()
}

fn read_dead_letter_values(directory: &TestDirectory) -> Vec<Value> {
    parse_json_lines(&directory.read_file("dead-letters"))
        .iter()
        .map(|dead_letter| dead_letter["value"].clone())
        .collect()
}

/// Returns each signal name with a sample export request in OTLP/JSON.
fn build_sample_requests() -> [(&'static str, Value); 3] {
    let resource = json!({ "attributes": [{ "key": "service.name", "value": { "stringValue": "shop" } }] });
    let log = json!({ "timeUnixNano": "5", "body": { "stringValue": "paid" } });
    let metric = json!({ "name": "paid", "gauge": { "dataPoints": [{ "timeUnixNano": "5", "asInt": "7" }] } });
    let span = json!({ "name": "paid", "traceId": "01".repeat(16), "spanId": "02".repeat(8) });
    [
        ("logs", json!({ "resourceLogs": [{ "resource": resource, "scopeLogs": [{ "logRecords": [log] }] }] })),
        (
            "metrics",
            json!({ "resourceMetrics": [{ "resource": resource, "scopeMetrics": [{ "metrics": [metric] }] }] }),
        ),
        ("traces", json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": [{ "spans": [span] }] }] })),
    ]
}

fn build_decoder_settings(signal: &str) -> String {
    format!("decoder = 'otlp_json'\nsignal = '{signal}'")
}

fn decompress_body(request: &Request) -> Vec<u8> {
    if request.get_header("content-encoding") != Some("gzip") {
        return request.body.clone();
    }
    let mut decompressed = Vec::new();
    flate2::read::GzDecoder::new(&request.body[..]).read_to_end(&mut decompressed).unwrap();
    decompressed
}

fn decode_log_bodies(request: &Request) -> Vec<String> {
    let resources = ExportLogsServiceRequest::decode(&decompress_body(request)[..]).unwrap().resource_logs;
    let records = resources.into_iter().flat_map(|resource| resource.scope_logs).flat_map(|scope| scope.log_records);
    let texts = records.map(|record| match record.body.and_then(|body| body.value) {
        Some(any_value::Value::StringValue(text)) => text,
        other => panic!("expected a string body, got {other:?}"),
    });
    texts.collect()
}

fn collect_log_bodies(requests: &[Request]) -> Vec<String> {
    requests.iter().flat_map(decode_log_bodies).collect()
}

#[test]
fn records_are_merged_by_resource_and_sent_to_the_signal_path() {
    for ((signal, sample), compression) in build_sample_requests().into_iter().zip(["gzip", "none", "gzip"]) {
        let endpoint = Endpoint::start(|_| Reply::from_status(200));
        let (url, sink) =
            (endpoint.get_url() + "/otlp/", format!("{HTTP_PROTOCOL}{AUTH_HEADER}compression = '{compression}'"));
        assert_eq!(
            run_pipeline(&create_pipeline(
                &build_decoder_settings(signal),
                &url,
                &sink,
                &format!("{sample}\n").repeat(3)
            )),
            [3, 3, 0, 0]
        );
        let [request] = &endpoint.get_requests()[..] else { panic!("expected exactly one request") };
        assert_eq!(request.path, format!("/otlp/v1/{signal}"));
        assert_eq!(
            ["content-type", "authorization", "content-encoding"]
                .map(|name| request.get_header(name).unwrap_or("none")),
            ["application/x-protobuf", "Bearer hush", compression]
        );
        let message = decompress_body(request);
        assert_eq!([b"shop", b"paid"].map(|word| memchr::memmem::find_iter(&message, word).count()), [1, 3]);
    }
}

#[test]
fn requests_stay_below_the_receiver_size_limit() {
    let endpoint = Endpoint::start(|_| Reply::from_status(200));
    let input: Vec<_> = (0..600).map(|n| format!("{n}{}", "x".repeat(10_000))).collect();
    assert_eq!(
        run_pipeline(&create_pipeline(TEXT_DECODER, &endpoint.get_url(), HTTP_PROTOCOL, &input.join("\n"))),
        [600, 600, 0, 0]
    );
    let requests = endpoint.get_requests();
    assert!(
        collect_log_bodies(&requests) == input
            && requests.iter().all(|request| decompress_body(request).len() < 2 << 20)
    );
}

#[test]
fn only_data_error_statuses_are_poison() {
    for (status, poison) in [(400, 1), (413, 1), (401, 0), (404, 0), (415, 0), (429, 0), (500, 0), (503, 0)] {
        let attempts = AtomicUsize::new(0);
        let endpoint = Endpoint::start(move |request| {
            let should_fail =
                decode_log_bodies(request).contains(&"b".to_owned()) && attempts.fetch_add(1, Ordering::SeqCst) < 5;
            Reply::from_status(if should_fail { status } else { 200 }).with_body("hush")
        });
        let directory = create_pipeline(TEXT_DECODER, &endpoint.get_url(), HTTP_PROTOCOL, "a\nb\nc\n");
        assert_eq!(run_pipeline(&directory), [3, 3 - poison, 0, poison], "{status}");
        assert_eq!(
            collect_log_bodies(&endpoint.get_accepted_requests()).concat(),
            if poison == 1 { "ac" } else { "abc" }
        );
    }
}

#[test]
fn partial_success_is_dead_lettered_without_retry() {
    for (sink, expected) in [("batch = 1", vec!["c"]), ("batch = 2", vec!["c", "d"])] {
        let endpoint = Endpoint::start(|request| {
            let rejected_log_records = decode_log_bodies(request).iter().filter(|body| *body == "c").count() as i64;
            let partial_success = Some(ExportLogsPartialSuccess { rejected_log_records, error_message: "hush".into() });
            Reply::from_status(200).with_body(ExportLogsServiceResponse { partial_success }.encode_to_vec())
        });
        let directory =
            create_pipeline(TEXT_DECODER, &endpoint.get_url(), &format!("{HTTP_PROTOCOL}{sink}"), "a\nb\nc\nd\ne\n");
        assert_eq!(run_pipeline(&directory)[3], expected.len() as u64);
        assert_eq!(collect_log_bodies(&endpoint.get_requests()).concat(), "abcde");
        assert_eq!(read_dead_letter_values(&directory), expected);
        assert!(directory.read_file("dead-letters").contains("rejected 1 of the items"));
    }
}

#[test]
fn rejects_invalid_endpoint_or_header() {
    for (url, sink, message) in [
        ("localhost:4317", "", "starts with http://"),
        ("http://localhost/v1/logs", "", "must have no path for gRPC"),
        ("http://localhost/v1/logs", HTTP_PROTOCOL, "must not end with /v1/logs"),
        ("http://localhost", "headers.'a b' = 'c'", "not a valid header name"),
        ("http://localhost", "headers.a = \"hush\\nb\"", "no line break"),
        ("http://localhost", "headers.Content-Type = 'a'", "set by the sink itself"),
    ] {
        assert!(
            !create_pipeline(TEXT_DECODER, url, sink, "")
                .run_command("check p.toml")
                .assert_exit_code(2)
                .assert_stderr_contains(message)
                .stderr
                .contains("hush")
        );
    }
}

struct GrpcReceiver {
    process: Process,
    url: String,
}

impl GrpcReceiver {
    fn start(scheme: &str, arguments: &[&str]) -> GrpcReceiver {
        let mut command = create_peer_command("otlp_receiver.py");
        command.args(arguments);
        let process = Process::start(command);
        let port = wait_for("the receiver port", || Some(process.read_stdout().split_once('\n')?.0.to_owned()));
        GrpcReceiver { process, url: format!("{scheme}://127.0.0.1:{port}") }
    }

    fn list_calls(&self) -> Vec<Value> {
        parse_json_lines(&self.process.read_stdout()).split_off(1)
    }

    /// Returns the log bodies of the successful calls.
    fn list_accepted_bodies(&self) -> Vec<Value> {
        let calls = self.list_calls().into_iter().filter(|call| call["code"] == "OK");
        calls.flat_map(|call| call["bodies"].as_array().unwrap().clone()).collect()
    }
}

#[test]
#[ignore = "needs Python"]
fn grpc_exports_every_signal_with_and_without_tls() {
    let (pki, pki_directory) = (Pki::generate(), TestDirectory::new(""));
    pki_directory.write_file("key", &pki.key).write_file("certificate", &pki.certificate).write_file("ca", &pki.ca);
    let [key, certificate, ca] =
        ["key", "certificate", "ca"].map(|name| pki_directory.get_path(name).display().to_string());
    let tls_receiver = GrpcReceiver::start("https", &["--tls", key.as_str(), certificate.as_str()]);
    create_pipeline(TEXT_DECODER, &tls_receiver.url, AUTH_HEADER, "a\n")
        .spawn_process("run p.toml")
        .wait_for_log("certificate verify failed");
    for receiver in [GrpcReceiver::start("http", &[]), tls_receiver] {
        for (signal, sample) in build_sample_requests() {
            let sink = format!("{AUTH_HEADER}ca_file = '{ca}'");
            let directory = create_pipeline(
                &build_decoder_settings(signal),
                &receiver.url,
                &sink,
                &format!("{sample}\n{sample}\n"),
            );
            assert_eq!(run_pipeline(&directory), [2, 2, 0, 0]);
            let request = receiver.list_calls().pop().unwrap()["request"].to_string();
            let resource_field = sample.as_object().unwrap().keys().next().unwrap().as_str();
            assert_eq!(
                [resource_field, "shop", "paid"].map(|word| request.matches(word).count()),
                [1, 1, 2],
                "{request}"
            );
            directory.run_command("check p.toml --connect").assert_success();
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn grpc_stalls_on_rejected_credentials_and_unsupported_compression() {
    let receiver = GrpcReceiver::start("http", &["--no-gzip"]);
    let create_with_settings = |sink: &str| create_pipeline(TEXT_DECODER, &receiver.url, sink, "a\n");
    create_with_settings(AUTH_HEADER).spawn_process("run p.toml").wait_for_log("will be retried");
    assert!(receiver.list_calls().is_empty());
    let anonymous = create_with_settings("compression = 'none'");
    anonymous.spawn_process("run p.toml").wait_for_log("returned UNAUTHENTICATED");
    assert_ne!(anonymous.run_command("check p.toml --connect").exit_code, 0);
    assert_eq!(run_pipeline(&create_with_settings(&format!("{AUTH_HEADER}compression = 'none'"))), [1, 1, 0, 0]);
    assert_eq!(receiver.list_accepted_bodies(), ["a"]);
}

#[test]
#[ignore = "needs Python"]
fn grpc_honors_retry_info_delay() {
    for (body, code) in [("busy", "UNAVAILABLE"), ("full", "RESOURCE_EXHAUSTED")] {
        let receiver = GrpcReceiver::start("http", &[]);
        assert_eq!(run_pipeline(&create_pipeline(TEXT_DECODER, &receiver.url, AUTH_HEADER, body)), [1, 1, 0, 0]);
        let [rejected, accepted] = &receiver.list_calls()[..] else { panic!("expected exactly two calls") };
        assert!(rejected["code"] == code && accepted["code"] == "OK");
        // This is a lower bound, so it also holds on a slow machine.
        assert!(accepted["time"].as_f64().unwrap() - rejected["time"].as_f64().unwrap() >= 1.0);
    }
}

#[test]
#[ignore = "needs Python"]
fn grpc_invalid_oversized_or_partially_rejected_records_are_poison() {
    let oversized = "x".repeat(5 << 20);
    for (poison_body, sink, accepted) in [
        ("invalid", "", vec!["a", "b"]),
        (&oversized[..], "", vec!["a", "b"]),
        ("partial", "batch = 1", vec!["a", "partial", "b"]),
    ] {
        let receiver = GrpcReceiver::start("http", &[]);
        let directory = create_pipeline(
            TEXT_DECODER,
            &receiver.url,
            &format!("{AUTH_HEADER}{sink}"),
            &format!("a\n{poison_body}\nb\n"),
        );
        assert_eq!(run_pipeline(&directory), [3, 2, 0, 1]);
        assert!(read_dead_letter_values(&directory) == [poison_body]);
        assert_eq!(receiver.list_accepted_bodies(), accepted);
    }
}

#[test]
#[ignore = "needs Python"]
fn grpc_retries_resource_exhausted_from_a_memory_limiter() {
    let receiver = GrpcReceiver::start("http", &[]);
    assert_eq!(run_pipeline(&create_pipeline(TEXT_DECODER, &receiver.url, AUTH_HEADER, "limited\n")), [1, 1, 0, 0]);
    assert_eq!(receiver.list_accepted_bodies(), ["limited"]);
}

#[test]
#[ignore = "needs Python"]
fn grpc_without_tls_uses_a_connect_tunnel() {
    let receiver = GrpcReceiver::start("http", &[]);
    let address = receiver.url.replace("http://", "");
    let (proxy_url, tunnel) = start_tunnel(&address);
    let directory = create_pipeline(TEXT_DECODER, &receiver.url, AUTH_HEADER, "a\n");
    let mut command = directory.create_command("run p.toml --json");
    command.env("HTTP_PROXY", proxy_url).env_remove("NO_PROXY").env_remove("no_proxy");
    assert_eq!(Process::start(command).wait().assert_success().get_record_counts(), [1, 1, 0, 0]);
    assert_eq!(tunnel.join().unwrap()[0], format!("CONNECT {address} HTTP/1.1"));
    assert_eq!(receiver.list_accepted_bodies(), ["a"]);
}

#[test]
fn html_reply_is_not_an_acknowledgement() {
    let endpoint =
        Endpoint::start(|_| Reply::from_status(200).with_header("content-type", "text/html").with_body("Sign in"));
    let directory = create_pipeline(TEXT_DECODER, &endpoint.get_url(), &format!("{HTTP_PROTOCOL}{ADMIN}"), "a\n");
    let process = directory.spawn_process("run p.toml");
    process.wait_for_log("an HTML page");
    assert_eq!(get_record_counts(&process.get_status()), [0; 4]);
    directory.run_command("check p.toml --connect").assert_exit_code(1).assert_stderr_contains("an HTML page");
}

#[test]
fn partial_success_in_json_is_poison() {
    let endpoint =
        Endpoint::start(|_| Reply::from_status(200).with_body(r#"{"partialSuccess":{"rejectedLogRecords":"1"}}"#));
    assert_eq!(run_pipeline(&create_pipeline(TEXT_DECODER, &endpoint.get_url(), HTTP_PROTOCOL, "a\n")), [1, 0, 0, 1]);
}
