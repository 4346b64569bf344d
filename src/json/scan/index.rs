//! Lists the offsets of quotes, backslashes and control characters, with the widest vectors that the CPU has.
//!
//! A scanner that searches for the end of each string waits for that search before it can start the next. With a list,
//! the CPU runs ahead on predicted branches.

use std::sync::LazyLock;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

static SIMD_LEVEL: LazyLock<Level> = LazyLock::new(Level::new);

const BLOCK_BYTES: usize = 64;
/// A power of two, so that a remainder replaces the bounds check.
const CAPACITY: usize = 128;
/// Follows the last offset, and is past the end of any text.
const END_MARKER: u32 = u32::MAX;

/// Covers one part of the text at a time.
pub struct SpecialByteIndex {
    offsets: [u32; CAPACITY + 1],
    cursor: usize,
    /// Where the next part starts.
    indexed_end: usize,
    /// Whether any part so far has a byte above 0x7f.
    pub has_non_ascii: bool,
}

impl SpecialByteIndex {
    #[inline]
    pub fn new() -> SpecialByteIndex {
        SpecialByteIndex { offsets: [END_MARKER; CAPACITY + 1], cursor: 0, indexed_end: 0, has_non_ascii: false }
    }

    /// If the next listed offset is `quote`, returns the one after it. `skip_pair` then removes both.
    #[inline(always)]
    pub fn peek_pair(&self, quote: usize) -> Option<usize> {
        let cursor = self.cursor % CAPACITY;
        (self.offsets[cursor] as usize == quote).then(|| self.offsets[cursor + 1] as usize)
    }

    #[inline(always)]
    pub fn skip_pair(&mut self) {
        self.cursor += 2;
    }

    /// Removes and returns the first listed offset at or after `start`. A result past the end of the text means that
    /// this part has none.
    #[inline(always)]
    pub fn take_offset(&mut self, start: usize) -> usize {
        let mut cursor = self.cursor;
        loop {
            let offset = self.offsets[cursor % CAPACITY] as usize;
            cursor += 1;
            if offset >= start {
                self.cursor = cursor;
                return offset;
            }
        }
    }

    /// Lists the next part of `text`, from `start` at the earliest. Returns false if there is none.
    #[inline(never)]
    pub fn refill(&mut self, text: &[u8], start: usize) -> bool {
        let start = start.max(self.indexed_end);
        dispatch!(*SIMD_LEVEL, simd => self.list_offsets(simd, text, start));
        start < text.len()
    }

    #[inline(always)]
    fn list_offsets<S: Simd>(&mut self, simd: S, text: &[u8], mut start: usize) {
        let (mut count, mut all_bits) = (0, u8x64::splat(simd, 0));
        while start < text.len() {
            let (bytes, skipped_bytes) = load_block(simd, text, start);
            all_bits |= bytes;
            // The exclusive or swaps the quote with the space, which makes it adjacent to the control characters.
            let mut mask = ((bytes ^ 0x02).simd_le(b' ') | bytes.simd_eq(b'\\')).to_bitmask() >> skipped_bytes;
            let end = count + mask.count_ones() as usize;
            if end + 12 >= CAPACITY {
                break;
            }
            // Writing whole groups avoids a mispredicted branch. Surplus entries are overwritten.
            while mask != 0 {
                for slot in &mut self.offsets[count..count + 12] {
                    *slot = start as u32 + mask.trailing_zeros();
                    mask &= mask.wrapping_sub(1);
                }
                count += 12;
            }
            (count, start) = (end, start + BLOCK_BYTES);
        }
        self.offsets[count] = END_MARKER;
        self.has_non_ascii |= all_bits.simd_gt(0x7f).any_true();
        (self.cursor, self.indexed_end) = (0, start);
    }
}

/// Returns a block that includes the bytes from `start` on, and how many bytes precede them in it.
#[inline(always)]
fn load_block<S: Simd>(simd: S, text: &[u8], start: usize) -> (u8x64<S>, usize) {
    match (text[start..].first_chunk::<BLOCK_BYTES>(), text.last_chunk::<BLOCK_BYTES>()) {
        (Some(block), _) => (u8x64::from_slice(simd, block), 0),
        (None, Some(last)) => (u8x64::from_slice(simd, last), start + BLOCK_BYTES - text.len()),
        (None, None) => {
            let mut padded = [b' '; BLOCK_BYTES];
            padded[..text.len()].copy_from_slice(text);
            (u8x64::from_slice(simd, &padded), start)
        }
    }
}
