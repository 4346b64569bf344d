//! Calls a module, restarts its instance after a failure, and isolates the record that caused the failure.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{CallError, Instance, Module};
use crate::task::JobControl;

/// The module is considered broken after this many consecutive single-record calls time out.
const MAX_CONSECUTIVE_TIMEOUTS: u32 = 3;

pub struct Runner {
    module: Arc<Module>,
    instance: Option<Instance>,
    /// The maximum record count of a call. It halves when a call fails, since the call may have exceeded the module's
    /// `memory` or `timeout` by its size, and grows again after successful calls.
    batch_size: usize,
    consecutive_timeouts: u32,
}

/// A record that failed in a single-record call on a new instance.
pub struct FailedRecord {
    pub index: usize,
    pub reason: String,
    pub module_is_broken: bool,
}

pub enum RunError {
    Start(CallError),
    /// A call timed out, and the scheduler decides when its records are retried.
    Timeout(CallError),
    Cancelled,
}

impl Runner {
    pub fn new(module: Arc<Module>) -> Runner {
        Runner { module, instance: None, batch_size: usize::MAX / 2, consecutive_timeouts: 0 }
    }

    /// Returns the instance, and starts one if there is none.
    pub fn get_or_start_instance(&mut self) -> Result<&mut Instance, CallError> {
        match &mut self.instance {
            Some(instance) => Ok(instance),
            empty => Ok(empty.insert(Instance::new(&self.module)?.0)),
        }
    }

    /// Passes consecutive ranges of `0..record_count` to `call`. A failed call must have no side effects.
    /// Stops early if the module is broken. Without `control`, the only error is `RunError::Start`.
    pub fn run_calls(
        &mut self,
        record_count: usize,
        control: Option<&JobControl>,
        mut call: impl FnMut(&mut Instance, Range<usize>) -> Result<(), CallError>,
    ) -> Result<Vec<FailedRecord>, RunError> {
        let mut failed_records = Vec::new();
        // Bisection would cost one timeout per level, so the records of a failed call are retried one per call.
        let is_isolated = control.is_some_and(|control| control.is_isolated);
        let (mut next_index, mut isolation_end) = (0, if is_isolated { record_count } else { 0 });
        while next_index < record_count {
            let is_isolating = next_index < isolation_end;
            let range =
                next_index..if is_isolating { next_index + 1 } else { record_count.min(next_index + self.batch_size) };
            let is_new_instance = self.instance.is_none();
            let instance = self.get_or_start_instance().map_err(RunError::Start)?;
            instance.set_cancellation(control.map(|control| control.cancelled.clone()));
            match call(instance, range.clone()) {
                Err(_) if control.is_some_and(|control| control.cancelled.load(Ordering::Relaxed)) => {
                    self.instance = None;
                    return Err(RunError::Cancelled);
                }
                Ok(()) => {
                    self.instance.take_if(|instance| instance.should_recycle());
                    if !is_isolating && range.len() == self.batch_size {
                        self.batch_size += self.batch_size / 16 + 1;
                    }
                    (next_index, self.consecutive_timeouts) = (range.end, 0);
                }
                Err(error) if is_isolating && is_new_instance => {
                    self.instance = None;
                    self.consecutive_timeouts = if error.timed_out { self.consecutive_timeouts + 1 } else { 0 };
                    let module_is_broken = self.consecutive_timeouts >= MAX_CONSECUTIVE_TIMEOUTS;
                    failed_records.push(FailedRecord { index: next_index, reason: error.reason, module_is_broken });
                    next_index = if module_is_broken { record_count } else { next_index + 1 };
                }
                Err(error) => {
                    self.instance = None;
                    if !is_isolating {
                        (isolation_end, self.batch_size) = (range.end, range.len().div_ceil(2));
                    }
                    if error.timed_out && control.is_some() && !is_isolated {
                        return Err(RunError::Timeout(error));
                    }
                }
            }
        }
        Ok(failed_records)
    }
}
