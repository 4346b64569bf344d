//! One partition's state, shared by the workers, the event loop and the swap thread.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use anyhow::ensure;
use parking_lot::Mutex;

use crate::observe::StateStatus;
use crate::process::StateContext;
use crate::record::Output;
use crate::runtime::StateVersions;
use crate::state::{Checkpoint, StateError, TableRole};
use crate::task::Stall;

/// For one partition. A memtable has 32-bit offsets, and its flush delays the partition.
const MAX_MEMORY_BYTES: usize = 1 << 30;

pub type LiveStates = Mutex<Vec<Weak<StateHandle>>>;

/// The event loop uses only the fields that a job does not keep locked.
pub struct StateHandle {
    /// `None` during the restore, and once it is closed.
    pub(super) state: Mutex<Option<StateContext>>,
    pub(super) committed_version: AtomicU64,
    /// For a file: the line that its offsets file has.
    pub(super) stored_line: AtomicI64,
    pub(super) is_revoked: AtomicBool,
    /// By step.
    pub(super) statuses: Mutex<BTreeMap<Arc<str>, StateStatus>>,
    /// This partition's share of `state_cache`.
    memory_limit: Arc<AtomicUsize>,
}

impl StateHandle {
    pub(super) fn new(memory_limit: Arc<AtomicUsize>) -> StateHandle {
        let (state, committed_version, stored_line, is_revoked, statuses) = Default::default();
        StateHandle { state, committed_version, stored_line, is_revoked, statuses, memory_limit }
    }

    pub(super) fn get_memory_limit(&self) -> usize {
        self.memory_limit.load(Ordering::Relaxed).min(MAX_MEMORY_BYTES)
    }

    /// Fails if the partition has been revoked.
    pub(super) fn report_restore(&self, step: &Arc<str>, record_count: usize, remaining: i64) -> anyhow::Result<()> {
        let mut statuses = self.statuses.lock();
        let status = statuses.entry(step.clone()).or_default();
        (status.restored_records, status.restore_remaining) =
            (status.restored_records + record_count as u64, remaining.max(0) as u64);
        ensure!(!self.is_revoked.load(Ordering::Relaxed), "the partition has been revoked");
        Ok(())
    }

    /// Calls `process` on the version `versions.base`, and adds its changes to the changelogs in its output. `process` also
    /// returns the input's position after its records.
    pub fn run_job<T>(
        &self,
        versions: StateVersions,
        process: impl FnOnce(&mut StateContext) -> Result<(T, Output, i64), Stall>,
    ) -> Result<(T, Output), Stall> {
        let mut state = self.state.lock();
        let state = state.as_mut().ok_or(Stall::Cancelled)?;
        state.keyed.commit_version(self.committed_version.load(Ordering::Acquire));
        state.keyed.roll_back_to_version(versions.base);
        if state.keyed.needs_flush(self.get_memory_limit()) {
            state.keyed.flush_committed()?;
        }
        let (result, mut output, position) = process(state)?;
        state.keyed.create_version(versions.result, position, output.range.end - 1, &mut output.events);
        self.update_statuses(state);
        Ok((result, output))
    }

    pub(super) fn update_statuses(&self, state: &mut StateContext) {
        let mut statuses = self.statuses.lock();
        for index in 0..state.keyed.get_layouts().len() {
            let table = state.keyed.get_table(index);
            let status = statuses.entry(table.layout.step.clone()).or_default();
            (status.entries, status.bytes) = (table.metadata.entry_count, table.metadata.byte_count);
            status.late_records = table.metadata.late_count;
            let is_sender = matches!(table.layout.role, TableRole::Sender { .. });
            status.watermark = Some(table.metadata.clock.get_watermark()).filter(|&it| it > i64::MIN && !is_sender);
        }
    }

    /// For a file: makes `version` durable, which has the records before `line`.
    pub(super) fn persist_version(&self, version: u64, line: i64) -> Result<(), StateError> {
        let mut state = self.state.lock();
        let Some(keyed) = state.as_mut().map(|state| &mut state.keyed).filter(|keyed| keyed.checkpoint.is_some())
        else {
            return Ok(());
        };
        keyed.commit_version(version);
        keyed.checkpoint = Some(Checkpoint::File { line, stored_line: self.stored_line.load(Ordering::Acquire) });
        keyed.flush_committed()
    }

    /// Writes what is committed to the disk, so that the next restore has little to read. It waits for a job or a restore.
    pub(super) fn close(&self) {
        self.is_revoked.store(true, Ordering::Relaxed);
        let mut state = self.state.lock();
        let Some(StateContext { mut keyed, .. }) = state.take() else { return };
        keyed.commit_version(self.committed_version.load(Ordering::Acquire));
        if let Some(Checkpoint::File { stored_line, .. }) = &mut keyed.checkpoint {
            *stored_line = self.stored_line.load(Ordering::Acquire);
        }
        if let Some(Err(error)) = keyed.checkpoint.is_some().then(|| keyed.flush_committed()) {
            tracing::warn!("{error}");
        }
    }
}
