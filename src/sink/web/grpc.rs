//! Unary gRPC calls: message framing, and status classification according to OTLP.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderValue};
use prost::Message;
use prost_reflect::prost_types;

use super::client::RequestFailure;
use crate::compression::{Codec, decompress};
use crate::connector::SinkError;

/// The compression flag and the message length.
const FRAME_HEADER_BYTES: usize = 5;
/// `grpc-timeout` has at most eight digits.
const MAX_TIMEOUT_MILLIS: u128 = 99_999_999;

const STATUS_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// The used subset of `google.rpc.Status`.
#[derive(Message)]
struct Status {
    #[prost(message, repeated, tag = "3")]
    details: Vec<prost_types::Any>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<prost_types::Duration>,
}

pub fn build_headers(gzip: bool, timeout: Duration) -> anyhow::Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(TE, HeaderValue::from_static("trailers"));
    headers.insert("grpc-timeout", HeaderValue::try_from(format!("{}m", timeout.as_millis().min(MAX_TIMEOUT_MILLIS)))?);
    headers.insert("grpc-accept-encoding", HeaderValue::from_static("gzip"));
    if gzip {
        headers.insert("grpc-encoding", HeaderValue::from_static("gzip"));
    }
    Ok(headers)
}

pub fn encode_frame(message: &[u8], is_compressed: bool) -> Vec<u8> {
    [&[u8::from(is_compressed)][..], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

/// Returns the message in a response body, or `None` if it is invalid or decompresses to more than `max_bytes`.
pub fn decode_frame(body: &[u8], max_bytes: usize) -> Option<Vec<u8>> {
    let ([is_compressed, length @ ..], rest) = body.split_first_chunk::<FRAME_HEADER_BYTES>()?;
    let message = rest.get(..u32::from_be_bytes(*length) as usize)?;
    if *is_compressed == 0 {
        return Some(message.to_vec());
    }
    let mut decompressed = Vec::new();
    decompress(Codec::Gzip, message, max_bytes, &mut decompressed).ok()?;
    Some(decompressed)
}

/// Classifies a call by its `grpc-status` trailer, if any. `grpc-message` is omitted, because it may quote records.
pub fn classify_status(trailers: &HeaderMap, origin: &str) -> Option<Result<(), RequestFailure>> {
    let code: usize = trailers.get("grpc-status")?.to_str().ok()?.parse().ok()?;
    if code == 0 {
        return Some(Ok(()));
    }
    let (name, retry_after) =
        (STATUS_NAMES.get(code).copied().unwrap_or("an unknown error"), parse_retry_delay(trailers));
    let reason = format!("{origin} returned {name} (gRPC status {code})");
    let failure = match name {
        "INVALID_ARGUMENT" => RequestFailure::unwritten(SinkError::Denied { reason, needs_proof: false }),
        "RESOURCE_EXHAUSTED" if retry_after.is_none() && is_size_error(trailers) => {
            RequestFailure::unwritten(SinkError::Rejected(reason))
        }
        "RESOURCE_EXHAUSTED" | "UNAUTHENTICATED" | "PERMISSION_DENIED" | "UNIMPLEMENTED" | "NOT_FOUND" => {
            RequestFailure::unwritten(SinkError::Retriable(reason))
        }
        "CANCELLED" | "UNKNOWN" | "DEADLINE_EXCEEDED" | "ABORTED" | "OUT_OF_RANGE" | "INTERNAL" | "DATA_LOSS" => {
            RequestFailure::unacknowledged(reason)
        }
        _ => RequestFailure::indeterminate(reason),
    };
    Some(Err(RequestFailure { retry_after, ..failure }))
}

/// A message that is too large and a collector's memory limiter get the same status, and differ only in this text.
fn is_size_error(trailers: &HeaderMap) -> bool {
    let encoded = trailers.get("grpc-message").map_or(&[][..], HeaderValue::as_bytes);
    let message = percent_encoding::percent_decode(encoded).decode_utf8_lossy().to_lowercase();
    ["larger than max", "exceeds maximum size", "too large"].iter().any(|phrase| message.contains(phrase))
}

fn parse_retry_delay(trailers: &HeaderMap) -> Option<Duration> {
    let text = trailers.get("grpc-status-details-bin")?.to_str().ok()?;
    let status = Status::decode(&STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()?[..]).ok()?;
    let detail = status.details.iter().find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(&detail.value[..]).ok()?.retry_delay.unwrap_or_default();
    Some(Duration::new(delay.seconds.max(0) as u64, delay.nanos.max(0) as u32))
}
