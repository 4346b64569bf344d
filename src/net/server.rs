//! An HTTP server with a connection limit, and timeouts for slow and idle clients.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::Context as _;
use axum::Router;
use axum::serve::Listener;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, Sleep, sleep};

use super::get_runtime;
use crate::config::Item;

/// The length of the kernel's accept queue, which fills while the server is at its connection limit.
const BACKLOG: u32 = 4096;
/// How long a closing connection continues to read, and how long dropping the server waits for its connections.
const LINGER: Duration = Duration::from_secs(2);
/// While the server is at its connection limit, a connection that has been idle for this long is closed.
const EVICTION_INTERVAL: Duration = Duration::from_secs(1);
/// hyper grows a connection's buffer, up to 400 KiB, whenever a read fills it. Smaller reads prevent that.
const MAX_READ_BYTES: usize = 16_000;

pub struct Limits {
    pub max_connections: usize,
    /// The percentage of `RLIMIT_NOFILE` that connections may use. Sinks and the other server need the rest.
    pub descriptor_percent: u64,
    /// Applies separately to waiting for a request, and to the time from its first byte to the response.
    pub request_timeout: Duration,
}

/// Serves until it is dropped, which releases the port and waits for in-flight responses.
pub struct Server {
    pub address: SocketAddr,
    shutdown_sender: Option<oneshot::Sender<()>>,
    /// Disconnects when the last connection has closed.
    exit_receiver: crossbeam_channel::Receiver<()>,
}

/// Reads a host and port to listen on.
pub fn read_address(item: &Item) -> Option<String> {
    item.read_parsed("an address such as \"127.0.0.1:8080\"", |text| {
        text.rsplit_once(':')?.1.parse::<u16>().ok().map(|_| text.to_owned())
    })
}

impl Server {
    pub fn start(listen: &str, routes: Router, limits: Limits) -> anyhow::Result<Server> {
        let _runtime = get_runtime().enter();
        let listener = bind_listener(listen).with_context(|| format!("cannot listen on {listen}"))?;
        let address = listener.local_addr()?;
        let max_connections =
            (raise_descriptor_limit() / 100 * limits.descriptor_percent).clamp(1, limits.max_connections as u64);
        let listener = LimitedListener {
            listener,
            permits: Arc::new(Semaphore::new(max_connections as usize)),
            request_timeout: limits.request_timeout,
        };
        let ((shutdown_sender, shutdown_receiver), (exit_sender, exit_receiver)) =
            (oneshot::channel::<()>(), crossbeam_channel::bounded::<()>(0));
        let serving = axum::serve(listener, routes)
            .with_graceful_shutdown(async move { _ = shutdown_receiver.await })
            .into_future();
        get_runtime().spawn(async move {
            let _ = serving.await;
            drop(exit_sender);
        });
        Ok(Server { address, shutdown_sender: Some(shutdown_sender), exit_receiver })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shutdown_sender = None;
        let _ = self.exit_receiver.recv_timeout(LINGER);
    }
}

/// Raises the soft `RLIMIT_NOFILE` to the hard limit if possible, and returns it.
fn raise_descriptor_limit() -> u64 {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Binds the first available address that `listen` resolves to.
fn bind_listener(listen: &str) -> io::Result<TcpListener> {
    let bind_address = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let no_address = Err(ErrorKind::AddrNotAvailable.into());
    listen.to_socket_addrs()?.fold(no_address, |bound: io::Result<TcpListener>, address| match bound {
        Err(error) if error.kind() != ErrorKind::AddrInUse => bind_address(address),
        result => result,
    })
}

struct LimitedListener {
    listener: TcpListener,
    permits: Arc<Semaphore>,
    request_timeout: Duration,
}

impl Listener for LimitedListener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let permit = self.permits.clone().acquire_owned().await.expect("the semaphore is never closed");
        let (stream, peer) = Listener::accept(&mut self.listener).await;
        let _ = stream.set_nodelay(true);
        let (deadline, timer) = (Instant::now() + self.request_timeout, Box::pin(sleep(EVICTION_INTERVAL)));
        (
            Connection { stream, phase: Phase::Idle, request_timeout: self.request_timeout, deadline, timer, permit },
            peer,
        )
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Idle,
    /// Bytes have arrived since the last response. Further bytes do not extend the deadline.
    Active,
    Closing,
}

struct Connection {
    stream: TcpStream,
    phase: Phase,
    request_timeout: Duration,
    deadline: Instant,
    /// Fires every [`EVICTION_INTERVAL`].
    timer: Pin<Box<Sleep>>,
    permit: OwnedSemaphorePermit,
}

impl Connection {
    fn enter_phase(&mut self, phase: Phase) {
        self.phase = phase;
        self.deadline = Instant::now() + if phase == Phase::Closing { LINGER } else { self.request_timeout };
        self.timer.as_mut().reset(Instant::now() + EVICTION_INTERVAL);
    }

    /// Called while the stream is not ready. Fails if the connection has timed out or is evicted.
    fn poll_timeout<T>(&mut self, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        loop {
            ready!(self.timer.as_mut().poll(context));
            let is_evicted = self.phase == Phase::Idle && self.permit.semaphore().available_permits() == 0;
            if is_evicted || Instant::now() >= self.deadline {
                return Poll::Ready(Err(ErrorKind::TimedOut.into()));
            }
            self.timer.as_mut().reset(Instant::now() + EVICTION_INTERVAL);
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut limited = ReadBuf::new(buffer.initialize_unfilled_to(buffer.remaining().min(MAX_READ_BYTES)));
        let Poll::Ready(result) = Pin::new(&mut self.stream).poll_read(context, &mut limited) else {
            return self.poll_timeout(context);
        };
        let length = limited.filled().len();
        buffer.advance(length);
        if self.phase == Phase::Idle {
            self.enter_phase(Phase::Active);
        }
        Poll::Ready(result)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Poll::Ready(result) = Pin::new(&mut self.stream).poll_write(context, bytes) else {
            return self.poll_timeout(context);
        };
        self.enter_phase(Phase::Idle);
        Poll::Ready(result)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    /// Discards remaining input. Closing with unread bytes would reset the connection, and a client that sends its
    /// whole body before it reads would not receive the error response.
    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.phase != Phase::Closing {
            ready!(Pin::new(&mut self.stream).poll_shutdown(context))?;
            self.enter_phase(Phase::Closing);
        }
        let mut bytes = [0; 8 << 10];
        while Instant::now() < self.deadline {
            let mut discarded = ReadBuf::new(&mut bytes);
            if ready!(self.as_mut().poll_read(context, &mut discarded)).is_err() || discarded.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
