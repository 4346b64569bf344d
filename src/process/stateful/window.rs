//! The `window` step. An open window is a timer entry at its end, whose payload has its aggregates.

use serde::{Deserialize, Serialize};

use super::aggregate::{Accumulator, Aggregate};
use super::settings::read_positive_millis;
use super::{EventError, KeyedEvent, StatefulKind, StatefulStep, format_time};
use crate::config::{self, Item};
use crate::json::{self, Cursor};
use crate::process::event_view::EventView;
use crate::process::timestamp::write_timestamp;
use crate::record::Field;
use crate::state::{
    EntryType, MAX_VALUE_BYTES, NO_EXPIRY, StateEntry, StateError, Table, TableMetadata, decode_value, encode_value,
};

/// Each event updates `size / advance` hopping windows.
const MAX_WINDOWS_PER_EVENT: i64 = 1440;

#[derive(Clone)]
pub struct Window {
    shape: Shape,
    aggregates: Vec<Aggregate>,
    drops_late_events: bool,
}

/// In milliseconds.
#[derive(Clone, Copy)]
enum Shape {
    /// It is tumbling if `advance` equals `size`.
    Fixed {
        size: i64,
        advance: i64,
    },
    Session {
        gap: i64,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct WindowState {
    pub start: i64,
    /// The key's text is JSON, because no event has had it as a string.
    is_key_json: bool,
    accumulators: Vec<Accumulator>,
}

/// The start and end of each open session of one key, in order. It is the payload of the key's entry.
type Sessions = Vec<(i64, i64)>;

impl WindowState {
    pub fn count_set_members(&self) -> u64 {
        self.accumulators.iter().map(|it| if let Accumulator::Set(set) = it { set.count } else { 0 }).sum()
    }
}

impl Window {
    pub(super) fn read(shape: &Item, table: &config::Table) -> Option<Window> {
        let aggregates = table.read_required("aggregate", Aggregate::read_all);
        let on_late = table.read_optional("on_late", |item| item.read_choice(&[("poison", false), ("drop", true)]));
        let keys = [("tumbling", &["size"][..]), ("hopping", &["size", "advance"]), ("session", &["gap"])];
        let keys = shape.read_choice(&keys);
        let [size, advance, gap] = ["size", "advance", "gap"].map(|key| match keys.map(|keys| keys.contains(&key)) {
            Some(true) => table.read_required(key, read_positive_millis),
            Some(false) => table.get(key)?.report_invalid("does not apply to this type of window"),
            None => table.get(key).and(None),
        });
        let shape = match (gap, size, advance.or(size)) {
            (Some(gap), ..) => Shape::Session { gap },
            (_, Some(size), Some(advance)) if advance > size || size / advance > MAX_WINDOWS_PER_EVENT => {
                return table
                    .get("advance")?
                    .report_invalid(format!("must be from `size` / {MAX_WINDOWS_PER_EVENT} to `size`"));
            }
            (_, size, advance) => Shape::Fixed { size: size?, advance: advance? },
        };
        Some(Window { shape, aggregates: aggregates?, drops_late_events: on_late.unwrap_or(false) })
    }

    pub(super) fn iter_fields_mut(&mut self) -> impl Iterator<Item = &mut Field> {
        self.aggregates.iter_mut().filter_map(|aggregate| Some(&mut aggregate.operand.as_mut()?.0))
    }

    pub(super) fn describe_settings(&self) -> Vec<(&'static str, String)> {
        let functions: Vec<_> = self.aggregates.iter().map(Aggregate::describe_function).collect();
        let mut settings = vec![("kind", "window".to_owned()), ("aggregate", functions.join(", "))];
        match self.shape {
            Shape::Fixed { size, advance } if size == advance => settings.push(("size", format!("{size}ms"))),
            Shape::Fixed { size, advance } => {
                settings.extend([("size", format!("{size}ms")), ("advance", format!("{advance}ms"))])
            }
            Shape::Session { gap } => settings.push(("gap", format!("{gap}ms"))),
        }
        settings
    }

    /// Returns false for a late event that is dropped. An event is late if any window that it may belong to has closed.
    #[inline]
    pub(super) fn admit_time(&self, time: i64, watermark: i64, metadata: &mut TableMetadata) -> Result<bool, String> {
        let earliest_end = match self.shape {
            Shape::Fixed { size, advance } => find_first_start(time, size, advance) + size,
            Shape::Session { .. } => time + 1,
        };
        if earliest_end > watermark {
            return Ok(true);
        }
        metadata.late_count += 1;
        match self.drops_late_events {
            true => Ok(false),
            false => Err(format!(
                "the event time {} is late, since the watermark is at {}; raise `grace`, or set `on_late = \"drop\"`",
                format_time(time),
                format_time(watermark)
            )),
        }
    }

    pub(super) fn validate_operands(&self, view: EventView, buffer: &mut Vec<u8>) -> Result<(), String> {
        self.aggregates.iter().try_for_each(|aggregate| aggregate.read_operand(view, buffer).map(drop))
    }

    /// Appends the result of the window with the entry `payload`, and returns its state.
    pub(super) fn write_result(
        &self,
        key: &[u8],
        end: i64,
        payload: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<WindowState, StateError> {
        let state: WindowState = decode_value(payload)?;
        out.extend_from_slice(b"{\"key\":");
        match state.is_key_json {
            true => out.extend_from_slice(key),
            false => json::write_string(out, key),
        }
        for (label, millis) in [(",\"window_start\":\"", state.start), (",\"window_end\":\"", end)] {
            out.extend_from_slice(label.as_bytes());
            write_timestamp(jiff::Timestamp::from_millisecond(millis).unwrap_or_default(), out);
            out.push(b'"');
        }
        for (aggregate, accumulator) in self.aggregates.iter().zip(&state.accumulators) {
            out.push(b',');
            json::write_string(out, aggregate.name.as_bytes());
            out.push(b':');
            aggregate.write_result(accumulator, out);
        }
        out.push(b'}');
        Ok(state)
    }

    /// Deletes a window whose result has been processed.
    pub(super) fn delete_window(
        &self,
        table: &mut Table,
        key: &[u8],
        end: i64,
        entry: &mut StateEntry,
    ) -> Result<(), StateError> {
        let Some(state) = take_window(table, key, end, entry)? else { return Ok(()) };
        for accumulator in state.accumulators {
            if let Accumulator::Set(set) = accumulator {
                set.delete_members(table)?;
            }
        }
        if let Shape::Session { .. } = self.shape {
            let mut sessions = load_sessions(table, key, entry)?;
            sessions.retain(|session| session.1 != end);
            match sessions.is_empty() {
                true => table.delete_entry(entry),
                false => _ = table.save_entry(entry, NO_EXPIRY, |out| encode_value(&sessions, out)),
            }
        }
        Ok(())
    }
}

/// The JSON that the open window in a timer entry of `step` would emit now. `None` if `step` is not a window.
pub fn describe_window(
    step: &StatefulStep,
    key: &[u8],
    end: i64,
    payload: &[u8],
) -> Option<Result<Vec<u8>, StateError>> {
    let (StatefulKind::Window(window), mut json) = (&step.kind, Vec::new()) else { return None };
    Some(window.write_result(key, end, payload, &mut json).map(|_| json))
}

/// The start of the earliest window that includes `time`.
#[inline]
fn find_first_start(time: i64, size: i64, advance: i64) -> i64 {
    ((time - size).div_euclid(advance) + 1) * advance
}

fn take_window(
    table: &mut Table,
    key: &[u8],
    end: i64,
    entry: &mut StateEntry,
) -> Result<Option<WindowState>, StateError> {
    table.load_timer(end, key, entry)?;
    let state = entry.get_payload().map(decode_value).transpose()?;
    table.delete_entry(entry);
    Ok(state)
}

fn load_sessions(table: &Table, key: &[u8], entry: &mut StateEntry) -> Result<Sessions, StateError> {
    table.load_entry(EntryType::Keyed, key, entry)?;
    entry.get_payload().map_or(Ok(Sessions::new()), decode_value)
}

pub struct WindowUpdater<'a> {
    step: &'a StatefulStep,
    window: &'a Window,
    entry: StateEntry,
    buffer: Vec<u8>,
}

impl<'a> WindowUpdater<'a> {
    pub fn new(step: &'a StatefulStep, window: &'a Window) -> WindowUpdater<'a> {
        WindowUpdater { step, window, entry: StateEntry::default(), buffer: Vec::new() }
    }

    #[inline]
    pub(super) fn add_event(&mut self, table: &mut Table, event: KeyedEvent) -> Result<(), EventError> {
        let (size, advance) = match self.window.shape {
            Shape::Fixed { size, advance } => (size, advance),
            Shape::Session { gap } => return self.extend_session(table, event, gap),
        };
        for start in (find_first_start(event.time, size, advance)..=event.time).step_by(advance as usize) {
            table.load_timer(start + size, event.key, &mut self.entry)?;
            let state = self.entry.get_payload().map_or_else(|| Ok(self.create_state(start)), decode_value)?;
            self.update_window(table, event, state)?;
        }
        Ok(())
    }

    fn create_state(&self, start: i64) -> WindowState {
        WindowState { start, is_key_json: true, accumulators: vec![Accumulator::Empty; self.window.aggregates.len()] }
    }

    /// Merges the sessions that the event touches into one.
    fn extend_session(&mut self, table: &mut Table, event: KeyedEvent, gap: i64) -> Result<(), EventError> {
        let mut sessions = load_sessions(table, event.key, &mut self.entry)?;
        let (mut state, mut end) = (self.create_state(event.time), event.time + gap);
        let touched = sessions.partition_point(|it| it.1 <= event.time)..sessions.partition_point(|it| it.0 < end);
        let mut window_entry = StateEntry::default();
        for &(other_start, other_end) in &sessions[touched.clone()] {
            (state.start, end) = (state.start.min(other_start), end.max(other_end));
            let Some(other) = take_window(table, event.key, other_end, &mut window_entry)? else { continue };
            state.is_key_json &= other.is_key_json;
            let pairs = state.accumulators.iter_mut().zip(other.accumulators);
            for (aggregate, (target, other)) in self.window.aggregates.iter().zip(pairs) {
                aggregate.merge_accumulator(target, table, other)?;
            }
        }
        sessions.splice(touched, [(state.start, end)]);
        check_size(table.save_entry(&mut self.entry, NO_EXPIRY, |out| encode_value(&sessions, out)))?;
        table.load_timer(end, event.key, &mut self.entry)?;
        self.update_window(table, event, state)
    }

    /// Adds `event` to `state`, and saves that in the loaded entry.
    #[inline]
    fn update_window(
        &mut self,
        table: &mut Table,
        event: KeyedEvent,
        mut state: WindowState,
    ) -> Result<(), EventError> {
        state.is_key_json = state.is_key_json && self.is_key_json(event.view);
        for (aggregate, accumulator) in self.window.aggregates.iter().zip(&mut state.accumulators) {
            aggregate.add_event(accumulator, table, event, &mut self.buffer)?;
        }
        Ok(check_size(table.save_entry(&mut self.entry, NO_EXPIRY, |out| encode_value(&state, out)))?)
    }

    fn is_key_json(&self, view: EventView) -> bool {
        let json = match &self.step.key[..] {
            [Field::Value(_, node)] => view.get_path_json(*node),
            [Field::Key(path)] => {
                view.pending.key_json.and_then(|json| Cursor::new(view.get_bytes(json)).find_path(path))
            }
            [field] => return matches!(field, Field::Partition | Field::Offset),
            _ => return true,
        };
        json.is_some_and(|json| json[0] != b'"')
    }
}

fn check_size(payload_bytes: usize) -> Result<(), String> {
    (payload_bytes <= MAX_VALUE_BYTES).then_some(()).ok_or_else(|| "the window's state would exceed 1 MiB".to_owned())
}
