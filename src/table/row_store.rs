//! A map of bytes in the store of keyed state, whose entries move to the disk when they outgrow `state_cache`.

use std::borrow::Cow;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::Rows;
use super::storage::{TableStorage, TemporaryDatabase};
use crate::state::{Disk, StateError, Store};

/// Longer keys are stored as hashes, because the store's limit is `u16::MAX` bytes.
const MAX_KEY_BYTES: usize = 4096;

/// Writes go to memory. The writer bounds it with [`RowStore::shrink_memory`].
pub struct RowStore {
    store: Store,
    row_count: usize,
    /// The number of entries in the memtable's log, including replaced ones.
    write_count: usize,
    /// `None` until the first flush. Declared last, so that its files are removed after `store` has closed.
    database: Option<Arc<TemporaryDatabase>>,
}

/// The store also rejects an empty key. A hash is padded to a length that no other stored key has.
#[inline]
fn encode_key(key: &[u8]) -> Cow<'_, [u8]> {
    if (1..=MAX_KEY_BYTES).contains(&key.len()) {
        return Cow::Borrowed(key);
    }
    let mut hash = Sha256::digest(key).to_vec();
    hash.resize(MAX_KEY_BYTES + 1, 0);
    Cow::Owned(hash)
}

impl Default for RowStore {
    fn default() -> RowStore {
        // This disk is never written, so it creates no files.
        RowStore { store: Store::new(Disk::create_temporary()), row_count: 0, write_count: 0, database: None }
    }
}

impl From<Rows> for RowStore {
    fn from(rows: Rows) -> RowStore {
        RowStore::from_entries(rows.iter().map(|(key, value)| (encode_key(key), &**value)))
    }
}

impl RowStore {
    /// The keys must be encoded and distinct.
    fn from_entries<'a>(entries: impl Iterator<Item = (Cow<'a, [u8]>, &'a [u8])>) -> RowStore {
        let mut rows = RowStore::default();
        for (key, value) in entries {
            rows.store.write_value(&key, Some(value), true);
            rows.row_count += 1;
        }
        rows.write_count = rows.row_count;
        rows
    }

    pub fn count_rows(&self) -> usize {
        self.row_count
    }

    /// The value is borrowed if it is in memory.
    #[inline]
    pub fn get_value(&self, key: &[u8]) -> Result<Option<Cow<'_, [u8]>>, StateError> {
        self.store.get_value(&encode_key(key))
    }

    /// `None` deletes the key. Returns whether the key had a value.
    pub fn write_value(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<bool, StateError> {
        let key = encode_key(key);
        let had_value = self.store.get_value(&key)?.is_some();
        if had_value || value.is_some() {
            self.store.write_value(&key, value, !had_value);
            self.row_count = self.row_count + usize::from(value.is_some()) - usize::from(had_value);
            self.write_count += 1;
        }
        Ok(had_value)
    }

    /// Compacts or flushes the memtable if that is due.
    pub fn shrink_memory(&mut self, storage: &TableStorage) -> Result<(), StateError> {
        if let Some(replacement) = self.build_replacement(storage)? {
            *self = replacement;
        }
        Ok(())
    }

    /// Returns the same rows in less memory, if a compaction or a flush is due. `self` stays readable meanwhile.
    pub(super) fn build_replacement(&self, storage: &TableStorage) -> Result<Option<RowStore>, StateError> {
        // Without compaction, the updates of a small table would fill the log and move the table to the disk.
        if self.database.is_none() && self.write_count > 2 * self.row_count {
            let changes = self.store.iter_changes(0..self.store.get_position());
            let entries = changes.filter_map(|(key, value)| Some((Cow::Borrowed(key.0), value?)));
            return Ok(Some(RowStore::from_entries(entries)));
        }
        if self.store.count_memory_bytes() <= storage.memory_limit {
            return Ok(None);
        }
        let database = self.database.clone().map_or_else(|| storage.create_database(), Ok)?;
        let mut disk = Disk::open(&database.directory, "rows")?;
        self.store.copy_changes(&mut disk)?;
        let store = Store::new(disk);
        Ok(Some(RowStore { store, row_count: self.row_count, write_count: 0, database: Some(database) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn updates_stay_in_memory_and_deletions_apply_to_flushed_rows() {
        let root = tempfile::tempdir().unwrap();
        let (storage, mut rows) = (TableStorage::new(root.path().to_owned(), 64 << 10), RowStore::default());
        let keys = [vec![], vec![1], vec![1; 70_000], vec![1; 70_001]];
        for round in 0..=100 {
            for key in &keys {
                assert_eq!(rows.write_value(key, Some(&[round; 1000][..])).unwrap(), round > 0);
                rows.shrink_memory(&storage).unwrap();
            }
        }
        assert!(rows.database.is_none());

        let large_value = vec![0; 64 << 10];
        for (key, value) in
            [(vec![2], Some(&large_value[..])), (keys[2].clone(), None), (vec![3], Some(&large_value[..]))]
        {
            rows.write_value(&key, value).unwrap();
            rows.shrink_memory(&storage).unwrap();
        }
        assert_eq!((rows.count_rows(), rows.store.count_memory_bytes()), (5, 0));
        let first_bytes = keys.map(|key| rows.get_value(&key).unwrap().map(|value| value[0]));
        assert_eq!(first_bytes, [Some(100), Some(100), None, Some(100)]);
    }
}
