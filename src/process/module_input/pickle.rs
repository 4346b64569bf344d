//! The input of `wasmweir:pickle`, from which Python's native unpickler builds the objects that the user's code reads.
//!
//! A record's contents only ever become operands, so they cannot name a class or a function.

use std::collections::HashMap;

use super::{InputTooLarge, ModuleInput};
use crate::guest::opcode;
use crate::json::{self, ParsedNumber, Token};
use crate::process::event_view::EventView;
use crate::process::projection::{NodeValue, Projection};

/// The memo starts with these two, and then has the name of each node.
const PROJECTION_CLASS: usize = 0;
const PARSE_NUMBER: usize = 1;
const FIRST_NODE_NAME: usize = 2;
/// Member names may be data, such as IDs, which would never be used again.
const MAX_MEMOIZED_NAMES: usize = 4096;

pub fn encode_header(projection: &Projection) -> Vec<u8> {
    let mut out = vec![opcode::PROTO, 4];
    for name in ["Projection", "parse_number"] {
        out.push(opcode::GLOBAL);
        out.extend_from_slice(format!("wasmweir._input\n{name}\n").as_bytes());
        out.extend([opcode::MEMOIZE, opcode::POP]);
    }
    for node in &projection.nodes {
        write_string(node.name.as_bytes(), &mut out);
        out.extend([opcode::MEMOIZE, opcode::POP]);
    }
    out
}

#[inline]
fn write_string(text: &[u8], out: &mut Vec<u8>) {
    match u8::try_from(text.len()) {
        Ok(length) => out.extend([opcode::SHORT_BINUNICODE, length]),
        Err(_) => write_operation(opcode::BINUNICODE, (text.len() as u32).to_le_bytes(), out),
    }
    out.extend_from_slice(text);
}

#[inline]
fn write_operation<const N: usize>(code: u8, operand: [u8; N], out: &mut Vec<u8>) {
    out.push(code);
    out.extend_from_slice(&operand);
}

#[inline]
fn write_memo_reference(index: usize, out: &mut Vec<u8>) {
    match u8::try_from(index) {
        Ok(index) => out.extend([opcode::BINGET, index]),
        Err(_) => write_operation(opcode::LONG_BINGET, (index as u32).to_le_bytes(), out),
    }
}

#[inline]
fn write_integer(integer: i64, out: &mut Vec<u8>) {
    match i32::try_from(integer) {
        Ok(small) => write_operation(opcode::BININT, small.to_le_bytes(), out),
        Err(_) => {
            out.push(opcode::LONG1);
            write_operation(8, integer.to_le_bytes(), out);
        }
    }
}

#[inline]
fn write_scalar(json: &[u8], out: &mut Vec<u8>) {
    match json[0] {
        b'"' => write_string(&json::unquote_string(json), out),
        b'n' => out.push(opcode::NONE),
        b't' => out.push(opcode::NEWTRUE),
        b'f' => out.push(opcode::NEWFALSE),
        _ => match json::parse_number(json) {
            ParsedNumber::Integer(integer) => write_integer(integer, out),
            ParsedNumber::Float(float)
                if json.iter().any(|byte| b".eE".contains(byte)) && json::is_exact_as_float(json) =>
            {
                write_operation(opcode::BINFLOAT, float.to_be_bytes(), out)
            }
            ParsedNumber::Float(_) => {
                write_memo_reference(PARSE_NUMBER, out);
                write_string(json, out);
                out.extend([opcode::TUPLE1, opcode::REDUCE]);
            }
        },
    }
}

struct Pickler<'a> {
    input: &'a ModuleInput,
    out: &'a mut Vec<u8>,
    /// The memo index of each name in a whole object, by its JSON. Python then creates and hashes it once per call.
    names: HashMap<Box<[u8]>, usize>,
}

impl Pickler<'_> {
    /// Writes the node's name and value, or only its value, unless it is missing.
    fn write_node(&mut self, index: usize, view: EventView, has_name: bool, buffer: &mut Vec<u8>) {
        let (projection, start) = (&self.input.projection, self.out.len());
        if has_name {
            write_memo_reference(FIRST_NODE_NAME + index, self.out);
        }
        match projection.nodes[index].read_value(view, buffer) {
            NodeValue::Missing => self.out.truncate(start),
            NodeValue::Json(json @ [b'{' | b'[', ..]) => self.write_container(json),
            NodeValue::Json(json) => write_scalar(json, self.out),
            NodeValue::Projection => {
                if self.input.is_mapper && projection.nodes[index].is_within_value() {
                    write_memo_reference(PROJECTION_CLASS, self.out);
                    self.out.extend([opcode::EMPTY_TUPLE, opcode::NEWOBJ, opcode::MARK]);
                } else {
                    self.out.extend([opcode::EMPTY_DICT, opcode::MARK]);
                }
                projection.iter_children(index).for_each(|child| self.write_node(child, view, true, buffer));
                self.out.push(opcode::SETITEMS);
            }
        }
    }

    fn write_container(&mut self, json: &[u8]) {
        for token in json::iter_tokens(json) {
            match token {
                Token::Bracket(b'{') => self.out.extend([opcode::EMPTY_DICT, opcode::MARK]),
                Token::Bracket(b'[') => self.out.extend([opcode::EMPTY_LIST, opcode::MARK]),
                Token::Bracket(b'}') => self.out.push(opcode::SETITEMS),
                Token::Bracket(_) => self.out.push(opcode::APPENDS),
                Token::Name(name) => self.write_name(name),
                Token::Scalar(scalar) => write_scalar(scalar, self.out),
            }
        }
    }

    fn write_name(&mut self, json: &[u8]) {
        if let Some(&index) = self.names.get(json) {
            return write_memo_reference(index, self.out);
        }
        write_scalar(json, self.out);
        if self.names.len() < MAX_MEMOIZED_NAMES {
            self.out.push(opcode::MEMOIZE);
            self.names.insert(json.into(), FIRST_NODE_NAME + self.input.projection.nodes.len() + self.names.len());
        }
    }
}

impl ModuleInput {
    pub(super) fn write_pickle<'a>(
        &self,
        views: impl ExactSizeIterator<Item = EventView<'a>> + Clone,
        out: &mut Vec<u8>,
    ) -> Result<(), InputTooLarge> {
        write_integer(views.len() as i64, out);
        out.extend([opcode::EMPTY_DICT, opcode::MARK]);
        let (mut pickler, mut buffer) = (Pickler { input: self, out, names: HashMap::new() }, Vec::new());
        for column in self.projection.iter_children(0) {
            write_memo_reference(FIRST_NODE_NAME + column, pickler.out);
            pickler.out.extend([opcode::EMPTY_LIST, opcode::MARK]);
            for view in views.clone() {
                pickler.write_node(column, view, false, &mut buffer);
                self.check_size(pickler.out)?;
            }
            pickler.out.push(opcode::APPENDS);
        }
        out.extend([opcode::SETITEMS, opcode::TUPLE2, opcode::STOP]);
        Ok(())
    }
}
