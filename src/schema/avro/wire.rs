//! Avro's binary encoding of numbers, lengths and blocks.

use super::{MAX_DEPTH, decimal};
use crate::protowire::{self, VarintError};

/// Never includes datum bytes, and fits in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the datum is truncated")]
    Truncated,
    #[error("trailing bytes after the datum")]
    TrailingBytes,
    #[error("a number is too large for its type")]
    Overflow,
    #[error("a length is negative")]
    NegativeLength,
    #[error("a boolean is neither 0 nor 1")]
    InvalidBoolean,
    #[error("a string is not valid UTF-8")]
    InvalidUtf8,
    #[error("an enum symbol index is out of range")]
    InvalidSymbol,
    #[error("a union branch index is out of range")]
    InvalidBranch,
    #[error("a decimal has more than {} bytes", decimal::MAX_BYTES)]
    DecimalTooLarge,
    #[error("there are more than {} levels of nesting", MAX_DEPTH)]
    TooDeep,
    #[error("there are too many values for a datum of this size")]
    TooManyValues,
    #[error("{}", crate::schema::TOO_LARGE)]
    TooLarge,
}

/// The unread part of a datum.
pub struct Input<'a> {
    pub rest: &'a [u8],
}

impl<'a> Input<'a> {
    #[inline]
    pub fn read_long(&mut self) -> Result<i64, DecodeError> {
        let zigzag = match self.rest.split_first() {
            Some((&byte, rest)) if byte < 0x80 => {
                self.rest = rest;
                u64::from(byte)
            }
            _ => self.read_varint()?,
        };
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn read_varint(&mut self) -> Result<u64, DecodeError> {
        protowire::read_varint(&mut self.rest).map_err(|error| match error {
            VarintError::Truncated => DecodeError::Truncated,
            VarintError::Overflow => DecodeError::Overflow,
        })
    }

    #[inline]
    pub fn read_int(&mut self) -> Result<i32, DecodeError> {
        i32::try_from(self.read_long()?).map_err(|_| DecodeError::Overflow)
    }

    #[inline]
    pub fn read_boolean(&mut self) -> Result<bool, DecodeError> {
        match self.read_array::<1>()? {
            [0] => Ok(false),
            [1] => Ok(true),
            _ => Err(DecodeError::InvalidBoolean),
        }
    }

    /// Reads an enum symbol or union branch index. A negative index becomes `usize::MAX`, which is always out of range.
    #[inline]
    pub fn read_index(&mut self) -> Result<usize, DecodeError> {
        Ok(usize::try_from(self.read_long()?).unwrap_or(usize::MAX))
    }

    /// Reads a length prefix and checks it against the remaining input.
    #[inline]
    pub fn read_length(&mut self) -> Result<usize, DecodeError> {
        let length = usize::try_from(self.read_long()?).map_err(|_| DecodeError::NegativeLength)?;
        if length <= self.rest.len() { Ok(length) } else { Err(DecodeError::Truncated) }
    }

    #[inline]
    pub fn read_slice(&mut self, length: usize) -> Result<&'a [u8], DecodeError> {
        let (bytes, rest) = self.rest.split_at_checked(length).ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(bytes)
    }

    #[inline]
    pub fn read_array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (bytes, rest) = self.rest.split_first_chunk::<N>().ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    /// Reads a `fixed` of `size` bytes, or length-prefixed bytes if `size` is `None`.
    #[inline]
    pub fn read_bytes(&mut self, size: Option<usize>) -> Result<&'a [u8], DecodeError> {
        let length = size.map_or_else(|| self.read_length(), Ok)?;
        self.read_slice(length)
    }

    /// Reads the item count of the next array or map block. A negative count is followed by the block's size in bytes.
    #[inline]
    pub fn read_block_count(&mut self) -> Result<u64, DecodeError> {
        let count = self.read_long()?;
        if count < 0 {
            self.read_length()?;
        }
        Ok(count.unsigned_abs())
    }
}

#[inline]
pub fn write_long(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

/// Writes a length, a count or an index.
#[inline]
pub fn write_count(out: &mut Vec<u8>, count: usize) {
    write_long(out, count as i64);
}

#[inline]
pub fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_count(out, bytes.len());
    out.extend_from_slice(bytes);
}

/// Inserts `count` at offset `start`.
pub fn insert_count(out: &mut Vec<u8>, start: usize, count: usize) {
    let end = out.len();
    write_count(out, count);
    let width = out.len() - end;
    out[start..].rotate_right(width);
}

/// Frames the `count` items in `out[start..]` as a single-block array or map.
pub fn end_items(out: &mut Vec<u8>, start: usize, count: usize) {
    if count > 0 {
        insert_count(out, start, count);
    }
    out.push(0);
}
