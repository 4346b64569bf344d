//! Validates, reads and responds to requests, on the async runtime's threads.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::HttpConfig;
use crate::compression::{Codec, DecompressionError, decompress};
use crate::record::{Batch, Poison, RecordPosition};
use crate::task::Waker;

pub const STOPPING: &str = "the pipeline is stopping";
pub const HALTED: &str = "the pipeline has halted";
pub const STALLED: &str = "the pipeline is stalled";

/// A chunked body that exceeds this size gets its whole `max_body` in one allocation.
const SMALL_BODY_BYTES: usize = 64 << 10;

/// Credentials, and headers that describe the connection or the body's encoding rather than the record.
const EXCLUDED_HEADERS: [&str; 13] = [
    "authorization",
    "connection",
    "content-encoding",
    "content-length",
    "cookie",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub fn is_excluded_header(name: &HeaderName) -> bool {
    EXCLUDED_HEADERS.contains(&name.as_str())
}

pub struct RequestHandler {
    pub config: HttpConfig,
    pub queue: Mutex<RequestQueue>,
    permits: Arc<Semaphore>,
    pub waker: Waker,
}

#[derive(Default)]
pub struct RequestQueue {
    pub requests: VecDeque<QueuedRequest>,
    /// Set while new requests are rejected.
    pub rejection_reason: Option<&'static str>,
}

/// A request whose body has been read completely.
pub struct QueuedRequest {
    headers: HeaderMap,
    body: Vec<u8>,
    pub responder: Responder,
}

/// Sends the response when a record completes. Dropping it responds with 503.
pub struct Responder {
    sender: oneshot::Sender<Result<(), RequestError>>,
    pub deadline: Instant,
    /// Held until the record completes, even if the client disconnects, so that retries cannot accumulate during a
    /// stall.
    permit: OwnedSemaphorePermit,
}

pub enum RequestError {
    Status(StatusCode, &'static str),
    MethodNotAllowed(Method),
    Unauthorized,
    TooLarge(usize),
    Poison(Box<Poison>),
    Unavailable(&'static str),
}

pub async fn handle_request(
    State(handler): State<Arc<RequestHandler>>,
    request: Request,
) -> Result<StatusCode, RequestError> {
    let (head, body) = request.into_parts();
    handler.validate_request(&head)?;
    let (max_bytes, is_gzip) = (handler.config.max_body, is_gzip(&head.headers)?);
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(RequestError::TooLarge(max_bytes));
    }
    let permit = handler.acquire_permit()?;
    let to_timeout_error = |_| RequestError::Status(StatusCode::REQUEST_TIMEOUT, "timed out reading the request body");
    let mut body = timeout(handler.config.timeout, read_body(body, max_bytes)).await.map_err(to_timeout_error)??;
    if is_gzip {
        body = decompress_body(&body, max_bytes)?;
    }
    let ((sender, outcome), deadline) = (oneshot::channel(), Instant::now() + handler.config.timeout);
    handler.enqueue_request(QueuedRequest {
        headers: head.headers,
        body,
        responder: Responder { sender, deadline, permit },
    })?;
    match timeout_at(deadline, outcome).await {
        Ok(Ok(result)) => result.map(|()| StatusCode::ACCEPTED),
        Ok(Err(_)) => Err(RequestError::Unavailable("the pipeline stopped before the record was delivered")),
        Err(_) => Err(RequestError::Unavailable("timed out waiting for delivery; the record may still be delivered")),
    }
}

impl RequestHandler {
    pub fn new(config: &HttpConfig, waker: Waker) -> RequestHandler {
        let permits = Arc::new(Semaphore::new(config.max_requests));
        RequestHandler { config: config.clone(), queue: Mutex::default(), permits, waker }
    }

    fn validate_request(&self, head: &Parts) -> Result<(), RequestError> {
        let HttpConfig { path, method, token_digest, .. } = &self.config;
        if !percent_decode_str(head.uri.path()).eq(path.iter().copied()) {
            return Err(RequestError::Status(StatusCode::NOT_FOUND, "path not found"));
        }
        if head.method != *method {
            return Err(RequestError::MethodNotAllowed(method.clone()));
        }
        let matches_token = |expected: [u8; 32]| {
            get_bearer_token(&head.headers)
                .is_some_and(|token| openssl::memcmp::eq(&openssl::sha::sha256(token), &expected))
        };
        let token_digest = *token_digest.read();
        if token_digest.is_none_or(matches_token) { Ok(()) } else { Err(RequestError::Unauthorized) }
    }

    fn acquire_permit(&self) -> Result<OwnedSemaphorePermit, RequestError> {
        self.queue.lock().ensure_open()?;
        self.permits
            .clone()
            .try_acquire_owned()
            .map_err(|_| RequestError::Unavailable("too many requests are in flight"))
    }

    fn enqueue_request(&self, request: QueuedRequest) -> Result<(), RequestError> {
        let mut queue = self.queue.lock();
        queue.ensure_open()?;
        queue.requests.push_back(request);
        // One wake-up covers all queued requests.
        if queue.requests.len() == 1 {
            (self.waker)();
        }
        Ok(())
    }
}

impl RequestQueue {
    fn ensure_open(&self) -> Result<(), RequestError> {
        self.rejection_reason.map_or(Ok(()), |reason| Err(RequestError::Unavailable(reason)))
    }
}

impl QueuedRequest {
    /// Appends the request to `batch` as a record.
    pub fn append_to_batch(self, batch: &mut Batch, offset: i64, timestamp: i64, config: &HttpConfig) -> Responder {
        let key = config.key_header.as_ref().and_then(|name| self.headers.get(name)).map(|value| value.as_bytes());
        batch.push(RecordPosition { offset, source_offset: offset }, key, Some(&self.body), Some(timestamp));
        // `Connection` lists additional hop-by-hop headers.
        let is_hop_by_hop = |name: &HeaderName| {
            let lists = self.headers.get_all(header::CONNECTION).into_iter().filter_map(|value| value.to_str().ok());
            lists.flat_map(|list| list.split(',')).any(|listed| listed.trim().eq_ignore_ascii_case(name.as_str()))
        };
        for (name, value) in
            self.headers.iter().filter(|&(name, _)| config.includes_header(name) && !is_hop_by_hop(name))
        {
            batch.messages.push_header(name.as_str().as_bytes(), Some(value.as_bytes()));
        }
        self.responder
    }
}

impl Responder {
    pub fn is_disconnected(&self) -> bool {
        self.sender.is_closed()
    }

    pub fn send_response(self, outcome: Result<(), RequestError>) {
        // Release the permit before the client can send its next request.
        drop(self.permit);
        let _ = self.sender.send(outcome);
    }
}

fn get_bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().as_bytes())
}

fn is_gzip(headers: &HeaderMap) -> Result<bool, RequestError> {
    let Some(encoding) = headers.get(header::CONTENT_ENCODING) else { return Ok(false) };
    match encoding.as_bytes().to_ascii_lowercase().as_slice() {
        b"gzip" | b"x-gzip" => Ok(true),
        b"identity" | b"" => Ok(false),
        _ => Err(RequestError::Status(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Encoding must be identity or gzip")),
    }
}

async fn read_body(mut body: Body, max_bytes: usize) -> Result<Vec<u8>, RequestError> {
    // Growing by doubling would allocate up to twice `limit`, and leave the smaller blocks resident.
    let mut bytes = Vec::with_capacity(body.size_hint().exact().map_or(0, |length| length as usize));
    while let Some(frame) = body.frame().await {
        let frame =
            frame.map_err(|_| RequestError::Status(StatusCode::BAD_REQUEST, "the body is truncated or malformed"))?;
        let Some(data) = frame.data_ref() else { continue };
        if bytes.len() + data.len() > max_bytes {
            return Err(RequestError::TooLarge(max_bytes));
        }
        if bytes.len() + data.len() > bytes.capacity().max(SMALL_BODY_BYTES) {
            bytes.reserve_exact(max_bytes - bytes.len());
        }
        bytes.extend_from_slice(data);
    }
    Ok(bytes)
}

fn decompress_body(body: &[u8], max_bytes: usize) -> Result<Vec<u8>, RequestError> {
    let mut bytes = Vec::new();
    match decompress(Codec::Gzip, body, max_bytes, &mut bytes) {
        Ok(()) => Ok(bytes),
        Err(DecompressionError::TooLarge(_)) => Err(RequestError::TooLarge(max_bytes)),
        Err(DecompressionError::Invalid(_)) => {
            Err(RequestError::Status(StatusCode::BAD_REQUEST, "the body is not valid gzip"))
        }
    }
}

impl IntoResponse for RequestError {
    fn into_response(self) -> Response {
        let error = |reason: &str| Json(json!({ "error": reason }));
        match self {
            RequestError::Status(status, reason) => (status, error(reason)).into_response(),
            RequestError::MethodNotAllowed(method) => {
                let reason = error(&format!("the method must be {method}"));
                (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, method.as_str())], reason).into_response()
            }
            RequestError::Unauthorized => {
                let reason = error("the bearer token is missing or invalid");
                (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], reason).into_response()
            }
            RequestError::TooLarge(max_bytes) => {
                (StatusCode::PAYLOAD_TOO_LARGE, error(&format!("the body exceeds {max_bytes} bytes"))).into_response()
            }
            RequestError::Poison(poison) => {
                let reason = Json(json!({ "error": poison.reason, "stage": poison.stage }));
                (StatusCode::UNPROCESSABLE_ENTITY, reason).into_response()
            }
            RequestError::Unavailable(reason) => {
                (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "1")], error(reason)).into_response()
            }
        }
    }
}
