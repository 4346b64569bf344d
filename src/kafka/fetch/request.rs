//! One Fetch request, and how its response changes the partitions.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use uuid::Uuid;

use super::metadata::to_topic_name;
use super::partition::{Follower, Mode, PartitionFetch, Route};
use super::settings::FetchSettings;
use super::{FetchEvent, RequestToken, Shared};
use crate::connector::SourceEvent;
use crate::kafka::log::{AbortedTransaction, Chunk, ChunkOrigin, SplitOptions, SplitResult, split_records};
use crate::kafka::wire::{Connection, check_error_code};
use crate::record::{Epoch, Partition};

/// From this version on, the client has to wait for the throttle time (KIP-219).
const CLIENT_THROTTLE_VERSION: i16 = 8;
/// From this version on, a topic is identified by its ID.
const TOPIC_ID_VERSION: i16 = 13;

#[derive(Default)]
pub struct FetchPlan {
    pub targets: Vec<FetchTarget>,
    pub max_bytes: usize,
    pub has_backlog: bool,
    pub avoids_followers: bool,
    /// A partition waits for the budget. The broker must then respond at once, or it would also wait for this request.
    pub has_blocked_partition: bool,
}

pub struct FetchTarget {
    pub token: RequestToken,
    pub served_at: Option<Instant>,
    partition: Partition,
    topic_id: Option<Uuid>,
    leader_epoch: Option<i32>,
    offsets: Range<i64>,
}

pub struct VersionedResponse {
    version: i16,
    response: FetchResponse,
}

impl FetchTarget {
    pub fn new(epoch: Epoch, fetch: &PartitionFetch, leader_epoch: Option<i32>) -> FetchTarget {
        FetchTarget {
            token: fetch.create_token(epoch),
            served_at: fetch.served_at,
            partition: fetch.partition.clone(),
            topic_id: fetch.topic_id,
            leader_epoch,
            offsets: fetch.next_offset..fetch.drain_end.unwrap_or(i64::MAX),
        }
    }
}

impl VersionedResponse {
    pub fn get_throttle(&self) -> Option<Duration> {
        let millis = self.response.throttle_time_ms;
        (millis > 0 && self.version >= CLIENT_THROTTLE_VERSION).then(|| Duration::from_millis(millis as u64))
    }
}

impl FetchPlan {
    pub async fn send_request(
        &self,
        settings: &FetchSettings,
        connection: &mut Connection,
    ) -> anyhow::Result<VersionedResponse> {
        let has_topic_ids = self.targets.iter().all(|target| target.topic_id.is_some());
        let version = connection.select_version::<FetchRequest>(4..=TOPIC_ID_VERSION - i16::from(!has_topic_ids))?;
        // A topic may appear more than once, which preserves the order of the partitions.
        let topics = self.targets.chunk_by(|a, b| a.partition.topic == b.partition.topic).map(|targets| {
            let partitions = targets.iter().map(|target| {
                FetchPartition::default()
                    .with_partition(target.partition.index)
                    .with_current_leader_epoch(target.leader_epoch.unwrap_or(-1))
                    .with_fetch_offset(target.offsets.start)
                    .with_partition_max_bytes(settings.max_partition_bytes)
            });
            FetchTopic::default()
                .with_topic(to_topic_name(&targets[0].partition.topic))
                .with_topic_id(targets[0].topic_id.unwrap_or_default())
                .with_partitions(partitions.collect())
        });
        let request = FetchRequest::default()
            .with_max_wait_ms(if self.has_blocked_partition { 0 } else { settings.max_wait.as_millis() as i32 })
            .with_min_bytes(settings.min_bytes)
            .with_max_bytes(settings.max_bytes.unwrap_or(self.max_bytes.try_into().unwrap_or(i32::MAX)))
            .with_isolation_level(settings.is_read_committed.into())
            .with_rack_id(if self.avoids_followers { "".into() } else { settings.rack.clone().into() })
            .with_topics(topics.collect());
        let response = connection.send_request(&request, version).await?;
        check_error_code(response.error_code)?;
        Ok(VersionedResponse { version, response })
    }

    /// Returns whether any partition has advanced.
    pub fn apply_response(&self, shared: &Shared, response: &VersionedResponse) -> bool {
        let partitions = response.response.responses.iter().flat_map(|topic| {
            topic.partitions.iter().map(|data| ((topic.topic.as_str(), topic.topic_id, data.partition_index), data))
        });
        let (partitions, mut has_progress): (HashMap<_, _>, _) = (partitions.collect(), false);
        for target in &self.targets {
            let key = match target.topic_id.filter(|_| response.version >= TOPIC_ID_VERSION) {
                Some(topic_id) => ("", topic_id, target.partition.index),
                None => (&*target.partition.topic, Uuid::nil(), target.partition.index),
            };
            // A throttled response has no partitions.
            let Some(&data) = partitions.get(&key) else { continue };
            // Before the lock is taken, because it reads and copies all of the data.
            let split = split_partition_data(target, data, shared.settings.is_read_committed);
            has_progress |= split.next_offset > target.offsets.start;
            shared.update_partition(target.token, |fetch, events| {
                check_error_code(data.error_code).map_err(|error| format!("the broker rejected the fetch: {error}"))?;
                if split.is_beyond_watermark && split.next_offset == target.offsets.start {
                    return Err("the next batch has an offset beyond the high watermark".into());
                }
                fetch.high_watermark = Some((data.high_watermark, Instant::now()));
                fetch.record_success(target.token.epoch, events);
                select_replica(shared, fetch, data.preferred_read_replica.0);
                emit_records(shared, fetch, target.token.epoch, split, events);
                Ok(())
            });
        }
        has_progress
    }
}

fn split_partition_data(target: &FetchTarget, data: &PartitionData, is_read_committed: bool) -> SplitResult {
    let aborted = data.aborted_transactions.iter().flatten().filter(|_| is_read_committed);
    let aborted =
        aborted.map(|entry| AbortedTransaction { first_offset: entry.first_offset, producer_id: entry.producer_id.0 });
    let options = SplitOptions {
        offsets: target.offsets.clone(),
        high_watermark: data.high_watermark,
        aborted: aborted.collect(),
    };
    split_records(data.records.as_deref().unwrap_or_default(), options)
}

/// Follows the leader's choice of a replica in `client.rack` (KIP-392), for a limited time.
fn select_replica(shared: &Shared, fetch: &mut PartitionFetch, preferred: i32) {
    let Route::Fetching { leader, leader_epoch, follower } = fetch.route else { return };
    let now = Instant::now();
    let follower = match follower {
        None if preferred >= 0 && preferred != leader && shared.known_brokers.lock().contains_key(&preferred) => {
            shared.settings.log_debug(format_args!("{}: fetching from replica {preferred}", fetch.partition));
            Some(Follower { broker: preferred, expires_at: now + shared.settings.replica_lease })
        }
        Some(follower) if now >= follower.expires_at => None,
        _ => return,
    };
    fetch.set_route(Route::Fetching { leader, leader_epoch, follower });
    shared.budget.changed.notify_waiters();
}

fn emit_records(
    shared: &Shared,
    fetch: &mut PartitionFetch,
    epoch: Epoch,
    split: SplitResult,
    events: &mut Vec<FetchEvent>,
) {
    let SplitResult { chunks, next_offset, leader_epochs, error, .. } = split;
    if next_offset == fetch.next_offset && error.is_none() {
        return;
    }
    leader_epochs.into_iter().for_each(|(start, leader_epoch)| fetch.record_leader_epoch(start, leader_epoch));
    let origin = Arc::new(ChunkOrigin {
        epoch,
        partition: fetch.partition.clone(),
        max_record_bytes: shared.settings.max_record_bytes,
    });
    let (to_event, response) =
        (|batch| FetchEvent::Source(SourceEvent::EncodedRecords(batch)), fetch.usage.add_response());
    events.extend(chunks.into_iter().map(|data| {
        let reservation = Box::new(shared.budget.reserve_bytes(&response, data.bytes.len()));
        to_event(Chunk::create_batch(origin.clone(), data, reservation))
    }));
    fetch.served_at = Some(Instant::now());
    fetch.skip_to(epoch, next_offset, events);
    if let Some(error) = error {
        events.push(to_event(Chunk::create_corrupt_batch(origin, next_offset, error)));
        fetch.set_mode(Mode::Finished);
    } else {
        fetch.finish_if_drained(epoch, events);
    }
}
