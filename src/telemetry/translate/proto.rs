//! Decodes Protobuf with prost after checking the field count against the record limits.

use prost::Message;

use super::Result;
use super::limits::LimitCounter;
use crate::protowire::{LENGTH_DELIMITED, StrictReader};

/// Maximum nesting depth of skipped groups, equal to prost's recursion limit.
const MAX_GROUP_DEPTH: usize = 100;

/// `nested_fields` are the numbers of the message fields that contain repeated fields of their own.
pub fn decode_message<M: Message + Default>(
    bytes: &[u8],
    nested_fields: &[u32],
    limits: &mut LimitCounter,
) -> Result<M> {
    for_each_delimited_field(bytes, |number, field| {
        if nested_fields.contains(&number) {
            for_each_delimited_field(field, |_, _| limits.count_item())?;
        }
        limits.count_item()
    })?;
    M::decode(bytes).map_err(|error| error.to_string())
}

/// Calls `on_field` with the number and payload of each length-delimited field.
pub fn for_each_delimited_field(bytes: &[u8], mut on_field: impl FnMut(u32, &[u8]) -> Result<()>) -> Result<()> {
    let mut reader = StrictReader::new(bytes);
    while !reader.is_at_end() {
        let (number, wire_type) = reader.read_tag().map_err(format_wire_error)?;
        if wire_type == LENGTH_DELIMITED {
            on_field(number, reader.read_length_delimited().map_err(format_wire_error)?)?;
        } else {
            reader.read_value(number, wire_type, MAX_GROUP_DEPTH).map_err(format_wire_error)?;
        }
    }
    Ok(())
}

#[cold]
fn format_wire_error(cause: &str) -> String {
    format!("invalid Protobuf: {cause}")
}
