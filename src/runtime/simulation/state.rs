//! Keyed state as a list of entries: the offsets that have been applied, and the timers that have fired.

use std::collections::BTreeMap;

use super::FaultInjector;
use super::source::{FIRST_TIMER_ID, Log};
use crate::record::Epoch;
use crate::runtime::{Input, StateVersions};

/// A record's timer is due once the state has a record that is this many offsets later.
const TIMER_DELAY: i64 = 8;

pub type Entries = Vec<i64>;

/// The state of one assignment.
struct Versions {
    partition: usize,
    /// Those that a job may start from: none before a commit, none that was rolled back, and none of a failed job.
    entries: BTreeMap<u64, Entries>,
    last_number: u64,
}

#[derive(Default)]
pub struct SimulatedState {
    /// What the commits have made durable, by partition.
    pub stored: BTreeMap<usize, Entries>,
    /// Each epoch with its partition. It may have been revoked since.
    restores: Vec<(Epoch, usize)>,
    assignments: BTreeMap<Epoch, Versions>,
    pending_commit: Vec<(Epoch, u64)>,
}

/// The timers that `entries` has set and not fired: those that are due, or all of them if `has_reached_end`.
pub fn list_due_timers(entries: &[i64], log: &Log, has_reached_end: bool) -> Entries {
    let Some(&last_offset) = entries.iter().rfind(|&&entry| entry < FIRST_TIMER_ID) else { return Vec::new() };
    let last_due = if has_reached_end { last_offset } else { last_offset - TIMER_DELAY };
    let timers = log.timers.range(..=FIRST_TIMER_ID + last_due).map(|(&id, _)| id);
    timers.filter(|id| !entries.contains(id)).collect()
}

impl SimulatedState {
    pub fn start_restore(&mut self, epoch: Epoch, partition: usize) {
        self.restores.push((epoch, partition));
    }

    pub fn finish_restore(&mut self, faults: &mut FaultInjector) -> Option<Input> {
        let (epoch, partition) = self.restores.swap_remove(faults.rng.choice(0..self.restores.len())?);
        let entries = [(0, self.stored.get(&partition).cloned().unwrap_or_default())].into();
        self.assignments.insert(epoch, Versions { partition, entries, last_number: 0 });
        Some(Input::Restored(epoch))
    }

    fn get_versions(&mut self, epoch: Epoch) -> &mut Versions {
        self.assignments.get_mut(&epoch).expect("the state is used before its restore")
    }

    /// Returns the entries of the version `base`, and discards all later versions.
    pub fn roll_back(&mut self, epoch: Epoch, StateVersions { base, result }: StateVersions) -> Entries {
        let versions = self.get_versions(epoch);
        assert!(std::mem::replace(&mut versions.last_number, result) < result, "version {result} is not new");
        versions.entries.retain(|&number, _| number <= base);
        versions.entries.get(&base).cloned().expect("a job's base version is discarded, or is older than a commit")
    }

    pub fn create_version(&mut self, epoch: Epoch, number: u64, entries: Entries) {
        self.get_versions(epoch).entries.insert(number, entries);
    }

    /// A file's state is written before its offset, so `is_final` even if the commit then fails.
    pub fn start_commit(&mut self, versions: Vec<(Epoch, u64)>, is_final: bool) {
        for &(epoch, number) in &versions {
            let entries = &mut self.get_versions(epoch).entries;
            assert!(entries.contains_key(&number), "a commit has the discarded version {number}");
            entries.retain(|&other, _| other >= number || !is_final);
        }
        self.pending_commit = versions;
    }

    pub fn finish_commit(&mut self) {
        for (epoch, number) in std::mem::take(&mut self.pending_commit) {
            let versions = self.get_versions(epoch);
            versions.entries.retain(|&other, _| other >= number);
            let entries = versions.entries.get(&number).expect("a version was rolled back during its commit").clone();
            let partition = versions.partition;
            self.stored.insert(partition, entries);
        }
    }

    pub fn reopen(&mut self) {
        (self.restores, self.assignments, self.pending_commit) = Default::default();
    }
}
