//! Ranges of bytes in a buffer.

/// A byte range in a buffer, or [`Span::NONE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    pub const NONE: Span = Span { start: u32::MAX, end: u32::MAX };

    /// Offsets fit in `u32` because record and output size limits keep buffers far below 4 GiB.
    #[inline]
    pub fn new(start: usize, end: usize) -> Span {
        debug_assert!(start <= end && end < u32::MAX as usize);
        Span { start: start as u32, end: end as u32 }
    }

    /// Returns the span of the bytes that `write` appends to `buffer`.
    #[inline]
    pub fn from_written(buffer: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> Span {
        let start = buffer.len();
        write(buffer);
        Span::new(start, buffer.len())
    }

    #[inline]
    pub fn is_none(self) -> bool {
        self.start == u32::MAX
    }

    #[inline]
    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub fn get_slice(self, buffer: &[u8]) -> Option<&[u8]> {
        buffer.get(self.range())
    }
}
