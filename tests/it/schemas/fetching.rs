//! Registry authentication, schema caching and registry failures.

use super::*;
use crate::support::endpoint::{Pki, Reply};
use crate::support::registry::{Fault, create_error_reply};

/// Registers an int schema, and returns an input line with the value 1 in that schema.
fn register_and_format_record(registry: &Registry) -> String {
    format_records(&[create_record(frame_with_id(registry.add_avro_schema("n", &json!("int")), &[2]))])
}

/// Starts a pipeline and writes `input` to its stdin. `settings` is appended to `[schema_registry]`.
fn start_with_input(registry: &Registry, settings: &str, input: &str) -> (TestDirectory, Process) {
    let directory = create_pipeline(AVRO, &(format_registry_table(registry) + settings));
    let mut process = directory.spawn_process("run p.toml");
    process.write_stdin(input);
    (directory, process)
}

#[test]
fn schema_is_fetched_once_for_all_partitions() {
    let registry = Registry::start();
    let value = encode_binary(frame_with_id(registry.add_avro_schema("n", &json!("int")), &[2]));
    let records: Vec<_> = (0..400).map(|n| json!({ "partition": n % 40, "value": value })).collect();
    let directory = create_pipeline(AVRO, &(format_registry_table(&registry) + "[runtime]\nworkers = 4"));
    assert_eq!(run_and_get_values(&directory, &records), json!(vec![1; 400]));
    assert_eq!(registry.get_request_paths(), ["/schemas/ids/1"]);
}

#[test]
fn rejected_credentials_stall_until_accepted_and_are_not_logged() {
    let basic = format!("Basic {}", BASE64_STANDARD.encode("ada:hush:é"));
    for (credentials, header) in
        [("username = 'ada'\npassword = 'hush:é'", basic.as_str()), ("token = 'hush'", "Bearer hush")]
    {
        let registry = Registry::start();
        registry.require_authorization("Bearer another");
        let (_directory, process) = start_with_input(&registry, credentials, &register_and_format_record(&registry));
        wait_for_stall(&process, "401 Unauthorized: check the credentials");
        registry.inject_fault(|| {
            Reply::from_status(403).with_body(r#"{"error_code":40301,"message":"hush is not allowed"}"#)
        });
        wait_for_stall(&process, "403 Forbidden: check the credentials");
        registry.require_authorization(header);
        registry.clear_fault();
        process.wait_for_counter("emitted", 1);
        assert!(!process.stop().assert_success().stderr.contains("hush"));
    }
}

#[test]
fn private_ca_is_trusted_only_when_configured() {
    let pki = Pki::generate();
    let registry = Registry::start_with_tls(Some(&pki));
    let input = register_and_format_record(&registry);
    let (_directory, process) = start_with_input(&registry, "", &input);
    wait_for_stall(&process, "certificate verify failed");
    assert!(registry.get_request_paths().is_empty());
    let directory = create_pipeline(AVRO, &(format_registry_table(&registry) + "ca_file = 'ca.pem'"));
    assert_eq!(
        extract_field(
            "value",
            &directory.write_file("ca.pem", &pki.ca).run_with_stdin("run p.toml", input).assert_success().stdout
        ),
        json!([1])
    );
}

#[test]
fn registry_failures_stall_until_recovery_without_poison() {
    let registry = Registry::start();
    registry.endpoint.kill();
    let (directory, process) =
        start_with_input(&registry, "timeout = '500ms'", &register_and_format_record(&registry).repeat(3));
    wait_for_stall(&process, "Connection refused");
    registry.inject_fault(Reply::create_hanging);
    registry.endpoint.restart();
    wait_for_stall(&process, "timed out waiting for a response");
    let faults: [(Fault, &str); 7] = [
        (|| create_error_reply(503, 50301), "returned 503"),
        (|| create_error_reply(429, 42901), "returned 429"),
        (|| create_error_reply(408, 408), "returned 408"),
        (|| create_error_reply(500, 40403), "returned 500"),
        (|| Reply::from_status(404).with_body("<html>"), "404 Not Found: check `url`"),
        (|| Reply::from_status(302).with_header("location", "/elsewhere"), "redirects are not followed"),
        (|| Reply::from_status(200).with_body("<html>"), "not a valid schema registry response"),
    ];
    for (fault, cause) in faults {
        registry.inject_fault(fault);
        wait_for_stall(&process, cause);
    }
    registry.clear_fault();
    process.wait_for_counter("records_in", 3);
    assert_eq!(extract_field("value", &process.stop().assert_success().stdout), json!([1, 1, 1]));
    assert_reasons(&directory, &[]);
}

#[test]
fn pending_schema_blocks_later_records_but_not_earlier_ones() {
    let registry = Registry::start();
    let cached = register_and_format_record(&registry);
    let (_directory, mut process) = start_with_input(&registry, "", &cached);
    process.wait_for_counter("emitted", 1);
    registry.inject_fault(|| create_error_reply(503, 50301));
    let uncached =
        format_records(&[create_record(frame_with_id(registry.add_avro_schema("t", &json!("string")), b"\x02a"))]);
    process.write_stdin(format!("{cached}{uncached}{cached}"));
    wait_for_stall(&process, "cannot get schema 2");
    process.wait_for_counter("emitted", 2);
    assert_eq!(extract_field("value", &process.read_stdout()), json!([1, 1]));
    registry.clear_fault();
    process.wait_for_counter("emitted", 4);
    assert_eq!(extract_field("value", &process.read_stdout()), json!([1, 1, "a", 1]));
}

#[test]
fn missing_reference_stalls_until_registered() {
    let registry = Registry::start();
    let id = registry.add_schema("top", "AVRO", r#""A""#, &[("A", "a")]);
    let (_directory, process) =
        start_with_input(&registry, "", &format_records(&[create_record(frame_with_id(id, &[2]))]));
    wait_for_stall(&process, "version 1 of subject a");
    registry.add_avro_schema("a", &create_record_schema("A", json!({ "n": "int" })));
    process.wait_for_counter("emitted", 1);
}

#[test]
fn expired_schema_is_used_during_outage_and_then_refreshed() {
    let registry = Registry::start();
    let input = register_and_format_record(&registry);
    let (_directory, mut process) = start_with_input(&registry, "ttl = '10ms'", &input);
    process.wait_for_counter("emitted", 1);
    registry.inject_fault(|| create_error_reply(503, 50301));
    let mut sent_count = 1;
    let mut send_record = |process: &mut Process| {
        sent_count += 1;
        process.write_stdin(&input);
        process.wait_for_counter("emitted", sent_count);
    };
    wait_until("the failed-refresh warning", || {
        send_record(&mut process);
        process.read_stderr().contains("the cached schema remains in use")
    });
    send_record(&mut process);
    registry.replace_schema(1, &create_record_schema("Row", json!({ "renewed": "int" })));
    registry.clear_fault();
    wait_until("the new schema", || {
        send_record(&mut process);
        process.read_stdout().contains("renewed")
    });
}

#[test]
fn check_connect_verifies_credentials() {
    let registry = Registry::start();
    let directory = create_pipeline(AVRO, &(format_registry_table(&registry) + "token = 'hush'"));
    registry.require_authorization("Bearer another");
    directory
        .run_command("check p.toml --connect --json")
        .assert_exit_code(1)
        .assert_stdout_contains("check the credentials");
    registry.require_authorization("Bearer hush");
    directory.run_command("check p.toml --connect").assert_success();
}

#[test]
fn stall_ends_when_the_token_file_is_rotated() {
    let registry = Registry::start();
    registry.require_authorization("Bearer hush-2");
    let directory = create_pipeline(AVRO, &(format_registry_table(&registry) + "token = '${file:token}'"));
    let mut process = directory.write_file("token", "hush-1").spawn_process("run p.toml");
    process.write_stdin(register_and_format_record(&registry));
    wait_for_stall(&process, "401 Unauthorized");
    directory.write_file("token", "hush-2");
    process.wait_for_counter("emitted", 1);
    directory.write_file("token", "hush-3");
    process.wait_for_log("rejected the new credentials of `schema_registry.token`");
    assert!(!process.stop().assert_success().stderr.contains("hush"));
}
