//! The write status of each event of one sink request.

use std::ops::Range;

use super::client::RequestFailure;
use crate::connector::{SendFailure, SinkError, SinkRequest};

#[derive(Clone, Copy, PartialEq)]
enum WriteStatus {
    Unwritten,
    MaybeWritten,
    Acknowledged,
}

pub struct RequestProgress {
    pub request: SinkRequest,
    /// The events that the scheduler has not dequeued yet.
    pub unscheduled: Range<usize>,
    /// The number of events in HTTP requests.
    pub in_flight_count: usize,
    acknowledged_count: usize,
    /// The length of the prefix that has been reported as acknowledged.
    reported_count: usize,
    statuses: Vec<WriteStatus>,
    /// The index and error of the first event whose HTTP request failed.
    failure: Option<(usize, SinkError)>,
}

impl RequestProgress {
    pub fn new(request: SinkRequest) -> RequestProgress {
        let (unscheduled, statuses) = (request.range.clone(), vec![WriteStatus::Unwritten; request.range.len()]);
        RequestProgress {
            request,
            unscheduled,
            in_flight_count: 0,
            acknowledged_count: 0,
            reported_count: 0,
            statuses,
            failure: None,
        }
    }

    pub fn has_unsent(&self) -> bool {
        self.acknowledged_count + self.in_flight_count < self.statuses.len()
    }

    /// Records the result of the HTTP request that contained the event at `index`.
    pub fn record_result(&mut self, index: usize, result: &Result<(), RequestFailure>, is_isolated: bool) {
        self.in_flight_count -= 1;
        self.acknowledged_count += usize::from(result.is_ok());
        self.statuses[index - self.request.range.start] = match result {
            Ok(()) => WriteStatus::Acknowledged,
            Err(failure) if failure.maybe_written => WriteStatus::MaybeWritten,
            Err(_) => WriteStatus::Unwritten,
        };
        if let Err(RequestFailure { error, .. }) = result
            && *error != SinkError::Cancelled
            && self.failure.as_ref().is_none_or(|(first, _)| index < *first)
        {
            self.failure = Some((index, if is_isolated { error.clone() } else { to_batch_error(error.clone()) }));
        }
    }

    /// Reports the acknowledged prefix to the runtime if it has grown, or if the partition `is_queued` at a sink that
    /// is making progress.
    pub fn report_progress(&mut self, is_queued: bool) {
        let new_count = self.statuses[self.reported_count..]
            .iter()
            .take_while(|status| **status == WriteStatus::Acknowledged)
            .count();
        self.reported_count += new_count;
        if new_count > 0 || is_queued {
            (self.request.report_progress)(self.request.range.start + self.reported_count);
        }
    }

    pub fn send_reply(self) {
        let statuses = self.request.range.clone().zip(self.statuses);
        let mut remaining = statuses.skip_while(|(_, status)| *status == WriteStatus::Acknowledged).peekable();
        let Some(&(first_unacknowledged, _)) = remaining.peek() else { return self.request.send_reply(Ok(())) };
        let error = match self.failure {
            Some((index, error)) if index == first_unacknowledged => error,
            // The first unacknowledged event was still waiting for its key when a later event failed.
            Some((_, error)) => to_batch_error(error),
            None => SinkError::Cancelled,
        };
        let acknowledged = remaining
            .clone()
            .filter(|(_, status)| *status == WriteStatus::Acknowledged)
            .map(|(index, _)| index)
            .collect();
        let maybe_written =
            remaining.filter(|(_, status)| *status != WriteStatus::Unwritten).map(|(index, _)| index).collect();
        self.request.send_reply(Err(SendFailure { index: first_unacknowledged, error, maybe_written, acknowledged }));
    }
}

/// Converts `error` for an event that may not have caused it.
fn to_batch_error(error: SinkError) -> SinkError {
    match error {
        SinkError::Rejected(_) | SinkError::Denied { .. } => SinkError::BatchRejected,
        SinkError::Unacknowledged { reason, .. } => SinkError::Unacknowledged { reason, is_isolated: false },
        error => error,
    }
}
