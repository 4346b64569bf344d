//! Access to a real Kafka cluster through a client that shares no code with wasmweir's.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::{Process, TestDirectory, get_repository_path, wait_for, wait_until};

pub const KAFKA_TIMEOUT: Duration = Duration::from_secs(60);

/// A cluster handle that isolates one test by adding a random prefix to topic and group names.
#[derive(Clone)]
pub struct Kafka {
    pub servers: String,
    prefix: String,
}

/// A cluster that belongs to one test, which may kill its brokers.
pub struct DedicatedCluster {
    pub kafka: Kafka,
    port: u16,
    broker_count: usize,
    is_secured: bool,
}

impl DedicatedCluster {
    pub fn start(port: u16, broker_count: usize) -> DedicatedCluster {
        DedicatedCluster::start_with_options(port, broker_count, false)
    }

    /// Starts one broker with the listeners of `dev/secured`. Also returns its certificate directory.
    pub fn start_secured(port: u16) -> (DedicatedCluster, PathBuf) {
        let cluster = DedicatedCluster::start_with_options(port, 1, true);
        let directory = cluster.run_script(&["secured"]).trim_end().into();
        (cluster, directory)
    }

    fn start_with_options(port: u16, broker_count: usize, is_secured: bool) -> DedicatedCluster {
        let servers: Vec<_> = (0..broker_count as u16).map(|node| format!("127.0.0.1:{}", port + 10 * node)).collect();
        let cluster = DedicatedCluster { kafka: Kafka::new(servers.join(",")), port, broker_count, is_secured };
        cluster.run_script(&["stop"]);
        cluster.restart_brokers();
        cluster
    }

    /// Runs `dev/kafka` for this cluster and returns its stdout.
    fn run_script(&self, arguments: &[&str]) -> String {
        let mut command = Command::new(get_repository_path("dev/kafka"));
        command.env("PORT", self.port.to_string()).env("BROKERS", self.broker_count.to_string());
        let output = command.env("SECURED", if self.is_secured { "1" } else { "" }).args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn kill_broker(&self, node: usize) {
        self.run_script(&["kill", &node.to_string()]);
    }

    /// Starts one broker, and waits only until it listens.
    pub fn start_broker(&self, node: usize) {
        self.run_script(&["start", &node.to_string()]);
    }

    /// Returns the path of the first log segment of a partition on `node`. `topic_name` includes its prefix.
    pub fn get_segment_path(&self, node: usize, topic_name: &str, partition: i32) -> PathBuf {
        let data_directory = PathBuf::from(self.run_script(&["data", &node.to_string()]).trim_end());
        data_directory.join(format!("{topic_name}-{partition}/00000000000000000000.log"))
    }

    /// Starts the brokers that are down, and waits until every replica is in sync.
    pub fn restart_brokers(&self) {
        self.run_script(&["start"]);
        wait_until("all brokers to be up and all replicas in sync", || {
            self.kafka.create_consumer("probe").fetch_metadata(None, Duration::from_secs(2)).is_ok_and(|metadata| {
                let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
                metadata.brokers().len() == self.broker_count
                    && partitions
                        .all(|partition| partition.leader() >= 0 && partition.isr().len() == partition.replicas().len())
            })
        });
    }
}

impl Drop for DedicatedCluster {
    fn drop(&mut self) {
        self.run_script(&["stop"]);
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

impl Kafka {
    /// Uses the shared broker that `dev/test` starts.
    pub fn from_env() -> Kafka {
        Kafka::new(
            std::env::var("WASMWEIR_TEST_KAFKA")
                .expect("WASMWEIR_TEST_KAFKA must be a broker address; dev/test sets it"),
        )
    }

    fn new(servers: String) -> Kafka {
        Kafka { servers, prefix: format!("t{:08x}-", fastrand::u32(..)) }
    }

    /// Returns a handle to the same cluster with another prefix, for checks that share a `DedicatedCluster`.
    pub fn with_new_prefix(&self) -> Kafka {
        Kafka::new(self.servers.clone())
    }

    /// Returns a handle with the same prefix that connects to `servers`.
    pub fn with_servers(&self, servers: &str) -> Kafka {
        Kafka { servers: servers.to_owned(), prefix: self.prefix.clone() }
    }

    pub fn prefix_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// Creates a test directory with a pipeline config, replacing each `@` with the prefix. `rest` directly follows the
    /// `[kafka]` table, so it can add keys to it.
    pub fn create_pipeline(&self, top_level_keys: &str, rest: &str) -> TestDirectory {
        TestDirectory::new(&self.render_config(top_level_keys, rest))
    }

    pub fn render_config(&self, top_level_keys: &str, rest: &str) -> String {
        format!("{top_level_keys}\n[kafka]\nbootstrap.servers = '{}'\n{rest}", self.servers).replace('@', &self.prefix)
    }

    pub fn create_client_config(&self, settings: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.servers).set("log_level", "0");
        settings.iter().for_each(|(name, value)| _ = config.set(*name, *value));
        config
    }

    fn create_admin_client(&self) -> AdminClient<DefaultClientContext> {
        self.create_client_config(&[]).create().unwrap()
    }

    pub fn create_consumer(&self, group: &str) -> BaseConsumer {
        let settings = [
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "20"),
            ("fetch.queue.backoff.ms", "10"),
        ];
        self.create_client_config(&settings)
            .set("group.id", self.prefix_name(group))
            .set("auto.offset.reset", "earliest")
            .create()
            .unwrap()
    }

    pub fn create_producer(&self, settings: &[(&str, &str)]) -> BaseProducer {
        let defaults =
            [("enable.idempotence", "true"), ("message.max.bytes", "10000000"), ("queue.buffering.max.messages", "0")];
        self.create_client_config(&[&defaults, settings].concat()).create().unwrap()
    }

    pub fn create_topic(&self, topic: &str, partitions: i32, config: &[(&str, &str)]) -> &Kafka {
        self.create_replicated_topic(topic, partitions, TopicReplication::Fixed(-1), config)
    }

    /// Creates a topic whose partition N is on the nodes `replicas[N]`. The first of those is its leader.
    pub fn create_topic_on_nodes(&self, topic: &str, replicas: &[&[i32]], config: &[(&str, &str)]) -> &Kafka {
        self.create_replicated_topic(topic, replicas.len() as i32, TopicReplication::Variable(replicas), config)
    }

    fn create_replicated_topic(
        &self,
        topic: &str,
        partitions: i32,
        replication: TopicReplication<'_>,
        config: &[(&str, &str)],
    ) -> &Kafka {
        let name = self.prefix_name(topic);
        let new_topic = NewTopic { config: config.to_vec(), ..NewTopic::new(&name, partitions, replication) };
        block_on(self.create_admin_client().create_topics([&new_topic], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        self.wait_for_partitions(topic, partitions)
    }

    pub fn increase_partitions(&self, topic: &str, partitions: i32) -> &Kafka {
        let name = self.prefix_name(topic);
        block_on(
            self.create_admin_client()
                .create_partitions([&NewPartitions::new(&name, partitions as usize)], &AdminOptions::new()),
        )
        .unwrap()
        .remove(0)
        .unwrap();
        self.wait_for_partitions(topic, partitions)
    }

    fn wait_for_partitions(&self, topic: &str, partitions: i32) -> &Kafka {
        let consumer = self.create_consumer("probe");
        wait_until("the topic to have leaders", || {
            [0, partitions - 1].iter().all(|&index| {
                consumer.fetch_watermarks(&self.prefix_name(topic), index, Duration::from_secs(1)).is_ok()
            })
        });
        // A pipeline may ask any broker, and each learns of the topic separately.
        let broker_count = consumer.fetch_metadata(None, KAFKA_TIMEOUT).map_or(1, |it| it.brokers().len());
        std::thread::sleep(Duration::from_millis(100) * (broker_count as u32 - 1));
        self
    }

    /// Waits until `partition` has the leader `leader`, which is -1 for none, and `isr_count` in-sync replicas.
    #[track_caller]
    pub fn wait_for_leader(&self, topic: &str, partition: i32, leader: i32, isr_count: usize) {
        let (consumer, name) = (self.create_consumer("probe"), self.prefix_name(topic));
        wait_until(&format!("{name}[{partition}] to have leader {leader} and {isr_count} in-sync replicas"), || {
            consumer.fetch_metadata(Some(&name), Duration::from_secs(2)).is_ok_and(|metadata| {
                let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
                partitions
                    .any(|entry| (entry.id(), entry.leader(), entry.isr().len()) == (partition, leader, isr_count))
            })
        });
    }

    pub fn delete_topic(&self, topic: &str) {
        block_on(self.create_admin_client().delete_topics(&[&self.prefix_name(topic)], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        wait_until("the topic to be deleted", || self.get_partition_count(topic).is_none());
    }

    pub fn get_topic_config(&self, topic: &str, key: &str) -> String {
        let name = self.prefix_name(topic);
        let descriptions = block_on(
            self.create_admin_client().describe_configs([&ResourceSpecifier::Topic(&name)], &AdminOptions::new()),
        );
        descriptions.unwrap().remove(0).unwrap().get(key).unwrap().value.clone().unwrap()
    }

    /// Deletes the records of partition 0 before `offset`.
    pub fn delete_records_before(&self, topic: &str, offset: i64) {
        block_on(
            self.create_admin_client()
                .delete_records(&self.build_partition_list(topic, 0..1, Offset::Offset(offset)), &AdminOptions::new()),
        )
        .unwrap();
    }

    pub fn get_partition_count(&self, topic: &str) -> Option<i32> {
        let metadata =
            wait_for("metadata", || self.create_consumer("probe").fetch_metadata(None, Duration::from_secs(5)).ok());
        metadata
            .topics()
            .iter()
            .find(|entry| entry.name() == self.prefix_name(topic))
            .map(|entry| entry.partitions().len() as i32)
    }

    pub fn build_partition_list(
        &self,
        topic: &str,
        partitions: std::ops::Range<i32>,
        offset: Offset,
    ) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        partitions.for_each(|index| list.add_partition_offset(&self.prefix_name(topic), index, offset).unwrap());
        list
    }

    /// Sends `(partition, key, value)` records and waits for their delivery.
    pub fn send_with_producer(
        &self,
        producer: &BaseProducer,
        topic: &str,
        records: impl IntoIterator<Item = (i32, Option<String>, String)>,
    ) {
        let name = self.prefix_name(topic);
        for (partition, key, value) in records {
            let record = BaseRecord { key: key.as_ref(), ..BaseRecord::to(&name).partition(partition).payload(&value) };
            producer.send(record).map_err(|(error, _)| error).unwrap();
            producer.poll(Duration::ZERO);
        }
        flush_producer(producer);
    }

    pub fn send_records(&self, topic: &str, records: impl IntoIterator<Item = (i32, Option<String>, String)>) {
        self.send_with_producer(&self.create_producer(&[]), topic, records);
    }

    /// Sends each number as both key and value, round-robin over the first `partitions` partitions.
    pub fn send_numbers(&self, topic: &str, partitions: i32, numbers: std::ops::Range<u64>) {
        self.send_records(topic, numbers.map(|n| ((n % partitions as u64) as i32, Some(n.to_string()), n.to_string())));
    }

    /// Reads all committed records of `topic`, in offset order within each partition.
    pub fn read_records(&self, topic: &str) -> Vec<OwnedMessage> {
        self.read_with_consumer(&self.create_consumer("reader"), topic, Offset::Beginning)
    }

    /// Reads every partition of `topic` from `start` to its end. `consumer` must have `enable.partition.eof`.
    pub fn read_with_consumer(&self, consumer: &BaseConsumer, topic: &str, start: Offset) -> Vec<OwnedMessage> {
        let partitions = self.get_partition_count(topic).expect("the topic must exist");
        consumer.assign(&self.build_partition_list(topic, 0..partitions, start)).unwrap();
        let (mut records, mut eof_partitions) = (Vec::new(), std::collections::HashSet::new());
        while eof_partitions.len() < partitions as usize {
            match wait_for("records", || consumer.poll(Duration::from_secs(1))) {
                Ok(record) => records.push(record.detach()),
                Err(KafkaError::PartitionEOF(partition)) => _ = eof_partitions.insert(partition),
                // Transient errors occur while a broker restarts.
                Err(_) => {}
            }
        }
        records
    }

    /// Returns the last stable offset of partition 0.
    pub fn get_end_offset(&self, topic: &str) -> i64 {
        self.create_consumer("probe").fetch_watermarks(&self.prefix_name(topic), 0, KAFKA_TIMEOUT).unwrap().1
    }

    /// Returns the log start offset and the high watermark of partition 0, or `None` if the topic is not available.
    pub fn get_offset_range(&self, topic: &str) -> Option<std::ops::Range<i64>> {
        let consumer: BaseConsumer =
            self.create_client_config(&[("isolation.level", "read_uncommitted")]).create().unwrap();
        self.get_partition_count(topic)?;
        consumer.fetch_watermarks(&self.prefix_name(topic), 0, KAFKA_TIMEOUT).ok().map(|(start, end)| start..end)
    }

    pub fn read_values(&self, topic: &str) -> Vec<String> {
        self.read_records(topic).iter().map(get_value_text).collect()
    }

    /// Parses the values of `topic` as numbers and sorts them.
    pub fn read_numbers(&self, topic: &str) -> Vec<u64> {
        let mut numbers: Vec<_> = self.read_values(topic).iter().map(|value| value.parse().unwrap()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Returns the committed offsets of group `@g`, with -1 for a partition that has none.
    pub fn get_committed_offsets(&self, topic: &str, partitions: i32) -> Vec<i64> {
        let list = self
            .create_consumer("g")
            .committed_offsets(self.build_partition_list(topic, 0..partitions, Offset::Invalid), KAFKA_TIMEOUT)
            .unwrap();
        list.elements()
            .iter()
            .map(|entry| if let Offset::Offset(offset) = entry.offset() { offset } else { -1 })
            .collect()
    }

    pub fn commit_offset(&self, topic: &str, offset: i64) {
        let consumer = self.create_consumer("g");
        wait_until("a commit", || {
            consumer.commit(&self.build_partition_list(topic, 0..1, Offset::Offset(offset)), CommitMode::Sync).is_ok()
        });
    }
}

/// Runs `action` of tests/peers/JavaClient.java with `request` on its stdin, and asserts that it succeeds.
pub fn run_java_client(action: &str, request: &serde_json::Value) {
    let mut command = Command::new(get_repository_path("dev/kafka"));
    command.arg("java").arg(get_repository_path("tests/peers/JavaClient.java")).arg(action);
    let mut process = Process::start(command);
    process.write_stdin(request.to_string());
    drop(process.child.stdin.take());
    process.wait().assert_success();
}

pub fn flush_producer(producer: &BaseProducer) {
    let started = std::time::Instant::now();
    while producer.in_flight_count() > 0 {
        assert!(started.elapsed() < KAFKA_TIMEOUT * 2, "timed out flushing the test producer");
        producer.poll(Duration::from_millis(1));
    }
}

pub fn get_value_text(record: &OwnedMessage) -> String {
    String::from_utf8_lossy(record.payload().unwrap_or_default()).into_owned()
}

pub fn get_header(record: &OwnedMessage, name: &str) -> Option<String> {
    use rdkafka::message::Headers;
    let value = record.headers()?.iter().filter(|header| header.key == name).last()?.value?;
    Some(String::from_utf8_lossy(value).into_owned())
}
