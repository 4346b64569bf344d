//! The command-line interface. Data is written to stdout, and diagnostics to stderr.

mod bench;
mod copy;
mod examine;
mod incidents;
mod modules;
mod push;
mod running;
mod state;

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use console::style;
use tracing::level_filters::LevelFilter;

use crate::config::ConfigErrors;
use crate::observe::log;
use crate::source::NoBacklog;
use crate::tools::incidents::RecordRange;

/// Runs your WebAssembly modules over Kafka records. Try `wasmweir demo`.
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 on success, 1 if the run failed, 2 for a usage or config error.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[arg(
        long,
        global = true,
        env = "WASMWEIR_LOG_FORMAT",
        value_enum,
        default_value = "text",
        ignore_case = true,
        help_heading = "Log"
    )]
    log_format: log::Format,
    /// off, error, warn, info or debug [default: info for run, replay and copy, else warn]
    #[arg(long, global = true, env = "WASMWEIR_LOG", value_name = "LEVEL", help_heading = "Log")]
    log_level: Option<LevelFilter>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a demo with a built-in broker and no setup
    Demo,
    /// Run a pipeline
    Run {
        file: PathBuf,
        /// Stop at the current end offsets
        #[arg(long)]
        drain: bool,
        #[command(flatten)]
        range: RecordRange,
        /// Print the final status as JSON
        #[arg(long)]
        json: bool,
    },
    /// Run a pipeline over its dead letters
    Replay(incidents::Replay),
    /// List and show a pipeline's dead letters
    #[command(subcommand)]
    Dlq(incidents::Dlq),
    /// Show or reset a pipeline's offsets
    Offsets(incidents::Offsets),
    /// Copy records between topics, files, HTTP and Postgres, with no config file
    Copy(copy::CopyArgs),
    /// Report every error in a pipeline and its modules
    Check(examine::Check),
    /// Show sample records after each stage, without sending or committing
    Inspect(examine::Inspect),
    /// Save records for tests and comparisons
    Capture(examine::Capture),
    /// Run a pipeline's [[case]] tables, with no broker
    Test(examine::Test),
    /// Show what would change with another module in one step
    Diff(examine::Diff),
    /// List, read or reset the stored state of a pipeline's steps
    State(state::State),
    /// Measure a pipeline's throughput and find its bottleneck
    Bench(Box<bench::Benchmark>),
    /// Create a module project: source, a pipeline and passing cases
    New(modules::New),
    /// Build a module's project into a component
    Build(modules::Build),
    /// Publish a module to an OCI registry
    Push(push::Push),
}

/// An invalid argument that is detected after argument parsing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

/// A failure that has already been printed. Contains the exit status.
#[derive(Debug, thiserror::Error)]
#[error("failed with status {0}")]
struct ReportedError(i32);

/// Runs the command given by the process's arguments, and exits.
pub fn main() -> ! {
    let Arguments { command, log_format, log_level } = Arguments::parse();
    let is_long_running = matches!(command, Command::Run { .. } | Command::Replay(_) | Command::Copy(_));
    log::init_logging(
        log_format,
        log_level.unwrap_or(if is_long_running { LevelFilter::INFO } else { LevelFilter::WARN }),
    );
    // Exit on any panic, since a pipeline would hang without one of its threads. No data is lost: a restart resumes
    // from the committed offsets.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::exit(1);
    }));

    let out = &mut crate::files::Blocking(io::stdout());
    let result = match command {
        Command::Demo => crate::tools::demo::run_demo(out),
        Command::Run { file, range, json, .. } if range.is_set() => incidents::run_range(&file, range, json, out),
        Command::Run { file, drain, json, .. } => running::run_pipeline(&file, drain, json, out),
        Command::Replay(replay) => replay.run(out),
        Command::Dlq(dlq) => dlq.run(out),
        Command::Offsets(offsets) => offsets.run(out),
        Command::Copy(copy) => copy.run(out),
        Command::Check(check) => check.run(out),
        Command::Inspect(inspect) => inspect.run(out),
        Command::Capture(capture) => capture.run(out),
        Command::Test(test) => test.run(out),
        Command::Diff(diff) => diff.run(out),
        Command::State(state) => state.run(out),
        Command::Bench(bench) => bench.run(out),
        Command::New(new) => new.run(),
        Command::Build(build) => build.run(out),
        Command::Push(push) => push.run(out),
    };
    let _ = out.flush();
    std::process::exit(result.map_or_else(|error| report_error(&error, log_format), |()| 0));
}

/// Prints `error` and returns the exit status.
fn report_error(error: &anyhow::Error, format: log::Format) -> i32 {
    if let Some(ReportedError(status)) = error.downcast_ref() {
        return *status;
    }
    let is_broken_pipe =
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
    match error.downcast_ref::<ConfigErrors>() {
        _ if is_broken_pipe => {}
        _ if format == log::Format::Json => tracing::error!("{error:#}"),
        Some(errors) => print_stderr(format_args!("{errors:#}")),
        None => print_stderr(format_args!("{}: {error:#}", style("error").for_stderr().red().bold())),
    }
    if error.is::<ConfigErrors>() || error.is::<UsageError>() || error.is::<NoBacklog>() { 2 } else { 1 }
}

/// Writes `line` to stderr, ignoring write errors.
fn print_stderr(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

fn write_json(out: &mut dyn Write, value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(writeln!(out, "{}", serde_json::to_string(value)?)?)
}
