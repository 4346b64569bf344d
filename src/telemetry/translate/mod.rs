//! Translates Jaeger, Zipkin and Azure records to OTLP. Errors name fields and never include values.

mod azure;
mod jaeger;
mod json_reader;
mod limits;
mod otlp;
mod proto;
mod tags;
#[cfg(test)]
mod tests;
mod thrift;
mod zipkin;
mod zipkin_v1;

pub use azure::decode_azure_resource_logs;
pub use jaeger::{decode_jaeger_json, decode_jaeger_proto};
pub use zipkin::{decode_zipkin_json, decode_zipkin_proto};
pub use zipkin_v1::decode_zipkin_thrift;

type Result<T> = std::result::Result<T, String>;
