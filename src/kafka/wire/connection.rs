//! One connection to a broker, with one request in flight at a time.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use bytes::{Buf, BufMut, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::Address;
use super::request::Request;
use super::sasl::SaslSettings;
use super::tls::TlsConnector;
use crate::kafka::Properties;

/// The read buffer is reused, unless one response has made it larger than this.
const MAX_RETAINED_BYTES: usize = 32 << 20;
/// How long one IP address of a host may take to accept a connection before the next is tried.
const NEXT_ADDRESS_DELAY: Duration = Duration::from_secs(2);

pub(super) trait Transport: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Transport for T {}

/// The settings of all connections to one cluster.
pub struct Connector {
    client_id: StrBytes,
    pub(super) tls: Option<TlsConnector>,
    pub(super) sasl: Option<SaslSettings>,
    address_family: String,
    send_buffer_bytes: u32,
    receive_buffer_bytes: u32,
    uses_keepalive: bool,
    disables_nagle: bool,
    setup_timeout: Duration,
    pub request_timeout: Duration,
    reconnect_backoff: RangeInclusive<Duration>,
}

impl Connector {
    pub fn new(properties: &Properties) -> anyhow::Result<Connector> {
        let values = properties.resolve_defaults()?;
        let protocol = values.get_text("security.protocol");
        Ok(Connector {
            client_id: values.get_text("client.id").into(),
            tls: protocol.ends_with("ssl").then(|| TlsConnector::new(properties)).transpose()?,
            sasl: protocol.starts_with("sasl").then(|| SaslSettings::new(properties)).transpose()?,
            address_family: values.get_text("broker.address.family"),
            send_buffer_bytes: values.get_parsed("socket.send.buffer.bytes"),
            receive_buffer_bytes: values.get_parsed("socket.receive.buffer.bytes"),
            uses_keepalive: values.get_parsed("socket.keepalive.enable"),
            disables_nagle: values.get_parsed("socket.nagle.disable"),
            setup_timeout: values.get_duration("socket.connection.setup.timeout.ms"),
            request_timeout: values.get_duration("socket.timeout.ms"),
            reconnect_backoff: values.get_duration("reconnect.backoff.ms")
                ..=values.get_duration("reconnect.backoff.max.ms"),
        })
    }

    /// Tries each IP address of the host in turn.
    pub(super) async fn open_socket(&self, address: &Address) -> anyhow::Result<TcpStream> {
        let is_allowed = |ip: &SocketAddr| self.address_family != if ip.is_ipv4() { "v6" } else { "v4" };
        let resolved: Vec<_> =
            tokio::net::lookup_host((&*address.host, address.port)).await?.filter(is_allowed).collect();
        let mut result = Err(anyhow!("the host has no address of the family in `broker.address.family`"));
        for (index, &ip) in resolved.iter().enumerate() {
            let timeout = if index + 1 < resolved.len() { NEXT_ADDRESS_DELAY } else { self.setup_timeout };
            result = run_with_timeout(timeout, self.connect_socket(ip)).await;
            if result.is_ok() {
                break;
            }
        }
        result
    }

    async fn connect_socket(&self, ip: SocketAddr) -> anyhow::Result<TcpStream> {
        let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_keepalive(self.uses_keepalive)?;
        socket.set_nodelay(self.disables_nagle)?;
        if self.send_buffer_bytes > 0 {
            socket.set_send_buffer_size(self.send_buffer_bytes)?;
        }
        if self.receive_buffer_bytes > 0 {
            socket.set_recv_buffer_size(self.receive_buffer_bytes)?;
        }
        Ok(socket.connect(ip).await?)
    }
}

pub struct Connection {
    /// Dropped before `connector`, which may have to free a TPM key last.
    transport: Box<dyn Transport>,
    connector: Arc<Connector>,
    pub(super) host: String,
    /// The versions that the broker supports, by API key.
    versions: HashMap<i16, RangeInclusive<i16>>,
    correlation_id: i32,
    buffer: BytesMut,
    reauthenticate_at: Option<Instant>,
}

impl Connection {
    async fn open(connector: &Arc<Connector>, address: &Address) -> anyhow::Result<Connection> {
        let mut connection = Connection::open_anonymous(connector, address, connector.tls.as_ref()).await?;
        connection.authenticate().await?;
        Ok(connection)
    }

    /// Connects and negotiates versions, without SASL.
    pub(super) async fn open_anonymous(
        connector: &Arc<Connector>,
        address: &Address,
        tls: Option<&TlsConnector>,
    ) -> anyhow::Result<Connection> {
        let socket = connector.open_socket(address).await?;
        let mut connection = Connection {
            transport: match tls {
                Some(tls) => Box::new(tls.start_session(socket, &address.host).await?),
                None => Box::new(socket),
            },
            connector: connector.clone(),
            host: address.host.clone(),
            versions: HashMap::new(),
            correlation_id: 0,
            buffer: BytesMut::new(),
            reauthenticate_at: None,
        };
        // Every broker understands version 0.
        let response = connection.exchange_messages(&ApiVersionsRequest::default(), 0).await?;
        check_error_code(response.error_code)?;
        connection.versions =
            response.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        Ok(connection)
    }

    async fn authenticate(&mut self) -> anyhow::Result<()> {
        let (connector, started) = (self.connector.clone(), Instant::now());
        if let Some(sasl) = &connector.sasl {
            let lifetime = sasl.authenticate(self).await.context("authentication failed")?;
            // The broker closes the connection at the first request after the session has expired (KIP-368).
            self.reauthenticate_at = lifetime.map(|lifetime| started + lifetime.mul_f64(0.8));
        }
        Ok(())
    }

    /// Returns the highest version in `supported` that the broker supports too.
    pub fn select_version<R: Request>(&self, supported: RangeInclusive<i16>) -> anyhow::Result<i16> {
        let version = self
            .versions
            .get(&(R::KEY as i16))
            .and_then(|broker| supported.rev().find(|version| broker.contains(version)));
        version.with_context(|| format!("the broker supports no usable version of the {:?} request", R::KEY))
    }

    /// After an error the connection must be dropped.
    pub async fn send_request<R: Request>(&mut self, request: &R, version: i16) -> anyhow::Result<R::Response> {
        if self.reauthenticate_at.is_some_and(|time| Instant::now() >= time) {
            self.authenticate().await?;
        }
        self.exchange_messages(request, version).await
    }

    pub(super) async fn exchange_messages<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> anyhow::Result<R::Response> {
        self.correlation_id = self.correlation_id.wrapping_add(1) & i32::MAX;
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY as i16)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(self.connector.client_id.clone()));
        let mut message = vec![0; 4];
        header.encode(&mut message, R::header_version(version))?;
        request.encode(&mut message, version)?;
        let length = message.len() as i32 - 4;
        (&mut message[..4]).put_i32(length);
        self.transport.write_all(&message).await?;

        self.fill_buffer(8).await?;
        let (length, correlation_id) = (self.buffer.get_i32(), (&self.buffer[..4]).get_i32());
        ensure!(length >= 4 && correlation_id == self.correlation_id, "the response is not in Kafka's protocol");
        self.fill_buffer(length as usize).await?;
        let mut response = self.buffer.split_to(length as usize).freeze();
        if response.len() > MAX_RETAINED_BYTES {
            self.buffer = BytesMut::new();
        }
        ResponseHeader::decode(&mut response, R::Response::header_version(version))?;
        R::Response::decode(&mut response, version)
    }

    async fn fill_buffer(&mut self, length: usize) -> anyhow::Result<()> {
        if self.buffer.len() < length {
            self.buffer.reserve(length.max(4096) - self.buffer.len());
        }
        while self.buffer.len() < length {
            ensure!(self.transport.read_buf(&mut self.buffer).await? > 0, "the broker closed the connection");
        }
        Ok(())
    }
}

/// A connection that is opened on demand, and opened again with backoff after an error.
pub struct LazyConnection {
    connector: Arc<Connector>,
    pub address: Address,
    connection: Option<Connection>,
    failure_count: u32,
    /// The time of the next attempt to connect, and the error of the last.
    backoff: Option<(Instant, String)>,
}

impl LazyConnection {
    pub fn new(connector: Arc<Connector>, address: Address) -> LazyConnection {
        LazyConnection { connector, address, connection: None, failure_count: 0, backoff: None }
    }

    /// Runs `requests`, and closes the connection if they fail or exceed `timeout`. During the backoff it fails at
    /// once, so that the caller can look for another broker.
    pub async fn run_requests<T>(
        &mut self,
        timeout: Duration,
        requests: impl AsyncFnOnce(&mut Connection) -> anyhow::Result<T>,
    ) -> Result<T, String> {
        let mut connection = match (self.connection.take(), &self.backoff) {
            (Some(connection), _) => connection,
            (None, Some((retry_at, error))) if Instant::now() < *retry_at => return Err(error.clone()),
            (None, _) => self.connect(timeout).await?,
        };
        let result = run_with_timeout(timeout, requests(&mut connection)).await;
        self.connection = result.is_ok().then_some(connection);
        result.map_err(|error| format!("a request to {} failed: {error:#}", self.address))
    }

    async fn connect(&mut self, timeout: Duration) -> Result<Connection, String> {
        let timeout = timeout.min(self.connector.setup_timeout);
        let result = run_with_timeout(timeout, Connection::open(&self.connector, &self.address)).await;
        let result = result.map_err(|error| format!("cannot connect to {}: {error:#}", self.address));
        let limits = &self.connector.reconnect_backoff;
        let delay = limits.start().saturating_mul(1 << self.failure_count.min(20)).min(*limits.end());
        self.backoff = result.as_ref().err().map(|error| (Instant::now() + delay, error.clone()));
        self.failure_count = if result.is_ok() { 0 } else { self.failure_count + 1 };
        result
    }
}

pub(super) async fn run_with_timeout<T>(
    timeout: Duration,
    future: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let Ok(result) = tokio::time::timeout(timeout, future).await else { bail!("timed out after {timeout:.0?}") };
    result
}

pub fn check_error_code(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}
