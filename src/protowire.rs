//! Low-level reader for the Protobuf wire format, and the varint decoder that Avro shares with it.
//!
//! Errors are noun phrases that never include input bytes. Callers add the location.

use std::ops::Range;

pub const VARINT: u8 = 0;
pub const FIXED64: u8 = 1;
pub const LENGTH_DELIMITED: u8 = 2;
pub const START_GROUP: u8 = 3;
const END_GROUP: u8 = 4;
pub const FIXED32: u8 = 5;

const MAX_VARINT_BYTES: usize = 10;

const TRUNCATED: &str = "truncated field";
pub const TOO_DEEP: &str = "message nesting exceeds the depth limit";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VarintError {
    /// The input ends inside the varint.
    Truncated,
    /// The value does not fit in 64 bits.
    Overflow,
}

/// Reads a varint and advances `input` past it. On error, `input` is unchanged.
#[inline]
pub fn read_varint(input: &mut &[u8]) -> Result<u64, VarintError> {
    let bytes = *input;
    let mut value = 0;
    for index in 0..MAX_VARINT_BYTES {
        let byte = *bytes.get(index).ok_or(VarintError::Truncated)?;
        value |= u64::from(byte & 0x7f) << (7 * index);
        // The tenth byte holds only bit 63.
        let limit = if index == MAX_VARINT_BYTES - 1 { 2 } else { 0x80 };
        if byte < limit {
            *input = &bytes[index + 1..];
            return Ok(value);
        }
    }
    Err(VarintError::Overflow)
}

/// A field value of any wire type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawValue {
    /// The bits of a number, or the payload length of a length-delimited field or group.
    pub bits: u64,
    /// The offset of the number or payload in the input.
    pub offset: usize,
}

/// Discards the bits of a ten-byte varint above bit 63.
pub type Reader<'a> = WireReader<'a, false>;
/// Rejects a varint that overflows 64 bits, as prost does.
pub type StrictReader<'a> = WireReader<'a, true>;

/// A cursor over an encoded message. Its position is unspecified after an error.
pub struct WireReader<'a, const STRICT: bool> {
    /// The input, up to the end of the message being read.
    bytes: &'a [u8],
    position: usize,
}

impl<'a, const STRICT: bool> WireReader<'a, STRICT> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// Reads `input[range]`, and reports offsets relative to `input`.
    #[inline]
    pub fn with_range(input: &'a [u8], range: Range<usize>) -> Self {
        Self { bytes: &input[..range.end], position: range.start }
    }

    #[inline]
    pub fn position(&self) -> usize {
        self.position
    }

    #[inline]
    pub fn is_at_end(&self) -> bool {
        self.position >= self.bytes.len()
    }

    /// Returns the field number and wire type. The wire type is not validated.
    #[inline(always)]
    pub fn read_tag(&mut self) -> Result<(u32, u8), &'static str> {
        match u32::try_from(self.read_varint()?) {
            Ok(tag @ 8..) => Ok((tag >> 3, (tag & 7) as u8)),
            _ => Err("invalid number in a field tag"),
        }
    }

    /// Reads the value of field `number`. Groups may nest `max_depth` levels deep, counting this field.
    #[inline(always)]
    pub fn read_value(&mut self, number: u32, wire_type: u8, max_depth: usize) -> Result<RawValue, &'static str> {
        let mut offset = self.position;
        let bits = match wire_type {
            VARINT => self.read_varint()?,
            LENGTH_DELIMITED => {
                let length = self.read_length()?;
                offset = self.position;
                self.position += length;
                length as u64
            }
            FIXED64 => self.read_fixed64()?,
            FIXED32 => u64::from(self.read_fixed32()?),
            START_GROUP => {
                let group_reader = Self { bytes: self.bytes, position: offset };
                let (payload_end, next_field) = group_reader.skip_group(number, max_depth)?;
                self.position = next_field;
                (payload_end - offset) as u64
            }
            END_GROUP => return Err("unmatched end-group tag"),
            _ => return Err("invalid wire type"),
        };
        Ok(RawValue { bits, offset })
    }

    /// Returns the offsets of the end-group tag and of the next field. It takes a copy of the reader, so that the
    /// caller's reader stays in registers.
    #[cold]
    #[inline(never)]
    fn skip_group(mut self, group_number: u32, max_depth: usize) -> Result<(usize, usize), &'static str> {
        let remaining_depth = max_depth.checked_sub(1).ok_or(TOO_DEEP)?;
        loop {
            let payload_end = self.position;
            let (number, wire_type) = self.read_tag()?;
            if (number, wire_type) == (group_number, END_GROUP) {
                return Ok((payload_end, self.position));
            }
            self.read_value(number, wire_type, remaining_depth)?;
        }
    }

    /// Reads a length prefix and returns the payload that follows it.
    #[inline(always)]
    pub fn read_length_delimited(&mut self) -> Result<&'a [u8], &'static str> {
        let length = self.read_length()?;
        let start = self.position;
        self.position += length;
        Ok(&self.bytes[start..self.position])
    }

    /// Reads a length prefix and checks it against the remaining input.
    #[inline(always)]
    fn read_length(&mut self) -> Result<usize, &'static str> {
        let length = self.read_varint()?;
        if length > (self.bytes.len() - self.position) as u64 { Err(TRUNCATED) } else { Ok(length as usize) }
    }

    #[inline(always)]
    pub fn read_varint(&mut self) -> Result<u64, &'static str> {
        let mut byte = self.read_byte()?;
        let (mut bits, mut shift) = (u64::from(byte & 0x7f), 7);
        while byte >= 0x80 {
            if shift >= 64 {
                return Err("varint longer than ten bytes");
            }
            byte = self.read_byte()?;
            if STRICT && shift == 63 && byte > 1 {
                return Err("varint larger than 64 bits");
            }
            bits |= u64::from(byte & 0x7f) << shift;
            shift += 7;
        }
        Ok(bits)
    }

    #[inline(always)]
    pub fn read_fixed64(&mut self) -> Result<u64, &'static str> {
        self.read_array().map(u64::from_le_bytes)
    }

    #[inline(always)]
    pub fn read_fixed32(&mut self) -> Result<u32, &'static str> {
        self.read_array().map(u32::from_le_bytes)
    }

    #[inline(always)]
    fn read_byte(&mut self) -> Result<u8, &'static str> {
        let byte = *self.bytes.get(self.position).ok_or(TRUNCATED)?;
        self.position += 1;
        Ok(byte)
    }

    #[inline(always)]
    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], &'static str> {
        let bytes = *self.bytes[self.position..].first_chunk::<N>().ok_or(TRUNCATED)?;
        self.position += N;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_ten_byte_varint(last_byte: u8) -> [u8; 10] {
        let mut bytes = [0xff; 10];
        bytes[9] = last_byte;
        bytes
    }

    #[test]
    fn read_varint_advances_input_only_on_success() {
        let mut input: &[u8] = &[0xac, 0x02, 0x80];
        assert_eq!(read_varint(&mut input), Ok(300));
        assert_eq!(read_varint(&mut input), Err(VarintError::Truncated));
        assert_eq!(input, [0x80]);
    }

    #[test]
    fn only_lenient_reader_accepts_varint_overflow() {
        let (maximum, overflow) = (build_ten_byte_varint(1), build_ten_byte_varint(3));
        assert_eq!(read_varint(&mut maximum.as_slice()), Ok(u64::MAX));
        assert_eq!(read_varint(&mut overflow.as_slice()), Err(VarintError::Overflow));
        assert_eq!(StrictReader::new(&maximum).read_varint(), Ok(u64::MAX));
        assert!(StrictReader::new(&overflow).read_varint().is_err());
        assert_eq!(Reader::new(&overflow).read_varint(), Ok(u64::MAX));
        assert!(Reader::new(&[0x80; 11]).read_varint().is_err());
    }

    #[test]
    fn reads_stop_at_end_of_range() {
        let input = b"\xff\x02ab";
        assert_eq!(Reader::with_range(input, 1..4).read_length_delimited(), Ok(&b"ab"[..]));
        assert_eq!(Reader::with_range(input, 1..3).read_length_delimited(), Err(TRUNCATED));
        assert_eq!(Reader::with_range(input, 1..4).read_fixed32(), Err(TRUNCATED));
    }

    #[test]
    fn skips_groups_up_to_max_depth() {
        // The payload and end tag of group 1, which contains an empty group 2.
        let input = [0x13, 0x14, 0x0c];
        let mut reader = Reader::new(&input);
        assert_eq!(reader.read_value(1, START_GROUP, 2), Ok(RawValue { bits: 2, offset: 0 }));
        assert!(reader.is_at_end());
        assert_eq!(Reader::new(&input).read_value(1, START_GROUP, 1), Err(TOO_DEEP));
        assert_eq!(Reader::new(&input).read_value(3, START_GROUP, 2), Err("unmatched end-group tag"));
    }
}
