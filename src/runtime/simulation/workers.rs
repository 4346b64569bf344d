//! Workers that finish jobs in any order, in part, or not at all.

use std::ops::Range;

use super::sinks::{CHANGELOG_SINK, DEAD_LETTER_SINK, OUTPUT_SINK_COUNT, REPARTITION_SINK};
use super::source::{MARKER_ID, SimulatedSource};
use super::state::{Entries, SimulatedState, list_due_timers};
use super::{FaultInjector, RecordKind};
use crate::record::{Batch, Events, Output, Poison, RecordOutcome, RecordPosition, Stage, Tick};
use crate::runtime::{CorrelationId, Input, Job};
use crate::task::Stall;

struct QueuedJob {
    job: Job,
    partition: usize,
    /// In a stateful pipeline: the state that it starts from.
    entries: Option<Entries>,
    is_cancelled: bool,
}

#[derive(Default)]
pub struct SimulatedWorkers {
    jobs: Vec<QueuedJob>,
}

/// One execution of a job.
struct Worker<'a> {
    job: &'a Job,
    partition: usize,
    entries: Option<&'a mut Entries>,
    source: &'a SimulatedSource,
    faults: &'a mut FaultInjector,
}

impl SimulatedWorkers {
    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn submit_job(&mut self, job: Job, partition: usize, entries: Option<Entries>) {
        for QueuedJob { job: other, .. } in &self.jobs {
            assert!(other.id != job.id, "two jobs have the same id");
            assert!(entries.is_none() || other.id.epoch != job.id.epoch, "two jobs use the same state");
        }
        self.jobs.push(QueuedJob { job, partition, entries, is_cancelled: false });
    }

    pub fn cancel_job(&mut self, id: CorrelationId) {
        let queued = self.jobs.iter_mut().find(|queued| queued.job.id == id);
        queued.expect("a finished job was cancelled").is_cancelled = true;
    }

    pub fn finish_job(
        &mut self,
        source: &SimulatedSource,
        state: &mut SimulatedState,
        faults: &mut FaultInjector,
    ) -> Option<Input> {
        let index = faults.rng.choice(0..self.jobs.len())?;
        let QueuedJob { job, partition, mut entries, is_cancelled } = self.jobs.swap_remove(index);
        let result = match is_cancelled {
            true if faults.rng.bool() => Err(Stall::Cancelled),
            false if faults.inject_fault(50) => Err(Stall::Transient("injected".into())),
            _ => job.input.run_job(
                &mut Worker { job: &job, partition, entries: entries.as_mut(), source, faults },
                Worker::process_records,
                Worker::process_tick,
            ),
        };
        if let Some((versions, entries)) = job.versions.zip(entries).filter(|_| result.is_ok() && !is_cancelled) {
            state.create_version(job.id.epoch, versions.result, entries);
        }
        Some(Input::Processed(job.id, result))
    }
}

impl Worker<'_> {
    fn process_records(&mut self, batch: &Batch, range: Range<usize>) -> Result<Output, Stall> {
        let (source, partition) = (self.source, self.partition);
        let get_id = |record: usize| batch.positions[record].offset;
        let get_kind = |record: usize| source.get_kind((partition, get_id(record)));
        let end = if self.faults.rng.bool() { range.end } else { self.faults.rng.usize(range.clone()) + 1 };
        let range = range.start..end;
        let is_slow = range.clone().any(|record| get_kind(record) == RecordKind::Slow);
        if !self.job.is_isolated && range.len() > 1 && is_slow {
            let end_position = batch.positions[end - 1].source_offset + 1;
            return Err(Stall::CallTimeout { reason: "timeout".into(), end_position });
        }
        let events = (0..DEAD_LETTER_SINK).map(|_| Events::new(batch.partition)).collect();
        let mut output = Output { range: range.clone(), events, ..Output::default() };
        for record in range {
            let (id, kind) = (get_id(record), get_kind(record));
            let outcome = match kind {
                RecordKind::Filtered => RecordOutcome::Filtered(Stage::Decode),
                RecordKind::Undecodable | RecordKind::Slow => {
                    output.poisons.push(Poison::new(record, "decode", "invalid"));
                    RecordOutcome::Poison(Stage::Decode)
                }
                _ => {
                    let sinks = (0..OUTPUT_SINK_COUNT).chain([REPARTITION_SINK]);
                    sinks.for_each(|sink| self.push_event(&mut output, sink, record, id));
                    RecordOutcome::Emitted
                }
            };
            output.outcomes.push(outcome);
            if let Some(entries) = self.entries.as_mut().filter(|_| source.changes_state((partition, id))) {
                entries.push(id);
                // As in the real changelog, all changes belong to the job's last record.
                self.push_event(&mut output, CHANGELOG_SINK, end - 1, id);
            }
        }
        output.has_due_timers = !self.list_due_timers(false).is_empty();
        Ok(output)
    }

    /// Fires some of the due timers. A tick that finds the input drained also sends a marker.
    fn process_tick(&mut self, tick: Tick) -> Result<(Batch, Output), Stall> {
        let has_reached_end = tick.has_reached_end || self.source.has_read_all_markers(self.partition, tick.position);
        let mut batch = Batch::new(self.job.id.epoch, "t".into(), self.partition as i32);
        let timers = Some(self.list_due_timers(has_reached_end)).filter(|timers| !timers.is_empty());
        for id in timers.unwrap_or(vec![MARKER_ID]) {
            let position = RecordPosition { offset: id, source_offset: tick.position };
            batch.push(position, None, Some(&id.to_le_bytes()), None);
        }
        let mut output = self.process_records(&batch, 0..batch.len())?;
        batch.truncate(output.range.end);
        output.has_due_timers = !self.list_due_timers(has_reached_end).is_empty();
        output.is_drained = has_reached_end && !output.has_due_timers;
        if output.is_drained {
            self.push_event(&mut output, REPARTITION_SINK, batch.len() - 1, MARKER_ID);
        }
        Ok((batch, output))
    }

    fn list_due_timers(&self, has_reached_end: bool) -> Entries {
        let entries = self.entries.as_ref().map_or(&[][..], |entries| entries);
        list_due_timers(entries, &self.source.logs[self.partition], has_reached_end)
    }

    /// An event's value is the `id` of its record or timer, and its timestamp is the plan version.
    fn push_event(&self, output: &mut Output, sink: usize, record: usize, id: i64) {
        if sink < OUTPUT_SINK_COUNT || self.source.scenario.has_internal_topics() {
            output.events[sink].records.push(record as u32);
            output.events[sink].messages.push(None, Some(&id.to_le_bytes()), Some(self.job.plan_version as i64));
        }
    }
}
