//! The topics that one Kafka sink writes to.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use anyhow::bail;
use parking_lot::Mutex;

use super::KafkaConfig;
use super::requirements::ProducerRequirements;
use crate::connector::SinkError;
use crate::kafka::AdminClient;
use crate::record::Events;
use crate::sink::TopicPredicate;

/// A template that yields more topics than this probably refers to the wrong field, such as an ID. Lookups that are
/// already pending when the limit is reached still complete.
const MAX_TOPICS: usize = 10_000;

pub struct Target {
    pub config: KafkaConfig,
    admin_client: Arc<AdminClient>,
    /// Set if the source is on the same cluster.
    is_source_topic: Option<TopicPredicate>,
    /// Topics that are known to exist.
    known_topics: Mutex<HashSet<String>>,
    /// The ID of each topic at its last lookup.
    topic_ids: Mutex<HashMap<String, [i64; 2]>>,
    requirements: Arc<ProducerRequirements>,
}

/// Why an event cannot be enqueued.
pub enum CheckFailure {
    /// The event's topic needs a lookup with [`Target::ensure_topic_exists`].
    UnknownTopic,
    Error(SinkError),
}

impl Target {
    /// Blocks to check or create a fixed topic.
    pub fn new(
        config: &KafkaConfig,
        admin_client: Arc<AdminClient>,
        is_source_topic: Option<TopicPredicate>,
        requirements: Arc<ProducerRequirements>,
    ) -> anyhow::Result<Target> {
        let target = Target {
            config: config.clone(),
            admin_client,
            is_source_topic,
            known_topics: Mutex::default(),
            topic_ids: Mutex::default(),
            requirements,
        };
        if let Some(topic) = &config.topic {
            target.ensure_topic_exists(topic)?;
        }
        Ok(target)
    }

    #[inline]
    pub fn get_topic<'a>(&'a self, events: &'a Events, index: usize) -> &'a str {
        self.config
            .topic
            .as_deref()
            .or_else(|| events.get_topic(index))
            .expect("each event of a templated sink must have a topic")
    }

    /// Returns the first event in `range` that cannot be enqueued, without blocking.
    pub fn find_first_failure(&self, events: &Events, range: Range<usize>) -> Option<(usize, CheckFailure)> {
        let limit = self.config.max_bytes.filter(|&limit| events.messages.bytes().len() > limit);
        let oversized =
            limit.and_then(|limit| range.clone().find(|&index| events.messages.get(index).size_bytes() > limit));
        self.find_first_topic_failure(events, range.start..oversized.unwrap_or(range.end)).or_else(|| {
            let size = events.messages.get(oversized?).size_bytes();
            let reason = format!("the event ({size} bytes) is too large for `message.max.bytes`");
            Some((oversized?, CheckFailure::Error(SinkError::Rejected(reason))))
        })
    }

    fn find_first_topic_failure(&self, events: &Events, range: Range<usize>) -> Option<(usize, CheckFailure)> {
        let check_count = if self.config.topic.is_some() { 1 } else { range.len() };
        let known_topics = self.known_topics.lock();
        let index = range.take(check_count).find(|&index| !known_topics.contains(self.get_topic(events, index)))?;
        let topic = self.get_topic(events, index);
        let is_source_topic = self.is_source_topic.as_ref().is_some_and(|predicate| predicate(topic));
        let reason = if self.config.topic.is_none() && is_source_topic {
            format!("the event's topic {topic} is a source topic of the pipeline")
        } else if known_topics.len() >= MAX_TOPICS {
            format!("the sink has reached its limit of {MAX_TOPICS} topics")
        } else {
            return Some((index, CheckFailure::UnknownTopic));
        };
        Some((index, CheckFailure::Error(SinkError::Rejected(reason))))
    }

    /// Makes the next request for `topic` look it up again.
    pub fn invalidate_topic(&self, topic: &str) {
        self.known_topics.lock().remove(topic);
    }

    /// Blocks for up to several request timeouts, so the producer thread must not call it.
    pub fn ensure_topic_exists(&self, topic: &str) -> anyhow::Result<()> {
        if self.admin_client.fetch_partition_counts(Some(topic))?.is_empty() {
            let Some(settings) = &self.config.create else {
                bail!("topic {topic} does not exist; create it, or set `create_topic = true`");
            };
            self.admin_client.create_topic(topic, settings)?;
            tracing::info!("created topic {topic} with {} partitions", settings.partitions);
        }
        // Not an error: without the topic's limit, the producer thread halves the batch size after each rejection.
        if let Err(error) = self.update_requirements(topic) {
            tracing::debug!("the size limit of topic {topic} is unknown: {error:#}");
        }
        self.known_topics.lock().insert(topic.to_owned());
        Ok(())
    }

    fn update_requirements(&self, topic: &str) -> anyhow::Result<()> {
        let (id, max_message_bytes) = self.admin_client.describe_topic(topic)?;
        if self.topic_ids.lock().insert(topic.to_owned(), id).is_some_and(|previous_id| previous_id != id) {
            tracing::warn!("topic {topic} was deleted and recreated");
            self.requirements.record_recreated_topic();
        }
        self.requirements.limit_batch_bytes(max_message_bytes?);
        Ok(())
    }
}
