//! Reads the state that a pipeline has stored, without changing it.

use std::path::Path;

use anyhow::Context;

use super::topic_reader::TopicReader;
use super::{Definition, FILE_STORE_NAME, PlannedTable, find_file_state_directory, plan_tables};
use crate::pipeline::Spec;
use crate::process::{StateContext, StatefulStep};
use crate::source::{FileConfig, SourceConfig};
use crate::state::{Disk, EntryType, StateDirectory, Store, StoreKey, TableId, TableMetadata, split_expiry};

/// How many bytes are copied between two checks of the memory.
const SETTLE_INTERVAL_BYTES: usize = 1 << 20;
/// No step writes a longer key, and a store cannot hold every longer one.
const MAX_KEY_BYTES: usize = 1 << 15;

pub struct StoredState<'a> {
    spec: &'a Spec,
    /// One for each stateful step.
    tables: Vec<PlannedTable>,
    storage: Storage<'a>,
}

enum Storage<'a> {
    Topics(Box<TopicReader<'a>>),
    File(Box<Store>),
    Absent,
}

/// How a step's stored definition compares with its config.
pub enum DefinitionStatus {
    Missing,
    Unchanged,
    /// With the error of a run.
    Changed(anyhow::Error),
}

pub(super) fn open_file_store(directory: &Path) -> anyhow::Result<Store> {
    let open = || anyhow::Ok(Store::new(Disk::open(&StateDirectory::open_primary(directory)?, FILE_STORE_NAME)?));
    open().map_err(|error| match is_locked(&error) {
        true => error.context(format!("a running pipeline has locked the state in {}", directory.display())),
        false => error.context(format!("cannot open the state in {}", directory.display())),
    })
}

pub(super) fn is_locked(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref::<fjall::Error>(), Some(fjall::Error::Locked))
}

/// The start of all keys of the table of `step`.
pub(super) fn build_table_prefix(step: &str) -> Vec<u8> {
    let mut prefix = Vec::new();
    TableId::new(step).write_key(&[], &mut prefix);
    prefix
}

impl<'a> StoredState<'a> {
    pub fn open(spec: &'a Spec) -> anyhow::Result<StoredState<'a>> {
        let storage = match &spec.source {
            SourceConfig::Kafka(source) => Storage::Topics(Box::new(TopicReader::connect(spec, source)?)),
            // Without its offsets file, a run starts with an empty state.
            SourceConfig::File(FileConfig { offsets_file: Some(path), .. })
                if path.exists() && find_file_state_directory(path).exists() =>
            {
                Storage::File(Box::new(open_file_store(&find_file_state_directory(path))?))
            }
            _ => Storage::Absent,
        };
        let mut tables = match &storage {
            Storage::Topics(reader) => reader.topics.layout.tables.clone(),
            _ => plan_tables(&spec.plan_config, 0),
        };
        tables.retain(|table| !table.is_sender);
        Ok(StoredState { spec, tables, storage })
    }

    fn get_table(&self, step: &StatefulStep) -> &PlannedTable {
        self.tables.iter().find(|table| table.step == step.name).expect("the step belongs to the spec")
    }

    /// The topics that the config of `step` needs, whether or not they exist.
    pub fn list_topics(&self, step: &StatefulStep) -> Vec<String> {
        let Storage::Topics(reader) = &self.storage else { return Vec::new() };
        let (layout, tables) = (&reader.topics.layout, reader.list_tables(&step.name));
        let repartition = tables.iter().any(|table| table.is_sender).then(|| layout.get_repartition_topic(&step.name));
        tables.iter().rev().map(|table| layout.get_changelog_topic(table)).chain(repartition).collect()
    }

    pub fn compare_definition(&self, step: &StatefulStep) -> anyhow::Result<DefinitionStatus> {
        let table = self.get_table(step);
        let stored = match &self.storage {
            Storage::Topics(reader) => reader.read_definition(&reader.topics.layout.get_changelog_topic(table))?,
            Storage::File(store) => Definition::read(store, TableId::new(&step.name))?,
            Storage::Absent => None,
        };
        let Some(stored) = stored else { return Ok(DefinitionStatus::Missing) };
        let result = table.definition.check_stored(Some(&stored), &step.name, &self.spec.file);
        Ok(result.map_or_else(DefinitionStatus::Changed, |()| DefinitionStatus::Unchanged))
    }

    /// The metadata of each partition of `step` that has some.
    pub fn list_metadata(&self, step: &StatefulStep) -> anyhow::Result<Vec<TableMetadata>> {
        let metadata = match &self.storage {
            Storage::Topics(reader) => reader.list_metadata(self.get_table(step))?,
            Storage::File(store) => vec![TableMetadata::read(store, TableId::new(&step.name))?],
            Storage::Absent => Vec::new(),
        };
        Ok(metadata.into_iter().flatten().collect())
    }

    /// Calls `visit` with the partition index, the key and the value of each change of the entries of `step`, oldest
    /// first. The value is `None` for a deletion, and for an entry that has expired.
    pub fn visit_changes(
        &self,
        step: &StatefulStep,
        mut visit: impl FnMut(i32, StoreKey, Option<&[u8]>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (id, mut buffer) = (TableId::new(&step.name), Vec::new());
        let mut visit_change = |index: i32, metadata: Option<&TableMetadata>, key: StoreKey, value: Option<&[u8]>| {
            let watermark = metadata.map_or(i64::MIN, |metadata| metadata.clock.get_watermark());
            let is_live = |value: &&[u8]| split_expiry(value).is_some_and(|(expiry, _)| expiry > watermark);
            match key.has_type(EntryType::Definition) || key.has_type(EntryType::Metadata) {
                true => Ok(()),
                false => visit(index, key, value.filter(is_live)),
            }
        };
        match &self.storage {
            Storage::Topics(reader) => {
                let topic = reader.topics.layout.get_changelog_topic(self.get_table(step));
                for (partition, offsets) in reader.list_ranges(&topic)? {
                    let metadata = reader.read_metadata(&partition, offsets.clone())?;
                    reader.find_in_records::<()>(&partition, offsets, |message| {
                        if let Some(key) = message.key().filter(|key| key.len() < MAX_KEY_BYTES) {
                            id.write_key(key, &mut buffer);
                            visit_change(partition.index, metadata.as_ref(), StoreKey(&buffer), message.value())?;
                        }
                        Ok(None)
                    })?;
                }
            }
            Storage::File(store) => {
                let (metadata, prefix) = (TableMetadata::read(store, id)?, build_table_prefix(&step.name));
                for entry in store.iter_flushed(&prefix, &prefix) {
                    let (key, value) = entry?;
                    visit_change(0, metadata.as_ref(), StoreKey(&key), Some(&value[..]))?;
                }
            }
            Storage::Absent => {}
        }
        Ok(())
    }
}

/// Copies the stored entries of the selected steps, from all partitions, into the offline `state`. A step whose
/// definition has changed stays empty, with a warning.
pub fn load_stored_state(
    spec: &Spec,
    is_selected: impl Fn(&StatefulStep) -> bool,
    state: &mut StateContext,
) -> anyhow::Result<()> {
    let steps = spec.plan_config.iter_stateful_steps().map(|(_, step)| step);
    let steps: Vec<_> = steps.filter(|&step| is_selected(step)).collect();
    if steps.is_empty() {
        return Ok(());
    }
    let stored = StoredState::open(spec).context("cannot read the stored state")?;
    for step in steps {
        copy_entries(&stored, step, state).with_context(|| format!("cannot read the state of step {}", step.name))?;
    }
    Ok(state.keyed.settle_changes()?)
}

fn copy_entries(stored: &StoredState, step: &StatefulStep, state: &mut StateContext) -> anyhow::Result<()> {
    match stored.compare_definition(step)? {
        DefinitionStatus::Unchanged => {}
        DefinitionStatus::Missing => return Ok(()),
        DefinitionStatus::Changed(error) => {
            let message = error.to_string();
            tracing::warn!("{}; using an empty state", message.lines().next().unwrap_or_default());
            return Ok(());
        }
    }
    let (table_index, mut byte_count) = (state.keyed.find_table(&step.name).context("the plan has no such step")?, 0);
    stored.visit_changes(step, |_, key, value| {
        state.keyed.get_table(table_index).store.write_value(key.0, value, false);
        byte_count += key.0.len() + value.map_or(0, <[u8]>::len);
        if byte_count > SETTLE_INTERVAL_BYTES {
            byte_count = 0;
            state.keyed.settle_changes()?;
        }
        Ok(())
    })
}
