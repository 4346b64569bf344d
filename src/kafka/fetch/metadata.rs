//! Metadata requests: the brokers' addresses, and each partition's leader, leader epoch and topic ID.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, TopicName};
use uuid::Uuid;

use super::Shared;
use crate::kafka::wire::{Address, Connection, LazyConnection, check_error_code};
use crate::record::Partition;

/// Any broker can respond, so a slow one is abandoned earlier than `socket.timeout.ms` by default.
const METADATA_TIMEOUT: Duration = Duration::from_secs(10);
/// A broker that has lost its controller still responds, with stale metadata, so none is asked for longer than this.
const ROTATION_INTERVAL: Duration = Duration::from_secs(30);
/// Before this version, the leader epoch may be stale during a reassignment (KAFKA-9212).
const LEADER_EPOCH_VERSION: i16 = 9;

pub struct Metadata {
    pub brokers: BTreeMap<i32, Address>,
    topics: BTreeMap<Arc<str>, TopicMetadata>,
}

struct TopicMetadata {
    error_code: i16,
    id: Option<Uuid>,
    /// The leader and its epoch, by partition index. Each is -1 if it is unknown.
    leaders: BTreeMap<i32, (i32, i32)>,
}

#[derive(Clone, Copy)]
pub struct Leader {
    pub broker: i32,
    pub epoch: Option<i32>,
    pub topic_id: Option<Uuid>,
}

pub fn to_topic_name(topic: &str) -> TopicName {
    TopicName(topic.to_owned().into())
}

impl Metadata {
    pub async fn fetch(connection: &mut Connection, topics: &BTreeSet<Arc<str>>) -> anyhow::Result<Metadata> {
        let topics = topics.iter().map(|topic| MetadataRequestTopic::default().with_name(Some(to_topic_name(topic))));
        let request =
            MetadataRequest::default().with_topics(Some(topics.collect())).with_allow_auto_topic_creation(false);
        let version = connection.select_version::<MetadataRequest>(4..=12)?;
        let response = connection.send_request(&request, version).await?;
        let check_epoch = |epoch| if version >= LEADER_EPOCH_VERSION { epoch } else { -1 };
        let brokers = response.brokers.iter().filter_map(|broker| {
            Some((broker.node_id.0, Address { host: broker.host.to_string(), port: broker.port.try_into().ok()? }))
        });
        let topics = response.topics.iter().filter_map(|topic| {
            let leaders = topic.partitions.iter();
            let leaders = leaders
                .map(|entry| (entry.partition_index, (entry.leader_id.0, check_epoch(entry.leader_epoch))))
                .collect();
            let id = Some(topic.topic_id).filter(|id| !id.is_nil());
            Some((topic.name.as_ref()?.as_str().into(), TopicMetadata { error_code: topic.error_code, id, leaders }))
        });
        Ok(Metadata { brokers: brokers.collect(), topics: topics.collect() })
    }

    pub fn find_leader(&self, partition: &Partition) -> Result<Leader, String> {
        let topic = self.topics.get(&partition.topic).ok_or("the cluster's metadata omits the topic")?;
        check_error_code(topic.error_code).map_err(|error| format!("the topic is unavailable: {error}"))?;
        let &(broker, epoch) = topic.leaders.get(&partition.index).ok_or("the partition does not exist")?;
        match self.brokers.contains_key(&broker) {
            true => Ok(Leader { broker, epoch: (epoch >= 0).then_some(epoch), topic_id: topic.id }),
            false => Err("the partition has no leader".into()),
        }
    }

    pub fn list_topic_ids(&self) -> BTreeMap<Arc<str>, Uuid> {
        self.topics.iter().filter_map(|(name, topic)| Some((name.clone(), topic.id?))).collect()
    }
}

/// Requests metadata from any broker that responds.
pub struct MetadataClient<'a> {
    shared: &'a Shared,
    /// The bootstrap servers and the brokers. The first is the one that responded last.
    candidates: Vec<LazyConnection>,
    rotated_at: Instant,
}

impl<'a> MetadataClient<'a> {
    pub fn new(shared: &'a Shared) -> MetadataClient<'a> {
        let mut client = MetadataClient { shared, candidates: Vec::new(), rotated_at: Instant::now() };
        client.update_candidates(&BTreeMap::new());
        fastrand::shuffle(&mut client.candidates);
        client
    }

    fn update_candidates(&mut self, brokers: &BTreeMap<i32, Address>) {
        let addresses = || self.shared.settings.bootstrap_servers.iter().chain(brokers.values());
        self.candidates.retain(|candidate| addresses().any(|address| *address == candidate.address));
        for address in addresses() {
            if self.candidates.iter().all(|candidate| candidate.address != *address) {
                self.candidates.push(LazyConnection::new(self.shared.connector.clone(), address.clone()));
            }
        }
    }

    fn rotate_candidates(&mut self) {
        let count = self.candidates.len().min(1);
        self.candidates.rotate_left(count);
        self.rotated_at = Instant::now();
    }

    pub async fn fetch_metadata(&mut self, topics: &BTreeSet<Arc<str>>) -> Result<Metadata, String> {
        let timeout = self.shared.connector.request_timeout.min(METADATA_TIMEOUT);
        if self.rotated_at.elapsed() > ROTATION_INTERVAL {
            self.rotate_candidates();
        }
        let mut last_error = "`bootstrap.servers` has no valid address".to_owned();
        for _ in 0..self.candidates.len() {
            match self.candidates[0]
                .run_requests(timeout, async |connection| Metadata::fetch(connection, topics).await)
                .await
            {
                Ok(metadata) => {
                    self.update_candidates(&metadata.brokers);
                    return Ok(metadata);
                }
                Err(error) => last_error = error,
            }
            self.rotate_candidates();
        }
        Err(last_error)
    }
}
