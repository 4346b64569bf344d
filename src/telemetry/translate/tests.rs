#[path = "../../../benches/support/telemetry_samples.rs"]
mod examples;
mod samples;

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use examples::{write_jaeger_proto, write_zipkin_proto, write_zipkin_thrift};
use opentelemetry_proto::tonic::common::v1::any_value::Value as Typed;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::ResourceSpans;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::json_reader::MAX_VALUE_DEPTH;
use super::limits::{MAX_EVENTS, MAX_ITEMS};
use super::{
    decode_azure_resource_logs, decode_jaeger_json, decode_jaeger_proto, decode_zipkin_json, decode_zipkin_proto,
    decode_zipkin_thrift,
};
use crate::seeded;

const KINDS: [&str; 6] = ["", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"];

fn value_to_json(value: &AnyValue) -> Value {
    match &value.value {
        Some(Typed::StringValue(text)) => json!(text),
        Some(Typed::BoolValue(flag)) => json!(flag),
        Some(Typed::IntValue(number)) => json!(number),
        Some(Typed::DoubleValue(number)) => json!(number),
        Some(Typed::BytesValue(bytes)) => json!({"bytes": hex::encode(bytes)}),
        Some(Typed::ArrayValue(array)) => array.values.iter().map(value_to_json).collect(),
        Some(Typed::KvlistValue(list)) => attributes_to_json(&list.values),
        _ => Value::Null,
    }
}

fn attributes_to_json(attributes: &[KeyValue]) -> Value {
    let pairs = attributes.iter().map(|pair| (pair.key.clone(), value_to_json(pair.value.as_ref().unwrap())));
    let members: serde_json::Map<String, Value> = pairs.collect();
    assert_eq!(members.len(), attributes.len(), "duplicate attribute key");
    Value::Object(members)
}

/// Flattens each span with its resource and scope into compact JSON for assertions.
fn flatten_spans(resources: &[ResourceSpans]) -> Vec<Value> {
    let mut flattened = Vec::new();
    for resource in resources {
        for (scoped, span) in
            resource.scope_spans.iter().flat_map(|scope| scope.spans.iter().map(move |span| (scope, span)))
        {
            let scope = scoped.scope.as_ref().unwrap();
            let events = span
                .events
                .iter()
                .map(|event| json!([event.time_unix_nano, event.name, attributes_to_json(&event.attributes)]));
            let links = span.links.iter().map(|link| {
                json!([hex::encode(&link.trace_id), hex::encode(&link.span_id), attributes_to_json(&link.attributes)])
            });
            let (events, links): (Value, Value) = (events.collect(), links.collect());
            let status = span.status.as_ref().map(|status| json!([status.code, status.message]));
            flattened.push(json!({
                "resource": attributes_to_json(&resource.resource.as_ref().unwrap().attributes),
                "scope": [scope.name, scope.version],
                "trace": hex::encode(&span.trace_id), "id": hex::encode(&span.span_id),
                "parent": hex::encode(&span.parent_span_id),
                "name": span.name, "kind": KINDS[span.kind as usize], "flags": span.flags, "state": span.trace_state,
                "start": span.start_time_unix_nano, "end": span.end_time_unix_nano, "status": status,
                "tags": attributes_to_json(&span.attributes), "events": events, "links": links,
                "dropped": span.dropped_events_count,
            }));
        }
    }
    flattened
}

#[track_caller]
fn assert_members(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&actual[name], value, "{name} in {actual}");
    }
}

fn merge_objects(mut base: Value, overrides: Value) -> Value {
    base.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    base
}

fn serialize_json(value: &Value) -> Vec<u8> {
    value.to_string().into_bytes()
}

/// Decodes from JSON and from Protobuf and asserts that the results are equal.
fn translate_jaeger_span(overrides: Value) -> Value {
    let span = merge_objects(json!({"traceId": "AAAAAAAAAAE=", "spanId": "AAAAAAAAAAI="}), overrides);
    let resources = decode_jaeger_json(&serialize_json(&span)).unwrap();
    assert_eq!(resources, decode_jaeger_proto(&write_jaeger_proto(&span)).unwrap());
    flatten_spans(&resources).remove(0)
}

/// Decodes from JSON and from Protobuf and asserts that the results are equal.
fn translate_zipkin_spans(spans: &Value) -> Vec<Value> {
    let resources = decode_zipkin_json(&serialize_json(spans)).unwrap();
    assert_eq!(resources, decode_zipkin_proto(&write_zipkin_proto(spans)).unwrap());
    flatten_spans(&resources)
}

fn build_zipkin_span(overrides: Value) -> Value {
    merge_objects(json!({"traceId": "0000000000000001", "id": "0000000000000002", "timestamp": 1}), overrides)
}

fn translate_zipkin_span(overrides: Value) -> Value {
    translate_zipkin_spans(&json!([build_zipkin_span(overrides)])).remove(0)
}

fn translate_thrift_span(overrides: Value) -> Vec<Value> {
    flatten_spans(
        &decode_zipkin_thrift(&write_zipkin_thrift(&json!([merge_objects(
            json!({"trace_id": 1, "id": 2}),
            overrides
        )])))
        .unwrap(),
    )
}

fn translate_azure_records(records: &str) -> Vec<Value> {
    let mut flattened = Vec::new();
    for resource in decode_azure_resource_logs(format!(r#"{{"records":[{records}]}}"#).as_bytes()).unwrap() {
        flattened.extend(resource.scope_logs[0].log_records.iter().map(|log| {
            json!({
                "resource": attributes_to_json(&resource.resource.as_ref().unwrap().attributes),
                "time": log.time_unix_nano,
                "severity": [log.severity_number, log.severity_text], "tags": attributes_to_json(&log.attributes),
            })
        }));
    }
    flattened
}

fn format_trace_id(low: u128) -> String {
    format!("{low:032x}")
}

fn format_span_id(number: u64) -> String {
    format!("{number:016x}")
}

/// Returns the error of each decoder, if any, in the order of [`EXAMPLES`].
fn collect_errors(input: &[u8]) -> [Option<String>; 6] {
    [
        decode_jaeger_proto(input).err(),
        decode_jaeger_json(input).err(),
        decode_zipkin_proto(input).err(),
        decode_zipkin_json(input).err(),
        decode_zipkin_thrift(input).err(),
        decode_azure_resource_logs(input).err(),
    ]
}

static EXAMPLES: LazyLock<[Vec<u8>; 6]> = LazyLock::new(|| {
    [
        examples::generate_jaeger_proto(),
        examples::generate_jaeger_json(),
        examples::generate_zipkin_proto(),
        examples::generate_zipkin_json(),
        examples::generate_zipkin_thrift(),
        examples::generate_azure_resource_logs(),
    ]
});

#[test]
fn translates_all_jaeger_span_fields() {
    let span = translate_jaeger_span(json!({
        "operationName": "get", "flags": 3, "startTime": "1970-01-01T01:00:01.5+01:00", "duration": "0.000000007s",
        "warnings": ["skew"],
        "tags": [
            {"key": "span.kind", "vStr": "producer"}, {"key": "w3c.tracestate", "vStr": "a=b"},
            {"key": "otel.scope.name", "vStr": "lib"}, {"key": "otel.library.version", "vStr": "1.2"},
            {"key": "otel.dropped_events_count", "vType": "INT64", "vInt64": 4},
            {"key": "s", "vStr": "first"}, {"key": "s", "vStr": "last"}, {"key": "b", "vType": "BOOL"},
            {"key": "i", "vType": "INT64", "vInt64": "-9223372036854775808"},
            {"key": "f", "vType": "FLOAT64", "vFloat64": 2}, {"key": "x", "vType": "BINARY", "vBinary": "/wA="},
        ],
        "logs": [{"timestamp": "1970-01-01T00:00:02Z", "fields": [{"key": "event", "vStr": "retry"}, {"key": "k"}]}],
        "process": {
            "serviceName": "api",
            "tags": [{"key": "hostname", "vStr": "h"}, {"key": "jaeger.version", "vStr": "Go"}],
        },
    }));
    let tags = json!({
        "s": "last", "b": false, "i": i64::MIN, "f": 2.0, "x": {"bytes": "ff00"},
        "jaeger.flags": 3, "jaeger.warnings": ["skew"],
    });
    assert_members(
        &span,
        json!({"trace": format_trace_id(1), "id": format_span_id(2), "parent": "", "name": "get", "kind": "PRODUCER"}),
    );
    assert_members(
        &span,
        json!({"start": 1_500_000_000, "end": 1_500_000_007, "flags": 1, "state": "a=b", "dropped": 4}),
    );
    assert_members(
        &span,
        json!({"scope": ["lib", "1.2"], "tags": tags, "events": [[2_000_000_000, "retry", {"k": ""}]]}),
    );
    let resource = json!({"service.name": "api", "host.name": "h", "opencensus.exporterversion": "Jaeger-Go"});
    assert_members(&span, json!({"resource": resource, "status": null}));
    let unset = translate_jaeger_span(json!({"startTime": "0001-01-01T00:00:00Z", "duration": "5ns"}));
    assert_members(&unset, json!({"start": 0, "end": 5, "resource": {}}));
}

#[test]
fn jaeger_json_accepts_all_protobuf_json_representations() {
    let text = r#"{"trace_id":"_w","span_id":"Ag","logs":null,"new":[{}],"operation_name":"\ud83d",
        "tags":[{"key":"f","v_type":3,"v_float64":"0.1"}]}"#;
    let span = &flatten_spans(&decode_jaeger_json(format!("\u{feff}{text}").as_bytes()).unwrap())[0];
    assert_members(
        span,
        json!({"trace": format_trace_id(255), "id": format_span_id(2), "name": "\u{fffd}", "tags": {"f": 0.1}}),
    );
}

#[test]
fn jaeger_references_map_to_parent_and_links() {
    let build_reference = |trace: u128, span: u64, kind: &str| {
        let (trace, span) = (BASE64_STANDARD.encode(trace.to_be_bytes()), BASE64_STANDARD.encode(span.to_be_bytes()));
        json!({"traceId": trace, "spanId": span, "refType": kind})
    };
    let link = |low: u128, span: u64, kind: &str| {
        let (trace_id, span_id) = (format_trace_id(low), format_span_id(span));
        json!([trace_id, span_id, {"opentracing.ref_type": kind}])
    };
    let references = [
        build_reference(9, 3, "CHILD_OF"),
        build_reference(1, 0, "CHILD_OF"),
        build_reference(1, 4, "FOLLOWS_FROM"),
        build_reference(1, 5, "CHILD_OF"),
        build_reference(1, 6, "CHILD_OF"),
    ];
    let links = [link(9, 3, "child_of"), link(1, 4, "follows_from"), link(1, 6, "child_of")];
    assert_members(
        &translate_jaeger_span(json!({"references": references})),
        json!({"parent": format_span_id(5), "links": links}),
    );
    assert_members(
        &translate_jaeger_span(json!({"references": references[..3]})),
        json!({"parent": format_span_id(4), "links": links[..2]}),
    );
    assert_members(
        &translate_jaeger_span(json!({"references": references[..2]})),
        json!({"parent": "", "links": links[..1]}),
    );
}

#[test]
fn derives_status_from_tags() {
    for (tags, status, remaining_tags) in [
        (json!({"error": "true", "otel.status_code": "OK"}), json!([2, ""]), json!({})),
        (json!({"error": "false"}), Value::Null, json!({"error": "false"})),
        (json!({"error": "refused"}), json!([2, "refused"]), json!({"error": "refused"})),
        (json!({"error": ""}), json!([2, ""]), json!({"error": ""})),
        (json!({"otel.status_code": "error", "otel.status_description": "why"}), json!([2, "why"]), json!({})),
        (json!({"otel.status_code": "STATUS_CODE_OK"}), json!([1, ""]), json!({})),
        (json!({"otel.status_code": "1"}), json!([1, ""]), json!({})),
        (json!({"otel.status_code": "odd"}), Value::Null, json!({"otel.status_code": "odd"})),
        (json!({"http.status_code": "500"}), Value::Null, json!({"http.status_code": "500"})),
    ] {
        assert_members(
            &translate_zipkin_span(json!({"tags": tags})),
            json!({"status": status, "tags": remaining_tags}),
        );
    }
    let flagged = translate_jaeger_span(json!({"tags": [{"key": "error", "vType": "BOOL", "vBool": true}]}));
    assert_members(&flagged, json!({"status": [2, ""], "tags": {}}));
    for (kind, code, is_error) in
        [("client", 302, false), ("client", 404, true), ("server", 404, false), ("server", 503, true)]
    {
        let tags =
            json!([{"key": "span.kind", "vStr": kind}, {"key": "http.status_code", "vType": "INT64", "vInt64": code}]);
        assert_eq!(translate_jaeger_span(json!({"tags": tags}))["status"][0] == 2, is_error, "{kind} {code}");
    }
}

#[test]
fn translates_all_zipkin_span_fields() {
    let span = translate_zipkin_span(json!({
        "parentId": format_span_id(3), "kind": "SERVER", "name": "get", "timestamp": 10, "duration": 5,
        "shared": true, "debug": true,
        "localEndpoint": {"serviceName": "api", "ipv4": "10.0.0.1", "ipv6": "2001:db8::1", "port": 80},
        "remoteEndpoint": {"serviceName": "web", "ipv4": "10.0.0.2", "port": 65535},
        "annotations": [{"timestamp": 11, "value": "a|b|c"}, {"timestamp": 12, "value": r#"retry|{"n":2,"s":"|"}|0"#}],
        "tags": {"n": "1", "otel.library.name": "lib", "otlp.link.0": r#"0a|0b||{"k":true}|0"#, "otlp.link.1": "odd"},
    }));
    let tags = json!({
        "n": "1", "otlp.link.1": "odd", "zipkin.shared": true, "zipkin.debug": true,
        "net.host.ip": "2001:db8::1", "net.host.ipv4": "10.0.0.1", "net.host.port": 80,
        "peer.service": "web", "net.peer.ip": "10.0.0.2", "net.peer.port": 65535,
    });
    assert_members(
        &span,
        json!({"trace": format_trace_id(1), "id": format_span_id(2), "parent": format_span_id(3), "kind": "SERVER",
            "tags": tags}),
    );
    assert_members(
        &span,
        json!({"start": 10_000, "end": 15_000, "resource": {"service.name": "api"}, "scope": ["lib", ""]}),
    );
    assert_members(&span, json!({"events": [[11_000, "a|b|c", {}], [12_000, "retry", {"n": 2, "s": "|"}]]}));
    assert_members(&span, json!({"links": [[format_trace_id(10), format_span_id(11), {"k": true}]]}));

    let minimal = translate_zipkin_span(
        json!({"parentId": format_span_id(2), "timestamp": null, "tags": {"span.kind": "internal"}}),
    );
    let tags = json!({"otel.zipkin.absentField.startTime": true});
    assert_members(&minimal, json!({"parent": "", "start": 0, "kind": "INTERNAL", "resource": {}, "tags": tags}));
    let non_canonical =
        br#"[{"traceId":"1aBc0000000000000","id":"f","timestamp":1,"localEndpoint":{"ipv4":""},"tags":{"n":7}}]"#;
    let expected = json!({"trace": format_trace_id(0x1abc << 52), "id": format_span_id(15), "tags": {"n": "7"}});
    assert_members(&flatten_spans(&decode_zipkin_json(non_canonical).unwrap())[0], expected);
}

#[test]
fn zipkin_spans_are_grouped_by_service_and_scope() {
    let span = |(service, scope): (&str, &str)| {
        build_zipkin_span(json!({"localEndpoint": {"serviceName": service}, "tags": {"otel.scope.name": scope}}))
    };
    let spans = json!([("b", "x"), ("a", "x"), ("b", "y"), ("b", "x")].map(span));
    let resources = decode_zipkin_json(&serialize_json(&spans)).unwrap();
    let sizes: Vec<Vec<usize>> =
        resources.iter().map(|resource| resource.scope_spans.iter().map(|scope| scope.spans.len()).collect()).collect();
    assert_eq!(sizes, [vec![2, 1], vec![1]]);
}

#[test]
fn splits_v1_span_into_client_and_server_spans() {
    let (web, api) = (json!({"service_name": "web"}), json!({"service_name": "api", "ipv4": -1, "port": -1}));
    let annotation = |time: u64, value: &str, host: &Value| json!({"timestamp": time, "value": value, "host": host});
    let tag = |key: &str, text: &str, host: &Value| {
        let value = BASE64_STANDARD.encode(text);
        json!({"key": key, "value": value, "annotation_type": "STRING", "host": host})
    };
    let spans = translate_thrift_span(json!({
        "parent_id": -1, "timestamp": 9, "duration": 32,
        "annotations": [
            annotation(10, "cs", &web), annotation(20, "sr", &api), annotation(25, "gc", &api),
            annotation(30, "ss", &api),
            annotation(40, "cr", &web), annotation(45, "cr", &web),
        ],
        "binary_annotations": [
            tag("http.status_code", "404", &web), tag("http.status_code", "404", &json!({"service_name": "api"})),
            {"key": "sa", "value": "AQ==", "host": {"service_name": "lb"}}, {"key": "ca", "value": "AQ==", "host": web},
        ],
    }));
    assert_eq!(spans.len(), 2);
    let tags = json!({"http.status_code": "404", "peer.service": "lb"});
    assert_members(
        &spans[0],
        json!({"kind": "CLIENT", "start": 9_000, "end": 41_000, "tags": tags, "status": [2, ""]}),
    );
    assert_members(&spans[0], json!({"resource": {"service.name": "web"}, "events": [[45_000, "cr", {}]]}));
    let tags = json!({
        "http.status_code": "404", "peer.service": "web", "zipkin.shared": true,
        "net.host.ip": "255.255.255.255", "net.host.port": 65535,
    });
    assert_members(&spans[1], json!({"kind": "SERVER", "start": 20_000, "end": 30_000, "tags": tags, "status": null}));
    assert_members(
        &spans[1],
        json!({"id": format_span_id(2), "parent": format_span_id(u64::MAX), "events": [[25_000, "gc", {}]]}),
    );
}

#[test]
fn derives_kind_and_times_from_v1_annotations() {
    for (first, second, kind, end) in [
        ("cs", "cr", "CLIENT", 7_000),
        ("sr", "ss", "SERVER", 7_000),
        ("ms", "ws", "PRODUCER", 7_000),
        ("mr", "", "CONSUMER", 5_000),
        ("cr", "", "CLIENT", 5_000),
        ("a", "b", "", 7_000),
    ] {
        let annotations = json!([{"timestamp": 5, "value": first}, {"timestamp": 7, "value": second}]);
        assert_members(
            &translate_thrift_span(json!({"annotations": annotations}))[0],
            json!({"kind": kind, "start": 5_000, "end": end}),
        );
    }
    let local = translate_thrift_span(json!({"timestamp": 1, "binary_annotations": [
        {"key": "lc", "value": "ZGI=", "annotation_type": "STRING"},
        {"key": "n", "value": "//4=", "annotation_type": "I16"},
        {"key": "short", "value": "AQ==", "annotation_type": "I64"}, {"key": "ma", "host": {"service_name": "kafka"}},
    ]}));
    let tags = json!({"component": "db", "n": -2, "short": {"bytes": "01"}, "peer.service": "kafka"});
    assert_members(&local[0], json!({"resource": {"service.name": "db"}, "tags": tags}));
}

#[test]
fn thrift_skips_unknown_fields_within_limits() {
    let valid = write_zipkin_thrift(&json!([{"trace_id": 1, "id": 2}]));
    let with_field = |field: &[u8]| decode_zipkin_thrift(&[&valid[..5], field, &valid[5..]].concat());
    let map_of_sets = b"\x0d\x00\x63\x0b\x0e\0\0\0\x01\0\0\0\x01k\x06\0\0\0\x02\0\x01\0\x02";
    assert_eq!(with_field(map_of_sets).unwrap(), decode_zipkin_thrift(&valid).unwrap());
    assert!(with_field(&b"\x0c\x00\x63".repeat(1000)).unwrap_err().contains("levels of nesting"));
    assert!(with_field(b"\x0b\x00\x03\x7f\xff\xff\xff").unwrap_err().contains("is truncated"));
    assert!(with_field(b"\x0f\x00\x63\x02\x7f\xff\xff\xff").unwrap_err().contains("is truncated"));
    assert!(with_field(b"\x0b\x00\x03\xff\xff\xff\xff").unwrap_err().contains("negative"));
    assert_eq!(
        decode_zipkin_thrift(&[&valid[..], &[0, 0]].concat()).unwrap_err(),
        "2 trailing bytes after the Thrift list"
    );
}

#[test]
fn translates_all_azure_record_fields() {
    let logs = translate_azure_records(
        r#"{"resourceId":"/b","Level":"Warning","operationName":"Get","durationMs":"12","location":"eu","Tenant":"t",
            "callerIpAddress":"10.0.0.1","resultType":null,
            "properties":{"n":1,"f":1.0,"big":18446744073709551616,"l":[null]}},
           {"resourceId":"/a","level":4,"durationMs":1.5,"properties":"text"}, {"resourceid":"/b","level":"odd"}"#,
    );
    let tags = json!({
        "azure.operation.name": "Get", "azure.duration": 12, "cloud.region": "eu", "azure.Tenant": "t",
        "net.sock.peer.addr": "10.0.0.1", "cloud.provider": "azure",
        "azure.properties": {"n": 1, "f": 1.0, "big": "18446744073709551616", "l": [null]},
    });
    assert_members(
        &logs[0],
        json!({"resource": {"azure.resource.id": "/b"}, "severity": [13, "Warning"], "tags": tags}),
    );
    assert_members(&logs[1], json!({"resource": {"azure.resource.id": "/b"}, "severity": [0, "odd"]}));
    let tags = json!({"azure.duration": 1.5, "azure.properties": "text", "cloud.provider": "azure"});
    assert_members(&logs[2], json!({"resource": {"azure.resource.id": "/a"}, "severity": [4, "4"], "tags": tags}));

    let nested = |depth: usize, inner: &str| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
    let deep = translate_azure_records(&format!(r#"{{"p":{}}}"#, nested(MAX_VALUE_DEPTH, "[1]")));
    assert_eq!(deep[0]["tags"]["azure.p"].to_string(), nested(MAX_VALUE_DEPTH, r#""[1]""#));
}

#[test]
fn accepts_azure_record_with_any_time_format() {
    const TIME: u64 = 1_771_599_266_000_000_000;
    for (record, time, expected_attribute) in [
        (r#"{"time":"2026-02-20T14:54:26.1234567Z"}"#, TIME + 123_456_700, None),
        (r#"{"time":"2026-02-20T15:54:26+01:00"}"#, TIME, None),
        (r#"{"time":"2026-02-20T14:54:26"}"#, TIME, None),
        (r#"{"timeStamp":"2026-02-20T14:54:26Z"}"#, TIME, None),
        (r#"{"time":"02/20/2026 14:54:26"}"#, 0, Some("02/20/2026 14:54:26")),
        (r#"{"time":"soon","timeStamp":"2026-02-20T14:54:26Z"}"#, TIME, Some("soon")),
        (r#"{"time":"0001-01-01T00:00:00"}"#, 0, Some("0001-01-01T00:00:00")),
        ("{}", 0, None),
    ] {
        let log = &translate_azure_records(record)[0];
        assert_eq!(
            (log["time"].as_u64(), log["tags"]["azure.time"].as_str()),
            (Some(time), expected_attribute),
            "{record}"
        );
    }
}

#[test]
fn each_decoder_rejects_other_encodings() {
    for (encoding, record) in EXAMPLES.iter().enumerate() {
        for (decoder, error) in collect_errors(record).iter().enumerate() {
            assert_eq!(error.is_none(), decoder == encoding, "decoder {decoder}, record {encoding}: {error:?}");
        }
    }
    for invalid in ["{}", "[{}]", "null", "7", r#"{"resourceSpans":[]}"#, r#"{"records":[1]}"#, "\x10\x01"] {
        assert!(collect_errors(invalid.as_bytes()).iter().all(Option::is_some), "{invalid}");
    }
    assert!(
        decode_zipkin_json(b"[]").unwrap().is_empty()
            && decode_zipkin_proto(b"").unwrap().is_empty()
            && translate_azure_records("").is_empty()
    );
    assert_eq!(decode_zipkin_thrift(&EXAMPLES[4]), decode_zipkin_json(&EXAMPLES[3]));
}

#[test]
fn errors_include_field_and_omit_value() {
    for (overrides, error) in [
        (json!({"id": "secret"}), "id: expected hex digits"),
        (json!({"id": "0"}), "a span has no span id"),
        (json!({"id": format_trace_id(1)}), "span id has 16 bytes; the maximum is 8"),
        (json!({"annotations": [{"timestamp": "secret"}]}), "annotations: timestamp: expected integer microseconds"),
        (json!({"duration": u64::MAX}), "timestamp exceeds the OTLP maximum (year 2554)"),
        (json!({"binaryAnnotations": []}), "binaryAnnotations: Zipkin v1 JSON is not supported; use v2"),
    ] {
        assert_eq!(decode_zipkin_json(&serialize_json(&json!([build_zipkin_span(overrides)]))).unwrap_err(), error);
    }
    assert_eq!(decode_jaeger_json(br#"{"startTime":"secret"}"#).unwrap_err(), "startTime: expected an RFC 3339 time");
}

#[test]
fn rejects_records_exceeding_element_limits() {
    let exceeds_limit = |error: Option<String>, limit: usize| error.unwrap().contains(&format!("more than {limit} "));
    let records = format!(r#"{{"records":[{}{{}}]}}"#, "{},".repeat(MAX_EVENTS));
    assert!(exceeds_limit(decode_azure_resource_logs(records.as_bytes()).err(), MAX_EVENTS));
    let mut process = Vec::<u8>::new();
    prost::encoding::bytes::encode(10, &b"\x12\x00".repeat(MAX_ITEMS), &mut process);
    assert!(exceeds_limit(decode_jaeger_proto(&process).err(), MAX_ITEMS));
    assert_eq!(decode_zipkin_proto(&b"\x0a\x00".repeat(MAX_ITEMS)).unwrap_err(), "a span has no trace id");
    assert_eq!(decode_zipkin_thrift(b"\x0c\x7f\xff\xff\xff\0\0").unwrap_err(), "a span has no trace id");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn zipkin_encodings_decode_identically(
        (high, low, span_id) in (any::<u64>(), 1..u64::MAX, 1..u64::MAX),
        (start, duration) in (1..1_u64 << 52, 0..1_u64 << 40),
        (name, key, value) in (".{0,12}", "k.{0,6}", ".{0,12}"),
        (ip, port) in (1..u32::MAX, any::<u16>()),
    ) {
        let trace_id = format_trace_id((u128::from(high) << 64) | u128::from(low));
        let address = std::net::Ipv4Addr::from(ip).to_string();
        let tags: Value = [(key.clone(), value.clone())].into_iter().collect();
        let v2 = translate_zipkin_span(json!({
            "traceId": trace_id, "id": format_span_id(span_id), "name": name, "kind": "SERVER", "timestamp": start,
            "duration": duration,
            "localEndpoint": {"serviceName": name, "ipv4": address, "port": port}, "tags": tags,
        }));
        let host = json!({"service_name": name, "ipv4": ip, "port": port});
        let v1 = translate_thrift_span(json!({
            "trace_id_high": high as i64, "trace_id": low as i64, "id": span_id as i64, "name": name,
            "annotations": [
                {"timestamp": start, "value": "sr", "host": host}, {"timestamp": start + duration, "value": "ss"},
            ],
            "binary_annotations": [{"key": key, "value": BASE64_STANDARD.encode(&value), "annotation_type": "STRING"}],
        }));
        assert_members(&v2, json!({"trace": trace_id, "id": format_span_id(span_id), "name": name,
            "end": (start + duration) * 1000}));
        assert_members(&v2["tags"], merge_objects(tags, json!({"net.host.ip": address})));
        prop_assert_eq!(v1, vec![v2]);
    }

    #[test]
    fn jaeger_encodings_decode_identically(
        (trace_id, start, duration) in (1..u128::MAX, 0..1_i64 << 62, 0..1_i64 << 50),
        (text, integer, float) in (".{0,12}", any::<i64>(), prop::num::f64::NORMAL),
    ) {
        let span = translate_jaeger_span(json!({
            "traceId": BASE64_STANDARD.encode(trace_id.to_be_bytes()),
            "startTime": jiff::Timestamp::from_nanosecond(start.into()).unwrap().to_string(),
            "duration": format!("{}.{:09}s", duration / 1_000_000_000, duration % 1_000_000_000),
            "tags": [
                {"key": "s", "vStr": text}, {"key": "i", "vType": "INT64", "vInt64": integer.to_string()},
                {"key": "f", "vType": "FLOAT64", "vFloat64": float},
            ],
        }));
        let tags = json!({"s": text, "i": integer, "f": float});
        assert_members(&span, json!({"trace": format_trace_id(trace_id), "start": start, "end": start + duration,
            "tags": tags}));
    }

    #[test]
    fn random_bytes_never_panic(input in prop::collection::vec(prop_oneof![0..20_u8, any::<u8>()], 0..64)) {
        prop_assert!(collect_errors(&input).iter().flatten().all(|error| !error.is_empty()));
    }

    #[test]
    fn corrupted_records_never_panic(
        encoding in 0..6_usize,
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![b'0'..=b'9', any::<u8>()]), 1..4),
        truncation in any::<prop::sample::Index>(),
    ) {
        let mut record = EXAMPLES[encoding].clone();
        let length = record.len();
        let truncated = collect_errors(&record[..truncation.index(length)]);
        // Only Protobuf stays valid when truncated at a field boundary.
        prop_assert!(truncated[encoding].is_some() || matches!(encoding, 0 | 2));
        for (position, byte) in edits {
            record[position.index(length)] = byte;
        }
        prop_assert!(collect_errors(&record).iter().flatten().all(|error| !error.is_empty()));
    }
}
