//! A mock HTTP/1.1 server on loopback that responds through a test's handler and records the requests.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslAcceptor, SslMethod, SslVerifyMode};
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};
use parking_lot::Mutex;
use serde_json::Value;

use super::wait_for;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// Includes the query string.
    pub path: String,
    /// Header names are lowercase.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub received_at: Instant,
}

impl Request {
    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| header.1.as_str())
    }

    pub fn get_body_text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn parse_json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
    delay: Duration,
}

impl Reply {
    pub fn from_status(status: u16) -> Reply {
        Reply { status, headers: String::new(), body: Vec::new(), delay: Duration::ZERO }
    }

    pub fn with_header(self, name: &str, value: &str) -> Reply {
        Reply { headers: format!("{}{name}: {value}\r\n", self.headers), ..self }
    }

    pub fn with_body(self, body: impl Into<Vec<u8>>) -> Reply {
        Reply { body: body.into(), ..self }
    }

    pub fn with_delay(self, delay: Duration) -> Reply {
        Reply { delay, ..self }
    }

    /// Creates a reply whose delay exceeds every test's timeout.
    pub fn create_hanging() -> Reply {
        Reply::from_status(504).with_delay(Duration::from_secs(3600))
    }
}

struct ServerState {
    handler: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    tls: Option<SslAcceptor>,
    /// Each request, with the status that the handler returned.
    request_log: Mutex<Vec<(Request, u16)>>,
    connection_count: AtomicUsize,
    is_down: AtomicBool,
}

/// The server stops when this is dropped.
pub struct Endpoint {
    address: SocketAddr,
    state: Arc<ServerState>,
    listener: Mutex<Option<JoinHandle<()>>>,
    /// Bound but never listening, so that no other test takes the port while the server is down.
    _reservation: tokio::net::TcpSocket,
}

impl Endpoint {
    /// `handler` runs on one thread per connection.
    pub fn start(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Endpoint {
        Endpoint::start_with_tls(None, handler)
    }

    pub fn start_with_tls(tls: Option<&Pki>, handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Endpoint {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
        let (request_log, connection_count, is_down) = Default::default();
        let state = Arc::new(ServerState {
            handler: Box::new(handler),
            tls: tls.map(Pki::build_acceptor),
            request_log,
            connection_count,
            is_down,
        });
        let address = socket.local_addr().unwrap();
        let endpoint = Endpoint { address, state, listener: Mutex::default(), _reservation: socket };
        endpoint.restart();
        endpoint
    }

    /// Returns `scheme://host:port`.
    pub fn get_url(&self) -> String {
        format!("{}://{}", if self.state.tls.is_some() { "https" } else { "http" }, self.address)
    }

    pub fn get_requests(&self) -> Vec<Request> {
        self.state.request_log.lock().iter().map(|(request, _)| request.clone()).collect()
    }

    /// Returns the requests for which the handler returned 2xx, even if the client never received the reply.
    pub fn get_accepted_requests(&self) -> Vec<Request> {
        let request_log = self.state.request_log.lock();
        request_log.iter().filter(|(_, status)| status / 100 == 2).map(|(request, _)| request.clone()).collect()
    }

    pub fn get_connection_count(&self) -> usize {
        self.state.connection_count.load(Ordering::SeqCst)
    }

    /// Closes every connection and stops listening.
    pub fn kill(&self) {
        let Some(listener) = self.listener.lock().take() else { return };
        self.state.is_down.store(true, Ordering::SeqCst);
        // Unblocks the listener thread.
        let _ = TcpStream::connect(self.address);
        listener.join().unwrap();
    }

    pub fn restart(&self) {
        self.kill();
        let (listener, state) =
            (wait_for("the port to be available", || TcpListener::bind(self.address).ok()), self.state.clone());
        state.is_down.store(false, Ordering::SeqCst);
        *self.listener.lock() = Some(std::thread::spawn(move || accept_connections(&listener, &state)));
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.kill();
    }
}

fn accept_connections(listener: &TcpListener, state: &Arc<ServerState>) {
    let mut open_connections = Vec::<(Arc<TcpStream>, JoinHandle<()>)>::new();
    for stream in listener.incoming().take_while(|_| !state.is_down.load(Ordering::SeqCst)) {
        let Ok(stream) = stream.map(Arc::new) else { continue };
        state.connection_count.fetch_add(1, Ordering::SeqCst);
        open_connections.retain(|(_, thread)| !thread.is_finished());
        let (handle, state) = (stream.clone(), state.clone());
        let thread = std::thread::spawn(move || {
            let _ = stream.set_nodelay(true);
            let _ = match &state.tls {
                Some(tls) => tls.accept(&*stream).map_or(Ok(()), |tls_stream| serve_connection(tls_stream, &state)),
                None => serve_connection(&*stream, &state),
            };
            let _ = stream.shutdown(Shutdown::Both);
        });
        open_connections.push((handle, thread));
    }
    for (stream, _) in open_connections {
        let _ = stream.shutdown(Shutdown::Both);
    }
}

fn serve_connection(stream: impl Read + Write, state: &ServerState) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let request = read_request(&mut stream)?;
        let Reply { status, headers, body, delay } = (state.handler)(&request);
        state.request_log.lock().push((request, status));
        std::thread::sleep(delay);
        let head = format!("HTTP/1.1 {status} Scripted\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
        stream.get_mut().write_all(&[head.into_bytes(), body].concat())?;
    }
}

fn read_request(stream: &mut impl BufRead) -> io::Result<Request> {
    let mut read_line = || -> io::Result<String> {
        let mut line = Vec::new();
        stream.read_until(b'\n', &mut line)?;
        let line = line.strip_suffix(b"\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(String::from_utf8_lossy(line).into_owned())
    };
    let (request_line, mut headers) = (read_line()?, Vec::new());
    while let Some((name, value)) = read_line()?.split_once(':') {
        headers.push((name.to_lowercase(), value.trim().to_owned()));
    }
    let [method, path] = [0, 1].map(|index| request_line.split(' ').nth(index).unwrap_or_default().to_owned());
    let mut request = Request { method, path, headers, body: Vec::new(), received_at: Instant::now() };
    request.body = vec![0; request.get_header("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut request.body)?;
    Ok(request)
}

/// Starts a proxy that tunnels one connection to `address`. Returns its URL, and a thread that yields the request head.
pub fn start_tunnel(address: &str) -> (String, JoinHandle<Vec<String>>) {
    let (proxy, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), TcpStream::connect(address).unwrap());
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let thread = std::thread::spawn(move || {
        let client = proxy.accept().unwrap().0;
        let head = BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let (mut reader, mut writer) = (server.try_clone().unwrap(), client.try_clone().unwrap());
        std::thread::spawn(move || io::copy(&mut reader, &mut writer));
        let _ = io::copy(&mut &client, &mut &server);
        head
    });
    (url, thread)
}

/// A temporary CA, and a certificate that it issued for 127.0.0.1 and localhost, in PEM.
pub struct Pki {
    pub ca: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
    /// If set, the endpoint requires a client certificate issued by this CA.
    pub client_ca: Option<Vec<u8>>,
}

impl Pki {
    pub fn generate() -> Pki {
        let ca = issue_certificate("a test's CA", None);
        let (certificate, key) = issue_certificate("localhost", Some(&ca));
        let key = key.private_key_to_pem_pkcs8().unwrap();
        Pki { ca: ca.0.to_pem().unwrap(), certificate: certificate.to_pem().unwrap(), key, client_ca: None }
    }

    fn build_acceptor(&self) -> SslAcceptor {
        let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
        acceptor.set_certificate(&X509::from_pem(&self.certificate).unwrap()).unwrap();
        acceptor.set_private_key(&PKey::private_key_from_pem(&self.key).unwrap()).unwrap();
        if let Some(ca) = &self.client_ca {
            acceptor.cert_store_mut().add_cert(X509::from_pem(ca).unwrap()).unwrap();
            acceptor.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
        }
        acceptor.build()
    }
}

/// Creates a self-signed CA certificate if `issuer` is `None`.
fn issue_certificate(common_name: &str, issuer: Option<&(X509, PKey<Private>)>) -> (X509, PKey<Private>) {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
    let key = PKey::from_ec_key(EcKey::generate(&curve).unwrap()).unwrap();
    let mut name = X509Name::builder().unwrap();
    name.append_entry_by_text("CN", common_name).unwrap();
    let name = name.build();
    let (issuer_name, signer) = match issuer {
        Some((certificate, key)) => (certificate.subject_name(), key),
        None => (&*name, &key),
    };
    let mut builder = X509::builder().unwrap();
    builder.set_version(2).unwrap();
    builder.set_subject_name(&name).unwrap();
    builder.set_issuer_name(issuer_name).unwrap();
    builder.set_pubkey(&key).unwrap();
    builder.set_not_before(&Asn1Time::from_unix(0).unwrap()).unwrap();
    builder.set_not_after(&Asn1Time::days_from_now(2).unwrap()).unwrap();
    let extension = match issuer {
        Some(_) => {
            SubjectAlternativeName::new().ip("127.0.0.1").dns("localhost").build(&builder.x509v3_context(None, None))
        }
        None => BasicConstraints::new().critical().ca().build(),
    };
    builder.append_extension(extension.unwrap()).unwrap();
    builder.sign(signer, MessageDigest::sha256()).unwrap();
    (builder.build(), key)
}
