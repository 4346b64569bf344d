//! Encodes JSON text as a datum, in one pass.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::node::{Field, NameTable, Node, NodeId};
use super::validation::{build_type_error, build_union_error, build_unknown_member_error};
use super::wire::{end_items, write_bytes, write_count};
use super::{MAX_DEPTH, Schema, scalar};
use crate::json::{Cursor, ValidationError};

/// Limits defaults and decimal padding, which the size of the JSON input does not bound.
const MAX_ADDED_BYTES: usize = 16 << 20;
/// The minimum cost of a missing field, whose encoding may be empty.
const MIN_ADDED_BYTES: usize = 8;

type EncodeResult<T = ()> = Result<T, ValidationError>;

pub fn encode_json(schema: &Schema, json: &[u8], out: &mut Vec<u8>) -> Result<(), ValidationError> {
    let mut encoder = Encoder { nodes: &schema.nodes, out, members: Vec::new(), added_bytes: 0, in_default: false };
    encoder.encode_or_roll_back(schema.root, &mut Cursor::new(json), 0)
}

struct Encoder<'a> {
    nodes: &'a [Node],
    out: &'a mut Vec<u8>,
    /// For each member read so far of each open record: the field's index, and the range of its value in `out`.
    members: Vec<(usize, EncodeResult<Range<usize>>)>,
    added_bytes: usize,
    /// Whether the text is a default from the schema, where unions have no wrapper and bytes are Latin-1.
    in_default: bool,
}

impl Encoder<'_> {
    /// On error, rolls back the output and skips the value, because a later duplicate member may replace it.
    fn encode_or_roll_back(&mut self, id: NodeId, json: &mut Cursor, depth: usize) -> EncodeResult {
        let (start, member_count, mut checkpoint) = (self.out.len(), self.members.len(), *json);
        let result = self.encode_value(id, json, depth);
        if result.is_err() {
            self.out.truncate(start);
            self.members.truncate(member_count);
            checkpoint.read_value();
            *json = checkpoint;
        }
        result
    }

    fn encode_value(&mut self, id: NodeId, json: &mut Cursor, depth: usize) -> EncodeResult {
        let nodes = self.nodes;
        match &nodes[id] {
            _ if json.peek_byte() == b'n' && self.write_null(id) => {
                json.read_value();
                Ok(())
            }
            Node::Optional { null_index, inner, name } => {
                write_count(self.out, 1 - null_index);
                self.encode_optional(*inner, name, json, depth)
            }
            Node::Union(branches) if self.in_default => self.encode_first_match(branches, json, depth),
            Node::Union(branches) => self.encode_union(branches, json, depth),
            Node::Array(item) => self.encode_array(*item, json, depth),
            Node::Map(item) => self.encode_map(*item, json, depth),
            Node::Record(fields) => self.encode_record(fields, json, depth),
            node => {
                let (start, text) = (self.out.len(), json.read_value());
                scalar::encode_scalar(node, text, self.in_default, self.out).map_err(build_type_error)?;
                match node {
                    Node::Decimal(_) => self.count_added_bytes((self.out.len() - start).saturating_sub(text.len())),
                    _ => Ok(()),
                }
            }
        }
    }

    /// Returns false if type `id` is not nullable.
    fn write_null(&mut self, id: NodeId) -> bool {
        let branch = match &self.nodes[id] {
            Node::Null => return true,
            Node::Optional { null_index, .. } => Some(*null_index),
            Node::Union(branches) => branches.find_index(b"null", 0),
            _ => None,
        };
        let Some(branch) = branch else { return false };
        write_count(self.out, branch);
        true
    }

    fn encode_array(&mut self, item: NodeId, json: &mut Cursor, depth: usize) -> EncodeResult {
        let depth = enter_container(json, b'[', depth)?;
        let (start, mut count) = (self.out.len(), 0);
        while json.next_element() {
            self.encode_value(item, json, depth).map_err(|error| error.with_index(count))?;
            count += 1;
        }
        end_items(self.out, start, count);
        Ok(())
    }

    /// A repeated key is written again: in Avro too the last one wins.
    fn encode_map(&mut self, item: NodeId, json: &mut Cursor, depth: usize) -> EncodeResult {
        let depth = enter_container(json, b'{', depth)?;
        let (start, mut count) = (self.out.len(), 0);
        let mut errors = BTreeMap::<Cow<[u8]>, ValidationError>::new();
        while let Some(key) = json.next_member() {
            let entry_start = self.out.len();
            write_bytes(self.out, &key);
            if let Err(error) = self.encode_or_roll_back(item, json, depth) {
                self.out.truncate(entry_start);
                errors.insert(key, error);
            } else {
                errors.remove(&key);
                count += 1;
            }
        }
        end_items(self.out, start, count);
        errors.pop_first().map_or(Ok(()), |(_, error)| Err(error.with_wildcard()))
    }

    /// Members are written in input order, and reordered afterwards if that differs from schema order.
    fn encode_record(&mut self, fields: &NameTable<Field>, json: &mut Cursor, depth: usize) -> EncodeResult {
        let depth = enter_container(json, b'{', depth)?;
        let (start, first) = (self.out.len(), self.members.len());
        let (mut next_index, mut is_in_order) = (0, true);
        while let Some(name) = json.next_member() {
            let index = fields.find_index(&name, next_index).ok_or_else(|| build_unknown_member_error(&name))?;
            let value_start = self.out.len();
            let written = self
                .encode_or_roll_back(fields.entries[index].item.id, json, depth)
                .map(|()| value_start..self.out.len());
            is_in_order &= index == next_index && written.is_ok();
            next_index = index + 1;
            self.members.push((index, written));
        }
        if !is_in_order || next_index < fields.entries.len() {
            let end = self.out.len();
            self.reorder_fields(fields, first, depth)?;
            self.out.drain(start..end);
        }
        self.members.truncate(first);
        Ok(())
    }

    /// Appends each field in schema order: the last member with its name in `members[first..]`, or else its default.
    fn reorder_fields(&mut self, fields: &NameTable<Field>, first: usize, depth: usize) -> EncodeResult {
        // Members are popped from the end, so the stable sort yields the last duplicate first.
        self.members[first..].sort_by_key(|member| Reverse(member.0));
        for (index, field) in fields.entries.iter().enumerate() {
            let mut last = None;
            while self.members.len() > first
                && let Some((_, written)) = self.members.pop_if(|member| member.0 == index)
            {
                last.get_or_insert(written);
            }
            let result = match last {
                Some(written) => written.map(|range| self.out.extend_from_within(range)),
                None => self.encode_missing_field(&field.item, depth),
            };
            result.map_err(|error| error.with_field(&field.name))?;
        }
        Ok(())
    }

    /// A missing field takes its default, or else null.
    fn encode_missing_field(&mut self, field: &Field, depth: usize) -> EncodeResult {
        self.count_added_bytes(field.default.as_deref().map_or(0, str::len).max(MIN_ADDED_BYTES))?;
        let mut reason = "is missing, and has no default";
        if let Some(default) = &field.default {
            let was_in_default = std::mem::replace(&mut self.in_default, true);
            let result = self.encode_or_roll_back(field.id, &mut Cursor::new(default.as_bytes()), depth);
            self.in_default = was_in_default;
            if result.is_ok() {
                return Ok(());
            }
            // Report an exceeded `MAX_ADDED_BYTES` instead of an invalid default.
            self.count_added_bytes(0)?;
            reason = "is missing, and its default does not match its type";
        }
        if self.write_null(field.id) { Ok(()) } else { Err(ValidationError::new(reason)) }
    }

    /// Accepts the bare value, or the wrapper of Avro's JSON encoding: `"x"` or `{"string":"x"}`.
    fn encode_optional(&mut self, inner: NodeId, name: &str, json: &mut Cursor, depth: usize) -> EncodeResult {
        let Some((_, wrapped)) = unwrap_branch(*json, |member| (member == name.as_bytes()).then_some(0)) else {
            return self.encode_value(inner, json, depth);
        };
        let text = json.read_value();
        // A record or map may have a member with the name of its own branch.
        if self.encode_or_roll_back(inner, &mut Cursor::new(text), depth).is_ok() {
            return Ok(());
        }
        self.count_added_bytes(text.len())?;
        self.encode_value(inner, &mut Cursor::new(wrapped), depth).map_err(|error| error.with_field(name))
    }

    /// Accepts the wrapper `{"int":4}`, or else the bare value `4`.
    fn encode_union(&mut self, branches: &NameTable<NodeId>, json: &mut Cursor, depth: usize) -> EncodeResult {
        let Some((index, wrapped)) = unwrap_branch(*json, |member| branches.find_index(member, 0)) else {
            return self.encode_first_match(branches, json, depth);
        };
        let (branch, depth) =
            (&branches.entries[index], enter_container(&mut Cursor::new(json.read_value()), b'{', depth)?);
        write_count(self.out, index);
        self.encode_value(branch.item, &mut Cursor::new(wrapped), depth).map_err(|error| error.with_field(&branch.name))
    }

    /// Uses the first branch that accepts a bare value. Outside a default, the branches that keep the value's JSON type
    /// and all of its digits are tried first: `"abcd"` is a string, not base64, and `4` a long, not a float.
    fn encode_first_match(&mut self, branches: &NameTable<NodeId>, json: &mut Cursor, depth: usize) -> EncodeResult {
        let (start, text) = (self.out.len(), json.read_value());
        let mut candidates: Vec<_> = branches.entries.iter().enumerate().collect();
        if !self.in_default {
            candidates.sort_by_key(|(_, branch)| match self.nodes[branch.item] {
                Node::Float => 3,
                Node::Double => 2,
                Node::Bytes | Node::Fixed(_) | Node::Uuid | Node::Decimal(_) | Node::Time(_) => 1,
                _ => 0,
            });
        }
        for (index, branch) in candidates {
            write_count(self.out, index);
            if self.encode_or_roll_back(branch.item, &mut Cursor::new(text), depth + 1).is_ok() {
                return Ok(());
            }
            self.out.truncate(start);
            // Nested unions could retry exponentially often. A scalar has no nesting.
            self.count_added_bytes(if self.in_default || matches!(text[0], b'{' | b'[') { text.len() } else { 0 })?;
        }
        Err(build_union_error(branches))
    }

    fn count_added_bytes(&mut self, bytes: usize) -> EncodeResult {
        self.added_bytes = self.added_bytes.saturating_add(bytes);
        if self.added_bytes > MAX_ADDED_BYTES {
            return Err(ValidationError::new(format!(
                "needs more than {} MiB of defaults and padding",
                MAX_ADDED_BYTES >> 20
            )));
        }
        Ok(())
    }
}

/// If all members of an object name the same branch, returns its index from `find_branch` and the last value.
fn unwrap_branch<'a>(mut json: Cursor<'a>, find_branch: impl Fn(&[u8]) -> Option<usize>) -> Option<(usize, &'a [u8])> {
    let mut wrapped = None;
    if json.enter_container(b'{') {
        while let Some(name) = json.next_member() {
            let index = find_branch(&name).filter(|&index| wrapped.is_none_or(|(previous, _)| previous == index))?;
            wrapped = Some((index, json.read_value()));
        }
    }
    wrapped
}

/// Enters an array or object, and returns the incremented depth.
fn enter_container(json: &mut Cursor, bracket: u8, depth: usize) -> EncodeResult<usize> {
    if !json.enter_container(bracket) {
        return Err(build_type_error(if bracket == b'[' { "an array" } else { "an object" }));
    }
    if depth >= MAX_DEPTH {
        return Err(ValidationError::new(format!("is more than {MAX_DEPTH} levels deep")));
    }
    Ok(depth + 1)
}
