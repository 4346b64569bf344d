//! The `lookup` step: copies fields of a table's row into each event.

use super::{Operator, StepConfig, ValueRequirements};
use crate::config::{Item, Location, Table, collect_all};
use crate::guest::Module;
use crate::json::{Cursor, Editor, Segment};
use crate::process::chunk_context::{Buffers, ChunkContext, ChunkError};
use crate::process::condition::TombstonePolicy;
use crate::process::event_view::EventView;
use crate::process::pending_event::PendingEvent;
use crate::process::table_rows::write_lookup_key;
use crate::record::Field;
use crate::table::TableReader;

pub const OPTION_KEYS: &[&str] = &["key", "fields", "into", "on_missing"];

#[derive(Clone)]
struct LookupStep {
    table_name: String,
    location: Location,
    key: Field,
    copies: Vec<FieldCopy>,
    on_missing: OnMissing,
    tombstones: TombstonePolicy,
}

#[derive(Clone)]
struct FieldCopy {
    target_name: String,
    /// Within the event's value, and within the row's.
    target: Vec<Segment>,
    source: Vec<Segment>,
}

#[derive(Clone, Copy, PartialEq)]
enum OnMissing {
    Poison,
    Keep,
    Drop,
}

pub fn read_step(name: &Item, table: &Table, tombstones: TombstonePolicy) -> Option<Box<dyn StepConfig>> {
    let key = table
        .get("key")
        .map_or(Some(Field::Key(Vec::new())), |item| Field::parse_in_config(&item, &item.read_string()?));
    let choices = [("poison", OnMissing::Poison), ("keep", OnMissing::Keep), ("drop", OnMissing::Drop)];
    let on_missing = table.get("on_missing").map_or(Some(OnMissing::Poison), |item| item.read_choice(&choices));
    let copies = match table.get_one_of(&["fields", "into"])? {
        ("into", item) => vec![FieldCopy::parse(&item, item.read_string()?, "value")?],
        (_, item) => collect_all(
            (item.flatten_table(&|_, _| true)?.into_iter())
                .map(|(target, item)| FieldCopy::parse(&item, target, &item.read_string()?)),
        )?,
    };
    Some(Box::new(LookupStep {
        table_name: name.read_string()?,
        location: name.get_location(),
        key: key?,
        copies,
        on_missing: on_missing?,
        tombstones,
    }))
}

impl FieldCopy {
    fn parse(item: &Item, target_name: String, source_name: &str) -> Option<FieldCopy> {
        let parse_path = |text: &str| match Field::parse_in_config(item, text)? {
            Field::Value(path, _) => Some(path),
            _ => item.report_invalid(format!("has the path `{}`, which must start with `value`", text.escape_debug())),
        };
        Some(FieldCopy { target: parse_path(&target_name)?, source: parse_path(source_name)?, target_name })
    }
}

impl StepConfig for LookupStep {
    fn build_operator(&self, _: Option<&Module>, requirements: &mut ValueRequirements) -> Box<dyn Operator> {
        requirements.needs_json = true;
        Box::new(self.clone())
    }

    fn can_modify_records(&self) -> bool {
        true
    }

    fn collect_fields_mut(&mut self) -> Vec<&mut Field> {
        vec![&mut self.key]
    }

    fn get_table_name(&self) -> Option<(&str, &Location)> {
        Some((&self.table_name, &self.location))
    }

    fn list_table_columns(&self) -> Vec<&str> {
        let names = self.copies.iter().filter_map(|copy| match copy.source.first()? {
            Segment::Member(name) => Some(name.as_str()),
            Segment::Element(_) => None,
        });
        names.collect()
    }
}

impl Operator for LookupStep {
    fn process_chunk(&self, context: &mut ChunkContext) -> Result<(), ChunkError> {
        let plan = context.plan;
        let reader = plan.config.find_table(&self.table_name).expect("the plan has checked the name").open_reader();
        let mut pending_events = std::mem::take(&mut context.buffers.pending_events);
        pending_events.retain_mut(|pending| {
            if pending.raw.is_none() {
                return self.tombstones != TombstonePolicy::Drop;
            }
            !context.is_over_limit()
                && self.enrich_event(context, &reader, pending).unwrap_or_else(|reason| {
                    context.mark_poison(pending.record_index, reason);
                    false
                })
        });
        context.buffers.pending_events = pending_events;
        if context.is_over_limit() { Err(ChunkError::Overflow) } else { Ok(()) }
    }
}

impl LookupStep {
    /// Returns whether the event is kept.
    fn enrich_event(
        &self,
        context: &mut ChunkContext,
        reader: &TableReader,
        pending: &mut PendingEvent,
    ) -> Result<bool, String> {
        let Buffers { scratch, text, .. } = &mut *context.buffers;
        text.clear();
        let has_key = write_lookup_key(EventView { batch: context.batch, scratch, pending }, &self.key, text);
        let row = if has_key { reader.get_row(text)? } else { None };
        let row = match (row.as_deref(), self.on_missing) {
            (Some(row), _) => row,
            (None, OnMissing::Keep) => b"null",
            (None, OnMissing::Drop) => return Ok(false),
            (None, OnMissing::Poison) => {
                let cause =
                    if has_key { "has no row for the lookup key" } else { "needs a lookup key, which is missing" };
                return Err(format!("table {} {cause}; `on_missing` can keep or drop such records", self.table_name));
            }
        };
        context.complete_value(pending)?;
        let Buffers { scratch, text, .. } = &mut *context.buffers;
        let mut editor = Editor::new(EventView { batch: context.batch, scratch, pending }.get_value());
        for FieldCopy { target_name, target, source } in &self.copies {
            let json = Cursor::new(row).find_path(source).unwrap_or(b"null");
            editor
                .set_path(target, json)
                .map_err(|error| format!("cannot set `{}`: {error}", target_name.escape_debug()))?;
        }
        text.clear();
        editor.write_json(text);
        let result = scratch.set_json(pending, &context.plan.extractor, text);
        result.map(|()| true).map_err(|error| format!("the edited value is not valid JSON: {error}"))
    }
}
