use std::io::Write;
use std::sync::Arc;

use bytes::BufMut;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use super::codec::Codec;
use super::*;
use crate::record::{EncodedBatch, Epoch, Partition};

type Field = Option<Vec<u8>>;

#[derive(Clone, Debug, Default, PartialEq)]
struct Record {
    offset: i64,
    timestamp: Option<i64>,
    key: Field,
    value: Field,
    headers: Vec<(Vec<u8>, Field)>,
}

#[derive(Clone, Copy, Debug)]
struct Format {
    magic: u8,
    codec: Codec,
    is_xerial: bool,
    append_time: Option<i64>,
    /// The producer ID, and whether it is a control batch.
    transaction: Option<(i64, bool)>,
}

const PLAIN: Format = Format { magic: 2, codec: Codec::None, is_xerial: false, append_time: None, transaction: None };

fn put_varint(out: &mut Vec<u8>, value: i64) {
    prost::encoding::encode_varint(((value << 1) ^ (value >> 63)) as u64, out);
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>, put_length: fn(&mut Vec<u8>, i64)) {
    put_length(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}

fn compress_bytes(format: Format, bytes: &[u8]) -> Vec<u8> {
    let compress_snappy = |bytes: &[u8]| snap::raw::Encoder::new().compress_vec(bytes).unwrap();
    match format.codec {
        Codec::None => bytes.to_vec(),
        Codec::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }
        Codec::Snappy if format.is_xerial => {
            let mut out = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
            bytes.chunks(100).for_each(|block| put_field(&mut out, Some(&compress_snappy(block)), put_i32));
            out
        }
        Codec::Snappy => compress_snappy(bytes),
        Codec::Lz4 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(bytes).unwrap();
            let mut out = encoder.finish().unwrap();
            let checksum_index = if out[4] & 8 == 0 { 6 } else { 14 };
            out[checksum_index] ^= u8::from(format.magic == 0);
            out
        }
        Codec::Zstd => zstd::encode_all(bytes, 1).unwrap(),
    }
}

fn put_i32(out: &mut Vec<u8>, value: i64) {
    out.put_i32(value as i32);
}

fn encode_legacy_message(magic: u8, attributes: u8, record: &Record) -> Vec<u8> {
    let mut body = vec![magic, attributes];
    body.extend(record.timestamp.unwrap_or(-1).to_be_bytes().iter().filter(|_| magic == 1));
    put_field(&mut body, record.key.as_deref(), put_i32);
    put_field(&mut body, record.value.as_deref(), put_i32);
    let mut out = record.offset.to_be_bytes().to_vec();
    put_field(&mut out, Some(&[&crc32fast::hash(&body).to_be_bytes()[..], &body].concat()), put_i32);
    out
}

/// `records` must not be empty.
fn encode_frames(format: Format, records: &[Record]) -> Vec<u8> {
    let (base_offset, last_offset) = (records[0].offset, records[records.len() - 1].offset);
    let mut attributes = format.codec as u8 | if format.append_time.is_some() { 8 } else { 0 };
    if format.magic < 2 {
        let is_relative = format.magic == 1 && format.codec != Codec::None;
        let encode_inner = |record: &Record| {
            let offset = record.offset - if is_relative { base_offset } else { 0 };
            encode_legacy_message(format.magic, 0, &Record { offset, ..record.clone() })
        };
        let inner: Vec<_> = records.iter().flat_map(encode_inner).collect();
        let value = Some(compress_bytes(format, &inner));
        let wrapper = Record { offset: last_offset, timestamp: format.append_time, value, ..Record::default() };
        return if format.codec == Codec::None {
            inner
        } else {
            encode_legacy_message(format.magic, attributes, &wrapper)
        };
    }
    let mut payload = Vec::new();
    for record in records {
        let mut body = vec![0];
        put_varint(&mut body, record.timestamp.unwrap_or(-1) - 1000);
        put_varint(&mut body, record.offset - base_offset);
        put_field(&mut body, record.key.as_deref(), put_varint);
        put_field(&mut body, record.value.as_deref(), put_varint);
        put_varint(&mut body, record.headers.len() as i64);
        for (name, value) in &record.headers {
            put_field(&mut body, Some(name), put_varint);
            put_field(&mut body, value.as_deref(), put_varint);
        }
        put_field(&mut payload, Some(&body), put_varint);
    }
    attributes |= format.transaction.map_or(0, |(_, is_control)| if is_control { 48 } else { 16 });
    let mut checked = vec![0, attributes];
    checked.put_i32((last_offset - base_offset) as i32);
    let producer_id = format.transaction.map_or(-1, |transaction| transaction.0);
    [1000, format.append_time.unwrap_or(0), producer_id].into_iter().for_each(|field| checked.put_i64(field));
    checked.put_bytes(0, 6);
    checked.put_i32(records.len() as i32);
    checked.extend(compress_bytes(format, &payload));
    let mut out = base_offset.to_be_bytes().to_vec();
    let frame = [&[0, 0, 0, 7, 2][..], &crc_fast::crc32_iscsi(&checked).to_be_bytes(), &checked].concat();
    put_field(&mut out, Some(&frame), put_i32);
    out
}

fn split_log(log: &[u8], offsets: std::ops::Range<i64>, aborted: &[(i64, i64)]) -> SplitResult {
    let aborted = aborted.iter().map(|&(producer_id, first_offset)| AbortedTransaction { first_offset, producer_id });
    split_records(log, SplitOptions { offsets, high_watermark: 1 << 40, aborted: aborted.collect() })
}

fn create_batches(chunks: Vec<ChunkData>, max_record_bytes: usize) -> Vec<EncodedBatch> {
    let partition = Partition { topic: "t".into(), index: 0 };
    let origin = ChunkOrigin { epoch: Epoch::allocate_next(), partition, max_record_bytes };
    let origin = Arc::new(origin);
    chunks.into_iter().map(|data| Chunk::create_batch(origin.clone(), data, Box::new(()))).collect()
}

/// Also asserts that no batch of several records exceeds `max_bytes` by more than the index of one record's headers.
fn decode_records(batches: &[EncodedBatch], max_bytes: usize) -> anyhow::Result<Vec<Record>> {
    let mut records = Vec::new();
    for encoded in batches {
        encoded.clone().decode_all(max_bytes, |batch| {
            assert!(batch.len() == 1 || batch.size_bytes() <= max_bytes + 64);
            records.extend(batch.positions.iter().enumerate().map(|(index, position)| {
                let (message, copy) = (batch.messages.get(index), |field: Option<&[u8]>| field.map(<[u8]>::to_vec));
                Record {
                    offset: position.offset,
                    timestamp: message.timestamp(),
                    key: copy(message.key()),
                    value: copy(message.value()),
                    headers: message.headers().map(|(name, value)| (name.to_vec(), copy(value))).collect(),
                }
            }));
            Ok(())
        })?;
    }
    Ok(records)
}

/// A log in mixed formats with gaps in its offsets, and the records that it holds.
fn generate_log() -> impl Strategy<Value = (Vec<u8>, Vec<Record>)> {
    let field = || {
        option::of(prop_oneof![20 => vec(any::<u8>(), 0..20), 1 => (0..150_000usize).prop_map(|size| vec![7; size])])
    };
    let record = (1..4i64, option::of(0..5000i64), field(), field(), vec((vec(any::<u8>(), 0..4), field()), 0..3));
    let frame = (0..5u8, 0..5usize, any::<bool>(), option::weighted(0.2, 0..5000i64), vec(record, 1..8));
    vec(frame, 1..6).prop_map(|frames| {
        let (mut log, mut expected, mut offset) = (Vec::new(), Vec::new(), 0);
        for (magic, codec, is_xerial, append_time, fields) in frames {
            let (magic, codec) = (magic.min(2), Codec::ALL[codec]);
            let append_time = append_time.filter(|_| magic == 2 || magic == 1 && codec != Codec::None);
            let records = fields.into_iter().map(|(gap, timestamp, key, value, headers)| {
                offset += gap;
                let headers = if magic == 2 { headers } else { Vec::new() };
                Record { offset, timestamp: timestamp.filter(|_| magic > 0), key, value, headers }
            });
            let records: Vec<_> = records.collect();
            log.extend(encode_frames(Format { magic, codec, is_xerial, append_time, transaction: None }, &records));
            expected.extend(records.into_iter().map(|it| Record { timestamp: append_time.or(it.timestamp), ..it }));
        }
        (log, expected)
    })
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn any_offset_range_decodes_to_its_records_under_any_budget(
        (log, mut expected) in generate_log(),
        (start, length) in (0..30i64, 1..100i64),
        max_bytes in prop_oneof![1..1000usize, 1000..1_000_000usize],
    ) {
        let split = split_log(&log, start..start + length, &[]);
        prop_assert_eq!(split.error, None);
        expected.retain(|record| (start..start + length).contains(&record.offset));
        let batches = create_batches(split.chunks, usize::MAX);
        // The second pass finds a reader that is suspended at another position, or none.
        for _ in 0..2 {
            prop_assert_eq!(&decode_records(&batches, max_bytes).unwrap(), &expected);
            batches.iter().for_each(|batch| _ = batch.data.decode_records(batch.positions.start + 1..batch.positions.end + 1, 1));
        }
    }

    #[test]
    fn partial_last_batch_is_left_for_the_next_fetch((log, expected) in generate_log(), cut in any::<prop::sample::Index>()) {
        let first = split_log(&log[..cut.index(log.len())], 0..i64::MAX, &[]);
        let second = split_log(&log, first.next_offset..i64::MAX, &[]);
        prop_assert_eq!((&first.error, &second.error), (&None, &None));
        let batches = create_batches(first.chunks.into_iter().chain(second.chunks).collect(), usize::MAX);
        prop_assert_eq!(decode_records(&batches, 1 << 20).unwrap(), expected);
    }

    #[test]
    fn record_over_the_limit_is_replaced_and_its_neighbours_are_kept((log, expected) in generate_log()) {
        let batches = create_batches(split_log(&log, 0..i64::MAX, &[]).chunks, 10_000);
        let records = decode_records(&batches, 100_000).unwrap();
        prop_assert_eq!(records.len(), expected.len());
        for (record, original) in records.into_iter().zip(expected) {
            let headers = original.headers.iter().map(|header| &header.1);
            let size: usize = [&original.key, &original.value].into_iter().chain(headers).flatten().map(Vec::len).sum();
            if record != original || size > 10_000 {
                prop_assert!(size > 9_900);
                prop_assert_eq!(&record.headers[0].0, b"wasmweir.omitted.bytes");
                let expected = Record { key: None, value: Some(Vec::new()), headers: record.headers.clone(), ..original };
                prop_assert_eq!(record, expected);
            }
        }
    }

    #[test]
    fn flipped_bit_never_changes_the_contents_of_a_record(
        (mut log, expected) in generate_log(),
        (index, bit) in (any::<prop::sample::Index>(), 0..8u8),
    ) {
        let index = index.index(log.len());
        log[index] ^= 1 << bit;
        let batches = create_batches(split_log(&log, 0..i64::MAX, &[]).chunks, usize::MAX);
        for record in decode_records(&batches, 1 << 20).unwrap_or_default() {
            // No CRC covers the offset of a frame.
            let is_original = |original: &Record| *original == Record { offset: original.offset, ..record.clone() };
            prop_assert!(expected.iter().any(is_original));
        }
    }

    /// Each operation is a producer, and whether it writes (`None`), commits or aborts.
    #[test]
    fn read_committed_returns_only_committed_records(
        operations in vec((0..3i64, option::weighted(0.4, any::<bool>())), 1..40),
        start in 0..20i64,
    ) {
        let (mut log, mut aborted, mut expected, mut open) = (Vec::new(), Vec::new(), Vec::new(), [const { Vec::new() }; 3]);
        let operations = operations.into_iter().chain((0..3).map(|producer| (producer, Some(true))));
        for (offset, (producer, is_commit)) in (0..).zip(operations) {
            let record = Record { offset, key: is_commit.map(|it| vec![0, 0, 0, it.into()]), ..Record::default() };
            if offset >= start {
                log.extend(encode_frames(Format { transaction: Some((producer, is_commit.is_some())), ..PLAIN }, &[record]));
            }
            let offsets = &mut open[producer as usize];
            match is_commit {
                None => offsets.push(offset),
                Some(true) => expected.append(offsets),
                Some(false) => aborted.extend(offsets.drain(..).next().filter(|_| offset >= start).map(|first| (producer, first))),
            }
        }
        expected.retain(|&offset| offset >= start);
        expected.sort_unstable();
        let batches = create_batches(split_log(&log, start..i64::MAX, &aborted).chunks, usize::MAX);
        let offsets: Vec<_> = decode_records(&batches, 1 << 20).unwrap().iter().map(|record| record.offset).collect();
        prop_assert_eq!(offsets, expected);
    }
}

#[test]
fn corrupt_batch_ends_the_split_after_the_valid_ones() {
    let [first, mut second] = [0, 1].map(|offset| encode_frames(PLAIN, &[Record { offset, ..Record::default() }]));
    *second.last_mut().unwrap() ^= 1;
    let split = split_log(&[first, second].concat(), 0..i64::MAX, &[]);
    assert_eq!((split.chunks.len(), split.next_offset, split.leader_epochs), (1, 1, vec![(0, Some(7))]));
    assert_eq!(split.error.unwrap(), "the batch does not match its CRC");
}

#[test]
fn batch_beyond_the_high_watermark_is_not_read() {
    let split = split_log(&encode_frames(PLAIN, &[Record { offset: 1 << 50, ..Record::default() }]), 5..i64::MAX, &[]);
    assert_eq!((split.chunks.len(), split.next_offset, split.is_beyond_watermark), (0, 5, true));
}

#[test]
fn header_index_counts_towards_the_record_limit() {
    let record = Record { headers: vec![(Vec::new(), None); 1000], ..Record::default() };
    let batches = create_batches(split_log(&encode_frames(PLAIN, &[record]), 0..1, &[]).chunks, 10_000);
    assert_eq!(decode_records(&batches, 1).unwrap()[0].headers[0].0, b"wasmweir.omitted.bytes");
}
