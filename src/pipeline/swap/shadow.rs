//! Runs a new plan beside the current one on live records, and counts the differences.
//!
//! Both run on the watcher thread with a copy of the state, so neither can delay the workers or change their results.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::PlanStore;
use super::trial::build_regression_error;
use crate::observe::{ShadowStatus, format_count};
use crate::pipeline::state::{Entries, seed_processor};
use crate::process::{Plan, PlanConfig, Processor};
use crate::record::{Batch, Events, Output, RecordOutcome};

/// The time for the batches of one poll. Those that it does not cover are skipped.
const TIME_SLICE: Duration = Duration::from_millis(100);
const MAX_EXAMPLES: usize = 5;

pub struct Shadow {
    new: Processor,
    old: Processor,
    entries: Entries,
    next_sequence: usize,
    ends_at: Instant,
    pub status: ShadowStatus,
}

impl Shadow {
    pub fn start(
        new: &Arc<Plan>,
        old: &Arc<Plan>,
        entries: Entries,
        store: &PlanStore,
        duration: Duration,
    ) -> anyhow::Result<Shadow> {
        Ok(Shadow {
            new: Processor::new(new.clone())?,
            old: Processor::new(old.clone())?,
            entries,
            next_sequence: store.list_samples(0).1,
            ends_at: Instant::now() + duration,
            status: ShadowStatus { running: true, ..ShadowStatus::default() },
        })
    }

    pub fn has_ended(&self) -> bool {
        Instant::now() >= self.ends_at
    }

    /// Compares the batches since the last call. Fails at a record on which only the new plan fails.
    pub fn compare_samples(&mut self, store: &PlanStore) -> anyhow::Result<()> {
        let ((batches, next_sequence), deadline) =
            (store.list_samples(self.next_sequence), Instant::now() + TIME_SLICE);
        self.next_sequence = next_sequence;
        for batch in batches.iter().take_while(|_| Instant::now() < deadline) {
            self.compare_batch(batch, deadline)?;
        }
        Ok(())
    }

    fn compare_batch(&mut self, batch: &Batch, deadline: Instant) -> anyhow::Result<()> {
        seed_processor(&mut self.new, &self.entries);
        seed_processor(&mut self.old, &self.entries);
        let (mut before, mut after) = (Output::default(), Output::default());
        while before.range.end < batch.len() {
            let start = before.range.end;
            // A stall, such as an unavailable schema registry, is not a difference.
            if start == after.range.end && self.new.process_records(batch, start..batch.len(), &mut after).is_err()
                || self.old.process_records(batch, start..after.range.end, &mut before).is_err()
            {
                break;
            }
            for record in before.range.clone() {
                self.compare_record(batch, record, &before, &after)?;
            }
            if Instant::now() >= deadline {
                break;
            }
        }
        Ok(())
    }

    fn compare_record(&mut self, batch: &Batch, record: usize, before: &Output, after: &Output) -> anyhow::Result<()> {
        let (differences, status) =
            (list_differences(&self.new.plan().config, record, before, after), &mut self.status);
        status.records += 1;
        if differences.is_empty() {
            return Ok(());
        }
        status.changed += 1;
        for difference in differences {
            *status.differences.entry(difference).or_default() += 1;
        }
        if status.examples.len() < MAX_EXAMPLES {
            status.examples.push(batch.describe_record(record));
        }
        match after.poisons.binary_search_by_key(&record, |poison| poison.record) {
            Ok(index) => Err(build_regression_error(&after.poisons[index], batch)),
            Err(_) => Ok(()),
        }
    }

    pub fn format_report(&self) -> String {
        let ShadowStatus { records, changed, differences, examples, .. } = &self.status;
        let mut parts = vec![format!("{} of {} records differ", format_count(*changed), format_count(*records))];
        parts.extend(differences.iter().map(|(name, count)| format!("{name}: {}", format_count(*count))));
        parts.extend(examples.first().map(|record| format!("the first is {record}")));
        parts.join("; ")
    }
}

/// Names what differs without its contents, which must not reach the log. Two failures do not differ.
fn list_differences(config: &PlanConfig, record: usize, before: &Output, after: &Output) -> BTreeSet<String> {
    let [old_outcome, new_outcome] = [before, after].map(|output| match output.get_outcome(record) {
        RecordOutcome::Poison(_) => "poison",
        RecordOutcome::Filtered(_) => "filtered",
        _ => "emitted",
    });
    let mut differences = BTreeSet::new();
    if old_outcome != new_outcome {
        differences.insert(format!("{old_outcome} → {new_outcome}"));
    } else if new_outcome == "emitted" {
        for ((sink, old), new) in config.outputs.iter().zip(&before.events).zip(&after.events) {
            let parts = list_changed_parts(record, old, new);
            differences.extend(parts.into_iter().map(|part| format!("sink.{} {part}", sink.name)));
        }
    }
    differences
}

fn list_changed_parts(record: usize, old: &Events, new: &Events) -> Vec<&'static str> {
    let [old_range, new_range] =
        [old, new].map(|events| events.count_before_record(record)..events.count_before_record(record + 1));
    if old_range.len() != new_range.len() {
        return vec!["event count"];
    }
    let comparisons = old_range.zip(new_range).flat_map(|(old_index, new_index)| {
        let (before, after) = (old.messages.get(old_index), new.messages.get(new_index));
        [
            ("key", before.key() == after.key()),
            ("value", before.value() == after.value()),
            ("headers", before.headers().eq(after.headers())),
            ("timestamp", before.timestamp() == after.timestamp()),
            ("topic", old.get_topic(old_index) == new.get_topic(new_index)),
        ]
    });
    comparisons.filter_map(|(part, is_equal)| (!is_equal).then_some(part)).collect()
}
