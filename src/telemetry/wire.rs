//! Zero-copy field access and single-pass writing for OTLP protobuf messages.

use std::borrow::Cow;

use super::Result;
use crate::json::ValidationError;
use crate::protowire::{self, FIXED32, FIXED64, LENGTH_DELIMITED, VARINT};

/// The highest field number in any OTLP message.
const MAX_TAG: usize = 16;
const WRONG_WIRE_TYPE: &str = "has the wrong wire type";

/// The wire types of numeric fields.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Width {
    Varint = VARINT,
    Fixed64 = FIXED64,
    Fixed32 = FIXED32,
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Number(Width, u64),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    #[inline]
    pub fn as_bytes(self) -> Result<&'a [u8]> {
        match self {
            Value::Bytes(bytes) => Ok(bytes),
            Value::Number(..) => Err(WRONG_WIRE_TYPE.into()),
        }
    }

    #[inline]
    pub fn as_bits(self, expected: Width) -> Result<u64> {
        match self {
            Value::Number(width, bits) if width == expected => Ok(bits),
            _ => Err(WRONG_WIRE_TYPE.into()),
        }
    }

    #[inline]
    pub fn is_default(self) -> bool {
        matches!(self, Value::Number(_, 0) | Value::Bytes([]))
    }
}

/// Reads fields as [`Value`]s. It rejects groups, which OTLP does not use.
pub struct Reader<'a>(protowire::Reader<'a>);

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Reader(protowire::Reader::new(bytes))
    }

    #[inline]
    pub fn is_at_end(&self) -> bool {
        self.0.is_at_end()
    }

    /// Returns the number and value of the next field, or `None` at the end of the message.
    #[inline(always)]
    pub fn read_field(&mut self) -> Result<Option<(usize, Value<'a>)>> {
        if self.is_at_end() {
            return Ok(None);
        }
        let (number, wire_type) = self.0.read_tag().map_err(build_wire_error)?;
        let value = match wire_type {
            LENGTH_DELIMITED => Value::Bytes(self.0.read_length_delimited().map_err(build_wire_error)?),
            VARINT => Value::Number(Width::Varint, self.read_number(Width::Varint)?),
            FIXED64 => Value::Number(Width::Fixed64, self.read_number(Width::Fixed64)?),
            FIXED32 => Value::Number(Width::Fixed32, self.read_number(Width::Fixed32)?),
            _ => return Err("has a field of an unknown wire type".into()),
        };
        Ok(Some((number as usize, value)))
    }

    #[inline(always)]
    pub fn read_number(&mut self, width: Width) -> Result<u64> {
        let bits = match width {
            Width::Varint => self.0.read_varint(),
            Width::Fixed64 => self.0.read_fixed64(),
            Width::Fixed32 => self.0.read_fixed32().map(u64::from),
        };
        bits.map_err(build_wire_error)
    }
}

#[cold]
#[inline(never)]
fn build_wire_error(cause: &str) -> ValidationError {
    ValidationError::new(format!("is malformed: {cause}"))
}

/// Iterates over the values of one field of an already validated message.
pub struct Values<'a> {
    reader: Reader<'a>,
    tag: usize,
}

impl<'a> Values<'a> {
    #[inline]
    pub fn new(message: &'a [u8], tag: usize) -> Self {
        Values { reader: Reader::new(message), tag }
    }

    /// Concatenates all occurrences of a message field, which is how Protobuf merges them.
    pub fn merge_messages(mut self) -> Result<Cow<'a, [u8]>> {
        let mut message = Cow::Borrowed(self.next().unwrap_or(Value::Bytes(&[])).as_bytes()?);
        for part in self {
            message.to_mut().extend_from_slice(part.as_bytes()?);
        }
        Ok(message)
    }
}

impl<'a> Iterator for Values<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        loop {
            let (tag, value) = self.reader.read_field().ok()??;
            if tag == self.tag {
                return Some(value);
            }
        }
    }
}

/// A validated message with an index of its fields. Fields may be in any order, and repeated fields interleaved.
pub struct Message<'a> {
    bytes: &'a [u8],
    /// Indexed by field number: the start offset of the first occurrence and the end offset of the last.
    extents: [(usize, usize); MAX_TAG + 1],
}

impl<'a> Message<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let (mut reader, mut extents, mut start) = (Reader::new(bytes), [(0, 0); MAX_TAG + 1], 0);
        while let Some((tag, _)) = reader.read_field()? {
            let end = reader.0.position();
            if let Some(extent) = extents.get_mut(tag) {
                *extent = (if extent.1 == 0 { start } else { extent.0 }, end);
            }
            start = end;
        }
        Ok(Message { bytes, extents })
    }

    /// The end offset of the last occurrence of field `tag`, or 0 if it is absent.
    #[inline]
    pub fn get_end_offset(&self, tag: usize) -> usize {
        self.extents[tag].1
    }

    #[inline]
    pub fn get_values(&self, tag: usize) -> Values<'a> {
        let (start, end) = self.extents[tag];
        Values::new(&self.bytes[start..end], tag)
    }
}

#[inline]
pub fn write_field(out: &mut Vec<u8>, tag: usize, value: Value) {
    match value {
        Value::Number(width, bits) => {
            write_varint(out, ((tag as u64) << 3) | width as u64);
            write_number(out, width, bits);
        }
        Value::Bytes(bytes) => {
            write_varint(out, ((tag as u64) << 3) | u64::from(LENGTH_DELIMITED));
            write_varint(out, bytes.len() as u64);
            out.extend_from_slice(bytes);
        }
    }
}

/// Writes a number without a field key, as in a packed repeated field.
#[inline]
pub fn write_number(out: &mut Vec<u8>, width: Width, bits: u64) {
    match width {
        Width::Varint => write_varint(out, bits),
        Width::Fixed64 => out.extend_from_slice(&bits.to_le_bytes()),
        Width::Fixed32 => out.extend_from_slice(&(bits as u32).to_le_bytes()),
    }
}

#[inline]
fn write_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Starts a length-delimited field of unknown length. Returns the payload offset to pass to [`end_field`].
#[inline]
pub fn begin_field(out: &mut Vec<u8>, tag: usize) -> usize {
    write_field(out, tag, Value::Bytes(&[]));
    out.len()
}

/// Writes the length of the payload at `start`. One byte is reserved for it; a longer varint shifts the payload.
#[inline]
pub fn end_field(out: &mut Vec<u8>, start: usize) {
    let (end, length) = (out.len(), out.len() - start);
    if length < 0x80 {
        out[start - 1] = length as u8;
        return;
    }
    let extra_bytes = prost::length_delimiter_len(length) - 1;
    out.resize(end + extra_bytes, 0);
    out.copy_within(start..end, start + extra_bytes);
    prost::encode_length_delimiter(length, &mut &mut out[start - 1..start + extra_bytes])
        .expect("the buffer was resized to fit the length");
}
