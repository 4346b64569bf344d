//! Connections to brokers that do not go through librdkafka. They use the same properties and token provider.

mod address;
mod connection;
#[cfg(feature = "kerberos")]
mod kerberos;
mod mismatch;
mod request;
mod sasl;
mod tls;

pub use address::Address;
pub use connection::{Connection, Connector, LazyConnection, check_error_code};
pub(super) use mismatch::find_protocol_mismatch;
