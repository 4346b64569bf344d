//! The steps that edit a value without a module. Each implements [`FieldEdit`], and [`EditStep`] is their operator.

pub mod cast;
pub mod explode;
mod expression;
pub mod hash;
mod pattern;
pub mod remove;
pub mod rename;
pub mod select;
pub mod set;

use super::{Operator, StepConfig, ValueRequirements};
use crate::guest::Module;
use crate::json::{Cursor, Editor, validate_json};
use crate::process::OutputConfig;
use crate::process::chunk_context::{Buffers, ChunkContext, ChunkError};
use crate::process::condition::TombstonePolicy;
use crate::process::event_view::EventView;
use crate::process::pending_event::PendingEvent;
use crate::process::row::append_unset_fields;
use crate::record::Field;

trait FieldEdit: Clone + Send + Sync + 'static {
    /// False if the edit reads only the paths of `collect_fields_mut`, so that a partially decoded value is sufficient.
    const NEEDS_WHOLE_VALUE: bool = true;

    /// Whether a field can end up at another path.
    const MOVES_FIELDS: bool = false;
    /// Whether a field can be missing afterwards because of the edit.
    const DELETES_FIELDS: bool = false;

    fn collect_fields_mut(&mut self) -> Vec<&mut Field> {
        Vec::new()
    }

    /// Whether the top-level member `name` gets a computed value, rather than a copy or conversion of a field.
    fn replaces_column(&self, _name: &str) -> bool {
        false
    }

    /// Appends the results for `pending`, which is not a tombstone, to `next_events`. `buffer` is empty temporary
    /// storage. The error is the reason why the record is poison.
    fn edit_event(&self, context: &mut ChunkContext, pending: PendingEvent, buffer: &mut Vec<u8>)
    -> Result<(), String>;
}

#[derive(Clone)]
struct EditStep<E> {
    edit: E,
    /// `Pass` or `Drop`: a tombstone has no value to edit.
    tombstones: TombstonePolicy,
}

fn create_step(edit: impl FieldEdit, tombstones: TombstonePolicy) -> Box<dyn StepConfig> {
    let tombstones = if tombstones == TombstonePolicy::Drop { tombstones } else { TombstonePolicy::Pass };
    Box::new(EditStep { edit, tombstones })
}

impl<E: FieldEdit> StepConfig for EditStep<E> {
    fn build_operator(&self, _: Option<&Module>, requirements: &mut ValueRequirements) -> Box<dyn Operator> {
        requirements.needs_json = true;
        Box::new(self.clone())
    }

    fn can_modify_records(&self) -> bool {
        true
    }

    fn collect_fields_mut(&mut self) -> Vec<&mut Field> {
        self.edit.collect_fields_mut()
    }
}

impl<E: FieldEdit> Operator for EditStep<E> {
    fn process_chunk(&self, context: &mut ChunkContext) -> Result<(), ChunkError> {
        let (inputs, mut buffer) = (context.take_module_inputs(|_| self.tombstones), Vec::new());
        self.mark_stale_keys(context);
        let needs_nulls = E::DELETES_FIELDS && context.plan.config.outputs.iter().any(OutputConfig::has_row_key);
        for mut pending in inputs.iter().copied() {
            if context.is_over_limit() {
                break;
            }
            buffer.clear();
            let decoded = if E::NEEDS_WHOLE_VALUE { context.complete_value(&mut pending) } else { Ok(()) };
            let decoded =
                decoded.and_then(|()| if needs_nulls { add_unset_fields(context, &mut pending) } else { Ok(()) });
            pending.has_moved_fields |= E::MOVES_FIELDS;
            if let Err(reason) = decoded.and_then(|()| self.edit.edit_event(context, pending, &mut buffer)) {
                context.mark_poison(pending.record_index, reason);
            }
        }
        context.finish_module_stage(inputs, Ok(Vec::new()))
    }
}

impl<E: FieldEdit> EditStep<E> {
    /// `next_events` has the tombstones that bypass the step.
    fn mark_stale_keys(&self, context: &mut ChunkContext) {
        let Buffers { scratch, next_events, .. } = &mut *context.buffers;
        for pending in next_events {
            let key = pending.key_json.or(pending.key).map_or(&b""[..], |key| scratch.get_bytes(context.batch, key));
            pending.has_stale_key |= if key.starts_with(b"{") && validate_json(key).is_ok() {
                Cursor::new(key)
                    .iter_members()
                    .any(|(name, _)| self.edit.replaces_column(&String::from_utf8_lossy(&name)))
            } else {
                let mut key_columns = context.plan.config.outputs.iter().flat_map(|output| &output.key_columns);
                key_columns.any(|name| self.edit.replaces_column(name))
            };
        }
    }
}

/// A keyed Postgres sink clears the unset fields of a Protobuf message. After the edit, it could not tell them from
/// removed ones, nor know their new names.
pub fn add_unset_fields(context: &mut ChunkContext, pending: &mut PendingEvent) -> Result<(), String> {
    let Buffers { scratch, text, .. } = &mut *context.buffers;
    let schema = pending.value_schema.filter(|_| !pending.has_explicit_nulls);
    let Some(reader) = schema.and_then(|schema| scratch.values.get_protobuf_reader(schema)) else { return Ok(()) };
    let value = EventView { batch: context.batch, scratch, pending }.get_value();
    value.clone_into(text);
    append_unset_fields(value, reader, text);
    pending.has_explicit_nulls = true;
    scratch.set_json(pending, &context.plan.extractor, text).map_err(|error| format!("the value is not JSON: {error}"))
}

/// Appends `pending` to `next_events`, with the JSON that `write` produces as its value.
#[inline]
fn push_rewritten_event(
    context: &mut ChunkContext,
    mut pending: PendingEvent,
    write: impl FnOnce(EventView, &mut Vec<u8>) -> Result<(), String>,
) -> Result<(), String> {
    let Buffers { scratch, text, next_events, .. } = &mut *context.buffers;
    let view = EventView { batch: context.batch, scratch, pending: &pending };
    text.clear();
    write(view, text)?;
    // An opaque value that the edit does not affect keeps its bytes. Any other value becomes JSON even if no path
    // matches, so that the `original` encoder never mixes JSON with Avro or Protobuf.
    if !view.is_opaque() || view.get_value() != text.as_slice() {
        scratch
            .set_json(&mut pending, &context.plan.extractor, text)
            .map_err(|error| format!("the edited value is not valid JSON: {error}"))?;
    }
    next_events.push(pending);
    Ok(())
}

/// As [`push_rewritten_event`], with the value as `edit` leaves it.
#[inline]
fn push_edited_event(
    context: &mut ChunkContext,
    pending: PendingEvent,
    edit: impl FnOnce(&mut Editor) -> Result<(), String>,
) -> Result<(), String> {
    push_rewritten_event(context, pending, |view, out| {
        let mut editor = Editor::new(view.get_value());
        edit(&mut editor)?;
        editor.write_json(out);
        Ok(())
    })
}
