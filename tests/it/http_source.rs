//! The HTTP source, tested through its clients.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::support::*;

const SOURCE: &str = "[source]\ntype = 'http'\nlisten = '127.0.0.1:0'\n";
const TO_FILE: &str = "[sink.out]\ntype = 'file'\npath = 'out'\n";

/// A client for the HTTP source of a running process.
pub struct HttpSourceClient(String);

/// The text of an HTTP response, including its status line and headers.
pub struct RawResponse(String);

impl HttpSourceClient {
    pub fn from_process(process: &Process) -> HttpSourceClient {
        HttpSourceClient(wait_for("the source address", || {
            Some(process.read_stderr().split_once(" requests at ")?.1.split_once('\n')?.0.to_owned())
        }))
    }

    fn send_bytes(&self, bytes: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(&self.0).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    }

    /// Sends a request without reading the response. `request` is a method and a path. Each line of `headers` ends
    /// in CRLF.
    fn start_request(&self, request: &str, headers: &str, body: impl AsRef<[u8]>) -> TcpStream {
        let length = body.as_ref().len();
        let head =
            format!("{request} HTTP/1.1\r\nHost: h\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n");
        self.send_bytes(&[head.as_bytes(), body.as_ref()].concat())
    }

    pub fn send_request(&self, request: &str, headers: &str, body: impl AsRef<[u8]>) -> RawResponse {
        RawResponse::from(self.start_request(request, headers, body))
    }

    fn post_body(&self, body: impl AsRef<[u8]>) -> RawResponse {
        self.send_request("POST /", "", body)
    }
}

impl From<TcpStream> for RawResponse {
    fn from(mut stream: TcpStream) -> RawResponse {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        RawResponse(text)
    }
}

impl RawResponse {
    #[track_caller]
    pub fn assert_status(self, status: u16) -> RawResponse {
        self.assert_contains(&format!("HTTP/1.1 {status} "))
    }

    #[track_caller]
    fn assert_contains(self, expected: &str) -> RawResponse {
        assert!(self.0.contains(expected), "expected {expected:?} in response:\n{}", self.0);
        self
    }
}

fn start_pipeline(directory: &TestDirectory) -> (Process, HttpSourceClient) {
    let process = directory.spawn_process("run p.toml");
    let client = HttpSourceClient::from_process(&process);
    (process, client)
}

/// Creates a pipeline whose sink is a named pipe, which blocks writes until a reader opens it.
fn create_blocked_pipeline(settings: &str) -> TestDirectory {
    let directory = TestDirectory::new(&format!("envelope = 'value-only'\n{SOURCE}{settings}{TO_FILE}{ADMIN}"));
    assert!(Command::new("mkfifo").arg(directory.get_path("out")).status().unwrap().success());
    directory
}

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn only_a_matching_request_becomes_a_record_and_credentials_are_removed() {
    let settings = "path = '/{*a}/:b'\nmethod = 'Put'\ntoken = 's3cret'\nkey_header = 'X-Key'\n";
    let directory = TestDirectory::new(&format!("{SOURCE}{settings}{TO_FILE}{ADMIN}"));
    let (process, client) = start_pipeline(&directory);
    let (valid_request, token) = ("PUT /%7B*a%7D/:b?q=1", "Authorization: bearer s3cret\r\n");
    client.send_request("PUT /a/b", token, "1").assert_status(404);
    client.send_request("POST /%7B*a%7D/:b", token, "1").assert_status(405).assert_contains("allow: PUT");
    for invalid_authorization in ["", "Authorization: Bearer s3cre\r\n", "Authorization: Basic s3cret\r\n"] {
        client
            .send_request(valid_request, invalid_authorization, "1")
            .assert_status(401)
            .assert_contains("www-authenticate: Bearer");
    }
    // The source responds without waiting for the body.
    RawResponse::from(client.send_bytes(format!("{valid_request} HTTP/1.1\r\nContent-Length: 9\r\n\r\n").as_bytes()))
        .assert_status(401);
    let extra_headers =
        "X-Key: k\r\nCookie: s3cret\r\nProxy-Authorization: s3cret\r\nConnection: close, x-hop\r\nX-Hop: 1\r\n";
    client.send_request(valid_request, &format!("{token}{extra_headers}"), r#"{"a":1}"#).assert_status(202);

    let events = parse_json_lines(&directory.read_file("out"));
    let [event] = &events[..] else { panic!("{events:?}") };
    let fields = ["topic", "key", "headers", "value"].map(|field| event[field].clone());
    assert_eq!(fields, [json!("http"), json!("k"), json!({ "host": "h", "x-key": "k" }), json!({ "a": 1 })]);
    assert!(event["timestamp"].is_string() && event["offset"].as_u64().unwrap() < 1 << 53, "{event}");
    wait_until("the partition to be running", || process.count_partitions("running") == 1);
    let status = process.get_status();
    assert!(status["partitions"][0]["lag"].is_null(), "{status}");
    assert!(!format!("{status}{}", process.stop().assert_success().stderr).contains("s3cret"));
}

#[test]
fn max_body_applies_to_plain_chunked_and_gzip_bodies() {
    let directory = TestDirectory::new(&format!("envelope = 'value-only'\n{SOURCE}max_body = 100\n{TO_FILE}"));
    let (_process, client) = start_pipeline(&directory);
    let gzip_header = "Content-Encoding: gzip\r\n";
    for (size, status) in [(100, 202), (101, 413), (8 << 20, 413)] {
        let body = "1".repeat(size);
        client.post_body(&body).assert_status(status);
        let head = "POST / HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n";
        RawResponse::from(client.send_bytes(format!("{head}{size:x}\r\n{body}\r\n0\r\n\r\n").as_bytes()))
            .assert_status(status);
        client.send_request("POST /", gzip_header, compress_gzip(body.as_bytes())).assert_status(status);
    }
    client.send_request("POST /", gzip_header, "1").assert_status(400);
    client.send_request("POST /", "Content-Encoding: br\r\n", "1").assert_status(415);
    assert_eq!(directory.read_file("out"), format!("{}\n", "1".repeat(100)).repeat(3));
}

#[test]
fn poison_is_rejected_unless_dead_lettered() {
    for (dead_letter_table, status) in [("", 422), (TO_DEAD_LETTERS, 202)] {
        let step = "[[step]]\nwhere = { value = { gt = 1 } }\n";
        let directory =
            TestDirectory::new(&format!("envelope = 'value-only'\n{SOURCE}{step}{TO_FILE}{dead_letter_table}"));
        let (process, client) = start_pipeline(&directory);
        let response = client.post_body("{").assert_status(status);
        assert_eq!(directory.read_file("dead-letters").lines().count(), usize::from(status == 202));
        if status == 422 {
            response.assert_contains("not JSON").assert_contains(r#""stage":"decode""#);
        }
        client.post_body("1").assert_status(202);
        client.post_body("2").assert_status(202);
        assert_eq!(directory.read_file("out"), "2\n");
        process.stop().assert_success();
    }
}

#[test]
fn halt_rejects_new_requests_and_responds_to_the_poison_request_at_shutdown() {
    let directory = TestDirectory::new(&format!("{SOURCE}{TO_FILE}[delivery]\non_poison = 'halt'\n"));
    let (process, client) = start_pipeline(&directory);
    let poison = client.start_request("POST /", "", "{");
    process.wait_for_log("is halted at that record");
    client.post_body("1").assert_status(503).assert_contains("halted");
    process.stop().assert_success();
    RawResponse::from(poison).assert_status(503);
}

#[test]
fn retries_are_not_queued_while_the_sink_is_stalled() {
    let directory = create_blocked_pipeline("timeout = '1s'\n");
    let (_process, client) = start_pipeline(&directory);
    client
        .post_body("1")
        .assert_status(503)
        .assert_contains("retry-after: 1")
        .assert_contains("timed out waiting for delivery");
    wait_until("requests to be rejected", || client.post_body("1").assert_status(503).0.contains("stalled"));
    for _ in 0..100 {
        client.post_body("2").assert_status(503).assert_contains("stalled");
    }
    let pipe = BufReader::new(File::open(directory.get_path("out")).unwrap());
    wait_until("requests to be accepted again", || client.post_body("3").0.contains(" 202 "));
    assert_eq!(pipe.lines().map(Result::unwrap).find(|line| line != "1").unwrap(), "3");
}

#[test]
fn response_follows_delivery_even_after_sigterm() {
    let directory = create_blocked_pipeline("max_requests = 1\ntimeout = '5m'\n[delivery]\nshutdown_timeout = '5m'\n");
    let (process, client) = start_pipeline(&directory);
    let pending_stream = client.start_request("POST /", "", "1");
    process.wait_for_counter("buffered_bytes", 1);
    client.post_body("2").assert_status(503).assert_contains("too many");
    process.send_signal("TERM");
    wait_until("the source to stop", || client.post_body("2").assert_status(503).0.contains("stopping"));
    pending_stream.set_nonblocking(true).unwrap();
    assert!(pending_stream.peek(&mut [0]).is_err(), "the response was sent before the sink wrote the event");
    pending_stream.set_nonblocking(false).unwrap();
    assert_eq!(directory.read_file("out"), "1\n");
    RawResponse::from(pending_stream).assert_status(202);
    process.wait().assert_success();
}

#[test]
fn slow_and_idle_clients_are_disconnected() {
    let directory = TestDirectory::new(&format!("{SOURCE}max_requests = 1\ntimeout = '500ms'\n{TO_FILE}"));
    let (_process, client) = start_pipeline(&directory);
    let idle_streams = [client.send_bytes(b""), client.send_bytes(b"POST / HTTP/1.1\r\nHost")];
    RawResponse::from(client.send_bytes(b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n1")).assert_status(408);
    wait_until("the request permit to be released", || client.post_body("1").0.contains(" 202 "));
    assert_eq!(idle_streams.map(|stream| RawResponse::from(stream).0), ["", ""]);
}

#[test]
fn concurrent_clients_of_two_replicas_get_their_own_responses_and_unique_ids() {
    let directory = TestDirectory::new(&format!("envelope = 'value-only'\n{SOURCE}{TO_FILE}encoder = 'event'\n"));
    let replicas = [start_pipeline(&directory), start_pipeline(&directory)];
    std::thread::scope(|scope| {
        for client_index in 0..32 {
            let client = &replicas[client_index % 2].1;
            scope.spawn(move || {
                for n in client_index * 20..(client_index + 1) * 20 {
                    client.post_body(n.to_string()).assert_status(202);
                    client.post_body("poison").assert_status(422);
                }
            });
        }
    });
    let events = parse_json_lines(&directory.read_file("out"));
    let mut numbers: Vec<_> = events.iter().map(|event| event["data"].as_u64().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, (0..640).collect::<Vec<u64>>());
    assert_eq!(events.iter().map(|event| event["id"].as_str().unwrap()).collect::<HashSet<_>>().len(), 640);
}

#[test]
fn public_listener_requires_token_or_allow_anonymous_and_drain_is_rejected() {
    let create_public_pipeline = |settings: &str| {
        TestDirectory::new(&format!("[source]\ntype = 'http'\nlisten = '0.0.0.0:0'\n{settings}\n{TO_FILE}"))
    };
    create_public_pipeline("")
        .run_command("check p.toml")
        .assert_exit_code(2)
        .assert_stderr_contains("`token` is not set");
    create_public_pipeline("token = ''")
        .run_command("check p.toml")
        .assert_exit_code(2)
        .assert_stderr_contains("`source.token` must be");
    create_public_pipeline("token = 't'\nkey_header = 'Cookie'")
        .run_command("check p.toml")
        .assert_exit_code(2)
        .assert_stderr_contains("excluded from records");
    create_public_pipeline("allow_anonymous = true").run_command("check p.toml").assert_success();
    let directory = TestDirectory::new(&format!("{SOURCE}{TO_FILE}"));
    for command in ["run p.toml --drain", "inspect p.toml", "capture p.toml"] {
        directory.run_command(command).assert_exit_code(2).assert_stderr_contains("stores no records");
    }
    directory
        .run_with_stdin("inspect p.toml --input - --lines --json", "1\n")
        .assert_success()
        .assert_stdout_contains("emitted");
}

#[test]
fn keeps_only_safe_and_configured_headers() {
    let settings = "headers = ['X-Listed']\n[mapping]\nname = 'headers.x-event'\n";
    let directory = TestDirectory::new(&format!("{SOURCE}{settings}{TO_FILE}"));
    let process = directory.spawn_process("run p.toml");
    let secrets = "X-Api-Key: hush\r\nX-Gitlab-Token: hush\r\nX-Forwarded-Access-Token: hush\r\n";
    let headers = format!("Content-Type: application/json\r\nX-Listed: 1\r\nX-Event: push\r\n{secrets}");
    HttpSourceClient::from_process(&process).send_request("POST /", &headers, "1").assert_status(202);
    let expected = json!({ "host": "h", "content-type": "application/json", "x-listed": "1", "x-event": "push" });
    assert_eq!(parse_json_lines(&directory.read_file("out"))[0]["headers"], expected);

    directory.write_file("p.toml", directory.read_file("p.toml").replace("x-event", "x-other"));
    process.send_signal("HUP");
    process.wait_for_log("`source.headers` has changed");
}

#[test]
fn keeps_the_headers_that_a_module_declares() {
    let step = "[[step]]\nfilter = 'm.wasm'\nconfig.min = 1000\n";
    let directory = TestDirectory::new(&format!("{SOURCE}{step}{TO_FILE}"));
    // This filter declares `headers.mode`, and the template's declares no header.
    directory.install_file("m.wasm", get_prebuilt_path("conformance-filter"));
    let (process, client) = start_pipeline(&directory);
    client.send_request("POST /", "Mode: keep\r\n", r#"{"amount":2000}"#).assert_status(202);
    assert_eq!(parse_json_lines(&directory.read_file("out"))[0]["headers"]["mode"], "keep");
    process.stop().assert_success();

    let (process, _) = start_pipeline(directory.install_file("m.wasm", get_prebuilt_path("large")));
    directory.install_file("m.wasm", get_prebuilt_path("conformance-filter"));
    process.wait_for_log("a request header that the HTTP source does not keep");
}

/// The tests below hold over 1,024 sockets.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

#[test]
fn incomplete_bodies_stay_within_the_memory_bound() {
    raise_descriptor_limit();
    let directory = TestDirectory::new(&format!("{SOURCE}{TO_FILE}"));
    let process = directory.spawn_process("run p.toml");
    let client = HttpSourceClient::from_process(&process);
    client.post_body("1").assert_status(202);
    let baseline = process.get_peak_rss_mib();
    let request = [&b"POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 1048576\r\n\r\n"[..], &[b' '; 1_048_000]].concat();
    let streams: Vec<_> = (0..1000).map(|_| TcpStream::connect(&client.0).unwrap()).collect();
    // A rejected request is closed while its body is still being written.
    streams.iter().for_each(|mut stream| _ = stream.write_all(&request));
    // The bound is `max_requests` times `max_body`, plus the connection buffers.
    let growth = process.get_peak_rss_mib() - baseline;
    assert!(growth < 256 + 64, "{growth} MiB");
}

#[test]
fn idle_clients_exhaust_no_file_descriptors() {
    raise_descriptor_limit();
    let endpoint = endpoint::Endpoint::start(|_| endpoint::Reply::from_status(200));
    let directory =
        TestDirectory::new(&format!("{SOURCE}[sink.out]\ntype = 'http'\nurl = '{}'\n{ADMIN}", endpoint.get_url()));
    let process = Process::start(
        directory.create_wrapped_command(&["sh", "-c", r#"ulimit -n 1024 && exec "$0" "$@""#], "run p.toml"),
    );
    let client = HttpSourceClient::from_process(&process);
    let _idle: Vec<_> = (0..1100).map(|_| TcpStream::connect(&client.0).unwrap()).collect();
    assert!(process.get_admin_response("/healthz").0.contains("200"));
    client.post_body("1").assert_status(202);
    assert_eq!((endpoint.get_requests().len(), &process.get_status()["stalls"]), (1, &json!(0)));
}
