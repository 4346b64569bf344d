//! The parts of the wrapped envelope that a module has declared, as a tree.

use super::event_view::EventView;
use crate::json::{self, FieldMask, NodeId, PathExtractor, Segment};
use crate::record::{Field, Scope};

pub struct Projection {
    /// In preorder, with the members of each object in declaration order. The first is the envelope.
    pub nodes: Vec<Node>,
    /// No paths are declared.
    pub is_whole: bool,
}

pub struct Node {
    pub name: String,
    /// The name as JSON, with a colon.
    prefix: Vec<u8>,
    source: NodeSource,
    pub descendant_count: usize,
}

enum NodeSource {
    /// The envelope or its headers, with only some members.
    Object,
    /// A member of the envelope, which is `null` if it is missing.
    Member(Field),
    Header(Field),
    /// The value or a part of it. With descendants, an object has only those.
    Value(NodeId),
}

pub enum NodeValue<'a> {
    Missing,
    /// An object whose members are the node's children.
    Projection,
    Json(&'a [u8]),
}

impl Node {
    pub fn is_within_value(&self) -> bool {
        matches!(self.source, NodeSource::Value(_))
    }

    /// `buffer` holds the result if the record does not have it as JSON.
    #[inline]
    pub fn read_value<'a>(&self, view: EventView<'a>, buffer: &'a mut Vec<u8>) -> NodeValue<'a> {
        match &self.source {
            NodeSource::Value(node) => match view.get_path_json(*node) {
                Some([b'{', ..]) if self.descendant_count > 0 => NodeValue::Projection,
                json => json.map_or(NodeValue::Missing, NodeValue::Json),
            },
            NodeSource::Object => NodeValue::Projection,
            NodeSource::Header(field) if !view.has_field(field) => NodeValue::Missing,
            NodeSource::Member(field) | NodeSource::Header(field) => {
                buffer.clear();
                view.write_json(field, buffer);
                NodeValue::Json(buffer)
            }
        }
    }
}

impl Projection {
    /// `None` selects the whole envelope. The paths within the value are added to `extractor`.
    pub fn new(declared_fields: Option<&[Field]>, extractor: &mut PathExtractor) -> Projection {
        let (envelope_fields, mut projection) =
            (Field::ENVELOPE, Projection { nodes: Vec::new(), is_whole: declared_fields.is_none() });
        let declared_fields = declared_fields.unwrap_or(&envelope_fields);
        projection.add_node("", NodeSource::Object, |projection| {
            for (name, field) in Scope::Record.get_root_names().iter().zip(&envelope_fields) {
                projection.add_member(name, field, declared_fields, extractor);
            }
        });
        projection
    }

    fn add_node(&mut self, name: &str, source: NodeSource, add_children: impl FnOnce(&mut Projection)) {
        let (index, mut prefix) = (self.nodes.len(), Vec::new());
        json::write_string(&mut prefix, name.as_bytes());
        prefix.push(b':');
        self.nodes.push(Node { name: name.to_owned(), prefix, source, descendant_count: 0 });
        add_children(self);
        self.nodes[index].descendant_count = self.nodes.len() - index - 1;
    }

    fn add_member(&mut self, name: &str, field: &Field, declared_fields: &[Field], extractor: &mut PathExtractor) {
        let is_whole = declared_fields.contains(field)
            || matches!(field, Field::Key(_)) && declared_fields.iter().any(Field::is_within_key);
        match field {
            Field::Value(..) if declared_fields.iter().any(Field::is_value) => {
                let mut mask = FieldMask::EMPTY;
                for declared in declared_fields {
                    if let Field::Value(path, _) = declared {
                        mask.add(path);
                    }
                }
                self.add_value(name, &mask, PathExtractor::ROOT, extractor);
            }
            _ if is_whole => self.add_node(name, NodeSource::Member(field.clone()), |_| {}),
            Field::Headers if declared_fields.iter().any(|declared| matches!(declared, Field::Header(_))) => {
                self.add_node(name, NodeSource::Object, |projection| {
                    for (index, declared) in declared_fields.iter().enumerate() {
                        if let (Field::Header(name), false) = (declared, declared_fields[..index].contains(declared)) {
                            projection.add_node(name, NodeSource::Header(declared.clone()), |_| {});
                        }
                    }
                });
            }
            _ => {}
        }
    }

    /// `mask` applies to the value at `node`.
    fn add_value(&mut self, name: &str, mask: &FieldMask, node: NodeId, extractor: &mut PathExtractor) {
        self.add_node(name, NodeSource::Value(node), |projection| {
            for (name, member_mask) in mask.iter_members().into_iter().flatten() {
                let child = extractor.add_child(node, &Segment::Member(name.to_owned()));
                projection.add_value(name, member_mask, child, extractor);
            }
        });
    }

    /// Yields the indexes of the members of node `parent`.
    #[inline]
    pub fn iter_children(&self, parent: usize) -> impl Iterator<Item = usize> {
        let (mut next, last) = (parent + 1, parent + self.nodes[parent].descendant_count);
        std::iter::from_fn(move || {
            let index = Some(next).filter(|&index| index <= last)?;
            next += 1 + self.nodes[index].descendant_count;
            Some(index)
        })
    }

    /// Writes JSON, with no whitespace outside the values of the leaves.
    #[inline]
    pub fn write_envelope(&self, view: EventView, out: &mut Vec<u8>) {
        self.write_object(0, view, out);
    }

    fn write_object(&self, parent: usize, view: EventView, out: &mut Vec<u8>) {
        let (mut separator, mut buffer) = (b'{', Vec::new());
        for index in self.iter_children(parent) {
            let (node, start) = (&self.nodes[index], out.len());
            out.push(separator);
            out.extend_from_slice(&node.prefix);
            match &node.source {
                NodeSource::Member(field) => view.write_json(field, out),
                _ => match node.read_value(view, &mut buffer) {
                    NodeValue::Missing => out.truncate(start),
                    NodeValue::Projection => self.write_object(index, view, out),
                    NodeValue::Json(json) => out.extend_from_slice(json),
                },
            }
            separator = if out.len() > start { b',' } else { separator };
        }
        if separator == b'{' {
            out.push(b'{');
        }
        out.push(b'}');
    }
}
