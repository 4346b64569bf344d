//! The `input` of a case, and the notations for JSON and bytes.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::config::{Item, Table, collect_all};
use crate::record::{Batch, Epoch, RecordPosition};

pub struct Input {
    /// Contains one record.
    pub batch: Batch,
    /// Whether the record is written as JSON, regardless of the decoder's format.
    pub is_predecoded: bool,
}

impl Input {
    pub fn get_timestamp(&self) -> Option<i64> {
        self.batch.messages.get(0).timestamp()
    }

    pub fn copy_with_timestamp(&self, timestamp: Option<i64>) -> Batch {
        let (batch, record) = (&self.batch, self.batch.messages.get(0));
        let mut copy = Batch::new(batch.epoch, batch.topic.clone(), batch.partition);
        copy.push(batch.positions[0], record.key(), record.value(), timestamp);
        record.headers().for_each(|(name, value)| copy.messages.push_header(name, value));
        copy
    }
}

/// Reads a TOML value as JSON. TOML has no null, so a string is JSON text.
pub fn read_json_or_text(item: &Item) -> Option<String> {
    if item.is_string() { read_json_text(item) } else { item.read_verbatim_json() }
}

pub fn read_json_text(item: &Item) -> Option<String> {
    let text = item.read_verbatim()?.trim();
    match crate::json::validate_json(text.as_bytes()) {
        Ok(_) => Some(text.to_owned()),
        Err(error) => item.report_invalid(format!("is not JSON: {error}")),
    }
}

pub fn read_base64(item: &Item) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(item.read_verbatim()?).ok().or_else(|| item.report_invalid("must be base64"))
}

/// Text, or `{ base64 = "…" }`.
fn read_bytes(item: &Item) -> Option<Vec<u8>> {
    if item.is_table() {
        item.read_table()?.read_required("base64", read_base64)
    } else {
        item.read_verbatim().map(Into::into)
    }
}

pub fn read_input(table: &Table, default_offset: i64) -> Option<Input> {
    let partition = table.read_optional("partition", |item| item.read_integer(0..=i32::MAX.into())).unwrap_or(0) as i32;
    let offset = table.read_optional("offset", |item| item.read_integer(0..=i64::MAX)).unwrap_or(default_offset);
    let topic = table.read_optional("topic", |item| item.read_verbatim()).unwrap_or("test");
    let (key, timestamp) = (table.read_optional("key", read_bytes), table.read_optional("timestamp", Item::read_time));
    let headers = table
        .read_optional("headers", |item| item.flatten_table(&|_, item| !item.is_inline_table()))
        .unwrap_or_default();
    let headers = collect_all(headers.into_iter().map(|(name, item)| Some((name, read_bytes(&item)?))));
    let value = match table.get_one_of(&["value", "text", "base64", "tombstone"])? {
        ("value", item) => Some(item.read_verbatim_json()?.into_bytes()),
        ("text", item) => Some(item.read_verbatim()?.into()),
        ("base64", item) => Some(read_base64(&item)?),
        (_, item) if item.read_bool()? => None,
        (_, item) => return item.report_invalid("must be true; set `value` for a record that is not a tombstone"),
    };
    let mut batch = Batch::new(Epoch::allocate_next(), topic.into(), partition);
    batch.push(
        RecordPosition { offset, source_offset: offset },
        key.as_deref(),
        value.as_deref(),
        timestamp.map(|time| time.as_millisecond()),
    );
    headers?.iter().for_each(|(name, value)| batch.messages.push_header(name.as_bytes(), Some(value)));
    let has_bytes =
        table.get("text").or(table.get("base64")).is_some() || table.get("key").is_some_and(|key| key.is_table());
    Some(Input { batch, is_predecoded: !has_bytes })
}
