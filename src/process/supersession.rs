//! Keeps a replay from overwriting newer data in a keyed sink.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Framing, OutputConfig};
use crate::json::{self, Cursor};
use crate::record::{Batch, Events};

/// Identifies what an event overwrites: a key of a compacted topic, or a table row. Records are ordered only within
/// a source partition, so the partition is part of the identity.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RowId {
    source: (Arc<str>, i32),
    sink: String,
    /// The topic or table that the sink's template has rendered.
    topic: Option<String>,
    key: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct Supersession {
    /// The names of the keyed sinks, each with its compacted topics if its topic is a template.
    pub keyed_sinks: HashMap<String, Vec<String>>,
    /// The primary key of each table that a dead letter writes, by sink name and rendered table name. `None` if it is
    /// unknown in a forced replay.
    pub primary_keys: HashMap<(String, Option<String>), Option<Vec<String>>>,
    /// For each row that a dead letter writes, the offset of the last source record that writes it.
    pub latest_offsets: HashMap<RowId, i64>,
}

impl Supersession {
    /// `None` if event `index` overwrites nothing: its sink or topic is not keyed, or it has no key.
    pub fn identify_row(
        &self,
        output_config: &OutputConfig,
        batch: &Batch,
        events: &Events,
        index: usize,
    ) -> Option<RowId> {
        let (compacted_topics, topic) =
            (self.keyed_sinks.get(&output_config.name)?, events.get_topic(index).map(str::to_owned));
        // For a row, `topic` is the table that a template produced, and every table is keyed.
        let is_row = matches!(output_config.framing, Framing::Row(_));
        if !is_row && topic.as_ref().is_some_and(|topic| !compacted_topics.contains(topic)) {
            return None;
        }
        let message = events.messages.get(index);
        let key = match output_config.framing {
            Framing::Row(_) => {
                let row = message.value().or(message.key())?;
                let columns = match self.primary_keys.get(&(output_config.name.clone(), topic.clone())) {
                    Some(primary_key) => primary_key.as_ref()?,
                    None => &output_config.key_columns,
                };
                columns.iter().map(|column| find_key_column(row, column)).collect::<Option<_>>()?
            }
            _ => vec![message.key()?.to_vec()],
        };
        Some(RowId { source: (batch.topic.clone(), batch.partition), sink: output_config.name.clone(), topic, key })
    }

    /// Removes those events of `record`, the last in `events`, whose rows a later source record has written.
    pub(super) fn remove_superseded(
        &self,
        output_config: &OutputConfig,
        batch: &Batch,
        record: usize,
        events: &mut Events,
    ) -> Result<(), String> {
        for index in (events.count_before_record(record)..events.len()).rev() {
            let Some(row) = self.identify_row(output_config, batch, events, index) else { continue };
            let latest = self
                .latest_offsets
                .get(&row)
                .ok_or("the record was dead-lettered after the replay started; run the replay again")?;
            if *latest > batch.positions[record].offset {
                events.remove(index);
            }
        }
        Ok(())
    }
}

/// Returns the text of `column` in `row`. For a tombstone, `row` may be a scalar key instead of an object.
fn find_key_column(row: &[u8], column: &str) -> Option<Vec<u8>> {
    let (mut cursor, mut found, mut is_exact) = (Cursor::new(row), None, false);
    if cursor.enter_container(b'{') {
        while let Some(name) = cursor.next_member() {
            let (value, is_same_case) = (cursor.read_value(), *name == *column.as_bytes());
            if is_same_case || !is_exact && name.eq_ignore_ascii_case(column.as_bytes()) {
                (found, is_exact) = (Some(value), is_same_case);
            }
        }
    } else {
        found = Some(cursor.read_value());
    }
    match found? {
        b"null" => None,
        quoted @ [b'"', ..] => Some(json::unquote_string(quoted).into_owned()),
        other => Some(json::parse_whole_number(other).map_or(other.to_vec(), |number| number.to_string().into_bytes())),
    }
}
