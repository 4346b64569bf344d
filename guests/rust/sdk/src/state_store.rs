//! The states of one batch's keys, as docs/guests/flat-interface.md in wasmweir's repository defines them.
//!
//! A value stays JSON between records. So a failure needs no rollback, and the result does not depend on the batch
//! boundaries, even for a type whose round trip through JSON is lossy.

use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::State;
use crate::batch::describe_error;
use crate::reader::Reader;
use crate::writer::Writer;

const HEADER_BYTES: usize = 16;
const KEY_BYTES: usize = 24;
const RECORD_BYTES: usize = 16;
/// The code and the length that precede an operand.
const OPERATION_HEADER_BYTES: usize = 5;
const NO_TIMER: i64 = i64::MIN;

pub struct StateStore<'a> {
    pub is_timer_batch: bool,
    entries: Vec<Entry<'a>>,
    records: &'a [[u8; RECORD_BYTES]],
}

struct Entry<'a> {
    key: &'a str,
    value: StoredValue<'a>,
    timer: Option<i64>,
}

enum StoredValue<'a> {
    Input(&'a [u8]),
    /// The operand of an earlier record's `V`.
    Output(Range<usize>),
}

impl StoredValue<'_> {
    #[inline]
    fn get_json<'s>(&'s self, output: &'s Writer) -> &'s [u8] {
        match self {
            StoredValue::Input([]) => b"null",
            StoredValue::Input(json) => json,
            StoredValue::Output(range) => &output.get_bytes()[range.clone()],
        }
    }
}

#[inline]
fn read_u32(bytes: &[u8], index: usize) -> usize {
    u32::from_le_bytes(bytes.as_chunks().0[index]) as usize
}

#[inline]
fn read_i64(bytes: &[u8], index: usize) -> i64 {
    i64::from_le_bytes(bytes.as_chunks().0[index])
}

impl<'a> StateStore<'a> {
    pub fn new(input: &'a [u8]) -> StateStore<'a> {
        let (key_count, record_count) = (read_u32(input, 0), read_u32(input, 1));
        let (keys, rest) = input[HEADER_BYTES..].split_at(KEY_BYTES * key_count);
        let read_entry = |bytes: &[u8; KEY_BYTES]| {
            let get_text = |index| &input[read_u32(bytes, index)..][..read_u32(bytes, index + 1)];
            Entry {
                // SAFETY: the host passes only UTF-8 keys.
                key: unsafe { str::from_utf8_unchecked(get_text(0)) },
                value: StoredValue::Input(get_text(2)),
                timer: Some(read_i64(bytes, 2)).filter(|&timer| timer != NO_TIMER),
            }
        };
        StateStore {
            is_timer_batch: read_u32(input, 2) == 1,
            entries: keys.as_chunks().0.iter().map(read_entry).collect(),
            records: &rest.as_chunks().0[..record_count],
        }
    }

    pub fn get_record_count(&self) -> usize {
        self.records.len()
    }

    /// Calls `write_events` with the state of the record's key, and writes the changes to `output` if it succeeds.
    /// `output` must be the same in every call.
    #[inline]
    pub fn update_state<S: Serialize + DeserializeOwned>(
        &mut self,
        record_index: usize,
        output: &mut Writer,
        write_events: impl FnOnce(&mut State<S>, &mut Writer) -> Result<(), String>,
    ) -> Result<(), String> {
        let record = &self.records[record_index];
        let entry = &mut self.entries[read_u32(record, 0)];
        // SAFETY: the host and the writer produce only valid JSON.
        let value = parse_value(unsafe { str::from_utf8_unchecked(entry.value.get_json(output)) })?;
        let mut state = State { key: entry.key, time: read_i64(record, 1), value, timer: entry.timer };
        write_events(&mut state, output)?;

        let start = output.get_bytes().len();
        let range = write_value(&state.value, output)?;
        if output.get_bytes()[range.clone()] == *entry.value.get_json(output) {
            output.truncate(start);
        } else {
            entry.value = StoredValue::Output(range);
        }
        if std::mem::replace(&mut entry.timer, state.timer) != state.timer {
            match state.timer {
                Some(millis) => output.write_operation(b'W', itoa::Buffer::new().format(millis).as_bytes()),
                None => output.push_bytes(b"w"),
            }
        }
        Ok(())
    }
}

#[inline]
pub fn parse_value<T: DeserializeOwned>(valid_json: &str) -> Result<T, String> {
    T::deserialize(&mut Reader::new(valid_json))
        .map_err(|error| format!("the stored state does not match its type: {}", describe_error(&error)))
}

/// Writes a `V` operation, and returns the range of its JSON in `output`. Writes nothing if it fails.
#[inline]
pub fn write_value<S: Serialize>(value: &Option<S>, output: &mut Writer) -> Result<Range<usize>, String> {
    let start = output.get_bytes().len();
    let result = output.write_json_operation(b'V', value);
    let reason = match (result, output.take_non_finite_flag()) {
        (Ok(()), false) => return Ok(start + OPERATION_HEADER_BYTES..output.get_bytes().len()),
        // As `null`, it would fail every later record of the key, or clear the state.
        (Ok(()), true) => "it contains a NaN or an infinity".to_owned(),
        (Err(error), _) => error.to_string(),
    };
    output.truncate(start);
    Err(format!("cannot store the state: {reason}"))
}
