//! The pipeline's settings for keyed state, and what a stateful step requires of the source.

use std::path::PathBuf;

use crate::config::{Item, Table};
use crate::record::is_topic_name;
use crate::source::{OffsetStore, SourceConfig, Subscription};

/// With a step's name and a suffix, it fits in a topic's name.
const MAX_GROUP_BYTES: usize = 130;

#[derive(Clone)]
pub struct StateSettings {
    /// `None` for the default.
    pub directory: Option<PathBuf>,
    pub cache_bytes: usize,
}

impl StateSettings {
    pub(in crate::pipeline) fn read(runtime: Option<&Table>) -> StateSettings {
        let directory = runtime.and_then(|table| table.read_optional("state_directory", Item::read_path));
        let cache_bytes = runtime.and_then(|table| table.read_optional("state_cache", |item| item.read_size(64 << 10)));
        StateSettings { directory, cache_bytes: cache_bytes.unwrap_or(64 << 20) }
    }

    /// Pipelines may share a `state_directory`, so each group has a subdirectory.
    pub fn find_directory(&self, group: &str) -> PathBuf {
        let default = || crate::files::find_cache_directory().unwrap_or_default().join("state");
        self.directory.clone().unwrap_or_else(default).join(group)
    }

    /// Reports at `item` why a stateful pipeline cannot have `source`.
    pub(in crate::pipeline) fn validate_source(item: &Item, source: &SourceConfig) -> Option<()> {
        let reason = match source {
            SourceConfig::File(_) => return Some(()),
            SourceConfig::Http(_) => "must be Kafka or a file for a stateful step; write the requests to a topic first",
            SourceConfig::Kafka(config) if config.offset_store != OffsetStore::Group => {
                "needs a `group.id` for a stateful step, which commits its state with the group's offsets"
            }
            SourceConfig::Kafka(config) => match config.properties.get("group.id").unwrap_or_default() {
                _ if !matches!(config.subscription, Subscription::Topics(_)) => {
                    "must list its `topics` for a stateful step, whose state belongs to their partitions"
                }
                group if !is_topic_name(group.as_bytes()) || group.len() > MAX_GROUP_BYTES => {
                    "needs a `group.id` of at most 130 letters, digits, dots, hyphens and underscores, which names the topics of its state"
                }
                _ if config.properties.get("isolation.level") == Some("read_uncommitted") => {
                    "must have the `isolation.level` read_committed for a stateful step"
                }
                _ => return Some(()),
            },
        };
        item.report_invalid(reason)
    }
}
