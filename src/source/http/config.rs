//! The settings of an HTTP source.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::http::{HeaderName, Method};
use openssl::sha::sha256;
use parking_lot::RwLock;
use percent_encoding::percent_decode_str;

use super::request_handler::is_excluded_header;
use crate::config::{Item, Table};
use crate::net::server::read_address;

const MAX_BODY_BYTES: usize = 256 << 20;
const DEFAULT_HEADERS: [&str; 9] = [
    "content-type",
    "host",
    "idempotency-key",
    "traceparent",
    "tracestate",
    "user-agent",
    "x-request-id",
    "__key_schema_id",
    "__value_schema_id",
];

#[derive(Clone)]
pub struct HttpConfig {
    pub(super) listen: String,
    /// The address that `listen` resolved to, so that a reopened source binds the same port.
    pub(super) bound_address: Arc<OnceLock<SocketAddr>>,
    /// Percent-decoded. It may be a secret.
    pub(super) path: Vec<u8>,
    pub(super) method: Method,
    /// The token's SHA-256. Digests can be compared in constant time without revealing the token's length.
    /// The clones of this config share it, so that a running server sees a new token.
    pub(super) token_digest: Arc<RwLock<Option<[u8; 32]>>>,
    pub(super) key_header: Option<HeaderName>,
    /// The headers that are copied to records. Any other header may contain a credential.
    headers: Vec<HeaderName>,
    pub(super) max_body: usize,
    pub(super) max_requests: usize,
    /// Applies separately to receiving the body and to completing its record.
    pub(super) timeout: Duration,
}

impl HttpConfig {
    pub fn from_table(table: &Table) -> Option<HttpConfig> {
        let listen = table.read_required("listen", read_address);
        let path = table.read_optional("path", |item| {
            item.read_parsed("a path such as \"/events\", with no query", |text| {
                (text.starts_with('/') && !text.contains(['?', '#'])).then(|| percent_decode_str(text).collect())
            })
        });
        let methods = [
            ("post", Method::POST),
            ("put", Method::PUT),
            ("patch", Method::PATCH),
            ("delete", Method::DELETE),
            ("get", Method::GET),
        ];
        let method = table.read_optional("method", |item| item.read_choice(&methods)).unwrap_or(Method::POST);
        let token = read_token(table, listen.as_deref());
        let key_header = table.read_optional("key_header", read_header_name);
        let mut headers = table.read_optional("headers", |item| item.read_each(read_header_name)).unwrap_or_default();
        headers.extend(DEFAULT_HEADERS.map(HeaderName::from_static).into_iter().chain(key_header.clone()));
        let max_body = table.read_optional("max_body", |item| match item.read_size(1)? {
            size if size > MAX_BODY_BYTES => item.report_invalid("must be at most 256 MiB"),
            size => Some(size),
        });
        let max_requests = table.read_optional("max_requests", |item| item.read_integer(1..=1_000_000));
        let timeout = table.read_optional("timeout", Item::read_duration).unwrap_or(Duration::from_secs(30));
        Some(HttpConfig {
            listen: listen?,
            bound_address: Arc::default(),
            path: path.unwrap_or_else(|| b"/".to_vec()),
            method,
            token_digest: Arc::new(RwLock::new(token?)),
            key_header,
            headers,
            max_body: max_body.unwrap_or(1 << 20),
            max_requests: max_requests.unwrap_or(256) as usize,
            timeout,
        })
    }

    pub fn replace_token(&self, new: &HttpConfig) {
        let digest = *new.token_digest.read();
        *self.token_digest.write() = digest;
    }

    /// Adds a header that another part of the config references.
    pub fn add_header(&mut self, name: &str) {
        self.headers.extend(name.parse().ok().filter(|name| !is_excluded_header(name)));
    }

    pub fn includes_header(&self, name: &HeaderName) -> bool {
        self.headers.contains(name)
    }

    /// Whether records include every header that they would include with `other`.
    pub fn includes_headers_of(&self, other: &HttpConfig) -> bool {
        other.headers.iter().all(|name| self.includes_header(name))
    }
}

fn read_header_name(item: &Item) -> Option<HeaderName> {
    let name: HeaderName = item.read_parsed("an HTTP header name", |text| text.parse().ok())?;
    if is_excluded_header(&name) {
        item.report_invalid("names a header that is excluded from records")
    } else {
        Some(name)
    }
}

/// Returns `Some(None)` if anonymous requests are allowed.
fn read_token(table: &Table, listen: Option<&str>) -> Option<Option<[u8; 32]>> {
    let allow_anonymous = table.read_optional("allow_anonymous", Item::read_bool).unwrap_or(false);
    match table.get("token") {
        Some(item) if allow_anonymous => item.report_invalid("conflicts with `allow_anonymous`; remove one of them"),
        Some(item) => item.read_parsed("one or more printable ASCII characters, with no spaces", |text| {
            let is_valid = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
            is_valid.then(|| Some(sha256(text.as_bytes())))
        }),
        None if allow_anonymous || listen.is_none_or(is_loopback) => Some(None),
        None => table.get("listen")?.report_invalid_with_help(
            "is not a loopback address, and `token` is not set",
            "set `token`, or set `allow_anonymous` to true to accept unauthenticated requests",
        ),
    }
}

fn is_loopback(listen: &str) -> bool {
    let host = listen.rsplit_once(':').map_or(listen, |(host, _)| host).trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}
