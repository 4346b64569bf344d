//! Snapshots of a pipeline's counters and of its process's CPU time and peak memory.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::observe::process::{read_cpu_seconds, read_memory_bytes};
use crate::observe::{PartitionState, Status};

pub const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MetricsSnapshot {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_memory: Option<u64>,
    pub records: u64,
    pub bytes: u64,
    /// Events acknowledged by the sinks, excluding dead letters.
    pub events: u64,
    pub partitions: usize,
    pub has_halted: bool,
    pub stages: BTreeMap<String, StageCounters>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct StageCounters {
    pub seconds: f64,
    pub filtered: u64,
    pub poison: u64,
}

impl MetricsSnapshot {
    pub fn from_status(status: Status, started: Instant) -> MetricsSnapshot {
        let sinks = status.stages.iter().filter(|(name, _)| name.starts_with("sink."));
        let stages = status.stages.iter().map(|(name, stage)| {
            (name.clone(), StageCounters { seconds: stage.seconds, filtered: stage.filtered, poison: stage.poison })
        });
        MetricsSnapshot {
            seconds: started.elapsed().as_secs_f64(),
            cpu_seconds: read_cpu_seconds(),
            // The peak that `getrusage` reports includes that of the parent process.
            peak_memory: read_memory_bytes("VmHWM"),
            records: status.records_in,
            bytes: status.bytes_in,
            events: sinks.map(|(_, sink)| sink.events_out).sum(),
            partitions: status.partitions.len(),
            has_halted: status.count_partitions(PartitionState::Halted) > 0,
            stages: stages.collect(),
        }
    }

    /// Returns the counter increases between the first and last of `snapshots`.
    pub fn compute_delta(snapshots: &[MetricsSnapshot]) -> MetricsSnapshot {
        let (Some(first), Some(last)) = (snapshots.first(), snapshots.last()) else {
            return MetricsSnapshot::default();
        };
        let stages = last.stages.iter().map(|(name, current)| {
            let initial = first.stages.get(name).copied().unwrap_or_default();
            let (filtered, poison) = (current.filtered - initial.filtered, current.poison - initial.poison);
            (name.clone(), StageCounters { seconds: current.seconds - initial.seconds, filtered, poison })
        });
        MetricsSnapshot {
            seconds: last.seconds - first.seconds,
            cpu_seconds: last.cpu_seconds - first.cpu_seconds,
            records: last.records - first.records,
            bytes: last.bytes - first.bytes,
            events: last.events - first.events,
            stages: stages.collect(),
            ..*last
        }
    }
}

/// Resets the peak to the current resident set size, so that it excludes module compilation.
pub fn reset_peak_memory() {
    let _ = std::fs::write("/proc/self/clear_refs", "5");
}
