//! Prints a record's state after each stage.

use std::io::{self, Write};

use console::style;
use serde_json::value::RawValue;

use super::incidents::RecordLocation;
use super::leaves::{collect_leaves, diff_leaves};
use super::sample_state::{UnchangedKeys, load_sample_state};
use super::{Evaluator, Outcome, truncate_for_terminal};
use crate::pipeline::Spec;
use crate::process::Plan;
use crate::source::SourceConfig;

/// Above this number of changes, the full envelope is printed instead of a diff.
const MAX_CHANGES: usize = 8;

/// Passes the outcomes of at most `count` records of `source` to `on_outcome`, and then those of the windows and timers
/// that remain. Returns the record count.
pub fn inspect_sample(
    spec: &Spec,
    source: &SourceConfig,
    location: &RecordLocation,
    count: usize,
    mut on_outcome: impl FnMut(&Outcome) -> anyhow::Result<()>,
) -> anyhow::Result<usize> {
    let mut evaluator = Evaluator::new(Plan::new(spec.plan_config.clone(), None)?, &spec.sinks)?;
    let _tables = spec.load_tables()?;
    *evaluator.get_state_mut() = load_sample_state(spec, source)?;
    let mut unchanged_keys = UnchangedKeys::from_state(&spec.plan_config, evaluator.get_state_mut())?;
    let record_count = location.read_records(spec, source, count, |batch| {
        unchanged_keys.evaluate_batch(&mut evaluator, batch)?.iter().try_for_each(&mut on_outcome)
    })?;
    unchanged_keys.finish_sample(&mut evaluator)?.iter().try_for_each(on_outcome)?;
    Ok(record_count)
}

/// Writes the decoded record, the changes made by each stage, and the value sent to each sink.
pub fn write_outcome(outcome: &Outcome, out: &mut dyn Write) -> io::Result<()> {
    let mut rows = Vec::<(String, String)>::new();
    let mut before: &[Box<RawValue>] = &[];
    for view in &outcome.stages {
        let changes = match (before, &view.envelopes[..]) {
            ([before], [after]) => {
                Some(diff_leaves(&collect_leaves("", before.get()), &collect_leaves("", after.get())))
            }
            _ => None,
        };
        let lines: Vec<_> = match changes.filter(|changes| changes.len() <= MAX_CHANGES) {
            Some(changes) if changes.is_empty() => vec![style("unchanged").dim().to_string()],
            Some(changes) => changes
                .iter()
                .filter(|change| change.path != "tags" && change.path != "headers")
                .map(ToString::to_string)
                .collect(),
            None => view.envelopes.iter().map(|envelope| truncate_for_terminal(envelope.get())).collect(),
        };
        let labels = std::iter::once(view.stage.clone()).chain(std::iter::repeat(String::new()));
        rows.extend(labels.zip(lines));
        before = &view.envelopes;
    }
    for delivery in outcome.events.iter().flat_map(|event| &event.deliveries) {
        let topic = delivery.topic.as_ref().map(|topic| format!(" ({topic})")).unwrap_or_default();
        let text = delivery.format_row().unwrap_or_else(|| delivery.format_value());
        rows.push((format!("sink.{}{topic}", delivery.sink), style(text).green().to_string()));
    }
    let summary = match outcome.outcome {
        "emitted" => style(outcome.format_summary()).green(),
        "filtered" => style(outcome.format_summary()).yellow(),
        _ => style(outcome.format_summary()).red(),
    };
    writeln!(out, "{}: {summary}", style(outcome.format_coordinates()).bold())?;
    let width = rows.iter().map(|row| row.0.chars().count()).max().unwrap_or(0);
    for (label, text) in rows {
        writeln!(out, "  {}  {text}", style(format!("{label:width$}")).cyan())?;
    }
    writeln!(out)
}
