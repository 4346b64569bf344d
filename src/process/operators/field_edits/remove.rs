//! The `remove` step: deletes fields and array elements.

use std::cmp::Reverse;

use super::pattern::read_pattern_list;
use super::{FieldEdit, create_step, push_edited_event};
use crate::config::{Item, Table, collect_all};
use crate::json::{PatternSegment, Segment};
use crate::process::chunk_context::ChunkContext;
use crate::process::condition::TombstonePolicy;
use crate::process::operators::StepConfig;
use crate::process::pending_event::PendingEvent;

#[derive(Clone)]
struct Remove(Vec<Vec<PatternSegment>>);

pub fn read_step(item: &Item, _: &Table, tombstones: TombstonePolicy) -> Option<Box<dyn StepConfig>> {
    let entries = read_pattern_list(item)?.into_iter();
    let mut patterns = collect_all(entries.map(|(pattern, item)| Some(pattern.require_within_value(&item)?.segments)))?;
    // Longer paths and greater indexes come first, so that no removal shifts an index of a later one.
    patterns.sort_by_key(|segments| match segments.last() {
        Some(PatternSegment::Exact(Segment::Element(index))) => Reverse((segments.len(), *index)),
        _ => Reverse((segments.len(), 0)),
    });
    Some(create_step(Remove(patterns), tombstones))
}

impl FieldEdit for Remove {
    const DELETES_FIELDS: bool = true;

    fn edit_event(&self, context: &mut ChunkContext, pending: PendingEvent, _: &mut Vec<u8>) -> Result<(), String> {
        push_edited_event(context, pending, |editor| {
            self.0.iter().for_each(|pattern| editor.remove_matches(pattern));
            Ok(())
        })
    }
}
