//! Dynamic JSON values whose numbers keep their source text. `serde_json::Value` would round them to `f64`.

use std::cmp::Ordering;
use std::iter::from_fn;
use std::ops::Index;

use indexmap::IndexMap;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Raw;
use crate::reader::Reader;

/// A JSON number that serializes as its source text.
#[derive(Clone, Debug)]
pub struct Number(Box<str>);

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Json {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(String),
    Array(Vec<Json>),
    Object(IndexMap<String, Json>),
}

impl Number {
    /// Writes a whole `number` as an integer, unlike an `f64`, which gets `.0`. Fails if it is NaN or infinite.
    pub fn from_f64(number: f64) -> crate::Result<Number> {
        if number.is_finite() {
            Ok(Number(number.to_string().into()))
        } else {
            Err("the number is NaN or infinite".into())
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The nearest `f64`.
    pub fn as_f64(&self) -> f64 {
        self.as_str().parse().expect("every JSON number is a valid float")
    }

    /// Returns `None` unless the source text is an integer in the range of `i64`.
    pub fn as_i64(&self) -> Option<i64> {
        self.as_str().parse().ok()
    }
}

/// Two numbers are equal if their source text is equal.
impl PartialEq for Number {
    fn eq(&self, other: &Number) -> bool {
        self.as_str() == other.as_str()
    }
}

impl PartialEq<f64> for Number {
    fn eq(&self, other: &f64) -> bool {
        self.as_f64() == *other
    }
}

impl PartialOrd<f64> for Number {
    fn partial_cmp(&self, other: &f64) -> Option<Ordering> {
        self.as_f64().partial_cmp(other)
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Raw::from_valid_json(&self.0).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Json::deserialize(deserializer)? {
            Json::Number(number) => Ok(number),
            _ => Err(D::Error::custom("expected a number")),
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&Raw>::deserialize(deserializer).map(|raw| Json::from_reader(&mut Reader::new(raw.get())))
    }
}

impl Json {
    pub(crate) fn from_reader(reader: &mut Reader) -> Json {
        // The host has replaced lone surrogates, the only valid JSON strings that are not valid UTF-8.
        let read_string = |reader: &mut Reader| String::deserialize(reader).expect("a valid string");
        match reader.peek() {
            b'"' => Json::String(read_string(reader)),
            b'[' => Json::Array(from_fn(|| reader.advance_to_item().then(|| Json::from_reader(reader))).collect()),
            b'{' => {
                let read_member = |reader: &mut Reader| {
                    let name = read_string(reader);
                    reader.skip_colon();
                    (name, Json::from_reader(reader))
                };
                Json::Object(from_fn(|| reader.advance_to_item().then(|| read_member(reader))).collect())
            }
            _ => match reader.skip_value() {
                "null" => Json::Null,
                literal @ ("true" | "false") => Json::Bool(literal == "true"),
                number => Json::Number(Number(number.into())),
            },
        }
    }

    /// Converts a serializable `value` to a JSON tree.
    pub fn of(value: impl Serialize) -> crate::Result<Json> {
        Ok(Json::from_reader(&mut Reader::new(&crate::writer::to_string(&value)?)))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Json::Null)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Json::String(text) = self { Some(text) } else { None }
    }

    pub fn as_f64(&self) -> Option<f64> {
        if let Json::Number(number) = self { Some(number.as_f64()) } else { None }
    }

    pub fn as_array(&self) -> Option<&[Json]> {
        if let Json::Array(items) = self { Some(items) } else { None }
    }
}

/// Returns `Json::Null` if the member is missing or `self` is not an object.
impl Index<&str> for Json {
    type Output = Json;

    fn index(&self, name: &str) -> &Json {
        (if let Json::Object(members) = self { members.get(name) } else { None }).unwrap_or(&Json::Null)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn from_f64_writes_a_whole_number_as_an_integer() {
        assert_eq!(Number::from_f64(1100.0).unwrap().as_str(), "1100");
        assert_eq!(Number::from_f64(-0.25).unwrap().as_str(), "-0.25");
        assert!(Number::from_f64(f64::NAN).is_err());
    }

    #[test]
    fn round_trip_preserves_number_text_and_member_order() {
        let text = r#"{"z":[9007199254740993,18446744073709551616,1.10,1e400,-0,1E+2],"a":{"é":null}}"#;
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Json>(text).unwrap()).unwrap(), text);
    }
}
