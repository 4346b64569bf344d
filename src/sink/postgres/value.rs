//! Converts a JSON value to the text input format of a column's type.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::time::{TimeType, TimeUnit, write_time};
use crate::json::{self, Cursor};

/// The type of a column, or of its elements if it is an array.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ColumnKind {
    Json,
    Bytes,
    Integer,
    Time(TimeType, Option<TimeUnit>),
    Other,
}

/// Appends a non-null value. The error continues from "the value".
#[inline]
pub fn write_value(out: &mut Vec<u8>, value: &[u8], kind: ColumnKind, is_array: bool) -> Result<(), &'static str> {
    match (is_array, value[0]) {
        (true, b'[') => write_array(out, &mut Cursor::new(value), kind),
        (true, b'"') => write_scalar(out, value, ColumnKind::Other),
        (true, _) => Err("is not an array"),
        (false, _) => write_scalar(out, value, kind),
    }
}

#[inline]
fn write_scalar(out: &mut Vec<u8>, value: &[u8], kind: ColumnKind) -> Result<(), &'static str> {
    match (kind, value[0]) {
        (ColumnKind::Json, _) => out.extend_from_slice(value),
        (ColumnKind::Bytes, b'"') => return write_hex(out, &json::unquote_string(value)),
        (ColumnKind::Bytes, _) => return Err("is not a base64 string"),
        (_, b'"') => {
            let text = json::unquote_string(value);
            // A NUL can come only from an escape sequence, and unescaping shortens the text.
            if text.len() + 2 < value.len() && text.contains(&0) {
                return Err("has a NUL character, which Postgres cannot store");
            }
            if let ColumnKind::Time(time_type, unit) = kind {
                return write_time(out, &text, true, time_type, unit);
            }
            out.extend_from_slice(&text);
        }
        (ColumnKind::Time(time_type, unit), _) => return write_time(out, value, false, time_type, unit),
        (ColumnKind::Integer, _) => {
            // Many languages serialize an integer as 12.0.
            let has_zero_fraction = |&point: &usize| value[point + 1..].iter().all(|&digit| digit == b'0');
            let end = value.iter().position(|&byte| byte == b'.').filter(has_zero_fraction).unwrap_or(value.len());
            out.extend_from_slice(&value[..end]);
        }
        (ColumnKind::Other, _) => out.extend_from_slice(value),
    }
    Ok(())
}

fn write_hex(out: &mut Vec<u8>, base64: &[u8]) -> Result<(), &'static str> {
    let bytes = BASE64_STANDARD.decode(base64).map_err(|_| "is not a base64 string")?;
    out.extend_from_slice(b"\\x");
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    hex::encode_to_slice(&bytes, &mut out[start..]).expect("the output has two digits per byte");
    Ok(())
}

fn write_array(out: &mut Vec<u8>, cursor: &mut Cursor, kind: ColumnKind) -> Result<(), &'static str> {
    cursor.enter_container(b'[');
    out.push(b'{');
    let elements_start = out.len();
    while cursor.next_element() {
        if out.len() > elements_start {
            out.push(b',');
        }
        if cursor.peek_byte() == b'[' && kind != ColumnKind::Json {
            write_array(out, cursor, kind)?;
            continue;
        }
        match cursor.read_value() {
            b"null" => out.extend_from_slice(b"NULL"),
            element => {
                out.push(b'"');
                let start = out.len();
                write_scalar(out, element, kind)?;
                escape_in_place(out, start, |byte| matches!(byte, b'"' | b'\\').then_some(byte));
                out.push(b'"');
            }
        }
    }
    out.push(b'}');
    Ok(())
}

/// In `out[start..]`, replaces each byte for which `get_escape` returns a character with a backslash and that
/// character.
#[inline]
pub fn escape_in_place(out: &mut Vec<u8>, start: usize, get_escape: impl Fn(u8) -> Option<u8>) {
    let (end, mut escape_count) = (out.len(), out[start..].iter().filter(|&&byte| get_escape(byte).is_some()).count());
    out.resize(end + escape_count, 0);
    for index in (start..end).rev() {
        if escape_count == 0 {
            break;
        }
        let (byte, escaped) = (out[index], get_escape(out[index]));
        out[index + escape_count] = escaped.unwrap_or(byte);
        if escaped.is_some() {
            escape_count -= 1;
            out[index + escape_count] = b'\\';
        }
    }
}
