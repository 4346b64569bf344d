//! Reports how the output would change if one module were replaced by another.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use anyhow::bail;
use console::style;
use serde::Serialize;

use super::leaves::{Change, Leaves, collect_leaves, diff_leaves};
use super::sample::sample_records;
use super::sample_state::{UnchangedKeys, copy_state, load_sample_state};
use super::{Evaluator, Generated, Outcome};
use crate::observe::format_count;
use crate::pipeline::Spec;
use crate::process::{Decoder, Plan, PlanConfig};
use crate::source::SourceConfig;

#[derive(Default, Serialize)]
pub struct Report {
    pub records: u64,
    pub changed: u64,
    /// The window results and timers at the end of the sample, with either module.
    pub generated: u64,
    pub generated_changed: u64,
    /// Records that are poison with both modules.
    pub still_poison: u64,
    /// Record count per outcome transition, such as `emitted → filtered`.
    pub outcomes: BTreeMap<String, u64>,
    /// Number of records in which each event path changed.
    pub paths: BTreeMap<String, u64>,
    pub examples: Vec<Example>,
}

#[derive(Serialize)]
pub struct Example {
    pub record: String,
    pub before: String,
    pub after: String,
    pub changes: Vec<Change>,
}

/// Returns a copy of `plan_config` with `module` as the module of step `step_number`. Step 0 is the decoder.
pub fn replace_module(plan_config: &PlanConfig, step_number: usize, module: &Path) -> anyhow::Result<PlanConfig> {
    let mut plan_config = plan_config.clone();
    let step_count = plan_config.steps.len();
    match (
        step_number.checked_sub(1).map(|index| plan_config.steps.get_mut(index)),
        &mut plan_config.decoders.default.value,
    ) {
        (Some(Some(step)), _) => match step.get_module_config_mut() {
            Some(config) => config.path = module.to_owned(),
            None => bail!("step {step_number} is a `{}` step and has no module", step.key()),
        },
        (None, Decoder::Module(config)) => config.path = module.to_owned(),
        (Some(None), _) => bail!("there is no step {step_number}: the pipeline's step count is {step_count}"),
        (None, _) => bail!("steps are numbered from 1; step 0 is the decoder module, and the pipeline has none"),
    }
    Ok(plan_config)
}

/// Compares the outcomes of at most `count` records of `source`, and of the windows and timers that remain after them.
/// `new_config` is a modified copy of the plan config of `spec`, with which it shares the lookup tables.
pub fn compare_sample(
    spec: &Spec,
    new_config: PlanConfig,
    source: &SourceConfig,
    count: usize,
    max_examples: usize,
) -> anyhow::Result<Report> {
    let old = Plan::new(spec.plan_config.clone(), None)?;
    let new = Plan::new(new_config, Some(&old))?;
    let (mut old, mut new) = (Evaluator::new(old, &spec.sinks)?, Evaluator::new(new, &spec.sinks)?);
    let _tables = spec.load_tables()?;
    // A second read of a running pipeline's state would differ from the first.
    *old.get_state_mut() = load_sample_state(spec, source)?;
    copy_state(old.get_state_mut(), new.get_state_mut())?;
    let mut unchanged_keys = UnchangedKeys::from_state(&spec.plan_config, old.get_state_mut())?;
    let mut report = Report::default();
    sample_records(source, count, |batch| {
        let old_outcomes = unchanged_keys.evaluate_batch(&mut old, batch)?;
        for (before, after) in old_outcomes.iter().zip(&unchanged_keys.evaluate_batch(&mut new, batch)?) {
            let has_changed = report.compare_outcomes(before, after, max_examples);
            report.records += 1;
            report.changed += u64::from(has_changed);
        }
        Ok(())
    })?;
    let generated = [unchanged_keys.finish_sample(&mut old)?, unchanged_keys.finish_sample(&mut new)?];
    for [before, after] in pair_generated(generated).into_values() {
        let has_changed = report.compare_outcomes(&before, &after, max_examples);
        report.generated += 1;
        report.generated_changed += u64::from(has_changed);
    }
    Ok(report)
}

/// A window or a timer that exists with only one module has no events with the other.
fn pair_generated(outcomes_by_module: [Vec<Outcome>; 2]) -> BTreeMap<Generated, [Outcome; 2]> {
    let mut pairs = BTreeMap::<Generated, [Outcome; 2]>::new();
    for (index, outcomes) in outcomes_by_module.into_iter().enumerate() {
        for outcome in outcomes {
            let generated = outcome.generated.clone().expect("the outcome is that of a window or a timer");
            let create_outcome = |_| Outcome { generated: outcome.generated.clone(), ..Outcome::create_empty() };
            let pair = pairs.entry(generated).or_insert_with(|| std::array::from_fn(create_outcome));
            pair[index].merge_outcome(outcome);
        }
    }
    pairs
}

fn collect_event_leaves(outcome: &Outcome) -> Leaves {
    let prefix = |index: usize| if outcome.events.len() == 1 { String::new() } else { format!("events[{index}]") };
    outcome
        .events
        .iter()
        .enumerate()
        .flat_map(|(index, event)| collect_leaves(&prefix(index), event.envelope.get()))
        .collect()
}

impl Report {
    /// Adds the differences between `old` and `new`, and returns whether there are any.
    fn compare_outcomes(&mut self, old: &Outcome, new: &Outcome, max_examples: usize) -> bool {
        self.still_poison += u64::from(old.outcome == "poison" && new.outcome == "poison");
        let same_shape = old.outcome == new.outcome && old.events.len() == new.events.len();
        let leaf_changes =
            if same_shape { diff_leaves(&collect_event_leaves(old), &collect_event_leaves(new)) } else { Vec::new() };
        let same_bytes =
            old.events.iter().map(|event| &event.deliveries).eq(new.events.iter().map(|event| &event.deliveries));
        if same_shape && leaf_changes.is_empty() && same_bytes {
            return false;
        }
        let kind = match (same_shape, leaf_changes.is_empty()) {
            (true, true) => Some("other bytes for the same JSON, or other sinks".to_owned()),
            (true, false) => None,
            _ if old.outcome == new.outcome => Some("another number of events".to_owned()),
            _ => Some(format!("{} → {}", old.outcome, new.outcome)),
        };
        kind.into_iter().for_each(|kind| *self.outcomes.entry(kind).or_default() += 1);
        leaf_changes.iter().for_each(|change| *self.paths.entry(change.path.clone()).or_default() += 1);
        if self.examples.len() < max_examples {
            self.examples.push(Example {
                record: old.format_coordinates(),
                before: old.format_summary(),
                after: new.format_summary(),
                changes: leaf_changes,
            });
        }
        true
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        for Example { record, before, after, changes } in &self.examples {
            writeln!(out, "{}", style(record).bold())?;
            if changes.is_empty() {
                writeln!(out, "  {} → {}", style(before).red(), style(after).green())?;
            }
            changes.iter().try_for_each(|change| writeln!(out, "  {change}"))?;
            writeln!(out)?;
        }
        writeln!(
            out,
            "{} of {} records would change",
            style(format_count(self.changed)).bold(),
            format_count(self.records)
        )?;
        if self.generated > 0 {
            let (changed, total) = (style(format_count(self.generated_changed)).bold(), format_count(self.generated));
            writeln!(out, "{changed} of {total} window results and timers would change")?;
        }
        if self.still_poison > 0 {
            writeln!(out, "{} are poison with both modules", format_count(self.still_poison))?;
        }
        let mut counts: Vec<_> = self.outcomes.iter().chain(&self.paths).collect();
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        counts.iter().take(20).try_for_each(|(label, count)| {
            writeln!(out, "  {:>7}  {}", format_count(**count), super::truncate_for_terminal(label))
        })
    }
}
