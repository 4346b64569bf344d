//! The `set` step: adds or overwrites fields.

use super::expression::Expression;
use super::pattern::{FieldPath, read_pattern_table};
use super::{FieldEdit, create_step, push_rewritten_event};
use crate::config::{Item, Table, collect_all};
use crate::json::{Editor, Segment};
use crate::process::chunk_context::ChunkContext;
use crate::process::condition::TombstonePolicy;
use crate::process::operators::StepConfig;
use crate::process::pending_event::PendingEvent;
use crate::record::Field;

/// Separates the results of the expressions in one buffer. JSON text never contains it.
const SEPARATOR: u8 = 0;

#[derive(Clone)]
struct Set(Vec<(FieldPath, Expression)>);

pub fn read_step(item: &Item, _: &Table, tombstones: TombstonePolicy) -> Option<Box<dyn StepConfig>> {
    let entries = read_pattern_table(item)?.into_iter();
    let entries = entries.map(|(pattern, item)| pattern.into_field_path(&item).zip(Expression::read(&item)));
    Some(create_step(Set(collect_all(entries)?), tombstones))
}

impl FieldEdit for Set {
    const MOVES_FIELDS: bool = true;

    fn replaces_column(&self, name: &str) -> bool {
        self.0.iter().any(|(target, expression)| {
            matches!(&target.segments[..], [Segment::Member(member)] if member == name) && expression.has_template(None)
        })
    }

    fn collect_fields_mut(&mut self) -> Vec<&mut Field> {
        self.0.iter_mut().flat_map(|entry| entry.1.iter_fields_mut()).collect()
    }

    fn edit_event(
        &self,
        context: &mut ChunkContext,
        pending: PendingEvent,
        buffer: &mut Vec<u8>,
    ) -> Result<(), String> {
        push_rewritten_event(context, pending, |view, out| {
            // Until the editor writes to `out`, it is the temporary storage of the expressions.
            for (_, expression) in &self.0 {
                expression.write_json(view, out, buffer)?;
                buffer.push(SEPARATOR);
            }
            out.clear();
            let mut editor = Editor::new(view.get_value());
            for ((target, expression), json) in self.0.iter().zip(buffer.split(|&byte| byte == SEPARATOR)) {
                if !expression.is_unavailable(view)? {
                    target.set_json(&mut editor, json)?;
                }
            }
            editor.write_json(out);
            Ok(())
        })
    }
}
