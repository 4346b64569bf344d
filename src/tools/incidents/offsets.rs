//! Shows and resets the stored offsets of a pipeline.

use std::io::{self, Write};

use serde::Serialize;

use super::{PartitionFilter, Position, open_offset_admin, write_table};
use crate::kafka::OffsetSpec;
use crate::observe::escape_control_chars;
use crate::pipeline::Spec;
use crate::source::SourceConfig;

#[derive(Serialize)]
pub struct OffsetsReport {
    store: String,
    /// The number of active members. `None` without a consumer group.
    members: Option<usize>,
    partitions: Vec<PartitionOffsets>,
    /// Whether the new offsets have been stored.
    executed: bool,
    /// The commands that must follow the reset, because the state includes records that will be read again.
    pub state_resets: Vec<String>,
}

#[derive(Serialize)]
struct PartitionOffsets {
    topic: String,
    partition: i32,
    start: i64,
    end: i64,
    committed: Option<i64>,
    lag: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    new: Option<i64>,
}

impl OffsetsReport {
    /// Reads the offsets, and resolves `reset` to new ones. Stores those only if `execute` is set.
    pub fn create(
        spec: &Spec,
        filter: &PartitionFilter,
        reset: Option<Position>,
        execute: bool,
    ) -> anyhow::Result<OffsetsReport> {
        let admin = open_offset_admin(spec, &spec.source)?;
        // In this order, a running pipeline's offsets are never past the ends.
        let (checkpoints, bounds) = (admin.read_checkpoints()?, filter.fetch_bounds(&*admin)?);
        let new_offsets = reset.map(|position| position.resolve_offsets(&*admin, &bounds)).transpose()?;
        let partitions = bounds.iter().map(|(partition, range)| {
            let committed = checkpoints.get(partition).map(|checkpoint| checkpoint.offset);
            PartitionOffsets {
                topic: partition.topic.to_string(),
                partition: partition.index,
                start: range.start,
                end: range.end,
                committed,
                lag: committed.map(|offset| (range.end - offset.max(range.start)).max(0)),
                new: new_offsets.as_ref().map(|offsets| offsets[partition]),
            }
        });
        let partitions: Vec<PartitionOffsets> = partitions.collect();

        let has_start = matches!(&spec.source, SourceConfig::Kafka(source) if source.start != OffsetSpec::Earliest);
        if reset.is_some() && has_start && checkpoints.is_empty() && filter.is_set() {
            tracing::warn!("once an offset is stored, other partitions begin at their first record, not at `start`");
        }
        let moves_backwards = partitions.iter().any(|entry| entry.new.is_some() && entry.new < entry.committed);
        let steps = spec.plan_config.iter_stateful_steps().filter(|_| moves_backwards && !spec.plan_config.is_replay);
        let state_resets =
            steps.map(|(_, step)| format!("wasmweir state {} {} --reset", spec.file.display(), step.name)).collect();

        let (store, members) = (admin.describe_store(), admin.count_members()?);
        let executed = match new_offsets.filter(|_| execute) {
            Some(offsets) => admin.write_offsets(&offsets).map(|()| true)?,
            None => false,
        };
        Ok(OffsetsReport { store, members, partitions, executed, state_resets })
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let members = self.members.map(|count| format!(", active members: {count}")).unwrap_or_default();
        writeln!(out, "{}{members}\n", escape_control_chars(&self.store))?;
        let mut headings = vec!["TOPIC", "PARTITION", "START", "END", "COMMITTED", "LAG"];
        headings.extend(self.partitions.iter().find_map(|entry| entry.new).map(|_| "NEW"));
        let format_row = |entry: &PartitionOffsets| -> Vec<String> {
            let numbers =
                [Some(i64::from(entry.partition)), Some(entry.start), Some(entry.end), entry.committed, entry.lag];
            let numbers = numbers.into_iter().chain(entry.new.map(Some));
            let cells = numbers.map(|number| number.map_or("-".to_owned(), |number| number.to_string()));
            std::iter::once(entry.topic.clone()).chain(cells).collect()
        };
        write_table(&headings, &self.partitions.iter().map(format_row).collect::<Vec<_>>(), out)
    }
}
