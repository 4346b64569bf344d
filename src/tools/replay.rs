//! Prepares a replay: finds the dead letters that need state, or that a later record has superseded in a keyed sink.
//!
//! A sink's key may come from a module, the mapping or a column, so both the dead letters and the source records after
//! them are processed, and the keys of their events compared.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};

use super::incidents::ReplaySelection;
use super::sample::read_without_commit;
use crate::kafka::AdminClient;
use crate::observe::format_count;
use crate::pipeline::Spec;
use crate::process::{Plan, Processor, RowId, Supersession};
use crate::record::resume::{EntryKind, Resume};
use crate::record::{Batch, Offsets, Output, Partition};
use crate::sink::SinkConfig;
use crate::source::{FileConfig, KafkaConfig, OffsetStore, SourceConfig, Subscription};

/// A dead letter that writes to a keyed sink.
struct Candidate {
    rows: Vec<RowId>,
    /// Hash of the record's key and value.
    hash: u64,
    /// Whether the source still retains this record, and therefore every record after it.
    is_in_source: bool,
}

struct SupersessionChecker {
    processor: Processor,
    sinks: Vec<SinkConfig>,
    supersession: Supersession,
    /// The first failure to fetch a primary key.
    primary_key_error: Option<anyhow::Error>,
    candidates: BTreeMap<(Partition, i64), Candidate>,
    hasher: RandomState,
}

/// Counts the dead letters that `replay` will reject because they need state: all but the results of a last window
/// step. Fails if there are no others. `None` for a pipeline without stateful steps.
pub fn count_unreplayable(replay: &Spec) -> anyhow::Result<Option<u64>> {
    let Some((_, last_step)) = replay.plan_config.iter_stateful_steps().last() else { return Ok(None) };
    let is_replayable = |resume: Resume| resume.kind == EntryKind::WindowResult && *resume.step == *last_step.name;
    let mut unreplayable_count = 0;
    let total_count = read_without_commit(&replay.source, usize::MAX, |batch| {
        let headers = (0..batch.len()).map(|index| Resume::parse_header(batch.messages.get(index)));
        unreplayable_count += headers.map(|resume| u64::from(!resume.is_some_and(is_replayable))).sum::<u64>();
        Ok(())
    })? as u64;
    if unreplayable_count > 0 {
        let summary = format!(
            "{} of {} dead letters cannot be replayed: a replay has no state, so it delivers only the results \
             of a window that is the last stateful step",
            format_count(unreplayable_count),
            format_count(total_count)
        );
        let help = "write the records to the source again. If one failed in a sink, the state has already counted it";
        ensure!(unreplayable_count < total_count, "{summary}\n  nothing was replayed\n  help: {help}");
        tracing::warn!("{summary}\n  they count as poison, and are dead-lettered again\n  help: {help}");
    }
    Ok(Some(unreplayable_count))
}

/// Makes `replay` withhold superseded dead letters from its keyed sinks, and returns how many there are. `source` is
/// the pipeline's own. Unless `force` is set, it fails if some dead letter cannot be checked.
pub fn exclude_superseded(
    replay: &mut Spec,
    source: &SourceConfig,
    selection: Option<&ReplaySelection>,
    force: bool,
) -> anyhow::Result<u64> {
    let supersession = Supersession { keyed_sinks: find_keyed_sinks(replay, force)?, ..Supersession::default() };
    if supersession.keyed_sinks.is_empty() {
        return Ok(0);
    }
    let _tables = replay.load_tables()?;
    let processor = Processor::new(Arc::new(Plan::new(replay.plan_config.clone(), None)?.into_dry_run()))?;
    let mut checker = SupersessionChecker {
        processor,
        sinks: replay.sinks.clone(),
        supersession,
        primary_key_error: None,
        candidates: BTreeMap::new(),
        hasher: RandomState::new(),
    };
    match selection {
        Some(selection) => selection.read_selected(|dead_letter| checker.add_dead_letters(&dead_letter.record))?,
        None => _ = read_without_commit(&replay.source, usize::MAX, |batch| checker.add_dead_letters(batch))?,
    }
    if let Some(error) = checker.primary_key_error.take().filter(|_| !force) {
        return Err(error.context("cannot determine the primary key of a sink's table; --force replays anyway"));
    }
    if replay.plan_config.is_stateful() {
        // A window result has no source record, and the results after it cannot be computed without the state.
        ensure!(
            force || checker.candidates.is_empty(),
            "cannot determine whether later window results have superseded the dead-lettered ones in a keyed sink\n  \
             nothing was replayed\n  help: --force replays them anyway, which is safe if the sink's key \
             includes the window"
        );
        return Ok(0);
    }
    let scanned = checker.scan_source(source);

    let latest_offsets = &checker.supersession.latest_offsets;
    let superseded_rows =
        |offset: i64, candidate: &Candidate| candidate.rows.iter().filter(|row| latest_offsets[row] > offset).count();
    let candidates = || checker.candidates.iter();
    let mut unknown = candidates().filter(|((_, offset), candidate)| {
        !candidate.is_in_source && superseded_rows(*offset, candidate) < candidate.rows.len()
    });
    let cause =
        scanned.as_ref().err().map_or("the source no longer retains the record".into(), |error| format!("{error:#}"));
    let first_unknown = unknown.next().or(candidates().next().filter(|_| scanned.is_err()));
    if let Some(((partition, offset), _)) = first_unknown.filter(|_| !force) {
        bail!(
            "cannot determine whether a later record has superseded the dead letter of {partition} at offset {offset}: {cause}\n  \
             nothing was replayed\n  help: --force replays it anyway, which may overwrite newer data in a keyed sink"
        );
    }
    let superseded_count =
        candidates().filter(|((_, offset), candidate)| superseded_rows(*offset, candidate) > 0).count();
    replay.plan_config.supersession = Some(Arc::new(checker.supersession));
    Ok(superseded_count as u64)
}

/// The sinks in which an event overwrites an older one, each with its compacted topics. With `force`, a topic
/// whose config cannot be read counts as not compacted.
pub(super) fn find_keyed_sinks(spec: &Spec, force: bool) -> anyhow::Result<HashMap<String, Vec<String>>> {
    let mut keyed_sinks = HashMap::new();
    for (output_config, sink) in spec.plan_config.outputs.iter().zip(&spec.sinks) {
        let compacted_topics = match sink {
            SinkConfig::Kafka(config) => {
                let admin_client = AdminClient::new(&config.properties)?;
                let mut topics: Vec<_> =
                    admin_client.fetch_partition_counts(config.topic.as_deref())?.into_keys().collect();
                topics.retain(|topic| output_config.topic.as_ref().is_none_or(|template| template.can_render(topic)));
                match admin_client.find_compacted_topics(&topics) {
                    Err(_) if force => Vec::new(),
                    result => result
                        .context("cannot determine whether a sink's topic is compacted; --force replays anyway")?,
                }
            }
            _ => Vec::new(),
        };
        if !compacted_topics.is_empty() || output_config.has_row_key() {
            keyed_sinks.insert(output_config.name.clone(), compacted_topics);
        }
    }
    Ok(keyed_sinks)
}

impl SupersessionChecker {
    /// The rows that `batch` writes, each with the index of its record. Only for dead letters are primary keys fetched.
    fn find_rows(&mut self, batch: &Batch, is_dead_letters: bool) -> anyhow::Result<Vec<(usize, RowId)>> {
        let (plan, mut rows) = (self.processor.plan().clone(), Vec::new());
        self.processor.process_batch(batch, &mut Output::default(), |output| {
            for ((output_config, sink), events) in plan.config.outputs.iter().zip(&self.sinks).zip(&output.events) {
                if let SinkConfig::Postgres(config) = sink
                    && is_dead_letters
                    && output_config.uses_primary_key
                {
                    for table in (0..events.len()).map(|index| events.get_topic(index)) {
                        let id = (output_config.name.clone(), table.map(str::to_owned));
                        self.supersession.primary_keys.entry(id).or_insert_with(|| {
                            let columns = config.fetch_key_columns(table);
                            columns.map_err(|error| _ = self.primary_key_error.get_or_insert(error)).ok()
                        });
                    }
                }
                let identify = |index| {
                    Some((
                        events.records[index] as usize,
                        self.supersession.identify_row(output_config, batch, events, index)?,
                    ))
                };
                rows.extend((0..events.len()).filter_map(identify));
            }
        })?;
        Ok(rows)
    }

    fn hash_record(&self, batch: &Batch, record: usize) -> u64 {
        let message = batch.messages.get(record);
        self.hasher.hash_one((message.key(), message.value()))
    }

    fn add_dead_letters(&mut self, batch: &Batch) -> anyhow::Result<()> {
        for (record, row) in self.find_rows(batch, true)? {
            let (coordinates, hash) = (get_coordinates(batch, record), self.hash_record(batch, record));
            self.supersession.latest_offsets.insert(row.clone(), i64::MIN);
            let candidate = Candidate { rows: Vec::new(), hash, is_in_source: false };
            self.candidates.entry(coordinates).or_insert(candidate).rows.push(row);
        }
        Ok(())
    }

    /// Reads each partition from its first dead letter to its end.
    fn scan_source(&mut self, source: &SourceConfig) -> anyhow::Result<()> {
        let mut starts = Offsets::new();
        for (partition, offset) in self.candidates.keys() {
            starts.entry(partition.clone()).or_insert(*offset);
        }
        let source = match source {
            _ if starts.is_empty() => return Ok(()),
            SourceConfig::Kafka(config) => {
                let partition_counts = AdminClient::new(&config.properties)?.fetch_partition_counts(None)?;
                starts.retain(|partition, _| {
                    partition_counts.get(&*partition.topic).is_some_and(|&count| partition.index < count)
                });
                let subscription = Subscription::Assign(starts.clone());
                SourceConfig::Kafka(KafkaConfig { subscription, offset_store: OffsetStore::Discard, ..config.clone() })
            }
            SourceConfig::File(config) if config.path.as_ref().is_some_and(|path| path.is_file()) => {
                SourceConfig::File(FileConfig { offsets_file: None, ..config.clone() })
            }
            _ => bail!("the source cannot be read again"),
        };
        if !starts.is_empty() {
            read_without_commit(&source, usize::MAX, |batch| self.add_source_records(batch))?;
        }
        Ok(())
    }

    fn add_source_records(&mut self, batch: &Batch) -> anyhow::Result<()> {
        for (record, row) in self.find_rows(batch, false)? {
            let (coordinates, hash) = (get_coordinates(batch, record), self.hash_record(batch, record));
            if let Some(latest) = self.supersession.latest_offsets.get_mut(&row) {
                *latest = coordinates.1.max(*latest);
            }
            if let Some(candidate) = self.candidates.get_mut(&coordinates) {
                candidate.is_in_source |= candidate.hash == hash;
            }
        }
        Ok(())
    }
}

fn get_coordinates(batch: &Batch, record: usize) -> (Partition, i64) {
    (Partition { topic: batch.topic.clone(), index: batch.partition }, batch.positions[record].offset)
}
