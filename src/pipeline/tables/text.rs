//! Reads a table's file as UTF-8 text, one chunk at a time. A BOM may select UTF-16.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;

use encoding_rs::{Decoder, DecoderResult};

const CHUNK_BYTES: usize = 1 << 20;

/// An error ends the text, and [`TextReader::finish`] returns it. So reads never fail.
pub struct TextReader {
    /// `None` after the last chunk or an error.
    file: Option<File>,
    decoder: Decoder,
    chunk: String,
    /// The offset of the first unread byte in `chunk`.
    position: usize,
    /// Whether the text so far ends with a line break.
    outcome: Result<bool, String>,
}

fn describe_error(error: io::Error) -> String {
    format!("cannot read the table's file: {error}")
}

impl TextReader {
    pub fn open(path: &Path) -> TextReader {
        let (file, outcome) = match File::open(path) {
            Ok(file) => (Some(file), Ok(false)),
            Err(error) => (None, Err(describe_error(error))),
        };
        TextReader { file, decoder: encoding_rs::UTF_8.new_decoder(), chunk: String::new(), position: 0, outcome }
    }

    /// The unread text of the current chunk, which is empty only at the end.
    pub fn peek_bytes(&mut self) -> &[u8] {
        while self.position == self.chunk.len()
            && let Some(file) = self.file.take()
        {
            if let Err(message) = self.read_chunk(file) {
                self.outcome = Err(message);
            }
        }
        &self.chunk.as_bytes()[self.position..]
    }

    /// Validates the rest of the file, and returns whether it ends with a line break.
    pub fn finish(mut self) -> Result<bool, String> {
        while !self.peek_bytes().is_empty() {
            self.position = self.chunk.len();
        }
        self.outcome
    }

    fn read_chunk(&mut self, file: File) -> Result<(), String> {
        let mut bytes = Vec::new();
        let is_last = (&file).take(CHUNK_BYTES as u64).read_to_end(&mut bytes).map_err(describe_error)? < CHUNK_BYTES;
        let capacity = self.decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        (self.chunk, self.position) = (String::with_capacity(capacity.expect("a chunk is far below `usize::MAX`")), 0);
        let (result, _) = self.decoder.decode_to_string_without_replacement(&bytes, &mut self.chunk, is_last);
        if result != DecoderResult::InputEmpty {
            return Err("the file is not UTF-8; save it as CSV UTF-8 or as JSON lines".to_owned());
        }
        if !self.chunk.is_empty() {
            self.outcome = Ok(self.chunk.ends_with(['\n', '\r']));
        }
        self.file = (!is_last).then_some(file);
        Ok(())
    }
}

impl BufRead for TextReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        Ok(self.peek_bytes())
    }

    fn consume(&mut self, byte_count: usize) {
        self.position += byte_count;
    }
}

impl Read for TextReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.peek_bytes().read(buffer)?;
        self.consume(byte_count);
        Ok(byte_count)
    }
}
