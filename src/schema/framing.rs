//! The prefix of a value that identifies its schema.

use uuid::Uuid;

use super::registry::Query;
use crate::compression::{Codec, decompress};
use crate::protowire;

/// The maximum nesting depth of message types in a Protobuf file.
const MAX_INDEXES: u64 = 64;
pub const MAX_DECOMPRESSED_BYTES: usize = 64 << 20;

/// Splits off Confluent's framing: `00` and a schema ID, or `01` and a GUID.
#[inline]
pub fn split_confluent(bytes: &[u8]) -> Result<(Query, &[u8]), String> {
    let truncation_error = || format!("the schema ID is truncated after {} bytes", bytes.len());
    match bytes {
        [0, rest @ ..] => rest
            .split_first_chunk()
            .map(|(id, rest)| (Query::Id(u32::from_be_bytes(*id)), rest))
            .ok_or_else(truncation_error),
        [1, rest @ ..] => rest
            .split_first_chunk()
            .map(|(id, rest)| (Query::Guid(Uuid::from_bytes(*id)), rest))
            .ok_or_else(truncation_error),
        _ => Err(format_missing_framing(bytes, "Confluent", "00 or 01")),
    }
}

/// Splits off Glue's framing: `03`, a compression byte and a schema version ID. The flag is true if the body is
/// compressed.
#[inline]
pub fn split_glue(bytes: &[u8]) -> Result<(Query, bool, &[u8]), String> {
    let [3, rest @ ..] = bytes else { return Err(format_missing_framing(bytes, "Glue", "03")) };
    let Some(([compression, id @ ..], rest)) = rest.split_first_chunk::<17>() else {
        return Err(format!("the 18-byte Glue framing is truncated after {} bytes", bytes.len()));
    };
    match compression {
        0 | 5 => Ok((Query::Glue(Uuid::from_bytes(*id)), *compression == 5, rest)),
        other => Err(format!("the Glue compression byte is {other:02X}, expected 00 or 05")),
    }
}

#[cold]
fn format_missing_framing(bytes: &[u8], framing_name: &str, expected: &str) -> String {
    match bytes.first() {
        Some(first) => format!("no {framing_name} framing: the first byte is {first:02X}, expected {expected}"),
        None => format!("no {framing_name} framing: the input is empty, which is not a tombstone"),
    }
}

/// Replaces the contents of `out`.
pub fn decompress_body(compressed: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), String> {
    decompress(Codec::Zlib, compressed, limit.min(MAX_DECOMPRESSED_BYTES), out).map_err(|error| error.to_string())
}

/// Consumes Confluent's index path to a Protobuf message type. Replaces the contents of `indexes`.
#[inline]
pub fn read_message_indexes(bytes: &mut &[u8], indexes: &mut Vec<usize>) -> Result<(), String> {
    // Odd zigzag values are negative.
    let mut read_next = || read_message_index(bytes).ok().filter(|number| number % 2 == 0).map(|number| number / 2);
    let index_error = || "no valid message indexes after the schema ID".to_owned();
    indexes.clear();
    match read_next().filter(|&count| count <= MAX_INDEXES).ok_or_else(index_error)? {
        0 => indexes.push(0),
        count => (0..count)
            .try_for_each(|_| read_next().map(|index| indexes.push(index as usize)))
            .ok_or_else(index_error)?,
    }
    Ok(())
}

#[inline]
pub fn read_message_index(bytes: &mut &[u8]) -> Result<u64, String> {
    protowire::read_varint(bytes).map_err(|_| "no valid message index after the schema ID".to_owned())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    fn parse_indexes(mut bytes: &[u8]) -> Result<(Vec<usize>, usize), String> {
        let mut parsed = Vec::new();
        read_message_indexes(&mut bytes, &mut parsed).map(|()| (parsed, bytes.len()))
    }

    #[test]
    fn message_indexes_are_a_zigzag_count_and_zigzag_values() {
        assert_eq!(parse_indexes(b"\x00x"), Ok((vec![0], 1)));
        assert_eq!(parse_indexes(b"\x02\x04"), Ok((vec![2], 0)));
        assert_eq!(parse_indexes(b"\x04\x02\x00"), Ok((vec![1, 0], 0)));
        assert_eq!(parse_indexes(b"\x02\x80\x01"), Ok((vec![64], 0)));
        for invalid in [&b""[..], b"\x01", b"\x02\x01", b"\x04\x02", b"\xFE\xFF\xFF\x0F"] {
            assert!(parse_indexes(invalid).is_err());
        }
    }

    #[test]
    fn decompression_enforces_limit_and_detects_truncation() {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&[7; 100_000]).unwrap();
        let (compressed, mut out) = (encoder.finish().unwrap(), Vec::new());
        assert_eq!(decompress_body(&compressed, 100_000, &mut out), Ok(()));
        assert!(decompress_body(&compressed, 1000, &mut out).unwrap_err().contains("exceeds") && out.len() == 1001);
        assert!(
            decompress_body(&compressed[..compressed.len() - 5], 100_000, &mut out)
                .unwrap_err()
                .contains("decompression failed")
        );
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn arbitrary_bytes_split_at_framing_length_or_are_rejected(
            first in 0..5u8, second in 0..7u8, rest in prop::collection::vec(any::<u8>(), 0..30),
        ) {
            let bytes = [&[first, second], &rest[..]].concat();
            let get_body = |framing_length: usize| bytes.get(framing_length..);
            let confluent_body = [get_body(5), get_body(17), None][usize::from(first.min(2))];
            prop_assert_eq!(split_confluent(&bytes).ok().map(|parts| parts.1), confluent_body);
            let glue_body = get_body(18).filter(|_| first == 3 && second % 5 == 0);
            prop_assert_eq!(split_glue(&bytes).ok().map(|parts| parts.2), glue_body);
            prop_assert!(!parse_indexes(&rest).is_ok_and(|parsed| parsed.0.len() > 64));
        }
    }
}
