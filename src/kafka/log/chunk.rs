//! Fetched batches that a worker decodes, a part at a time if they are large.

use std::any::Any;
use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::FormatError;
use super::codec::{BLOCK_BYTES, Codec};
use super::frame::Frame;
use super::reader::{BatchBuilder, FrameReader, ReadOutcome};
use super::split::ChunkData;
use crate::record::{Batch, CorruptData, DecodeRecords, DecodedBatch, EncodedBatch, Epoch, Messages, Partition};

/// Bounds the memory of suspended readers, in bytes. A reader that does not fit starts its frame again when it resumes.
static SUSPENDED_BYTES: Semaphore = Semaphore::const_new(32 << 20);
/// A zstd window or a raw snappy block is charged up to this size.
const MAX_WINDOW_BYTES: usize = 8 << 20;

thread_local! {
    /// The compression ratio of the last chunk, which sizes the next buffer so that it rarely has to grow.
    static LAST_RATIO: Cell<f32> = const { Cell::new(4.0) };
}

/// What the chunks of one partition share.
pub struct ChunkOrigin {
    pub epoch: Epoch,
    pub partition: Partition,
    pub max_record_bytes: usize,
}

/// Accounts for a chunk's memory until it is dropped.
type Reservation = Box<dyn Any + Send + Sync>;

pub struct Chunk {
    origin: Arc<ChunkOrigin>,
    /// The frames, or why the fetcher has rejected them.
    bytes: Result<Bytes, FormatError>,
    record_count: usize,
    suspended: Mutex<Option<SuspendedReader>>,
    _reservation: Reservation,
}

/// A reader in the middle of a frame.
struct SuspendedReader {
    next_position: i64,
    /// The index of the frame in the chunk.
    frame_start: usize,
    reader: FrameReader,
    /// Decompressed and not yet parsed.
    unparsed: Vec<u8>,
    _permit: SemaphorePermit<'static>,
}

impl Chunk {
    pub fn create_batch(origin: Arc<ChunkOrigin>, data: ChunkData, _reservation: Reservation) -> EncodedBatch {
        let ChunkData { offsets, bytes, record_count } = data;
        Chunk { origin, bytes: Ok(bytes.into()), record_count, suspended: Mutex::default(), _reservation }
            .into_batch(offsets)
    }

    /// Returns a batch that fails to decode, so that the partition halts at `offset` after its earlier records.
    pub fn create_corrupt_batch(origin: Arc<ChunkOrigin>, offset: i64, error: FormatError) -> EncodedBatch {
        Chunk { origin, bytes: Err(error), record_count: 0, suspended: Mutex::default(), _reservation: Box::new(()) }
            .into_batch(offset..offset + 1)
    }

    fn into_batch(self, positions: Range<i64>) -> EncodedBatch {
        let size_bytes = self.bytes.as_ref().map_or(0, Bytes::len);
        EncodedBatch { epoch: self.origin.epoch, positions, size_bytes, data: Arc::new(self) }
    }

    fn create_builder(&self, offsets: Range<i64>, max_bytes: usize) -> BatchBuilder {
        let ChunkOrigin { epoch, partition, max_record_bytes, .. } = &*self.origin;
        let estimate = self.bytes.as_ref().map_or(0, Bytes::len) as f32 * LAST_RATIO.get() * 1.1;
        let count = self.record_count.min(max_bytes / 64);
        let mut batch = Batch::new(*epoch, partition.topic.clone(), partition.index);
        (batch.messages, batch.positions) = (Messages::with_capacity(count, 0), Vec::with_capacity(count));
        let bytes = Vec::with_capacity((estimate as usize).min(max_bytes + BLOCK_BYTES));
        BatchBuilder { batch, bytes, parsed_end: 0, offsets, max_bytes, max_record_bytes: *max_record_bytes }
    }

    /// Returns whether it has read all of `builder.offsets`.
    fn read_frames(&self, builder: &mut BatchBuilder) -> Result<bool, FormatError> {
        let bytes = self.bytes.as_ref().map_err(Clone::clone)?;
        let mut resumed = self.suspended.lock().take().filter(|reader| reader.next_position == builder.offsets.start);
        let mut frame_start = resumed.as_ref().map_or(0, |resumed| resumed.frame_start);
        let (mut input_bytes, mut output_bytes) = (0, 0);
        while let Some(frame_bytes) = Frame::find_bytes(&bytes[frame_start..])? {
            let frame = Frame::parse(frame_bytes)?;
            let frame_range = frame_start..frame_start + frame.size;
            frame_start = frame_range.end;
            if frame.last_offset < builder.offsets.start {
                continue;
            }
            // Stopping between two frames needs no suspended reader.
            if !builder.batch.is_empty() && builder.size_bytes() > builder.max_bytes / 2 + builder.max_bytes / 8 {
                return Ok(false);
            }
            let mut reader = match resumed.take() {
                Some(resumed) => {
                    builder.bytes.extend_from_slice(&resumed.unparsed);
                    resumed.reader
                }
                None => FrameReader::open(frame, &bytes.slice(frame_range.clone()))?,
            };
            if reader.read_records(builder)? == ReadOutcome::Full {
                self.suspend_reader(reader, frame_range.start, builder);
                return Ok(false);
            }
            (input_bytes, output_bytes) = (input_bytes + frame_range.len(), output_bytes + reader.stream_bytes);
            LAST_RATIO.set(output_bytes as f32 / input_bytes as f32);
            if reader.frame.last_offset + 1 >= builder.offsets.end {
                break;
            }
        }
        Ok(true)
    }

    fn suspend_reader(&self, reader: FrameReader, frame_start: usize, builder: &BatchBuilder) {
        let has_window = matches!(reader.frame.codec, Codec::Zstd | Codec::Snappy);
        let size = 2 * BLOCK_BYTES + if has_window { reader.stream_bytes.min(MAX_WINDOW_BYTES) } else { 0 };
        *self.suspended.lock() = SUSPENDED_BYTES.try_acquire_many(size as u32).ok().map(|_permit| SuspendedReader {
            next_position: builder.offsets.start,
            frame_start,
            reader,
            unparsed: builder.bytes[builder.parsed_end..].to_vec(),
            _permit,
        });
    }
}

impl DecodeRecords for Chunk {
    fn decode_records(&self, positions: Range<i64>, max_bytes: usize) -> Result<DecodedBatch, CorruptData> {
        let mut builder = self.create_builder(positions.clone(), max_bytes);
        let next_position = match self.read_frames(&mut builder) {
            Ok(true) => positions.end,
            Err(error) if builder.batch.is_empty() => {
                let partition = &self.origin.partition;
                return Err(CorruptData(format!("cannot read {partition} at offset {}: {error}", positions.start)));
            }
            // After an error, the next call starts at the corrupt record.
            Ok(false) | Err(_) => builder.offsets.start,
        };
        let BatchBuilder { mut batch, mut bytes, parsed_end, .. } = builder;
        batch.messages.truncate(batch.len());
        bytes.truncate(parsed_end);
        *batch.messages.buffer_mut() = bytes;
        batch.messages.shrink_buffers();
        Ok(DecodedBatch { batch: Arc::new(batch), next_position })
    }
}
