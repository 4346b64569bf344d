//! The outcome of processing a record.

/// A pipeline stage at which a record can complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    Decode,
    /// The 0-based index of the step.
    Step(u16),
    /// The mapping, the sinks' `where` and encoding.
    Output,
    /// The 0-based index of the sink.
    Sink(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RecordOutcome {
    Emitted,
    Filtered(Stage),
    Poison(Stage),
    /// Under at-most-once: an event was sent but not acknowledged, and is not sent again.
    Unconfirmed,
    /// Written to a repartition topic, whose reader determines the outcome.
    Repartitioned,
}

/// A record that fails because of its contents.
#[derive(Clone, Debug)]
pub struct Poison {
    /// The record's index in its batch.
    pub record: usize,
    /// The stage's label: `decode`, `step 2 (redact.wasm)`, `sink.large`.
    pub stage: String,
    pub reason: String,
    /// The digest of the module that failed, if one did.
    pub module: Option<String>,
    /// The module appears to fail for all records, so the partition must halt instead of dead-lettering them.
    pub must_halt: bool,
}

impl Poison {
    pub fn new(record: usize, stage: impl Into<String>, reason: impl Into<String>) -> Poison {
        Poison { record, stage: stage.into(), reason: reason.into(), module: None, must_halt: false }
    }

    /// Formats the stage, the record's coordinates and the reason on one line.
    pub fn describe_failure(&self, batch: &super::Batch) -> String {
        format!(
            "{} failed on {}: {}",
            self.stage,
            batch.describe_record(self.record),
            crate::observe::escape_control_chars(&self.reason)
        )
    }
}
