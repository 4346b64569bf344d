//! The HTTP client for one endpoint, and the classification of its responses.

use std::time::{Duration, SystemTime};

use http::header::{AUTHORIZATION, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Method, Request, Uri};
use url::Url;

use crate::config::Table;
use crate::connector::SinkError;
use crate::net::http::{Body, Error, StreamingResponse};
use crate::net::{self, Tls};

const MAX_CONCURRENCY: i64 = 10_000;
const MAX_BATCH: i64 = 1_000_000;

/// An HTTP request that was not acknowledged.
pub struct RequestFailure {
    pub error: SinkError,
    pub maybe_written: bool,
    /// The delay that the endpoint requested before the next request.
    pub retry_after: Option<Duration>,
}

impl RequestFailure {
    pub fn unwritten(error: SinkError) -> RequestFailure {
        RequestFailure { error, maybe_written: false, retry_after: None }
    }

    pub fn indeterminate(reason: String) -> RequestFailure {
        RequestFailure { error: SinkError::Retriable(reason), maybe_written: true, retry_after: None }
    }

    pub fn unacknowledged(reason: String) -> RequestFailure {
        RequestFailure {
            error: SinkError::Unacknowledged { reason, is_isolated: true },
            maybe_written: true,
            retry_after: None,
        }
    }
}

/// What an error status applies to.
#[derive(Clone, Copy, PartialEq)]
pub enum StatusScope {
    Event,
    /// The event, if other events are accepted.
    Ambiguous,
    Service,
}

/// The config keys that the `http` and `otlp` sinks share.
#[derive(Clone)]
pub struct EndpointSettings {
    pub url: Url,
    /// Added to each request that has no header of the same name.
    pub headers: HeaderMap,
    pub timeout: Duration,
    pub concurrency: Option<usize>,
    pub batch: Option<usize>,
    tls: Tls,
}

impl EndpointSettings {
    pub fn from_table(table: &Table, url_key: &'static str, ack_timeout: Duration) -> Option<EndpointSettings> {
        let url = table.read_required(url_key, net::http::read_url);
        let timeout = table.read_optional("timeout", |item| item.read_duration()).unwrap_or(ack_timeout);
        let read_count =
            |key, max| table.read_optional(key, |item| item.read_integer(1..=max)).map(|value| value as usize);
        let (concurrency, batch) = (read_count("concurrency", MAX_CONCURRENCY), read_count("batch", MAX_BATCH));
        let tls = Tls::from_table(table);
        let url = url?;
        let headers =
            net::http::extract_basic_auth(&url).map(|credentials| (AUTHORIZATION, credentials)).into_iter().collect();
        Some(EndpointSettings { url, headers, timeout, concurrency, batch, tls })
    }

    pub fn rotate_credentials(&mut self, new: &EndpointSettings) {
        (self.url, self.headers, self.tls) = (new.url.clone(), new.headers.clone(), new.tls.clone());
    }

    pub fn create_client(&self, only_http2: bool) -> anyhow::Result<Client> {
        let inner = net::http::Client::new(&self.tls, self.timeout, only_http2)?;
        Ok(Client { inner, headers: self.headers.clone(), origin: net::http::format_origin(&self.url) })
    }
}

pub struct Client {
    inner: net::http::Client,
    headers: HeaderMap,
    pub origin: String,
}

impl Client {
    pub async fn send(
        &self,
        method: Method,
        uri: Uri,
        mut headers: HeaderMap,
        body: Body,
    ) -> Result<StreamingResponse, RequestFailure> {
        for (name, value) in &self.headers {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, uri, headers);
        self.inner.send_request(request).await.map_err(|error| self.classify_error(error))
    }

    /// Classifies the error of a request that got no complete response.
    pub fn classify_error(&self, error: Error) -> RequestFailure {
        let origin = &self.origin;
        match error {
            Error::Connect(_) => {
                RequestFailure::unwritten(SinkError::Retriable(format!("cannot connect to {origin}: {error}")))
            }
            Error::Timeout => RequestFailure::unacknowledged(format!("the request to {origin} failed: {error}")),
            Error::Transport(_) => RequestFailure::indeterminate(format!("the request to {origin} failed: {error}")),
        }
    }

    /// Classifies a response by its status. `find_scope` returns what a 3xx or 4xx status applies to.
    pub fn classify_response(
        &self,
        reply: &StreamingResponse,
        find_scope: impl FnOnce(u16) -> StatusScope,
    ) -> Result<(), RequestFailure> {
        let status = reply.head.status;
        if status.is_success() {
            return Ok(());
        }
        let code = status.as_u16();
        let name = status.canonical_reason().map(|name| format!(" {name}")).unwrap_or_default();
        let reason = format!("{} returned {code}{name}", self.origin);
        // `Retry-After` says that the same request can succeed later, as for a 409 while its first attempt still runs.
        let scope = if reply.head.headers.contains_key(RETRY_AFTER) { StatusScope::Service } else { find_scope(code) };
        let deny = |reason| SinkError::Denied { reason, needs_proof: scope == StatusScope::Ambiguous };
        let failure = match code {
            303 if scope != StatusScope::Service => {
                let help = "if the endpoint acknowledges events that way, add 303 to `success_statuses`";
                RequestFailure::unwritten(deny(format!("{reason}; {help}")))
            }
            300..400 => {
                let error = SinkError::Retriable(format!("{reason}, and redirects are not followed"));
                // A 302 or 303 may redirect to the result of a request that was processed.
                RequestFailure { maybe_written: matches!(code, 302 | 303), ..RequestFailure::unwritten(error) }
            }
            400..500 if scope != StatusScope::Service => RequestFailure::unwritten(deny(reason)),
            400..500 => RequestFailure::unwritten(SinkError::Retriable(reason)),
            500..600 => RequestFailure::unacknowledged(reason),
            _ => RequestFailure::indeterminate(reason),
        };
        let retry_after =
            reply.head.headers.get(RETRY_AFTER).and_then(|value| parse_retry_after(value, SystemTime::now()));
        Err(RequestFailure { retry_after, ..failure })
    }
}

fn parse_retry_after(value: &HeaderValue, now: SystemTime) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(now).ok(),
    }
}

impl From<RequestFailure> for anyhow::Error {
    fn from(failure: RequestFailure) -> anyhow::Error {
        match failure.error {
            SinkError::Retriable(reason)
            | SinkError::Unacknowledged { reason, .. }
            | SinkError::Rejected(reason)
            | SinkError::Denied { reason, .. }
            | SinkError::Closed(reason) => anyhow::Error::msg(reason),
            SinkError::Cancelled | SinkError::BatchRejected => anyhow::Error::msg("the request was cancelled"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_retry_after_as_seconds_or_date() {
        let now = httpdate::parse_http_date("Sun, 06 Nov 1994 08:49:37 GMT").unwrap();
        let parse_millis =
            |text| parse_retry_after(&HeaderValue::from_static(text), now).map(|retry_after| retry_after.as_millis());
        assert_eq!(
            ["2", "0.5", "Sun, 06 Nov 1994 08:49:40 GMT"].map(parse_millis),
            [Some(2000), Some(500), Some(3000)]
        );
        assert_eq!(["", "-1", "NaN", "1e99", "soon", "Sun, 06 Nov 1994 08:49:30 GMT"].map(parse_millis), [None; 6]);
    }
}
