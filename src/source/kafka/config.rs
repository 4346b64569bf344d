//! The settings of a Kafka source.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use regex::Regex;

use super::OffsetRange;
use crate::config::{Item, Table, collect_all, suggest_name};
use crate::kafka::{GroupMember, OffsetSpec, Properties, warn_about_ignored_properties};
use crate::record::{Guarantee, Offsets, Partition, TOPIC_NAME_RULE, is_topic_name};

#[derive(Clone)]
pub struct KafkaConfig {
    pub properties: Properties,
    pub subscription: Subscription,
    /// The start position of a pipeline that has no stored offsets for any partition.
    pub start: OffsetSpec,
    pub offset_store: OffsetStore,
    /// The records are dead letters, which are unwrapped to the original records.
    pub reads_dead_letters: bool,
}

#[derive(Clone, Debug)]
pub enum Subscription {
    Topics(Vec<String>),
    Pattern {
        pattern: Regex,
        exclude: Vec<Regex>,
    },
    /// Manually assigned partitions, each with the offset to use until one is stored.
    Assign(Offsets),
}

/// Where offsets are stored.
#[derive(Clone, Debug, PartialEq)]
pub enum OffsetStore {
    Group,
    File(PathBuf),
    /// Stores no offsets, and reads about the last `record_count` records.
    Tail {
        record_count: usize,
    },
    /// Stores no offsets, and starts at those of [`Subscription::Assign`].
    Discard,
    /// Stores offsets in memory, and reads only this range.
    Range(OffsetRange),
}

impl KafkaConfig {
    /// Returns how long a member still owns its partitions after it stops sending heartbeats.
    pub fn compute_lease(&self) -> Option<Duration> {
        let session_timeout = self.properties.get_duration("session.timeout.ms").unwrap_or(Duration::from_secs(45));
        (self.offset_store == OffsetStore::Group)
            .then(|| session_timeout.saturating_sub(self.get_heartbeat_interval()).max(session_timeout / 2))
    }

    pub(super) fn get_heartbeat_interval(&self) -> Duration {
        self.properties.get_duration("heartbeat.interval.ms").unwrap_or(Duration::from_secs(3))
    }

    pub fn from_table(
        table: &Table,
        shared_properties: &Properties,
        guarantee: Guarantee,
        default_offsets_file: PathBuf,
    ) -> Option<KafkaConfig> {
        let properties = shared_properties.resolve_for_table(table, guarantee);
        let in_group = properties.as_ref().is_some_and(|properties| properties.get("group.id").is_some());
        let subscription = Subscription::from_table(table, in_group);
        let offset_store = match table.get("offsets_file") {
            Some(item) if in_group => {
                item.report_invalid("has no effect with `group.id`, because the group stores the offsets")
            }
            Some(item) => item.read_path().map(OffsetStore::File),
            None => Some(if in_group { OffsetStore::Group } else { OffsetStore::File(default_offsets_file) }),
        };
        let start = read_start(table, properties.as_ref().and_then(|properties| properties.get("auto.offset.reset")));
        let properties = properties?;
        if shared_properties.get("group.id").is_some() && !in_group {
            let help = "a `kafka` table with its own `bootstrap.servers` inherits nothing: move `group.id` into it";
            return table.item().report_invalid_with_help("leaves the `group.id` of [kafka] unused", help);
        }
        if let Err(error) = GroupMember::build_properties(&properties).validate_offline(true) {
            return table.item().report_invalid(format!("has invalid Kafka properties: {error}"));
        }
        warn_about_ignored_properties(&properties);
        Some(KafkaConfig {
            properties,
            subscription: subscription?,
            start: start?,
            offset_store: offset_store?,
            reads_dead_letters: false,
        })
    }
}

fn read_start(table: &Table, reset: Option<&str>) -> Option<OffsetSpec> {
    let reset = match reset.map(str::to_lowercase).as_deref() {
        None | Some("") => None,
        Some("smallest" | "earliest" | "beginning") => Some(OffsetSpec::Earliest),
        Some("largest" | "latest" | "end") => Some(OffsetSpec::Latest),
        Some(_) => table.item().report_invalid("supports only earliest or latest for `auto.offset.reset`"),
    };
    let Some(item) = table.get("start") else { return Some(reset.unwrap_or(OffsetSpec::Earliest)) };
    let start = item.read_parsed("\"earliest\", \"latest\" or a time such as \"2026-07-29T10:00:00Z\"", |text| {
        match text.to_lowercase().as_str() {
            "earliest" => Some(OffsetSpec::Earliest),
            "latest" => Some(OffsetSpec::Latest),
            _ => text.parse().ok().map(OffsetSpec::At),
        }
    })?;
    if reset.is_some_and(|reset| reset != start) {
        return item.report_invalid_with_help(
            "contradicts `auto.offset.reset`",
            "both set the start position; remove one of them",
        );
    }
    Some(start)
}

impl Subscription {
    fn from_table(table: &Table, in_group: bool) -> Option<Subscription> {
        let validate_topic = |item: &Item, name: String| match is_topic_name(name.as_bytes()) {
            true => Some(name),
            false => item.report_invalid_with_help(
                format!("has an invalid name: {TOPIC_NAME_RULE}"),
                "use `topic_pattern` for a pattern",
            ),
        };
        let read_anchored_regex = |item: &Item| {
            item.read_regex(|pattern| Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))))
        };
        let (selection, exclude) =
            (table.get_one_of(&["topics", "topic_pattern", "assign"]), table.get("exclude_topics"));
        let (key, item) = selection?;
        let exclude = match exclude {
            Some(exclude) if key != "topic_pattern" => exclude.report_invalid("requires `topic_pattern`"),
            exclude => exclude.map_or(Some(Vec::new()), |item| item.read_each(read_anchored_regex)),
        };
        match key {
            "topic_pattern" => Some(Subscription::Pattern { pattern: read_anchored_regex(&item)?, exclude: exclude? }),
            "topics" => match item.read_each(|item| validate_topic(item, item.read_string()?))? {
                topics if topics.is_empty() => item.report_invalid("must name a topic"),
                topics => Some(Subscription::Topics(topics)),
            },
            _ if in_group => {
                item.report_invalid_with_help("conflicts with `group.id`", "a consumer group assigns the partitions")
            }
            _ => {
                let start_offsets = collect_all(item.flatten_table(&|_, _| true)?.into_iter().map(|(name, item)| {
                    let parts =
                        name.rsplit_once('.').and_then(|(name, index)| Some((name, index.parse::<u16>().ok()?)));
                    let (name, index) =
                        parts.or_else(|| item.report_invalid("must have the form { topic = { 0 = 42 } }"))?;
                    let topic = validate_topic(&item, name.to_owned())?.into();
                    Some((Partition { topic, index: index.into() }, item.read_integer(0..=i64::MAX)?))
                }))?;
                if start_offsets.is_empty() {
                    item.report_invalid("must name a partition")
                } else {
                    Some(Subscription::Assign(start_offsets.into_iter().collect()))
                }
            }
        }
    }

    /// Returns the topics that are configured by name.
    pub fn list_named_topics(&self) -> Vec<&str> {
        match self {
            Subscription::Topics(topics) => topics.iter().map(String::as_str).collect(),
            Subscription::Assign(start_offsets) => start_offsets.keys().map(|partition| &*partition.topic).collect(),
            Subscription::Pattern { .. } => Vec::new(),
        }
    }

    pub fn includes_topic(&self, topic: &str) -> bool {
        match self {
            // Topics that start with two underscores are internal to Kafka.
            Subscription::Pattern { pattern, exclude } => {
                pattern.is_match(topic)
                    && !topic.starts_with("__")
                    && !exclude.iter().any(|exclude| exclude.is_match(topic))
            }
            _ => self.list_named_topics().contains(&topic),
        }
    }

    /// Returns the subscribed partitions among the topics in `partition_counts`, in sorted order.
    pub fn select_partitions(&self, partition_counts: &BTreeMap<String, i32>, own_topics: &[String]) -> Vec<Partition> {
        let subscribed =
            partition_counts.iter().filter(|(name, _)| self.includes_topic(name) && !own_topics.contains(name));
        let partitions = subscribed
            .flat_map(|(name, &count)| (0..count).map(|index| Partition { topic: name.as_str().into(), index }));
        partitions
            .filter(|partition| {
                if let Subscription::Assign(start_offsets) = self {
                    start_offsets.contains_key(partition)
                } else {
                    true
                }
            })
            .collect()
    }

    /// Fails if a configured topic or partition does not exist, or is one of `own_topics`.
    pub fn validate_topics(
        &self,
        partition_counts: &BTreeMap<String, i32>,
        own_topics: &[String],
    ) -> anyhow::Result<()> {
        for name in self.list_named_topics() {
            if own_topics.iter().any(|own_topic| own_topic == name) {
                bail!("the pipeline would read topic {name}, which it writes on the same cluster");
            }
            if !partition_counts.contains_key(name) {
                let suggestion = suggest_name(name, partition_counts.keys().map(String::as_str))
                    .map(|suggestion| format!("; did you mean {suggestion}?"));
                bail!(
                    "topic {name} does not exist, or these credentials are not authorized to describe it{}",
                    suggestion.unwrap_or_default()
                );
            }
        }
        if let Subscription::Assign(start_offsets) = self
            && let Some(missing) =
                start_offsets.keys().find(|partition| partition.index >= partition_counts[&*partition.topic])
        {
            bail!("{missing} does not exist: the topic has {} partitions", partition_counts[&*missing.topic]);
        }
        Ok(())
    }
}
