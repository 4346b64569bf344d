//! A snapshot of a pipeline's state, used by `/status`, the metrics and the status line.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

use super::Histogram;
use crate::record::Partition;

/// Upper bounds in seconds. The last is the default `ack_timeout`.
const SINK_LATENCY_BUCKETS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
/// For each stage.
const MAX_HISTORY_ENTRIES: usize = 20;

/// Shares the status between the pipeline and its observers.
pub type Monitor = Arc<Mutex<Status>>;

/// Records are counted on completion, so `records_in` always equals `emitted + filtered + poison + unconfirmed`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    pub name: String,
    /// The modules and tables are loaded, and the source is open.
    pub ready: bool,
    pub records_in: u64,
    pub emitted: u64,
    pub filtered: u64,
    pub poison: u64,
    /// Under at-most-once: records with an event that was sent but not acknowledged.
    pub unconfirmed: u64,
    /// In a replay: dead letters that a keyed sink did not get, because a later record has written their key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub superseded: Option<u64>,
    /// Closed windows and fired timers, which are not counted as records unless they are poison.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timer_results: Option<u64>,
    pub bytes_in: u64,
    /// How much of `[runtime] buffer` is in use.
    pub buffered_bytes: u64,
    pub stalls: u64,
    pub rebalances: u64,
    pub offsets_out_of_range: u64,
    pub failed_commits: u64,
    pub swaps: u64,
    pub refused_swaps: u64,
    pub rolled_back_swaps: u64,
    /// The last swap can still be rolled back automatically.
    pub probation: bool,
    /// The current or last shadow period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shadow: Option<ShadowStatus>,
    pub stages: BTreeMap<String, StageStatus>,
    pub modules: Vec<ModuleStatus>,
    /// By stage, oldest first.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub module_history: BTreeMap<String, Vec<HistoryEntry>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tables: BTreeMap<String, TableStatus>,
    /// By step name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub state: BTreeMap<String, StateStatus>,
    pub partitions: Vec<PartitionStatus>,
    /// For each partition whose log end is known.
    #[serde(skip)]
    pub lag_seconds: Vec<(Partition, f64)>,
    /// By stage. A clone shares its buckets with the original.
    #[serde(skip)]
    pub sink_latencies: BTreeMap<String, Histogram>,
}

/// A stateful step, over the partitions of this process.
#[derive(Clone, Debug, Default, Serialize)]
pub struct StateStatus {
    pub entries: u64,
    /// The size of the entries' keys and values.
    pub bytes: u64,
    /// The lowest of the partitions, in milliseconds since the Unix epoch.
    pub watermark: Option<i64>,
    pub late_records: u64,
    /// Changelog records that have been applied, and offsets that are still to be read.
    pub restored_records: u64,
    pub restore_remaining: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct StageStatus {
    pub filtered: u64,
    pub poison: u64,
    /// Time that workers spent in this stage.
    pub seconds: f64,
    /// Events that the sink has acknowledged.
    pub events_out: u64,
    pub bytes_out: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct TableStatus {
    pub rows: u64,
    /// Failed reloads and reads, and records that could not become a row.
    pub errors: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct ModuleStatus {
    pub stage: String,
    pub file: String,
    pub digest: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct HistoryEntry {
    pub digest: String,
    pub event: ModuleEvent,
    /// RFC 3339.
    pub time: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ModuleEvent {
    /// The process has started with it.
    Loaded,
    Swapped,
    /// It has failed its trial or its shadow period.
    Refused,
    RolledBack,
    /// It runs again after the rollback of its successor.
    Restored,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ShadowStatus {
    pub running: bool,
    /// The records that both versions have processed, and those of them with different results.
    pub records: u64,
    pub changed: u64,
    /// The record count for each kind of difference, such as `emitted → filtered` or `sink.out value`.
    pub differences: BTreeMap<String, u64>,
    /// The coordinates of the first records that differ.
    pub examples: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PartitionStatus {
    pub topic: String,
    pub partition: i32,
    pub state: PartitionState,
    /// Every record before this offset has completed.
    pub offset: i64,
    pub lag: Option<u64>,
    /// The reason for the stall or halt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PartitionState {
    /// Its keyed state is being loaded.
    Restoring,
    Running,
    Stalled,
    Halted,
}

impl Status {
    pub fn get_stage_mut(&mut self, name: &str) -> &mut StageStatus {
        if !self.stages.contains_key(name) {
            self.stages.insert(name.to_owned(), StageStatus::default());
        }
        self.stages.get_mut(name).expect("the stage was just inserted")
    }

    pub fn add_module_event(&mut self, stage: String, digest: &str, event: ModuleEvent) {
        let history = self.module_history.entry(stage).or_default();
        if history.len() == MAX_HISTORY_ENTRIES {
            history.remove(0);
        }
        history.push(HistoryEntry { digest: digest.to_owned(), event, time: format!("{:.3}", jiff::Timestamp::now()) });
    }

    /// Returns the latency histogram of each sink in `names`. They keep their counts when the sinks are reopened.
    pub fn register_sinks(&mut self, names: &[String]) -> Vec<Histogram> {
        let create_histogram = || Histogram::new(SINK_LATENCY_BUCKETS);
        let histograms = &mut self.sink_latencies;
        names.iter().map(|name| histograms.entry(name.clone()).or_insert_with(create_histogram).clone()).collect()
    }

    pub fn get_total_lag(&self) -> Option<u64> {
        self.partitions.iter().filter_map(|partition| partition.lag).reduce(|sum, lag| sum + lag)
    }

    pub fn count_partitions(&self, state: PartitionState) -> usize {
        self.partitions.iter().filter(|partition| partition.state == state).count()
    }
}
