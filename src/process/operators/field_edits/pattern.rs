//! The paths within the value that a step edits.

use crate::config::{Item, collect_all};
use crate::json::{Editor, PatternSegment, Segment};
use crate::record::Field;

/// A path that may contain `[*]`.
#[derive(Clone)]
pub struct Pattern {
    /// The path as the config has it, escaped for messages.
    pub name: String,
    /// Relative to the value.
    pub segments: Vec<PatternSegment>,
}

/// The path of one field or element.
#[derive(Clone)]
pub struct FieldPath {
    name: String,
    pub segments: Vec<Segment>,
}

/// Reads the keys of a table as patterns, each with its value.
pub fn read_pattern_table<'a>(item: &Item<'a>) -> Option<Vec<(Pattern, Item<'a>)>> {
    parse_patterns(item, item.flatten_table(&|_, item| !item.is_inline_table())?)
}

/// Reads one pattern or a list of them.
pub fn read_pattern_list<'a>(item: &Item<'a>) -> Option<Vec<(Pattern, Item<'a>)>> {
    parse_patterns(item, item.read_each(|item| Some((item.read_string()?, item.clone())))?)
}

/// Rejects overlapping patterns, so that no field is edited twice. Each text has the item for its errors.
pub fn parse_patterns<'a>(parent: &Item, texts: Vec<(String, Item<'a>)>) -> Option<Vec<(Pattern, Item<'a>)>> {
    if texts.is_empty() {
        return parent.report_invalid("must have at least one path");
    }
    let entries = collect_all(texts.into_iter().map(|(text, item)| match Field::parse_value_pattern(&text) {
        Ok(segments) => Some((Pattern { name: text.escape_debug().to_string(), segments }, item)),
        Err(error) => item.report_invalid(format!("has an invalid path: {error}")),
    }))?;
    for (index, (pattern, item)) in entries.iter().enumerate() {
        if let Some((earlier, _)) = entries[..index].iter().find(|entry| entry.0.overlaps_with(pattern)) {
            return item.report_invalid_with_help(
                format!("has the overlapping paths `{}` and `{}`", earlier.name, pattern.name),
                "use one step for each",
            );
        }
    }
    Some(entries)
}

impl Pattern {
    /// Whether a match of one pattern can equal or contain a match of the other.
    fn overlaps_with(&self, other: &Pattern) -> bool {
        self.segments.iter().zip(&other.segments).all(|pair| match pair {
            (PatternSegment::Exact(first), PatternSegment::Exact(second)) => first == second,
            (PatternSegment::Exact(Segment::Member(_)), _) | (_, PatternSegment::Exact(Segment::Member(_))) => false,
            _ => true,
        })
    }

    /// Reports an error at `item` if the pattern is `value` itself.
    pub fn require_within_value(self, item: &Item) -> Option<Pattern> {
        if self.segments.is_empty() {
            return item.report_invalid_with_help("needs a path within `value`", "`select` replaces the whole value");
        }
        Some(self)
    }

    /// Reports an error at `item` if the pattern is `value` itself or contains `[*]`.
    pub fn into_field_path(self, item: &Item) -> Option<FieldPath> {
        let Pattern { name, segments } = self.require_within_value(item)?;
        match segments.into_iter().map(PatternSegment::into_exact).collect::<Result<Vec<_>, _>>() {
            Ok(segments) => Some(FieldPath { name, segments }),
            Err(error) => item.report_invalid(format!("has an invalid path: {error}")),
        }
    }
}

impl FieldPath {
    pub fn set_json<'a>(&'a self, editor: &mut Editor<'a>, json: &'a [u8]) -> Result<(), String> {
        editor.set_path(&self.segments, json).map_err(|error| format!("cannot set `{}`: {error}", self.name))
    }
}
