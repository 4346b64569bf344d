//! Keys, values, headers and timestamps in contiguous buffers.

use crate::json::Span;

/// The only header of a record that stands for one which is too large to read. Its value is that record's size.
pub const OMITTED_BYTES_HEADER: &[u8] = b"wasmweir.omitted.bytes";

#[derive(Clone, Debug, Default)]
pub struct Messages {
    bytes: Vec<u8>,
    entries: Vec<MessageEntry>,
    headers: Vec<(Span, Span)>,
}

#[derive(Clone, Copy, Debug)]
struct MessageEntry {
    key: Span,
    value: Span,
    headers: Span,
    /// Negative for none, as in Kafka.
    timestamp: i64,
}

/// One entry of [`Messages`]. A null key, value or header differs from an empty one.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    messages: &'a Messages,
    entry: &'a MessageEntry,
}

impl Messages {
    pub fn with_capacity(count: usize, bytes: usize) -> Self {
        Messages { bytes: Vec::with_capacity(bytes), entries: Vec::with_capacity(count), headers: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>, timestamp: Option<i64>) {
        let value = self.append_bytes(value);
        self.push_written(key, value, timestamp);
    }

    /// Adds a message whose `value` was just appended to [`Messages::buffer_mut`].
    #[inline]
    pub fn push_written(&mut self, key: Option<&[u8]>, value: Span, timestamp: Option<i64>) {
        let key = self.append_bytes(key);
        self.push_spans(key, value, timestamp);
    }

    /// Adds a message whose `key` and `value` are spans of [`Messages::buffer_mut`].
    #[inline]
    pub fn push_spans(&mut self, key: Span, value: Span, timestamp: Option<i64>) {
        let headers = Span::new(self.headers.len(), self.headers.len());
        self.entries.push(MessageEntry { key, value, headers, timestamp: timestamp.unwrap_or(-1) });
    }

    /// Adds a header to the last message.
    pub fn push_header(&mut self, name: &[u8], value: Option<&[u8]>) {
        let (name, value) = (self.append_bytes(Some(name)), self.append_bytes(value));
        self.push_header_spans(name, value);
    }

    #[inline]
    pub fn push_header_spans(&mut self, name: Span, value: Span) {
        self.headers.push((name, value));
        let entry = self.entries.last_mut().expect("a header follows its message");
        entry.headers = Span::new(entry.headers.range().start, self.headers.len());
    }

    #[inline]
    fn append_bytes(&mut self, bytes: Option<&[u8]>) -> Span {
        bytes.map_or(Span::NONE, |bytes| Span::from_written(&mut self.bytes, |out| out.extend_from_slice(bytes)))
    }

    #[inline]
    pub fn buffer_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    /// The buffer that the spans of a [`Message`] refer to.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn get(&self, index: usize) -> Message<'_> {
        Message { messages: self, entry: &self.entries[index] }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has_headers(&self) -> bool {
        !self.headers.is_empty()
    }

    /// Keeps the first `count` messages.
    pub fn truncate(&mut self, count: usize) {
        let Some(first_dropped) = self.entries.get(count) else { return };
        let start = first_dropped.value.range().start.min(first_dropped.key.range().start);
        self.headers.truncate(first_dropped.headers.range().start);
        self.entries.truncate(count);
        self.bytes.truncate(start);
    }

    /// Removes one message. Its bytes stay in the buffer.
    pub fn remove(&mut self, index: usize) {
        self.entries.remove(index);
    }

    /// Releases spare capacity if less than half of the byte buffer is used.
    pub fn shrink_buffers(&mut self) {
        if self.bytes.len() < self.bytes.capacity() / 2 {
            self.bytes.shrink_to_fit();
            self.entries.shrink_to_fit();
        }
    }

    /// Memory used, excluding spare capacity.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.entries[..]) + size_of_val(&self.headers[..])
    }
}

impl<'a> Message<'a> {
    #[inline]
    pub fn key(self) -> Option<&'a [u8]> {
        self.entry.key.get_slice(&self.messages.bytes)
    }

    /// `None` for a tombstone.
    #[inline]
    pub fn value(self) -> Option<&'a [u8]> {
        self.entry.value.get_slice(&self.messages.bytes)
    }

    /// Milliseconds since the Unix epoch.
    #[inline]
    pub fn timestamp(self) -> Option<i64> {
        Some(self.entry.timestamp).filter(|&millis| millis >= 0)
    }

    #[inline]
    pub fn headers(self) -> impl ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)> + DoubleEndedIterator + Clone {
        let bytes = &self.messages.bytes;
        self.header_spans().iter().map(move |(name, value)| (&bytes[name.range()], value.get_slice(bytes)))
    }

    /// The value of [`OMITTED_BYTES_HEADER`], if this record stands for one that is too large to read.
    #[inline]
    pub fn get_omitted_bytes(self) -> Option<&'a [u8]> {
        self.headers().next().filter(|(name, _)| self.header_spans().len() == 1 && *name == OMITTED_BYTES_HEADER)?.1
    }

    /// The total length of the key and the value.
    #[inline]
    pub fn size_bytes(self) -> usize {
        self.entry.key.range().len() + self.entry.value.range().len()
    }

    #[inline]
    pub fn key_span(self) -> Span {
        self.entry.key
    }

    #[inline]
    pub fn value_span(self) -> Span {
        self.entry.value
    }

    #[inline]
    pub fn header_spans(self) -> &'a [(Span, Span)] {
        &self.messages.headers[self.entry.headers.range()]
    }
}
