//! The output stage: applies the mapping to each pending event, and encodes it for every sink that accepts it.

use std::cell::OnceCell;

use super::Operator;
use crate::process::chunk_context::{Buffers, ChunkContext, ChunkError};
use crate::process::encode::EventEncoder;
use crate::process::event_view::EventView;
use crate::process::output_config::{Encoder, OutputConfig};
use crate::process::pending_event::PendingEvent;
use crate::record::{Events, RecordOutcome, Stage};
use crate::schema::AvroWriter;

/// The Avro writers for the key and value of one sink.
type AvroWriters = [Option<AvroWriter>; 2];

pub struct OutputOperator;

impl Operator for OutputOperator {
    fn process_chunk(&self, context: &mut ChunkContext) -> Result<(), ChunkError> {
        let limit = context.limit + get_encoded_bytes(context);
        let mut writers: Vec<Option<AvroWriters>> = context.plan.config.outputs.iter().map(|_| None).collect();
        let mut pending_events = std::mem::take(&mut context.buffers.pending_events);
        for record_events in pending_events.chunk_by_mut(|a, b| a.record_index == b.record_index) {
            let record_index = record_events[0].record_index;
            if let Err(reason) = emit_record(context, record_events, &mut writers, limit)? {
                context.output.events.iter_mut().for_each(|events| events.truncate_at_record(record_index as usize));
                context.mark_poison(record_index, reason);
            }
        }
        context.buffers.pending_events = pending_events;
        Ok(())
    }
}

/// The inner error is the reason why the record is poison.
#[inline]
fn emit_record(
    context: &mut ChunkContext,
    pending_events: &mut [PendingEvent],
    writers: &mut [Option<AvroWriters>],
    limit: usize,
) -> Result<Result<(), String>, ChunkError> {
    let (plan, batch, record_index) = (context.plan, context.batch, pending_events[0].record_index);
    for siblings in pending_events.chunk_by_mut(PendingEvent::has_same_origin) {
        siblings.iter_mut().zip(0..).for_each(|(pending, ordinal)| pending.ordinal = ordinal);
    }
    for pending in pending_events.iter_mut() {
        let Buffers { scratch, text, .. } = &mut *context.buffers;
        if let Err(reason) = plan.config.mapping.apply_to_event(plan, batch, scratch, pending, text)
            && plan
                .config
                .outputs
                .iter()
                .any(|output_config| output_config.accepts_event(EventView { batch, scratch, pending }))
        {
            return Ok(Err(reason.into()));
        }
        if context.buffers.scratch.size_bytes() > limit {
            return Err(ChunkError::Overflow);
        }
    }
    for (index, output_config) in plan.config.outputs.iter().enumerate() {
        let (mut otlp_batch, record_digest) = (None, &OnceCell::new());
        for pending in pending_events.iter_mut() {
            if !output_config.accepts_event(EventView { batch, scratch: &context.buffers.scratch, pending }) {
                continue;
            }
            if let Err(reason) =
                if output_config.needs_whole_value() { context.complete_value(pending) } else { Ok(()) }
            {
                return Ok(Err(reason));
            }
            // The schema registry is queried only when the first event needs a writer.
            let writers = match &mut writers[index] {
                Some(writers) => writers,
                empty => empty.insert(get_avro_writers(context, output_config, record_index)?),
            };
            let Buffers { scratch, text, requests, .. } = &mut *context.buffers;
            let mut event_encoder = EventEncoder {
                plan,
                output_config,
                writers,
                text,
                record_digest,
                events: &mut context.output.events[index],
            };
            let view = EventView { batch, scratch, pending };
            let encoded = match output_config.encoder {
                Encoder::OtlpProto => event_encoder.add_to_otlp_batch(view, requests, &mut otlp_batch),
                _ => event_encoder.push_event(view),
            };
            if encoded.is_err() {
                return Ok(encoded);
            }
            if get_encoded_bytes(context).max(context.buffers.scratch.size_bytes()) > limit {
                return Err(ChunkError::Overflow);
            }
        }
        if let (Some(otlp_batch), Some(writers)) = (otlp_batch, &writers[index]) {
            let Buffers { scratch, text, requests, .. } = &mut *context.buffers;
            let mut event_encoder = EventEncoder {
                plan,
                output_config,
                writers,
                text,
                record_digest,
                events: &mut context.output.events[index],
            };
            if let Err(reason) =
                event_encoder.flush_otlp_batch(EventView { batch, scratch, pending: &otlp_batch.first }, requests)
            {
                return Ok(Err(reason));
            }
        }
        if let Err(reason) = record_outcome(context, record_index, index) {
            return Ok(Err(reason));
        }
    }
    Ok(Ok(()))
}

/// Sets the outcome of a record if it has events for `sink`. In a replay, superseded events are removed first.
#[inline]
fn record_outcome(context: &mut ChunkContext, record_index: u32, sink: usize) -> Result<(), String> {
    let events = &mut context.output.events[sink];
    let has_events = |events: &Events| events.records.last() == Some(&record_index);
    if !has_events(events) {
        return Ok(());
    }
    if let Some(supersession) = &context.plan.config.supersession {
        supersession.remove_superseded(
            &context.plan.config.outputs[sink],
            context.batch,
            record_index as usize,
            events,
        )?;
    }
    if has_events(events) {
        context.output.set_outcome(record_index, RecordOutcome::Emitted);
    } else if context.output.get_outcome(record_index as usize) != RecordOutcome::Emitted {
        context.output.set_outcome(record_index, RecordOutcome::Filtered(Stage::Sink(sink as u16)));
    }
    Ok(())
}

fn get_avro_writers(
    context: &ChunkContext,
    output_config: &OutputConfig,
    record_index: u32,
) -> Result<AvroWriters, ChunkError> {
    let [key, value] = output_config
        .get_avro_encoders()
        .map(|encoder| encoder.map(|avro| avro.create_writer(context.plan.is_dry_run)).transpose());
    let to_chunk_error = |stall| ChunkError::Stall(stall, record_index as usize);
    Ok([key.map_err(to_chunk_error)?, value.map_err(to_chunk_error)?])
}

#[inline]
fn get_encoded_bytes(context: &ChunkContext) -> usize {
    context.output.events.iter().map(Events::size_bytes).sum()
}
