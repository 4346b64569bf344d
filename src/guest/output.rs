//! The result of a call, in the same form for every interface.

use super::bindings::exports::wasmweir::guest::{filter, mapper};
use super::{Edit, Failure};
use crate::json::Span;

#[derive(Debug, Default)]
pub struct MapperOutput {
    /// The buffer that the payloads are spans of.
    pub bytes: Vec<u8>,
    pub events: Vec<Event>,
    pub failures: Vec<Failure>,
    /// From a processor, each with the index of its record, in order.
    pub state_changes: Vec<(u32, StateChange)>,
}

#[derive(Clone, Copy, Debug)]
pub enum StateChange {
    /// JSON that has not been validated.
    Value(Span),
    Timer(Option<i64>),
}

#[derive(Debug)]
pub struct Event {
    /// The index of its record in the call.
    pub index: u32,
    pub value: Payload,
    pub edits: Vec<Edit>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Payload {
    Unchanged,
    /// It has not been validated.
    Json(Span),
    Bytes(Span),
    Tombstone,
}

impl From<filter::Verdicts> for MapperOutput {
    fn from(filter::Verdicts { keep, failures }: filter::Verdicts) -> MapperOutput {
        let events = keep.into_iter().map(|index| Event { index, value: Payload::Unchanged, edits: Vec::new() });
        MapperOutput { events: events.collect(), failures, ..MapperOutput::default() }
    }
}

impl From<mapper::Output> for MapperOutput {
    fn from(mapper::Output { events, failures }: mapper::Output) -> MapperOutput {
        let mut bytes = Vec::new();
        let mut append_payload = |payload: &[u8]| Span::from_written(&mut bytes, |out| out.extend_from_slice(payload));
        let events = events.into_iter().map(|mapper::Event { index, value, edits }| {
            let value = match value {
                mapper::Payload::Unchanged => Payload::Unchanged,
                mapper::Payload::Json(text) => Payload::Json(append_payload(text.as_bytes())),
                mapper::Payload::Bytes(payload) => Payload::Bytes(append_payload(&payload)),
                mapper::Payload::Tombstone => Payload::Tombstone,
            };
            Event { index, value, edits }
        });
        MapperOutput { events: events.collect(), bytes, failures, state_changes: Vec::new() }
    }
}
