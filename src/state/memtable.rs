//! The changes that are not on disk yet, as an append-only log with a hash index.
//!
//! A position in the log is a savepoint: the entries after it are what a rollback undoes, and what a job adds to the
//! changelog. The entries before it are what a flush may write.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::{Bound, Range};

use hashbrown::{DefaultHashBuilder, HashTable};

use super::{EntryType, StoreKey};

/// The offset of the key's previous entry, the key's length, the value's length, and whether the key was absent.
const HEADER_BYTES: usize = 4 + 2 + 4 + 1;
/// As an offset, there is no such entry. As a value's length, the entry is a deletion.
const NONE: u32 = u32::MAX;
/// The memory of a key in the index at its average load, and of a timer's key in the ordered set.
const INDEX_BYTES_PER_KEY: usize = 14;
const TIMER_OVERHEAD_BYTES: usize = 48;

#[derive(Default)]
pub struct Memtable {
    log: Vec<u8>,
    /// The position of the first byte of `log`.
    start: u64,
    /// A part of each key's hash, so that the table grows without reading the log, and the offset of its last entry.
    index: HashTable<(u32, u32)>,
    hasher: DefaultHashBuilder,
    /// The keys of the timer entries that are not deleted.
    timers: BTreeSet<Box<[u8]>>,
    timer_bytes: usize,
}

#[derive(Clone, Copy)]
struct LogEntry<'a> {
    previous: u32,
    /// The store did not have the key before this entry.
    was_absent: bool,
    key: &'a [u8],
    value: Option<&'a [u8]>,
    end: usize,
}

#[inline]
fn read_entry(log: &[u8], offset: usize) -> LogEntry<'_> {
    let [a, b, c, d, e, f, g, h, i, j, flag] = *log[offset..].first_chunk().expect("an entry starts at `offset`");
    let key_end = offset + HEADER_BYTES + usize::from(u16::from_le_bytes([e, f]));
    let value_length = Some(u32::from_le_bytes([g, h, i, j])).filter(|&length| length != NONE);
    let end = key_end + value_length.unwrap_or(0) as usize;
    LogEntry {
        previous: u32::from_le_bytes([a, b, c, d]),
        was_absent: flag != 0,
        key: &log[offset + HEADER_BYTES..key_end],
        value: value_length.map(|_| &log[key_end..end]),
        end,
    }
}

/// The table takes its control bits from the top of a hash, and the bucket from the bottom.
#[inline]
fn widen_hash(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

impl Memtable {
    pub fn get_position(&self) -> u64 {
        self.start + self.log.len() as u64
    }

    /// The size of the entries before `position`.
    pub fn count_bytes_before(&self, position: u64) -> usize {
        (position - self.start) as usize
    }

    pub fn size_bytes(&self) -> usize {
        self.log.len() + self.index.len() * INDEX_BYTES_PER_KEY + self.timer_bytes
    }

    #[inline]
    fn hash_key(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    /// Returns `Some(None)` for a deleted key.
    #[inline]
    pub fn get_value(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        let hash = self.hash_key(key);
        let is_key = |slot: &(u32, u32)| slot.0 == hash && read_entry(&self.log, slot.1 as usize).key == key;
        self.index.find(widen_hash(hash), is_key).map(|slot| read_entry(&self.log, slot.1 as usize).value)
    }

    /// `None` deletes the key. `was_absent` may be false if that is not known.
    #[inline]
    pub fn append_entry(&mut self, key: &[u8], value: Option<&[u8]>, was_absent: bool) {
        let offset = u32::try_from(self.log.len()).expect("the memtable is flushed far below 4 GiB");
        let (hash, log) = (self.hash_key(key), &self.log);
        let is_key = |slot: &(u32, u32)| slot.0 == hash && read_entry(log, slot.1 as usize).key == key;
        let slot = self.index.entry(widen_hash(hash), is_key, |slot| widen_hash(slot.0)).or_insert((hash, NONE));
        let previous = std::mem::replace(&mut slot.into_mut().1, offset);
        let had_value = previous != NONE && read_entry(log, previous as usize).value.is_some();
        self.log.extend_from_slice(&previous.to_le_bytes());
        self.log.extend_from_slice(&u16::try_from(key.len()).expect("keys have a limit").to_le_bytes());
        self.log.extend_from_slice(&value.map_or(NONE, |value| value.len() as u32).to_le_bytes());
        self.log.push(was_absent.into());
        self.log.extend_from_slice(key);
        self.log.extend_from_slice(value.unwrap_or_default());
        if had_value != value.is_some() {
            self.update_timers(key, value.is_some());
        }
    }

    #[inline]
    fn update_timers(&mut self, key: &[u8], has_value: bool) {
        match (StoreKey(key).has_type(EntryType::Timer), has_value) {
            (true, true) if self.timers.insert(key.into()) => self.timer_bytes += TIMER_OVERHEAD_BYTES + key.len(),
            (true, false) if self.timers.remove(key) => self.timer_bytes -= TIMER_OVERHEAD_BYTES + key.len(),
            _ => {}
        }
    }

    fn iter_entries(log: &[u8], offsets: Range<usize>) -> impl Iterator<Item = (usize, LogEntry<'_>)> {
        let read_next = move |offset: usize| (offset < offsets.end).then(|| (offset, read_entry(log, offset)));
        std::iter::successors(read_next(offsets.start), move |(_, entry)| read_next(entry.end))
    }

    /// Undoes the entries from `position` on.
    pub fn roll_back(&mut self, position: u64) {
        let (log, length) = (std::mem::take(&mut self.log), self.count_bytes_before(position));
        let entries: Vec<_> = Memtable::iter_entries(&log, length..log.len()).collect();
        for (offset, LogEntry { key, previous, .. }) in entries.into_iter().rev() {
            let hash = widen_hash(self.hash_key(key));
            let slot = self.index.find_entry(hash, |slot| slot.1 == offset as u32).expect("it is the key's last entry");
            match previous {
                NONE => _ = slot.remove(),
                _ => slot.into_mut().1 = previous,
            }
            self.update_timers(key, previous != NONE && read_entry(&log, previous as usize).value.is_some());
        }
        self.log = log;
        self.log.truncate(length);
    }

    /// The net effect of the entries at `positions`: each key once, except those that were created and deleted there.
    pub fn iter_changes(&self, positions: Range<u64>) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.iter_changed_entries(positions).map(|(_, entry)| (entry.key, entry.value))
    }

    /// As [`Memtable::iter_changes`] for the entries before `position`, in the order of their keys.
    pub fn sort_changes(&self, position: u64) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let read_at = |offset: u32| read_entry(&self.log, offset as usize);
        // Most comparisons end within this prefix, and so read no scattered keys.
        let read_prefix = |key: &[u8]| {
            let mut prefix = [0; 20];
            prefix[..key.len().min(20)].copy_from_slice(&key[..key.len().min(20)]);
            std::array::from_fn::<_, 5, _>(|index| u32::from_be_bytes(prefix.as_chunks().0[index]))
        };
        let mut changes = Vec::with_capacity(self.index.len());
        changes.extend(self.iter_changed_entries(0..position).map(|(offset, it)| (read_prefix(it.key), offset as u32)));
        changes.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| read_at(a.1).key.cmp(read_at(b.1).key)));
        changes.into_iter().map(move |(_, offset)| read_at(offset)).map(|entry| (entry.key, entry.value))
    }

    fn iter_changed_entries(&self, positions: Range<u64>) -> impl Iterator<Item = (usize, LogEntry<'_>)> {
        let offsets = self.count_bytes_before(positions.start.max(self.start))..self.count_bytes_before(positions.end);
        let (log, first) = (&self.log[..], offsets.start);
        let get_slot = move |offset: u32| (offset as usize).checked_sub(first).filter(|_| offset != NONE);
        // One bit for each possible entry, which is set if a later entry replaces it.
        let mut replaced = vec![0u64; offsets.len() / HEADER_BYTES / 64 + 1];
        for slot in Memtable::iter_entries(log, offsets.clone()).filter_map(|(_, entry)| get_slot(entry.previous)) {
            replaced[slot / HEADER_BYTES / 64] |= 1 << (slot / HEADER_BYTES % 64);
        }
        let is_temporary = move |LogEntry { mut previous, mut was_absent, .. }| {
            while get_slot(previous).is_some() {
                LogEntry { previous, was_absent, .. } = read_entry(log, previous as usize);
            }
            was_absent
        };
        Memtable::iter_entries(log, offsets).filter(move |&(offset, entry)| {
            let bit = (offset - first) / HEADER_BYTES;
            let is_omitted = replaced[bit / 64] & 1 << (bit % 64) != 0 || entry.value.is_none() && is_temporary(entry);
            !is_omitted
        })
    }

    /// Forgets the entries before `position`. Later positions stay valid.
    pub fn discard_before(&mut self, position: u64) {
        let rest = self.log.split_off(self.count_bytes_before(position));
        self.log.clear();
        self.index.clear();
        self.timers.clear();
        (self.start, self.timer_bytes) = (position, 0);
        for (_, entry) in Memtable::iter_entries(&rest, 0..rest.len()) {
            self.append_entry(entry.key, entry.value, entry.was_absent);
        }
    }

    /// The keys of the timer entries from `start` on, in order.
    pub fn iter_timers<'a>(&'a self, start: &[u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.timers.range::<[u8], _>((Bound::Included(start), Bound::Unbounded)).map(|key| &**key)
    }
}
