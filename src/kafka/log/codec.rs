//! Kafka's compression codecs, as streams, so that a batch need not fit in memory.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use bytes::{Buf, Bytes};

use super::FormatError;

/// Starts the framing of the Java client's snappy library. Two version numbers of four bytes follow it.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_BYTES: usize = 16;
/// The longest copy in snappy's format has 64 bytes and takes 3.
const MAX_SNAPPY_RATIO: usize = 22;
pub const BLOCK_BYTES: usize = 64 << 10;

pub type Stream = Box<dyn BufRead + Send>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    /// In the order of their codes.
    pub const ALL: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

    pub fn from_attributes(attributes: i16) -> Result<Codec, FormatError> {
        let code = (attributes & 7) as usize;
        Codec::ALL.get(code).copied().ok_or_else(|| format!("a batch has the unknown compression codec {code}").into())
    }

    pub fn open_stream(self, input: Bytes, magic: u8) -> io::Result<Stream> {
        // The buffer is zeroed, which would dominate the cost of a small batch.
        let capacity = (input.len() * 16).clamp(4096, BLOCK_BYTES);
        Ok(match self {
            Codec::None => Box::new(input.reader()),
            Codec::Gzip => {
                Box::new(BufReader::with_capacity(capacity, flate2::bufread::MultiGzDecoder::new(input.reader())))
            }
            Codec::Snappy => {
                Box::new(SnappyStream { is_framed: input.starts_with(XERIAL_MAGIC), input, block: Cursor::default() })
            }
            Codec::Lz4 => {
                let input = if magic == 0 { repair_lz4_header(&input) } else { input };
                Box::new(lz4_flex::frame::FrameDecoder::new(input.reader()))
            }
            Codec::Zstd => Box::new(BufReader::with_capacity(capacity, zstd::Decoder::with_buffer(input.reader())?)),
        })
    }
}

/// With magic 0, Kafka computes the checksum of an LZ4 frame's header over the wrong bytes (KIP-57).
fn repair_lz4_header(input: &[u8]) -> Bytes {
    let mut repaired = input.to_vec();
    let has_content_size = input.get(4).is_some_and(|flags| flags & 8 != 0);
    let checksum_index = if has_content_size { 14 } else { 6 };
    if let Some(checksum) = repaired.get_mut(checksum_index) {
        *checksum = (twox_hash::XxHash32::oneshot(0, &input[4..checksum_index]) >> 8) as u8;
    }
    repaired.into()
}

/// Reads one raw snappy block, as librdkafka writes, or blocks in the xerial framing, as the Java client writes.
struct SnappyStream {
    input: Bytes,
    is_framed: bool,
    block: Cursor<Vec<u8>>,
}

impl SnappyStream {
    fn decompress_block(&mut self) -> io::Result<()> {
        let check_length = |length: usize, limit: usize| match length <= limit {
            true => Ok(length),
            false => Err(io::Error::other("a snappy block has an invalid length")),
        };
        if self.is_framed && self.input.starts_with(XERIAL_MAGIC) {
            self.input.advance(check_length(XERIAL_HEADER_BYTES, self.input.len())?);
            return Ok(());
        }
        let length = if self.is_framed { self.input.try_get_u32()? as usize } else { self.input.len() };
        let compressed = self.input.split_to(check_length(length, self.input.len())?);
        let size = check_length(snap::raw::decompress_len(&compressed)?, length * MAX_SNAPPY_RATIO)?;
        self.block.set_position(0);
        self.block.get_mut().resize(size, 0);
        snap::raw::Decoder::new().decompress(&compressed, self.block.get_mut())?;
        Ok(())
    }
}

impl BufRead for SnappyStream {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.block.fill_buf()?.is_empty() && !self.input.is_empty() {
            self.decompress_block()?;
        }
        self.block.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.block.consume(amount);
    }
}

impl Read for SnappyStream {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.block.read(output)
    }
}
