//! Checks with a partition's leader that the log is still the one that was read, before it is fetched.

use std::collections::BTreeMap;
use std::time::Instant;

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest, OffsetForLeaderEpochRequest};

use super::metadata::{Leader, Metadata, to_topic_name};
use super::partition::{Mode, PartitionFetch, Route};
use super::{FetchEvent, OffsetReset, RequestToken, Shared, UNKNOWN_OFFSET};
use crate::connector::SourceEvent;
use crate::kafka::OffsetSpec;
use crate::kafka::wire::{Connection, check_error_code};
use crate::record::{Checkpoint, Epoch, Partition};

/// ListOffsets takes these in place of a time.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const CONSUMER: BrokerId = BrokerId(-1);

pub struct Validation {
    pub token: RequestToken,
    pub partition: Partition,
    pub checkpoint: Checkpoint,
}

/// What the leader states about a partition.
pub struct LogState {
    leader: Leader,
    start_offset: i64,
    high_watermark: i64,
    /// The last leader epoch that is not after the checkpoint's, and the offset at which it ends.
    epoch_end: Option<(i32, i64)>,
    /// Only requested for a checkpoint that is not valid.
    stable_offset: i64,
    reset_offset: Option<i64>,
}

/// The partitions that are being validated. One that has failed is left out of further requests.
type LogStates<'a> = BTreeMap<&'a Partition, (&'a Checkpoint, Result<LogState, String>)>;

enum Divergence {
    Recreated,
    Truncated { leader_epoch: i32, end_offset: i64 },
    PastEnd,
}

impl LogState {
    fn is_recreated(&self, checkpoint: &Checkpoint) -> bool {
        self.leader.topic_id.zip(checkpoint.topic_id).is_some_and(|(current, stored)| current != stored)
    }

    fn find_divergence(&self, checkpoint: &Checkpoint) -> Option<Divergence> {
        match self.epoch_end {
            _ if self.is_recreated(checkpoint) => Some(Divergence::Recreated),
            // A new leader's high watermark may still be below an offset that its log has.
            Some((leader_epoch, end_offset)) => {
                // An earlier epoch means that the leader never had the checkpoint's.
                let is_truncated = end_offset < checkpoint.offset || Some(leader_epoch) < checkpoint.leader_epoch;
                is_truncated
                    .then_some(Divergence::Truncated { leader_epoch, end_offset: end_offset.min(checkpoint.offset) })
            }
            None => (checkpoint.offset > self.high_watermark).then_some(Divergence::PastEnd),
        }
    }
}

/// Returns the state of each of `validations`, in their order. `connection` is to broker `broker`.
pub async fn fetch_log_states(
    shared: &Shared,
    connection: &mut Connection,
    broker: i32,
    validations: &[Validation],
) -> anyhow::Result<Vec<Result<LogState, String>>> {
    // Another broker's metadata may be stale.
    let topics = validations.iter().map(|validation| validation.partition.topic.clone()).collect();
    let metadata = Metadata::fetch(connection, &topics).await?;
    let create_state = |partition| match metadata.find_leader(partition)? {
        leader if leader.broker != broker => Err(format!("broker {broker} is not the partition's leader")),
        leader => Ok(LogState {
            leader,
            start_offset: 0,
            high_watermark: 0,
            epoch_end: None,
            stable_offset: 0,
            reset_offset: None,
        }),
    };
    let mut states: LogStates = validations
        .iter()
        .map(|Validation { partition, checkpoint, .. }| (partition, (checkpoint, create_state(partition))))
        .collect();

    let select_all: Selector = |_, _| true;
    list_offsets(connection, &mut states, select_all, (EARLIEST, false), |state, offset| state.start_offset = offset)
        .await?;
    list_offsets(connection, &mut states, select_all, (LATEST, false), |state, offset| state.high_watermark = offset)
        .await?;
    fetch_epoch_ends(connection, &mut states).await?;

    let select_diverged: Selector = |checkpoint, state| state.find_divergence(checkpoint).is_some();
    let stable = (LATEST, shared.settings.is_read_committed);
    list_offsets(connection, &mut states, select_diverged, stable, |state, offset| state.stable_offset = offset)
        .await?;
    let reset = match shared.reset_to {
        OffsetSpec::Earliest => (EARLIEST, false),
        OffsetSpec::Latest => stable,
        OffsetSpec::At(time) => (time.as_millisecond().max(0), stable.1),
    };
    let store_reset_offset =
        |state: &mut LogState, offset| state.reset_offset = Some(offset).filter(|&offset| offset >= 0);
    list_offsets(connection, &mut states, select_diverged, reset, store_reset_offset).await?;
    let take_state =
        |validation: &Validation| states.remove(&validation.partition).map_or(Err(String::new()), |entry| entry.1);
    Ok(validations.iter().map(take_state).collect())
}

type Selector = fn(&Checkpoint, &LogState) -> bool;

/// Groups the selected partitions by topic, each as the entry that `create_entry` returns.
fn group_by_topic<'a, T>(
    states: &LogStates<'a>,
    is_selected: Selector,
    create_entry: impl Fn(i32, &Checkpoint, i32) -> T,
) -> BTreeMap<&'a str, Vec<T>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (&partition, (checkpoint, state)) in states {
        if let Some(state) = state.as_ref().ok().filter(|state| is_selected(checkpoint, state)) {
            let entry = create_entry(partition.index, checkpoint, state.leader.epoch.unwrap_or(-1));
            topics.entry(&*partition.topic).or_default().push(entry);
        }
    }
    topics
}

/// Stores the value that a response has for each selected partition, or else fails that partition.
fn apply_results<T: Copy>(
    states: &mut LogStates,
    is_selected: Selector,
    results: &BTreeMap<(&str, i32), (i16, T)>,
    store: impl Fn(&mut LogState, T),
) {
    for (partition, (checkpoint, result)) in states {
        let Some(state) = result.as_mut().ok().filter(|state| is_selected(checkpoint, state)) else { continue };
        match results
            .get(&(&*partition.topic, partition.index))
            .map(|&(code, value)| check_error_code(code).map(|()| value))
        {
            Some(Ok(value)) => store(state, value),
            Some(Err(error)) => *result = Err(format!("cannot look up the partition's offsets: {error}")),
            None => *result = Err("the broker's response omits the partition".into()),
        }
    }
}

async fn list_offsets(
    connection: &mut Connection,
    states: &mut LogStates<'_>,
    is_selected: Selector,
    (time, is_read_committed): (i64, bool),
    store: impl Fn(&mut LogState, i64),
) -> anyhow::Result<()> {
    let topics = group_by_topic(states, is_selected, |index, _, leader_epoch| {
        let entry = ListOffsetsPartition::default().with_partition_index(index);
        entry.with_current_leader_epoch(leader_epoch).with_timestamp(time)
    });
    if topics.is_empty() {
        return Ok(());
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        ListOffsetsTopic::default().with_name(to_topic_name(name)).with_partitions(partitions)
    });
    let request =
        ListOffsetsRequest::default().with_replica_id(CONSUMER).with_isolation_level(is_read_committed.into());
    let version = connection.select_version::<ListOffsetsRequest>(2..=7)?;
    let response = connection.send_request(&request.with_topics(topics.collect()), version).await?;
    let results = response.topics.iter().flat_map(|topic| {
        let partitions = topic.partitions.iter();
        partitions.map(|entry| ((topic.name.as_str(), entry.partition_index), (entry.error_code, entry.offset)))
    });
    apply_results(states, is_selected, &results.collect(), store);
    Ok(())
}

/// Finds where each checkpoint's leader epoch ends, if the partition has had an election since (KIP-320).
async fn fetch_epoch_ends(connection: &mut Connection, states: &mut LogStates<'_>) -> anyhow::Result<()> {
    let is_selected: Selector = |checkpoint, state| {
        checkpoint.leader_epoch.is_some()
            && checkpoint.leader_epoch < state.leader.epoch
            && !state.is_recreated(checkpoint)
    };
    let topics = group_by_topic(states, is_selected, |index, checkpoint, leader_epoch| {
        let entry = OffsetForLeaderPartition::default().with_partition(index).with_current_leader_epoch(leader_epoch);
        entry.with_leader_epoch(checkpoint.leader_epoch.unwrap_or(-1))
    });
    // Before version 3, only brokers are authorized to send this request.
    let (Ok(version), false) = (connection.select_version::<OffsetForLeaderEpochRequest>(3..=4), topics.is_empty())
    else {
        return Ok(());
    };
    let topics = topics.into_iter().map(|(name, partitions)| {
        OffsetForLeaderTopic::default().with_topic(to_topic_name(name)).with_partitions(partitions)
    });
    let request = OffsetForLeaderEpochRequest::default().with_replica_id(CONSUMER).with_topics(topics.collect());
    let response = connection.send_request(&request, version).await?;
    let results = response.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|entry| {
            ((topic.topic.as_str(), entry.partition), (entry.error_code, (entry.leader_epoch, entry.end_offset)))
        })
    });
    apply_results(states, is_selected, &results.collect(), |state, end| state.epoch_end = (end.1 >= 0).then_some(end));
    Ok(())
}

/// Starts fetching, after skipping deleted records if necessary, or else requests an offset reset.
pub fn apply_log_state(
    fetch: &mut PartitionFetch,
    epoch: Epoch,
    state: &LogState,
    events: &mut Vec<FetchEvent>,
) -> Result<(), String> {
    let (checkpoint, start_offset) = (fetch.get_checkpoint(fetch.next_offset), state.start_offset);
    let (reason, offset) = match state.find_divergence(&checkpoint) {
        Some(Divergence::Recreated) => ("belongs to a recreated topic".to_owned(), start_offset),
        Some(Divergence::Truncated { leader_epoch, end_offset }) => {
            // The leader may have records of that epoch which the former leader never had.
            ("was truncated".to_owned(), fetch.find_epoch_end(leader_epoch).unwrap_or(i64::MAX).min(end_offset))
        }
        Some(Divergence::PastEnd) if checkpoint.leader_epoch > state.leader.epoch && checkpoint.topic_id.is_some() => {
            return Err("the partition's leader has an older epoch than records that have been read".into());
        }
        Some(Divergence::PastEnd) => {
            (format!("ends before offset {}", checkpoint.offset), state.reset_offset.unwrap_or(state.stable_offset))
        }
        None => {
            start_fetching(fetch, epoch, state, events);
            return Ok(());
        }
    };
    fetch.set_mode(Mode::Finished);
    events.push(FetchEvent::Reset(OffsetReset {
        partition: fetch.partition.clone(),
        reason,
        checkpoint: Checkpoint { offset, topic_id: state.leader.topic_id, ..Checkpoint::default() },
        end_offset: state.stable_offset,
    }));
    Ok(())
}

fn start_fetching(fetch: &mut PartitionFetch, epoch: Epoch, state: &LogState, events: &mut Vec<FetchEvent>) {
    let (offset, start_offset) = (fetch.next_offset, state.start_offset);
    if offset < start_offset {
        if offset != UNKNOWN_OFFSET {
            let (partition, last_deleted) = (&fetch.partition, start_offset - 1);
            tracing::warn!(
                topic = &*partition.topic,
                partition = partition.index,
                offset = start_offset,
                "{partition} no longer has offsets {offset} to {last_deleted}; resetting the offset to {start_offset}"
            );
            events.push(FetchEvent::Source(SourceEvent::OffsetOutOfRange));
        }
        fetch.record_leader_epoch(offset, None);
        fetch.skip_to(epoch, start_offset, events);
    }
    // The log may have been truncated after the fetch offset. Only older brokers report a watermark that lags.
    if state.leader.epoch.is_some() {
        fetch.drain_end = fetch.drain_end.map(|end| end.min(state.high_watermark));
    }
    (fetch.topic_id, fetch.high_watermark) = (state.leader.topic_id, Some((state.high_watermark, Instant::now())));
    fetch.set_route(Route::Fetching { leader: state.leader.broker, leader_epoch: state.leader.epoch, follower: None });
    fetch.finish_if_drained(epoch, events);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Validates a partition that has read epoch 0 up to offset 50 and epoch 1 up to 70, and drains up to 100.
    fn validate_partition(epoch_end: (i32, i64), high_watermark: i64) -> (Option<i64>, Option<i64>) {
        let mut fetch =
            PartitionFetch::new(Partition { topic: "t".into(), index: 0 }, &Checkpoint::from(70), Some(100));
        fetch.record_leader_epoch(0, Some(0));
        fetch.record_leader_epoch(50, Some(1));
        let (leader, epoch_end) = (Leader { broker: 0, epoch: Some(2), topic_id: None }, Some(epoch_end));
        let state =
            LogState { leader, start_offset: 0, high_watermark, epoch_end, stable_offset: 0, reset_offset: None };
        let mut events = Vec::new();
        apply_log_state(&mut fetch, Epoch::allocate_next(), &state, &mut events).unwrap();
        let reset = if let [FetchEvent::Reset(reset)] = &events[..] { Some(reset.checkpoint.offset) } else { None };
        (reset, fetch.drain_end)
    }

    #[test]
    fn truncation_resets_to_the_last_common_offset() {
        assert_eq!(validate_partition((1, 70), 200), (None, Some(100)));
        assert_eq!(validate_partition((1, 60), 200).0, Some(60));
        assert_eq!(validate_partition((0, 40), 200).0, Some(40));
        assert_eq!(validate_partition((0, 100), 200).0, Some(50));
    }

    #[test]
    fn truncation_after_the_fetch_offset_shortens_the_drain() {
        assert_eq!(validate_partition((1, 80), 80), (None, Some(80)));
    }
}
