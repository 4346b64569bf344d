//! The sinks, which implement [`Sink`], and their configuration.

mod credentials;
mod file;
mod kafka;
mod lease;
mod postgres;
mod rate_limit;
mod replaceable;
mod web;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use kafka::{KafkaConfig, Transactions};
pub use postgres::{PostgresConfig, PostgresQuery, RowPreview};
pub use rate_limit::{RateLimit, RateLimitedSink};
pub use replaceable::ReplaceableSink;
pub use web::{HttpConfig, OtlpConfig};

use crate::config::{Item, Table};
use crate::connector::{Sink, SinkRequest};
use crate::kafka::Properties;
use crate::record::Guarantee;

#[derive(Clone)]
pub enum SinkConfig {
    Kafka(KafkaConfig),
    /// `None` for stdout.
    File(Option<PathBuf>),
    Http(HttpConfig),
    Postgres(Box<PostgresConfig>),
    Otlp(OtlpConfig),
    Null,
}

/// The pipeline-level settings that apply to its sinks.
#[derive(Clone, Copy)]
pub struct InheritedSettings<'a> {
    pub kafka: &'a Properties,
    pub guarantee: Guarantee,
    pub ack_timeout: Duration,
}

struct NullSink;

impl Sink for NullSink {
    fn send(&self, request: SinkRequest) {
        request.send_reply(Ok(()));
    }
}

impl SinkConfig {
    pub const KINDS: [&str; 6] = ["kafka", "file", "http", "postgres", "otlp", "null"];

    /// Parses a sink table whose `kind` is in [`SinkConfig::KINDS`]. The caller has parsed a Kafka sink's `topic`
    /// and a Postgres sink's `columns`. `topic` is `Some(None)` if it or a Postgres sink's `table` is a template.
    pub fn from_table(
        kind: &str,
        table: &Table,
        inherited: InheritedSettings,
        topic: Option<Option<String>>,
        columns: Option<Vec<String>>,
    ) -> Option<SinkConfig> {
        let InheritedSettings { kafka, guarantee, ack_timeout } = inherited;
        match kind {
            "kafka" => KafkaConfig::from_table(table, topic, kafka, guarantee).map(SinkConfig::Kafka),
            "file" => table.read_required("path", Item::read_path_or_dash).map(SinkConfig::File),
            "http" => HttpConfig::from_table(table, ack_timeout).map(SinkConfig::Http),
            "postgres" => {
                let config = PostgresConfig::from_table(table, topic == Some(None), columns, ack_timeout);
                config.map(Box::new).map(SinkConfig::Postgres)
            }
            "otlp" => OtlpConfig::from_table(table, ack_timeout).map(SinkConfig::Otlp),
            _ => Some(SinkConfig::Null),
        }
    }

    /// Makes a Kafka producer discard events that are queued for longer than `lease`, because their partition may then
    /// have a new owner.
    pub fn set_message_timeout(&mut self, lease: Duration) {
        if let SinkConfig::Kafka(KafkaConfig { properties, .. }) = self
            && properties.get_duration("linger.ms").is_none_or(|linger| linger < lease / 2)
        {
            *properties = std::mem::take(properties).with_default("message.timeout.ms", lease.as_millis());
        }
    }

    pub fn as_kafka(&self) -> Option<&KafkaConfig> {
        if let SinkConfig::Kafka(config) = self { Some(config) } else { None }
    }
}

/// Returns whether the pipeline's source reads a topic.
pub type TopicPredicate = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// The open sinks of a pipeline.
pub struct Sinks {
    pub all: Vec<Box<dyn Sink>>,
    /// Set under `exactly-once`, and with internal sinks.
    pub transactions: Option<Transactions>,
    /// The fixed (not templated) sink topics on the source's cluster.
    pub own_topics: Vec<String>,
}

impl Sinks {
    /// `source` is the ID of the source's cluster and a predicate for the topics that the source reads. The sinks
    /// of `internal_configs` come last, and are always transactional.
    pub fn open(
        configs: &[SinkConfig],
        internal_configs: &[KafkaConfig],
        guarantee: Guarantee,
        source: Option<(String, TopicPredicate)>,
    ) -> anyhow::Result<Sinks> {
        let mut kafka_factory = kafka::KafkaSinkFactory::new(guarantee, source);
        let mut all = Vec::<Box<dyn Sink>>::new();
        for config in configs {
            all.push(match config {
                SinkConfig::Kafka(config) => Box::new(kafka_factory.open_sink(config)?),
                SinkConfig::File(path) => Box::new(file::FileSink::open(path.as_deref())?),
                SinkConfig::Http(config) => config.open()?,
                SinkConfig::Postgres(config) => Box::new(postgres::PostgresSink::open(config)?),
                SinkConfig::Otlp(config) => config.open()?,
                SinkConfig::Null => Box::new(NullSink),
            });
        }
        let own_topics = std::mem::take(&mut kafka_factory.own_topics);
        for config in internal_configs {
            all.push(Box::new(kafka_factory.open_internal_sink(config)?));
        }
        Ok(Sinks { all, transactions: kafka_factory.init_transactions()?, own_topics })
    }
}
