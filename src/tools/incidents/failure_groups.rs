//! Counts failures by stage and reason.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Serialize, Serializer};

use super::dead_letter::mask_numbers;
use super::{DeadLetter, write_table};
use crate::observe::format_count;

const MAX_PRINTED_GROUPS: usize = 50;

/// The keys are the stage and the masked reason. It is serialized as a list, with the largest group first.
#[derive(Default)]
pub struct FailureGroups(BTreeMap<(String, String), FailureGroup>);

#[derive(Serialize)]
struct FailureGroup {
    count: u64,
    stage: String,
    /// Its numbers are masked unless they are the same in every failure.
    reason: String,
    first_time: String,
    last_time: String,
    /// The source coordinates of one record.
    example: String,
}

impl FailureGroups {
    pub fn add_dead_letter(&mut self, dead_letter: &DeadLetter) {
        self.add_failure(&dead_letter.failure.stage, &dead_letter.failure.reason, dead_letter);
    }

    pub(super) fn add_failure(&mut self, stage: &str, reason: &str, dead_letter: &DeadLetter) {
        let (masked_reason, time) = (mask_numbers(reason), &dead_letter.failure.time);
        let group = self.0.entry((stage.to_owned(), masked_reason.clone())).or_insert_with(|| FailureGroup {
            count: 0,
            stage: stage.to_owned(),
            reason: reason.to_owned(),
            first_time: time.clone(),
            last_time: time.clone(),
            example: dead_letter.record.describe_record(0),
        });
        group.count += 1;
        if group.reason != reason {
            group.reason = masked_reason;
        }
        // The times have a fixed width and are in UTC, so they sort as text.
        if *time < group.first_time {
            group.first_time.clone_from(time);
        } else if *time > group.last_time {
            group.last_time.clone_from(time);
        }
    }

    fn list_sorted_groups(&self) -> Vec<&FailureGroup> {
        let mut groups: Vec<_> = self.0.values().collect();
        groups.sort_by_key(|group| Reverse(group.count));
        groups
    }

    /// Writes nothing if there is no failure.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let format_row = |FailureGroup { count, stage, reason, last_time, example, .. }: &FailureGroup| {
            vec![format_count(*count), stage.clone(), last_time.clone(), example.clone(), reason.clone()]
        };
        let rows: Vec<_> = self.list_sorted_groups().into_iter().take(MAX_PRINTED_GROUPS).map(format_row).collect();
        write_table(&["COUNT", "STAGE", "LAST", "EXAMPLE", "REASON"], &rows, out)?;
        if self.0.len() > rows.len() {
            writeln!(out, "showing {} of {} groups; --json has all", rows.len(), self.0.len())?;
        }
        writeln!(out)
    }
}

impl Serialize for FailureGroups {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.list_sorted_groups())
    }
}
