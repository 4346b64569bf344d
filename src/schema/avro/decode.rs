//! Decodes a datum to JSON text. Unrequested fields take the same code path with `WRITE` false, so they are validated
//! too.

use std::sync::Arc;

use super::node::{Field, NameTable, Node, NodeId};
use super::strings::{write_if_plain, write_uuid};
use super::wire::{DecodeError, Input};
use super::{MAX_DEPTH, Schema, decimal};
use crate::json::{self, FieldMask};

/// Nulls and records have no bytes of their own, so a datum's size does not bound the work. A datum may have this many
/// fields and items, plus [`VALUES_PER_BYTE`] for each of its bytes.
const BASE_VALUE_LIMIT: u64 = 1_000_000;
const VALUES_PER_BYTE: u64 = 16;

/// Decodes datums of one schema to JSON.
pub struct Reader {
    nodes: Arc<[Node]>,
    root: NodeId,
    selection: FieldSelection,
}

/// The parts of a value to write.
enum FieldSelection {
    All,
    Nothing,
    /// One selection per field of a record or optional record.
    Fields(Vec<FieldSelection>),
}

impl FieldSelection {
    /// Recursion is bounded by the depth of `field_mask`, even for a recursive schema.
    fn new(nodes: &[Node], id: NodeId, field_mask: Option<&FieldMask>) -> FieldSelection {
        match (field_mask, &nodes[id]) {
            (None, _) => FieldSelection::Nothing,
            (Some(_), Node::Optional { inner, .. }) => FieldSelection::new(nodes, *inner, field_mask),
            (Some(field_mask @ FieldMask::Members(_)), Node::Record(fields)) => FieldSelection::Fields(
                fields
                    .entries
                    .iter()
                    .map(|field| FieldSelection::new(nodes, field.item.id, field_mask.get_member(&field.name)))
                    .collect(),
            ),
            _ => FieldSelection::All,
        }
    }
}

impl Reader {
    pub(super) fn new(schema: &Schema, field_mask: &FieldMask) -> Reader {
        let selection = FieldSelection::new(&schema.nodes, schema.root, Some(field_mask));
        Reader { nodes: Arc::clone(&schema.nodes), root: schema.root, selection }
    }

    /// Appends one compact JSON value of at most `limit` bytes, or fails and appends nothing.
    pub fn to_json(&self, datum: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), String> {
        let start = out.len();
        let mut decoder = Decoder {
            nodes: &self.nodes,
            input: Input { rest: datum },
            out,
            max_length: start.saturating_add(limit),
            remaining_values: BASE_VALUE_LIMIT + VALUES_PER_BYTE * datum.len() as u64,
        };
        decoder.decode_datum(self.root, &self.selection).map_err(|error| {
            decoder.out.truncate(start);
            match error {
                DecodeError::TooLarge => error.to_string(),
                _ => format!("{error}, at byte {}", datum.len() - decoder.input.rest.len()),
            }
        })
    }
}

struct Decoder<'a> {
    nodes: &'a [Node],
    input: Input<'a>,
    out: &'a mut Vec<u8>,
    /// The maximum length of `out`.
    max_length: usize,
    remaining_values: u64,
}

impl<'a> Decoder<'a> {
    fn decode_datum(&mut self, root: NodeId, selection: &FieldSelection) -> Result<(), DecodeError> {
        self.decode_selected(root, selection, 0)?;
        if self.input.rest.is_empty() { self.check_size() } else { Err(DecodeError::TrailingBytes) }
    }

    fn decode_selected(&mut self, id: NodeId, selection: &FieldSelection, depth: usize) -> Result<(), DecodeError> {
        let nodes = self.nodes;
        match (selection, &nodes[id]) {
            (FieldSelection::Fields(selections), Node::Record(fields)) => {
                self.decode_selected_fields(fields, selections, increment_depth(depth)?)
            }
            (FieldSelection::Fields(_), Node::Optional { null_index, inner, .. }) => {
                if self.decode_presence::<true>(*null_index)? {
                    self.decode_selected(*inner, selection, depth)
                } else {
                    Ok(())
                }
            }
            (FieldSelection::Nothing, _) => self.decode_value::<false>(id, depth),
            _ => self.decode_value::<true>(id, depth),
        }
    }

    fn decode_selected_fields(
        &mut self,
        fields: &NameTable<Field>,
        selections: &[FieldSelection],
        depth: usize,
    ) -> Result<(), DecodeError> {
        self.count_values(selections.len() as u64)?;
        let start = self.out.len();
        for (field, selection) in fields.entries.iter().zip(selections) {
            if matches!(selection, FieldSelection::Nothing) {
                self.decode_value::<false>(field.item.id, depth)?;
            } else {
                field.label.write_to(self.out);
                self.decode_selected(field.item.id, selection, depth)?;
            }
        }
        self.write_brackets::<true>(start, b'{', b'}');
        Ok(())
    }

    /// Inlined into the loops over fields and items, so that only nested values cost a call.
    #[inline(always)]
    fn decode_value<const WRITE: bool>(&mut self, id: NodeId, depth: usize) -> Result<(), DecodeError> {
        if WRITE {
            self.check_size()?;
        }
        let nodes = self.nodes;
        let mut node = &nodes[id];
        if let Node::Optional { null_index, inner, .. } = node {
            if !self.decode_presence::<WRITE>(*null_index)? {
                return Ok(());
            }
            node = &nodes[*inner];
        }
        match node {
            Node::Null => self.write_literal::<WRITE>(b"null"),
            Node::Boolean => match self.input.read_boolean()? {
                true => self.write_literal::<WRITE>(b"true"),
                false => self.write_literal::<WRITE>(b"false"),
            },
            Node::Int => self.decode_scalar::<WRITE, _>(Input::read_int, json::write_integer)?,
            Node::Long => self.decode_scalar::<WRITE, _>(Input::read_long, json::write_integer)?,
            Node::Float => {
                self.decode_scalar::<WRITE, _>(|input| input.read_array().map(f32::from_le_bytes), json::write_float)?
            }
            Node::Double => {
                self.decode_scalar::<WRITE, _>(|input| input.read_array().map(f64::from_le_bytes), json::write_float)?
            }
            Node::Bytes => self.decode_scalar::<WRITE, _>(|input| input.read_bytes(None), json::write_base64)?,
            Node::Fixed(size) => self.decode_scalar::<WRITE, _>(|input| input.read_slice(*size), json::write_base64)?,
            Node::Uuid => self.decode_scalar::<WRITE, _>(|input| input.read_array(), write_uuid)?,
            Node::String => self.decode_string::<WRITE>()?,
            Node::Decimal(decimal) => self.decode_scalar::<WRITE, _>(
                |input| match input.read_bytes(decimal.size)? {
                    bytes if bytes.len() > decimal::MAX_BYTES => Err(DecodeError::DecimalTooLarge),
                    bytes => Ok(bytes),
                },
                |out, bytes| decimal.write_json(out, bytes),
            )?,
            Node::Time(time) => self.decode_scalar::<WRITE, _>(
                |input| if time.is_int() { input.read_int().map(i64::from) } else { input.read_long() },
                |out, number| time.write_json(out, number),
            )?,
            Node::Enum(symbols) => self.decode_scalar::<WRITE, _>(
                |input| symbols.entries.get(input.read_index()?).ok_or(DecodeError::InvalidSymbol),
                |out, symbol| symbol.label.write_to(out),
            )?,
            Node::Array(item) => self.decode_items::<WRITE, false>(*item, increment_depth(depth)?)?,
            Node::Map(item) => self.decode_items::<WRITE, true>(*item, increment_depth(depth)?)?,
            Node::Record(fields) => self.decode_record::<WRITE>(fields, increment_depth(depth)?)?,
            Node::Union(branches) => self.decode_union::<WRITE>(branches, depth)?,
            Node::Optional { .. } => unreachable!("the parser rejects nested unions"),
        }
        Ok(())
    }

    fn decode_record<const WRITE: bool>(&mut self, fields: &NameTable<Field>, depth: usize) -> Result<(), DecodeError> {
        self.count_values(fields.entries.len() as u64)?;
        let start = self.out.len();
        for field in &fields.entries {
            if WRITE {
                field.label.write_to(self.out);
            }
            self.decode_value::<WRITE>(field.item.id, depth)?;
        }
        self.write_brackets::<WRITE>(start, b'{', b'}');
        Ok(())
    }

    fn decode_items<const WRITE: bool, const IS_MAP: bool>(
        &mut self,
        item: NodeId,
        depth: usize,
    ) -> Result<(), DecodeError> {
        let start = self.out.len();
        while let count @ 1.. = self.input.read_block_count()? {
            self.count_values(count)?;
            for _ in 0..count {
                self.write_literal::<WRITE>(b",");
                if IS_MAP {
                    self.decode_string::<WRITE>()?;
                    self.write_literal::<WRITE>(b":");
                }
                self.decode_value::<WRITE>(item, depth)?;
            }
        }
        let (open, close) = if IS_MAP { (b'{', b'}') } else { (b'[', b']') };
        self.write_brackets::<WRITE>(start, open, close);
        Ok(())
    }

    fn decode_union<const WRITE: bool>(
        &mut self,
        branches: &NameTable<NodeId>,
        depth: usize,
    ) -> Result<(), DecodeError> {
        let branch = branches.entries.get(self.input.read_index()?).ok_or(DecodeError::InvalidBranch)?;
        if matches!(self.nodes[branch.item], Node::Null) {
            self.write_literal::<WRITE>(b"null");
            return Ok(());
        }
        if WRITE {
            branch.label.write_to(self.out);
        }
        self.decode_value::<WRITE>(branch.item, increment_depth(depth)?)?;
        self.write_literal::<WRITE>(b"}");
        Ok(())
    }

    /// Reads the branch index of an optional value, and writes `null` if that is the null branch.
    #[inline]
    fn decode_presence<const WRITE: bool>(&mut self, null_index: usize) -> Result<bool, DecodeError> {
        let index = self.input.read_index()?;
        if index == null_index {
            self.write_literal::<WRITE>(b"null");
        }
        if index < 2 { Ok(index != null_index) } else { Err(DecodeError::InvalidBranch) }
    }

    #[inline]
    fn decode_string<const WRITE: bool>(&mut self) -> Result<(), DecodeError> {
        let length = self.input.read_length()?;
        let remaining_input = self.input.rest;
        let bytes = self.input.read_slice(length)?;
        let is_utf8 = match WRITE {
            true => write_if_plain(self.out, remaining_input, length) || json::write_utf8(self.out, bytes),
            false => bytes.is_ascii() || simdutf8::basic::from_utf8(bytes).is_ok(),
        };
        if is_utf8 { Ok(()) } else { Err(DecodeError::InvalidUtf8) }
    }

    /// All validation is in `read`, which runs even if `WRITE` is false.
    #[inline]
    fn decode_scalar<const WRITE: bool, T>(
        &mut self,
        read: impl FnOnce(&mut Input<'a>) -> Result<T, DecodeError>,
        write: impl FnOnce(&mut Vec<u8>, T),
    ) -> Result<(), DecodeError> {
        let value = read(&mut self.input)?;
        if WRITE {
            write(self.out, value);
        }
        Ok(())
    }

    #[inline]
    fn write_literal<const WRITE: bool>(&mut self, text: &[u8]) {
        if WRITE {
            self.out.extend_from_slice(text);
        }
    }

    /// Each field or item in `out[start..]` is preceded by a comma. The first comma becomes the opening bracket.
    #[inline]
    fn write_brackets<const WRITE: bool>(&mut self, start: usize, open: u8, close: u8) {
        if WRITE {
            match self.out.get_mut(start) {
                Some(comma) => *comma = open,
                None => self.out.push(open),
            }
            self.out.push(close);
        }
    }

    #[inline]
    fn count_values(&mut self, values: u64) -> Result<(), DecodeError> {
        self.remaining_values = self.remaining_values.checked_sub(values).ok_or(DecodeError::TooManyValues)?;
        Ok(())
    }

    #[inline]
    fn check_size(&self) -> Result<(), DecodeError> {
        if self.out.len() <= self.max_length { Ok(()) } else { Err(DecodeError::TooLarge) }
    }
}

#[inline]
fn increment_depth(depth: usize) -> Result<usize, DecodeError> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(DecodeError::TooDeep) }
}
