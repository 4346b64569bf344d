//! The rows of a lookup table, which a loader writes and the workers read.

mod row_store;
mod storage;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, RwLock, RwLockReadGuard, RwLockUpgradableReadGuard, RwLockWriteGuard};
pub use row_store::RowStore;
pub use storage::TableStorage;

use crate::json;
use crate::state::StateError;
use crate::task::{Stall, Waker};

/// Each row's value as valid JSON, by the text that [`write_key`] produces. It converts to a [`RowStore`].
pub type Rows = HashMap<Box<[u8]>, Box<[u8]>>;

pub struct LookupTable {
    pub name: String,
    /// `None` until the first load is complete, so that no record is joined against a part of the table.
    rows: RwLock<Option<RowStore>>,
    version: AtomicU64,
    miss_count: AtomicU64,
    /// The time and the message of the latest failed read.
    read_error: Mutex<Option<(Instant, String)>>,
    catch_up: Mutex<CatchUp>,
    caught_up: Condvar,
}

#[derive(Default)]
struct CatchUp {
    /// The table has every row that was written before this time.
    complete_at: Option<Instant>,
    requested_at: Option<Instant>,
    /// `None` unless the table follows a topic.
    wake_loader: Option<Waker>,
}

/// Blocks writes while it exists, so that its reads see one version.
pub struct TableReader<'a> {
    table: &'a LookupTable,
    rows: RwLockReadGuard<'a, Option<RowStore>>,
}

impl LookupTable {
    pub fn new(name: &str) -> LookupTable {
        let (rows, version, miss_count, read_error, catch_up, caught_up) = Default::default();
        LookupTable { name: name.to_owned(), rows, version, miss_count, read_error, catch_up, caught_up }
    }

    pub fn open_reader(&self) -> TableReader<'_> {
        TableReader { table: self, rows: self.rows.read() }
    }

    /// Replaces all rows at once, and marks the table as loaded.
    pub fn replace_rows(&self, rows: impl Into<RowStore>) {
        let rows = rows.into();
        let previous = self.rows.write().replace(rows);
        self.version.fetch_add(1, Ordering::Release);
        drop(previous);
    }

    /// The table must be loaded. Readers wait for `update`, but not for the flush that may follow it.
    pub fn update_rows<T>(
        &self,
        storage: &TableStorage,
        update: impl FnOnce(&mut RowStore) -> Result<T, StateError>,
    ) -> Result<T, StateError> {
        let mut rows = self.rows.write();
        self.version.fetch_add(1, Ordering::Release);
        let result = update(rows.as_mut().expect("the table is loaded"))?;
        let rows = RwLockWriteGuard::downgrade_to_upgradable(rows);
        let replacement = rows.as_ref().expect("the table is loaded").build_replacement(storage)?;
        if let Some(replacement) = replacement {
            let previous = RwLockUpgradableReadGuard::upgrade(rows).replace(replacement);
            drop(previous);
        }
        Ok(result)
    }

    /// `None` until the table is loaded.
    pub fn count_rows(&self) -> Option<usize> {
        self.rows.read().as_ref().map(RowStore::count_rows)
    }

    /// Changes after each write.
    pub fn get_version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub fn get_miss_count(&self) -> u64 {
        self.miss_count.load(Ordering::Relaxed)
    }

    /// Fails if any read has failed since `time`, in which case the caller must discard its results.
    pub fn check_reads(&self, time: Instant) -> Result<(), Stall> {
        match &*self.read_error.lock() {
            Some((failed_at, message)) if *failed_at >= time => Err(Stall::Transient(message.clone())),
            _ => Ok(()),
        }
    }

    #[cold]
    fn record_read_error(&self, error: StateError) -> String {
        let message = format!("cannot read table {}: {}", self.name, error.0);
        let mut read_error = self.read_error.lock();
        *read_error = Some((Instant::now(), message.clone()));
        message
    }

    /// Waits until the table has every row that was written before `time`. Returns false after `timeout`.
    pub fn wait_for_catch_up(&self, time: Instant, timeout: Duration) -> bool {
        let mut state = self.catch_up.lock();
        let is_behind = |state: &mut CatchUp| state.wake_loader.is_some() && state.complete_at < Some(time);
        if is_behind(&mut state) {
            state.requested_at = state.requested_at.max(Some(time));
            state.wake_loader.iter().for_each(|wake| wake());
            self.caught_up.wait_while_for(&mut state, is_behind, timeout);
        }
        !is_behind(&mut state)
    }

    /// Whether a reader waits for rows that are newer than the last [`LookupTable::report_catch_up`].
    pub fn is_catch_up_requested(&self) -> bool {
        let state = self.catch_up.lock();
        state.requested_at > state.complete_at
    }

    /// For a table that follows a topic. `wake_loader` is called for each request.
    pub fn enable_catch_up(&self, wake_loader: Waker) {
        self.catch_up.lock().wake_loader = Some(wake_loader);
    }

    /// Reports that the table has every row that was written before `time`.
    pub fn report_catch_up(&self, time: Instant) {
        self.catch_up.lock().complete_at = Some(time);
        self.caught_up.notify_all();
    }
}

impl TableReader<'_> {
    /// `key` is text, such as from [`write_key`]. A miss is counted, which makes the processor catch up and retry.
    /// An error is recorded for [`LookupTable::check_reads`].
    #[inline]
    pub fn get_row(&self, key: &[u8]) -> Result<Option<Cow<'_, [u8]>>, String> {
        let result = self.rows.as_ref().map_or(Ok(None), |rows| rows.get_value(key));
        let row = result.map_err(|error| self.table.record_read_error(error))?;
        if row.is_none() {
            self.table.miss_count.fetch_add(1, Ordering::Relaxed);
        }
        Ok(row)
    }
}

/// Appends the key text of a valid JSON value, which is the same for `"42"`, `42` and `42.0`. Returns false for `null`.
pub fn write_key(valid_json: &[u8], out: &mut Vec<u8>) -> bool {
    match valid_json {
        b"null" => return false,
        [b'"', ..] => out.extend_from_slice(&json::unquote_string(valid_json)),
        [b'1'..=b'9', rest @ ..] if rest.iter().all(u8::is_ascii_digit) => out.extend_from_slice(valid_json),
        [b'-' | b'0'..=b'9', ..] => match json::parse_whole_number(valid_json) {
            Some(integer) => json::write_integer(out, integer),
            None => out.extend_from_slice(valid_json),
        },
        _ => json::write_compact(out, valid_json),
    }
    true
}
