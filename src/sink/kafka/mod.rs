//! Writes to Kafka. Sinks with the same properties share one producer and its thread.

mod producer_thread;
mod queue_limit;
mod requirements;
mod target;
mod topic_lookup;

use std::sync::Arc;

use anyhow::{bail, ensure};
use crossbeam_channel::Sender;
use parking_lot::Mutex;
use producer_thread::{ProducerCommand, ProducerThread};
use requirements::ProducerRequirements;
use target::Target;

use super::TopicPredicate;
use crate::config::{Item, Table, collect_all};
use crate::connector::{Sink, SinkRequest, TransactionOffsets};
use crate::kafka::{AdminClient, GroupMetadata, NewTopic, Producer, Properties, TransactionError};
use crate::record::Guarantee;
use crate::task::TransientError;

/// The default of `message.max.bytes` in Kafka's clients.
const DEFAULT_MAX_BYTES: usize = 1_000_000;

#[derive(Clone)]
pub struct KafkaConfig {
    pub properties: Properties,
    /// `None` if the topic is a template.
    pub topic: Option<String>,
    /// The settings with which a missing topic is created.
    pub create: Option<NewTopic>,
    /// Each event is written to the partition with the same index as its source partition.
    pub keep_partition: bool,
    /// The maximum event size. `None` if `message.max.bytes` is set.
    pub max_bytes: Option<usize>,
}

impl KafkaConfig {
    pub fn from_table(
        table: &Table,
        topic: Option<Option<String>>,
        shared: &Properties,
        guarantee: Guarantee,
    ) -> Option<KafkaConfig> {
        let properties = shared.resolve_for_table(table, guarantee);
        let keep_partition =
            table.read_optional("partition", |item| item.read_choice(&[("key", false), ("source", true)]));
        let creates_topic = table.read_optional("create_topic", Item::read_bool).unwrap_or(false);
        let get_creation_option = |key| {
            table.read_optional(key, |item| {
                if creates_topic { Some(item.clone()) } else { item.report_invalid("requires `create_topic = true`") }
            })
        };
        let partitions =
            get_creation_option("partitions").and_then(|item| item.read_integer(1..=100_000)).unwrap_or(6) as i32;
        let config = get_creation_option("topic_config").and_then(|item| {
            collect_all(
                item.flatten_table(&|_, _| true)?
                    .into_iter()
                    .map(|(name, item)| Some((name, item.read_each(Item::read_scalar)?.join(",")))),
            )
        });
        let properties = properties?;
        if let Err(error) = Producer::build_properties(&properties, guarantee).validate_offline(false) {
            return table.item().report_invalid(format!("has invalid producer properties: {error}"));
        }
        let create = creates_topic.then(|| NewTopic { partitions, config: config.unwrap_or_default() });
        let max_bytes = properties.get("message.max.bytes").is_none().then_some(DEFAULT_MAX_BYTES);
        Some(KafkaConfig {
            properties,
            topic: topic?,
            create,
            max_bytes,
            keep_partition: keep_partition.unwrap_or(false),
        })
    }
}

/// Channel to the producer thread, which exits when this handle is dropped.
struct ProducerHandle {
    commands: Sender<ProducerCommand>,
    requirements: Arc<ProducerRequirements>,
    /// The producer whose transactions are initialized, if any.
    producer: Mutex<Option<Arc<Producer>>>,
}

impl ProducerHandle {
    fn send_command(&self, command: ProducerCommand) {
        self.commands.send(command).expect("the producer thread must outlive its handle");
    }
}

impl Drop for ProducerHandle {
    fn drop(&mut self) {
        let _ = self.commands.send(ProducerCommand::Close);
    }
}

pub struct KafkaSink {
    handle: Arc<ProducerHandle>,
    target: Arc<Target>,
}

impl Sink for KafkaSink {
    fn send(&self, request: SinkRequest) {
        self.handle.send_command(ProducerCommand::Send(self.target.clone(), request));
    }

    fn purge_cancelled(&self) {
        self.handle.send_command(ProducerCommand::PurgeCancelled);
    }
}

/// Opens a pipeline's Kafka sinks, with one set of clients for each distinct set of properties.
pub struct KafkaSinkFactory {
    guarantee: Guarantee,
    source: Option<(String, TopicPredicate)>,
    clients: Vec<(Properties, Arc<AdminClient>, Arc<ProducerHandle>)>,
    pub own_topics: Vec<String>,
}

impl KafkaSinkFactory {
    pub fn new(guarantee: Guarantee, source: Option<(String, TopicPredicate)>) -> KafkaSinkFactory {
        KafkaSinkFactory { guarantee, source, clients: Vec::new(), own_topics: Vec::new() }
    }

    /// Must follow every call of [`KafkaSinkFactory::open_sink`].
    pub fn open_internal_sink(&mut self, config: &KafkaConfig) -> anyhow::Result<KafkaSink> {
        // The other sinks keep their own producers, unless those are transactional too.
        if std::mem::replace(&mut self.guarantee, Guarantee::ExactlyOnce) != Guarantee::ExactlyOnce {
            self.clients.clear();
        }
        self.open_sink(config)
    }

    pub fn open_sink(&mut self, config: &KafkaConfig) -> anyhow::Result<KafkaSink> {
        if !self.clients.iter().any(|(properties, ..)| *properties == config.properties) {
            let properties = Producer::build_properties(&config.properties, self.guarantee);
            let requirements = Arc::new(ProducerRequirements::new(&properties));
            let commands = ProducerThread::start(properties, requirements.clone())?;
            let handle = ProducerHandle { commands, requirements, producer: Mutex::default() };
            self.clients.push((
                config.properties.clone(),
                Arc::new(AdminClient::new(&config.properties)?),
                Arc::new(handle),
            ));
        }
        let (_, admin_client, handle) = self
            .clients
            .iter()
            .find(|(properties, ..)| *properties == config.properties)
            .expect("the clients were inserted above");
        // Different bootstrap servers can belong to one cluster, so the cluster IDs are compared.
        let is_source_topic = match &self.source {
            Some((id, is_source_topic)) if *id == admin_client.get_cluster_id()? => Some(is_source_topic.clone()),
            _ => None,
        };
        ensure!(
            is_source_topic.is_some() || self.guarantee != Guarantee::ExactlyOnce,
            "`exactly-once` needs its sinks on the source's cluster"
        );
        self.own_topics.extend(config.topic.clone().filter(|_| is_source_topic.is_some()));
        Ok(KafkaSink {
            handle: handle.clone(),
            target: Arc::new(Target::new(config, admin_client.clone(), is_source_topic, handle.requirements.clone())?),
        })
    }

    pub fn init_transactions(&self) -> anyhow::Result<Option<Transactions>> {
        let Some((.., handle)) = self.clients.first().filter(|_| self.guarantee == Guarantee::ExactlyOnce) else {
            return Ok(None);
        };
        let transactions = Transactions(handle.clone());
        match transactions.update_producer() {
            Ok(()) => Ok(Some(transactions)),
            Err(TransactionError::Retry(reason)) => {
                bail!(TransientError(format!("cannot start transactions: {reason}")))
            }
            Err(error) => bail!("cannot start transactions: {error}"),
        }
    }
}

/// The transactions of the producer that all of a pipeline's Kafka sinks share. `commit` and `abort` block.
#[derive(Clone)]
pub struct Transactions(Arc<ProducerHandle>);

impl Transactions {
    fn producer(&self) -> Arc<Producer> {
        self.0.producer.lock().clone().expect("a transactional handle must have a producer")
    }

    /// Lets the producer thread recreate an outdated producer, and initializes a new one. No transaction may be open.
    fn update_producer(&self) -> Result<(), TransactionError> {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.0.send_command(ProducerCommand::UpdateProducer(sender));
        let reply = receiver.recv().expect("the producer thread must outlive its handle");
        let producer = reply.map_err(TransactionError::Fatal)?;
        let previous = self.0.producer.lock().replace(producer.clone());
        if previous.is_some_and(|previous| Arc::ptr_eq(&previous, &producer)) {
            return Ok(());
        }
        retry_operation(|| producer.init_transactions())
    }

    pub fn begin(&self) -> Result<(), TransactionError> {
        self.producer().begin_transaction()
    }

    /// Every request must have been acknowledged.
    pub fn commit(&self, offsets: TransactionOffsets) -> Result<(), TransactionError> {
        let TransactionOffsets { offsets, group } = offsets;
        if !offsets.is_empty() {
            let group = group.downcast_ref::<GroupMetadata>().expect("`exactly-once` requires a Kafka source");
            self.producer().send_offsets(&offsets, group).map_err(|error| match error {
                TransactionError::Retry(reason) => TransactionError::Abort(reason),
                other => other,
            })?;
        }
        retry_operation(|| self.producer().commit_transaction())
    }

    /// Every request must have been cancelled.
    pub fn abort(&self) -> Result<(), TransactionError> {
        // An event that the producer thread enqueued after the start of the abort would belong to no transaction.
        let (barrier, released) = crossbeam_channel::bounded(0);
        self.0.send_command(ProducerCommand::Barrier(barrier));
        let _ = released.recv();
        retry_operation(|| self.producer().abort_transaction())?;
        self.update_producer()
    }
}

/// Calls `attempt`, which takes at most one second, until its result is not [`TransactionError::Retry`], with at most
/// 30 retries.
fn retry_operation(attempt: impl Fn() -> Result<(), TransactionError>) -> Result<(), TransactionError> {
    let is_final = |result: &Result<(), TransactionError>| !matches!(result, Err(TransactionError::Retry(_)));
    (0..30).map(|_| attempt()).find(is_final).unwrap_or_else(attempt)
}
