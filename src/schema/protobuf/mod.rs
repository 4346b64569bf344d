//! Decodes Protobuf messages to JSON text: the canonical proto3 mapping, with the schema's original field names.
//!
//! A schema is compiled once into tables. Each message is then indexed, which resolves repeated, merged and overridden
//! fields, and is written from that index.

mod builtin;
mod link;
mod program;
mod select;
#[cfg(test)]
mod tests;
mod trim;
mod well_known;
mod wire;
mod write;

use std::path::Path;
use std::sync::Arc;

use self::link::LinkedSchema;
use self::program::{FieldSelection, Kind, Program, Shape};
pub use self::select::Selector;
use crate::json::{self, FieldMask, Segment, ValueType};

/// The maximum message nesting depth. Each level adds at most an object and an array to the JSON.
const MAX_DEPTH: usize = (json::MAX_DEPTH - 8) / 2;

pub struct Schema {
    linked: LinkedSchema,
    program: Arc<Program>,
}

impl Schema {
    /// Parses a schema from a registry. `text` is .proto source or the base64 of a `FileDescriptorProto`, and `imports`
    /// holds names and texts in either form. The registries' built-in files need no entry.
    pub fn parse(text: &str, imports: &[(&str, &str)]) -> Result<Schema, String> {
        Schema::new(link::link_texts(text, imports)?)
    }

    /// Loads a binary descriptor set, or a .proto file whose imports are in its directory or an ancestor.
    pub fn from_file(path: &Path) -> Result<Schema, String> {
        Schema::new(link::link_file(path)?)
    }

    fn new(linked: LinkedSchema) -> Result<Schema, String> {
        Ok(Schema { program: Arc::new(Program::new(&linked.pool)?), linked })
    }

    /// A map or well-known type is written in full if `field_mask` selects any part of it.
    pub fn create_reader(&self, message: &Selector, field_mask: &FieldMask) -> Result<Reader, String> {
        let root = self.program.ids[message.find_message(&self.linked)?.full_name()];
        Ok(Reader {
            program: Arc::clone(&self.program),
            root,
            selection: FieldSelection::new(&self.program, root, field_mask),
        })
    }
}

pub struct Reader {
    program: Arc<Program>,
    root: usize,
    selection: FieldSelection,
}

impl Reader {
    /// The type of the decoded JSON at `path`.
    pub fn find_type(&self, path: &[Segment]) -> ValueType {
        self.program.find_type(Kind::Message(self.root), path)
    }

    /// The names of the message's fields that have presence, which the JSON omits while they are unset.
    pub fn iter_optional_fields(&self) -> impl Iterator<Item = &str> {
        let message = &self.program.messages[self.root];
        let fields =
            message.fields.iter().filter(|field| message.well_known_type.is_none() && field.shape == Shape::Explicit);
        fields.map(|field| field.name.as_str())
    }

    /// Appends one compact JSON value of at most `limit` bytes, or fails and appends nothing.
    pub fn to_json(&self, message: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), String> {
        let start = out.len();
        write::write_json(self, message, out, start.saturating_add(limit)).map_err(|error| {
            out.truncate(start);
            error.into_string()
        })
    }
}
