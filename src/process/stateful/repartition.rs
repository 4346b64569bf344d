//! Writes events to a repartition topic, and turns the records that enter at a stateful step into events.

use super::{ClockInput, StatefulKind, StatefulStep, retain_events};
use crate::json::{self, Span};
use crate::process::OutputConfig;
use crate::process::chunk_context::{ChunkContext, ChunkError};
use crate::process::event_view::EventView;
use crate::process::operators::{add_unset_fields, decode_value_again};
use crate::process::pending_event::{BytesRef, PendingEvent};
use crate::record::resume::{EntryKind, Resume, ValueEncoding};
use crate::record::{Events, Field, RecordOutcome};
use crate::schema::{RecordPart, SchemaIndex, TranscodeError};

/// The bit of [`Resume::flags`] for the event of a timer.
pub const TIMER_EVENT_FLAG: u8 = 1;

/// In the order of their bits in [`Resume::flags`]. The last two bits tell whether the value and the key had a schema.
fn list_flags(pending: &mut PendingEvent) -> [&mut bool; 6] {
    let PendingEvent {
        is_timer_event,
        is_delete_only,
        is_partial_row,
        has_moved_fields,
        has_explicit_nulls,
        has_stale_key,
        ..
    } = pending;
    [is_timer_event, is_delete_only, is_partial_row, has_moved_fields, has_explicit_nulls, has_stale_key]
}

/// Moves the pending events to the events of `sink`. Invalid and late ones fail here, where their order is still that of
/// the source.
pub fn send_events(
    step: &StatefulStep,
    context: &mut ChunkContext,
    table_index: usize,
    clock: ClockInput,
    sink: usize,
    partition_count: u32,
) -> Result<(), ChunkError> {
    let select_partition = |key: &[u8]| (twox_hash::XxHash32::oneshot(0, key) % partition_count) as i32;
    let (mut partitions, mut buffer) = (Vec::new(), Vec::new());
    retain_events(step, context, table_index, clock, |_, event| {
        if let StatefulKind::Window(window) = &step.kind {
            window.validate_operands(event.view, &mut buffer)?;
        }
        partitions.push(select_partition(event.key));
        Ok(true)
    })?;
    let (mut partitions, channel) =
        (partitions.into_iter(), context.state.keyed.get_table(table_index).partition_index);
    let bypasses_step =
        |pending: &PendingEvent| pending.raw.is_none() && step.tombstones != super::TombstonePolicy::Call;
    let needs_nulls = context.plan.config.outputs.iter().any(OutputConfig::has_row_key);
    let mut pending_events = std::mem::take(&mut context.buffers.pending_events);
    for record_events in pending_events.chunk_by_mut(PendingEvent::has_same_origin) {
        let (record, event_count) = (record_events[0].record_index, record_events.len());
        let is_poison = matches!(context.output.get_outcome(record as usize), RecordOutcome::Poison(_));
        for (index, pending) in record_events.iter_mut().enumerate() {
            pending.ordinal = 0;
            // The receiver cannot tell the schema of a rewritten value.
            if needs_nulls
                && matches!(pending.raw, Some(BytesRef::Scratch(_)))
                && let Err(reason) = add_unset_fields(context, pending)
            {
                context.mark_poison(record, reason);
            }
            let view = EventView { batch: context.batch, scratch: &context.buffers.scratch, pending };
            let partition = match bypasses_step(pending) {
                true if step.write_key(view, &mut buffer).is_ok() => select_partition(&buffer),
                true => select_partition(view.get_key().unwrap_or_default()),
                false => partitions.next().expect("each event that was kept has a partition"),
            };
            // The events of one record become separate records, whose default IDs would be equal.
            buffer.clear();
            if event_count > 1 {
                view.write_text(&Field::Id, &mut buffer);
                buffer.push(b'-');
                json::write_integer(&mut buffer, index + 1);
            }
            if !is_poison {
                let events = &mut context.output.events[sink];
                push_event(events, view, &step.name, channel, (event_count > 1).then_some(&buffer));
                events.partitions.push(partition);
            }
        }
        if !is_poison {
            context.output.set_outcome(record, RecordOutcome::Repartitioned);
            // This is how a restore detects an offset that has moved backwards.
            let position = context.batch.positions[record as usize].source_offset + 1;
            context.state.keyed.get_table(table_index).metadata.position = position;
        }
        if context.output.events[sink].size_bytes() > 2 * context.limit {
            return Err(ChunkError::Overflow);
        }
    }
    pending_events.clear();
    context.buffers.pending_events = pending_events;
    Ok(())
}

fn push_event(events: &mut Events, view: EventView, step: &str, channel: u32, id: Option<&[u8]>) {
    let (mut pending, get_bytes) = (*view.pending, |bytes| view.get_bytes(bytes));
    let (encoding, value) = match pending.raw {
        raw if pending.raw_is_json || raw.is_none() => (ValueEncoding::Json, raw),
        raw if pending.raw_is_binary => (ValueEncoding::Binary, raw),
        raw @ Some(BytesRef::Input(_)) => (ValueEncoding::Source, raw),
        _ => (ValueEncoding::Json, Some(pending.json)),
    };
    let schemas = [pending.value_schema.is_some(), pending.key_schema.is_some()];
    let flags = list_flags(&mut pending).map(|flag| *flag).into_iter().chain(schemas);
    // The broker gets no timestamp, since it may reject one from long ago.
    events.messages.push(view.get_key(), value.map(get_bytes), None);
    events.records.push(pending.record_index);
    // For the receiver, all bytes are those of the source.
    let is_stale = |name: &[u8]| {
        let parts = [(RecordPart::Value, value), (RecordPart::Key, pending.key)];
        parts
            .iter()
            .any(|(part, bytes)| matches!(bytes, Some(BytesRef::Scratch(_))) && name == part.get_schema_header())
    };
    view.iter_pairs(pending.headers)
        .filter(|header| !is_stale(header.0))
        .for_each(|(name, value)| events.messages.push_header(name, value));
    let resume = Resume {
        step,
        kind: EntryKind::Event { channel },
        topic: &view.batch.topic,
        partition: view.batch.partition,
        offset: view.get_offset(),
        timestamp: pending.timestamp,
        encoding,
        flags: flags.enumerate().map(|(bit, is_set)| u8::from(is_set) << bit).sum(),
        key_json: pending.key_json.map(get_bytes),
        id: id.or(pending.id.map(get_bytes)),
        name: pending.name.map(get_bytes),
        tags: view.iter_pairs(pending.tags).collect(),
    };
    resume.push_header(&mut events.messages);
}

/// Takes the place of decoding. `accept` returns why a record with this header cannot enter the plan.
pub fn resume_events(
    context: &mut ChunkContext,
    accept: impl Fn(Option<&Resume>) -> Result<(), String>,
) -> Result<(), ChunkError> {
    context.buffers.scratch.values.start_chunk();
    let mut pending_events = std::mem::take(&mut context.buffers.pending_events);
    for pending in &mut pending_events {
        let resume = Resume::parse_header(context.batch.messages.get(pending.record_index as usize));
        let result = accept(resume.as_ref()).map_err(TranscodeError::Poison);
        match result.and_then(|()| resume.map_or(Ok(()), |resume| restore_event(context, pending, resume))) {
            Ok(()) if context.is_over_limit() => return Err(ChunkError::Overflow),
            Ok(()) => {}
            Err(TranscodeError::Poison(reason)) => context.mark_poison(pending.record_index, reason),
            Err(TranscodeError::Stall(stall)) => return Err(ChunkError::Stall(stall, pending.record_index as usize)),
        }
    }
    context.buffers.pending_events = pending_events;
    context.drop_poison_events();
    Ok(())
}

#[inline]
fn restore_event(context: &mut ChunkContext, pending: &mut PendingEvent, resume: Resume) -> Result<(), TranscodeError> {
    let (batch, plan, scratch) = (context.batch, context.plan, &mut context.buffers.scratch);
    let (headers, has_flag) = (pending.headers.range(), |bit: usize| resume.flags & 1 << bit != 0);
    pending.headers = Span::new(headers.start, headers.end - 1);
    list_flags(pending).into_iter().enumerate().for_each(|(bit, flag)| *flag = has_flag(bit));
    [pending.value_schema, pending.key_schema] = [6, 7].map(|bit| has_flag(bit).then_some(SchemaIndex::UNKNOWN));
    let key_json = resume.key_json.filter(|json| json::validate_json(json).is_ok());
    [pending.key_json, pending.id, pending.name] =
        [key_json, resume.id, resume.name].map(|bytes| bytes.map(|bytes| scratch.store_bytes(bytes)));
    let shared_below = scratch.pair_count();
    for (name, value) in resume.tags {
        pending.tags = scratch.replace_pair(batch, pending.tags, shared_below, name, Some(value));
    }
    let Some(BytesRef::Input(span)) = pending.raw else { return Ok(()) };
    let bytes = &batch.messages.bytes()[span.range()];
    match resume.encoding {
        ValueEncoding::Json => {
            let text = json::strip_bom(bytes);
            let location = BytesRef::Input(Span::new(span.range().end - text.len(), span.range().end));
            let result = scratch.set_json_view(pending, &plan.extractor, text, Some(location));
            result.map_err(|error| TranscodeError::Poison(format!("the value is not JSON: {error}")))
        }
        ValueEncoding::Binary => {
            scratch.set_bytes(pending, &plan.extractor, bytes);
            Ok(())
        }
        ValueEncoding::Source => decode_value_again(context, pending),
    }
}
