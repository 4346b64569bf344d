//! Formats the report as text for a terminal. The HTML report shares these formatters.

use std::io::{self, Write};

use bytesize::ByteSize;
use console::{Alignment, measure_text_width, pad_str, style};

use super::baseline::{Change, Comparison, Unit};
use super::report::{Latency, Report};
use super::sample::Origin;
use crate::observe::{escape_control_chars, format_count};

const BAR_CELLS: usize = 30;
/// Partial bar cells, indexed by fill level in eighths.
const PARTIAL_CELLS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

pub fn write_report(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}: {}", style(escape_control_chars(&report.pipeline)).bold(), format_setup(report))?;
    writeln!(out, "{}\n", format_outcomes(report))?;
    let metrics =
        format_metrics(report).into_iter().map(|(value, name)| [style(value).bold().to_string(), name.into()]);
    write_table(metrics, [Alignment::Right, Alignment::Left], out)?;
    for latency in report.iter_latencies() {
        writeln!(out, "\n{}\n  {}", style(format!("Latency of {}", latency.of)).bold(), format_percentiles(latency))?;
    }
    writeln!(out, "\n{}", style("Time per stage").bold())?;
    let stages = report.stages.iter().map(|cost| {
        let (name, bar) =
            (escape_control_chars(&cost.stage).into_owned(), style(render_bar(cost.share)).cyan().to_string());
        [name, bar, format_percent(cost.share), format!("{} per record", format_duration(cost.nanoseconds_per_record))]
    });
    write_table(stages, [Alignment::Left, Alignment::Left, Alignment::Right, Alignment::Right], out)?;
    for (title, lines) in [("Advice", &report.advice), ("Caveats", &report.caveats)] {
        if !lines.is_empty() {
            writeln!(out, "\n{}", style(title).bold())?;
        }
        lines.iter().try_for_each(|line| writeln!(out, "  - {}", escape_control_chars(line)))?;
    }
    let Some(comparison) = &report.baseline else { return Ok(()) };
    let heading = style(format_comparison_result(comparison)).bold();
    writeln!(out, "\n{}", if comparison.regressed { heading.red() } else { heading.green() })?;
    let alignments = [Alignment::Left, Alignment::Right, Alignment::Right, Alignment::Right, Alignment::Left];
    write_table(comparison.changes.iter().map(format_change), alignments, out)
}

fn write_table<const N: usize>(
    rows: impl Iterator<Item = [String; N]>,
    alignments: [Alignment; N],
    out: &mut dyn Write,
) -> io::Result<()> {
    let rows: Vec<_> = rows.collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells: Vec<_> =
            (0..N).map(|column| pad_str(&row[column], widths[column], alignments[column], None)).collect();
        writeln!(out, "  {}", cells.join("  ").trim_end())
    })
}

fn render_bar(share: f64) -> String {
    let eighths = ((share * (BAR_CELLS * 8) as f64).round() as usize).max(1);
    "█".repeat(eighths / 8) + PARTIAL_CELLS[eighths % 8]
}

pub(super) fn format_setup(report: &Report) -> String {
    let (setup, input) = (&report.setup, &report.setup.input);
    let mode = match (setup.end_to_end, setup.rate) {
        (false, _) => "without a broker".to_owned(),
        (true, None) => "end to end on a backlog".to_owned(),
        (true, Some(rate)) => format!("end to end at {} records per second", format_count(rate)),
    };
    let records = match input.origin {
        Origin::File => format_quantity(input.records, "record") + " from a file",
        Origin::Cases => format_quantity(input.records, "test case"),
        Origin::Generated => format_quantity(input.records, "generated record"),
    };
    let (workers, bytes) = (format_quantity(setup.workers as u64, "worker"), format_quantity(input.mean_bytes, "byte"));
    format!("{workers} for {:.1} s {mode}, cycling through {records} ({bytes} on average)", report.seconds)
}

pub(super) fn format_outcomes(report: &Report) -> String {
    let [emitted, filtered, poison] = [report.emitted, report.filtered, report.poison]
        .map(|count| format_percent(count as f64 / report.records_in as f64));
    format!("{}: {emitted} emitted, {filtered} filtered, {poison} poison", format_quantity(report.records_in, "record"))
}

pub(super) fn format_metrics(report: &Report) -> Vec<(String, &'static str)> {
    let mut metrics = vec![
        (format_value(report.records_per_second, Unit::Records), "records per second"),
        (format!("{:.1}", report.megabytes_per_second), "MB per second"),
        (format_value(report.records_per_cpu_second, Unit::Records), "records per CPU-second"),
    ];
    metrics.extend(report.peak_memory_bytes.map(|bytes| (format_value(bytes as f64, Unit::Bytes), "peak memory")));
    metrics
}

pub(super) fn format_percentiles(latency: &Latency) -> String {
    let Latency { p50, p90, p99, p999, max, .. } = *latency;
    let percentiles = [("p50", p50), ("p90", p90), ("p99", p99), ("p99.9", p999), ("max", max)];
    percentiles.map(|(name, nanoseconds)| format!("{name} {}", format_duration(nanoseconds as f64))).join(" · ")
}

pub(super) fn format_comparison_result(comparison: &Comparison) -> String {
    let result = if comparison.regressed { "Regression" } else { "No regression" };
    format!("{result} against the baseline, at a tolerance of {}", format_percent(comparison.tolerance))
}

pub(super) fn format_change(change: &Change) -> [String; 5] {
    [
        change.figure.to_owned(),
        format_value(change.before, change.unit),
        format!("→ {}", format_value(change.now, change.unit)),
        format!("{:+.1}%", (change.now / change.before - 1.0) * 100.0),
        if change.regressed { "regressed" } else { "" }.to_owned(),
    ]
}

fn format_quantity(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", format_count(count), if count == 1 { "" } else { "s" })
}

fn format_value(value: f64, unit: Unit) -> String {
    match unit {
        Unit::Records => format_count(value.round() as u64),
        Unit::Nanoseconds => format_duration(value),
        Unit::Bytes => ByteSize(value as u64).to_string(),
    }
}

/// Never rounds to 0% or 100%: those are printed only for a `share` of exactly 0 or 1.
pub(super) fn format_percent(share: f64) -> String {
    match share * 100.0 {
        percent if percent > 0.0 && percent < 1.0 => "<1%".to_owned(),
        percent if percent > 99.0 && percent < 100.0 => ">99%".to_owned(),
        percent => format!("{percent:.0}%"),
    }
}

pub(super) fn format_duration(nanoseconds: f64) -> String {
    match [(1e9, "s"), (1e6, "ms"), (1e3, "µs")].into_iter().find(|unit| nanoseconds >= unit.0) {
        Some((size, name)) => format!("{:.1} {name}", nanoseconds / size),
        None => format!("{nanoseconds:.0} ns"),
    }
}
