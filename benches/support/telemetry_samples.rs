//! One realistic record in each Jaeger, Zipkin and Azure encoding, and JSON-to-binary encoders for the binary ones.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::encoding;
use serde_json::{Value, json};

const ITEMS_PER_RECORD: u64 = 20;
const START_MICROS: u64 = 1_771_599_266_000_000;
const SERVICES: [&str; 3] = ["gateway", "checkout", "payments"];

pub fn generate_jaeger_json() -> Vec<u8> {
    build_jaeger_span().to_string().into_bytes()
}

pub fn generate_jaeger_proto() -> Vec<u8> {
    write_jaeger_proto(&build_jaeger_span())
}

pub fn generate_zipkin_json() -> Vec<u8> {
    build_zipkin_spans().to_string().into_bytes()
}

pub fn generate_zipkin_proto() -> Vec<u8> {
    write_zipkin_proto(&build_zipkin_spans())
}

pub fn generate_zipkin_thrift() -> Vec<u8> {
    let build_span = |index: u64| {
        let host = json!({"service_name": SERVICES[index as usize % 3], "ipv4": 0x0a00_0001 + index % 3, "port": 8080});
        let (start, peer) =
            (START_MICROS + index * 900, json!({"service_name": "stock", "ipv4": 0x0a00_0109, "port": 443}));
        let build_tag = |key: &str, text: &str| {
            let value = BASE64_STANDARD.encode(text);
            json!({"key": key, "value": value, "annotation_type": "STRING", "host": host})
        };
        json!({
            "trace_id_high": 0x4bf9_2f35_77b3_4da6_i64, "trace_id": 0x23ce_929d_0e0e_4736_i64,
            "id": 0x1000 + index, "parent_id": 0xfff + index, "name": "get /orders/{id}",
            "timestamp": start, "duration": 4200,
            "annotations": [
                {"timestamp": start, "value": "cs", "host": host},
                {"timestamp": start + 150, "value": "ws", "host": host},
                {"timestamp": start + 4200, "value": "cr", "host": host},
            ],
            "binary_annotations": [
                build_tag("http.method", "GET"), build_tag("http.path", "/orders/91422"),
                build_tag("http.status_code", "200"),
                {"key": "sa", "value": "AQ==", "annotation_type": "BOOL", "host": peer},
            ],
        })
    };
    write_zipkin_thrift(&(0..ITEMS_PER_RECORD).map(build_span).collect())
}

pub fn generate_azure_resource_logs() -> Vec<u8> {
    let build_record = |index: u64| {
        json!({
            "time": format!("2026-02-20T14:54:{index:02}.1234567Z"),
            "resourceId": format!(
                "/SUBSCRIPTIONS/0B/RESOURCEGROUPS/S/PROVIDERS/MICROSOFT.KEYVAULT/VAULTS/V{}",
                index % 2
            ),
            "operationName": "SecretGet", "operationVersion": "7.4", "category": "AuditEvent", "level": "Informational",
            "resultType": "Success", "resultSignature": "OK", "durationMs": "23", "callerIpAddress": "10.0.1.9",
            "correlationId": format!("9c1d7e52-41aa-4f0b-8d6e-{index:012}"), "location": "westeurope",
            "identity": {"claim": {"appid": "5f0c2b1e-77d4-4c39-a1f3-6e2b9d804c17"}},
            "properties": {"clientInfo": "azsdk-net/4.6.0", "httpStatusCode": 200, "isAccessPolicyMatch": true},
        })
    };
    json!({"records": (0..ITEMS_PER_RECORD).map(build_record).collect::<Value>()}).to_string().into_bytes()
}

fn build_jaeger_span() -> Value {
    let build_tag = |key: &str, text: &str| json!({"key": key, "vStr": text});
    json!({
        "traceId": "S/kvNXezTaajzpKdDg5HNg==", "spanId": "APBnqgupArc=", "operationName": "GET /orders/{id}",
        "flags": 1, "references": [{"traceId": "S/kvNXezTaajzpKdDg5HNg==", "spanId": "U5lcP0LNitg="}],
        "startTime": "2026-02-20T14:54:26.639875Z", "duration": "0.022938s",
        "tags": [
            build_tag("span.kind", "server"), build_tag("otel.scope.name", "net/http"), build_tag("http.method", "GET"),
            build_tag("http.url", "https://shop.example/orders/91422"),
            {"key": "http.status_code", "vType": "INT64", "vInt64": "200"},
            {"key": "cache.hit", "vType": "BOOL", "vBool": true},
            {"key": "sampler.param", "vType": "FLOAT64", "vFloat64": 0.25},
        ],
        "logs": [{
            "timestamp": "2026-02-20T14:54:26.641Z",
            "fields": [build_tag("event", "query"), build_tag("db", "orders")],
        }],
        "process": {
            "serviceName": "checkout",
            "tags": [build_tag("hostname", "checkout-7d9f"), build_tag("ip", "10.0.0.2")],
        },
    })
}

fn build_zipkin_spans() -> Value {
    let build_span = |index: u64| {
        let start = START_MICROS + index * 900;
        json!({
            "traceId": "4bf92f3577b34da623ce929d0e0e4736", "id": format!("{:016x}", 0x1000 + index),
            "parentId": format!("{:016x}", 0xfff + index), "kind": "CLIENT", "name": "get /orders/{id}",
            "timestamp": start, "duration": 4200,
            "localEndpoint": {
                "serviceName": SERVICES[index as usize % 3], "ipv4": format!("10.0.0.{}", 1 + index % 3), "port": 8080,
            },
            "remoteEndpoint": {"serviceName": "stock", "ipv4": "10.0.1.9", "port": 443},
            "annotations": [{"timestamp": start + 150, "value": "ws"}],
            "tags": {"http.method": "GET", "http.path": "/orders/91422", "http.status_code": "200"},
        })
    };
    (0..ITEMS_PER_RECORD).map(build_span).collect()
}

/// Each field's JSON name, field number and type.
type Fields<T> = &'static [(&'static str, u32, T)];

enum ProtoType {
    Utf8,
    Hex,
    Base64,
    Ip,
    Varint,
    Fixed64,
    Double,
    Time,
    Duration,
    Map,
    Enum(&'static [&'static str]),
    Message(Fields<ProtoType>),
}

pub fn write_jaeger_proto(span: &Value) -> Vec<u8> {
    use ProtoType::*;
    const TAG: ProtoType = Message(&[
        ("key", 1, Utf8),
        ("vType", 2, Enum(&["STRING", "BOOL", "INT64", "FLOAT64", "BINARY"])),
        ("vStr", 3, Utf8),
        ("vBool", 4, Varint),
        ("vInt64", 5, Varint),
        ("vFloat64", 6, Double),
        ("vBinary", 7, Base64),
    ]);
    const REFERENCE: ProtoType =
        Message(&[("traceId", 1, Base64), ("spanId", 2, Base64), ("refType", 3, Enum(&["CHILD_OF", "FOLLOWS_FROM"]))]);
    const SPAN: Fields<ProtoType> = &[
        ("traceId", 1, Base64),
        ("spanId", 2, Base64),
        ("operationName", 3, Utf8),
        ("references", 4, REFERENCE),
        ("flags", 5, Varint),
        ("startTime", 6, Time),
        ("duration", 7, Duration),
        ("tags", 8, TAG),
        ("logs", 9, Message(&[("timestamp", 1, Time), ("fields", 2, TAG)])),
        ("process", 10, Message(&[("serviceName", 1, Utf8), ("tags", 2, TAG)])),
        ("warnings", 12, Utf8),
    ];
    encode_proto_message(SPAN, span)
}

pub fn write_zipkin_proto(spans: &Value) -> Vec<u8> {
    use ProtoType::*;
    const ENDPOINT: ProtoType =
        Message(&[("serviceName", 1, Utf8), ("ipv4", 2, Ip), ("ipv6", 3, Ip), ("port", 4, Varint)]);
    const SPAN: ProtoType = Message(&[
        ("traceId", 1, Hex),
        ("parentId", 2, Hex),
        ("id", 3, Hex),
        ("kind", 4, Enum(&["", "CLIENT", "SERVER", "PRODUCER", "CONSUMER"])),
        ("name", 5, Utf8),
        ("timestamp", 6, Fixed64),
        ("duration", 7, Varint),
        ("localEndpoint", 8, ENDPOINT),
        ("remoteEndpoint", 9, ENDPOINT),
        ("annotations", 10, Message(&[("timestamp", 1, Fixed64), ("value", 2, Utf8)])),
        ("tags", 11, Map),
        ("debug", 12, Varint),
        ("shared", 13, Varint),
    ]);
    let mut output = Vec::new();
    write_proto_field(&mut output, 1, &SPAN, spans);
    output
}

fn encode_proto_message(fields: Fields<ProtoType>, object: &Value) -> Vec<u8> {
    let mut output = Vec::new();
    for (name, field_number, field_type) in fields {
        write_proto_field(&mut output, *field_number, field_type, &object[*name]);
    }
    output
}

fn write_proto_field(output: &mut Vec<u8>, field_number: u32, field_type: &ProtoType, value: &Value) {
    const ENTRY: ProtoType = ProtoType::Message(&[("key", 1, ProtoType::Utf8), ("value", 2, ProtoType::Utf8)]);
    const TIME: Fields<ProtoType> = &[("seconds", 1, ProtoType::Varint), ("nanos", 2, ProtoType::Varint)];
    let encode_time = |nanos: i128| {
        encode_proto_message(
            TIME,
            &json!({"seconds": (nanos / 1_000_000_000) as i64, "nanos": (nanos % 1_000_000_000) as i64}),
        )
    };
    let text = value.as_str().unwrap_or_default();
    let bytes: Vec<u8> = match (field_type, value) {
        (_, Value::Null) => return,
        (_, Value::Array(values)) => {
            return values.iter().for_each(|value| write_proto_field(output, field_number, field_type, value));
        }
        (ProtoType::Map, _) => {
            let entries = value.as_object().unwrap().iter().map(|(key, value)| json!({"key": key, "value": value}));
            return write_proto_field(output, field_number, &ENTRY, &entries.collect());
        }
        (ProtoType::Varint, _) => return encoding::int64::encode(field_number, &parse_integer(value), output),
        (ProtoType::Enum(names), _) => {
            return encoding::int32::encode(field_number, &find_enum_index(names, text), output);
        }
        (ProtoType::Fixed64, _) => return encoding::fixed64::encode(field_number, &value.as_u64().unwrap(), output),
        (ProtoType::Double, _) => return encoding::double::encode(field_number, &value.as_f64().unwrap(), output),
        (ProtoType::Utf8, _) => text.into(),
        (ProtoType::Hex, _) => u128::from_str_radix(text, 16).unwrap().to_be_bytes()[16 - text.len() / 2..].to_vec(),
        (ProtoType::Base64, _) => BASE64_STANDARD.decode(text).unwrap(),
        (ProtoType::Ip, _) => match text.parse::<IpAddr>().unwrap() {
            IpAddr::V4(address) => address.octets().into(),
            IpAddr::V6(address) => address.octets().into(),
        },
        (ProtoType::Time, _) => encode_time(text.parse::<jiff::Timestamp>().unwrap().as_nanosecond()),
        (ProtoType::Duration, _) => encode_time(text.parse::<jiff::SignedDuration>().unwrap().as_nanos()),
        (ProtoType::Message(fields), _) => encode_proto_message(fields, value),
    };
    encoding::bytes::encode(field_number, &bytes, output);
}

enum ThriftType {
    /// The Thrift type code, and the width in bytes.
    Integer(u8, usize),
    Utf8,
    Base64,
    Enum(&'static [&'static str]),
    Struct(Fields<ThriftType>),
    List(Fields<ThriftType>),
}

/// `spans` uses the field names of `zipkinCore.thrift`, with binary fields in base64.
pub fn write_zipkin_thrift(spans: &Value) -> Vec<u8> {
    use ThriftType::*;
    const I64: ThriftType = Integer(10, 8);
    const HOST: ThriftType = Struct(&[
        ("ipv4", 1, Integer(8, 4)),
        ("port", 2, Integer(6, 2)),
        ("service_name", 3, Utf8),
        ("ipv6", 4, Base64),
    ]);
    const TYPE: ThriftType = Enum(&["BOOL", "BYTES", "I16", "I32", "I64", "DOUBLE", "STRING"]);
    const BINARY: ThriftType =
        List(&[("key", 1, Utf8), ("value", 2, Base64), ("annotation_type", 3, TYPE), ("host", 4, HOST)]);
    const SPANS: ThriftType = List(&[
        ("trace_id", 1, I64),
        ("name", 3, Utf8),
        ("id", 4, I64),
        ("parent_id", 5, I64),
        ("annotations", 6, List(&[("timestamp", 1, I64), ("value", 2, Utf8), ("host", 3, HOST)])),
        ("binary_annotations", 8, BINARY),
        ("debug", 9, Integer(2, 1)),
        ("timestamp", 10, I64),
        ("duration", 11, I64),
        ("trace_id_high", 12, I64),
    ]);
    encode_thrift_value(&SPANS, spans).1
}

/// Returns the Thrift type code and the encoded bytes of `value`.
fn encode_thrift_value(field_type: &ThriftType, value: &Value) -> (u8, Vec<u8>) {
    let add_length_prefix = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes()[..], bytes].concat();
    let text = value.as_str().unwrap_or_default();
    match *field_type {
        ThriftType::Integer(type_code, width) => (type_code, parse_integer(value).to_be_bytes()[8 - width..].to_vec()),
        ThriftType::Utf8 => (11, add_length_prefix(text.as_bytes())),
        ThriftType::Base64 => (11, add_length_prefix(&BASE64_STANDARD.decode(text).unwrap())),
        ThriftType::Enum(names) => (8, find_enum_index(names, text).to_be_bytes().to_vec()),
        ThriftType::Struct(fields) => {
            let mut output = Vec::new();
            for (name, field_number, field_type) in fields.iter().filter(|field| !value[field.0].is_null()) {
                let (type_code, bytes) = encode_thrift_value(field_type, &value[*name]);
                output.extend([type_code, 0, *field_number as u8]);
                output.extend(bytes);
            }
            output.push(0);
            (12, output)
        }
        ThriftType::List(fields) => {
            let (values, mut output) = (value.as_array().unwrap(), vec![12_u8]);
            output.extend((values.len() as u32).to_be_bytes());
            output.extend(values.iter().flat_map(|value| encode_thrift_value(&ThriftType::Struct(fields), value).1));
            (15, output)
        }
    }
}

fn parse_integer(value: &Value) -> i64 {
    value.as_i64().or(value.as_bool().map(i64::from)).unwrap_or_else(|| value.as_str().unwrap().parse().unwrap())
}

fn find_enum_index(names: &[&str], name: &str) -> i32 {
    names.iter().position(|candidate| *candidate == name).unwrap() as i32
}
