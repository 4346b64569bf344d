//! Keyed state: one store for each input partition, with a table for each of its stateful steps.
//!
//! Changes go to a [`Memtable`](memtable::Memtable), which can undo them. Committed ones move to the disk when it is full.
//! docs/architecture.md describes the stored formats.

mod clock;
mod disk;
mod key;
mod keyed_state;
mod memtable;
mod store;
mod table;

pub use clock::{Channels, Clock, IDLE_TIMEOUT_MILLIS, Marker};
pub use disk::{Disk, StateDirectory};
pub use key::{EntryType, StoreKey, TableId};
pub use keyed_state::{Checkpoint, KeyedState, Savepoint, TableLayout, TableRole};
use serde::{Deserialize, Serialize};
pub use store::Store;
pub use table::{NO_EXPIRY, StateEntry, Table, TableMetadata, split_expiry};

use crate::task::Stall;

/// The version of every stored format of state, which each table's definition records.
pub const FORMAT_VERSION: u32 = 1;
/// The largest value of one key, or of one window's aggregates.
pub const MAX_VALUE_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot access the state: {0}")]
pub struct StateError(pub String);

impl From<StateError> for Stall {
    fn from(error: StateError) -> Stall {
        Stall::Transient(error.to_string())
    }
}

/// Appends postcard's encoding of `value`.
#[inline]
pub fn encode_value(value: &impl Serialize, out: &mut Vec<u8>) {
    *out = postcard::to_extend(value, std::mem::take(out)).expect("writing to memory cannot fail");
}

#[inline]
pub fn decode_value<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, StateError> {
    postcard::from_bytes(bytes).map_err(|error| StateError(format!("an entry is corrupt: {error}")))
}
