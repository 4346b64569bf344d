//! Loads the state of a newly assigned partition: from its disk and changelogs, or from the disk beside an offsets file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{bail, ensure};

use super::topics::TOMBSTONE_RETENTION;
use super::{ChangelogReader, Definition, PlannedTable, StateHandle, StateLayout};
use crate::kafka::{AdminClient, OffsetSpec, Properties, UNKNOWN_OFFSET};
use crate::record::{self, Partition};
use crate::state::{Checkpoint, Disk, KeyedState, StateDirectory, Store, TableId, TableLayout, TableMetadata};

pub const FILE_STORE_NAME: &str = "state";

pub fn find_file_state_directory(offsets_file: &Path) -> PathBuf {
    offsets_file.with_added_extension("state")
}

pub struct KafkaRestorer {
    pub layout: StateLayout,
    pub admin_client: AdminClient,
    pub properties: Properties,
    pub directory: Arc<StateDirectory>,
    pub first_sink: usize,
    /// The pipeline's, for messages.
    pub file: PathBuf,
}

impl KafkaRestorer {
    /// The group has returned `position`, so every transaction of a previous owner has either finished or will abort.
    pub fn restore_state(
        &self,
        handle: &StateHandle,
        partition: &Partition,
        position: i64,
    ) -> anyhow::Result<KeyedState> {
        let Some((segment, index)) = self.layout.locate_partition(partition) else {
            let help = Definition::format_reset_help(&self.layout.tables[0].step, &self.file);
            bail!("{partition} is new, so the keys have moved and their state has not{help}");
        };
        let tables = self.layout.build_tables(segment, self.first_sink);
        let changelogs = tables
            .iter()
            .map(|(table, _)| Partition { topic: self.layout.get_changelog_topic(table).into(), index: index as i32 });
        let (changelogs, reader): (Vec<_>, _) = (changelogs.collect(), ChangelogReader::start(&self.properties)?);
        let end_offsets = self.admin_client.list_offsets(&changelogs, OffsetSpec::Latest)?;
        let ends = changelogs.iter().map(|changelog| Ok((reader.fetch_topic_id(changelog)?, end_offsets[changelog])));
        let ends = ends.collect::<anyhow::Result<Vec<_>>>()?;

        let mut store = Store::new(Disk::open(&self.directory, &format!("{segment}-{index}"))?);
        let written_at = jiff::Timestamp::now().as_millisecond();
        let mut offsets =
            match Checkpoint::read(&store)?.and_then(|checkpoint| validate_checkpoint(checkpoint, &ends, written_at)) {
                Some(offsets) => offsets,
                None => store.delete_entries().map(|()| ends.iter().map(|end| (end.0, UNKNOWN_OFFSET)).collect())?,
            };
        let mut key = Vec::new();
        for (table_index, (table, layout)) in tables.iter().enumerate() {
            let ((topic_id, offset), end) = (offsets[table_index], ends[table_index].1);
            let start = record::Checkpoint { topic_id, ..offset.into() };
            reader.read_partition(&changelogs[table_index], &start, end, |batch, next_offset| {
                for message in (0..batch.len()).map(|index| batch.messages.get(index)) {
                    let Some(changelog_key) = message.key().filter(|key| key.len() < 1 << 15) else { continue };
                    layout.id.write_key(changelog_key, &mut key);
                    store.write_value(&key, message.value(), false);
                }
                offsets[table_index].1 = next_offset;
                if store.count_memory_bytes() > handle.get_memory_limit() {
                    let (checkpoint, position) =
                        (Checkpoint::Changelogs { offsets: offsets.clone(), written_at }, store.get_position());
                    Checkpoint::flush_store(Some(&checkpoint), &mut store, position)?;
                }
                handle.report_restore(&table.step, batch.len(), end - next_offset.max(0))
            })?;
            check_table(&store, table, position, &self.file)?;
        }
        let mut state = KeyedState::new(store, tables.into_iter().map(|table| table.1).collect(), index as u32)?;
        state.checkpoint = Some(Checkpoint::Changelogs { offsets, written_at });
        Ok(state)
    }
}

type TopicOffsets = Vec<(Option<uuid::Uuid>, i64)>;

/// Returns the offsets to continue at, if the changelogs with `ends` have every change since `checkpoint`.
fn validate_checkpoint(checkpoint: Checkpoint, ends: &TopicOffsets, now: i64) -> Option<TopicOffsets> {
    let Checkpoint::Changelogs { offsets, written_at } = checkpoint else { return None };
    let is_recent = now - written_at < TOMBSTONE_RETENTION.as_millis() as i64 / 2;
    // A commit marker follows the last change.
    let is_valid = |(&(id, offset), &(end_id, end)): (&(Option<_>, i64), &(_, i64))| {
        id.is_some() && id == end_id && offset <= end && (is_recent || end <= offset + 1)
    };
    (offsets.len() == ends.len() && offsets.iter().zip(ends).all(is_valid)).then_some(offsets)
}

/// Fails unless the stored table fits the step, and has no record from `position` on.
fn check_table(store: &Store, table: &PlannedTable, position: i64, file: &Path) -> anyhow::Result<()> {
    let (id, step) = (TableId::new(&table.step), &table.step);
    table.definition.check_stored(Definition::read(store, id)?.as_ref(), step, file)?;
    check_position(TableMetadata::read(store, id)?.as_ref(), position, step, file)
}

pub fn check_position(metadata: Option<&TableMetadata>, position: i64, step: &str, file: &Path) -> anyhow::Result<()> {
    ensure!(
        metadata.is_none_or(|metadata| metadata.position <= position.max(0)),
        "the offsets have been reset or have expired, so step {step} would count records twice{}",
        Definition::format_reset_help(step, file)
    );
    Ok(())
}

/// `line` is where the source starts, which is before `offsets_file_line` if the last line has grown.
/// `is_stored` tells whether `store` outlives the process.
pub fn restore_file_state(
    mut store: Store,
    is_stored: bool,
    tables: Vec<(PlannedTable, TableLayout)>,
    (line, offsets_file_line): (i64, i64),
    file: &Path,
) -> anyhow::Result<KeyedState> {
    if line <= 1 {
        store.delete_entries()?;
        tables.iter().for_each(|(table, layout)| table.definition.write(&mut store, layout.id));
    }
    tables.iter().try_for_each(|(table, _)| check_table(&store, table, line.max(offsets_file_line), file))?;
    let mut state = KeyedState::new(store, tables.into_iter().map(|table| table.1).collect(), 0)?;
    state.checkpoint = is_stored.then_some(Checkpoint::File { line, stored_line: line });
    Ok(state)
}
