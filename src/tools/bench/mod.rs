//! `bench`: measures a pipeline's throughput, latency and per-stage cost.
//!
//! Offline and end-to-end runs both produce a series of metrics snapshots, from which the report is built.

mod advice;
pub mod baseline;
pub mod end_to_end;
mod generate;
pub mod html;
mod offline;
mod report;
mod sample;
mod snapshot;
pub mod text;

use std::sync::Arc;
use std::time::Duration;

use end_to_end::{BenchEnvironment, Load};
use indicatif::ProgressBar;
pub use report::Report;
use report::{Latency, RunSetup};
pub use sample::Sample;

use crate::observe::log::PROGRESS;
use crate::process::Plan;

/// Warm-up time as a fraction of the measured duration. It is added to that duration.
const WARM_UP_RATIO: f64 = 0.2;
/// Maximum duration of an auxiliary measurement (throughput estimate or single-record latency).
const PROBE_DURATION: Duration = Duration::from_millis(500);

pub struct Bench {
    /// A plan in dry-run mode.
    pub plan: Arc<Plan>,
    pub sample: Arc<Sample>,
    pub workers: usize,
    pub duration: Duration,
}

impl Bench {
    pub fn run_offline(&self) -> anyhow::Result<Report> {
        let _spinner = start_spinner("measuring");
        let snapshots = offline::measure_throughput(self, self.duration)?;
        self.build_report(self.describe_setup(false, None), &snapshots, None)
    }

    /// If `load` is `None`, uses a backlog sized for `duration`. `pipeline` must start a process that calls
    /// [`end_to_end::run_pipeline_process`].
    pub fn run_end_to_end(
        &self,
        environment: &BenchEnvironment,
        load: Option<Load>,
        pipeline: std::process::Command,
    ) -> anyhow::Result<Report> {
        let load = match load {
            Some(load) => load,
            None => Load::from_trial_run(
                self.duration,
                &offline::measure_throughput(self, self.duration.min(PROBE_DURATION))?,
            ),
        };
        let (snapshots, latency) = end_to_end::measure_pipeline(self, environment, load, pipeline)?;
        self.build_report(self.describe_setup(true, load.get_rate()), &snapshots, latency)
    }

    fn describe_setup(&self, end_to_end: bool, rate: Option<u64>) -> RunSetup {
        RunSetup { end_to_end, rate, workers: self.workers, input: self.sample.input.clone() }
    }

    fn build_report(
        &self,
        setup: RunSetup,
        snapshots: &[snapshot::MetricsSnapshot],
        end_to_end_latency: Option<Latency>,
    ) -> anyhow::Result<Report> {
        let mut report = Report::new(&self.plan, setup, &offline::profile_stages(self)?, snapshots)?;
        report.processing_latency = offline::measure_latency(self, self.duration.min(PROBE_DURATION))?;
        report.end_to_end_latency = end_to_end_latency;
        report.caveats = advice::collect_caveats(self, &report);
        report.advice = advice::collect_advice(&self.plan, &report);
        Ok(report)
    }
}

/// The spinner is displayed until it is dropped.
fn start_spinner(message: &'static str) -> ProgressBar {
    let spinner = PROGRESS.add(ProgressBar::new_spinner().with_message(message));
    spinner.enable_steady_tick(Duration::from_millis(200));
    spinner
}
