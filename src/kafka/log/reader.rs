//! Reads the records of one frame: it decompresses them into a batch's buffer, and parses them in place.

use std::io::BufRead;
use std::ops::Range;

use bytes::Bytes;

use super::FormatError;
use super::codec::{BLOCK_BYTES, Codec, Stream};
use super::frame::Frame;
use super::record::{Fields, MALFORMED, MAX_HEAD_BYTES, RecordHead};
use crate::json::Span;
use crate::record::{Batch, OMITTED_BYTES_HEADER, RecordPosition};

/// The memory that a batch uses for each record and each header, in addition to their bytes.
const RECORD_INDEX_BYTES: usize = 48;
const HEADER_INDEX_BYTES: usize = size_of::<(Span, Span)>();

/// A batch under construction.
pub struct BatchBuilder {
    /// Its spans refer to `bytes`.
    pub batch: Batch,
    pub bytes: Vec<u8>,
    /// The index in `bytes` of the first record that is not parsed yet.
    pub parsed_end: usize,
    /// The offsets that may still be added.
    pub offsets: Range<i64>,
    pub max_bytes: usize,
    pub max_record_bytes: usize,
}

#[derive(PartialEq)]
pub enum ReadOutcome {
    EndOfFrame,
    /// The next record would exceed `max_bytes`.
    Full,
}

pub struct FrameReader {
    pub frame: Frame,
    stream: Stream,
    /// Added to the offset that a record states.
    offset_base: i64,
    previous_offset: i64,
    read_count: usize,
    /// How much has been decompressed.
    pub stream_bytes: usize,
}

impl BatchBuilder {
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.parsed_end + self.batch.size_bytes()
    }

    /// Adds a record that stands for one of `size` bytes, and has none of its contents.
    #[cold]
    fn push_omitted(&mut self, position: RecordPosition, timestamp: i64, size: usize) {
        let (start, text) = (self.parsed_end, size.to_string());
        self.bytes.splice(start..start, [OMITTED_BYTES_HEADER, text.as_bytes()].concat());
        let name_end = start + OMITTED_BYTES_HEADER.len();
        self.parsed_end = name_end + text.len();
        self.batch.positions.push(position);
        self.batch.messages.push_spans(Span::NONE, Span::new(start, start), Some(timestamp));
        self.batch.messages.push_header_spans(Span::new(start, name_end), Span::new(name_end, self.parsed_end));
    }
}

impl FrameReader {
    /// `bytes` are those of `frame`.
    pub fn open(frame: Frame, bytes: &Bytes) -> Result<FrameReader, FormatError> {
        let open_at = |offset_base| -> Result<FrameReader, FormatError> {
            let stream = frame.codec.open_stream(bytes.slice(frame.payload.clone()), frame.magic);
            let (frame, stream) = (frame.clone(), stream.map_err(describe_codec_error)?);
            Ok(FrameReader { frame, stream, offset_base, previous_offset: -1, read_count: 0, stream_bytes: 0 })
        };
        match frame.magic {
            2 => open_at(frame.base_offset),
            // The inner offsets are relative, and the wrapper has the absolute offset of the last.
            1 if frame.codec != Codec::None => open_at(frame.last_offset.wrapping_sub(open_at(0)?.find_last_offset()?)),
            _ => open_at(0),
        }
    }

    fn find_last_offset(mut self) -> Result<i64, FormatError> {
        let (mut bytes, mut start, mut last_offset) = (Vec::new(), 0, 0);
        while let Some((head, _, size)) = self.read_head(&mut bytes, start)? {
            last_offset = head.offset;
            start = self.skip_record(&mut bytes, start, size, true)?;
        }
        Ok(last_offset)
    }

    /// Appends to `bytes` until it has `length` bytes or the stream ends. It may append more.
    #[inline]
    fn fill_to(&mut self, bytes: &mut Vec<u8>, length: usize) -> Result<(), FormatError> {
        while bytes.len() < length {
            let block = self.stream.fill_buf().map_err(describe_codec_error)?;
            let count = block.len().min(BLOCK_BYTES);
            if count == 0 {
                break;
            }
            bytes.extend_from_slice(&block[..count]);
            self.stream.consume(count);
            self.stream_bytes += count;
        }
        Ok(())
    }

    /// Returns the head of the record at index `start`, the index of its key and its size, or `None` after the last.
    #[inline]
    fn read_head(
        &mut self,
        bytes: &mut Vec<u8>,
        start: usize,
    ) -> Result<Option<(RecordHead, usize, usize)>, FormatError> {
        self.fill_to(bytes, start + MAX_HEAD_BYTES)?;
        if start == bytes.len() {
            return Ok(None);
        }
        let parse = || {
            let mut fields = Fields::new(bytes, start);
            let length = if self.frame.magic == 2 { fields.read_varint() } else { fields.read_legacy_length() };
            let size = fields.index - start + u32::try_from(length?).ok()? as usize;
            let head = if self.frame.magic == 2 {
                let deltas = fields.read_head()?;
                RecordHead { timestamp: self.frame.base_timestamp.wrapping_add(deltas.timestamp), ..deltas }
            } else {
                fields.index = start;
                fields.read_legacy_head()?.0
            };
            (fields.index <= start + size).then_some((head, fields.index, size))
        };
        parse().map(Some).ok_or(MALFORMED.into())
    }

    /// Passes over the `size` bytes at index `start` without keeping them all. Returns the index of the next record.
    /// With `can_reclaim`, nothing refers to the bytes before `start`.
    fn skip_record(
        &mut self,
        bytes: &mut Vec<u8>,
        start: usize,
        size: usize,
        can_reclaim: bool,
    ) -> Result<usize, FormatError> {
        if start + size <= bytes.len() && start < BLOCK_BYTES && can_reclaim {
            return Ok(start + size);
        }
        let (keep, mut excess) = if can_reclaim { (0, start + size) } else { (start, size) };
        while keep + excess > bytes.len() {
            excess -= bytes.len() - keep;
            bytes.truncate(keep);
            self.fill_to(bytes, keep + 1)?;
            if bytes.len() == keep {
                return Err(MALFORMED.into());
            }
        }
        bytes.drain(keep..keep + excess);
        Ok(keep)
    }

    /// Adds the frame's next records to `builder`. After an error, `builder` has the records before the corrupt one.
    pub fn read_records(&mut self, builder: &mut BatchBuilder) -> Result<ReadOutcome, FormatError> {
        while let Some((head, key_index, size)) = self.read_head(&mut builder.bytes, builder.parsed_end)? {
            let (start, offset) = (builder.parsed_end, self.offset_base.wrapping_add(head.offset));
            if offset <= self.previous_offset || offset > self.frame.last_offset {
                return Err("the offsets within a batch are out of order".into());
            }
            if offset >= builder.offsets.end {
                return Ok(ReadOutcome::EndOfFrame);
            }
            if !builder.batch.is_empty() && builder.size_bytes() + RECORD_INDEX_BYTES + size > builder.max_bytes {
                return Ok(ReadOutcome::Full);
            }
            (self.previous_offset, self.read_count) = (offset, self.read_count + 1);
            if offset < builder.offsets.start {
                builder.parsed_end = self.skip_record(&mut builder.bytes, start, size, builder.batch.is_empty())?;
                continue;
            }
            let position = RecordPosition { offset, source_offset: offset };
            let timestamp = self.frame.append_time.unwrap_or(head.timestamp);
            let mut memory_bytes = size;
            if size <= builder.max_record_bytes {
                self.fill_to(&mut builder.bytes, start + size)?;
                let fields = builder.bytes.get(..start + size).map(|bytes| Fields::new(bytes, key_index));
                let max_header_count = (builder.max_record_bytes - size) / HEADER_INDEX_BYTES;
                let header_count = fields
                    .and_then(|fields| self.push_record(&mut builder.batch, fields, timestamp, max_header_count))
                    .ok_or(MALFORMED)?;
                memory_bytes += header_count * HEADER_INDEX_BYTES;
            }
            if memory_bytes <= builder.max_record_bytes {
                builder.batch.positions.push(position);
                builder.parsed_end += size;
            } else {
                self.skip_record(&mut builder.bytes, start, size, false)?;
                builder.push_omitted(position, timestamp, memory_bytes);
            }
            builder.offsets.start = offset + 1;
        }
        match self.frame.record_count.is_none_or(|count| count == self.read_count) {
            true => Ok(ReadOutcome::EndOfFrame),
            false => Err("a batch does not contain the number of records that it states".into()),
        }
    }

    /// Adds the message whose key is next in `fields`, unless it has over `max_header_count` headers. Returns their
    /// count, or `None` if the record is malformed, in which case a part of it may have been added.
    #[inline]
    fn push_record(
        &self,
        batch: &mut Batch,
        mut fields: Fields,
        timestamp: i64,
        max_header_count: usize,
    ) -> Option<usize> {
        let ((key, value), header_count) = match self.frame.magic {
            2 => ((fields.read_varint_span()?, fields.read_varint_span()?), fields.read_varint()?),
            _ => (fields.read_legacy_body()?, 0),
        };
        let header_count = usize::try_from(header_count).ok().filter(|&count| count <= fields.remaining_bytes())?;
        if header_count > max_header_count {
            return Some(header_count);
        }
        batch.messages.push_spans(key, value, Some(timestamp));
        for _ in 0..header_count {
            let name = fields.read_varint_span().filter(|name| !name.is_none())?;
            batch.messages.push_header_spans(name, fields.read_varint_span()?);
        }
        (fields.remaining_bytes() == 0).then_some(header_count)
    }
}

#[cold]
fn describe_codec_error(error: std::io::Error) -> FormatError {
    format!("a batch cannot be decompressed: {error}").into()
}
