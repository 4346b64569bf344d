//! Record processing, from decoding to encoding.

use serde_json::{Value, json};

use crate::support::*;

const VALUE_ONLY: &str = "envelope = 'value-only'\n";

/// Returns one line in the `records` format, with `fields` overriding the defaults.
pub fn build_record_line(fields: Value) -> String {
    let mut line = json!({ "version": 1, "topic": "t", "partition": 3, "offset": 9, "timestamp": null, "key": null, "headers": [], "value": "{}" });
    line.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    format!("{line}\n")
}

fn run_records(settings: &str, records: &[Value]) -> ProcessOutput {
    let input: String = records.iter().cloned().map(build_record_line).collect();
    TestDirectory::new(&format!("{FROM_STDIN}format = 'records'\n{settings}")).run_with_stdin("run p.toml", input)
}

#[test]
fn wrapped_envelope_converts_keys_and_headers_lossily() {
    let headers = json!([["h", "1"], ["a", null], ["b", ""], ["h", "2"], [{ "base64": "/w==" }, { "base64": "oQEw" }]]);
    let record = json!({ "key": { "base64": "Qf8=" }, "headers": headers, "timestamp": 1_785_319_200_000i64, "value": "{ \"n\":\n1.10 }" });
    assert_eq!(
        run_records(TO_STDOUT, &[record]).assert_success().stdout.trim_end(),
        r#"{"key":"A�","headers":{"a":null,"b":"","h":"2","�":"�\u00010"},"topic":"t","partition":3,"offset":9,"timestamp":"2026-07-29T10:00:00Z","value":{"n":1.10}}"#
    );
}

#[test]
fn out_of_range_timestamps_become_null() {
    let records = [-1, 1, 253_402_300_800_000, i64::MAX].map(|millis| json!({ "timestamp": millis }));
    let times: Vec<_> = parse_json_lines(&run_records(TO_STDOUT, &records).assert_success().stdout)
        .iter()
        .map(|event| event["timestamp"].clone())
        .collect();
    assert_eq!(times, [Value::Null, json!("1970-01-01T00:00:00.001Z"), Value::Null, Value::Null]);
}

#[test]
fn each_decoder_produces_the_expected_json() {
    let decode_value = |settings: &str, value: Value| {
        let output = run_records(&format!("{settings}\n{TO_STDOUT}"), &[json!({ "value": value })]);
        if output.exit_code == 0 { Ok(output.parse_json()["value"].clone()) } else { Err(output.stderr) }
    };
    assert_eq!(decode_value("decoder = 'auto'", json!("[1]")), Ok(json!([1])));
    assert_eq!(decode_value("decoder = 'auto'", json!("[1")), Ok(json!("WzE=")));
    assert_eq!(decode_value("decoder = 'raw'", json!("[1]")), Ok(json!("WzFd")));
    assert_eq!(decode_value("decoder = 'text'", json!("\u{feff}é\"\n")), Ok(json!("é\"\n")));
    assert_eq!(decode_value("decoder = 'text'\ncharset = 'Latin1'", json!({ "base64": "6Q==" })), Ok(json!("é")));
    for with_bom in ["/v8AaABp", "//5oAGkA"] {
        assert_eq!(
            decode_value("decoder = 'text'\ncharset = 'UTF-16'", json!({ "base64": with_bom })),
            Ok(json!("hi"))
        );
    }
    assert!(decode_value("decoder = 'text'", json!({ "base64": "6Q==" })).unwrap_err().contains("not valid UTF-8"));
    assert!(decode_value("", json!({ "base64": "Iuki" })).unwrap_err().contains("invalid UTF-8 at byte 1"));
    assert_eq!(decode_value("", json!("\u{feff}{}")), Ok(json!({})));
    assert!(decode_value("", json!("\u{feff}\u{feff}{}")).is_err());
}

#[test]
fn numbers_keep_their_text_and_lone_surrogates_are_replaced() {
    let numbers = "[9007199254740993,18446744073709551616,0.10000000000000000001,1.10,1e400]";
    let input = format!(r#"{{"card":"12345","n":{numbers},"s":"\ud83d","t":"\ud83d\ude00"}}"#);
    let expected = input.replace(r#""\ud83d""#, r#""\ufffd""#);
    let run_steps = |steps: &str| {
        TestDirectory::new(&format!("{VALUE_ONLY}{FROM_STDIN}{steps}{TO_STDOUT}"))
            .run_with_stdin("run p.toml", &input)
            .assert_success()
            .stdout
    };
    assert_eq!(run_steps("").trim_end(), expected);
    assert_eq!(run_steps("[[step]]\nwhere = { 'value.s' = \"\\uFFFD\" }\n").trim_end(), expected);
    assert_eq!(
        run_steps(&format!("[[step]]\nmap = {:?}\n", get_prebuilt_path("redact"))).trim_end(),
        expected.replace("12345", "**** 2345")
    );
}

#[test]
fn where_operators_match_as_expected() {
    let value = r#"{"n":9007199254740993,"s":"b\u00e9","t":true,"z":null,"l":[{"a.b":5}],"d":1,"\u0064":2.0}"#;
    let record = json!({ "key": "7", "headers": [["h", "1"], ["h", "2"], ["null", null], ["x", { "base64": "/w==" }]], "timestamp": 1000, "value": value });
    let cases = [
        ("value.n = 9007199254740993", true),
        ("value.n = 9007199254740992", false),
        ("value.n = { gt = 9007199254740992, lte = 1e16 }", true),
        ("value.n = '9007199254740993'", false),
        ("'value.s' = 'bé', value.t = true", true),
        ("'value.s' = 'bé', value.t = false", false),
        ("value.s = { gte = 'b', lt = 'c', matches = '^b.$' }", true),
        ("value.s = { in = ['a', 'bé'], not = { matches = 'x' } }", true),
        ("value.s = { not = ['a', 'bé'] }", false),
        ("value.missing = { not = 1 }", true),
        ("value.missing = { lt = 1 }", false),
        ("value.z = { exists = true }, value.s.x = { exists = false }", true),
        ("'value.l[0][\"a.b\"]' = 5", true),
        ("value.d = 2", true),
        ("key = 7, topic = 't', partition = 3, offset = { lt = 10 }", true),
        ("headers.h = '1'", true),
        ("headers.h = { not = '1' }", false),
        ("headers.null = { exists = true, not = '' }", true),
        ("headers.x = \"\\uFFFD\"", false),
        ("timestamp = { gt = '1970-01-01T00:00:00Z', lte = 1970-01-01T00:00:01Z }", true),
    ];
    // One sink per condition, so that a single run evaluates all of them.
    let sinks = cases
        .iter()
        .enumerate()
        .map(|(n, (condition, _))| format!("[sink.s{n}]\ntype = 'null'\nwhere = {{ {condition} }}\n"));
    let directory = TestDirectory::new(&format!("{FROM_STDIN}format = 'records'\n{}", sinks.collect::<String>()));
    let status = directory.run_with_stdin("run p.toml --json", build_record_line(record)).assert_success().parse_json();
    for (n, (condition, expected)) in cases.iter().enumerate() {
        assert_eq!(status["stages"][format!("sink.s{n}")]["events_out"] == 1, *expected, "{condition}");
    }
}

#[test]
fn leading_where_runs_before_decoding() {
    let records = [json!({ "key": "binary", "value": "not JSON" }), json!({ "key": "json", "value": "1" })];
    assert_eq!(
        run_records(&format!("[[step]]\nwhere = {{ key = 'json' }}\n{TO_STDOUT}"), &records)
            .assert_success()
            .parse_json()["value"],
        1
    );
}

#[test]
fn mapping_sets_event_fields_for_sinks() {
    let mapping = "[mapping]\nid = 'value.id'\nname = '{topic}.{value.type}'\nkey = 'c-{value.customer}'\n\
                   headers.old = 'key'\nheaders.kind = { literal = 'value.type' }\ntags.fixed = 'plain'\ntags.gone = 'value.gone'\n";
    let values =
        [r#"{"id":7,"type":"paid","customer":"a\u00e9"}"#, "{}"].map(|value| json!({ "key": "k", "value": value }));
    let events = parse_json_lines(
        &run_records(&format!("{mapping}{TO_STDOUT}encoder = 'event'\nwhere = {{ tags.fixed = 'plain' }}\n"), &values)
            .assert_success()
            .stdout,
    );
    let select_fields = |event: &Value| {
        json!([event["id"], event["name"], event["app"], event["tags"], event["data"]["key"], event["data"]["headers"]])
    };
    let (tags, headers) = (json!({ "fixed": "plain", "gone": "" }), json!({ "old": "k", "kind": "value.type" }));
    assert_eq!(select_fields(&events[0]), json!(["7", "t.paid", "p", tags, "c-aé", headers]));
    assert_eq!(select_fields(&events[1]), json!(["t-3-9", "t.", "p", tags, null, headers]));
}

#[test]
fn fan_out_events_get_numbered_ids() {
    let settings = format!("[[step]]\nmap = {:?}\n{TO_STDOUT}encoder = 'event'\n", get_prebuilt_path("misbehaving"));
    let events = parse_json_lines(
        &run_records(&settings, &[json!({ "value": r#"{"do":"fan-out","n":3}"# })]).assert_success().stdout,
    );
    assert_eq!(events.iter().map(|event| &event["id"]).collect::<Vec<_>>(), ["t-3-9", "t-3-9-2", "t-3-9-3"]);
}

#[test]
fn event_is_routed_to_every_matching_sink_or_filtered() {
    let build_sink = |name: &str, condition: &str| {
        format!(
            "[sink.{name}]\ntype = 'file'\npath = '{name}'\nencoder = 'original'\nwhere = {{ value = {condition} }}\n"
        )
    };
    let directory = TestDirectory::new(&format!(
        "{FROM_STDIN}{}{}",
        build_sink("low", "{ lte = 2 }"),
        build_sink("even", "{ in = [2, 4] }")
    ));
    assert_eq!(
        directory.run_with_stdin("run p.toml --json", "1\n 2.0\n3\n4\n").assert_success().get_record_counts(),
        [4, 3, 1, 0]
    );
    assert_eq!((directory.read_file("low"), directory.read_file("even")), ("1\n 2.0\n".into(), " 2.0\n4\n".into()));
}

#[test]
fn step_applies_its_tombstone_policy() {
    let run_with_policy = |tombstones: &str| {
        let step = format!(
            "[[step]]\nfilter = {:?}\nconfig.min = 1\ntombstones = '{tombstones}'\n",
            get_prebuilt_path("large")
        );
        let records =
            [json!(r#"{"amount":5}"#), Value::Null, json!(r#"{"amount":6}"#)].map(|value| json!({ "value": value }));
        run_records(&format!("{step}{TO_STDOUT}encoder = 'original'\n"), &records)
    };
    assert_eq!(
        run_with_policy("pass").assert_success().get_stdout_lines(),
        [r#"{"amount":5}"#, "null", r#"{"amount":6}"#]
    );
    assert_eq!(run_with_policy("drop").assert_success().get_stdout_lines().len(), 2);
    run_with_policy("call").assert_exit_code(1).assert_stderr_contains("`tombstones = \"pass\"`");
}

#[test]
fn poison_halt_reports_position_stage_and_cause_without_the_value() {
    let step = format!(
        "[[step]]\nwhere = {{ offset = {{ gt = 0 }} }}\n[[step]]\nfilter = {:?}\nconfig.min = 1\n",
        get_prebuilt_path("large")
    );
    let directory = TestDirectory::new(&format!("{VALUE_ONLY}{FROM_STDIN}{step}{TO_STDOUT}"));
    let output = directory
        .run_with_stdin("run p.toml", "{\"amount\":2}\n{\"amount\":\"4111\"}\n{\"amount\":3}\n")
        .assert_exit_code(1);
    assert_eq!(output.stdout, "{\"amount\":2}\n");
    assert!(!output.stderr.contains("4111"));
    output
        .assert_stderr_contains(
            "step 2 (large.wasm) failed on stdin[0] at offset 2: invalid type: string, expected f64",
        )
        .assert_stderr_contains("[dead_letter]");
}

#[test]
#[ignore = "needs the samples"]
fn all_valid_texts_of_the_json_test_suite_are_accepted() {
    let files = std::fs::read_dir(std::env::var("SAMPLES").unwrap() + "/jsontestsuite")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let texts: Vec<_> = files
        .filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("y_"))
        .map(|path| std::fs::read_to_string(path).unwrap())
        .collect();
    assert!(texts.len() > 90);
    let records: Vec<_> = texts.iter().map(|text| json!({ "value": text, "headers": [["op", "echo"]] })).collect();
    for steps in
        [String::new(), format!("[[step]]\nmap = {:?}\nconfig.secret = ''\n", get_prebuilt_path("conformance-mapper"))]
    {
        let values = parse_json_lines(&run_records(&format!("{steps}{TO_STDOUT}"), &records).assert_success().stdout)
            .into_iter()
            .map(|mut event| event["value"].take());
        assert_eq!(
            values.collect::<Vec<_>>(),
            texts.iter().map(|text| serde_json::from_str::<Value>(text).unwrap()).collect::<Vec<_>>()
        );
    }
}

#[test]
fn ordering_operators_parse_numeric_and_timestamp_strings() {
    for (condition, value, expected) in [
        ("gt = 1000", r#""5000""#, true),
        ("gt = 0", r#""42.00""#, true),
        ("gt = '1000'", r#""9""#, false),
        ("gt = '1000'", "5000", true),
        ("gt = '${MIN:-1000}'", r#""9""#, false),
        ("gt = '${MIN:-1000}'", r#""n/a""#, false),
        ("gt = 1000", r#""Infinity""#, true),
        ("in = [5000]", r#""5000""#, false),
        ("gt = '2026-07-29T10:00:00Z'", r#""2026-07-29T10:00:00.500Z""#, true),
        ("gt = '2026-07-29T10:00:00Z'", r#""2026-07-29T12:00:00+09:00""#, false),
    ] {
        let output = run_records(&format!("{TO_STDOUT}where.value = {{ {condition} }}"), &[json!({ "value": value })]);
        assert_eq!(output.assert_success().get_stdout_lines().len(), usize::from(expected), "{value} {condition}");
    }
}

#[test]
fn decode_error_names_gzip_and_json_arrays() {
    let gzip = json!({ "value": { "base64": "H4sIAAAAAAAAA6uuBQBDv6ajAgAAAA==" } });
    run_records(TO_STDOUT, &[gzip]).assert_exit_code(1).assert_stderr_contains("it is gzip-compressed");
    for format in ["lines", "records"] {
        let directory = TestDirectory::new(&format!("{FROM_STDIN}format = '{format}'\n{TO_STDOUT}"));
        directory
            .run_with_stdin("run p.toml", "[\n  {\"a\":1},\n  {\"a\":2}\n]\n")
            .assert_exit_code(1)
            .assert_stderr_contains("a JSON array");
    }
}
