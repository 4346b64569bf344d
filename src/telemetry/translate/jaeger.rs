//! Jaeger `api_v2.Span` messages, one per record, in Protobuf or the Protobuf JSON mapping.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::ResourceSpans;
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link};
use prost::Message;

use super::json_reader::{self, Reader};
use super::limits::LimitCounter;
use super::otlp::{
    self, SPAN_ID_BYTES, TRACE_ID_BYTES, build_attribute, build_string_attribute, deduplicate_attributes, normalize_id,
    to_unix_nanos,
};
use super::{Result, proto, tags};

const CHILD_OF: i32 = 0;
/// The only Jaeger flag with the same meaning in OTLP.
const SAMPLED: u32 = 1;
const NANOS_PER_SECOND: i128 = 1_000_000_000;

#[derive(Message)]
struct Span {
    #[prost(bytes = "vec", tag = "1")]
    trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    span_id: Vec<u8>,
    #[prost(string, tag = "3")]
    operation_name: String,
    #[prost(message, repeated, tag = "4")]
    references: Vec<Reference>,
    #[prost(uint32, tag = "5")]
    flags: u32,
    #[prost(message, required, tag = "6")]
    start_time: Time,
    #[prost(message, required, tag = "7")]
    duration: Time,
    #[prost(message, repeated, tag = "8")]
    tags: Vec<Tag>,
    #[prost(message, repeated, tag = "9")]
    logs: Vec<Log>,
    #[prost(message, required, tag = "10")]
    process: Process,
    #[prost(string, repeated, tag = "12")]
    warnings: Vec<String>,
}

#[derive(Message)]
struct Reference {
    #[prost(bytes = "vec", tag = "1")]
    trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    span_id: Vec<u8>,
    #[prost(int32, tag = "3")]
    ref_type: i32,
}

/// Protobuf `Timestamp` and `Duration` have the same layout.
#[derive(Message)]
struct Time {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

#[derive(Message)]
struct Tag {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(int32, tag = "2")]
    v_type: i32,
    #[prost(string, tag = "3")]
    v_str: String,
    #[prost(bool, tag = "4")]
    v_bool: bool,
    #[prost(int64, tag = "5")]
    v_int64: i64,
    #[prost(double, tag = "6")]
    v_float64: f64,
    #[prost(bytes = "vec", tag = "7")]
    v_binary: Vec<u8>,
}

#[derive(Message)]
struct Log {
    #[prost(message, required, tag = "1")]
    timestamp: Time,
    #[prost(message, repeated, tag = "2")]
    fields: Vec<Tag>,
}

#[derive(Message)]
struct Process {
    #[prost(string, tag = "1")]
    service_name: String,
    #[prost(message, repeated, tag = "2")]
    tags: Vec<Tag>,
}

impl Time {
    fn from_nanos(nanos: i128) -> Time {
        Time { seconds: (nanos / NANOS_PER_SECOND) as i64, nanos: (nanos % NANOS_PER_SECOND) as i32 }
    }

    fn as_nanos(&self) -> i128 {
        i128::from(self.seconds) * NANOS_PER_SECOND + i128::from(self.nanos)
    }
}

pub fn decode_jaeger_proto(bytes: &[u8]) -> Result<Vec<ResourceSpans>> {
    const LOGS_AND_PROCESS: &[u32] = &[9, 10];
    translate_span(proto::decode_message(bytes, LOGS_AND_PROCESS, &mut LimitCounter::default())?)
}

pub fn decode_jaeger_json(bytes: &[u8]) -> Result<Vec<ResourceSpans>> {
    translate_span(json_reader::read_document(bytes, &mut LimitCounter::default(), read_span)?)
}

fn translate_span(source: Span) -> Result<Vec<ResourceSpans>> {
    let mut span = otlp::build_span(source.trace_id, source.span_id)?;
    span.name = source.operation_name;
    span.flags = source.flags & SAMPLED;
    span.start_time_unix_nano = to_unix_nanos(source.start_time.as_nanos())?;
    span.end_time_unix_nano = to_unix_nanos(i128::from(span.start_time_unix_nano) + source.duration.as_nanos())?;
    (span.parent_span_id, span.links) = resolve_references(source.references, &span.trace_id)?;
    span.events = source.logs.into_iter().map(translate_log).collect::<Result<_>>()?;

    let mut attributes = translate_tags(source.tags);
    if source.flags > SAMPLED {
        attributes.push(build_attribute("jaeger.flags", Value::IntValue(source.flags.into())));
    }
    if !source.warnings.is_empty() {
        let values =
            source.warnings.into_iter().map(|text| AnyValue { value: Some(Value::StringValue(text)) }).collect();
        attributes.push(build_attribute("jaeger.warnings", Value::ArrayValue(ArrayValue { values })));
    }
    span.attributes = deduplicate_attributes(attributes);
    let scope = tags::promote_tags(&mut span);
    tags::infer_status_from_http(&mut span);

    let mut process = deduplicate_attributes(translate_tags(source.process.tags));
    for (jaeger_key, otlp_key, prefix) in
        [("hostname", "host.name", ""), ("jaeger.version", "opencensus.exporterversion", "Jaeger-")]
    {
        if tags::find_tag(&process, otlp_key).is_none()
            && let Some(text) = tags::take_tag(&mut process, jaeger_key, tags::parse_string)
        {
            process.push(build_string_attribute(otlp_key, format!("{prefix}{text}")));
        }
    }
    Ok(vec![otlp::build_resource_spans(source.process.service_name, process, vec![(scope, vec![span])])])
}

/// The parent is the first CHILD_OF reference in the same trace, or else the first FOLLOWS_FROM reference. The latter
/// is also kept as a link, since only the link records the reference type.
fn resolve_references(references: Vec<Reference>, span_trace_id: &[u8]) -> Result<(Vec<u8>, Vec<Link>)> {
    let (mut parent, mut links) = (None, Vec::new());
    for reference in references {
        let trace_id = normalize_id(reference.trace_id, TRACE_ID_BYTES, "reference trace id")?;
        let trace_id = if trace_id.is_empty() { span_trace_id.to_vec() } else { trace_id };
        let span_id = normalize_id(reference.span_id, SPAN_ID_BYTES, "reference span id")?;
        let is_child = reference.ref_type == CHILD_OF;
        if span_id.is_empty() {
            continue;
        }
        if is_child && trace_id == span_trace_id && parent.is_none() {
            parent = Some(span_id);
        } else {
            let relation =
                build_string_attribute("opentracing.ref_type", if is_child { "child_of" } else { "follows_from" });
            links.push(Link { trace_id, span_id, attributes: vec![relation], ..Default::default() });
        }
    }
    let find_follows_from =
        || links.iter().find(|link| link.trace_id == span_trace_id).map(|link| link.span_id.clone());
    let parent = parent.or_else(find_follows_from).unwrap_or_default();
    Ok((parent, links))
}

fn translate_log(log: Log) -> Result<Event> {
    let mut attributes = deduplicate_attributes(translate_tags(log.fields));
    let name = tags::take_tag(&mut attributes, "event", tags::parse_string).unwrap_or_default();
    Ok(Event { time_unix_nano: to_unix_nanos(log.timestamp.as_nanos())?, name, attributes, ..Default::default() })
}

fn translate_tags(tags: Vec<Tag>) -> Vec<KeyValue> {
    let translate_tag = |tag: Tag| {
        let value = match tag.v_type {
            0 => Some(Value::StringValue(tag.v_str)),
            1 => Some(Value::BoolValue(tag.v_bool)),
            2 => Some(Value::IntValue(tag.v_int64)),
            3 => Some(Value::DoubleValue(tag.v_float64)),
            4 => Some(Value::BytesValue(tag.v_binary)),
            _ => None,
        };
        build_attribute(tag.key, value)
    };
    tags.into_iter().map(translate_tag).collect()
}

fn read_span(json: &mut Reader) -> Result<Span> {
    json.read_object::<Span>(|json, span, name| {
        match name {
            "traceId" | "trace_id" => span.trace_id = read_bytes(json)?,
            "spanId" | "span_id" => span.span_id = read_bytes(json)?,
            "operationName" | "operation_name" => span.operation_name = json.read_string()?,
            "references" => span.references = json.read_list(read_reference)?,
            "flags" => span.flags = json.parse_value("an unsigned integer")?,
            "startTime" | "start_time" => span.start_time = read_time(json)?,
            "duration" => {
                let duration: jiff::SignedDuration = json.parse_value("a duration with a unit")?;
                span.duration = Time::from_nanos(duration.as_nanos());
            }
            "tags" => span.tags = json.read_list(read_tag)?,
            "logs" => span.logs = json.read_list(read_log)?,
            "process" => span.process = read_process(json)?,
            "warnings" => span.warnings = json.read_list(|json| json.read_string())?,
            _ => json.skip_value(),
        }
        Ok(())
    })
}

fn read_reference(json: &mut Reader) -> Result<Reference> {
    json.read_object::<Reference>(|json, reference, name| {
        match name {
            "traceId" | "trace_id" => reference.trace_id = read_bytes(json)?,
            "spanId" | "span_id" => reference.span_id = read_bytes(json)?,
            "refType" | "ref_type" => reference.ref_type = json.read_enum(&["CHILD_OF", "FOLLOWS_FROM"])?,
            _ => json.skip_value(),
        }
        Ok(())
    })
}

fn read_tag(json: &mut Reader) -> Result<Tag> {
    json.read_object::<Tag>(|json, tag, name| {
        match name {
            "key" => tag.key = json.read_string()?,
            "vType" | "v_type" => tag.v_type = json.read_enum(&["STRING", "BOOL", "INT64", "FLOAT64", "BINARY"])?,
            "vStr" | "v_str" => tag.v_str = json.read_string()?,
            "vBool" | "v_bool" => tag.v_bool = json.parse_value("true or false")?,
            "vInt64" | "v_int64" => tag.v_int64 = json.parse_value("a 64-bit integer")?,
            "vFloat64" | "v_float64" => tag.v_float64 = json.parse_value("a number")?,
            "vBinary" | "v_binary" => tag.v_binary = read_bytes(json)?,
            _ => json.skip_value(),
        }
        Ok(())
    })
}

fn read_log(json: &mut Reader) -> Result<Log> {
    json.read_object::<Log>(|json, log, name| {
        match name {
            "timestamp" => log.timestamp = read_time(json)?,
            "fields" => log.fields = json.read_list(read_tag)?,
            _ => json.skip_value(),
        }
        Ok(())
    })
}

fn read_process(json: &mut Reader) -> Result<Process> {
    json.read_object::<Process>(|json, process, name| {
        match name {
            "serviceName" | "service_name" => process.service_name = json.read_string()?,
            "tags" => process.tags = json.read_list(read_tag)?,
            _ => json.skip_value(),
        }
        Ok(())
    })
}

fn read_time(json: &mut Reader) -> Result<Time> {
    Ok(Time::from_nanos(json.parse_value::<jiff::Timestamp>("an RFC 3339 time")?.as_nanosecond()))
}

fn read_bytes(json: &mut Reader) -> Result<Vec<u8>> {
    let text = json.read_string()?;
    let bytes = STANDARD_PAD_INDIFFERENT.decode(&text).or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(&text));
    bytes.map_err(|_| "expected base64".into())
}
