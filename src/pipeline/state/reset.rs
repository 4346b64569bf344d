//! Empties the state of one step. The source's offsets never change.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};

use super::stored::{build_table_prefix, is_locked, open_file_store};
use super::topic_reader::TopicReader;
use super::{PlannedTable, find_file_state_directory, plan_tables};
use crate::kafka::NewTopic;
use crate::pipeline::Spec;
use crate::process::StatefulStep;
use crate::record::resume::{EntryKind, Resume};
use crate::record::{Checkpoints, Offsets};
use crate::source::{FileConfig, SourceConfig, try_lock_offsets_file};
use crate::state::{Checkpoint, EntryType, Store, TableId};

/// How long the brokers may take to learn that a topic has been deleted or created, and the interval between checks.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const DELETIONS_PER_FLUSH: usize = 1 << 16;

/// `force` permits the loss of unconsumed records, and of a state that another group has stored under the same name.
pub fn reset_state(spec: &Spec, step: &StatefulStep, force: bool) -> anyhow::Result<()> {
    match &spec.source {
        SourceConfig::Kafka(source) => reset_topics(&TopicReader::connect(spec, source)?, &step.name, force, false),
        SourceConfig::File(FileConfig { offsets_file: Some(path), .. }) => reset_file_state(spec, &step.name, path),
        _ => bail!("the source has no `offsets_file`, so each run already starts with an empty state"),
    }
}

/// `is_upstream_rewound` is set if an earlier step will write its records again.
fn reset_topics(reader: &TopicReader, step: &str, force: bool, is_upstream_rewound: bool) -> anyhow::Result<()> {
    let (topics, tables) = (&reader.topics, reader.list_tables(step));
    let (layout, group) = (&topics.layout, &topics.layout.group);
    ensure!(
        topics.admin_client.count_group_members(group)? == 0,
        "group {group} has members, which use the state of step {step}\n  \
         help: stop every replica; a static or crashed member leaves after `session.timeout.ms`"
    );
    let (holder, sender) = (tables[tables.len() - 1], tables.iter().copied().find(|table| table.is_sender));
    let changelog = layout.get_changelog_topic(holder);
    let watermarks = layout.get_changelog_topic(&PlannedTable { is_sender: true, ..holder.clone() });
    let repartition = layout.get_repartition_topic(step);

    let stored = reader.read_definition(&changelog)?.or(reader.read_definition(&watermarks)?);
    let get_stored = |name: &str| stored.as_ref().and_then(|definition| definition.0.get(name));
    // Group `a` with step `b-c` has the same topics as group `a-b` with step `c`.
    if let Some(owner) = get_stored("group.id").filter(|owner| !force && *owner != group) {
        bail!(
            "topic {changelog} has the state of group {owner:?}\n  help: rename the step, or pass --force to delete it"
        );
    }
    let keeps_repartition = sender.is_some()
        && reader.fetch_partition_count(&repartition)? == Some(layout.source_partitions.len())
        && get_stored("key") == holder.definition.0.get("key");
    // A sender whose input has been rewound writes its records again.
    let is_rewound = is_upstream_rewound || reader.find_rewind_error(tables[0])?.is_some();
    let keeps_records = keeps_repartition && !is_rewound;
    let has_records = has_unconsumed_records(reader, &repartition)?;
    ensure!(
        keeps_records || !has_records || force,
        "topic {repartition} has records that step {step} has not consumed, and the reset would delete them\n  \
         help: process them with the previous config and `wasmweir run --drain`, or pass --force"
    );
    // Nothing is deleted unless it can be created again.
    topics.admin_client.validate_new_topic(&changelog, &topics.build_changelog_settings())?;

    // Their own input only moves forwards, so they could not tell that they count records twice.
    let later_tables = layout.tables.iter().skip_while(|table| *table.step != *step);
    for table in later_tables.filter(|table| {
        is_rewound
            && !is_upstream_rewound
            && !table.is_sender
            && table.segment > tables[0].segment
            && *table.step != *step
    }) {
        tracing::warn!("resetting step {} too, because it gets the same records again", table.step);
        reset_topics(reader, &table.step, force, true)?;
    }
    if !keeps_repartition {
        replace_topic(reader, &repartition, sender.map(|_| topics.build_repartition_settings()))?;
    } else if !(keeps_records && has_records) {
        discard_records(reader, &repartition)?;
    }
    if sender.is_none() {
        replace_topic(reader, &watermarks, None)?;
    }
    for table in tables {
        replace_topic(reader, &layout.get_changelog_topic(table), Some(topics.build_changelog_settings()))?;
        topics.create_table(table)?;
    }
    Ok(())
}

/// Whether `topic` has anything but markers after the group's offsets.
fn has_unconsumed_records(reader: &TopicReader, topic: &str) -> anyhow::Result<bool> {
    let ranges = reader.list_ranges(topic)?;
    let partitions: Vec<_> = ranges.iter().map(|entry| entry.0.clone()).collect();
    let committed = reader.fetch_committed_offsets(&partitions)?;
    for (partition, offsets) in ranges {
        let start = committed.get(&partition).map_or(offsets.start, |checkpoint| checkpoint.offset.max(offsets.start));
        let record = reader.find_in_records(&partition, start..offsets.end, |message| {
            let kind = Resume::parse_header(message).map(|resume| resume.kind);
            Ok((!matches!(kind, Some(EntryKind::Marker { .. }))).then_some(()))
        })?;
        if record.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Empties a repartition topic that is kept. A remaining marker would restore the old watermark, and so make the
/// records of a rewound source late.
fn discard_records(reader: &TopicReader, topic: &str) -> anyhow::Result<()> {
    let ends: Offsets =
        reader.list_ranges(topic)?.into_iter().map(|(partition, range)| (partition, range.end)).collect();
    let client = reader.create_group_client()?;
    // Only existing offsets are moved, because `start` applies only to a group that has none.
    let mut checkpoints: Checkpoints = client.fetch_committed_offsets(ends.keys())?;
    checkpoints.iter_mut().for_each(|(partition, checkpoint)| *checkpoint = ends[partition].into());
    if !checkpoints.is_empty() {
        client.commit_sync(&checkpoints).with_context(|| format!("cannot commit the offsets of topic {topic}"))?;
    }
    reader.topics.admin_client.delete_records(&ends)
}

/// Deletes `topic` if it exists, and creates it again if there are `settings`.
fn replace_topic(reader: &TopicReader, topic: &str, settings: Option<NewTopic>) -> anyhow::Result<()> {
    let admin_client = &reader.topics.admin_client;
    if reader.fetch_partition_count(topic)?.is_some() {
        admin_client.delete_topics(&[topic.to_owned()]).with_context(|| format!("cannot reset topic {topic}"))?;
        wait_until(|| reader.fetch_partition_count(topic).is_ok_and(|count| count.is_none()))
            .with_context(|| format!("topic {topic} still exists after its deletion"))?;
    }
    let Some(settings) = settings else { return Ok(()) };
    admin_client.create_topic(topic, &settings)?;
    // Another broker may still respond with the deleted topic.
    wait_until(|| {
        reader.list_ranges(topic).is_ok_and(|ranges| {
            ranges.len() == settings.partitions as usize && ranges.iter().all(|(_, offsets)| offsets.end == 0)
        })
    })
    .with_context(|| format!("the new topic {topic} is not available"))
}

fn wait_until(mut condition: impl FnMut() -> bool) -> anyhow::Result<()> {
    let started = Instant::now();
    while !condition() {
        ensure!(started.elapsed() < PROPAGATION_TIMEOUT, "timed out; run the reset again");
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

fn reset_file_state(spec: &Spec, step: &str, offsets_file: &Path) -> anyhow::Result<()> {
    let name = offsets_file.display();
    let _lock = try_lock_offsets_file(offsets_file)
        .with_context(|| format!("cannot lock the offsets file {name}"))?
        .with_context(|| format!("the offsets file {name} is locked by another process; stop the pipeline first"))?;
    let mut store = open_or_replace_store(&find_file_state_directory(offsets_file))?;
    let (id, prefix, checkpoint) = (TableId::new(step), build_table_prefix(step), Checkpoint::read(&store)?);
    let flush_store = |store: &mut Store| {
        let position = store.get_position();
        Checkpoint::flush_store(checkpoint.as_ref(), store, position)
    };
    // The first flush deletes the definition, so a run rejects what an interrupted reset has left.
    store.write_value(&id.build_prefix(EntryType::Definition), None, false);
    let mut start = prefix.clone();
    loop {
        let keys = store.iter_flushed(&start, &prefix).take(DELETIONS_PER_FLUSH).map(|entry| entry.map(|it| it.0));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let Some(last_key) = keys.last() else { break };
        start = last_key.to_vec();
        keys.iter().for_each(|key| store.write_value(key, None, false));
        flush_store(&mut store)?;
    }
    let table = plan_tables(&spec.plan_config, 0).into_iter().find(|table| *table.step == *step);
    table.expect("the step belongs to the spec").definition.write(&mut store, id);
    Ok(flush_store(&mut store)?)
}

/// All steps share one store, so a damaged one is replaced whole.
fn open_or_replace_store(directory: &Path) -> anyhow::Result<Store> {
    let verify_store = |store: Store| {
        store.iter_flushed(&[], &[]).try_for_each(|entry| entry.map(drop))?;
        anyhow::Ok(store)
    };
    // Such an error, as for a missing permission, says nothing about the contents.
    let is_system_error = |error: &io::Error| error.raw_os_error().is_some() && error.kind() != io::ErrorKind::NotFound;
    let is_damage = |error: &anyhow::Error| {
        !is_locked(error) && !error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(is_system_error)
    };
    match open_file_store(directory).and_then(verify_store) {
        Err(error) if is_damage(&error) => {
            tracing::warn!("{error:#}; replacing it, so each stateful step needs a reset");
            std::fs::remove_dir_all(directory).with_context(|| format!("cannot delete {}", directory.display()))?;
            open_file_store(directory)
        }
        result => result,
    }
}
