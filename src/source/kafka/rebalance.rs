//! Applies assignment changes one at a time, without blocking the event loop:
//!
//! ```text
//! Stable --Assign--> Resolving --stored offsets read, assign-----------------> Stable
//! Stable --Revoke--> Revoking  --records completed and committed, unassign--> Stable
//! Stable --Reset---> Revoking  --records completed and committed--> Resolving --> Stable
//! ```
//!
//! A reset moves offsets backwards, which needs new epochs. The group is not involved in it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use super::{KafkaSource, OffsetStore};
use crate::connector::SourceEvent;
use crate::kafka::{ErrorCode, GroupEvent, OffsetReset, UNKNOWN_OFFSET};
use crate::record::{Checkpoint, Checkpoints, Epoch, Partition};
use crate::task::{BackgroundTask, RestartRequired};

const RESOLVE_RETRY_DELAY: Duration = Duration::from_millis(500);

pub(super) enum AssignmentChange {
    Assign(Vec<Partition>),
    Revoke(Vec<Partition>),
    Reset(Vec<(Epoch, OffsetReset)>),
}

pub(super) enum RebalancePhase {
    Stable,
    Resolving(Transfer, BackgroundTask<anyhow::Result<Checkpoints>>),
    Revoking(Transfer),
}

/// The partitions that a phase applies to.
pub(super) struct Transfer {
    partitions: Vec<Partition>,
    /// One for each partition during a reset, and otherwise empty.
    resets: Vec<OffsetReset>,
}

impl RebalancePhase {
    fn is_resetting(&self) -> bool {
        matches!(self, RebalancePhase::Resolving(it, _) | RebalancePhase::Revoking(it) if !it.resets.is_empty())
    }
}

impl KafkaSource {
    pub(super) fn poll_group_events(&mut self, events: &mut Vec<SourceEvent>) -> anyhow::Result<()> {
        let Some(group) = self.group.clone() else { return Ok(()) };
        let poll_gap = std::mem::replace(&mut self.last_poll, Instant::now()).elapsed();
        if poll_gap > self.get_duration_property("max.poll.interval.ms", 300_000) / 2 {
            tracing::warn!(
                "no poll for {poll_gap:.1?}, over half of `max.poll.interval.ms`: \
                 the process was starved of CPU or suspended"
            );
        }
        // librdkafka detects an eviction with a delay, during which stale records could be written after the new
        // owner's.
        if self.config.compute_lease().is_some_and(|duration| poll_gap > duration) {
            return Err(self.abandon_partitions(
                "the process was suspended for longer than its lease, so the group may have evicted it",
                events,
            ));
        }
        while let Some(event) = group.member.next_event() {
            match event {
                GroupEvent::Assign(_) if !self.assigned.is_empty() && self.is_evicted() => {
                    return Err(self.abandon_partitions("the group evicted this member during a rebalance", events));
                }
                GroupEvent::Assign(partitions) => {
                    self.member_id = group.member.get_member_id();
                    self.changes.push_back(AssignmentChange::Assign(partitions));
                }
                // A reset may wait for the coordinator, and the other partitions must not be read meanwhile.
                GroupEvent::Revoke(_) if self.phase.is_resetting() && self.is_evicted() => {
                    return Err(self.abandon_partitions("the group evicted this member during an offset reset", events));
                }
                GroupEvent::Revoke(partitions) => self.changes.push_back(AssignmentChange::Revoke(partitions)),
                GroupEvent::Committed(result) => {
                    events.push(SourceEvent::Committed(result.map_err(|error| error.to_string())));
                    // The group has rebalanced without this member, so no later commit can succeed.
                    if let (
                        RebalancePhase::Revoking(Transfer { partitions, .. }),
                        Err(ErrorCode::IllegalGeneration | ErrorCode::UnknownMemberId),
                    ) = (&self.phase, result)
                    {
                        events.push(self.build_revoked_event(partitions, true));
                    }
                }
            }
        }
        // This protocol sends no event for an empty first assignment.
        if self.member_id.is_empty() && self.config.properties.get("group.protocol") == Some("consumer") {
            self.member_id = group.member.get_member_id();
            self.last_change = (!self.member_id.is_empty()).then(Instant::now);
        }
        match group.member.get_fatal_error() {
            Some(error) => bail!("the Kafka consumer has failed: {error}"),
            None => Ok(()),
        }
    }

    /// Reports all partitions as lost, and returns the error that restarts the source to rejoin the group.
    fn abandon_partitions(&self, reason: &str, events: &mut Vec<SourceEvent>) -> anyhow::Error {
        events.push(SourceEvent::Revoked { epochs: self.assigned.values().copied().collect(), is_lost: true });
        RestartRequired(reason.to_owned()).into()
    }

    fn build_revoked_event(&self, partitions: &[Partition], is_lost: bool) -> SourceEvent {
        SourceEvent::Revoked {
            epochs: partitions.iter().filter_map(|partition| self.assigned.get(partition).copied()).collect(),
            is_lost,
        }
    }

    pub(super) fn queue_reset(&mut self, epoch: Epoch, reset: OffsetReset) {
        match self.changes.back_mut() {
            Some(AssignmentChange::Reset(resets)) => resets.push((epoch, reset)),
            _ => self.changes.push_back(AssignmentChange::Reset(vec![(epoch, reset)])),
        }
    }

    pub(super) fn advance_rebalance(&mut self, events: &mut Vec<SourceEvent>) -> anyhow::Result<()> {
        self.phase = match std::mem::replace(&mut self.phase, RebalancePhase::Stable) {
            RebalancePhase::Resolving(transfer, task) if !self.is_stopped => match task.take_result() {
                Some(Ok(stored)) => return self.assign_partitions(transfer, &stored, events),
                Some(Err(error)) if error.is::<RestartRequired>() => return Err(error),
                Some(Err(error)) => {
                    self.group.iter().for_each(|group| group.member.report_error(format!("{error:#}")));
                    self.start_resolving(transfer, RESOLVE_RETRY_DELAY)
                }
                None => RebalancePhase::Resolving(transfer, task),
            },
            RebalancePhase::Stable => match self.changes.pop_front() {
                Some(change) => self.start_change(change, events),
                None => RebalancePhase::Stable,
            },
            other => other,
        };
        Ok(())
    }

    fn start_change(&mut self, change: AssignmentChange, events: &mut Vec<SourceEvent>) -> RebalancePhase {
        let (transfer, is_lost) = match change {
            AssignmentChange::Assign(partitions) => {
                return self.start_resolving(Transfer { partitions, resets: Vec::new() }, Duration::ZERO);
            }
            AssignmentChange::Revoke(partitions) => {
                let is_evicted = self.is_evicted();
                if is_evicted {
                    tracing::warn!(
                        "the group has evicted this member; rejoining, and uncommitted records will be read again"
                    );
                }
                (Transfer { partitions, resets: Vec::new() }, is_evicted || self.group.is_none())
            }
            AssignmentChange::Reset(resets) => {
                // A partition may have been revoked since, or have reported the reset twice.
                let current =
                    resets.into_iter().filter(|(epoch, reset)| self.assigned.get(&reset.partition) == Some(epoch));
                let resets: BTreeMap<_, _> = current.map(|(_, reset)| (reset.partition.clone(), reset)).collect();
                if resets.is_empty() {
                    return RebalancePhase::Stable;
                }
                let (partitions, resets) = resets.into_iter().unzip();
                (Transfer { partitions, resets }, self.is_evicted())
            }
        };
        events.push(self.build_revoked_event(&transfer.partitions, is_lost));
        RebalancePhase::Revoking(transfer)
    }

    /// Reads the stored offsets of the partitions in the background.
    fn start_resolving(&self, transfer: Transfer, delay: Duration) -> RebalancePhase {
        let (admin_client, start_offsets) = (self.admin_client.clone(), self.start_offsets.clone());
        // A weak reference, so that dropping the source leaves the group.
        let (group, partitions) = (self.group.as_ref().map(Arc::downgrade), transfer.partitions.clone());
        let local_offsets = match &self.config.offset_store {
            OffsetStore::Range(range) => range.checkpoints.lock().clone(),
            _ => self.offsets_file.as_ref().map(|file| file.offsets.clone()).unwrap_or_default(),
        };
        let task = BackgroundTask::start("kafka-offsets", &self.waker, move || {
            std::thread::sleep(delay);
            if !delay.is_zero() {
                // A topic that was deleted in the meantime would block the other partitions indefinitely.
                let partition_counts = admin_client.fetch_partition_counts(None)?;
                if !partitions.iter().all(|partition| partition_counts.contains_key(&*partition.topic)) {
                    bail!(RestartRequired("a topic was deleted while it was being assigned".into()));
                }
            }
            match group.and_then(|group| group.upgrade()) {
                Some(group) => group.fetch_offsets(&partitions, &start_offsets),
                None => Ok(local_offsets),
            }
        });
        RebalancePhase::Resolving(transfer, task)
    }

    fn assign_partitions(
        &mut self,
        Transfer { partitions, resets }: Transfer,
        stored: &Checkpoints,
        events: &mut Vec<SourceEvent>,
    ) -> anyhow::Result<()> {
        if resets.is_empty() {
            if let Some(group) = &self.group {
                group.member.acknowledge_assignment().context("cannot assign the partitions")?;
            }
            self.last_change = Some(Instant::now());
            if !partitions.is_empty() {
                tracing::info!("reading {}", format_partitions(partitions.iter()));
            }
        }
        for (index, partition) in partitions.into_iter().enumerate() {
            let known = [stored, &self.start_offsets, &self.unassigned].into_iter().find_map(|map| map.get(&partition));
            let mut checkpoint = known.cloned().unwrap_or(UNKNOWN_OFFSET.into());
            if let Some(reset) = resets.get(index) {
                checkpoint = self.apply_reset(reset, checkpoint);
                events.push(SourceEvent::OffsetOutOfRange);
            }
            let (epoch, position) = (Epoch::allocate_next(), checkpoint.offset);
            let is_committed = position == UNKNOWN_OFFSET || stored.get(&partition) == Some(&checkpoint);
            // A partition that was created after the drain began has nothing to drain.
            let mut drain_end = self.drain_ends.as_ref().map(|ends| ends.get(&partition).copied().unwrap_or(0));
            if self.repartition_topics.iter().any(|topic| **topic == *partition.topic) {
                self.repartition_epochs.insert(epoch);
                drain_end = None;
            }
            self.fetcher.add_partition(epoch, partition.clone(), &checkpoint, drain_end);
            self.assigned.insert(partition.clone(), epoch);
            events.push(SourceEvent::Assigned { epoch, partition, position, is_committed });
        }
        // Another change may be queued.
        (self.waker)();
        Ok(())
    }

    /// Returns where the partition continues. `stored` is kept if processing had not reached a truncation.
    fn apply_reset(&mut self, reset: &OffsetReset, stored: Checkpoint) -> Checkpoint {
        let is_same_topic = stored.topic_id.is_none() || stored.topic_id == reset.checkpoint.topic_id;
        let checkpoint =
            if is_same_topic && stored.offset < reset.checkpoint.offset { stored } else { reset.checkpoint.clone() };
        let (partition, offset) = (&reset.partition, checkpoint.offset.max(0));
        tracing::warn!(
            topic = &*partition.topic,
            partition = partition.index,
            offset,
            "{partition} {}; resetting the offset to {offset}",
            reset.reason
        );
        if let Some(drain_end) = self.drain_ends.as_mut().and_then(|ends| ends.get_mut(&reset.partition)) {
            *drain_end = reset.end_offset.min(*drain_end);
        }
        checkpoint
    }

    pub(super) fn unassign_partitions(&mut self) -> anyhow::Result<()> {
        let RebalancePhase::Revoking(transfer) = std::mem::replace(&mut self.phase, RebalancePhase::Stable) else {
            return Ok(());
        };
        for epoch in transfer.partitions.iter().filter_map(|partition| self.assigned.remove(partition)) {
            self.unassigned.extend(
                self.fetcher
                    .get_checkpoint(epoch, UNKNOWN_OFFSET)
                    .map(|(partition, checkpoint)| (partition, Checkpoint { leader_epoch: None, ..checkpoint })),
            );
            self.fetcher.remove_partition(epoch);
            self.repartition_epochs.remove(&epoch);
        }
        if !transfer.resets.is_empty() {
            self.phase = self.start_resolving(transfer, Duration::ZERO);
            return Ok(());
        }
        if !transfer.partitions.is_empty() {
            tracing::info!("no longer reading {}", format_partitions(transfer.partitions.iter()));
        }
        // Without a group, only a deleted topic is revoked. If it is recreated, it must be read from its start.
        if let Some(file) = &mut self.offsets_file {
            transfer.partitions.iter().for_each(|partition| _ = file.offsets.remove(partition));
        }
        // In a group an assignment always follows, and a drain is not complete before it.
        self.last_change = self.group.is_none().then(Instant::now);
        let Some(group) = &self.group else { return Ok(()) };
        group.member.acknowledge_revocation().context("cannot unassign the partitions")
    }
}

/// Formats `partitions` like `orders[0, 1], refunds[3]`.
fn format_partitions<'a>(partitions: impl Iterator<Item = &'a Partition>) -> String {
    let mut partitions: Vec<_> = partitions.collect();
    partitions.sort();
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic).map(|topic_partitions| match topic_partitions.len() {
        ..=12 => format!(
            "{}{:?}",
            topic_partitions[0].topic,
            topic_partitions.iter().map(|partition| partition.index).collect::<Vec<_>>()
        ),
        count => format!("{count} partitions of {}", topic_partitions[0].topic),
    });
    topics.collect::<Vec<_>>().join(", ")
}
