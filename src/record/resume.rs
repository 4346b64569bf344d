//! Records that enter a plan at a stateful step: those of a repartition topic, window results and timers.
//!
//! Such a record has the event's key, value and headers. A last header has the rest, so a dead letter keeps it too.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::restoring_decoder::wrap_decoder;
use super::{Batch, EncodedBatch, Message, Messages, RecordPosition};
use crate::json::Span;

/// Its value is a [`Resume`] in postcard's encoding. Another format will have another name.
const HEADER: &[u8] = b"wasmweir.resume.1";

/// Where the records of a batch enter the plan.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The step's name. It is empty for a record of a repartition topic that has no valid header.
    pub step: Arc<str>,
    pub kind: EntryKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum EntryKind {
    /// An event from the upstream partition `channel`.
    Event {
        channel: u32,
    },
    /// Its value is the progress of the upstream partition `channel`.
    Marker {
        channel: u32,
    },
    /// It enters after its step.
    WindowResult,
    Timer,
    /// The placeholder record of a tick that fires no timer.
    #[default]
    Tick,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub enum ValueEncoding {
    #[default]
    Json,
    Binary,
    /// As in the source, so that its decoder applies.
    Source,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Resume<'a> {
    pub step: &'a str,
    pub kind: EntryKind,
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub encoding: ValueEncoding,
    pub flags: u8,
    pub key_json: Option<&'a [u8]>,
    pub id: Option<&'a [u8]>,
    pub name: Option<&'a [u8]>,
    pub tags: Vec<(&'a [u8], Option<&'a [u8]>)>,
}

impl<'a> Resume<'a> {
    /// Adds the header to the last of `messages`.
    pub fn push_header(&self, messages: &mut Messages) {
        let name = Span::from_written(messages.buffer_mut(), |out| out.extend_from_slice(HEADER));
        let value = Span::from_written(messages.buffer_mut(), |out| crate::state::encode_value(self, out));
        messages.push_header_spans(name, value);
    }

    pub fn parse_header(message: Message<'a>) -> Option<Resume<'a>> {
        postcard::from_bytes(message.headers().next_back().filter(|header| header.0 == HEADER)?.1?).ok()
    }
}

impl Batch {
    /// Whether the pipeline has generated the records, so that they are no part of its input.
    pub fn is_generated(&self) -> bool {
        self.entry.as_ref().is_some_and(|entry| !matches!(entry.kind, EntryKind::Event { .. }))
    }
}

/// Makes the records of a repartition topic decode to batches with their original coordinates.
pub fn restore_encoded(batch: EncodedBatch) -> EncodedBatch {
    wrap_decoder(batch, restore_records)
}

fn restore_records(input: &Batch) -> Vec<Batch> {
    let mut batches = Vec::<Batch>::new();
    for (index, position) in input.positions.iter().enumerate() {
        let message = input.messages.get(index);
        let resume = Resume::parse_header(message).unwrap_or_else(|| Resume {
            kind: EntryKind::Event { channel: 0 },
            topic: &input.topic,
            partition: input.partition,
            offset: position.offset,
            ..Resume::default()
        });
        let is_continuation = |last: &Batch| {
            (last.partition, &*last.topic) == (resume.partition, resume.topic)
                && last.entry.as_ref().is_some_and(|entry| (entry.kind, &*entry.step) == (resume.kind, resume.step))
        };
        if !batches.last().is_some_and(is_continuation) {
            let entry = Some(Entry { step: resume.step.into(), kind: resume.kind });
            batches.push(Batch { entry, ..Batch::new(input.epoch, resume.topic.into(), resume.partition) });
        }
        let batch = batches.last_mut().expect("`batches` is not empty");
        let position = RecordPosition { offset: resume.offset, source_offset: position.source_offset };
        batch.push(position, message.key(), message.value(), resume.timestamp);
        message.headers().for_each(|(name, value)| batch.messages.push_header(name, value));
    }
    batches
}
