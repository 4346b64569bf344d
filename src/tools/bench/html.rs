//! Renders the report as a self-contained HTML page with no scripts, fonts or images.

use super::report::{Latency, Report, StageCost};
use super::text::{self, format_duration, format_percent};
use crate::observe::{escape_control_chars, format_count};

const STYLE: &str = include_str!("page.css");
const WIDTH: f64 = 760.0;
/// Bounds of the plot area, excluding axis labels.
const LEFT: f64 = 90.0;
const RIGHT: f64 = WIDTH - 40.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 190.0;
const TICK_INTERVALS: u8 = 4;

pub fn render_page(report: &Report) -> String {
    let name = escape_html(&report.pipeline);
    let metrics =
        concat_markup(text::format_metrics(report), |(value, name)| format!("<div><b>{value}</b>{name}</div>"));
    let mut body = format!(
        "<h1>{name}</h1>\n<p>{}</p>\n<p>{}</p>\n",
        text::format_setup(report),
        escape_html(&text::format_outcomes(report))
    );
    body += &format!("<div class=\"metrics\">{metrics}</div>\n");
    if let Some(comparison) = &report.baseline {
        let rows = concat_markup(&comparison.changes, |change| {
            let cells = concat_markup(text::format_change(change), |cell| format!("<td>{cell}</td>"));
            format!("<tr{}>{cells}</tr>", if change.regressed { " class=\"regressed\"" } else { "" })
        });
        body += &render_section(&text::format_comparison_result(comparison), &format!("<table>{rows}</table>"));
    }
    body += &render_section("Time per stage", &render_stage_chart(&report.stages));
    for (title, lines) in [("Advice", &report.advice), ("Caveats", &report.caveats)] {
        if !lines.is_empty() {
            body += &render_section(
                title,
                &format!("<ul>{}</ul>", concat_markup(lines, |line| format!("<li>{}</li>", escape_html(line)))),
            );
        }
    }
    for latency in report.iter_latencies() {
        let content = format!("<p>{}</p>{}", text::format_percentiles(latency), render_latency_histogram(latency));
        body += &render_section(&format!("Latency of {}", latency.of), &content);
    }
    body += &render_section("Throughput over time", &render_timeline(&report.timeline));
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{name}: wasmweir bench</title>\n<style>\n{STYLE}</style>\n</head>\n<body>\n{body}</body>\n</html>\n"
    )
}

fn render_stage_chart(costs: &[StageCost]) -> String {
    const ROW_HEIGHT: f64 = 46.0;
    let bars = concat_markup(costs.iter().zip(0..), |(cost, row): (&StageCost, u32)| {
        let (top, length) = (f64::from(row) * ROW_HEIGHT, (cost.share * WIDTH).max(1.0));
        let value =
            format!("{} · {} per record", format_percent(cost.share), format_duration(cost.nanoseconds_per_record));
        let labels =
            [render_label(0.0, top + 15.0, "start", &cost.stage), render_label(WIDTH, top + 15.0, "end", &value)];
        labels.concat() + &render_rectangle(0.0, top + 21.0, length, 16.0, &value)
    });
    render_svg("Each stage's share of the time", costs.len() as f64 * ROW_HEIGHT, &bars)
}

/// Bucket widths grow geometrically, so the time axis is logarithmic.
fn render_latency_histogram(latency: &Latency) -> String {
    let buckets = &latency.histogram;
    let share = |count: u64| count as f64 / latency.samples as f64;
    let max_share = buckets.iter().map(|bucket| share(bucket.1)).fold(0.0, f64::max);
    let width = (RIGHT - LEFT) / buckets.len() as f64;
    let columns = concat_markup(
        buckets.iter().enumerate().filter(|(_, bucket)| bucket.1 > 0),
        |(index, &(lower_bound, count))| {
            // A minimum height keeps the tail latency buckets visible.
            let height = (share(count) / max_share * (BOTTOM - TOP)).max(1.5);
            let tooltip = format!("{} from {}", format_count(count), format_duration(lower_bound as f64));
            render_rectangle(LEFT + index as f64 * width, BOTTOM - height, width - 1.0, height, &tooltip)
        },
    );
    let latency_at =
        |fraction: f64| buckets.get((fraction * buckets.len() as f64) as usize).map_or(latency.max, |bucket| bucket.0);
    let axes = render_axes(
        |fraction| format_duration(latency_at(fraction) as f64),
        |fraction| format_percent(fraction * max_share),
    );
    render_svg("The share of records at each latency", BOTTOM + 26.0, &[axes, columns].concat())
}

fn render_timeline(points: &[(f64, f64)]) -> String {
    let (end, max_rate) = points.iter().fold((0.0, 1.0), |(_, max_rate), point| (point.0, f64::max(max_rate, point.1)));
    // Extends the first point's rate back to time 0.
    let start = points.first().map(|point| (0.0, point.1));
    let line = concat_markup(start.iter().chain(points), |(seconds, rate)| {
        format!("{:.1},{:.1} ", LEFT + seconds / end * (RIGHT - LEFT), BOTTOM - rate / max_rate * (BOTTOM - TOP))
    });
    let axes = render_axes(
        |fraction| format!("{:.1} s", fraction * end),
        |fraction| format_count((fraction * max_rate) as u64),
    );
    render_svg("Records per second over time", BOTTOM + 26.0, &format!("{axes}<polyline points=\"{line}\"/>"))
}

/// `format_x` and `format_y` return the tick label for a fraction (0 to 1) of their axis.
fn render_axes(format_x: impl Fn(f64) -> String, format_y: impl Fn(f64) -> String) -> String {
    concat_markup(0..=TICK_INTERVALS, |tick| {
        let fraction = f64::from(tick) / f64::from(TICK_INTERVALS);
        let (x, y) = (LEFT + fraction * (RIGHT - LEFT), BOTTOM - fraction * (BOTTOM - TOP));
        let grid_line = format!("<line x1=\"{LEFT}\" x2=\"{RIGHT}\" y1=\"{y:.1}\" y2=\"{y:.1}\"/>");
        [
            grid_line,
            render_label(LEFT - 8.0, y + 4.0, "end", &format_y(fraction)),
            render_label(x, BOTTOM + 20.0, "middle", &format_x(fraction)),
        ]
        .concat()
    })
}

fn render_section(title: &str, content: &str) -> String {
    format!("<h2>{}</h2>\n{content}\n", escape_html(title))
}

fn render_svg(title: &str, height: f64, content: &str) -> String {
    format!("<svg viewBox=\"0 0 {WIDTH} {height}\" role=\"img\" aria-label=\"{}\">{content}</svg>", escape_html(title))
}

fn render_label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{}</text>", escape_html(text))
}

fn render_rectangle(x: f64, y: f64, width: f64, height: f64, tooltip: &str) -> String {
    let geometry = format!("x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height:.1}\"");
    format!("<rect {geometry}><title>{}</title></rect>", escape_html(tooltip))
}

fn concat_markup<T>(items: impl IntoIterator<Item = T>, render_item: impl FnMut(T) -> String) -> String {
    items.into_iter().map(render_item).collect()
}

fn escape_html(text: &str) -> String {
    escape_control_chars(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
