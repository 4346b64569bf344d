//! The `rename` step: moves fields to other paths.

use super::pattern::{FieldPath, parse_patterns, read_pattern_table};
use super::{FieldEdit, create_step, push_rewritten_event};
use crate::config::{Item, Table, collect_all};
use crate::json::{Editor, PathExtractor, Segment};
use crate::process::chunk_context::ChunkContext;
use crate::process::condition::TombstonePolicy;
use crate::process::operators::StepConfig;
use crate::process::pending_event::PendingEvent;
use crate::record::Field;

/// Each source, which is a [`Field::Value`], with its target.
#[derive(Clone)]
struct Rename(Vec<(Field, FieldPath)>);

pub fn read_step(item: &Item, _: &Table, tombstones: TombstonePolicy) -> Option<Box<dyn StepConfig>> {
    let sources = read_pattern_table(item)?;
    let target_texts = collect_all(sources.iter().map(|(_, item)| Some((item.read_string()?, item.clone()))))?;
    let entries = sources.into_iter().zip(parse_patterns(item, target_texts)?).map(|((source, item), (target, _))| {
        let source = source.into_field_path(&item)?.segments;
        // Removing an element would shift the indexes in the other paths.
        if matches!(source.last(), Some(Segment::Element(_))) {
            return item.report_invalid_with_help("is an array element, which has no name", "use `set` and `remove`");
        }
        Some((Field::Value(source, PathExtractor::ROOT), target.into_field_path(&item)?))
    });
    Some(create_step(Rename(collect_all(entries)?), tombstones))
}

impl FieldEdit for Rename {
    const MOVES_FIELDS: bool = true;
    const DELETES_FIELDS: bool = true;

    fn collect_fields_mut(&mut self) -> Vec<&mut Field> {
        self.0.iter_mut().map(|entry| &mut entry.0).collect()
    }

    fn edit_event(&self, context: &mut ChunkContext, pending: PendingEvent, _: &mut Vec<u8>) -> Result<(), String> {
        push_rewritten_event(context, pending, |view, out| {
            let moves = self.0.iter().filter_map(|(source, target)| match source {
                Field::Value(path, node) => Some((path, target, view.get_path_json(*node)?)),
                _ => None,
            });
            let mut editor = Editor::new(view.get_value());
            // All sources are removed first, so that one step can swap two fields.
            for (source, _, _) in moves.clone() {
                editor.remove_path(source);
            }
            for (_, target, json) in moves {
                target.set_json(&mut editor, json)?;
            }
            editor.write_json(out);
            Ok(())
        })
    }
}
