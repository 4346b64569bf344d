//! Dead letters: the original bytes of a poison record, with its origin and the reason for the failure.

use super::restoring_decoder::wrap_decoder;
use super::{Batch, EncodedBatch, Events, Poison, RecordPosition, stored};
use crate::json::Span;

const TOPIC: &str = "wasmweir.dlq.topic";
const PARTITION: &str = "wasmweir.dlq.partition";
const OFFSET: &str = "wasmweir.dlq.offset";
const TIMESTAMP: &str = "wasmweir.dlq.timestamp";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeadLetterFormat {
    /// The record itself, with `wasmweir.dlq.*` headers after its own.
    Headers,
    /// A line in the `records` format.
    Line,
}

pub fn write_record(
    dead_letters: &mut Events,
    format: DeadLetterFormat,
    batch: &Batch,
    poison: &Poison,
    now: jiff::Timestamp,
) {
    let Poison { record, stage, reason, module, .. } = poison.clone();
    let (original, messages) = (batch.messages.get(record), &mut dead_letters.messages);
    dead_letters.records.push(record as u32);
    if format == DeadLetterFormat::Line {
        let failure = stored::Failure { time: format!("{now:.3}"), stage, reason, module };
        let line =
            Span::from_written(messages.buffer_mut(), |out| stored::write_record(out, batch, record, Some(failure)));
        return messages.push_written(None, line, None);
    }
    // Use `now`: with the record's own timestamp, retention could delete the dead letter immediately.
    messages.push(original.key(), original.value(), Some(now.as_millisecond()));
    original.headers().for_each(|(name, value)| messages.push_header(name, value));
    let details = [
        (TOPIC, batch.topic.to_string()),
        (PARTITION, batch.partition.to_string()),
        (OFFSET, batch.positions[record].offset.to_string()),
        (TIMESTAMP, original.timestamp().unwrap_or(-1).to_string()),
        ("wasmweir.dlq.time", format!("{now:.3}")),
        ("wasmweir.dlq.stage", stage),
        ("wasmweir.dlq.reason", reason),
    ];
    for (name, value) in details.into_iter().chain(module.map(|digest| ("wasmweir.dlq.module", digest))) {
        messages.push_header(name.as_bytes(), Some(value.as_bytes()));
    }
}

/// Makes `dead_letters` decode to their original records.
pub fn restore_encoded(dead_letters: EncodedBatch) -> EncodedBatch {
    wrap_decoder(dead_letters, restore_records)
}

/// Restores the original records of `dead_letters`. A record without `wasmweir.dlq.*` headers is returned unchanged.
fn restore_records(dead_letters: &Batch) -> Vec<Batch> {
    let mut batches = Vec::new();
    for (index, position) in dead_letters.positions.iter().enumerate() {
        let dead_letter = dead_letters.messages.get(index);
        let parse_origin = || {
            // Use the last occurrence, because a record may have been dead-lettered more than once.
            let original_header_count = dead_letter.headers().rposition(|(name, _)| name == TOPIC.as_bytes())?;
            let get_header = |header_name: &str| {
                str::from_utf8(
                    dead_letter
                        .headers()
                        .skip(original_header_count)
                        .find(|(name, _)| *name == header_name.as_bytes())?
                        .1?,
                )
                .ok()
            };
            let (offset, timestamp) = (get_header(OFFSET)?.parse().ok()?, get_header(TIMESTAMP)?.parse().ok());
            Some((get_header(TOPIC)?, get_header(PARTITION)?.parse().ok()?, offset, timestamp, original_header_count))
        };
        let (topic, partition, offset, timestamp, original_header_count) = parse_origin().unwrap_or((
            &dead_letters.topic,
            dead_letters.partition,
            position.offset,
            dead_letter.timestamp(),
            usize::MAX,
        ));
        let batch = Batch::get_last_or_push(&mut batches, dead_letters.epoch, topic, partition);
        batch.push(
            RecordPosition { offset, source_offset: position.source_offset },
            dead_letter.key(),
            dead_letter.value(),
            timestamp,
        );
        dead_letter
            .headers()
            .take(original_header_count)
            .for_each(|(name, value)| batch.messages.push_header(name, value));
    }
    batches
}
