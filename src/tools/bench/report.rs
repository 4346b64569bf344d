//! The metrics of one run. Their JSON form is also the baseline format.

use std::time::Duration;

use anyhow::ensure;
use hdrhistogram::Histogram;
use serde::Serialize;

use super::baseline::Comparison;
use super::sample::Input;
use super::snapshot::MetricsSnapshot;
use crate::process::Plan;
use crate::record::Stage;

pub const VERSION: u64 = 1;
const MAX_TIMELINE_POINTS: usize = 50;
const BUCKET_COUNT: usize = 48;
const MAX_LATENCY: Duration = Duration::from_secs(3600);

#[derive(Serialize)]
pub struct Report {
    version: u64,
    pub pipeline: String,
    #[serde(flatten)]
    pub setup: RunSetup,
    pub seconds: f64,
    pub records_in: u64,
    pub emitted: u64,
    pub filtered: u64,
    pub poison: u64,
    pub records_per_second: f64,
    pub megabytes_per_second: f64,
    pub records_per_cpu_second: f64,
    pub peak_memory_bytes: Option<u64>,
    pub processing_latency: Option<Latency>,
    pub end_to_end_latency: Option<Latency>,
    pub stages: Vec<StageCost>,
    /// Pairs of seconds since the warm-up and records per second in the interval that ends at that time.
    pub timeline: Vec<(f64, f64)>,
    pub caveats: Vec<String>,
    pub advice: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Comparison>,
}

#[derive(Serialize)]
pub struct RunSetup {
    pub end_to_end: bool,
    pub rate: Option<u64>,
    pub workers: usize,
    pub input: Input,
}

#[derive(Default, Serialize)]
pub struct StageCost {
    /// `None` for the CPU time that an end-to-end run spends outside all stages.
    #[serde(skip)]
    pub id: Option<Stage>,
    pub stage: String,
    pub share: f64,
    /// Averaged over all input records, including those that completed before this stage.
    pub nanoseconds_per_record: f64,
    pub records_in: u64,
    pub filtered: u64,
    pub poison: u64,
    /// Mean size of the full envelope at the input of a step's module.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub envelope_bytes: Option<u64>,
}

/// A latency distribution in nanoseconds.
#[derive(Serialize)]
pub struct Latency {
    pub of: &'static str,
    pub samples: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
    /// Lower bound and count of each bucket. Bucket widths grow geometrically.
    pub histogram: Vec<(u64, u64)>,
}

impl Report {
    /// `stage_profile` lists the stages in execution order. `snapshots` exclude the warm-up.
    pub(super) fn new(
        plan: &Plan,
        setup: RunSetup,
        stage_profile: &[(Stage, Option<u64>)],
        snapshots: &[MetricsSnapshot],
    ) -> anyhow::Result<Report> {
        let total = MetricsSnapshot::compute_delta(snapshots);
        ensure!(total.records > 0, "no record completed during the measurement; increase --duration");
        let (filtered, poison) =
            total.stages.values().fold((0, 0), |sum, stage| (sum.0 + stage.filtered, sum.1 + stage.poison));
        let points: Vec<_> = snapshots.iter().step_by(snapshots.len().div_ceil(MAX_TIMELINE_POINTS)).collect();
        let timeline = points.windows(2).map(|pair| {
            let rate = (pair[1].records - pair[0].records) as f64 / (pair[1].seconds - pair[0].seconds);
            (pair[1].seconds - snapshots[0].seconds, rate)
        });
        Ok(Report {
            version: VERSION,
            pipeline: plan.config.name.clone(),
            seconds: total.seconds,
            records_in: total.records,
            emitted: total.records - filtered - poison,
            filtered,
            poison,
            records_per_second: total.records as f64 / total.seconds,
            megabytes_per_second: total.bytes as f64 / total.seconds / 1e6,
            records_per_cpu_second: total.records as f64 / total.cpu_seconds,
            peak_memory_bytes: total.peak_memory,
            processing_latency: None,
            end_to_end_latency: None,
            stages: compute_stage_costs(plan, stage_profile, &total, setup.end_to_end),
            timeline: timeline.collect(),
            caveats: Vec::new(),
            advice: Vec::new(),
            baseline: None,
            setup,
        })
    }

    pub fn iter_latencies(&self) -> impl Iterator<Item = &Latency> {
        self.processing_latency.iter().chain(&self.end_to_end_latency)
    }
}

fn compute_stage_costs(
    plan: &Plan,
    stage_profile: &[(Stage, Option<u64>)],
    total: &MetricsSnapshot,
    end_to_end: bool,
) -> Vec<StageCost> {
    let stage_seconds: f64 = total.stages.values().map(|counters| counters.seconds).sum();
    let total_seconds = if end_to_end { stage_seconds.max(total.cpu_seconds) } else { stage_seconds };
    let build_cost = |stage: String, seconds: f64| StageCost {
        stage,
        share: if total_seconds > 0.0 { seconds / total_seconds } else { 0.0 },
        nanoseconds_per_record: seconds * 1e9 / total.records as f64,
        records_in: total.records,
        ..StageCost::default()
    };
    let (mut costs, mut remaining_records) = (Vec::new(), total.records);
    for &(stage, envelope_bytes) in stage_profile {
        let counters = total.stages.get(&plan.config.get_stage_name(stage)).copied().unwrap_or_default();
        costs.push(StageCost {
            id: Some(stage),
            records_in: remaining_records,
            filtered: counters.filtered,
            poison: counters.poison,
            envelope_bytes: envelope_bytes.filter(|_| stage != Stage::Decode && plan.get_module(stage).is_some()),
            ..build_cost(plan.get_stage_label(stage), counters.seconds)
        });
        remaining_records -= counters.filtered + counters.poison;
    }
    costs.extend(end_to_end.then(|| build_cost("Kafka and the rest".to_owned(), total_seconds - stage_seconds)));
    costs
}

pub struct LatencyRecorder(Histogram<u64>);

impl Default for LatencyRecorder {
    fn default() -> LatencyRecorder {
        LatencyRecorder(Histogram::new_with_max(MAX_LATENCY.as_nanos() as u64, 3).expect("the bounds are valid"))
    }
}

impl LatencyRecorder {
    pub fn record(&mut self, latency: Duration) {
        self.0.saturating_record((latency.as_nanos() as u64).max(1));
    }

    /// Returns `None` if no latency was recorded.
    pub fn summarize(&self, description: &'static str) -> Option<Latency> {
        let recorded = Some(&self.0).filter(|recorded| !recorded.is_empty())?;
        let min = recorded.min() as f64;
        let step = (recorded.max() as f64 / min).max(1.001).ln() / BUCKET_COUNT as f64;
        let mut histogram: Vec<(u64, u64)> =
            (0..BUCKET_COUNT).map(|index| ((min * (step * index as f64).exp()) as u64, 0)).collect();
        for value in recorded.iter_recorded() {
            let index = ((value.value_iterated_to() as f64 / min).ln() / step) as usize;
            histogram[index.min(BUCKET_COUNT - 1)].1 += value.count_at_value();
        }
        let [p50, p90, p99, p999] = [0.5, 0.9, 0.99, 0.999].map(|quantile| recorded.value_at_quantile(quantile));
        Some(Latency { of: description, samples: recorded.len(), p50, p90, p99, p999, max: recorded.max(), histogram })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_and_buckets_include_all_samples() {
        let mut latencies = LatencyRecorder::default();
        assert!(latencies.summarize("empty").is_none());
        (1..=1000).for_each(|nanoseconds| latencies.record(Duration::from_nanos(nanoseconds)));
        let summary = latencies.summarize("1 to 1000 ns").unwrap();
        assert_eq!([summary.p50, summary.p90, summary.p99, summary.max], [500, 900, 990, 1000]);
        assert_eq!(summary.histogram.iter().map(|bucket| bucket.1).sum::<u64>(), 1000);
    }
}
