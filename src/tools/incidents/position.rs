//! Partitions, and positions in them, as the command line gives them.

use std::ops::Range;
use std::str::FromStr;

use anyhow::ensure;
use clap::Args;
use jiff::Timestamp;

use crate::record::{Batch, Offsets, Partition};
use crate::source::{Bounds, OffsetAdmin};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Position {
    Earliest,
    Latest,
    Offset(i64),
    Time(Timestamp),
}

/// Parses an RFC 3339 time, or a duration before now.
pub(super) fn parse_time(text: &str) -> Result<Timestamp, String> {
    let parse_age = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    let time = text.parse::<Timestamp>().ok().or_else(parse_age);
    time.ok_or_else(|| "expected a time such as 2026-07-29T10:00:00Z, or a duration before now such as 2h".to_owned())
}

impl FromStr for Position {
    type Err = String;

    fn from_str(text: &str) -> Result<Position, String> {
        match (text, text.parse::<i64>()) {
            ("earliest", _) => Ok(Position::Earliest),
            ("latest", _) => Ok(Position::Latest),
            (_, Ok(offset @ 0..)) => Ok(Position::Offset(offset)),
            _ => parse_time(text)
                .map(Position::Time)
                .map_err(|message| format!("{message}, or an offset, earliest or latest")),
        }
    }
}

impl Position {
    /// Returns its offset in each partition of `bounds`.
    pub(super) fn resolve_offsets(self, admin: &dyn OffsetAdmin, bounds: &Bounds) -> anyhow::Result<Offsets> {
        let map_bounds = |get_offset: &dyn Fn(&Range<i64>) -> i64| -> Offsets {
            bounds.iter().map(|(partition, range)| (partition.clone(), get_offset(range))).collect()
        };
        match self {
            Position::Earliest => Ok(map_bounds(&|range| range.start)),
            Position::Latest => Ok(map_bounds(&|range| range.end)),
            Position::Time(time) => admin.find_offsets_at(bounds, time),
            Position::Offset(offset) => {
                ensure!(
                    bounds.len() == 1,
                    "offset {offset} needs one partition, but {} are selected\n  \
                     help: add --partition, and --topic if the source has several topics",
                    bounds.len()
                );
                for (partition, &Range { start, end }) in bounds {
                    ensure!(
                        (start..=end).contains(&offset),
                        "offset {offset} is out of range: {partition} starts at {start} and ends at {end}"
                    );
                }
                Ok(map_bounds(&|_| offset))
            }
        }
    }

    /// Whether `record` of `batch` is at or after it. A record without a timestamp precedes every time.
    pub(super) fn is_reached_by(self, batch: &Batch, record: usize) -> bool {
        match self {
            Position::Earliest => true,
            Position::Latest => false,
            Position::Offset(offset) => batch.positions[record].offset >= offset,
            Position::Time(time) => batch.messages.get(record).timestamp() >= Some(time.as_millisecond()),
        }
    }
}

#[derive(Args, Clone, Default, PartialEq)]
pub struct PartitionFilter {
    /// Only this source topic
    #[arg(long)]
    topic: Option<String>,
    /// Only the source partition with this index
    #[arg(long, value_name = "INDEX")]
    partition: Option<i32>,
}

impl PartitionFilter {
    pub(super) fn is_set(&self) -> bool {
        self.topic.is_some() || self.partition.is_some()
    }

    pub(super) fn includes_partition(&self, topic: &str, index: i32) -> bool {
        self.topic.as_deref().is_none_or(|name| name == topic) && self.partition.is_none_or(|own| own == index)
    }

    /// Returns the bounds of the selected partitions. Fails if there are none.
    pub(super) fn fetch_bounds(&self, admin: &dyn OffsetAdmin) -> anyhow::Result<Bounds> {
        let mut bounds = admin.fetch_bounds()?;
        let partition_count = bounds.len();
        ensure!(partition_count > 0, "no topic matches `topic_pattern`");
        bounds.retain(|Partition { topic, index }, _| self.includes_partition(topic, *index));
        ensure!(!bounds.is_empty(), "--topic and --partition match none of the source's {partition_count} partitions");
        Ok(bounds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_offsets_times_and_durations() {
        assert_eq!("0".parse(), Ok(Position::Offset(0)));
        assert_eq!("latest".parse(), Ok(Position::Latest));
        assert_eq!("1970-01-01T01:00:00+01:00".parse(), Ok(Position::Time(Timestamp::UNIX_EPOCH)));
        let age_seconds = -parse_time("2h").unwrap().as_second() + Timestamp::now().as_second();
        assert!((7200..7260).contains(&age_seconds), "{age_seconds}");
        for invalid in ["-1", "", "2026-07-29T10:00:00", "yesterday"] {
            assert!(invalid.parse::<Position>().is_err(), "{invalid}");
        }
    }
}
