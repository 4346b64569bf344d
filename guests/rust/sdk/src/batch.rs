//! Deserializes a batch record by record, so that a type mismatch fails only its own record.

use std::cell::OnceCell;
use std::ops::Range;

use serde::Deserialize;

use crate::reader::Reader;
use crate::slots::{Node, RecordSlots, Slot, SlotReader};
use crate::{Json, writer};

const HEADER_WORDS: usize = 2;
const NODE_WORDS: usize = 3;

/// The host's input, as docs/guests/flat-interface.md in wasmweir's repository defines it.
pub struct Batch {
    input: Vec<u8>,
    /// A copy whose objects have no duplicate keys. Set on the first deserialization error.
    deduplicated: OnceCell<Vec<u8>>,
}

impl Batch {
    pub fn new(input: Vec<u8>) -> Batch {
        Batch { input, deduplicated: OnceCell::new() }
    }

    fn get_word(&self, index: usize) -> usize {
        u32::from_le_bytes(self.input.as_chunks().0[index]) as usize
    }

    /// Returns the indexes in the input of all slots.
    fn get_slot_range(&self) -> Range<usize> {
        let (node_count, record_count) = (self.get_word(0), self.get_word(1));
        let start = 4 * (HEADER_WORDS + NODE_WORDS * node_count);
        start..start + 16 * node_count * record_count
    }

    #[inline]
    pub fn for_each<'a, T: Deserialize<'a>>(&'a self, mut handle_record: impl FnMut(Result<T, String>)) {
        let read_node = |index| {
            let [start, length, descendant_count] =
                [0, 1, 2].map(|word| self.get_word(HEADER_WORDS + NODE_WORDS * index + word));
            Node { name: str::from_utf8(&self.input[start..][..length]).expect("a name is UTF-8"), descendant_count }
        };
        let (nodes, slot_range): (Vec<_>, _) = ((0..self.get_word(0)).map(read_node).collect(), self.get_slot_range());
        for start in slot_range.step_by(16 * nodes.len()) {
            let (mut input, mut is_retry) = (&self.input[..], false);
            handle_record(loop {
                let record =
                    RecordSlots { input, nodes: &nodes, slots: input[start..][..16 * nodes.len()].as_chunks().0 };
                match T::deserialize(SlotReader { record: &record, index: 0 }) {
                    Ok(value) => break Ok(value),
                    Err(error) if is_retry => break Err(describe_error(&error)),
                    // The last duplicate key wins, but a derived struct rejects duplicates and may fail on an earlier
                    // value.
                    Err(_) => (input, is_retry) = (self.deduplicated.get_or_init(|| self.deduplicate_keys()), true),
                }
            });
        }
    }

    #[cold]
    fn deduplicate_keys(&self) -> Vec<u8> {
        let (mut copy, slot_range) = (self.input.clone(), self.get_slot_range());
        for (bytes, start) in self.input[slot_range.clone()].as_chunks().0.iter().zip(slot_range.step_by(16)) {
            if Slot(bytes).is_container() {
                let value = Json::from_reader(&mut Reader::new(Slot(bytes).get_text(&self.input)));
                let text = writer::to_string(&value).expect("JSON serializes");
                let slot = Slot(bytes).relocate_text(copy.len(), text.len());
                copy[start..][..16].copy_from_slice(&slot);
                copy.extend_from_slice(text.as_bytes());
            }
        }
        copy
    }
}

/// Returns serde's message without the invalid value, which is record data and must not be logged.
pub fn describe_error(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    let quotes_value =
        ["invalid type", "invalid value", "unknown variant"].iter().any(|start| message.starts_with(start));
    match (message.find(['"', '`']), message.rfind(", expected")) {
        (Some(value), Some(expected)) if quotes_value && value < expected => {
            format!("{}{}", message[..value].trim_end(), &message[expected..])
        }
        _ => message.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    #[derive(Deserialize)]
    struct Payment {
        amount: u32,
    }

    #[test]
    fn errors_are_isolated_per_record_and_last_duplicate_key_wins() {
        let values =
            [r#"{"amount":1}"#, r#"{"amount":"x","\u0061mount":2}"#, r#"{"amount":"4111"}"#, "{}", r#"{"amount":5}"#];
        // The nodes are the envelope and `value`, and each record has a projection and a whole object.
        let text_start = 32 + 32 * values.len() as u32;
        let (mut words, mut text) =
            (vec![2, values.len() as u32, text_start, 0, 1, text_start, 5, 0], "value".to_owned());
        for value in values {
            words.extend([0, 10, 0, 0, text_start + text.len() as u32, (value.len() as u32) << 4 | 9, 0, 0]);
            text += value;
        }
        let batch = Batch::new(words.into_iter().flat_map(u32::to_le_bytes).chain(text.bytes()).collect());
        let mut results = Vec::new();
        batch.for_each(|record: Result<Value<Payment>, _>| results.push(record.map(|record| record.0.amount)));
        let failure = |message: &str| Err(message.to_owned());
        assert_eq!(
            results,
            [Ok(1), Ok(2), failure("invalid type: string, expected u32"), failure("missing field `amount`"), Ok(5)]
        );
    }
}
