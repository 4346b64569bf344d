//! Converts logs, metrics and traces to JSON events (one per log record, span or metric), and events back to OTLP.
//!
//! Every encoding is first translated to OTLP protobuf. The tables in `schema` drive both directions, so OTLP messages
//! are never deserialized into structs.

#[cfg(test)]
mod generate;
mod number;
mod requests;
mod schema;
#[cfg(test)]
mod tests;
mod to_json;
mod to_proto;
mod translate;
mod tree;
mod wire;

use opentelemetry_proto::tonic::logs::v1::LogsData;
use opentelemetry_proto::tonic::trace::v1::TracesData;
use prost::Message;

use crate::json::{self, Cursor, ValidationError};
pub use requests::{Body, Requests, is_event};
use to_proto::{Dialect, Encoder};

type Result<T, E = ValidationError> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Logs,
    Metrics,
    Traces,
}

impl Signal {
    pub const ALL: [Signal; 3] = [Signal::Logs, Signal::Metrics, Signal::Traces];

    pub fn as_str(self) -> &'static str {
        match self {
            Signal::Logs => "logs",
            Signal::Metrics => "metrics",
            Signal::Traces => "traces",
        }
    }

    pub fn from_name(name: &[u8]) -> Option<Signal> {
        Signal::ALL.into_iter().find(|signal| signal.as_str().as_bytes() == name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    OtlpProto(Signal),
    OtlpJson(Signal),
    JaegerProto,
    JaegerJson,
    ZipkinProto,
    ZipkinJson,
    ZipkinThrift,
    AzureResourceLogs,
}

/// Calls `on_event` with the compact JSON of each event until it returns false. Events may precede an error.
///
/// `extra_attributes` are string attributes to set on every resource. `buffer` is scratch space.
pub fn decode_events(
    encoding: Encoding,
    bytes: &[u8],
    extra_attributes: &[(String, String)],
    buffer: &mut Vec<u8>,
    on_event: &mut dyn FnMut(&[u8]) -> bool,
) -> Result<(), String> {
    let encode_spans = |resource_spans| (Signal::Traces, TracesData { resource_spans }.encode_to_vec());
    let encode_logs = |resource_logs| (Signal::Logs, LogsData { resource_logs }.encode_to_vec());
    let (signal, request) = match encoding {
        Encoding::OtlpProto(signal) => return decode_otlp_proto(signal, bytes, extra_attributes, buffer, on_event),
        Encoding::OtlpJson(signal) => (signal, transcode_otlp_json(signal, bytes)?),
        Encoding::JaegerProto => encode_spans(translate::decode_jaeger_proto(bytes)?),
        Encoding::JaegerJson => encode_spans(translate::decode_jaeger_json(bytes)?),
        Encoding::ZipkinProto => encode_spans(translate::decode_zipkin_proto(bytes)?),
        Encoding::ZipkinJson => encode_spans(translate::decode_zipkin_json(bytes)?),
        Encoding::ZipkinThrift => encode_spans(translate::decode_zipkin_thrift(bytes)?),
        Encoding::AzureResourceLogs => encode_logs(translate::decode_azure_resource_logs(bytes)?),
    };
    to_json::split_request(signal, &request, extra_attributes, buffer, on_event).map_err(|error| error.into_message(""))
}

fn decode_otlp_proto(
    signal: Signal,
    bytes: &[u8],
    extra_attributes: &[(String, String)],
    buffer: &mut Vec<u8>,
    on_event: &mut dyn FnMut(&[u8]) -> bool,
) -> Result<(), String> {
    // JSON text can parse as protobuf with unknown fields, so check for JSON first.
    let trimmed = json::strip_bom(bytes).trim_ascii_start();
    if trimmed.starts_with(b"{") && json::validate_json(trimmed).is_ok() {
        return Err("the value is JSON, not protobuf; use the otlp_json decoder for OTLP/JSON".into());
    }
    to_json::split_request(signal, bytes, extra_attributes, buffer, on_event).map_err(|error| {
        let is_valid_as = |other: &Signal| {
            *other != signal && to_json::split_request(*other, bytes, &[], buffer, &mut |_| true).is_ok()
        };
        match Signal::ALL.into_iter().find(is_valid_as) {
            Some(other) => format!(
                "the value contains OTLP {}, expected {}: {}",
                other.as_str(),
                signal.as_str(),
                error.into_message("")
            ),
            None => format!("invalid OTLP {} protobuf: {}", signal.as_str(), error.into_message("")),
        }
    })
}

/// Transcodes an OTLP/JSON request to protobuf.
fn transcode_otlp_json(signal: Signal, bytes: &[u8]) -> Result<Vec<u8>, String> {
    let text = json::strip_bom(bytes);
    let repaired =
        json::validate_json(text).map_err(|error| format!("invalid JSON: {error}"))?.replace_lone_surrogates(text);
    let mut json = Cursor::new(repaired.as_deref().unwrap_or(text));
    if !json.enter_container(b'{') {
        return Err("the value is not a JSON object".into());
    }
    let (mut request, mut seen_fields, mut has_unknown) = (Vec::with_capacity(text.len() / 2), 0, false);
    let format_error = |reason: &str| format!("invalid OTLP {} JSON: {reason}", signal.as_str());
    while let Some(name) = json.next_member() {
        match Signal::ALL.into_iter().find(|signal| signal.get_resources_field().matches_name(&name)) {
            Some(other) if other != signal => {
                return Err(format_error(&format!("the request contains {}", other.as_str())));
            }
            Some(_) => {
                let mut encoder = Encoder { out: &mut request, dialect: Dialect::Otlp };
                let result = encoder.encode_member(signal.get_resources_field(), &mut json, &mut seen_fields);
                result.map_err(|error| format_error(&error.with_member(&name).into_message("")))?;
            }
            None => {
                json.read_value();
                has_unknown = true;
            }
        }
    }
    // Otherwise an unrelated JSON object would decode as an empty request and be dropped silently.
    if has_unknown && seen_fields == 0 {
        Err(format_error("the request has only unknown members"))
    } else {
        Ok(request)
    }
}
