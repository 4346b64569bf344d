//! Records in flat buffers, their envelope fields and their outcomes.

mod batch;
pub mod dead_letter;
mod encoded;
mod field;
mod messages;
mod outcome;
mod output;
mod partition;
mod restoring_decoder;
pub mod resume;
pub mod stored;

pub use batch::{Batch, Epoch, Events, RecordPosition};
pub use encoded::{CorruptData, DecodeRecords, DecodedBatch, EncodedBatch};
pub use field::{Field, Scope, convert_timestamp};
pub use messages::{Message, Messages, OMITTED_BYTES_HEADER};
pub use outcome::{Poison, RecordOutcome, Stage};
pub use output::{Output, StageTrace, Tick};
pub use partition::{Checkpoint, Checkpoints, Guarantee, Offsets, Partition};

/// Whether Kafka allows a topic of this name.
pub fn is_topic_name(name: &[u8]) -> bool {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    (1..=249).contains(&name.len()) && name != b"." && name != b".." && name.iter().all(is_allowed)
}

/// The rule of [`is_topic_name`], for error messages.
pub const TOPIC_NAME_RULE: &str = "a topic's name has 1 to 249 ASCII letters, digits, dots, hyphens and underscores";
