//! Fuzzes the parser of Kafka's log format: `cargo fuzz run -a -s none record_batches`.
//!
//! It includes the parser's source files, because an instrumented build of the whole crate takes ten times as long.
#![no_main]
#![allow(dead_code, unused_imports, reason = "the included files have other users")]

#[path = "../src/kafka/log/mod.rs"]
mod log;

#[path = "../src/json"]
mod json {
    mod span;
    pub use span::*;
}

#[path = "../src/record"]
mod record {
    mod batch;
    mod encoded;
    mod messages;
    mod partition;
    pub use {batch::*, encoded::*, messages::*, partition::*};
}

use std::io::Write;
use std::sync::Arc;

use log::{AbortedTransaction, Chunk, ChunkOrigin, SplitOptions, split_records};

/// Writes a valid CRC into each frame, so that mutations reach the code behind that check.
fn repair_checksums(mut frames: &mut [u8]) {
    while let Some(length) = frames.get(8..12).map(|bytes| u32::from_be_bytes(bytes.try_into().unwrap()) as usize)
        && length >= 14
        && let Some((frame, rest)) = frames.split_at_mut_checked(12 + length)
    {
        let (index, crc) = match frame[16] {
            2 => (17, crc_fast::crc32_iscsi(&frame[21..])),
            _ => (12, crc32fast::hash(&frame[16..])),
        };
        frame[index..index + 4].copy_from_slice(&crc.to_be_bytes());
        frames = rest;
    }
}

/// Compresses the payload of one frame, so that mutations also reach the records inside compressed batches.
fn compress_frame(frame: &[u8]) -> Option<Vec<u8>> {
    let (attributes_index, payload_start) = match frame.get(16)? {
        0 => (17, 26),
        1 => (17, 34),
        _ => (22, 61),
    };
    let (header, payload) = frame.split_at_checked(payload_start)?;
    let payload = match header[attributes_index] & 7 {
        1 => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
            encoder.write_all(payload).and_then(|()| encoder.finish()).ok()?
        }
        2 => snap::raw::Encoder::new().compress_vec(payload).ok()?,
        3 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(payload).ok().and_then(|()| encoder.finish().ok())?
        }
        4 => zstd::bulk::compress(payload, 1).ok()?,
        _ => payload.to_vec(),
    };
    let mut frame = [header, &payload].concat();
    let length = frame.len() as u32 - 12;
    frame[8..12].copy_from_slice(&length.to_be_bytes());
    if attributes_index == 17 {
        let null_key_and_value_length = [[0xff; 4], (payload.len() as u32).to_be_bytes()].concat();
        frame[payload_start - 8..payload_start].copy_from_slice(&null_key_and_value_length);
    }
    Some(frame)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [flags, start, max_bytes, max_record_bytes, frames @ ..] = input else { return };
    let mut frames = compress_frame(frames).filter(|_| flags & 1 != 0).unwrap_or_else(|| frames.to_vec());
    repair_checksums(&mut frames);
    let aborted = vec![AbortedTransaction { first_offset: (flags >> 1).into(), producer_id: 0 }];
    let split = split_records(&frames, SplitOptions { offsets: (*start).into()..i64::MAX, high_watermark: i64::MAX, aborted });
    let origin = Arc::new(ChunkOrigin {
        epoch: record::Epoch::allocate_next(),
        partition: record::Partition { topic: "t".into(), index: 0 },
        max_record_bytes: usize::from(*max_record_bytes).pow(2),
    });
    let mut next_offset = i64::from(*start);
    for data in split.chunks {
        let _ = Chunk::create_batch(origin.clone(), data, Box::new(())).decode_all(usize::from(*max_bytes).pow(2), |batch| {
            assert_eq!(batch.len(), batch.messages.len());
            for (index, position) in batch.positions.iter().enumerate() {
                assert!((next_offset..split.next_offset).contains(&position.offset));
                next_offset = position.offset + 1;
                let message = batch.messages.get(index);
                assert_eq!(message.key().is_none(), message.key_span().is_none());
                assert_eq!(message.value().is_none(), message.value_span().is_none());
                message.headers().for_each(drop);
            }
            Ok(())
        });
    }
});
