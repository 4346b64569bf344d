//! The thread that queues a sink's requests, and passes them on in chunks as its rate limit allows.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::split_request::SplitRequest;
use super::{POLL_INTERVAL, RateLimit};
use crate::connector::{SendFailure, Sink, SinkRequest};
use crate::sink::lease::ActiveTimeClock;
use crate::task::spawn_thread;

/// A chunk has the events of at most this many seconds.
const CHUNK_SECONDS: f64 = 0.1;
/// The partitions share a window of this many seconds of events in flight, which bounds the burst after an outage.
const WINDOW_SECONDS: f64 = 1.0;
/// A partition that waits only for the limit reports progress this often, so that it does not count as stalled.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

pub struct RateLimitedSink(Sender<Message>);

/// The address of the `cancelled` flag that a partition's requests share.
type QueueId = usize;

enum Message {
    Send(SinkRequest),
    /// The sink is making progress on a chunk of this partition.
    Progressed(QueueId),
    Replied {
        queue_id: QueueId,
        request_sequence: usize,
        range: Range<usize>,
        result: Result<(), SendFailure>,
    },
    PurgeCancelled,
    Close,
}

impl RateLimitedSink {
    pub fn start(sink: Box<dyn Sink>, limit: Arc<RateLimit>) -> RateLimitedSink {
        let (sender, receiver) = crossbeam_channel::unbounded();
        let pacer = Pacer {
            sink,
            limit,
            sender: sender.clone(),
            queues: HashMap::new(),
            round_robin: VecDeque::new(),
            active_time: Duration::ZERO,
        };
        spawn_thread("rate-limit", move || pacer.run(&receiver));
        RateLimitedSink(sender)
    }

    fn send_message(&self, message: Message) {
        self.0.send(message).expect("the pacer thread must outlive the sink");
    }
}

impl Sink for RateLimitedSink {
    fn send(&self, request: SinkRequest) {
        self.send_message(Message::Send(request));
    }

    fn purge_cancelled(&self) {
        self.send_message(Message::PurgeCancelled);
    }
}

impl Drop for RateLimitedSink {
    fn drop(&mut self) {
        let _ = self.0.send(Message::Close);
    }
}

struct Pacer {
    sink: Box<dyn Sink>,
    limit: Arc<RateLimit>,
    sender: Sender<Message>,
    queues: HashMap<QueueId, PartitionQueue>,
    /// The keys of `queues`, in the order in which they are served next.
    round_robin: VecDeque<QueueId>,
    /// For how long the process has run, without its suspensions.
    active_time: Duration,
}

/// One partition's requests, whose replies are sent in order.
#[derive(Default)]
struct PartitionQueue {
    cancelled: Arc<AtomicBool>,
    requests: VecDeque<SplitRequest>,
    /// The sequence number of the first of `requests`.
    first_sequence: usize,
    events_in_flight: usize,
}

impl Pacer {
    fn run(mut self, messages: &Receiver<Message>) {
        let (mut clock, mut heartbeat_at) = (ActiveTimeClock::start(), Instant::now());
        loop {
            let timeout = self.limit.compute_delay().map_or(POLL_INTERVAL, |delay| delay.min(POLL_INTERVAL));
            let first = if self.queues.is_empty() { messages.recv().ok() } else { messages.recv_timeout(timeout).ok() };
            self.active_time += clock.take_elapsed();
            for message in first.into_iter().chain(messages.try_iter()) {
                match message {
                    Message::Send(request) => self.add_request(request),
                    Message::Progressed(queue_id) => {
                        self.queues.get(&queue_id).into_iter().for_each(PartitionQueue::report_progress);
                    }
                    Message::Replied { queue_id, request_sequence, range, result } => {
                        let queue = self.queues.get_mut(&queue_id).expect("a queue must outlive its chunks");
                        queue.finish_chunk(request_sequence, &range, result);
                    }
                    Message::PurgeCancelled => self.sink.purge_cancelled(),
                    Message::Close => return,
                }
            }
            self.send_chunks();
            self.queues.values_mut().for_each(PartitionQueue::send_replies);
            self.queues.retain(|_, queue| !queue.requests.is_empty());
            self.round_robin.retain(|queue_id| self.queues.contains_key(queue_id));
            if Instant::now() >= heartbeat_at {
                heartbeat_at = Instant::now() + HEARTBEAT_INTERVAL;
                let waiting = self.queues.values().filter(|queue| queue.events_in_flight == 0);
                waiting.for_each(PartitionQueue::report_progress);
            }
        }
    }

    fn add_request(&mut self, request: SinkRequest) {
        let queue_id = Arc::as_ptr(&request.cancelled).addr();
        let queue = self.queues.entry(queue_id).or_insert_with(|| {
            self.round_robin.push_back(queue_id);
            PartitionQueue { cancelled: request.cancelled.clone(), ..PartitionQueue::default() }
        });
        queue.requests.push_back(SplitRequest::new(request, self.active_time));
    }

    fn send_chunks(&mut self) {
        let mut skipped_count = 0;
        while skipped_count < self.round_robin.len() && self.limit.compute_delay().is_none() {
            let queue_id = self.round_robin[0];
            self.round_robin.rotate_left(1);
            match self.take_chunk(queue_id) {
                Some(chunk) => {
                    skipped_count = 0;
                    self.limit.record_events(chunk.range.len());
                    self.sink.send(chunk);
                }
                None => skipped_count += 1,
            }
        }
    }

    /// Returns the partition's next chunk, unless it has none, its window is full or it is cancelled.
    fn take_chunk(&mut self, queue_id: QueueId) -> Option<SinkRequest> {
        let window = self.limit.count_allowed_events(WINDOW_SECONDS / self.queues.len() as f64);
        let queue = self.queues.get_mut(&queue_id)?;
        let max_events =
            self.limit.count_allowed_events(CHUNK_SECONDS).min(window.saturating_sub(queue.events_in_flight));
        let index = queue.requests.partition_point(|split| !split.has_unsent());
        let split = queue.requests.get_mut(index).filter(|_| max_events > 0)?;
        split.extend_lease(self.active_time);
        if split.request.is_cancelled() {
            queue.cancelled.store(true, Ordering::Release);
            return None;
        }
        let (range, request_sequence) = (split.start_chunk(max_events), queue.first_sequence + index);
        queue.events_in_flight += range.len();
        let (progress_sender, reply_sender) = (self.sender.clone(), self.sender.clone());
        Some(SinkRequest {
            events: split.request.events.clone(),
            range: range.clone(),
            is_isolated: split.request.is_isolated,
            cancelled: queue.cancelled.clone(),
            lease_deadline: split.request.lease_deadline,
            report_progress: Box::new(move |_| {
                let _ = progress_sender.send(Message::Progressed(queue_id));
            }),
            reply: Box::new(move |result| {
                let _ = reply_sender.send(Message::Replied { queue_id, request_sequence, range, result });
            }),
        })
    }
}

impl PartitionQueue {
    fn finish_chunk(&mut self, request_sequence: usize, range: &Range<usize>, result: Result<(), SendFailure>) {
        self.events_in_flight -= range.len();
        self.requests[request_sequence - self.first_sequence].finish_chunk(range, result);
        self.send_replies();
        self.report_progress();
    }

    fn report_progress(&self) {
        self.requests.front().into_iter().for_each(SplitRequest::report_progress);
    }

    /// Replies to the completed requests, and to the cancelled ones that have no chunk in flight.
    fn send_replies(&mut self) {
        let is_cancelled = self.cancelled.load(Ordering::Acquire);
        let is_finished = |split: &mut SplitRequest| !split.is_in_flight() && (is_cancelled || !split.has_unsent());
        while let Some(split) = self.requests.pop_front_if(is_finished) {
            self.first_sequence += 1;
            split.send_reply();
        }
    }
}
