//! Conditions on fields whose types come from a schema.

use super::*;

const PROTO: &str = "syntax = 'proto3'; message Order { int64 amount = 1; string code = 2; State state = 3; } \
                     enum State { NEW = 0; PAID = 1; }";

fn create_protobuf_pipeline(condition: &str) -> TestDirectory {
    let directory =
        create_pipeline("decoder = 'protobuf'\nschema = 'a.proto'", &format!("[[step]]\nwhere = {{ {condition} }}"));
    directory.write_file("a.proto", PROTO);
    directory
}

#[test]
fn protobuf_int64_compares_as_a_number() {
    let record = create_record(b"\x08\x88\x27\x12\x0207");
    for (condition, expected) in [
        ("value.amount = { gt = 1000 }", 1),
        ("value.amount = { gt = '${MIN:-10000}' }", 0),
        ("value.amount = 5000", 1),
        ("value.amount = { in = [1, 5e3] }", 1),
        ("value.amount = { not = 5000 }", 0),
        ("value.code = '7'", 0),
        ("value.state = 'NEW'", 1),
    ] {
        let directory = create_protobuf_pipeline(condition);
        directory.run_command("check p.toml").assert_success();
        assert_eq!(
            run_and_get_values(&directory, std::slice::from_ref(&record)).as_array().unwrap().len(),
            expected,
            "{condition}"
        );
    }
}

#[test]
fn avro_decimal_compares_as_a_number_in_values_and_keys() {
    let registry = Registry::start();
    for (precision, scale) in [(json!(6), json!(2)), (json!("6"), json!("2")), (json!(6.0), json!(2.0))] {
        let decimal = json!({ "type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale });
        let bytes = encode_binary(frame_with_id(
            registry.add_avro_schema("s", &create_record_schema("R", json!({ "price": decimal }))),
            b"\x04\x10\x68",
        ));
        let condition = "where = { value.price = { gt = 0, in = [42] }, key.price = '42.0' }";
        let directory = create_pipeline(
            &format!("{AVRO}key_{AVRO}"),
            &format!("{}[[step]]\n{condition}", format_registry_table(&registry)),
        );
        assert_eq!(
            run_and_get_values(&directory, &[json!({ "key": bytes, "value": bytes })]),
            json!([{ "price": "42.00" }])
        );
    }
}

#[test]
fn check_reports_unsatisfiable_condition() {
    for (condition, reason) in [
        ("value.amuont = { gt = 1 }", "`value.amuont` can never hold: the schema has no such field"),
        ("value.amount = 'many'", "types it as a number"),
        ("value.code = 7", "types it as a string"),
        ("value.state = 'paid'", "an enum of NEW, PAID"),
    ] {
        create_protobuf_pipeline(condition)
            .run_command("check p.toml")
            .assert_exit_code(2)
            .assert_stderr_contains(reason);
    }
    let directory = create_pipeline("decoder = 'avro'\nschema = 'a.avsc'", "[[step]]\nwhere = { value.paid = 'true' }");
    let schema = create_record_schema("R", json!({ "paid": ["null", "boolean"] }));
    directory
        .write_file("a.avsc", format!("// licence\n/* header */ {schema}"))
        .run_command("check p.toml")
        .assert_exit_code(2)
        .assert_stderr_contains("a boolean");
}
