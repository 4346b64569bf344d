//! `replay`, with its filters and its dry run.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;

use super::convert_to_replay;
use crate::cli::running::{ReplayCounts, run_and_summarize};
use crate::cli::write_json;
use crate::pipeline::Spec;
use crate::source::{FilteredSource, OpenOptions, SourceConfig};
use crate::tools::incidents::{DeadLetterFilter, DeadLetterQueue, DryRunReport, ReplaySelection};
use crate::tools::replay::{count_unreplayable, exclude_superseded};

#[derive(Args)]
pub struct Replay {
    file: PathBuf,
    /// Report what a replay would do, without sending or committing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    filter: DeadLetterFilter,
    /// Also send dead letters to keyed sinks when it cannot be verified that no later record has superseded them
    #[arg(long)]
    force: bool,
    /// Print the final status, or the report of a dry run, as JSON
    #[arg(long)]
    json: bool,
}

impl Replay {
    pub fn run(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        let spec = Spec::load(&self.file)?;
        let (source, mut spec) = (spec.source.clone(), convert_to_replay(spec)?);
        let selection = self.select_dead_letters(&spec)?;
        let unreplayable = count_unreplayable(&spec)?;
        let superseded = exclude_superseded(&mut spec, &source, selection.as_ref(), self.force)?;
        if superseded > 0 {
            tracing::info!(
                "{superseded} dead letters are superseded by later records, and are not sent to keyed sinks"
            );
        }
        let counts = ReplayCounts { superseded: Some(superseded), unreplayable };
        let Some(selection) = selection.map(Arc::new) else {
            return run_and_summarize(&spec, &SourceConfig::open, true, counts, self.json, out);
        };
        if self.dry_run {
            let report = DryRunReport::create(&spec, &selection, superseded)?;
            return if self.json { write_json(out, &report) } else { Ok(report.write_text(out)?) };
        }
        let open_source = |config: &SourceConfig, options: OpenOptions| {
            config.open(options).map(|source| FilteredSource::wrap_source(source, selection.clone()))
        };
        selection.record_replay(|| run_and_summarize(&spec, &open_source, true, counts, self.json, out))
    }

    /// Returns `None` if the replay's offsets alone determine what it processes.
    fn select_dead_letters(&self, replay: &Spec) -> anyhow::Result<Option<ReplaySelection>> {
        let queue = DeadLetterQueue::new(replay);
        if !self.dry_run && !self.filter.is_set() && !queue.has_ledger() {
            return Ok(None);
        }
        let selection = ReplaySelection::create(queue, &self.filter)?;
        if self.filter.is_set() {
            let (selected_count, skipped_count) = (selection.count_selected(), selection.skipped_count);
            tracing::info!("{selected_count} dead letters match; {skipped_count} others stay pending");
        }
        Ok(Some(selection))
    }
}
