//! Checks and creates the internal topics. Every function blocks on requests.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};

use super::layout::describe_reordering;
use super::{Definition, PlannedTable, StateLayout};
use crate::config::ConfigErrors;
use crate::kafka::{AdminClient, DeliveryReport, GroupMember, NewTopic, OffsetSpec, Producer, Properties};
use crate::pipeline::Spec;
use crate::record::{Events, Guarantee, Partition};
use crate::sink;
use crate::source::KafkaConfig;
use crate::task::TransientError;

/// How long a changelog keeps a tombstone. A local copy that is older may have missed one.
pub(super) const TOMBSTONE_RETENTION: Duration = Duration::from_secs(86_400);
/// How long the brokers may take to learn of a new topic, and to acknowledge its definition.
const CREATION_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct InternalTopics<'a> {
    pub spec: &'a Spec,
    pub layout: StateLayout,
    /// Its end offsets are high watermarks.
    pub admin_client: AdminClient,
    pub properties: Properties,
}

impl<'a> InternalTopics<'a> {
    /// Reads the partition counts of `source`, which is that of `spec`.
    pub fn connect(spec: &'a Spec, source: &KafkaConfig) -> anyhow::Result<InternalTopics<'a>> {
        let admin_client = AdminClient::new(&source.properties.clone().with("isolation.level", "read_uncommitted"))?;
        let partition_counts = admin_client.fetch_partition_counts(None)?;
        source.subscription.validate_topics(&partition_counts, &[])?;
        let partitions = source.subscription.select_partitions(&partition_counts, &[]);
        let layout =
            StateLayout::new(&spec.plan_config, source.properties.get("group.id").unwrap_or_default(), partitions);
        Ok(InternalTopics { spec, layout, admin_client, properties: source.properties.clone() })
    }

    /// Fails if a repartition would reorder the events of a Postgres upsert or of a compacted topic.
    pub fn check_event_order(&self) -> Result<(), ConfigErrors> {
        let topic_count = self.layout.source_partitions.chunk_by(|a, b| a.topic == b.topic).count();
        let errors = self.spec.plan_config.outputs.iter().zip(&self.spec.sinks).filter_map(|(output, sink)| {
            let error = describe_reordering(&self.spec.plan_config, topic_count, &format!("sink.{}", output.name))?;
            let is_compacted = |sink: &sink::KafkaConfig| {
                let mut created = sink.create.iter().flat_map(|topic| &topic.config);
                let topics =
                    AdminClient::new(&sink.properties).and_then(|it| it.find_compacted_topics(sink.topic.as_slice()));
                topics.is_ok_and(|topics| !topics.is_empty()) || created.any(|entry| entry.1.contains("compact"))
            };
            (output.has_row_key() || sink.as_kafka().is_some_and(is_compacted)).then_some(error)
        });
        ConfigErrors(errors.collect()).into_result(Some(()))
    }

    pub fn list_partitions(&self, topic: &str) -> Vec<Partition> {
        (0..self.layout.source_partitions.len() as i32).map(|index| Partition { topic: topic.into(), index }).collect()
    }

    /// Fails if `topic` has another partition count than the source.
    fn check_existence(&self, topic: &str, step: &str) -> anyhow::Result<bool> {
        let Some(&count) = self.admin_client.fetch_partition_counts(Some(topic))?.get(topic) else { return Ok(false) };
        let expected = self.layout.source_partitions.len();
        ensure!(
            count as usize == expected,
            "the source has {expected} partitions, but the state of step {step} in topic {topic} has {count}{}",
            Definition::format_reset_help(step, &self.spec.file)
        );
        Ok(true)
    }

    /// The tables that lack a topic or a definition, each with the name of that topic.
    pub fn list_incomplete_tables(&self) -> anyhow::Result<Vec<(&PlannedTable, String)>> {
        let mut incomplete = Vec::new();
        for table in &self.layout.tables {
            let (changelog, repartition) =
                (self.layout.get_changelog_topic(table), self.layout.get_repartition_topic(&table.step));
            if !self.check_existence(&changelog, &table.step)? || !self.list_empty_partitions(&changelog)?.is_empty() {
                incomplete.push((table, changelog));
            } else if table.is_sender && !self.check_existence(&repartition, &table.step)? {
                incomplete.push((table, repartition));
            }
        }
        Ok(incomplete)
    }

    fn list_empty_partitions(&self, topic: &str) -> anyhow::Result<Vec<i32>> {
        let end_offsets = self.admin_client.list_offsets(&self.list_partitions(topic), OffsetSpec::Latest)?;
        Ok(end_offsets.into_iter().filter(|entry| entry.1 == 0).map(|entry| entry.0.index).collect())
    }

    /// Returns the tables that a first run would create. Fails if there are some, and the group has already run.
    pub fn list_tables_to_create(&self) -> anyhow::Result<Vec<&PlannedTable>> {
        self.check_event_order()?;
        if self.list_incomplete_tables()?.is_empty() {
            return Ok(Vec::new());
        }
        let member = GroupMember::new(&self.properties, Arc::new(|| ()))?;
        let has_offsets = !member.fetch_committed_offsets(&self.layout.source_partitions)?.is_empty();
        // Listed again, since another replica may have created them and committed meanwhile.
        let incomplete = self.list_incomplete_tables()?;
        if let Some((table, topic)) = incomplete.first().filter(|_| has_offsets) {
            let (step, group) = (&table.step, &self.layout.group);
            let help = Definition::format_reset_help(step, &self.spec.file);
            bail!(
                "topic {topic} of step {step} is missing or empty, although group {group} has committed offsets{help}"
            );
        }
        Ok(incomplete.into_iter().map(|entry| entry.0).collect())
    }

    pub fn build_changelog_settings(&self) -> NewTopic {
        let retention = TOMBSTONE_RETENTION.as_millis().to_string();
        // Compaction skips the active segment, which a restore therefore reads whole.
        self.build_settings(&[
            ("cleanup.policy", "compact"),
            ("delete.retention.ms", &retention),
            ("segment.bytes", "67108864"),
        ])
    }

    /// Its records are deleted once they are consumed, and never by age.
    pub fn build_repartition_settings(&self) -> NewTopic {
        self.build_settings(&[
            ("cleanup.policy", "delete"),
            ("retention.ms", "-1"),
            ("retention.bytes", "-1"),
            ("segment.bytes", "67108864"),
        ])
    }

    fn build_settings(&self, config: &[(&str, &str)]) -> NewTopic {
        let config = config.iter().chain(&[("max.message.bytes", "16777216")]);
        let config = config.map(|(name, value)| (name.to_string(), value.to_string())).collect();
        NewTopic { partitions: self.layout.source_partitions.len() as i32, config }
    }

    /// Creates those topics of `table` that are missing, and writes its definition to each empty partition.
    pub fn create_table(&self, table: &PlannedTable) -> anyhow::Result<()> {
        let changelog = self.layout.get_changelog_topic(table);
        if table.is_sender {
            self.create_topic(&self.layout.get_repartition_topic(&table.step), &self.build_repartition_settings())?;
        }
        let mut events = Events::default();
        events.partitions = self.create_topic(&changelog, &self.build_changelog_settings())?;
        for _ in &events.partitions {
            events.messages.push(Some(&Definition::KEY), Some(&table.definition.encode_value()), None);
            events.records.push(0);
        }
        self.write_events(&changelog, Arc::new(events)).with_context(|| format!("cannot write to topic {changelog}"))
    }

    /// Returns its empty partitions.
    fn create_topic(&self, topic: &str, settings: &NewTopic) -> anyhow::Result<Vec<i32>> {
        if self.admin_client.fetch_partition_counts(Some(topic))?.is_empty() {
            self.admin_client.create_topic(topic, settings)?;
            tracing::info!("created topic {topic} with {} partitions", settings.partitions);
        }
        let started = Instant::now();
        loop {
            let is_known = self.admin_client.fetch_partition_counts(Some(topic)).is_ok_and(|counts| !counts.is_empty());
            match is_known.then(|| self.list_empty_partitions(topic)) {
                Some(Ok(partitions)) => return Ok(partitions),
                _ if started.elapsed() < CREATION_TIMEOUT => std::thread::sleep(POLL_INTERVAL),
                _ => bail!(TransientError(format!("the new topic {topic} is not available yet"))),
            }
        }
    }

    fn write_events(&self, topic: &str, events: Arc<Events>) -> anyhow::Result<()> {
        let properties =
            Producer::build_properties(&build_producer_properties(&self.properties), Guarantee::AtLeastOnce);
        let producer = Producer::new(&properties, Arc::new(|| ()))?;
        let (enqueued_count, mut failure) = producer.send(0, &events, 0..events.len(), |_| topic, None);
        let (deadline, mut is_finished) = (Instant::now() + CREATION_TIMEOUT, enqueued_count == 0);
        while !is_finished {
            ensure!(Instant::now() < deadline, TransientError("timed out".into()));
            std::thread::sleep(POLL_INTERVAL);
            producer.poll(|_, report| match report {
                DeliveryReport::Failed { error, .. } => failure = Some(error),
                DeliveryReport::Finished => is_finished = true,
            });
        }
        failure.map_or(Ok(()), |error| Err(error.into()))
    }

    /// The sinks for the changelogs, and then those for the repartition topics.
    pub(super) fn build_sinks(&self) -> Vec<sink::KafkaConfig> {
        // Under exactly-once, one producer writes all topics.
        let shared = self
            .spec
            .sinks
            .iter()
            .find_map(sink::SinkConfig::as_kafka)
            .filter(|_| self.spec.policy.guarantee == Guarantee::ExactlyOnce);
        let properties =
            shared.map_or_else(|| build_producer_properties(&self.properties), |sink| sink.properties.clone());
        let changelogs = self.layout.tables.iter().map(|table| (self.layout.get_changelog_topic(table), true));
        let topics = changelogs.chain(self.layout.list_repartition_topics().into_iter().map(|topic| (topic, false)));
        let build_sink = |(topic, keep_partition)| sink::KafkaConfig {
            properties: properties.clone(),
            topic: Some(topic),
            create: None,
            keep_partition,
            max_bytes: None,
        };
        topics.map(build_sink).collect()
    }
}

/// At-most-once permits settings that could lose state.
fn build_producer_properties(source: &Properties) -> Properties {
    source.clone().without("acks").without("enable.idempotence").without("transactional.id")
}
