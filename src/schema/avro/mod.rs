//! Transcodes between Avro datums and JSON text, without an intermediate value tree.

mod connect;
pub(super) mod decimal;
mod decode;
mod encode;
mod node;
mod parse;
mod scalar;
mod strings;
#[cfg(test)]
mod tests;
pub(super) mod time;
mod validation;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;

pub use decode::Reader;
use node::{Node, NodeId};

pub use parse::strip_comments;

use super::connect::LogicalType;
use crate::json::{self, FieldMask, Segment, ValidationError, ValueType};

/// The maximum nesting depth of records, arrays, maps and wrapped unions. It reserves 8 levels for an envelope.
const MAX_DEPTH: usize = json::MAX_DEPTH - 8;

pub struct Schema {
    nodes: Arc<[Node]>,
    root: NodeId,
    /// The types that `connect.name` specifies. They do not affect decoding or encoding.
    connect_types: HashMap<NodeId, LogicalType>,
}

impl Schema {
    /// `references` are the texts of the schemas that `text` references by name, dependencies first.
    pub fn parse(text: &str, references: &[&str]) -> Result<Schema, String> {
        parse::parse_schema(text, references)
    }

    /// Whether the schema is plain `"bytes"`. Confluent's serializers omit its length prefix, unlike this module.
    pub fn is_bytes(&self) -> bool {
        matches!(self.nodes[self.root], Node::Bytes)
    }

    /// The type of the decoded JSON at `path`.
    pub fn find_type(&self, path: &[Segment]) -> ValueType {
        let (mut node, mut path) = (&self.nodes[self.root], path);
        loop {
            if let Node::Optional { inner, .. } = node {
                node = &self.nodes[*inner];
            }
            let Some((segment, rest)) = path.split_first() else { break };
            let child = match (node, segment) {
                (Node::Record(fields), Segment::Member(name)) => {
                    fields.find_index(name.as_bytes(), 0).map(|index| fields.entries[index].item.id)
                }
                (Node::Union(branches), Segment::Member(name)) => {
                    branches.find_index(name.as_bytes(), 0).map(|index| branches.entries[index].item)
                }
                (Node::Map(item), Segment::Member(_)) | (Node::Array(item), Segment::Element(_)) => Some(*item),
                _ => None,
            };
            let Some(child) = child else { return ValueType::Missing };
            (node, path) = (&self.nodes[child], rest);
        }
        match node {
            Node::Boolean => ValueType::Boolean,
            Node::Int | Node::Long | Node::Float | Node::Double | Node::Decimal(_) => ValueType::Numeric,
            Node::Bytes | Node::String | Node::Fixed(_) | Node::Uuid | Node::Time(_) => ValueType::Text,
            Node::Enum(symbols) => {
                ValueType::Enum(symbols.entries.iter().map(|symbol| symbol.name.to_string()).collect())
            }
            _ => ValueType::Container,
        }
    }

    pub fn create_reader(&self, field_mask: &FieldMask) -> Reader {
        Reader::new(self, field_mask)
    }

    /// Appends the datum for `json`, which must be valid JSON. Appends nothing on error.
    pub fn encode_json(&self, json: &[u8], out: &mut Vec<u8>) -> Result<(), ValidationError> {
        encode::encode_json(self, json, out)
    }
}
