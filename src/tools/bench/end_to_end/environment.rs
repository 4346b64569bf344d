//! The benchmark's topics and consumer group, and the redirection of the pipeline to them.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::{PROGRESS_TIMEOUT, check_interruption};
use crate::kafka::{AdminClient, NewTopic, OffsetSpec, Properties};
use crate::pipeline::Spec;
use crate::pipeline::state::StateLayout;
use crate::process::{Encoder, Framing};
use crate::record::Partition;
use crate::record::dead_letter::DeadLetterFormat;
use crate::runtime::OnPoison;
use crate::sink::{self, SinkConfig};
use crate::source::{self, OffsetStore, SourceConfig, Subscription};
use crate::tools::bench::Sample;
use crate::tools::bench::snapshot::SNAPSHOT_INTERVAL;

/// Expires the records of topics that remain after the benchmark is killed.
const RETENTION_MILLIS: u64 = 3_600_000;

/// Shared by the parent and child processes. All names derive from `id`, so they cannot collide with the user's.
#[derive(Serialize, Deserialize)]
pub struct TopicLayout {
    id: u64,
    /// Source topics of the sample's records. Each gets its own input topic, because decoders can be set per topic.
    source_topics: Vec<String>,
    partitions: i32,
}

pub struct BenchEnvironment {
    pub layout: TopicLayout,
    pub(super) properties: Properties,
    /// Whether the cluster is from the pipeline's config rather than `--brokers`.
    is_pipeline_cluster: bool,
    /// Has no tables unless the pipeline is stateful.
    state_layout: StateLayout,
}

/// Deletes the topics when dropped.
pub struct TopicGuard {
    cluster: AdminClient,
    names: Vec<String>,
}

impl TopicLayout {
    pub fn new(sample: &Sample, partitions: i32) -> anyhow::Result<TopicLayout> {
        ensure!(
            !sample.is_predecoded(),
            "--end-to-end needs schema-encoded records\n  help: pass --input with the output of `wasmweir capture`"
        );
        let source_topics: BTreeSet<_> =
            sample.batches.iter().map(|sample_batch| sample_batch.batch.topic.to_string()).collect();
        Ok(TopicLayout { id: fastrand::u64(..), source_topics: source_topics.into_iter().collect(), partitions })
    }

    fn format_name(&self, role: &str) -> String {
        format!("wasmweir-bench-{:016x}-{role}", self.id)
    }

    /// Yields each source topic with the benchmark input topic that represents it.
    pub(super) fn list_input_topics(&self) -> impl Iterator<Item = (&str, String)> {
        self.source_topics
            .iter()
            .enumerate()
            .map(|(index, source_topic)| (source_topic.as_str(), self.format_name(&format!("in{index}"))))
    }

    pub(super) fn get_output_topic(&self) -> String {
        self.format_name("out")
    }

    fn get_state_directory(&self) -> PathBuf {
        std::env::temp_dir().join(self.format_name("state"))
    }

    pub(super) fn list_partitions(&self, topic: &str) -> Vec<Partition> {
        (0..self.partitions).map(|index| Partition { topic: topic.into(), index }).collect()
    }

    pub(super) fn partition_count(&self) -> u32 {
        self.partitions as u32
    }
}

impl BenchEnvironment {
    /// If `brokers` is set, no Kafka properties are inherited, so the pipeline's credentials never reach another
    /// cluster.
    pub fn new(spec: &Spec, brokers: Option<&str>, layout: TopicLayout) -> anyhow::Result<BenchEnvironment> {
        let properties = match (brokers, &spec.source) {
            (Some(brokers), _) => Properties::default().with("bootstrap.servers", brokers),
            (None, SourceConfig::Kafka(source)) => source.properties.clone(),
            (None, _) => {
                let sink = spec.sinks.iter().find_map(SinkConfig::as_kafka);
                sink.context("the pipeline has no Kafka source or sink, so --end-to-end needs --brokers")?
                    .properties
                    .clone()
            }
        };
        let partitions = layout.list_input_topics().flat_map(|(_, topic)| layout.list_partitions(&topic)).collect();
        Ok(BenchEnvironment {
            state_layout: StateLayout::new(&spec.plan_config, &layout.format_name("group"), partitions),
            properties: isolate_identity(properties, &layout),
            is_pipeline_cluster: brokers.is_none(),
            layout,
        })
    }

    /// Includes those of the repartition topics.
    pub(super) fn count_input_partitions(&self) -> usize {
        self.state_layout.source_partitions.len() * (1 + self.state_layout.list_repartition_topics().len())
    }

    /// `None` unless the pipeline is stateful. The directory is deleted when it is dropped.
    pub(super) fn create_state_directory(&self) -> anyhow::Result<Option<tempfile::TempDir>> {
        if self.state_layout.tables.is_empty() {
            return Ok(None);
        }
        let directory = tempfile::Builder::new().prefix(&self.layout.format_name("state")).rand_bytes(0).tempdir();
        directory.map(Some).with_context(|| format!("cannot create {}", self.layout.get_state_directory().display()))
    }

    /// Keeps the steps, encoders and guarantee, and replaces the user's source and sinks with benchmark topics.
    pub(super) fn redirect_spec(&self, mut spec: Spec) -> Spec {
        let layout = &self.layout;
        spec.source = SourceConfig::Kafka(source::KafkaConfig {
            properties: self.properties.clone(),
            subscription: Subscription::Topics(layout.list_input_topics().map(|(_, topic)| topic).collect()),
            start: OffsetSpec::Earliest,
            offset_store: OffsetStore::Group,
            reads_dead_letters: false,
        });
        layout
            .list_input_topics()
            .for_each(|(source_topic, topic)| spec.plan_config.decoders.add_topic_alias(source_topic, topic));
        for (index, config) in spec.sinks.iter_mut().enumerate() {
            // A Kafka sink on the same cluster keeps its tuning properties.
            let same_cluster_sink = config.as_kafka().filter(|kafka| {
                self.is_pipeline_cluster && kafka.properties.get_servers() == self.properties.get_servers()
            });
            *config = SinkConfig::Kafka(sink::KafkaConfig {
                properties: same_cluster_sink.map_or_else(
                    || self.properties.clone(),
                    |kafka| isolate_identity(kafka.properties.clone(), layout),
                ),
                topic: Some(if index < spec.plan_config.outputs.len() {
                    layout.get_output_topic()
                } else {
                    layout.format_name("dead-letters")
                }),
                create: None,
                keep_partition: same_cluster_sink.is_some_and(|kafka| kafka.keep_partition),
                max_bytes: same_cluster_sink.and_then(|kafka| kafka.max_bytes),
            });
        }
        for output in &mut spec.plan_config.outputs {
            // HTTP request headers may contain credentials, which must not be written to a topic.
            (output.framing, output.topic) = (Framing::Message, None);
            let value_encoder = if let Encoder::Avro(encoder) = &mut output.encoder { Some(encoder) } else { None };
            value_encoder.into_iter().chain(&mut output.key_encoder).for_each(|encoder| encoder.disable_registration());
        }
        spec.policy.max_consecutive_failures = None;
        spec.policy.on_poison = match spec.policy.on_poison {
            OnPoison::DeadLetter(_) => OnPoison::DeadLetter(DeadLetterFormat::Headers),
            OnPoison::Halt | OnPoison::Skip => OnPoison::Skip,
        };
        spec.admin_address = None;
        spec.state.directory = Some(layout.get_state_directory());
        spec
    }

    /// Returns once every partition has a responding leader.
    pub(super) fn create_topics(&self) -> anyhow::Result<TopicGuard> {
        let layout = &self.layout;
        let mut topics = TopicGuard { cluster: AdminClient::new(&self.properties)?, names: Vec::new() };
        topics.cluster.get_cluster_id()?;
        let config = vec![("retention.ms".to_owned(), RETENTION_MILLIS.to_string())];
        let settings = NewTopic { partitions: layout.partitions, config };
        for name in layout
            .list_input_topics()
            .map(|(_, topic)| topic)
            .chain([layout.get_output_topic(), layout.format_name("dead-letters")])
        {
            check_interruption()?;
            // Registered for deletion first, because a request that times out may still succeed.
            topics.names.push(name.clone());
            topics.cluster.create_topic(&name, &settings).context(
                "--end-to-end needs a cluster on which it can create topics; use --brokers for another, or \
                 omit --end-to-end",
            )?;
        }
        let partitions: Vec<_> = topics.names.iter().flat_map(|name| layout.list_partitions(name)).collect();
        let started = Instant::now();
        let fetch_end_offsets = || {
            // Refreshes the metadata, because the client caches its first "unknown topic" response.
            topics.names.iter().try_for_each(|name| topics.cluster.fetch_partition_counts(Some(name)).map(drop))?;
            topics.cluster.list_offsets(&partitions, OffsetSpec::Latest)
        };
        while let Err(error) = fetch_end_offsets() {
            ensure!(started.elapsed() < PROGRESS_TIMEOUT, "timed out waiting for the benchmark topics: {error:#}");
            check_interruption()?;
            std::thread::sleep(SNAPSHOT_INTERVAL);
        }
        tracing::info!("created topics {}", topics.names.join(", "));
        // The pipeline creates its internal topics.
        let state_layout = &self.state_layout;
        topics.names.extend(state_layout.tables.iter().map(|table| state_layout.get_changelog_topic(table)));
        topics.names.extend(state_layout.list_repartition_topics());
        Ok(topics)
    }
}

/// Replaces or removes the client identities that could take partitions from the user's pipeline or fence it.
fn isolate_identity(properties: Properties, layout: &TopicLayout) -> Properties {
    properties.with("group.id", layout.format_name("group")).without("group.instance.id").without("transactional.id")
}

impl Drop for TopicGuard {
    fn drop(&mut self) {
        if let Err(error) = self.cluster.delete_topics(&self.names) {
            tracing::warn!("{error:#}; delete any of these topics that still exist: {}", self.names.join(", "));
        }
    }
}
