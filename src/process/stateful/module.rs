//! The `process` step: calls a module with events and the states of their keys, and stores the states that it returns.
//!
//! The states change in a working set, which is saved only after every call for it has returned. So a trap changes nothing.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::module_states::{KeyInput, write_states};
use super::{ClockInput, InputEnd, StatefulStep};
use crate::guest::{CallError, Instance, MapperOutput, Module, Payload, StateChange, StateFormat};
use crate::json::{self, Span};
use crate::process::chunk_context::{ChunkContext, ChunkError};
use crate::process::condition::TombstonePolicy;
use crate::process::event_view::EventView;
use crate::process::module_input::ModuleInput;
use crate::process::operators::apply_events;
use crate::process::pending_event::PendingEvent;
use crate::record::convert_timestamp;
use crate::record::resume::EntryKind;
use crate::state::{EntryType, MAX_VALUE_BYTES, NO_EXPIRY, StateEntry, StateError, Table, decode_value, encode_value};

/// The payload of a key's entry. A timer also has an entry of its own, without a payload.
#[derive(Serialize, Deserialize)]
pub struct ModuleState<'a> {
    /// The `state_version` of the module that wrote `value`.
    pub version: u32,
    pub timer: Option<i64>,
    /// The time of the last call, from which `ttl` counts.
    pub updated_at: i64,
    /// JSON, or empty if there is none.
    pub value: &'a str,
}

impl ModuleState<'_> {
    /// Saves it in `entry`, which must have been loaded for `key` with the timer `stored_timer`.
    fn save(
        &self,
        table: &mut Table,
        entry: &mut StateEntry,
        key: &[u8],
        stored_timer: Option<i64>,
        ttl: Option<i64>,
    ) -> Result<(), StateError> {
        match (self.value, self.timer, ttl) {
            ("", None, _) => table.delete_entry(entry),
            (_, timer, ttl) => {
                let expiry = ttl
                    .filter(|_| timer.is_none())
                    .map_or(NO_EXPIRY, |ttl| self.updated_at.max(table.metadata.clock.get_watermark()) + ttl);
                table.save_entry(entry, expiry, |out| encode_value(self, out));
            }
        }
        if let Some(time) = stored_timer.filter(|_| stored_timer != self.timer) {
            table.load_timer(time, key, entry)?;
            table.delete_entry(entry);
        }
        if let Some(time) = self.timer.filter(|_| stored_timer != self.timer) {
            table.load_timer(time, key, entry)?;
            table.save_entry(entry, NO_EXPIRY, |_| {});
        }
        Ok(())
    }
}

/// Removes the timer at `time`, if a failed call has left it.
pub fn clear_timer(
    step: &StatefulStep,
    table: &mut Table,
    key: &[u8],
    time: i64,
    entry: &mut StateEntry,
) -> Result<(), StateError> {
    table.load_entry(EntryType::Keyed, key, entry)?;
    let payload = entry.get_payload().map(<[u8]>::to_vec);
    match payload.as_deref().map(decode_value::<ModuleState>).transpose()? {
        Some(state) if state.timer == Some(time) => {
            ModuleState { timer: None, ..state }.save(table, entry, key, Some(time), step.ttl)
        }
        _ => table.load_timer(time, key, entry).map(|()| table.delete_entry(entry)),
    }
}

/// Why a key's state is unusable, and whether that holds for every state of its version.
pub struct MigrationError {
    pub reason: String,
    pub must_halt: bool,
}

/// Returns the value of `state` in the module's version.
pub fn migrate_state(
    instance: &mut Instance,
    module: &Module,
    state: &ModuleState,
) -> Result<Result<String, MigrationError>, CallError> {
    let (StateFormat { version, can_migrate }, stored) = (get_format(module), state.version);
    let describe = |problem: &str| {
        format!("the state has version {stored} and the module has `state_version` {version}, {problem}")
    };
    Ok(match state.value {
        value if stored == version || value.is_empty() => Ok(value.to_owned()),
        _ if stored > version => Err(MigrationError { reason: describe("which is older"), must_halt: true }),
        _ if !can_migrate => Err(MigrationError { reason: describe("but no `migrate` function"), must_halt: true }),
        value => {
            (instance.call_migrate(stored, value)?.and_then(|json| validate_value(json.as_bytes()).map(str::to_owned)))
                .map_err(|cause| MigrationError {
                    reason: describe(&format!("and its migration failed: {cause}")),
                    must_halt: false,
                })
        }
    })
}

fn get_format(module: &Module) -> StateFormat {
    module.state_format.expect("the module is a processor")
}

/// Returns the text to store, which is empty for `null`.
#[inline]
fn validate_value(json: &[u8]) -> Result<&str, String> {
    if json.len() > MAX_VALUE_BYTES {
        return Err(format!("the state of {} bytes exceeds 1 MiB", json.len()));
    }
    json::validate_json(json).map_err(|error| format!("the state is not one JSON value: {error}"))?;
    str::from_utf8(if json.trim_ascii() == b"null" { b"" } else { json }).map_err(|_| "the state is not UTF-8".into())
}

pub fn call_processor(
    step: &StatefulStep,
    input: &ModuleInput,
    context: &mut ChunkContext,
    table_index: usize,
    clock: ClockInput,
) -> Result<(), ChunkError> {
    let plan = context.plan;
    let module = plan.get_module(context.stage).expect("the processor is loaded");
    let entry = context.batch.entry.as_ref();
    let is_timer_batch = entry.is_some_and(|entry| entry.kind == EntryKind::Timer && entry.step == step.name);
    let (mut state_error, savepoint) = (None, context.state.keyed.create_savepoint());
    let route = |_: &PendingEvent| if is_timer_batch { TombstonePolicy::Call } else { step.tombstones };
    context.call_module(route, |context, instance, inputs| {
        if context.is_over_limit() || state_error.is_some() {
            return Ok(());
        }
        let event_count = context.buffers.next_events.len();
        let (keys, key_indexes, calls, failures, states) = Default::default();
        let mut set = WorkingSet { step, input, module, table_index, keys, key_indexes, calls, failures, states };
        let result = set.load_states(context, instance, inputs, is_timer_batch).and_then(|()| {
            set.run_calls(context, instance, is_timer_batch)?;
            Ok(set.save_states(context, clock)?)
        });
        match result {
            Ok(()) => {}
            Err(Failure::State(error)) => state_error = Some(error),
            Err(Failure::Call(error)) => {
                context.buffers.next_events.truncate(event_count);
                return Err(error);
            }
        }
        Ok(())
    })?;
    match state_error {
        Some(error) => Err(error.into()),
        None if context.state.keyed.count_bytes_since(&savepoint) > context.limit => Err(ChunkError::Overflow),
        None => Ok(()),
    }
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum Failure {
    Call(#[from] CallError),
    State(#[from] StateError),
}

struct KeyState {
    key: Vec<u8>,
    entry: StateEntry,
    /// Empty if there is none.
    value: String,
    timer: Option<i64>,
    stored_timer: Option<i64>,
    updated_at: i64,
    is_changed: bool,
    /// Its timer has failed before one of its events. A tick fires it again, and reports that failure.
    has_failed_timer: bool,
}

#[derive(Clone, Copy)]
struct Call {
    pending: PendingEvent,
    key_index: usize,
    time: i64,
    has_succeeded: bool,
}

struct WorkingSet<'a> {
    step: &'a StatefulStep,
    input: &'a ModuleInput,
    module: &'a Module,
    table_index: usize,
    keys: Vec<KeyState>,
    key_indexes: HashMap<Vec<u8>, usize>,
    calls: Vec<Call>,
    /// Each with whether the partition must halt.
    failures: Vec<(PendingEvent, String, bool)>,
    states: Vec<u8>,
}

impl WorkingSet<'_> {
    fn load_states(
        &mut self,
        context: &mut ChunkContext,
        instance: &mut Instance,
        inputs: &[PendingEvent],
        is_timer_batch: bool,
    ) -> Result<(), Failure> {
        let (mut key, buffers) = (Vec::new(), &mut *context.buffers);
        let (now, table) = (context.state.now, context.state.keyed.get_table(self.table_index));
        self.key_indexes.reserve(inputs.len());
        for &pending in inputs {
            let view = EventView { batch: context.batch, scratch: &buffers.scratch, pending: &pending };
            let time = match is_timer_batch {
                true => {
                    view.get_key().unwrap_or_default().clone_into(&mut key);
                    Ok(pending.timestamp.unwrap_or_default())
                }
                false => {
                    self.step.write_key(view, &mut key).and_then(|()| self.step.read_time(view, now, &mut buffers.text))
                }
            };
            let loaded = match time {
                Ok(time) => self.load_key(&table, instance, &key)?.map(|key_index| (key_index, time)),
                Err(reason) => Err(MigrationError { reason, must_halt: false }),
            };
            match loaded {
                Ok((key_index, time)) => self.calls.push(Call { pending, key_index, time, has_succeeded: false }),
                Err(MigrationError { reason, must_halt }) => self.failures.push((pending, reason, must_halt)),
            }
        }
        Ok(())
    }

    fn load_key(
        &mut self,
        table: &Table,
        instance: &mut Instance,
        key: &[u8],
    ) -> Result<Result<usize, MigrationError>, Failure> {
        if let Some(&index) = self.key_indexes.get(key) {
            return Ok(Ok(index));
        }
        let mut entry = StateEntry::default();
        table.load_entry(EntryType::Keyed, key, &mut entry)?;
        let stored =
            entry.get_value().filter(|&value| !self.step.has_expired(value, table.metadata.clock.get_watermark()));
        let empty = ModuleState { version: 0, timer: None, updated_at: 0, value: "" };
        let state = stored.map_or(Ok(empty), |(_, payload)| decode_value(payload))?;
        let ModuleState { timer, updated_at, .. } = state;
        Ok(migrate_state(instance, self.module, &state)?.map(|value| {
            let (key, stored_timer) = (key.to_vec(), timer);
            self.key_indexes.insert(key.clone(), self.keys.len());
            self.keys.push(KeyState {
                key,
                entry,
                value,
                timer,
                stored_timer,
                updated_at,
                is_changed: false,
                has_failed_timer: false,
            });
            self.keys.len() - 1
        }))
    }

    /// A timer fires before its key's next event once that event is past it, so that the result does not depend on where
    /// the batches end.
    fn find_due_timer(&self, call: &Call) -> Option<i64> {
        let key = &self.keys[call.key_index];
        key.timer.filter(|&timer| timer <= call.time - self.step.grace && !key.has_failed_timer)
    }

    fn has_expired(&self, call: &Call) -> bool {
        let key = &self.keys[call.key_index];
        !key.value.is_empty()
            && key.timer.is_none()
            && self.step.ttl.is_some_and(|ttl| key.updated_at + ttl <= call.time)
    }

    fn run_calls(
        &mut self,
        context: &mut ChunkContext,
        instance: &mut Instance,
        is_timer_batch: bool,
    ) -> Result<(), CallError> {
        let (mut calls, mut next_index) = (std::mem::take(&mut self.calls), 0);
        let mut max_count = calls.len();
        while next_index < calls.len() && !context.is_over_limit() {
            let first = calls[next_index];
            if let Some(time) = self.find_due_timer(&first).filter(|_| !is_timer_batch) {
                if context.state.defers_timers {
                    self.keys[first.key_index].has_failed_timer = true;
                    continue;
                }
                context.state.has_fired_timer = true;
                context.state.changed_records.push(first.pending.record_index);
                let pending = self.create_timer_event(context, &first, time);
                let (mut timer_call, failure_count) = ([Call { pending, time, ..first }], self.failures.len());
                self.call_module(context, instance, &mut timer_call, true)?;
                self.failures.truncate(failure_count);
                self.keys[first.key_index].has_failed_timer = !timer_call[0].has_succeeded;
                continue;
            }
            if self.has_expired(&first) {
                self.keys[first.key_index].value.clear();
                context.state.changed_records.push(first.pending.record_index);
            }
            let end = calls.len().min(next_index + max_count);
            let count = self.call_module(context, instance, &mut calls[next_index..end], is_timer_batch)?;
            // This bounds the work on results that are discarded.
            (next_index, max_count) = (next_index + count, 2 * count);
        }
        self.calls = calls;
        Ok(())
    }

    fn create_timer_event(&self, context: &mut ChunkContext, call: &Call, time: i64) -> PendingEvent {
        let (key, scratch, no_pairs) = (&self.keys[call.key_index].key, &mut context.buffers.scratch, Span::new(0, 0));
        let id = Some(scratch.store_bytes(&super::ticks::build_event_id(&self.step.name, key, time)));
        let mut pending = PendingEvent {
            timestamp: Some(time),
            is_timer_event: true,
            headers: no_pairs,
            tags: no_pairs,
            id,
            name: None,
            ..call.pending
        };
        scratch.set_tombstone(&mut pending);
        scratch.set_key(&mut pending, Some(key), context.plan.decodes_keys);
        pending
    }

    /// Applies the results of `calls` in order, as long as the module has had the right state for them. Returns how many
    /// that are, which is at least one.
    fn call_module(
        &mut self,
        context: &mut ChunkContext,
        instance: &mut Instance,
        calls: &mut [Call],
        is_timer_batch: bool,
    ) -> Result<usize, CallError> {
        let (mut keys, mut slots) = (Vec::new(), vec![usize::MAX; self.keys.len()]);
        let records = calls.iter().map(|call| {
            if slots[call.key_index] == usize::MAX {
                let KeyState { key, value, timer, .. } = &self.keys[call.key_index];
                slots[call.key_index] = keys.len();
                keys.push(KeyInput { key, value: value.as_bytes(), timer: timer.filter(|_| !is_timer_batch) });
            }
            (slots[call.key_index], call.time)
        });
        let records: Vec<_> = records.collect();
        write_states(self.module.interface, is_timer_batch, &keys, &records, &mut self.states);
        let inputs: Vec<_> = calls.iter().map(|call| call.pending).collect();
        let call = |records: &[u8]| instance.call_processor(records, &self.states, inputs.len());
        let MapperOutput { bytes, events, failures, state_changes } =
            self.input.with_encoded(context, &inputs, call)?;

        let (mut events, mut changes) = (&events[..], &state_changes[..]);
        for (call, index) in calls.iter_mut().zip(0..) {
            if index > 0 && !is_timer_batch && (self.find_due_timer(call).is_some() || self.has_expired(call)) {
                return Ok(index as usize);
            }
            let (own_events, own_changes);
            (own_events, events) = events.split_at(events.iter().take_while(|event| event.index == index).count());
            (own_changes, changes) = changes.split_at(changes.iter().take_while(|change| change.0 == index).count());
            let event_count = context.buffers.next_events.len();
            let result = match failures.first().filter(|failure| failure.index == index) {
                Some(failure) => Err(failure.message.clone()),
                None if is_timer_batch && own_events.iter().any(|event| event.value == Payload::Unchanged) => {
                    Err("a timer has no record that could be emitted unchanged".to_owned())
                }
                None => apply_events(context, &call.pending, own_events, &bytes, self.module.config.timeout)
                    .and_then(|()| self.apply_changes(context, call, own_changes, &bytes, is_timer_batch)),
            };
            call.has_succeeded = result.is_ok();
            if let Err(reason) = result {
                context.buffers.next_events.truncate(event_count);
                self.failures.push((call.pending, reason, false));
                return Ok(index as usize + 1);
            }
        }
        Ok(calls.len())
    }

    #[inline]
    fn apply_changes(
        &mut self,
        context: &mut ChunkContext,
        call: &Call,
        changes: &[(u32, StateChange)],
        bytes: &[u8],
        is_timer: bool,
    ) -> Result<(), String> {
        let key = &mut self.keys[call.key_index];
        let (mut value, mut timer) = (None, key.timer.filter(|_| !is_timer));
        for (_, change) in changes {
            match *change {
                StateChange::Value(span) => value = Some(validate_value(&bytes[span.range()])?),
                StateChange::Timer(time) => timer = time,
            }
        }
        match timer {
            Some(time) if convert_timestamp(Some(time)).is_none() => {
                return Err("a timer must be from 1970 to 9999".into());
            }
            Some(time) if is_timer && time <= call.time => return Err("a timer may only set a later one".into()),
            // A periodic timer would never let the input end.
            Some(time)
                if is_timer
                    && context.state.progress.has_reached_end
                    && context.state.input.end == InputEnd::ClosesAll =>
            {
                timer = timer
                    .filter(|_| time <= context.state.keyed.get_table(self.table_index).metadata.clock.get_watermark());
            }
            _ => {}
        }
        value.into_iter().for_each(|value| value.clone_into(&mut key.value));
        // An unchanged state is written only to extend its lifetime.
        key.is_changed |= !changes.is_empty() || is_timer || self.step.ttl.is_some();
        (key.timer, key.updated_at) = (timer, key.updated_at.max(call.time));
        Ok(())
    }

    fn save_states(&mut self, context: &mut ChunkContext, clock: ClockInput) -> Result<(), StateError> {
        let mut table = context.state.keyed.get_table(self.table_index);
        for call in self.calls.iter().filter(|call| call.has_succeeded) {
            clock.observe_time(&mut table, call.time, call.pending.is_timer_event);
            context.state.changed_records.push(call.pending.record_index);
        }
        for key in self.keys.iter_mut().filter(|key| key.is_changed) {
            let version = get_format(self.module).version;
            let state = ModuleState { version, timer: key.timer, updated_at: key.updated_at, value: &key.value };
            state.save(&mut table, &mut key.entry, &key.key, key.stored_timer, self.step.ttl)?;
        }
        for (pending, reason, must_halt) in self.failures.drain(..) {
            match must_halt {
                true => context.add_poison(pending.record_index, reason, true),
                false => context.record_module_failure(&pending, reason, false),
            }
        }
        Ok(())
    }
}
