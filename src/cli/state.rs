//! The `state` command.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use clap::Args;
use console::style;

use super::{UsageError, print_stderr};
use crate::observe::escape_control_chars;
use crate::pipeline::Spec;
use crate::pipeline::state::{StoredState, reset_state};
use crate::process::StatefulStep;
use crate::tools::state::{StepSummary, format_json, visit_entries};

#[derive(Args)]
pub struct State {
    file: PathBuf,
    /// The `name` of the step whose entries to print; without it, the stateful steps are listed
    step: Option<String>,
    /// Print only this key; a key of several paths is a JSON array of strings, without spaces
    #[arg(long, requires = "step", allow_hyphen_values = true)]
    key: Option<String>,
    /// Print one JSON object for each step or entry
    #[arg(long)]
    json: bool,
    /// Delete the state of STEP, and keep the source's offsets. The pipeline must be stopped
    #[arg(long, requires = "step", conflicts_with_all = ["key", "json"])]
    reset: bool,
    /// With --reset, also delete repartitioned records that STEP has not consumed
    #[arg(long, requires = "reset")]
    force: bool,
}

impl State {
    pub fn run(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        let spec = Spec::load(&self.file)?;
        let steps: Vec<_> = spec.plan_config.iter_stateful_steps().map(|(_, step)| step).collect();
        if steps.is_empty() {
            return Err(UsageError(format!("{} has no stateful step", self.file.display())).into());
        }
        let Some(name) = &self.step else { return self.list_steps(&spec, &steps, out) };
        let Some((_, step)) = spec.plan_config.find_stateful_step(name) else {
            let names: Vec<&str> = steps.iter().map(|step| &*step.name).collect();
            let (name, names) = (escape_control_chars(name), names.join(", "));
            return Err(UsageError(format!("no stateful step is named {name}; valid names are {names}")).into());
        };
        if !self.reset {
            return self.print_entries(&spec, step, out);
        }
        reset_state(&spec, step, self.force)?;
        print_stderr(format_args!("{} step {name} has an empty state", style("✓").for_stderr().green()));
        Ok(())
    }

    fn list_steps(&self, spec: &Spec, steps: &[&StatefulStep], out: &mut dyn Write) -> anyhow::Result<()> {
        let stored = StoredState::open(spec)?;
        for step in steps {
            let summary = StepSummary::read(&stored, step)?;
            if self.json { writeln!(out, "{}", format_json(&summary)?)? } else { summary.write_text(out)? }
        }
        Ok(())
    }

    fn print_entries(&self, spec: &Spec, step: &StatefulStep, out: &mut dyn Write) -> anyhow::Result<()> {
        let (stored, mut out) = (StoredState::open(spec)?, BufWriter::new(out));
        let entry_count = visit_entries(&stored, step, self.key.as_deref(), |entry| {
            if self.json {
                writeln!(out, "{}", format_json(&entry)?)?
            } else {
                entry.write_text(&mut out)?
            }
            Ok(())
        })?;
        if entry_count == 0 {
            print_stderr("there are no entries to show");
        }
        Ok(out.flush()?)
    }
}
