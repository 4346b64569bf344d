//! The interfaces that every source and sink implements.

mod sink;
mod source;

pub use sink::{SendFailure, Sink, SinkError, SinkRequest};
pub use source::{Positions, Retention, Source, SourceEvent, TransactionOffsets};
