//! Paths into the envelope.

use crate::config::{Item, suggest_name};
use crate::json::{NodeId, PathExtractor, PatternSegment, Segment, parse_path, parse_pattern};

/// The envelope field that a path refers to.
#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    /// The path is non-empty only for a decoded key.
    Key(Vec<Segment>),
    Headers,
    Header(String),
    Topic,
    Partition,
    Offset,
    Timestamp,
    /// The node is set by [`Field::bind_extractor`].
    Value(Vec<Segment>, NodeId),
    Id,
    Name,
    Tags,
    Tag(String),
}

/// Which fields a path may start with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Record,
    /// After the mapping: also `id`, `name` and `tags`.
    Event,
}

impl Scope {
    pub fn get_root_names(self) -> &'static [&'static str] {
        let names = &["key", "headers", "topic", "partition", "offset", "timestamp", "value", "id", "name", "tags"];
        if self == Scope::Event { names } else { &names[..7] }
    }
}

impl Field {
    /// The members of the wrapped envelope, in order.
    pub const ENVELOPE: [Field; 7] = [
        Field::Key(Vec::new()),
        Field::Headers,
        Field::Topic,
        Field::Partition,
        Field::Offset,
        Field::Timestamp,
        Field::Value(Vec::new(), PathExtractor::ROOT),
    ];

    pub fn parse(text: &str, scope: Scope) -> Result<Field, String> {
        let format_error =
            |reason: &dyn std::fmt::Display| format!("`{}` is not a path: {reason}", text.escape_debug());
        let segments = parse_path(text).map_err(|error| format_error(&error))?;
        let [Segment::Member(root), rest @ ..] = &segments[..] else { unreachable!("a path starts with a name") };
        if !scope.get_root_names().contains(&root.as_str()) {
            return Err(match suggest_name(root, scope.get_root_names().iter().copied()) {
                Some(suggestion) => {
                    format_error(&format_args!("did you mean `{suggestion}{}`?", text[root.len()..].escape_debug()))
                }
                None => format_error(&format_args!("the root must be one of {}", scope.get_root_names().join(", "))),
            });
        }
        Ok(match (root.as_str(), rest) {
            ("value", _) => Field::Value(rest.to_vec(), PathExtractor::ROOT),
            ("key", _) => Field::Key(rest.to_vec()),
            ("headers", []) => Field::Headers,
            ("headers", [Segment::Member(name)]) => Field::Header(name.clone()),
            ("topic", []) => Field::Topic,
            ("partition", []) => Field::Partition,
            ("offset", []) => Field::Offset,
            ("timestamp", []) => Field::Timestamp,
            ("id", []) => Field::Id,
            ("name", []) => Field::Name,
            ("tags", []) => Field::Tags,
            ("tags", [Segment::Member(name)]) => Field::Tag(name.clone()),
            ("headers" | "tags", _) => {
                return Err(format_error(&format_args!("write a dotted name as {root}[\"a.b\"]")));
            }
            _ => return Err(format_error(&format_args!("`{root}` has no fields"))),
        })
    }

    /// Like [`Field::parse`], but rejects unquoted whitespace, which in a config is probably a typo.
    pub fn parse_strict(text: &str, scope: Scope) -> Result<Field, String> {
        reject_unquoted_whitespace(text)?;
        Field::parse(text, scope)
    }

    /// Parses `text` as a path into a record, and reports an error at `item`.
    pub fn parse_in_config(item: &Item, text: &str) -> Option<Field> {
        Field::parse_strict(text, Scope::Record)
            .map_or_else(|error| item.report_invalid(format!("is invalid: {error}")), Some)
    }

    /// Parses a path that starts with `value` and may contain `[*]`. Returns the segments after `value`.
    pub fn parse_value_pattern(text: &str) -> Result<Vec<PatternSegment>, String> {
        reject_unquoted_whitespace(text)?;
        let segments =
            parse_pattern(text).map_err(|error| format!("`{}` is not a path: {error}", text.escape_debug()))?;
        match &segments[..] {
            [PatternSegment::Exact(Segment::Member(root)), rest @ ..] if root == "value" => Ok(rest.to_vec()),
            _ => Err(format!("`{}` does not start with `value`", text.escape_debug())),
        }
    }

    /// Adds a `value` path to `extractor` and stores its node.
    pub fn bind_extractor(&mut self, extractor: &mut PathExtractor) {
        if let Field::Value(path, node) = self {
            *node = extractor.add_path(path);
        }
    }

    pub fn is_within_key(&self) -> bool {
        matches!(self, Field::Key(path) if !path.is_empty())
    }

    pub fn is_value(&self) -> bool {
        matches!(self, Field::Value(..))
    }
}

fn reject_unquoted_whitespace(text: &str) -> Result<(), String> {
    if text.split('"').next().is_some_and(|unquoted| unquoted.contains(char::is_whitespace)) {
        return Err(format!("`{}` is not a path: write a name with a space as value[\"a b\"]", text.escape_debug()));
    }
    Ok(())
}

/// Converts a record's timestamp. `None` if it is absent, negative or outside the range of RFC 3339.
pub fn convert_timestamp(millis: Option<i64>) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_millisecond(millis.filter(|&millis| millis >= 0)?).ok()
}
