//! What goes into the runtime and what comes out. Commands are plain data: the driver adds callbacks and flags.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use crate::connector::{Positions, SendFailure, SourceEvent};
use crate::observe::PartitionState;
use crate::record::{Batch, DecodedBatch, EncodedBatch, Epoch, Events, Output, Partition, Poison, RecordOutcome, Tick};
use crate::task::Stall;

/// The injected clock.
#[derive(Clone, Copy)]
pub struct Now {
    pub monotonic: Instant,
    /// Only for the timestamps of dead letters.
    pub wall: jiff::Timestamp,
}

/// Identifies a job or a sink request in its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CorrelationId {
    pub epoch: Epoch,
    pub(super) id: u64,
}

pub enum Input {
    /// The events of one poll, and the latest plan. They are applied together, since a seek between the poll and one of its
    /// events would leave a gap.
    Polled {
        events: Vec<SourceEvent>,
        plan_version: u64,
    },
    /// The answer to [`Runtime::is_waiting_for_assignment`](super::Runtime::is_waiting_for_assignment).
    AssignmentStable,
    /// The answer to [`Command::Restore`].
    Restored(Epoch),
    Processed(CorrelationId, Result<JobOutput, Stall>),
    /// A request is still in flight, and its events before `acknowledged_end` are acknowledged.
    Progressed {
        id: CorrelationId,
        sink: usize,
        acknowledged_end: usize,
    },
    Acknowledged {
        id: CorrelationId,
        sink: usize,
        result: Result<(), SendFailure>,
    },
    /// After an error, the transaction must be aborted.
    TransactionFinished(Result<(), String>),
    AbortFinished,
    /// `is_failure` is set if the source has failed, and not if the user requested the stop.
    Stop {
        is_failure: bool,
    },
    TimerFired,
}

#[derive(Debug)]
pub enum Command {
    /// Each poll may return this many bytes of records, until the next such command.
    Fetch {
        max_bytes: usize,
    },
    Pause(Epoch),
    /// Resumes a paused partition at this position.
    Seek(Epoch, i64),
    StopReading,
    Unassign(Vec<Epoch>),
    /// Loads the state of a new assignment, which starts at `position`.
    Restore {
        epoch: Epoch,
        partition: Partition,
        position: i64,
    },
    Process(Job),
    /// The job still returns a result.
    CancelJob(CorrelationId),
    Send(SendCommand),
    /// Cancels the partition's requests to `sink`. Each still returns a result.
    CancelSends {
        epoch: Epoch,
        sink: usize,
    },
    /// Cancelled requests belong to a partition with a new owner, so their queued events must be discarded.
    PurgeSinks,
    Commit(Positions),
    BeginTransaction,
    /// With the version of each partition's state that the transaction makes durable.
    CommitTransaction(Positions, Vec<(Epoch, u64)>),
    AbortTransaction,
    Complete(CompletedRecords),
    /// Replaces the previous timer.
    SetTimer(Option<Instant>),
    Report(Report),
    Exit(Exit),
}

#[derive(Debug)]
pub struct Job {
    pub id: CorrelationId,
    pub input: JobInput,
    pub plan_version: u64,
    /// Each module call must take one record.
    pub is_isolated: bool,
    /// Set in a stateful pipeline, whose partitions run one job at a time.
    pub versions: Option<StateVersions>,
}

/// A job first rolls its partition's state back to `base`, which undoes the jobs whose output has been discarded.
#[derive(Clone, Copy, Debug)]
pub struct StateVersions {
    pub base: u64,
    /// The version after the job. It is greater than that of every earlier job.
    pub result: u64,
}

#[derive(Debug)]
pub enum JobInput {
    Records {
        batch: Arc<Batch>,
        range: Range<usize>,
    },
    /// The job decodes about `max_bytes` of records at most.
    Encoded {
        batch: EncodedBatch,
        max_bytes: usize,
    },
    Tick(Tick),
}

#[derive(Debug)]
pub struct JobOutput {
    /// For encoded input and for a tick: the records that `output` covers.
    pub decoded: Option<DecodedBatch>,
    pub output: Output,
}

impl JobInput {
    /// Decodes the records if necessary. `process_records` is given at least one, and may process only a prefix.
    /// `process_tick` returns at least one record, with its output.
    pub fn run_job<W>(
        &self,
        worker: W,
        process_records: impl FnOnce(W, &Batch, Range<usize>) -> Result<Output, Stall>,
        process_tick: impl FnOnce(W, Tick) -> Result<(Batch, Output), Stall>,
    ) -> Result<JobOutput, Stall> {
        match self {
            JobInput::Tick(tick) => {
                let (batch, output) = process_tick(worker, *tick)?;
                let decoded = DecodedBatch { batch: Arc::new(batch), next_position: tick.position };
                Ok(JobOutput { decoded: Some(decoded), output })
            }
            JobInput::Records { batch, range } => {
                Ok(JobOutput { decoded: None, output: process_records(worker, batch, range.clone())? })
            }
            JobInput::Encoded { batch, max_bytes } => {
                let mut decoded = batch.data.decode_records(batch.positions.clone(), *max_bytes)?;
                let output = match decoded.batch.len() {
                    0 => Output::default(),
                    count => process_records(worker, &decoded.batch, 0..count)?,
                };
                // The rest stays encoded, so that waiting records take little memory.
                decoded.truncate(output.range.end);
                Ok(JobOutput { decoded: Some(decoded), output })
            }
        }
    }
}

#[derive(Debug)]
pub struct SendCommand {
    pub id: CorrelationId,
    pub sink: usize,
    /// A failure or a cancellation applies to all requests of one partition, sink and generation.
    pub generation: u64,
    pub events: Arc<Events>,
    pub range: Range<usize>,
    pub is_isolated: bool,
}

/// Consecutive records that need no further work. With transactions they are also committed.
#[derive(Debug)]
pub struct CompletedRecords {
    pub batch: Arc<Batch>,
    pub range: Range<usize>,
    pub outcomes: Vec<RecordOutcome>,
    pub poisons: Vec<Poison>,
    pub deliveries: Vec<Delivery>,
}

/// What one sink has acknowledged of some completed records.
#[derive(Debug)]
pub struct Delivery {
    pub sink: usize,
    pub event_count: usize,
    pub byte_count: usize,
}

/// Something to log or count.
#[derive(Debug)]
pub enum Report {
    StateChanged {
        partition: Partition,
        previous: PartitionState,
        state: PartitionState,
        cause: Option<String>,
        /// It has halted at corrupt data, which no module or dead letter can handle.
        is_corrupt: bool,
    },
    /// `is_repeated` is set if the previous commit failed too.
    CommitFailed {
        reason: String,
        is_repeated: bool,
    },
    RebalanceStarted,
    OffsetOutOfRange,
    /// A handover ended before the slowest sink had caught up, so the other sinks will receive events again.
    HandoverIncomplete(Partition),
}

#[derive(Debug, PartialEq)]
pub enum Exit {
    EndOfInput,
    Stopped,
    /// `shutdown_timeout` has passed. `cause` is why a partition is stalled or a commit fails.
    TimedOut {
        cause: Option<String>,
    },
    SinkClosed(String),
}
