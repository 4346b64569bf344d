//! Kafka Connect schemas, which say how to convert the logical types in a row's JSON.

mod cache;
mod embedded;
mod logical_type;
#[cfg(test)]
mod tests;

pub(super) use cache::SchemaCache;
pub(super) use logical_type::LogicalType;

use super::{RecordPart, TOO_LARGE};
use crate::json::{self, Cursor, Segment, ValidationError};

/// An index into the nodes of a schema.
type NodeId = usize;

pub(super) enum Node {
    /// A type whose JSON needs no conversion.
    Plain {
        is_numeric: bool,
    },
    Logical(LogicalType),
    Array(NodeId),
    Map(NodeId),
    /// The fields, sorted by name.
    Struct(Vec<(Box<[u8]>, NodeId)>),
}

impl Node {
    pub(super) fn from_fields<'a>(fields: impl IntoIterator<Item = (&'a str, NodeId)>) -> Node {
        let mut fields: Vec<(Box<[u8]>, NodeId)> =
            fields.into_iter().map(|(name, id)| (name.as_bytes().into(), id)).collect();
        fields.sort_unstable();
        Node::Struct(fields)
    }
}

/// The type of a key, or of the row in a change event. The default schema converts nothing.
#[derive(Default)]
pub struct ConnectSchema {
    nodes: Vec<Node>,
    root: Option<NodeId>,
}

impl ConnectSchema {
    /// `root` is the type of a whole key or change event, as `part` specifies.
    pub(super) fn new(nodes: Vec<Node>, root: NodeId, part: RecordPart) -> ConnectSchema {
        let mut schema = ConnectSchema { nodes, root: Some(root) };
        if part == RecordPart::Value {
            schema.root = schema.find_member(schema.root, b"after");
        }
        schema
    }

    /// Appends the converted form of `json`, a whole key or row. Fails if `out` grows beyond `limit` bytes.
    pub fn write_root(&self, json: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), ValidationError> {
        self.write_value(self.root, &mut Cursor::new(json), out, limit)
    }

    /// Like [`ConnectSchema::write_root`], for the value of the column `name`.
    pub fn write_column(
        &self,
        name: &[u8],
        json: &[u8],
        out: &mut Vec<u8>,
        limit: usize,
    ) -> Result<(), ValidationError> {
        self.write_value(self.find_member(self.root, name), &mut Cursor::new(json), out, limit)
            .map_err(|error| error.with_member(name))
    }

    pub(super) fn is_numeric(&self, path: &[Segment]) -> bool {
        let id = path.iter().fold(self.root, |id, segment| match (segment, self.get_node(id)) {
            (Segment::Member(name), _) => self.find_member(id, name.as_bytes()),
            (_, Some(Node::Array(item))) => Some(*item),
            _ => None,
        });
        match self.get_node(id) {
            Some(Node::Plain { is_numeric }) => *is_numeric,
            Some(Node::Logical(logical_type)) => logical_type.is_decimal(),
            _ => false,
        }
    }

    fn get_node(&self, id: Option<NodeId>) -> Option<&Node> {
        id.map(|id| &self.nodes[id])
    }

    fn find_member(&self, id: Option<NodeId>, name: &[u8]) -> Option<NodeId> {
        match self.get_node(id)? {
            Node::Struct(fields) => {
                fields.binary_search_by(|field| field.0[..].cmp(name)).ok().map(|index| fields[index].1)
            }
            Node::Map(item) => Some(*item),
            _ => None,
        }
    }

    /// Recursion is bounded by the depth of the JSON, even for a recursive schema.
    fn write_value(
        &self,
        id: Option<NodeId>,
        cursor: &mut Cursor,
        out: &mut Vec<u8>,
        limit: usize,
    ) -> Result<(), ValidationError> {
        match self.get_node(id) {
            Some(Node::Logical(logical_type)) if cursor.peek_byte() != b'n' => {
                logical_type.write_json(cursor.read_value(), out, limit).map_err(ValidationError::new)?
            }
            Some(Node::Array(item)) if cursor.enter_container(b'[') => {
                out.push(b'[');
                let mut index = 0;
                while cursor.next_element() {
                    out.extend((index > 0).then_some(b','));
                    self.write_value(Some(*item), cursor, out, limit).map_err(|error| error.with_index(index))?;
                    index += 1;
                }
                out.push(b']');
            }
            Some(node @ (Node::Struct(_) | Node::Map(_))) if cursor.enter_container(b'{') => {
                out.push(b'{');
                let members_start = out.len();
                while let Some(name) = cursor.next_member() {
                    out.extend((out.len() > members_start).then_some(b','));
                    json::write_string(out, &name);
                    out.push(b':');
                    // A map's keys are record data, which an error must not contain.
                    self.write_value(self.find_member(id, &name), cursor, out, limit).map_err(|error| match node {
                        Node::Map(_) => error.with_wildcard(),
                        _ => error.with_member(&name),
                    })?;
                }
                out.push(b'}');
            }
            _ => out.extend_from_slice(cursor.read_value()),
        }
        if out.len() > limit { Err(ValidationError::new(format!("is too large: {TOO_LARGE}"))) } else { Ok(()) }
    }
}
