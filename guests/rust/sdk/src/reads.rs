//! Infers the paths that a type reads, by running its `Deserialize` impl on a probe that records the requested fields.

use std::any::type_name;
use std::cell::Cell;

use serde::de::value::{Error, StrDeserializer};
use serde::de::{DeserializeSeed, Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use crate::guard::TypeNames;

const ENVELOPE_FIELDS: [&str; 7] = ["key", "headers", "topic", "partition", "offset", "timestamp", "value"];

#[derive(Debug, Default, PartialEq)]
pub struct Projection {
    /// `None` if the type reads the whole envelope.
    pub paths: Option<Vec<String>>,
    /// The types that hold only a projection of the record's value.
    pub partial_types: Vec<TypeNames>,
}

/// A struct's names, and those of its fields.
type StructShape = (TypeNames, &'static [&'static str]);

pub fn infer_projection<'de, T: Deserialize<'de>>() -> Result<Projection, String> {
    let Some((TypeNames { rust: name, .. }, fields)) = probe_type::<T>(&[]).0 else { return Ok(Projection::default()) };
    if let Some(field) = fields.iter().find(|field| !ENVELOPE_FIELDS.contains(field)) {
        return Err(format!(
            "`{field}` is not a field of the envelope; to read the value, use the parameter type Value<{name}>"
        ));
    }
    let mut projection = Projection { paths: Some(Vec::new()), partial_types: Vec::new() };
    for field in fields {
        let max_depth = if *field == "value" { 32 } else { usize::from(*field == "headers") };
        collect_paths::<T>(&mut vec![field], &mut Vec::new(), max_depth, &mut projection);
    }
    Ok(projection)
}

fn collect_paths<'de, T: Deserialize<'de>>(
    path: &mut Vec<&'static str>,
    ancestors: &mut Vec<TypeNames>,
    max_depth: usize,
    projection: &mut Projection,
) {
    // Descent stops at a recursive type, and at a `deny_unknown_fields` type, which must receive unknown fields to
    // reject them.
    let is_strict = probe_type::<T>(&[&path[..], &["\0"]].concat())
        .1
        .is_some_and(|error| error.to_string().starts_with("unknown field"));
    let max_depth = if is_strict { 0 } else { max_depth };
    match probe_type::<T>(path)
        .0
        .filter(|(name, fields)| ancestors.len() < max_depth && !ancestors.contains(name) && !fields.is_empty())
    {
        Some((name, fields)) => {
            projection.partial_types.extend((path[0] == "value").then_some(name));
            ancestors.push(name);
            for field in fields {
                path.push(field);
                collect_paths::<T>(path, ancestors, max_depth, projection);
                path.pop();
            }
            ancestors.pop();
        }
        None => {
            let segments = path[1..].iter().map(|&name| match name.is_empty() || name.contains(['.', '[', ']']) {
                true => format!("[{}]", serde_json::Value::from(name)),
                false => format!(".{name}"),
            });
            projection.paths.get_or_insert_default().push(path[0].to_owned() + &segments.collect::<String>());
        }
    }
}

/// Returns the struct that `T` expects at `path`, if any, and the error that ended deserialization.
fn probe_type<'de, T: Deserialize<'de>>(path: &[&'static str]) -> (Option<StructShape>, Option<Error>) {
    let found = Cell::new(None);
    let error = T::deserialize(Probe { path, found: &found }).err();
    (found.get(), error)
}

/// A deserializer that supplies only the fields in `path`, then records in `found` the struct expected there.
#[derive(Clone, Copy)]
struct Probe<'a> {
    path: &'a [&'static str],
    found: &'a Cell<Option<StructShape>>,
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("probed"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if !self.path.is_empty() {
            return visitor.visit_map(self);
        }
        self.found.set(Some((TypeNames { rust: type_name::<V::Value>(), serde: name }, fields)));
        self.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Probe<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.path.first().map(|name| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(Probe { path: &std::mem::take(&mut self.path)[1..], found: self.found })
    }
}

#[cfg(test)]
#[expect(dead_code, reason = "only the shapes of these types matter")]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::{Json, Value};

    #[derive(Deserialize)]
    struct Order {
        #[serde(rename = "a.b", alias = "old")]
        amount: f64,
        customer: Option<Customer>,
        items: Vec<Customer>,
        parent: Option<Box<Order>>,
        open: Flattened,
        strict: Strict,
    }

    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Strict {
        id: String,
    }

    #[derive(Deserialize)]
    struct Customer {
        id: String,
    }

    #[derive(Deserialize)]
    struct Flattened {
        id: String,
        #[serde(flatten)]
        rest: HashMap<String, String>,
    }

    #[test]
    fn infers_paths_from_struct_fields() {
        let paths = infer_projection::<Value<Order>>().unwrap().paths.unwrap().join(" ").replace('"', "");
        assert_eq!(paths, "value[a.b] value.old value.customer.id value.items value.parent value.open value.strict");
        assert_eq!(infer_projection::<Value<Json>>().unwrap().paths.unwrap(), ["value"]);
        assert_eq!(infer_projection::<Json>().unwrap().paths, None);
    }

    #[test]
    fn rejects_value_type_used_as_envelope() {
        assert!(infer_projection::<Customer>().unwrap_err().contains("Value<"));
    }
}
