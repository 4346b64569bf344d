//! Encodes scalar types.

use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use uuid::Uuid;

use super::node::Node;
use super::wire::{insert_count, write_bytes, write_count, write_long};
use crate::json::{parse_whole_number, unquote_string};

/// Appends the datum for `json`, the text of one value. The error describes the expected value.
pub fn encode_scalar(node: &Node, json: &[u8], is_default: bool, out: &mut Vec<u8>) -> Result<(), String> {
    let string = (json[0] == b'"').then(|| unquote_string(json));
    write_scalar(node, json, string.as_deref(), is_default, out).ok_or_else(|| describe_expected(node))
}

fn write_scalar(node: &Node, json: &[u8], string: Option<&[u8]>, is_default: bool, out: &mut Vec<u8>) -> Option<()> {
    match node {
        Node::Boolean if matches!(json[0], b't' | b'f') => out.push(u8::from(json[0] == b't')),
        Node::Int => write_long(out, parse_integer(json, true)?),
        Node::Long => write_long(out, parse_integer(json, false)?),
        Node::Float => out.extend_from_slice(&parse_float::<f32>(json, string)?.to_le_bytes()),
        Node::Double => out.extend_from_slice(&parse_float::<f64>(json, string)?.to_le_bytes()),
        Node::String => write_bytes(out, string?),
        Node::Bytes => write_binary(string?, None, is_default, out)?,
        Node::Fixed(size) => write_binary(string?, Some(*size), is_default, out)?,
        // A default is always of the base type.
        Node::Uuid if is_default => write_binary(string?, Some(16), true, out)?,
        Node::Decimal(decimal) if is_default && string.is_some() => write_binary(string?, decimal.size, true, out)?,
        Node::Uuid => out.extend_from_slice(Uuid::try_parse_ascii(string?).ok()?.as_bytes()),
        Node::Decimal(decimal) => decimal.encode_text(out, string.unwrap_or(json))?,
        Node::Time(time) => {
            write_long(out, string.map_or_else(|| parse_integer(json, time.is_int()), |text| time.parse(text))?)
        }
        Node::Enum(symbols) => write_count(out, symbols.find_index(string?, 0)?),
        _ => return None,
    }
    Some(())
}

#[cold]
fn describe_expected(node: &Node) -> String {
    match node {
        Node::Boolean => "true or false".into(),
        Node::Int => "an integer in the range of an int".into(),
        Node::Long => "an integer in the range of a long".into(),
        Node::Float => "a number in the range of a float".into(),
        Node::Double => "a number in the range of a double".into(),
        Node::String => "a string".into(),
        Node::Bytes => "a base64 string".into(),
        Node::Fixed(size) => format!("a base64 string of {size} bytes"),
        Node::Uuid => "a UUID".into(),
        Node::Decimal(decimal) => decimal.describe_expected(),
        Node::Time(time) => time.describe_expected(),
        Node::Enum(_) => "one of the enum's symbols".into(),
        _ => "null".into(),
    }
}

fn parse_integer(json: &[u8], is_int: bool) -> Option<i64> {
    parse_whole_number(json).filter(|&number| !is_int || i32::try_from(number).is_ok())
}

fn parse_float<F: FromStr + Into<f64> + Copy>(json: &[u8], string: Option<&[u8]>) -> Option<F> {
    let number: F = str::from_utf8(string.unwrap_or(json)).ok()?.parse().ok()?;
    let is_valid = match string {
        Some(keyword) => matches!(keyword, b"NaN" | b"Infinity" | b"-Infinity"),
        None => Into::<f64>::into(number).is_finite(),
    };
    is_valid.then_some(number)
}

/// Writes a `fixed` of `size` bytes, or `bytes` if `size` is `None`. In a default, each character represents one byte.
fn write_binary(text: &[u8], size: Option<usize>, is_default: bool, out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    if is_default {
        for character in str::from_utf8(text).ok()?.chars() {
            out.push(u8::try_from(character).ok()?);
        }
    } else {
        STANDARD_PAD_INDIFFERENT.decode_vec(text, out).ok()?;
    }
    let length = out.len() - start;
    if size.is_none() {
        insert_count(out, start, length);
    }
    size.is_none_or(|size| size == length).then_some(())
}
