//! Kafka's log format: record batches (magic 2), and the message sets (magic 0 and 1) that old logs still hold.
//!
//! The fetcher splits a response into [`Chunk`]s without decompressing it, and a worker decodes them.

mod chunk;
mod codec;
mod frame;
mod reader;
mod record;
mod split;
#[cfg(test)]
mod tests;

pub use chunk::{Chunk, ChunkOrigin};
pub use split::{AbortedTransaction, ChunkData, SplitOptions, SplitResult, split_records};

/// Why bytes are not a valid log.
type FormatError = std::borrow::Cow<'static, str>;
