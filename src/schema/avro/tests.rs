mod oracle;

use serde_json::{Value, json};

use super::*;
use crate::json::parse_path;
use crate::schema::TOO_LARGE;

const LIST: &str = r#"{"type":"record","name":"L","fields":[{"name":"next","type":["null","L"]}]}"#;

fn parse_schema(schema: &Value) -> Schema {
    Schema::parse(&schema.to_string(), &[]).unwrap()
}

fn build_record_type(name: &str, fields: &[(&str, Value)]) -> Value {
    let fields: Vec<_> = fields.iter().map(|(name, kind)| json!({"name": name, "type": kind})).collect();
    json!({"type": "record", "name": name, "fields": fields})
}

fn build_logical_type(base: &str, name: &str) -> Value {
    json!({"type": base, "logicalType": name})
}

fn build_decimal_type(precision: usize, scale: usize) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
}

fn parse_hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    (0..digits.len()).step_by(2).map(|index| u8::from_str_radix(&digits[index..index + 2], 16).unwrap()).collect()
}

fn encode_long(number: i64) -> Vec<u8> {
    let mut out = Vec::new();
    wire::write_long(&mut out, number);
    out
}

/// Also asserts that existing buffer contents are preserved, and that a failure appends nothing.
fn read_datum(reader: &Reader, datum: &[u8], limit: usize) -> Result<String, String> {
    let mut out = b"#".to_vec();
    let result = reader.to_json(datum, &mut out, limit);
    assert!(out[0] == b'#' && (result.is_ok() || out.len() == 1));
    result.map(|()| String::from_utf8(out.split_off(1)).unwrap())
}

fn decode_datum(schema: &Schema, datum: &[u8]) -> Result<String, String> {
    read_datum(&schema.create_reader(&FieldMask::All), datum, usize::MAX)
}

fn encode_json(schema: &Schema, text: &str) -> Result<Vec<u8>, String> {
    let mut out = b"#".to_vec();
    let result = schema.encode_json(text.as_bytes(), &mut out);
    assert!(out[0] == b'#' && (result.is_ok() || out.len() == 1));
    result.map(|()| out.split_off(1)).map_err(|error| format!("value{} {}", error.format_path(), error.reason()))
}

#[track_caller]
fn assert_round_trip(schema: &Schema, datum: &[u8], text: &str) {
    assert_eq!(decode_datum(schema, datum).unwrap(), text);
    assert_eq!(encode_json(schema, text).unwrap(), datum);
}

/// Wraps `kind` in a record, so that the value is tested both decoded and skipped.
#[track_caller]
fn assert_decode_error(kind: Value, datum: &[u8], expected_error: &str) {
    let schema = parse_schema(&build_record_type("Outer", &[("a", kind)]));
    let error = decode_datum(&schema, datum).unwrap_err();
    assert!(error.contains(expected_error), "{error}");
    assert_eq!(read_datum(&schema.create_reader(&FieldMask::EMPTY), datum, usize::MAX), Err(error));
}

#[test]
fn times_decode_to_text_in_range_and_numbers_out_of_range() {
    for (base, name, number, text) in [
        ("long", "timestamp-millis", -1, r#""1969-12-31T23:59:59.999Z""#),
        ("long", "timestamp-millis", 1, r#""1970-01-01T00:00:00.001Z""#),
        ("long", "timestamp-millis", 253402300799999, r#""9999-12-31T23:59:59.999Z""#),
        ("long", "timestamp-millis", 253402300800000, "253402300800000"),
        ("long", "timestamp-millis", i64::MAX, "9223372036854775807"),
        ("long", "timestamp-micros", i64::MIN, "-9223372036854775808"),
        ("long", "timestamp-nanos", i64::MAX, r#""2262-04-11T23:47:16.854775807Z""#),
        ("long", "local-timestamp-micros", 0, r#""1970-01-01T00:00:00.000000""#),
        ("int", "date", -719528, r#""0000-01-01""#),
        ("int", "date", -719529, "-719529"),
        ("int", "time-millis", 86399999, r#""23:59:59.999""#),
        ("int", "time-millis", 86400000, "86400000"),
        ("long", "time-micros", -1, "-1"),
    ] {
        assert_round_trip(&parse_schema(&build_logical_type(base, name)), &encode_long(number), text);
    }
}

#[test]
fn decimals_are_exact() {
    let small = parse_schema(&build_decimal_type(4, 2));
    for (datum, text) in [("02 80", "-1.28"), ("04 00 80", "1.28"), ("02 FF", "-0.01"), ("02 00", "0.00")] {
        assert_round_trip(&small, &parse_hex(datum), &format!("\"{text}\""));
    }
    let nines = format!("\"{}\"", "9".repeat(38));
    assert_round_trip(
        &parse_schema(&build_decimal_type(38, 0)),
        &parse_hex("20 4B3B4CA85A86C47A 098A223FFFFFFFFF"),
        &nines,
    );
    let (huge, text) = (parse_schema(&build_decimal_type(2_000_000_000, 3)), format!("\"-{}.125\"", "7".repeat(9000)));
    assert_eq!(decode_datum(&huge, &encode_json(&huge, &text).unwrap()).unwrap(), text);
    assert!(encode_json(&huge, "1e9990").is_err() && encode_json(&huge, "1e1999999999").is_err());
}

#[test]
fn uuids_follow_their_base_type() {
    let text = "fe7bc30b-4ce8-4c5e-b67c-2234a2d38e66";
    let fixed = parse_schema(&json!({"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"}));
    assert_round_trip(&fixed, &parse_hex(&text.replace('-', "")), &format!("\"{text}\""));
    let string = parse_schema(&build_logical_type("string", "uuid"));
    assert_round_trip(&string, format!("\x48{text}").as_bytes(), &format!("\"{text}\""));
    assert_round_trip(&string, &[0], r#""""#);
}

#[test]
fn each_type_has_one_json_representation_at_every_depth() {
    let record_union = json!([build_record_type("shop.A", &[]), build_record_type("shop.B", &[("n", json!("int"))])]);
    let too_small = json!({"type": "fixed", "name": "F", "size": 1, "logicalType": "decimal", "precision": 3});
    for (kind, datum, text) in [
        (json!(["null", build_logical_type("long", "timestamp-micros")]), "02 01", r#""1969-12-31T23:59:59.999999Z""#),
        (
            json!({"type": "array", "items": build_logical_type("int", "date")}),
            "04 00 02 00",
            r#"["1970-01-01","1970-01-02"]"#,
        ),
        (build_decimal_type(2, 3), "02 80", r#""gA==""#),
        (too_small, "80", r#""gA==""#),
        (build_logical_type("long", "date"), "02", "1"),
        (build_logical_type("int", "unheard-of"), "02", "1"),
        (json!(["null", "string"]), "02 02 61", r#""a""#),
        (json!(["null", "string"]), "00", "null"),
        (json!(["string", "null"]), "00 02 61", r#""a""#),
        (json!(["string", "null"]), "02", "null"),
        (json!(["null", "int", "string"]), "00", "null"),
        (json!(["null", "int", "string"]), "02 02", r#"{"int":1}"#),
        (json!(["null", "int", "string"]), "04 02 61", r#"{"string":"a"}"#),
        (record_union.clone(), "00", r#"{"shop.A":{}}"#),
        (record_union, "02 02", r#"{"shop.B":{"n":1}}"#),
        (json!("bytes"), "04 68 69", r#""aGk=""#),
        (json!("string"), "04 68 69", r#""hi""#),
        (json!("null"), "", "null"),
        (json!("double"), "00 00 00 00 00 00 F8 7F", r#""NaN""#),
        (json!("float"), "00 00 80 7F", r#""Infinity""#),
        (json!("float"), "00 00 80 FF", r#""-Infinity""#),
        (json!("float"), "CD CC 8C 3F", "1.1"),
        (json!({"type": "map", "values": "int"}), "04 02 62 02 02 61 04 00", r#"{"b":1,"a":2}"#),
        (json!({"type": {"type": ["null", "int"]}}), "02 02", "1"),
        (json!({"type": "error", "name": "E", "fields": [{"name": "a\"", "type": "int"}]}), "02", r#"{"a\"":1}"#),
    ] {
        assert_round_trip(&parse_schema(&kind), &parse_hex(datum), text);
    }
    assert!(parse_schema(&json!("bytes")).is_bytes() && parse_schema(&json!({"type": "bytes"})).is_bytes());
    assert!(!parse_schema(&json!("string")).is_bytes() && !parse_schema(&build_decimal_type(4, 2)).is_bytes());
}

#[test]
fn decodes_multiple_and_size_prefixed_blocks() {
    let array = parse_schema(&json!({"type": "array", "items": "int"}));
    assert_eq!(decode_datum(&array, &parse_hex("03 04 02 04 02 06 00")).unwrap(), "[1,2,3]");
    assert_round_trip(&array, &[encode_long(100), vec![0; 101]].concat(), &Value::from(vec![0_u8; 100]).to_string());
}

#[test]
fn references_resolve_by_full_and_short_name() {
    let a = build_record_type("shop.A", &[("n", json!("int"))]).to_string();
    let b = build_record_type("shop.B", &[("a", json!("A"))]).to_string();
    let d = build_record_type("other.D", &[("a", json!({"type": "shop.A"}))]).to_string();
    let top = build_record_type("Top", &[("b", json!("shop.B")), ("d", json!("other.D"))]).to_string();
    let parse_with_references =
        |text: &str| Schema::parse(text, &[a.as_str(), b.as_str(), a.as_str(), d.as_str()]).unwrap();
    assert_round_trip(&parse_with_references(&top), &[2, 4], r#"{"b":{"a":{"n":1}},"d":{"a":{"n":2}}}"#);
    assert_round_trip(&parse_with_references(r#"["shop.B","other.D"]"#), &[2, 2], r#"{"other.D":{"a":{"n":1}}}"#);
    assert_round_trip(&parse_with_references(r#""shop.A""#), &[2], r#"{"n":1}"#);
}

#[test]
fn names_and_defaults_are_not_checked() {
    let fields = json!([
        {"name": "a-b", "type": ["null", "int"], "default": "null"},
        {"name": "c", "type": "double", "default": "NaN"},
        {"name": "d", "type": build_decimal_type(4, 2), "default": 1.28},
    ]);
    let schema =
        parse_schema(&json!({"type": "record", "name": "Value", "namespace": "my-db.public.t", "fields": fields}));
    assert_eq!(
        decode_datum(&schema, &encode_json(&schema, "{}").unwrap()).unwrap(),
        r#"{"a-b":null,"c":"NaN","d":"1.28"}"#
    );
}

#[test]
fn invalid_schemas_report_cause() {
    let short_uses = (0..300).map(|n| json!({"type": "fixed", "name": format!("F{n}"), "size": 1})).collect::<Value>();
    for (text, expected_error) in [
        ("{".to_owned(), "is not valid JSON"),
        ("[".repeat(100_000), "recursion limit"),
        ("7".to_owned(), "a type must be"),
        (build_record_type("a.R", &[("x", json!("S"))]).to_string(), r#""a.S" is not defined"#),
        (build_record_type("R", &[("x", json!("int")), ("x", json!("int"))]).to_string(), r#""x" twice"#),
        (r#"["null",["int"]]"#.to_owned(), "another union"),
        (r#"["int","int"]"#.to_owned(), r#""int" twice"#),
        (r#"{"type":"fixed","name":"F","size":-1}"#.to_owned(), "size"),
        (build_record_type(&format!("{}.R", "n".repeat(1 << 16)), &[("x", short_uses)]).to_string(), "exceed 16 MiB"),
    ] {
        let error = Schema::parse(&text, &[]).map(drop).unwrap_err();
        assert!(error.contains(expected_error), "{expected_error}");
    }
}

#[test]
fn recursion_ends_at_the_depth_limit() {
    let schema = Schema::parse(LIST, &[]).unwrap();
    let build_datum = |node_count: usize| [vec![2_u8; node_count - 1], vec![0]].concat();
    let build_text = |node_count: usize| format!("{}null{}", r#"{"next":"#.repeat(node_count), "}".repeat(node_count));
    for node_count in [11, 50, MAX_DEPTH] {
        assert_round_trip(&schema, &build_datum(node_count), &build_text(node_count));
    }
    assert!(decode_datum(&schema, &build_datum(MAX_DEPTH + 1)).unwrap_err().contains("levels of nesting"));
    assert!(encode_json(&schema, &build_text(MAX_DEPTH + 1)).unwrap_err().ends_with("levels deep"));
    assert_decode_error(serde_json::from_str(LIST).unwrap(), &build_datum(100_000), "levels of nesting");
    assert_decode_error(build_record_type("Endless", &[("a", json!("Endless"))]), &[], "levels of nesting");

    let mut field_mask = FieldMask::EMPTY;
    field_mask.add(&parse_path("next.next.other").unwrap());
    assert_eq!(
        read_datum(&schema.create_reader(&field_mask), &build_datum(50), 100).unwrap(),
        r#"{"next":{"next":{}}}"#
    );
}

#[test]
fn invalid_datums_fail_whether_decoded_or_skipped() {
    let build_null_array = || json!({"type": "array", "items": "null"});
    assert_decode_error(json!("boolean"), &[2], "neither 0 nor 1");
    assert_decode_error(json!("int"), &encode_long(1 << 31), "too large");
    assert_decode_error(json!("long"), &parse_hex("FF FF FF FF FF FF FF FF FF 02"), "too large");
    assert_decode_error(json!("long"), &[0x80], "is truncated");
    assert_decode_error(json!("long"), &[0, 0], "trailing bytes after the datum, at byte 1");
    assert_decode_error(json!("string"), &[2, 0xFF], "UTF-8");
    assert_decode_error(json!("string"), &[1], "negative");
    assert_decode_error(json!("bytes"), &encode_long(i64::MAX), "is truncated");
    assert_decode_error(json!({"type": "map", "values": "null"}), &[2, 2, 0xFF, 0], "UTF-8");
    assert_decode_error(json!({"type": "enum", "name": "E", "symbols": ["A"]}), &[2], "symbol index is out of range");
    assert_decode_error(json!(["null", "int"]), &[4], "branch index is out of range");
    assert_decode_error(json!(["long", "int"]), &[1], "branch index is out of range");
    assert_decode_error(build_decimal_type(4, 2), &[encode_long(4097), vec![1; 4097]].concat(), "more than 4096 bytes");
    assert_decode_error(build_null_array(), &encode_long(i64::MAX), "too many values");
    assert_decode_error(build_null_array(), &[encode_long(i64::MIN), vec![0, 0]].concat(), "too many values");
}

#[test]
fn exponentially_expanding_schema_exceeds_limits() {
    let leaf = json!({"type": "record", "name": "R0", "fields": [
        {"name": "n", "type": "null", "default": "x".repeat(1 << 20)},
    ]});
    let doubling = (1..30).fold(leaf, |inner, level| {
        json!({"type": "record", "name": format!("R{level}"), "fields": [
            {"name": "a", "type": inner, "default": {}},
            {"name": "b", "type": format!("R{}", level - 1), "default": {}},
        ]})
    });
    assert!(encode_json(&parse_schema(&doubling), "{}").unwrap_err().ends_with("of defaults and padding"));
    assert_decode_error(doubling, &[], "too many values");
}

#[test]
fn output_stops_at_the_limit() {
    let reader = parse_schema(&json!({"type": "array", "items": "null"})).create_reader(&FieldMask::All);
    assert_eq!(read_datum(&reader, &[4, 0], 11).unwrap(), "[null,null]");
    assert_eq!(read_datum(&reader, &[4, 0], 10).unwrap_err(), TOO_LARGE);
    assert_eq!(read_datum(&reader, &encode_long(900_000), 100).unwrap_err(), TOO_LARGE);
}

#[test]
fn encoder_accepts_any_lossless_representation() {
    let build_timestamp_type = || build_logical_type("long", "timestamp-millis");
    for (kind, valid_texts, datum, invalid_texts) in [
        (json!("int"), "1000 1000.0 1e3 0.1E+4 10000e-1", "D0 0F", r#"1.5 2147483648 1e99 "1" null true [] {}"#),
        (json!("long"), "0 -0 0.0 0e99", "00", "9223372036854775808 1e-1"),
        (json!("float"), "1 1.0", "00 00 80 3F", r#"1e39 "1" "nan""#),
        (
            build_decimal_type(4, 2),
            r#"1.5 "1.5" "+1.500" 15e-1"#,
            "04 00 96",
            r#"1.505 100 "" "." "1x" "1.2.3" "1e" true"#,
        ),
        (json!("bytes"), r#""aGk=" "aGk""#, "04 68 69", r#""a" "!!!!" 1"#),
        (json!({"type": "fixed", "name": "F", "size": 2}), r#""aGk=""#, "68 69", r#""aA==""#),
        (
            build_timestamp_type(),
            r#"1000 "1970-01-01T00:00:01Z" "1970-01-01T02:00:01.000000+02:00""#,
            "D0 0F",
            r#""1970-01-01""#,
        ),
        (build_timestamp_type(), "0", "00", r#""1970-01-01T00:00:01" "1970-01-01T00:00:00.0001Z""#),
        (
            build_logical_type("long", "local-timestamp-millis"),
            r#""1970-01-01T00:00:01""#,
            "D0 0F",
            r#""1970-01-01T00:00:01Z""#,
        ),
        (build_logical_type("int", "date"), r#"1 "1970-01-02""#, "02", r#""1970-01-02T10:00:00" "1970-02-30" 1e10"#),
        (
            build_logical_type("int", "time-millis"),
            r#"1000 "00:00:01""#,
            "D0 0F",
            r#""00:00:01+02:00" "1970-01-01T00:00:01""#,
        ),
        (json!(["int", "long"]), r#"1 {"int":1} {"int":"x","int":1}"#, "00 02", r#"1.5 null {} {"int":1,"long":1}"#),
        (json!({"type": "map", "values": "int"}), r#"{"a":"x","a":1}"#, "02 02 61 02 00", r#"{"a":1,"a":"x"}"#),
    ] {
        let schema = parse_schema(&kind);
        for text in valid_texts.split(' ') {
            assert_eq!(encode_json(&schema, text), Ok(parse_hex(datum)), "{text}");
        }
        for text in invalid_texts.split(' ') {
            assert!(encode_json(&schema, text).is_err(), "{text}");
        }
    }
}

#[test]
fn missing_fields_use_defaults() {
    let inner_type = build_record_type("I", &[("day", build_logical_type("int", "date"))]);
    let schema = parse_schema(&json!({"type": "record", "name": "R", "fields": [
        {"name": "optional", "type": ["int", "null"]},
        {"name": "bytes", "type": "bytes", "default": "\u{ff}"},
        {"name": "price", "type": build_decimal_type(4, 2), "default": "\u{80}"},
        {"name": "union", "type": ["int", "string"], "default": "a"},
        {"name": "inner", "type": inner_type, "default": {"day": 1}},
    ]}));
    assert_eq!(
        decode_datum(&schema, &encode_json(&schema, "{}").unwrap()).unwrap(),
        r#"{"optional":null,"bytes":"/w==","price":"-1.28","union":{"string":"a"},"inner":{"day":"1970-01-02"}}"#
    );
}

#[test]
fn accepts_any_member_order_and_reports_error_paths() {
    let items =
        json!({"type": "array", "items": build_record_type("Item", &[("qty", json!("int")), ("n", json!("int"))])});
    let tags = json!(["null", {"type": "map", "values": ["int", build_record_type("shop.A", &[])]}]);
    let schema = parse_schema(&build_record_type("Order", &[("items", items), ("tags", tags)]));
    let shuffled = r#" { "items" : 1, "tags" : null, "items" : [ {"n":9,"\u0071ty":1,"n":2} ] } "#;
    assert_eq!(encode_json(&schema, shuffled).unwrap(), parse_hex("02 02 04 00 00"));
    for (text, error) in [
        ("[]", "value must be an object"),
        ("{}", "value.items is missing, and has no default"),
        (r#"{"items":[{"qty":1,"n":1},{"qty":"x"}]}"#, "value.items[1].qty must be an integer in the range of an int"),
        (r#"{"items":[],"extra":1}"#, "value.extra is not a field in the schema"),
        (r#"{"ann@example.com":1}"#, "value[*] is not a field in the schema"),
        (r#"{"items":[],"tags":{"secret":{"shop.A":1}}}"#, r#"value.tags[*]["shop.A"] must be an object"#),
    ] {
        assert_eq!(encode_json(&schema, text).unwrap_err(), error);
    }
}
