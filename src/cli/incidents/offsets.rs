//! `offsets`.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;

use super::convert_to_replay;
use crate::cli::{print_stderr, write_json};
use crate::observe::escape_control_chars;
use crate::pipeline::Spec;
use crate::tools::incidents::{DeadLetterQueue, OffsetsReport, PartitionFilter, Position};

#[derive(Args)]
pub struct Offsets {
    file: PathBuf,
    /// Show a reset to this time, duration before now (2h), offset, `earliest` or `latest`
    #[arg(long, value_name = "POSITION")]
    reset: Option<Position>,
    /// Store the offsets of --reset. The pipeline must be stopped
    #[arg(long, requires = "reset")]
    execute: bool,
    #[command(flatten)]
    partitions: PartitionFilter,
    /// Use the offsets of `replay` in the dead-letter queue
    #[arg(long)]
    replay: bool,
    /// Print the offsets as JSON
    #[arg(long)]
    json: bool,
}

impl Offsets {
    pub fn run(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        let spec = Spec::load(&self.file)?;
        let spec = if self.replay { convert_to_replay(spec)? } else { spec };
        let report = OffsetsReport::create(&spec, &self.partitions, self.reset, self.execute)?;
        if self.replay && self.execute {
            DeadLetterQueue::new(&spec).delete_ledger()?;
        }
        match self.json {
            true => write_json(out, &report)?,
            false => report.write_text(out)?,
        }
        if self.execute {
            print_stderr("the offsets have been reset");
        } else if self.reset.is_some() {
            print_stderr("this is a dry run; to store the new offsets, stop the pipeline and add --execute");
        }
        if !report.state_resets.is_empty() {
            print_stderr("the state already includes the records that will be read again; before the next start, run:");
        }
        for command in &report.state_resets {
            print_stderr(format_args!("  {}", escape_control_chars(command)));
        }
        Ok(())
    }
}
