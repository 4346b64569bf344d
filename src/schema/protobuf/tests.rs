use std::sync::LazyLock;

use base64::Engine;
use fastrand::Rng;
use proptest::prelude::{any, proptest};
use prost::Message;
use prost::encoding::encode_varint;
use prost_reflect::prost_types::{FileDescriptorProto, FileDescriptorSet};
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, SerializeOptions};
use serde_json::Value;

use super::{MAX_DEPTH, Reader, Schema, Selector};
use crate::json::{self, FieldMask};
use crate::schema::TOO_LARGE;

const PROTO3: &str = "syntax = 'proto3'; package t;
    import 'google/protobuf/any.proto'; import 'google/protobuf/duration.proto'; import 'google/protobuf/empty.proto';
    import 'google/protobuf/field_mask.proto'; import 'google/protobuf/struct.proto';
    import 'google/protobuf/timestamp.proto'; import 'google/protobuf/wrappers.proto';
    enum Color { NONE = 0; RED = 1; FAR = 1000; BELOW = -1; }
    message All {
        int32 small = 1; int64 big = 2; string some_text = 3; bytes data = 4; double real = 5; Color color = 6;
        All child = 7; repeated int32 numbers = 8; repeated All children = 9; map<string, int32> counts = 10;
        oneof choice { int32 one = 11; All other = 13; } optional int32 maybe = 12; map<int32, All> by_id = 14;
        float single = 15; uint32 u32 = 16; uint64 u64 = 17; sint32 s32 = 18; sint64 s64 = 19; fixed32 f32 = 20;
        fixed64 f64 = 21; sfixed32 sf32 = 22; sfixed64 sf64 = 23; bool flag = 24; repeated string texts = 25;
        repeated double reals = 26; repeated Color colors = 27; map<bool, bytes> by_flag = 28;
        map<sint64, Color> by_big = 29; google.protobuf.Timestamp time = 30; google.protobuf.Duration span = 31;
        google.protobuf.Int64Value wrapped = 32; google.protobuf.Struct object = 33; google.protobuf.Value value = 34;
        google.protobuf.FieldMask mask = 35; google.protobuf.Empty empty = 36; google.protobuf.Any any = 37;
        repeated google.protobuf.StringValue names = 38; int32 far = 100000;
    }";

const PROTO2: &str = "syntax = 'proto2'; package t;
    message Old {
        required int32 id = 1; optional string name = 2 [default = 'x'];
        repeated group Line = 3 { optional int32 count = 1; optional Old old = 2; }
        optional group Head = 4 { optional bool flag = 1; repeated sint32 marks = 2; }
        extensions 100 to 199;
    }
    extend Old { optional int32 extra = 100; }";

const NESTED: &str = "syntax = 'proto3'; package p;
    message B { map<string, int32> m = 1; message C {} enum E { Z = 0; } message A { message C {} } } message A {}";

static ALL: LazyLock<Schema> = LazyLock::new(|| Schema::parse(PROTO3, &[]).unwrap());
static OLD: LazyLock<Schema> = LazyLock::new(|| Schema::parse(PROTO2, &[]).unwrap());

fn encode_tagged(number: u32, wire_type: u64, rest: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint((u64::from(number) << 3) | wire_type, &mut bytes);
    bytes.extend_from_slice(rest);
    bytes
}

fn encode_int(number: u32, value: i64) -> Vec<u8> {
    let mut bytes = encode_tagged(number, 0, &[]);
    encode_varint(value as u64, &mut bytes);
    bytes
}

fn encode_bytes(number: u32, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = encode_tagged(number, 2, &[]);
    encode_varint(payload.as_ref().len() as u64, &mut bytes);
    bytes.extend_from_slice(payload.as_ref());
    bytes
}

fn encode_nested(number: u32, fields: &[Vec<u8>]) -> Vec<u8> {
    encode_bytes(number, fields.concat())
}

fn encode_group(number: u32, fields: &[Vec<u8>]) -> Vec<u8> {
    [encode_tagged(number, 3, &fields.concat()), encode_tagged(number, 4, &[])].concat()
}

fn encode_double(number: u32, value: f64) -> Vec<u8> {
    encode_tagged(number, 1, &value.to_le_bytes())
}

fn create_reader(schema: &Schema, field_mask: &FieldMask) -> Reader {
    schema.create_reader(&Selector::Only, field_mask).unwrap()
}

fn run_reader(reader: &Reader, bytes: &[u8], limit: usize) -> Result<String, String> {
    let mut out = b"before,".to_vec();
    let result = reader.to_json(bytes, &mut out, limit);
    let text = String::from_utf8(out).unwrap().strip_prefix("before,").unwrap().to_owned();
    assert_eq!(result.is_err(), text.is_empty());
    result.map(|()| text)
}

fn decode_fields(schema: &Schema, fields: &[Vec<u8>]) -> Result<String, String> {
    run_reader(&create_reader(schema, &FieldMask::All), &fields.concat(), usize::MAX)
}

/// The members of an `All` message that has no field on the wire.
const DEFAULT_MEMBERS: &str = concat!(
    r#""small":0,"big":"0","some_text":"","data":"","real":0.0,"color":"NONE","numbers":[],"children":[],"counts":{},"#,
    r#""by_id":{},"single":0.0,"u32":0,"u64":"0","s32":0,"s64":"0","f32":0,"f64":"0","sf32":0,"sf64":"0","flag":false,"#,
    r#""texts":[],"reals":[],"colors":[],"by_flag":{},"by_big":{},"names":[],"far":0"#,
);

fn remove_default_members(text: String) -> String {
    let remove = |text: String, member| text.replace(&format!("{member},"), "").replace(&format!("{member}}}"), "}");
    DEFAULT_MEMBERS.split(',').fold(text, remove).replace(",}", "}")
}

/// `expected` omits the members that have their default value.
#[track_caller]
fn assert_decodes_to(fields: &[Vec<u8>], expected: &str) {
    assert_eq!(remove_default_members(decode_fields(&ALL, fields).unwrap()), expected);
}

#[track_caller]
fn assert_error_contains<T>(result: Result<T, String>, expected: &str) {
    let error = result.err().expect("expected an error");
    assert!(error.contains(expected), "{error}");
}

fn build_field_mask(paths: &[&str]) -> FieldMask {
    let mut field_mask = FieldMask::EMPTY;
    paths.iter().for_each(|path| field_mask.add(&json::parse_path(path).unwrap()));
    field_mask
}

fn parse_descriptor(name: &str, source: &str) -> FileDescriptorProto {
    let file = protox::file::File::from_source(name, source).unwrap();
    FileDescriptorProto { source_code_info: None, ..FileDescriptorProto::from(file) }
}

fn encode_base64(bytes: &[u8]) -> String {
    base64::prelude::BASE64_STANDARD.encode(bytes)
}

fn select_message(schema: &Schema, selector: Selector) -> Result<String, String> {
    selector.find_message(&schema.linked).map(|message| message.full_name().to_owned())
}

#[test]
fn scalars_follow_the_canonical_mapping() {
    assert_decodes_to(
        &[encode_int(1, -1), encode_int(2, i64::MIN), encode_int(17, -1)],
        r#"{"small":-1,"big":"-9223372036854775808","u64":"18446744073709551615"}"#,
    );
    assert_decodes_to(
        &[encode_bytes(3, "é\"\n"), encode_bytes(4, [255, 254]), encode_int(24, 2)],
        r#"{"some_text":"é\"\n","data":"//4=","flag":true}"#,
    );
    assert_decodes_to(
        &[encode_int(18, 3), encode_int(19, 4), encode_tagged(22, 5, &[255; 4]), encode_int(100_000, 1)],
        r#"{"s32":-2,"s64":"2","sf32":-1,"far":1}"#,
    );
    assert_decodes_to(
        &[encode_double(5, -0.0), encode_tagged(15, 5, &0.1f32.to_le_bytes())],
        r#"{"real":-0.0,"single":0.1}"#,
    );
    assert_decodes_to(
        &[encode_double(26, f64::NAN), encode_double(26, f64::NEG_INFINITY)],
        r#"{"reals":["NaN","-Infinity"]}"#,
    );
    assert_decodes_to(
        &[0, 1, 2, 1000, -1].map(|value| encode_int(27, value)),
        r#"{"colors":["NONE","RED",2,"FAR","BELOW"]}"#,
    );
}

#[test]
fn fields_without_presence_decode_to_their_defaults() {
    for fields in [
        &[][..],
        &[encode_int(1, 1 << 32), encode_bytes(3, ""), encode_double(5, 0.0), encode_int(6, 0), encode_bytes(8, "")],
    ] {
        assert_eq!(decode_fields(&ALL, fields).unwrap(), format!("{{{DEFAULT_MEMBERS}}}"));
    }
    assert_decodes_to(
        &[encode_bytes(7, ""), encode_int(11, 0), encode_int(12, 0)],
        r#"{"child":{},"one":0,"maybe":0}"#,
    );
}

#[test]
fn accepts_unordered_and_duplicate_fields() {
    assert_decodes_to(&[encode_int(2, 1), encode_int(1, 1), encode_int(2, 2), encode_int(1, 0)], r#"{"big":"2"}"#);
    assert_decodes_to(
        &[encode_int(8, 1), encode_int(1, 9), encode_bytes(8, [2, 3]), encode_int(8, 4)],
        r#"{"small":9,"numbers":[1,2,3,4]}"#,
    );
    let halves = [
        encode_nested(7, &[encode_int(1, 1), encode_int(8, 1)]),
        encode_int(1, 5),
        encode_nested(7, &[encode_int(8, 2), encode_int(1, 2)]),
    ];
    assert_decodes_to(&halves, r#"{"small":5,"child":{"small":2,"numbers":[1,2]}}"#);
    assert_decodes_to(
        &[
            encode_int(99, 1),
            encode_bytes(98, "x"),
            encode_group(97, &[encode_int(1, 7), encode_group(97, &[])]),
            encode_double(96, 1.0),
        ],
        "{}",
    );
}

#[test]
fn last_oneof_member_wins() {
    assert_decodes_to(
        &[encode_nested(13, &[encode_int(1, 1)]), encode_int(12, 1), encode_int(11, 2)],
        r#"{"one":2,"maybe":1}"#,
    );
    let overridden = [
        encode_nested(13, &[encode_int(1, 1)]),
        encode_int(11, 2),
        encode_nested(13, &[encode_int(2, 3)]),
        encode_nested(13, &[encode_int(6, 1)]),
    ];
    assert_decodes_to(&overridden, r#"{"other":{"big":"3","color":"RED"}}"#);
}

#[test]
fn last_duplicate_map_key_wins() {
    let encode_pair = |key: &str, value| encode_nested(10, &[encode_int(2, value), encode_bytes(1, key)]);
    assert_decodes_to(
        &[encode_pair("b", 1), encode_pair("a", 2), encode_pair("b", 3), encode_pair("", 4), encode_bytes(10, "")],
        r#"{"counts":{"":0,"a":2,"b":3}}"#,
    );
    assert_decodes_to(
        &[
            encode_nested(14, &[encode_int(1, -1), encode_nested(2, &[encode_int(1, 1)])]),
            encode_nested(14, &[encode_int(1, 0xffff_ffff)]),
        ],
        r#"{"by_id":{"-1":{}}}"#,
    );
    assert_decodes_to(
        &[encode_nested(28, &[encode_int(1, 1)]), encode_nested(28, &[encode_int(1, 2)]), encode_bytes(29, "")],
        r#"{"by_flag":{"true":""},"by_big":{"0":"NONE"}}"#,
    );
}

#[test]
fn proto2_has_presence_groups_and_extensions() {
    let fields = [
        encode_group(4, &[encode_int(1, 0)]),
        encode_group(3, &[encode_int(1, 0)]),
        encode_group(3, &[]),
        encode_group(4, &[encode_int(2, 1)]),
        encode_int(100, 0),
    ];
    let expected = r#"{"line":[{"count":0},{}],"head":{"flag":false,"marks":[-1]},"[t.extra]":0}"#;
    assert_eq!(decode_fields(&OLD, &fields).unwrap(), expected);
    assert_eq!(
        decode_fields(&OLD, &[encode_int(1, 0), encode_bytes(2, "x")]).unwrap(),
        r#"{"id":0,"name":"x","line":[]}"#
    );
}

#[test]
fn well_known_types_use_special_json_mapping() {
    let encode_time = |number, seconds, nanos| encode_nested(number, &[encode_int(1, seconds), encode_int(2, nanos)]);
    assert_decodes_to(
        &[encode_time(30, -1, 5_000_000), encode_time(31, 0, -1000)],
        r#"{"time":"1969-12-31T23:59:59.005Z","span":"-0.000001s"}"#,
    );
    assert_decodes_to(
        &[encode_time(30, 253_402_300_799, 1), encode_bytes(31, "")],
        r#"{"time":"9999-12-31T23:59:59.000000001Z","span":"0s"}"#,
    );
    assert_decodes_to(&[encode_time(30, -62_135_596_800, 0)], r#"{"time":"0001-01-01T00:00:00Z"}"#);
    assert_decodes_to(
        &[32, 33, 34, 35, 36, 37].map(|number| encode_bytes(number, "")),
        r#"{"wrapped":"0","object":{},"value":null,"mask":"","empty":{},"any":{}}"#,
    );
    let list = encode_nested(
        6,
        &[
            encode_nested(1, &[encode_double(2, 1.5)]),
            encode_nested(1, &[encode_int(1, 0)]),
            encode_nested(1, &[encode_bytes(6, "")]),
        ],
    );
    assert_decodes_to(
        &[encode_nested(33, &[encode_nested(1, &[encode_bytes(1, "a"), encode_bytes(2, list)])])],
        r#"{"object":{"a":[1.5,null,[]]}}"#,
    );
    assert_decodes_to(
        &[encode_nested(35, &[encode_bytes(1, "a.some_text"), encode_bytes(1, "b")])],
        r#"{"mask":"a.someText,b"}"#,
    );
    assert_decodes_to(
        &[encode_nested(
            37,
            &[encode_bytes(1, "x/t.All"), encode_bytes(2, encode_int(2, 1)), encode_bytes(2, encode_int(1, 1))],
        )],
        r#"{"any":{"@type":"x/t.All","small":1}}"#,
    );
    assert_decodes_to(
        &[encode_nested(37, &[encode_bytes(1, "/google.protobuf.Duration")])],
        r#"{"any":{"@type":"/google.protobuf.Duration","value":"0s"}}"#,
    );

    for field in [
        encode_time(30, 253_402_300_800, 0),
        encode_time(30, 0, -1),
        encode_time(31, 1, -1),
        encode_time(31, i64::MIN, 0),
    ] {
        assert_error_contains(decode_fields(&ALL, &[field]), "out of range");
    }
    assert_error_contains(decode_fields(&ALL, &[encode_nested(34, &[encode_double(2, f64::NAN)])]), "not finite");
    assert_error_contains(decode_fields(&ALL, &[encode_nested(35, &[encode_bytes(1, "a\"")])]), "snake case");
    assert_decodes_to(
        &[encode_nested(37, &[encode_bytes(1, "x/t.Other"), encode_bytes(2, [255])])],
        r#"{"any":{"@type":"x/t.Other","value":"/w=="}}"#,
    );
    let same_name_schema = Schema::parse("syntax = 'proto3'; package google.protobuf; message Any {}", &[]).unwrap();
    assert_eq!(decode_fields(&same_name_schema, &[encode_int(1, 1)]).unwrap(), "{}");
}

#[test]
fn malformed_messages_fail_for_any_field_mask() {
    for (bytes, cause) in [
        (encode_nested(7, &[encode_bytes(3, [255])]), "invalid Protobuf in t.All.some_text: a string is not UTF-8"),
        (encode_bytes(1, "x"), "small has the wire type 2, not 0"),
        (encode_bytes(26, [0; 9]), "t.All.reals: truncated field"),
        (encode_tagged(3, 2, &[255, 255, 255, 255, 255, 255, 255, 255, 255, 1]), "truncated field"),
        (encode_tagged(1, 0, &[128; 11]), "ten bytes"),
        (vec![0, 0], "invalid number"),
        (encode_tagged(1, 7, &[]), "invalid wire type"),
        (encode_tagged(99, 3, &encode_tagged(98, 4, &[])), "unmatched end-group tag"),
        (encode_tagged(99, 3, &[]).repeat(100_000), "exceeds the depth limit"),
    ] {
        assert_error_contains(run_reader(&create_reader(&ALL, &FieldMask::All), &bytes, usize::MAX), cause);
        assert_error_contains(run_reader(&create_reader(&ALL, &FieldMask::EMPTY), &bytes, usize::MAX), cause);
    }
}

#[test]
fn enforces_depth_and_size_limits() {
    let encode_levels =
        |levels| (1..levels).fold(encode_int(8, 1), |inner, _| encode_nested(14, &[encode_bytes(2, inner)]));
    let text = remove_default_members(decode_fields(&ALL, &[encode_levels(MAX_DEPTH)]).unwrap());
    assert_eq!(text.matches(['{', '[']).count(), json::MAX_DEPTH - 8);
    assert_error_contains(decode_fields(&ALL, &[encode_levels(MAX_DEPTH + 1)]), "exceeds the depth limit");
    let anys = (0..MAX_DEPTH)
        .fold(vec![], |inner, _| [encode_bytes(1, "/google.protobuf.Any"), encode_bytes(2, inner)].concat());
    assert_error_contains(decode_fields(&ALL, &[encode_bytes(37, anys)]), "exceeds the depth limit");

    assert_error_contains(decode_fields(&ALL, &[encode_int(1, 1).repeat(2_000_000)]), "two million");

    let bytes = [encode_int(1, 1), encode_bytes(8, [1; 100])].concat();
    assert_eq!(run_reader(&create_reader(&ALL, &FieldMask::All), &bytes, 100).unwrap_err(), TOO_LARGE);
    assert_eq!(run_reader(&create_reader(&ALL, &build_field_mask(&["small"])), &bytes, 11).unwrap(), r#"{"small":1}"#);
    assert_eq!(run_reader(&create_reader(&ALL, &build_field_mask(&["small"])), &bytes, 10).unwrap_err(), TOO_LARGE);
}

#[test]
fn indexes_count_map_entries_as_the_producer_does() {
    let explicit_entries = NESTED.replace(
        "map<string, int32> m = 1;",
        "repeated MEntry m = 1; message MEntry { option map_entry = true; string key = 1; int32 value = 2; }",
    );
    let binary = encode_base64(&parse_descriptor("n.proto", NESTED).encode_to_vec());
    for (text, second) in [(NESTED, "p.B.A"), (explicit_entries.as_str(), "p.B.C"), (binary.as_str(), "p.B.C")] {
        let schema = Schema::parse(text, &[]).unwrap();
        let select_by_indexes = |indexes: &[usize]| select_message(&schema, Selector::Indexes(indexes.to_vec()));
        assert_eq!(select_by_indexes(&[0, 1]).unwrap(), second);
        assert_eq!(
            [select_by_indexes(&[1]), select_by_indexes(&[0, 0]), select_by_indexes(&[0, 2, 0])].map(Result::unwrap),
            ["p.A", "p.B.C", "p.B.A.C"]
        );
        assert_error_contains(select_by_indexes(&[2]), "no message at the indexes [2]");
        assert_error_contains(select_by_indexes(&[]), "no message");
        let reader = schema.create_reader(&Selector::Indexes(vec![0]), &FieldMask::All).unwrap();
        assert_eq!(run_reader(&reader, &encode_nested(1, &[encode_bytes(1, "a")]), 99).unwrap(), r#"{"m":{"a":0}}"#);
    }
}

#[test]
fn selects_messages_by_sorted_index_and_name() {
    let schema = Schema::parse(NESTED, &[]).unwrap();
    let sorted: Vec<_> = (0..).map_while(|index| select_message(&schema, Selector::Sorted(index)).ok()).collect();
    assert_eq!(sorted, ["p.A", "p.B", "p.B.A", "p.B.A.C", "p.B.C", "p.B.MEntry"]);
    let select_by_name = |name: &str| select_message(&schema, Selector::Named(name.to_owned()));
    assert_eq!(
        [select_by_name(".p.A"), select_by_name("B"), select_by_name("B.C")].map(Result::unwrap),
        ["p.A", "p.B", "p.B.C"]
    );
    assert_error_contains(select_by_name("C"), "any of p.B.A.C, p.B.C");
    assert_error_contains(select_by_name("D"), "it has p.A, p.B, p.B.A, p.B.A.C, p.B.C");
    assert_error_contains(select_message(&schema, Selector::Only), "p.B, p.A");
}

#[test]
fn registry_schemas_import_references_and_builtin_files() {
    let builtin = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng localized_text \
        money month phone_number postal_address quaternion timeofday";
    let imports: String = builtin.split(' ').map(|name| format!("import 'google/type/{name}.proto';")).collect();
    let main = format!(
        "syntax = 'proto3'; import 'a.proto'; import 'confluent/meta.proto'; import 'confluent/type/decimal.proto';
        import 'confluent/type/variant.proto'; {imports} option (defined.nowhere) = 1;
        message M {{ C c = 1; google.type.Date day = 2;
            confluent.type.Decimal sum = 3 [(confluent.field_meta) = {{ params: [{{ key: 'scale' }}] }}]; }}"
    );
    let c = encode_base64(
        &parse_descriptor("other.proto", "enum C { option allow_alias = true; X = 1; Y = 1; }").encode_to_vec(),
    );
    let imports =
        [("c.proto", c.as_str()), ("b.proto", "import public 'c.proto';"), ("a.proto", "import public 'b.proto';")];
    let fields = [encode_int(1, 1), encode_nested(2, &[encode_int(1, 2024)]), encode_nested(3, &[encode_int(3, 2)])];
    let text = decode_fields(&Schema::parse(&main, &imports).unwrap(), &fields);
    assert_eq!(
        text.unwrap(),
        r#"{"c":"X","day":{"year":2024,"month":0,"day":0},"sum":{"value":"","precision":0,"scale":2}}"#
    );
}

#[test]
fn rejects_invalid_schemas() {
    assert_error_contains(Schema::parse("\nmessage {", &[]), "<schema>:2:");
    assert_error_contains(Schema::parse("message M { optional Lost a = 1; }", &[]), "Lost");
    assert_error_contains(Schema::parse("import 'Cargo.toml';", &[]), "not among the schema's references");
    assert_error_contains(Schema::parse("import 'a';", &[("a", "import 'b';"), ("b", "import 'a';")]), "a -> b -> a");
    assert_error_contains(Schema::parse(&"message M {".repeat(10_000), &[]), "recursion limit");
    assert_error_contains(Schema::parse(&format!("package {}a;", "a.".repeat(1000)), &[]), "full name");
    assert_error_contains(Schema::parse(&";".repeat(5 << 20), &[]), "bytes");
    let chain: Vec<_> = (0..200).map(|index| (index.to_string(), format!("import '{}';", index + 1))).collect();
    let chain: Vec<_> = chain.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    assert_error_contains(Schema::parse("import '0';", &chain), "files deep");
    assert_error_contains(Schema::parse(&encode_base64(&encode_bytes(12, "editions")), &[]), "editions");
    assert_error_contains(
        Schema::parse(&encode_base64(&encode_nested(4, &[encode_bytes(1, "a\"")])), &[]),
        "not a valid name",
    );
}

#[test]
fn local_files_and_descriptor_sets_load() {
    let directory = tempfile::tempdir().unwrap();
    let write_file = |name: &str, bytes: &[u8]| {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        path
    };
    let (id, order) =
        ("message Id { optional int32 n = 1; }", "import 'acme/id.proto'; message O { optional Id id = 1; }");
    write_file("acme/id.proto", id.as_bytes());
    write_file("acme/v1/beside.proto", b"import 'id.proto';");
    let source = write_file("acme/v1/order.proto", format!("\u{feff}import 'beside.proto';\r\n{order}\r\n").as_bytes());
    let file = vec![parse_descriptor("order.proto", order), parse_descriptor("acme/id.proto", id)];
    let partial = write_file("partial.pb", &FileDescriptorSet { file: file[..1].to_vec() }.encode_to_vec());
    for path in [source, write_file("set.pb", &FileDescriptorSet { file }.encode_to_vec())] {
        assert_eq!(
            decode_fields(&Schema::from_file(&path).unwrap(), &[encode_nested(1, &[encode_int(1, 7)])]).unwrap(),
            r#"{"id":{"n":7}}"#
        );
    }
    assert_error_contains(Schema::from_file(&partial), "--include_imports");
    assert_error_contains(Schema::from_file(&write_file("noise.pb", &[0; 9])), "neither");
    assert_error_contains(Schema::from_file(&directory.path().join("lost.proto")), "cannot read");
}

/// Generates a valid message whose fields occur in any order and any number of times.
fn generate_message(rng: &mut Rng, message: &MessageDescriptor, depth: usize) -> Vec<u8> {
    match message.name() {
        "Timestamp" => {
            return [encode_int(2, rng.i64(0..1000) * 1000), encode_int(1, rng.i64(-(1 << 35)..1 << 37))].concat();
        }
        "Duration" => return [encode_int(1, rng.i64(-1000..0)), encode_int(2, rng.i64(-999_999_999..0))].concat(),
        "FieldMask" => return encode_bytes(1, "child.some_text"),
        "Any" => {
            let inner = generate_message(rng, &ALL.linked.top_level_messages[0], depth + 1);
            // Never empty, so that it overrides an earlier one.
            return [encode_bytes(1, "type.googleapis.com/t.All"), encode_nested(2, &[encode_int(1, 1), inner])]
                .concat();
        }
        _ => {}
    }
    let (fields, mut bytes): (Vec<_>, _) = (message.fields().collect(), Vec::new());
    for _ in 0..rng.usize(..=[30, 8, 4, 3, 2, 0][depth.min(5)]) {
        let Some(field) = rng.choice(&fields) else { break };
        let number = field.number();
        let bits = [0, 1, 2, -1, 1000, rng.i64(..)][rng.usize(..6)];
        let (wire_type, value) = match field.kind() {
            Kind::Message(inner) => {
                let inner = generate_message(rng, &inner, depth + 1);
                bytes.extend(if field.is_group() {
                    encode_group(number, &[inner])
                } else {
                    encode_bytes(number, inner)
                });
                continue;
            }
            Kind::String | Kind::Bytes => {
                bytes.extend(encode_bytes(number, ["", "a", "b", "é\"\\\n\u{1}😀"][rng.usize(..4)]));
                continue;
            }
            Kind::Double => (1, (bits as f64 / 7.0).to_le_bytes().to_vec()),
            Kind::Float => (5, (bits as f32 / 7.0).to_le_bytes().to_vec()),
            Kind::Fixed64 | Kind::Sfixed64 => (1, bits.to_le_bytes().to_vec()),
            Kind::Fixed32 | Kind::Sfixed32 => (5, bits.to_le_bytes()[..4].to_vec()),
            _ => (0, encode_int(1, bits)[1..].to_vec()),
        };
        let is_packed = field.is_list() && rng.bool();
        bytes.extend(if is_packed {
            encode_bytes(number, value.repeat(rng.usize(1..4)))
        } else {
            encode_tagged(number, wire_type, &value)
        });
    }
    bytes
}

fn decode_with_reference(message: &MessageDescriptor, bytes: &[u8]) -> Value {
    let (options, mut text) =
        (SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false), Vec::new());
    let decoded = DynamicMessage::decode(message.clone(), bytes).unwrap();
    decoded.serialize_with_options(&mut serde_json::Serializer::new(&mut text), &options).unwrap();
    serde_json::from_slice(&text).unwrap()
}

fn prune_value(value: &mut Value, field_mask: &FieldMask) {
    if let Value::Object(members) = value {
        members.retain(|name, value| {
            field_mask.get_member(name).map(|field_mask| prune_value(value, field_mask)).is_some()
        });
    }
}

fn corrupt_bytes(rng: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.usize(1..4) {
        let index = rng.usize(..=bytes.len());
        match rng.u8(..8) {
            0 => bytes.truncate(index),
            1 => bytes.insert(index, rng.u8(..)),
            2 => *bytes = (0..index % 16).map(|_| rng.u8(..)).collect(),
            _ => bytes.iter_mut().skip(index).take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        }
    }
}

fn build_partial_mask() -> FieldMask {
    build_field_mask(&[
        "small",
        "one",
        "child.child.big",
        "other.counts",
        "children[0].big",
        "time.seconds",
        "head.marks",
    ])
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn decoding_matches_prost_reflect(seed in any::<u64>()) {
        for schema in [&*ALL, &*OLD] {
            let message = &schema.linked.top_level_messages[0];
            let bytes = generate_message(&mut Rng::with_seed(seed), message, 0);
            let ordered = DynamicMessage::decode(message.clone(), &bytes[..]).unwrap().encode_to_vec();
            for bytes in [[&ordered[..], &bytes[..]].concat(), ordered, bytes] {
                let text = run_reader(&create_reader(schema, &FieldMask::All), &bytes, usize::MAX).unwrap();
                let mut value: Value = serde_json::from_str(&text).unwrap();
                assert_eq!(value, decode_with_reference(message, &bytes));

                prune_value(&mut value, &build_partial_mask());
                let partial = run_reader(&create_reader(schema, &build_partial_mask()), &bytes, usize::MAX).unwrap();
                assert_eq!(serde_json::from_str::<Value>(&partial).unwrap(), value);
            }
        }
    }

    #[test]
    fn corrupted_messages_fail_or_decode_to_json(seed in any::<u64>()) {
        let rng = &mut Rng::with_seed(seed);
        for schema in [&*ALL, &*OLD] {
            let mut bytes = generate_message(rng, &schema.linked.top_level_messages[0], 0);
            corrupt_bytes(rng, &mut bytes);
            let full_reader = create_reader(schema, &FieldMask::All);
            let result = run_reader(&full_reader, &bytes, usize::MAX);
            let partial_reader = create_reader(schema, &build_partial_mask());
            assert_eq!(run_reader(&partial_reader, &bytes, usize::MAX).err(), result.clone().err());
            if let Ok(text) = result {
                serde_json::from_str::<Value>(&text).unwrap();
                assert_eq!(run_reader(&full_reader, &bytes, text.len() - 1).unwrap_err(), TOO_LARGE);
                assert_eq!(run_reader(&full_reader, &bytes, text.len()).unwrap(), text);
            }
        }
    }

    #[test]
    fn corrupted_descriptors_fail_or_decode_to_json(seed in any::<u64>()) {
        let rng = &mut Rng::with_seed(seed);
        let mut file = parse_descriptor("t.proto", if rng.bool() { PROTO2 } else { NESTED }).encode_to_vec();
        corrupt_bytes(rng, &mut file);
        let message = &OLD.linked.top_level_messages[0];
        let bytes = if rng.bool() { generate_message(rng, message, 0) } else { encode_bytes(1, "") };
        let selector = Selector::Sorted(rng.usize(..2));
        let schema = Schema::parse(&encode_base64(&file), &[]);
        let reader = schema.and_then(|schema| schema.create_reader(&selector, &FieldMask::All));
        match reader.and_then(|reader| run_reader(&reader, &bytes, usize::MAX)) {
            Ok(text) => assert!(serde_json::from_str::<Value>(&text).unwrap().is_object()),
            Err(error) => assert!(!error.is_empty()),
        }
    }
}
