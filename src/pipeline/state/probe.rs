//! Checks the internal topics and the rights that they need. It creates and writes nothing.

use anyhow::{Context, bail, ensure};

use super::PlannedTable;
use super::topic_reader::TopicReader;
use super::topics::TOMBSTONE_RETENTION;
use crate::kafka::{NewTopic, Producer, TopicOperation, can_write_transactions};
use crate::pipeline::Spec;
use crate::record::Guarantee;
use crate::source::SourceConfig;

/// Returns a name and a result for what all steps need, and then for each step.
pub fn probe_internal_topics(spec: &Spec) -> Vec<(String, anyhow::Result<String>)> {
    let (SourceConfig::Kafka(source), true) = (&spec.source, spec.plan_config.is_stateful()) else { return Vec::new() };
    let reader = match TopicReader::connect(spec, source) {
        Ok(reader) => reader,
        Err(error) => return vec![("state".to_owned(), Err(error))],
    };
    let mut results = vec![("state".to_owned(), probe_start(&reader))];
    for (_, step) in spec.plan_config.iter_stateful_steps() {
        let tables = reader.list_tables(&step.name).into_iter().rev();
        let messages: anyhow::Result<Vec<_>> = tables.map(|table| probe_table(&reader, table)).collect();
        results.push((format!("state.{}", step.name), messages.map(|messages| messages.join("; "))));
    }
    results
}

/// Fails as the start of a run would.
fn probe_start(reader: &TopicReader) -> anyhow::Result<String> {
    reader.topics.list_tables_to_create()?;
    let properties = Producer::build_properties(&reader.topics.build_sinks()[0].properties, Guarantee::ExactlyOnce);
    let id = properties.get("transactional.id").unwrap_or_default();
    ensure!(
        can_write_transactions(&properties, id).context("cannot check the transactional id")?,
        "these credentials lack the ACL Write on transactional ids such as {id}"
    );
    Ok(format!("group {} may use transactions", reader.topics.layout.group))
}

fn probe_table(reader: &TopicReader, table: &PlannedTable) -> anyhow::Result<String> {
    let (topics, changelog) = (&reader.topics, reader.topics.layout.get_changelog_topic(table));
    let message = probe_topic(reader, &changelog, &topics.build_changelog_settings(), false)?;
    if let Some(stored) = reader.read_definition(&changelog)? {
        table.definition.check_stored(Some(&stored), &table.step, &topics.spec.file)?;
        reader.find_rewind_error(table)?.map_or(Ok(()), Err)?;
    }
    if !table.is_sender {
        return Ok(message);
    }
    let repartition = topics.layout.get_repartition_topic(&table.step);
    Ok(format!("{message}; {}", probe_topic(reader, &repartition, &topics.build_repartition_settings(), true)?))
}

fn probe_topic(reader: &TopicReader, topic: &str, settings: &NewTopic, is_repartition: bool) -> anyhow::Result<String> {
    let admin_client = &reader.topics.admin_client;
    if reader.fetch_partition_count(topic)?.is_none() {
        admin_client.validate_new_topic(topic, settings)?;
        return Ok(format!("topic {topic} can be created"));
    }
    let operations = admin_client.fetch_authorized_operations(topic)?;
    let is_denied = |operation: &TopicOperation| operations.as_ref().is_some_and(|it| !it.contains(operation));
    let required = [TopicOperation::Describe, TopicOperation::Read, TopicOperation::Write].into_iter();
    let denied: Vec<_> = required.chain(is_repartition.then_some(TopicOperation::Delete)).filter(is_denied).collect();
    ensure!(denied.is_empty(), "these credentials lack the ACLs {denied:?} on topic {topic}");
    // A run does not need this right.
    if is_denied(&TopicOperation::DescribeConfigs) {
        return Ok(format!("topic {topic} exists, but checking its retention needs the ACL DescribeConfigs"));
    }
    for (name, expected) in &settings.config {
        let is_safe: fn(&str, &str) -> bool = match name.as_str() {
            "cleanup.policy" | "retention.ms" | "retention.bytes" => |actual, expected| actual == expected,
            "delete.retention.ms" => {
                |actual, _| actual.parse::<u128>().is_ok_and(|millis| millis >= TOMBSTONE_RETENTION.as_millis())
            }
            _ => continue,
        };
        let values = admin_client.fetch_config_values(&[topic.to_owned()], name, None)?;
        if let Some((_, actual)) = values.iter().find(|(_, actual)| !is_safe(actual, expected)) {
            bail!("topic {topic} has the `{name}` {actual:?}, which can lose state; set it to {expected:?}");
        }
    }
    Ok(format!("topic {topic} exists"))
}
