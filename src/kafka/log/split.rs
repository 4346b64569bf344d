//! Splits one partition's part of a fetch response into chunks of the batches that a consumer must see.
//!
//! The CRC is verified here, because the next fetch offset and the batches to drop follow from the fields that it covers.

use std::collections::BTreeSet;
use std::ops::Range;

use super::FormatError;
use super::codec::Codec;
use super::frame::Frame;

/// A chunk is the unit of work for one worker. It ends once its records are estimated to take this many bytes.
const TARGET_CHUNK_BYTES: usize = 512 << 10;
const TYPICAL_COMPRESSION_RATIO: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct AbortedTransaction {
    pub first_offset: i64,
    pub producer_id: i64,
}

pub struct SplitOptions {
    /// From the fetch offset to the end of a drain, or to `i64::MAX`.
    pub offsets: Range<i64>,
    pub high_watermark: i64,
    /// Empty under `read_uncommitted`.
    pub aborted: Vec<AbortedTransaction>,
}

/// Whole frames with valid CRCs, which contain all records at `offsets`, and possibly others.
pub struct ChunkData {
    pub offsets: Range<i64>,
    pub bytes: Vec<u8>,
    /// A lower bound, because legacy messages do not state it.
    pub record_count: usize,
}

#[derive(Default)]
pub struct SplitResult {
    pub chunks: Vec<ChunkData>,
    /// Where the next fetch starts.
    pub next_offset: i64,
    /// Each leader epoch, with the offset from which it applies.
    pub leader_epochs: Vec<(i64, Option<i32>)>,
    /// Set if the batch at `next_offset` is corrupt.
    pub error: Option<FormatError>,
    /// The batch at `next_offset` skips past the high watermark. Either its offset is corrupt, or the broker read the
    /// watermark before the batch was appended, which the next fetch shows.
    pub is_beyond_watermark: bool,
}

/// Copies the batches, so that a slow partition does not keep a whole response in memory. A broker may end `records`
/// in the middle of a batch, which the next fetch returns again.
pub fn split_records(records: &[u8], mut options: SplitOptions) -> SplitResult {
    options.aborted.sort_unstable_by(|a, b| b.cmp(a));
    let mut splitter = Splitter {
        result: SplitResult { next_offset: options.offsets.start, ..SplitResult::default() },
        options,
        aborted_producers: BTreeSet::new(),
        frames: Vec::new(),
        estimated_bytes: 0,
        record_count: 0,
    };
    splitter.result.error = splitter.add_frames(records).err();
    splitter.finish_chunk();
    splitter.result
}

struct Splitter<'a> {
    /// `aborted` is in descending order, and has only the transactions that have not started yet.
    options: SplitOptions,
    result: SplitResult,
    aborted_producers: BTreeSet<i64>,
    /// The contents of the next chunk.
    frames: Vec<&'a [u8]>,
    estimated_bytes: usize,
    record_count: usize,
}

impl<'a> Splitter<'a> {
    fn add_frames(&mut self, mut records: &'a [u8]) -> Result<(), FormatError> {
        while self.result.next_offset < self.options.offsets.end
            && let Some(bytes) = Frame::find_bytes(records)?
        {
            Frame::verify_crc(bytes)?;
            let frame = Frame::parse(bytes)?;
            if frame.base_offset > self.result.next_offset && frame.last_offset >= self.options.high_watermark {
                self.result.is_beyond_watermark = true;
                break;
            }
            self.add_frame(&frame, bytes)?;
            records = &records[bytes.len()..];
        }
        Ok(())
    }

    fn add_frame(&mut self, frame: &Frame, bytes: &'a [u8]) -> Result<(), FormatError> {
        let next_offset = self.result.next_offset;
        // The CRC does not cover the offset. Only the first batch may start before the fetch offset.
        let is_first = next_offset == self.options.offsets.start;
        if frame.base_offset < next_offset && !is_first {
            return Err(format!("a batch has the invalid offset {}", frame.base_offset).into());
        }
        if frame.last_offset < next_offset {
            return Ok(());
        }
        if self.result.leader_epochs.last().is_none_or(|last| last.1 != frame.leader_epoch) {
            self.result.leader_epochs.push((next_offset, frame.leader_epoch));
        }
        self.result.next_offset = (frame.last_offset + 1).min(self.options.offsets.end);
        if self.is_visible(frame, bytes) {
            self.frames.push(bytes);
            self.record_count += frame.record_count.unwrap_or(1);
            self.estimated_bytes +=
                bytes.len() * if frame.codec == Codec::None { 1 } else { TYPICAL_COMPRESSION_RATIO };
            if self.estimated_bytes >= TARGET_CHUNK_BYTES {
                self.finish_chunk();
            }
        }
        Ok(())
    }

    fn is_visible(&mut self, frame: &Frame, bytes: &[u8]) -> bool {
        while let Some(started) = self.options.aborted.pop_if(|aborted| aborted.first_offset <= frame.last_offset) {
            self.aborted_producers.insert(started.producer_id);
        }
        let aborted_producer = frame.transaction.filter(|producer_id| self.aborted_producers.contains(producer_id));
        if let Some(producer_id) = aborted_producer.filter(|_| frame.is_control && frame.is_abort_marker(bytes)) {
            self.aborted_producers.remove(&producer_id);
        }
        aborted_producer.is_none() && !frame.is_control && frame.record_count != Some(0)
    }

    fn finish_chunk(&mut self) {
        if !self.frames.is_empty() {
            let start = self.result.chunks.last().map_or(self.options.offsets.start, |chunk| chunk.offsets.end);
            let (offsets, bytes) = (start..self.result.next_offset, self.frames.concat());
            self.result.chunks.push(ChunkData { offsets, bytes, record_count: self.record_count });
            self.frames.clear();
            (self.estimated_bytes, self.record_count) = (0, 0);
        }
    }
}
