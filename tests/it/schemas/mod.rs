//! Avro, Protobuf and JSON Schema, and the registries that hold their schemas.

mod conditions;
mod confluent;
mod contracts;
mod encoding;
mod fetching;
mod glue;
mod local;
mod peers;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::records::build_record_line;
use crate::support::registry::{Registry, frame_with_id};
use crate::support::*;

const AVRO: &str = "decoder = 'avro-confluent'\n";
const PROTOBUF: &str = "decoder = 'protobuf-confluent'\n";
const JSON_SCHEMA: &str = "decoder = 'json-schema-confluent'\n";

/// Builds an Avro record schema from an object that maps field names to types.
pub fn create_record_schema(name: &str, fields: Value) -> Value {
    let fields: Vec<_> = fields
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, field_type)| json!({ "name": name, "type": field_type }))
        .collect();
    json!({ "type": "record", "name": name, "fields": fields })
}

/// Encodes `bytes` as the `records` file format does.
fn encode_binary(bytes: impl AsRef<[u8]>) -> Value {
    json!({ "base64": BASE64_STANDARD.encode(bytes) })
}

fn create_record(bytes: impl AsRef<[u8]>) -> Value {
    json!({ "value": encode_binary(bytes) })
}

fn format_records(records: &[Value]) -> String {
    records.iter().cloned().map(build_record_line).collect()
}

/// Returns the `[schema_registry]` table for `registry`. More keys can be appended.
fn format_registry_table(registry: &Registry) -> String {
    format!("[schema_registry]\nurl = '{}'\n", registry.get_url())
}

/// Creates a pipeline that reads records from stdin and writes dead letters to a file. `source` is appended to
/// `[source]`.
fn create_pipeline_without_sink(source: &str, rest: &str) -> TestDirectory {
    TestDirectory::new(&format!(
        "{FROM_STDIN}format = 'records'\n{source}\n{rest}\n{TO_DEAD_LETTERS}{ADMIN}[delivery]\nbackoff = ['20ms']\n"
    ))
}

/// Like `create_pipeline_without_sink`, with a sink that writes envelopes to stdout.
fn create_pipeline(source: &str, rest: &str) -> TestDirectory {
    create_pipeline_without_sink(source, &format!("{rest}\n{TO_STDOUT}"))
}

/// Returns an array with `field` of each envelope.
fn extract_field(field: &str, envelopes: &str) -> Value {
    parse_json_lines(envelopes).iter().map(|envelope| envelope[field].clone()).collect()
}

/// Runs the pipeline on `records`, and returns the emitted values.
#[track_caller]
fn run_and_get_values(directory: &TestDirectory, records: &[Value]) -> Value {
    extract_field("value", &directory.run_with_stdin("run p.toml", format_records(records)).assert_success().stdout)
}

/// Asserts that there is one dead letter per entry of `expected`, whose reason contains that entry.
#[track_caller]
fn assert_reasons(directory: &TestDirectory, expected: &[&str]) {
    let dead_letters = parse_json_lines(&directory.read_file("dead-letters"));
    let reasons: Vec<_> =
        dead_letters.iter().map(|dead_letter| dead_letter["failure"]["reason"].as_str().unwrap()).collect();
    let is_match = reasons.len() == expected.len()
        && reasons.iter().zip(expected).all(|(reason, substring)| reason.contains(substring));
    assert!(is_match, "{reasons:#?}\ndo not match the expected substrings {expected:#?}");
}

#[track_caller]
fn wait_for_stall(process: &Process, cause: &str) {
    wait_until(cause, || {
        process.get_status()["partitions"][0]["cause"].as_str().is_some_and(|actual| actual.contains(cause))
    });
}

#[test]
fn tombstone_bypasses_every_decoder_and_empty_value_is_poison() {
    let registry = Registry::start();
    let table =
        format!("{}region = 'eu-west-1'\nendpoint = '{}'", format_registry_table(&registry), registry.get_url());
    for source in [AVRO, PROTOBUF, JSON_SCHEMA, "decoder = 'glue'"] {
        let directory = create_pipeline(source, &table);
        assert_eq!(run_and_get_values(&directory, &[json!({ "value": null }), create_record(b"")]), json!([null]));
        assert_reasons(&directory, &["the input is empty, which is not a tombstone"]);
    }
    assert!(registry.get_request_paths().is_empty());
}

#[test]
fn check_reports_invalid_schema_settings() {
    let url = "[schema_registry]\nurl = 'http://127.0.0.1:1'\n";
    let encoder = "[sink.avro]\ntype = 'null'\nencoder = 'avro-confluent'";
    for (source, rest, expected_error) in [
        (AVRO, String::new(), "requires a [schema_registry] table with a `url`"),
        ("decoder = 'glue'", url.to_owned(), "requires a [schema_registry] table with a `region`"),
        (AVRO, format!("{url}password = 'hush'"), "requires `username`"),
        (AVRO, format!("{url}username = 'a'\npassword = 'b'\ntoken = 'hush'"), "cannot be combined with `username`"),
        ("decoder = 'avro-confluent'\nschema = 'a.avsc'", url.to_owned(), "is only for `decoder = \"avro\"`"),
        ("decoder = 'avro'\nschema = 'p.toml'", String::new(), "is not an Avro schema"),
        (AVRO, format!("{url}[mapping]\nname = 'key.id'"), "requires a `key_decoder`"),
        ("", format!("{url}{encoder}"), "requires `subject`"),
    ] {
        assert!(
            !create_pipeline(source, &rest)
                .run_command("check p.toml")
                .assert_exit_code(2)
                .assert_stderr_contains(expected_error)
                .stderr
                .contains("hush")
        );
    }
}
