//! The `explode` step: emits one event per element of an array.

use super::{FieldEdit, create_step, push_rewritten_event};
use crate::config::{Item, Table};
use crate::json::Cursor;
use crate::process::chunk_context::ChunkContext;
use crate::process::condition::TombstonePolicy;
use crate::process::event_view::EventView;
use crate::process::operators::StepConfig;
use crate::process::pending_event::PendingEvent;
use crate::record::{Field, Scope};

#[derive(Clone)]
struct Explode {
    /// A [`Field::Value`].
    field: Field,
    path_text: String,
}

pub fn read_step(item: &Item, _: &Table, tombstones: TombstonePolicy) -> Option<Box<dyn StepConfig>> {
    let path_text = item.read_string()?;
    match Field::parse_strict(&path_text, Scope::Record) {
        Ok(field) if field.is_value() => Some(create_step(Explode { field, path_text }, tombstones)),
        Ok(_) => item.report_invalid("must be a path that starts with `value`"),
        Err(error) => item.report_invalid(format!("has an invalid path: {error}")),
    }
}

impl FieldEdit for Explode {
    fn collect_fields_mut(&mut self) -> Vec<&mut Field> {
        vec![&mut self.field]
    }

    fn edit_event(
        &self,
        context: &mut ChunkContext,
        pending: PendingEvent,
        buffer: &mut Vec<u8>,
    ) -> Result<(), String> {
        let Field::Value(_, node) = self.field else { unreachable!("`read_step` accepts only a path of the value") };
        let view = EventView { batch: context.batch, scratch: &context.buffers.scratch, pending: &pending };
        match view.get_path_json(node) {
            // The array is copied because the scratch buffer, which may hold it, is written for each element.
            Some(array @ [b'[', ..]) => buffer.extend_from_slice(array),
            other => {
                let cause = if other.is_some() { "not an array" } else { "missing" };
                return Err(format!("cannot explode `{}`: it is {cause}", self.path_text.escape_debug()));
            }
        }
        let (array_range, mut elements) = (view.get_path_span(node).range(), Cursor::new(buffer));
        elements.enter_container(b'[');
        while elements.next_element() && !context.is_over_limit() {
            push_rewritten_event(context, pending, |view, out| {
                let json = view.get_bytes(pending.json);
                out.extend_from_slice(&json[..array_range.start]);
                out.extend_from_slice(elements.read_value());
                out.extend_from_slice(&json[array_range.end..]);
                Ok(())
            })?;
        }
        Ok(())
    }
}
