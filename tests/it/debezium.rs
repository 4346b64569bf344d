//! `unwrap = "debezium"`, without a broker or a database.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::records::build_record_line;
use crate::schemas::create_record_schema;
use crate::support::registry::{Registry, frame_with_id};
use crate::support::*;

const PLACEHOLDER: &str = "__debezium_unavailable_value";

/// Returns the emitted envelopes and the reasons of the dead letters. `settings` is appended to `[source]`.
#[track_caller]
fn run_records(settings: &str, records: &[Value]) -> (Vec<Value>, Vec<String>) {
    let directory = TestDirectory::new(&format!(
        "{FROM_STDIN}format = 'records'\nunwrap = 'debezium'\n{settings}\n{TO_STDOUT}{TO_DEAD_LETTERS}"
    ));
    let input: String = records.iter().cloned().map(build_record_line).collect();
    let envelopes = parse_json_lines(&directory.run_with_stdin("run p.toml", input).assert_success().stdout);
    let dead_letters = parse_json_lines(&directory.read_file("dead-letters"));
    (envelopes, dead_letters.iter().map(|letter| letter["failure"]["reason"].as_str().unwrap().to_owned()).collect())
}

/// Like `run_records`, but returns an array with `field` of each envelope, and asserts that no record is poison.
#[track_caller]
fn run_and_extract(field: &str, settings: &str, records: &[Value]) -> Value {
    let (envelopes, reasons) = run_records(settings, records);
    assert!(reasons.is_empty(), "{reasons:?}");
    envelopes.iter().map(|envelope| envelope[field].clone()).collect()
}

/// A null `key` or `value` is absent from the record.
fn create_record(key: Value, value: Value) -> Value {
    let to_text = |json: Value| (!json.is_null()).then(|| json.to_string());
    json!({ "topic": "shop.public.orders", "key": to_text(key), "value": to_text(value) })
}

fn create_struct_schema(mut fields: Value) -> Value {
    let fields = fields.as_object_mut().unwrap().iter_mut().map(|(name, schema)| {
        schema["field"] = json!(name);
        schema.clone()
    });
    json!({ "type": "struct", "fields": fields.collect::<Value>() })
}

/// An insert in the JSON converter's wrapper, whose row has the single column `c`.
fn create_typed_insert(schema: Value, value: Value) -> Value {
    let schema = create_struct_schema(json!({ "after": create_struct_schema(json!({ "c": schema })) }));
    create_record(Value::Null, json!({ "schema": schema, "payload": { "op": "c", "after": { "c": value } } }))
}

fn create_debezium_type(connect_type: &str, name: &str) -> Value {
    json!({ "type": connect_type, "name": format!("io.debezium.{name}") })
}

fn create_decimal_type(scale: &str) -> Value {
    json!({ "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": { "scale": scale } })
}

#[test]
fn changes_become_rows_and_deletes_become_tombstones() {
    let (key, row) = (json!({ "id": 0 }), json!({ "id": 0, "note": null, "name": "" }));
    let key_schema = create_struct_schema(json!({ "id": { "type": "int32" } }));
    let wrapped_key = json!({ "schema": key_schema, "payload": key });
    let records = [
        create_record(key.clone(), json!({ "op": "r", "after": row })),
        create_record(wrapped_key.clone(), json!({ "payload": { "op": "u", "after": row }, "schema": null })),
        create_record(wrapped_key.clone(), json!({ "op": "d", "before": row, "after": null })),
        create_record(wrapped_key.clone(), Value::Null),
        create_record(wrapped_key, json!({ "schema": null, "payload": null })),
        // Without a key, a delete is keyed by its old row, and a tombstone identifies no row.
        create_record(Value::Null, json!({ "op": "d", "before": row })),
        create_record(Value::Null, Value::Null),
    ];
    assert_eq!(run_and_extract("key", "", &records), json!([key, key, key, key, key, row]));
    assert_eq!(run_and_extract("value", "", &records), json!([row, row, null, null, null, null]));
    let drop_tombstones = "[[step]]\nwhere = { topic = 'shop.public.orders' }\ntombstones = 'drop'";
    assert_eq!(run_and_extract("value", drop_tombstones, &records), json!([row, row]));
}

#[test]
fn headers_have_the_operation_table_and_log_position() {
    let create_change = |source| create_record(json!({ "id": 1 }), json!({ "op": "u", "after": {}, "source": source }));
    let records = [
        create_change(json!({ "db": "shop", "schema": "sales", "table": "a\"b", "lsn": 24023128 })),
        create_change(json!({ "db": "shop", "table": "t", "file": "mysql-bin.000003", "pos": 154 })),
        create_record(json!({ "id": 1 }), Value::Null),
        json!({ "topic": "routed.orders", "key": "1", "value": null }),
    ];
    let expected = json!([
        { "debezium_op": "u", "debezium_database": "shop", "debezium_schema": "sales", "debezium_table": "a\"b",
          "debezium_position": "24023128" },
        { "debezium_op": "u", "debezium_database": "shop", "debezium_schema": "shop", "debezium_table": "t",
          "debezium_position": "mysql-bin.000003:154" },
        { "debezium_op": "d", "debezium_schema": "public", "debezium_table": "orders" },
        { "debezium_op": "d" },
    ]);
    assert_eq!(run_and_extract("headers", "", &records), expected);
    let leading_step = "[[step]]\nwhere = { 'headers.debezium_table' = 't' }";
    assert_eq!(run_and_extract("headers", leading_step, &records), json!([expected[1]]));
}

#[test]
fn other_messages_are_filtered_and_unknown_values_are_poison() {
    let values = [
        json!({ "op": "t", "before": null, "after": null, "source": { "table": "orders" } }),
        json!({ "op": "m", "message": { "prefix": "p", "content": "AA==" } }),
        json!({ "source": { "db": "shop" }, "databaseName": "shop", "ddl": "DROP TABLE t", "tableChanges": [] }),
        json!({ "status": "BEGIN", "id": "571:53195829", "event_count": null }),
        json!({ "ts_ms": 1 }),
        json!({ "id": 1, "ddl": "secret", "status": "END", "ts_ms": 1 }),
        json!([1]),
        json!({ "op": "secret", "after": {} }),
        json!({ "op": "u", "after": null }),
        json!({ "op": "d", "before": null }),
        json!({ "schema": {}, "payload": { "op": "c", "after": {} } }),
    ];
    let (envelopes, reasons) = run_records("", &values.map(|value| create_record(Value::Null, value)));
    assert!(envelopes.is_empty(), "{envelopes:?}");
    let expected = [
        "the value is not a Debezium change event: it has no `op` string",
        "the value is not a Debezium change event: it has no `op` string",
        "`op` in the change event is not one of c, r, u, d, t and m",
        "`after` is missing or is not an object in a change event that is not a delete",
        "the delete event has neither a key nor a `before` row",
        "the value's `schema` is not a Kafka Connect schema: a type has no `type` string",
    ];
    assert_eq!(reasons, expected);
}

#[test]
fn embedded_schema_converts_logical_types() {
    let create_time_type = |name: &str| create_debezium_type("int64", &format!("time.{name}"));
    let create_connect_type =
        |name: &str| json!({ "type": "int64", "name": format!("org.apache.kafka.connect.data.{name}") });
    let create_bits_type =
        |length: &str| json!({ "type": "bytes", "name": "io.debezium.data.Bits", "parameters": { "length": length } });
    let cases = [
        (create_time_type("Date"), json!(19782), json!("2024-02-29")),
        (create_time_type("Date"), json!(0), json!("1970-01-01")),
        (create_time_type("Date"), json!(null), json!(null)),
        (create_time_type("Date"), json!(-2147472692), json!("infinity")),
        (create_time_type("Date"), json!(3000000), json!(3000000)),
        (create_time_type("Time"), json!(120000), json!("00:02:00.000")),
        (create_time_type("MicroTime"), json!(86400000000_i64), json!("24:00:00.000000")),
        (create_time_type("MicroTime"), json!(-3020399000000_i64), json!("-838:59:59.000000")),
        (create_time_type("NanoTime"), json!(1), json!("00:00:00.000000001")),
        (create_time_type("Timestamp"), json!(-1), json!("1969-12-31T23:59:59.999")),
        (create_time_type("MicroTimestamp"), json!(1529507596945104_i64), json!("2018-06-20T15:13:16.945104")),
        (create_time_type("MicroTimestamp"), json!(-9223372036832400000_i64), json!("-infinity")),
        (create_time_type("NanoTimestamp"), json!(1), json!("1970-01-01T00:00:00.000000001")),
        (create_time_type("MicroDuration"), json!(90000000), json!("PT1M30.000000S")),
        (create_time_type("MicroDuration"), json!(9.0e7), json!("PT1M30.000000S")),
        (create_time_type("NanoDuration"), json!(-3600000000001_i64), json!("PT-1H-0.000000001S")),
        (create_time_type("Year"), json!(2024), json!(2024)),
        (create_connect_type("Date"), json!(-1), json!("1969-12-31")),
        (create_connect_type("Time"), json!(0), json!("00:00:00.000")),
        (create_connect_type("Timestamp"), json!(0), json!("1970-01-01T00:00:00.000Z")),
        (create_decimal_type("2"), json!("gA=="), json!("-1.28")),
        (create_decimal_type("2"), json!(1.5), json!(1.5)),
        (create_decimal_type("-2"), json!("DA=="), json!("1200")),
        (
            create_debezium_type("struct", "data.VariableScaleDecimal"),
            json!({ "scale": 3, "value": "AQ==" }),
            json!("0.001"),
        ),
        (create_debezium_type("string", "data.Json"), json!("{\"a\":\n[1, \"b\"]}"), json!({ "a": [1, "b"] })),
        (create_bits_type("10"), json!("BQE="), json!("0100000101")),
        (create_bits_type("2147483647"), json!("BQ=="), json!("101")),
        (json!({ "type": "array", "items": create_time_type("Date") }), json!([1, null]), json!(["1970-01-02", null])),
        (json!({ "type": "map", "values": create_time_type("Date") }), json!({ "a": 1 }), json!({ "a": "1970-01-02" })),
    ];
    let (records, expected): (Vec<_>, Vec<_>) = cases
        .into_iter()
        .map(|(schema, value, expected)| (create_typed_insert(schema, value), json!({ "c": expected })))
        .unzip();
    assert_eq!(run_and_extract("value", "", &records), json!(expected));
}

#[test]
fn value_that_contradicts_its_logical_type_is_poison() {
    let dates = json!({ "type": "map", "values": create_debezium_type("int32", "time.Date") });
    let records = [
        create_typed_insert(create_debezium_type("string", "data.Json"), json!("1,\"secret\":2")),
        create_typed_insert(dates, json!({ "secret": 1.5 })),
        create_typed_insert(create_decimal_type("2"), json!("secret!")),
    ];
    let expected = [
        "value.c must contain valid JSON, as its schema specifies",
        "value.c[*] must be a 64-bit integer, as its schema specifies",
        "value.c must be a decimal of 1 to 4,096 bytes in base64",
    ];
    assert_eq!(run_records("", &records).1, expected);
}

#[test]
fn unavailable_columns_are_omitted() {
    let hstore = json!({ PLACEHOLDER: PLACEHOLDER });
    let kept =
        json!({ "prefixed": format!("x{PLACEHOLDER}"), "pair": [PLACEHOLDER, "a"], "short": [95, 95], "empty": [] });
    let mut after = json!({
        "text": PLACEHOLDER, "bytes": BASE64_STANDARD.encode(PLACEHOLDER), "texts": [PLACEHOLDER],
        "integers": PLACEHOLDER.as_bytes(), "uuids": ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"],
        "map": hstore, "hstore": hstore.to_string(),
    });
    after.as_object_mut().unwrap().extend(kept.as_object().unwrap().clone());
    let decimals: Value = PLACEHOLDER.bytes().map(|byte| BASE64_STANDARD.encode([byte])).collect();
    let records = [
        create_record(Value::Null, json!({ "op": "u", "after": after })),
        create_typed_insert(create_debezium_type("string", "data.Json"), json!(PLACEHOLDER)),
        create_typed_insert(json!({ "type": "array", "items": create_decimal_type("0") }), decimals),
    ];
    assert_eq!(run_and_extract("value", "", &records), json!([kept, {}, {}]));
}

#[test]
fn avro_keys_and_rows_are_converted_only_with_unwrap() {
    let registry = Registry::start();
    let date = json!({ "type": "int", "connect.name": "io.debezium.time.Date" });
    let decimal_name = "io.debezium.data.VariableScaleDecimal";
    let decimal = create_record_schema(decimal_name, json!({ "scale": "int", "value": "bytes" }));
    let row = create_record_schema("Value", json!({ "day": date, "price": decimal, "tax": ["null", decimal_name] }));
    let envelope = json!({ "before": ["null", row], "after": ["null", "Value"], "op": "string" });
    let key_id = registry.add_avro_schema("key", &create_record_schema("Key", json!({ "day": date })));
    let value_id = registry.add_avro_schema("value", &create_record_schema("Envelope", envelope));
    let encode_framed = |id, datum: &[u8]| json!({ "base64": BASE64_STANDARD.encode(frame_with_id(id, datum)) });
    // An insert of day 1 with the decimals `unscaled_price` / 10 and 7 / 100.
    let create_insert = |topic: &str, unscaled_price: u8| {
        let value = encode_framed(value_id, &[0, 2, 2, 2, 2, unscaled_price, 2, 4, 2, 7, 2, b'c']);
        json!({ "topic": topic, "key": encode_framed(key_id, &[2]), "value": value })
    };
    let settings = format!(
        "decoder = 'avro-confluent'\n[source.topic.raw]\nunwrap = 'none'\n[schema_registry]\nurl = '{}'\n",
        registry.get_url()
    );

    let filtered = format!("{settings}[[step]]\nwhere = {{ 'value.price' = 5, 'key.day' = '1970-01-02' }}");
    let records = [create_insert("t", 50), create_insert("t", 51)];
    let expected = json!([{ "day": "1970-01-02", "price": "5.0", "tax": "0.07" }]);
    assert_eq!(run_and_extract("value", &filtered, &records), expected);

    let values = run_and_extract("value", &settings, &[create_insert("raw", 50)]);
    assert_eq!(values[0]["after"]["day"], 1);
}

#[test]
fn check_rejects_unwrap_with_an_unsupported_decoder() {
    TestDirectory::new(&format!("{FROM_STDIN}decoder = 'raw'\nunwrap = 'debezium'\n{TO_STDOUT}"))
        .run_command("check p.toml")
        .assert_exit_code(2)
        .assert_stderr_contains("requires a JSON or Avro decoder");
}

#[test]
fn postgres_example_passes_its_test_cases() {
    let mut command = TestDirectory::new("").create_command("test");
    command.current_dir(get_repository_path("config")).arg("debezium-postgres.toml");
    Process::start(command).wait().assert_success();
}

#[test]
fn steps_neither_clear_an_unavailable_column_nor_reveal_a_removed_one() {
    let update = r#"{"op":"u","source":{},"after":{"id":1,"bio":"__debezium_unavailable_value","nick":null}}"#;
    let delete = r#"{"op":"d","source":{},"before":{"id":1,"bio":"hush"}}"#;
    for (step, expected) in [
        (
            "select = { id = 'value.id', a = { b = '{value.bio}!' }, c = 'value.bio', n = 'value.nick' }",
            r#"{"id":1,"n":null}"#,
        ),
        ("set = { 'value.c' = 'value.bio', 'value.n' = 'value.nick' }", r#"{"id":1,"nick":null,"n":null}"#),
    ] {
        let pipeline = format!(
            "envelope = 'value-only'\n{FROM_STDIN}unwrap = 'debezium'\n[[step]]\n{step}\n{TO_STDOUT}{TO_DEAD_LETTERS}"
        );
        let output = TestDirectory::new(&pipeline).run_with_stdin("run p.toml", format!("{update}\n{delete}\n"));
        let output = output.assert_success().assert_stderr_contains("the delete event has no key");
        assert_eq!(output.get_stdout_lines(), [expected]);
    }
}

#[test]
fn field_that_mixes_unavailable_and_changed_columns_is_poison() {
    let update = r#"{"op":"u","source":{},"after":{"title":"new","body":"__debezium_unavailable_value"}}"#;
    for step in [
        "select.doc = { t = 'value.title', b = 'value.body' }",
        "set = { 'value.copy' = 'value' }",
        "select = 'value.body'",
    ] {
        let pipeline = format!("{FROM_STDIN}unwrap = 'debezium'\n[[step]]\n{step}\n{TO_STDOUT}{TO_DEAD_LETTERS}");
        let output = TestDirectory::new(&pipeline).run_with_stdin("run p.toml", update).assert_success();
        assert_eq!(output.assert_stderr_contains("needs a column that is unavailable").stdout, "");
    }
}
