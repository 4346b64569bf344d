//! Hot-swaps modules while the pipeline runs.
//!
//! A dedicated thread polls the module files, and compiles a changed module. The new plan passes a trial on recent
//! records and an optional shadow period, and is then published for subsequent batches. It is on probation at first, and
//! a rollback publishes its predecessor again under a higher version number.

mod history;
mod probation;
mod rejections;
mod settings;
mod shadow;
mod trial;
mod watcher;

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
pub use probation::Probation;
pub use rejections::RejectedModules;
pub use settings::RolloutSettings;
pub use watcher::{read_fingerprints, watch_modules};

use super::Spec;
use super::state::LiveStates;
use super::workers::{PlanVersion, ProcessorPool};
use crate::observe::{ModuleEvent, Monitor};
use crate::process::Plan;
use crate::record::Batch;
use crate::record::resume::EntryKind;
use crate::task::Stall;

/// Limits of the sample of recent input on which a new module is tested.
const MAX_SAMPLE_BYTES: usize = 1 << 20;
const MAX_SAMPLE_BATCHES: usize = 256;

/// The latest plan and a sample of recent input, shared between the pipeline and the watcher thread.
pub struct PlanStore {
    latest: Mutex<Arc<PlanVersion>>,
    samples: Mutex<Samples>,
    pub live_states: LiveStates,
}

/// The most recent batches.
#[derive(Default)]
struct Samples {
    batches: VecDeque<Arc<Batch>>,
    total_bytes: usize,
    /// The sequence number of the next batch.
    next_sequence: usize,
}

impl PlanStore {
    pub fn new(spec: &Spec, plan: Arc<Plan>, monitor: &Monitor) -> Result<PlanStore, Stall> {
        let mut version = PlanVersion::new(0, Arc::new(ProcessorPool::new(plan, spec.workers)?), None);
        history::report_modules(&version.plan, None, ModuleEvent::Loaded, monitor);
        // Dead letters are expected to fail again.
        if !spec.plan_config.is_replay {
            version.rejected_modules = RejectedModules::find(&spec.file, &version.plan);
        }
        Ok(PlanStore {
            latest: Mutex::new(Arc::new(version)),
            samples: Mutex::default(),
            live_states: Mutex::default(),
        })
    }

    pub fn get_latest(&self) -> Arc<PlanVersion> {
        self.latest.lock().clone()
    }

    /// A batch that is retried is sampled once.
    pub fn add_sample(&self, batch: &Arc<Batch>) {
        let Samples { batches, total_bytes, next_sequence } = &mut *self.samples.lock();
        let has_no_events =
            batch.entry.as_ref().is_some_and(|entry| matches!(entry.kind, EntryKind::Tick | EntryKind::Marker { .. }));
        if has_no_events || batches.iter().any(|sample| Arc::ptr_eq(sample, batch)) {
            return;
        }
        *total_bytes += batch.size_bytes();
        while *total_bytes > MAX_SAMPLE_BYTES || batches.len() >= MAX_SAMPLE_BATCHES {
            let Some(oldest) = batches.pop_front() else { break };
            *total_bytes -= oldest.size_bytes();
        }
        batches.push_back(batch.clone());
        *next_sequence += 1;
    }

    /// Returns the samples from the sequence number `first_sequence` on, oldest first, and the next sequence number.
    fn list_samples(&self, first_sequence: usize) -> (Vec<Arc<Batch>>, usize) {
        let samples = self.samples.lock();
        let skip_count = samples.batches.len().saturating_sub(samples.next_sequence - first_sequence);
        (samples.batches.iter().skip(skip_count).cloned().collect(), samples.next_sequence)
    }
}
