//! The `http` sink: one request per event, or per JSON array of events.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};
use sha2::{Digest, Sha256};

use super::client::{Client, EndpointSettings, RequestFailure, StatusScope};
use super::dispatch::{self, Protocol};
use super::scheduler::{OrderingScope, ScheduledEvent};
use crate::config::{Item, Table};
use crate::connector::{Sink, SinkError};
use crate::net;
use crate::net::http::{Body, build_uri};
use crate::record::Events;

const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// A response body is read so that its connection can be reused. Above this size, a new connection costs less.
const MAX_REPLY_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct HttpConfig {
    settings: EndpointSettings,
    method: Method,
    success_statuses: Vec<u16>,
    /// Whether some header, such as a tenant or a token, differs between events.
    pub has_templated_headers: bool,
    /// They override the headers of an event, which may have been rendered before a token was rotated.
    literal_headers: Vec<(HeaderName, HeaderValue)>,
}

impl HttpConfig {
    pub fn from_table(table: &Table, ack_timeout: Duration) -> Option<Self> {
        let settings = EndpointSettings::from_table(table, "url", ack_timeout);
        let methods = [("POST", Method::POST), ("PUT", Method::PUT), ("PATCH", Method::PATCH)];
        let method = table.read_optional("method", |item| item.read_choice(&methods)).unwrap_or(Method::POST);
        let read_status = |item: &Item| item.read_integer(300..=499).map(|status| status as u16);
        let success_statuses =
            table.read_optional("success_statuses", |item| item.read_each(read_status)).unwrap_or_default();
        let (settings, literal_headers) = (settings?, Vec::new());
        Some(HttpConfig { settings, method, success_statuses, has_templated_headers: false, literal_headers })
    }

    /// Takes the configured headers that are the same for every event.
    pub fn set_literal_headers<'a>(&mut self, headers: impl Iterator<Item = (&'a str, &'a str)>) {
        let parse_header = |(name, value): (&str, &str)| {
            HeaderName::from_bytes(name.as_bytes()).ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok())
        };
        self.literal_headers = headers.filter_map(parse_header).collect();
    }

    pub fn rotate_credentials(&mut self, new: &HttpConfig) {
        self.settings.rotate_credentials(&new.settings);
        self.literal_headers.clone_from(&new.literal_headers);
    }

    /// Whether request bodies are JSON arrays, which requires every event to be JSON.
    pub fn is_batched(&self) -> bool {
        self.settings.batch.is_some()
    }

    pub fn open(&self) -> anyhow::Result<Box<dyn Sink>> {
        let EndpointSettings { url, concurrency, batch, .. } = &self.settings;
        let client = self.settings.create_client(false)?;
        let webhook = Webhook { client, uri: build_uri(url)?, config: self.clone() };
        Ok(dispatch::start_dispatcher(webhook, *concurrency, batch.unwrap_or(1)))
    }

    /// Sends `OPTIONS /`, because some webhooks are triggered by any request to their own path.
    pub fn check_connection(&self) -> anyhow::Result<String> {
        let (client, root) = (self.settings.create_client(false)?, build_uri(&self.settings.url.join("/")?)?);
        net::get_runtime().block_on(client.send(Method::OPTIONS, root, HeaderMap::new(), Body::default()))?;
        Ok(format!("{} is reachable", client.origin))
    }
}

struct Webhook {
    client: Client,
    uri: Uri,
    config: HttpConfig,
}

impl Protocol for Webhook {
    const ORDERING: OrderingScope = OrderingScope::Key;

    fn can_batch(&self, first: &ScheduledEvent, next: &ScheduledEvent) -> bool {
        get_shared_headers(first).eq(get_shared_headers(next))
    }

    async fn send_events(&self, events: &[ScheduledEvent]) -> Result<(), RequestFailure> {
        let Some(headers) = self.build_headers(events) else {
            return Err(RequestFailure::unwritten(SinkError::Rejected(
                "the event has a header that is invalid in HTTP".into(),
            )));
        };
        let bytes = match self.config.is_batched() {
            true => build_json_array(events).into(),
            false => Bytes::from_owner(EventValue(events[0].events.clone(), events[0].index)),
        };
        let body = Body::new(bytes).with_deadline(events.iter().filter_map(|event| event.lease_deadline).min());
        let mut reply = self.client.send(self.config.method.clone(), self.uri.clone(), headers, body).await?;
        let result = match self.config.success_statuses.contains(&reply.head.status.as_u16()) {
            true => Ok(()),
            false => self
                .client
                .classify_response(&reply, |status| find_status_scope(status, self.config.has_templated_headers)),
        };
        // The status determines the result, even if reading the body fails.
        let _ = reply.read_body(MAX_REPLY_BYTES).await;
        result
    }
}

impl Webhook {
    /// Of several headers with the same name, the last is used.
    fn build_headers(&self, events: &[ScheduledEvent]) -> Option<HeaderMap> {
        let mut headers = HeaderMap::with_capacity(8);
        for (name, value) in events[0].message().headers() {
            let value = HeaderValue::from_bytes(value.unwrap_or_default()).ok()?;
            headers.try_insert(HeaderName::from_bytes(name).ok()?, value).ok()?;
        }
        for (name, value) in &self.config.literal_headers {
            headers.try_insert(name.clone(), value.clone()).ok()?;
        }
        if self.config.is_batched() {
            headers.insert(IDEMPOTENCY_KEY, HeaderValue::try_from(hash_idempotency_keys(events)).ok()?);
        }
        Some(headers)
    }
}

/// All events have the same URL and method. Without templated headers they also have the same credentials and media
/// type.
fn find_status_scope(status: u16, has_templated_headers: bool) -> StatusScope {
    match status {
        401..=404 | 406 | 410 | 415 | 428 | 431 if has_templated_headers => StatusScope::Ambiguous,
        415 => StatusScope::Ambiguous,
        401..=408 | 410 | 411 | 414 | 417 | 421 | 425 | 426 | 428 | 429 | 431 => StatusScope::Service,
        _ => StatusScope::Event,
    }
}

fn get_shared_headers(event: &ScheduledEvent) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
    event.message().headers().filter(|(name, _)| !is_idempotency_key(name))
}

fn is_idempotency_key(header: &[u8]) -> bool {
    header.eq_ignore_ascii_case(IDEMPOTENCY_KEY.as_bytes())
}

fn hash_idempotency_keys(events: &[ScheduledEvent]) -> String {
    let mut digest = Sha256::new();
    for (_, id) in
        events.iter().filter_map(|event| event.message().headers().rfind(|(name, _)| is_idempotency_key(name)))
    {
        // A header value cannot contain a line break, so it is a safe separator.
        digest.update(id.unwrap_or_default());
        digest.update(b"\n");
    }
    URL_SAFE_NO_PAD.encode(digest.finalize())
}

fn build_json_array(events: &[ScheduledEvent]) -> Vec<u8> {
    let mut array = Vec::with_capacity(1 + events.iter().map(|event| event.value().len() + 1).sum::<usize>());
    for event in events {
        array.push(if array.is_empty() { b'[' } else { b',' });
        array.extend_from_slice(event.value());
    }
    array.push(b']');
    array
}

/// A zero-copy reference to an event's value.
struct EventValue(Arc<Events>, usize);

impl AsRef<[u8]> for EventValue {
    fn as_ref(&self) -> &[u8] {
        self.0.messages.get(self.1).value().unwrap_or_default()
    }
}
