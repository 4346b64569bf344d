//! Turns each HTTP request into a record, and responds when the record is completed.

mod config;
mod request_handler;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use axum::Router;
pub use config::HttpConfig;
use request_handler::{HALTED, RequestError, RequestHandler, Responder, STALLED, STOPPING};
use tokio::time::Instant;

use super::OpenOptions;
use crate::connector::{Positions, Retention, Source, SourceEvent};
use crate::net::server::{Limits, Server};
use crate::record::{Batch, Epoch, Partition, Poison};

/// Connections allowed in addition to `max_requests`, for those that are idle or being rejected.
const SPARE_CONNECTIONS: usize = 1024;
/// Time allowed for a request's headers, in addition to the `timeout` for its body and for its record.
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);

/// A drain or a sample was requested from a source that stores no records.
#[derive(Debug, thiserror::Error)]
#[error(
    "an HTTP source stores no records to drain or sample\n  \
     help: `inspect` and `diff` read request bodies from a file, with --input FILE --lines"
)]
pub struct NoBacklog;

/// Event IDs consist of partition and offset, and must be unique. The partition index is random, to distinguish
/// processes. An offset is a timestamp in microseconds, which a JavaScript number represents exactly.
pub struct HttpSource {
    epoch: Epoch,
    partition: Partition,
    last_offset: i64,
    handler: Arc<RequestHandler>,
    /// The offset and responder of each in-flight record, in offset order.
    responders: VecDeque<(i64, Responder)>,
    pending_events: Vec<SourceEvent>,
    is_paused: bool,
    is_stopped: bool,
    /// Whether `EndOfPartition` has been emitted.
    is_finished: bool,
    _server: Server,
}

impl HttpSource {
    pub fn open(config: &HttpConfig, options: OpenOptions) -> anyhow::Result<HttpSource> {
        ensure!(!options.drain, NoBacklog);
        let handler = Arc::new(RequestHandler::new(config, options.waker));
        // `path` is a literal and not a route pattern, so the handler matches it instead of the router.
        let routes = Router::new().fallback(request_handler::handle_request).with_state(handler.clone());
        let limits = Limits {
            max_connections: config.max_requests + SPARE_CONNECTIONS,
            descriptor_percent: 50,
            request_timeout: config.timeout * 2 + HEADER_TIMEOUT,
        };
        let listen = config.bound_address.get().map_or_else(|| config.listen.clone(), ToString::to_string);
        let server = Server::start(&listen, routes, limits)?;
        if config.bound_address.set(server.address).is_ok() {
            tracing::info!("accepting {} requests at {}", config.method, server.address);
        }
        let (epoch, partition) =
            (Epoch::allocate_next(), Partition { topic: "http".into(), index: fastrand::i32(0..) });
        let position = jiff::Timestamp::now().as_microsecond();
        Ok(HttpSource {
            epoch,
            pending_events: vec![SourceEvent::Assigned {
                epoch,
                partition: partition.clone(),
                position,
                is_committed: true,
            }],
            partition,
            last_offset: position,
            handler,
            responders: VecDeque::new(),
            is_paused: false,
            is_stopped: false,
            is_finished: false,
            _server: server,
        })
    }

    /// Makes the server reject new requests, or accept them again.
    fn publish_rejection_reason(&self) {
        // New requests would queue behind an overdue one, time out, and be delivered in addition to their retries.
        let is_overdue = self.responders.front().is_some_and(|(_, responder)| Instant::now() >= responder.deadline);
        self.handler.queue.lock().rejection_reason =
            self.is_stopped.then_some(STOPPING).or(self.is_paused.then_some(HALTED)).or(is_overdue.then_some(STALLED));
    }
}

impl Source for HttpSource {
    fn poll_events(&mut self, max_bytes: usize, events: &mut Vec<SourceEvent>) -> anyhow::Result<bool> {
        events.append(&mut self.pending_events);
        self.publish_rejection_reason();
        let mut queue = self.handler.queue.lock();
        // A disconnected client received no acknowledgement, so its request can be discarded.
        queue.requests.retain(|request| !request.responder.is_disconnected());

        let mut batch = Batch::new(self.epoch, self.partition.topic.clone(), self.partition.index);
        let now = jiff::Timestamp::now();
        while batch.size_bytes() < max_bytes
            && let Some(request) = queue.requests.pop_front()
        {
            self.last_offset = now.as_microsecond().max(self.last_offset + 1);
            let responder =
                request.append_to_batch(&mut batch, self.last_offset, now.as_millisecond(), &self.handler.config);
            self.responders.push_back((self.last_offset, responder));
        }
        if !batch.is_empty() {
            events.push(SourceEvent::Records(batch));
        }
        if self.is_stopped && !self.is_finished && queue.requests.is_empty() {
            self.is_finished = true;
            events.push(SourceEvent::EndOfPartition(self.epoch));
        }
        Ok(!queue.requests.is_empty())
    }

    fn start_commit(&mut self, _: Positions) {
        self.pending_events.push(SourceEvent::Committed(Ok(())));
        (self.handler.waker)();
    }

    fn acknowledge_records(&mut self, batch: &Batch, records: Range<usize>, skipped: &[Poison]) {
        let last_position = batch.positions[records.end - 1].source_offset;
        let count = self.responders.partition_point(|(offset, _)| *offset <= last_position);
        for (offset, responder) in self.responders.drain(..count) {
            // An offset that is not in `records` was skipped, as at-most-once may do after a halt.
            let Ok(index) = batch.positions[records.clone()]
                .binary_search_by_key(&offset, |record_position| record_position.source_offset)
            else {
                continue;
            };
            let poison = skipped.iter().find(|poison| poison.record == records.start + index);
            responder
                .send_response(poison.map_or(Ok(()), |poison| Err(RequestError::Poison(Box::new(poison.clone())))));
        }
    }

    fn stop_reading(&mut self) {
        self.is_stopped = true;
        self.publish_rejection_reason();
        (self.handler.waker)();
    }

    fn is_unbounded(&self) -> bool {
        true
    }

    fn get_end_position(&self, _: Epoch) -> Option<i64> {
        None
    }

    fn retention(&self) -> Retention {
        Retention::Sender
    }

    fn pause_partition(&mut self, _: Epoch) {
        self.is_paused = true;
        self.publish_rejection_reason();
    }

    fn resume_at(&mut self, _: Epoch, _: i64) {
        self.is_paused = false;
        self.publish_rejection_reason();
    }
}

impl Drop for HttpSource {
    /// Responds to pending requests before the server shuts down.
    fn drop(&mut self) {
        self.stop_reading();
        self.handler.queue.lock().requests.clear();
        self.responders.clear();
    }
}
