//! The `otlp` sink: OpenTelemetry's export requests, over gRPC or HTTP.

use std::io::Write;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::join_all;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use parking_lot::Mutex;
use url::Url;

use super::client::{Client, EndpointSettings, RequestFailure, StatusScope};
use super::dispatch::{self, Protocol};
use super::grpc;
use super::partial_success::{PartialRejections, count_rejected_items};
use super::scheduler::{OrderingScope, ScheduledEvent};
use crate::config::{Item, Table, collect_all};
use crate::connector::{Sink, SinkError};
use crate::net;
use crate::net::http::{Body, StreamingResponse, build_sensitive_header, build_uri};
use crate::telemetry::{Requests, Signal};

const MAX_REPLY_BYTES: usize = 4 << 20;
const MAX_HEADERS: usize = 1000;
/// Headers for the framing and encoding of a request, which the sink sets.
const RESERVED_HEADERS: [&str; 7] =
    ["connection", "content-encoding", "content-length", "content-type", "grpc-encoding", "te", "transfer-encoding"];

#[derive(Clone)]
pub struct OtlpConfig {
    settings: EndpointSettings,
    wire_format: WireFormat,
}

#[derive(Clone, Copy)]
struct WireFormat {
    grpc: bool,
    gzip: bool,
}

impl OtlpConfig {
    pub fn from_table(table: &Table, ack_timeout: Duration) -> Option<Self> {
        let settings = EndpointSettings::from_table(table, "endpoint", ack_timeout);
        let is_default = |key, default: &'static str, other: &'static str| {
            table.get(key).map_or(Some(true), |item| item.read_choice(&[(default, true), (other, false)]))
        };
        let (grpc, gzip) = (is_default("protocol", "grpc", "http"), is_default("compression", "gzip", "none"));
        let headers = table.read_optional("headers", read_headers).unwrap_or_default();
        let (mut settings, grpc) = (settings?, grpc?);
        let (endpoint, base) = (table.get("endpoint")?, settings.url.path().trim_end_matches('/'));
        if grpc && !base.is_empty() {
            return endpoint
                .report_invalid_with_help("must have no path for gRPC", "for OTLP over HTTP, set protocol = \"http\"");
        }
        if let Some(path) = Signal::ALL.map(get_http_path).into_iter().find(|path| base.ends_with(path)) {
            return endpoint.report_invalid_with_help(
                format!("must not end with {path}"),
                "the sink appends each signal's path to `endpoint`",
            );
        }
        settings.headers.extend(headers);
        Some(OtlpConfig { settings, wire_format: WireFormat { grpc, gzip: gzip? } })
    }

    pub fn rotate_credentials(&mut self, new: &OtlpConfig) {
        self.settings.rotate_credentials(&new.settings);
    }

    pub fn open(&self) -> anyhow::Result<Box<dyn Sink>> {
        Ok(dispatch::start_dispatcher(
            self.create_exporter()?,
            self.settings.concurrency,
            self.settings.batch.unwrap_or(usize::MAX),
        ))
    }

    /// Sends an empty export for each signal, which also checks the credentials. One accepted signal is sufficient.
    pub fn check_connection(&self) -> anyhow::Result<String> {
        let exporter = self.create_exporter()?;
        let exports = Signal::ALL.map(|signal| exporter.export(signal, self.wire_format.encode_body(Vec::new())));
        let (mut accepted, mut first_failure) = (Vec::new(), None);
        for (signal, result) in Signal::ALL.into_iter().zip(net::get_runtime().block_on(join_all(exports))) {
            match result {
                // Some receivers reject an empty request.
                Ok(_) | Err(RequestFailure { error: SinkError::Rejected(_) | SinkError::Denied { .. }, .. }) => {
                    accepted.push(signal.as_str())
                }
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        match first_failure {
            Some(failure) if accepted.is_empty() => Err(failure.into()),
            _ => Ok(format!("{} accepts {}", exporter.client.origin, accepted.join(", "))),
        }
    }

    fn create_exporter(&self) -> anyhow::Result<Exporter> {
        let (settings, wire_format) = (&self.settings, self.wire_format);
        let client = settings.create_client(wire_format.grpc)?;
        let headers = if wire_format.grpc {
            grpc::build_headers(wire_format.gzip, settings.timeout)?
        } else {
            build_http_headers(wire_format.gzip)
        };
        Ok(Exporter { client, url: settings.url.clone(), headers, wire_format, partial_rejections: Mutex::default() })
    }
}

fn read_headers(item: &Item) -> Option<HeaderMap> {
    let entries = item.flatten_table(&|_, _| true)?;
    if entries.len() > MAX_HEADERS {
        return item.report_invalid(format!("has more than {MAX_HEADERS} entries"));
    }
    let headers = collect_all(entries.iter().map(|(name, item)| {
        let name = match HeaderName::from_bytes(name.as_bytes()) {
            Ok(name) if RESERVED_HEADERS.contains(&name.as_str()) => item.report_invalid("is set by the sink itself"),
            Ok(name) => Some(name),
            Err(_) => item.report_invalid("is not a valid header name"),
        };
        name.zip(item.read_parsed("text with no line break or other control character", build_sensitive_header))
    }));
    Some(headers?.into_iter().collect())
}

fn find_status_scope(status: u16, event_statuses: &[u16]) -> StatusScope {
    if event_statuses.contains(&status) { StatusScope::Event } else { StatusScope::Service }
}

fn build_http_headers(gzip: bool) -> HeaderMap {
    let encoding = gzip.then_some((CONTENT_ENCODING, "gzip"));
    let headers = [(CONTENT_TYPE, "application/x-protobuf")].into_iter().chain(encoding);
    headers.map(|(name, value)| (name, HeaderValue::from_static(value))).collect()
}

fn get_http_path(signal: Signal) -> &'static str {
    match signal {
        Signal::Logs => "/v1/logs",
        Signal::Metrics => "/v1/metrics",
        Signal::Traces => "/v1/traces",
    }
}

fn get_grpc_path(signal: Signal) -> &'static str {
    match signal {
        Signal::Logs => "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
        Signal::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        Signal::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    }
}

impl WireFormat {
    /// Compresses and frames `message`.
    fn encode_body(self, mut message: Vec<u8>) -> Vec<u8> {
        if self.gzip {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            message =
                encoder.write_all(&message).and_then(|()| encoder.finish()).expect("writing to a Vec cannot fail");
        }
        if self.grpc { grpc::encode_frame(&message, self.gzip) } else { message }
    }
}

struct Exporter {
    client: Client,
    url: Url,
    headers: HeaderMap,
    wire_format: WireFormat,
    partial_rejections: Mutex<PartialRejections>,
}

impl Protocol for Exporter {
    const ORDERING: OrderingScope = OrderingScope::Any;

    fn can_batch(&self, first: &ScheduledEvent, next: &ScheduledEvent) -> bool {
        let partial_rejections = self.partial_rejections.lock();
        first.message().key() == next.message().key()
            && partial_rejections.get_reason(first).is_none()
            && partial_rejections.get_reason(next).is_none()
    }

    async fn send_events(&self, events: &[ScheduledEvent]) -> Result<(), RequestFailure> {
        let reject = |reason: String| RequestFailure::unwritten(SinkError::Rejected(reason));
        let earlier_rejection = self.partial_rejections.lock().get_reason(&events[0]);
        if let Some(reason) = earlier_rejection {
            return Err(reject(reason));
        }
        let signal = events[0].message().key().and_then(Signal::from_name);
        let signal = signal.ok_or_else(|| reject("the event is not telemetry".into()))?;
        let rejected_count = self.export(signal, self.build_body(signal, events).await).await?;
        if rejected_count <= 0 {
            return Ok(());
        }
        let subject = match events.len() {
            1 => "this record".to_owned(),
            record_count => format!("the {record_count} records that were sent together"),
        };
        let reason = format!(
            "{} rejected {rejected_count} of the items in {subject}, and accepted any others",
            self.client.origin
        );
        // This prevents a second export, so the events are reported as unwritten. Otherwise at-most-once would skip
        // them without a dead letter.
        self.partial_rejections.lock().insert(events, &reason);
        Err(reject(reason))
    }
}

impl Exporter {
    /// Merging and compression would block an I/O thread for too long.
    async fn build_body(&self, signal: Signal, events: &[ScheduledEvent]) -> Vec<u8> {
        let parts: Vec<_> = events.iter().map(|event| (event.events.clone(), event.index)).collect();
        let wire_format = self.wire_format;
        let merge = move || {
            let (mut requests, mut message) = (Requests::default(), Vec::new());
            for (events, index) in &parts {
                requests.add_request(signal, events.messages.get(*index).value().unwrap_or_default());
            }
            requests.take_request(signal, &mut message);
            wire_format.encode_body(message)
        };
        tokio::task::spawn_blocking(merge).await.expect("the runtime never shuts down")
    }

    /// Returns how many items the receiver rejected.
    async fn export(&self, signal: Signal, body: Vec<u8>) -> Result<i64, RequestFailure> {
        let mut url = self.url.clone();
        let path = if self.wire_format.grpc { get_grpc_path(signal) } else { get_http_path(signal) };
        url.set_path(&format!("{}{path}", self.url.path().trim_end_matches('/')));
        let uri = build_uri(&url).map_err(|error| self.client.classify_error(error))?;
        let reply = self.client.send(Method::POST, uri, self.headers.clone(), Body::new(body)).await?;
        let message = if self.wire_format.grpc {
            self.read_grpc_response(reply).await?
        } else {
            self.read_http_response(reply).await?
        };
        Ok(count_rejected_items(&message))
    }

    async fn read_http_response(&self, reply: StreamingResponse) -> Result<Vec<u8>, RequestFailure> {
        let result = self.client.classify_response(&reply, |status| find_status_scope(status, &[400, 413, 422]));
        let is_html = reply
            .head
            .headers
            .get(CONTENT_TYPE)
            .is_some_and(|value| value.as_bytes().to_ascii_lowercase().starts_with(b"text/html"));
        let (body, _) = result.and(self.read_body(reply).await)?;
        // Some receivers acknowledge with a short non-standard text, but none with markup.
        if is_html && !body.is_empty() || body.trim_ascii_start().starts_with(b"<") {
            let reason =
                format!("{} returned an HTML page, such as a sign-in page, instead of OTLP", self.client.origin);
            return Err(RequestFailure::unwritten(SinkError::Retriable(reason)));
        }
        Ok(body)
    }

    async fn read_grpc_response(&self, reply: StreamingResponse) -> Result<Vec<u8>, RequestFailure> {
        let origin = &self.client.origin;
        // A response without a message has its trailers in its headers.
        if let Some(result) = grpc::classify_status(&reply.head.headers, origin) {
            return result.map(|()| Vec::new());
        }
        // Any other HTTP status comes from a proxy, which can reject the data only for its size.
        self.client.classify_response(&reply, |status| find_status_scope(status, &[413]))?;
        let (body, trailers) = self.read_body(reply).await?;
        grpc::classify_status(&trailers, origin)
            .ok_or_else(|| RequestFailure::indeterminate(format!("{origin} returned no gRPC status")))??;
        Ok(grpc::decode_frame(&body, MAX_REPLY_BYTES).unwrap_or_default())
    }

    async fn read_body(&self, mut reply: StreamingResponse) -> Result<(Vec<u8>, HeaderMap), RequestFailure> {
        reply.read_body(MAX_REPLY_BYTES).await.map_err(|error| self.client.classify_error(error))
    }
}
