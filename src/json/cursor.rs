//! A forward-only reader over valid JSON, used by the encoders.

use std::borrow::Cow;

use super::scan::{find_string_end, find_value_end};
use super::{Segment, unquote_string};

/// A position at a value, or between the items of an array or object. Copy it to backtrack.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    text: &'a [u8],
    offset: usize,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(valid_json: &'a [u8]) -> Self {
        let mut cursor = Cursor { text: valid_json, offset: 0 };
        cursor.move_to(0);
        cursor
    }

    /// Returns the first byte of the value, which identifies its type: one of `{["tfn-`, or a digit.
    #[inline]
    pub fn peek_byte(&self) -> u8 {
        self.text[self.offset]
    }

    /// Consumes the value and returns its JSON text.
    #[inline]
    pub fn read_value(&mut self) -> &'a [u8] {
        let value = &self.text[self.offset..find_value_end(self.text, self.offset)];
        self.move_to(self.offset + value.len());
        value
    }

    /// Consumes the value if it is a string, and returns it unescaped.
    #[inline]
    pub fn read_string(&mut self) -> Option<Cow<'a, [u8]>> {
        (self.peek_byte() == b'"').then(|| self.read_quoted())
    }

    #[inline]
    fn read_quoted(&mut self) -> Cow<'a, [u8]> {
        let (end, has_escape) = find_string_end(self.text, self.offset);
        let quoted = &self.text[self.offset..end];
        self.move_to(end);
        if has_escape { unquote_string(quoted) } else { Cow::Borrowed(&quoted[1..quoted.len() - 1]) }
    }

    /// Consumes the opening `bracket` (`[` or `{`) if the value starts with it.
    #[inline]
    pub fn enter_container(&mut self, bracket: u8) -> bool {
        let is_match = self.peek_byte() == bracket;
        if is_match {
            self.move_to(self.offset + 1);
        }
        is_match
    }

    /// Advances to the next array element, which the caller must consume. At the end of the array, consumes the closing
    /// bracket and returns false.
    #[inline]
    pub fn next_element(&mut self) -> bool {
        let byte = self.peek_byte();
        if matches!(byte, b',' | b']' | b'}') {
            self.move_to(self.offset + 1);
        }
        !matches!(byte, b']' | b'}')
    }

    /// Advances to the next member's value, which the caller must consume, and returns the member's name. At the end of
    /// the object, consumes the closing brace and returns `None`.
    #[inline]
    pub fn next_member(&mut self) -> Option<Cow<'a, [u8]>> {
        let name = self.next_element().then(|| self.read_quoted())?;
        self.move_to(self.offset + 1);
        Some(name)
    }

    /// Yields the name and JSON text of each member of the value, or nothing if it is not an object.
    #[inline]
    pub fn iter_members(mut self) -> impl Iterator<Item = (Cow<'a, [u8]>, &'a [u8])> {
        let is_object = self.enter_container(b'{');
        std::iter::from_fn(move || Some((is_object.then(|| self.next_member())??, self.read_value()))).fuse()
    }

    /// Returns the JSON text at `path`, relative to the value. For duplicate names, the last member is used.
    pub fn find_path(mut self, path: &[Segment]) -> Option<&'a [u8]> {
        for segment in path {
            let mut found = None;
            match segment {
                Segment::Member(requested_name) if self.enter_container(b'{') => {
                    while let Some(name) = self.next_member() {
                        found = Some(self).filter(|_| *name == *requested_name.as_bytes()).or(found);
                        self.read_value();
                    }
                }
                Segment::Element(index) if self.enter_container(b'[') => {
                    (0..*index).try_for_each(|_| self.next_element().then(|| _ = self.read_value()))?;
                    found = self.next_element().then_some(self);
                }
                _ => {}
            }
            self = found?;
        }
        Some(self.read_value())
    }

    /// Whether `path` is missing because an object on it omits a member, as a partial update does. A path below `null`,
    /// below a scalar or past the end of an array is missing too, but is not omitted.
    pub fn is_omitted(self, path: &[Segment]) -> bool {
        let mut parent = self;
        for segment in path {
            match parent.find_path(std::slice::from_ref(segment)) {
                Some(child) => parent = Cursor::new(child),
                None => return matches!(segment, Segment::Member(_)) && parent.peek_byte() == b'{',
            }
        }
        false
    }

    #[inline]
    fn move_to(&mut self, mut offset: usize) {
        while self.text.get(offset).is_some_and(u8::is_ascii_whitespace) {
            offset += 1;
        }
        self.offset = offset;
    }
}
