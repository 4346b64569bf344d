//! Writes an event as the JSON that the Postgres sink turns into a row. An omitted member leaves its column unchanged,
//! and `null` clears it.

use super::event_view::EventView;
use crate::json::{self, Cursor, ValueType};
use crate::record::Field;
use crate::schema::protobuf;

const STALE_KEY_ERROR: &str = "a step replaces a key column in rows but not in this tombstone's key, so it would \
    delete nothing; set `key` in [mapping] or in a module, or set `tombstones = \"drop\"`";

/// Appends to `out`, which must be empty. `columns` is `None` for "auto".
pub fn write_row(
    view: EventView,
    columns: Option<&[(String, Field)]>,
    is_keyed: bool,
    out: &mut Vec<u8>,
) -> Result<(), String> {
    if is_keyed && view.is_tombstone() && view.pending.has_stale_key {
        return Err(STALE_KEY_ERROR.into());
    }
    // A Protobuf message is a whole row, so an unset field must clear the value of an earlier version.
    let schema = view.pending.value_schema.filter(|_| is_keyed);
    let protobuf = schema.and_then(|schema| view.scratch.values.get_protobuf_reader(schema));
    match columns {
        Some(columns) => return write_columns(view, columns, protobuf, out),
        None if view.is_tombstone() => return write_tombstone_key(view, out),
        None => out.extend_from_slice(view.get_value()),
    }
    if let Some(reader) = protobuf.filter(|_| !view.pending.has_explicit_nulls) {
        append_unset_fields(view.get_value(), reader, out);
    }
    Ok(())
}

fn write_columns(
    view: EventView,
    columns: &[(String, Field)],
    protobuf: Option<&protobuf::Reader>,
    out: &mut Vec<u8>,
) -> Result<(), String> {
    let is_cleared = |field: &Field| match field {
        Field::Value(path, _) if !view.is_tombstone() => {
            !Cursor::new(view.get_value()).is_omitted(path)
                || protobuf
                    .filter(|_| path.len() > 1 || !view.pending.has_explicit_nulls)
                    .is_some_and(|reader| reader.find_type(path) != ValueType::Missing)
        }
        _ => false,
    };
    out.push(b'{');
    for (name, field) in columns.iter().filter(|(_, field)| view.has_field(field) || is_cleared(field)) {
        if view.is_binary(field) {
            return Err(format!("the value for column {} is not valid UTF-8", name.escape_debug()));
        }
        begin_member(name, out);
        view.write_json(field, out);
    }
    out.push(b'}');
    Ok(())
}

/// Without a `key_decoder`, a key that is a JSON object or string is still read as JSON: its raw text matches no row.
fn write_tombstone_key(view: EventView, out: &mut Vec<u8>) -> Result<(), String> {
    let key = Field::Key(Vec::new());
    if view.is_binary(&key) {
        return Err("the key is not valid UTF-8; set `key_decoder` to decode it".into());
    }
    let text = json::strip_bom(view.get_key().unwrap_or_default()).trim_ascii();
    match json::validate_json(text) {
        Ok(scanned) if view.pending.key_json.is_none() && matches!(text[0], b'{' | b'"') => {
            out.extend_from_slice(scanned.replace_lone_surrogates(text).as_deref().unwrap_or(text));
        }
        _ => view.write_json(&key, out),
    }
    Ok(())
}

/// Adds `null` to `out`, a copy of `value`, for each optional field of the message that `value` omits.
pub(super) fn append_unset_fields(value: &[u8], reader: &protobuf::Reader, out: &mut Vec<u8>) {
    let (mut unset, mut cursor): (Vec<_>, _) = (reader.iter_optional_fields().collect(), Cursor::new(value));
    if unset.is_empty() || !cursor.enter_container(b'{') {
        return;
    }
    while let Some(name) = cursor.next_member() {
        unset.retain(|field| field.as_bytes() != &*name);
        cursor.read_value();
    }
    out.pop();
    for name in unset {
        begin_member(name, out);
        out.extend_from_slice(b"null");
    }
    out.push(b'}');
}

fn begin_member(name: &str, out: &mut Vec<u8>) {
    out.extend((!out.trim_ascii_end().ends_with(b"{")).then_some(b','));
    json::write_string(out, name.as_bytes());
    out.push(b':');
}
