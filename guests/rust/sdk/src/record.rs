//! Common input types. A function may take any type that deserializes from the envelope.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

use crate::Json;
use crate::bindings::{self, types::Data};

/// Only the record's value. Use `Value<Option<T>>` to receive tombstones.
#[derive(Clone, Debug, PartialEq)]
pub struct Value<T = Json>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Value<T> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Envelope<T> {
            value: T,
        }
        Envelope::deserialize(deserializer).map(|envelope| Value(envelope.value))
    }
}

/// The whole envelope. Set `K` if a `key_decoder` produces JSON other than a string.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
pub struct Record<T = Json, K = String> {
    pub key: Option<K>,
    pub headers: BTreeMap<String, Option<String>>,
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// RFC 3339.
    pub timestamp: Option<String>,
    pub value: T,
}

impl<T, K> Record<T, K> {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.as_deref()
    }
}

/// The input of a decoder.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Encoded {
    pub topic: String,
    /// In record order, including duplicate names.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    pub value: Vec<u8>,
}

impl Encoded {
    pub(crate) fn new(topic: &str, record: bindings::Encoded) -> Encoded {
        let to_bytes = |data| match data {
            Data::Text(text) => text.into_bytes(),
            Data::Bytes(bytes) => bytes,
        };
        let headers = record.headers.into_iter().map(|header| (header.name, header.value.map(to_bytes))).collect();
        Encoded { topic: topic.to_owned(), headers, value: record.value }
    }
}
