//! Connects to a host, directly or through the proxy set in the environment.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::uri::Scheme;
use http::{HeaderValue, Uri};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_openssl::client::legacy::{HttpsConnector, HttpsLayer, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};

use crate::net::Tls;

const MAX_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The TCP keepalive interval. A connection is closed after three unanswered probes.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// The pool clones it for each request.
#[derive(Clone)]
pub struct Connector(Arc<ConnectorConfig>);

struct ConnectorConfig {
    tls: HttpsLayer,
    proxies: Matcher,
    timeout: Duration,
    /// An HTTP proxy cannot forward HTTP/2 without TLS, so such a connection needs a `CONNECT` tunnel too.
    only_http2: bool,
}

impl Connector {
    pub fn new(tls: &Tls, request_timeout: Duration, only_http2: bool) -> anyhow::Result<Connector> {
        let mut builder = tls.build_connector()?;
        builder.set_alpn_protos(if only_http2 { b"\x02h2" } else { b"\x02h2\x08http/1.1" })?;
        let mut tls = HttpsLayer::with_connector(builder)?;
        // hyper-openssl would verify an IPv6 literal, with its brackets, as a DNS name.
        tls.set_callback(|config, target| {
            let literal = target.host().and_then(|host| host.strip_prefix('[')?.strip_suffix(']')?.parse().ok());
            let Some(address) = literal else { return Ok(()) };
            config.set_use_server_name_indication(false);
            config.set_verify_hostname(false);
            config.param_mut().set_ip(address)
        });
        // The connect timeout expires first, so that an unreachable host is not reported as a request timeout.
        let timeout = MAX_CONNECT_TIMEOUT.min(request_timeout / 2);
        Ok(Connector(Arc::new(ConnectorConfig { tls, proxies: Matcher::from_env(), timeout, only_http2 })))
    }

    /// The proxy credentials for a forwarded request. A tunnel sends them in `CONNECT`, so the host never sees them.
    pub fn get_proxy_authorization(&self, target: &Uri) -> Option<HeaderValue> {
        (!self.needs_tunnel(target)).then(|| self.0.proxies.intercept(target)?.basic_auth().cloned())?
    }

    fn needs_tunnel(&self, target: &Uri) -> bool {
        self.0.only_http2 || target.scheme() == Some(&Scheme::HTTPS)
    }

    /// Opens the transport below the host's TLS: a TCP connection, a connection to the proxy, or a tunnel.
    async fn open(self, target: Uri) -> Result<Stream, BoxError> {
        let Some(proxy) = self.0.proxies.intercept(&target) else {
            return Ok(Stream {
                inner: MaybeHttpsStream::Http(create_tcp_connector().oneshot(target).await?),
                is_forwarded: false,
            });
        };
        if !matches!(proxy.uri().scheme_str(), Some("http" | "https")) {
            return Err("the proxy set in the environment is not an HTTP proxy".into());
        }
        // An `https` proxy is verified against the system's roots, not against `ca_file`.
        let proxy_connector =
            HttpsConnector::with_connector(create_tcp_connector(), Tls::default().build_connector()?)?;
        if !self.needs_tunnel(&target) {
            return Ok(Stream { inner: proxy_connector.oneshot(proxy.uri().clone()).await?, is_forwarded: true });
        }
        // `Tunnel` defaults to port 443 for every scheme.
        let target = match (target.scheme_str(), target.host(), target.port()) {
            (Some("http"), Some(host), None) => format!("http://{host}:80").parse()?,
            _ => target,
        };
        let tunnel = Tunnel::new(proxy.uri().clone(), proxy_connector);
        let tunnel = proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
        Ok(Stream { inner: tunnel.oneshot(target).await?, is_forwarded: false })
    }
}

impl std::fmt::Debug for Connector {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Connector")
    }
}

impl Service<Uri> for Connector {
    type Response = MaybeHttpsStream<Stream>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        let open = service_fn(|target| self.clone().open(target));
        let connecting = self.0.tls.layer(open).call(target);
        let connecting = tokio::time::timeout(self.0.timeout, connecting);
        Box::pin(async { connecting.await.map_err(|_| super::Error::Timeout)? })
    }
}

fn create_tcp_connector() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE_INTERVAL));
    tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    tcp.set_keepalive_retries(Some(3));
    // No keepalive probes are sent while data is unacknowledged, and HTTP/2 would reuse such a connection for many
    // minutes.
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(2 * KEEPALIVE_INTERVAL));
    tcp
}

pub struct Stream {
    inner: MaybeHttpsStream<TokioIo<TcpStream>>,
    /// The peer is a forwarding proxy, which needs the absolute URL in each request.
    is_forwarded: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_forwarded)
    }
}

impl Read for Stream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: ReadBufCursor) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_read(context, buffer)
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
