//! Mock servers on loopback that record a client's credentials and reject its authentication.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

/// Stops listening when dropped.
pub struct MockAuthServer {
    pub address: SocketAddr,
    received_credentials: Arc<Mutex<Vec<String>>>,
}

/// Runs a protocol up to authentication. Returns the client's credentials and the response that rejects them.
type Handshake = fn(&mut TcpStream) -> io::Result<(Vec<u8>, Vec<u8>)>;

impl MockAuthServer {
    /// Accepts any SASL mechanism, without TLS. The recorded credentials are the client's first SASL message.
    pub fn start_kafka() -> MockAuthServer {
        MockAuthServer::start(run_kafka_handshake)
    }

    /// The recorded credentials are the password.
    pub fn start_postgres() -> MockAuthServer {
        MockAuthServer::start(run_postgres_handshake)
    }

    fn start(handshake: Handshake) -> MockAuthServer {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = MockAuthServer { address: listener.local_addr().unwrap(), received_credentials: Arc::default() };
        let received_credentials = Arc::downgrade(&server.received_credentials);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().filter_map(Result::ok) {
                let Some(received_credentials) = received_credentials.upgrade() else { return };
                std::thread::spawn(move || {
                    let (credentials, rejection) = handshake(&mut stream)?;
                    received_credentials.lock().push(String::from_utf8_lossy(&credentials).into_owned());
                    stream.write_all(&rejection)
                });
            }
        });
        server
    }

    #[track_caller]
    pub fn get_last_credentials(&self) -> String {
        self.received_credentials.lock().last().expect("no client has attempted authentication").clone()
    }
}

impl Drop for MockAuthServer {
    fn drop(&mut self) {
        // The connection unblocks the listener thread, which exits because its `Weak` no longer upgrades.
        self.received_credentials = Arc::default();
        let _ = TcpStream::connect(self.address);
    }
}

/// Reads a length-prefixed message. The length includes `prefix_bytes` bytes of the prefix itself.
fn read_message(stream: &mut TcpStream, prefix_bytes: usize) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u32::from_be_bytes(length) as usize - prefix_bytes];
    stream.read_exact(&mut message).map(|()| message)
}

fn run_kafka_handshake(stream: &mut TcpStream) -> io::Result<(Vec<u8>, Vec<u8>)> {
    const HANDSHAKE: u8 = 17;
    const VERSIONS: u8 = 18;
    const AUTHENTICATE: u8 = 36;
    loop {
        let request = read_message(stream, 0)?;
        let reply = |body: &[u8]| [&(4 + body.len() as u32).to_be_bytes()[..], &request[4..8], body].concat();
        match request[1] {
            VERSIONS => {
                let api_versions = [(HANDSHAKE, 1), (VERSIONS, 3), (AUTHENTICATE, 0)];
                let api_versions = api_versions.map(|(key, max_version)| [0, key, 0, 0, 0, max_version, 0]).concat();
                stream.write_all(&reply(&[&[0, 0, 4][..], &api_versions, &[0; 5]].concat()))?;
            }
            HANDSHAKE => stream.write_all(&reply(&[0; 6]))?,
            AUTHENTICATE => {
                // Skip the request header, the client id and the message length.
                let credentials = request[14 + usize::from(request[9])..].to_vec();
                return Ok((credentials, reply(b"\0\x3a\0\x07unknown\0\0\0\0")));
            }
            _ => return Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

fn run_postgres_handshake(stream: &mut TcpStream) -> io::Result<(Vec<u8>, Vec<u8>)> {
    read_message(stream, 4)?;
    stream.write_all(b"R\0\0\0\x08\0\0\0\x03")?;
    stream.read_exact(&mut [0])?;
    let mut password = read_message(stream, 4)?;
    password.pop();
    Ok((password, b"E\0\0\0\x1cSFATAL\0C28P01\0Munknown\0\0".to_vec()))
}
