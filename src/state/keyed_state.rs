//! The state of one input partition: its tables, and their versions since the last commit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    Channels, Clock, EntryType, NO_EXPIRY, StateError, Store, Table, TableId, TableMetadata, decode_value,
    encode_value, split_expiry,
};
use crate::record::Events;

#[derive(Clone, Debug, PartialEq)]
pub struct TableLayout {
    pub id: TableId,
    /// The name of its step.
    pub step: Arc<str>,
    pub role: TableRole,
    pub channels: Channels,
    /// The index of the sink that writes its changelog, if it has one.
    pub changelog_sink: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableRole {
    /// It has a step's state.
    Holder,
    /// It has the state of the step that the partition's repartition topic belongs to.
    Receiver,
    /// It has only the clock of the events that `sink` writes to the step's repartition topic.
    Sender { sink: usize, partition_count: u32 },
}

/// What the entries on disk correspond to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Checkpoint {
    /// For each table, the ID of its changelog and the offset to continue at. `written_at` is by the wall clock.
    Changelogs { offsets: Vec<(Option<Uuid>, i64)>, written_at: i64 },
    /// The line of a file to continue at. The offsets file is written afterwards, so it may still have `stored_line`.
    File { line: i64, stored_line: i64 },
}

#[derive(Clone)]
pub struct Savepoint {
    position: u64,
    metadata: Vec<TableMetadata>,
}

struct Version {
    number: u64,
    savepoint: Savepoint,
    /// For each table that has changed, its index and the end offset of the changes in its changelog.
    end_offsets: Vec<(usize, Arc<AtomicI64>)>,
}

pub struct KeyedState {
    store: Store,
    layouts: Vec<TableLayout>,
    metadata: Vec<TableMetadata>,
    /// The first one is committed.
    versions: VecDeque<Version>,
    /// For the committed version. `None` if the disk does not outlive the process.
    pub checkpoint: Option<Checkpoint>,
    partition_index: u32,
}

impl Checkpoint {
    fn build_key() -> Vec<u8> {
        TableId::LOCAL.build_prefix(EntryType::Metadata)
    }

    /// `None` if there is none, or if it has another format.
    pub fn read(store: &Store) -> Result<Option<Checkpoint>, StateError> {
        let mut value = Vec::new();
        Ok(store.read_value(&Checkpoint::build_key(), &mut value)?.then(|| decode_value(&value).ok()).flatten())
    }

    /// Flushes the changes of `store` before `position`, to which `checkpoint` must correspond.
    pub fn flush_store(checkpoint: Option<&Checkpoint>, store: &mut Store, position: u64) -> Result<(), StateError> {
        let mut value = Vec::new();
        checkpoint.iter().for_each(|checkpoint| encode_value(checkpoint, &mut value));
        store.flush_changes(position, (&Checkpoint::build_key(), &value))
    }
}

impl TableMetadata {
    /// `None` if the table has never changed.
    pub fn read(store: &Store, id: TableId) -> Result<Option<TableMetadata>, StateError> {
        let mut value = Vec::new();
        let exists = store.read_value(&id.build_prefix(EntryType::Metadata), &mut value)?;
        exists.then(|| decode_value(split_expiry(&value).unwrap_or_default().1)).transpose()
    }

    fn new(channels: Channels) -> TableMetadata {
        let (entry_count, byte_count, set_count, closed_sets, late_count) = Default::default();
        let (clock, position, swept_at) = (Clock::new(channels), 0, i64::MIN);
        TableMetadata { clock, position, entry_count, byte_count, set_count, closed_sets, swept_at, late_count }
    }
}

impl KeyedState {
    /// The contents of `store` become the committed version 0.
    pub fn new(store: Store, layouts: Vec<TableLayout>, partition_index: u32) -> Result<KeyedState, StateError> {
        let read_metadata = |layout: &TableLayout| {
            Ok(TableMetadata::read(&store, layout.id)?.unwrap_or_else(|| TableMetadata::new(layout.channels)))
        };
        let metadata = layouts.iter().map(read_metadata).collect::<Result<Vec<_>, StateError>>()?;
        let savepoint = Savepoint { position: store.get_position(), metadata: metadata.clone() };
        let versions = [Version { number: 0, savepoint, end_offsets: Vec::new() }].into();
        Ok(KeyedState { store, layouts, metadata, versions, checkpoint: None, partition_index })
    }

    /// In the order of their steps.
    pub fn get_layouts(&self) -> &[TableLayout] {
        &self.layouts
    }

    pub fn find_table(&self, step: &str) -> Option<usize> {
        self.layouts.iter().position(|layout| *layout.step == *step)
    }

    #[inline]
    pub fn get_table(&mut self, index: usize) -> Table<'_> {
        Table {
            layout: &self.layouts[index],
            metadata: &mut self.metadata[index],
            store: &mut self.store,
            partition_index: self.partition_index,
        }
    }

    pub fn get_store(&self) -> &Store {
        &self.store
    }

    pub fn create_savepoint(&self) -> Savepoint {
        Savepoint { position: self.store.get_position(), metadata: self.metadata.clone() }
    }

    pub fn count_bytes_since(&self, savepoint: &Savepoint) -> usize {
        (self.store.get_position() - savepoint.position) as usize
    }

    pub fn roll_back(&mut self, savepoint: &Savepoint) {
        self.store.roll_back(savepoint.position);
        self.metadata.clone_from(&savepoint.metadata);
    }

    /// Undoes every change after the version `number`.
    pub fn roll_back_to_version(&mut self, number: u64) {
        self.versions.truncate(self.versions.partition_point(|version| version.number <= number).max(1));
        self.roll_back(&self.versions[self.versions.len() - 1].savepoint.clone());
    }

    /// Makes the changes since the last version the version `number`, and appends them to the changelogs in `events`.
    /// They belong to the record at index `record`, and `position` is the input's position after it.
    pub fn create_version(&mut self, number: u64, position: i64, record: usize, events: &mut [Events]) {
        let last = self.versions.back_mut().expect("there is a committed version");
        let (start, mut end_offsets) = (last.savepoint.position, Vec::new());
        let mut has_changed: Vec<_> =
            self.metadata.iter().zip(&last.savepoint.metadata).map(|(new, old)| new != old).collect();
        // Without a timestamp, the producer would read the clock for each event.
        let now = jiff::Timestamp::now().as_millisecond();
        let mut append_change = |store_key: super::StoreKey, value: Option<&[u8]>| {
            let index = self.layouts.iter().position(|layout| store_key.is_in_table(layout.id))?;
            if let Some(events) = self.layouts[index].changelog_sink.map(|sink| &mut events[sink]) {
                events.messages.push(Some(store_key.get_changelog_key()), value, Some(now));
                events.records.push(record as u32);
                if events.end_offset.is_none() {
                    events.partition = self.partition_index as i32;
                    end_offsets.push((index, events.end_offset.insert(Arc::default()).clone()));
                }
            }
            Some(index)
        };
        for (key, value) in self.store.iter_changes(start..self.store.get_position()) {
            append_change(key, value).into_iter().for_each(|index| has_changed[index] = true);
        }
        for (index, metadata) in self.metadata.iter_mut().enumerate().filter(|(index, _)| has_changed[*index]) {
            let (key, mut value) =
                (self.layouts[index].id.build_prefix(EntryType::Metadata), NO_EXPIRY.to_le_bytes().to_vec());
            metadata.position = position;
            encode_value(metadata, &mut value);
            self.store.write_value(&key, Some(&value), false);
            append_change(super::StoreKey(&key), Some(&value));
        }
        let savepoint = Savepoint { position: self.store.get_position(), metadata: self.metadata.clone() };
        match savepoint.position == start {
            true => last.savepoint = savepoint,
            false => self.versions.push_back(Version { number, savepoint, end_offsets }),
        }
    }

    /// Records that the versions up to `number` are durable, and are never rolled back.
    pub fn commit_version(&mut self, number: u64) {
        while self.versions.get(1).is_some_and(|version| version.number <= number) {
            self.versions.pop_front();
            if let Some(Checkpoint::Changelogs { offsets, .. }) = &mut self.checkpoint {
                for (index, end_offset) in &self.versions[0].end_offsets {
                    offsets[*index].1 = offsets[*index].1.max(end_offset.load(Ordering::Relaxed));
                }
            }
        }
    }

    /// For a state without jobs: makes every change final, and keeps the memory bounded.
    pub fn settle_changes(&mut self) -> Result<(), StateError> {
        const MAX_MEMORY_BYTES: usize = 64 << 20;
        self.versions[0].savepoint = self.create_savepoint();
        if self.needs_flush(MAX_MEMORY_BYTES) { self.flush_committed() } else { Ok(()) }
    }

    /// Whether a flush would free a useful part of the memory, which exceeds `max_bytes`.
    pub fn needs_flush(&self, max_bytes: usize) -> bool {
        let committed_bytes = self.store.count_unflushed_bytes(self.versions[0].savepoint.position);
        self.store.count_memory_bytes() > max_bytes && committed_bytes > max_bytes / 8
    }

    /// Moves the committed changes to the disk.
    pub fn flush_committed(&mut self) -> Result<(), StateError> {
        if let Some(Checkpoint::Changelogs { written_at, .. }) = &mut self.checkpoint {
            *written_at = jiff::Timestamp::now().as_millisecond();
        }
        Checkpoint::flush_store(self.checkpoint.as_ref(), &mut self.store, self.versions[0].savepoint.position)
    }
}
