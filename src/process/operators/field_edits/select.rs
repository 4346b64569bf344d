//! The `select` step: replaces the value with an expression.

use super::expression::Expression;
use super::{FieldEdit, create_step, push_rewritten_event};
use crate::config::{Item, Table};
use crate::json::Editor;
use crate::process::chunk_context::ChunkContext;
use crate::process::condition::TombstonePolicy;
use crate::process::operators::StepConfig;
use crate::process::pending_event::PendingEvent;
use crate::record::Field;
use crate::schema::SchemaIndex;

#[derive(Clone)]
struct Select(Expression);

pub fn read_step(item: &Item, _: &Table, tombstones: TombstonePolicy) -> Option<Box<dyn StepConfig>> {
    let expression = Expression::read(item)?;
    // `["value.a", "value.b"]` and `"order_id"` are valid expressions, but here they are probably meant as field names.
    if item.is_list() || !item.is_table() && expression.is_constant() {
        return item.report_invalid_with_help(
            "must be a table, a path or a template",
            "write { id = \"value.order_id\" } or \"value.after\"",
        );
    }
    Some(create_step(Select(expression), tombstones))
}

impl FieldEdit for Select {
    const NEEDS_WHOLE_VALUE: bool = false;

    fn replaces_column(&self, name: &str) -> bool {
        self.0.has_template(Some(name))
    }

    fn collect_fields_mut(&mut self) -> Vec<&mut Field> {
        self.0.iter_fields_mut().collect()
    }

    #[inline]
    fn edit_event(
        &self,
        context: &mut ChunkContext,
        pending: PendingEvent,
        buffer: &mut Vec<u8>,
    ) -> Result<(), String> {
        // The source's schema does not describe the new value.
        let pending = PendingEvent { value_schema: pending.value_schema.map(|_| SchemaIndex::UNKNOWN), ..pending };
        push_rewritten_event(context, pending, |view, out| {
            self.0.write_json(view, buffer, out)?;
            for member in self.0.list_unavailable_members(view)? {
                std::mem::swap(out, buffer);
                let mut editor = Editor::new(buffer);
                editor.remove_path(std::slice::from_ref(member));
                out.clear();
                editor.write_json(out);
            }
            Ok(())
        })
    }
}
