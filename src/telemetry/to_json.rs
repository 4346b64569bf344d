//! Splits a protobuf request into events.
//!
//! Every member and element is written with a trailing comma. The closing bracket replaces the last comma.

use super::number::Number;
use super::schema::{self, Field, Kind, Rule};
use super::wire::{Message, Reader, Value, Values};
use super::{Result, Signal};
use crate::json;

/// Reserves eight nesting levels for the event structure and eight for the pipeline's envelope.
const MAX_VALUE_DEPTH: usize = json::MAX_DEPTH - 16;
/// Bounds amplification: an empty two-byte message can be 30 times larger as JSON.
const MAX_EVENT_BYTES: usize = 64 << 20;

pub fn split_request(
    signal: Signal,
    request: &[u8],
    extra_attributes: &[(String, String)],
    buffer: &mut Vec<u8>,
    on_event: &mut dyn FnMut(&[u8]) -> bool,
) -> Result<()> {
    let message = Message::parse(request)?;
    if !request.is_empty() && message.get_end_offset(schema::RESOURCES) == 0 {
        return Err("has only unknown fields".into());
    }
    buffer.clear();
    buffer.push(b'{');
    write_name(buffer, schema::SIGNAL);
    json::write_string(buffer, signal.as_str().as_bytes());
    buffer.push(b',');
    Splitter { buffer, extra_attributes, on_event }
        .split_list(Level::Resource, signal.get_resources_field(), &message)
        .map(|_| ())
}

#[derive(Clone, Copy)]
enum Level {
    Resource,
    Scope,
    Item,
}

/// `buffer` keeps the JSON of the current resource and scope as a prefix, and each item overwrites the previous one.
/// The methods return false once `on_event` has returned false.
struct Splitter<'a> {
    buffer: &'a mut Vec<u8>,
    extra_attributes: &'a [(String, String)],
    on_event: &'a mut dyn FnMut(&[u8]) -> bool,
}

impl Splitter<'_> {
    fn split_list(&mut self, level: Level, list: &Field, parent: &Message) -> Result<bool> {
        let prefix_length = self.buffer.len();
        for (index, value) in parent.get_values(list.tag).enumerate() {
            self.buffer.truncate(prefix_length);
            if !self
                .split_element(level, list, value)
                .map_err(|error| error.with_index(index).with_member(list.name))?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn split_element(&mut self, level: Level, list: &Field, value: Value) -> Result<bool> {
        let message = Message::parse(value.as_bytes()?)?;
        let (header, extra_attributes, child_level) = match level {
            Level::Resource => (&schema::RESOURCE, self.extra_attributes, Level::Scope),
            Level::Scope => (&schema::SCOPE, &[][..], Level::Item),
            Level::Item => {
                Writer { out: self.buffer, extra_attributes: &[] }.write_members(list.get_fields(), &message)?;
                write_closing_bracket(self.buffer, b'}');
                return Ok((self.on_event)(self.buffer));
            }
        };
        Writer { out: self.buffer, extra_attributes }
            .write_header(header, &message)
            .map_err(|error| error.with_member(header.name))?;
        self.split_list(child_level, list.get_child_field(), &message)
    }
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// Attributes to append. They replace existing attributes with the same keys.
    extra_attributes: &'a [(String, String)],
}

impl Writer<'_> {
    /// Writes a resource or scope, including the `schema_url` that OTLP stores in the enclosing `group`.
    fn write_header(&mut self, header: &Field, group: &Message) -> Result<()> {
        write_name(self.out, header.name);
        self.out.push(b'{');
        self.write_members(header.get_fields(), &Message::parse(&group.get_values(header.tag).merge_messages()?)?)?;
        self.write_members(&[schema::SCHEMA_URL], group)?;
        write_closing_bracket(self.out, b'}');
        self.out.push(b',');
        Ok(())
    }

    fn write_members(&mut self, fields: &[Field], message: &Message) -> Result<()> {
        for field in fields {
            let end = message.get_end_offset(field.tag);
            let is_overridden_by = |other: &Field| other.rule == Rule::OneOf && message.get_end_offset(other.tag) > end;
            let is_written = match field.rule {
                Rule::Always => true,
                Rule::OneOf => end > 0 && !fields.iter().any(is_overridden_by),
                _ => end > 0,
            };
            if is_written {
                self.write_member(field, message.get_values(field.tag))
                    .map_err(|error| error.with_member(field.name))?;
            }
        }
        Ok(())
    }

    fn write_member(&mut self, field: &Field, values: Values) -> Result<()> {
        let start = self.out.len();
        write_name(self.out, field.name);
        match (field.rule, field.kind) {
            (Rule::Repeated, kind) => self.write_list(kind, values, 0)?,
            (_, Kind::Attributes) => self.write_attributes(values, 0)?,
            (_, Kind::Message(_)) => self.write_value(field.kind, Value::Bytes(&values.merge_messages()?), 0)?,
            (rule, kind) => {
                let value = values.last().unwrap_or(match kind {
                    Kind::Number(number) => Value::Number(number.get_width(), 0),
                    _ => Value::Bytes(&[]),
                });
                self.write_value(kind, value, 0)?;
                if rule == Rule::Implicit && value.is_default() {
                    self.out.truncate(start);
                    return Ok(());
                }
            }
        }
        self.write_comma()
    }

    fn write_list(&mut self, kind: Kind, values: Values, depth: usize) -> Result<()> {
        self.out.push(b'[');
        for (index, value) in values.enumerate() {
            if let (Kind::Number(number), Value::Bytes(packed)) = (kind, value) {
                let mut reader = Reader::new(packed);
                while !reader.is_at_end() {
                    number.write_json(self.out, reader.read_number(number.get_width())?);
                    self.write_comma()?;
                }
            } else {
                self.write_value(kind, value, depth).map_err(|error| error.with_index(index))?;
                self.write_comma()?;
            }
        }
        write_closing_bracket(self.out, b']');
        Ok(())
    }

    fn write_value(&mut self, kind: Kind, value: Value, depth: usize) -> Result<()> {
        match kind {
            Kind::Number(number) => number.write_json(self.out, value.as_bits(number.get_width())?),
            Kind::Text => json::write_string(self.out, value.as_bytes()?),
            Kind::Base64 => json::write_base64(self.out, value.as_bytes()?),
            Kind::Id(length) => self.write_id(value.as_bytes()?, length)?,
            Kind::Any => self.write_any_value(value.as_bytes()?, depth)?,
            Kind::Attributes => self.write_attributes(read_nested_values(value, depth)?, depth + 1)?,
            Kind::Message(fields) => self.write_object(fields, value.as_bytes()?)?,
        }
        Ok(())
    }

    fn write_object(&mut self, fields: &[Field], message: &[u8]) -> Result<()> {
        self.out.push(b'{');
        self.write_members(fields, &Message::parse(message)?)?;
        write_closing_bracket(self.out, b'}');
        Ok(())
    }

    fn write_attributes(&mut self, pairs: Values, depth: usize) -> Result<()> {
        let extra_attributes = if depth == 0 { self.extra_attributes } else { &[] };
        self.out.push(b'{');
        for pair in pairs {
            let (mut reader, mut key, mut value) = (Reader::new(pair.as_bytes()?), &[][..], &[][..]);
            while let Some((tag, field_value)) = reader.read_field()? {
                match tag {
                    schema::KEY => key = field_value.as_bytes()?,
                    schema::VALUE => value = field_value.as_bytes()?,
                    _ => {}
                }
            }
            if !extra_attributes.iter().any(|(name, _)| name.as_bytes() == key) {
                self.write_key(key);
                self.write_any_value(value, depth).map_err(|error| error.with_member(key))?;
                self.write_comma()?;
            }
        }
        for (name, value) in extra_attributes {
            self.write_key(name.as_bytes());
            json::write_string(self.out, value.as_bytes());
            self.write_comma()?;
        }
        write_closing_bracket(self.out, b'}');
        Ok(())
    }

    #[inline]
    fn write_key(&mut self, key: &[u8]) {
        let start = self.out.len();
        json::write_string(self.out, key);
        if schema::is_marker_like(key) {
            self.out.insert(start + 1, b'$');
        }
        self.out.push(b':');
    }

    /// Writes an `AnyValue`. `depth` is the number of enclosing arrays and key-value lists.
    fn write_any_value(&mut self, message: &[u8], depth: usize) -> Result<()> {
        let (mut reader, mut last) = (Reader::new(message), (0, Value::Bytes(&[])));
        while let Some(field) = reader.read_field()? {
            if field.0 <= schema::BYTES_VALUE {
                last = field;
            }
        }
        let (tag, value) = last;
        match tag {
            schema::STRING_VALUE => self.write_value(Kind::Text, value, depth),
            schema::BOOL_VALUE => self.write_value(Kind::Number(Number::Bool), value, depth),
            schema::INT_VALUE => self.write_value(Kind::Number(Number::Int64), value, depth),
            schema::DOUBLE_VALUE if f64::from_bits(value.as_bits(Number::Double.get_width())?).is_finite() => {
                self.write_value(Kind::Number(Number::Double), value, depth)
            }
            schema::DOUBLE_VALUE => {
                self.write_marker_object(schema::DOUBLE_MARKER, Kind::Number(Number::Double), value)
            }
            schema::BYTES_VALUE => self.write_marker_object(schema::BYTES_MARKER, Kind::Base64, value),
            schema::ARRAY_VALUE => self.write_list(Kind::Any, read_nested_values(value, depth)?, depth + 1),
            schema::KVLIST_VALUE => self.write_value(Kind::Attributes, value, depth),
            _ => {
                self.out.extend_from_slice(b"null");
                Ok(())
            }
        }
    }

    fn write_marker_object(&mut self, marker: &str, kind: Kind, value: Value) -> Result<()> {
        self.out.push(b'{');
        write_name(self.out, marker);
        self.write_value(kind, value, 0)?;
        self.out.push(b'}');
        Ok(())
    }

    fn write_id(&mut self, id: &[u8], length: usize) -> Result<()> {
        if !id.is_empty() && id.len() != length {
            return Err("has an invalid ID length".into());
        }
        // Reserve the digits and both quotes, then overwrite the digits.
        let start = self.out.len() + 1;
        let end = start + 2 * id.len();
        self.out.resize(end + 1, b'"');
        hex::encode_to_slice(id, &mut self.out[start..end]).expect("the slice has two bytes per ID byte");
        Ok(())
    }

    #[inline]
    fn write_comma(&mut self) -> Result<()> {
        self.out.push(b',');
        if self.out.len() > MAX_EVENT_BYTES { Err("exceeds the event size limit of 64 MiB".into()) } else { Ok(()) }
    }
}

/// Returns the entries of an `ArrayValue` or `KeyValueList`.
fn read_nested_values(list: Value<'_>, depth: usize) -> Result<Values<'_>> {
    if depth >= MAX_VALUE_DEPTH {
        return Err("is nested too deeply".into());
    }
    Ok(Message::parse(list.as_bytes()?)?.get_values(schema::VALUES))
}

/// `name` must not require JSON escaping.
#[inline]
fn write_name(out: &mut Vec<u8>, name: &str) {
    out.push(b'"');
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
}

#[inline]
fn write_closing_bracket(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}
