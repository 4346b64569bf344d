//! Schema names, pre-serialized as JSON.

use crate::json;

/// Labels are padded to this many bytes.
const PADDED_BYTES: usize = 32;

/// A pre-serialized JSON fragment, such as `,"name":`.
pub struct Label {
    padded: Box<[u8]>,
    length: usize,
}

impl Label {
    pub fn new(prefix: &str, name: &str, suffix: &str) -> Label {
        let mut text = prefix.as_bytes().to_vec();
        json::write_string(&mut text, name.as_bytes());
        text.extend_from_slice(suffix.as_bytes());
        let length = text.len();
        text.resize(length.max(PADDED_BYTES), 0);
        Label { padded: text.into(), length }
    }

    /// A fixed-size copy followed by a truncation avoids a call to `memcpy`.
    #[inline]
    pub fn write_to(&self, out: &mut Vec<u8>) {
        let end = out.len() + self.length;
        match <&[u8; PADDED_BYTES]>::try_from(&*self.padded) {
            Ok(short) => out.extend_from_slice(short),
            Err(_) => out.extend_from_slice(&self.padded),
        }
        out.truncate(end);
    }
}
