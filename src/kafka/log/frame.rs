//! The outer unit of a log: a record batch, or a legacy message, which may wrap compressed messages.

use std::ops::Range;

use bytes::Buf;

use super::FormatError;
use super::codec::Codec;
use super::record::{self, LEGACY_PREFIX_BYTES};

const MAGIC_INDEX: usize = 16;
const BATCH_HEADER_BYTES: usize = 61;
/// Offsets above this are corrupt, so that adding a delta cannot overflow.
const MAX_OFFSET: i64 = i64::MAX / 2;

const LOG_APPEND_TIME: i16 = 1 << 3;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;

#[derive(Clone)]
pub struct Frame {
    pub size: usize,
    pub magic: u8,
    pub codec: Codec,
    /// For a legacy message, its own offset, which is that of the last message inside it.
    pub base_offset: i64,
    /// Compaction may have removed the record at this offset.
    pub last_offset: i64,
    pub leader_epoch: Option<i32>,
    pub base_timestamp: i64,
    /// The broker's timestamp, which replaces those of the records.
    pub append_time: Option<i64>,
    /// `None` for a legacy message.
    pub record_count: Option<usize>,
    /// The producer ID, if the batch is part of a transaction.
    pub transaction: Option<i64>,
    pub is_control: bool,
    /// The records, as indexes into the frame. They are compressed with `codec`.
    pub payload: Range<usize>,
}

impl Frame {
    /// Returns the frame that `bytes` starts with, or `None` if it is incomplete.
    pub fn find_bytes(bytes: &[u8]) -> Result<Option<&[u8]>, FormatError> {
        let Some(mut length) = bytes.get(8..LEGACY_PREFIX_BYTES) else { return Ok(None) };
        match length.get_i32() {
            length @ ..14 => Err(format!("a batch has an invalid length of {length} bytes").into()),
            length => Ok(bytes.get(..LEGACY_PREFIX_BYTES + length as usize)),
        }
    }

    /// `bytes` must come from [`Frame::find_bytes`].
    pub fn verify_crc(bytes: &[u8]) -> Result<(), FormatError> {
        let (mut stored, computed) = match (bytes[MAGIC_INDEX], bytes) {
            (0 | 1, _) => (&bytes[12..16], crc32fast::hash(&bytes[16..])),
            (2, _) => (&bytes[17..21], crc_fast::crc32_iscsi(&bytes[21..])),
            (magic, _) => return Err(format!("a batch has the unknown format version {magic}").into()),
        };
        if stored.get_u32() == computed { Ok(()) } else { Err("the batch does not match its CRC".into()) }
    }

    /// `bytes` must come from [`Frame::find_bytes`].
    pub fn parse(bytes: &[u8]) -> Result<Frame, FormatError> {
        if !(0..=MAX_OFFSET).contains(&(&bytes[..]).get_i64()) {
            return Err("a batch has an invalid offset".into());
        }
        if bytes[MAGIC_INDEX] == 2 { Frame::parse_batch(bytes) } else { Frame::parse_legacy(bytes) }
    }

    fn parse_batch(bytes: &[u8]) -> Result<Frame, FormatError> {
        let mut header = bytes.get(..BATCH_HEADER_BYTES).ok_or("a batch is shorter than its header")?;
        let (base_offset, _length, leader_epoch) = (header.get_i64(), header.get_i32(), header.get_i32());
        let (magic, _crc, attributes) = (header.get_u8(), header.get_u32(), header.get_i16());
        let (last_offset_delta, base_timestamp, max_timestamp) = (header.get_i32(), header.get_i64(), header.get_i64());
        let (producer_id, _producer_epoch, _sequence) = (header.get_i64(), header.get_i16(), header.get_i32());
        let record_count = header.get_i32();
        if last_offset_delta < 0 || record_count < 0 {
            return Err("a batch has a negative record count".into());
        }
        Ok(Frame {
            size: bytes.len(),
            magic,
            codec: Codec::from_attributes(attributes)?,
            base_offset,
            last_offset: base_offset + i64::from(last_offset_delta),
            leader_epoch: (leader_epoch >= 0).then_some(leader_epoch),
            base_timestamp,
            append_time: (attributes & LOG_APPEND_TIME != 0).then_some(max_timestamp),
            record_count: Some(record_count as usize),
            transaction: (attributes & TRANSACTIONAL != 0).then_some(producer_id),
            is_control: attributes & CONTROL != 0,
            payload: BATCH_HEADER_BYTES..bytes.len(),
        })
    }

    fn parse_legacy(bytes: &[u8]) -> Result<Frame, FormatError> {
        let mut fields = record::Fields::new(bytes, 0);
        let (head, attributes) = fields.read_legacy_head().ok_or(record::MALFORMED)?;
        let (_key, value) = fields.read_legacy_body().ok_or(record::MALFORMED)?;
        let codec = Codec::from_attributes(attributes)?;
        if codec != Codec::None && value.is_none() {
            return Err("a compressed message has no value".into());
        }
        Ok(Frame {
            size: bytes.len(),
            magic: bytes[MAGIC_INDEX],
            codec,
            base_offset: head.offset,
            last_offset: head.offset,
            leader_epoch: None,
            base_timestamp: -1,
            append_time: (attributes & LOG_APPEND_TIME != 0).then_some(head.timestamp),
            record_count: None,
            transaction: None,
            is_control: false,
            payload: if codec == Codec::None { 0..bytes.len() } else { value.range() },
        })
    }

    /// Whether this control batch, whose frame is `bytes`, ends an aborted transaction. Compaction may have emptied it.
    pub fn is_abort_marker(&self, bytes: &[u8]) -> bool {
        let mut fields = record::Fields::new(bytes, self.payload.start);
        let key = fields.read_varint().and_then(|_| fields.read_head()).and_then(|_| fields.read_varint_span());
        // The key is a version and a type, of two bytes each.
        key.and_then(|key| key.get_slice(bytes)?.get(2..4)) == Some(&[0, 0])
    }
}
