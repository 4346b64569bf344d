//! Unparsed JSON text.

use std::fmt;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

/// The newtype name that identifies a [`Raw`] to the SDK's reader and writer.
pub(crate) const RAW_TYPE_NAME: &str = "$wasmweir::Raw";
/// The name prefix that identifies serde_json's own raw types, such as `RawValue`.
pub(crate) const SERDE_JSON_RAW_PREFIX: &str = "$serde_json::private::";

/// Any JSON, as its exact text. A field of type `&Raw` is neither parsed nor copied.
#[derive(Debug, PartialEq)]
#[repr(transparent)]
pub struct Raw(str);

impl Raw {
    #[inline]
    pub(crate) fn from_valid_json(json: &str) -> &Raw {
        // SAFETY: `Raw` is a transparent wrapper of `str`.
        unsafe { &*(json as *const str as *const Raw) }
    }

    pub fn get(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Raw {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for &'a Raw {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct RawVisitor;

        impl<'de> Visitor<'de> for RawVisitor {
            type Value = &'de Raw;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("any JSON")
            }

            #[inline]
            fn visit_borrowed_str<E>(self, json: &'de str) -> Result<&'de Raw, E> {
                Ok(Raw::from_valid_json(json))
            }

            // serde_json's deserializer calls this method.
            fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<&'de Raw, D::Error> {
                <&RawValue>::deserialize(deserializer).map(|json| Raw::from_valid_json(json.get()))
            }
        }

        deserializer.deserialize_newtype_struct(RAW_TYPE_NAME, RawVisitor)
    }
}

impl Serialize for Raw {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct RawText<'a>(&'a str);

        impl Serialize for RawText<'_> {
            #[inline]
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                // The SDK's writer returns `false` here to request the raw text.
                if !serializer.is_human_readable() {
                    return serializer.serialize_str(self.0);
                }
                serde_json::from_str::<&RawValue>(self.0).map_err(serde::ser::Error::custom)?.serialize(serializer)
            }
        }

        serializer.serialize_newtype_struct(RAW_TYPE_NAME, &RawText(&self.0))
    }
}
