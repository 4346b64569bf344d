//! A request under construction: resources contain scopes, which contain runs of encoded items, in insertion order.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::ops::Range;

use super::{Result, schema, wire};

pub type NodeId = usize;

pub const ROOT: NodeId = 0;

#[derive(Default)]
pub struct Tree {
    bytes: Vec<u8>,
    nodes: Vec<Node>,
    /// Group nodes by the hash of their parent and header. Collisions are resolved by linear probing.
    groups: HashMap<u64, NodeId>,
}

#[derive(Default)]
struct Node {
    /// The header of a group (all fields except its children), or a run of encoded items.
    bytes: Range<usize>,
    parent: NodeId,
    first_child: Option<NodeId>,
    last_child: Option<NodeId>,
    next_sibling: Option<NodeId>,
}

impl Tree {
    /// Returns the resource (under `ROOT`) or scope (under a resource) with `header`, inserting it if absent.
    pub fn get_or_insert_group(&mut self, parent: NodeId, header: &[u8]) -> NodeId {
        let mut hash = self.groups.hasher().hash_one((parent, header));
        while let Some(&existing) = self.groups.get(&hash) {
            let node = &self.nodes[existing];
            if node.parent == parent && self.bytes[node.bytes.clone()] == *header {
                return existing;
            }
            hash = hash.wrapping_add(1);
        }
        let start = self.bytes.len();
        self.bytes.extend_from_slice(header);
        let group = self.push_node(parent, start..self.bytes.len());
        self.groups.insert(hash, group);
        group
    }

    /// Stores the item that `write` encodes and returns its range for `attach_item`. On error the tree is unchanged.
    #[inline]
    pub fn encode_item(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<Range<usize>> {
        let start = self.bytes.len();
        let fields = wire::begin_field(&mut self.bytes, schema::CHILDREN);
        write(&mut self.bytes).inspect_err(|_| self.bytes.truncate(start))?;
        wire::end_field(&mut self.bytes, fields);
        Ok(start..self.bytes.len())
    }

    /// Stores an already encoded item and returns its range for `attach_item`.
    pub fn copy_item(&mut self, item: wire::Value) -> Range<usize> {
        let start = self.bytes.len();
        wire::write_field(&mut self.bytes, schema::CHILDREN, item);
        start..self.bytes.len()
    }

    #[inline]
    pub fn attach_item(&mut self, scope: NodeId, item: Range<usize>) {
        match self.nodes[scope].last_child {
            Some(run) if self.nodes[run].bytes.end == item.start => self.nodes[run].bytes.end = item.end,
            _ => _ = self.push_node(scope, item),
        }
    }

    fn push_node(&mut self, parent: NodeId, bytes: Range<usize>) -> NodeId {
        if self.nodes.is_empty() {
            self.nodes.push(Node::default());
        }
        let node_id = self.nodes.len();
        self.nodes.push(Node { bytes, parent, ..Node::default() });
        match self.nodes[parent].last_child.replace(node_id) {
            Some(previous) => self.nodes[previous].next_sibling = Some(node_id),
            None => self.nodes[parent].first_child = Some(node_id),
        }
        node_id
    }

    /// Appends the request to `out`. Returns false and writes nothing if the tree is empty.
    pub fn write_request(&self, out: &mut Vec<u8>) -> bool {
        let Some(root) = self.nodes.first() else { return false };
        self.write_children(root, &[schema::RESOURCES, schema::CHILDREN], out);
        true
    }

    /// `tags` has the field number of each remaining group level.
    fn write_children(&self, parent: &Node, tags: &[usize], out: &mut Vec<u8>) {
        for child in std::iter::successors(parent.first_child, |&child| self.nodes[child].next_sibling) {
            let child = &self.nodes[child];
            let start = tags.first().map(|&tag| wire::begin_field(out, tag));
            out.extend_from_slice(&self.bytes[child.bytes.clone()]);
            if let Some(start) = start {
                self.write_children(child, &tags[1..], out);
                wire::end_field(out, start);
            }
        }
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.nodes.clear();
        self.groups.clear();
    }
}
