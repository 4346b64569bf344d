//! Applies an event returned by a mapper to its input.

use std::collections::HashMap;
use std::sync::Arc;

use super::chunk_context::ChunkContext;
use super::event_view::EventView;
use super::pending_event::PendingEvent;
use crate::guest::{Data, Edit, Event, Payload};
use crate::json::{self, Editor, Segment, SyntaxError};
use crate::record::{Field, Scope};

const MAX_HEADER_AND_TAG_EDITS: usize = 1000;
/// The total over all field edits of one event. Each segment may create an object.
const MAX_PATH_SEGMENTS: usize = 200_000;
const MAX_PATH_BYTES: usize = 4096;
const MAX_CACHED_PATHS: usize = 1024;

/// Parsed paths by their text. A mapper usually edits the same few paths in every event.
#[derive(Default)]
pub struct PathCache(HashMap<String, Arc<[Segment]>>);

impl PathCache {
    fn get_or_parse(&mut self, text: &str) -> Result<Arc<[Segment]>, String> {
        if let Some(path) = self.0.get(text) {
            return Ok(path.clone());
        }
        if text.len() > MAX_PATH_BYTES {
            return Err(format!("an edit path exceeds {MAX_PATH_BYTES} bytes"));
        }
        let Field::Value(path, _) =
            Field::parse(text, Scope::Record).map_err(|error| format!("invalid edit path: {error}"))?
        else {
            return Err(format!("cannot edit `{}`: a field path must start with `value`", text.escape_debug()));
        };
        if self.0.len() == MAX_CACHED_PATHS {
            self.0.clear();
        }
        Ok(self.0.entry(text.to_owned()).or_insert(path.into()).clone())
    }
}

pub fn format_json_error(error: SyntaxError) -> String {
    format!("the module output is not one JSON value: {error}")
}

/// The payload of `event` is a span of `bytes`.
#[inline]
pub fn apply_event(
    context: &mut ChunkContext,
    parent: &PendingEvent,
    event: &Event,
    bytes: &[u8],
) -> Result<PendingEvent, String> {
    let (mut pending, scratch, extractor) = (*parent, &mut context.buffers.scratch, &context.plan.extractor);
    match event.value {
        Payload::Unchanged => {}
        Payload::Json(span) => {
            scratch.set_json(&mut pending, extractor, &bytes[span.range()]).map_err(format_json_error)?
        }
        Payload::Bytes(span) => scratch.set_bytes(&mut pending, extractor, &bytes[span.range()]),
        Payload::Tombstone => scratch.set_tombstone(&mut pending),
    }
    if !matches!(event.value, Payload::Unchanged) {
        pending.value_schema = None;
    }
    if !event.edits.is_empty() {
        edit_fields(context, &mut pending, &event.edits)?;
        edit_envelope(context, &mut pending, &event.edits)?;
    }
    Ok(pending)
}

fn edit_fields(context: &mut ChunkContext, pending: &mut PendingEvent, edits: &[Edit]) -> Result<(), String> {
    if !edits.iter().any(|edit| matches!(edit, Edit::SetField(_) | Edit::RemoveField(_))) {
        return Ok(());
    }
    context.complete_value(pending)?;
    let buffers = &mut *context.buffers;
    let is_opaque = EventView { batch: context.batch, scratch: &buffers.scratch, pending }.is_opaque();
    let mut changes = Vec::new();
    for edit in edits {
        match edit {
            Edit::SetField(field) => changes.push((buffers.paths.get_or_parse(&field.path)?, Some(field))),
            // A tombstone or an opaque value has no fields, so a removal must leave it unchanged.
            Edit::RemoveField(path) => match buffers.paths.get_or_parse(path)? {
                path if changes.is_empty() && (pending.raw.is_none() || is_opaque && !path.is_empty()) => {}
                path => changes.push((path, None)),
            },
            _ => {}
        }
    }
    if changes.is_empty() {
        return Ok(());
    }
    if changes.iter().map(|(path, _)| path.len()).sum::<usize>() > MAX_PATH_SEGMENTS {
        return Err(format!("the edit paths of one event exceed {MAX_PATH_SEGMENTS} segments in total"));
    }
    let mut editor = Editor::new(EventView { batch: context.batch, scratch: &buffers.scratch, pending }.get_value());
    for (path, field) in &changes {
        let Some(field) = field else {
            editor.remove_path(path);
            continue;
        };
        let format_set_error =
            |reason: &dyn std::fmt::Display| format!("cannot set `{}`: {reason}", field.path.escape_debug());
        if pending.raw.is_none() {
            return Err(format_set_error(&"the record is a tombstone"));
        }
        json::validate_json(field.json.as_bytes()).map_err(|error| format_set_error(&format_json_error(error)))?;
        editor.set_path(path, field.json.as_bytes()).map_err(|error| format_set_error(&error))?;
    }
    buffers.text.clear();
    editor.write_json(&mut buffers.text);
    buffers
        .scratch
        .set_json(pending, &context.plan.extractor, &buffers.text)
        .map_err(|error| format!("the edited value is not valid JSON: {error}"))
}

fn edit_envelope(context: &mut ChunkContext, pending: &mut PendingEvent, edits: &[Edit]) -> Result<(), String> {
    let (batch, scratch) = (context.batch, &mut context.buffers.scratch);
    let is_header_or_tag_edit =
        |edit: &&Edit| matches!(edit, Edit::SetHeader(_) | Edit::RemoveHeader(_) | Edit::SetTag(_));
    if edits.iter().filter(is_header_or_tag_edit).count() > MAX_HEADER_AND_TAG_EDITS {
        return Err(format!("one event has more than {MAX_HEADER_AND_TAG_EDITS} header and tag edits"));
    }
    let shared_below = scratch.pair_count();
    for edit in edits {
        match edit {
            Edit::SetField(_) | Edit::RemoveField(_) => {}
            Edit::SetKey(key) => scratch.set_key(pending, key.as_ref().map(Data::as_bytes), context.plan.decodes_keys),
            Edit::SetHeader(header) => {
                let value = Some(header.value.as_ref().map(Data::as_bytes));
                pending.headers =
                    scratch.replace_pair(batch, pending.headers, shared_below, header.name.as_bytes(), value);
            }
            Edit::RemoveHeader(name) => {
                pending.headers = scratch.replace_pair(batch, pending.headers, shared_below, name.as_bytes(), None)
            }
            Edit::SetTimestamp(millis) => pending.timestamp = Some(*millis).filter(|&millis| millis >= 0),
            Edit::SetName(name) => pending.name = Some(scratch.store_bytes(name.as_bytes())),
            Edit::SetTag((name, value)) => {
                pending.tags = scratch.replace_pair(
                    batch,
                    pending.tags,
                    shared_below,
                    name.as_bytes(),
                    Some(Some(value.as_bytes())),
                );
            }
        }
    }
    Ok(())
}
