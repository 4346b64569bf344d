//! Validates a JSON text and records the spans of the requested paths, in a single pass.

mod index;
mod scanner;

use scanner::Scanner;

use super::{Segment, Span};

/// The maximum nesting depth of arrays and objects.
pub const MAX_DEPTH: usize = 256;

/// Identifies one path of a [`PathExtractor`], and is its index in the `spans` that a scan fills.
pub type NodeId = usize;

/// The paths to extract, as a tree. Node 0 is the whole value.
#[derive(Clone, Debug)]
pub struct PathExtractor {
    nodes: Vec<Node>,
}

#[derive(Clone, Debug, Default)]
struct Node {
    members: Vec<(Box<[u8]>, NodeId)>,
    /// A bit for the length of each member's name, modulo 64. It rules out most other names.
    name_lengths: u64,
    elements: Vec<(usize, NodeId)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind} at byte {offset}")]
pub struct SyntaxError {
    pub kind: SyntaxErrorKind,
    pub offset: usize,
}

/// Messages never include the input, because errors are logged and record values must not be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxErrorKind {
    #[error("unexpected end of input")]
    UnexpectedEnd,
    #[error("invalid UTF-8")]
    Utf8,
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("an unescaped control character")]
    Control,
    #[error("more than {MAX_DEPTH} levels of nesting")]
    Depth,
}

/// The result of scanning valid JSON.
#[derive(Debug, Default)]
pub struct ScanResult {
    lone_surrogates: Vec<usize>,
}

impl ScanResult {
    /// Returns a copy of `text` with each lone surrogate escape replaced by `\ufffd`, or `None` if it has none.
    #[inline]
    pub fn replace_lone_surrogates(&self, text: &[u8]) -> Option<Vec<u8>> {
        if self.lone_surrogates.is_empty() {
            return None;
        }
        let mut copy = text.to_vec();
        for &offset in &self.lone_surrogates {
            copy[offset..offset + 6].copy_from_slice(b"\\ufffd");
        }
        Some(copy)
    }
}

impl Default for PathExtractor {
    fn default() -> Self {
        PathExtractor { nodes: vec![Node::default()] }
    }
}

impl PathExtractor {
    pub const ROOT: NodeId = 0;

    /// Adds `path` and all of its prefixes, and returns the node of `path`.
    pub fn add_path(&mut self, path: &[Segment]) -> NodeId {
        path.iter().fold(Self::ROOT, |parent, segment| self.add_child(parent, segment))
    }

    pub fn add_child(&mut self, parent: NodeId, segment: &Segment) -> NodeId {
        fn find_or_push<K: PartialEq>(children: &mut Vec<(K, NodeId)>, key: K, new_id: NodeId) -> NodeId {
            children.iter().find(|(existing, _)| *existing == key).map(|child| child.1).unwrap_or_else(|| {
                children.push((key, new_id));
                new_id
            })
        }
        let new_id = self.nodes.len();
        let id = match segment {
            Segment::Member(name) => {
                self.nodes[parent].name_lengths |= 1 << (name.len() % 64);
                find_or_push(&mut self.nodes[parent].members, name.as_bytes().into(), new_id)
            }
            Segment::Element(index) => find_or_push(&mut self.nodes[parent].elements, *index, new_id),
        };
        if id == new_id {
            self.nodes.push(Node::default());
        }
        id
    }

    /// The number of spans that a scan fills.
    #[inline]
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// Validates that `text` is exactly one JSON value, and sets the span of each path that it contains. `spans` must
    /// be initialized to [`PathExtractor::node_count`] times [`Span::NONE`].
    pub fn extract_spans(&self, text: &[u8], spans: &mut [Span]) -> Result<ScanResult, SyntaxError> {
        Scanner::new(text, &self.nodes, spans).scan_text()
    }
}

/// Checks that `text` is exactly one JSON value.
pub fn validate_json(text: &[u8]) -> Result<ScanResult, SyntaxError> {
    Scanner::new(text, &[Node::default()], &mut [Span::NONE]).scan_text()
}

/// Returns the end offset of the value that starts at `offset`. `text` must be valid JSON.
#[inline]
pub(super) fn find_value_end(text: &[u8], offset: usize) -> usize {
    match text[offset] {
        b'"' => find_string_end(text, offset).0,
        b'{' | b'[' => find_container_end(text, offset),
        _ => offset + text[offset..].iter().take_while(|byte| !matches!(byte, b',' | b']' | b'}' | ..=b' ')).count(),
    }
}

/// Returns the end offset of the valid string that starts at `quote`, and whether it has an escape.
#[inline]
pub(super) fn find_string_end(text: &[u8], quote: usize) -> (usize, bool) {
    let mut offset = quote + 1;
    loop {
        let special = offset + memchr::memchr2(b'"', b'\\', &text[offset..]).expect("the text was validated");
        if text[special] == b'"' {
            return (special + 1, offset > quote + 1);
        }
        offset = special + 2;
    }
}

#[inline(never)]
fn find_container_end(text: &[u8], offset: usize) -> usize {
    Scanner::new(text, &[], &mut []).skip_value(offset, 0).expect("the text was validated")
}
