use opentelemetry_proto::tonic::metrics::v1::MetricsData;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::Encoding::{OtlpJson, OtlpProto};
use super::Signal::{Logs, Metrics, Traces};
use super::*;
use crate::seeded;

const EMPTY_LOG_PREFIX: &str =
    r#"{"otel_signal":"logs","resource":{"attributes":{}},"scope":{"name":"","attributes":{}},"#;

fn decode_with_attributes(
    encoding: Encoding,
    bytes: &[u8],
    extra_attributes: &[(String, String)],
) -> Result<Vec<String>, String> {
    let mut events = Vec::new();
    decode_events(encoding, bytes, extra_attributes, &mut b"stale data".to_vec(), &mut |event| {
        assert!(crate::json::validate_json(event).is_ok() && is_event(event), "{}", String::from_utf8_lossy(event));
        events.push(String::from_utf8(event.to_vec()).unwrap());
        true
    })?;
    Ok(events)
}

fn decode_to_strings(encoding: Encoding, bytes: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    decode_with_attributes(encoding, bytes.as_ref(), &[])
}

fn parse_events(events: &[String]) -> Vec<Value> {
    events.iter().map(|event| serde_json::from_str(event).unwrap()).collect()
}

fn take_request(requests: &mut Requests, signal: Signal) -> Vec<u8> {
    let mut request = Vec::new();
    assert_eq!(requests.take_request(signal, &mut request), !request.is_empty());
    request
}

fn encode_events(signal: Signal, events: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut requests = Requests::default();
    for event in events {
        assert_eq!(requests.add_event(event.as_ref()), Ok(signal));
    }
    take_request(&mut requests, signal)
}

/// Re-encodes `request` with prost. Tests compare bytes because NaN is not equal to itself.
fn canonicalize_request(signal: Signal, request: &[u8]) -> Vec<u8> {
    match signal {
        Logs => LogsData::decode(request).unwrap().encode_to_vec(),
        Metrics => MetricsData::decode(request).unwrap().encode_to_vec(),
        Traces => TracesData::decode(request).unwrap().encode_to_vec(),
    }
}

fn encode_delimited(tag: usize, contents: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    wire::write_field(&mut out, tag, wire::Value::Bytes(contents));
    out
}

fn wrap_item(item: &[u8]) -> Vec<u8> {
    encode_delimited(1, &encode_delimited(2, &encode_delimited(2, item)))
}

fn decode_json_log(members: &str) -> Result<String, String> {
    let request = [r#"{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"#, members, "}]}]}]}"].concat();
    Ok(decode_to_strings(OtlpJson(Logs), request)?.remove(0).replace(EMPTY_LOG_PREFIX, ""))
}

#[test]
fn any_values_round_trip_with_their_types() {
    for (otlp, event) in [
        (r#"{"intValue":5}"#, "5"),
        (r#"{"int_value":"-9223372036854775808"}"#, "-9223372036854775808"),
        (r#"{"doubleValue":5}"#, "5.0"),
        (r#"{"doubleValue":"-Infinity"}"#, r#"{"$double":"-Infinity"}"#),
        (r#"{"doubleValue":"NaN:7ff0000000000002"}"#, r#"{"$double":"NaN:7ff0000000000002"}"#),
        (r#"{"bytesValue":"_w"}"#, r#"{"$bytes":"/w=="}"#),
        (r#"{"stringValue":"\ud83d"}"#, "\"\u{fffd}\""),
        (r#"{"stringValue":null,"future":1}"#, "null"),
        (r#"{"arrayValue":{"values":[{},{"boolValue":false},{"arrayValue":{}}]}}"#, "[null,false,[]]"),
        (r#"{"kvlistValue":{"values":[{"key":"$bytes","value":{"stringValue":""}}]}}"#, r#"{"$$bytes":""}"#),
        (r#"{"kvlistValue":{"values":[{"key":"a"},{"key":"a"}]}}"#, r#"{"a":null,"a":null}"#),
    ] {
        let rest = format!(r#""severity_number":0,"body":{event},"attributes":{{}}}}"#);
        assert_eq!(decode_json_log(&format!(r#""body":{otlp}"#)), Ok(rest.clone()));
        let expected = [EMPTY_LOG_PREFIX.to_owned() + &rest];
        assert_eq!(decode_to_strings(OtlpProto(Logs), encode_events(Logs, &expected)).unwrap(), expected);
    }
}

#[test]
fn accepts_all_otlp_json_representations() {
    for time in ["1544712660300000000", "\"1544712660300000000\"", "1.5447126603e18"] {
        assert_eq!(
            decode_json_log(&format!(
                r#""timeUnixNano":{time},"severity_number":"SEVERITY_NUMBER_WARN2","traceId":"""#
            ))
            .unwrap(),
            r#""time_unix_nano":1544712660300000000,"severity_number":14,"attributes":{}}"#
        );
    }
    let link = json!({ "traceId": "5B8EFFF798038103d269b633813fc60c", "spanId": "EEE19B7EC3C1B174" });
    let span = json!({ "kind": "SPAN_KIND_CLIENT", "links": [link], "status": { "code": 2 }, "future": [{}] });
    let request = json!({ "future": 1, "resourceSpans": [{ "scopeSpans": [{ "spans": [span] }] }] });
    let event = parse_events(&decode_to_strings(OtlpJson(Traces), format!("\u{feff}{request:#}")).unwrap()).remove(0);
    assert_eq!((&event["kind"], &event["status"]["code"]), (&json!(3), &json!(2)));
    assert_eq!(
        event["links"],
        json!([{ "trace_id": "5b8efff798038103d269b633813fc60c", "span_id": "eee19b7ec3c1b174", "attributes": {} }])
    );
}

#[test]
fn otlp_json_errors_include_path_and_omit_value() {
    for (members, reason) in [
        (r#""traceId":"W47/95gDgQPSabYzgT/GDA==""#, "traceId must be 32 hex digits"),
        (r#""timeUnixNano":-1"#, "timeUnixNano must be an unsigned 64-bit integer"),
        (r#""body":{"intValue":1.5}"#, "body.intValue must be a 64-bit integer"),
        (r#""body":"secret""#, "body must be an object"),
        (r#""flags":1,"flags":2"#, "flags is a duplicate member"),
    ] {
        assert_eq!(
            decode_json_log(members).unwrap_err(),
            format!("invalid OTLP logs JSON: resourceLogs[0].scopeLogs[0].logRecords[0].{reason}")
        );
    }
}

#[test]
fn rejects_wrong_encoding_or_signal() {
    let error = |encoding, bytes: &[u8]| decode_to_strings(encoding, bytes).unwrap_err();
    assert!(error(OtlpProto(Logs), b"\n{\"resourceLogs\":[]}").contains("otlp_json"));
    assert!(error(OtlpProto(Logs), b"hi").contains("only unknown fields"));
    assert!(error(OtlpJson(Logs), br#"{"resourceSpans":[]}"#).contains("the request contains traces"));
    assert!(error(OtlpJson(Logs), br#"{"message":"hi"}"#).contains("only unknown members"));

    let items = [
        (Logs, r#"{"otel_signal":"logs","time_unix_nano":1,"body":"a"}"#),
        (Metrics, r#"{"otel_signal":"metrics","name":"a","gauge":{}}"#),
        (Traces, r#"{"otel_signal":"traces","span_id":"0101010101010101","start_time_unix_nano":1}"#),
    ];
    for (signal, event) in items {
        for other in Signal::ALL.into_iter().filter(|&other| other != signal) {
            let error = error(OtlpProto(other), &encode_events(signal, &[event]));
            assert!(error.starts_with(&format!("the value contains OTLP {}", signal.as_str())), "{error}");
        }
    }
}

#[test]
fn empty_groups_produce_no_events() {
    for request in ["{}", r#"{"resourceLogs":[],"future":1}"#, r#"{"resourceLogs":[{},{"scopeLogs":[{}]}]}"#] {
        assert_eq!(decode_to_strings(OtlpJson(Logs), request), Ok(Vec::new()));
    }
    assert_eq!(decode_to_strings(OtlpProto(Logs), b""), Ok(Vec::new()));
}

#[test]
fn merges_unordered_and_split_protobuf_fields() {
    // Unpacked and packed bucket counts, separated by a known and an unknown field.
    let buckets = b"\x10\x01\x08\x03\xf8\x07\x00\x12\x02\x02\x03";
    let histogram = encode_delimited(10, &encode_delimited(1, &encode_delimited(8, buckets)));
    let metric = [
        encode_delimited(1, b"old"),
        encode_delimited(5, b""),
        histogram,
        encode_delimited(1, b"new"),
        encode_delimited(10, b"\x10\x02"),
    ];
    let event = parse_events(&decode_to_strings(OtlpProto(Metrics), wrap_item(&metric.concat())).unwrap()).remove(0);
    assert!(event["name"] == "new" && event.get("gauge").is_none());
    let point = json!({ "attributes": {}, "count": 0, "positive": { "offset": -2, "bucket_counts": [1, 2, 3] } });
    assert_eq!(event["exponential_histogram"], json!({ "data_points": [point], "aggregation_temporality": 2 }));
}

#[test]
fn enforces_nesting_limit() {
    let nested = |depth| {
        let body = (0..depth)
            .fold(Vec::new(), |inner, _| encode_delimited(6, &encode_delimited(1, &encode_delimited(2, &inner))));
        decode_to_strings(OtlpProto(Logs), wrap_item(&encode_delimited(5, &body)))
    };
    let deepest = nested(240).unwrap();
    assert_eq!(decode_to_strings(OtlpProto(Logs), encode_events(Logs, &deepest)).unwrap(), deepest);
    let error = nested(241).unwrap_err();
    assert!(error.ends_with("is nested too deeply") && error.len() < 300, "{error}");
}

#[test]
fn extra_attributes_override_resource_attributes() {
    let event = r#"{"otel_signal":"logs","resource":{"attributes":{"a":1,"b":{"a":2}}},"attributes":{"a":3}}"#;
    let decoded = decode_with_attributes(OtlpProto(Logs), &encode_events(Logs, &[event]), &[("a".into(), "x".into())])
        .unwrap()
        .remove(0);
    assert!(decoded.contains(r#""resource":{"attributes":{"b":{"a":2},"a":"x"}}"#), "{decoded}");
    assert!(decoded.ends_with(r#""attributes":{"a":3}}"#), "{decoded}");
}

#[test]
fn decoding_stops_when_callback_returns_false() {
    let (request, mut count) = (wrap_item(b"").repeat(5), 0);
    let on_event = &mut |_: &[u8]| {
        count += 1;
        count < 2
    };
    decode_events(OtlpProto(Logs), &request, &[], &mut Vec::new(), on_event).unwrap();
    assert_eq!(count, 2);
}

#[test]
fn items_are_regrouped_in_order_of_first_appearance() {
    let request = encode_events(
        Logs,
        &[
            r#"{"otel_signal":"logs","resource":{"schema_url":"r"},"scope":{"name":"s","version":"1"},"body":1}"#,
            r#"{"otel_signal":"logs","body":4}"#,
            r#"{"otel_signal":"logs","resource":{"schema_url":"r"},"scope":{},"body":3}"#,
            r#" { "body" : 2, "scope": {"version":"1","name":"s"}, "resource": {"attributes":{},"schema_url":"r"}, "otel_signal": "logs" } "#,
            r#"{"scope":null,"resource":{},"otel_signal":"logs","body":5}"#,
        ],
    );
    let resources = LogsData::decode(request.as_slice()).unwrap().resource_logs;
    assert_eq!(resources.iter().map(|resource| resource.scope_logs.len()).collect::<Vec<_>>(), [2, 1]);
    let decoded = parse_events(&decode_to_strings(OtlpProto(Logs), request).unwrap());
    assert_eq!(decoded.iter().map(|event| event["body"].as_i64().unwrap()).collect::<Vec<_>>(), [1, 2, 3, 4, 5]);
}

#[test]
fn invalid_event_reports_path_and_leaves_request_unchanged() {
    let valid_event = format!(r#"{EMPTY_LOG_PREFIX}"body":1}}"#);
    let mut requests = Requests::default();
    requests.add_event(valid_event.as_bytes()).unwrap();
    for (event, expected_prefix) in [
        (json!([]), "value must be an object"),
        (json!({ "otel_signal": "log" }), "value.otel_signal must be"),
        (json!({ "otel_signal": "logs", "body": 1, "level": 1 }), "value.level is not a field"),
        (json!({ "otel_signal": "logs", "scope": { "name": "a", "x": 1 } }), "value.scope.x is not a field"),
        (
            json!({ "otel_signal": "logs", "attributes": { "a.b": { "$bytes": "?" } } }),
            r#"value.attributes["a.b"]["$bytes"] must be base64"#,
        ),
        (
            json!({ "otel_signal": "logs", "body": { "a": 1, "$bytes": "" } }),
            r#"value.body["$bytes"] must be the only"#,
        ),
        (json!({ "otel_signal": "traces", "links": [{}, { "span_id": "1" }] }), "value.links[1].span_id must be 16"),
        (json!({ "otel_signal": "metrics", "gauge": {}, "sum": {} }), "value.sum conflicts with another member"),
    ] {
        let error = requests.add_event(event.to_string().as_bytes()).unwrap_err();
        assert!(error.starts_with(expected_prefix), "{error}");
    }
    requests.add_event(valid_event.as_bytes()).unwrap();
    let repeated = format!(r#"{EMPTY_LOG_PREFIX}"scope":{{}}}}"#);
    assert_eq!(requests.add_event(repeated.as_bytes()).unwrap_err(), "value.scope is a duplicate member");
    assert_eq!(
        Signal::ALL.map(|signal| take_request(&mut requests, signal)),
        [encode_events(Logs, &[&valid_event, &valid_event]), vec![], vec![]]
    );
}

#[test]
fn replaces_truncated_utf8_sequence() {
    let mut requests = Requests::default();
    requests.add_log(Body::Json(b"\"cut?\""), None, &[]).unwrap();
    let request: Vec<_> =
        take_request(&mut requests, Logs).iter().map(|&byte| if byte == b'?' { 0xC3 } else { byte }).collect();
    assert_eq!(parse_events(&decode_to_strings(OtlpProto(Logs), request).unwrap())[0]["body"], "cut\u{fffd}");
}

#[test]
fn non_telemetry_values_become_log_bodies() {
    let line = br#"{"signal":"logs","a":{"otel_signal":"logs"},"$bytes":[1,1.0,18446744073709551616,1e400]}"#;
    assert!(!is_event(line) && !is_event(b"\"otel_signal\"") && is_event(br#" {"a":1, "otel_signal":0}"#));
    let mut requests = Requests::default();
    requests.add_log(Body::Json(line), Some(5), &[]).unwrap();
    requests.add_log(Body::Json(b"\"text\""), Some(-1), &[]).unwrap();
    requests.add_log(Body::Bytes(b"\xff"), None, &[]).unwrap();
    let decoded = parse_events(&decode_to_strings(OtlpProto(Logs), take_request(&mut requests, Logs)).unwrap());
    assert_eq!(decoded[0]["body"]["$$bytes"], json!([1, 1.0, "18446744073709551616", "1e400"]));
    assert!(decoded[0]["observed_time_unix_nano"] == 5_000_000 && decoded[1].get("observed_time_unix_nano").is_none());
    assert_eq!((&decoded[1]["body"], &decoded[2]["body"]), (&json!("text"), &json!({ "$bytes": "/w==" })));
}

#[test]
#[ignore = "requires the sample corpus"]
fn decodes_official_otlp_examples() {
    let directory =
        std::path::PathBuf::from(std::env::var("SAMPLES").expect("SAMPLES must be set to the corpus directory"))
            .join("otlp-json");
    let read = |name: &str, signal| {
        let decoded = decode_to_strings(OtlpJson(signal), std::fs::read(directory.join(name)).unwrap()).unwrap();
        assert_eq!(
            decode_to_strings(OtlpProto(signal), canonicalize_request(signal, &encode_events(signal, &decoded)))
                .unwrap(),
            decoded
        );
        let decoded = parse_events(&decoded);
        assert!(decoded.iter().all(|event| event["resource"]["attributes"]["service.name"] == "my.service"));
        assert!(decoded.iter().all(|event| event["scope"]["name"] == "my.library"));
        decoded
    };
    let (log, event) = (read("logs.json", Logs).remove(0), read("events.json", Logs).remove(0));
    assert!(log["time_unix_nano"] == 1_544_712_660_300_000_000u64 && log["severity_number"] == 10);
    assert!(log["attributes"]["int.attribute"] == 10 && log["attributes"]["double.attribute"] == 637.704);
    assert_eq!(log["attributes"]["map.attribute"], json!({ "some.map.key": "some value" }));
    assert!(event["event_name"] == "browser.page_view" && event["body"]["type"] == 0);

    let span = read("trace.json", Traces).remove(0);
    assert!(span["trace_id"] == "5b8efff798038103d269b633813fc60c" && span["parent_span_id"] == "eee19b7ec3c1b173");
    assert!(span["kind"] == 2 && span["end_time_unix_nano"] == 1_544_712_661_000_000_000u64);

    let metrics = read("metrics.json", Metrics);
    assert_eq!(metrics[0]["sum"]["data_points"][0]["as_double"], json!(5.0));
    assert_eq!(metrics[1]["gauge"]["data_points"][0]["attributes"]["my.gauge.attr"], "some value");
    assert_eq!(metrics[2]["histogram"]["data_points"][0]["min"], json!(0.0));
    let buckets = &metrics[3]["exponential_histogram"]["data_points"][0]["positive"];
    assert_eq!(*buckets, json!({ "offset": 1, "bucket_counts": [0, 2] }));
}

/// Arbitrary JSON whose member names are often OTLP field names.
fn generate_json_text() -> impl Strategy<Value = String> {
    let leaf = r#"null|true|-?[1-9][0-9]{0,20}(\.5)?(e[0-9]{1,3})?|"(NaN:?|\+|-|\.)?[0-9a-f]{0,16}""#;
    let name = r"body|attributes|resource|scope|key|value|values|arrayValue|kvlistValue|intValue|span_id|flags|links|status|histogram|data_points|bucket_counts|sum|schema_url|\$?\$bytes|\$double";
    leaf.prop_recursive(5, 32, 3, move |inner| {
        let member = (name, inner.clone()).prop_map(|(name, value)| format!("\"{name}\": {value}"));
        prop_oneof![
            1 => prop::collection::vec(inner, 0..3).prop_map(|items| format!("[{}]", items.join(","))),
            3 => prop::collection::vec(member, 0..3).prop_map(|members| format!("{{{}}}", members.join(","))),
        ]
    })
}

/// Asserts that input that decodes can be re-encoded and then yields the same number of events.
fn assert_round_trip_if_valid(encoding: Encoding, signal: Signal, bytes: &[u8]) {
    if let Ok(decoded) = decode_to_strings(encoding, bytes) {
        assert_eq!(decode_to_strings(OtlpProto(signal), encode_events(signal, &decoded)).unwrap().len(), decoded.len());
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn requests_round_trip(seed in any::<u64>()) {
        for signal in Signal::ALL {
            let request = generate::generate_request(signal, seed);
            let decoded = decode_to_strings(OtlpProto(signal), &request).unwrap();
            prop_assert!(canonicalize_request(signal, &encode_events(signal, &decoded)) == request, "{:#?}", decoded);

            let mut merged = Requests::default();
            for event in &decoded {
                merged.add_request(signal, &encode_events(signal, &[event]));
            }
            prop_assert!(canonicalize_request(signal, &take_request(&mut merged, signal)) == request, "{:#?}", decoded);
        }
    }

    #[test]
    fn corrupted_protobuf_never_panics(seed in any::<u64>(), garbage in prop::collection::vec(any::<u8>(), 0..40)) {
        let mut rng = fastrand::Rng::with_seed(seed);
        for signal in Signal::ALL {
            let mut request = generate::generate_request(signal, seed);
            let truncated = request[..rng.usize(..request.len())].to_vec();
            for _ in 0..rng.usize(1..4) {
                let index = rng.usize(..request.len());
                request[index] ^= 1u8 << rng.u8(..8);
            }
            for bytes in [&truncated, &request, &garbage, &wrap_item(&garbage)] {
                assert_round_trip_if_valid(OtlpProto(signal), signal, bytes);
                assert_round_trip_if_valid(OtlpJson(signal), signal, bytes);
            }
        }
    }

    #[test]
    fn arbitrary_json_is_rejected_or_encodes_to_valid_request(text in generate_json_text()) {
        let mut requests = Requests::default();
        requests.add_log(Body::Json(text.as_bytes()), None, &[]).unwrap();
        let members = text.strip_prefix('{').filter(|rest| *rest != "}").map_or(format!("\"body\":{text}}}"), str::to_owned);
        for (signal, group, items) in [(Logs, "Logs", "logRecords"), (Metrics, "Metrics", "metrics"), (Traces, "Spans", "spans")] {
            let event = format!(r#"{{"otel_signal":"{}",{members}"#, signal.as_str());
            let count = usize::from(requests.add_event(event.as_bytes()).is_ok()) + usize::from(signal == Logs);
            let request = canonicalize_request(signal, &take_request(&mut requests, signal));
            prop_assert_eq!(decode_to_strings(OtlpProto(signal), request).unwrap().len(), count);

            let request = format!(r#"{{"resource{group}":[{{"scope{group}":[{{"{items}":[{text}]}}]}}]}}"#);
            assert_round_trip_if_valid(OtlpJson(signal), signal, request.as_bytes());
        }
    }
}
