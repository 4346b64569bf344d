//! A map of bytes with savepoints: a memtable over a disk.

use std::borrow::Cow;
use std::ops::Range;

use super::memtable::Memtable;
use super::{Disk, EntryType, StateError, StoreKey, TableId};

pub struct Store {
    memtable: Memtable,
    disk: Disk,
    /// For some tables, a key before which every timer on disk has been deleted or replaced. A search that started at
    /// the first timer would pass all of those each time.
    timer_floors: Vec<(TableId, Vec<u8>)>,
}

impl Store {
    pub fn new(disk: Disk) -> Store {
        Store { memtable: Memtable::default(), disk, timer_floors: Vec::new() }
    }

    /// The savepoint after the last change.
    pub fn get_position(&self) -> u64 {
        self.memtable.get_position()
    }

    pub fn count_memory_bytes(&self) -> usize {
        self.memtable.size_bytes()
    }

    /// How many bytes a flush up to `position` would free.
    pub fn count_unflushed_bytes(&self, position: u64) -> usize {
        self.memtable.count_bytes_before(position)
    }

    /// Replaces `out` with the value of `key`, and returns whether there is one.
    #[inline]
    pub fn read_value(&self, key: &[u8], out: &mut Vec<u8>) -> Result<bool, StateError> {
        out.clear();
        Ok(match self.memtable.get_value(key) {
            Some(value) => value.map(|value| out.extend_from_slice(value)).is_some(),
            None => self.disk.get_value(key)?.map(|value| out.extend_from_slice(&value)).is_some(),
        })
    }

    /// As [`Store::read_value`], without a copy of a value that is in memory.
    #[inline]
    pub fn get_value(&self, key: &[u8]) -> Result<Option<Cow<'_, [u8]>>, StateError> {
        Ok(match self.memtable.get_value(key) {
            Some(value) => value.map(Cow::Borrowed),
            None => self.disk.get_value(key)?.map(|value| Cow::Owned(value.to_vec())),
        })
    }

    /// `None` deletes the key. `was_absent` may be false if that is not known.
    #[inline]
    pub fn write_value(&mut self, key: &[u8], value: Option<&[u8]>, was_absent: bool) {
        self.memtable.append_entry(key, value, was_absent);
    }

    /// `position` must not be before that of the last flush.
    pub fn roll_back(&mut self, position: u64) {
        if position < self.get_position() {
            self.memtable.roll_back(position);
            self.timer_floors.clear();
        }
    }

    /// The net changes between two savepoints, as far as they have not been flushed.
    pub fn iter_changes(&self, positions: Range<u64>) -> impl Iterator<Item = (StoreKey<'_>, Option<&[u8]>)> {
        self.memtable.iter_changes(positions).map(|(key, value)| (StoreKey(key), value))
    }

    /// Moves the changes before `position` to the disk, atomically with the entry `first`, whose key must sort
    /// before all others.
    pub fn flush_changes(&mut self, position: u64, first: (&[u8], &[u8])) -> Result<(), StateError> {
        let changes = self.memtable.sort_changes(position).inspect(|&(key, value)| {
            if value.is_some() && StoreKey(key).has_type(EntryType::Timer) {
                let floors = self
                    .timer_floors
                    .iter_mut()
                    .filter(|(id, floor)| StoreKey(key).is_in_table(*id) && key < &floor[..]);
                floors.for_each(|(_, floor)| *floor = key.to_vec());
            }
        });
        self.disk.write_entries([(first.0, Some(first.1))].into_iter().chain(changes))?;
        self.memtable.discard_before(position);
        Ok(())
    }

    /// Writes the unflushed changes to `disk`, and keeps them in memory.
    pub fn copy_changes(&self, disk: &mut Disk) -> Result<(), StateError> {
        disk.write_entries(self.memtable.sort_changes(self.get_position()))
    }

    /// Removes every entry, on disk too.
    pub fn delete_entries(&mut self) -> Result<(), StateError> {
        self.memtable.discard_before(self.get_position());
        self.timer_floors.clear();
        self.disk.delete_entries()
    }

    /// The keys of a table's first `max_count` timers up to the time `until`, in order.
    pub fn list_timers(&mut self, id: TableId, until: i64, max_count: usize) -> Result<Vec<Vec<u8>>, StateError> {
        let prefix = id.build_prefix(EntryType::Timer);
        let is_due =
            |key: &[u8]| key.starts_with(&prefix) && StoreKey(key).split_timer().is_some_and(|(time, _)| time <= until);
        let in_memory = self.memtable.iter_timers(&prefix).take_while(|key| is_due(key)).take(max_count);
        let mut keys: Vec<_> = in_memory.map(<[u8]>::to_vec).collect();
        let floor_index = self.timer_floors.iter().position(|floor| floor.0 == id).unwrap_or_else(|| {
            self.timer_floors.push((id, prefix.clone()));
            self.timer_floors.len() - 1
        });
        let (floor, memory_count) = (&mut self.timer_floors[floor_index].1, keys.len());
        for entry in self.disk.iter_entries(&floor.clone(), &prefix) {
            let (key, _) = entry?;
            if keys.len() == memory_count {
                *floor = key.to_vec();
            }
            if !is_due(&key) || keys.len() - memory_count == max_count {
                break;
            }
            keys.extend(self.memtable.get_value(&key).is_none().then(|| key.to_vec()));
        }
        keys.sort();
        keys.truncate(max_count);
        Ok(keys)
    }

    /// The entries on disk from `start` on whose keys start with `prefix`. The memtable may have newer values.
    pub fn iter_flushed<'a>(
        &'a self,
        start: &[u8],
        prefix: &'a [u8],
    ) -> impl Iterator<Item = Result<(fjall::Slice, fjall::Slice), StateError>> + use<'a> {
        self.disk.iter_entries(start, prefix)
    }

    /// Calls `visit` with the entries whose keys start with `prefix` until it returns false, the latest changes first.
    pub fn visit_entries(
        &self,
        prefix: &[u8],
        mut visit: impl FnMut(StoreKey, &[u8]) -> bool,
    ) -> Result<(), StateError> {
        let changes = self.memtable.iter_changes(0..self.get_position()).filter(|(key, _)| key.starts_with(prefix));
        let changes: Vec<_> = changes.filter_map(|(key, value)| Some((key, value?))).collect();
        if changes.into_iter().rev().all(|(key, value)| visit(StoreKey(key), value)) {
            for entry in self.disk.iter_entries(prefix, prefix) {
                let (key, value) = entry?;
                if self.memtable.get_value(&key).is_none() && !visit(StoreKey(&key), &value) {
                    break;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    type Model = BTreeMap<Vec<u8>, Vec<u8>>;

    #[derive(Clone, Debug)]
    enum Operation {
        Write { time: i64, value: Option<u8> },
        Save,
        RollBack,
        Flush,
        ListTimers { until: i64, max_count: usize },
    }

    fn generate_operation() -> impl Strategy<Value = Operation> {
        prop_oneof![
            40 => (-6..6i64, any::<Option<u8>>()).prop_map(|(time, value)| Operation::Write { time, value }),
            10 => Just(Operation::Save),
            5 => Just(Operation::RollBack),
            2 => Just(Operation::Flush),
            15 => (-6..6i64, 1..5usize).prop_map(|(until, max_count)| Operation::ListTimers { until, max_count }),
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded(12))]

        #[test]
        fn store_and_its_changelog_equal_a_map(operations in prop::collection::vec(generate_operation(), 300)) {
            let (mut store, id, mut model) = (Store::new(Disk::create_temporary()), TableId::new("a"), Model::new());
            let (mut savepoints, mut key, mut buffer) = (vec![(0, Model::new())], Vec::new(), Vec::new());
            for operation in operations {
                match operation {
                    Operation::Write { time, value } => {
                        id.write_timer_key(time, b"key", &mut key);
                        let exists = store.read_value(&key, &mut buffer).unwrap();
                        prop_assert_eq!(exists.then_some(&buffer), model.get(&key));
                        let value = value.map(|length| vec![length; usize::from(length % 3)]);
                        store.write_value(&key, value.as_deref(), !exists);
                        model.remove(&key);
                        model.extend(value.map(|value| (key.clone(), value)));
                    }
                    Operation::Save => {
                        let (position, mut restored) = savepoints.last().unwrap().clone();
                        for (key, value) in store.iter_changes(position..store.get_position()) {
                            restored.remove(key.0);
                            restored.extend(value.map(|value| (key.0.to_vec(), value.to_vec())));
                        }
                        prop_assert_eq!(&restored, &model);
                        savepoints.push((store.get_position(), restored));
                    }
                    Operation::RollBack => {
                        savepoints.truncate(savepoints.len().max(2) - 1);
                        let (position, saved) = savepoints.last().unwrap();
                        store.roll_back(*position);
                        model = saved.clone();
                    }
                    Operation::Flush => {
                        savepoints.drain(..savepoints.len() / 2);
                        store.flush_changes(savepoints[0].0, (b"\0", b"")).unwrap();
                    }
                    Operation::ListTimers { until, max_count } => {
                        let due = model.keys().filter(|key| StoreKey(key).split_timer().unwrap().0 <= until);
                        let expected: Vec<_> = due.take(max_count).cloned().collect();
                        prop_assert_eq!(store.list_timers(id, until, max_count).unwrap(), expected);
                    }
                }
            }
            let mut visited = Model::new();
            let prefix = id.build_prefix(EntryType::Timer);
            store.visit_entries(&prefix, |key, value| visited.insert(key.0.to_vec(), value.to_vec()).is_none()).unwrap();
            prop_assert_eq!(visited, model);
        }
    }
}
