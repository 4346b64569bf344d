//! A source returns batches of records for the partitions that it is assigned, and stores their offsets.

use std::any::Any;
use std::ops::Range;

use crate::record::{Batch, Checkpoints, EncodedBatch, Epoch, Partition, Poison};

/// The next position to read, for each of some assignments.
pub type Positions = Vec<(Epoch, i64)>;

pub enum SourceEvent {
    /// `is_committed` is set if `position` need not be stored. A `position` of -1 is not known yet.
    Assigned {
        epoch: Epoch,
        partition: Partition,
        position: i64,
        is_committed: bool,
    },
    Records(Batch),
    /// Only from a rewindable source.
    EncodedRecords(EncodedBatch),
    /// The partition cannot be read for `cause` or, with `None`, can be read again.
    Availability {
        epoch: Epoch,
        cause: Option<String>,
    },
    /// The partition has no more records before `position`.
    Skipped {
        epoch: Epoch,
        position: i64,
    },
    /// The source has returned the partition's last record: at the end of a drain or a file, or after
    /// [`Source::stop_reading`] for a source that cannot rewind. It is sent again after [`Source::resume_at`] rewinds.
    EndOfPartition(Epoch),
    /// Must be answered with [`Source::release_revoked`]. If `is_lost`, the partitions may already have a new owner,
    /// and their offsets must not be committed.
    Revoked {
        epochs: Vec<Epoch>,
        is_lost: bool,
    },
    /// The result of [`Source::start_commit`].
    Committed(Result<(), String>),
    /// A stored offset was no longer in the log.
    OffsetOutOfRange,
}

/// What happens to records that a source has returned and the pipeline then discards.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retention {
    /// [`Source::resume_at`] returns them again.
    Rewindable,
    /// The next run reads them again.
    NextRun,
    /// Their senders get an error, and retry.
    Sender,
    /// They are lost.
    None,
}

/// What a transaction needs to commit a source's offsets.
pub struct TransactionOffsets {
    pub offsets: Checkpoints,
    /// The consumer's group metadata, whose type only the source and the sink know.
    pub group: Box<dyn Any + Send>,
}

/// Driven by the event loop, so no method waits for the network or the disk, and `poll_events` does not iterate over
/// all partitions.
pub trait Source: Send {
    /// Appends pending events, with about `max_bytes` of records at most. Returns whether more records are available.
    /// Encoded records do not count: their source limits how many of them exist.
    fn poll_events(&mut self, max_bytes: usize, events: &mut Vec<SourceEvent>) -> anyhow::Result<bool>;

    /// Starts to store `positions`. One commit runs at a time.
    fn start_commit(&mut self, positions: Positions);

    /// `records` of `batch` are completed. `skipped` are the poison records among them that have no dead letter.
    fn acknowledge_records(&mut self, _batch: &Batch, _records: Range<usize>, _skipped: &[Poison]) {}

    /// Reads nothing beyond what it has already received.
    fn stop_reading(&mut self);

    /// Whether no further assignment is expected for now.
    fn is_assignment_stable(&self) -> bool {
        true
    }

    /// The position after the partition's last record, if it is known.
    fn get_end_position(&self, epoch: Epoch) -> Option<i64>;

    /// A position that no record of the partition has reached, if the source has just confirmed that.
    fn get_recent_end(&self, _epoch: Epoch) -> Option<i64> {
        None
    }

    fn retention(&self) -> Retention;

    /// Whether it is a pipe or a server, which has no end until its peer closes it.
    fn is_unbounded(&self) -> bool {
        false
    }

    fn pause_partition(&mut self, _epoch: Epoch) {}

    /// Resumes a paused partition. A rewindable source continues at `position`.
    fn resume_at(&mut self, _epoch: Epoch, _position: i64) {}

    /// Unassigns the revoked partitions.
    fn release_revoked(&mut self) -> anyhow::Result<()> {
        Ok(())
    }

    /// `None` while the source is not a member of its group.
    fn get_transaction_offsets(&self, _positions: &Positions) -> Option<TransactionOffsets> {
        None
    }
}
