//! An event during processing. It consists of spans of the batch and, for rewritten data, of a scratch buffer, so
//! creating and dropping one allocates nothing.

use std::ops::Range;

use crate::json::{self, FieldMask, PathExtractor, Span, SyntaxError};
use crate::record::Batch;
use crate::schema::{PartialValue, SchemaIndex, Transcoder};

/// A byte range in the input batch or in the scratch buffer.
#[derive(Clone, Copy, PartialEq)]
pub enum BytesRef {
    Input(Span),
    Scratch(Span),
}

impl BytesRef {
    #[inline]
    fn from_input(span: Span) -> Option<BytesRef> {
        (!span.is_none()).then_some(BytesRef::Input(span))
    }
}

/// The name and value of a header or tag.
pub type NameValuePair = (BytesRef, Option<BytesRef>);

#[derive(Clone, Copy)]
pub struct PendingEvent {
    /// The index of the source record in the batch.
    pub record_index: u32,
    /// During a step, the index among the step's inputs. In the output stage, among the events of the source record.
    pub ordinal: u32,
    pub key: Option<BytesRef>,
    /// The key that paths and modules read, if it is not the text of `key`.
    pub key_json: Option<BytesRef>,
    pub timestamp: Option<i64>,
    /// The value bytes from the source, or from the last module that replaced them. `None` for a tombstone.
    pub raw: Option<BytesRef>,
    /// The JSON view: the value that paths and modules read.
    pub json: BytesRef,
    /// Whether `raw` is JSON too.
    pub raw_is_json: bool,
    /// Whether `json` is the base64 of `raw`.
    pub raw_is_binary: bool,
    /// Set while `json` has only the paths that the plan reads.
    pub partial: Option<PartialValue>,
    /// The schemas that the value and the key were decoded with. Field edits keep them.
    pub value_schema: Option<SchemaIndex>,
    pub key_schema: Option<SchemaIndex>,
    /// A tombstone that passed a condition on `value.*` only because it has no value to test.
    pub is_delete_only: bool,
    /// A change event had unavailable columns, so a missing column must not become `null`.
    pub is_partial_row: bool,
    /// A step may have moved fields to paths that `value_schema` does not describe.
    pub has_moved_fields: bool,
    /// The unset top-level fields of a Protobuf message have been added as `null`.
    pub has_explicit_nulls: bool,
    /// A tombstone whose key has a column that a step replaces in rows, so that it identifies none of them.
    pub has_stale_key: bool,
    /// It comes from a timer or a closed window, so its time is behind that of the records around it.
    pub is_timer_event: bool,
    /// The index in [`Scratch::path_spans`] of the first span of the plan's paths within `json`.
    pub first_span_index: u32,
    pub headers: Span,
    pub tags: Span,
    pub id: Option<BytesRef>,
    pub name: Option<BytesRef>,
}

impl PendingEvent {
    /// Whether both come from one record or one timer, and are therefore numbered together. The events of a timer that has
    /// fired before a record have that record's index.
    #[inline]
    pub fn has_same_origin(&self, other: &PendingEvent) -> bool {
        (self.record_index, self.id) == (other.record_index, other.id)
    }
}

pub struct Scratch {
    pub values: Transcoder,
    pub keys: Transcoder,
    bytes: Vec<u8>,
    pub path_spans: Vec<Span>,
    pairs: Vec<NameValuePair>,
}

impl Scratch {
    /// `value_mask` selects the parts of a value that are decoded until a sink needs the whole value.
    pub fn new(value_mask: FieldMask) -> Scratch {
        let (values, keys) = (Transcoder::new(value_mask), Transcoder::new(FieldMask::All));
        Scratch { values, keys, bytes: Vec::new(), path_spans: Vec::new(), pairs: Vec::new() }
    }

    /// Clears the buffers, and fills `pending_events` with one undecoded event per record in `range`.
    pub fn reset(
        &mut self,
        batch: &Batch,
        range: Range<usize>,
        extractor: &PathExtractor,
        pending_events: &mut Vec<PendingEvent>,
    ) {
        self.bytes.clear();
        self.path_spans.clear();
        self.pairs.clear();
        pending_events.clear();
        let null = self.store_bytes(b"null");
        self.push_root_span(extractor, 4);
        pending_events.extend(range.map(|record| {
            let message = batch.messages.get(record);
            let start = self.pairs.len();
            self.pairs.extend(
                message
                    .header_spans()
                    .iter()
                    .map(|&(name, value)| (BytesRef::Input(name), BytesRef::from_input(value))),
            );
            PendingEvent {
                record_index: record as u32,
                ordinal: 0,
                key: BytesRef::from_input(message.key_span()),
                key_json: None,
                timestamp: message.timestamp(),
                raw: BytesRef::from_input(message.value_span()),
                json: null,
                raw_is_json: false,
                raw_is_binary: false,
                partial: None,
                value_schema: None,
                key_schema: None,
                is_delete_only: false,
                is_partial_row: false,
                has_moved_fields: false,
                has_explicit_nulls: false,
                has_stale_key: false,
                is_timer_event: false,
                first_span_index: 0,
                headers: Span::new(start, self.pairs.len()),
                tags: Span::new(0, 0),
                id: None,
                name: None,
            }
        }));
    }

    #[inline]
    pub fn get_bytes<'a>(&'a self, batch: &'a Batch, bytes_ref: BytesRef) -> &'a [u8] {
        match bytes_ref {
            BytesRef::Input(span) => &batch.messages.bytes()[span.range()],
            BytesRef::Scratch(span) => &self.bytes[span.range()],
        }
    }

    #[inline]
    pub fn get_pairs(&self, span: Span) -> &[NameValuePair] {
        &self.pairs[span.range()]
    }

    #[inline]
    pub fn store_bytes(&mut self, bytes: &[u8]) -> BytesRef {
        BytesRef::Scratch(Span::from_written(&mut self.bytes, |out| out.extend_from_slice(bytes)))
    }

    /// Scans `json` and sets it as the JSON view of `pending`. It is copied unless `location` says where it is stored.
    #[inline]
    pub fn set_json_view(
        &mut self,
        pending: &mut PendingEvent,
        extractor: &PathExtractor,
        json: &[u8],
        location: Option<BytesRef>,
    ) -> Result<(), SyntaxError> {
        let start = self.path_spans.len();
        self.path_spans.resize(start + extractor.node_count(), Span::NONE);
        if let Some(repaired) =
            extractor.extract_spans(json, &mut self.path_spans[start..])?.replace_lone_surrogates(json)
        {
            return self.set_json_view(pending, extractor, &repaired, None);
        }
        (pending.json, pending.first_span_index, pending.raw_is_json) =
            (location.unwrap_or_else(|| self.store_bytes(json)), start as u32, true);
        (pending.raw_is_binary, pending.partial) = (false, None);
        Ok(())
    }

    /// Sets the JSON string that `write` produces as the JSON view of `pending`.
    pub fn set_string_view(
        &mut self,
        pending: &mut PendingEvent,
        extractor: &PathExtractor,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        let span = Span::from_written(&mut self.bytes, write);
        (pending.json, pending.first_span_index, pending.raw_is_json) =
            (BytesRef::Scratch(span), self.push_root_span(extractor, span.range().len()), false);
    }

    /// Replaces the value with bytes from a module.
    pub fn set_bytes(&mut self, pending: &mut PendingEvent, extractor: &PathExtractor, bytes: &[u8]) {
        (pending.raw, pending.raw_is_binary, pending.partial) = (Some(self.store_bytes(bytes)), true, None);
        self.set_string_view(pending, extractor, |out| json::write_base64(out, bytes));
    }

    /// With `keys_are_json`, paths can address the members of a `key` that is a JSON object.
    #[inline]
    pub fn set_key(&mut self, pending: &mut PendingEvent, key: Option<&[u8]>, keys_are_json: bool) {
        let is_object = |key: &[u8]| {
            key.starts_with(b"{")
                && json::validate_json(key).is_ok_and(|scanned| scanned.replace_lone_surrogates(key).is_none())
        };
        (pending.key, pending.key_schema, pending.has_stale_key) = (key.map(|key| self.store_bytes(key)), None, false);
        pending.key_json = pending.key.filter(|_| keys_are_json && key.is_some_and(is_object));
    }

    /// Replaces the value with JSON from a module.
    #[inline]
    pub fn set_json(
        &mut self,
        pending: &mut PendingEvent,
        extractor: &PathExtractor,
        json: &[u8],
    ) -> Result<(), SyntaxError> {
        self.set_json_view(pending, extractor, json, None)?;
        pending.raw = Some(pending.json);
        Ok(())
    }

    pub fn set_tombstone(&self, pending: &mut PendingEvent) {
        (pending.raw, pending.json, pending.first_span_index) = (None, BytesRef::Scratch(Span::new(0, 4)), 0);
        pending.partial = None;
    }

    fn push_root_span(&mut self, extractor: &PathExtractor, length: usize) -> u32 {
        let start = self.path_spans.len();
        self.path_spans.resize(start + extractor.node_count(), Span::NONE);
        self.path_spans[start] = Span::new(0, length);
        start as u32
    }

    /// Returns `list` without the pairs called `name`, and with a new pair appended if `value` is `Some`.
    /// Other events may refer to the pairs before index `shared_below`, so those are never modified in place.
    pub fn replace_pair(
        &mut self,
        batch: &Batch,
        list: Span,
        shared_below: usize,
        name: &[u8],
        value: Option<Option<&[u8]>>,
    ) -> Span {
        let is_in_place = list.range().start >= shared_below && list.range().end == self.pairs.len();
        let start = if is_in_place { list.range().start } else { self.pairs.len() };
        if !is_in_place {
            self.pairs.extend_from_within(list.range());
        }
        let mut pairs = std::mem::take(&mut self.pairs);
        pairs.extract_if(start.., |pair| self.get_bytes(batch, pair.0) == name).for_each(drop);
        pairs.extend(value.map(|value| (self.store_bytes(name), value.map(|value| self.store_bytes(value)))));
        self.pairs = pairs;
        Span::new(start, self.pairs.len())
    }

    pub fn pair_count(&self) -> usize {
        self.pairs.len()
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.path_spans[..]) + size_of_val(&self.pairs[..])
    }
}
