//! Tests a new plan on recent records before it is published.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;

use crate::pipeline::state::{Entries, seed_processor};
use crate::process::{Plan, Processor};
use crate::record::{Batch, Output, Poison};

/// Bounds the trial, so a slow module is tested on fewer records.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(2);

/// Fails if `new` fails on a sampled record that `old` processes successfully.
pub fn run_trial(new: &Arc<Plan>, old: &Arc<Plan>, samples: &[Arc<Batch>], entries: &Entries) -> anyhow::Result<()> {
    let is_stateful = new.config.is_stateful();
    let (mut new, mut old) = (Processor::new(new.clone())?, Processor::new(old.clone()).ok());
    let deadline = Instant::now() + TRIAL_TIMEOUT;
    for batch in samples.iter().rev().take_while(|_| Instant::now() < deadline) {
        seed_processor(&mut new, entries);
        let (poisons, end) = list_poisons(&mut new, batch, 0..batch.len(), deadline);
        // If `old` cannot be instantiated, there is no baseline and the failure is accepted.
        let Some(old) = old.as_mut().filter(|_| !poisons.is_empty()) else { continue };
        // With state, a record's outcome depends on the records before it.
        seed_processor(old, entries);
        let baseline = is_stateful.then(|| list_poisons(old, batch, 0..end, deadline + TRIAL_TIMEOUT));
        for poison in &poisons {
            let record = poison.record;
            let single =
                baseline.is_none().then(|| list_poisons(old, batch, record..record + 1, deadline + TRIAL_TIMEOUT));
            let is_success = |(poisons, end): &(Vec<Poison>, usize)| {
                record < *end && poisons.binary_search_by_key(&record, |poison| poison.record).is_err()
            };
            if baseline.iter().chain(&single).any(is_success) {
                return Err(build_regression_error(poison, batch));
            }
        }
    }
    Ok(())
}

pub fn build_regression_error(poison: &Poison, batch: &Batch) -> anyhow::Error {
    anyhow!("{}; the current plan processes this record successfully", poison.describe_failure(batch))
}

/// Also returns the end of the records that have been processed by `deadline`.
fn list_poisons(
    processor: &mut Processor,
    batch: &Batch,
    mut records: Range<usize>,
    deadline: Instant,
) -> (Vec<Poison>, usize) {
    let (mut poisons, mut output) = (Vec::new(), Output::default());
    // An unavailable registry is not a failure of the module.
    while !records.is_empty() && processor.process_records(batch, records.clone(), &mut output).is_ok() {
        poisons.append(&mut output.poisons);
        records.start = output.range.end;
        if Instant::now() > deadline {
            break;
        }
    }
    (poisons, records.start)
}
