//! The stateful steps. What they share is here: each event's key, its time, and whether it is late.

mod aggregate;
mod context;
mod decimal;
pub mod dedupe;
mod distinct_set;
mod module;
mod module_states;
mod repartition;
mod settings;
mod ticks;
mod window;

pub use context::{InputEnd, StateContext, StateInput, build_local_layouts};
pub use module::{ModuleState, migrate_state};
pub(super) use repartition::resume_events;
pub(super) use settings::{DEDUPE_KEYS, PROCESS_KEYS, WINDOW_KEYS, read_dedupe, read_process, read_window};
pub use settings::{StatefulKind, StatefulStep};
pub use window::describe_window;

use super::chunk_context::{ChunkContext, ChunkError};
use super::condition::TombstonePolicy;
use super::event_view::EventView;
use super::module_input::ModuleInput;
use super::operators::Operator;
use super::table_rows::write_lookup_key;
use super::timestamp::{TimeUnit, parse_timestamp};
use crate::json::{self, is_decimal_number};
use crate::record::resume::EntryKind;
use crate::record::{Batch, Field};
use crate::state::{Channels, NO_EXPIRY, StateError, Table, TableRole, decode_value};

const MAX_KEY_BYTES: usize = 8 << 10;
/// One timestamp in the far future would close every window.
const MAX_FUTURE_MILLIS: i64 = 3_600_000;

struct StatefulOperator {
    step: StatefulStep,
    /// Set for a `process` step.
    module_input: Option<ModuleInput>,
}

enum EventError {
    Poison(String),
    State(StateError),
}

impl From<String> for EventError {
    fn from(reason: String) -> EventError {
        EventError::Poison(reason)
    }
}

impl From<StateError> for EventError {
    fn from(error: StateError) -> EventError {
        EventError::State(error)
    }
}

impl From<StateError> for ChunkError {
    fn from(error: StateError) -> ChunkError {
        ChunkError::Stall(error.into(), 0)
    }
}

/// How the events of one batch relate to a table's clock.
#[derive(Clone, Copy)]
struct ClockInput {
    /// `None` if the batch has the events of timers, or the clock follows an earlier window.
    channel: Option<usize>,
    /// Markers advance the clock, since the sender has already observed the events.
    is_receiver: bool,
    grace: i64,
}

impl ClockInput {
    fn new(step: &StatefulStep, follows_window: bool, batch: &Batch, table: &mut Table) -> ClockInput {
        let is_receiver = table.layout.role == TableRole::Receiver;
        let id = match (batch.entry.as_ref().map(|entry| entry.kind), table.layout.channels) {
            _ if follows_window && !is_receiver => None,
            (Some(EntryKind::Event { channel }), _) => Some(channel),
            (Some(_), _) => None,
            (None, Channels::Fixed(_)) => Some(0),
            (None, _) => Some(twox_hash::XxHash32::oneshot(batch.partition as u32, batch.topic.as_bytes())),
        };
        ClockInput { channel: id.map(|id| table.metadata.clock.find_channel(id)), is_receiver, grace: step.grace }
    }

    /// The watermark that decides whether an event is late.
    #[inline]
    fn get_watermark(self, table: &Table, is_timer_event: bool) -> i64 {
        match self.channel {
            Some(channel) if !self.is_receiver && !is_timer_event => {
                table.metadata.clock.get_channel_watermark(channel)
            }
            _ => table.metadata.clock.closed_until,
        }
    }

    #[inline]
    fn observe_time(self, table: &mut Table, time: i64, is_timer_event: bool) {
        if let Some(channel) = self.channel {
            let watermark = if self.is_receiver || is_timer_event { i64::MIN } else { time - self.grace };
            table.metadata.clock.observe_watermark(channel, watermark);
        }
    }
}

impl StatefulStep {
    /// Replaces `out` with the text of the event's key. That of several paths is a JSON array of their texts.
    #[inline]
    fn write_key(&self, view: EventView, out: &mut Vec<u8>) -> Result<(), String> {
        out.clear();
        for (index, (field, name)) in self.key.iter().zip(&self.key_names).enumerate() {
            let start = out.len();
            if !write_lookup_key(view, field, out) {
                return Err(format!("the step's key `{}` is missing or null", name.escape_debug()));
            }
            if self.key.len() > 1 {
                let part = out.split_off(start);
                out.push(if index == 0 { b'[' } else { b',' });
                json::write_utf8(out, &part).then_some(()).ok_or_else(|| describe_binary_key(name))?;
            }
        }
        out.extend((self.key.len() > 1).then_some(b']'));
        match self.kind {
            StatefulKind::Dedupe => dedupe::shorten_key(out),
            _ if out.len() > MAX_KEY_BYTES => return Err(format!("the step's key exceeds {MAX_KEY_BYTES} bytes")),
            _ if str::from_utf8(out).is_err() => return Err(describe_binary_key(&self.key_names[0])),
            _ => {}
        }
        Ok(())
    }

    /// Whether a key's entry has outlived `ttl`. The stored expiry counts from the watermark of its write if that was later
    /// than its time, so that an old event still finds its predecessor. It may be that of a previous `ttl`.
    pub fn has_expired(&self, (expiry, payload): (i64, &[u8]), watermark: i64) -> bool {
        let find_last_time = || match self.kind {
            StatefulKind::Dedupe => dedupe::iter_times(payload).max(),
            _ => decode_value::<ModuleState>(payload).ok().filter(|it| it.timer.is_none()).map(|it| it.updated_at),
        };
        (expiry <= watermark || expiry == NO_EXPIRY)
            && self.ttl.is_some_and(|ttl| find_last_time().is_some_and(|time| time + ttl <= watermark))
    }

    /// `now` is the wall clock, and `buffer` is temporary storage.
    #[inline]
    fn read_time(&self, view: EventView, now: i64, buffer: &mut Vec<u8>) -> Result<i64, String> {
        let time = match (&self.time, view.pending.timestamp) {
            (Some((field, name)), _) if *field != Field::Timestamp => {
                buffer.clear();
                let is_present = view.write_text(field, buffer);
                self.parse_time(is_present.then_some(buffer))
                    .map_err(|reason| format!("the step's time `{}` {reason}", name.escape_debug()))?
            }
            (_, Some(timestamp)) => timestamp,
            (None, None) if !matches!(self.kind, StatefulKind::Window(_)) => now,
            _ => return Err("the record has no timestamp; set the step's `time` to a field".into()),
        };
        // The end of a file closes windows that end in the future.
        match time > now.saturating_add(MAX_FUTURE_MILLIS) && !view.pending.is_timer_event {
            true => Err(format!("the event time {} is over an hour ahead of the clock", format_time(time))),
            false => Ok(time),
        }
    }

    fn parse_time(&self, text: Option<&[u8]>) -> Result<i64, &'static str> {
        let text = text.ok_or("is missing or null")?;
        if self.time_unit.is_none() && is_decimal_number(text) {
            return Err("is a number, which requires `time_unit`");
        }
        let time = parse_timestamp(text, self.time_unit.unwrap_or(TimeUnit::Milliseconds));
        let time = time.filter(|&time| time >= jiff::Timestamp::UNIX_EPOCH);
        time.map(jiff::Timestamp::as_millisecond).ok_or("is not an RFC 3339 time or a number, from 1970 to 9999")
    }
}

fn describe_binary_key(name: &str) -> String {
    format!("the step's key `{}` is not UTF-8 text; a binary key needs a `key_decoder`", name.escape_debug())
}

fn format_time(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis).map_or_else(|_| format!("{millis} ms"), |time| time.to_string())
}

impl Operator for StatefulOperator {
    fn process_chunk(&self, context: &mut ChunkContext) -> Result<(), ChunkError> {
        let step = &self.step;
        let index =
            context.state.keyed.find_table(&step.name).expect("a batch reaches only the steps of its partition");
        let follows_window = context.plan.config.has_window_before(&step.name);
        let clock = ClockInput::new(step, follows_window, context.batch, &mut context.state.keyed.get_table(index));
        match (context.state.keyed.get_layouts()[index].role, &step.kind, &self.module_input) {
            (TableRole::Sender { sink, partition_count }, ..) => {
                repartition::send_events(step, context, index, clock, sink, partition_count)
            }
            (_, StatefulKind::Window(window), _) => {
                let mut updater = window::WindowUpdater::new(step, window);
                retain_events(step, context, index, clock, |table, event| {
                    updater.add_event(table, event).map(|()| false)
                })
            }
            (.., Some(input)) => module::call_processor(step, input, context, index, clock),
            _ => {
                let mut deduplicator = dedupe::Deduplicator::new(step);
                retain_events(step, context, index, clock, |table, event| Ok(deduplicator.is_first(table, event)?))
            }
        }
    }
}

/// An event that has a valid key and time, and is not late.
#[derive(Clone, Copy)]
struct KeyedEvent<'a> {
    view: EventView<'a>,
    key: &'a [u8],
    time: i64,
}

/// Keeps the pending events for which `apply` returns true. Tombstones are not passed to it.
#[inline]
fn retain_events(
    step: &StatefulStep,
    context: &mut ChunkContext,
    table_index: usize,
    clock: ClockInput,
    mut apply: impl FnMut(&mut Table, KeyedEvent) -> Result<bool, EventError>,
) -> Result<(), ChunkError> {
    let (mut pending_events, mut key) = (std::mem::take(&mut context.buffers.pending_events), Vec::new());
    let (savepoint, mut result) = (context.state.keyed.create_savepoint(), Ok(()));
    pending_events.retain(|pending| {
        if result.is_err() || pending.raw.is_none() && step.tombstones != TombstonePolicy::Call {
            return step.tombstones == TombstonePolicy::Pass;
        }
        let (buffers, state) = (&mut *context.buffers, &mut *context.state);
        let view = EventView { batch: context.batch, scratch: &buffers.scratch, pending };
        let mut table = state.keyed.get_table(table_index);
        let mut apply_event = || {
            step.write_key(view, &mut key)?;
            let time = step.read_time(view, state.now, &mut buffers.text)?;
            if let StatefulKind::Window(window) = &step.kind
                && !window.admit_time(time, clock.get_watermark(&table, pending.is_timer_event), table.metadata)?
            {
                return Ok(false);
            }
            state.changed_records.push(pending.record_index);
            let is_kept = apply(&mut table, KeyedEvent { view, key: &key, time })?;
            clock.observe_time(&mut table, time, pending.is_timer_event);
            Ok(is_kept)
        };
        match apply_event() {
            _ if state.keyed.count_bytes_since(&savepoint) > context.limit => result = Err(ChunkError::Overflow),
            Ok(is_kept) => return is_kept,
            Err(EventError::Poison(reason)) => context.mark_poison(pending.record_index, reason),
            Err(EventError::State(error)) => result = Err(error.into()),
        }
        false
    });
    context.buffers.pending_events = pending_events;
    result
}
