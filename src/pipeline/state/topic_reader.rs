//! Reads the internal topics for a tool, without joining the group. Every function blocks on requests.

use std::ops::Range;
use std::sync::Arc;

use anyhow::ensure;

use super::restore::check_position;
use super::{ChangelogReader, Definition, InternalTopics, PlannedTable};
use crate::kafka::{GroupMember, OffsetSpec};
use crate::pipeline::Spec;
use crate::record::{Checkpoints, Message, Partition};
use crate::source::KafkaConfig;
use crate::state::{EntryType, TableMetadata, decode_value, split_expiry};

/// How many offsets at the end of a changelog are searched first for its metadata, which ends each job's changes.
const FIRST_TAIL_LENGTH: i64 = 64;

pub(super) struct TopicReader<'a> {
    pub topics: InternalTopics<'a>,
    reader: ChangelogReader,
    start: OffsetSpec,
}

impl<'a> TopicReader<'a> {
    pub fn connect(spec: &'a Spec, source: &KafkaConfig) -> anyhow::Result<TopicReader<'a>> {
        let topics = InternalTopics::connect(spec, source)?;
        // Partitions are read one after another, and each waits for the last fetch of the previous one.
        let reader = ChangelogReader::start(&source.properties.clone().with("fetch.wait.max.ms", 5))?;
        Ok(TopicReader { topics, reader, start: source.start })
    }

    /// The tables of `step`: that of its sender if it has one, and then that of its state.
    pub fn list_tables(&self, step: &str) -> Vec<&PlannedTable> {
        self.topics.layout.tables.iter().filter(|table| *table.step == *step).collect()
    }

    /// `None` if `topic` does not exist.
    pub fn fetch_partition_count(&self, topic: &str) -> anyhow::Result<Option<usize>> {
        Ok(self.topics.admin_client.fetch_partition_counts(Some(topic))?.get(topic).map(|&count| count as usize))
    }

    /// The offsets that each partition of `topic` has, in order. Their count may differ from the source's.
    pub fn list_ranges(&self, topic: &str) -> anyhow::Result<Vec<(Partition, Range<i64>)>> {
        let indexes = 0..self.fetch_partition_count(topic)?.unwrap_or(0) as i32;
        let partitions: Vec<_> = indexes.map(|index| Partition { topic: topic.into(), index }).collect();
        let starts = self.topics.admin_client.list_offsets(&partitions, OffsetSpec::Earliest)?;
        let ends = self.topics.admin_client.list_offsets(&partitions, OffsetSpec::Latest)?;
        Ok(partitions.iter().map(|partition| (partition.clone(), starts[partition]..ends[partition])).collect())
    }

    /// Calls `visit` with the committed records in `offsets` until it returns `Some`. It may read past their end.
    pub fn find_in_records<T>(
        &self,
        partition: &Partition,
        offsets: Range<i64>,
        mut visit: impl FnMut(Message) -> anyhow::Result<Option<T>>,
    ) -> anyhow::Result<Option<T>> {
        let mut found = None;
        let result = self.reader.read_partition(partition, &offsets.start.into(), offsets.end, |batch, _| {
            for index in 0..batch.len() {
                found = visit(batch.messages.get(index))?;
                // Only an error ends the read.
                ensure!(found.is_none(), "the search has finished");
            }
            Ok(())
        });
        if found.is_some() { Ok(found) } else { result.map(|()| None) }
    }

    /// Every partition starts with the same definition. `None` if `topic` is missing or empty.
    pub fn read_definition(&self, topic: &str) -> anyhow::Result<Option<Definition>> {
        let Some((partition, offsets)) = self.list_ranges(topic)?.into_iter().next() else { return Ok(None) };
        self.find_in_records(&partition, offsets, |message| {
            let value = message.value().filter(|_| message.key() == Some(&Definition::KEY[..]));
            Ok(value.and_then(Definition::decode_value))
        })
    }

    /// The last metadata in `offsets`, searched from the end. `None` if the table has never changed.
    pub fn read_metadata(&self, partition: &Partition, offsets: Range<i64>) -> anyhow::Result<Option<TableMetadata>> {
        let mut tail_length = FIRST_TAIL_LENGTH;
        loop {
            let (start, mut value) = (offsets.start.max(offsets.end - tail_length), None);
            self.find_in_records::<()>(partition, start..offsets.end, |message| {
                if message.key() == Some(&[EntryType::Metadata as u8][..]) {
                    value = message.value().map(<[u8]>::to_vec);
                }
                Ok(None)
            })?;
            match value {
                Some(value) => return Ok(Some(decode_value(split_expiry(&value).unwrap_or_default().1)?)),
                None if start == offsets.start => return Ok(None),
                None => tail_length = tail_length.saturating_mul(FIRST_TAIL_LENGTH),
            }
        }
    }

    /// The metadata of each partition of `table`.
    pub fn list_metadata(&self, table: &PlannedTable) -> anyhow::Result<Vec<Option<TableMetadata>>> {
        let ranges = self.list_ranges(&self.topics.layout.get_changelog_topic(table))?;
        ranges.into_iter().map(|(partition, offsets)| self.read_metadata(&partition, offsets)).collect()
    }

    /// It does not subscribe, so the group does not rebalance.
    pub fn create_group_client(&self) -> anyhow::Result<GroupMember> {
        GroupMember::new(&self.topics.properties, Arc::new(|| ()))
    }

    pub fn fetch_committed_offsets(&self, partitions: &[Partition]) -> anyhow::Result<Checkpoints> {
        self.create_group_client()?.fetch_committed_offsets(partitions)
    }

    /// The error of a restore, if the input of `table` would start before a record that the table has counted.
    pub fn find_rewind_error(&self, table: &PlannedTable) -> anyhow::Result<Option<anyhow::Error>> {
        let layout = &self.topics.layout;
        let inputs = match table.segment.checked_sub(1) {
            None => layout.source_partitions.clone(),
            Some(index) => self.topics.list_partitions(&layout.list_repartition_topics()[index]),
        };
        // In this order, so that the offsets of a running pipeline are at least as recent as its metadata.
        let (all_metadata, committed) = (self.list_metadata(table)?, self.fetch_committed_offsets(&inputs)?);
        if committed.is_empty() && self.start != OffsetSpec::Earliest {
            return Ok(None);
        }
        Ok(inputs.iter().zip(all_metadata).find_map(|(input, metadata)| {
            let position = committed.get(input).map_or(0, |checkpoint| checkpoint.offset);
            check_position(metadata.as_ref(), position, &table.step, &self.topics.spec.file).err()
        }))
    }
}
