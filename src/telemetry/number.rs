//! Converts Protobuf numeric types between their 64-bit wire representation and JSON.

use super::Result;
use super::wire::Width;
use crate::json::{self, Cursor};

/// Any other NaN is written with its bit pattern, which can be significant: Prometheus uses one as a staleness marker.
const CANONICAL_NAN: u64 = 0x7ff8_0000_0000_0000;

#[derive(Clone, Copy)]
pub enum Number {
    Bool,
    /// The common prefix of the value names, and their suffixes indexed by number.
    Enum(&'static str, &'static [&'static str]),
    Uint32,
    Sint32,
    Fixed32,
    Int64,
    Uint64,
    Fixed64,
    Sfixed64,
    Double,
}

impl Number {
    #[inline]
    pub fn get_width(self) -> Width {
        match self {
            Number::Fixed32 => Width::Fixed32,
            Number::Fixed64 | Number::Sfixed64 | Number::Double => Width::Fixed64,
            _ => Width::Varint,
        }
    }

    #[inline]
    pub fn write_json(self, out: &mut Vec<u8>, bits: u64) {
        match self {
            Number::Bool => out.extend_from_slice(if bits == 0 { "false" } else { "true" }.as_bytes()),
            Number::Enum(..) => json::write_integer(out, bits as i32),
            Number::Uint32 | Number::Fixed32 => json::write_integer(out, bits as u32),
            Number::Sint32 => json::write_integer(out, (bits as u32 >> 1) as i32 ^ -((bits & 1) as i32)),
            Number::Int64 | Number::Sfixed64 => json::write_integer(out, bits as i64),
            Number::Uint64 | Number::Fixed64 => json::write_integer(out, bits),
            Number::Double if f64::from_bits(bits).is_nan() && bits != CANONICAL_NAN => {
                json::write_string(out, format!("NaN:{bits:016x}").as_bytes());
            }
            Number::Double => json::write_float(out, f64::from_bits(bits)),
        }
    }

    /// Consumes a JSON value, which may be a quoted number, and returns its wire representation.
    pub fn read_json(self, json: &mut Cursor) -> Result<u64> {
        let string = json.read_string();
        let text = string.as_deref().unwrap_or_else(|| json.read_value());
        let parse_int32 = || parse_integer(text).and_then(|number| i32::try_from(number).ok());
        let (bits, reason) = match self {
            Number::Bool => (parse_bytes::<bool>(text).map(u64::from), "must be true or false"),
            Number::Enum(prefix, names) => {
                let find_by_name = || {
                    let suffix = text.strip_prefix(prefix.as_bytes())?;
                    names.iter().position(|name| name.as_bytes() == suffix).map(|number| number as u64)
                };
                (
                    parse_int32().map(|number| number as u64).or_else(find_by_name),
                    "must be the number or name of an enum value",
                )
            }
            Number::Uint32 | Number::Fixed32 => (
                parse_integer(text).and_then(|number| u32::try_from(number).ok()).map(u64::from),
                "must be an unsigned 32-bit integer",
            ),
            Number::Sint32 => (
                parse_int32().map(|number| u64::from(((number << 1) ^ (number >> 31)) as u32)),
                "must be a 32-bit integer",
            ),
            Number::Int64 | Number::Sfixed64 => (parse_int64(text), "must be a 64-bit integer"),
            Number::Uint64 | Number::Fixed64 => (
                parse_integer(text).and_then(|number| u64::try_from(number).ok()),
                "must be an unsigned 64-bit integer",
            ),
            Number::Double => (parse_double(text), "must be a number"),
        };
        bits.ok_or_else(|| reason.into())
    }
}

#[inline]
pub fn parse_int64(text: &[u8]) -> Option<u64> {
    i64::try_from(parse_integer(text)?).ok().map(|number| number as u64)
}

pub fn parse_double(text: &[u8]) -> Option<u64> {
    match text.strip_prefix(b"NaN") {
        Some([]) => Some(CANONICAL_NAN),
        Some([b':', hex @ ..]) => {
            u64::from_str_radix(str::from_utf8(hex).ok()?, 16).ok().filter(|&bits| f64::from_bits(bits).is_nan())
        }
        _ => parse_bytes(text).map(f64::to_bits),
    }
}

#[inline]
fn parse_integer(text: &[u8]) -> Option<i128> {
    // Fast path: 19 digits cannot overflow a u64, and cover every nanosecond timestamp of this century.
    if (1..=19).contains(&text.len()) && text.iter().all(u8::is_ascii_digit) {
        return Some(text.iter().fold(0u64, |number, digit| number * 10 + u64::from(digit - b'0')).into());
    }
    parse_bytes(text).or_else(|| {
        // Accept float notation such as 5.0 or 1.5e18 if the conversion is exact.
        let digits = parse_bytes::<f64>(text)?.to_string();
        digits.parse::<i128>().ok().filter(|_| json::compare_numbers(text, digits.as_bytes()).is_eq())
    })
}

fn parse_bytes<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}
