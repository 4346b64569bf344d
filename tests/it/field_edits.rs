//! The steps that edit fields, `any` in conditions, and `timestamp` in the mapping.

use serde_json::{Value, json};

use crate::records::build_record_line;
use crate::schemas::create_record_schema;
use crate::support::*;

const AVRO: &str = "decoder = 'avro'\nschema = 'value.avsc'\n";
/// `{"id":1,"name":"hi","tags":[2,3]}` in Avro.
const AVRO_VALUE: &str = "\u{2}\u{4}hi\u{4}\u{4}\u{6}\u{0}";

/// `settings` continues `[source]`, and `sink_settings` continues a sink that writes to stdout.
fn create_pipeline(settings: &str, sink_settings: &str) -> TestDirectory {
    let directory = TestDirectory::new(&format!(
        "envelope = 'value-only'\n{FROM_STDIN}format = 'records'\n{settings}\n{TO_DEAD_LETTERS}{TO_STDOUT}{sink_settings}"
    ));
    let fields = json!({ "id": "int", "name": "string", "tags": { "type": "array", "items": "int" } });
    directory.write_file("value.avsc", create_record_schema("Row", fields).to_string());
    directory
}

/// Asserts the exact output lines and poison reasons.
#[track_caller]
fn assert_output(directory: &TestDirectory, records: &[Value], expected_lines: &[&str], expected_reasons: &[&str]) {
    let input: String = records.iter().cloned().map(build_record_line).collect();
    let output = directory.run_with_stdin("run p.toml", input).assert_success();
    let dead_letters = parse_json_lines(&directory.read_file("dead-letters"));
    let reasons: Vec<_> = dead_letters.iter().map(|letter| letter["failure"]["reason"].as_str().unwrap()).collect();
    assert_eq!(reasons, expected_reasons, "{}", directory.read_file("p.toml"));
    assert_eq!(output.get_stdout_lines(), expected_lines, "{}", directory.read_file("p.toml"));
}

#[track_caller]
fn assert_step_output(step: &str, values: &[&str], expected_lines: &[&str], expected_reasons: &[&str]) {
    let records: Vec<_> = values.iter().map(|value| json!({ "value": value })).collect();
    assert_output(&create_pipeline(&format!("[[step]]\n{step}"), ""), &records, expected_lines, expected_reasons);
}

#[test]
fn select_keeps_types_and_number_text() {
    assert_step_output(
        "select = { n = 'value.a.n', text = '{topic}:{value.s}', at = { p = 'partition', list = ['value.s', 0] }, \
         fixed = { literal = ['key'] } }",
        &[r#"{"a":{"n":1.10},"s":"x\"y"}"#, r#"{"a":{"n":0},"s":""}"#, "{}"],
        &[
            r#"{"n":1.10,"text":"t:x\"y","at":{"p":3,"list":["x\"y",0]},"fixed":["key"]}"#,
            r#"{"n":0,"text":"t:","at":{"p":3,"list":["",0]},"fixed":["key"]}"#,
            r#"{"n":null,"text":null,"at":{"p":3,"list":[null,0]},"fixed":["key"]}"#,
        ],
        &[],
    );
    assert_step_output("select = 'value.after'", &[r#"{"after":{"a":1e3}}"#, "{}"], &[r#"{"a":1e3}"#, "null"], &[]);
}

#[test]
fn selecting_a_binary_key_is_poison() {
    let records = [json!({ "key": "A" }), json!({ "key": { "base64": "/w==" } })];
    let directory = create_pipeline("[[step]]\nselect.k = 'key'", "");
    assert_output(&directory, &records, &[r#"{"k":"A"}"#], &["`key` is not valid UTF-8"]);
}

#[test]
fn set_reads_the_input_and_creates_parents() {
    assert_step_output(
        "set = { 'value.a' = 2, value.m.old = 'value.a', 'value.source' = '{topic}' }",
        &[r#"{"a":1.0,"z":1.10}"#, r#"{"m":null}"#, r#"{"m":5}"#],
        &[r#"{"a":2,"z":1.10,"m":{"old":1.0},"source":"t"}"#, r#"{"m":{"old":null},"a":2,"source":"t"}"#],
        &["cannot set `value.m.old`: a parent of the path is not an object"],
    );
}

#[test]
fn rename_swaps_fields_and_ignores_missing_ones() {
    assert_step_output(
        "rename = { 'value.a' = 'value.b', 'value.b' = 'value.a', 'value.c' = 'value.c.inner' }",
        &[r#"{"a":0,"b":null,"c":1.10}"#, r#"{"a":1}"#, r#"{"z":1}"#],
        &[r#"{"b":0,"a":null,"c":{"inner":1.10}}"#, r#"{"b":1}"#, r#"{"z":1}"#],
        &[],
    );
}

#[test]
fn remove_handles_wildcards_duplicate_keys_and_input_indexes() {
    assert_step_output(
        "remove = ['value.card', 'value.items[*].cost', 'value.n[0]', 'value.n[1]', 'value.n[2].x']",
        &[r#"{"card":1,"c\u0061rd":2,"items":[{"cost":1,"q":0},null,{}],"n":[0,1,{"x":2},3]}"#, r#"{"items":7}"#],
        &[r#"{"items":[{"q":0},null,{}],"n":[{},3]}"#, r#"{"items":7}"#],
        &[],
    );
}

#[test]
fn cast_converts_without_loss() {
    for (target_type, input, expected) in [
        ("integer", r#"["007",7.0,1e3,"-0",true,null,"9007199254740993"]"#, "[7,7,1000,0,1,null,9007199254740993]"),
        ("number", r#"[" +01.50 ",".5","5.",1.10,false,"0"]"#, "[1.50,0.5,5,1.10,0,0]"),
        ("string", r#"[1.50," a ",true,{"a": "b"},null]"#, r#"["1.50"," a ","true","{\"a\":\"b\"}",null]"#),
        ("boolean", r#"["TRUE","false",0,"1",true]"#, "[true,false,false,true,true]"),
        ("json", r#"["{\"a\":\n1.10}","null",[1]]"#, r#"[{"a":1.10},null,[1]]"#),
        (
            "timestamp",
            r#"[0,"1500","2024-02-29T13:00:00.000001+01:00"]"#,
            r#"["1970-01-01T00:00:00Z","1970-01-01T00:00:01.500Z","2024-02-29T12:00:00.000001Z"]"#,
        ),
    ] {
        assert_step_output(
            &format!("cast = {{ 'value[*]' = '{target_type}' }}"),
            &[input, "{}"],
            &[expected, "{}"],
            &[],
        );
    }
    let step = "cast = { value = 'timestamp' }\ntime_unit = 's'";
    assert_step_output(step, &["1709208000.25"], &[r#""2024-02-29T12:00:00.250Z""#], &[]);
}

#[test]
fn lossy_cast_is_poison() {
    for (target_type, inputs, expected) in [
        ("integer", ["1.5", r#""""#, "1e999999999"], "an integer of at most 38 digits"),
        ("number", [r#""1,5""#, r#""NaN""#, "[1]"], "a decimal number"),
        ("boolean", ["2", r#""yes""#, "{}"], "true, false, 1 or 0"),
        ("json", [r#""{""#, r#""""#, r#""1,2""#], "a string that contains one JSON value"),
        (
            "timestamp",
            [r#""2024-02-29T12:00:00""#, "1e30", "true"],
            "an RFC 3339 time or a number in `time_unit`, within the years 0 to 9999",
        ),
    ] {
        let reason = format!("cannot cast `value`: expected {expected}");
        assert_step_output(&format!("cast.value = '{target_type}'"), &inputs, &[], &[reason.as_str(); 3]);
    }
}

#[test]
fn hash_equals_the_hmac_of_the_text() {
    // From Python's `hmac`, for "é@x" and "42".
    let email_hash = "e009fa59f42cbc5d5ab5c190efc123f09ee51693899e02f7218b68bdeb6ccae6";
    let number_hash = "982005f6c4662ae06eaa3ba4eac3c6459bc772386f3c8ac329b503a2ee32276e";
    assert_step_output(
        "hash = ['value.email', 'value.ids[*]']\nsecret = 's3cret'",
        &[r#"{"email":"duplicate","email":"\u00e9@x","ids":[42,"42",null]}"#, "{}", r#"{"email":["a"]}"#],
        &[&format!(r#"{{"email":"{email_hash}","ids":["{number_hash}","{number_hash}",null]}}"#), "{}"],
        &["cannot hash `value.email`: it is an object or array; list its fields, or use `[*]`"],
    );
}

#[test]
fn hash_secret_is_not_printed() {
    let directory = create_pipeline("[[step]]\nhash = 'value.a'\nsecret = 's3cret'", "");
    let input = build_record_line(json!({ "value": r#"{"a":[]}"# }));
    let run_output = directory.run_with_stdin("run p.toml --json", input).assert_success();
    assert_eq!(run_output.get_record_counts(), [1, 0, 0, 1]);
    let invalid_directory = create_pipeline("[[step]]\nhash = 'a'\nsecret = 's3cret'", "");
    let check_output = invalid_directory.run_command("check p.toml").assert_exit_code(2);
    assert!(!format!("{run_output:?}{check_output:?}{}", directory.read_file("dead-letters")).contains("s3cret"));
}

#[test]
fn explode_emits_one_event_per_element() {
    assert_step_output(
        "explode = 'value.items'",
        &[r#"{"a":1.10,"items":[ {"q":0} , null,[1]],"z":2}"#, r#"{"items":[]}"#, r#"{"items":null}"#, "{}"],
        &[r#"{"a":1.10,"items":{"q":0},"z":2}"#, r#"{"a":1.10,"items":null,"z":2}"#, r#"{"a":1.10,"items":[1],"z":2}"#],
        &["cannot explode `value.items`: it is not an array", "cannot explode `value.items`: it is missing"],
    );
}

#[test]
fn poison_element_discards_all_events_of_its_record() {
    assert_step_output(
        "explode = 'value'\n[[step]]\ncast.value = 'boolean'",
        &["[1,2,0]", "[0,1]"],
        &["false", "true"],
        &["cannot cast `value`: expected true, false, 1 or 0"],
    );
}

#[test]
fn every_edit_completes_avro_values_and_passes_tombstones_in_order() {
    let value = json!({ "value": AVRO_VALUE });
    let records = [value.clone(), json!({ "key": "A", "value": null }), value];
    for (step, expected) in [
        ("select.n = 'value.name'", &[r#"{"n":"hi"}"#][..]),
        ("set.value.id = 0", &[r#"{"id":0,"name":"hi","tags":[2,3]}"#]),
        ("rename.value.id = 'value.n'", &[r#"{"name":"hi","tags":[2,3],"n":1}"#]),
        ("remove = 'value.tags[*]'", &[r#"{"id":1,"name":"hi","tags":[]}"#]),
        ("cast.value.id = 'string'", &[r#"{"id":"1","name":"hi","tags":[2,3]}"#]),
        ("hash = 'value.missing'\nsecret = 's'", &[r#"{"id":1,"name":"hi","tags":[2,3]}"#]),
        ("explode = 'value.tags'", &[r#"{"id":1,"name":"hi","tags":2}"#, r#"{"id":1,"name":"hi","tags":3}"#]),
    ] {
        for (policy, tombstone_lines) in [("", &["null"][..]), ("tombstones = 'drop'", &[])] {
            let directory = create_pipeline(&format!("{AVRO}[[step]]\n{step}\n{policy}"), "encoder = 'original'");
            assert_output(&directory, &records, &[expected, tombstone_lines, expected].concat(), &[]);
        }
    }
}

#[test]
fn opaque_value_keeps_its_bytes_unless_it_is_changed() {
    for (decoder, step, expected) in [
        ("raw", "remove = 'value.a'", "[1]"),
        ("text", "rename.value.a = 'value.b'", "[1]"),
        ("raw", "select.data = 'value'", r#"{"data":"WzFd"}"#),
        ("text", "cast.value = 'json'\n[[step]]\nexplode = 'value'", "1"),
    ] {
        let directory = create_pipeline(&format!("decoder = '{decoder}'\n[[step]]\n{step}"), "encoder = 'original'");
        assert_output(&directory, &[json!({ "value": "[1]" })], &[expected], &[]);
    }
}

#[test]
fn invalid_settings_are_reported_with_their_line() {
    for (setting, expected) in [
        ("select = ['value.a']", "must be a table, a path or a template"),
        ("select = 'order_id'", "must be a table, a path or a template"),
        ("select.a = 'vlaue.a'", "did you mean `value.a`?"),
        ("set.key = 1", "`key` does not start with `value`"),
        ("set = { 'value.a[*]' = 1 }", "`[*]` is valid only in"),
        ("rename = { 'value.a' = 'value.c', 'value.b' = 'value.c' }", "overlapping paths `value.c` and `value.c`"),
        ("rename = { 'value.a[0]' = 'value.b' }", "is an array element"),
        ("remove = []", "must have at least one path"),
        ("remove = 'value'", "needs a path within `value`"),
        ("cast = { 'value.a[*]' = 'json', 'value.a[0].b' = 'integer' }", "overlapping paths"),
        ("cast.value.a = 'int'", "must be one of \"integer\""),
        ("secret = ''\nhash = 'value.a'", "must not be empty"),
        ("explode = 'key'", "must be a path that starts with `value`"),
        ("where.any = []", "must list at least one condition"),
        ("where.any = [{}]", "has an empty condition"),
    ] {
        TestDirectory::new(&format!("[[step]]\n{setting}\n{FROM_STDIN}{TO_STDOUT}"))
            .run_command("check p.toml")
            .assert_exit_code(2)
            .assert_stderr_contains("p.toml:2")
            .assert_stderr_contains(expected);
    }
}

#[test]
fn any_requires_one_alternative_and_all_other_entries() {
    assert_step_output(
        "where = { value.ok = true, any = [{ value.a = 0 }, { value.b = 1, any = [{ value.c = 1 }, { topic = 'x' }] }] }",
        &[r#"{"ok":true,"a":0}"#, r#"{"a":0}"#, r#"{"ok":true,"b":1}"#, r#"{"ok":true,"b":1,"c":1}"#],
        &[r#"{"ok":true,"a":0}"#, r#"{"ok":true,"b":1,"c":1}"#],
        &[],
    );
    let directory =
        create_pipeline(&format!("{AVRO}[[step]]\nwhere.any = [{{ value.id = 5 }}, {{ value.name = 'hi' }}]"), "");
    assert_output(&directory, &[json!({ "value": AVRO_VALUE })], &[r#"{"id":1,"name":"hi","tags":[2,3]}"#], &[]);
}

#[test]
fn any_gives_a_tombstone_the_best_result_of_its_alternatives() {
    // The null sink also receives delete-only tombstones.
    for (condition, expected_counts) in [
        ("any = [{ value.a = 1 }, { key = 'A' }]", [1, 1]),
        ("any = [{ value.a = 1 }, { key = 'B' }]", [1, 0]),
        ("any = [{ value.a = 1, key = 'C' }, { key = 'B' }]", [0, 0]),
        ("key = 'B', any = [{ value.a = 1 }]", [0, 0]),
        ("value = { exists = false }, any = [{ value.a = 1 }]", [0, 0]),
        ("any = [{ value = { exists = true } }, { key = 'B' }]", [0, 0]),
    ] {
        let status =
            create_pipeline(&format!("[[step]]\nwhere = {{ {condition} }}\n[sink.deleting]\ntype = 'null'"), "")
                .run_with_stdin("run p.toml --json", build_record_line(json!({ "key": "A", "value": null })))
                .assert_success()
                .parse_json();
        let counts =
            ["sink.deleting", "sink.out"].map(|sink| status["stages"][sink]["events_out"].as_u64().unwrap_or(0));
        assert_eq!(counts, expected_counts, "{condition}");
    }
}

#[test]
fn check_reports_any_only_if_no_alternative_can_hold() {
    let run_check = |path: &str| {
        let settings = format!("{AVRO}[[step]]\nwhere.any = [{{ value.missing = 1 }}, {{ {path} = 1 }}]");
        create_pipeline(&settings, "").run_command("check p.toml")
    };
    run_check("value.id").assert_success();
    run_check("value.name")
        .assert_exit_code(2)
        .assert_stderr_contains("`value.missing` can never hold")
        .assert_stderr_contains("`value.name` can never hold");
}

#[test]
fn mapping_sets_the_timestamp_or_keeps_it_for_a_missing_path() {
    let directory = TestDirectory::new(&format!(
        "{FROM_STDIN}format = 'records'\n[mapping]\ntimestamp = 'value.at'\n{TO_DEAD_LETTERS}{TO_STDOUT}"
    ));
    let times = [json!("2024-02-29T13:00:00.123999+01:00"), json!(0), json!("1500"), json!(null), json!(-1), json!("")];
    let values = times.iter().map(|time| json!(json!({ "at": time }).to_string())).chain([Value::Null]);
    let input: String = values.map(|value| build_record_line(json!({ "timestamp": 7000, "value": value }))).collect();
    let envelopes = parse_json_lines(&directory.run_with_stdin("run p.toml", input).assert_success().stdout);
    assert_eq!(
        envelopes.iter().map(|envelope| envelope["timestamp"].as_str().unwrap()).collect::<Vec<_>>(),
        [
            "2024-02-29T12:00:00.123Z",
            "1970-01-01T00:00:00Z",
            "1970-01-01T00:00:01.500Z",
            "1970-01-01T00:00:07Z",
            "1970-01-01T00:00:07Z"
        ]
    );
    assert_eq!(directory.read_file("dead-letters").matches("`timestamp` in [mapping] must be").count(), 2);
    create_pipeline("[mapping]\ntimestamp = 'created_at'", "")
        .run_command("check p.toml")
        .assert_exit_code(2)
        .assert_stderr_contains("must be a path, a template, or a time");
}

const KEYED_SINK: &str = "[sink.db]\ntype = 'postgres'\nurl = 'postgres://u@127.0.0.1/d'\ntable = 't'\nkey = 'id'\n";

/// Runs `inspect` on one Protobuf message, which is given as base64.
fn inspect_protobuf(steps: &str, message: &str) -> ProcessOutput {
    let source = "format = 'records'\ndecoder = 'protobuf'\nschema = 'm.proto'\nmessage = 'M'\n";
    let directory = TestDirectory::new(&format!("{FROM_STDIN}{source}{steps}\n{KEYED_SINK}"));
    let fields = "int64 id = 1; optional string nick = 2; optional string note = 3;";
    directory.write_file("m.proto", format!("syntax = 'proto3'; message M {{ {fields} }}"));
    let record = crate::records::build_record_line(serde_json::json!({ "value": { "base64": message } }));
    directory.run_with_stdin("inspect p.toml", record).assert_success()
}

#[test]
fn moved_numeric_string_still_equals_a_number() {
    for step in [
        "select = { id = 'value.id', n = 'value.id' }",
        "set = { 'value.n' = 'value.id' }",
        "rename = { 'value.id' = 'value.n' }",
    ] {
        let steps = format!("[[step]]\n{step}\n[[step]]\nwhere.value.n = 500\n[[step]]\nset = {{ 'value.id' = 1 }}");
        inspect_protobuf(&steps, "CPQD").assert_stdout_contains(r#"upsert t, key {"id":1}"#);
    }
}

#[test]
fn unset_protobuf_field_is_cleared_under_its_new_name_and_a_removed_one_is_not() {
    let steps = "[[step]]\nrename = { 'value.nick' = 'value.alias' }\n[[step]]\nremove = 'value.note'";
    inspect_protobuf(steps, "CAESAWEaAWI=").assert_stdout_contains(r#"row {"id":"1","alias":"a"}"#);
    inspect_protobuf(steps, "CAE=").assert_stdout_contains(r#"row {"id":"1","alias":null}"#);
}

#[test]
fn tombstone_is_poison_if_a_step_replaces_its_key_column() {
    for (step, key, is_poison) in [
        ("hash = 'value.id'\nsecret = 's'", r#"{"id":"a"}"#, true),
        ("hash = 'value.id'\nsecret = 's'", "a", true),
        ("set = { 'value.id' = '{value.region}-{value.id}' }", r#"{"id":"a"}"#, true),
        ("select = { id = '{value.region}-{value.id}' }", r#"{"id":"a"}"#, true),
        ("select = { id = '{topic}-{value.id}' }\n[mapping]\nkey = '{topic}-{key}'", "a", false),
        ("select = { id = 'value.order_id' }", "a", false),
        ("hash = 'value.email'\nsecret = 's'", r#"{"id":"a"}"#, false),
    ] {
        let directory = TestDirectory::new(&format!("{FROM_STDIN}format = 'records'\n[[step]]\n{step}\n{KEYED_SINK}"));
        let record = crate::records::build_record_line(serde_json::json!({ "key": key, "value": null }));
        let expected = if is_poison { "a step replaces a key column" } else { "delete t" };
        directory.run_with_stdin("inspect p.toml", record).assert_success().assert_stdout_contains(expected);
    }
}
