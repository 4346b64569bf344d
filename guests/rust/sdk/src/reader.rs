//! Deserializes JSON that the host has already validated, without checking syntax.
//!
//! Structs, sequences and scalars are read directly. Less common types are delegated to serde_json.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{DeserializeSeed, Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::{Error, Result};

use crate::raw::{RAW_TYPE_NAME, SERDE_JSON_RAW_PREFIX};

/// Powers of ten that are exact in `f64`, up to the scale of a 15-digit number.
const POWERS_OF_TEN: [f64; 16] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    text: &'a str,
    offset: usize,
}

impl<'a> Reader<'a> {
    pub fn new(valid_json: &'a str) -> Reader<'a> {
        Reader { text: valid_json, offset: 0 }
    }

    #[inline(always)]
    fn byte_at(&self, offset: usize) -> u8 {
        self.text.as_bytes().get(offset).copied().unwrap_or(u8::MAX)
    }

    /// Skips whitespace and returns the first byte of the next token.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        let byte = self.byte_at(self.offset);
        if byte > b' ' { byte } else { self.peek_past_whitespace() }
    }

    #[cold]
    fn peek_past_whitespace(&mut self) -> u8 {
        while self.byte_at(self.offset) <= b' ' {
            self.offset += 1;
        }
        self.byte_at(self.offset)
    }

    /// Consumes the opening bracket or comma before an item and returns `true`, or consumes the closing bracket and
    /// returns `false`.
    #[inline(always)]
    pub fn advance_to_item(&mut self) -> bool {
        let delimiter = self.peek();
        self.offset += 1;
        if delimiter == b',' {
            return true;
        }
        if matches!(delimiter, b']' | b'}') {
            return false;
        }
        let is_empty = matches!(self.peek(), b']' | b'}');
        self.offset += usize::from(is_empty);
        !is_empty
    }

    #[inline(always)]
    pub fn skip_colon(&mut self) {
        self.peek();
        self.offset += 1;
    }

    /// Returns the offset of the first quote or backslash at or after `offset`. Scans eight bytes at a time.
    #[inline(always)]
    fn find_quote_or_backslash(&self, mut offset: usize) -> usize {
        const ONES: u64 = u64::MAX / 255;
        while let Some(chunk) = self.text.as_bytes().get(offset..).and_then(<[u8]>::first_chunk) {
            let word = u64::from_le_bytes(*chunk);
            let find_zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word;
            let found = (find_zero_bytes(word ^ (ONES * 0x22)) | find_zero_bytes(word ^ (ONES * 0x5C))) & (ONES * 0x80);
            if found != 0 {
                return offset + found.trailing_zeros() as usize / 8;
            }
            offset += 8;
        }
        while !matches!(self.byte_at(offset), b'"' | b'\\' | u8::MAX) {
            offset += 1;
        }
        offset
    }

    /// Consumes the next string. Returns `None` and consumes nothing if it contains an escape.
    #[inline(always)]
    fn read_unescaped_string(&mut self) -> Option<&'a str> {
        let (start, end) = (self.offset + 1, self.find_quote_or_backslash(self.offset + 1));
        let text = self.text.get(start..end).filter(|_| self.byte_at(end) == b'"')?;
        self.offset = end + 1;
        Some(text)
    }

    #[inline(always)]
    fn skip_string(&mut self) {
        let mut offset = self.find_quote_or_backslash(self.offset + 1);
        while self.byte_at(offset) == b'\\' {
            offset = self.find_quote_or_backslash(offset + 2);
        }
        self.offset = offset + 1;
    }

    /// Consumes the next value and returns its text.
    #[inline]
    pub fn skip_value(&mut self) -> &'a str {
        let (first, start) = (self.peek(), self.offset);
        match first {
            b'"' => self.skip_string(),
            b'[' | b'{' => self.skip_container(),
            _ => {
                let rest = self.text.as_bytes()[start..].iter();
                self.offset += rest.take_while(|byte| !matches!(byte, 0..=b' ' | b',' | b']' | b'}')).count();
            }
        }
        &self.text[start..self.offset]
    }

    fn skip_container(&mut self) {
        let mut depth = 0;
        loop {
            match self.byte_at(self.offset) {
                b'"' => {
                    self.skip_string();
                    continue;
                }
                b'[' | b'{' => depth += 1,
                b']' | b'}' | u8::MAX => depth -= 1,
                _ => {}
            }
            self.offset += 1;
            if depth == 0 {
                return;
            }
        }
    }

    /// Consumes digits, appends them to `number` and returns the digit count.
    #[inline(always)]
    fn read_digits(&mut self, number: &mut u64) -> usize {
        let start = self.offset;
        while let digit @ 0..=9 = self.byte_at(self.offset).wrapping_sub(b'0') {
            *number = number.wrapping_mul(10).wrapping_add(digit.into());
            self.offset += 1;
        }
        self.offset - start
    }

    #[inline(always)]
    fn read_number<V: Visitor<'a>>(&mut self, visitor: V) -> Result<V::Value> {
        let (start, is_negative, mut number) = (self.offset, self.byte_at(self.offset) == b'-', 0);
        self.offset += usize::from(is_negative);
        let (integer_digits, mut fraction_digits) = (self.read_digits(&mut number), 0);
        if self.byte_at(self.offset) == b'.' {
            self.offset += 1;
            fraction_digits = self.read_digits(&mut number);
        }
        let has_no_exponent = self.byte_at(self.offset) | 0x20 != b'e';
        match (has_no_exponent, integer_digits + fraction_digits, fraction_digits, is_negative) {
            (true, ..20, 0, false) => visitor.visit_u64(number),
            (true, ..19, 0, true) if number > 0 => visitor.visit_i64(-(number as i64)),
            // Both operands are exact, so their quotient is rounded correctly.
            (true, ..16, _, _) => {
                let magnitude = number as i64 as f64 / POWERS_OF_TEN[fraction_digits];
                visitor.visit_f64(if is_negative { -magnitude } else { magnitude })
            }
            _ => {
                self.offset = start;
                self.delegate_to_serde_json().deserialize_any(visitor)
            }
        }
    }

    #[cold]
    fn delegate_to_serde_json(&mut self) -> serde_json::Deserializer<serde_json::de::StrRead<'a>> {
        serde_json::Deserializer::from_str(self.skip_value())
    }

    /// Calls `visit` with the items of the next array or object.
    #[inline(always)]
    fn visit_items<T>(&mut self, visit: impl FnOnce(&mut ItemAccess<'_, 'a>) -> Result<T>) -> Result<T> {
        let mut items = ItemAccess { reader: self, is_finished: false };
        let value = visit(&mut items)?;
        if items.advance_to_item() { Err(Error::custom("more items than expected")) } else { Ok(value) }
    }
}

macro_rules! delegate_to_serde_json {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'a>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value> {
            self.delegate_to_serde_json().$method($($argument,)* visitor)
        }
    )*};
}

impl<'a> Deserializer<'a> for &mut Reader<'a> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.peek() {
            b'"' => match self.read_unescaped_string() {
                Some(text) => visitor.visit_borrowed_str(text),
                None => self.delegate_to_serde_json().deserialize_any(visitor),
            },
            b'{' => self.visit_items(|items| visitor.visit_map(items)),
            b'[' => self.visit_items(|items| visitor.visit_seq(items)),
            first @ (b't' | b'f' | b'n') => {
                self.offset += if first == b'f' { 5 } else { 4 };
                if first == b'n' { visitor.visit_unit() } else { visitor.visit_bool(first == b't') }
            }
            _ => self.read_number(visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if self.peek() != b'n' {
            return visitor.visit_some(self);
        }
        self.offset += 4;
        visitor.visit_none()
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'a>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        match name {
            RAW_TYPE_NAME => visitor.visit_borrowed_str(self.skip_value()),
            _ if name.starts_with(SERDE_JSON_RAW_PREFIX) => {
                self.delegate_to_serde_json().deserialize_newtype_struct(name, visitor)
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.skip_value();
        visitor.visit_unit()
    }

    delegate_to_serde_json! {
        deserialize_i128() deserialize_u128() deserialize_f32() deserialize_bytes() deserialize_byte_buf()
        deserialize_map() deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f64 char str string unit unit_struct seq tuple tuple_struct struct identifier
    }
}

struct ItemAccess<'r, 'a> {
    reader: &'r mut Reader<'a>,
    is_finished: bool,
}

impl ItemAccess<'_, '_> {
    #[inline(always)]
    fn advance_to_item(&mut self) -> bool {
        self.is_finished = self.is_finished || !self.reader.advance_to_item();
        !self.is_finished
    }
}

impl<'a> SeqAccess<'a> for ItemAccess<'_, 'a> {
    type Error = Error;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        self.advance_to_item().then(|| seed.deserialize(&mut *self.reader)).transpose()
    }
}

impl<'a> MapAccess<'a> for ItemAccess<'_, 'a> {
    type Error = Error;

    #[inline(always)]
    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        if !self.advance_to_item() {
            return Ok(None);
        }
        self.reader.peek();
        match self.reader.read_unescaped_string() {
            Some(name) => seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some),
            None => seed.deserialize(&mut self.reader.delegate_to_serde_json()).map(Some),
        }
    }

    #[inline(always)]
    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value> {
        self.reader.skip_colon();
        seed.deserialize(&mut *self.reader)
    }
}
