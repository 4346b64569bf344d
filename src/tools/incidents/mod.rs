//! The tools for an incident: reading dead letters, replaying some of them, reprocessing a range and resetting offsets.

mod dead_letter;
mod dry_run;
mod failure_groups;
mod offsets;
mod position;
mod queue;
mod range;
mod selection;

use std::io::{self, Write};

use console::{Alignment, measure_text_width, pad_str, style};
pub use dead_letter::{DeadLetter, DeadLetterFilter};
pub use dry_run::DryRunReport;
pub use failure_groups::FailureGroups;
pub use offsets::OffsetsReport;
pub use position::{PartitionFilter, Position};
pub use queue::DeadLetterQueue;
pub use range::{RecordLocation, RecordRange};
pub use selection::ReplaySelection;

use super::truncate_for_terminal;
use crate::kafka::AdminClient;
use crate::pipeline::Spec;
use crate::sink::SinkConfig;
use crate::source::{OffsetAdmin, SourceConfig, Subscription};

/// Connects to `source`, without the topics that match its pattern but that `spec` writes.
fn open_offset_admin(spec: &Spec, source: &SourceConfig) -> anyhow::Result<Box<dyn OffsetAdmin>> {
    let mut own_topics = Vec::new();
    if let SourceConfig::Kafka(source) = source
        && matches!(source.subscription, Subscription::Pattern { .. })
    {
        let cluster_id = AdminClient::new(&source.properties)?.get_cluster_id()?;
        for sink in spec.sinks.iter().filter_map(SinkConfig::as_kafka) {
            if let Some(topic) = sink.topic.as_ref().filter(|topic| source.subscription.includes_topic(topic))
                && AdminClient::new(&sink.properties)?.get_cluster_id()? == cluster_id
            {
                own_topics.push(topic.clone());
            }
        }
    }
    source.open_offset_admin(&own_topics)
}

/// Writes aligned columns with escaped cells. Each row has one cell for each of `headings`.
fn write_table(headings: &[&str], rows: &[Vec<String>], out: &mut dyn Write) -> io::Result<()> {
    let mut lines = vec![headings.iter().map(|heading| style(heading).bold().to_string()).collect::<Vec<_>>()];
    lines.extend(rows.iter().map(|row| row.iter().map(|cell| truncate_for_terminal(cell)).collect::<Vec<_>>()));
    let measure_column = |column: usize| lines.iter().map(|line| measure_text_width(&line[column])).max().unwrap_or(0);
    let widths: Vec<usize> = (0..headings.len()).map(measure_column).collect();
    for line in &lines {
        let cells = line.iter().zip(&widths).map(|(cell, &width)| pad_str(cell, width, Alignment::Left, None));
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}
