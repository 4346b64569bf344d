//! `run` and `replay`: signal handling, the live status line and the final summary.

use std::collections::VecDeque;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use console::style;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::write_json;
use crate::observe::log::PROGRESS;
use crate::observe::{PartitionState, Status, format_count};
use crate::pipeline::{self, Control, OpenSource, Spec};
use crate::source::SourceConfig;
use crate::task::spawn_thread;
use crate::tools::cases;

/// Added to `shutdown_timeout` to allow for leaving the consumer group.
const EXIT_GRACE_PERIOD: Duration = Duration::from_secs(5);
const REFRESH_INTERVAL: Duration = Duration::from_millis(200);

/// What a replay has found before it starts.
#[derive(Clone, Copy, Default)]
pub struct ReplayCounts {
    pub superseded: Option<u64>,
    pub unreplayable: Option<u64>,
}

#[derive(Serialize)]
struct Summary<'a> {
    #[serde(flatten)]
    status: &'a Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    unreplayable: Option<u64>,
}

pub fn run_pipeline(file: &Path, drain: bool, json: bool, out: &mut dyn Write) -> anyhow::Result<()> {
    run_spec(&cases::load_cases(file)?.0, drain, json, out)
}

pub fn run_spec(spec: &Spec, drain: bool, json: bool, out: &mut dyn Write) -> anyhow::Result<()> {
    run_and_summarize(spec, &SourceConfig::open, drain, ReplayCounts::default(), json, out)
}

pub fn run_and_summarize(
    spec: &Spec,
    open_source: &OpenSource,
    drain: bool,
    ReplayCounts { superseded, unreplayable }: ReplayCounts,
    json: bool,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let (control, started) = (Control::default(), Instant::now());
    handle_signals(&control, spec.shutdown_timeout + EXIT_GRACE_PERIOD)?;
    let status_line =
        (!PROGRESS.is_hidden()).then(|| show_progress(&control, drain || spec.source.get_file_path().is_some()));
    let result = pipeline::run_with_source(spec, drain, &control, open_source);
    status_line.iter().for_each(ProgressBar::finish_and_clear);
    let status = Status { superseded, ..control.status() };
    if result.is_ok() || status.records_in > 0 {
        let rejected = unreplayable.filter(|&count| count > 0).map(format_count);
        let rejected = rejected.map(|count| format!(" ({count} cannot be replayed without state)")).unwrap_or_default();
        tracing::info!("{}{rejected} in {:.1?}", format_counts(&status), started.elapsed());
    }
    if json {
        write_json(out, &Summary { status: &status, unreplayable })?;
    }
    result
}

/// After a stop signal, the process exits once no record has completed for `timeout`.
fn handle_signals(control: &Control, timeout: Duration) -> anyhow::Result<()> {
    let (mut signals, control) = (signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP])?, control.clone());
    spawn_thread("signals", move || {
        for signal in &mut signals {
            match signal {
                SIGHUP => control.reload(),
                SIGINT if control.is_stopping() => std::process::exit(1),
                _ if control.is_stopping() => {}
                _ => {
                    tracing::info!("stopping: finishing in-flight records");
                    control.stop();
                    let control = control.clone();
                    spawn_thread("deadline", move || {
                        let mut previous_count = None;
                        while previous_count.replace(control.status().records_in) != previous_count {
                            std::thread::sleep(timeout);
                        }
                        tracing::error!("shutdown timed out after {timeout:?}; uncommitted records will be read again");
                        std::process::exit(1);
                    });
                }
            }
        }
    });
    Ok(())
}

fn format_counts(status: &Status) -> String {
    let [total, emitted, filtered, poison] =
        [status.records_in, status.emitted, status.filtered, status.poison].map(format_count);
    let unconfirmed = if status.unconfirmed > 0 {
        format!(", {} unconfirmed", format_count(status.unconfirmed))
    } else {
        String::new()
    };
    let results = status.timer_results.map(|count| format!("; {} windows closed or timers fired", format_count(count)));
    let results = results.unwrap_or_default();
    format!("{total} records: {emitted} emitted, {filtered} filtered, {poison} poison{unconfirmed}{results}")
}

fn show_progress(control: &Control, is_bounded: bool) -> ProgressBar {
    let template =
        if is_bounded { "{bar:24.cyan/blue} {percent:>3}% {wide_msg}" } else { "{spinner:.cyan} {wide_msg}" };
    let bar = ProgressBar::new(1).with_style(ProgressStyle::with_template(template).expect("a valid template"));
    let bar = PROGRESS.add(bar.with_finish(ProgressFinish::AndClear));
    let (line, control) = (bar.clone(), control.clone());
    spawn_thread("status-line", move || {
        let mut samples = VecDeque::new();
        while !line.is_finished() {
            let status = control.status();
            samples.push_front((Instant::now(), status.records_in));
            samples.truncate(6);
            let (oldest_time, oldest_count) = samples[samples.len() - 1];
            let rate =
                (status.records_in - oldest_count) as f64 / oldest_time.elapsed().max(REFRESH_INTERVAL).as_secs_f64();
            line.set_length((status.records_in + status.get_total_lag().unwrap_or(0)).max(1));
            line.set_position(status.records_in);
            let mut parts = vec![format_counts(&status), format!("{}/s", format_count(rate as u64))];
            parts
                .extend(status.get_total_lag().filter(|_| !is_bounded).map(|lag| format!("lag {}", format_count(lag))));
            for (state, label) in [(PartitionState::Stalled, "stalled"), (PartitionState::Halted, "halted")] {
                let count = Some(status.count_partitions(state)).filter(|&count| count > 0);
                parts.splice(..0, count.map(|count| style(format!("{count} {label}")).for_stderr().red().to_string()));
            }
            line.set_message(if status.ready { parts.join(" · ") } else { "starting".to_owned() });
            line.tick();
            std::thread::sleep(REFRESH_INTERVAL);
        }
    });
    bar
}
