//! Produces the same JSON as serde_json, faster in WebAssembly.
//!
//! In WebAssembly a variable-length copy is a host call, whose overhead dominates for short names and values.

use std::any::type_name;
use std::cell::Cell;

use serde::ser::{self, Error as _, Serialize, Serializer};
use serde_json::{Error, Result};

use crate::guard::{TypeNames, check_type};
use crate::raw::{RAW_TYPE_NAME, SERDE_JSON_RAW_PREFIX};

thread_local! {
    static REUSABLE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub fn to_string<T: Serialize + ?Sized>(value: &T) -> Result<String> {
    let mut writer = Writer::new();
    writer.write_value(value)?;
    // SAFETY: a value is made of whole strings and ASCII.
    Ok(unsafe { String::from_utf8_unchecked(writer.get_bytes().to_vec()) })
}

/// Dropping it makes its buffer available to the next one.
#[derive(Debug)]
pub struct Writer {
    /// The first `length` bytes are in use.
    buffer: Vec<u8>,
    length: usize,
    /// The next string is already JSON and is written without quoting.
    is_verbatim: bool,
    /// The type of the value that was started last.
    type_name: &'static str,
    /// A NaN or an infinity was written as `null`.
    has_non_finite_float: bool,
}

impl Drop for Writer {
    #[inline]
    fn drop(&mut self) {
        REUSABLE_BUFFER.set(std::mem::take(&mut self.buffer));
    }
}

impl Writer {
    #[inline]
    pub fn new() -> Writer {
        Writer::with_buffer(REUSABLE_BUFFER.take())
    }

    #[inline]
    pub fn with_buffer(buffer: Vec<u8>) -> Writer {
        Writer { buffer, length: 0, is_verbatim: false, type_name: "", has_non_finite_float: false }
    }

    #[inline]
    pub fn get_bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    /// Discards all but the first `length` bytes.
    #[inline]
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    /// Returns whether a NaN or an infinity was written as `null` since the previous call.
    #[inline]
    pub fn take_non_finite_flag(&mut self) -> bool {
        std::mem::take(&mut self.has_non_finite_float)
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        self.buffer.truncate(self.length);
        std::mem::take(&mut self.buffer)
    }

    #[inline(always)]
    fn write_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.type_name = type_name::<T>();
        value.serialize(self)
    }

    /// Writes an operation of the flat interface.
    #[inline]
    pub fn write_operation(&mut self, code: u8, operand: &[u8]) {
        let [a, b, c, d] = (operand.len() as u32).to_le_bytes();
        self.push_bytes(&[code, a, b, c, d]);
        self.push_bytes(operand);
    }

    /// Writes an operation whose operand is `value` as JSON.
    #[inline]
    pub fn write_json_operation<T: Serialize>(&mut self, code: u8, value: &T) -> Result<()> {
        self.push_bytes(&[code, 0, 0, 0, 0]);
        let start = self.length;
        self.write_value(value)?;
        self.buffer[start - 4..start].copy_from_slice(&((self.length - start) as u32).to_le_bytes());
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, text: &str) {
        self.push_bytes(text.as_bytes());
    }

    #[inline(always)]
    pub fn push_bytes(&mut self, source: &[u8]) {
        #[inline(always)]
        fn copy_ends<const N: usize>(destination: &mut [u8], source: &[u8]) {
            let last = source.len() - N;
            destination[..N].copy_from_slice(&source[..N]);
            destination[last..][..N].copy_from_slice(&source[last..][..N]);
        }
        let end = self.length + source.len();
        if end > self.buffer.len() {
            self.grow_buffer(end);
        }
        let destination = &mut self.buffer[self.length..end];
        match source.len() {
            1 => destination[0] = source[0],
            2..4 => copy_ends::<2>(destination, source),
            4..8 => copy_ends::<4>(destination, source),
            8..=16 => copy_ends::<8>(destination, source),
            _ => destination.copy_from_slice(source),
        }
        self.length = end;
    }

    #[cold]
    fn grow_buffer(&mut self, min_length: usize) {
        self.buffer.resize(min_length * 2, 0);
    }

    #[inline(always)]
    fn push_string(&mut self, text: &str) {
        if text.bytes().fold(false, |needs_escape, byte| needs_escape | matches!(byte, 0..b' ' | b'"' | b'\\')) {
            return self.push_with_serde_json(text);
        }
        self.push("\"");
        self.push(text);
        self.push("\"");
    }

    #[cold]
    fn push_with_serde_json(&mut self, scalar: impl Serialize) {
        self.push(&serde_json::to_string(&scalar).expect("a scalar serializes"));
    }

    /// Starts the single-member object that represents the enum variant `name`.
    fn open_variant(&mut self, name: &str) -> &mut Writer {
        self.push("{");
        self.push_string(name);
        self.push(":");
        self
    }

    #[inline(always)]
    fn open_container(&mut self, open: &'static str, close: &'static str) -> Result<Compound<'_>> {
        self.push(open);
        Ok(Compound { writer: self, is_empty: true, close })
    }
}

macro_rules! serialize_numbers {
    ($format:expr => $($method:ident: $type:ty),*) => {$(
        #[inline]
        fn $method(self, number: $type) -> Result<()> {
            $format(self, number);
            Ok(())
        }
    )*};
}

fn push_integer(writer: &mut Writer, number: impl itoa::Integer) {
    writer.push(itoa::Buffer::new().format(number));
}

fn push_float(writer: &mut Writer, number: impl zmij::Float + Into<f64>) {
    let (mut digits, is_finite) = (zmij::Buffer::new(), number.into().is_finite());
    writer.has_non_finite_float |= !is_finite;
    writer.push(if is_finite { digits.format_finite(number) } else { "null" });
}

impl<'a> Serializer for &'a mut Writer {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    serialize_numbers!(push_integer => serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    serialize_numbers!(push_integer => serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    serialize_numbers!(push_integer => serialize_i128: i128, serialize_u128: u128);
    serialize_numbers!(push_float => serialize_f32: f32, serialize_f64: f64);

    #[inline]
    fn is_human_readable(&self) -> bool {
        !self.is_verbatim
    }

    fn serialize_bool(self, value: bool) -> Result<()> {
        self.push(if value { "true" } else { "false" });
        Ok(())
    }

    fn serialize_char(self, character: char) -> Result<()> {
        self.serialize_str(character.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Result<()> {
        if std::mem::take(&mut self.is_verbatim) {
            self.push(text)
        } else {
            self.push_string(text)
        }
        Ok(())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<()> {
        self.collect_seq(bytes)
    }

    fn serialize_none(self) -> Result<()> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        self.write_value(value)
    }

    fn serialize_unit(self) -> Result<()> {
        self.push("null");
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> Result<()> {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<()> {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Result<()> {
        self.is_verbatim = name == RAW_TYPE_NAME;
        self.write_value(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, variant: &str, value: &T) -> Result<()> {
        self.collect_map([(variant, value)])
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'a>> {
        self.open_container("[", "]")
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound<'a>> {
        self.open_container("[", "]")
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Compound<'a>> {
        self.open_container("[", "]")
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Compound<'a>> {
        self.open_variant(variant).open_container("[", "]}")
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'a>> {
        check_type(TypeNames { rust: self.type_name, serde: "" })?;
        self.open_container("{", "}")
    }

    #[inline(always)]
    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Compound<'a>> {
        if name.starts_with(SERDE_JSON_RAW_PREFIX) {
            self.open_container("", "")
        } else {
            check_type(TypeNames { rust: self.type_name, serde: name })?;
            self.open_container("{", "}")
        }
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Compound<'a>> {
        self.open_variant(variant).open_container("{", "}}")
    }
}

pub struct Compound<'a> {
    writer: &'a mut Writer,
    is_empty: bool,
    close: &'static str,
}

impl Compound<'_> {
    #[inline(always)]
    fn start_item(&mut self) -> &mut Writer {
        if !std::mem::take(&mut self.is_empty) {
            self.writer.push(",");
        }
        self.writer
    }

    #[inline(always)]
    fn start_member(&mut self, name: &str) -> &mut Writer {
        if name.starts_with(SERDE_JSON_RAW_PREFIX) {
            self.writer.is_verbatim = true;
        } else {
            self.start_item().push_string(name);
            self.writer.push(":");
        }
        self.writer
    }
}

macro_rules! impl_compound {
    ($($kind:ident: $method:ident($($name:ident)?) after $start:ident;)*) => {$(
        impl ser::$kind for Compound<'_> {
            type Ok = ();
            type Error = Error;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result<()> {
                self.$start($($name)?).write_value(value)
            }

            #[inline(always)]
            fn end(self) -> Result<()> {
                self.writer.push(self.close);
                Ok(())
            }
        }
    )*};
}

impl_compound! {
    SerializeSeq: serialize_element() after start_item;
    SerializeTuple: serialize_element() after start_item;
    SerializeTupleStruct: serialize_field() after start_item;
    SerializeTupleVariant: serialize_field() after start_item;
    SerializeStruct: serialize_field(name) after start_member;
    SerializeStructVariant: serialize_field(name) after start_member;
}

impl ser::SerializeMap for Compound<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        let writer = self.start_item();
        let start = writer.length;
        key.serialize(&mut *writer)?;
        match writer.buffer[start] {
            b'"' => {}
            b'[' | b'{' | b'n' => return Err(Error::custom("key must be a string")),
            _ => {
                writer.push("\"\"");
                writer.buffer[start..writer.length].rotate_right(1);
            }
        }
        writer.push(":");
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.writer.write_value(value)
    }

    fn end(self) -> Result<()> {
        ser::SerializeSeq::end(self)
    }
}
