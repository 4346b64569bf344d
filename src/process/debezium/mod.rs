//! `unwrap = "debezium"`: replaces each decoded change event with its row, or with a tombstone.

mod change_event;
mod placeholder;

use change_event::{Change, ChangeEvent, Origin, split_schema_wrapper};

use super::Plan;
use super::chunk_context::{ChunkContext, ChunkError};
use super::event_view::EventView;
use super::pending_event::{PendingEvent, Scratch};
use crate::json::{self, Cursor};
use crate::record::Batch;
use crate::schema::{ConnectSchema, RecordPart};

/// The `before` row would carry the columns that a step removes or hashes.
const KEYLESS_DELETE_ERROR: &str = "the delete event has no key, and its `before` row cannot be the key because steps \
    edit the rows; give the table a primary key, or set the connector's `message.key.columns`";

/// Unwraps the pending events, and filters those that describe no row.
pub fn unwrap_chunk(context: &mut ChunkContext) -> Result<(), ChunkError> {
    let mut pending_events = std::mem::take(&mut context.buffers.pending_events);
    let (mut value, mut key, mut text) = (Vec::new(), Vec::new(), Vec::new());
    let mut is_overflow = false;
    pending_events.retain_mut(|pending| {
        if is_overflow {
            return false;
        }
        let (batch, scratch) = (context.batch, &mut context.buffers.scratch);
        // The value is copied because the scratch buffer, which may hold it, is written while the value is read.
        EventView { batch, scratch, pending }.get_value().clone_into(&mut value);
        let mut unwrapper = Unwrapper { plan: context.plan, batch, scratch, key: &mut key, text: &mut text };
        let result = unwrapper.unwrap_event(pending, &value);
        is_overflow = context.buffers.scratch.size_bytes() > context.limit;
        result.unwrap_or_else(|reason| {
            context.mark_poison(pending.record_index, reason);
            false
        })
    });
    context.buffers.pending_events = pending_events;
    if is_overflow { Err(ChunkError::Overflow) } else { Ok(()) }
}

struct Unwrapper<'a> {
    plan: &'a Plan,
    batch: &'a Batch,
    scratch: &'a mut Scratch,
    /// A copy of the key that is being unwrapped.
    key: &'a mut Vec<u8>,
    /// The key, row or header that is being written.
    text: &'a mut Vec<u8>,
}

impl Unwrapper<'_> {
    /// `value` is the decoded value of `pending`. Returns false to filter the event.
    fn unwrap_event(&mut self, pending: &mut PendingEvent, value: &[u8]) -> Result<bool, String> {
        let (embedded_schema, payload) = split_schema_wrapper(value);
        pending.value_schema =
            self.scratch.values.resolve_connect_schema(pending.value_schema, embedded_schema, RecordPart::Value)?;
        let ChangeEvent { change, origin } = ChangeEvent::parse(payload, &self.batch.topic)?;
        match change {
            Change::Metadata => return Ok(false),
            Change::Truncate => {
                let (topic, partition) = (self.batch.topic.escape_debug(), self.batch.partition);
                let offset = self.batch.positions[pending.record_index as usize].offset;
                tracing::warn!("{topic}[{partition}] has a truncate event at offset {offset}, which no sink applies");
                return Ok(false);
            }
            Change::Upsert { after } => {
                self.unwrap_key(pending)?;
                self.write_row(pending, after)?;
                self.scratch
                    .set_json(pending, &self.plan.extractor, self.text)
                    .map_err(|error| format!("the unwrapped row is not JSON: {error}"))?;
            }
            Change::Delete { before } => {
                self.unwrap_key(pending)?;
                if pending.key.is_none() {
                    if self.plan.config.steps.iter().any(|step| step.config.can_modify_records()) {
                        return Err(KEYLESS_DELETE_ERROR.into());
                    }
                    self.write_row(pending, before.ok_or("the delete event has neither a key nor a `before` row")?)?;
                    self.scratch.set_key(pending, Some(&self.text[..]), true);
                }
                self.scratch.set_tombstone(pending);
            }
            Change::Tombstone => {
                self.unwrap_key(pending)?;
                if pending.key.is_none() {
                    return Ok(false);
                }
                self.scratch.set_tombstone(pending);
            }
        }
        self.set_headers(pending, &origin);
        Ok(true)
    }

    /// Replaces the key with the JSON of its payload, so that its bytes do not change with its schema.
    fn unwrap_key(&mut self, pending: &mut PendingEvent) -> Result<(), String> {
        let Some(key) = pending.key_json.or(pending.key) else { return Ok(()) };
        self.scratch.get_bytes(self.batch, key).trim_ascii().clone_into(self.key);
        if !self.key.starts_with(b"{") {
            return Ok(());
        }
        if pending.key_json.is_none() {
            let Ok(scanned) = json::validate_json(self.key) else { return Ok(()) };
            if let Some(repaired) = scanned.replace_lone_surrogates(self.key) {
                *self.key = repaired;
            }
        }
        let (embedded_schema, payload) = split_schema_wrapper(self.key);
        let schema = self.scratch.keys.resolve_connect_schema(pending.key_schema, embedded_schema, RecordPart::Key)?;
        self.text.clear();
        match self.scratch.keys.get_connect_schema(schema) {
            Some(schema) => schema
                .write_root(payload, self.text, self.plan.config.max_output_bytes)
                .map_err(|error| error.into_message("key"))?,
            None => json::write_compact(self.text, payload),
        }
        let key = (payload != b"null").then(|| self.scratch.store_bytes(self.text));
        (pending.key, pending.key_json, pending.key_schema) = (key, key, schema);
        Ok(())
    }

    /// Writes the object `row` to `text`, with its logical types converted and without its unavailable columns.
    fn write_row(&mut self, pending: &mut PendingEvent, row: &[u8]) -> Result<(), String> {
        let (untyped, limit) = (ConnectSchema::default(), self.plan.config.max_output_bytes);
        let schema = self.scratch.values.get_connect_schema(pending.value_schema).unwrap_or(&untyped);
        let out = &mut *self.text;
        out.clear();
        out.push(b'{');
        for (name, column) in Cursor::new(row).iter_members() {
            let member_start = out.len();
            if placeholder::is_placeholder(column) {
                pending.is_partial_row = true;
                continue;
            }
            out.extend((member_start > 1).then_some(b','));
            json::write_string(out, &name);
            out.push(b':');
            let value_start = out.len();
            schema.write_column(&name, column, out, limit).map_err(|error| error.into_message("value"))?;
            // The placeholder of a decimal array is recognizable only after the conversion.
            if column[0] == b'[' && placeholder::is_placeholder(&out[value_start..]) {
                out.truncate(member_start);
                pending.is_partial_row = true;
            }
        }
        out.push(b'}');
        Ok(())
    }

    /// A header whose value is unknown is removed, so that none is left from an earlier pipeline.
    fn set_headers(&mut self, pending: &mut PendingEvent, origin: &Origin) {
        self.text.clear();
        origin.write_position(self.text);
        let shared_below = self.scratch.pair_count();
        for (name, value) in [
            ("debezium_op", Some(&*origin.operation)),
            ("debezium_database", origin.database.as_deref()),
            ("debezium_schema", origin.schema.as_deref().or(origin.database.as_deref())),
            ("debezium_table", origin.table.as_deref()),
            ("debezium_position", Some(&self.text[..]).filter(|position| !position.is_empty())),
        ] {
            pending.headers =
                self.scratch.replace_pair(self.batch, pending.headers, shared_below, name.as_bytes(), value.map(Some));
        }
    }
}
