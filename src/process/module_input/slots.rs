//! The input of `wasmweir:slots`: one fixed-size slot for each node of each record, and then the text.

use super::{InputTooLarge, ModuleInput};
use crate::json::{self, ParsedNumber};
use crate::process::event_view::EventView;
use crate::process::projection::{Node, NodeValue, Projection};

const HEADER_BYTES: usize = 8;
const NODE_BYTES: usize = 12;
const SLOT_BYTES: usize = 16;
/// A slot has 28 bits for a length.
const MAX_INPUT_BYTES: usize = (1 << 28) - 1;

#[derive(Clone, Copy)]
enum Tag {
    Null = 1,
    False,
    True,
    Integer,
    Float,
    PlainString,
    EscapedString,
    Array,
    Object,
    Projection,
}

/// Without declared paths, the only node is the envelope.
fn get_nodes(projection: &Projection) -> &[Node] {
    &projection.nodes[..if projection.is_whole { 1 } else { projection.nodes.len() }]
}

/// The record count and the offsets of the names are filled in for each call.
pub fn encode_header(projection: &Projection) -> Vec<u8> {
    let nodes = get_nodes(projection);
    let entries = nodes.iter().flat_map(|node| [0, node.name.len(), node.descendant_count.min(nodes.len() - 1)]);
    [nodes.len(), 0].into_iter().chain(entries).flat_map(|word| (word as u32).to_le_bytes()).collect()
}

/// The location and tag, and the number. As bytes, they would be stored in halves and loaded whole, which stalls the CPU.
type Slot = (u64, u64);

#[inline]
fn encode_slot(start: usize, length: usize, tag: Tag, number: u64) -> Slot {
    (start as u64 | ((length as u64) << 4 | tag as u64) << 32, number)
}

/// Appends `json` to `out`, and returns its slot.
#[inline]
fn append_value(json: &[u8], out: &mut Vec<u8>) -> Slot {
    let (tag, number) = match json[0] {
        b'"' => (if json.contains(&b'\\') { Tag::EscapedString } else { Tag::PlainString }, 0),
        b'{' => (Tag::Object, 0),
        b'[' => (Tag::Array, 0),
        b'n' => (Tag::Null, 0),
        b'f' => (Tag::False, 0),
        b't' => (Tag::True, 0),
        _ => match json::parse_number(json) {
            ParsedNumber::Integer(integer) => (Tag::Integer, integer as u64),
            ParsedNumber::Float(float) => (Tag::Float, float.to_bits()),
        },
    };
    let start = out.len();
    out.extend_from_slice(json);
    encode_slot(start, json.len(), tag, number)
}

impl ModuleInput {
    pub(super) fn write_slots<'a>(
        &self,
        views: impl ExactSizeIterator<Item = EventView<'a>>,
        out: &mut Vec<u8>,
    ) -> Result<(), InputTooLarge> {
        let (nodes, mut slot_start, mut buffer) = (get_nodes(&self.projection), out.len(), Vec::new());
        out[4..HEADER_BYTES].copy_from_slice(&(views.len() as u32).to_le_bytes());
        let max_bytes = self.max_bytes.min(MAX_INPUT_BYTES);
        let text_start = Some(slot_start + views.len() * nodes.len() * SLOT_BYTES).filter(|&end| end <= max_bytes);
        // A zeroed slot is a missing value.
        out.resize(text_start.ok_or(InputTooLarge)?, 0);
        for (index, node) in nodes.iter().enumerate() {
            let name_start = (out.len() as u32).to_le_bytes();
            out[HEADER_BYTES + index * NODE_BYTES..][..4].copy_from_slice(&name_start);
            out.extend_from_slice(node.name.as_bytes());
        }
        for view in views {
            for node in nodes {
                let (location, number) = match node.read_value(view, &mut buffer) {
                    NodeValue::Json(json) => append_value(json, out),
                    NodeValue::Missing => (0, 0),
                    NodeValue::Projection if self.projection.is_whole => {
                        let start = out.len();
                        self.projection.write_envelope(view, out);
                        encode_slot(start, out.len() - start, Tag::Object, 0)
                    }
                    NodeValue::Projection => encode_slot(0, 0, Tag::Projection, 0),
                };
                let slot = &mut out[slot_start..][..SLOT_BYTES];
                slot[..8].copy_from_slice(&location.to_le_bytes());
                slot[8..].copy_from_slice(&number.to_le_bytes());
                slot_start += SLOT_BYTES;
            }
            if out.len() > max_bytes {
                return Err(InputTooLarge);
            }
        }
        Ok(())
    }
}
