//! Converts a pickle of plain data to JSON. It executes nothing: an opcode that names or calls an object is an error.

use num_bigint::BigInt;

use crate::json::{self, MAX_DEPTH};

/// With the names that Python's `pickletools` documents.
pub mod opcode {
    pub const MARK: u8 = b'(';
    pub const STOP: u8 = b'.';
    pub const POP: u8 = b'0';
    pub const BINFLOAT: u8 = b'G';
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const NONE: u8 = b'N';
    pub const REDUCE: u8 = b'R';
    pub const BINUNICODE: u8 = b'X';
    pub const EMPTY_LIST: u8 = b']';
    pub const APPEND: u8 = b'a';
    pub const GLOBAL: u8 = b'c';
    pub const APPENDS: u8 = b'e';
    pub const BINGET: u8 = b'h';
    pub const LONG_BINGET: u8 = b'j';
    pub const SETITEM: u8 = b's';
    pub const TUPLE: u8 = b't';
    pub const SETITEMS: u8 = b'u';
    pub const EMPTY_DICT: u8 = b'}';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const PROTO: u8 = 0x80;
    pub const NEWOBJ: u8 = 0x81;
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE2: u8 = 0x86;
    pub const TUPLE3: u8 = 0x87;
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const LONG1: u8 = 0x8a;
    pub const LONG4: u8 = 0x8b;
    pub const SHORT_BINUNICODE: u8 = 0x8c;
    pub const MEMOIZE: u8 = 0x94;
    pub const FRAME: u8 = 0x95;
}

const MALFORMED: &str = "the module returned a malformed pickle";
/// Converting an integer to decimal takes quadratic time. Python's own limit is about the same.
const MAX_INTEGER_BYTES: usize = 1800;
/// Each value on the stack takes about 16 bytes. Python adds a container's items in groups of 1,000.
const MAX_STACK_SIZE: usize = 4 << 20;

/// Keeps its buffers between values.
#[derive(Default)]
pub struct PickleConverter {
    /// The values on the pickle's stack. Their JSON is consecutive in the output.
    stack: Vec<StackValue>,
    /// Indexes into `stack`.
    marks: Vec<usize>,
    items: Vec<u8>,
}

#[derive(Clone, Copy)]
struct StackValue {
    start: usize,
    depth: usize,
}

fn take_bytes<'a>(input: &mut &'a [u8], count: usize) -> Result<&'a [u8], &'static str> {
    input.split_off(..count).ok_or(MALFORMED)
}

#[inline]
fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], &'static str> {
    take_bytes(input, N).map(|bytes| bytes.try_into().expect("N bytes were taken"))
}

/// Reads bytes that follow their length, of one byte or of four.
#[inline]
fn take_counted<'a>(input: &mut &'a [u8], is_short: bool) -> Result<&'a [u8], &'static str> {
    let length = if is_short { take_array::<1>(input)?[0].into() } else { u32::from_le_bytes(take_array(input)?) };
    take_bytes(input, length as usize)
}

impl PickleConverter {
    /// After an error, `out` may have part of the JSON.
    pub fn write_json(&mut self, mut input: &[u8], out: &mut Vec<u8>) -> Result<(), &'static str> {
        self.stack.clear();
        self.marks.clear();
        loop {
            let ([code], stack_size) = (take_array(&mut input)?, self.stack.len());
            let find_last = |count: usize| stack_size.checked_sub(count).ok_or(MALFORMED);
            match code {
                opcode::STOP => return (stack_size == 1 && input.is_empty()).then_some(()).ok_or(MALFORMED),
                _ if stack_size.max(self.marks.len()) > MAX_STACK_SIZE => return Err("a tuple has too many items"),
                opcode::PROTO => _ = take_bytes(&mut input, 1)?,
                opcode::FRAME => _ = take_bytes(&mut input, 8)?,
                opcode::MARK => self.marks.push(stack_size),
                opcode::SETITEM => self.add_items(find_last(2)?, Some(b'}'), out)?,
                opcode::APPEND => self.add_items(find_last(1)?, Some(b']'), out)?,
                opcode::TUPLE1..=opcode::TUPLE3 => {
                    self.add_items(find_last((code - opcode::TUPLE1 + 1).into())?, None, out)?
                }
                opcode::SETITEMS | opcode::APPENDS | opcode::TUPLE => {
                    let first = self.marks.pop().filter(|&first| first <= stack_size).ok_or(MALFORMED)?;
                    let close = (code != opcode::TUPLE).then_some(if code == opcode::SETITEMS { b'}' } else { b']' });
                    self.add_items(first, close, out)?;
                }
                _ => {
                    self.stack.push(StackValue { start: out.len(), depth: 0 });
                    write_value(code, &mut input, out)?;
                }
            }
        }
    }

    /// Moves the values from stack index `first` on into the container below them, which ends with `close`. Without
    /// `close`, they become a new array.
    fn add_items(&mut self, first: usize, close: Option<u8>, out: &mut Vec<u8>) -> Result<(), &'static str> {
        let base = self.stack.get(first).map_or(out.len(), |value| value.start);
        self.items.clear();
        self.items.extend_from_slice(&out[base..]);
        out.truncate(base);
        match close {
            None => out.push(b'['),
            Some(close) if first > 0 && out.pop() == Some(close) => {}
            Some(_) => return Err(MALFORMED),
        }
        let (values, is_object, mut depth) = (&self.stack[first..], close == Some(b'}'), 0);
        if is_object && values.len() % 2 == 1 {
            return Err(MALFORMED);
        }
        for (index, value) in values.iter().enumerate() {
            let end = values.get(index + 1).map_or(self.items.len(), |next| next.start - base);
            let (item, is_name) = (&self.items[value.start - base..end], is_object && index % 2 == 0);
            if !matches!(out.last(), Some(b'[' | b'{')) {
                out.push(if is_object && !is_name { b':' } else { b',' });
            }
            match item[0] {
                b'[' | b'{' if is_name => return Err("a dict key must be a str, a number, a bool or None"),
                first_byte if is_name && first_byte != b'"' => json::write_string(out, item),
                _ => out.extend_from_slice(item),
            }
            depth = depth.max(value.depth + 1);
        }
        out.push(close.unwrap_or(b']'));
        self.stack.truncate(first);
        self.stack.extend(close.is_none().then_some(StackValue { start: base, depth: 0 }));
        let container = self.stack.last_mut().expect("the container is on the stack");
        container.depth = container.depth.max(depth);
        // Each level copies its contents, so this also bounds the time.
        if container.depth > MAX_DEPTH { Err("the value has more than 256 levels of nesting") } else { Ok(()) }
    }
}

/// Writes the scalar or the empty container that `code` pushes.
#[inline]
fn write_value(code: u8, input: &mut &[u8], out: &mut Vec<u8>) -> Result<(), &'static str> {
    match code {
        opcode::SHORT_BINUNICODE | opcode::BINUNICODE => {
            if !json::write_utf8(out, take_counted(input, code == opcode::SHORT_BINUNICODE)?) {
                return Err("the value has an unpaired surrogate, which cannot be written as JSON");
            }
        }
        opcode::BININT1 => json::write_integer(out, take_array::<1>(input)?[0]),
        opcode::BININT2 => json::write_integer(out, u16::from_le_bytes(take_array(input)?)),
        opcode::BININT => json::write_integer(out, i32::from_le_bytes(take_array(input)?)),
        opcode::LONG1 | opcode::LONG4 => match take_counted(input, code == opcode::LONG1)? {
            bytes if bytes.len() > MAX_INTEGER_BYTES => return Err("an integer has too many digits"),
            bytes => out.extend_from_slice(BigInt::from_signed_bytes_le(bytes).to_string().as_bytes()),
        },
        opcode::BINFLOAT => match f64::from_be_bytes(take_array(input)?) {
            float if float.is_finite() => json::write_float(out, float),
            _ => return Err("NaN and Infinity cannot be written as JSON"),
        },
        opcode::NONE => out.extend_from_slice(b"null"),
        opcode::NEWTRUE => out.extend_from_slice(b"true"),
        opcode::NEWFALSE => out.extend_from_slice(b"false"),
        opcode::EMPTY_DICT => out.extend_from_slice(b"{}"),
        opcode::EMPTY_LIST | opcode::EMPTY_TUPLE => out.extend_from_slice(b"[]"),
        _ => return Err("the value has an object that cannot be written as JSON, such as bytes or a set"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn convert_pickle(pickle: &[u8]) -> Result<String, &'static str> {
        let mut out = b"before".to_vec();
        PickleConverter::default().write_json(pickle, &mut out)?;
        Ok(String::from_utf8(out).unwrap().strip_prefix("before").unwrap().to_owned())
    }

    /// Each pickle is from CPython's `Pickler` with `fast = True`.
    #[test]
    fn converts_plain_data_and_rejects_the_rest() {
        let convert_hex = |text: &str| convert_pickle(&hex::decode(text).unwrap());
        let pickle = "8004951d000000000000007d288c01615d284b014d2c014afbffffff658c01627d8c01634e73752e";
        assert_eq!(convert_hex(pickle).unwrap(), r#"{"a":[1,300,-5],"b":{"c":null}}"#);
        let pickle = "80049517000000000000005d284b018529888c015b86284b014b024b034b0474652e";
        assert_eq!(convert_hex(pickle).unwrap(), r#"[[1],[],[true,"["],[1,2,3,4]]"#);
        let pickle = "80049523000000000000007d284b018c03c3a9224e8a090000000000000000408c0178473ff8000000000000752e";
        assert_eq!(convert_hex(pickle).unwrap(), r#"{"1":"é\"","null":1180591620717411303424,"x":1.5}"#);
        assert!(convert_hex("8004950a00000000000000477ff80000000000002e").unwrap_err().contains("NaN"));
        assert!(convert_hex("80049504000000000000004301782e").unwrap_err().contains("bytes"));
        assert!(convert_hex("80049508000000000000007d4b01854b01732e").unwrap_err().contains("dict key"));
        assert!(convert_hex("80049506000000000000008c03eda0802e").unwrap_err().contains("surrogate"));
    }

    proptest! {
        #![proptest_config(crate::seeded(20_000))]

        #[test]
        fn any_accepted_pickle_is_valid_json(
            mut pickle in proptest::collection::vec(prop::sample::select(&b"((]]}})aestuNNN\x85\x86\x88\x8c\0"[..]), 1..10),
        ) {
            pickle.push(opcode::STOP);
            if let Ok(text) = convert_pickle(&pickle) {
                prop_assert!(json::validate_json(text.as_bytes()).is_ok(), "{text}");
            }
        }
    }
}
