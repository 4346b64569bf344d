//! Decompression with a bound on the output.

use std::io::{self, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

#[derive(Clone, Copy)]
pub enum Codec {
    Gzip,
    Zlib,
}

#[derive(Debug, thiserror::Error)]
pub enum DecompressionError {
    #[error("the decompressed data exceeds {}", bytesize::ByteSize(*.0 as u64))]
    TooLarge(usize),
    #[error("decompression failed: {0}")]
    Invalid(#[from] io::Error),
}

/// Replaces the contents of `output`, which never grows past `max_bytes` plus one.
pub fn decompress(
    codec: Codec,
    input: &[u8],
    max_bytes: usize,
    output: &mut Vec<u8>,
) -> Result<(), DecompressionError> {
    let decoder: &mut dyn Read = match codec {
        Codec::Gzip => &mut MultiGzDecoder::new(input),
        Codec::Zlib => &mut ZlibDecoder::new(input),
    };
    output.clear();
    let size = decoder.take(max_bytes as u64 + 1).read_to_end(output)?;
    if size <= max_bytes { Ok(()) } else { Err(DecompressionError::TooLarge(max_bytes)) }
}
