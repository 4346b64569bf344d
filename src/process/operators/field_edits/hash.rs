//! The `hash` step: replaces fields with their HMAC-SHA-256.

use super::pattern::{Pattern, read_pattern_list};
use super::{FieldEdit, create_step, push_edited_event};
use crate::config::{Item, Table};
use crate::guest::HmacKey;
use crate::json::{self, PatternSegment, Segment};
use crate::process::chunk_context::ChunkContext;
use crate::process::condition::TombstonePolicy;
use crate::process::operators::StepConfig;
use crate::process::pending_event::PendingEvent;

pub const OPTION_KEYS: &[&str] = &["secret"];

#[derive(Clone)]
struct HashFields {
    patterns: Vec<Pattern>,
    key: HmacKey,
}

pub fn read_step(item: &Item, table: &Table, tombstones: TombstonePolicy) -> Option<Box<dyn StepConfig>> {
    let key = table.read_required("secret", |item| match item.read_string()? {
        secret if secret.is_empty() => item.report_invalid("must not be empty"),
        secret => Some(HmacKey::new(secret.as_bytes())),
    });
    let patterns = read_pattern_list(item)?.into_iter().map(|entry| entry.0).collect();
    Some(create_step(HashFields { patterns, key: key? }, tombstones))
}

impl FieldEdit for HashFields {
    fn replaces_column(&self, name: &str) -> bool {
        let is_column = |pattern: &Pattern| matches!(&pattern.segments[..], [PatternSegment::Exact(Segment::Member(member))] if member == name);
        self.patterns.iter().any(is_column)
    }

    fn edit_event(&self, context: &mut ChunkContext, pending: PendingEvent, _: &mut Vec<u8>) -> Result<(), String> {
        push_edited_event(context, pending, |editor| {
            self.patterns.iter().try_for_each(|pattern| {
                editor
                    .replace_matches(&pattern.segments, |json, out| self.write_hash(json, out))
                    .map_err(|reason| format!("cannot hash `{}`: {reason}", pattern.name))
            })
        })
    }
}

impl HashFields {
    fn write_hash(&self, json: &[u8], out: &mut Vec<u8>) -> Result<(), &'static str> {
        match json {
            b"null" => out.extend_from_slice(json),
            // Equal containers can differ in member order and escapes, and so would have different hashes.
            [b'{' | b'[', ..] => return Err("it is an object or array; list its fields, or use `[*]`"),
            [b'"', ..] => json::write_string(out, &self.key.compute_hex_digest(&json::unquote_string(json))),
            _ => json::write_string(out, &self.key.compute_hex_digest(json)),
        }
        Ok(())
    }
}
