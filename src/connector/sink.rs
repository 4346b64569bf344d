//! A sink attempts each request once and reports the result. Retries and dead letters are the runtime's.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crate::record::Events;

pub trait Sink: Send {
    /// Queues `request` without blocking. Requests are written in the order of these calls.
    fn send(&self, request: SinkRequest);

    /// Discards the queued events of cancelled requests, whose partition has a new owner.
    fn purge_cancelled(&self) {}
}

pub struct SinkRequest {
    pub events: Arc<Events>,
    pub range: Range<usize>,
    /// A single event that may be invalid, and so must not share a batch or transaction with other events.
    pub is_isolated: bool,
    /// Shared by the requests of one partition, and set when one fails, so that no later request overtakes it.
    pub cancelled: Arc<AtomicBool>,
    /// The request must not start after this: its partition may then have a new owner with newer events.
    pub lease_deadline: Option<Instant>,
    /// Reports that a slow request is making progress, and that the events before this index are acknowledged.
    pub report_progress: Box<dyn Fn(usize) + Send>,
    pub reply: Box<dyn FnOnce(Result<(), SendFailure>) + Send>,
}

/// The events of a request before `index` are acknowledged, and the event at `index` is not.
#[derive(Clone, Debug)]
pub struct SendFailure {
    pub index: usize,
    pub error: SinkError,
    /// The events from `index` on that may have been written.
    pub maybe_written: Vec<usize>,
    /// The subset of `maybe_written` that was acknowledged.
    pub acknowledged: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SinkError {
    /// The event was not sent, because its request was cancelled or another event failed.
    Cancelled,
    /// A transient error that is not caused by the event.
    Retriable(String),
    /// The endpoint failed or timed out after it received the event: a stall that counts towards `max_deliver`.
    /// `is_isolated` is set if the request had no other event.
    Unacknowledged { reason: String, is_isolated: bool },
    /// A batch was rejected, and any of its events may be the cause.
    BatchRejected,
    /// The event itself is invalid for this sink.
    Rejected(String),
    /// The service rejected the isolated event with an error that a misconfigured service returns for every event.
    /// With `needs_proof` that is likely, so the event is poison only after the service has accepted a later one.
    Denied { reason: String, needs_proof: bool },
    /// The sink accepts no further requests.
    Closed(String),
}

impl SendFailure {
    /// No event from `index` on was written.
    pub fn new(index: usize, error: SinkError) -> SendFailure {
        SendFailure { index, error, maybe_written: Vec::new(), acknowledged: Vec::new() }
    }
}

impl SinkRequest {
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Acquire) || self.lease_deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    pub fn send_reply(self, result: Result<(), SendFailure>) {
        self.cancelled.fetch_or(result.is_err(), Ordering::AcqRel);
        (self.reply)(result);
    }

    /// Fails the request with none of its events written.
    pub fn fail_unwritten(self, error: SinkError) {
        let index = self.range.start;
        self.send_reply(Err(SendFailure::new(index, error)));
    }
}
