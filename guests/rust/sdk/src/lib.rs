//! Write a wasmweir filter, mapper, processor or decoder as a function of one record.
//!
//! ```
//! use serde::Deserialize;
//! use wasmweir_sdk::Value;
//!
//! #[derive(Deserialize)]
//! struct Payment {
//!     amount: f64,
//! }
//!
//! fn keep(Value(payment): Value<Payment>) -> bool {
//!     payment.amount > 1000.0
//! }
//!
//! wasmweir_sdk::filter!(keep);
//! # fn main() {}
//! ```
//!
//! The SDK infers from your input type which fields you read, and the host passes only those.

mod batch;
#[doc(hidden)]
pub mod bindings;
mod crypto;
mod event;
#[doc(hidden)]
pub mod export;
mod guard;
mod json;
pub mod log;
#[doc(hidden)]
pub mod processor;
mod raw;
mod reader;
mod reads;
mod record;
mod slots;
mod state;
mod state_store;
mod table;
#[cfg(test)]
mod tests;
mod writer;

pub use crypto::{hmac_sha256, sha256};
pub use event::Event;
pub use json::{Json, Number};
pub use raw::Raw;
pub use record::{Encoded, Record, Value};
pub use state::State;
#[cfg(not(target_family = "wasm"))]
pub use table::native::set_table_rows;
pub use table::{Table, TableKey, table};

/// A return type that lets a function use `?`, or fail its record with `Err("reason".into())`.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
