//! The state that an operator works on, and the helpers that operators share.

use super::condition::TombstonePolicy;
use super::edits::PathCache;
use super::pending_event::{PendingEvent, Scratch};
use super::{Plan, StateContext};
use crate::guest::{CallError, FailedRecord, Failure, Instance, RunError, Runner};
use crate::record::{Batch, Output, Poison, RecordOutcome, Stage};
use crate::task::{JobControl, Stall};
use crate::telemetry::Requests;

pub struct Buffers {
    /// The input of the current stage.
    pub pending_events: Vec<PendingEvent>,
    /// The output of the current stage.
    pub next_events: Vec<PendingEvent>,
    pub scratch: Scratch,
    pub text: Vec<u8>,
    pub paths: PathCache,
    pub requests: Requests,
}

/// The state of one chunk during processing.
pub struct ChunkContext<'a> {
    pub plan: &'a Plan,
    pub batch: &'a Batch,
    pub buffers: &'a mut Buffers,
    pub runners: &'a mut [(Stage, Runner)],
    pub output: &'a mut Output,
    pub state: &'a mut StateContext,
    pub control: Option<&'a JobControl>,
    pub stage: Stage,
    /// The maximum memory that the chunk may use.
    pub limit: usize,
}

pub enum ChunkError {
    Overflow,
    /// Has the index of the first stalled record.
    Stall(Stall, usize),
}

impl ChunkContext<'_> {
    /// Fully decodes a value that was decoded only for the paths that the plan reads.
    #[inline]
    pub fn complete_value(&mut self, pending: &mut PendingEvent) -> Result<(), String> {
        let (Some(partial), Some(raw)) = (pending.partial, pending.raw) else { return Ok(()) };
        let Buffers { scratch, text, .. } = &mut *self.buffers;
        text.clear();
        scratch.values.decode_full_value(
            partial,
            scratch.get_bytes(self.batch, raw),
            text,
            self.plan.config.max_output_bytes,
        )?;
        scratch
            .set_json_view(pending, &self.plan.extractor, text, None)
            .map_err(|error| format!("the value is not JSON: {error}"))?;
        pending.raw_is_json = false;
        Ok(())
    }

    /// Removes all pending events of poison records.
    pub fn drop_poison_events(&mut self) {
        self.buffers.pending_events.retain(|pending| {
            !matches!(self.output.get_outcome(pending.record_index as usize), RecordOutcome::Poison(_))
        });
    }

    #[cold]
    pub fn mark_poison(&mut self, record: u32, reason: String) {
        self.add_poison(record, reason, false);
    }

    pub fn add_poison(&mut self, record: u32, reason: String, halts: bool) {
        let module = self.plan.get_module(self.stage).map(|module| module.digest().to_owned());
        let poison = Poison {
            record: record as usize,
            stage: self.plan.get_stage_label(self.stage),
            reason,
            module,
            must_halt: halts,
        };
        self.output.add_poison(self.stage, poison);
    }

    /// Marks the record of `pending` as poison because a module failed on it.
    #[cold]
    pub fn record_module_failure(&mut self, pending: &PendingEvent, mut reason: String, module_is_broken: bool) {
        if pending.raw.is_none() && !pending.is_timer_event {
            reason += "; the record is a tombstone: set `tombstones = \"pass\"` or \"drop\" to bypass the module";
        }
        if module_is_broken {
            reason += "; consecutive records timed out, so the module is considered broken";
        }
        self.add_poison(pending.record_index, reason, module_is_broken);
    }

    /// Marks as poison the records of `inputs` for which a module returned a failure.
    pub fn record_reported_failures(&mut self, inputs: &[PendingEvent], failures: Vec<Failure>) {
        for failure in failures {
            self.record_module_failure(&inputs[failure.index as usize], failure.message, false);
        }
    }

    /// Runs the module of the current stage on the pending events; see `take_module_inputs` for `route`. `call` gets
    /// consecutive slices of them, and appends its results to `next_events`. A failed call must have no side effects.
    pub fn call_module(
        &mut self,
        route: impl Fn(&PendingEvent) -> TombstonePolicy,
        mut call: impl FnMut(&mut Self, &mut Instance, &[PendingEvent]) -> Result<(), CallError>,
    ) -> Result<(), ChunkError> {
        let inputs = self.take_module_inputs(route);
        // The runners are moved out during the calls, because `call` borrows the whole context.
        let (runners, stage, control) = (std::mem::take(&mut self.runners), self.stage, self.control);
        let (_, runner) = runners.iter_mut().find(|entry| entry.0 == stage).expect("each module has a runner");
        let failed_records =
            runner.run_calls(inputs.len(), control, |instance, range| call(self, instance, &inputs[range]));
        self.runners = runners;
        self.finish_module_stage(inputs, failed_records)
    }

    /// Completes a stage that called a module with `inputs` and left its results in `next_events`.
    pub fn finish_module_stage(
        &mut self,
        inputs: Vec<PendingEvent>,
        failed_records: Result<Vec<FailedRecord>, RunError>,
    ) -> Result<(), ChunkError> {
        let failed_records = failed_records.map_err(|error| match error {
            RunError::Start(error) => build_start_stall(self.plan, self.stage, error),
            RunError::Cancelled => Stall::Cancelled,
            RunError::Timeout(error) => {
                let (label, cause) =
                    (self.plan.get_stage_label(self.stage), crate::observe::escape_control_chars(&error.reason));
                let reason = format!("{label} failed: {cause}; its records are retried one per call");
                let end_position = self.batch.positions[self.output.range.end - 1].source_offset + 1;
                Stall::CallTimeout { reason, end_position }
            }
        });
        for failed_record in failed_records.map_err(|stall| ChunkError::Stall(stall, 0))? {
            self.record_module_failure(
                &inputs[failed_record.index],
                failed_record.reason,
                failed_record.module_is_broken,
            );
        }
        if self.is_over_limit() {
            return Err(ChunkError::Overflow);
        }
        // Restores the position of tombstones that bypassed the module.
        if !self.buffers.next_events.is_sorted_by_key(|pending| pending.ordinal) {
            self.buffers.next_events.sort_by_key(|pending| pending.ordinal);
        }
        self.buffers.pending_events = std::mem::replace(&mut self.buffers.next_events, inputs);
        Ok(())
    }

    /// Takes the pending events to call a module with. `route` decides for each tombstone whether it is included,
    /// bypasses the module, or is dropped.
    pub fn take_module_inputs(&mut self, route: impl Fn(&PendingEvent) -> TombstonePolicy) -> Vec<PendingEvent> {
        let mut pending_events = std::mem::take(&mut self.buffers.pending_events);
        pending_events.iter_mut().zip(0..).for_each(|(pending, ordinal)| pending.ordinal = ordinal);
        self.buffers.next_events.clear();
        let is_bypassing = |pending: &mut PendingEvent| {
            pending.raw.is_none() && matches!(route(pending), TombstonePolicy::Pass | TombstonePolicy::Drop)
        };
        self.buffers.next_events.extend(
            pending_events.extract_if(.., is_bypassing).filter(|pending| route(pending) == TombstonePolicy::Pass),
        );
        pending_events
    }

    #[inline]
    pub fn is_over_limit(&self) -> bool {
        self.buffers.scratch.size_bytes() + size_of_val(&self.buffers.next_events[..]) > self.limit
    }
}

pub fn build_start_stall(plan: &Plan, stage: Stage, error: CallError) -> Stall {
    Stall::Transient(format!(
        "{} failed to start: {}",
        plan.get_stage_label(stage),
        crate::observe::escape_control_chars(&error.reason)
    ))
}
