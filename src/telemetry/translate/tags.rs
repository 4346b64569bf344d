//! Jaeger and Zipkin tags that map to dedicated OTLP fields.

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, Status};

use super::otlp::Scope;

/// Moves these tags from `span.attributes`, whose keys must be unique, to the span's fields. Returns the scope.
pub fn promote_tags(span: &mut Span) -> Scope {
    let tags = &mut span.attributes;
    if span.kind == SpanKind::Unspecified as i32 {
        span.kind = take_tag(tags, "span.kind", parse_span_kind).unwrap_or(SpanKind::Unspecified) as i32;
    }
    span.status = take_status(tags);
    span.trace_state = take_tag(tags, "w3c.tracestate", parse_string).unwrap_or_default();
    span.dropped_attributes_count = take_tag(tags, "otel.dropped_attributes_count", parse_count).unwrap_or(0);
    span.dropped_events_count = take_tag(tags, "otel.dropped_events_count", parse_count).unwrap_or(0);
    span.dropped_links_count = take_tag(tags, "otel.dropped_links_count", parse_count).unwrap_or(0);
    let name =
        take_tag(tags, "otel.scope.name", parse_string).or_else(|| take_tag(tags, "otel.library.name", parse_string));
    let version = take_tag(tags, "otel.scope.version", parse_string)
        .or_else(|| take_tag(tags, "otel.library.version", parse_string));
    (name.unwrap_or_default(), version.unwrap_or_default())
}

/// Derives a missing status from `http.status_code`. A 4xx code is not an error for a server span.
pub fn infer_status_from_http(span: &mut Span) {
    let has_failed = match find_tag(&span.attributes, "http.status_code").and_then(parse_count) {
        None | Some(100..400) => false,
        Some(400..500) => span.kind != SpanKind::Server as i32,
        Some(_) => true,
    };
    if has_failed && span.status.is_none() {
        let message = find_tag(&span.attributes, "http.status_message").and_then(parse_string).unwrap_or_default();
        span.status = Some(Status { code: StatusCode::Error as i32, message });
    }
}

/// Removes the tag `key` only if `parse` accepts its value, so that unrecognized values are preserved.
pub fn take_tag<T>(tags: &mut Vec<KeyValue>, key: &str, parse: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
    let parsed = parse(find_tag(tags, key)?)?;
    tags.retain(|tag| tag.key != key);
    Some(parsed)
}

pub fn find_tag<'a>(tags: &'a [KeyValue], key: &str) -> Option<&'a Value> {
    tags.iter().find(|tag| tag.key == key)?.value.as_ref()?.value.as_ref()
}

pub fn parse_string(value: &Value) -> Option<String> {
    if let Value::StringValue(text) = value { Some(text.clone()) } else { None }
}

fn parse_count(value: &Value) -> Option<u32> {
    match value {
        Value::IntValue(number) => u32::try_from(*number).ok(),
        Value::StringValue(text) => text.parse().ok(),
        _ => None,
    }
}

fn parse_span_kind(value: &Value) -> Option<SpanKind> {
    match parse_string(value)?.to_ascii_lowercase().as_str() {
        "internal" => Some(SpanKind::Internal),
        "server" => Some(SpanKind::Server),
        "client" => Some(SpanKind::Client),
        "producer" => Some(SpanKind::Producer),
        "consumer" => Some(SpanKind::Consumer),
        _ => None,
    }
}

fn parse_status_code(value: &Value) -> Option<StatusCode> {
    if let Some(number) = parse_count(value) {
        return StatusCode::try_from(i32::try_from(number).ok()?).ok();
    }
    match parse_string(value)?.to_ascii_uppercase().trim_start_matches("STATUS_CODE_") {
        "UNSET" => Some(StatusCode::Unset),
        "OK" => Some(StatusCode::Ok),
        "ERROR" => Some(StatusCode::Error),
        _ => None,
    }
}

fn take_status(tags: &mut Vec<KeyValue>) -> Option<Status> {
    let is_true = |value: &Value| match value {
        Value::StringValue(text) => text == "true",
        other => matches!(other, Value::BoolValue(true)),
    };
    let has_error_flag = take_tag(tags, "error", |value| is_true(value).then_some(())).is_some();
    // Zipkin tracers set the `error` tag to the error message or to an empty string.
    let reason = find_tag(tags, "error").and_then(parse_string).filter(|reason| reason != "false");
    let explicit_code = take_tag(tags, "otel.status_code", parse_status_code);
    let code = if has_error_flag || reason.is_some() { StatusCode::Error } else { explicit_code? };
    let message = take_tag(tags, "otel.status_description", parse_string).or(reason);
    let message =
        message.or_else(|| find_tag(tags, "http.status_message").filter(|_| has_error_flag).and_then(parse_string));
    Some(Status { code: code as i32, message: message.unwrap_or_default() })
}
