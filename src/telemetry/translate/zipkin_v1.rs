//! Lists of Zipkin v1 spans in Thrift. A v1 span can contain both sides of an RPC; each side becomes a v2 span.

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::ResourceSpans;

use super::otlp::build_attribute;
use super::thrift::{BOOL, I16, I32, I64, LIST, Reader, STRING, STRUCT};
use super::zipkin::{self, CLIENT, CONSUMER, Endpoint, PRODUCER, SERVER, Services};
use super::{Result, tags};

/// Each span kind with its start and end annotations.
const CORE_ANNOTATIONS: [(i32, &str, Option<&str>); 4] =
    [(CLIENT, "cs", Some("cr")), (SERVER, "sr", Some("ss")), (PRODUCER, "ms", None), (CONSUMER, "mr", None)];

#[derive(Default)]
struct Span {
    /// The high 64 bits, then the low 64 bits.
    trace_id: [[u8; 8]; 2],
    id: [u8; 8],
    parent_id: [u8; 8],
    name: String,
    timestamp: u64,
    duration: u64,
    debug: bool,
    annotations: Vec<Annotation>,
    binary_annotations: Vec<BinaryAnnotation>,
}

#[derive(Default)]
struct Annotation {
    timestamp: u64,
    value: String,
    host: Option<Endpoint>,
}

#[derive(Default)]
struct BinaryAnnotation {
    key: String,
    value: Vec<u8>,
    annotation_type: i32,
    host: Option<Endpoint>,
}

/// The data recorded by one side of an RPC or message exchange.
#[derive(Default)]
struct Side {
    kind: i32,
    start: Option<u64>,
    end: Option<u64>,
    host: Option<Endpoint>,
    annotations: Vec<zipkin::Annotation>,
    tags: Vec<KeyValue>,
}

#[derive(Default)]
struct Addresses {
    client: Option<Endpoint>,
    server: Option<Endpoint>,
    broker: Option<Endpoint>,
}

pub fn decode_zipkin_thrift(bytes: &[u8]) -> Result<Vec<ResourceSpans>> {
    let (mut services, mut thrift) = (Services::default(), Reader::new(bytes));
    thrift.read_list(|thrift| {
        for (span, typed_tags) in split_span(read_span(thrift)?) {
            thrift.limits.count_event()?;
            tags::infer_status_from_http(services.add_span(span, typed_tags, &mut thrift.limits)?);
        }
        Ok(())
    })?;
    thrift.expect_end()?;
    Ok(services.into_resource_spans())
}

/// Converts each side to a v2 span and its typed tags.
fn split_span(mut span: Span) -> Vec<(zipkin::Span, Vec<KeyValue>)> {
    let mut sides = take_sides(&mut span.annotations);
    for Annotation { timestamp, value, host } in
        span.annotations.into_iter().filter(|annotation| !annotation.value.is_empty())
    {
        select_side(&mut sides, host).annotations.push(zipkin::Annotation { timestamp, value });
    }
    let mut addresses = Addresses::default();
    for BinaryAnnotation { key, value, annotation_type, host } in span.binary_annotations {
        match (key.as_str(), annotation_type) {
            ("ca", 0) => addresses.client = host,
            ("sa", 0) => addresses.server = host,
            ("ma", 0) => addresses.broker = host,
            (key, _) => {
                let key = if key == "lc" { "component" } else { key };
                select_side(&mut sides, host)
                    .tags
                    .push(build_attribute(key, decode_annotation_value(value, annotation_type)));
            }
        }
    }

    let convert = |(index, side): (usize, Side)| {
        // The span-level timestamp and duration belong to the initiating side.
        let get_explicit = |micros: u64| Some(micros).filter(|&micros| index == 0 && micros > 0);
        let times =
            || side.annotations.iter().map(|annotation| annotation.timestamp).chain(side.end).filter(|&time| time > 0);
        let timestamp = get_explicit(span.timestamp).or(side.start).or_else(|| times().min()).unwrap_or(0);
        let end = side.end.or_else(|| times().max()).unwrap_or(0);

        let (local, remote) = addresses.get_local_and_remote(side.kind);
        let mut local_endpoint = side.host.or_else(|| local.cloned()).unwrap_or_default();
        if local_endpoint.service_name.is_empty() {
            local_endpoint.service_name =
                tags::find_tag(&side.tags, "component").and_then(tags::parse_string).unwrap_or_default();
        }
        let converted = zipkin::Span {
            trace_id: span.trace_id.concat(),
            parent_id: span.parent_id.into(),
            id: span.id.into(),
            kind: side.kind,
            name: span.name.clone(),
            timestamp,
            duration: get_explicit(span.duration).unwrap_or(end.saturating_sub(timestamp)),
            local_endpoint,
            remote_endpoint: remote.cloned().unwrap_or_default(),
            annotations: side.annotations,
            tags: Vec::new(),
            debug: span.debug,
            shared: index > 0,
        };
        (converted, side.tags)
    };
    sides.into_iter().enumerate().map(convert).collect()
}

/// Removes the first occurrence of each core annotation and returns the sides they imply (at least one).
fn take_sides(annotations: &mut Vec<Annotation>) -> Vec<Side> {
    let mut take_annotation = |name: &str| {
        annotations.iter().position(|annotation| annotation.value == name).map(|index| annotations.remove(index))
    };
    let mut sides = Vec::new();
    for (kind, start, end) in CORE_ANNOTATIONS {
        let boundaries = [take_annotation(start), end.and_then(&mut take_annotation)];
        if boundaries.iter().any(Option::is_some) {
            let [start, end] =
                boundaries.each_ref().map(|boundary| Some(boundary.as_ref()?.timestamp).filter(|&time| time > 0));
            let host = boundaries.into_iter().flatten().find_map(|boundary| boundary.host);
            sides.push(Side { kind, start, end, host, ..Side::default() });
        }
    }
    if sides.is_empty() {
        sides.push(Side::default());
    }
    sides
}

/// Selects the side for `host`, in order of preference: same endpoint, same service, no endpoint yet (`host` is
/// assigned to it), first side.
fn select_side(sides: &mut [Side], host: Option<Endpoint>) -> &mut Side {
    let Some(host) = host else { return &mut sides[0] };
    let distance = |side: &Side| match &side.host {
        Some(endpoint) if *endpoint == host => 0,
        Some(endpoint) if endpoint.service_name == host.service_name => 1,
        None => 2,
        Some(_) => 3,
    };
    let index = (0..sides.len()).min_by_key(|&index| distance(&sides[index])).unwrap_or(0);
    sides[index].host.get_or_insert(host);
    &mut sides[index]
}

impl Addresses {
    fn get_local_and_remote(&self, kind: i32) -> (Option<&Endpoint>, Option<&Endpoint>) {
        let (client, server, broker) = (self.client.as_ref(), self.server.as_ref(), self.broker.as_ref());
        match kind {
            CLIENT => (client, server),
            SERVER => (server, client),
            PRODUCER | CONSUMER => (None, broker.or(server)),
            _ if server.is_some() => (client, server),
            _ => (None, broker.or(client)),
        }
    }
}

/// A value that is invalid for `annotation_type` is kept as bytes.
fn decode_annotation_value(value: Vec<u8>, annotation_type: i32) -> Value {
    let bytes = value.as_slice();
    let decoded = match annotation_type {
        0 => bytes.try_into().ok().map(|[byte]: [u8; 1]| Value::BoolValue(byte != 0)),
        2 => bytes.try_into().ok().map(|bytes| Value::IntValue(i16::from_be_bytes(bytes).into())),
        3 => bytes.try_into().ok().map(|bytes| Value::IntValue(i32::from_be_bytes(bytes).into())),
        4 => bytes.try_into().ok().map(|bytes| Value::IntValue(i64::from_be_bytes(bytes))),
        5 => bytes.try_into().ok().map(|bytes| Value::DoubleValue(f64::from_be_bytes(bytes))),
        6 => str::from_utf8(bytes).ok().map(|text| Value::StringValue(text.into())),
        _ => None,
    };
    decoded.unwrap_or(Value::BytesValue(value))
}

fn read_span(thrift: &mut Reader) -> Result<Span> {
    thrift.read_struct::<Span>(|thrift, span, field| {
        match field {
            (1, I64) => span.trace_id[1] = thrift.read_array()?,
            (3, STRING) => span.name = thrift.read_string()?,
            (4, I64) => span.id = thrift.read_array()?,
            (5, I64) => span.parent_id = thrift.read_array()?,
            (6, LIST) => span.annotations = thrift.read_list(read_annotation)?,
            (8, LIST) => span.binary_annotations = thrift.read_list(read_binary_annotation)?,
            (9, BOOL) => span.debug = thrift.read_array::<1>()? != [0],
            (10, I64) => span.timestamp = read_micros(thrift)?,
            (11, I64) => span.duration = read_micros(thrift)?,
            (12, I64) => span.trace_id[0] = thrift.read_array()?,
            (_, kind) => thrift.skip_value(kind)?,
        }
        Ok(())
    })
}

fn read_annotation(thrift: &mut Reader) -> Result<Annotation> {
    thrift.read_struct::<Annotation>(|thrift, annotation, field| {
        match field {
            (1, I64) => annotation.timestamp = read_micros(thrift)?,
            (2, STRING) => annotation.value = thrift.read_string()?,
            (3, STRUCT) => annotation.host = Some(read_endpoint(thrift)?),
            (_, kind) => thrift.skip_value(kind)?,
        }
        Ok(())
    })
}

fn read_binary_annotation(thrift: &mut Reader) -> Result<BinaryAnnotation> {
    thrift.read_struct::<BinaryAnnotation>(|thrift, annotation, field| {
        match field {
            (1, STRING) => annotation.key = thrift.read_string()?,
            (2, STRING) => annotation.value = thrift.read_binary()?.to_vec(),
            (3, I32) => annotation.annotation_type = i32::from_be_bytes(thrift.read_array()?),
            (4, STRUCT) => annotation.host = Some(read_endpoint(thrift)?),
            (_, kind) => thrift.skip_value(kind)?,
        }
        Ok(())
    })
}

fn read_endpoint(thrift: &mut Reader) -> Result<Endpoint> {
    thrift.read_struct::<Endpoint>(|thrift, endpoint, field| {
        match field {
            (1, I32) => {
                let octets = thrift.read_array::<4>()?;
                endpoint.ipv4 = if octets == [0; 4] { Vec::new() } else { octets.into() };
            }
            (2, I16) => endpoint.port = u16::from_be_bytes(thrift.read_array()?).into(),
            (3, STRING) => endpoint.service_name = thrift.read_string()?,
            (4, STRING) => endpoint.ipv6 = thrift.read_binary()?.to_vec(),
            (_, kind) => thrift.skip_value(kind)?,
        }
        Ok(())
    })
}

/// A negative time becomes 0 (unset).
fn read_micros(thrift: &mut Reader) -> Result<u64> {
    Ok(u64::try_from(i64::from_be_bytes(thrift.read_array()?)).unwrap_or(0))
}
