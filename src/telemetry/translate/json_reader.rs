//! Deserializes JSON directly into the model structs, without an intermediate tree.

use std::borrow::Cow;
use std::str::FromStr;

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, KeyValueList};

use super::Result;
use super::limits::LimitCounter;
use super::otlp::{build_attribute, deduplicate_attributes};
use crate::json::{self, Cursor};

/// Deeper arrays and objects are kept as JSON text: each level uses three of the 100 that Protobuf decoders allow.
pub const MAX_VALUE_DEPTH: usize = 24;

/// Each method consumes one JSON value.
pub struct Reader<'a> {
    cursor: Cursor<'a>,
    pub limits: &'a mut LimitCounter,
}

pub fn read_document<T>(
    bytes: &[u8],
    limits: &mut LimitCounter,
    read_root: impl FnOnce(&mut Reader) -> Result<T>,
) -> Result<T> {
    let text = json::strip_bom(bytes);
    let repaired =
        json::validate_json(text).map_err(|error| format!("invalid JSON: {error}"))?.replace_lone_surrogates(text);
    read_root(&mut Reader { cursor: Cursor::new(repaired.as_deref().unwrap_or(text)), limits })
}

impl<'a> Reader<'a> {
    /// Builds a struct from the non-null members. Errors are prefixed with the member name, so `on_member` must fail
    /// only for known names: other names are record contents.
    pub fn read_object<T: Default>(
        &mut self,
        mut on_member: impl FnMut(&mut Self, &mut T, &str) -> Result<()>,
    ) -> Result<T> {
        let mut object = T::default();
        self.read_members(|json, name| {
            if json.skip_null() {
                return Ok(());
            }
            on_member(json, &mut object, name).map_err(|error| format!("{name}: {error}"))
        })?;
        Ok(object)
    }

    pub fn read_members(&mut self, mut on_member: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        if !self.cursor.enter_container(b'{') {
            return Err("expected an object".into());
        }
        while let Some(name) = self.cursor.next_member() {
            self.limits.count_item()?;
            on_member(self, &decode_utf8(name))?;
        }
        Ok(())
    }

    pub fn read_list<T>(&mut self, mut read_element: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if !self.cursor.enter_container(b'[') {
            return Err("expected an array".into());
        }
        let mut list = Vec::new();
        while self.cursor.next_element() {
            self.limits.count_item()?;
            list.push(read_element(self)?);
        }
        Ok(list)
    }

    pub fn skip_value(&mut self) {
        self.cursor.read_value();
    }

    /// Consumes the next value only if it is null.
    pub fn skip_null(&mut self) -> bool {
        let is_null = self.cursor.peek_byte() == b'n';
        if is_null {
            self.skip_value();
        }
        is_null
    }

    /// Returns the unescaped content of a string, or the JSON text of any other value.
    pub fn read_text(&mut self) -> Cow<'a, str> {
        let string = self.cursor.read_string();
        decode_utf8(string.unwrap_or_else(|| Cow::Borrowed(self.cursor.read_value())))
    }

    pub fn read_string(&mut self) -> Result<String> {
        self.cursor
            .read_string()
            .map(|string| decode_utf8(string).into_owned())
            .ok_or_else(|| "expected a string".into())
    }

    /// Numbers may be quoted, as in the Protobuf JSON mapping.
    pub fn parse_value<T: FromStr>(&mut self, expected: &str) -> Result<T> {
        self.read_text().parse().map_err(|_| format!("expected {expected}"))
    }

    /// Reads an enum value given as a number or as one of `names`.
    pub fn read_enum(&mut self, names: &[&str]) -> Result<i32> {
        let text = self.read_text();
        let by_name = names.iter().position(|name| name.eq_ignore_ascii_case(&text)).map(|number| number as i32);
        by_name.or_else(|| text.parse().ok()).ok_or_else(|| format!("expected one of {}", names.join(", ")))
    }

    /// Reads any JSON value as an OTLP value. `depth` is its nesting depth within the attribute.
    pub fn read_value(&mut self, depth: usize) -> Result<Option<Value>> {
        if self.skip_null() {
            return Ok(None);
        }
        Ok(Some(match self.cursor.peek_byte() {
            b'{' if depth < MAX_VALUE_DEPTH => {
                Value::KvlistValue(KeyValueList { values: self.read_attributes(depth + 1)? })
            }
            b'[' if depth < MAX_VALUE_DEPTH => {
                let values = self.read_list(|json| Ok(AnyValue { value: json.read_value(depth + 1)? }))?;
                Value::ArrayValue(ArrayValue { values })
            }
            b'"' | b'{' | b'[' => Value::StringValue(self.read_text().into_owned()),
            b't' | b'f' => Value::BoolValue(self.read_text() == "true"),
            _ => parse_number_or_string(&self.read_text()),
        }))
    }

    pub fn read_attributes(&mut self, depth: usize) -> Result<Vec<KeyValue>> {
        let mut attributes = Vec::new();
        self.read_members(|json, name| {
            attributes.push(build_attribute(name, json.read_value(depth)?));
            Ok(())
        })?;
        Ok(deduplicate_attributes(attributes))
    }
}

/// Parses `text` as an i64 or a finite double, and falls back to a string.
pub fn parse_number_or_string(text: &str) -> Value {
    let number = if text.contains(['.', 'e', 'E']) {
        text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::DoubleValue)
    } else {
        text.parse().ok().map(Value::IntValue)
    };
    number.unwrap_or_else(|| Value::StringValue(text.into()))
}

fn decode_utf8(bytes: Cow<'_, [u8]>) -> Cow<'_, str> {
    match bytes {
        Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
        Cow::Owned(bytes) => Cow::Owned(String::from_utf8(bytes).unwrap_or_default()),
    }
}
