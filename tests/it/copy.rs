//! Tests of the `copy` command that need no broker.

use serde_json::json;

use crate::http_source::HttpSourceClient;
use crate::records::build_record_line;
use crate::support::endpoint::{Endpoint, Reply};
use crate::support::*;

#[test]
fn copies_arbitrary_lines_and_does_not_interpolate_file_names() {
    let (directory, lines) = (TestDirectory::new(""), b"{ \"a\": 1.0 }\nnot json\n\xFF\n");
    directory.write_file("${HOME}", lines);
    assert_eq!(directory.run_command("copy ${HOME} copy --json").assert_success().get_record_counts(), [3, 3, 0, 0]);
    assert_eq!(std::fs::read(directory.get_path("copy")).unwrap(), lines);
    let url = format!("file://{}", directory.get_path("b%20c").display());
    directory.run_with_stdin(&format!("copy - {url}"), "1\n").assert_success();
    assert_eq!(directory.read_file("b c"), "1\n");
    let record = build_record_line(json!({ "key": "k", "value": "[1]" }));
    let envelope = directory
        .run_with_stdin("copy file:-?format=records file:-?format=envelopes", record)
        .assert_success()
        .parse_json();
    assert_eq!((&envelope["key"], &envelope["value"]), (&json!("k"), &json!([1])));
}

#[test]
fn modules_run_in_argument_order() {
    let directory = TestDirectory::new("");
    directory
        .install_file("large.wasm", get_prebuilt_path("large"))
        .install_file("redact.wasm", get_prebuilt_path("redact"));
    // The mapper fails on a payment without `card`, unless the filter has dropped that record first.
    let input = "{\"amount\":1}\n{\"amount\":20,\"card\":\"12345678\"}\n";
    let (filter, map) = ("--filter large.wasm --config min=10", "--map redact.wasm");
    let output = directory.run_with_stdin(&format!("copy - - {filter} {map}"), input).assert_success();
    assert_eq!(output.parse_json(), json!({ "amount": 20, "card": "**** 5678" }));
    directory
        .run_with_stdin(&format!("copy - - {map} {filter}"), input)
        .assert_exit_code(1)
        .assert_stderr_contains("step 1 (redact.wasm) failed");
    directory
        .run_with_stdin(&format!("copy - - {filter}"), "text\n")
        .assert_exit_code(1)
        .assert_stderr_contains("not JSON");
}

#[test]
fn copies_webhooks_to_a_file() {
    let directory = TestDirectory::new("");
    directory.write_file("token", "\u{feff}s3cret\r\n");
    let process = directory.spawn_process("copy http://127.0.0.1:0/in?token_file=token out");
    let client = HttpSourceClient::from_process(&process);
    client.send_request("POST /in", "", "1").assert_status(401);
    client.send_request("POST /in", "Authorization: Bearer s3cret\r\n", "[\n1\n]").assert_status(202);
    assert_eq!(directory.read_file("out"), "[1]\n");
    assert!(!process.stop().assert_success().stderr.contains("s3cret"));
}

#[test]
fn sets_content_type_from_the_body() {
    let endpoint = Endpoint::start(|_| Reply::from_status(200));
    TestDirectory::new("")
        .run_with_stdin(&format!("copy - {}", endpoint.get_url()), "{ \"a\": 1 }\ntext\n")
        .assert_success();
    let requests = endpoint.get_requests();
    let received: Vec<_> =
        requests.iter().map(|request| (request.get_header("content-type").unwrap(), request.get_body_text())).collect();
    assert_eq!(received, [("application/json", "{ \"a\": 1 }".into()), ("application/octet-stream", "text".into())]);
}

#[test]
fn errors_name_the_parameter_and_omit_the_password() {
    let directory = TestDirectory::new("");
    for (arguments, message) in [
        ("kafka://127.0.0.1:1?topic=t&groupid=g -", "did you mean `group_id`?"),
        ("kafka://127.0.0.1:1?topic=t&bogus=1 -", "FROM: unknown parameter `bogus`"),
        ("kafka://127.0.0.1:1?topic=t&sasl.pasword=s3cret -", "FROM: `sasl.pasword` is not a Kafka property"),
        ("kafka://127.0.0.1:1?topic=t&start=soon -", "FROM: `start` must be"),
        ("kafka://127.0.0.1:1?topic=t&group_id=a&group.id=b -", "`group.id` is specified twice"),
        ("kafka://u:s3cret@127.0.0.1:1?topic=t -", "`sasl.password`"),
        ("kafak://127.0.0.1:1?topic=t -", "did you mean `kafka`?"),
        ("- kafka://127.0.0.1:1", "TO: missing parameter `topic`"),
        ("- kafka://127.0.0.1:1?topic={key}", "TO: `topic` is invalid"),
        ("- postgres://u:s3cret@127.0.0.1:1/d?tabel=t", "did you mean `table`?"),
        ("postgres://u:s3cret@127.0.0.1:1/d?table=t -", "supported only as a sink"),
        ("- - postgres://u:s3cret@127.0.0.1:1/d", "two URLs"),
        ("http://127.0.0.1:0/?token=s3cret - --drain", "stores no records"),
        ("p.toml ./p.toml", "TO: the URL writes to the file that the source reads"),
        ("- - --map none.wasm", "none.wasm"),
        ("- - --config a=1", "must follow a --filter or --map"),
    ] {
        let output =
            directory.run_command(&format!("copy {arguments}")).assert_exit_code(2).assert_stderr_contains(message);
        assert!(!output.stderr.contains("s3cret"), "{}", output.stderr);
    }
}
