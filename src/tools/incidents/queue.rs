//! Reads a pipeline's dead letters, without joining a group or changing an offset.
//!
//! A dead letter is pending if it is at or after the replay's offsets, and is not in the replay's ledger. The ledger is
//! a file of those that a filtered replay has completed: its offsets cannot pass the dead letters that it has skipped.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use super::DeadLetter;
use crate::pipeline::Spec;
use crate::record::{Checkpoints, Offsets};
use crate::source::{FileConfig, KafkaConfig, OffsetRange, OffsetStore, SourceConfig};
use crate::tools::sample::read_without_commit;

/// A dead letter's position, and a checksum that distinguishes it from its successor in a recreated topic or file.
pub(super) type LedgerEntry = ((i32, i64), u32);

pub(super) fn create_ledger_entry(dead_letter: &DeadLetter) -> LedgerEntry {
    (dead_letter.position, crc32fast::hash(&dead_letter.format_line()))
}

pub struct DeadLetterQueue {
    source: SourceConfig,
    pub(super) ledger_path: PathBuf,
}

impl DeadLetterQueue {
    /// `replay` is the result of [`Spec::into_replay`].
    pub fn new(replay: &Spec) -> DeadLetterQueue {
        let ledger_path = replay.file.with_file_name(format!("{}.replay.ledger", replay.plan_config.name));
        DeadLetterQueue { source: replay.source.clone(), ledger_path }
    }

    pub fn has_ledger(&self) -> bool {
        self.ledger_path.exists()
    }

    /// The file has one JSON value for each entry.
    pub(super) fn read_ledger(&self) -> anyhow::Result<BTreeSet<LedgerEntry>> {
        let read_entries = || -> anyhow::Result<BTreeSet<LedgerEntry>> {
            let text = match fs::read(&self.ledger_path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
                text => text?,
            };
            let entries = serde_json::Deserializer::from_slice(&text).into_iter::<LedgerEntry>();
            Ok(entries.collect::<Result<_, _>>()?)
        };
        read_entries().with_context(|| format!("cannot read the replay's ledger {}", self.ledger_path.display()))
    }

    /// Replaces the ledger atomically, or deletes it if `entries` is empty.
    pub(super) fn write_ledger(&self, entries: &BTreeSet<LedgerEntry>) -> anyhow::Result<()> {
        let write_entries = || -> anyhow::Result<()> {
            if entries.is_empty() {
                return if self.has_ledger() { Ok(fs::remove_file(&self.ledger_path)?) } else { Ok(()) };
            }
            let mut text = Vec::new();
            for entry in entries {
                serde_json::to_writer(&mut text, entry)?;
                text.push(b'\n');
            }
            let temporary_path = self.ledger_path.with_added_extension("next");
            fs::write(&temporary_path, text)?;
            File::open(&temporary_path)?.sync_all()?;
            Ok(fs::rename(&temporary_path, &self.ledger_path)?)
        };
        write_entries().with_context(|| format!("cannot write the replay's ledger {}", self.ledger_path.display()))
    }

    pub fn delete_ledger(&self) -> anyhow::Result<()> {
        self.write_ledger(&BTreeSet::new())
    }

    /// Passes the pending dead letters to `visit`, and with `includes_replayed` also the others. Returns the end offset
    /// of each partition, by index.
    pub fn scan_dead_letters(
        &self,
        includes_replayed: bool,
        mut visit: impl FnMut(&DeadLetter) -> anyhow::Result<()>,
    ) -> anyhow::Result<BTreeMap<i32, i64>> {
        // A file is created by the first run.
        if self.source.get_file_path().is_some_and(|path| matches!(path.try_exists(), Ok(false))) {
            return Ok(BTreeMap::new());
        }
        let admin = self.source.open_offset_admin(&[])?;
        let (starts, ledger) = match includes_replayed {
            true => (Checkpoints::new(), BTreeSet::new()),
            false => (admin.read_checkpoints()?, self.read_ledger()?),
        };
        let mut visit_pending = |dead_letter: DeadLetter| -> anyhow::Result<()> {
            let is_replayed = !ledger.is_empty() && ledger.contains(&create_ledger_entry(&dead_letter));
            if is_replayed { Ok(()) } else { visit(&dead_letter) }
        };
        match &self.source {
            SourceConfig::Kafka(config) => {
                let bounds = admin.fetch_bounds()?;
                let ends: Offsets = bounds.into_iter().map(|(partition, range)| (partition, range.end)).collect();
                let offset_store = OffsetStore::Range(OffsetRange::new(starts, ends.clone()));
                let config = KafkaConfig { offset_store, reads_dead_letters: false, ..config.clone() };
                read_without_commit(&SourceConfig::Kafka(config), usize::MAX, |batch| {
                    (0..batch.len()).try_for_each(|index| visit_pending(DeadLetter::from_message(batch, index)))
                })?;
                Ok(ends.into_iter().map(|(partition, end)| (partition.index, end)).collect())
            }
            SourceConfig::File(FileConfig { path: Some(path), .. }) => {
                let first_line = starts.values().next().map_or(1, |checkpoint| checkpoint.offset);
                Ok(BTreeMap::from([(0, scan_file(path, first_line, visit_pending)?)]))
            }
            _ => bail!("only a dead-letter topic or file can be read"),
        }
    }
}

/// Returns the number of the line after the last dead letter.
fn scan_file(
    path: &Path,
    first_line: i64,
    mut visit: impl FnMut(DeadLetter) -> anyhow::Result<()>,
) -> anyhow::Result<i64> {
    let describe_file = || format!("cannot read {}", path.display());
    let mut input = BufReader::new(File::open(path).with_context(describe_file)?);
    let (mut line, mut line_number) = (Vec::new(), 1);
    while input.read_until(b'\n', &mut line).with_context(describe_file)? > 0 {
        let text = crate::json::strip_bom(&line).trim_ascii();
        if line_number >= first_line && !text.is_empty() {
            match DeadLetter::from_line(text, line_number) {
                // A running pipeline has not finished writing it.
                Err(_) if !line.ends_with(b"\n") => break,
                result => visit(result.with_context(|| format!("{}: line {line_number}", describe_file()))?)?,
            }
        }
        line.clear();
        line_number += 1;
    }
    Ok(line_number)
}
