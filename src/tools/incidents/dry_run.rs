//! Predicts the result of a replay, without sending or committing.

use std::io::{self, Write};
use std::sync::Arc;

use serde::Serialize;

use super::{FailureGroups, ReplaySelection};
use crate::observe::format_count;
use crate::pipeline::Spec;
use crate::process::{Plan, Processor};
use crate::record::{Output, RecordOutcome};

/// The counters have the names of those in the status of a replay.
#[derive(Default, Serialize)]
pub struct DryRunReport {
    records_in: u64,
    emitted: u64,
    filtered: u64,
    poison: u64,
    superseded: u64,
    /// Pending dead letters that the filter excludes.
    skipped: u64,
    /// Why records would be poison again.
    failures: FailureGroups,
}

impl DryRunReport {
    pub fn create(replay: &Spec, selection: &ReplaySelection, superseded: u64) -> anyhow::Result<DryRunReport> {
        let _tables = replay.load_tables()?;
        let mut processor = Processor::new(Arc::new(Plan::new(replay.plan_config.clone(), None)?.into_dry_run()))?;
        let mut report = DryRunReport { superseded, skipped: selection.skipped_count, ..DryRunReport::default() };
        selection.read_selected(|dead_letter| {
            report.records_in += 1;
            processor.process_batch(&dead_letter.record, &mut Output::default(), |output| {
                for record in output.range.clone() {
                    match output.get_outcome(record) {
                        RecordOutcome::Filtered(_) => report.filtered += 1,
                        RecordOutcome::Poison(_) => report.poison += 1,
                        _ => report.emitted += 1,
                    }
                }
                for poison in &output.poisons {
                    report.failures.add_failure(&poison.stage, &poison.reason, dead_letter);
                }
            })?;
            Ok(())
        })?;
        Ok(report)
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        self.failures.write_text(out)?;
        let [total, emitted, filtered, poison] =
            [self.records_in, self.emitted, self.filtered, self.poison].map(format_count);
        writeln!(out, "a replay would process {total} records: {emitted} emitted, {filtered} filtered, {poison} poison")
    }
}
