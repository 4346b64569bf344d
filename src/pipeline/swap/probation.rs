//! Compares the failures of a newly published plan with those of its predecessor, and decides on a rollback.
//!
//! A regression is a record on which only the new plan fails. Until the verdict, the job itself processes each such record
//! with the predecessor, so the runtime never sees a failure that a later rollback would have avoided.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::pipeline::workers::{FailureCounts, ProcessorPool};
use crate::record::{Batch, Epoch, Output, Poison, RecordOutcome, Stage};
use crate::task::Stall;

/// An idle period proves nothing, so a probation also lasts for this many records.
const MIN_RECORD_COUNT: u64 = 1000;

pub struct Probation {
    pub(super) predecessor: Arc<ProcessorPool>,
    predecessor_failure_rate: f64,
    ends_at: Instant,
    max_regressions: usize,
    /// That of the last module that has changed. A record that ends earlier proves nothing.
    last_changed_stage: Stage,
    evidence: Mutex<Evidence>,
}

#[derive(Clone)]
pub enum Verdict {
    Accept,
    RollBack { cause: String },
}

/// The partition, offset, key and timestamp. Timers have no offsets of their own.
type RecordId = (Epoch, i64, Option<Vec<u8>>, Option<i64>);

#[derive(Default)]
struct Evidence {
    counts: FailureCounts,
    /// The records and window results that have reached `last_changed_stage`.
    reached_count: u64,
    /// A set, because a record may be part of several jobs.
    regressions: HashSet<RecordId>,
    /// Never changes once it is set.
    verdict: Option<Verdict>,
}

impl Probation {
    pub(super) fn new(
        predecessor: Arc<ProcessorPool>,
        duration: Duration,
        max_regressions: usize,
        last_changed_stage: Stage,
    ) -> Probation {
        let predecessor_failure_rate = predecessor.counts.lock().compute_failure_rate();
        let (ends_at, evidence) = (Instant::now() + duration, Mutex::default());
        Probation { predecessor, predecessor_failure_rate, ends_at, max_regressions, last_changed_stage, evidence }
    }

    /// Also accepts the plan if its probation has ended.
    pub(super) fn poll_verdict(&self) -> Option<Verdict> {
        let mut evidence = self.evidence.lock();
        if Instant::now() >= self.ends_at && evidence.reached_count >= MIN_RECORD_COUNT {
            evidence.verdict.get_or_insert(Verdict::Accept);
        }
        evidence.verdict.clone()
    }

    pub(super) fn has_regressions(&self) -> bool {
        !self.evidence.lock().regressions.is_empty()
    }

    /// Jobs may still be bound to the plan after that verdict.
    fn is_rolled_back(&self) -> bool {
        matches!(self.evidence.lock().verdict, Some(Verdict::RollBack { .. }))
    }

    /// Processes a non-empty prefix of `range` with either plan. Each call of `run` must start from the job's initial
    /// state, so the result is that of the last call if the plan has state.
    pub fn process_records(
        &self,
        candidate: &ProcessorPool,
        batch: &Batch,
        range: Range<usize>,
        run: impl Fn(&ProcessorPool, Range<usize>) -> Result<Output, Stall>,
    ) -> Result<Output, Stall> {
        let predecessor: &ProcessorPool = &self.predecessor;
        if self.is_rolled_back() {
            return run(predecessor, range);
        }
        let mut output = run(candidate, range.clone())?;
        self.count_output(batch, &output);
        let failed_records: Vec<usize> = iter_failures(&output).map(|poison| poison.record).collect();
        let (Some(&first), Some(&last)) = (failed_records.first(), failed_records.last()) else { return Ok(output) };
        // With state, a record's outcome depends on the records before it.
        let is_stateful = candidate.plan.config.is_stateful();
        let baseline_start = if is_stateful { range.start } else { first };
        let baseline = run(predecessor, baseline_start..last + 1)?;
        self.record_regressions(batch, &output, &baseline);
        if self.is_rolled_back() {
            return run(predecessor, range);
        }
        let mut is_state_stale = is_stateful;
        loop {
            let end = match find_unshared_failure(&output, &baseline) {
                Some(record) if record == range.start => return run(predecessor, record..record + 1),
                Some(record) => record,
                None if is_state_stale => output.range.end,
                None => return Ok(output),
            };
            output = run(candidate, range.start..end)?;
            is_state_stale = false;
        }
    }

    /// As [`Probation::process_records`]. A tick cannot be split, so one plan fires all of its timers.
    pub fn process_tick(
        &self,
        candidate: &ProcessorPool,
        run: impl Fn(&ProcessorPool) -> Result<(Batch, Output), Stall>,
    ) -> Result<(Batch, Output), Stall> {
        let predecessor: &ProcessorPool = &self.predecessor;
        if self.is_rolled_back() {
            return run(predecessor);
        }
        let (batch, output) = run(candidate)?;
        self.count_output(&batch, &output);
        if iter_failures(&output).next().is_none() {
            return Ok((batch, output));
        }
        let (baseline_batch, baseline) = run(predecessor)?;
        self.record_regressions(&batch, &output, &baseline);
        if find_unshared_failure(&output, &baseline).is_some() {
            return Ok((baseline_batch, baseline));
        }
        let (batch, output) = run(candidate)?;
        if find_unshared_failure(&output, &baseline).is_some() { run(predecessor) } else { Ok((batch, output)) }
    }

    fn count_output(&self, batch: &Batch, output: &Output) {
        let has_reached_module = |outcome: &&RecordOutcome| match **outcome {
            RecordOutcome::Filtered(stage) | RecordOutcome::Poison(stage) => stage >= self.last_changed_stage,
            // The module may be on either side of the repartition, and the reader counts the record.
            RecordOutcome::Repartitioned => false,
            _ => true,
        };
        let mut evidence = self.evidence.lock();
        evidence.counts.add_output(batch, output);
        evidence.reached_count += output.outcomes.iter().filter(has_reached_module).count() as u64;
    }

    fn record_regressions(&self, batch: &Batch, output: &Output, baseline: &Output) {
        let mut evidence = self.evidence.lock();
        for poison in iter_failures(output).filter(|poison| has_failed(baseline, poison.record) == Some(false)) {
            if evidence.verdict.is_some() {
                return;
            }
            let (message, position) = (batch.messages.get(poison.record), batch.positions[poison.record]);
            let id = (batch.epoch, position.source_offset, message.key().map(<[u8]>::to_vec), message.timestamp());
            if !evidence.regressions.insert(id) {
                continue;
            }
            let (regression_count, failure) = (evidence.regressions.len(), poison.describe_failure(batch));
            if regression_count < self.max_regressions && !poison.must_halt {
                tracing::warn!(module = poison.module, "{failure}; the previous version processes this record instead");
            } else if !poison.must_halt && evidence.counts.compute_failure_rate() < self.predecessor_failure_rate / 2.0
            {
                // A rollback would cause more failures than it avoids.
                evidence.verdict = Some(Verdict::Accept);
            } else {
                let cause = format!("{failure}; records on which only the new version has failed: {regression_count}");
                evidence.verdict = Some(Verdict::RollBack { cause });
            }
        }
    }
}

/// Omits the failures of a built-in decoder, which a swap does not change.
fn iter_failures(output: &Output) -> impl Iterator<Item = &Poison> {
    output.poisons.iter().filter(move |poison| {
        poison.module.is_some() || output.get_outcome(poison.record) != RecordOutcome::Poison(Stage::Decode)
    })
}

/// `None` if `output` does not cover `record`.
fn has_failed(output: &Output, record: usize) -> Option<bool> {
    output.range.contains(&record).then(|| matches!(output.get_outcome(record), RecordOutcome::Poison(_)))
}

/// The first record that fails in `output`, and that `baseline` has processed successfully or has not reached.
fn find_unshared_failure(output: &Output, baseline: &Output) -> Option<usize> {
    iter_failures(output).map(|poison| poison.record).find(|&record| has_failed(baseline, record) != Some(true))
}
