//! The sinks that make HTTP requests: `http` and `otlp`.
//!
//! A `Scheduler` selects the next batch of events, the dispatcher keeps HTTP requests in flight, and each sink is a
//! `Protocol` that sends one batch as one HTTP request and classifies the response.

mod client;
mod dispatch;
mod grpc;
mod otlp;
mod partial_success;
mod progress;
mod scheduler;
#[cfg(test)]
mod tests;
mod webhook;

pub use otlp::OtlpConfig;
pub use webhook::HttpConfig;
