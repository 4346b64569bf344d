//! Decodes the records of a lookup table's topic to changes of its rows.

use std::sync::Arc;

use super::event_view::EventView;
use super::{Decoders, Plan, PlanConfig, Processor};
use crate::json::{Cursor, Segment};
use crate::record::{Batch, Field, Output};
use crate::table::write_key;
use crate::task::Stall;

/// The largest row, after decoding.
const MAX_ROW_BYTES: usize = 64 << 20;

pub struct RowDecoder {
    processor: Processor,
    key: Field,
}

pub struct RowChange {
    /// The bytes of the record's key, if the table's key is another field.
    pub record_key: Option<Box<[u8]>>,
    /// `None` if the record does not have the table's key.
    pub key: Option<Box<[u8]>>,
    /// `None` deletes the row.
    pub value: Option<Box<[u8]>>,
}

impl RowDecoder {
    pub fn new(decoders: Decoders, key: Field) -> anyhow::Result<RowDecoder> {
        let config = PlanConfig {
            name: String::new(),
            decoders,
            steps: Vec::new(),
            tables: Vec::new(),
            mapping: Default::default(),
            envelope: Default::default(),
            outputs: Vec::new(),
            max_output_bytes: MAX_ROW_BYTES,
            supersession: None,
            is_replay: false,
        };
        Ok(RowDecoder { processor: Processor::new(Arc::new(Plan::new(config, None)?.with_tracing()))?, key })
    }

    /// Returns the changes in order. A record that cannot be decoded deletes its row, which would otherwise be stale,
    /// and is passed to `report_error`. Blocks while schemas are fetched.
    pub fn decode_changes(
        &mut self,
        batch: &Batch,
        report_error: &mut dyn FnMut(String),
    ) -> Result<Vec<RowChange>, Stall> {
        let (mut changes, mut failures) = (Vec::new(), Vec::new());
        self.collect_changes(batch, &mut changes, &mut failures)?;
        for (index, reason) in failures {
            report_error(reason);
            let mut tombstone = Batch::new(batch.epoch, batch.topic.clone(), batch.partition);
            tombstone.push(batch.positions[index], batch.messages.get(index).key(), None, None);
            let start = changes.len();
            self.collect_changes(&tombstone, &mut changes, &mut Vec::new())?;
            changes[start..].iter_mut().for_each(|change| change.0 = index);
        }
        changes.sort_by_key(|change| change.0);
        Ok(changes.into_iter().map(|change| change.1).collect())
    }

    /// Each change and failure has the index of its record.
    fn collect_changes(
        &mut self,
        batch: &Batch,
        changes: &mut Vec<(usize, RowChange)>,
        failures: &mut Vec<(usize, String)>,
    ) -> Result<(), Stall> {
        let (field, mut key, mut output) = (&self.key, Vec::new(), Output::default());
        let mut visit_event = |view: EventView| {
            key.clear();
            let has_key = match field {
                Field::Value(path, _) => write_path_key(Some(view.get_value()), path, &mut key),
                _ => write_lookup_key(view, field, &mut key),
            };
            let change = RowChange {
                record_key: view.get_key().filter(|_| !matches!(field, Field::Key(_))).map(Box::from),
                key: has_key.then(|| key.as_slice().into()),
                value: (!view.is_tombstone()).then(|| view.get_value().into()),
            };
            changes.push((view.pending.record_index as usize, change));
        };
        self.processor.visit_batch(batch, &mut output, &mut visit_event, |output| {
            failures.extend(output.poisons.iter().map(|poison| (poison.record, poison.describe_failure(batch))));
        })
    }
}

/// Appends the text by which `field` identifies a row. Returns false if it is missing or null.
#[inline]
pub(super) fn write_lookup_key(view: EventView, field: &Field, out: &mut Vec<u8>) -> bool {
    match (field, view.pending.key_json) {
        (Field::Value(_, node), _) => write_path_key(view.get_path_json(*node), &[], out),
        (Field::Key(path), Some(json)) => write_path_key(Some(view.get_bytes(json)), path, out),
        _ => view.write_text(field, out),
    }
}

#[inline]
fn write_path_key(json: Option<&[u8]>, path: &[Segment], out: &mut Vec<u8>) -> bool {
    let find_path =
        |json| if path.is_empty() { Some(<[u8]>::trim_ascii(json)) } else { Cursor::new(json).find_path(path) };
    json.and_then(find_path).is_some_and(|json| write_key(json, out))
}
