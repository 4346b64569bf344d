//! The output type of a mapper or a processor.

use serde::Serialize;

use crate::writer::Writer;

/// One output of a record. It inherits the record's key, headers and timestamp.
#[derive(Debug)]
#[must_use]
pub struct Event {
    /// Its operations, as docs/guests/flat-interface.md in wasmweir's repository defines them.
    operations: Writer,
    error: Option<serde_json::Error>,
}

impl Event {
    /// Creates an event with a new value. To preserve unread fields, edit [`Event::unchanged`] instead.
    #[inline]
    pub fn new<T: Serialize>(value: T) -> Event {
        Event::start().with_json(b'J', &value)
    }

    /// Creates an event with the original value, including the fields that the input type omits.
    pub fn unchanged() -> Event {
        Event::start().with_code(b'U')
    }

    /// Creates an event with a non-JSON value, for a sink with `encoder = "original"`.
    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Event {
        Event::start().with_operand(b'B', bytes.into())
    }

    pub fn tombstone() -> Event {
        Event::start().with_code(b'T')
    }

    /// Sets the field at `path`, such as `value.customer.email`.
    pub fn set<T: Serialize>(self, path: impl Into<String>, value: T) -> Event {
        self.with_operand(b'N', path.into()).with_json(b'F', &value)
    }

    pub fn remove(self, path: impl Into<String>) -> Event {
        self.with_operand(b'f', path.into())
    }

    /// Sets the key. `key` is text or bytes.
    pub fn key(self, key: impl AsRef<[u8]>) -> Event {
        self.with_operand(b'K', key)
    }

    pub fn no_key(self) -> Event {
        self.with_code(b'k')
    }

    /// Replaces all headers named `name`. `value` is text or bytes.
    pub fn header(self, name: impl Into<String>, value: impl AsRef<[u8]>) -> Event {
        self.with_operand(b'N', name.into()).with_operand(b'H', value)
    }

    pub fn null_header(self, name: impl Into<String>) -> Event {
        self.with_operand(b'Z', name.into())
    }

    pub fn remove_header(self, name: impl Into<String>) -> Event {
        self.with_operand(b'h', name.into())
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch.
    pub fn timestamp(self, millis: i64) -> Event {
        self.with_json(b'S', &millis)
    }

    pub fn name(self, name: impl Into<String>) -> Event {
        self.with_operand(b'E', name.into())
    }

    pub fn tag(self, name: impl Into<String>, value: impl Into<String>) -> Event {
        self.with_operand(b'N', name.into()).with_operand(b'G', value.into())
    }

    #[inline]
    fn start() -> Event {
        Event { operations: Writer::new(), error: None }
    }

    #[inline]
    fn with_code(mut self, code: u8) -> Event {
        self.operations.push_bytes(&[code]);
        self
    }

    fn with_operand(mut self, code: u8, operand: impl AsRef<[u8]>) -> Event {
        self.operations.write_operation(code, operand.as_ref());
        self
    }

    #[inline]
    fn with_json<T: Serialize>(mut self, code: u8, value: &T) -> Event {
        if let Err(error) = self.operations.write_json_operation(code, value) {
            self.error = Some(error);
        }
        self
    }

    pub(crate) fn is_unchanged(&self) -> bool {
        self.operations.get_bytes().starts_with(b"U")
    }

    #[inline]
    pub(crate) fn write_to(&self, output: &mut Writer) -> Result<(), String> {
        match &self.error {
            Some(error) => return Err(error.to_string()),
            None => output.push_bytes(self.operations.get_bytes()),
        }
        Ok(())
    }
}
