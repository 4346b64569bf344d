//! `dlq list` and `dlq show`.

use std::io::Write;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use serde_json::json;

use super::convert_to_replay;
use crate::cli::{print_stderr, write_json};
use crate::observe::format_count;
use crate::pipeline::Spec;
use crate::tools::incidents::{DeadLetter, DeadLetterFilter, DeadLetterQueue, FailureGroups};

#[derive(Subcommand)]
pub enum Dlq {
    /// Count the pending dead letters by stage and reason
    List {
        #[command(flatten)]
        query: Query,
        /// Print the groups as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print pending dead letters
    Show {
        #[command(flatten)]
        query: Query,
        /// Maximum number of dead letters
        #[arg(long, short = 'n', default_value_t = 10)]
        count: u64,
        /// Print each dead letter in the format of `capture`, without truncation
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub struct Query {
    file: PathBuf,
    #[command(flatten)]
    filter: DeadLetterFilter,
    /// Include the dead letters that have been replayed
    #[arg(long)]
    all: bool,
}

impl Query {
    /// Passes each match to `visit` with its index, and returns the number of matches.
    fn visit_matches(&self, mut visit: impl FnMut(u64, &DeadLetter) -> anyhow::Result<()>) -> anyhow::Result<u64> {
        let queue = DeadLetterQueue::new(&convert_to_replay(Spec::load(&self.file)?)?);
        let mut match_count = 0;
        queue.scan_dead_letters(self.all, |dead_letter| {
            if self.filter.includes_dead_letter(dead_letter) {
                visit(match_count, dead_letter)?;
                match_count += 1;
            }
            Ok(())
        })?;
        Ok(match_count)
    }

    fn format_total(&self, count: u64) -> String {
        let (state, plural) = (if self.all { "" } else { "pending " }, if count == 1 { "" } else { "s" });
        format!("{} {state}dead letter{plural}", format_count(count))
    }
}

impl Dlq {
    pub fn run(self, out: &mut dyn Write) -> anyhow::Result<()> {
        match self {
            Dlq::List { query, json } => list_dead_letters(&query, json, out),
            Dlq::Show { query, count, json } => show_dead_letters(&query, count, json, out),
        }
    }
}

fn list_dead_letters(query: &Query, is_json: bool, out: &mut dyn Write) -> anyhow::Result<()> {
    let mut groups = FailureGroups::default();
    let total = query.visit_matches(|_, dead_letter| {
        groups.add_dead_letter(dead_letter);
        Ok(())
    })?;
    if is_json {
        return write_json(out, &json!({ "total": total, "groups": groups }));
    }
    groups.write_text(out)?;
    Ok(writeln!(out, "{}", query.format_total(total))?)
}

fn show_dead_letters(query: &Query, max_count: u64, is_json: bool, out: &mut dyn Write) -> anyhow::Result<()> {
    let total = query.visit_matches(|index, dead_letter| match is_json {
        _ if index >= max_count => Ok(()),
        true => Ok(writeln!(out, "{}", String::from_utf8_lossy(&dead_letter.format_line()))?),
        false => Ok(dead_letter.write_text(out)?),
    })?;
    print_stderr(format_args!("showing {} of {}", format_count(total.min(max_count)), query.format_total(total)));
    Ok(())
}
