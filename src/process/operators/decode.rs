//! The decode stage: converts value and key bytes to the JSON that paths and modules read.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use super::Operator;
use crate::guest::{CallError, Data, Encoded, Header, Instance};
use crate::json::{self, PathExtractor, Span, SyntaxError, SyntaxErrorKind};
use crate::process::chunk_context::{Buffers, ChunkContext, ChunkError};
use crate::process::condition::TombstonePolicy;
use crate::process::debezium;
use crate::process::decoder::{Decoder, extract_header_attributes};
use crate::process::edits::format_json_error;
use crate::process::event_view::EventView;
use crate::process::pending_event::{BytesRef, PendingEvent};
use crate::schema::{DecodeMetadata, RecordPart, SchemaIndex, TranscodeError};
use crate::telemetry;

pub struct DecodeOperator;

impl Operator for DecodeOperator {
    fn process_chunk(&self, context: &mut ChunkContext) -> Result<(), ChunkError> {
        let plan = context.plan;
        let decoders = plan.config.decoders.get_for_topic(&context.batch.topic);
        context.buffers.scratch.values.start_chunk();
        context.buffers.scratch.keys.start_chunk();
        if let Some(decoder) = decoders.get_key_decoder() {
            decode_each(context, |context, pending| decode_key(context, decoder, pending))?;
            context.drop_poison_events();
        }
        match &decoders.value {
            Decoder::Module(_) => context.call_module(|_| TombstonePolicy::Pass, call_decoder),
            Decoder::Telemetry(encoding) => decode_telemetry(context, *encoding),
            decoder => decode_each(context, |context, pending| {
                decode_bytes(context, decoder, RecordPart::Value, &plan.extractor, pending)
            }),
        }?;
        if decoders.unwraps_debezium {
            context.drop_poison_events();
            debezium::unwrap_chunk(context)?;
        }
        Ok(())
    }
}

#[inline]
fn decode_each(
    context: &mut ChunkContext,
    decode: impl Fn(&mut ChunkContext, &mut PendingEvent) -> Result<(), TranscodeError>,
) -> Result<(), ChunkError> {
    let (mut pending_events, mut first_stall) = (std::mem::take(&mut context.buffers.pending_events), None);
    for pending in &mut pending_events {
        match decode(context, pending) {
            Ok(()) if context.buffers.scratch.size_bytes() > context.limit => return Err(ChunkError::Overflow),
            Ok(()) => {}
            Err(TranscodeError::Poison(reason)) => context.mark_poison(pending.record_index, reason),
            // Continue with the next record, so that all missing schemas are fetched concurrently.
            Err(TranscodeError::Stall(stall)) => {
                _ = first_stall.get_or_insert(ChunkError::Stall(stall, pending.record_index as usize))
            }
        }
    }
    context.buffers.pending_events = pending_events;
    first_stall.map_or(Ok(()), Err)
}

/// For a value that has passed through a repartition topic as the source had it.
pub fn decode_value_again(context: &mut ChunkContext, pending: &mut PendingEvent) -> Result<(), TranscodeError> {
    let plan = context.plan;
    let decoder = &plan.config.decoders.get_for_topic(&context.batch.topic).value;
    decode_bytes(context, decoder, RecordPart::Value, &plan.extractor, pending)
}

fn decode_key(context: &mut ChunkContext, decoder: &Decoder, pending: &mut PendingEvent) -> Result<(), TranscodeError> {
    let mut key_event = PendingEvent { raw: pending.key, ..*pending };
    let plan = context.plan;
    decode_bytes(context, decoder, RecordPart::Key, &plan.key_extractor, &mut key_event)?;
    (pending.key_json, pending.key_schema) = (pending.key.map(|_| key_event.json), key_event.value_schema);
    Ok(())
}

/// Decodes `pending.raw` and sets the result as the JSON view of `pending`.
#[inline]
fn decode_bytes(
    context: &mut ChunkContext,
    decoder: &Decoder,
    side: RecordPart,
    extractor: &PathExtractor,
    pending: &mut PendingEvent,
) -> Result<(), TranscodeError> {
    // The JSON view of a tombstone is already `null`.
    let Some(BytesRef::Input(span)) = pending.raw else { return Ok(()) };
    let (bytes, limit, side_name) =
        (&context.batch.messages.bytes()[span.range()], context.plan.config.max_output_bytes, side.as_str());
    if bytes.len() > limit {
        return Err(format!("the {side_name} size of {} bytes exceeds half of `runtime.buffer`", bytes.len()).into());
    }
    let Buffers { scratch, text, .. } = &mut *context.buffers;
    match decoder {
        Decoder::Schema(format) if !context.output.is_predecoded => {
            let mut headers = context.batch.messages.get(pending.record_index as usize).headers();
            let header = headers.rfind(|header| header.0 == side.get_schema_header()).and_then(|header| header.1);
            let transcoder = if side == RecordPart::Key { &mut scratch.keys } else { &mut scratch.values };
            text.clear();
            let DecodeMetadata { schema, partial } =
                transcoder.to_json(format, header, bytes, text, limit).map_err(|error| match error {
                    TranscodeError::Poison(reason) => {
                        TranscodeError::Poison(format!("the {side_name} cannot be decoded: {reason}"))
                    }
                    stall => stall,
                })?;
            scratch
                .set_json_view(pending, extractor, text, None)
                .map_err(|error| format!("the {side_name} is not JSON: {error}"))?;
            (pending.raw_is_json, pending.partial, pending.value_schema) = (false, partial, schema);
            return Ok(());
        }
        Decoder::Json | Decoder::Auto | Decoder::Schema(_) => {
            pending.value_schema = matches!(decoder, Decoder::Schema(_)).then_some(SchemaIndex::UNKNOWN);
            let text = json::strip_bom(bytes);
            let location = BytesRef::Input(Span::new(span.range().end - text.len(), span.range().end));
            match scratch.set_json_view(pending, extractor, text, Some(location)) {
                Ok(()) => return Ok(()),
                Err(_) if matches!(decoder, Decoder::Auto) => {}
                Err(_) if bytes.is_empty() && side == RecordPart::Value => {
                    return Err("the value is empty, which is neither JSON nor a tombstone".to_owned().into());
                }
                Err(error) => {
                    let hint = identify_format(text, &error).map(|hint| format!("; {hint}")).unwrap_or_default();
                    return Err(format!("the {side_name} is not JSON: {error}{hint}").into());
                }
            }
        }
        Decoder::Text(charset) => {
            // The label "utf-16" covers both byte orders, and the byte order mark selects one.
            let is_utf16 = |charset: &Encoding| charset == UTF_16LE || charset == UTF_16BE;
            let bom_charset =
                Encoding::for_bom(bytes).map(|bom| bom.0).filter(|detected| is_utf16(detected) && is_utf16(charset));
            let (text, is_malformed) = bom_charset.unwrap_or(charset).decode_with_bom_removal(bytes);
            if is_malformed {
                return Err(format!("the {side_name} is not valid {}", charset.name()).into());
            }
            scratch.set_string_view(pending, extractor, |out| json::write_string(out, text.as_bytes()));
            return Ok(());
        }
        Decoder::Raw | Decoder::Telemetry(_) | Decoder::Module(_) => {}
    }
    if context.plan.needs_value_json || side == RecordPart::Key {
        scratch.set_string_view(pending, extractor, |out| json::write_base64(out, bytes));
    }
    pending.raw_is_binary = true;
    Ok(())
}

fn decode_telemetry(context: &mut ChunkContext, encoding: telemetry::Encoding) -> Result<(), ChunkError> {
    let (inputs, mut text) =
        (context.take_module_inputs(|_| TombstonePolicy::Pass), std::mem::take(&mut context.buffers.text));
    for parent in &inputs {
        let (message, mut push_error) = (context.batch.messages.get(parent.record_index as usize), None);
        let attributes = extract_header_attributes(&context.plan.config.decoders.extract_headers, message.headers());
        let decoded = telemetry::decode_events(
            encoding,
            message.value().unwrap_or_default(),
            &attributes,
            &mut text,
            &mut |event| {
                push_error = push_decoded_values(context, parent, [event]).err();
                push_error.is_none() && !context.is_over_limit()
            },
        );
        if let Some(reason) = decoded.err().or(push_error) {
            context.mark_poison(parent.record_index, reason);
        }
    }
    context.buffers.text = text;
    context.finish_module_stage(inputs, Ok(Vec::new()))
}

fn call_decoder(context: &mut ChunkContext, instance: &mut Instance, inputs: &[PendingEvent]) -> Result<(), CallError> {
    let (batch, scratch) = (context.batch, &context.buffers.scratch);
    let records: Vec<_> =
        inputs.iter().map(|pending| build_decoder_input(EventView { batch, scratch, pending })).collect();
    let results = instance.call_decoder(&batch.topic, &records)?;
    for (parent, result) in inputs.iter().zip(results) {
        if let Err(reason) = result.and_then(|values| push_decoded_values(context, parent, values)) {
            context.record_module_failure(parent, reason, false);
        }
    }
    Ok(())
}

fn push_decoded_values(
    context: &mut ChunkContext,
    parent: &PendingEvent,
    values: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> Result<(), String> {
    for value in values {
        if context.is_over_limit() {
            break;
        }
        let mut pending = *parent;
        context
            .buffers
            .scratch
            .set_json(&mut pending, &context.plan.extractor, value.as_ref())
            .map_err(format_json_error)?;
        context.buffers.next_events.push(pending);
    }
    Ok(())
}

/// Names the likely format of `bytes`, which are not JSON.
#[cold]
fn identify_format(bytes: &[u8], error: &SyntaxError) -> Option<&'static str> {
    let is_truncated = error.kind == SyntaxErrorKind::UnexpectedEnd;
    Some(match bytes.trim_ascii() {
        [0x1F, 0x8B, ..] => "it is gzip-compressed: decompress it first, or use a decoder module",
        [0x28, 0xB5, 0x2F, 0xFD, ..] => "it is zstd-compressed: decompress it first, or use a decoder module",
        [0, 0, _, _, _, ..] => "it has Confluent's schema framing: set `decoder` to \"avro-confluent\" or similar",
        [b'[', ..] if is_truncated => {
            "it starts a JSON array that does not end: a file needs one value per line, which `jq -c '.[]'` writes"
        }
        b"{" => "a file needs one value per line, which `jq -c .` writes",
        _ => return None,
    })
}

fn build_decoder_input(view: EventView) -> Encoded {
    let to_data = |bytes: &[u8]| {
        String::from_utf8(bytes.to_vec()).map_or_else(|error| Data::Bytes(error.into_bytes()), Data::Text)
    };
    let headers = view.iter_pairs(view.pending.headers);
    Encoded {
        headers: headers
            .map(|(name, value)| Header { name: String::from_utf8_lossy(name).into(), value: value.map(to_data) })
            .collect(),
        value: view.pending.raw.map(|raw| view.get_bytes(raw).to_vec()).unwrap_or_default(),
    }
}
