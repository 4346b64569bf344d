//! Tests the scheduler with batches that complete in any order and with any result.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proptest::prelude::*;

use super::client::RequestFailure;
use super::scheduler::{OrderingScope, ScheduledEvent, Scheduler};
use crate::connector::{SendFailure, SinkError, SinkRequest};
use crate::record::Events;

type Replies = Arc<Mutex<Vec<(usize, Result<(), SendFailure>)>>>;

/// Each event's value is the `number` of its request. A key of 0 represents no key.
fn build_request(number: usize, keys: &[u8], cancelled: &Arc<AtomicBool>, replies: &Replies) -> SinkRequest {
    let (mut events, replies) = (Events::new(0), replies.clone());
    for key in keys {
        events.messages.push((*key != 0).then_some(std::slice::from_ref(key)), Some(&[number as u8][..]), None);
        events.records.push(0);
    }
    let reply = Box::new(move |result: Result<(), SendFailure>| replies.lock().push((number, result)));
    let (events, cancelled) = (Arc::new(events), cancelled.clone());
    SinkRequest {
        events,
        range: 0..keys.len(),
        is_isolated: false,
        cancelled,
        lease_deadline: None,
        report_progress: Box::new(drop::<usize>),
        reply,
    }
}

fn get_position(event: &ScheduledEvent) -> (usize, usize) {
    (event.value()[0].into(), event.index)
}

#[test]
fn expired_request_cancels_later_requests_of_its_partition() {
    let (mut scheduler, replies, flag) = (Scheduler::new(OrderingScope::Key, 1), Replies::default(), Arc::default());
    let lease_deadline = Instant::now().checked_sub(Duration::from_millis(1));
    scheduler.add_request(SinkRequest { lease_deadline, ..build_request(0, &[1], &flag, &replies) });
    scheduler.add_request(build_request(1, &[2], &flag, &replies));
    scheduler.remove_cancelled();
    assert!(scheduler.is_empty() && scheduler.next_batch(|_, _| true).is_none());
    let errors: Vec<_> = replies.lock().drain(..).map(|(_, result)| result.unwrap_err().error).collect();
    assert_eq!(errors, [SinkError::Cancelled, SinkError::Cancelled]);
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn preserves_order_and_sends_one_accurate_reply_per_request(
        requests in prop::collection::vec((0..3usize, prop::collection::vec(0..5u8, 1..8)), 1..10),
        (by_key, max_batch_events, max_in_flight, seed) in (any::<bool>(), 1..5usize, 1..5usize, any::<u64>()),
    ) {
        let (mut rng, replies) = (fastrand::Rng::with_seed(seed), Replies::default());
        let scope = if by_key { OrderingScope::Key } else { OrderingScope::Partition };
        let mut scheduler = Scheduler::new(scope, max_batch_events);
        let flags: [Arc<AtomicBool>; 3] = Default::default();
        // Two batches in flight must not share an ordering key.
        let get_ordering_key = |(number, index): (usize, usize)| match by_key {
            true => Some(usize::from(requests[number].1[index])).filter(|&key| key != 0),
            false => Some(requests[number].0),
        };
        // For each event of a completed batch: whether it was accepted, and whether it was the batch's only event.
        let mut results = HashMap::<(usize, usize), (bool, bool)>::new();
        let (mut added_count, mut in_flight) = (0usize, Vec::<Vec<ScheduledEvent>>::new());
        for step in 0.. {
            if added_count == requests.len() && scheduler.is_empty() {
                break;
            }
            prop_assert!(step < 2000, "the scheduler makes no progress");
            if added_count < requests.len() && rng.bool() {
                let (partition, keys) = &requests[added_count];
                scheduler.add_request(build_request(added_count, keys, &flags[*partition], &replies));
                added_count += 1;
            }
            while in_flight.len() < max_in_flight && let Some(batch) = scheduler.next_batch(|_, _| true) {
                let positions: Vec<_> = batch.iter().map(get_position).collect();
                prop_assert!(positions.len() <= max_batch_events && !batch[0].is_cancelled());
                let ordered =
                    positions.iter().enumerate().filter(|(_, position)| get_ordering_key(**position).is_some());
                for (batch_index, &position) in ordered {
                    let key = get_ordering_key(position);
                    prop_assert!(in_flight.iter().flatten().all(|other| get_ordering_key(get_position(other)) != key));
                    for (number, (partition, keys)) in requests.iter().enumerate() {
                        for other in (0..keys.len()).map(|index| (number, index)) {
                            let is_same_partition = *partition == requests[position.0].0;
                            let precedes = is_same_partition && other < position && get_ordering_key(other) == key;
                            let is_acknowledged = matches!(results.get(&other), Some((true, _)));
                            prop_assert!(!precedes || is_acknowledged || positions[..batch_index].contains(&other));
                        }
                    }
                }
                in_flight.push(batch);
            }
            if !in_flight.is_empty() && rng.bool() {
                let batch = in_flight.swap_remove(rng.usize(..in_flight.len()));
                let accepted = rng.u8(..12) != 0;
                for event in &batch {
                    prop_assert!(replies.lock().iter().all(|(number, _)| *number != get_position(event).0));
                    prop_assert!(results.insert(get_position(event), (accepted, batch.len() == 1)).is_none());
                }
                let rejection = RequestFailure::unwritten(SinkError::Rejected(String::new()));
                scheduler.complete_batch(&batch, &if accepted { Ok(()) } else { Err(rejection) });
            }
            if rng.u8(..60) == 0 {
                flags[rng.usize(..3)].store(true, Ordering::Release);
            }
            scheduler.remove_cancelled();
        }
        let replies = std::mem::take(&mut *replies.lock());
        prop_assert_eq!(replies.len(), requests.len());
        for (number, result) in replies {
            let is_acknowledged = |index: &usize| matches!(results.get(&(number, *index)), Some((true, _)));
            let count = requests[number].1.len();
            let expected_index = (0..count).find(|index| !is_acknowledged(index));
            prop_assert_eq!(result.as_ref().err().map(|failure| failure.index), expected_index);
            if let Err(SendFailure { index, error, maybe_written, acknowledged }) = result {
                prop_assert_eq!(&acknowledged, &maybe_written);
                prop_assert_eq!(maybe_written, (index..count).filter(is_acknowledged).collect::<Vec<_>>());
                let was_rejected_in_isolation = results.get(&(number, index)) == Some(&(false, true));
                prop_assert_eq!(matches!(error, SinkError::Rejected(_)), was_rejected_in_isolation);
            }
        }
    }
}
