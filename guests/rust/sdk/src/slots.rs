//! Deserializes one record from the slots in which the host passes its declared paths, already parsed.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{DeserializeSeed, MapAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::{Error, Result};

use crate::raw::RAW_TYPE_NAME;
use crate::reader::Reader;

const MISSING: u32 = 0;
const NULL: u32 = 1;
const FALSE: u32 = 2;
const TRUE: u32 = 3;
const INTEGER: u32 = 4;
const FLOAT: u32 = 5;
const PLAIN_STRING: u32 = 6;
const ARRAY: u32 = 8;
const OBJECT: u32 = 9;
const PROJECTION: u32 = 10;

/// A longer number may be an integer that fits in `u64`, which a float would round.
const MAX_FLOAT_BYTES: usize = 18;

pub struct Node<'a> {
    pub name: &'a str,
    pub descendant_count: usize,
}

/// The offset of the text, its length and tag, and the number.
#[derive(Clone, Copy)]
pub struct Slot<'a>(pub &'a [u8; 16]);

impl Slot<'_> {
    #[inline(always)]
    fn get_word(self, index: usize) -> u32 {
        u32::from_le_bytes(self.0.as_chunks().0[index])
    }

    #[inline(always)]
    fn get_tag(self) -> u32 {
        self.get_word(1) & 15
    }

    #[inline(always)]
    fn get_number(self) -> u64 {
        u64::from_le_bytes(self.0.as_chunks().0[1])
    }

    pub fn is_container(self) -> bool {
        matches!(self.get_tag(), ARRAY | OBJECT)
    }

    #[inline(always)]
    pub fn get_text(self, input: &[u8]) -> &str {
        let text = &input[self.get_word(0) as usize..][..self.get_word(1) as usize >> 4];
        // SAFETY: the host passes only valid JSON.
        unsafe { str::from_utf8_unchecked(text) }
    }

    /// Returns the same slot with other text.
    pub fn relocate_text(self, offset: usize, length: usize) -> [u8; 16] {
        (offset as u128 | ((length as u128) << 4 | u128::from(self.get_tag())) << 32).to_le_bytes()
    }
}

/// One record's slots.
pub struct RecordSlots<'n, 'a> {
    pub input: &'a [u8],
    pub nodes: &'n [Node<'a>],
    pub slots: &'a [[u8; 16]],
}

/// The value at node `index`, which is not missing.
#[derive(Clone, Copy)]
pub struct SlotReader<'r, 'a> {
    pub record: &'r RecordSlots<'r, 'a>,
    pub index: usize,
}

impl<'r, 'a> SlotReader<'r, 'a> {
    #[inline(always)]
    fn get_slot(self) -> Slot<'a> {
        Slot(&self.record.slots[self.index])
    }

    #[inline(always)]
    fn get_text(self) -> &'a str {
        self.get_slot().get_text(self.record.input)
    }

    #[inline(always)]
    fn iter_members(self) -> Members<'r, 'a> {
        let last = self.index + self.record.nodes[self.index].descendant_count;
        Members { current: self, next: self.index + 1, last }
    }

    /// Keeps the code for text out of the callers.
    #[inline(never)]
    fn read_any_text<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        Reader::new(self.get_text()).deserialize_any(visitor)
    }
}

macro_rules! delegate_to_reader {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'a>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value> {
            match self.get_slot().get_tag() {
                PROJECTION => visitor.visit_map(self.iter_members()),
                _ => Reader::new(self.get_text()).$method($($argument,)* visitor),
            }
        }
    )*};
}

impl<'a> Deserializer<'a> for SlotReader<'_, 'a> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let (slot, number) = (self.get_slot(), self.get_slot().get_number());
        match slot.get_tag() {
            NULL => visitor.visit_unit(),
            tag @ (FALSE | TRUE) => visitor.visit_bool(tag == TRUE),
            INTEGER if (number as i64) < 0 => visitor.visit_i64(number as i64),
            INTEGER => visitor.visit_u64(number),
            FLOAT if self.get_text().len() <= MAX_FLOAT_BYTES && f64::from_bits(number).is_finite() => {
                visitor.visit_f64(f64::from_bits(number))
            }
            PLAIN_STRING => visitor.visit_borrowed_str(&self.get_text()[1..self.get_text().len() - 1]),
            PROJECTION => visitor.visit_map(self.iter_members()),
            _ => self.read_any_text(visitor),
        }
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        match self.get_slot().get_tag() {
            PROJECTION => visitor.visit_map(self.iter_members()),
            _ => self.read_any_text(visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if self.get_slot().get_tag() == NULL { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'a>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        match self.get_slot().get_tag() {
            PROJECTION => visitor.visit_newtype_struct(self),
            _ if name == RAW_TYPE_NAME => visitor.visit_borrowed_str(self.get_text()),
            _ => Reader::new(self.get_text()).deserialize_newtype_struct(name, visitor),
        }
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    delegate_to_reader! {
        deserialize_i128() deserialize_u128() deserialize_f32() deserialize_bytes() deserialize_byte_buf()
        deserialize_map() deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f64 char str string unit unit_struct seq tuple tuple_struct identifier
    }
}

/// The members of a projection that are not missing.
struct Members<'r, 'a> {
    current: SlotReader<'r, 'a>,
    next: usize,
    last: usize,
}

impl<'a> MapAccess<'a> for Members<'_, 'a> {
    type Error = Error;

    #[inline(always)]
    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        while self.next <= self.last {
            let node = &self.current.record.nodes[self.next];
            (self.current.index, self.next) = (self.next, self.next + 1 + node.descendant_count);
            if self.current.get_slot().get_tag() != MISSING {
                return seed.deserialize(BorrowedStrDeserializer::new(node.name)).map(Some);
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value> {
        seed.deserialize(self.current)
    }
}
