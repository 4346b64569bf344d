//! `check --connect`: the result for each pipeline component, and the absence of side effects.

use serde_json::json;

use crate::support::endpoint::{Endpoint, Reply};
use crate::support::kafka::Kafka;
use crate::support::postgres::Postgres;
use crate::support::*;

const STDIN_RESULT: (&str, bool, &str) = ("source", true, "nothing to connect to");
const AVRO_SCHEMA: &str = r#""string""#;

/// `expected` lists each component as (name, success, message substring). Also asserts that the output does not
/// contain "hush", which is part of every secret in these tests.
#[track_caller]
fn assert_probe_results(directory: &TestDirectory, expected: &[(&str, bool, &str)]) {
    let output = directory
        .run_command("check p.toml --connect --json")
        .assert_exit_code(i32::from(expected.iter().any(|result| !result.1)));
    assert!(!output.stdout.contains("hush") && !output.stderr.contains("hush"), "{output:?}");
    let report = output.parse_json();
    let results = report["connections"].as_array().unwrap();
    assert_eq!(results.len(), expected.len(), "{report}");
    for &(component, is_ok, message) in expected {
        let mut matching = results.iter().filter(|result| result["part"].as_str().unwrap().contains(component));
        assert!(
            matching.any(|result| result["ok"] == is_ok && result["message"].as_str().unwrap().contains(message)),
            "{component}: {report}"
        );
    }
}

/// Returns an endpoint that keeps its port reserved and rejects connections.
fn create_stopped_endpoint() -> Endpoint {
    let endpoint = Endpoint::start(|_| Reply::from_status(200));
    endpoint.kill();
    endpoint
}

#[test]
fn checks_files_without_creating_them() {
    let directory = TestDirectory::new(&format!(
        "[source]\ntype = 'file'\npath = 'in'\n[sink.out]\ntype = 'file'\npath = 'nowhere/out'\n{TO_DEAD_LETTERS}"
    ));
    let (sink, dead_letters) =
        (("out", false, "the parent directory is missing"), ("dead", true, "the parent directory exists"));
    assert_probe_results(&directory, &[("source", false, "cannot read"), sink, dead_letters]);
    assert_probe_results(directory.write_file("in", ""), &[("source", true, "in exists"), sink, dead_letters]);
    assert!(!directory.get_path("dead-letters").exists());
}

#[test]
fn reports_every_unreachable_server_only_with_connect() {
    let stopped_endpoint = create_stopped_endpoint();
    let address = stopped_endpoint.get_url().replace("http://", "");
    let directory = TestDirectory::new(&format!(
        "[kafka]\nbootstrap.servers = '{address}'\n[source]\ntype = 'kafka'\ntopics = ['in']\n\
         [sink.hook]\ntype = 'http'\nurl = 'http://u:hush@{address}/hush'\n\
         [sink.db]\ntype = 'postgres'\nurl = 'postgres://u:hush@{address}/d'\ntable = 't'\n"
    ));
    directory.run_command("check p.toml").assert_success();
    let (silent, connect_error) = (format!("no response from Kafka at {address}"), "cannot connect to");
    assert_probe_results(
        &directory,
        &[("source", false, silent.as_str()), ("hook", false, connect_error), ("db", false, connect_error)],
    );
    directory
        .run_command("check p.toml --connect")
        .assert_exit_code(1)
        .assert_stderr_contains(&format!("✗ source: {silent}"));
}

/// Starts a registry that accepts the token "hush" and has the subject `known`. Paths under /site return HTML.
fn start_registry() -> Endpoint {
    Endpoint::start(|request| match request.path.as_str() {
        _ if request.get_header("authorization") != Some("Bearer hush") => Reply::from_status(401).with_body("hush"),
        "/subjects?limit=1" => Reply::from_status(200).with_body("[]"),
        "/subjects/known/versions/latest" => {
            Reply::from_status(200).with_body(json!({ "id": 1, "schema": AVRO_SCHEMA }).to_string())
        }
        "/site/subjects?limit=1" => Reply::from_status(200).with_body("<html>hush"),
        _ => Reply::from_status(404).with_body(r#"{"error_code":40401}"#),
    })
}

#[test]
fn checks_registry_response_and_credentials() {
    let registry = start_registry();
    let assert_registry_result = |path: &str, token: &str, is_ok: bool, message: &str| {
        let directory = TestDirectory::new(&format!(
            "[schema_registry]\nurl = '{}{path}'\ntoken = '{token}'\n\
             {FROM_STDIN}decoder = 'avro-confluent'\n{TO_STDOUT}",
            registry.get_url()
        ));
        assert_probe_results(
            &directory,
            &[STDIN_RESULT, ("schema_registry", is_ok, message), ("out", true, "nothing to connect to")],
        );
    };
    assert_registry_result("", "hush", true, &format!("{} is reachable", registry.get_url()));
    assert_registry_result("", "hush-wrong", false, "check the credentials");
    assert_registry_result("/site", "hush", false, "not a valid schema registry response");
    registry.kill();
    assert_registry_result("", "hush", false, "refused");
}

#[test]
#[ignore = "needs Kafka"]
fn checks_encoder_subject_without_registering_a_schema() {
    let (kafka, registry) = (Kafka::from_env(), start_registry());
    kafka.create_topic("out", 1, &[]);
    let tables = format!(
        "[schema_registry]\nurl = '{}'\ntoken = 'hush'\n{FROM_STDIN}\
         [sink.out]\ntype = 'kafka'\ntopic = '@out'\nencoder = 'avro-confluent'\n",
        registry.get_url()
    );
    for (subject, is_ok, message) in [
        ("subject = 'known'", true, "has topic"),
        ("subject = 'unknown'", false, "subject not found"),
        ("subject = 'unknown'\nschema = 's.avsc'", true, "has topic"),
    ] {
        let directory = kafka.create_pipeline("envelope = 'value-only'", &format!("{tables}{subject}"));
        assert_probe_results(
            directory.write_file("s.avsc", AVRO_SCHEMA),
            &[STDIN_RESULT, ("schema_registry", true, "is reachable"), ("out", is_ok, message)],
        );
    }
    assert!(registry.get_requests().iter().all(|request| request.method == "GET"));
}

#[test]
#[ignore = "needs Kafka"]
fn checks_topics_without_creating_them() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 3, &[]).create_topic("out", 1, &[]).send_numbers("in", 3, 0..3);
    let create_pipeline = |source: &str, sink: &str| {
        let tables = format!("[source]\ntype = 'kafka'\n{source}\n[sink.out]\ntype = 'kafka'\n{sink}");
        kafka.create_pipeline("", &format!("group.id = '@g'\n{tables}"))
    };
    let source_result = ("source", true, "has 3 partitions to read");
    assert_probe_results(
        &create_pipeline("topics = ['@in']", "topic = '@out'"),
        &[source_result, ("out", true, "has topic")],
    );
    let with_create_topic = create_pipeline("topic_pattern = '@i.*'", "topic = '@new'\ncreate_topic = true");
    assert_probe_results(&with_create_topic, &[source_result, ("out", true, "will be created")]);
    assert_probe_results(
        &create_pipeline("topics = ['@in', '@gone']", "topic = '@new'"),
        &[("source", false, "gone does not exist"), ("out", false, "set `create_topic = true`")],
    );
    assert_eq!(["gone", "new"].map(|topic| kafka.get_partition_count(topic)), [None; 2]);
    assert!(kafka.get_committed_offsets("in", 3) == [-1; 3] && kafka.read_records("out").is_empty());
}

#[test]
#[ignore = "needs Postgres"]
fn checks_each_table_separately_without_writing() {
    let database = Postgres::start(19_474);
    database.execute_sql(
        "CREATE TABLE t (id serial PRIMARY KEY, n int); CREATE TABLE kept (id int PRIMARY KEY);
        REVOKE DELETE ON kept FROM wasmweir",
    );
    let (url, wrong_password_url) = (database.url(), database.url().replace("loopback-only", "hush"));
    let sinks = [
        ("good", &url, "table = 't'\nkey = 'id'", true, "table public.t at 127.0.0.1:19474"),
        ("undeletable", &url, "table = 'kept'\nkey = 'id'", true, "a tombstone would stall"),
        ("absent", &url, "table = 'none'", false, "the table does not exist"),
        ("unindexed", &url, "table = 't'\nkey = 'n'", false, "no primary key or unique index"),
        ("stranger", &wrong_password_url, "table = 't'", false, "password authentication failed"),
    ];
    let tables =
        sinks.map(|(name, url, settings, ..)| format!("[sink.{name}]\ntype = 'postgres'\nurl = '{url}'\n{settings}\n"));
    let mut expected = sinks.map(|(name, _, _, is_ok, message)| (name, is_ok, message)).to_vec();
    expected.push(STDIN_RESULT);
    assert_probe_results(&TestDirectory::new(&format!("{FROM_STDIN}{}", tables.concat())), &expected);
    assert_eq!(database.execute_sql("SELECT (SELECT count(*) FROM t), is_called FROM t_id_seq"), "0|f");
}
