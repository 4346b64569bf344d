//! Arguments and output files of the `bench` command.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, value_parser};

use super::examine::InputArgs;
use super::{ReportedError, UsageError, print_stderr, write_json};
use crate::files::is_same_file;
use crate::pipeline::Spec;
use crate::process::Plan;
use crate::tools::bench::baseline::Baseline;
use crate::tools::bench::end_to_end::{self, BenchEnvironment, Load, TopicLayout};
use crate::tools::bench::{Bench, Report, Sample, html, text};
use crate::tools::cases;

/// Set in the child process that runs the pipeline of an end-to-end run. The child gets the parent's arguments.
const LAYOUT_VARIABLE: &str = "WASMWEIR_BENCH_LAYOUT";
const END_TO_END: &str = "End to end";

#[derive(Args)]
pub struct Benchmark {
    /// A pipeline file, or a directory that contains pipeline.toml
    #[arg(default_value = "pipeline.toml")]
    file: PathBuf,
    #[command(flatten)]
    input_args: InputArgs,
    /// Generate records with values of about this size, such as 100 or 10KB
    #[arg(long, value_name = "BYTES", value_parser = parse_size, conflicts_with = "input")]
    size: Option<usize>,
    /// Measurement duration, after a warm-up of one fifth of it
    #[arg(long, default_value = "5s", value_parser = parse_duration)]
    duration: Duration,
    /// Number of workers [default: the pipeline's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    workers: Option<u16>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Also write the report as an HTML page with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write the report as JSON, for use with --baseline
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Compare with a saved report, and exit with 1 on a regression
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Maximum allowed regression of a metric relative to the baseline
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = parse_percent, requires = "baseline")]
    tolerance: f64,
    /// Run the whole pipeline against Kafka, on temporary topics that are deleted afterwards
    #[arg(long, help_heading = END_TO_END)]
    end_to_end: bool,
    /// Use these brokers, with none of the pipeline's Kafka settings
    #[arg(long, value_name = "HOST:PORT", value_parser = NonEmptyStringValueParser::new())]
    #[arg(requires = "end_to_end", help_heading = END_TO_END)]
    brokers: Option<String>,
    /// Send N records per second and measure end-to-end latency, instead of draining a backlog
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    #[arg(requires = "end_to_end", help_heading = END_TO_END)]
    rate: Option<u64>,
    /// Number of records in the backlog [default: enough for --duration, up to 5 million or 1 GiB]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), conflicts_with = "rate")]
    #[arg(requires = "end_to_end", help_heading = END_TO_END)]
    records: Option<u64>,
    /// Number of partitions per topic
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(i32).range(1..=1000))]
    #[arg(requires = "end_to_end", help_heading = END_TO_END)]
    partitions: i32,
}

impl Benchmark {
    pub fn run(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        let (mut spec, cases) = cases::load_cases(&cases::resolve_pipeline_file(&self.file))?;
        spec.workers = self.workers.map_or(spec.workers, usize::from);
        if let Some(layout) = std::env::var(LAYOUT_VARIABLE).ok().filter(|_| self.end_to_end) {
            let environment = BenchEnvironment::new(&spec, self.brokers.as_deref(), serde_json::from_str(&layout)?)?;
            return end_to_end::run_pipeline_process(spec, &environment, out);
        }
        self.check_outputs(&spec).map_err(to_usage_error)?;
        let baseline = self.baseline.as_ref().map(|path| Baseline::read_file(path, self.end_to_end, self.rate));
        let baseline = baseline.transpose().map_err(to_usage_error)?;
        let plan = Arc::new(Plan::new(spec.plan_config.clone(), None)?.into_dry_run());
        let _tables = spec.load_tables()?;
        let source = self.input_args.get_source(&spec);
        let sample = match (&self.input_args.input, self.size) {
            (Some(_), _) => Sample::from_source(&source, &plan),
            (None, Some(size)) => Sample::generate_records(&source, &plan, size),
            (None, None) => Sample::from_pipeline(&source, &cases, &plan),
        };
        let mut sample = sample.map_err(to_usage_error)?;
        if !self.end_to_end {
            sample.load_initial_state(&spec, &source, &plan)?;
        }
        let bench = Bench { plan, sample: Arc::new(sample), workers: spec.workers, duration: self.duration };
        let mut report = if self.end_to_end { self.run_end_to_end(&bench, &spec)? } else { bench.run_offline()? };
        if let Some(baseline) = baseline {
            baseline.compare_report(&mut report, self.tolerance)?;
        }
        self.output_report(&report, out)
    }

    fn run_end_to_end(&self, bench: &Bench, spec: &Spec) -> anyhow::Result<Report> {
        let layout = TopicLayout::new(&bench.sample, self.partitions).map_err(to_usage_error)?;
        let mut pipeline = Command::new(std::env::current_exe()?);
        pipeline.args(std::env::args_os().skip(1)).env(LAYOUT_VARIABLE, serde_json::to_string(&layout)?);
        let environment = BenchEnvironment::new(spec, self.brokers.as_deref(), layout).map_err(to_usage_error)?;
        bench.run_end_to_end(&environment, self.rate.map(Load::Steady).or(self.records.map(Load::Backlog)), pipeline)
    }

    /// Validates the output paths before the run, so that its results are not lost to an invalid path.
    fn check_outputs(&self, spec: &Spec) -> anyhow::Result<()> {
        let modules = spec.plan_config.iter_modules().map(|(_, module)| module.path.as_path());
        let inputs = [Some(spec.file.as_path()), spec.source.get_file_path(), self.input_args.input.as_deref()];
        let inputs: Vec<_> = inputs.into_iter().flatten().chain(modules).collect();
        for path in self.save.iter().chain(&self.html) {
            let display_path = path.display();
            ensure!(
                !inputs.iter().any(|input| is_same_file(input, path)),
                "{display_path} is an input of this run; choose a different output path"
            );
            let is_valid_path = !path.is_dir() && std::path::absolute(path)?.with_file_name("").is_dir();
            ensure!(is_valid_path, "cannot write {display_path}: expected a file path in an existing directory");
        }
        let is_html_path = |path: &PathBuf| self.html.as_ref().is_some_and(|html_path| is_same_file(html_path, path));
        ensure!(
            !self.save.iter().chain(&self.baseline).any(is_html_path),
            "--html must be a different file from --save and --baseline"
        );
        Ok(())
    }

    fn output_report(&self, report: &Report, out: &mut dyn Write) -> anyhow::Result<()> {
        let regressed = report.baseline.as_ref().is_some_and(|comparison| comparison.regressed);
        match (&self.save, &self.baseline) {
            // Overwriting the baseline with a regressed run would make a retry pass.
            (Some(path), Some(baseline)) if regressed && is_same_file(path, baseline) => {
                print_stderr(format_args!("{} was not overwritten, because this run regressed", path.display()))
            }
            (Some(path), _) => write_file(path, &(serde_json::to_string_pretty(report)? + "\n"))?,
            (None, _) => {}
        }
        if let Some(path) = &self.html {
            write_file(path, &html::render_page(report))?;
        }
        if self.json {
            write_json(out, report)?;
        } else {
            text::write_report(report, out)?;
        }
        if regressed { Err(ReportedError(1).into()) } else { Ok(()) }
    }
}

fn to_usage_error(error: anyhow::Error) -> UsageError {
    UsageError(format!("{error:#}"))
}

fn write_file(path: &Path, text: &str) -> anyhow::Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let size = text.parse::<ByteSize>().ok().map(|size| size.0).filter(|size| (1..=16 << 20).contains(size));
    size.map(|size| size as usize).ok_or("expected a size from 1 to 16MiB")
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    humantime::parse_duration(text)
        .ok()
        .filter(|duration| allowed.contains(duration))
        .ok_or("expected a duration from 100ms to 1h")
}

/// Returns the percentage as a fraction.
fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse::<f64>().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.map(|percent| percent / 100.0).ok_or("expected a percentage from 0 to 100")
}
