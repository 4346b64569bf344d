//! Forwards a module's stdout, stderr and `logging` calls to the log, and keeps the tail of stderr for error messages.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

use super::bindings::wasmweir::guest::logging::Level;
use crate::observe::{Throttle, escape_control_chars};

const MAX_LINE_BYTES: usize = 2048;

/// The log of one module. Its instances share one rate limit.
pub struct ModuleLog {
    pub label: String,
    pub digest: String,
    pub throttle: Mutex<Throttle>,
}

/// The console of one instance.
#[derive(Clone)]
pub struct Console {
    log: Arc<ModuleLog>,
    stderr_tail: Arc<Mutex<Vec<u8>>>,
}

impl Console {
    pub fn new(log: Arc<ModuleLog>) -> Console {
        Console { log, stderr_tail: Arc::default() }
    }

    pub fn open_stream(&self, level: Level) -> ConsoleStream {
        ConsoleStream { console: self.clone(), level, line: Arc::default() }
    }

    pub fn log_message(&self, level: Level, message: &str) {
        let message = &message[..message.floor_char_boundary(MAX_LINE_BYTES)];
        // A target without WASI has no stderr, so SDKs report a panic as an error here.
        if level == Level::Error {
            self.append_stderr(message.as_bytes());
            self.append_stderr(b"\n");
        }
        self.write_line(level, message.as_bytes());
    }

    /// Returns the tail of what the module wrote to stderr or logged as an error since the previous call.
    pub fn take_stderr_tail(&self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut *self.stderr_tail.lock())).trim().to_owned()
    }

    fn append_stderr(&self, bytes: &[u8]) {
        let mut stderr_tail = self.stderr_tail.lock();
        stderr_tail.extend_from_slice(bytes);
        let excess = stderr_tail.len().saturating_sub(MAX_LINE_BYTES);
        stderr_tail.drain(..excess);
    }

    fn write_line(&self, level: Level, line: &[u8]) {
        if level == Level::Debug && !tracing::enabled!(tracing::Level::DEBUG) {
            return;
        }
        let Some(dropped) = self.log.throttle.lock().admit_line() else { return };
        let text = format!("{}: {}{dropped}", self.log.label, escape_control_chars(&String::from_utf8_lossy(line)));
        let module = self.log.digest.as_str();
        match level {
            Level::Debug => tracing::debug!(module, "{text}"),
            Level::Info => tracing::info!(module, "{text}"),
            Level::Warn => tracing::warn!(module, "{text}"),
            Level::Error => tracing::error!(module, "{text}"),
        }
    }
}

/// Stdout or stderr. A module may open it many times, and write one line in several calls.
#[derive(Clone)]
pub struct ConsoleStream {
    console: Console,
    level: Level,
    line: Arc<Mutex<Vec<u8>>>,
}

impl ConsoleStream {
    fn write_bytes(&self, bytes: &[u8]) {
        if self.level == Level::Warn {
            self.console.append_stderr(bytes);
        }
        let mut line = self.line.lock();
        for fragment in bytes.split_inclusive(|&byte| byte == b'\n') {
            let available_bytes = MAX_LINE_BYTES - line.len();
            line.extend_from_slice(&fragment[..fragment.len().min(available_bytes)]);
            if fragment.ends_with(b"\n") {
                self.console.write_line(self.level, line.trim_ascii_end());
                line.clear();
            }
        }
    }
}

impl IsTerminal for ConsoleStream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for ConsoleStream {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }
}

impl OutputStream for ConsoleStream {
    fn write(&mut self, bytes: bytes::Bytes) -> StreamResult<()> {
        self.write_bytes(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(1 << 16)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for ConsoleStream {
    async fn ready(&mut self) {}
}

impl tokio::io::AsyncWrite for ConsoleStream {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.write_bytes(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
