//! The recursive-descent scanner. Common tokens have an inlined fast path, and a general method handles the rest.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16};

use super::index::SpecialByteIndex;
use super::{MAX_DEPTH, Node, NodeId, PathExtractor, ScanResult, SyntaxError, SyntaxErrorKind};
use crate::json::{Span, unquote_string};

/// Each `scan_*`, `skip_*` and `extract_*` method takes the offset of a token and returns the offset after it. On
/// failure it returns `None` and stores the error in `error`, so that results fit in registers.
pub struct Scanner<'a> {
    text: &'a [u8],
    nodes: &'a [Node],
    spans: &'a mut [Span],
    index: SpecialByteIndex,
    result: ScanResult,
    error: SyntaxError,
}

impl<'a> Scanner<'a> {
    #[inline]
    pub fn new(text: &'a [u8], nodes: &'a [Node], spans: &'a mut [Span]) -> Self {
        let error = SyntaxError { kind: SyntaxErrorKind::UnexpectedEnd, offset: 0 };
        Scanner { text, nodes, spans, index: SpecialByteIndex::new(), result: ScanResult::default(), error }
    }

    #[inline]
    pub fn scan_text(&mut self) -> Result<ScanResult, SyntaxError> {
        self.index.refill(self.text, 0);
        let end = self.extract_value(PathExtractor::ROOT, self.find_token(0).0, 0).map(|end| self.find_token(end).0);
        // Valid syntax has other bytes than ASCII only in strings, which the index has covered.
        if (self.index.has_non_ascii || end != Some(self.text.len()))
            && let Err(error) = simdutf8::compat::from_utf8(self.text)
        {
            return Err(SyntaxError { kind: SyntaxErrorKind::Utf8, offset: error.valid_up_to() });
        }
        match end {
            Some(end) if end == self.text.len() => Ok(std::mem::take(&mut self.result)),
            Some(offset) => Err(SyntaxError { kind: SyntaxErrorKind::Expected("nothing after the value"), offset }),
            None => Err(self.error),
        }
    }

    #[inline(always)]
    fn extract_value(&mut self, id: NodeId, offset: usize, depth: usize) -> Option<usize> {
        if !self.spans[id].is_none() {
            self.clear_spans(id);
        }
        let end = match self.get_byte(offset) {
            b'"' => self.scan_string(offset),
            b'0'..=b'9' => self.scan_unsigned(offset),
            b'{' if !self.nodes[id].members.is_empty() => self.extract_members(id, offset, depth + 1),
            b'[' if !self.nodes[id].elements.is_empty() => self.extract_elements(id, offset, depth + 1),
            _ => self.skip_other_value(offset, depth),
        }?;
        self.spans[id] = Span::new(offset, end);
        Some(end)
    }

    /// Clears the spans of `id` and its descendants, since the last of several duplicate keys replaces earlier ones.
    #[cold]
    fn clear_spans(&mut self, id: NodeId) {
        self.spans[id] = Span::NONE;
        let node = &self.nodes[id];
        for child in node.members.iter().map(|member| member.1).chain(node.elements.iter().map(|element| element.1)) {
            self.clear_spans(child);
        }
    }

    #[inline(never)]
    fn extract_members(&mut self, id: NodeId, offset: usize, depth: usize) -> Option<usize> {
        let (node, text) = (&self.nodes[id], self.text);
        self.scan_container(
            offset,
            depth,
            b'}',
            #[inline(always)]
            |scanner, offset| {
                let (child, value) = match scanner.scan_plain_name(offset) {
                    Some((quote, value)) => (find_member(node, &text[offset + 1..quote]), value),
                    None => {
                        let end = scanner.scan_any_name(offset)?;
                        (find_quoted_member(node, &text[offset..end]), scanner.scan_colon(end)?)
                    }
                };
                match child {
                    Some(child) => scanner.extract_value(child, value, depth),
                    None => scanner.skip_value(value, depth),
                }
            },
        )
    }

    #[inline(never)]
    fn extract_elements(&mut self, id: NodeId, offset: usize, depth: usize) -> Option<usize> {
        let (node, mut count) = (&self.nodes[id], 0);
        self.scan_container(
            offset,
            depth,
            b']',
            #[inline(always)]
            |scanner, offset| {
                count += 1;
                match node.elements.iter().find(|(index, _)| *index == count - 1) {
                    Some(&(_, child)) => scanner.extract_value(child, offset, depth),
                    None => scanner.skip_value(offset, depth),
                }
            },
        )
    }

    #[inline(always)]
    pub fn skip_value(&mut self, offset: usize, depth: usize) -> Option<usize> {
        match self.get_byte(offset) {
            b'"' => self.scan_string(offset),
            b'0'..=b'9' => self.scan_unsigned(offset),
            b'{' => self.skip_object(offset, depth + 1),
            _ => self.skip_other_value(offset, depth),
        }
    }

    #[inline(never)]
    fn skip_object(&mut self, offset: usize, depth: usize) -> Option<usize> {
        self.scan_container(
            offset,
            depth,
            b'}',
            #[inline(always)]
            |scanner, offset| {
                let value = match scanner.scan_plain_name(offset) {
                    Some((_, value)) => value,
                    None => scanner.scan_any_name(offset).and_then(|end| scanner.scan_colon(end))?,
                };
                scanner.skip_value(value, depth)
            },
        )
    }

    #[inline(never)]
    fn skip_array(&mut self, offset: usize, depth: usize) -> Option<usize> {
        self.scan_container(
            offset,
            depth,
            b']',
            #[inline(always)]
            |scanner, offset| scanner.skip_value(offset, depth),
        )
    }

    /// Skips a value that does not start with a quote or a digit.
    #[inline(never)]
    fn skip_other_value(&mut self, offset: usize, depth: usize) -> Option<usize> {
        let rest = &self.text[offset..];
        let literal: &[u8] = match rest {
            [b'{', ..] => return self.skip_object(offset, depth + 1),
            [b'[', ..] => return self.skip_array(offset, depth + 1),
            [b'-', ..] => return self.scan_unsigned(offset + 1),
            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => return Some(offset + 4),
            [b'f', b'a', b'l', b's', b'e', ..] => return Some(offset + 5),
            [b't', ..] => b"true",
            [b'f', ..] => b"false",
            [b'n', ..] => b"null",
            _ => b"",
        };
        self.report_expected("a value", offset + literal.iter().zip(rest).take_while(|(a, b)| a == b).count())
    }

    /// Scans the brackets and commas of an array or object, and calls `scan_item` for each item.
    #[inline(always)]
    fn scan_container(
        &mut self,
        open: usize,
        depth: usize,
        close: u8,
        mut scan_item: impl FnMut(&mut Self, usize) -> Option<usize>,
    ) -> Option<usize> {
        if depth > MAX_DEPTH {
            return self.report_error(SyntaxErrorKind::Depth, open);
        }
        let (mut offset, first) = self.find_token(open + 1);
        if first == close {
            return Some(offset + 1);
        }
        loop {
            match scan_item(self, offset).map(|end| self.find_token(end))? {
                (comma, b',') => offset = self.find_token(comma + 1).0,
                (end, byte) if byte == close => return Some(end + 1),
                (offset, _) => return self.report_expected("a comma or a closing bracket", offset),
            }
        }
    }

    /// Scans a name without escapes that a colon follows directly. Returns the offsets of its closing quote and of the
    /// value, or `None`, which is not an error, for anything else.
    #[inline(always)]
    fn scan_plain_name(&mut self, offset: usize) -> Option<(usize, usize)> {
        let quote = self.index.peek_pair(offset)?;
        (self.text.get(quote..quote + 2)? == b"\":" && self.get_byte(offset) == b'"').then(|| {
            self.index.skip_pair();
            (quote, self.find_token(quote + 2).0)
        })
    }

    #[inline(never)]
    fn scan_any_name(&mut self, offset: usize) -> Option<usize> {
        if self.get_byte(offset) == b'"' {
            self.scan_any_string(offset)
        } else {
            self.report_expected("a quoted name", offset)
        }
    }

    /// Returns the offset of the value.
    #[inline]
    fn scan_colon(&mut self, offset: usize) -> Option<usize> {
        match self.find_token(offset) {
            (colon, b':') => Some(self.find_token(colon + 1).0),
            (offset, _) => self.report_expected("a colon", offset),
        }
    }

    #[inline(always)]
    fn scan_string(&mut self, quote: usize) -> Option<usize> {
        match self.index.peek_pair(quote) {
            Some(end) if self.get_byte(end) == b'"' => {
                self.index.skip_pair();
                Some(end + 1)
            }
            _ => self.scan_any_string(quote),
        }
    }

    #[inline(never)]
    fn scan_any_string(&mut self, quote: usize) -> Option<usize> {
        let mut offset = quote + 1;
        loop {
            let special = self.index.take_offset(offset);
            match self.text.get(special) {
                Some(b'"') => return Some(special + 1),
                Some(b'\\') => offset = self.scan_escape(special)?,
                None if self.index.refill(self.text, offset) => {}
                _ => return self.report_error(SyntaxErrorKind::Control, special),
            }
        }
    }

    #[inline]
    fn scan_escape(&mut self, offset: usize) -> Option<usize> {
        if matches!(self.get_byte(offset + 1), b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') {
            return Some(offset + 2);
        }
        match self.parse_code_unit(offset) {
            Err(offset) => return self.report_expected("a valid escape", offset),
            Ok(0xD800..0xDC00) if matches!(self.parse_code_unit(offset + 6), Ok(0xDC00..0xE000)) => {
                return Some(offset + 12);
            }
            Ok(0xD800..0xE000) => self.result.lone_surrogates.push(offset),
            Ok(_) => {}
        }
        Some(offset + 6)
    }

    /// Parses the `\uXXXX` at `offset`. The error is the offset of the first invalid byte.
    fn parse_code_unit(&self, offset: usize) -> Result<u32, usize> {
        if (self.get_byte(offset), self.get_byte(offset + 1)) != (b'\\', b'u') {
            return Err(offset + 1);
        }
        (offset + 2..offset + 6)
            .try_fold(0, |unit, offset| Ok(unit << 4 | char::from(self.get_byte(offset)).to_digit(16).ok_or(offset)?))
    }

    /// Scans a number after its sign. Without an exponent, and within 16 bytes, it takes one vector comparison.
    #[inline(always)]
    fn scan_unsigned(&mut self, offset: usize) -> Option<usize> {
        let Some(window) = self.text.get(offset..).and_then(<[u8]>::first_chunk::<16>) else {
            return self.scan_any_unsigned(offset);
        };
        let digits =
            dispatch!(Level::baseline(), simd => (u8x16::from_slice(simd, window) - b'0').simd_le(9).to_bitmask());
        let others = !digits;
        let integer_end = offset + others.trailing_zeros() as usize;
        let (last_start, end) = match self.get_byte(integer_end) {
            b'.' => (integer_end + 1, offset + (others & (others - 1)).trailing_zeros() as usize),
            _ => (offset, integer_end),
        };
        let has_valid_start = matches!(window[0], b'1'..=b'9') || integer_end == offset + 1;
        if has_valid_start && last_start < end && end < offset + 16 && self.get_byte(end) | 0x20 != b'e' {
            Some(end)
        } else {
            self.scan_any_unsigned(offset)
        }
    }

    #[inline(never)]
    fn scan_any_unsigned(&mut self, mut offset: usize) -> Option<usize> {
        offset = if self.get_byte(offset) == b'0' { offset + 1 } else { self.scan_digits(offset)? };
        if self.get_byte(offset) == b'.' {
            offset = self.scan_digits(offset + 1)?;
        }
        if self.get_byte(offset) | 0x20 == b'e' {
            offset = self.scan_digits(offset + 1 + usize::from(matches!(self.get_byte(offset + 1), b'+' | b'-')))?;
        }
        Some(offset)
    }

    /// Scans one or more digits.
    fn scan_digits(&mut self, start: usize) -> Option<usize> {
        let count = self.text[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        if count > 0 { Some(start + count) } else { self.report_expected("a digit", start) }
    }

    /// Returns the offset and value of the first non-whitespace byte at or after `offset`.
    #[inline(always)]
    fn find_token(&self, mut offset: usize) -> (usize, u8) {
        loop {
            let byte = self.get_byte(offset);
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return (offset, byte);
            }
            offset += 1;
        }
    }

    /// Returns 0 past the end of the text, which no token accepts.
    #[inline(always)]
    fn get_byte(&self, offset: usize) -> u8 {
        self.text.get(offset).copied().unwrap_or(0)
    }

    #[cold]
    fn report_expected<T>(&mut self, description: &'static str, offset: usize) -> Option<T> {
        self.report_error(SyntaxErrorKind::Expected(description), offset)
    }

    #[cold]
    fn report_error<T>(&mut self, kind: SyntaxErrorKind, offset: usize) -> Option<T> {
        let end = self.text.len();
        self.error = if offset < end {
            SyntaxError { kind, offset }
        } else {
            SyntaxError { kind: SyntaxErrorKind::UnexpectedEnd, offset: end }
        };
        None
    }
}

#[inline(always)]
fn find_member(node: &Node, name: &[u8]) -> Option<NodeId> {
    if node.name_lengths >> (name.len() % 64) & 1 == 0 {
        return None;
    }
    for (existing, child) in &node.members {
        if is_same_name(existing, name) {
            return Some(*child);
        }
    }
    None
}

#[inline(never)]
fn find_quoted_member(node: &Node, quoted: &[u8]) -> Option<NodeId> {
    find_member(node, &unquote_string(quoted))
}

/// Compares names of up to 16 bytes by their overlapping prefix and suffix, which is cheaper than calling `memcmp`.
#[inline(always)]
fn is_same_name(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len()
        && match a.len() {
            1..4 => a[0] == b[0] && a[a.len() / 2] == b[a.len() / 2] && a.last() == b.last(),
            4..8 => a.first_chunk::<4>() == b.first_chunk() && a.last_chunk::<4>() == b.last_chunk(),
            8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
            _ => a == b,
        }
}
