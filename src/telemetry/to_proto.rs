//! Transcodes valid JSON to protobuf in one pass. After an error, the caller must discard the output.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};

use super::Result;
use super::number::{self, Number};
use super::schema::{self, Field, Kind, Rule};
use super::wire::{self, Value, Width};
use crate::json::Cursor;

pub const UNKNOWN_FIELD: &str = "is not a field of OTLP and cannot be encoded";
pub const DUPLICATE_MEMBER: &str = "is a duplicate member";
const MARKER_NOT_SOLE_MEMBER: &str =
    "must be the only member of its object; to use it as a key, prefix it with another $";

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// The event format that `to_json` writes.
    Event,
    /// Arbitrary JSON for a log body. Type markers are not interpreted.
    Plain,
    /// OTLP/JSON.
    Otlp,
}

/// Receives the name of a member that matches no field. It must consume the value or return an error.
pub type UnknownMemberHandler<'a, 'j> = &'a mut dyn FnMut(&[u8], &mut Cursor<'j>) -> Result<()>;

pub struct Encoder<'a> {
    pub out: &'a mut Vec<u8>,
    pub dialect: Dialect,
}

impl Encoder<'_> {
    /// Encodes the remaining members of the object that `json` has entered.
    pub fn encode_members<'j>(
        &mut self,
        fields: &[Field],
        json: &mut Cursor<'j>,
        on_unknown: UnknownMemberHandler<'_, 'j>,
    ) -> Result<()> {
        let mut seen_fields = 0;
        while let Some(name) = json.next_member() {
            let field = match self.dialect {
                Dialect::Otlp => fields.iter().find(|field| field.matches_name(&name)),
                _ => fields.iter().find(|field| field.name.as_bytes() == &*name),
            };
            let result = match field {
                Some(field) => self.encode_member(field, json, &mut seen_fields),
                None => on_unknown(&name, json),
            };
            result.map_err(|error| error.with_member(&name))?;
        }
        Ok(())
    }

    /// `seen_fields` is a bit set indexed by field number. All oneof fields share bit 0.
    pub fn encode_member(&mut self, field: &Field, json: &mut Cursor, seen_fields: &mut u32) -> Result<()> {
        let is_otlp = self.dialect == Dialect::Otlp;
        let is_absent = json.peek_byte() == b'n' && (is_otlp || !matches!(field.kind, Kind::Any));
        let (bit, reason) = match field.rule {
            Rule::OneOf if !is_absent => (1, "conflicts with another member of the same oneof"),
            _ => (1 << field.tag, DUPLICATE_MEMBER),
        };
        if *seen_fields & bit != 0 {
            return Err(reason.into());
        }
        *seen_fields |= bit;
        if is_absent {
            json.read_value();
            return Ok(());
        }
        match (field.rule, field.kind) {
            (Rule::Repeated, Kind::Number(number)) => self.encode_packed(field.tag, number, json),
            (Rule::Repeated, kind) => self.encode_list(field.tag, kind, json),
            (Rule::Implicit | Rule::Always, kind) => self.encode_value(field.tag, kind, false, json),
            (Rule::Optional | Rule::OneOf, kind) => self.encode_value(field.tag, kind, true, json),
        }
    }

    fn encode_list(&mut self, tag: usize, kind: Kind, json: &mut Cursor) -> Result<()> {
        for_each_element(json, |json| self.encode_value(tag, kind, true, json))
    }

    fn encode_packed(&mut self, tag: usize, number: Number, json: &mut Cursor) -> Result<()> {
        let start = wire::begin_field(self.out, tag);
        for_each_element(json, |json| {
            number.read_json(json).map(|bits| wire::write_number(self.out, number.get_width(), bits))
        })?;
        wire::end_field(self.out, start);
        Ok(())
    }

    pub fn encode_value(&mut self, tag: usize, kind: Kind, writes_default: bool, json: &mut Cursor) -> Result<()> {
        let is_otlp = self.dialect == Dialect::Otlp;
        let write_value = |out: &mut Vec<u8>, value: Value| {
            if writes_default || !value.is_default() {
                wire::write_field(out, tag, value);
            }
        };
        match kind {
            Kind::Number(number) => write_value(self.out, Value::Number(number.get_width(), number.read_json(json)?)),
            Kind::Text => write_value(self.out, Value::Bytes(&read_string(json)?)),
            Kind::Id(length) => {
                write_value(self.out, Value::Bytes(decode_id(&read_string(json)?, &mut [0; 16][..length])?))
            }
            Kind::Base64 => self.encode_base64(tag, &read_string(json)?)?,
            Kind::Message(fields) => self.encode_message(tag, fields, json)?,
            Kind::Any if is_otlp => self.encode_message(tag, schema::ANY_VALUE, json)?,
            Kind::Any => self.encode_any_value(tag, json)?,
            Kind::Attributes if is_otlp => self.encode_list(tag, Kind::Message(schema::KEY_VALUE), json)?,
            Kind::Attributes => self.encode_attributes(tag, json)?,
        }
        Ok(())
    }

    fn encode_message(&mut self, tag: usize, fields: &[Field], json: &mut Cursor) -> Result<()> {
        enter_object(json)?;
        let (start, ignores_unknown) = (wire::begin_field(self.out, tag), self.dialect == Dialect::Otlp);
        self.encode_members(fields, json, &mut |_, json| {
            json.read_value();
            if ignores_unknown { Ok(()) } else { Err(UNKNOWN_FIELD.into()) }
        })?;
        wire::end_field(self.out, start);
        Ok(())
    }

    fn encode_attributes(&mut self, tag: usize, json: &mut Cursor) -> Result<()> {
        enter_object(json)?;
        while let Some(name) = json.next_member() {
            self.encode_attribute(tag, &name, json).map_err(|error| error.with_member(&name))?;
        }
        Ok(())
    }

    #[inline]
    fn encode_attribute(&mut self, tag: usize, mut key: &[u8], json: &mut Cursor) -> Result<()> {
        if self.dialect == Dialect::Event && schema::is_marker_like(key) {
            key = Some(&key[1..]).filter(|key| key.starts_with(b"$")).ok_or(MARKER_NOT_SOLE_MEMBER)?;
        }
        let start = wire::begin_field(self.out, tag);
        wire::write_field(self.out, schema::KEY, Value::Bytes(key));
        self.encode_any_value(schema::VALUE, json)?;
        wire::end_field(self.out, start);
        Ok(())
    }

    /// Encodes a plain JSON value as an `AnyValue`.
    fn encode_any_value(&mut self, tag: usize, json: &mut Cursor) -> Result<()> {
        let start = wire::begin_field(self.out, tag);
        match json.peek_byte() {
            b'"' => wire::write_field(self.out, schema::STRING_VALUE, Value::Bytes(&read_string(json)?)),
            b't' | b'f' => self.encode_value(schema::BOOL_VALUE, Kind::Number(Number::Bool), true, json)?,
            b'n' => _ = json.read_value(),
            b'[' => {
                let array = wire::begin_field(self.out, schema::ARRAY_VALUE);
                for_each_element(json, |json| self.encode_any_value(schema::VALUES, json))?;
                wire::end_field(self.out, array);
            }
            b'{' => {
                if !self.encode_marker_object(json)? {
                    let list = wire::begin_field(self.out, schema::KVLIST_VALUE);
                    self.encode_attributes(schema::VALUES, json)?;
                    wire::end_field(self.out, list);
                }
            }
            _ => self.encode_any_number(json.read_value()),
        }
        wire::end_field(self.out, start);
        Ok(())
    }

    /// A number with a fraction or exponent is a double, any other an integer. One out of range becomes a string.
    fn encode_any_number(&mut self, text: &[u8]) {
        let typed = if text.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) {
            let bits = number::parse_double(text).filter(|&bits| f64::from_bits(bits).is_finite());
            bits.map(|bits| (schema::DOUBLE_VALUE, Value::Number(Width::Fixed64, bits)))
        } else {
            number::parse_int64(text).map(|bits| (schema::INT_VALUE, Value::Number(Width::Varint, bits)))
        };
        let (tag, value) = typed.unwrap_or((schema::STRING_VALUE, Value::Bytes(text)));
        wire::write_field(self.out, tag, value);
    }

    /// If the next value is a `$bytes` or `$double` object, encodes and consumes it and returns true.
    fn encode_marker_object(&mut self, json: &mut Cursor) -> Result<bool> {
        let mut lookahead = *json;
        if self.dialect != Dialect::Event || !lookahead.enter_container(b'{') {
            return Ok(false);
        }
        let Some(marker) = lookahead.next_member() else { return Ok(false) };
        let (tag, kind) = match &*marker {
            name if name == schema::BYTES_MARKER.as_bytes() => (schema::BYTES_VALUE, Kind::Base64),
            name if name == schema::DOUBLE_MARKER.as_bytes() => (schema::DOUBLE_VALUE, Kind::Number(Number::Double)),
            _ => return Ok(false),
        };
        self.encode_value(tag, kind, true, &mut lookahead)
            .and_then(|()| if lookahead.next_element() { Err(MARKER_NOT_SOLE_MEMBER.into()) } else { Ok(()) })
            .map_err(|error| error.with_member(&marker))?;
        *json = lookahead;
        Ok(true)
    }

    fn encode_base64(&mut self, tag: usize, text: &[u8]) -> Result<()> {
        let is_url_safe = text.iter().any(|byte| matches!(byte, b'-' | b'_'));
        let engine = if is_url_safe { &URL_SAFE_PAD_INDIFFERENT } else { &STANDARD_PAD_INDIFFERENT };
        let start = wire::begin_field(self.out, tag);
        engine.decode_vec(text, self.out).map_err(|_| "must be base64")?;
        wire::end_field(self.out, start);
        Ok(())
    }
}

#[inline]
pub fn enter_object(json: &mut Cursor) -> Result<()> {
    if json.enter_container(b'{') { Ok(()) } else { Err("must be an object".into()) }
}

fn for_each_element<'j>(
    json: &mut Cursor<'j>,
    mut on_element: impl FnMut(&mut Cursor<'j>) -> Result<()>,
) -> Result<()> {
    if !json.enter_container(b'[') {
        return Err("must be an array".into());
    }
    let mut index = 0;
    while json.next_element() {
        on_element(json).map_err(|error| error.with_index(index))?;
        index += 1;
    }
    Ok(())
}

#[inline]
fn read_string<'j>(json: &mut Cursor<'j>) -> Result<Cow<'j, [u8]>> {
    json.read_string().ok_or_else(|| "must be a string".into())
}

/// Decodes a hex ID that is empty or exactly fills `buffer`.
fn decode_id<'a>(digits: &[u8], buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    if digits.is_empty() {
        return Ok(&[]);
    }
    let reason = if buffer.len() == 8 { "must be 16 hex digits" } else { "must be 32 hex digits" };
    hex::decode_to_slice(digits, buffer).map_err(|_| reason)?;
    Ok(buffer)
}
