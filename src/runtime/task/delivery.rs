//! A partition's sink requests: sending them in order, and recovering from their failures.

use std::collections::VecDeque;
use std::time::Instant;

use super::PartitionTask;
use super::batch::{BatchState, InFlightBatch, SinkOutput, TransactionState};
use super::denials::ProbeStep;
use super::send_window::SendState;
use super::state::{Handover, HandoverPhase, RetryState, TaskState};
use crate::connector::{SendFailure, SinkError};
use crate::record::{Guarantee, Poison, RecordOutcome, Stage};
use crate::runtime::{Command, Context, CorrelationId, RuntimeConfig, SendCommand};

/// The failure that decides how sending resumes: the first that is not a cancellation.
struct FirstFailure {
    batch_index: usize,
    output_id: u64,
    event: usize,
    error: SinkError,
}

#[derive(Clone, Copy)]
pub struct SinkId {
    pub index: usize,
    pub is_transactional: bool,
}

impl PartitionTask {
    pub(super) fn has_requests_in_flight(&self) -> bool {
        self.windows.iter().any(|window| window.requests_in_flight > 0)
    }

    /// Releases processed batches in order.
    pub fn release_batches(&mut self) {
        for batch in self.batches.iter_mut().skip_while(|batch| batch.state == BatchState::Released) {
            let is_committed = || match self.is_transactional {
                true => batch.transaction == TransactionState::Committed,
                false => Some(batch.end_position()) <= self.committed,
            };
            if batch.state != BatchState::Processed || self.guarantee == Guarantee::AtMostOnce && !is_committed() {
                break;
            }
            batch.state = BatchState::Released;
        }
    }

    /// The transactional sinks get requests only if `is_transaction_open`.
    pub fn send_requests(&mut self, is_transaction_open: bool, context: &mut Context) {
        if matches!(self.state, TaskState::Revoking(Handover { phase: HandoverPhase::Cancelling, .. })) {
            return;
        }
        for sink in 0..self.windows.len() {
            match self.windows[sink].state {
                _ if !is_transaction_open && context.config.is_transactional_sink(sink) => {}
                SendState::Probing(None) => self.send_probe(sink, context),
                _ => self.send_pending_events(sink, context),
            }
        }
    }

    fn send_pending_events(&mut self, sink: usize, context: &mut Context) {
        let window = &mut self.windows[sink];
        for (_, output) in
            iter_outputs(&mut self.batches, self.sink_ids[sink]).filter(|(_, output)| !output.is_delivered())
        {
            if output.in_flight_end.is_none() && window.can_send(context.now) {
                let range = output.find_next_range(window.size);
                output.in_flight_end = Some(range.end);
                window.record_request(SendState::Open, context.now);
                context.emit(Command::Send(SendCommand {
                    id: CorrelationId { epoch: self.epoch, id: output.id },
                    sink,
                    generation: window.generation,
                    events: output.events.clone(),
                    is_isolated: window.size == 1 && range.start >= output.max_acked,
                    range,
                }));
            }
            // A later output must not overtake the remainder of this one.
            if output.in_flight_end.is_none_or(|end| end < output.end) {
                break;
            }
        }
    }

    fn send_probe(&mut self, sink: usize, context: &mut Context) {
        let window = &mut self.windows[sink];
        let pending_count =
            iter_outputs(&mut self.batches, self.sink_ids[sink]).map(|(_, output)| output.iter_pending().count()).sum();
        // The records of a tick may be at the read position itself.
        let last_position = self.batches.back().map_or(0, InFlightBatch::start_position).max(self.read_position - 1);
        let mut distance = match window.denials.next_step(pending_count, last_position, context.now) {
            Some(ProbeStep::Send(distance)) => distance,
            Some(ProbeStep::Stall(reason)) => return self.start_sink_backoff(sink, &reason, context),
            None => unreachable!("a window is probing only during a round of probes"),
        };
        for (_, output) in iter_outputs(&mut self.batches, self.sink_ids[sink]) {
            let Some(event) = output.iter_pending().nth(distance) else {
                distance -= output.iter_pending().count();
                continue;
            };
            output.in_flight_end = Some(event + 1);
            window.record_request(SendState::Probing(Some(event)), context.now);
            let (id, events) = (CorrelationId { epoch: self.epoch, id: output.id }, output.events.clone());
            let command = SendCommand {
                id,
                sink,
                generation: window.generation,
                events,
                range: event..event + 1,
                is_isolated: true,
            };
            return context.emit(Command::Send(command));
        }
    }

    fn start_sink_backoff(&mut self, sink: usize, reason: &str, context: &mut Context) {
        let (window, reason) = (&mut self.windows[sink], format!("{}: {reason}", context.config.policy.sinks[sink]));
        window.start_backoff(RetryState::after_failure(window.retry.as_ref(), reason, context));
    }

    /// Makes the sinks that `is_selected` accepts fail the requests that they have not started.
    pub fn cancel_requests(&mut self, is_selected: fn(&RuntimeConfig, usize) -> bool, context: &mut Context) {
        for (sink, window) in self.windows.iter_mut().enumerate() {
            if window.requests_in_flight == 0 || !is_selected(&context.config, sink) {
                continue;
            }
            context.emit(Command::CancelSends { epoch: self.epoch, sink });
            if window.state == SendState::Open {
                window.state = SendState::Draining;
            }
        }
    }

    pub fn record_request_progress(&mut self, output_id: u64, sink: usize, acknowledged_end: usize, now: Instant) {
        let window = &mut self.windows[sink];
        window.last_activity = now;
        // The progress of a probe implies nothing about the events before it.
        if !matches!(window.state, SendState::Probing(_)) {
            self.advance_acked(output_id, sink, acknowledged_end);
        }
    }

    fn advance_acked(&mut self, output_id: u64, sink: usize, acknowledged_end: usize) {
        let mut outputs = iter_outputs(&mut self.batches, self.sink_ids[sink])
            .map(|(_, output)| output)
            .skip_while(|output| output.id != output_id);
        let Some(output) = outputs.next().filter(|output| acknowledged_end > output.acked) else { return };
        let (window, first_event) = (&mut self.windows[sink], output.acked);
        output.set_acked(acknowledged_end);
        window.retry = None;
        window.denials.record_success();
        // A probe that overtook these events is sent again, so that each key ends on its newest value.
        match window.written_probe.take() {
            Some((id, probe)) if id == output_id && first_event < probe => output.rewind_to(probe),
            Some((id, probe)) => outputs.filter(|output| output.id == id).for_each(|output| output.rewind_to(probe)),
            None => {}
        }
    }

    pub fn finish_request(
        &mut self,
        output_id: u64,
        sink: usize,
        result: Result<(), SendFailure>,
        context: &mut Context,
    ) {
        let window = &mut self.windows[sink];
        window.record_reply(context.now);
        if let SendState::Probing(Some(event)) = window.state {
            return self.finish_probe(output_id, sink, event, result);
        }
        if result.is_err() {
            window.state = SendState::Draining;
        }
        if let Some((_, output)) = find_output(&mut self.batches, self.sink_ids[sink], output_id) {
            let end = output.in_flight_end.take().expect("each request gets one reply");
            let acknowledged_end = result.as_ref().map_or_else(|failure| failure.index, |()| end);
            if result.is_ok() && end > output.max_acked {
                window.double_size();
            }
            (output.max_acked, output.failure) = (output.max_acked.max(acknowledged_end), result.err());
            self.advance_acked(output_id, sink, acknowledged_end);
        }
        let window = &mut self.windows[sink];
        if window.state == SendState::Draining && window.requests_in_flight == 0 {
            window.start_generation(SendState::Open);
            if let Some(failure) = self.rewind_after_failures(sink, context) {
                self.resume_after_failure(sink, failure, context);
            }
        }
    }

    fn finish_probe(&mut self, output_id: u64, sink: usize, event: usize, result: Result<(), SendFailure>) {
        let window = &mut self.windows[sink];
        let is_at_most_once = self.guarantee == Guarantee::AtMostOnce && !self.sink_ids[sink].is_transactional;
        window.start_generation(SendState::Probing(None));
        let Some((batch_index, output)) = find_output(&mut self.batches, self.sink_ids[sink], output_id) else {
            return;
        };
        let record = output.get_record(event);
        output.in_flight_end = None;
        match result {
            Ok(()) => {
                output.mark_written(&[event]);
                (window.state, window.retry) = (SendState::Open, None);
                window.written_probe = (!is_at_most_once).then_some((output_id, event));
                window.denials.record_proof(self.batches[batch_index].get_position(record));
            }
            Err(failure) if is_at_most_once && !failure.maybe_written.is_empty() => {
                output.skip_event(event);
                self.batches[batch_index].mark_unconfirmed(record);
            }
            Err(_) => {}
        }
    }

    /// Once every request to `sink` has returned, decides which events are sent again.
    fn rewind_after_failures(&mut self, sink: usize, context: &Context) -> Option<FirstFailure> {
        let is_at_most_once = context.config.get_guarantee(sink) == Guarantee::AtMostOnce;
        let is_cancellation =
            |output: &SinkOutput| output.failure.as_ref().is_none_or(|failure| failure.error == SinkError::Cancelled);
        // A cancellation for a handover reorders nothing.
        let is_handover = matches!(self.state, TaskState::Revoking(_))
            && context.config.can_cancel_requests()
            && iter_outputs(&mut self.batches, self.sink_ids[sink]).all(|(_, output)| is_cancellation(output));
        // Later successes are repeated, so that each key ends on its newest value. Dead letters have no such order.
        let repeats_successes =
            !is_at_most_once && !is_handover && context.config.policy.dead_letter_sink() != Some(sink);
        let (mut has_failed, mut first_failure, mut unconfirmed) = (false, None, Vec::new());
        for (batch_index, output) in iter_outputs(&mut self.batches, self.sink_ids[sink]) {
            match (has_failed && repeats_successes, self.windows[sink].written_probe) {
                // A written probe stays skipped until an earlier event succeeds.
                (true, Some(_)) => output.set_acked(0),
                (true, None) => output.rewind_to(0),
                (false, _) => {}
            }
            let Some(failure) = output.failure.take().filter(|failure| failure.index < output.end) else { continue };
            has_failed = true;
            if is_at_most_once || is_handover {
                output.mark_written(&failure.acknowledged);
            }
            for event in failure.maybe_written.into_iter().filter(|_| is_at_most_once) {
                unconfirmed.extend(output.skip_event(event).then(|| (batch_index, output.get_record(event))));
            }
            if failure.error != SinkError::Cancelled && first_failure.is_none() {
                first_failure = Some(FirstFailure {
                    batch_index,
                    output_id: output.id,
                    event: failure.index,
                    error: failure.error,
                });
            }
        }
        unconfirmed.into_iter().for_each(|(batch_index, record)| self.batches[batch_index].mark_unconfirmed(record));
        first_failure
    }

    /// Backs off, narrows the window, starts probing, or makes the failed event's record poison.
    fn resume_after_failure(&mut self, sink: usize, failure: FirstFailure, context: &mut Context) {
        let FirstFailure { batch_index, output_id, event, error } = failure;
        let (window, batch, policy) = (&mut self.windows[sink], &mut self.batches[batch_index], &context.config.policy);
        let output =
            batch.outputs.iter_mut().find(|output| output.id == output_id).expect("the output has just failed");
        let record = output.get_record(event);
        // A request that timed out may have been too large, and only isolated attempts count towards `max_deliver`.
        if matches!(error, SinkError::BatchRejected | SinkError::Unacknowledged { is_isolated: false, .. }) {
            (window.size, output.max_acked) = (1, output.max_acked.min(event));
        }
        let mut is_last_attempt =
            || policy.max_deliver.is_some_and(|max_deliver| output.count_attempt(event) >= max_deliver);
        let is_changelog = context.config.state.as_ref().is_some_and(|state| state.changelog_sinks.contains(&sink));
        let reason = match error {
            SinkError::Cancelled | SinkError::BatchRejected => return,
            // The state would be wrong without this event.
            SinkError::Rejected(reason) if is_changelog => return self.start_sink_backoff(sink, &reason, context),
            SinkError::Rejected(reason) => reason,
            SinkError::Unacknowledged { reason, is_isolated: true } if is_last_attempt() => {
                format!("{reason}, and that was the last of `max_deliver` attempts")
            }
            SinkError::Denied { reason, needs_proof: true } if is_last_attempt() => reason,
            SinkError::Denied { reason, needs_proof } => {
                let (position, limit) = (batch.records.get_position(record), policy.max_consecutive_rejections);
                if !window.denials.record_denial(position, &reason, needs_proof, limit, context.now) {
                    (window.state, window.size, output.max_acked) =
                        (SendState::Probing(None), 1, output.max_acked.min(event));
                    return;
                }
                reason
            }
            SinkError::Retriable(reason) | SinkError::Unacknowledged { reason, .. } | SinkError::Closed(reason) => {
                return self.start_sink_backoff(sink, &reason, context);
            }
        };
        window.limit_after_rejection();
        output.skip_event(event);
        self.reject_record(batch_index, sink, record, reason, context);
    }

    fn reject_record(&mut self, batch_index: usize, sink: usize, record: usize, reason: String, context: &mut Context) {
        let (batch, policy) = (&mut self.batches[batch_index], &context.config.policy);
        let poison = match batch.poisons.iter().find(|poison| poison.record == record) {
            Some(poison) if policy.dead_letter_sink() == Some(sink) => {
                let reason = format!("{}; its dead letter was rejected too: {reason}", poison.reason);
                Poison { reason, must_halt: true, ..poison.clone() }
            }
            // A record has one dead letter, however many of its events are rejected.
            Some(_) => return,
            None => Poison::new(record, &policy.sinks[sink], reason),
        };
        batch.outcomes[record - batch.range.start] = RecordOutcome::Poison(Stage::Sink(sink as u16));
        self.apply_poison_policy(batch_index, vec![poison], context);
    }
}

/// The outputs that `sink` may receive in order, each with the index of its batch.
fn iter_outputs(batches: &mut VecDeque<InFlightBatch>, sink: SinkId) -> impl Iterator<Item = (usize, &mut SinkOutput)> {
    let released = batches.iter_mut().enumerate().take_while(move |(_, batch)| match sink.is_transactional {
        true => batch.transaction != TransactionState::Pending,
        false => batch.state == BatchState::Released,
    });
    released.flat_map(move |(index, batch)| {
        batch.outputs.iter_mut().filter(move |output| output.sink == sink.index).map(move |output| (index, output))
    })
}

fn find_output(batches: &mut VecDeque<InFlightBatch>, sink: SinkId, id: u64) -> Option<(usize, &mut SinkOutput)> {
    iter_outputs(batches, sink).find(|(_, output)| output.id == id)
}
