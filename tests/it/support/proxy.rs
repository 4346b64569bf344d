//! A loopback TCP proxy for one plaintext Kafka broker, which adds latency or closes connections.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const HOST: &str = "127.0.0.1";

#[derive(Clone, Copy, Default)]
pub struct ProxyOptions {
    /// Half of this delay applies to each direction. Bandwidth is not limited.
    pub round_trip_time: Duration,
    /// For this long after the first connection, every connection is accepted and then closed.
    pub outage_duration: Duration,
}

/// Stops accepting connections on drop.
pub struct Proxy {
    pub address: String,
    state: Arc<ProxyState>,
}

struct ProxyState {
    options: ProxyOptions,
    broker_port: u16,
    proxy_port: u16,
    response_bytes: AtomicUsize,
    closed_connection_count: AtomicUsize,
    is_stopped: AtomicBool,
}

impl Proxy {
    pub fn start(broker_address: &str, options: ProxyOptions) -> Proxy {
        let broker_port = broker_address
            .strip_prefix(&format!("{HOST}:"))
            .and_then(|port| port.parse::<u16>().ok())
            .unwrap_or_else(|| panic!("broker_address must be one port on {HOST}, but is {broker_address}"));
        let listener = TcpListener::bind((HOST, 0)).unwrap();
        let proxy_port = listener.local_addr().unwrap().port();
        let state = Arc::new(ProxyState {
            options,
            broker_port,
            proxy_port,
            response_bytes: AtomicUsize::new(0),
            closed_connection_count: AtomicUsize::new(0),
            is_stopped: AtomicBool::new(false),
        });
        let listener_state = Arc::clone(&state);
        thread::spawn(move || accept_connections(&listener, &listener_state));
        Proxy { address: format!("{HOST}:{proxy_port}"), state }
    }

    pub fn get_response_bytes(&self) -> usize {
        self.state.response_bytes.load(SeqCst)
    }

    /// Returns how many connections were closed during `outage_duration`.
    pub fn get_closed_connection_count(&self) -> usize {
        self.state.closed_connection_count.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, SeqCst);
        // Unblocks the thread in `accept`.
        let _ = TcpStream::connect(&self.address);
    }
}

impl ProxyState {
    /// Replaces the broker's advertised port, so that clients keep using the proxy. Every response type encodes an
    /// endpoint as the host followed by a 32-bit port.
    fn rewrite_response(&self, frame: &mut [u8]) {
        self.response_bytes.fetch_add(frame.len(), SeqCst);
        let encode_endpoint = |port: u16| [HOST.as_bytes(), &u32::from(port).to_be_bytes()[..]].concat();
        let (original, replacement) = (encode_endpoint(self.broker_port), encode_endpoint(self.proxy_port));
        while let Some(index) = memchr::memmem::find(frame, &original) {
            frame[index..index + replacement.len()].copy_from_slice(&replacement);
        }
    }
}

fn accept_connections(listener: &TcpListener, state: &Arc<ProxyState>) {
    let mut first_connection_time: Option<Instant> = None;
    while let Ok((client, _)) = listener.accept() {
        if state.is_stopped.load(SeqCst) {
            return;
        }
        if first_connection_time.get_or_insert_with(Instant::now).elapsed() < state.options.outage_duration {
            state.closed_connection_count.fetch_add(1, SeqCst);
            continue;
        }
        let Ok(broker) = TcpStream::connect((HOST, state.broker_port)) else { continue };
        let (delay, response_state) = (state.options.round_trip_time / 2, Arc::clone(state));
        forward_frames(client.try_clone().unwrap(), broker.try_clone().unwrap(), delay, |_| {});
        forward_frames(broker, client, delay, move |frame| response_state.rewrite_response(frame));
    }
}

/// Forwards each frame `delay` after it arrives. Separate threads read and write, so that the delays of pipelined
/// frames overlap.
fn forward_frames(
    mut input: TcpStream,
    mut output: TcpStream,
    delay: Duration,
    rewrite_frame: impl Fn(&mut [u8]) + Send + 'static,
) {
    let (sender, receiver) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        while let Ok(mut frame) = read_frame(&mut input) {
            let deadline = Instant::now() + delay;
            rewrite_frame(frame.as_mut_slice());
            if sender.send((deadline, frame)).is_err() {
                break;
            }
        }
    });
    thread::spawn(move || {
        let _ = output.set_nodelay(true);
        for (deadline, frame) in receiver {
            thread::sleep(deadline.saturating_duration_since(Instant::now()));
            if output.write_all(&frame).is_err() {
                break;
            }
        }
        let _ = output.shutdown(Shutdown::Both);
    });
}

/// Reads one request or response, including its length prefix.
fn read_frame(input: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut prefix = [0; 4];
    input.read_exact(&mut prefix)?;
    let mut frame = vec![0; 4 + u32::from_be_bytes(prefix) as usize];
    frame[..4].copy_from_slice(&prefix);
    input.read_exact(&mut frame[4..])?;
    Ok(frame)
}
