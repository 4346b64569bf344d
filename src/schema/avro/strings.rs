//! Fast paths for writing JSON strings.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16};
use uuid::Uuid;

pub fn write_uuid(out: &mut Vec<u8>, bytes: [u8; 16]) {
    let mut quoted = [b'"'; 38];
    Uuid::from_bytes(bytes).hyphenated().encode_lower(&mut quoted[1..37]);
    out.extend_from_slice(&quoted);
}

/// Writes `input[..length]` as a JSON string if it is ASCII that needs no escaping. Reading past `length` lets even a
/// short string be checked and copied 16 bytes at a time.
#[inline]
pub fn write_if_plain(out: &mut Vec<u8>, input: &[u8], length: usize) -> bool {
    let start = out.len();
    out.push(b'"');
    for (chunk_index, chunk) in input.as_chunks::<16>().0.iter().enumerate() {
        let plain_length = dispatch!(Level::baseline(), simd => count_plain_bytes(u8x16::from_slice(simd, chunk)));
        out.extend_from_slice(chunk);
        if chunk_index * 16 + plain_length >= length {
            out.truncate(start + 1 + length);
            out.push(b'"');
            return true;
        }
        if plain_length < 16 {
            break;
        }
    }
    out.truncate(start);
    false
}

/// Counts the leading ASCII bytes that need no escaping.
#[inline(always)]
fn count_plain_bytes<S: Simd>(bytes: u8x16<S>) -> usize {
    let is_plain = (bytes - b' ').simd_le(0x7F - b' ') & !(bytes.simd_eq(b'"') | bytes.simd_eq(b'\\'));
    is_plain.to_bitmask().trailing_ones() as usize
}
