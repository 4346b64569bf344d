//! Compatibility with real registries: references, rules, replication lag and failover.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::support::endpoint::{Endpoint, Reply};
use crate::support::registry::{create_error_reply, frame_with_guid};

fn create_reference(name: &str, version: u32) -> Value {
    json!({ "name": name, "subject": name, "version": version })
}

fn reply_with_string_schema() -> Reply {
    Reply::from_status(200).with_body(json!({ "schema": "\"string\"" }).to_string())
}

#[test]
fn first_reference_to_a_name_decides_its_version() {
    let registry = Registry::start();
    registry.add_avro_schema("Money", &create_record_schema("Money", json!({ "units": "int", "cents": "int" })));
    registry.add_avro_schema("Money", &create_record_schema("Money", json!({ "cents": "int", "units": "int" })));
    let line = create_record_schema("Line", json!({ "price": "Money" })).to_string();
    registry.add_version("Line", &json!({ "schema": line, "references": [create_reference("Money", 1)] }));
    let order = create_record_schema("Order", json!({ "total": "Money", "line": "Line" })).to_string();
    let references = [create_reference("Money", 2), create_reference("Line", 1)];
    let id = registry.add_version("Order", &json!({ "schema": order, "references": references }));
    let expected = json!([{ "total": { "cents": 1, "units": 2 }, "line": { "price": { "cents": 3, "units": 4 } } }]);
    assert_eq!(
        run_and_get_values(
            &create_pipeline(AVRO, &format_registry_table(&registry)),
            &[create_record(frame_with_id(id, &[2, 4, 6, 8]))]
        ),
        expected
    );
}

#[test]
fn protobuf_subject_under_two_import_names_and_glue_imports_resolve() {
    let registry = Registry::start();
    registry.add_schema("money", "PROTOBUF", "syntax = 'proto3'; message Money { int32 units = 1; }", &[]);
    let line = "syntax = 'proto3'; import 'common/money.proto'; message Line { Money price = 1; }";
    registry.add_schema("line", "PROTOBUF", line, &[("common/money.proto", "money")]);
    let order = "syntax = 'proto3'; import 'money.proto'; import 'line.proto'; import 'metadata/metadata.proto'; \
                 import 'additionalTypes/decimal.proto'; message Order { Money total = 1; Line line = 2; \
                 additionalTypes.Decimal tax = 3 [(metadata.metadata) = { metadata_key: 'scale', metadata_value: '2' }]; }";
    let id = registry.add_schema("order", "PROTOBUF", order, &[("money.proto", "money"), ("line.proto", "line")]);
    let record = create_record(frame_with_id(id, b"\x00\x0a\x02\x08\x07"));
    assert_eq!(
        run_and_get_values(&create_pipeline(PROTOBUF, &format_registry_table(&registry)), &[record]),
        json!([{ "total": { "units": 7 } }])
    );
}

#[test]
fn schema_with_an_encrypt_rule_is_rejected() {
    let registry = Registry::start();
    let rule_set =
        json!({ "domainRules": [{ "name": "pii", "kind": "TRANSFORM", "type": "ENCRYPT", "mode": "WRITEREAD" }] });
    let id = registry.add_version("s", &json!({ "schema": "\"string\"", "ruleSet": rule_set }));
    let sink = format!(
        "{}[sink.out]\ntype = 'null'\nencoder = 'avro-confluent'\nsubject = 's'\n",
        format_registry_table(&registry)
    );
    for (directory, record) in [
        (create_pipeline_without_sink("", &sink), json!({ "value": "\"secret\"" })),
        (create_pipeline_without_sink("", &format!("{sink}schema = 'a.avsc'")), json!({ "value": "\"secret\"" })),
        (create_pipeline(AVRO, &format_registry_table(&registry)), create_record(frame_with_id(id, b"\x04hi"))),
    ] {
        let mut process = directory.write_file("a.avsc", "\"string\"").spawn_process("run p.toml");
        process.write_stdin(format_records(&[record]));
        wait_for_stall(&process, "\"pii\" of type ENCRYPT");
        assert_eq!(get_record_counts(&process.get_status()), [0; 4]);
    }
    create_pipeline_without_sink("", &sink)
        .run_command("check p.toml --connect")
        .assert_exit_code(1)
        .assert_stderr_contains("ENCRYPT");
    assert_eq!(registry.get_version_ids("s"), [id]);
}

#[test]
fn single_not_found_reply_causes_no_poison_or_schema_eviction() {
    let request_count = AtomicUsize::new(0);
    let registry = Endpoint::start(move |_| match request_count.fetch_add(1, Ordering::SeqCst) {
        1 => reply_with_string_schema(),
        _ => create_error_reply(404, 40403),
    });
    let directory = create_pipeline(AVRO, &format!("[schema_registry]\nurl = '{}'\nttl = '1ms'", registry.get_url()));
    let (mut process, record) =
        (directory.spawn_process("run p.toml --json"), format_records(&[create_record(frame_with_id(1, b"\x04hi"))]));
    process.write_stdin(record.repeat(2000));
    wait_until("a failed refresh", || {
        process.write_stdin(&record);
        process.read_stderr().contains("remains in use")
    });
    process.write_stdin(&record);
    drop(process.child.stdin.take());
    let [total, emitted, ..] = process.wait().assert_success().get_record_counts();
    assert!(total > 2000 && emitted == total);
}

#[test]
fn guid_framing_is_poison_on_a_registry_without_guids() {
    let registry = Endpoint::start(|request| match request.path.starts_with("/subjects") {
        true => Reply::from_status(200).with_body("[]"),
        false => create_error_reply(404, 404),
    });
    let directory =
        create_pipeline(AVRO, &format!("[schema_registry]\nurl = '{}'\nnot_found_timeout = '1ms'", registry.get_url()));
    assert_eq!(run_and_get_values(&directory, &[create_record(frame_with_guid(1, b""))]), json!([]));
    assert_reasons(&directory, &["does not have"]);
}

#[test]
fn url_list_fails_over_to_the_next_node() {
    let [stopped, failing] = [(); 2].map(|()| Endpoint::start(|_| Reply::from_status(503)));
    let healthy = Endpoint::start(|_| reply_with_string_schema());
    stopped.kill();
    let urls = format!("[schema_registry]\nurl = '{},{}, {}'", stopped.get_url(), failing.get_url(), healthy.get_url());
    assert_eq!(
        run_and_get_values(&create_pipeline(AVRO, &urls), &[create_record(frame_with_id(1, b"\x04hi"))]),
        json!(["hi"])
    );
}

#[test]
fn encoder_accepts_bare_and_wrapped_union_values() {
    for (schema, value, expected) in [
        (r#"["null","int","string"]"#, "4", &[2, 8][..]),
        (r#"["null","int","string"]"#, r#"{"int":4}"#, &[2, 8]),
        (r#"["null","string"]"#, r#"{"string":"x"}"#, &[2, 2, b'x']),
        (r#"["float","long"]"#, "4", &[2, 8]),
        (r#"["bytes","string"]"#, r#""eA==""#, &[2, 8, b'e', b'A', b'=', b'=']),
        (r#"["null",{"type":"map","values":"int"}]"#, r#"{"map":4}"#, &[2, 2, 6, b'm', b'a', b'p', 8, 0]),
    ] {
        let mut datum = Vec::new();
        wasmweir::schema::avro::Schema::parse(schema, &[]).unwrap().encode_json(value.as_bytes(), &mut datum).unwrap();
        assert_eq!(datum, expected, "{value} as {schema}");
    }
}
