//! The fields of one record. Keys, values and headers are returned as spans, and are not copied.

use crate::json::Span;

pub const MALFORMED: &str = "a record is malformed";
/// The offset and the length that precede a batch or a legacy message.
pub const LEGACY_PREFIX_BYTES: usize = 12;
/// The fields before a record's key take at most this many bytes, in any format.
pub const MAX_HEAD_BYTES: usize = 32;

/// In a batch both are deltas.
pub struct RecordHead {
    pub offset: i64,
    pub timestamp: i64,
}

/// Each method returns `None` if the bytes end too early or are invalid.
pub struct Fields<'a> {
    bytes: &'a [u8],
    pub index: usize,
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], index: usize) -> Fields<'a> {
        Fields { bytes, index }
    }

    #[inline]
    pub fn remaining_bytes(&self) -> usize {
        self.bytes.len() - self.index
    }

    #[inline]
    fn read_array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let array = *self.bytes.get(self.index..)?.first_chunk()?;
        self.index += N;
        Some(array)
    }

    /// Reads a zigzag-encoded integer.
    #[inline]
    pub fn read_varint(&mut self) -> Option<i64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.bytes.get(self.index)?;
            self.index += 1;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((value >> 1) as i64 ^ -((value & 1) as i64));
            }
        }
        None
    }

    /// A negative `length` stands for null.
    #[inline]
    fn read_span(&mut self, length: i64) -> Option<Span> {
        let Ok(length) = usize::try_from(length) else { return Some(Span::NONE) };
        let start = self.index;
        self.index += Some(length).filter(|&length| length <= self.remaining_bytes())?;
        Some(Span::new(start, self.index))
    }

    #[inline]
    pub fn read_varint_span(&mut self) -> Option<Span> {
        self.read_varint().and_then(|length| self.read_span(length))
    }

    /// Reads the fields between a record's length and its key.
    #[inline]
    pub fn read_head(&mut self) -> Option<RecordHead> {
        let [_attributes] = self.read_array()?;
        Some(RecordHead { timestamp: self.read_varint()?, offset: self.read_varint()? })
    }

    /// Reads the length of a legacy message, which follows its offset.
    pub fn read_legacy_length(&mut self) -> Option<i64> {
        self.read_array::<8>().and_then(|_| self.read_array()).map(|length| i32::from_be_bytes(length).into())
    }

    /// Reads a legacy message up to its key. Also returns its attributes.
    pub fn read_legacy_head(&mut self) -> Option<(RecordHead, i16)> {
        let offset = i64::from_be_bytes(self.read_array()?);
        let [_length_and_crc @ .., magic, attributes] = self.read_array::<10>()?;
        let timestamp = match magic {
            0 => -1,
            1 => i64::from_be_bytes(self.read_array()?),
            _ => return None,
        };
        Some((RecordHead { offset, timestamp }, attributes.into()))
    }

    /// Reads the key and the value of a legacy message.
    pub fn read_legacy_body(&mut self) -> Option<(Span, Span)> {
        let mut read_field = || self.read_array().and_then(|length| self.read_span(i32::from_be_bytes(length).into()));
        Some((read_field()?, read_field()?))
    }
}
