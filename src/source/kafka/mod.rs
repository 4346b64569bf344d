//! Reads from Kafka, as a consumer group member or with manually assigned partitions.

mod config;
mod group;
mod metadata_refresh;
mod offset_admin;
mod offset_range;
mod rebalance;
mod start_offsets;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
pub use config::{KafkaConfig, OffsetStore, Subscription};
use group::Group;
use metadata_refresh::MetadataRefresh;
pub use offset_admin::KafkaOffsetAdmin;
pub use offset_range::OffsetRange;
use rebalance::{AssignmentChange, RebalancePhase};

use super::OpenOptions;
use super::offsets_file::OffsetsFile;
use crate::connector::{Positions, Retention, Source, SourceEvent, TransactionOffsets};
use crate::kafka::{AdminClient, FetchEvent, Fetcher, FetcherOptions, GroupMember};
use crate::record::{Checkpoints, Epoch, Offsets, Partition, dead_letter, resume};
use crate::task::{BackgroundTask, Waker};

pub struct KafkaSource {
    config: KafkaConfig,
    fetcher: Fetcher,
    group: Option<Arc<Group>>,
    admin_client: Arc<AdminClient>,
    offsets_file: Option<OffsetsFile>,
    own_topics: Vec<String>,
    repartition_topics: Vec<String>,
    /// The assignments of their partitions.
    repartition_epochs: BTreeSet<Epoch>,
    waker: Waker,
    /// All subscribed partitions, including those assigned to other members.
    partitions: Vec<Partition>,
    /// Where a partition without a stored offset starts, if not at its first record.
    start_offsets: Arc<Checkpoints>,
    /// The offsets at which a drain ends.
    drain_ends: Option<Offsets>,
    assigned: BTreeMap<Partition, Epoch>,
    /// The topic ID of each partition that has been unassigned. Kafka deletes a group's offsets with their topic, so
    /// only this reveals that the topic has been recreated.
    unassigned: Checkpoints,
    phase: RebalancePhase,
    changes: VecDeque<AssignmentChange>,
    /// `None` until the first assignment.
    last_change: Option<Instant>,
    metadata_refresh: Option<BackgroundTask<anyhow::Result<MetadataRefresh>>>,
    last_refresh: Option<Instant>,
    /// The subscribed partitions in the last metadata response.
    last_refreshed_partitions: Vec<Partition>,
    /// The member ID under which the current partitions were assigned.
    member_id: String,
    last_poll: Instant,
    pending_events: Vec<SourceEvent>,
    is_stopped: bool,
}

impl KafkaSource {
    pub fn open(config: &KafkaConfig, options: OpenOptions) -> anyhow::Result<KafkaSource> {
        let OpenOptions { drain, mut own_topics, prefetch_bytes, repartition_topics, waker, .. } = options;
        let (first_start_offsets, config) = (options.start_offsets, &mut config.clone());
        if let Subscription::Topics(topics) = &mut config.subscription {
            topics.extend(repartition_topics.iter().cloned());
        }
        // A replay may write to the dead-letter topic that it reads, because it stops at the initial end offsets.
        own_topics.retain(|topic| !(config.reads_dead_letters && config.subscription.includes_topic(topic)));
        let admin_client = AdminClient::new(&config.properties)?;
        let (cluster_id, partition_counts) =
            (admin_client.get_cluster_id()?, admin_client.fetch_partition_counts(None)?);
        config.subscription.validate_topics(&partition_counts, &own_topics)?;
        let mut partitions = config.subscription.select_partitions(&partition_counts, &own_topics);
        if partitions.is_empty() {
            tracing::warn!("no topic matches `topic_pattern` yet");
        }
        let drain_ends = match &config.offset_store {
            OffsetStore::Range(range) => {
                partitions.retain(|partition| range.ends.contains_key(partition));
                Some(range.ends.clone())
            }
            _ => drain.then(|| start_offsets::fetch_drain_ends(&admin_client, &partitions)).transpose()?,
        };
        let (mut group, mut offsets_file) = (None, None);
        match &config.offset_store {
            OffsetStore::Group => {
                let member = GroupMember::new(&config.properties, waker.clone())?;
                group = Some(Arc::new(Group { member, cluster_id: cluster_id.clone() }));
            }
            OffsetStore::File(path) => offsets_file = Some(open_offsets_file(path, &cluster_id, waker.clone())?),
            OffsetStore::Tail { .. } | OffsetStore::Discard | OffsetStore::Range(_) => {}
        }
        let fetcher_options = FetcherOptions { reset_to: config.start, prefetch_bytes, waker: waker.clone() };
        let fetcher = Fetcher::start(&config.properties, fetcher_options)?;
        let is_first_run = || match &group {
            Some(group) => Ok(group.member.fetch_committed_offsets(&partitions)?.is_empty()),
            None => Ok(offsets_file.as_ref().is_none_or(|file| file.source_id.is_none())),
        };
        let start_offsets = match first_start_offsets.get() {
            Some(start_offsets) => start_offsets.clone(),
            None => start_offsets::resolve_start_offsets(&admin_client, &fetcher, config, &partitions, is_first_run)?,
        };
        first_start_offsets.get_or_init(|| start_offsets.clone());
        if let Some(file) = &mut offsets_file {
            // Version 1 of the file has no topic IDs, and an idle partition would never commit one.
            let mut changes = file.offsets.clone();
            changes.retain(|_, checkpoint| checkpoint.topic_id.is_none());
            changes = start_offsets::add_topic_ids(&fetcher, changes)?;
            if file.source_id.replace(cluster_id).is_none() {
                file.write_offsets(start_offsets.clone())?;
            } else if !changes.is_empty() {
                file.write_offsets(changes)?;
            }
        }
        let mut source = KafkaSource {
            config: config.clone(),
            fetcher,
            group,
            admin_client: Arc::new(admin_client),
            offsets_file,
            own_topics,
            repartition_topics,
            repartition_epochs: BTreeSet::new(),
            waker,
            partitions: Vec::new(),
            start_offsets: Arc::new(start_offsets),
            drain_ends,
            assigned: BTreeMap::new(),
            unassigned: Checkpoints::new(),
            phase: RebalancePhase::Stable,
            changes: VecDeque::new(),
            last_change: None,
            metadata_refresh: None,
            last_refresh: None,
            last_refreshed_partitions: partitions.clone(),
            member_id: String::new(),
            last_poll: Instant::now(),
            pending_events: Vec::new(),
            is_stopped: false,
        };
        source.update_subscription(partitions)?;
        Ok(source)
    }

    /// librdkafka does not report a static member's eviction during a rebalance, but the member ID changes.
    fn is_evicted(&self) -> bool {
        self.group
            .as_ref()
            .is_some_and(|group| self.member_id.is_empty() || group.member.get_member_id() != self.member_id)
    }

    fn get_duration_property(&self, property: &str, default_millis: u64) -> Duration {
        self.config.properties.get_duration(property).unwrap_or(Duration::from_millis(default_millis))
    }

    fn get_checkpoints(&self, positions: &Positions) -> Checkpoints {
        positions.iter().filter_map(|&(epoch, position)| self.fetcher.get_checkpoint(epoch, position)).collect()
    }

    fn take_fetch_events(&mut self, events: &mut Vec<SourceEvent>) {
        for (epoch, event) in self.fetcher.take_events() {
            match event {
                FetchEvent::Source(SourceEvent::EncodedRecords(batch)) if self.config.reads_dead_letters => {
                    events.push(SourceEvent::EncodedRecords(dead_letter::restore_encoded(batch)));
                }
                FetchEvent::Source(SourceEvent::EncodedRecords(batch)) if self.repartition_epochs.contains(&epoch) => {
                    events.push(SourceEvent::EncodedRecords(resume::restore_encoded(batch)));
                }
                FetchEvent::Source(event) => events.push(event),
                FetchEvent::Reset(reset) => self.queue_reset(epoch, reset),
            }
        }
    }
}

fn open_offsets_file(path: &Path, cluster_id: &str, waker: Waker) -> anyhow::Result<OffsetsFile> {
    let file = OffsetsFile::open(path, waker)?;
    check_cluster_id(path, file.source_id.as_deref(), cluster_id)?;
    Ok(file)
}

/// Fails if the offsets file at `path` belongs to another cluster.
fn check_cluster_id(path: &Path, stored_id: Option<&str>, cluster_id: &str) -> anyhow::Result<()> {
    if let Some(stored_id) = stored_id.filter(|stored_id| *stored_id != cluster_id) {
        bail!(
            "{} contains offsets of cluster {stored_id}, but the source is cluster {cluster_id}; \
             delete the file to reset the offsets",
            path.display()
        )
    }
    Ok(())
}

impl Source for KafkaSource {
    fn poll_events(&mut self, _: usize, events: &mut Vec<SourceEvent>) -> anyhow::Result<bool> {
        events.append(&mut self.pending_events);
        events.extend(self.offsets_file.as_ref().and_then(OffsetsFile::take_write_result).map(SourceEvent::Committed));
        self.poll_group_events(events)?;
        self.refresh_metadata()?;
        self.take_fetch_events(events);
        self.advance_rebalance(events)?;
        Ok(false)
    }

    fn start_commit(&mut self, positions: Positions) {
        let (checkpoints, is_evicted) = (self.get_checkpoints(&positions), self.is_evicted());
        let result = match (&mut self.offsets_file, &self.group) {
            (Some(file), _) => return file.start_write(checkpoints),
            (None, None) => {
                if let OffsetStore::Range(range) = &self.config.offset_store {
                    range.checkpoints.lock().extend(checkpoints);
                }
                Ok(())
            }
            _ if is_evicted => Err("this member has been evicted".to_owned()),
            (None, Some(group)) => match group.member.commit_async(&group.add_cluster_id(checkpoints)) {
                Ok(()) => return,
                Err(error) => Err(error.to_string()),
            },
        };
        self.pending_events.push(SourceEvent::Committed(result));
        (self.waker)();
    }

    fn stop_reading(&mut self) {
        self.is_stopped = true;
        self.assigned.values().for_each(|&epoch| self.fetcher.pause_partition(epoch));
    }

    fn is_assignment_stable(&self) -> bool {
        // A cooperative rebalance has two rounds, and a heartbeat response triggers the second.
        let rebalance_delay = self.config.get_heartbeat_interval() + Duration::from_secs(2);
        let has_all_partitions = self.assigned.len() >= self.partitions.len();
        let is_complete = has_all_partitions
            || self.last_change.is_some_and(|time| time.elapsed() > rebalance_delay) && !self.is_evicted();
        matches!(self.phase, RebalancePhase::Stable) && self.changes.is_empty() && is_complete
    }

    fn get_end_position(&self, epoch: Epoch) -> Option<i64> {
        self.fetcher.get_end_offset(epoch)
    }

    fn get_recent_end(&self, epoch: Epoch) -> Option<i64> {
        self.fetcher.get_recent_end(epoch)
    }

    fn retention(&self) -> Retention {
        Retention::Rewindable
    }

    fn pause_partition(&mut self, epoch: Epoch) {
        self.fetcher.pause_partition(epoch);
    }

    fn resume_at(&mut self, epoch: Epoch, position: i64) {
        if !self.is_stopped {
            self.fetcher.resume_at(epoch, position);
        }
    }

    fn release_revoked(&mut self) -> anyhow::Result<()> {
        self.unassign_partitions()
    }

    fn get_transaction_offsets(&self, positions: &Positions) -> Option<TransactionOffsets> {
        let group = self.group.as_ref()?;
        let metadata = Box::new(group.member.get_group_metadata()?);
        let offsets = group.add_cluster_id(self.get_checkpoints(positions));
        (!self.is_evicted()).then_some(TransactionOffsets { offsets, group: metadata })
    }
}
