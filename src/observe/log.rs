//! The log, on stderr, as text or JSON.

use std::fmt;
use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::MultiProgress;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::{RecordFields, VisitOutput};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{DefaultVisitor, FormatFields, Writer};
use tracing_subscriber::prelude::*;

/// Fields for log queries. Text logs omit them, because the message has the same information.
const JSON_ONLY_FIELDS: [&str; 4] = ["topic", "partition", "offset", "stage"];

/// Owns all progress bars and status lines, so that log lines are printed above them.
pub static PROGRESS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Installs the global subscriber. Logs of dependencies are excluded, because their debug output can contain module
/// input.
pub fn init_logging(format: Format, level: LevelFilter) {
    let layer = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| StderrWriter);
    let layer = match format {
        Format::Json => layer.json().flatten_event(true).boxed(),
        Format::Text => {
            layer.with_ansi(console::colors_enabled_stderr()).with_timer(SecondsTimer).fmt_fields(TextFields).boxed()
        }
    };
    // The filter is global: a per-layer filter would drop the event that follows each `log::log_enabled!` check.
    tracing_subscriber::registry().with(layer).with(Targets::new().with_target("wasmweir", level)).init();
}

struct TextFields;

impl<'writer> FormatFields<'writer> for TextFields {
    fn format_fields<R: RecordFields>(&self, writer: Writer<'writer>, fields: R) -> fmt::Result {
        let mut visitor = DefaultVisitor::new(writer, true);
        fields.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if !JSON_ONLY_FIELDS.contains(&field.name()) {
                visitor.record_debug(field, value);
            }
        });
        visitor.finish()
    }
}

struct SecondsTimer;

impl tracing_subscriber::fmt::time::FormatTime for SecondsTimer {
    fn format_time(&self, out: &mut Writer) -> fmt::Result {
        write!(out, "{:.0}", jiff::Timestamp::now())
    }
}

struct StderrWriter;

impl Write for StderrWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // Write errors are ignored, so that a closed stderr does not stop the pipeline.
        let _ = PROGRESS.suspend(|| crate::files::Blocking(io::stderr()).write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
