//! Collects the rows of a file or a query, in which each key must occur once.

use super::config::KeyPath;
use crate::json::{self, Cursor};
use crate::state::StateError;
use crate::table::{RowStore, TableStorage, write_key};

pub struct Snapshot<'a> {
    pub rows: RowStore,
    storage: &'a TableStorage,
    key_path: &'a KeyPath,
    key: Vec<u8>,
}

impl<'a> Snapshot<'a> {
    pub fn new(key_path: &'a KeyPath, storage: &'a TableStorage) -> Snapshot<'a> {
        Snapshot { rows: RowStore::default(), storage, key_path, key: Vec::new() }
    }

    /// The error continues from "the row".
    pub fn add_json_row(&mut self, text: &[u8]) -> Result<(), String> {
        let scanned = json::validate_json(text).map_err(|error| format!("is not JSON: {error}"))?;
        let repaired = scanned.replace_lone_surrogates(text);
        let (row, path) = (repaired.as_deref().unwrap_or(text).trim_ascii(), &self.key_path);
        self.key.clear();
        let has_key = Cursor::new(row).find_path(&path.segments).is_some_and(|json| write_key(json, &mut self.key));
        if !has_key || self.key.is_empty() {
            return Err(format!("has no value for the key `{}`", path.text.escape_debug()));
        }
        let describe_error = |error: StateError| format!("cannot be stored: {}", error.0);
        if self.rows.write_value(&self.key, Some(row)).map_err(describe_error)? {
            return Err(format!("repeats the key `{}` of an earlier row", path.text.escape_debug()));
        }
        self.rows.shrink_memory(self.storage).map_err(describe_error)
    }
}
