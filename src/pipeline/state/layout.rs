//! Where each stateful step runs, and which internal topics it has.
//!
//! A repartition divides the steps into segments. Segment 0 reads the source, and each later one a repartition topic.

use std::sync::Arc;

use super::Definition;
use crate::config::ConfigError;
use crate::process::{PlanConfig, StatefulKind};
use crate::record::{Field, Partition};
use crate::state::{Channels, TableId, TableLayout, TableRole};

/// A table that every partition of one segment has.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedTable {
    pub step: Arc<str>,
    pub segment: usize,
    /// It has only the watermarks of what the segment writes to the step's repartition topic.
    pub is_sender: bool,
    pub definition: Definition,
}

/// The layout of a pipeline with a Kafka source. Every internal topic has one partition for each of `source_partitions`.
#[derive(Clone)]
pub struct StateLayout {
    pub group: String,
    /// In ascending order.
    pub source_partitions: Vec<Partition>,
    pub tables: Vec<PlannedTable>,
}

/// `topic_count` is that of the source. It is 0 for a file, which is one partition.
pub fn plan_tables(config: &PlanConfig, topic_count: usize) -> Vec<PlannedTable> {
    let record_key = vec![Field::Key(Vec::new())];
    // Events with equal values of these paths are in one partition.
    let mut partitioned_by = (topic_count == 1).then(|| record_key.clone());
    let (mut tables, mut segment, mut input) = (Vec::new(), 0, "the source".to_owned());
    for step in &config.steps {
        if let Some(step) = step.as_stateful() {
            let mut key = step.key.clone();
            // The paths of a running plan are bound to its extractor.
            key.iter_mut().for_each(|field| {
                if let Field::Value(_, node) = field {
                    *node = 0
                }
            });
            let is_partitioned =
                partitioned_by.as_ref().is_some_and(|paths| paths.iter().all(|path| key.contains(path)));
            let mut add_table = |segment, is_sender, input: &str| {
                let definition = Definition::new(step.describe_settings()).with("partitioning", input);
                tables.push(PlannedTable { step: step.name.clone(), segment, is_sender, definition });
            };
            let is_repartitioned = topic_count > 0 && step.repartition.unwrap_or(!is_partitioned);
            if is_repartitioned {
                add_table(segment, true, &input);
                (segment, input) = (segment + 1, format!("{} at step {}", step.key_names.join(", "), step.name));
            }
            add_table(segment, false, &input);
            partitioned_by = match step.kind {
                StatefulKind::Dedupe if is_partitioned && !is_repartitioned => partitioned_by,
                StatefulKind::Dedupe => Some(key),
                StatefulKind::Window(_) => Some(record_key.clone()),
                StatefulKind::Process(_) => None,
            };
        } else if step.can_modify_records() {
            // Only a module can change the record's key.
            let is_within_key = |paths: &Vec<Field>| paths.iter().all(|path| matches!(path, Field::Key(_)));
            partitioned_by = partitioned_by.filter(|paths| step.get_module_config().is_none() && is_within_key(paths));
        }
    }
    tables
}

/// The error for a `dedupe` step whose repartition the user has not chosen, if a keyed sink would get its events. The updates
/// of one record key would reach that sink from different partitions, so an older one could win.
pub fn describe_reordering(config: &PlanConfig, topic_count: usize, sink: &str) -> Option<ConfigError> {
    let tables = plan_tables(config, topic_count);
    let steps: Vec<_> = config.iter_stateful_steps().map(|(_, step)| step).collect();
    let mut last_steps = steps.iter().rev().take_while(|step| matches!(step.kind, StatefulKind::Dedupe));
    let step = last_steps.find(|step| {
        step.repartition.is_none()
            && !matches!(step.key[..], [Field::Key(_)])
            && tables.iter().any(|table| table.is_sender && table.step == step.name)
    })?;
    Some(ConfigError {
        location: step.location.clone(),
        message: format!("the repartition of step {} would reorder the updates of one key in {sink}", step.name),
        help: Some(
            "set `repartition = false` if duplicates have the same record key, or `true` if the order does not matter"
                .into(),
        ),
    })
}

impl StateLayout {
    pub fn new(config: &PlanConfig, group: &str, source_partitions: Vec<Partition>) -> StateLayout {
        let topics = source_partitions.chunk_by(|a, b| a.topic == b.topic);
        let counts: Vec<_> = topics.map(|topic| format!("{} of {}", topic.len(), topic[0].topic)).collect();
        let tables = plan_tables(config, counts.len()).into_iter().map(|table| {
            let definition = table.definition.with("partitions", counts.join(", ")).with("group.id", group);
            PlannedTable { definition, ..table }
        });
        StateLayout { group: group.to_owned(), tables: tables.collect(), source_partitions }
    }

    pub fn get_changelog_topic(&self, table: &PlannedTable) -> String {
        format!("{}-{}-{}", self.group, table.step, if table.is_sender { "watermarks" } else { "changelog" })
    }

    pub fn get_repartition_topic(&self, step: &str) -> String {
        format!("{}-{step}-repartition", self.group)
    }

    /// The input of each segment from 1 on.
    pub fn list_repartition_topics(&self) -> Vec<String> {
        self.tables
            .iter()
            .filter(|table| table.is_sender)
            .map(|table| self.get_repartition_topic(&table.step))
            .collect()
    }

    /// The segment that reads `partition`, and the partition of its changelogs. `None` if the source has grown.
    pub fn locate_partition(&self, partition: &Partition) -> Option<(usize, usize)> {
        match self.list_repartition_topics().iter().position(|topic| **topic == *partition.topic) {
            Some(index) => Some((index + 1, partition.index as usize)).filter(|it| it.1 < self.source_partitions.len()),
            None => Some((0, self.source_partitions.binary_search(partition).ok()?)),
        }
    }

    /// The tables of `segment`. The sinks from `first_sink` on write the changelogs, and then the repartition topics.
    pub(super) fn build_tables(&self, segment: usize, first_sink: usize) -> Vec<(&PlannedTable, TableLayout)> {
        let partition_count = self.source_partitions.len();
        let tables = self.tables.iter().enumerate().filter(|(_, table)| table.segment == segment).enumerate();
        let build_table = |(index_in_segment, (index, table)): (usize, (usize, &PlannedTable))| TableLayout {
            id: TableId::new(&table.step),
            step: table.step.clone(),
            role: match table.is_sender {
                true => TableRole::Sender {
                    sink: first_sink + self.tables.len() + segment,
                    partition_count: partition_count as u32,
                },
                false if segment > 0 && index_in_segment == 0 => TableRole::Receiver,
                false => TableRole::Holder,
            },
            channels: Channels::Fixed(if segment == 0 { 1 } else { partition_count }),
            changelog_sink: Some(first_sink + index),
        };
        tables.map(|entry| (entry.1.1, build_table(entry))).collect()
    }
}
