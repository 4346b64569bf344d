//! Parses the wire format into an index of a message's fields.

use std::ops::Range;

use super::MAX_DEPTH;
use super::program::{Message, Shape};
use crate::protowire::{self, LENGTH_DELIMITED, RawValue, START_GROUP};

/// Smaller than a `String`, so that a `Result` is returned in registers.
pub type DecodeError = Box<str>;

/// `location` is a name from the schema.
#[cold]
pub fn build_error(location: &str, cause: &str) -> DecodeError {
    format!("invalid Protobuf in {location}: {cause}").into()
}

/// One occurrence of a field. `Entry::default()` represents the default value of any kind.
#[derive(Clone, Copy, Default)]
pub struct Entry {
    /// The bits of a number, or the length of the payload.
    pub bits: u64,
    /// The offset of the number or payload in the input.
    pub offset: u32,
    /// An index into the message's fields.
    pub field: u16,
    pub is_packed: bool,
}

impl Entry {
    #[inline]
    pub fn get_payload_range(self) -> Range<usize> {
        self.offset as usize..self.offset as usize + self.bits as usize
    }
}

impl From<RawValue> for Entry {
    #[inline(always)]
    fn from(value: RawValue) -> Entry {
        Entry { bits: value.bits, offset: value.offset as u32, field: 0, is_packed: false }
    }
}

/// Bounds memory: an entry is up to eight times as large as its field on the wire.
const MAX_ENTRIES: usize = 2_000_000;

/// Appends to `tape` the known fields of the message whose payloads are `tape[parts]`, and returns their range. They
/// are ordered by slot, and within a slot by offset.
#[inline]
pub fn index_fields(
    tape: &mut Vec<Entry>,
    input: &[u8],
    message: &Message,
    parts: Range<usize>,
) -> Result<Range<usize>, DecodeError> {
    let to_error = |cause: &str| build_error(&message.name, cause);
    let (start, mut last_slot, mut is_ordered) = (tape.len(), 0, true);
    for part in parts {
        let mut reader = protowire::Reader::with_range(input, tape[part].get_payload_range());
        while !reader.is_at_end() {
            let (number, wire_type) = reader.read_tag().map_err(to_error)?;
            let mut entry = Entry::from(reader.read_value(number, wire_type, MAX_DEPTH).map_err(to_error)?);
            let Some(field_index) = message.find_field_index(number) else { continue };
            let field = &message.fields[usize::from(field_index)];
            if wire_type != field.wire_type {
                if wire_type != LENGTH_DELIMITED || field.shape != Shape::List || field.wire_type == START_GROUP {
                    return Err(build_wire_type_error(message, field_index, wire_type));
                }
                if entry.bits == 0 {
                    continue;
                }
                entry.is_packed = true;
            }
            entry.field = field_index;
            is_ordered &= field.slot >= last_slot;
            last_slot = field.slot;
            if tape.len() == MAX_ENTRIES {
                return Err(to_error("the message has more than two million fields and items"));
            }
            tape.push(entry);
        }
    }
    if !is_ordered {
        tape[start..].sort_unstable_by_key(|entry| (message.fields[usize::from(entry.field)].slot, entry.offset));
    }
    Ok(start..tape.len())
}

/// The field could be skipped like an unknown one, but a mismatch means that the schema is wrong and data would be
/// lost.
#[cold]
fn build_wire_type_error(message: &Message, index: u16, wire_type: u8) -> DecodeError {
    let field = &message.fields[usize::from(index)];
    build_error(&message.name, &format!("{} has the wire type {wire_type}, not {}", field.name, field.wire_type))
}
