//! One worker's Connect schemas, so that each is compiled once instead of once per record.

use std::collections::HashMap;

use super::{ConnectSchema, embedded};
use crate::schema::{RecordPart, avro};

const MAX_SCHEMAS: usize = 4096;
const MAX_TEXT_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct SchemaCache {
    schemas: Vec<ConnectSchema>,
    indexes_by_reader: HashMap<u16, u16>,
    indexes_by_text: HashMap<Box<[u8]>, u16>,
    text_bytes: usize,
    /// Consecutive records usually embed the same text, and comparing it is faster than hashing it.
    last_text: Vec<u8>,
    last_index: u16,
}

impl SchemaCache {
    /// Invalidates all indexes if the cache exceeds its limits.
    pub fn clear_if_full(&mut self) {
        if self.schemas.len() > MAX_SCHEMAS || self.text_bytes > MAX_TEXT_BYTES {
            *self = SchemaCache::default();
        }
    }

    pub fn get_schema(&self, index: u16) -> &ConnectSchema {
        &self.schemas[usize::from(index)]
    }

    /// Returns the index for `schema`, which `reader_index` identifies.
    pub fn resolve_avro(&mut self, reader_index: u16, schema: &avro::Schema, part: RecordPart) -> Result<u16, String> {
        if let Some(&index) = self.indexes_by_reader.get(&reader_index) {
            return Ok(index);
        }
        let index = self.add_schema(schema.to_connect_schema(part))?;
        self.indexes_by_reader.insert(reader_index, index);
        Ok(index)
    }

    /// Returns the index for `text`, the JSON of an embedded schema.
    pub fn resolve_embedded(&mut self, text: &[u8], part: RecordPart) -> Result<u16, String> {
        if self.last_text != text {
            if !self.indexes_by_text.contains_key(text) {
                let index = self.add_schema(embedded::parse_schema(text, part)?)?;
                self.indexes_by_text.insert(text.into(), index);
                self.text_bytes += text.len();
            }
            self.last_index = self.indexes_by_text[text];
            text.clone_into(&mut self.last_text);
        }
        Ok(self.last_index)
    }

    fn add_schema(&mut self, schema: ConnectSchema) -> Result<u16, String> {
        let index = u16::try_from(self.schemas.len()).map_err(|_| "the records have too many distinct schemas")?;
        self.schemas.push(schema);
        Ok(index)
    }
}
