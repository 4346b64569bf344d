//! The entries of one step in a store.

use serde::{Deserialize, Serialize};

use super::{Clock, EntryType, StateError, Store, StoreKey, TableId, TableLayout};

pub const NO_EXPIRY: i64 = i64::MAX;
/// Each value starts with its expiry time, in little-endian.
const EXPIRY_BYTES: usize = size_of::<i64>();

/// It is stored as an entry whenever the table has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableMetadata {
    pub clock: Clock,
    /// The input's position after the last change, or the last event that a sender has written.
    pub position: i64,
    pub entry_count: u64,
    pub byte_count: u64,
    /// How many sets have been created.
    pub set_count: u64,
    /// The sets of closed windows that are still being deleted: each ID, and its last member.
    pub closed_sets: Vec<(u64, Vec<u8>)>,
    /// The watermark when the last search for expired entries began.
    pub swept_at: i64,
    /// Since the partition was assigned.
    #[serde(skip)]
    pub late_count: u64,
}

pub struct Table<'a> {
    pub layout: &'a TableLayout,
    pub metadata: &'a mut TableMetadata,
    pub store: &'a mut Store,
    /// The index of the input partition.
    pub partition_index: u32,
}

/// A reusable buffer for one entry. It must be loaded before it is saved or deleted.
#[derive(Default)]
pub struct StateEntry {
    key: Vec<u8>,
    value: Vec<u8>,
    /// The length of the value in the store.
    stored_length: Option<usize>,
}

/// Splits a stored value into its expiry time and its payload.
#[inline]
pub fn split_expiry(value: &[u8]) -> Option<(i64, &[u8])> {
    value.split_first_chunk().map(|(expiry, payload)| (i64::from_le_bytes(*expiry), payload))
}

impl StateEntry {
    /// The expiry time and the payload, if the entry exists.
    #[inline]
    pub fn get_value(&self) -> Option<(i64, &[u8])> {
        self.stored_length.and_then(|_| split_expiry(&self.value))
    }

    #[inline]
    pub fn get_payload(&self) -> Option<&[u8]> {
        self.get_value().map(|value| value.1)
    }
}

impl Table<'_> {
    #[inline]
    pub fn id(&self) -> TableId {
        self.layout.id
    }

    #[inline]
    pub fn load_entry(&self, entry_type: EntryType, key: &[u8], entry: &mut StateEntry) -> Result<(), StateError> {
        self.id().write_typed_key(entry_type, key, &mut entry.key);
        self.load_value(entry)
    }

    #[inline]
    pub fn load_timer(&self, time: i64, key: &[u8], entry: &mut StateEntry) -> Result<(), StateError> {
        self.id().write_timer_key(time, key, &mut entry.key);
        self.load_value(entry)
    }

    #[inline]
    fn load_value(&self, entry: &mut StateEntry) -> Result<(), StateError> {
        entry.stored_length = self.store.read_value(&entry.key, &mut entry.value)?.then_some(entry.value.len());
        Ok(())
    }

    /// Returns the length of the payload that `write_payload` has appended.
    #[inline]
    pub fn save_entry(
        &mut self,
        entry: &mut StateEntry,
        expiry: i64,
        write_payload: impl FnOnce(&mut Vec<u8>),
    ) -> usize {
        entry.value.clear();
        entry.value.extend_from_slice(&expiry.to_le_bytes());
        write_payload(&mut entry.value);
        self.store.write_value(&entry.key, Some(&entry.value), entry.stored_length.is_none());
        self.update_totals(entry, Some(entry.value.len()));
        entry.value.len() - EXPIRY_BYTES
    }

    #[inline]
    pub fn delete_entry(&mut self, entry: &mut StateEntry) {
        if entry.stored_length.is_some() {
            self.store.write_value(&entry.key, None, false);
            self.update_totals(entry, None);
        }
    }

    #[inline]
    fn update_totals(&mut self, entry: &mut StateEntry, length: Option<usize>) {
        let get_bytes = |length: Option<usize>| length.map_or(0, |length| entry.key.len() - TableId::LENGTH + length);
        let TableMetadata { entry_count, byte_count, .. } = self.metadata;
        *entry_count =
            (*entry_count + u64::from(length.is_some())).saturating_sub(entry.stored_length.is_some().into());
        *byte_count = (*byte_count + get_bytes(length) as u64).saturating_sub(get_bytes(entry.stored_length) as u64);
        entry.stored_length = length;
    }

    /// The time and key of the first `max_count` timers up to `until`, in order.
    pub fn list_timers(&mut self, until: i64, max_count: usize) -> Result<Vec<(i64, Vec<u8>)>, StateError> {
        let keys = self.store.list_timers(self.id(), until, max_count)?;
        Ok(keys.iter().filter_map(|key| StoreKey(key).split_timer()).map(|(time, key)| (time, key.to_vec())).collect())
    }
}
