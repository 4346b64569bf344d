//! Holds the partition tasks, with totals, queues and timers that are updated from one task's summary at a time, so
//! that no input iterates over all tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::RuntimeConfig;
use super::quota::{Admission, BufferQuota};
use super::task::PartitionTask;
use crate::connector::Positions;
use crate::record::Epoch;

/// A quantity that is summed over all tasks. All but the first two count tasks.
#[derive(Clone, Copy)]
pub enum Counter {
    WaitingBytes,
    ActiveBytes,
    /// Has batches or requests in flight.
    NonEmpty,
    /// Expects more records.
    Unfinished,
    /// Reads a repartition topic whose writers have not all finished.
    AwaitingMarkers,
    Halted,
    /// Has events in the transaction that are not acknowledged.
    Undelivered,
    /// Has events for a transactional sink that is in backoff.
    BackingOff,
    /// Its starting position is not stored yet.
    NeverCommitted,
    /// Is revoked, and has records to deliver or commit.
    HandingOver,
}

pub type Counters = [usize; Counter::HandingOver as usize + 1];

/// All that the runtime needs to know about a task without visiting it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskSummary {
    pub counters: Counters,
    /// Set if it can start a job or resume once the quota admits it, with the time since when it has waited.
    pub queue_entry: Option<(Admission, Instant)>,
    pub needs_commit: bool,
    /// It has batches or requests for a transaction.
    pub has_output: bool,
    pub timer: Option<Instant>,
}

/// What is derived from the summaries.
#[derive(Debug, Default, PartialEq)]
struct Index {
    totals: Counters,
    /// One for each [`Admission`], oldest first.
    queues: [BTreeSet<(Instant, Epoch)>; 3],
    uncommitted: BTreeSet<Epoch>,
    with_output: BTreeSet<Epoch>,
    timers: BTreeSet<(Instant, Epoch)>,
}

#[derive(Default)]
pub struct TaskManager {
    tasks: BTreeMap<Epoch, Box<(PartitionTask, TaskSummary)>>,
    index: Index,
    /// The tasks that the current input may have affected.
    dirty: Vec<Epoch>,
}

impl TaskManager {
    pub fn insert(&mut self, task: PartitionTask) {
        self.dirty.push(task.epoch);
        self.tasks.insert(task.epoch, Box::new((task, TaskSummary::default())));
    }

    pub fn remove(&mut self, epoch: Epoch) -> Option<PartitionTask> {
        let (task, summary) = *self.tasks.remove(&epoch)?;
        self.index.replace_summary(epoch, &summary, &TaskSummary::default());
        Some(task)
    }

    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &PartitionTask> {
        self.tasks.values().map(|entry| &entry.0)
    }

    /// Returns the task and schedules its update. `None` for a stale epoch.
    pub fn modify_task(&mut self, epoch: Epoch) -> Option<&mut PartitionTask> {
        let entry = self.tasks.get_mut(&epoch)?;
        if self.dirty.last() != Some(&epoch) {
            self.dirty.push(epoch);
        }
        Some(&mut entry.0)
    }

    pub fn has_dirty_tasks(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// For a stop or a new plan, which affect every task.
    pub fn mark_all_dirty(&mut self) {
        self.dirty.extend(self.tasks.keys().rev());
    }

    pub fn modify_tasks_with_output(&mut self, mut modify: impl FnMut(&mut PartitionTask)) {
        for epoch in &self.index.with_output {
            modify(&mut self.tasks.get_mut(epoch).expect("the index has only assigned epochs").0);
        }
        self.dirty.extend(self.index.with_output.iter().rev());
    }

    pub fn mark_due_timers_dirty(&mut self, now: Instant) {
        self.dirty.extend(self.index.timers.iter().take_while(|timer| timer.0 <= now).map(|timer| timer.1));
    }

    /// Calls `update` on one dirty task, and indexes the summary that it returns. False if no task is dirty.
    pub fn update_dirty_task(&mut self, update: impl FnOnce(&mut PartitionTask) -> TaskSummary) -> bool {
        let Some(epoch) = self.dirty.pop() else { return false };
        if let Some((task, summary)) = self.tasks.get_mut(&epoch).map(|entry| &mut **entry) {
            let previous = std::mem::replace(summary, update(task));
            self.index.replace_summary(epoch, &previous, summary);
        }
        true
    }

    pub fn get_total(&self, counter: Counter) -> usize {
        self.index.totals[counter as usize]
    }

    pub fn compute_quota(&self, config: &RuntimeConfig, has_slow_sinks: bool) -> BufferQuota {
        let (waiting_bytes, active_bytes) =
            (self.get_total(Counter::WaitingBytes), self.get_total(Counter::ActiveBytes));
        BufferQuota::new(config, has_slow_sinks, self.len(), waiting_bytes, active_bytes)
    }

    /// The task that has waited longest, among those that `quota` admits.
    pub fn find_next_runnable(&self, quota: BufferQuota) -> Option<Epoch> {
        let admitted = Admission::ALL.into_iter().filter(|&admission| quota.can_admit(admission));
        admitted.filter_map(|admission| self.index.queues[admission as usize].first()).min().map(|entry| entry.1)
    }

    pub fn has_queued_tasks(&self) -> bool {
        self.index.queues.iter().any(|queue| !queue.is_empty())
    }

    pub fn has_output(&self) -> bool {
        !self.index.with_output.is_empty()
    }

    pub fn needs_commit(&self) -> bool {
        !self.index.uncommitted.is_empty()
    }

    /// The positions that have advanced since they were last committed.
    pub fn collect_commit_positions(&self) -> Positions {
        let find_position = |&epoch| Some((epoch, self.tasks[&epoch].0.find_commit_position()?));
        self.index.uncommitted.iter().filter_map(find_position).collect()
    }

    /// The version of each state that the open transaction changes.
    pub fn collect_state_versions(&self) -> Vec<(Epoch, u64)> {
        let find_version = |&epoch| Some((epoch, self.tasks[&epoch].0.find_enlisted_version()?));
        self.index.uncommitted.iter().filter_map(find_version).collect()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.index.timers.first().map(|timer| timer.0)
    }

    /// Checks the index against one that is built from recomputed summaries.
    #[cfg(test)]
    pub fn assert_consistent(&self, summarize: impl Fn(&PartitionTask) -> TaskSummary) {
        let mut expected = Index::default();
        for (&epoch, entry) in &self.tasks {
            let (mut recomputed, cached) = (summarize(&entry.0), &entry.1);
            // The share changes with the partition count, and the eviction timer is relative to the last update.
            let admission = cached.queue_entry.map(|entry| entry.0);
            recomputed.queue_entry = recomputed.queue_entry.map(|entry| (admission.unwrap_or(entry.0), entry.1));
            assert!(
                recomputed.timer.is_none_or(|timer| cached.timer.is_some_and(|armed| armed <= timer)),
                "a timer is late"
            );
            recomputed.timer = cached.timer;
            expected.replace_summary(epoch, &TaskSummary::default(), &recomputed);
        }
        assert_eq!(self.index, expected, "the totals differ from a recount");
    }
}

impl Index {
    fn replace_summary(&mut self, epoch: Epoch, old: &TaskSummary, new: &TaskSummary) {
        for (total, (old, new)) in self.totals.iter_mut().zip(old.counters.iter().zip(new.counters)) {
            *total = *total + new - old;
        }
        if old.queue_entry != new.queue_entry {
            if let Some((admission, since)) = old.queue_entry {
                self.queues[admission as usize].remove(&(since, epoch));
            }
            if let Some((admission, since)) = new.queue_entry {
                self.queues[admission as usize].insert((since, epoch));
            }
        }
        replace_entry(&mut self.uncommitted, old.needs_commit.then_some(epoch), new.needs_commit.then_some(epoch));
        replace_entry(&mut self.with_output, old.has_output.then_some(epoch), new.has_output.then_some(epoch));
        replace_entry(&mut self.timers, old.timer.map(|timer| (timer, epoch)), new.timer.map(|timer| (timer, epoch)));
    }
}

fn replace_entry<T: Ord>(set: &mut BTreeSet<T>, old: Option<T>, new: Option<T>) {
    if old != new {
        old.inspect(|old| _ = set.remove(old));
        set.extend(new);
    }
}
