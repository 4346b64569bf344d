//! Halts a partition on which a module fails on `max_consecutive_failures` records in a row.

use super::PartitionTask;
use super::batch::{BatchState, InFlightBatch};
use super::state::Halt;
use crate::record::{Poison, RecordOutcome, Stage};
use crate::runtime::Context;

/// The consecutive failures of each step's module under one plan. A record that ends before a step does not interrupt them.
#[derive(Default)]
pub struct FailureRuns {
    plan_version: Option<u64>,
    counts: Vec<(Stage, u32)>,
}

impl FailureRuns {
    /// Returns the failure in `batch` with which a run reaches `limit`.
    fn add_batch<'a>(&mut self, batch: &'a InFlightBatch, limit: u32) -> Option<&'a Poison> {
        if std::mem::replace(&mut self.plan_version, batch.plan_version) != batch.plan_version {
            self.counts.clear();
        }
        let mut poisons = batch.poisons.iter().peekable();
        for (record, &outcome) in batch.range.clone().zip(&batch.outcomes) {
            if self.counts.is_empty() && poisons.peek().is_none() {
                break;
            }
            // A tombstone may have bypassed the module.
            if batch.records.get_decoded().messages.get(record).value().is_some() {
                self.counts.retain(|&(stage, _)| !has_passed_stage(outcome, stage));
            }
            let poison = poisons.next_if(|poison| poison.record == record).filter(|poison| poison.module.is_some());
            let (Some(poison), RecordOutcome::Poison(stage @ Stage::Step(_))) = (poison, outcome) else { continue };
            let index = self.counts.iter().position(|run| run.0 == stage).unwrap_or(self.counts.len());
            if index == self.counts.len() {
                self.counts.push((stage, 0));
            }
            self.counts[index].1 += 1;
            if self.counts[index].1 >= limit {
                return Some(poison);
            }
        }
        None
    }
}

fn has_passed_stage(outcome: RecordOutcome, stage: Stage) -> bool {
    match outcome {
        RecordOutcome::Filtered(last_stage) => last_stage >= stage,
        RecordOutcome::Poison(last_stage) => last_stage > stage,
        _ => true,
    }
}

impl PartitionTask {
    /// Jobs finish in any order, so a batch is counted once all earlier ones are processed. It is not released before.
    pub(super) fn count_failure_runs(&mut self, context: &mut Context) {
        let Some(limit) = context.config.policy.max_consecutive_failures else { return };
        for index in 0..self.batches.len() {
            let batch = &mut self.batches[index];
            if batch.state < BatchState::Processed {
                return;
            }
            if !std::mem::replace(&mut batch.is_counted, true)
                && let Some(poison) = self.failure_runs.add_batch(batch, limit)
            {
                let reason = format!(
                    "{}; the module has failed on {limit} consecutive records (see `max_consecutive_failures`)",
                    poison.reason
                );
                let poison = Poison { reason, must_halt: true, ..poison.clone() };
                self.failure_runs = FailureRuns::default();
                // A tick cannot be split, so a halt before it would never get past its failures.
                let batch = &self.batches[index];
                if let Some(tick) = batch.tick {
                    let cause = poison.describe_failure(batch.records.get_decoded());
                    let halt = Halt { cause, plan_version: batch.plan_version.unwrap_or(0), is_corrupt: false };
                    return self.truncate_batches(index + 1, tick.position, Some(halt), context);
                }
                return self.apply_poison_policy(index, vec![poison], context);
            }
        }
    }
}
