//! What must hold for every command, after every input, and at the end of a run.

use std::collections::BTreeMap;

use super::sinks::{DEAD_LETTER_SINK, OUTPUT_SINK_COUNT};
use super::source::{END_POSITION, FIRST_TIMER_ID, MARKER_ID, RecordId};
use super::{RecordKind, Simulation};
use crate::record::{Epoch, Guarantee, RecordOutcome, Stage};
use crate::runtime::{Command, CompletedRecords, OnPoison};

#[derive(Default)]
pub struct History {
    /// The offset of each assignment's last completed record.
    last_completed: BTreeMap<Epoch, i64>,
    /// For each partition, the records before this position are known to be delivered.
    verified: BTreeMap<usize, i64>,
    /// The driver may have dropped the plans before this version.
    oldest_plan_version: u64,
    /// With state: the plan version of each partition's last job.
    pub plan_versions: BTreeMap<usize, u64>,
}

impl Simulation {
    pub fn assert_command_is_valid(&self, command: &Command) {
        let epoch = match command {
            Command::Pause(epoch) | Command::Seek(epoch, _) | Command::Restore { epoch, .. } => *epoch,
            Command::Send(request) => request.id.epoch,
            Command::Complete(completed) => completed.batch.epoch,
            Command::Process(job) => {
                assert!(job.plan_version >= self.history.oldest_plan_version, "a job uses a released plan");
                job.id.epoch
            }
            _ => return,
        };
        assert!(self.source.find_partition(epoch).is_some(), "a command has a stale epoch: {command:?}");
    }

    /// Records complete once, in order and with the right outcome.
    pub fn record_completed(&mut self, completed: &CompletedRecords) {
        let (batch, is_at_most_once) = (&completed.batch, self.scenario.guarantee == Guarantee::AtMostOnce);
        for (index, &outcome) in completed.range.clone().zip(&completed.outcomes) {
            let record @ (partition, offset) = (batch.partition as usize, batch.positions[index].offset);
            if offset < FIRST_TIMER_ID
                && let Some(previous) = self.history.last_completed.insert(batch.epoch, offset)
            {
                let next = self.source.logs[partition].records.range(previous + 1..).next().map(|(&next, _)| next);
                assert!(
                    next == Some(offset) || is_at_most_once && previous < offset,
                    "{record:?} completed after {previous}"
                );
            }
            let is_expected = match (outcome, self.source.get_kind(record)) {
                (RecordOutcome::Emitted, kind) => kind == RecordKind::Valid,
                (RecordOutcome::Filtered(_), kind) => kind == RecordKind::Filtered,
                (RecordOutcome::Poison(_), RecordKind::Valid) => self.sinks.denied_by_fault.contains(&record),
                (RecordOutcome::Poison(_), kind) => kind != RecordKind::Filtered,
                (RecordOutcome::Unconfirmed, _) => is_at_most_once,
                (RecordOutcome::Repartitioned, _) => false,
            };
            assert!(is_expected, "{record:?} completed as {outcome:?}");
            // Its commit cannot be undone, so the partition halts after it.
            let is_halted_after_commit = is_at_most_once
                && self.scenario.is_stateful
                && self.scenario.on_poison == OnPoison::Halt
                && outcome == RecordOutcome::Poison(Stage::Sink(0));
            assert!(
                outcome == RecordOutcome::Unconfirmed || is_halted_after_commit || self.is_delivered(record),
                "{record:?} completed before its delivery"
            );
        }
    }

    pub fn is_delivered(&self, record: RecordId) -> bool {
        let is_written = |sink: usize| self.sinks.writes[sink].contains_key(&record);
        let is_disposed = is_written(DEAD_LETTER_SINK) || self.scenario.on_poison == OnPoison::Skip;
        let is_output = is_written(1) && (is_written(0) || is_disposed && self.sinks.denied_by_fault.contains(&record));
        match self.source.get_kind(record) {
            RecordKind::Valid => is_output,
            RecordKind::Filtered => true,
            RecordKind::Undecodable | RecordKind::Slow => is_disposed,
            RecordKind::Rejected | RecordKind::Denied => is_disposed && is_written(1),
            RecordKind::Oversized => is_disposed && is_output,
        }
    }

    pub fn assert_invariants(&mut self) {
        let runtime = &self.runtime;
        // A summary may depend on the time, and is updated when its timer fires.
        if runtime.tasks.next_timer().is_none_or(|timer| timer > self.now.monotonic) {
            runtime.tasks.assert_consistent(|task| task.summarize(&runtime.context));
        }
        self.history.oldest_plan_version = runtime.find_oldest_plan_version();
        if self.scenario.is_stateful && self.scenario.guarantee != Guarantee::AtLeastOnce {
            self.assert_visible_timers_are_committed();
        }
        for (partition, log) in self.source.logs.iter().enumerate() {
            let committed = log.committed.unwrap_or(0);
            if self.scenario.guarantee != Guarantee::AtLeastOnce {
                let is_ahead = |sink: usize| {
                    self.sinks.writes[sink].range((partition, committed)..(partition, END_POSITION)).next().is_some()
                };
                assert!(!(0..=DEAD_LETTER_SINK).any(is_ahead), "an event is visible before its offset is committed");
            }
            let verified = self.history.verified.insert(partition, committed).unwrap_or(0);
            for (&offset, kind) in
                log.records.range(verified..committed).filter(|_| self.scenario.guarantee != Guarantee::AtMostOnce)
            {
                assert!(
                    self.is_delivered((partition, offset)),
                    "a commit passed {kind:?} record {offset} of partition {partition}"
                );
            }
        }
    }

    pub fn assert_final_state(&self) {
        let scenario = self.scenario;
        if scenario.guarantee != Guarantee::AtLeastOnce || scenario.is_graceful {
            let repeated =
                self.sinks.writes.iter().flatten().find(|((_, id), writes)| writes.count > 1 && *id != MARKER_ID);
            assert_eq!(repeated.map(|(record, _)| record), None, "an event was repeated");
        }
        let find_halt = |kinds: &BTreeMap<i64, RecordKind>| {
            let mut poisons =
                kinds.iter().filter(|(_, kind)| !matches!(kind, RecordKind::Valid | RecordKind::Filtered));
            poisons.next().map(|(&id, _)| id).filter(|_| scenario.on_poison == OnPoison::Halt)
        };
        let has_halt = self.source.logs.iter().any(|log| find_halt(&log.records).or(find_halt(&log.timers)).is_some());
        for (partition, log) in self.source.logs.iter().enumerate() {
            let (halt, committed) = (find_halt(&log.records), log.committed.unwrap_or(0));
            // A timer halts its partition at some position after its record, and any halt ends the drain of a
            // repartition topic.
            let may_end_early = has_halt && log.is_repartitioned
                || find_halt(&log.timers).is_some_and(|id| id - FIRST_TIMER_ID < committed);
            let end = halt.unwrap_or(END_POSITION).min(if may_end_early { committed } else { END_POSITION });
            if scenario.is_stateful && halt.is_none() && !may_end_early {
                self.assert_all_timers_have_fired(partition);
            }
            if scenario.guarantee == Guarantee::AtMostOnce {
                assert!(log.committed >= Some(end), "the drain ended early");
                continue;
            }
            assert_eq!(
                log.committed,
                Some(end),
                "partition {partition} did not end at its first poison record or its end"
            );
            for writes in &self.sinks.writes[..OUTPUT_SINK_COUNT] {
                let is_ordered = |record| !self.sinks.denied_by_fault.contains(record);
                let writes = writes.range((partition, 0)..(partition, end)).filter(|(record, _)| is_ordered(record));
                let (sequences, plan_versions): (Vec<_>, Vec<_>) =
                    writes.map(|(_, writes)| (writes.sequence, writes.plan_version)).unzip();
                // Whichever records share a key, its last write is its newest.
                assert!(
                    sequences.is_sorted(),
                    "the last writes of partition {partition} are out of order: {sequences:?}"
                );
                assert!(plan_versions.is_sorted(), "plans interleave in partition {partition}: {plan_versions:?}");
            }
        }
    }
}
