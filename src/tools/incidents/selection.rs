//! The dead letters that a replay processes, if those are not all from its offsets on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;

use anyhow::Context;
use parking_lot::Mutex;

use super::queue::{LedgerEntry, create_ledger_entry};
use super::{DeadLetter, DeadLetterFilter, DeadLetterQueue};
use crate::record::Batch;
use crate::source::RecordFilter;

pub struct ReplaySelection {
    queue: DeadLetterQueue,
    /// The checksum of each selected dead letter, by position.
    selected: BTreeMap<(i32, i64), u32>,
    /// The offsets of each partition from its first skipped dead letter, or else its end, to its end.
    uncommittable: BTreeMap<i32, Range<i64>>,
    ledger: Mutex<BTreeSet<LedgerEntry>>,
    /// The number of pending dead letters that the filter excludes.
    pub skipped_count: u64,
}

impl ReplaySelection {
    pub fn create(queue: DeadLetterQueue, filter: &DeadLetterFilter) -> anyhow::Result<ReplaySelection> {
        let (mut selected, mut first_skipped, mut skipped_count) = (BTreeMap::new(), BTreeMap::new(), 0);
        let ends = queue.scan_dead_letters(false, |dead_letter| {
            if filter.includes_dead_letter(dead_letter) {
                let (position, checksum) = create_ledger_entry(dead_letter);
                selected.insert(position, checksum);
            } else {
                let (partition, offset) = dead_letter.position;
                first_skipped.entry(partition).or_insert(offset);
                skipped_count += 1;
            }
            Ok(())
        })?;
        let uncommittable = ends
            .into_iter()
            .map(|(partition, end)| (partition, first_skipped.get(&partition).copied().unwrap_or(end)..end))
            .collect();
        let ledger = Mutex::new(queue.read_ledger()?);
        Ok(ReplaySelection { queue, selected, uncommittable, ledger, skipped_count })
    }

    pub fn count_selected(&self) -> u64 {
        self.selected.len() as u64
    }

    /// Reads the queue again, since the selected dead letters may not fit in memory.
    pub fn read_selected(&self, mut visit: impl FnMut(&DeadLetter) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let ends = self.queue.scan_dead_letters(false, |dead_letter| {
            if self.selected.contains_key(&dead_letter.position) { visit(dead_letter) } else { Ok(()) }
        });
        ends.map(drop)
    }

    /// Calls `run_replay`, whose source must have this filter, and then stores what it has completed.
    pub fn record_replay(&self, run_replay: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
        // A read-only directory must fail the replay before it sends anything.
        let path = &self.queue.ledger_path;
        let opened = File::options().append(true).create(true).open(path);
        opened.with_context(|| format!("cannot write the replay's ledger {}", path.display()))?;
        let result = run_replay();
        let mut ledger = self.ledger.lock();
        if result.is_ok() {
            // The committed offsets now cover the other entries.
            ledger.retain(|((partition, offset), _)| {
                self.uncommittable.get(partition).is_some_and(|offsets| offsets.contains(offset))
            });
        }
        self.queue.write_ledger(&ledger).and(result)
    }

    fn find_entry(&self, position: (i32, i64)) -> Option<LedgerEntry> {
        self.selected.get(&position).map(|&checksum| (position, checksum))
    }
}

impl RecordFilter for ReplaySelection {
    /// A source that is opened again after an error returns completed dead letters too.
    fn is_selected(&self, partition: i32, batch: &Batch, record: usize) -> bool {
        let entry = self.find_entry((partition, batch.positions[record].source_offset));
        entry.is_some_and(|entry| !self.ledger.lock().contains(&entry))
    }

    fn limit_commit(&self, partition: i32, position: i64) -> i64 {
        position.min(self.uncommittable.get(&partition).map_or(0, |offsets| offsets.start))
    }

    fn mark_completed(&self, partition: i32, position: i64) {
        self.ledger.lock().extend(self.find_entry((partition, position)));
    }
}
