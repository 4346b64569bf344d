//! Reads the fields of a pending event as JSON, as text, or as test operands.

use std::collections::HashMap;

use super::pending_event::{BytesRef, PendingEvent, Scratch};
use super::timestamp::write_timestamp;
use crate::json::{self, Cursor, NodeId, Operand, PathExtractor, Predicate, Span};
use crate::record::{Batch, Field, convert_timestamp};

#[derive(Clone, Copy)]
pub struct EventView<'a> {
    pub batch: &'a Batch,
    pub scratch: &'a Scratch,
    pub pending: &'a PendingEvent,
}

impl<'a> EventView<'a> {
    #[inline]
    pub fn get_bytes(self, text: BytesRef) -> &'a [u8] {
        self.scratch.get_bytes(self.batch, text)
    }

    #[inline]
    pub fn get_key(self) -> Option<&'a [u8]> {
        self.pending.key.map(|key| self.get_bytes(key))
    }

    /// The JSON at one of the plan's paths.
    #[inline]
    pub fn get_path_json(self, node: NodeId) -> Option<&'a [u8]> {
        self.get_path_span(node).get_slice(self.get_bytes(self.pending.json))
    }

    /// The span of one of the plan's paths within `pending.json`.
    #[inline]
    pub fn get_path_span(self, node: NodeId) -> Span {
        self.scratch.path_spans[self.pending.first_span_index as usize + node]
    }

    #[inline]
    pub fn get_value(self) -> &'a [u8] {
        self.get_path_json(PathExtractor::ROOT).expect("every scan extracts the root span")
    }

    #[inline]
    pub fn iter_pairs(
        self,
        list: Span,
    ) -> impl DoubleEndedIterator<Item = (&'a [u8], Option<&'a [u8]>)> + ExactSizeIterator + Clone {
        self.scratch
            .get_pairs(list)
            .iter()
            .map(move |&(name, value)| (self.get_bytes(name), value.map(|value| self.get_bytes(value))))
    }

    /// The values of all headers or tags of one name.
    fn iter_values_by_name(self, list: Span, name: &str) -> impl DoubleEndedIterator<Item = Operand<'a>> {
        let matching = self.iter_pairs(list).filter(move |pair| pair.0 == name.as_bytes());
        matching.map(|(_, value)| value.map_or(Operand::Json(b"null"), Operand::Bytes))
    }

    /// Calls `visit` with the value of `field`. For a repeated header, that is the last value.
    #[inline]
    fn with_operand<T>(self, field: &Field, visit: impl FnOnce(Operand) -> T) -> T {
        let (pending, mut digits) = (self.pending, itoa::Buffer::new());
        let mut buffer = Vec::new();
        visit(match field {
            Field::Value(_, PathExtractor::ROOT) if pending.raw.is_none() => Operand::Missing,
            Field::Value(_, node) => self.get_path_json(*node).map_or(Operand::Missing, Operand::Json),
            Field::Key(path) => match pending.key_json {
                Some(json) => Cursor::new(self.get_bytes(json)).find_path(path).map_or(Operand::Missing, Operand::Json),
                None => self.get_key().filter(|_| path.is_empty()).map_or(Operand::Missing, Operand::Bytes),
            },
            Field::Header(name) => {
                self.iter_values_by_name(pending.headers, name).next_back().unwrap_or(Operand::Missing)
            }
            Field::Tag(name) => self.iter_values_by_name(pending.tags, name).next_back().unwrap_or(Operand::Missing),
            Field::Topic => Operand::Bytes(self.batch.topic.as_bytes()),
            Field::Partition => Operand::Json(digits.format(self.batch.partition).as_bytes()),
            Field::Offset => Operand::Json(digits.format(self.get_offset()).as_bytes()),
            Field::Timestamp => pending.timestamp.map_or(Operand::Missing, Operand::Time),
            Field::Name => {
                Operand::Bytes(pending.name.map_or(self.batch.topic.as_bytes(), |name| self.get_bytes(name)))
            }
            Field::Id => {
                self.write_id(&mut buffer);
                Operand::Bytes(&buffer)
            }
            Field::Headers | Field::Tags => {
                self.write_pairs(if *field == Field::Tags { pending.tags } else { pending.headers }, &mut buffer);
                Operand::Json(&buffer)
            }
        })
    }

    /// Whether a schema may type `field` as a number, although its JSON is a string.
    pub fn has_numeric_type(self, field: &Field) -> bool {
        match (field, self.pending.value_schema, self.pending.key_schema) {
            (Field::Value(path, _), Some(schema), _) => {
                self.pending.has_moved_fields || self.scratch.values.is_numeric(schema, path)
            }
            (Field::Key(path), _, Some(schema)) => self.scratch.keys.is_numeric(schema, path),
            _ => false,
        }
    }

    pub fn passes_test(self, field: &Field, test: &Predicate) -> bool {
        let is_numeric = &|| self.has_numeric_type(field);
        match field {
            Field::Header(name) => {
                test.is_satisfied(&|check| self.iter_values_by_name(self.pending.headers, name).any(check), is_numeric)
            }
            _ => self.with_operand(field, |operand| test.is_satisfied(&|check| check(operand), is_numeric)),
        }
    }

    #[inline]
    pub fn is_tombstone(self) -> bool {
        self.pending.raw.is_none()
    }

    /// Whether the value is bytes or text that paths see as one string, and so has no fields.
    #[inline]
    pub fn is_opaque(self) -> bool {
        !self.pending.raw_is_json && self.get_bytes(self.pending.json).starts_with(b"\"")
    }

    pub fn has_field(self, field: &Field) -> bool {
        self.with_operand(field, |operand| !matches!(operand, Operand::Missing))
    }

    /// Whether `field` is invalid UTF-8, which [`EventView::write_json`] cannot represent.
    pub fn is_binary(self, field: &Field) -> bool {
        self.with_operand(field, |operand| matches!(operand, Operand::Bytes(bytes) if str::from_utf8(bytes).is_err()))
    }

    /// Writes `null` if `field` is missing.
    #[inline]
    pub fn write_json(self, field: &Field, out: &mut Vec<u8>) {
        self.with_operand(field, |operand| match operand {
            Operand::Json(json) => out.extend_from_slice(json),
            Operand::Bytes(bytes) => json::write_string(out, bytes),
            Operand::Time(millis) if convert_timestamp(Some(millis)).is_some() => {
                out.push(b'"');
                write_time(millis, out);
                out.push(b'"');
            }
            Operand::Time(_) | Operand::Missing => out.extend_from_slice(b"null"),
        });
    }

    /// Writes a string unquoted, bytes unchanged, and other values as JSON. Returns false for missing or null.
    pub fn write_text(self, field: &Field, out: &mut Vec<u8>) -> bool {
        self.with_operand(field, |operand| {
            match operand {
                Operand::Missing | Operand::Json(b"null") => return false,
                Operand::Json(quoted @ [b'"', ..]) => out.extend_from_slice(&json::unquote_string(quoted)),
                Operand::Json(other) => json::write_compact(out, other),
                Operand::Bytes(bytes) => out.extend_from_slice(bytes),
                Operand::Time(millis) => return write_time(millis, out),
            }
            true
        })
    }

    pub fn get_offset(self) -> i64 {
        self.batch.positions[self.pending.record_index as usize].offset
    }

    fn write_id(self, out: &mut Vec<u8>) {
        let append_number = |out: &mut Vec<u8>, number: i64| {
            out.push(b'-');
            json::write_integer(out, number);
        };
        match self.pending.id {
            Some(id) => out.extend_from_slice(self.get_bytes(id)),
            None => {
                out.extend_from_slice(self.batch.topic.as_bytes());
                append_number(out, i64::from(self.batch.partition));
                append_number(out, self.get_offset());
            }
        }
        if self.pending.ordinal > 0 {
            append_number(out, i64::from(self.pending.ordinal) + 1);
        }
    }

    /// Writes `list` as a JSON object. For a repeated name, the last value is used.
    fn write_pairs(self, list: Span, out: &mut Vec<u8>) {
        let enumerate_pairs = || self.iter_pairs(list).enumerate();
        let last_indexes: Option<HashMap<_, _>> =
            (enumerate_pairs().len() > 16).then(|| enumerate_pairs().map(|(index, pair)| (pair.0, index)).collect());
        let is_last = |index: usize, name: &[u8]| match &last_indexes {
            Some(last_indexes) => last_indexes[name] == index,
            None => enumerate_pairs().skip(index + 1).all(|(_, later)| later.0 != name),
        };
        out.push(b'{');
        for (position, (_, (name, value))) in
            enumerate_pairs().filter(|(index, pair)| is_last(*index, pair.0)).enumerate()
        {
            if position > 0 {
                out.push(b',');
            }
            json::write_string(out, name);
            out.push(b':');
            match value {
                Some(value) => json::write_string(out, value),
                None => out.extend_from_slice(b"null"),
            }
        }
        out.push(b'}');
    }
}

/// Writes RFC 3339, with milliseconds if they are not zero.
fn write_time(millis: i64, out: &mut Vec<u8>) -> bool {
    convert_timestamp(Some(millis)).map(|time| write_timestamp(time, out)).is_some()
}
