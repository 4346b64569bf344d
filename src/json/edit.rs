//! Sets and removes fields of a JSON text. Only the containers on an edited path are parsed, each at most once.
//! Everything else keeps its exact text.

use std::borrow::Cow;
use std::collections::HashMap;
use std::convert::Infallible;

use super::scan::find_value_end;
use super::{PatternSegment, Segment, unquote_string, write_string};

/// An object with more members than this gets an index, so that many edits of it take linear time.
const MAX_UNINDEXED_MEMBERS: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EditError {
    #[error("a parent of the path is not an object")]
    NotAnObject,
    #[error("a parent of the path is not an array")]
    NotAnArray,
    #[error("an array on the path has only {0} elements")]
    IndexOutOfBounds(usize),
}

/// A valid JSON value being edited.
pub struct Editor<'a>(Node<'a>);

enum Node<'a> {
    Text(&'a [u8]),
    /// The result of [`Editor::replace_matches`]. Later edits do not descend into it.
    Replaced(Vec<u8>),
    Object(Object<'a>),
    Array(Vec<Entry<'a>>),
}

struct Object<'a> {
    /// A removed member becomes `None`, so that the entries of `index` stay valid.
    members: Vec<Option<Member<'a>>>,
    index: Option<HashMap<Cow<'a, [u8]>, Vec<usize>>>,
}

struct Member<'a> {
    name: Cow<'a, [u8]>,
    entry: Entry<'a>,
}

struct Entry<'a> {
    /// The text between the previous comma and the value. `None` for an entry that an edit added.
    prefix: Option<&'a [u8]>,
    value: Node<'a>,
    suffix: &'a [u8],
}

impl<'a> Editor<'a> {
    pub fn new(json: &'a [u8]) -> Self {
        Editor(Node::Text(json.trim_ascii()))
    }

    /// Sets `path` to `json`, creating missing or null parents. An index equal to an array's length appends.
    pub fn set_path(&mut self, path: &'a [Segment], json: &'a [u8]) -> Result<(), EditError> {
        let mut node = &mut self.0;
        for segment in path {
            if let Node::Text(text @ b"null") = node {
                *text = if matches!(segment, Segment::Member(_)) { b"{}" } else { b"[]" };
            }
            node = match (segment, node.parse_container()) {
                (Segment::Member(name), Node::Object(object)) => object.get_or_add(name.as_bytes()),
                (&Segment::Element(index), Node::Array(entries)) => {
                    let length = entries.len();
                    if index == length {
                        entries.push(Entry::new_null());
                    }
                    &mut entries.get_mut(index).ok_or(EditError::IndexOutOfBounds(length))?.value
                }
                (Segment::Member(_), _) => return Err(EditError::NotAnObject),
                (Segment::Element(_), _) => return Err(EditError::NotAnArray),
            };
        }
        *node = Node::Text(json.trim_ascii());
        Ok(())
    }

    /// Does nothing if `path` does not exist. An empty `path` sets the value to `null`.
    pub fn remove_path(&mut self, path: &[Segment]) {
        self.0.remove_path(path);
    }

    /// Removes every field or element that `pattern` matches. An empty `pattern` removes nothing.
    pub fn remove_matches(&mut self, pattern: &[PatternSegment]) {
        let Some((last, parents)) = pattern.split_last() else { return };
        let Ok(()) = self.0.visit_matches::<Infallible>(parents, &mut |parent| {
            match (last, parent.parse_container()) {
                (PatternSegment::Exact(segment), parent) => parent.remove_path(std::slice::from_ref(segment)),
                (PatternSegment::Wildcard, Node::Array(entries)) => entries.clear(),
                (PatternSegment::Wildcard, _) => {}
            }
            Ok(())
        });
    }

    /// Replaces every value that `pattern` matches with the JSON that `replace` writes for its JSON text.
    pub fn replace_matches<E>(
        &mut self,
        pattern: &[PatternSegment],
        mut replace: impl FnMut(&[u8], &mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.0.visit_matches::<E>(pattern, &mut |node| {
            let (mut edited, mut replacement) = (Vec::new(), Vec::new());
            let json = match *node {
                Node::Text(text) => text,
                _ => {
                    node.write_json(&mut edited);
                    edited.as_slice()
                }
            };
            replace(json, &mut replacement)?;
            *node = Node::Replaced(replacement);
            Ok(())
        })
    }

    pub fn write_json(&self, out: &mut Vec<u8>) {
        self.0.write_json(out);
    }
}

impl<'a> Node<'a> {
    fn parse_container(&mut self) -> &mut Self {
        match *self {
            Node::Text(text @ [b'{', ..]) => {
                let mut object = Object { members: Vec::with_capacity((text.len() / 8).min(16)), index: None };
                split_entries(text, |name, entry| object.push(unquote_string(name), entry));
                *self = Node::Object(object);
            }
            Node::Text(text @ [b'[', ..]) => {
                let mut entries = Vec::new();
                split_entries(text, |_, entry| entries.push(entry));
                *self = Node::Array(entries);
            }
            _ => {}
        }
        self
    }

    fn visit_matches<E>(
        &mut self,
        pattern: &[PatternSegment],
        visit: &mut dyn FnMut(&mut Node<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some((segment, rest)) = pattern.split_first() else { return visit(self) };
        let child = match (segment, self.parse_container()) {
            (PatternSegment::Wildcard, Node::Array(entries)) => {
                return entries.iter_mut().try_for_each(|entry| entry.value.visit_matches(rest, visit));
            }
            (PatternSegment::Exact(Segment::Element(index)), Node::Array(entries)) => {
                entries.get_mut(*index).map(|entry| &mut entry.value)
            }
            (PatternSegment::Exact(Segment::Member(name)), Node::Object(object)) => {
                let Some(member_index) = object.find_member(name.as_bytes()) else { return Ok(()) };
                Some(object.get_value_mut(member_index))
            }
            _ => None,
        };
        child.map_or(Ok(()), |child| child.visit_matches(rest, visit))
    }

    fn remove_path(&mut self, path: &[Segment]) {
        let Some((segment, rest)) = path.split_first() else { return *self = Node::Text(b"null") };
        match (segment, self.parse_container()) {
            (Segment::Member(name), Node::Object(object)) => match object.find_member(name.as_bytes()) {
                Some(member_index) if rest.is_empty() => object.members[member_index] = None,
                Some(member_index) => object.get_value_mut(member_index).remove_path(rest),
                None => {}
            },
            (&Segment::Element(index), Node::Array(entries)) if index < entries.len() => match rest {
                [] => drop(entries.remove(index)),
                _ => entries[index].value.remove_path(rest),
            },
            _ => {}
        }
    }

    fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Node::Text(text) => out.extend_from_slice(text),
            Node::Replaced(text) => out.extend_from_slice(text),
            Node::Array(entries) => write_entries(out, b"[]", entries.iter().map(|entry| (None, entry))),
            Node::Object(object) => {
                let members = object.members.iter().flatten();
                write_entries(out, b"{}", members.map(|member| (Some(&*member.name), &member.entry)));
            }
        }
    }
}

impl<'a> Object<'a> {
    fn push(&mut self, name: Cow<'a, [u8]>, entry: Entry<'a>) {
        if let Some(index) = &mut self.index {
            index.entry(name.clone()).or_default().push(self.members.len());
        }
        self.members.push(Some(Member { name, entry }));
    }

    /// Returns the index of the last member called `name`. Earlier duplicates are removed, so that a redacted field
    /// cannot survive in one.
    fn find_member(&mut self, name: &[u8]) -> Option<usize> {
        if self.index.is_none() && self.members.len() > MAX_UNINDEXED_MEMBERS {
            let members = std::mem::take(&mut self.members);
            self.index = Some(HashMap::new());
            members.into_iter().flatten().for_each(|member| self.push(member.name, member.entry));
        }
        let (members, mut last) = (&mut self.members, None);
        let all_indexes = 0..members.len();
        let visit_member = |member_index: usize| {
            if members[member_index].as_ref().is_some_and(|member| member.name == name)
                && let Some(earlier) = last.replace(member_index)
            {
                members[earlier] = None;
            }
        };
        match &mut self.index {
            None => all_indexes.for_each(visit_member),
            Some(index) => {
                let member_indexes = index.get_mut(name)?;
                member_indexes.drain(..).for_each(visit_member);
                member_indexes.extend(last);
            }
        }
        last
    }

    fn get_or_add(&mut self, name: &'a [u8]) -> &mut Node<'a> {
        let member_index = self.find_member(name).unwrap_or_else(|| {
            self.push(Cow::Borrowed(name), Entry::new_null());
            self.members.len() - 1
        });
        self.get_value_mut(member_index)
    }

    fn get_value_mut(&mut self, member_index: usize) -> &mut Node<'a> {
        &mut self.members[member_index].as_mut().expect("`find_member` skips removed members").entry.value
    }
}

impl Entry<'_> {
    fn new_null() -> Self {
        Entry { prefix: None, value: Node::Text(b"null"), suffix: b"" }
    }
}

/// Calls `visit` with the quoted name (empty in an array) and the entry of every item in the container `text`.
fn split_entries<'a>(text: &'a [u8], mut visit: impl FnMut(&'a [u8], Entry<'a>)) {
    let skip_whitespace = |offset: usize| text.len() - text[offset..].trim_ascii_start().len();
    let mut start = 1;
    while skip_whitespace(start) < text.len() - 1 {
        let (mut offset, mut name) = (skip_whitespace(start), &text[..0]);
        if text[0] == b'{' {
            name = &text[offset..find_value_end(text, offset)];
            offset = skip_whitespace(skip_whitespace(offset + name.len()) + 1);
        }
        let end = find_value_end(text, offset);
        let separator = skip_whitespace(end);
        visit(
            name,
            Entry {
                prefix: Some(&text[start..offset]),
                value: Node::Text(&text[offset..end]),
                suffix: &text[end..separator],
            },
        );
        start = separator + 1;
    }
}

fn write_entries<'a>(
    out: &mut Vec<u8>,
    brackets: &[u8; 2],
    entries: impl Iterator<Item = (Option<&'a [u8]>, &'a Entry<'a>)>,
) {
    out.push(brackets[0]);
    for (index, (name, entry)) in entries.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        match (entry.prefix, name) {
            (Some(prefix), _) => out.extend_from_slice(prefix),
            (None, Some(name)) => {
                write_string(out, name);
                out.push(b':');
            }
            (None, None) => {}
        }
        entry.value.write_json(out);
        out.extend_from_slice(entry.suffix);
    }
    out.push(brackets[1]);
}
