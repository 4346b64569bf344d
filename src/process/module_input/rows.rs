//! The input of `wasmweir:rows`: one flat JSON array, which a JavaScript engine parses with no names to look up.

use super::{InputTooLarge, ModuleInput};
use crate::json::{self, Token};
use crate::process::event_view::EventView;
use crate::process::projection::{NodeValue, Projection};

pub fn encode_header(projection: &Projection) -> Vec<u8> {
    let mut leaves = Vec::new();
    if projection.is_whole {
        leaves.push(Vec::new());
    } else {
        collect_leaves(projection, 0, &[], &mut leaves);
    }
    let mut header = b"[".to_vec();
    json::write_string(&mut header, serde_json::json!(leaves).to_string().as_bytes());
    header
}

fn collect_leaves<'a>(projection: &'a Projection, parent: usize, path: &[&'a str], leaves: &mut Vec<Vec<&'a str>>) {
    for index in projection.iter_children(parent) {
        let path = [path, &[&projection.nodes[index].name]].concat();
        match projection.nodes[index].descendant_count {
            0 => leaves.push(path),
            _ => collect_leaves(projection, index, &path, leaves),
        }
    }
}

/// Whether `JSON.parse` keeps the value of every number in `json`, and the order of every member.
#[inline]
fn is_parsed_losslessly(json: &[u8]) -> bool {
    let is_exact = |scalar: &[u8]| !matches!(scalar[0], b'-' | b'0'..=b'9') || json::is_exact_as_float(scalar);
    match json[0] {
        b'{' | b'[' => json::iter_tokens(json).all(|token| match token {
            Token::Bracket(_) => true,
            Token::Name(name) => !json::unquote_string(name).first().is_some_and(u8::is_ascii_digit),
            Token::Scalar(scalar) => is_exact(scalar),
        }),
        _ => is_exact(json),
    }
}

impl ModuleInput {
    pub(super) fn write_rows<'a>(
        &self,
        views: impl Iterator<Item = EventView<'a>>,
        out: &mut Vec<u8>,
    ) -> Result<(), InputTooLarge> {
        let mut buffer = Vec::new();
        for view in views {
            let start = out.len();
            if self.projection.is_whole || !self.write_leaves(view, &mut buffer, out) {
                out.truncate(start);
                buffer.clear();
                self.projection.write_envelope(view, &mut buffer);
                if !is_parsed_losslessly(&buffer) {
                    out.extend_from_slice(b",2,");
                    json::write_string(out, &buffer);
                } else {
                    out.extend_from_slice(if self.projection.is_whole { b",0," } else { b",1," });
                    out.extend_from_slice(&buffer);
                }
            }
            self.check_size(out)?;
        }
        out.push(b']');
        Ok(())
    }

    /// Returns false, after writing part of it, if the record cannot be written as a row.
    #[inline]
    fn write_leaves(&self, view: EventView, buffer: &mut Vec<u8>, out: &mut Vec<u8>) -> bool {
        out.extend_from_slice(b",0");
        self.projection.nodes[1..].iter().all(|node| match node.read_value(view, buffer) {
            NodeValue::Projection => true,
            NodeValue::Json(json) if node.descendant_count == 0 => {
                out.push(b',');
                out.extend_from_slice(json);
                is_parsed_losslessly(json)
            }
            NodeValue::Json(_) | NodeValue::Missing => false,
        })
    }
}
