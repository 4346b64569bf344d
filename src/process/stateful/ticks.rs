//! What happens between batches of records: watermarks advance, windows close, timers fire and entries expire.

use std::time::{Duration, Instant};

use super::distinct_set::delete_closed_members;
use super::module::clear_timer;
use super::repartition::TIMER_EVENT_FLAG;
use super::{InputEnd, StateContext, StatefulKind, StatefulStep};
use crate::json::{self, Span};
use crate::process::PlanConfig;
use crate::record::resume::{Entry, EntryKind, Resume};
use crate::record::{Batch, Epoch, Events, Output, RecordPosition, Tick};
use crate::state::{
    EntryType, IDLE_TIMEOUT_MILLIS, Marker, StateEntry, StateError, StoreKey, TableRole, encode_value, split_expiry,
};

const MAX_TIMERS_PER_TICK: usize = 4096;
const MAX_RESULT_BYTES_PER_TICK: usize = 2 << 20;
const MAX_DELETIONS_PER_TICK: usize = 20_000;
/// An upstream partition with events may have none for this partition by chance, so it takes this many times longer to count
/// as idle. The timeout is finite, since its keys may never belong here.
const ACTIVE_CHANNEL_TIMEOUT_FACTOR: i64 = 15;
/// Each search for expired entries starts with a flush.
const MIN_SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// What a partition has learned since its assignment. It is neither stored nor rolled back.
#[derive(Default)]
pub struct Progress {
    pub has_reached_end: bool,
    /// An end offset that the source has reported. The partition is caught up each time that it reaches this.
    target_position: Option<i64>,
    /// By channel, for a repartition topic.
    upstream: Vec<UpstreamProgress>,
    /// For how long it has been caught up since its last marker, and that marker's watermark and hold.
    unreported_millis: i64,
    last_marker: Option<(i64, i64)>,
    /// Its watermark has advanced since its last report of being caught up.
    is_active: bool,
    /// The table that is being searched for expired entries, and the key to continue at.
    sweep: Option<(usize, Vec<u8>)>,
    swept_at: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
struct UpstreamProgress {
    /// What its markers have reported since this partition last counted as caught up.
    caught_up_millis: Option<i64>,
    is_drained: bool,
}

/// Timers of one table, and a record for each.
pub struct DueTimers {
    table_index: usize,
    timers: Vec<(i64, Vec<u8>)>,
}

pub fn build_event_id(step: &str, key: &[u8], time: i64) -> Vec<u8> {
    let mut id = [step.as_bytes(), b"-", key, b"-"].concat();
    json::write_integer(&mut id, time);
    id
}

impl StateContext {
    fn get_step<'a>(&self, config: &'a PlanConfig, table_index: usize) -> &'a StatefulStep {
        config
            .find_stateful_step(&self.keyed.get_layouts()[table_index].step)
            .expect("a swap keeps every stateful step")
            .1
    }

    /// Such a table has the watermark of the previous one, since a window emits nothing for most of its duration.
    fn follows_window(&self, config: &PlanConfig, table_index: usize) -> bool {
        let layout = &self.keyed.get_layouts()[table_index];
        layout.role != TableRole::Receiver && config.has_window_before(&layout.step)
    }

    fn list_independent_tables(&self, config: &PlanConfig) -> Vec<usize> {
        (0..self.keyed.get_layouts().len()).filter(|&index| !self.follows_window(config, index)).collect()
    }

    /// Reports that `channel`, or else every channel, has been read to its end for another `millis`.
    fn report_caught_up(&mut self, config: &PlanConfig, channel: Option<u32>, millis: i64) {
        for index in self.list_independent_tables(config) {
            let table = self.keyed.get_table(index);
            let (clock, is_sender) = (&mut table.metadata.clock, matches!(table.layout.role, TableRole::Sender { .. }));
            let channels = channel.map_or(0..clock.count_channels(), |id| id as usize..id as usize + 1);
            // Only the receiver knows whether all of the input is idle.
            channels.for_each(|channel| clock.report_caught_up(channel, millis, !is_sender));
        }
    }

    pub(in crate::process) fn apply_marker(
        &mut self,
        config: &PlanConfig,
        channel: u32,
        marker: &Marker,
    ) -> Result<(), String> {
        let channel_count = self.keyed.get_table(0).metadata.clock.count_channels();
        self.progress.upstream.resize(channel_count, UpstreamProgress::default());
        let upstream = self.progress.upstream.get_mut(channel as usize).ok_or("the marker has an unknown partition")?;
        if let Some(millis) = marker.caught_up_millis {
            upstream.caught_up_millis = Some(upstream.caught_up_millis.unwrap_or(0) + millis);
            upstream.is_drained |=
                matches!(self.input.end, InputEnd::Drain { started_at } if marker.sent_at >= started_at);
        }
        for index in self.list_independent_tables(config) {
            self.keyed.get_table(index).metadata.clock.apply_marker(channel as usize, marker, index == 0);
        }
        // The result of a drain must not depend on how long it takes.
        if let (Some(millis), InputEnd::Never) = (marker.caught_up_millis, self.input.end) {
            let divisor = if marker.is_active { ACTIVE_CHANNEL_TIMEOUT_FACTOR } else { 1 };
            self.report_caught_up(config, Some(channel), millis / divisor);
        }
        Ok(())
    }

    /// Advances time as if the input had been idle for `millis`.
    pub fn advance_time(&mut self, config: &PlanConfig, millis: i64) {
        for index in self.list_independent_tables(config) {
            self.keyed.get_table(index).metadata.clock.raise_to_highest(millis);
        }
    }

    /// Returns for how long the partition has been caught up since its last tick, if it is. `recent_end` is the position
    /// after its last record if the source has just confirmed that, and `interval` is the time between periodic ticks.
    pub(in crate::process) fn observe_tick(
        &mut self,
        config: &PlanConfig,
        tick: Tick,
        recent_end: Option<i64>,
        interval: i64,
    ) -> Option<i64> {
        let reads_markers = self.keyed.get_layouts().first().is_some_and(|layout| layout.role == TableRole::Receiver);
        let progress = &mut self.progress;
        let has_all_markers =
            |test: fn(&UpstreamProgress) -> bool| !progress.upstream.is_empty() && progress.upstream.iter().all(test);
        progress.has_reached_end = tick.has_reached_end || has_all_markers(|upstream| upstream.is_drained);
        if progress.has_reached_end {
            self.advance_time(config, 0);
            return Some(0);
        }
        let end = recent_end.filter(|_| tick.is_periodic && !matches!(self.input.end, InputEnd::Drain { .. }))?;
        // Under a steady load, a partition is never exactly at its end.
        if tick.position < *progress.target_position.get_or_insert(end) {
            return None;
        }
        progress.target_position = Some(end);
        if !reads_markers {
            self.report_caught_up(config, None, interval);
            return Some(interval);
        }
        let millis = progress.upstream.iter().map(|upstream| upstream.caught_up_millis).min()??;
        progress.upstream.iter_mut().for_each(|upstream| upstream.caught_up_millis = None);
        Some(millis)
    }

    /// Updates `closed_until` of every table. Returns the first table with due timers, and up to which time they are due.
    /// Also returns the time up to which no timer of this partition or an upstream one can emit an event.
    fn update_clocks(&mut self, config: &PlanConfig) -> Result<(Option<(usize, i64)>, i64), StateError> {
        let (mut due, mut hold, mut previous_closed) = (None, i64::MAX, i64::MIN);
        for index in 0..self.keyed.get_layouts().len() {
            let (step, follows_window) = (self.get_step(config, index), self.follows_window(config, index));
            let closes_all = self.progress.has_reached_end
                && matches!(
                    (self.input.end, &step.kind),
                    (InputEnd::ClosesAll, _) | (InputEnd::ClosesWindows, StatefulKind::Window(_))
                );
            let mut table = self.keyed.get_table(index);
            let clock = &mut table.metadata.clock;
            hold = hold.min(clock.get_hold());
            if follows_window {
                let watermark =
                    previous_closed.min(hold).saturating_sub(if step.time.is_some() { step.grace } else { 0 });
                clock.find_channel(0);
                (0..clock.count_channels()).for_each(|channel| clock.observe_watermark(channel, watermark));
            }
            clock.closed_until = clock.closed_until.max(clock.get_watermark().min(hold));
            previous_closed = clock.closed_until;
            if let Some(&(time, _)) = table.list_timers(i64::MAX, 1)?.first() {
                let until = if closes_all { i64::MAX } else { previous_closed };
                due = due.or((time <= until).then_some((index, until)));
                hold = hold.min(time - 1);
            }
        }
        Ok((due, hold))
    }

    /// Call it after each job. Returns whether a tick has work to do.
    pub fn has_due_timers(&mut self, config: &PlanConfig) -> Result<bool, StateError> {
        let mut indexes = 0..self.keyed.get_layouts().len();
        let has_closed_sets = indexes.any(|index| !self.keyed.get_table(index).metadata.closed_sets.is_empty());
        Ok(self.update_clocks(config)?.0.is_some() || self.progress.sweep.is_some() || has_closed_sets)
    }

    /// Returns a record for each of the next due timers, or else a placeholder.
    pub(in crate::process) fn collect_due_timers(
        &mut self,
        config: &PlanConfig,
        epoch: Epoch,
        position: i64,
    ) -> Result<(Batch, Option<DueTimers>), StateError> {
        let mut batch = Batch::new(epoch, self.input.partition.topic.clone(), self.input.partition.index);
        let record_position = RecordPosition { offset: position, source_offset: position };
        let Some((table_index, until)) = self.update_clocks(config)?.0 else {
            batch.entry = Some(Entry { step: "".into(), kind: EntryKind::Tick });
            batch.push(record_position, None, None, None);
            return Ok((batch, None));
        };
        let (step, mut entry) = (self.get_step(config, table_index), StateEntry::default());
        let mut table = self.keyed.get_table(table_index);
        let timers = table.list_timers(until, MAX_TIMERS_PER_TICK)?;
        let kind = if let StatefulKind::Window(_) = step.kind { EntryKind::WindowResult } else { EntryKind::Timer };
        let mut member_count = 0;
        for (time, key) in &timers {
            let (mut value, mut timestamp, mut id_time) = (Span::NONE, *time, *time);
            if let StatefulKind::Window(window) = &step.kind {
                table.load_timer(*time, key, &mut entry)?;
                let (start, out) = (batch.messages.bytes().len(), batch.messages.buffer_mut());
                let state = window.write_result(key, *time, entry.get_payload().unwrap_or_default(), out)?;
                (id_time, member_count) = (state.start, member_count + state.count_set_members());
                // The last instant of the window, so that a later, longer window includes the result.
                (value, timestamp) = (Span::new(start, out.len()), time - 1);
            }
            let key_json = Some(&key[..]).filter(|key| key.starts_with(b"{") && config.decoders.decodes_keys());
            batch.positions.push(record_position);
            batch.messages.push_written(Some(key), value, Some(timestamp));
            let id = build_event_id(&step.name, key, id_time);
            let resume = Resume {
                step: &step.name,
                kind,
                flags: TIMER_EVENT_FLAG,
                key_json,
                id: Some(&id),
                ..Resume::default()
            };
            resume.push_header(&mut batch.messages);
            if batch.size_bytes() > MAX_RESULT_BYTES_PER_TICK || member_count > MAX_DELETIONS_PER_TICK as u64 {
                break;
            }
        }
        batch.entry = Some(Entry { step: step.name.clone(), kind });
        Ok((batch, Some(DueTimers { table_index, timers })))
    }

    /// Removes the first `count` of `due`, whatever their outcomes. A dead letter has those that failed.
    pub(in crate::process) fn delete_timers(
        &mut self,
        config: &PlanConfig,
        due: DueTimers,
        count: usize,
    ) -> Result<(), StateError> {
        let (step, mut entry) = (self.get_step(config, due.table_index), StateEntry::default());
        let mut table = self.keyed.get_table(due.table_index);
        for (time, key) in &due.timers[..count] {
            match &step.kind {
                StatefulKind::Window(window) => window.delete_window(&mut table, key, *time, &mut entry)?,
                _ => clear_timer(step, &mut table, key, *time, &mut entry)?,
            }
            // At the end of a file, this passes the watermark.
            table.metadata.clock.closed_until = table.metadata.clock.closed_until.max(*time);
        }
        Ok(())
    }

    /// Sends a marker, deletes expired entries, and reports whether the input is drained.
    pub(in crate::process) fn finish_tick(
        &mut self,
        config: &PlanConfig,
        tick: Tick,
        caught_up_millis: Option<i64>,
        output: &mut Output,
    ) -> Result<(), StateError> {
        let (due, hold) = self.update_clocks(config)?;
        output.is_drained = self.progress.has_reached_end && due.is_none();
        if tick.is_periodic || output.is_drained {
            // A receiver must get the last results before it ends its drain.
            let caught_up_millis = caught_up_millis.filter(|_| output.is_drained || !self.progress.has_reached_end);
            self.send_marker(hold, caught_up_millis, output.range.end - 1, &mut output.events);
        }
        for index in 0..self.keyed.get_layouts().len() {
            delete_closed_members(&mut self.keyed.get_table(index), MAX_DELETIONS_PER_TICK)?;
            if tick.is_periodic {
                self.start_sweep(config, index)?;
            }
        }
        self.continue_sweep(config)
    }

    fn send_marker(&mut self, hold: i64, caught_up_millis: Option<i64>, record: usize, events: &mut [Events]) {
        let Some(index) = self.keyed.get_layouts().len().checked_sub(1) else { return };
        let (table, progress) = (self.keyed.get_table(index), &mut self.progress);
        let TableRole::Sender { sink, partition_count } = table.layout.role else { return };
        progress.unreported_millis += caught_up_millis.unwrap_or(0);
        let watermark = table.metadata.clock.get_watermark();
        progress.is_active |= progress.last_marker.is_none_or(|last| last.0 != watermark);
        let has_changed = progress.last_marker.replace((watermark, hold)) != Some((watermark, hold));
        let reports_idle = caught_up_millis.is_some()
            && (progress.unreported_millis >= IDLE_TIMEOUT_MILLIS || progress.has_reached_end);
        if !has_changed && !reports_idle {
            return;
        }
        let caught_up_millis = reports_idle.then(|| std::mem::take(&mut progress.unreported_millis));
        let (mut value, events, is_active) = (Vec::new(), &mut events[sink], progress.is_active);
        progress.is_active &= !reports_idle;
        encode_value(&Marker { watermark, hold, caught_up_millis, is_active, sent_at: self.now }, &mut value);
        let kind = EntryKind::Marker { channel: table.partition_index };
        for partition in 0..partition_count {
            events.messages.push(None, Some(&value), None);
            Resume { step: &table.layout.step, kind, ..Resume::default() }.push_header(&mut events.messages);
            events.records.push(record as u32);
            events.partitions.push(partition as i32);
        }
    }

    /// A table is searched twice per `ttl`, so an entry is visited about three times in its life.
    fn start_sweep(&mut self, config: &PlanConfig, index: usize) -> Result<(), StateError> {
        let Some(ttl) = self.get_step(config, index).ttl else { return Ok(()) };
        let (table, progress) = (self.keyed.get_table(index), &mut self.progress);
        let watermark = table.metadata.clock.get_watermark();
        // Nothing can have expired at the first watermark.
        if table.metadata.swept_at == i64::MIN {
            table.metadata.swept_at = watermark;
        }
        if progress.sweep.is_some()
            || progress.swept_at.is_some_and(|time| time.elapsed() < MIN_SWEEP_INTERVAL)
            || table.metadata.entry_count == 0
            || watermark <= table.metadata.swept_at.saturating_add(ttl / 2)
        {
            return Ok(());
        }
        table.metadata.swept_at = watermark;
        (progress.sweep, progress.swept_at) =
            (Some((index, table.id().build_prefix(EntryType::Keyed))), Some(Instant::now()));
        self.keyed.flush_committed()
    }

    fn continue_sweep(&mut self, config: &PlanConfig) -> Result<(), StateError> {
        let Some((index, start)) = self.progress.sweep.take() else { return Ok(()) };
        let step = self.get_step(config, index);
        let (mut table, mut entry) = (self.keyed.get_table(index), StateEntry::default());
        let (prefix, watermark) = (table.id().build_prefix(EntryType::Keyed), table.metadata.clock.get_watermark());
        let is_expired = |value: Option<(i64, &[u8])>| value.is_some_and(|value| step.has_expired(value, watermark));
        let flushed = table.store.iter_flushed(&start, &prefix).take(MAX_DELETIONS_PER_TICK + 1);
        let flushed = flushed.collect::<Result<Vec<_>, _>>()?;
        self.progress.sweep = flushed.get(MAX_DELETIONS_PER_TICK).map(|(key, _)| (index, key.to_vec()));
        for (key, _) in flushed.iter().filter(|(_, value)| is_expired(split_expiry(value))) {
            table.load_entry(EntryType::Keyed, StoreKey(key).get_rest(), &mut entry)?;
            if is_expired(entry.get_value()) {
                table.delete_entry(&mut entry);
            }
        }
        Ok(())
    }
}
