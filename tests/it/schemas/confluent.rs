//! Values and keys in Confluent's framing.

use super::*;
use crate::support::registry::frame_with_guid;

#[test]
fn schema_id_or_guid_is_read_from_prefix_or_header() {
    let registry = Registry::start();
    let (int_id, string_id) =
        (registry.add_avro_schema("n", &json!("int")), registry.add_avro_schema("t", &json!("string")));
    let create_header = |framing: Vec<u8>| json!(["__value_schema_id", encode_binary(framing)]);
    let records = [
        create_record(frame_with_id(int_id, &[2])),
        create_record(frame_with_guid(int_id, &[4])),
        json!({ "headers": [create_header(frame_with_id(int_id, &[]))], "value": encode_binary([6]) }),
        // The last header takes precedence, and a value that starts with a magic byte is not parsed as a prefix.
        json!({
            "headers": [create_header(frame_with_id(string_id, &[])), create_header(frame_with_guid(int_id, &[]))],
            "value": encode_binary([0]),
        }),
        json!({ "headers": [["__value_schema_id", null]], "value": encode_binary(frame_with_id(string_id, b"\x02a")) }),
    ];
    assert_eq!(
        run_and_get_values(&create_pipeline(AVRO, &format_registry_table(&registry)), &records),
        json!([1, 2, 3, 0, "a"])
    );
}

#[test]
fn each_record_is_decoded_with_its_writer_schema() {
    let registry = Registry::start();
    let create_version = |n: u8| create_record_schema("Row", json!({ (format!("field{n}")): "int" }));
    let ids: Vec<_> = (0..60).map(|n| registry.add_avro_schema("t-value", &create_version(n))).collect();
    let iterate_versions = || (0..60_u8).cycle().step_by(7).take(600);
    let records: Vec<_> =
        iterate_versions().map(|n| create_record(frame_with_id(ids[usize::from(n)], &[n * 2]))).collect();
    let expected: Value = iterate_versions().map(|n| json!({ (format!("field{n}")): n })).collect();
    assert_eq!(run_and_get_values(&create_pipeline(AVRO, &format_registry_table(&registry)), &records), expected);
    assert_eq!(registry.get_request_paths().len(), 60);
}

#[test]
fn references_are_fetched_once_including_deleted_subjects() {
    let registry = Registry::start();
    let add_schema = |subject: &str, schema: Value, references: &[(&str, &str)]| {
        registry.add_schema(subject, "AVRO", &schema.to_string(), references)
    };
    add_schema("shop/a", create_record_schema("shop.A", json!({ "n": "int" })), &[]);
    add_schema("b", create_record_schema("shop.B", json!({ "a": "A" })), &[("shop.A", "shop/a")]);
    add_schema("d", create_record_schema("other.D", json!({ "a": "shop.A" })), &[("shop.A", "shop/a")]);
    let references = [("shop.B", "b"), ("other.D", "d")];
    let top = add_schema("top", create_record_schema("Top", json!({ "b": "shop.B", "d": "other.D" })), &references);
    let union = add_schema("union", json!(["shop.B", "other.D"]), &references);
    registry.delete_subject("shop/a");
    let directory = create_pipeline(AVRO, &format_registry_table(&registry));
    let expected = json!([{ "b": { "a": { "n": 1 } }, "d": { "a": { "n": 2 } } }]);
    assert_eq!(run_and_get_values(&directory, &[create_record(frame_with_id(top, &[2, 4]))]), expected);
    let versions = ["b", "d", "shop%2Fa"].map(|subject| format!("/subjects/{subject}/versions/1?deleted=true"));
    assert_eq!(registry.get_request_paths()[1..], versions);
    assert_eq!(
        run_and_get_values(&directory, &[create_record(frame_with_id(union, &[2, 2]))]),
        json!([{ "other.D": { "a": { "n": 1 } } }])
    );
}

#[test]
fn any_type_can_be_top_level_and_top_level_bytes_have_no_length_prefix() {
    let registry = Registry::start();
    let datums: [(&str, &[u8]); 4] = [("bytes", b"hi"), ("bytes", b""), ("string", b"\x04hi"), ("null", b"")];
    let records = datums.map(|(schema_type, datum)| {
        create_record(frame_with_id(registry.add_avro_schema(schema_type, &json!(schema_type)), datum))
    });
    assert_eq!(
        run_and_get_values(&create_pipeline(AVRO, &format_registry_table(&registry)), &records),
        json!(["aGk=", "", "hi", null])
    );
}

#[test]
fn nesting_at_depth_limit_is_decoded_and_deeper_is_poison() {
    let registry = Registry::start();
    let id = registry.add_avro_schema("list", &create_record_schema("Node", json!({ "next": ["null", "Node"] })));
    let records = [248, 249, 100_000]
        .map(|node_count: usize| create_record(frame_with_id(id, &[vec![2; node_count - 1], vec![0]].concat())));
    let directory = create_pipeline(AVRO, &format_registry_table(&registry));
    assert_eq!(
        directory
            .run_with_stdin("run p.toml", format_records(&records))
            .assert_success()
            .stdout
            .matches("next")
            .count(),
        248
    );
    assert_reasons(&directory, &["more than 248 levels"; 2]);
}

#[test]
fn partially_read_value_is_fully_validated_and_emitted() {
    let registry = Registry::start();
    let card = create_record_schema("Card", json!({ "holder": "string", "limit": "int" }));
    let id = registry
        .add_avro_schema("t-value", &create_record_schema("Row", json!({ "note": "string", "card": ["null", card] })));
    let datums: [&[u8]; 4] = [b"\x02a\x02\x02b\x0a", b"\x02c\x02\x02d\x02", b"\x02e\x00", b"\x02\xff\x00"];
    let directory =
        create_pipeline(AVRO, &(format_registry_table(&registry) + "[[step]]\nwhere = { 'value.card.limit' = 5 }"));
    let expected = json!([{ "note": "a", "card": { "holder": "b", "limit": 5 } }]);
    assert_eq!(run_and_get_values(&directory, &datums.map(|datum| create_record(frame_with_id(id, datum)))), expected);
    assert_reasons(&directory, &["not valid UTF-8"]);
}

#[test]
fn undecodable_value_is_dead_lettered_with_original_bytes() {
    let registry = Registry::start();
    let id = registry.add_avro_schema("n", &json!("int"));
    let protobuf_id = registry.add_schema("p", "PROTOBUF", "syntax = 'proto3'; message M {}", &[]);
    let invalid_values = [
        (b"{\xff}".to_vec(), "no Confluent framing: the first byte is 7B"),
        (vec![0, 0, 0xff], "truncated after 3 bytes"),
        (frame_with_id(id, &[0x80]), "the datum is truncated"),
        (frame_with_id(id, &[2, 0xff]), "trailing bytes"),
        (frame_with_id(255, &[2]), "the registry does not have schema 255"),
        (frame_with_id(u32::MAX, &[2]), "the registry does not have schema -1"),
        (frame_with_guid(255, &[2]), "the registry does not have schema 000000ff-"),
        (frame_with_id(protobuf_id, &[0xff]), "is Protobuf, which this decoder does not support"),
    ];
    let records: Vec<_> = invalid_values
        .iter()
        .flat_map(|(bytes, _)| [create_record(bytes), create_record(frame_with_id(id, &[2]))])
        .collect();
    let directory = create_pipeline(AVRO, &format_registry_table(&registry));
    assert_eq!(run_and_get_values(&directory, &records), json!(vec![1; invalid_values.len()]));
    assert_eq!(
        extract_field("value", &directory.read_file("dead-letters")),
        invalid_values.iter().map(|(bytes, _)| encode_binary(bytes)).collect::<Value>()
    );
    assert_reasons(&directory, &invalid_values.map(|(_, reason)| reason));
}

#[test]
fn message_indexes_select_protobuf_type_in_prefix_or_header() {
    let registry = Registry::start();
    let format_message = |n| format!("message M{n} {{ int32 top{n} = 1; message Inner {{ int32 inner{n} = 1; }} }}");
    let schema = format!("syntax = 'proto3'; {}", (0..65).map(format_message).collect::<String>());
    let id = registry.add_schema("t-value", "PROTOBUF", &schema, &[]);
    let indexes: [&[u8]; 6] = [&[0], &[2, 4], &[4, 2, 0], &[2, 0x80, 1], &[2, 0x82, 1], &[1]];
    let mut records = indexes.map(|indexes| create_record(frame_with_id(id, &[indexes, &[8, 7]].concat()))).to_vec();
    let headers = json!([["__value_schema_id", encode_binary(frame_with_guid(id, &[4, 6, 0]))]]);
    records.extend([encode_binary([8, 7]), json!("")].map(|value| json!({ "headers": headers, "value": value })));
    let directory = create_pipeline(PROTOBUF, &format_registry_table(&registry));
    let expected =
        json!([{ "top0": 7 }, { "top2": 7 }, { "inner1": 7 }, { "top64": 7 }, { "inner3": 7 }, { "inner3": 0 }]);
    assert_eq!(run_and_get_values(&directory, &records), expected);
    assert_reasons(&directory, &["no message at the indexes [65]", "no valid message indexes"]);
}

#[test]
fn protobuf_imports_resolve_to_references_or_built_ins() {
    let registry = Registry::start();
    registry.add_schema(
        "money",
        "PROTOBUF",
        "syntax = 'proto3'; package shop; message Money { int64 in_cents = 1; }",
        &[],
    );
    let order = "syntax = 'proto3'; import 'shop/money.proto'; import 'google/type/date.proto';
        message Order { shop.Money total = 1; google.type.Date due = 2; }";
    let id = registry.add_schema("t-value", "PROTOBUF", order, &[("shop/money.proto", "money")]);
    let record = create_record(frame_with_id(id, b"\x00\x0a\x02\x08\x05\x12\x02\x18\x09"));
    let expected = json!([{ "total": { "in_cents": "5" }, "due": { "year": 0, "month": 0, "day": 9 } }]);
    assert_eq!(run_and_get_values(&create_pipeline(PROTOBUF, &format_registry_table(&registry)), &[record]), expected);
}

#[test]
fn json_schema_values_need_no_registry() {
    let records = [
        create_record(frame_with_id(7, br#"{"n":1}"#)),
        create_record(frame_with_guid(7, b"[2]")),
        json!({ "headers": [["__value_schema_id", encode_binary(frame_with_guid(7, &[]))]], "value": "3" }),
        create_record(frame_with_id(7, b"{")),
        create_record(b"{}"),
    ];
    let directory = create_pipeline(JSON_SCHEMA, "");
    assert_eq!(run_and_get_values(&directory, &records), json!([{ "n": 1 }, [2], 3]));
    assert_reasons(&directory, &["the value is not JSON", "the first byte is 7B"]);
}

#[test]
fn decoded_key_supports_paths_including_on_tombstones() {
    let registry = Registry::start();
    let id = registry.add_avro_schema("t-key", &create_record_schema("Key", json!({ "id": "int" })));
    let key_id_headers = json!([["__key_schema_id", encode_binary(frame_with_guid(id, &[]))]]);
    let records = [
        json!({ "key": encode_binary(frame_with_id(id, &[2])), "value": "1" }),
        json!({ "key": encode_binary(frame_with_id(id, &[4])), "value": "2" }),
        json!({ "key": encode_binary([6]), "headers": key_id_headers, "value": null }),
        json!({ "key": null, "value": "4" }),
        json!({ "key": "plain", "value": "5" }),
    ];
    let step = "[[step]]\nwhere = { 'key.id' = { gt = 1 } }";
    let directory = create_pipeline("key_decoder = 'avro-confluent'", &(format_registry_table(&registry) + step));
    let stdout = directory.run_with_stdin("run p.toml", format_records(&records)).assert_success().stdout;
    assert_eq!(
        (extract_field("key", &stdout), extract_field("value", &stdout)),
        (json!([{ "id": 2 }, { "id": 3 }]), json!([2, null]))
    );
    assert_reasons(&directory, &["the key cannot be decoded: no Confluent framing"]);
}
