//! The `states` argument of a processor: see docs/guests/flat-interface.md.

use crate::guest::Interface;
use crate::json;

pub struct KeyInput<'a> {
    pub key: &'a [u8],
    /// Empty if there is none.
    pub value: &'a [u8],
    pub timer: Option<i64>,
}

/// Replaces `out`. `records` has the index in `keys` and the time of each record.
pub fn write_states(
    interface: Interface,
    is_timer_batch: bool,
    keys: &[KeyInput],
    records: &[(usize, i64)],
    out: &mut Vec<u8>,
) {
    out.clear();
    match interface {
        Interface::Slots => write_slots(is_timer_batch, keys, records, out),
        _ => write_json(is_timer_batch, keys, records, out),
    }
}

fn write_slots(is_timer_batch: bool, keys: &[KeyInput], records: &[(usize, i64)], out: &mut Vec<u8>) {
    let write_words =
        |out: &mut Vec<u8>, words: &[usize]| out.extend(words.iter().flat_map(|&word| (word as u32).to_le_bytes()));
    write_words(out, &[keys.len(), records.len(), is_timer_batch.into(), 0]);
    let mut offset = 16 + 24 * keys.len() + 16 * records.len();
    for KeyInput { key, value, timer } in keys {
        write_words(out, &[offset, key.len(), offset + key.len(), value.len()]);
        out.extend_from_slice(&timer.unwrap_or(i64::MIN).to_le_bytes());
        offset += key.len() + value.len();
    }
    for (key_index, time) in records {
        write_words(out, &[*key_index, 0]);
        out.extend_from_slice(&time.to_le_bytes());
    }
    for KeyInput { key, value, .. } in keys {
        out.extend_from_slice(key);
        out.extend_from_slice(value);
    }
}

fn write_json(is_timer_batch: bool, keys: &[KeyInput], records: &[(usize, i64)], out: &mut Vec<u8>) {
    out.extend_from_slice(if is_timer_batch { b"[true" } else { b"[false" });
    write_array(keys, out, |KeyInput { key, value, timer }, out| {
        out.push(b'[');
        json::write_string(out, key);
        out.push(b',');
        if value.is_empty() {
            out.extend_from_slice(b"null")
        } else {
            json::write_string(out, value)
        }
        out.push(b',');
        match timer {
            Some(time) => json::write_integer(out, *time),
            None => out.extend_from_slice(b"null"),
        }
        out.push(b']');
    });
    write_array(records, out, |record, out| json::write_integer(out, record.0));
    write_array(records, out, |record, out| json::write_integer(out, record.1));
    out.push(b']');
}

/// Appends a comma and an array.
fn write_array<T>(items: &[T], out: &mut Vec<u8>, write_item: impl Fn(&T, &mut Vec<u8>)) {
    out.extend_from_slice(b",[");
    for (index, item) in items.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write_item(item, out);
    }
    out.push(b']');
}
