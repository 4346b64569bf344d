//! The `[mapping]` table, which sets an event's id, name, key, timestamp, headers and tags after the steps.

use super::Plan;
use super::event_view::EventView;
use super::pending_event::{PendingEvent, Scratch};
use super::template::Template;
use super::timestamp::{TimeUnit, parse_timestamp};
use crate::config::{Item, collect_all};
use crate::record::{Batch, Field, Scope};

const KEYLESS_TOMBSTONE_ERROR: &str = "`key` in [mapping] is missing for this tombstone, so it would delete \
    nothing; build it from `key` or `headers`, or set `tombstones = \"drop\"` on a step or sink";
const INVALID_TIMESTAMP_ERROR: &str =
    "`timestamp` in [mapping] must be an RFC 3339 time or a number of milliseconds, within the years 1970 to 9999";

#[derive(Clone, Debug, Default)]
pub struct Mapping(Vec<(Target, Template)>);

#[derive(Clone, Debug)]
enum Target {
    Id,
    Name,
    Key,
    Timestamp,
    Header(String),
    Tag(String),
}

impl Mapping {
    pub fn read(item: &Item) -> Option<Mapping> {
        let table = item.read_table()?;
        let read_entry = |target, item: &Item| Some((target, Template::read(item, Scope::Record)?));
        let mut entries = Vec::new();
        for (key, target) in [("id", Target::Id), ("name", Target::Name), ("key", Target::Key)] {
            entries.extend(table.get(key).map(|item| read_entry(target, &item)));
        }
        entries.extend(table.get("timestamp").map(|item| Some((Target::Timestamp, read_timestamp_template(&item)?))));
        for (key, target) in [("headers", Target::Header as fn(String) -> Target), ("tags", Target::Tag)] {
            let is_name = |_: &str, item: &Item| !item.is_inline_table();
            let templates = table.read_optional(key, |item| item.flatten_table(&is_name)).unwrap_or_default();
            entries.extend(templates.into_iter().map(|(name, item)| read_entry(target(name), &item)));
        }
        collect_all(entries).map(Mapping)
    }

    pub(super) fn sets_key(&self) -> bool {
        self.0.iter().any(|(target, _)| matches!(target, Target::Key))
    }

    pub(super) fn iter_fields_mut(&mut self) -> impl Iterator<Item = &mut Field> {
        self.0.iter_mut().flat_map(|entry| entry.1.iter_fields_mut())
    }

    /// All templates read `pending` as the steps left it, regardless of the order of the entries. The error is the
    /// reason why the record is poison if a sink accepts the event.
    #[inline]
    pub(super) fn apply_to_event(
        &self,
        plan: &Plan,
        batch: &Batch,
        scratch: &mut Scratch,
        pending: &mut PendingEvent,
        text: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        let (original, shared_below, mut result) = (*pending, scratch.pair_count(), Ok(()));
        for (target, template) in &self.0 {
            let is_complete = template.render_text(EventView { batch, scratch, pending: &original }, text).is_ok();
            // Records that lack a path must not all get the same key or id.
            let is_distinct = is_complete && !text.is_empty();
            match target {
                Target::Id => pending.id = is_distinct.then(|| scratch.store_bytes(text)),
                Target::Key => scratch.set_key(pending, is_distinct.then_some(&text[..]), plan.decodes_keys),
                Target::Timestamp if !is_complete => {}
                Target::Timestamp => match parse_record_timestamp(text) {
                    Some(millis) => pending.timestamp = Some(millis),
                    None => result = Err(INVALID_TIMESTAMP_ERROR),
                },
                Target::Name => pending.name = Some(scratch.store_bytes(text)),
                Target::Header(name) => {
                    pending.headers =
                        scratch.replace_pair(batch, pending.headers, shared_below, name.as_bytes(), Some(Some(text)))
                }
                Target::Tag(name) => {
                    pending.tags =
                        scratch.replace_pair(batch, pending.tags, shared_below, name.as_bytes(), Some(Some(text)))
                }
            }
        }
        if pending.raw.is_none() && pending.key.is_none() && original.key.is_some() {
            return Err(KEYLESS_TOMBSTONE_ERROR);
        }
        result
    }
}

fn read_timestamp_template(item: &Item) -> Option<Template> {
    let template = Template::read(item, Scope::Record)?;
    if template.as_literal().is_some_and(|text| parse_record_timestamp(text.as_bytes()).is_none()) {
        return item.report_invalid("must be a path, a template, or a time within the years 1970 to 9999");
    }
    Some(template)
}

/// Returns milliseconds since the Unix epoch, which Kafka requires to be non-negative.
fn parse_record_timestamp(text: &[u8]) -> Option<i64> {
    let time = parse_timestamp(text, TimeUnit::Milliseconds)?;
    (time >= jiff::Timestamp::UNIX_EPOCH).then(|| time.as_millisecond())
}
