//! A partition's jobs: starting them, taking workers back from slow ones, and applying their results.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::PartitionTask;
use super::batch::{BatchState, InFlightBatch, Records, SinkOutput, TransactionState};
use super::state::{Halt, RetryState, TaskState};
use crate::record::{DecodedBatch, Events, Guarantee, Output, Poison, dead_letter};
use crate::runtime::{Command, Context, CorrelationId, Job, JobInput, JobOutput, OnPoison};
use crate::task::Stall;

/// A schema lookup is reported as a stall only after this long.
const SCHEMA_STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// A worker returns a job after 200 ms, unless a single module call takes longer.
const SLOW_JOB_DURATION: Duration = Duration::from_secs(1);
/// After a call has timed out, records stay isolated until this many have passed without a failure.
const ISOLATION_RECORD_COUNT: i64 = 100;

pub struct RunningJob {
    batch_id: u64,
    /// When it counts as slow.
    slow_at: Instant,
}

/// Records on which a module is slow. They occupy one worker at most, if there are other partitions.
pub struct SlowRange {
    end_position: i64,
    /// Set if a call has timed out.
    pub timeout_reason: Option<String>,
}

impl PartitionTask {
    pub(super) fn find_waiting_batch(&self) -> Option<&InFlightBatch> {
        self.batches.iter().find(|batch| batch.state == BatchState::Waiting)
    }

    pub(super) fn is_in_backoff(&self, now: Instant) -> bool {
        self.state.get_retry().is_some_and(|retry| retry.failure_count > 0 && now < retry.retry_at)
    }

    pub(super) fn is_at_job_limit(&self, context: &Context) -> bool {
        self.slow_range.is_some() && !self.jobs.is_empty() && context.partition_count > 1
            || self.tracker.as_ref().is_some_and(|tracker| tracker.has_running_job)
    }

    pub(super) fn find_slow_job_timer(&self) -> Option<Instant> {
        self.jobs.first().map(|job| job.slow_at).filter(|_| self.slow_range.is_none())
    }

    pub fn find_oldest_plan_version(&self) -> Option<u64> {
        self.batches.iter().filter(|batch| batch.state < BatchState::Processed).find_map(|batch| batch.plan_version)
    }

    /// Starts a job for the first waiting batch, and returns true. If there is none, it resumes the paused source.
    pub fn start_job_or_resume(&mut self, context: &mut Context) -> bool {
        let state_version = self.generate_id();
        let Some(batch) = self.batches.iter_mut().find(|batch| batch.state == BatchState::Waiting) else {
            self.transition(context, |state| TaskState::Running.with_retry(state.get_retry().cloned()));
            return false;
        };
        batch.state = BatchState::Running;
        batch.versions = self.tracker.as_mut().map(|tracker| tracker.start_job(state_version));
        self.jobs.push(RunningJob { batch_id: batch.id, slow_at: context.now + SLOW_JOB_DURATION });
        self.last_job_at = context.now;
        let job = Job {
            id: CorrelationId { epoch: self.epoch, id: batch.id },
            versions: batch.versions,
            input: match (batch.records.clone(), batch.tick) {
                (_, Some(tick)) => JobInput::Tick(tick),
                (Records::Encoded(batch), _) => JobInput::Encoded { batch, max_bytes: context.quota.decode_bytes() },
                (Records::Decoded(records), _) => JobInput::Records { batch: records, range: batch.range.clone() },
            },
            plan_version: *batch.plan_version.get_or_insert(context.plan_version),
            is_isolated: self.slow_range.as_ref().is_some_and(|range| range.timeout_reason.is_some()),
        };
        context.emit(Command::Process(job));
        true
    }

    /// Takes workers back from slow calls: all of them for a newer plan, and all but one for other partitions.
    pub(super) fn preempt_slow_jobs(&mut self, context: &Context) {
        if self.find_slow_job_timer().is_some_and(|timer| context.now >= timer) {
            let batch = self.batches.iter().find(|batch| batch.id == self.jobs[0].batch_id);
            self.slow_range = batch.map(|batch| SlowRange { end_position: batch.end_position(), timeout_reason: None });
        }
        let Some(first) = self
            .slow_range
            .as_ref()
            .and_then(|_| self.batches.iter().position(|batch| batch.state < BatchState::Processed))
        else {
            return;
        };
        let mut running = (first..self.batches.len()).filter(|&index| self.batches[index].state == BatchState::Running);
        if self.batches[first].plan_version.is_some_and(|version| version < context.plan_version) {
            self.slow_range = None;
            self.restart_from(first);
        } else if let Some(second) = running.nth(1).filter(|_| context.partition_count > 1) {
            self.restart_from(second);
        }
    }

    /// Discards the processing of batch `first` and of all later ones, which may then use a newer plan.
    pub(super) fn restart_from(&mut self, first: usize) {
        for index in first..self.batches.len() {
            let (id, batch) = (self.generate_id(), &mut self.batches[index]);
            let restarted = InFlightBatch::new(id, batch.records.clone(), batch.range.clone(), batch.fetched_at);
            *batch = InFlightBatch { tick: batch.tick, ..restarted };
        }
    }

    /// Cancels the jobs whose batches have been dropped or restarted.
    pub(super) fn cancel_obsolete_jobs(&mut self, context: &mut Context) {
        let is_obsolete = |job: &mut RunningJob| !self.batches.iter().rev().any(|batch| batch.id == job.batch_id);
        for job in self.jobs.extract_if(.., is_obsolete) {
            context.emit(Command::CancelJob(CorrelationId { epoch: self.epoch, id: job.batch_id }));
        }
    }

    pub fn finish_job(&mut self, batch_id: u64, result: Result<JobOutput, Stall>, context: &mut Context) {
        self.jobs.retain(|job| job.batch_id != batch_id);
        self.tracker.iter_mut().for_each(|tracker| tracker.has_running_job = false);
        let Some(index) = self.batches.iter().rposition(|batch| batch.id == batch_id) else { return };
        match result {
            Ok(JobOutput { decoded, output }) => {
                if decoded.is_none_or(|decoded| self.replace_encoded(index, decoded)) {
                    self.apply_output(index, output, context);
                }
                self.count_failure_runs(context);
            }
            Err(stall) => self.apply_stall(index, stall, context),
        }
    }

    /// Splits batch `index` into `decoded` and an encoded remainder. Returns false if `decoded` has no records.
    fn replace_encoded(&mut self, index: usize, decoded: DecodedBatch) -> bool {
        let (batch, record_count) = (&mut self.batches[index], decoded.batch.len());
        batch.range = 0..record_count;
        if let Records::Encoded(mut remainder) = std::mem::replace(&mut batch.records, Records::Decoded(decoded.batch))
            && decoded.next_position < remainder.positions.end
        {
            remainder.positions.start = decoded.next_position;
            self.insert_remainder(index, Records::Encoded(remainder), 0..0);
        }
        if record_count == 0 {
            self.batches.remove(index);
        }
        record_count > 0
    }

    /// Inserts the unprocessed part of batch `index` after it.
    fn insert_remainder(&mut self, index: usize, records: Records, range: Range<usize>) {
        let (id, batch) = (self.generate_id(), &self.batches[index]);
        let remainder = InFlightBatch::new(id, records, range, batch.fetched_at);
        self.batches.insert(index + 1, InFlightBatch { plan_version: batch.plan_version, ..remainder });
    }

    fn apply_stall(&mut self, index: usize, stall: Stall, context: &mut Context) {
        // A newer plan may be what ends the stall.
        self.restart_from(index);
        let previous = self.state.get_retry();
        let retry = match stall {
            Stall::Corrupt(error) => {
                let halt = Halt { cause: error.0, plan_version: context.plan_version, is_corrupt: true };
                return self.truncate_at_position(self.batches[index].start_position(), Some(halt), context);
            }
            Stall::CallTimeout { reason, end_position } => {
                self.slow_range = Some(SlowRange { end_position, timeout_reason: Some(reason) });
                return;
            }
            Stall::SchemaPending(pending) if context.now < pending.since + SCHEMA_STALL_TIMEOUT => {
                let (reason, failure_count) =
                    previous.map_or((pending.reason, 0), |retry| (retry.reason.clone(), retry.failure_count));
                RetryState { reason, retry_at: context.now + Stall::SCHEMA_POLL_INTERVAL, failure_count }
            }
            stall => RetryState::after_failure(previous, stall.to_string(), context),
        };
        self.transition(context, |state| state.with_retry(Some(retry)));
    }

    fn apply_output(&mut self, index: usize, output: Output, context: &mut Context) {
        // The success of a batch behind a stalled one implies nothing about the stall.
        let is_first = || self.batches.range(..index).all(|batch| batch.state >= BatchState::Processed);
        if (self.state.get_retry().is_some() || self.slow_range.is_some()) && is_first() {
            self.transition(context, |state| state.with_retry(None));
            let batch = &self.batches[index];
            if let (Some(range), Some(poison)) = (&mut self.slow_range, output.poisons.last()) {
                range.end_position = range.end_position.max(batch.get_position(poison.record) + ISOLATION_RECORD_COUNT);
            }
            self.slow_range.take_if(|range| batch.get_position(output.range.end - 1) + 1 >= range.end_position);
        }
        let batch = &self.batches[index];
        if let (Some(tracker), Some(versions)) = (&mut self.tracker, batch.versions) {
            tracker.record_output(versions, &output);
            if batch.tick.is_some_and(|tick| tick.is_periodic) {
                tracker.delay_next_tick(context);
            }
        }
        // An idle tick needs no transaction.
        if batch.tick.is_some() && output.poisons.is_empty() && output.events.iter().all(Events::is_empty) {
            self.batches.remove(index);
            return;
        }
        let remainder = output.range.end..batch.range.end;
        if !remainder.is_empty() {
            self.insert_remainder(index, self.batches[index].records.clone(), remainder);
        }
        let events = output.events.into_iter().enumerate().filter(|(_, events)| !events.is_empty());
        let outputs = events.map(|(sink, events)| SinkOutput::new(self.generate_id(), sink, events)).collect();
        let batch = &mut self.batches[index];
        (batch.state, batch.range, batch.outcomes, batch.outputs) =
            (BatchState::Processed, output.range, output.outcomes, outputs);
        if !output.poisons.is_empty() {
            self.apply_poison_policy(index, output.poisons, context);
        }
    }

    /// Dead-letters, skips or halts at each of `poisons`, which are in the order of their records in batch `index`.
    pub(super) fn apply_poison_policy(&mut self, index: usize, mut poisons: Vec<Poison>, context: &mut Context) {
        let policy = &context.config.policy;
        let halt_index = poisons.iter().position(|poison| poison.must_halt || policy.on_poison == OnPoison::Halt);
        let halting_poison = halt_index.and_then(|halt_index| poisons.drain(halt_index..).next());
        let (id, batch) = (self.generate_id(), &mut self.batches[index]);
        if let (OnPoison::DeadLetter(form), Some(sink), false) =
            (policy.on_poison, policy.dead_letter_sink(), poisons.is_empty())
        {
            let mut dead_letters = Events::new(batch.records.get_decoded().partition);
            for poison in &poisons {
                dead_letter::write_record(
                    &mut dead_letters,
                    form,
                    batch.records.get_decoded(),
                    poison,
                    context.wall_time,
                );
            }
            batch.outputs.push(SinkOutput::new(id, sink, dead_letters));
        }
        batch.poisons.append(&mut poisons);
        if let Some(poison) = halting_poison {
            let halt = Halt {
                cause: poison.describe_failure(batch.records.get_decoded()),
                plan_version: batch.plan_version.unwrap_or(0),
                is_corrupt: false,
            };
            let position = batch.get_position(poison.record);
            if self.guarantee == Guarantee::AtMostOnce && batch.transaction == TransactionState::Committed {
                // The state has been committed with this record, so the partition halts after its transaction.
                let count = self.batches.partition_point(|batch| batch.transaction != TransactionState::Pending);
                let position = self.batches.get(count).map_or(self.read_position, InFlightBatch::start_position);
                return self.truncate_batches(count, position, Some(halt), context);
            }
            let is_first_record = batch.start_position() == position;
            self.truncate_batches(index + usize::from(!is_first_record), position, Some(halt), context);
        }
    }
}
