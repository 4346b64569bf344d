//! The `dedupe` step: drops an event if one with its key has passed within `ttl` of its time.

use sha2::{Digest, Sha256};

use super::{KeyedEvent, StatefulStep};
use crate::state::{EntryType, StateEntry, StateError, Table};

/// A longer key is stored as its SHA-256, padded to one byte more than this.
const MAX_PLAIN_KEY_BYTES: usize = 64;
/// In a backfill, one upstream partition may be many periods ahead of another. So a key keeps more than its last time.
const MAX_TIMES: usize = 256;

pub fn shorten_key(key: &mut Vec<u8>) {
    if key.len() > MAX_PLAIN_KEY_BYTES {
        *key = Sha256::digest(&*key).to_vec();
        key.resize(MAX_PLAIN_KEY_BYTES + 1, 0);
    }
}

/// The SHA-256 in a stored key, if it has been shortened.
pub fn find_key_digest(key: &[u8]) -> Option<&[u8]> {
    (key.len() > MAX_PLAIN_KEY_BYTES).then(|| &key[..Sha256::output_size()])
}

#[inline]
pub fn iter_times(payload: &[u8]) -> impl Iterator<Item = i64> {
    payload.as_chunks().0.iter().copied().map(i64::from_le_bytes)
}

pub(super) struct Deduplicator<'a> {
    step: &'a StatefulStep,
    ttl: i64,
    entry: StateEntry,
    times: Vec<i64>,
}

impl Deduplicator<'_> {
    pub fn new(step: &StatefulStep) -> Deduplicator<'_> {
        Deduplicator {
            step,
            ttl: step.ttl.expect("`dedupe` requires it"),
            entry: StateEntry::default(),
            times: Vec::new(),
        }
    }

    /// An entry's payload has the times of the events that have passed, in little-endian.
    #[inline]
    pub fn is_first(
        &mut self,
        table: &mut Table,
        KeyedEvent { key, time, .. }: KeyedEvent,
    ) -> Result<bool, StateError> {
        let (Deduplicator { step, ttl, entry, times }, watermark) = (self, table.metadata.clock.get_watermark());
        table.load_entry(EntryType::Keyed, key, entry)?;
        let stored = entry.get_value().filter(|&value| !step.has_expired(value, watermark));
        times.clear();
        times.extend(iter_times(stored.unwrap_or_default().1));
        if times.iter().any(|first| (time - first).abs() < *ttl) {
            return Ok(false);
        }
        if time + *ttl > watermark {
            times.retain(|&first| first + *ttl > watermark);
        }
        times.drain(..usize::from(times.len() == MAX_TIMES));
        times.push(time);
        let expiry = times.iter().copied().fold(watermark, i64::max) + *ttl;
        table.save_entry(entry, expiry, |out| out.extend(times.iter().flat_map(|time| time.to_le_bytes())));
        Ok(true)
    }
}
