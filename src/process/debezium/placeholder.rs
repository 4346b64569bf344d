//! Recognizes the placeholder that Debezium sends for an unchanged column whose value is not in the database's log.

use crate::json::{Cursor, parse_whole_number};

const PLACEHOLDER: &[u8] = b"__debezium_unavailable_value";
/// The placeholder in a text column, in a binary column as base64 and as hex, and in an `hstore` column as JSON text.
const STRING_FORMS: [&[u8]; 4] = [
    br#""__debezium_unavailable_value""#,
    br#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#,
    br#""5f5f646562657a69756d5f756e617661696c61626c655f76616c7565""#,
    br#""{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}""#,
];
/// The version 3 UUID of the placeholder, which is the only element of a UUID array.
const UUID_FORM: &[u8] = br#""b68a35a7-17ad-35b3-af2a-ae46edb4545a""#;

/// `json` is the value of a column.
pub fn is_placeholder(json: &[u8]) -> bool {
    let mut cursor = Cursor::new(json);
    if cursor.enter_container(b'[') {
        is_string_array_placeholder(cursor) || is_number_array_placeholder(cursor)
    } else if cursor.enter_container(b'{') {
        cursor.next_member().is_some_and(|name| *name == *PLACEHOLDER)
            && cursor.read_string().is_some_and(|value| *value == *PLACEHOLDER)
            && !cursor.next_element()
    } else {
        STRING_FORMS.contains(&json)
    }
}

fn is_string_array_placeholder(mut elements: Cursor) -> bool {
    let is_match = |element: &[u8]| element == UUID_FORM || STRING_FORMS.contains(&element);
    elements.next_element() && is_match(elements.read_value()) && !elements.next_element()
}

/// A numeric array has one element per byte of the placeholder. Decimal elements are strings.
fn is_number_array_placeholder(mut elements: Cursor) -> bool {
    let has_all_bytes = PLACEHOLDER.iter().all(|&byte| {
        elements.next_element() && {
            let text = elements.read_string().unwrap_or_else(|| elements.read_value().into());
            parse_whole_number(&text) == Some(i64::from(byte))
        }
    });
    has_all_bytes && !elements.next_element()
}
