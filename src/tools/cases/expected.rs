//! The `expect` of a case, and its comparison with an outcome.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::input::{read_base64, read_json_or_text, read_json_text};
use crate::config::{Item, Table};
use crate::record::stored::Bytes;
use crate::tools::leaves::{collect_leaves, diff_leaves};
use crate::tools::{Event, Outcome, truncate_for_terminal};

/// The members of an event that are compared as JSON.
const JSON_FIELDS: [&str; 6] = ["value", "key", "headers", "id", "name", "tags"];

pub enum Expected {
    Emitted,
    Filtered,
    /// Contains a substring that the reason must have.
    Poison(String),
    Events(Vec<ExpectedEvent>),
}

/// Only the specified fields are checked.
pub struct ExpectedEvent {
    fields: Vec<(&'static str, String)>,
    tombstone: Option<bool>,
    /// The value that the event's first sink receives.
    bytes: Option<Bytes>,
    sinks: Option<Vec<String>>,
    topic: Option<String>,
    /// `table`, `row_key` and `row` as JSON text, for the event's first Postgres sink.
    row_fields: Vec<(&'static str, String)>,
}

impl Expected {
    pub fn read(item: &Item) -> Option<Expected> {
        if item.is_string() {
            return Some(match item.read_choice(&["emitted", "filtered", "poison"].map(|word| (word, word)))? {
                "emitted" => Expected::Emitted,
                "filtered" => Expected::Filtered,
                _ => Expected::Poison(String::new()),
            });
        }
        if item.is_list() {
            return item.read_each(|item| ExpectedEvent::read(&item.read_table()?)).map(Expected::Events);
        }
        let table = item.read_table()?;
        match table.get("poison") {
            Some(substring) => Some(Expected::Poison(substring.read_verbatim()?.to_owned())),
            None => Some(Expected::Events(vec![ExpectedEvent::read(&table)?])),
        }
    }

    pub fn find_mismatches(&self, actual: &Outcome) -> Vec<String> {
        let describe_mismatch =
            |expected: String| vec![format!("expected {expected}, got {}", actual.format_summary())];
        match self {
            Expected::Emitted if actual.outcome == "emitted" => Vec::new(),
            Expected::Emitted => describe_mismatch("the record to be emitted".into()),
            Expected::Filtered if actual.outcome == "filtered" => Vec::new(),
            Expected::Filtered => describe_mismatch("the record to be filtered".into()),
            Expected::Poison(substring) if actual.reason.as_ref().is_some_and(|reason| reason.contains(substring)) => {
                Vec::new()
            }
            Expected::Poison(substring) if substring.is_empty() => describe_mismatch("poison".into()),
            Expected::Poison(substring) => describe_mismatch(format!("poison with {substring:?} in its reason")),
            Expected::Events(events) if actual.outcome == "poison" || events.len() != actual.events.len() => {
                describe_mismatch(if events.len() == 1 { "1 event".into() } else { format!("{} events", events.len()) })
            }
            Expected::Events(events) => {
                let format_label =
                    |index: usize| if events.len() == 1 { String::new() } else { format!("event {}: ", index + 1) };
                let pairs = events.iter().zip(&actual.events).enumerate();
                pairs
                    .flat_map(|(index, (expected, event))| {
                        expected.find_mismatches(event).into_iter().map(move |problem| format_label(index) + &problem)
                    })
                    .collect()
            }
        }
    }
}

impl ExpectedEvent {
    fn read(table: &Table) -> Option<ExpectedEvent> {
        let mut fields: Vec<_> = JSON_FIELDS
            .into_iter()
            .filter_map(|key| Some((key, table.read_optional(key, Item::read_verbatim_json)?)))
            .collect();
        let format_timestamp =
            |time: jiff::Timestamp| format!("\"{time:.0$}\"", if time.subsec_millisecond() == 0 { 0 } else { 3 });
        fields.extend(
            table.read_optional("timestamp", Item::read_time).map(|time| ("timestamp", format_timestamp(time))),
        );
        // TOML has no null, so a value that contains one is given as JSON text.
        fields.extend(table.read_optional("json", read_json_text).map(|json| ("value", json)));
        let table_name = table.read_optional("table", Item::read_string).map(|name| ("table", quote_json(&name)));
        let row_fields =
            ["row_key", "row"].into_iter().filter_map(|key| Some((key, table.read_optional(key, read_json_or_text)?)));
        let text = table.read_optional("text", |item| item.read_verbatim()).map(Vec::from);
        Some(ExpectedEvent {
            fields,
            tombstone: table.read_optional("tombstone", Item::read_bool),
            bytes: text.or(table.read_optional("base64", read_base64)).map(|bytes| Bytes::new(&bytes)),
            sinks: table.read_optional("sinks", |item| item.read_each(Item::read_string)),
            topic: table.read_optional("topic", Item::read_string),
            row_fields: table_name.into_iter().chain(row_fields).collect(),
        })
    }

    fn find_mismatches(&self, event: &Event) -> Vec<String> {
        let mut problems = Vec::new();
        let actual: BTreeMap<&str, &RawValue> =
            serde_json::from_str(event.envelope.get()).expect("an envelope is an object");
        for (field, expected) in &self.fields {
            problems.extend(compare_json(field, expected, actual[field].get()));
        }
        problems.extend(self.find_row_mismatches(event));
        match self.tombstone {
            Some(true) if !event.tombstone => problems.push("expected a tombstone, got a value".into()),
            Some(false) if event.tombstone => problems.push("expected a value, got a tombstone".into()),
            _ => {}
        }
        let first = &event.deliveries[0];
        if let Some(Bytes::Text(expected) | Bytes::Binary { base64: expected }) =
            self.bytes.as_ref().filter(|_| self.bytes != first.value)
        {
            problems.push(format!(
                "sink.{}: expected {}, got {}",
                first.sink,
                truncate_for_terminal(expected),
                first.format_value()
            ));
        }
        let sinks: Vec<_> = event.deliveries.iter().map(|delivery| &delivery.sink).collect();
        if let Some(expected) = self
            .sinks
            .as_ref()
            .filter(|names| names.len() != sinks.len() || !names.iter().all(|sink| sinks.contains(&sink)))
        {
            problems.push(format!("sinks: expected {expected:?}, got {sinks:?}"));
        }
        let topics: Vec<_> = event.deliveries.iter().filter_map(|delivery| delivery.topic.as_ref()).collect();
        if let Some(expected) = self.topic.as_ref().filter(|topic| !topics.contains(topic)) {
            problems.push(format!("topic: expected {expected:?}, but the topic templates rendered {topics:?}"));
        }
        problems
    }

    fn find_row_mismatches(&self, event: &Event) -> Vec<String> {
        let first_row = event.deliveries.iter().find_map(|delivery| Some((delivery.row.as_ref()?, &delivery.value)));
        let mismatches = self.row_fields.iter().flat_map(|(field, expected)| {
            let actual = match (*field, first_row) {
                (_, None) => return vec![format!("{field}: no Postgres sink receives the event")],
                ("table", Some((row, _))) => Some(quote_json(&row.table)),
                ("row_key", Some((row, _))) => row.key.clone(),
                (_, Some((_, Some(Bytes::Text(json))))) => Some(json.clone()),
                _ => None,
            };
            compare_json(field, expected, actual.as_deref().unwrap_or("null"))
        });
        mismatches.collect()
    }
}

fn quote_json(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Describes each leaf under `path` that differs between two JSON texts.
fn compare_json(path: &str, expected: &str, actual: &str) -> Vec<String> {
    let format_json =
        |json: Option<Box<RawValue>>| json.map_or("nothing".to_owned(), |json| truncate_for_terminal(json.get()));
    let changes = diff_leaves(&collect_leaves(path, expected), &collect_leaves(path, actual)).into_iter();
    let descriptions = changes.map(|change| {
        let (expected, actual) = (format_json(change.before), format_json(change.after));
        format!("{}: expected {expected}, got {actual}", truncate_for_terminal(&change.path))
    });
    descriptions.collect()
}
