//! Lookup tables, whose rows the host stores.

use std::borrow::Cow;

#[cfg(not(target_family = "wasm"))]
use native as host;
use serde::de::DeserializeOwned;

use crate::batch::describe_error;
#[cfg(target_family = "wasm")]
use crate::bindings::tables as host;
use crate::reader::Reader;
use crate::{Json, Number, Raw, Result, writer};

const INVALID_KEY: &str = "a table key must be a string or an integer";

/// A lookup table that the step lists in `tables`.
#[derive(Clone, Copy, Debug)]
pub struct Table<'a> {
    name: &'a str,
}

/// Returns the lookup table called `name`.
pub fn table(name: &str) -> Table<'_> {
    Table { name }
}

impl Table<'_> {
    /// Deserializes the row for `key`, or returns `None` if there is none. `42` and `"42"` are the same key.
    pub fn get<T: DeserializeOwned>(&self, key: impl TableKey) -> Result<Option<T>> {
        let Some(json) = host::get(self.name, &key.to_key_text()?)? else { return Ok(None) };
        if let Ok(row) = T::deserialize(&mut Reader::new(&json)) {
            return Ok(Some(row));
        }
        // As in a record, the last duplicate member wins, but a derived struct rejects duplicates.
        let deduplicated = writer::to_string(&Json::from_reader(&mut Reader::new(&json)))?;
        T::deserialize(&mut Reader::new(&deduplicated))
            .map(Some)
            .map_err(|error| format!("a row of the table {:?}: {}", self.name, describe_error(&error)).into())
    }
}

/// A string or an integer, or JSON that is one of those.
pub trait TableKey {
    /// Returns the string, or the integer in decimal.
    fn to_key_text(&self) -> Result<Cow<'_, str>>;
}

impl<K: TableKey + ?Sized> TableKey for &K {
    fn to_key_text(&self) -> Result<Cow<'_, str>> {
        K::to_key_text(self)
    }
}

macro_rules! implement_table_key {
    ($convert:path: $($type:ty),*) => {$(
        impl TableKey for $type {
            fn to_key_text(&self) -> Result<Cow<'_, str>> {
                Ok($convert(self))
            }
        }
    )*};
}

implement_table_key!(borrow_text: str, String, Cow<'_, str>);
implement_table_key!(format_integer: i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);

fn borrow_text(text: &str) -> Cow<'_, str> {
    Cow::Borrowed(text)
}

fn format_integer(integer: &impl ToString) -> Cow<'static, str> {
    Cow::Owned(integer.to_string())
}

impl TableKey for Number {
    fn to_key_text(&self) -> Result<Cow<'_, str>> {
        let (integer, fraction) = self.as_str().split_once('.').unwrap_or((self.as_str(), ""));
        if integer.contains(['e', 'E']) || fraction.bytes().any(|byte| byte != b'0') {
            return Err(INVALID_KEY.into());
        }
        Ok(Cow::Borrowed(if integer == "-0" { "0" } else { integer }))
    }
}

impl TableKey for Json {
    fn to_key_text(&self) -> Result<Cow<'_, str>> {
        match self {
            Json::String(text) => text.to_key_text(),
            Json::Number(number) => number.to_key_text(),
            _ => Err(INVALID_KEY.into()),
        }
    }
}

impl TableKey for Raw {
    fn to_key_text(&self) -> Result<Cow<'_, str>> {
        let json = Json::from_reader(&mut Reader::new(self.get()));
        let text = json.to_key_text()?.into_owned();
        Ok(Cow::Owned(text))
    }
}

/// A module's unit tests run without a host.
#[cfg(not(target_family = "wasm"))]
pub mod native {
    use std::cell::RefCell;
    use std::collections::HashMap;

    use serde::Serialize;

    use super::TableKey;

    thread_local! {
        static TABLES: RefCell<HashMap<String, HashMap<String, String>>> = RefCell::default();
    }

    /// Replaces the rows of the table `name` on this thread, for a unit test. Panics on an invalid key or value.
    pub fn set_table_rows<K: TableKey, V: Serialize>(name: &str, rows: impl IntoIterator<Item = (K, V)>) {
        let encode_row = |(key, value): (K, V)| {
            let key_text = key.to_key_text().expect("a valid key").into_owned();
            (key_text, crate::writer::to_string(&value).expect("a value that serializes as JSON"))
        };
        let rows: HashMap<_, _> = rows.into_iter().map(encode_row).collect();
        TABLES.with_borrow_mut(|tables| tables.insert(name.to_owned(), rows));
    }

    pub fn get(name: &str, key: &str) -> Result<Option<String>, String> {
        TABLES.with_borrow(|tables| match tables.get(name) {
            Some(rows) => Ok(rows.get(key).cloned()),
            None => Err(format!("the table {name:?} is not defined; call `set_table_rows` in the test")),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::native::set_table_rows;
    use super::*;

    #[derive(Debug, Deserialize, PartialEq)]
    struct Customer {
        tier: u32,
    }

    #[test]
    fn integer_and_string_keys_find_the_same_row() {
        set_table_rows("customers", [(0, Raw::from_valid_json(r#"{"tier":"x","tier":2}"#))]);
        let (customers, expected) = (table("customers"), Some(Customer { tier: 2 }));
        assert_eq!(customers.get::<Customer>(0u64).unwrap(), expected);
        assert_eq!(customers.get::<Customer>("0").unwrap(), expected);
        assert_eq!(customers.get::<Customer>(Raw::from_valid_json("-0")).unwrap(), expected);
        assert_eq!(customers.get::<Customer>("00").unwrap(), None);
    }

    #[test]
    fn errors_name_the_cause_without_the_data() {
        set_table_rows("customers", [("a", Raw::from_valid_json(r#"{"tier":"secret"}"#))]);
        let get_error =
            |name: &str, key: &str| table(name).get::<Customer>(Raw::from_valid_json(key)).unwrap_err().to_string();
        assert_eq!(get_error("customers", "1.5"), INVALID_KEY);
        assert_eq!(get_error("customers", "null"), INVALID_KEY);
        assert_eq!(
            get_error("customers", r#""a""#),
            r#"a row of the table "customers": invalid type: string, expected u32"#
        );
        assert_eq!(get_error("orders", "1"), r#"the table "orders" is not defined; call `set_table_rows` in the test"#);
    }
}
