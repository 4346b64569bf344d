//! Lists of Zipkin v2 spans, in Protobuf or JSON.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link, SpanKind};
use opentelemetry_proto::tonic::trace::v1::{self as trace, ResourceSpans};
use prost::Message;

use super::json_reader::{self, Reader};
use super::limits::LimitCounter;
use super::otlp::{
    self, Groups, SPAN_ID_BYTES, Scope, build_attribute, build_string_attribute, deduplicate_attributes, to_unix_nanos,
};
use super::{Result, proto, tags};

pub const CLIENT: i32 = 1;
pub const SERVER: i32 = 2;
pub const PRODUCER: i32 = 3;
pub const CONSUMER: i32 = 4;

/// Maximum number of links that the collector's exporter writes.
const MAX_LINK_TAGS: usize = 128;

/// Times are in microseconds. Zero means unset.
#[derive(Message)]
pub struct Span {
    #[prost(bytes = "vec", tag = "1")]
    pub trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub parent_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub id: Vec<u8>,
    #[prost(int32, tag = "4")]
    pub kind: i32,
    #[prost(string, tag = "5")]
    pub name: String,
    #[prost(fixed64, tag = "6")]
    pub timestamp: u64,
    #[prost(uint64, tag = "7")]
    pub duration: u64,
    #[prost(message, required, tag = "8")]
    pub local_endpoint: Endpoint,
    #[prost(message, required, tag = "9")]
    pub remote_endpoint: Endpoint,
    #[prost(message, repeated, tag = "10")]
    pub annotations: Vec<Annotation>,
    /// A Protobuf map, decoded as repeated entries to preserve their order.
    #[prost(message, repeated, tag = "11")]
    pub tags: Vec<Tag>,
    #[prost(bool, tag = "12")]
    pub debug: bool,
    #[prost(bool, tag = "13")]
    pub shared: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Endpoint {
    #[prost(string, tag = "1")]
    pub service_name: String,
    #[prost(bytes = "vec", tag = "2")]
    pub ipv4: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub ipv6: Vec<u8>,
    #[prost(int32, tag = "4")]
    pub port: i32,
}

#[derive(Message)]
pub struct Annotation {
    #[prost(fixed64, tag = "1")]
    pub timestamp: u64,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub struct Tag {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

pub fn decode_zipkin_proto(bytes: &[u8]) -> Result<Vec<ResourceSpans>> {
    let (mut services, mut limits) = (Services::default(), LimitCounter::default());
    proto::for_each_delimited_field(bytes, |number, field| {
        if number == 1 {
            limits.count_event()?;
            let span = proto::decode_message(field, &[], &mut limits)?;
            services.add_span(span, Vec::new(), &mut limits)?;
        }
        Ok(())
    })?;
    let resources = services.into_resource_spans();
    if resources.is_empty() && !bytes.is_empty() {
        Err("expected a list of Zipkin spans".into())
    } else {
        Ok(resources)
    }
}

pub fn decode_zipkin_json(bytes: &[u8]) -> Result<Vec<ResourceSpans>> {
    let mut services = Services::default();
    json_reader::read_document(bytes, &mut LimitCounter::default(), |json| {
        json.read_list(|json| {
            json.limits.count_event()?;
            let span = read_span(json)?;
            services.add_span(span, Vec::new(), json.limits).map(|_| ())
        })
    })?;
    Ok(services.into_resource_spans())
}

/// Translated spans, by local service and then by scope.
#[derive(Default)]
pub struct Services(Groups<String, Groups<Scope, Vec<trace::Span>>>);

impl Services {
    /// Translates and stores `source`. `attributes` has its typed tags, which exist only in v1.
    pub fn add_span(
        &mut self,
        source: Span,
        mut attributes: Vec<KeyValue>,
        limits: &mut LimitCounter,
    ) -> Result<&mut trace::Span> {
        let mut span = otlp::build_span(source.trace_id, source.id)?;
        let parent = otlp::normalize_id(source.parent_id, SPAN_ID_BYTES, "parent id")?;
        // Some tracers mark a root by making it its own parent.
        if parent != span.span_id {
            span.parent_span_id = parent;
        }
        span.name = source.name;
        span.set_kind(match source.kind {
            CLIENT => SpanKind::Client,
            SERVER => SpanKind::Server,
            PRODUCER => SpanKind::Producer,
            CONSUMER => SpanKind::Consumer,
            _ => SpanKind::Unspecified,
        });
        span.start_time_unix_nano = micros_to_nanos(source.timestamp)?;
        span.end_time_unix_nano = micros_to_nanos(source.timestamp.saturating_add(source.duration))?;
        span.events = source
            .annotations
            .into_iter()
            .map(|annotation| translate_annotation(annotation, limits))
            .collect::<Result<_>>()?;

        attributes.extend(source.tags.into_iter().map(|tag| build_string_attribute(tag.key, tag.value)));
        add_address(&mut attributes, &source.local_endpoint, ["net.host.ip", "net.host.ipv4", "net.host.port"]);
        add_address(&mut attributes, &source.remote_endpoint, ["net.peer.ip", "net.peer.ipv4", "net.peer.port"]);
        if !source.remote_endpoint.service_name.is_empty() {
            attributes.push(build_string_attribute("peer.service", source.remote_endpoint.service_name));
        }
        let flags = [
            ("zipkin.shared", source.shared),
            ("zipkin.debug", source.debug),
            ("otel.zipkin.absentField.startTime", source.timestamp == 0),
        ];
        attributes.extend(
            flags.into_iter().filter(|flag| flag.1).map(|flag| build_attribute(flag.0, Value::BoolValue(true))),
        );
        span.attributes = deduplicate_attributes(attributes);
        span.links = (0..MAX_LINK_TAGS)
            .map_while(|index| {
                tags::take_tag(&mut span.attributes, &format!("otlp.link.{index}"), |tag| parse_link(tag, limits))
            })
            .collect();
        let scope = tags::promote_tags(&mut span);

        let spans = self.0.get_or_insert(source.local_endpoint.service_name).get_or_insert(scope);
        let index = spans.len();
        spans.push(span);
        Ok(&mut spans[index])
    }

    pub fn into_resource_spans(self) -> Vec<ResourceSpans> {
        let services = self.0.into_vec().into_iter();
        services.map(|(service, scopes)| otlp::build_resource_spans(service, Vec::new(), scopes.into_vec())).collect()
    }
}

fn micros_to_nanos(micros: u64) -> Result<u64> {
    to_unix_nanos(i128::from(micros) * 1000)
}

/// If the endpoint has both addresses, IPv6 gets `primary_key`, as in the collector.
fn add_address(attributes: &mut Vec<KeyValue>, endpoint: &Endpoint, [primary_key, secondary_key, port_key]: [&str; 3]) {
    let addresses = [&endpoint.ipv6, &endpoint.ipv4].into_iter().filter_map(|bytes| parse_address(bytes));
    attributes.extend(
        addresses
            .zip([primary_key, secondary_key])
            .map(|(address, key)| build_string_attribute(key, address.to_string())),
    );
    if endpoint.port > 0 {
        attributes.push(build_attribute(port_key, Value::IntValue(endpoint.port.into())));
    }
}

/// Some producers write the address as text instead of binary.
fn parse_address(bytes: &[u8]) -> Option<IpAddr> {
    let binary =
        <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
    binary.ok().or_else(|| str::from_utf8(bytes).ok()?.parse().ok())
}

/// The collector's exporter writes an event that has attributes as `name|{attributes}|dropped`.
fn translate_annotation(annotation: Annotation, limits: &mut LimitCounter) -> Result<Event> {
    let mut event =
        Event { time_unix_nano: micros_to_nanos(annotation.timestamp)?, name: annotation.value, ..Default::default() };
    if let Some(end) = event.name.find('|')
        && let Some(packed) = parse_packed_attributes(&event.name[end + 1..], limits)
    {
        (event.attributes, event.dropped_attributes_count) = packed;
        event.name.truncate(end);
    }
    Ok(event)
}

/// The collector's exporter writes a link as `trace id|span id|trace state|{attributes}|dropped`.
fn parse_link(tag: &Value, limits: &mut LimitCounter) -> Option<Link> {
    let Value::StringValue(text) = tag else { return None };
    let mut parts = text.splitn(4, '|');
    let trace::Span { trace_id, span_id, .. } =
        otlp::build_span(decode_hex_id(parts.next()?)?, decode_hex_id(parts.next()?)?).ok()?;
    let trace_state = parts.next()?.to_owned();
    let (attributes, dropped_attributes_count) = parse_packed_attributes(parts.next()?, limits)?;
    Some(Link { trace_id, span_id, trace_state, attributes, dropped_attributes_count, ..Default::default() })
}

fn parse_packed_attributes(packed: &str, limits: &mut LimitCounter) -> Option<(Vec<KeyValue>, u32)> {
    let (object, dropped) = packed.rsplit_once('|')?;
    let dropped = dropped.parse().ok()?;
    Some((json_reader::read_document(object.as_bytes(), limits, |json| json.read_attributes(0)).ok()?, dropped))
}

/// Tracers may omit leading zeros, so the number of digits can be odd.
fn decode_hex_id(digits: &str) -> Option<Vec<u8>> {
    let (unpaired, pairs) = digits.as_bytes().split_at(digits.len() % 2);
    let mut id = vec![0; digits.len().div_ceil(2)];
    if let &[digit] = unpaired {
        hex::decode_to_slice([b'0', digit], &mut id[..1]).ok()?;
    }
    hex::decode_to_slice(pairs, &mut id[unpaired.len()..]).ok()?;
    Some(id)
}

fn read_span(json: &mut Reader) -> Result<Span> {
    json.read_object::<Span>(|json, span, name| {
        match name {
            "traceId" => span.trace_id = read_id(json)?,
            "parentId" => span.parent_id = read_id(json)?,
            "id" => span.id = read_id(json)?,
            "kind" => span.kind = json.read_enum(&["", "CLIENT", "SERVER", "PRODUCER", "CONSUMER"]).unwrap_or(0),
            "name" => span.name = json.read_string()?,
            "timestamp" => span.timestamp = json.parse_value("integer microseconds")?,
            "duration" => span.duration = json.parse_value("integer microseconds")?,
            "localEndpoint" => span.local_endpoint = read_endpoint(json)?,
            "remoteEndpoint" => span.remote_endpoint = read_endpoint(json)?,
            "annotations" => span.annotations = json.read_list(read_annotation)?,
            "tags" => {
                span.tags = json.read_object::<Vec<Tag>>(|json, tags, key| {
                    tags.push(Tag { key: key.into(), value: json.read_text().into_owned() });
                    Ok(())
                })?;
            }
            "debug" => span.debug = json.parse_value("true or false")?,
            "shared" => span.shared = json.parse_value("true or false")?,
            "binaryAnnotations" => return Err("Zipkin v1 JSON is not supported; use v2".into()),
            _ => json.skip_value(),
        }
        Ok(())
    })
}

fn read_id(json: &mut Reader) -> Result<Vec<u8>> {
    decode_hex_id(&json.read_string()?).ok_or_else(|| "expected hex digits".into())
}

fn read_endpoint(json: &mut Reader) -> Result<Endpoint> {
    json.read_object::<Endpoint>(|json, endpoint, name| {
        match name {
            "serviceName" => endpoint.service_name = json.read_string()?,
            // An invalid address is ignored so that it does not fail the whole span list.
            "ipv4" | "ipv6" => {
                let text = json.read_text();
                if let Ok(address) = text.parse::<Ipv4Addr>() {
                    endpoint.ipv4 = address.octets().into();
                } else if let Ok(address) = text.parse::<Ipv6Addr>() {
                    endpoint.ipv6 = address.octets().into();
                }
            }
            "port" => endpoint.port = json.parse_value("a port number")?,
            _ => json.skip_value(),
        }
        Ok(())
    })
}

fn read_annotation(json: &mut Reader) -> Result<Annotation> {
    json.read_object::<Annotation>(|json, annotation, name| {
        match name {
            "timestamp" => annotation.timestamp = json.parse_value("integer microseconds")?,
            "value" => annotation.value = json.read_string()?,
            _ => json.skip_value(),
        }
        Ok(())
    })
}
