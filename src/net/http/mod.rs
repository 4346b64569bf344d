//! The HTTP client. It follows no redirects, so credentials reach only their configured host, and its errors omit the
//! URL. It uses hyper directly, because reqwest's layers add significant overhead per request.

mod body;
mod connect;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
pub use body::Body;
use connect::Connector;
use http::header::{ACCEPT, AUTHORIZATION, PROXY_AUTHORIZATION, USER_AGENT};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use percent_encoding::percent_decode_str;
use tokio::time::{Instant, timeout_at};
use url::{Position, Url};

use super::{Tls, format_root_cause};
use crate::config::Item;

#[derive(Clone, Debug)]
pub struct Client {
    pool: Arc<legacy::Client<Connector, Body>>,
    connector: Connector,
    timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was sent.
    #[error("{0}")]
    Connect(String),
    #[error("timed out waiting for a response")]
    Timeout,
    #[error("{0}")]
    Transport(String),
}

pub struct StreamingResponse {
    pub head: Parts,
    body: Incoming,
    deadline: Instant,
}

impl Client {
    /// `timeout` covers a request from connecting to the end of the response body.
    pub fn new(tls: &Tls, timeout: Duration, only_http2: bool) -> anyhow::Result<Client> {
        let connector = Connector::new(tls, timeout, only_http2)?;
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        builder.timer(TokioTimer::new()).pool_timer(TokioTimer::new()).http2_only(only_http2);
        Ok(Client { pool: Arc::new(builder.build(connector.clone())), connector, timeout })
    }

    pub async fn send_request(&self, mut request: Request<Body>) -> Result<StreamingResponse, Error> {
        let (credentials, deadline) =
            (self.connector.get_proxy_authorization(request.uri()), Instant::now() + self.timeout);
        let headers = request.headers_mut();
        headers.extend(credentials.map(|credentials| (PROXY_AUTHORIZATION, credentials)));
        let user_agent = const { HeaderValue::from_static(concat!("wasmweir/", env!("CARGO_PKG_VERSION"))) };
        headers.entry(USER_AGENT).or_insert(user_agent);
        headers.entry(ACCEPT).or_insert(const { HeaderValue::from_static("*/*") });
        match timeout_at(deadline, self.pool.request(request)).await.map_err(|_| Error::Timeout)? {
            Ok(response) => {
                let (head, body) = response.into_parts();
                Ok(StreamingResponse { head, body, deadline })
            }
            Err(error) if error.is_connect() => Err(Error::Connect(format_root_cause(&error))),
            Err(error) => Err(Error::Transport(format_root_cause(&error))),
        }
    }

    /// Sends `request` and reads the whole response. Fails if the body exceeds `max_bytes`.
    pub async fn fetch_response(&self, request: Request<Body>, max_bytes: usize) -> Result<(Parts, Vec<u8>), Error> {
        let mut response = self.send_request(request).await?;
        let (body, _) = response.read_body(max_bytes).await?;
        Ok((response.head, body))
    }
}

impl StreamingResponse {
    /// Returns the body and the trailers. Fails if the body exceeds `max_bytes`.
    pub async fn read_body(&mut self, max_bytes: usize) -> Result<(Vec<u8>, HeaderMap), Error> {
        let (mut body, mut trailers) = (Vec::new(), HeaderMap::new());
        while let Some(frame) = timeout_at(self.deadline, self.body.frame()).await.map_err(|_| Error::Timeout)? {
            match frame.map_err(|error| Error::Transport(format_root_cause(&error)))?.into_data() {
                Ok(data) if body.len() + data.len() > max_bytes => {
                    return Err(Error::Transport(format!(
                        "the response body exceeds {}",
                        bytesize::ByteSize(max_bytes as u64)
                    )));
                }
                Ok(data) => body.extend_from_slice(&data),
                Err(frame) => trailers = frame.into_trailers().unwrap_or_default(),
            }
        }
        Ok((body, trailers))
    }
}

/// A username and password in `url` are sent as basic authentication.
pub fn build_request(method: Method, url: &Url, body: Body) -> Result<Request<Body>, Error> {
    let mut request = Request::new(body);
    (*request.method_mut(), *request.uri_mut()) = (method, build_uri(url)?);
    request.headers_mut().extend(extract_basic_auth(url).map(|credentials| (AUTHORIZATION, credentials)));
    Ok(request)
}

/// Converts `url`, omitting its username, password and fragment.
pub fn build_uri(url: &Url) -> Result<Uri, Error> {
    let text = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
    Uri::try_from(text).map_err(|error| Error::Connect(error.to_string()))
}

pub fn extract_basic_auth(url: &Url) -> Option<HeaderValue> {
    let decode = |text| percent_decode_str(text).collect::<Vec<_>>();
    let has_credentials = !url.username().is_empty() || url.password().is_some();
    has_credentials.then(|| encode_basic_auth(decode(url.username()), decode(url.password().unwrap_or_default())))
}

pub fn encode_basic_auth(user: impl AsRef<[u8]>, password: impl AsRef<[u8]>) -> HeaderValue {
    let credentials = STANDARD.encode([user.as_ref(), password.as_ref()].join(&b':'));
    build_sensitive_header(&format!("Basic {credentials}")).expect("base64 is ASCII")
}

/// Returns a header value that is excluded from debug output and from HTTP/2's compression tables.
pub fn build_sensitive_header(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

pub fn read_url(item: &Item) -> Option<Url> {
    parse_url(item, &item.read_url_text()?)
}

/// Reads one URL, a comma-separated list as in Confluent's clients, or a TOML list.
pub fn read_url_list(item: &Item) -> Option<Vec<Url>> {
    // A password may contain a comma too, so only one that precedes a scheme separates two URLs.
    let separator = regex::Regex::new(r"(?i),\s*(https?://)").expect("the pattern is valid");
    let lists = item.read_each(|item| {
        let text = item.read_url_list_text()?;
        separator
            .replace_all(text.trim().trim_end_matches(','), "\n$1")
            .lines()
            .map(|url| parse_url(item, url))
            .collect()
    });
    let urls = lists.map(|lists: Vec<Vec<Url>>| lists.concat())?;
    if urls.is_empty() { item.report_invalid("must be a URL that starts with http:// or https://") } else { Some(urls) }
}

fn parse_url(item: &Item, text: &str) -> Option<Url> {
    let url =
        Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https") && build_uri(url).is_ok());
    url.or_else(|| item.report_invalid("must be a URL that starts with http:// or https://"))
}

/// Returns the scheme, host and port. Messages must show no more of a URL, because a webhook's path may be a secret.
pub fn format_origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}
