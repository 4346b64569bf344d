//! What must also hold in a stateful pipeline.

use super::Simulation;
use super::sinks::REPARTITION_SINK;
use super::source::{FIRST_TIMER_ID, MARKER_ID, RecordKind};
use super::state::list_due_timers;
use crate::record::Guarantee;
use crate::runtime::{Job, JobInput};

impl Simulation {
    /// `entries` have exactly the records before `position`, each once and in order.
    fn assert_entries_match_log(&self, entries: &[i64], partition: usize, position: i64) {
        let offsets = self.source.logs[partition].records.range(..position).map(|(&offset, _)| offset);
        let expected = offsets.filter(|&offset| self.source.changes_state((partition, offset)));
        assert!(
            expected.eq(entries.iter().copied().filter(|&entry| entry < FIRST_TIMER_ID)),
            "the state of partition {partition} does not match the records before {position}: {entries:?}"
        );
    }

    /// `entries` are the state that `job` starts from.
    pub fn assert_job_continues_state(&mut self, job: &Job, partition: usize, entries: &[i64]) {
        let position = match &job.input {
            JobInput::Records { batch, range } => batch.positions[range.start].source_offset,
            JobInput::Encoded { batch, .. } => batch.positions.start,
            JobInput::Tick(tick) => tick.position,
        };
        self.assert_entries_match_log(entries, partition, position);
        let previous = self.history.plan_versions.insert(partition, job.plan_version);
        assert!(previous <= Some(job.plan_version), "the plan version of partition {partition} has decreased");
    }

    /// Checks the stored state against the offsets, the changelog and the other sinks.
    pub fn assert_commit_is_atomic(&self) {
        for (partition, log) in self.source.logs.iter().enumerate() {
            let entries = self.state.stored.get(&partition).map_or(&[][..], Vec::as_slice);
            self.assert_entries_match_log(entries, partition, log.committed.unwrap_or(0));
            let timers = entries.iter().copied().filter(|&entry| entry >= FIRST_TIMER_ID);
            assert!(timers.clone().is_sorted_by(|a, b| a < b), "a timer has fired twice or out of order: {entries:?}");
            for id in timers.filter(|_| self.scenario.guarantee != Guarantee::AtMostOnce) {
                assert!(self.is_delivered((partition, id)), "a commit passed timer {id} of partition {partition}");
            }
            if self.scenario.has_internal_topics() {
                self.assert_internal_topics_match(entries, partition);
            }
        }
    }

    fn assert_internal_topics_match(&self, entries: &[i64], partition: usize) {
        let changelog = self.sinks.changelogs.get(&partition).map_or(&[][..], Vec::as_slice);
        assert_eq!(changelog, entries, "the changelog of partition {partition} differs from its committed state");
        let is_emitted = |&id: &i64| {
            matches!(
                self.source.get_kind((partition, id)),
                RecordKind::Valid | RecordKind::Rejected | RecordKind::Denied
            )
        };
        let mut writes: Vec<_> =
            self.sinks.writes[REPARTITION_SINK].range((partition, 0)..(partition, MARKER_ID)).collect();
        writes.sort_by_key(|(_, writes)| writes.sequence);
        let expected = entries.iter().copied().filter(is_emitted).map(|id| (id, 1));
        assert!(
            expected.eq(writes.iter().map(|(record, writes)| (record.1, writes.count))),
            "partition {partition} has not repartitioned each committed event once and in order"
        );
    }

    /// Under exactly-once and at-most-once, no timer's event is visible before the commit that removes the timer.
    pub fn assert_visible_timers_are_committed(&self) {
        for writes in &self.sinks.writes {
            for partition in 0..self.source.logs.len() {
                let last_write = writes.range((partition, FIRST_TIMER_ID)..(partition, MARKER_ID)).next_back();
                let is_committed = |id| self.state.stored.get(&partition).is_some_and(|entries| entries.contains(id));
                assert!(last_write.is_none_or(|((_, id), _)| is_committed(id)), "an uncommitted timer is visible");
            }
        }
    }

    /// A file does not store that its last timers have fired if they have no events.
    pub fn assert_all_timers_have_fired(&self, partition: usize) {
        let mut timers = list_due_timers(&self.state.stored[&partition], &self.source.logs[partition], true);
        timers.retain(|&id| self.scenario.has_internal_topics() || !self.is_delivered((partition, id)));
        assert!(timers.is_empty(), "the drain of partition {partition} ended before the timers {timers:?}");
    }
}
