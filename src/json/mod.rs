//! Operations on JSON text: paths, a single-pass validator and extractor, predicates and edits.
//!
//! No document tree is built, so numbers and unmodified members keep their original text.

mod cursor;
mod edit;
mod field_mask;
mod number;
mod path;
mod predicate;
mod scan;
mod span;
#[cfg(test)]
mod tests;
mod tokens;
mod validation;

use std::borrow::Cow;

pub use cursor::Cursor;
pub use edit::{EditError, Editor};
pub use field_mask::FieldMask;
pub use number::{
    ParsedNumber, ScaledInteger, compare_numbers, is_decimal_number, is_exact_as_float, parse_number,
    parse_whole_number,
};
pub use path::{PathError, PatternSegment, Segment, parse_path, parse_pattern};
pub use predicate::{Comparison, Constant, Operand, Predicate, ValueType};
pub use scan::{MAX_DEPTH, NodeId, PathExtractor, ScanResult, SyntaxError, SyntaxErrorKind, validate_json};
pub use span::Span;
pub use tokens::{Token, iter_tokens};
pub use validation::ValidationError;

/// Appends `bytes` as a JSON string, replacing invalid UTF-8 with U+FFFD.
#[inline]
pub fn write_string(out: &mut Vec<u8>, bytes: &[u8]) {
    if write_if_plain(out, bytes) {
        return;
    }
    serde_json::to_writer(out, &String::from_utf8_lossy(bytes)).expect("writing to memory cannot fail");
}

/// Like [`write_string`], but writes nothing and returns false if `bytes` is not UTF-8.
#[inline]
pub fn write_utf8(out: &mut Vec<u8>, bytes: &[u8]) -> bool {
    write_if_plain(out, bytes)
        || simdutf8::basic::from_utf8(bytes).is_ok_and(|text| serde_json::to_writer(out, text).is_ok())
}

/// Fast path for ASCII that needs no escaping. Writes nothing and returns false for other input.
#[inline]
fn write_if_plain(out: &mut Vec<u8>, bytes: &[u8]) -> bool {
    // The fold has no early exit, so the compiler vectorizes it.
    let is_plain =
        bytes.iter().fold(true, |is_plain, &byte| is_plain & (byte as i8 >= 0x20) & (byte != b'"') & (byte != b'\\'));
    if is_plain {
        out.reserve(bytes.len() + 2);
        out.push(b'"');
        out.extend_from_slice(bytes);
        out.push(b'"');
    }
    is_plain
}

/// Appends `bytes` as a JSON string of base64.
pub fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    use base64::Engine;
    let start = out.len() + 1;
    out.resize(start + bytes.len().div_ceil(3) * 4 + 1, b'"');
    base64::prelude::BASE64_STANDARD
        .encode_slice(bytes, &mut out[start..])
        .expect("the buffer was resized to the encoded length");
}

#[inline]
pub fn write_integer(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Appends the shortest text that round-trips. A non-finite `number` is written as `"NaN"`, `"Infinity"` or
/// `"-Infinity"`.
#[inline]
pub fn write_float<F: zmij::Float + Into<f64> + Copy>(out: &mut Vec<u8>, number: F) {
    match number.into() {
        double if double.is_finite() => out.extend_from_slice(zmij::Buffer::new().format_finite(number).as_bytes()),
        f64::INFINITY => out.extend_from_slice(b"\"Infinity\""),
        f64::NEG_INFINITY => out.extend_from_slice(b"\"-Infinity\""),
        _ => out.extend_from_slice(b"\"NaN\""),
    }
}

/// Unescapes `quoted`, a valid JSON string including its quotes.
pub fn unquote_string(quoted: &[u8]) -> Cow<'_, [u8]> {
    let inner = &quoted[1..quoted.len() - 1];
    if !inner.contains(&b'\\') {
        return Cow::Borrowed(inner);
    }
    // Only a lone surrogate fails. Such input is rescanned after `ScanResult::replace_lone_surrogates`.
    serde_json::from_slice::<String>(quoted).map_or(Cow::Borrowed(inner), |text| Cow::Owned(text.into_bytes()))
}

/// Appends valid JSON without the whitespace between its tokens.
pub fn write_compact(out: &mut Vec<u8>, json: &[u8]) {
    let (mut in_string, mut escaped) = (false, false);
    for &byte in json {
        if in_string || !byte.is_ascii_whitespace() {
            out.push(byte);
        }
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
    }
}

/// Strips one leading byte order mark.
#[inline]
pub fn strip_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text)
}
