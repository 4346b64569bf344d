//! The `cast` step: converts fields to another type, without loss.

use super::pattern::{Pattern, read_pattern_table};
use super::{FieldEdit, create_step, push_edited_event};
use crate::config::{Item, Table, collect_all};
use crate::json::{self, ScaledInteger};
use crate::process::chunk_context::ChunkContext;
use crate::process::condition::TombstonePolicy;
use crate::process::operators::StepConfig;
use crate::process::pending_event::PendingEvent;
use crate::process::timestamp::{TimeUnit, parse_timestamp, write_timestamp};

pub const OPTION_KEYS: &[&str] = &["time_unit"];

#[derive(Clone)]
struct Cast(Vec<(Pattern, TargetType)>);

#[derive(Clone, Copy)]
enum TargetType {
    Integer,
    Number,
    String,
    Boolean,
    Json,
    Timestamp(TimeUnit),
}

pub fn read_step(item: &Item, table: &Table, tombstones: TombstonePolicy) -> Option<Box<dyn StepConfig>> {
    let time_unit = table.read_optional("time_unit", TimeUnit::read).unwrap_or(TimeUnit::Milliseconds);
    let choices = [
        ("integer", TargetType::Integer),
        ("number", TargetType::Number),
        ("string", TargetType::String),
        ("boolean", TargetType::Boolean),
        ("json", TargetType::Json),
        ("timestamp", TargetType::Timestamp(time_unit)),
    ];
    let entries = read_pattern_table(item)?.into_iter();
    let entries = collect_all(entries.map(|(pattern, item)| Some((pattern, item.read_choice(&choices)?))))?;
    Some(create_step(Cast(entries), tombstones))
}

impl FieldEdit for Cast {
    fn edit_event(&self, context: &mut ChunkContext, pending: PendingEvent, _: &mut Vec<u8>) -> Result<(), String> {
        push_edited_event(context, pending, |editor| {
            self.0.iter().try_for_each(|(pattern, target_type)| {
                editor
                    .replace_matches(&pattern.segments, |json, out| target_type.convert_value(json, out))
                    .map_err(|expected| format!("cannot cast `{}`: expected {expected}", pattern.name))
            })
        })
    }
}

impl TargetType {
    /// Appends the converted JSON. The error describes the values that can be converted.
    fn convert_value(self, json: &[u8], out: &mut Vec<u8>) -> Result<(), &'static str> {
        let is_string = json.starts_with(b"\"");
        let unquoted = is_string.then(|| json::unquote_string(json));
        let text = unquoted.as_deref().unwrap_or(json).trim_ascii();
        match (self, json) {
            (_, b"null") => out.extend_from_slice(json),
            (TargetType::Integer | TargetType::Number, b"true") => out.push(b'1'),
            (TargetType::Integer | TargetType::Number, b"false") => out.push(b'0'),
            (TargetType::Integer, _) => {
                let integer = ScaledInteger::parse(text, 0).and_then(|integer| integer.to_i128());
                json::write_integer(out, integer.ok_or("an integer of at most 38 digits")?);
            }
            (TargetType::Number, _) if json::is_decimal_number(text) => write_json_number(text, out),
            (TargetType::Number, _) => return Err("a decimal number"),
            (TargetType::Boolean, _) => {
                let is_true = parse_boolean(text).ok_or("true, false, 1 or 0")?;
                out.extend_from_slice(if is_true { "true" } else { "false" }.as_bytes());
            }
            (TargetType::String, _) if !is_string => {
                let mut compact = Vec::with_capacity(json.len());
                json::write_compact(&mut compact, json);
                json::write_string(out, &compact);
            }
            (TargetType::Json, _) if is_string => {
                json::validate_json(text).map_err(|_| "a string that contains one JSON value")?;
                json::write_compact(out, text);
            }
            (TargetType::String | TargetType::Json, _) => out.extend_from_slice(json),
            (TargetType::Timestamp(unit), _) => {
                let expected = "an RFC 3339 time or a number in `time_unit`, within the years 0 to 9999";
                out.push(b'"');
                write_timestamp(parse_timestamp(text, unit).ok_or(expected)?, out);
                out.push(b'"');
            }
        }
        Ok(())
    }
}

fn parse_boolean(text: &[u8]) -> Option<bool> {
    match json::parse_whole_number(text) {
        Some(number @ (0 | 1)) => Some(number == 1),
        _ if text.eq_ignore_ascii_case(b"true") => Some(true),
        _ => text.eq_ignore_ascii_case(b"false").then_some(false),
    }
}

/// Writes the decimal number `text` without what JSON forbids: a `+` sign, leading zeros, and the forms `.5` and `5.`.
fn write_json_number(text: &[u8], out: &mut Vec<u8>) {
    out.extend(text.starts_with(b"-").then_some(b'-'));
    let significant = &text[text.iter().take_while(|byte| matches!(byte, b'+' | b'-' | b'0')).count()..];
    let (integer, rest) = significant.split_at(significant.iter().take_while(|byte| byte.is_ascii_digit()).count());
    out.extend(integer.is_empty().then_some(b'0'));
    out.extend_from_slice(integer);
    out.extend_from_slice(match rest {
        [b'.', exponent @ ..] if !exponent.first().is_some_and(u8::is_ascii_digit) => exponent,
        _ => rest,
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn decimal_text_becomes_an_equal_json_number(
            text in r"[+-]?([019]{1,4}(\.[019]{0,3})?|\.[019]{1,3})([eE][+-]?[019]{1,2})?",
        ) {
            let mut out = Vec::new();
            TargetType::Number.convert_value(serde_json::to_string(&text).unwrap().as_bytes(), &mut out).unwrap();
            prop_assert!(json::validate_json(&out).is_ok());
            prop_assert_eq!(str::from_utf8(&out).unwrap().parse::<f64>(), text.parse::<f64>());
        }
    }
}
