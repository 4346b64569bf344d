//! The async runtime, TLS, HTTP and AWS credentials, shared by all clients except librdkafka.

pub mod aws;
pub mod http;
pub mod server;
mod tls;

use std::sync::LazyLock;

pub use tls::Tls;
use tokio::runtime::Runtime;

/// Returns the process-wide async runtime, which starts on first use. Modules never run on it.
pub fn get_runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let thread_count = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2).min(4));
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder
            .worker_threads(thread_count)
            .thread_name("net")
            .enable_all()
            .build()
            .expect("the operating system could not create a thread")
    });
    &RUNTIME
}

/// Formats the innermost cause of `error`. The outer errors of network libraries only add context, including the URL.
pub fn format_root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    crate::observe::escape_control_chars(&innermost.to_string()).into_owned()
}
