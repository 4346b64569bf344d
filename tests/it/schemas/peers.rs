//! Interoperability with Confluent's Python serializers and moto's Glue.

use uuid::Uuid;

use super::encoding::{KEY_AND_VALUE_ENCODERS, MockTopic};
use super::glue::{create_compressed_record, create_glue_pipeline, create_plain_record};
use super::*;

/// Runs tests/peers/confluent.py and returns its stdout.
fn run_confluent_script(action: &str, registry: &Registry, file: Option<&std::path::Path>) -> String {
    let mut command = create_peer_command("confluent.py");
    command.arg(action).arg(registry.get_url()).args(file);
    Process::start(command).wait().assert_success().stdout
}

/// Asserts that the samples of `format` decode to `key` and `samples`, in both framings.
#[track_caller]
fn assert_decoded(format: &str, decoder: &str, key: Value, samples: &[Value]) {
    let registry = Registry::start();
    let records = parse_json_lines(&run_confluent_script(format, &registry, None));
    let directory = create_pipeline(&format!("{decoder}key_{decoder}"), &format_registry_table(&registry));
    let stdout = directory.run_with_stdin("run p.toml", format_records(&records)).assert_success().stdout;
    assert_reasons(&directory, &[]);
    assert_eq!(extract_field("value", &stdout), json!([samples, samples].concat()));
    assert_eq!(extract_field("key", &stdout), json!(vec![key; samples.len() * 2]));
}

#[test]
#[ignore = "needs Python"]
fn decodes_confluent_avro() {
    let order = json!({
        "id": "00000000-0000-0000-0000-000000000001",
        "total": { "amount": "-1.28" },
        "placed_at": "2024-02-29T12:00:00.000001Z",
        "days": ["1969-12-31"],
        "state": "PAID",
        "counts": { "é": 9_007_199_254_740_993_u64 },
        "code": { "string": "x" },
        "token": "/w==",
    });
    assert_decoded("avro", AVRO, json!(7), &[order, json!("aGk=")]);
}

#[test]
#[ignore = "needs Python"]
fn decodes_confluent_protobuf() {
    let order = json!({
        "counts": { "é": 2 },
        "total": { "currency_code": "EUR", "cents": "-128" },
        "placed_at": "1970-01-01T00:00:01.005Z",
        "state": "PAID",
        "lines": [{ "sku": "a" }, { "sku": "" }],
        "token": "/w==",
    });
    assert_decoded(
        "protobuf",
        PROTOBUF,
        json!({ "id": 7 }),
        &[order, json!({ "sku": "nested" }), json!({ "counts": {}, "state": "NEW", "lines": [], "token": "" })],
    );
}

#[test]
#[ignore = "needs Python"]
fn decodes_confluent_json() {
    assert_decoded("json", JSON_SCHEMA, json!({ "id": 7 }), &[json!({ "name": "é", "big": u64::MAX })]);
}

#[test]
#[ignore = "needs Python"]
fn confluent_deserializer_reads_encoder_output() {
    let (registry, topic) = (Registry::start(), MockTopic::start());
    registry.add_avro_schema("out-key", &json!("bytes"));
    let fields = json!({
        "price": { "type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2 },
        "day": ["null", { "type": "int", "logicalType": "date" }],
        "counts": { "type": "map", "values": "long" },
        "code": ["int", "string"],
        "note": ["null", "string"],
    });
    let value =
        json!({ "code": { "string": "x" }, "price": "-1.28", "day": "1969-12-31", "counts": { "é": i64::MIN } });
    let directory = topic.create_pipeline(&registry, "", "", &format!("{KEY_AND_VALUE_ENCODERS}schema = 'order.avsc'"));
    directory.write_file("order.avsc", create_record_schema("Order", fields).to_string());
    directory
        .run_with_stdin("run p.toml", build_record_line(json!({ "key": "hi", "value": value.to_string() })))
        .assert_success();
    directory.write_file("written", format_records(&topic.read_keys_and_values()));
    assert_eq!(
        run_confluent_script("read", &registry, Some(&directory.get_path("written"))),
        "b'hi'\n{'price': Decimal('-1.28'), 'day': datetime.date(1969, 12, 31), \
         'counts': {'\\xe9': -9223372036854775808}, 'code': 'x', 'note': None}\n"
    );
}

#[test]
#[ignore = "needs Python"]
fn decodes_all_three_glue_formats() {
    let avro = create_record_schema("Row", json!({ "n": "int" })).to_string();
    let protobuf = "syntax = \"proto3\"; message B { int32 b = 1; } message A { message C { int32 c = 1; } }";
    let mut command = create_peer_command("glue.py");
    command.args(["AVRO", avro.as_str(), "PROTOBUF", protobuf, "JSON", r#"{"type":"object"}"#]);
    let moto = Process::start(command);
    let glue = wait_for("moto", || serde_json::from_str::<Value>(&moto.read_stdout()).ok());
    let [avro, protobuf, json] =
        [0, 1, 2].map(|index: usize| Uuid::parse_str(glue["ids"][index].as_str().unwrap()).unwrap());
    // Sorted by full name, the messages are A, A.C and B.
    let bodies: [(Uuid, &[u8]); 5] =
        [(avro, &[2]), (protobuf, &[1, 8, 7]), (protobuf, &[2, 8, 7]), (json, b"{\"j\":1}"), (Uuid::max(), &[])];
    let directory = create_glue_pipeline(glue["url"].as_str().unwrap(), "");
    for frame in [create_plain_record, create_compressed_record] {
        let records = bodies.map(|(id, body)| frame(id, body));
        assert_eq!(run_and_get_values(&directory, &records), json!([{ "n": 1 }, { "c": 7 }, { "b": 7 }, { "j": 1 }]));
    }
    assert_reasons(&directory, &["the registry does not have schema"; 2]);
    directory.run_command("check p.toml --connect").assert_success();
}
