//! Detects created and deleted topics and partitions.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::Context;

use super::rebalance::AssignmentChange;
use super::{KafkaSource, Subscription};
use crate::kafka::OffsetSpec;
use crate::record::{Offsets, Partition};
use crate::task::BackgroundTask;

/// The subscribed partitions, and the end offsets of those that are not being fetched.
pub(super) type MetadataRefresh = (Vec<Partition>, Offsets);

impl KafkaSource {
    /// Assigns new partitions, and revokes those whose topic was deleted.
    pub(super) fn update_subscription(&mut self, partitions: Vec<Partition>) -> anyhow::Result<()> {
        let previous = std::mem::replace(&mut self.partitions, partitions);
        let collect_topics = |partitions: &[Partition]| {
            partitions.iter().map(|partition| partition.topic.clone()).collect::<BTreeSet<_>>()
        };
        if let Some(group) = &self.group {
            // The group handles new partitions, and the creation and deletion of named topics.
            let is_pattern = matches!(self.config.subscription, Subscription::Pattern { .. });
            let current_topics = collect_topics(&self.partitions);
            if current_topics != collect_topics(&previous) && (is_pattern || self.last_refresh.is_none()) {
                group
                    .member
                    .subscribe(&current_topics.iter().map(|topic| &**topic).collect::<Vec<_>>())
                    .context("cannot subscribe")?;
            }
            return Ok(());
        }
        let subtract = |left: &[Partition], right: &[Partition]| {
            Some(left.iter().filter(|partition| right.binary_search(partition).is_err()).cloned().collect::<Vec<_>>())
                .filter(|missing| !missing.is_empty())
        };
        self.changes.extend(subtract(&previous, &self.partitions).map(AssignmentChange::Revoke));
        self.changes.extend(subtract(&self.partitions, &previous).map(AssignmentChange::Assign));
        Ok(())
    }

    pub(super) fn refresh_metadata(&mut self) -> anyhow::Result<()> {
        if let Some(result) = self.metadata_refresh.as_ref().and_then(BackgroundTask::take_result) {
            (self.metadata_refresh, self.last_refresh) = (None, Some(Instant::now()));
            // The fetcher already reports an outage.
            let Ok((mut partitions, end_offsets)) = result else { return Ok(()) };
            for (partition, end_offset) in end_offsets {
                if let Some(&epoch) = self.assigned.get(&partition) {
                    self.fetcher.update_end_offset(epoch, end_offset);
                }
            }
            // A broker's metadata may be stale, so a partition counts as deleted only if two consecutive responses omit
            // it.
            partitions.append(&mut std::mem::replace(&mut self.last_refreshed_partitions, partitions.clone()));
            partitions.sort();
            partitions.dedup();
            partitions
                .retain(|partition| self.drain_ends.as_ref().is_none_or(|offsets| offsets.contains_key(partition)));
            return self.update_subscription(partitions);
        }
        let interval = self.get_duration_property("topic.metadata.refresh.interval.ms", 5000);
        let is_due = self.last_refresh.get_or_insert_with(Instant::now).elapsed() >= interval;
        if is_due && self.metadata_refresh.is_none() && !self.is_stopped {
            let (admin_client, subscription, own_topics) =
                (self.admin_client.clone(), self.config.subscription.clone(), self.own_topics.clone());
            let stale = self.fetcher.list_stale_partitions(interval / 2);
            self.metadata_refresh = Some(BackgroundTask::start("kafka-metadata", &self.waker, move || {
                // Listing every topic is expensive on a large cluster, and only a pattern needs it.
                let named_topics: BTreeSet<_> = subscription.list_named_topics().into_iter().collect();
                let mut partition_counts = if named_topics.is_empty() {
                    admin_client.fetch_partition_counts(None)?
                } else {
                    Default::default()
                };
                for topic in named_topics {
                    partition_counts.extend(admin_client.fetch_partition_counts(Some(topic))?);
                }
                let end_offsets = admin_client.list_offsets(&stale, OffsetSpec::Latest).unwrap_or_default();
                Ok((subscription.select_partitions(&partition_counts, &own_topics), end_offsets))
            }));
        }
        Ok(())
    }
}
