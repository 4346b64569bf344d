//! One dead letter, read from either format, and the filters that select some.

use std::io::{self, Write};
use std::sync::LazyLock;

use clap::Args;
use console::style;
use jiff::Timestamp;
use regex::Regex;
use serde::Deserialize;

use super::PartitionFilter;
use super::position::parse_time;
use crate::record::stored::{self, Bytes, Failure};
use crate::record::{Batch, Epoch, RecordPosition, convert_timestamp};
use crate::tools::truncate_for_terminal;

const HEADER_PREFIX: &str = "wasmweir.dlq.";

pub struct DeadLetter {
    /// The partition index and the offset or line number in the dead-letter queue.
    pub(super) position: (i32, i64),
    /// Has exactly one record: the original, with its source coordinates.
    pub record: Batch,
    pub(super) failure: Failure,
}

/// Stands for the failure of a record that wasmweir has not dead-lettered. A replay processes it as it is.
fn create_unknown_failure() -> Failure {
    let reason = "the record has no failure details".to_owned();
    Failure { time: String::new(), stage: "unknown".to_owned(), reason, module: None }
}

impl DeadLetter {
    pub(super) fn from_line(text: &[u8], line_number: i64) -> anyhow::Result<DeadLetter> {
        #[derive(Deserialize)]
        struct Line {
            failure: Option<Failure>,
        }
        let mut batches = Vec::new();
        stored::read_record(text, Epoch::allocate_next(), line_number, &mut batches)?;
        let failure = serde_json::from_slice::<Line>(text)?.failure.unwrap_or_else(create_unknown_failure);
        Ok(DeadLetter { position: (0, line_number), record: batches.remove(0), failure })
    }

    /// `batch` is from the dead-letter topic.
    pub(super) fn from_message(batch: &Batch, index: usize) -> DeadLetter {
        let (message, source_offset) = (batch.messages.get(index), batch.positions[index].source_offset);
        // A record may have been dead-lettered more than once, and the last headers apply.
        let first_detail =
            message.headers().rposition(|(name, _)| name.strip_prefix(HEADER_PREFIX.as_bytes()) == Some(&b"topic"[..]));
        let get_detail = |detail: &str| -> Option<String> {
            let (mut details, full_name) = (message.headers().skip(first_detail?), format!("{HEADER_PREFIX}{detail}"));
            String::from_utf8(details.find(|(name, _)| *name == full_name.as_bytes())?.1?.to_vec()).ok()
        };
        let parse_origin = || -> Option<(String, i32, i64, Option<i64>, usize)> {
            let (partition, offset) = (get_detail("partition")?.parse().ok()?, get_detail("offset")?.parse().ok()?);
            Some((get_detail("topic")?, partition, offset, get_detail("timestamp")?.parse().ok(), first_detail?))
        };
        let parse_failure = || -> Option<Failure> {
            let (time, stage, reason) = (get_detail("time")?, get_detail("stage")?, get_detail("reason")?);
            Some(Failure { time, stage, reason, module: get_detail("module") })
        };
        let (topic, partition, offset, timestamp, header_count) = parse_origin().unwrap_or_else(|| {
            (batch.topic.to_string(), batch.partition, source_offset, message.timestamp(), usize::MAX)
        });
        let mut record = Batch::new(batch.epoch, topic.into(), partition);
        record.push(RecordPosition { offset, source_offset }, message.key(), message.value(), timestamp);
        message.headers().take(header_count).for_each(|(name, value)| record.messages.push_header(name, value));
        let failure = parse_failure().unwrap_or_else(create_unknown_failure);
        DeadLetter { position: (batch.partition, source_offset), record, failure }
    }

    /// Returns it in the `records` format, without a line ending.
    pub fn format_line(&self) -> Vec<u8> {
        let Failure { time, stage, reason, module } = &self.failure;
        let failure =
            Failure { time: time.clone(), stage: stage.clone(), reason: reason.clone(), module: module.clone() };
        let mut line = Vec::new();
        stored::write_record(&mut line, &self.record, 0, Some(failure));
        line
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let format_bytes = |bytes: Option<&[u8]>| match bytes.map(Bytes::new) {
            None => "null".to_owned(),
            Some(Bytes::Text(text)) => text,
            Some(Bytes::Binary { base64 }) => format!("bytes, in base64 {base64}"),
        };
        let (message, Failure { time, stage, reason, module }) = (self.record.messages.get(0), &self.failure);
        let mut rows = vec![("failed at", time.clone()), ("stage", stage.clone())];
        rows.extend(module.clone().map(|digest| ("module", digest)));
        rows.push(("reason", reason.clone()));
        rows.extend(convert_timestamp(message.timestamp()).map(|time| ("timestamp", time.to_string())));
        rows.extend(message.key().map(|key| ("key", format_bytes(Some(key)))));
        for (name, value) in message.headers() {
            rows.push(("header", format!("{}: {}", format_bytes(Some(name)), format_bytes(value))));
        }
        rows.push(("value", format_bytes(message.value())));
        writeln!(out, "{}", style(self.record.describe_record(0)).bold())?;
        for (label, text) in rows {
            writeln!(out, "  {}  {}", style(format!("{label:9}")).cyan(), truncate_for_terminal(&text))?;
        }
        writeln!(out)
    }
}

/// Replaces each number in `reason` with `#`, so that positions and IDs do not distinguish failures of one kind.
pub(super) fn mask_numbers(reason: &str) -> String {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new("[0-9]+").expect("a valid pattern"));
    NUMBER.replace_all(reason, "#").into_owned()
}

#[derive(Args, Default, PartialEq)]
pub struct DeadLetterFilter {
    /// Only failures at this stage, such as decode, "step 2" or sink.out
    #[arg(long)]
    stage: Option<String>,
    /// Only failures whose reason contains this text
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Only failures of the module whose digest starts with this text
    #[arg(long, value_name = "DIGEST")]
    module: Option<String>,
    /// Only failures from this time on: an RFC 3339 time, or a duration before now such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<Timestamp>,
    /// Only failures before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    #[command(flatten)]
    partitions: PartitionFilter,
    /// Only the record at this source offset
    #[arg(long)]
    offset: Option<i64>,
}

impl DeadLetterFilter {
    pub fn is_set(&self) -> bool {
        *self != DeadLetterFilter::default()
    }

    pub fn includes_dead_letter(&self, dead_letter: &DeadLetter) -> bool {
        let DeadLetter { record, failure: Failure { time, stage, reason, module }, .. } = dead_letter;
        let parse_failure_time = || time.parse::<Timestamp>().ok();
        // A step's label has its module or kind in parentheses.
        self.stage.as_deref().is_none_or(|name| name == stage || stage.split(" (").next() == Some(name))
            && self.reason.as_deref().is_none_or(|text| reason.contains(text) || mask_numbers(reason).contains(text))
            && self.module.as_deref().is_none_or(|start| module.as_ref().is_some_and(|own| own.starts_with(start)))
            && self.from.is_none_or(|from| parse_failure_time().is_some_and(|time| time >= from))
            && self.until.is_none_or(|until| parse_failure_time().is_some_and(|time| time < until))
            && self.partitions.includes_partition(&record.topic, record.partition)
            && self.offset.is_none_or(|offset| offset == record.positions[0].offset)
    }
}
