//! Kafka clients. Records are fetched by our own code (`fetch`, `wire` and `log`). Group membership, commits, admin
//! requests and the producer are librdkafka's, and all of the crate's `unsafe` is here.
//!
//! The librdkafka clients use event queues rather than callbacks, so that nothing blocks: a rebalance is an event that
//! the member's owner handles asynchronously.
#![allow(unsafe_code, reason = "the rdkafka crate has only blocking rebalance callbacks, and copies every payload")]

mod access;
mod admin_client;
mod catalog;
mod client;
mod error_code;
#[forbid(unsafe_code)]
mod fetch;
mod group_member;
#[forbid(unsafe_code)]
pub mod log;
mod producer;
mod properties;
mod security;
#[cfg(target_os = "linux")]
mod socket;
#[cfg(target_os = "linux")]
mod suspend_guard;
#[forbid(unsafe_code)]
mod wire;

pub use access::{TopicOperation, can_write_transactions};
pub use admin_client::{AdminClient, NewTopic, OffsetSpec};
pub use error_code::ErrorCode;
pub use fetch::{FetchEvent, Fetcher, FetcherOptions, OffsetReset, UNKNOWN_OFFSET, warn_about_ignored_properties};
pub use group_member::{GroupEvent, GroupMember, GroupMetadata};
pub use producer::{DeliveryReport, Producer, TransactionError};
pub use properties::Properties;
pub use security::AuthenticationError;

use crate::record::{Guarantee, Offsets, Partition};
