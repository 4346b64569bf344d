//! `state`: describes the stored state of a pipeline's steps, and their entries.

use std::fmt::Write as _;
use std::io::{self, Write};

use console::style;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::sample_state::find_step_key;
use super::truncate_for_terminal;
use crate::json::{write_base64, write_compact};
use crate::observe::{escape_control_chars, format_count};
use crate::pipeline::state::{DefinitionStatus, StoredState};
use crate::process::{ModuleState, StatefulKind, StatefulStep, dedupe, describe_window};
use crate::state::{Checkpoint, Disk, EntryType, NO_EXPIRY, Store, StoreKey, decode_value, split_expiry};

const MAX_MEMORY_BYTES: usize = 64 << 20;
/// While entries are sorted, each key ends with a zero byte and its partition's index.
const SUFFIX_BYTES: usize = 1 + size_of::<i32>();

#[derive(Serialize)]
pub struct StepSummary {
    step: String,
    kind: &'static str,
    topics: Vec<String>,
    is_stored: bool,
    entries: u64,
    bytes: u64,
    /// The lowest of the partitions.
    watermark: Option<String>,
    /// Why a run would reject the state.
    error: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Entry {
    key: Value,
    partition: i32,
    /// A module's value, or the event that a window would emit now.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timer: Option<String>,
    /// The times of the events that have passed a `dedupe` step.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    times: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<String>,
}

fn format_time(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis).map_or_else(|_| format!("{millis} ms"), |time| time.to_string())
}

/// JSON that is safe in a terminal: serde escapes neither DEL nor the C1 controls.
pub fn format_json(value: &impl Serialize) -> anyhow::Result<String> {
    let mut escaped = String::new();
    for character in serde_json::to_string(value)?.chars() {
        match character.is_control() {
            true => write!(escaped, "\\u{:04x}", u32::from(character))?,
            false => escaped.push(character),
        }
    }
    Ok(escaped)
}

impl StepSummary {
    pub fn read(stored: &StoredState, step: &StatefulStep) -> anyhow::Result<StepSummary> {
        let (status, metadata) = (stored.compare_definition(step)?, stored.list_metadata(step)?);
        let watermarks = metadata.iter().map(|partition| partition.clock.get_watermark());
        Ok(StepSummary {
            step: step.name.to_string(),
            kind: match step.kind {
                StatefulKind::Dedupe => "dedupe",
                StatefulKind::Window(_) => "window",
                StatefulKind::Process(_) => "process",
            },
            topics: stored.list_topics(step),
            is_stored: !matches!(status, DefinitionStatus::Missing),
            entries: metadata.iter().map(|partition| partition.entry_count).sum(),
            bytes: metadata.iter().map(|partition| partition.byte_count).sum(),
            watermark: watermarks.filter(|&watermark| watermark > i64::MIN).min().map(format_time),
            error: if let DefinitionStatus::Changed(error) = status { Some(error.to_string()) } else { None },
        })
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{} ({})", style(&self.step).bold(), self.kind)?;
        if !self.topics.is_empty() {
            writeln!(out, "  topics     {}", self.topics.join(", "))?;
        }
        if !self.is_stored {
            return writeln!(out, "  no stored state");
        }
        writeln!(out, "  entries    {}", format_count(self.entries))?;
        writeln!(out, "  bytes      {}", format_count(self.bytes))?;
        writeln!(out, "  watermark  {}", self.watermark.as_deref().unwrap_or("none"))?;
        let mut lines = self.error.iter().flat_map(|error| error.lines());
        lines.try_for_each(|line| writeln!(out, "  {}", style(escape_control_chars(line.trim_start())).red()))
    }
}

impl Entry {
    /// `value` is that of the stored entry with `store_key`.
    fn decode(step: &StatefulStep, partition: i32, store_key: StoreKey, value: &[u8]) -> anyhow::Result<Entry> {
        let (expiry, payload) = split_expiry(value).unwrap_or_default();
        let key = find_key(step, store_key).unwrap_or_default();
        let expires_at = (expiry != NO_EXPIRY).then(|| format_time(expiry));
        let mut entry = Entry { key: describe_key(step, key)?, partition, expires_at, ..Entry::default() };
        match step.kind {
            StatefulKind::Dedupe => entry.times = dedupe::iter_times(payload).map(format_time).collect(),
            StatefulKind::Window(_) => {
                let end = store_key.split_timer().unwrap_or_default().0;
                let result = describe_window(step, key, end, payload).transpose()?;
                entry.value = result.map(|json| parse_compact(&json)).transpose()?;
            }
            StatefulKind::Process(_) => {
                let state: ModuleState = decode_value(payload)?;
                let json = if state.value.is_empty() { "null" } else { state.value };
                entry.value = Some(parse_compact(json.as_bytes())?);
                (entry.version, entry.timer) = (Some(state.version), state.timer.map(format_time));
            }
        }
        Ok(entry)
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let key = self.key.as_str().map_or_else(|| self.key.to_string(), str::to_owned);
        let details = [
            self.value.as_ref().map(|value| truncate_for_terminal(value.get())),
            self.version.map(|version| format!("version {version}")),
            self.timer.as_ref().map(|time| format!("timer {time}")),
            (!self.times.is_empty()).then(|| format!("passed {}", self.times.join(", "))),
            self.expires_at.as_ref().map(|time| format!("expires {time}")),
        ];
        let details: Vec<_> = details.into_iter().flatten().collect();
        writeln!(out, "{}  {}", style(truncate_for_terminal(&key)).bold(), details.join("  "))
    }
}

fn parse_compact(json: &[u8]) -> anyhow::Result<Box<RawValue>> {
    let mut compact = Vec::new();
    write_compact(&mut compact, json);
    Ok(RawValue::from_string(String::from_utf8_lossy(&compact).into_owned())?)
}

/// The step's key in `store_key`. `None` for an entry that only supports others, such as an index of timers.
fn find_key<'a>(step: &StatefulStep, store_key: StoreKey<'a>) -> Option<&'a [u8]> {
    let is_window = matches!(step.kind, StatefulKind::Window(_));
    find_step_key(store_key).filter(|_| store_key.has_type(EntryType::Timer) == is_window)
}

fn describe_key(step: &StatefulStep, key: &[u8]) -> anyhow::Result<Value> {
    let digest = dedupe::find_key_digest(key).filter(|_| matches!(step.kind, StatefulKind::Dedupe));
    Ok(match (digest, str::from_utf8(key)) {
        (Some(digest), _) => json!({ "sha256": hex::encode(digest) }),
        (None, Ok(text)) => Value::from(text),
        (None, Err(_)) => {
            let mut quoted = Vec::new();
            write_base64(&mut quoted, key);
            let encoded: Value = serde_json::from_slice(&quoted)?;
            json!({ "base64": encoded })
        }
    })
}

/// Calls `visit` with the entries of `step`, or only those of `key`. Windows are sorted by their end, and other entries
/// by their key. Returns their count.
pub fn visit_entries(
    stored: &StoredState,
    step: &StatefulStep,
    key: Option<&str>,
    mut visit: impl FnMut(Entry) -> anyhow::Result<()>,
) -> anyhow::Result<u64> {
    match stored.compare_definition(step)? {
        DefinitionStatus::Unchanged => {}
        DefinitionStatus::Missing => return Ok(0),
        DefinitionStatus::Changed(error) => return Err(error),
    }
    let mut selected_key = key.map(|key| key.as_bytes().to_vec());
    if let (Some(key), StatefulKind::Dedupe) = (&mut selected_key, &step.kind) {
        dedupe::shorten_key(key);
    }
    // A temporary store keeps the last change of each entry, and sorts them in bounded memory.
    let (mut store, mut prefix) = (Store::new(Disk::create_temporary()), None);
    let flush_store = |store: &mut Store| {
        let position = store.get_position();
        Checkpoint::flush_store(None, store, position)
    };
    stored.visit_changes(step, |partition, store_key, value| {
        if find_key(step, store_key).is_some_and(|key| selected_key.as_deref().is_none_or(|selected| selected == key)) {
            prefix.get_or_insert_with(|| store_key.0[..store_key.0.len() - store_key.get_rest().len()].to_vec());
            store.write_value(&[store_key.0, &[0][..], &partition.to_be_bytes()[..]].concat(), value, false);
        }
        if store.count_memory_bytes() > MAX_MEMORY_BYTES {
            flush_store(&mut store)?;
        }
        Ok(())
    })?;
    let Some(prefix) = prefix else { return Ok(0) };
    flush_store(&mut store)?;
    let mut entry_count = 0;
    for entry in store.iter_flushed(&prefix, &prefix) {
        let (key, value) = entry?;
        let partition = i32::from_be_bytes(*key.last_chunk().expect("the key has a suffix"));
        visit(Entry::decode(step, partition, StoreKey(&key[..key.len() - SUFFIX_BYTES]), &value)?)?;
        entry_count += 1;
    }
    Ok(entry_count)
}
