//! A request that is sent in chunks, and the merging of their results into its one reply.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use crate::connector::{SendFailure, SinkError, SinkRequest};

pub struct SplitRequest {
    pub request: SinkRequest,
    /// The events before this index are in a chunk.
    sent_end: usize,
    /// The chunks from the first that has not succeeded, in order.
    chunks: VecDeque<Chunk>,
    /// The pacer's active time up to which the lease has been extended.
    lease_extended_at: Duration,
}

struct Chunk {
    range: Range<usize>,
    /// `None` while it is in flight.
    result: Option<Result<(), SendFailure>>,
}

impl SplitRequest {
    pub fn new(request: SinkRequest, active_time: Duration) -> SplitRequest {
        SplitRequest { sent_end: request.range.start, request, chunks: VecDeque::new(), lease_extended_at: active_time }
    }

    pub fn has_unsent(&self) -> bool {
        self.sent_end < self.request.range.end
    }

    pub fn is_in_flight(&self) -> bool {
        self.chunks.iter().any(|chunk| chunk.result.is_none())
    }

    /// Only the time for which the process was suspended counts against the lease of a request that waits.
    pub fn extend_lease(&mut self, active_time: Duration) {
        let extended_at = std::mem::replace(&mut self.lease_extended_at, active_time);
        self.request.extend_lease(active_time - extended_at);
    }

    /// Returns the events of the next chunk.
    pub fn start_chunk(&mut self, max_events: usize) -> Range<usize> {
        let range = self.sent_end..self.sent_end.saturating_add(max_events).min(self.request.range.end);
        self.sent_end = range.end;
        self.chunks.push_back(Chunk { range: range.clone(), result: None });
        range
    }

    pub fn finish_chunk(&mut self, range: &Range<usize>, result: Result<(), SendFailure>) {
        let chunk = self.chunks.iter_mut().find(|chunk| chunk.range == *range).expect("each chunk gets one reply");
        chunk.result = Some(result);
        while self.chunks.pop_front_if(|chunk| matches!(chunk.result, Some(Ok(())))).is_some() {}
    }

    pub fn report_progress(&self) {
        (self.request.report_progress)(self.chunks.front().map_or(self.sent_end, |chunk| chunk.range.start));
    }

    /// No chunk may be in flight. The first failure is the request's.
    pub fn send_reply(mut self) {
        let mut failure = match self.chunks.pop_front().and_then(|chunk| chunk.result) {
            Some(Err(failure)) => failure,
            _ if self.has_unsent() => SendFailure::new(self.sent_end, SinkError::Cancelled),
            _ => return self.request.send_reply(Ok(())),
        };
        for Chunk { range, result } in self.chunks {
            let later = result.and_then(Result::err);
            let prefix = range.start..later.as_ref().map_or(range.end, |later| later.index);
            failure.maybe_written.extend(prefix.clone());
            failure.acknowledged.extend(prefix);
            if let Some(later) = later {
                failure.maybe_written.extend(later.maybe_written);
                failure.acknowledged.extend(later.acknowledged);
            }
        }
        self.request.send_reply(Err(failure));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::record::Events;

    /// Splits the events 10 to 19 into chunks of three, which get `results` in reverse order.
    fn merge_results(results: Vec<Result<(), SendFailure>>) -> Result<(), SendFailure> {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        let request = SinkRequest {
            events: Arc::new(Events::default()),
            range: 10..20,
            is_isolated: false,
            cancelled: Arc::default(),
            lease_deadline: None,
            report_progress: Box::new(|_| {}),
            reply: Box::new(move |result| sender.send(result).unwrap()),
        };
        let mut split = SplitRequest::new(request, Duration::ZERO);
        let chunks: Vec<_> = results.into_iter().map(|result| (split.start_chunk(3), result)).collect();
        chunks.into_iter().rev().for_each(|(range, result)| split.finish_chunk(&range, result));
        split.send_reply();
        receiver.recv().unwrap()
    }

    #[test]
    fn request_succeeds_only_if_every_event_was_sent() {
        assert!(merge_results(vec![Ok(()); 4]).is_ok());
        let failure = merge_results(vec![Ok(()); 2]).unwrap_err();
        assert_eq!((failure.index, failure.error), (16, SinkError::Cancelled));
    }

    #[test]
    fn first_failure_lists_the_events_that_later_chunks_wrote() {
        let first = SendFailure { maybe_written: vec![14], ..SendFailure::new(14, SinkError::BatchRejected) };
        let last = SendFailure { maybe_written: vec![19], ..SendFailure::new(19, SinkError::Cancelled) };
        let failure = merge_results(vec![Ok(()), Err(first), Ok(()), Err(last)]).unwrap_err();
        assert_eq!((failure.index, failure.error), (14, SinkError::BatchRejected));
        assert_eq!((failure.maybe_written, failure.acknowledged), (vec![14, 16, 17, 18, 19], vec![16, 17, 18]));
    }
}
