//! The thread that passes requests to one producer, and converts its delivery reports to replies.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::queue_limit::QueueLimit;
use super::requirements::{ProducerRequirements, Requirements};
use super::target::{CheckFailure, Target};
use super::topic_lookup::{TopicLookups, WaitingRequest};
use crate::connector::{SendFailure, SinkError, SinkRequest};
use crate::kafka::{DeliveryReport, ErrorCode, Producer, Properties};
use crate::task::{BackgroundTask, Waker, spawn_thread};

/// Kafka rejects a whole batch for one invalid record, so an isolated request has exclusive use of the producer. It and
/// the other requests wait at most this long for each other, so that a stalled partition blocks no other.
const ISOLATION_TIMEOUT: Duration = Duration::from_secs(1);
/// Interval between checks for cancellation and for [`ISOLATION_TIMEOUT`] while requests wait.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A request that is in flight for this long has its topics looked up again, and does not delay a new producer.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// librdkafka drops only the events that have timed out, and may send later ones before that is reported. So the
/// producer is recreated this long before `message.timeout.ms`, or a quarter of it if that is less.
const EXPIRY_MARGIN: Duration = Duration::from_secs(2);
/// A partition with nothing in flight may enqueue this much despite the [`QueueLimit`], so that a stalled partition
/// blocks no other.
const MIN_CHUNK_BYTES: usize = 16 << 10;

pub enum ProducerCommand {
    Send(Arc<Target>, SinkRequest),
    /// The producer has delivery reports.
    Wake,
    PurgeCancelled,
    /// The sender is dropped once no cancelled request can be enqueued.
    Barrier(Sender<()>),
    /// Recreates the producer if it is outdated, and returns it. Only this command recreates a transactional producer.
    UpdateProducer(Sender<Result<Arc<Producer>, String>>),
    Close,
}

pub struct ProducerThread {
    properties: Properties,
    is_transactional: bool,
    /// The error if the producer could not be recreated.
    producer: Result<Arc<Producer>, String>,
    requirements: Arc<ProducerRequirements>,
    /// The requirements with which `producer` was created.
    applied: Requirements,
    /// How long a request may be in flight, if events can time out. A transaction is aborted instead.
    max_request_age: Option<Duration>,
    /// Set if events can time out in the queue. A transaction's size is limited by the runtime instead.
    queue_limit: Option<QueueLimit>,
    /// The running lookup of a stalled request's topics, and when the next one may start.
    stall_lookup: Option<BackgroundTask<anyhow::Result<()>>>,
    next_stall_lookup_at: Instant,
    waker: Waker,
    waiting: VecDeque<WaitingRequest>,
    topic_lookups: TopicLookups,
    in_flight: HashMap<u32, InFlightRequest>,
    last_correlation_id: u32,
}

struct InFlightRequest {
    target: Arc<Target>,
    request: SinkRequest,
    sent_at: Instant,
    /// The events before this index were enqueued.
    enqueued_end: usize,
    /// The estimated size of the enqueued events.
    size_bytes: usize,
    /// The index and error of each failed event, and whether it may have been written.
    failures: Vec<(usize, SinkError, bool)>,
}

impl ProducerThread {
    pub fn start(
        properties: Properties,
        requirements: Arc<ProducerRequirements>,
    ) -> anyhow::Result<Sender<ProducerCommand>> {
        let (sender, commands) = crossbeam_channel::unbounded();
        let wake_sender = sender.clone();
        let waker: Waker = Arc::new(move || drop(wake_sender.send(ProducerCommand::Wake)));
        let producer = Arc::new(Producer::new(&properties, waker.clone())?);
        let is_transactional = properties.get("transactional.id").is_some();
        let timeout =
            properties.get_duration("message.timeout.ms").filter(|timeout| !timeout.is_zero() && !is_transactional);
        let producer_thread = ProducerThread {
            properties,
            is_transactional,
            producer: Ok(producer),
            applied: requirements.get_current(),
            requirements,
            max_request_age: timeout.map(|timeout| timeout - EXPIRY_MARGIN.min(timeout / 4)),
            queue_limit: timeout.map(|_| QueueLimit::new(Instant::now())),
            stall_lookup: None,
            next_stall_lookup_at: Instant::now(),
            waker,
            waiting: VecDeque::new(),
            topic_lookups: TopicLookups::default(),
            in_flight: HashMap::new(),
            last_correlation_id: 0,
        };
        spawn_thread("kafka-sink", move || producer_thread.run(&commands));
        Ok(sender)
    }

    fn run(mut self, commands: &Receiver<ProducerCommand>) {
        let is_transactional = self.is_transactional;
        loop {
            let is_idle =
                self.in_flight.is_empty() && self.waiting.is_empty() && !self.topic_lookups.has_blocked_requests();
            let command = commands.recv_timeout(if is_idle { ISOLATION_TIMEOUT } else { POLL_INTERVAL });
            // If they stayed in the queue, later events would overtake those that timed out.
            if self.poll_delivery_reports() && !is_transactional || self.has_expiring_request() {
                self.recreate_producer(&SinkError::Retriable(
                    "Kafka has not acknowledged events within `message.timeout.ms`".into(),
                ));
            }
            match command {
                Ok(ProducerCommand::Send(target, request)) => {
                    self.waiting.push_back(WaitingRequest::new(target, request))
                }
                Ok(ProducerCommand::Close) => return,
                Ok(ProducerCommand::PurgeCancelled)
                    if !is_transactional && self.in_flight.values().any(|sent| sent.request.is_cancelled()) =>
                {
                    self.recreate_producer(&SinkError::Cancelled);
                }
                Ok(ProducerCommand::Barrier(_barrier)) => self.send_waiting_requests(),
                Ok(ProducerCommand::UpdateProducer(reply)) => {
                    if self.is_outdated() {
                        self.recreate_producer(&SinkError::Cancelled);
                    }
                    let _ = reply.send(self.producer.clone());
                }
                _ => {}
            }
            if !is_transactional {
                self.recreate_unusable_producer();
            }
            self.send_waiting_requests();
            self.look_up_stalled_topics();
        }
    }

    fn has_expiring_request(&self) -> bool {
        let oldest = self.in_flight.values().map(|sent| sent.sent_at).min();
        oldest.zip(self.max_request_age).is_some_and(|(sent_at, max_age)| sent_at.elapsed() > max_age)
    }

    fn is_outdated(&self) -> bool {
        self.applied != self.requirements.get_current()
    }

    fn recreate_unusable_producer(&mut self) {
        let reason = match self.producer.as_ref().map(|producer| producer.get_fatal_error()) {
            Ok(Some(error)) => format!("the Kafka producer has failed: {error}"),
            // Requests in flight finish first, because their retry could write duplicates.
            Ok(None) if self.is_outdated() && self.in_flight.values().all(InFlightRequest::is_stalled) => {
                "the Kafka producer was recreated, because a topic was recreated or needs smaller batches".to_owned()
            }
            Err(reason) if !self.waiting.is_empty() || self.topic_lookups.has_blocked_requests() => reason.clone(),
            _ => return,
        };
        self.recreate_producer(&SinkError::Retriable(reason));
    }

    /// Replaces the producer, which discards its whole queue: librdkafka cannot purge selectively. If no producer can
    /// be created, the queue is still discarded, and requests fail until one can.
    fn recreate_producer(&mut self, error: &SinkError) {
        // First, because it keeps sending until it is dropped.
        let was_usable = std::mem::replace(&mut self.producer, Err(String::new())).is_ok();
        let previous = std::mem::replace(&mut self.applied, self.requirements.get_current());
        let batch_bytes = self.applied.batch_bytes;
        if batch_bytes != previous.batch_bytes {
            tracing::info!("reduced `batch.size` to {batch_bytes} bytes to fit a topic's `max.message.bytes`");
        }
        let producer = Producer::new(&self.properties.clone().with("batch.size", batch_bytes), self.waker.clone())
            .map(Arc::new)
            .map_err(|cause| format!("cannot recreate the Kafka producer: {cause:#}"));
        if let (true, Err(reason)) = (was_usable, &producer) {
            tracing::warn!("{reason}");
        }
        self.producer = producer;
        for (_, sent) in self.in_flight.drain() {
            let index = sent.request.range.start;
            sent.request.send_reply(Err(SendFailure {
                maybe_written: (index..sent.enqueued_end).collect(),
                ..SendFailure::new(index, error.clone())
            }));
        }
    }

    /// librdkafka reports no error while it retries a topic that was deleted or recreated, so only a lookup detects
    /// that.
    fn look_up_stalled_topics(&mut self) {
        self.stall_lookup.take_if(|lookup| lookup.take_result().is_some());
        if self.stall_lookup.is_some() || Instant::now() < self.next_stall_lookup_at {
            return;
        }
        // A random choice, so that a request that is stalled for another reason does not hide the others.
        let stalled: Vec<_> = self.in_flight.values().filter(|sent| sent.is_stalled()).collect();
        let Some(sent) = fastrand::choice(stalled) else { return };
        let (target, events) = (sent.target.clone(), sent.request.events.clone());
        let range = sent.request.range.start..sent.enqueued_end;
        self.next_stall_lookup_at = Instant::now() + STALL_TIMEOUT;
        self.stall_lookup = Some(BackgroundTask::start("topic-lookup", &self.waker, move || {
            let topics: HashSet<_> = range.map(|index| target.get_topic(&events, index)).collect();
            topics.into_iter().try_for_each(|topic| target.ensure_topic_exists(topic))
        }));
    }

    fn send_waiting_requests(&mut self) {
        self.topic_lookups.fail_cancelled_requests();
        self.topic_lookups.unblock_partitions(&mut self.waiting);
        // The requests that exceed the queue limit, and the later requests of their partitions.
        let mut deferred = Vec::<WaitingRequest>::new();
        while let Some(waiting) = self.waiting.pop_front() {
            let Some(mut waiting) = self.topic_lookups.queue_if_blocked(waiting) else { continue };
            if waiting.request.is_cancelled() {
                waiting.request.fail_unwritten(SinkError::Cancelled);
                continue;
            }
            let is_first = !deferred.iter().any(|earlier| is_same_partition(&earlier.request, &waiting.request));
            let Some(end) = is_first.then(|| self.compute_chunk_end(&waiting.request)).flatten() else {
                deferred.push(waiting);
                continue;
            };
            if self.has_isolation_conflict(&waiting.request) {
                self.waiting.push_front(waiting);
                break;
            }
            let first_error = match waiting.check_events() {
                None => None,
                Some((index, CheckFailure::Error(error))) => (index <= end).then_some((index, error)),
                Some((_, CheckFailure::UnknownTopic)) => {
                    self.topic_lookups.block_partition(waiting);
                    continue;
                }
            };
            // A lookup updates the requirements before its topic passes `check_events`, so this check must follow that.
            if !self.is_transactional && self.producer.is_ok() && self.is_outdated() {
                self.waiting.push_front(waiting);
                break;
            }
            self.send_request(waiting.target, waiting.request, end, first_error);
        }
        deferred.into_iter().rev().for_each(|waiting| self.waiting.push_front(waiting));
        self.topic_lookups.start_lookups(&self.waker);
    }

    /// Returns the index up to which the queue limit admits the events of `request`, or `None` if it must wait. A
    /// request is split only while its partition has no other in flight, so that the remainder cannot be overtaken.
    fn compute_chunk_end(&mut self, request: &SinkRequest) -> Option<usize> {
        let Some(queue_limit) = &mut self.queue_limit else { return Some(request.range.end) };
        let queued_bytes: usize = self.in_flight.values().map(|sent| sent.size_bytes).sum();
        let available_bytes = queue_limit.compute_max_bytes(Instant::now()).saturating_sub(queued_bytes);
        let event_bytes = estimate_event_bytes(request);
        let mut earlier = self.in_flight.values().filter(|sent| is_same_partition(&sent.request, request)).peekable();
        if earlier.peek().is_none() {
            let event_count = available_bytes.max(MIN_CHUNK_BYTES).div_ceil(event_bytes);
            return Some(request.range.end.min(request.range.start + event_count));
        }
        let fits = request.range.len() * event_bytes <= available_bytes;
        (fits && !earlier.any(InFlightRequest::has_remainder)).then_some(request.range.end)
    }

    fn has_isolation_conflict(&self, request: &SinkRequest) -> bool {
        self.in_flight.values().any(|other| {
            (request.is_isolated || other.request.is_isolated) && other.sent_at.elapsed() < ISOLATION_TIMEOUT
        })
    }

    /// Enqueues the events before the index in `first_error`, or else before `end`.
    fn send_request(
        &mut self,
        target: Arc<Target>,
        request: SinkRequest,
        end: usize,
        first_error: Option<(usize, SinkError)>,
    ) {
        let producer = match &self.producer {
            Ok(producer) => producer,
            Err(reason) => return request.fail_unwritten(SinkError::Retriable(reason.clone())),
        };
        let (events, start) = (&request.events, request.range.start);
        let range = start..first_error.as_ref().map_or(end, |(index, _)| *index);
        let partition = target.config.keep_partition.then_some(events.partition);
        self.last_correlation_id = self.last_correlation_id.wrapping_add(1);
        let result = producer.send_before_deadline(request.lease_deadline, |producer| {
            producer.send(self.last_correlation_id, events, range, |index| target.get_topic(events, index), partition)
        });
        let (enqueued_end, code) = result.unwrap_or((start, Some(ErrorCode::PurgeQueue)));
        let error = code
            .map(|code| classify_error(code, true, &target, &request, enqueued_end))
            .or(first_error.map(|(_, error)| error));
        request.cancelled.fetch_or(error.is_some(), Ordering::AcqRel);
        let failures = error.map(|error| (enqueued_end, error, false)).into_iter().collect();
        let size_bytes = (enqueued_end - start) * estimate_event_bytes(&request);
        let sent = InFlightRequest { target, request, sent_at: Instant::now(), enqueued_end, size_bytes, failures };
        if enqueued_end == start {
            sent.complete()
        } else {
            drop(self.in_flight.insert(self.last_correlation_id, sent))
        }
    }

    /// Returns whether an event has timed out.
    fn poll_delivery_reports(&mut self) -> bool {
        let Ok(producer) = &self.producer else { return false };
        let mut timed_out = false;
        producer.poll(|correlation_id, report| match report {
            DeliveryReport::Finished => {
                let Some(mut sent) = self.in_flight.remove(&correlation_id) else { return };
                if !sent.failures.is_empty() {
                    return sent.complete();
                }
                if let Some(queue_limit) = &mut self.queue_limit {
                    queue_limit.record_acknowledgement(sent.size_bytes, Instant::now());
                }
                if !sent.has_remainder() {
                    return sent.complete();
                }
                (sent.request.report_progress)(sent.enqueued_end);
                sent.request.range.start = sent.enqueued_end;
                self.waiting.push_front(WaitingRequest::new(sent.target, sent.request));
            }
            DeliveryReport::Failed { index, error, isolated, maybe_written } => {
                timed_out |= error == ErrorCode::MessageTimedOut;
                let Some(sent) = self.in_flight.get_mut(&correlation_id) else { return };
                sent.request.cancelled.store(true, Ordering::Release);
                if !isolated && matches!(error, ErrorCode::MessageSizeTooLarge | ErrorCode::MessageBatchTooLarge) {
                    // The topic's limit is below the batch size. Halving converges if a lookup cannot read the limit.
                    self.requirements.limit_batch_bytes(self.applied.batch_bytes / 2);
                    sent.target.invalidate_topic(sent.target.get_topic(&sent.request.events, index));
                }
                sent.failures.push((
                    index,
                    classify_error(error, isolated, &sent.target, &sent.request, index),
                    maybe_written,
                ));
            }
        });
        timed_out
    }
}

impl InFlightRequest {
    fn is_stalled(&self) -> bool {
        self.sent_at.elapsed() >= STALL_TIMEOUT
    }

    fn has_remainder(&self) -> bool {
        self.enqueued_end < self.request.range.end
    }

    fn complete(mut self) {
        self.failures.sort_by_key(|failure| failure.0);
        let Some((index, first_error, _)) = self.failures.first().cloned() else {
            return self.request.send_reply(Ok(()));
        };
        // `Cancelled` does not identify the cause, and the event that caused the cancellation may have a higher index.
        let error = match self.failures.iter().map(|failure| &failure.1).find(|error| **error != SinkError::Cancelled) {
            Some(SinkError::Rejected(_)) if first_error == SinkError::Cancelled => SinkError::BatchRejected,
            specific => specific.cloned().unwrap_or(first_error),
        };
        let is_unwritten = |index: &usize| {
            self.failures
                .binary_search_by_key(index, |failure| failure.0)
                .is_ok_and(|position| !self.failures[position].2)
        };
        let maybe_written = (index..self.enqueued_end).filter(|index| !is_unwritten(index)).collect();
        let has_failed = |index: &usize| self.failures.binary_search_by_key(index, |failure| failure.0).is_ok();
        let acknowledged = (index..self.enqueued_end).filter(|index| !has_failed(index)).collect();
        self.request.send_reply(Err(SendFailure { index, error, maybe_written, acknowledged }));
    }
}

/// The requests of one partition to one sink share their `cancelled` flag.
fn is_same_partition(first: &SinkRequest, second: &SinkRequest) -> bool {
    Arc::ptr_eq(&first.cancelled, &second.cancelled)
}

/// Returns the mean event size, which is at least 1.
fn estimate_event_bytes(request: &SinkRequest) -> usize {
    request.events.messages.size_bytes() / request.events.len().max(1) + 1
}

/// Only errors that are known to be caused by the event reject it.
fn classify_error(
    error: ErrorCode,
    is_isolated: bool,
    target: &Target,
    request: &SinkRequest,
    index: usize,
) -> SinkError {
    use ErrorCode::{
        InvalidDifferentRecord, InvalidRecord, InvalidTimestamp, MessageBatchTooLarge, MessageSizeTooLarge,
        PurgeInflight, PurgeQueue, State, UnknownPartition, UnknownTopic, UnknownTopicOrPartition,
    };
    let topic = target.get_topic(&request.events, index);
    match error {
        MessageSizeTooLarge | MessageBatchTooLarge if is_isolated => {
            let size = request.events.messages.get(index).size_bytes();
            SinkError::Rejected(format!(
                "the event ({size} bytes) is too large for topic {topic} or for `message.max.bytes`"
            ))
        }
        InvalidRecord if is_isolated => SinkError::Rejected(format!(
            "topic {topic} rejected the event as invalid; a compacted topic requires a key"
        )),
        InvalidTimestamp if is_isolated => SinkError::Rejected(format!("topic {topic} rejected the event's timestamp")),
        MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord | InvalidTimestamp | InvalidDifferentRecord => {
            SinkError::BatchRejected
        }
        PurgeQueue | PurgeInflight | State => SinkError::Cancelled,
        UnknownPartition if target.config.keep_partition => SinkError::Retriable(format!(
            "topic {topic} has no partition {}, which `partition = \"source\"` needs",
            request.events.partition
        )),
        _ => {
            if matches!(error, UnknownTopic | UnknownTopicOrPartition | UnknownPartition) {
                target.invalidate_topic(topic);
            }
            SinkError::Retriable(format!("cannot write to topic {topic}: {error}"))
        }
    }
}
