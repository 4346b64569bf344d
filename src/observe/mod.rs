//! Observability: logs, status and metrics.

pub mod log;
mod metrics;
pub mod process;
mod status;
mod throttle;
mod time_lag;

use std::borrow::Cow;

pub use metrics::render_metrics;
pub use prometheus_client::metrics::histogram::Histogram;
pub use status::{
    HistoryEntry, ModuleEvent, ModuleStatus, Monitor, PartitionState, PartitionStatus, ShadowStatus, StageStatus,
    StateStatus, Status, TableStatus,
};
pub use throttle::Throttle;
pub use time_lag::TimeLag;

/// Escapes control characters, so that text from a record or a module is safe in a log line or a terminal.
pub fn escape_control_chars(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return Cow::Borrowed(text);
    }
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}

/// Formats `1234567` as `1,234,567`.
pub fn format_count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}
