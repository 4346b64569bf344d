//! Selects the events of the next batch, which is one HTTP request. It does no I/O, and takes constant time per event.
//!
//! Partitions are served round-robin, and a batch has events of one partition. Each event is dequeued once, when a
//! batch has capacity for it. It is then ready, or it waits for the lock on its key, which is released when a batch
//! completes.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::client::RequestFailure;
use super::progress::RequestProgress;
use crate::connector::SinkRequest;
use crate::record::{Events, Message};

/// The maximum size of a batch. A larger event is a batch by itself.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// A partition dequeues no more events while this many wait for key locks: events that overtake them would have to be
/// resent after a failure.
const MAX_BLOCKED_EVENTS: usize = 4096;

#[derive(Clone, Copy)]
pub enum OrderingScope {
    /// A partition has at most one batch in flight.
    Partition,
    /// A key is in at most one batch in flight.
    Key,
    Any,
}

pub struct ScheduledEvent {
    pub events: Arc<Events>,
    pub index: usize,
    /// The deadline of its sink request when the event was added to a batch.
    pub lease_deadline: Option<Instant>,
    cancelled: Arc<AtomicBool>,
    /// The sequence number of its sink request in the partition queue.
    request_sequence: usize,
    is_isolated: bool,
    /// The hash of the key whose lock it holds or waits for. A hash collision only reduces concurrency.
    key: Option<u64>,
}

impl ScheduledEvent {
    pub fn message(&self) -> Message<'_> {
        self.events.messages.get(self.index)
    }

    pub fn value(&self) -> &[u8] {
        self.message().value().unwrap_or_default()
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Acquire)
    }

    fn get_queue_id(&self) -> QueueId {
        to_queue_id(&self.cancelled)
    }
}

/// The address of the `cancelled` flag that a partition's requests share.
type QueueId = usize;

fn to_queue_id(cancelled: &Arc<AtomicBool>) -> QueueId {
    Arc::as_ptr(cancelled).addr()
}

/// One partition's sink requests, whose replies are sent in order.
#[derive(Default)]
struct PartitionQueue {
    cancelled: Arc<AtomicBool>,
    requests: VecDeque<RequestProgress>,
    /// The sequence number of the first of `requests`.
    first_sequence: usize,
    /// The sequence number of the first request that may have unscheduled events.
    cursor: usize,
    /// Events that hold their key lock, or need none.
    ready: VecDeque<ScheduledEvent>,
    /// The number of events that wait for a key lock.
    blocked_count: usize,
    in_flight_batch_count: usize,
    is_runnable: bool,
}

impl PartitionQueue {
    fn next_unscheduled(&mut self) -> Option<ScheduledEvent> {
        self.cursor = self.cursor.max(self.first_sequence);
        loop {
            let RequestProgress { request, unscheduled, .. } =
                self.requests.get_mut(self.cursor - self.first_sequence)?;
            if let Some(index) = unscheduled.next() {
                let (events, cancelled, is_isolated) =
                    (request.events.clone(), request.cancelled.clone(), request.is_isolated);
                return Some(ScheduledEvent {
                    events,
                    index,
                    lease_deadline: None,
                    cancelled,
                    request_sequence: self.cursor,
                    is_isolated,
                    key: None,
                });
            }
            self.cursor += 1;
        }
    }

    fn get_progress(&mut self, event: &ScheduledEvent) -> &mut RequestProgress {
        &mut self.requests[event.request_sequence - self.first_sequence]
    }

    fn cancel(&self) {
        self.cancelled.store(true, Ordering::Release);
    }

    fn mark_runnable(&mut self, run_queue: &mut VecDeque<QueueId>) {
        if !std::mem::replace(&mut self.is_runnable, true) {
            run_queue.push_back(to_queue_id(&self.cancelled));
        }
    }
}

/// The lock on a key, which one event holds.
#[derive(Default)]
struct KeyLock {
    /// The ID of the last batch that contained the key.
    batch_id: u64,
    waiters: VecDeque<ScheduledEvent>,
}

pub struct Scheduler {
    ordering: OrderingScope,
    max_batch_events: usize,
    queues: HashMap<QueueId, PartitionQueue>,
    /// The queues that may have events to send.
    run_queue: VecDeque<QueueId>,
    key_locks: HashMap<u64, KeyLock>,
    last_batch_id: u64,
    /// A batch has succeeded since the last progress report.
    has_progressed: bool,
}

impl Scheduler {
    pub fn new(ordering: OrderingScope, max_batch_events: usize) -> Scheduler {
        Scheduler {
            ordering,
            max_batch_events,
            queues: HashMap::new(),
            run_queue: VecDeque::new(),
            key_locks: HashMap::new(),
            last_batch_id: 0,
            has_progressed: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn add_request(&mut self, request: SinkRequest) {
        let id = to_queue_id(&request.cancelled);
        let queue = self
            .queues
            .entry(id)
            .or_insert_with(|| PartitionQueue { cancelled: request.cancelled.clone(), ..PartitionQueue::default() });
        queue.requests.push_back(RequestProgress::new(request));
        self.send_replies(id);
    }

    /// Returns the next non-empty batch, which the caller must pass to [`Scheduler::complete_batch`]. A cancelled batch
    /// must not be sent.
    pub fn next_batch(
        &mut self,
        can_batch: impl Fn(&ScheduledEvent, &ScheduledEvent) -> bool,
    ) -> Option<Vec<ScheduledEvent>> {
        loop {
            let id = self.run_queue.pop_front()?;
            let batch = self.build_batch(id, &can_batch);
            if !batch.is_empty() {
                return Some(batch);
            }
        }
    }

    fn build_batch(
        &mut self,
        id: QueueId,
        can_batch: &impl Fn(&ScheduledEvent, &ScheduledEvent) -> bool,
    ) -> Vec<ScheduledEvent> {
        let (mut batch, mut batch_bytes, mut last_key) = (Vec::<ScheduledEvent>::new(), 0, None);
        let Some(queue) = self.queues.get_mut(&id) else { return batch };
        queue.is_runnable = false;
        if matches!(self.ordering, OrderingScope::Partition) && queue.in_flight_batch_count > 0 {
            return batch;
        }
        self.last_batch_id += 1;
        while batch.len() < self.max_batch_events && !queue.cancelled.load(Ordering::Acquire) {
            // An event may join a batch that already holds its key lock.
            let held_key = last_key.and_then(|key| self.key_locks.get_mut(&key)).filter(|lock| {
                lock.batch_id == self.last_batch_id
                    && lock.waiters.front().is_some_and(|next| next.get_queue_id() == id)
            });
            let shares_lock = held_key.is_some();
            let candidates = held_key.map_or(&mut queue.ready, |lock| &mut lock.waiters);
            if candidates.is_empty() {
                let unscheduled =
                    if queue.blocked_count < MAX_BLOCKED_EVENTS { queue.next_unscheduled() } else { None };
                let Some(mut event) = unscheduled else { break };
                let key = event.message().key().filter(|_| matches!(self.ordering, OrderingScope::Key));
                last_key = key.map(|key| self.key_locks.hasher().hash_one(key));
                event.key = last_key;
                match last_key.map(|key| self.key_locks.entry(key)) {
                    Some(Entry::Occupied(entry)) => {
                        entry.into_mut().waiters.push_back(event);
                        queue.blocked_count += 1;
                    }
                    Some(Entry::Vacant(entry)) => {
                        entry.insert(KeyLock::default());
                        queue.ready.push_back(event);
                    }
                    None => queue.ready.push_back(event),
                }
                continue;
            }
            let fits = |next: &mut ScheduledEvent| {
                batch.first().is_none_or(|first| {
                    !first.is_isolated
                        && !next.is_isolated
                        && batch_bytes + next.value().len() <= MAX_BATCH_BYTES
                        && can_batch(first, next)
                })
            };
            let Some(mut event) = candidates.pop_front_if(fits) else { break };
            last_key = event.key;
            if shares_lock {
                // The earlier event releases the lock for both.
                (event.key, queue.blocked_count) = (None, queue.blocked_count - 1);
            } else if let Some(lock) = last_key.and_then(|key| self.key_locks.get_mut(&key)) {
                lock.batch_id = self.last_batch_id;
            }
            let progress = queue.get_progress(&event);
            progress.in_flight_count += 1;
            event.lease_deadline = progress.request.lease_deadline;
            if progress.request.is_cancelled() {
                queue.cancel();
            }
            batch_bytes += event.value().len();
            batch.push(event);
        }
        if !batch.is_empty() {
            queue.in_flight_batch_count += 1;
            queue.mark_runnable(&mut self.run_queue);
        }
        batch
    }

    pub fn complete_batch(&mut self, batch: &[ScheduledEvent], result: &Result<(), RequestFailure>) {
        let id = batch[0].get_queue_id();
        let queue = self.queues.get_mut(&id).expect("a queue must outlive its batches");
        queue.in_flight_batch_count -= 1;
        self.has_progressed |= result.is_ok();
        if result.is_err() {
            queue.cancel();
        }
        batch.iter().for_each(|event| queue.get_progress(event).record_result(event.index, result, batch.len() == 1));
        batch.iter().filter_map(|event| event.key).for_each(|key| self.release_key(key));
        self.send_replies(id);
    }

    pub fn report_progress(&mut self) {
        let has_progressed = std::mem::take(&mut self.has_progressed);
        for queue in self.queues.values_mut() {
            if let Some(first) = queue.requests.front_mut() {
                first.report_progress(has_progressed && queue.in_flight_batch_count == 0);
            }
        }
    }

    pub fn extend_leases(&mut self, active_time: Duration) {
        let requests = self.queues.values_mut().flat_map(|queue| &mut queue.requests);
        requests.for_each(|progress| progress.request.extend_lease(active_time));
    }

    /// Fails the requests that are cancelled or expired. There is no notification for either.
    pub fn remove_cancelled(&mut self) {
        self.cancel_where(|queue| {
            queue.requests.iter().find(|progress| progress.has_unsent()).is_some_and(|next| next.request.is_cancelled())
        });
    }

    pub fn cancel_all(&mut self) {
        self.cancel_where(|_| true);
    }

    fn cancel_where(&mut self, predicate: impl Fn(&PartitionQueue) -> bool) {
        let ids: Vec<_> = self.queues.iter().filter(|(_, queue)| predicate(queue)).map(|(&id, _)| id).collect();
        for id in ids {
            self.queues[&id].cancel();
            self.send_replies(id);
        }
    }

    /// Transfers the lock on `key` to the first waiter that is not cancelled.
    fn release_key(&mut self, key: u64) {
        let Entry::Occupied(mut entry) = self.key_locks.entry(key) else { return };
        let next = std::iter::from_fn(|| entry.get_mut().waiters.pop_front()).find(|event| !event.is_cancelled());
        let Some(event) = next else {
            entry.remove();
            return;
        };
        let queue = self.queues.get_mut(&event.get_queue_id()).expect("a queue must outlive its uncancelled events");
        queue.blocked_count -= 1;
        queue.ready.push_back(event);
        queue.mark_runnable(&mut self.run_queue);
    }

    /// Sends the replies of completed and cancelled requests.
    fn send_replies(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let cancelled = queue.cancelled.load(Ordering::Acquire);
        let cancelled_events = if cancelled { std::mem::take(&mut queue.ready) } else { VecDeque::new() };
        while let Some(progress) = queue
            .requests
            .pop_front_if(|progress| progress.in_flight_count == 0 && (cancelled || !progress.has_unsent()))
        {
            queue.first_sequence += 1;
            progress.send_reply();
        }
        if queue.requests.is_empty() {
            self.queues.remove(&id);
        } else {
            queue.mark_runnable(&mut self.run_queue);
        }
        cancelled_events.into_iter().filter_map(|event| event.key).for_each(|key| self.release_key(key));
    }
}
