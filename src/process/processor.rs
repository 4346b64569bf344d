//! Runs records through a plan, one chunk at a time and stage by stage.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::chunk_context::{Buffers, ChunkContext, ChunkError, build_start_stall};
use super::event_view::EventView;
use super::pending_event::Scratch;
use super::stateful::resume_events;
use super::table_watch::{TableWatch, needs_retry};
use super::{Plan, StateContext};
use crate::guest::Runner;
use crate::record::resume::{EntryKind, Resume};
use crate::record::{Batch, Epoch, Events, Field, Output, Poison, RecordOutcome, Stage, StageTrace, Tick};
use crate::state::{Channels, decode_value};
use crate::task::{JobControl, Stall};

/// A chunk of this size stays in the CPU cache, and still amortizes the overhead of a module call.
const MAX_CHUNK_SIZE: usize = 512;
/// A job returns after this duration, so that shutdown and rebalancing do not wait for a whole batch.
const TIME_SLICE: Duration = Duration::from_millis(200);

/// One worker's instances and buffers for one plan.
pub struct Processor {
    plan: Arc<Plan>,
    runners: Vec<(Stage, Runner)>,
    buffers: Buffers,
    /// The record count of the next chunk.
    chunk_size: usize,
    /// The state for every method that is given none. It is `None` only during such a call.
    offline_state: Option<StateContext>,
}

#[derive(Clone, Copy)]
pub struct TickInput {
    pub tick: Tick,
    pub epoch: Epoch,
    /// The position after the partition's last record, if the source has just confirmed it.
    pub recent_end: Option<i64>,
    /// The time between periodic ticks.
    pub interval: Duration,
}

impl Processor {
    /// Starts an instance of each module.
    pub fn new(plan: Arc<Plan>) -> Result<Processor, Stall> {
        let mut runners: Vec<_> =
            plan.iter_modules().map(|(stage, module)| (stage, Runner::new(module.clone()))).collect();
        for (stage, runner) in &mut runners {
            runner.get_or_start_instance().map_err(|error| build_start_stall(&plan, *stage, error))?;
        }
        let (pending_events, next_events, text, paths, requests) = Default::default();
        let buffers = Buffers {
            pending_events,
            next_events,
            scratch: Scratch::new(plan.value_mask.clone()),
            text,
            paths,
            requests,
        };
        let offline_state = Some(StateContext::create_offline(&plan.config, Channels::Unordered));
        Ok(Processor { plan, runners, buffers, chunk_size: 16, offline_state })
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// The state that the processor has of its own. It starts empty, and nothing stores it.
    pub fn offline_state_mut(&mut self) -> &mut StateContext {
        self.offline_state.as_mut().expect("no call is running")
    }

    /// Empties the offline state, and returns it.
    pub fn reset_offline_state(&mut self) -> &mut StateContext {
        self.offline_state.insert(StateContext::create_offline(&self.plan.config, Channels::Unordered))
    }

    fn with_offline_state<T>(&mut self, call: impl FnOnce(&mut Processor, &mut StateContext) -> T) -> T {
        let mut state = self.offline_state.take().expect("no call is running");
        let result = call(self, &mut state);
        self.offline_state = Some(state);
        result
    }

    /// Processes a non-empty prefix of `records`, and sets `output.range` to it. Stops early after `TIME_SLICE`, at the
    /// output size limit, at a broken module, or before a stalled record.
    pub fn process_records(&mut self, batch: &Batch, records: Range<usize>, output: &mut Output) -> Result<(), Stall> {
        self.process_job(batch, records, None, None, output)
    }

    /// As [`Processor::process_records`]. With `control` it can be cancelled, and returns after the first call timeout.
    /// After an error, the caller must roll `state` back.
    pub fn process_job(
        &mut self,
        batch: &Batch,
        records: Range<usize>,
        state: Option<&mut StateContext>,
        control: Option<&JobControl>,
        output: &mut Output,
    ) -> Result<(), Stall> {
        match state {
            Some(state) => self.run_chunks(batch, records, state, control, output, None),
            None => self.with_offline_state(|processor, state| {
                state.keyed.settle_changes()?;
                processor.run_chunks(batch, records, state, control, output, None)
            }),
        }
    }

    /// Advances the watermarks of `state`, and processes some of its due windows and timers. Returns their records.
    pub fn process_tick(
        &mut self,
        input: TickInput,
        state: &mut StateContext,
        control: Option<&JobControl>,
        output: &mut Output,
    ) -> Result<Batch, Stall> {
        let (plan, TickInput { tick, epoch, recent_end, interval }) = (self.plan.clone(), input);
        let caught_up_millis = state.observe_tick(&plan.config, tick, recent_end, interval.as_millis() as i64);
        let (mut batch, due_timers) = state.collect_due_timers(&plan.config, epoch, tick.position)?;
        self.run_chunks(&batch, 0..batch.len(), state, control, output, None)?;
        batch.truncate(output.range.end);
        due_timers.map_or(Ok(()), |due_timers| state.delete_timers(&plan.config, due_timers, batch.len()))?;
        state.finish_tick(&plan.config, tick, caught_up_millis, output)?;
        output.has_due_timers = state.has_due_timers(&plan.config)?;
        Ok(batch)
    }

    /// Closes the due windows of the offline state and fires its due timers, or all of them if `has_reached_end`. Calls
    /// `on_output` with each batch of their records. Blocks while schemas are fetched.
    pub fn fire_timers(
        &mut self,
        has_reached_end: bool,
        output: &mut Output,
        mut on_output: impl FnMut(&Batch, &Output),
    ) -> Result<(), Stall> {
        let (tick, epoch) = (Tick { has_reached_end, ..Tick::default() }, Epoch::allocate_next());
        let input = TickInput { tick, epoch, recent_end: None, interval: Duration::ZERO };
        self.with_offline_state(|processor, state| {
            loop {
                state.keyed.settle_changes()?;
                match processor.process_tick(input, state, None, output) {
                    Ok(batch) if batch.entry.as_ref().is_some_and(|entry| entry.kind == EntryKind::Tick) => {
                        return Ok(());
                    }
                    Ok(batch) => on_output(&batch, output),
                    Err(Stall::SchemaPending(_)) => std::thread::sleep(Stall::SCHEMA_POLL_INTERVAL),
                    Err(stall) => return Err(stall),
                }
            }
        })
    }

    /// `visit_event` gets the events that have passed every stage.
    fn run_chunks(
        &mut self,
        batch: &Batch,
        mut records: Range<usize>,
        state: &mut StateContext,
        control: Option<&JobControl>,
        output: &mut Output,
        mut visit_event: Option<&mut dyn FnMut(EventView)>,
    ) -> Result<(), Stall> {
        let mut table_watches =
            self.plan.config.tables.iter().map(|table| TableWatch::new(table)).collect::<Result<Vec<_>, _>>()?;
        let is_isolated = control.is_some_and(|control| control.is_isolated);
        let (started, limit) =
            (Instant::now(), (batch.size_bytes() * 8).max(1 << 20).min(self.plan.config.max_output_bytes));
        let sink_count = self.plan.config.outputs.len().max(state.input.sink_count);
        let events = (0..sink_count).map(|_| Events::new(batch.partition)).collect();
        state.read_clock();
        let (job_start, mut isolated_record, mut defers_timers) = (state.keyed.create_savepoint(), None, false);
        let (sightings, is_predecoded) = (output.traces.as_ref().map(|_| Vec::new()), output.is_predecoded);
        *output = Output {
            range: records.start..records.start,
            events,
            traces: sightings,
            is_predecoded,
            ..Output::default()
        };
        output.outcomes.reserve(records.len());
        while output.range.end < records.end {
            let start = output.range.end;
            let end = isolated_record.filter(|&record| record >= start).map(|record: usize| record.max(start + 1));
            let end = end.unwrap_or(usize::MAX).min(start + if is_isolated { 1 } else { self.chunk_size });
            let (chunk, savepoint) = (start..records.end.min(end), state.keyed.create_savepoint());
            state.changed_records.clear();
            (state.has_fired_timer, state.defers_timers) = (false, std::mem::take(&mut defers_timers));
            let (chunk_started, bytes_before) = (Instant::now(), output.size_bytes());
            let chunk_limit = if chunk.len() == 1 { self.plan.config.max_output_bytes } else { limit };
            let mut context = ChunkContext {
                plan: &self.plan,
                batch,
                buffers: &mut self.buffers,
                runners: &mut self.runners,
                output,
                state,
                control,
                stage: Stage::Decode,
                limit: chunk_limit,
            };
            let result = run_stages(&mut context, chunk.clone());
            if result.is_err() {
                context.state.keyed.roll_back(&savepoint);
            }
            match result {
                Ok(()) => {}
                Err(ChunkError::Stall(stall @ (Stall::CallTimeout { .. } | Stall::Cancelled), _)) => {
                    return Err(stall);
                }
                Err(ChunkError::Stall(stall, record)) if record.max(chunk.start) == records.start => {
                    return Err(stall);
                }
                Err(ChunkError::Stall(_, record)) => {
                    output.truncate_at_record(chunk.start);
                    records.end = record.max(chunk.start);
                    continue;
                }
                Err(ChunkError::Overflow) if chunk.len() == 1 => {
                    context.output.events.iter_mut().for_each(|events| events.truncate_at_record(chunk.start));
                    let limit = ByteSize(chunk_limit as u64);
                    context.mark_poison(
                        chunk.start as u32,
                        format!("record output exceeds {limit} (half of `runtime.buffer`)"),
                    );
                }
                Err(ChunkError::Overflow) => {
                    output.truncate_at_record(chunk.start);
                    self.chunk_size = chunk.len().div_ceil(4);
                    continue;
                }
            }
            let needs_retry =
                needs_retry(&mut table_watches, started).inspect_err(|_| state.keyed.roll_back(&job_start))?;
            // A poison record must leave the state unchanged, so it is processed again in a chunk of its own.
            let poison_record = find_poison_with_changes(state, output, chunk.start);
            if needs_retry || poison_record.is_some() {
                state.keyed.roll_back(&savepoint);
                defers_timers = chunk.len() == 1 && state.has_fired_timer;
                if needs_retry || chunk.len() > 1 || defers_timers {
                    output.truncate_at_record(chunk.start);
                    isolated_record = poison_record.or(isolated_record);
                    self.chunk_size = poison_record.map_or(self.chunk_size, |record| (record - chunk.start).max(1));
                    continue;
                }
                output.events.iter_mut().for_each(|events| events.truncate_at_record(chunk.start));
            }
            if let Some(visit_event) = &mut visit_event {
                let (scratch, events) = (&self.buffers.scratch, self.buffers.pending_events.iter());
                let is_poison = |index| matches!(output.get_outcome(index as usize), RecordOutcome::Poison(_));
                let events = events.filter(|pending| !is_poison(pending.record_index));
                events.for_each(|pending| visit_event(EventView { batch, scratch, pending }));
            }
            let chunk_bytes = self.buffers.scratch.size_bytes() + output.size_bytes() - bytes_before;
            if chunk_started.elapsed() > TIME_SLICE {
                self.chunk_size = chunk.len().div_ceil(2);
            } else if chunk_started.elapsed() < TIME_SLICE / 4 && chunk_bytes < limit / 4 {
                self.chunk_size = self.chunk_size.max(chunk.len() * 2).min(MAX_CHUNK_SIZE);
            }
            if let Some(halt_index) =
                output.poisons.iter().filter(|poison| poison.must_halt).map(|poison| poison.record).min()
            {
                output.truncate_at_record(halt_index + 1);
                break;
            }
            if started.elapsed() > TIME_SLICE || output.size_bytes() + state.keyed.count_bytes_since(&job_start) > limit
            {
                break;
            }
        }
        output.poisons.sort_by_key(|poison| poison.record);
        output.has_due_timers = state.has_due_timers(&self.plan.config)?;
        Ok(())
    }

    /// Processes a whole batch, and calls `on_output` with each part of the result. Blocks while schemas are fetched.
    pub fn process_batch(
        &mut self,
        batch: &Batch,
        output: &mut Output,
        on_output: impl FnMut(&Output),
    ) -> Result<(), Stall> {
        self.visit_batch(batch, output, &mut |_| {}, on_output)
    }

    /// As [`Processor::process_batch`]. `visit_event` gets the events that have passed every stage.
    pub(super) fn visit_batch(
        &mut self,
        batch: &Batch,
        output: &mut Output,
        visit_event: &mut dyn FnMut(EventView),
        mut on_output: impl FnMut(&Output),
    ) -> Result<(), Stall> {
        let mut next_index = 0;
        while next_index < batch.len() {
            let result = self.with_offline_state(|processor, state| {
                state.keyed.settle_changes()?;
                processor.run_chunks(batch, next_index..batch.len(), state, None, output, Some(&mut *visit_event))
            });
            match result {
                Ok(()) => {
                    next_index = output.range.end;
                    on_output(output);
                }
                Err(Stall::SchemaPending(_)) => std::thread::sleep(Stall::SCHEMA_POLL_INTERVAL),
                Err(stall) => return Err(stall),
            }
        }
        Ok(())
    }
}

/// The first poison record from `start` on that has changed the state, or that halts before a record which has.
fn find_poison_with_changes(state: &StateContext, output: &Output, start: usize) -> Option<usize> {
    let changed_records = || state.changed_records.iter().map(|&record| record as usize);
    let poisons = output.poisons.iter().rev().take_while(|poison| poison.record >= start);
    let has_changes = |poison: &&Poison| {
        changed_records().any(|record| record == poison.record || poison.must_halt && record > poison.record)
    };
    poisons.filter(has_changes).map(|poison| poison.record).min()
}

/// Prepares records that do not come from the source. Returns the index of the first operator for the chunk.
fn enter_plan(context: &mut ChunkContext) -> Result<usize, ChunkError> {
    let plan = context.plan;
    let operator_count = plan.operators.len();
    let Some(entry) = &context.batch.entry else {
        let last_step = plan.config.iter_stateful_steps().last().filter(|_| plan.config.is_replay);
        let Some((_, last_step)) = last_step else { return Ok(0) };
        resume_events(context, |resume| match resume {
            Some(Resume { kind: EntryKind::WindowResult, step, .. }) if **step == *last_step.name => Ok(()),
            _ => Err("a replay has no state, which this record needs; write it to the source again".to_owned()),
        })?;
        return Ok(plan.find_operator(&last_step.name).map_or(operator_count, |index| index + 1));
    };
    let index = plan.find_operator(&entry.step).filter(|_| context.state.keyed.find_table(&entry.step).is_some());
    match (entry.kind, index) {
        (EntryKind::Tick, _) => {}
        (EntryKind::Marker { channel }, Some(_)) => {
            for pending in std::mem::take(&mut context.buffers.pending_events) {
                let value = context.batch.messages.get(pending.record_index as usize).value();
                let marker = decode_value(value.unwrap_or_default()).map_err(|error| error.to_string());
                if let Err(reason) =
                    marker.and_then(|marker| context.state.apply_marker(&plan.config, channel, &marker))
                {
                    context.mark_poison(pending.record_index, reason);
                }
            }
        }
        (kind, index) => {
            let reason = "the record is in a repartition topic, but this pipeline has not written it";
            resume_events(context, |_| index.map(drop).ok_or_else(|| reason.to_owned()))?;
            return Ok(index.map_or(operator_count, |index| index + usize::from(kind == EntryKind::WindowResult)));
        }
    }
    Ok(operator_count)
}

fn run_stages(context: &mut ChunkContext, chunk: Range<usize>) -> Result<(), ChunkError> {
    let plan = context.plan;
    context.output.range.end = chunk.end;
    context.output.outcomes.resize(context.output.range.len(), RecordOutcome::Filtered(Stage::Decode));
    context.buffers.scratch.reset(context.batch, chunk.clone(), &plan.extractor, &mut context.buffers.pending_events);
    if context.batch.messages.has_headers() {
        reject_omitted_records(context, chunk);
    }
    for &(stage, ref operator) in &plan.operators[enter_plan(context)?..] {
        // The later steps may have their state in another partition.
        if context.buffers.pending_events.is_empty() && !context.state.keyed.get_layouts().is_empty() {
            break;
        }
        let (started, poison_count) = (Instant::now(), context.output.poisons.len());
        context.stage = stage;
        // A record counts as filtered by the last stage that received it, unless it gets another outcome.
        for pending in &context.buffers.pending_events {
            context.output.set_outcome(pending.record_index, RecordOutcome::Filtered(stage));
        }
        operator.process_chunk(context)?;
        if context.output.poisons.len() > poison_count {
            context.drop_poison_events();
        }
        context.output.add_time(stage, started.elapsed());
        record_stage_traces(context);
    }
    Ok(())
}

fn reject_omitted_records(context: &mut ChunkContext, chunk: Range<usize>) {
    let poison_count = context.output.poisons.len();
    for index in chunk {
        if let Some(size) = context.batch.messages.get(index).get_omitted_bytes().map(String::from_utf8_lossy) {
            let reason = format!("the record ({size} bytes) exceeds `receive.message.max.bytes`, and was not read");
            context.mark_poison(index as u32, reason);
        }
    }
    if context.output.poisons.len() > poison_count {
        context.drop_poison_events();
    }
}

fn record_stage_traces(context: &mut ChunkContext) {
    let Some(sightings) = &mut context.output.traces else { return };
    for pending in &context.buffers.pending_events {
        let view = EventView { batch: context.batch, scratch: &context.buffers.scratch, pending };
        let (mut envelope, mut sinks) = (Vec::new(), Vec::new());
        context.plan.envelope.write_envelope(view, &mut envelope);
        if context.stage == Stage::Output {
            envelope.pop();
            for (label, field) in [(",\"id\":", Field::Id), (",\"name\":", Field::Name), (",\"tags\":", Field::Tags)] {
                envelope.extend_from_slice(label.as_bytes());
                view.write_json(&field, &mut envelope);
            }
            envelope.push(b'}');
            let outputs = context.plan.config.outputs.iter().enumerate();
            sinks
                .extend(outputs.filter(|(_, output_config)| output_config.accepts_event(view)).map(|(index, _)| index));
        }
        let (record, is_tombstone) = (pending.record_index as usize, pending.raw.is_none());
        sightings.push(StageTrace { record, stage: context.stage, envelope, is_tombstone, sinks });
    }
}
