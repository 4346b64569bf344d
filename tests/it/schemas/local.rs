//! Values and keys with no framing, and a schema from a file.

use super::*;

const SHOP: &str = "syntax = 'proto3'; package shop; import 'money.proto';
    message Key { int32 id = 1; }
    message Order { Money total = 1; }";

fn create_pipeline_with_protos(source: &str) -> TestDirectory {
    let directory = create_pipeline(source, "");
    directory.write_file("shop.proto", SHOP);
    directory.write_file("money.proto", "syntax = 'proto3'; package shop; message Money { sint32 cents = 1; }");
    directory
}

#[test]
fn avro_key_and_value_use_separate_files_and_bytes_keep_length_prefix() {
    let source = "decoder = 'avro'\nschema = 'value.avsc'\nkey_decoder = 'avro'\nkey_schema = 'key.avsc'";
    let directory = create_pipeline(source, "");
    directory
        .write_file("value.avsc", create_record_schema("Row", json!({ "n": "int" })).to_string())
        .write_file("key.avsc", r#""bytes""#);
    let records = [json!({ "key": "\u{4}hi", "value": encode_binary([2]) }), create_record(frame_with_id(1, &[2]))];
    let stdout = directory.run_with_stdin("run p.toml", format_records(&records)).assert_success().stdout;
    assert_eq!(
        (extract_field("key", &stdout), extract_field("value", &stdout)),
        (json!(["aGk="]), json!([{ "n": 1 }]))
    );
    assert_reasons(&directory, &["trailing bytes"]);
}

#[test]
fn protobuf_message_is_selected_by_name_and_empty_message_is_not_a_tombstone() {
    let directory = create_pipeline_with_protos(
        "decoder = 'protobuf'\nschema = 'shop.proto'\nmessage = 'shop.Order'\n\
         key_decoder = 'protobuf'\nkey_schema = 'shop.proto'\nkey_message = 'Key'",
    );
    let order = json!({ "key": encode_binary([8, 7]), "value": encode_binary([10, 2, 8, 1]) });
    let stdout = directory
        .run_with_stdin(
            "run p.toml",
            format_records(&[order, create_record(b""), json!({ "value": null }), create_record([10, 9])]),
        )
        .assert_success()
        .stdout;
    assert_eq!(extract_field("key", &stdout), json!([{ "id": 7 }, null, null]));
    assert_eq!(extract_field("value", &stdout), json!([{ "total": { "cents": -1 } }, {}, null]));
    assert_reasons(&directory, &["the value cannot be decoded"]);
}

#[test]
fn check_lists_messages_if_file_has_several_and_none_is_selected() {
    create_pipeline_with_protos("decoder = 'protobuf'\nschema = 'shop.proto'")
        .run_command("check p.toml")
        .assert_exit_code(2)
        .assert_stderr_contains("shop.Key, shop.Order");
}

#[test]
fn each_topic_can_have_its_own_schema() {
    let directory = create_pipeline_with_protos("[source.topic.prices]\ndecoder = 'protobuf'\nschema = 'money.proto'");
    let records = [json!({ "topic": "prices", "value": encode_binary([8, 2]) }), json!({ "value": "[]" })];
    assert_eq!(run_and_get_values(&directory, &records), json!([{ "cents": 1 }, []]));
}
