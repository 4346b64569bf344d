//! The `avro-confluent` encoder.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::registry::{Query, RegisteredSchema, Registries, Registry, RuleMode, Schema};
use super::{RecordPart, TranscodeError};
use crate::config::{Item, Table};
use crate::json::{self, Cursor};
use crate::task::Stall;

#[derive(Clone)]
pub struct AvroEncoder {
    part: RecordPart,
    registry: Arc<Registry>,
    query: Query,
    /// The schema from a local file, which has no ID.
    local_schema: Option<Arc<RegisteredSchema>>,
    can_register: bool,
}

/// An encoder bound to its currently resolved schema.
pub struct AvroWriter(RecordPart, Arc<RegisteredSchema>);

impl AvroEncoder {
    /// `item` is the setting that selected this encoder. The default subject is derived from a fixed `topic`.
    pub fn from_config(
        item: &Item,
        table: &Table,
        part: RecordPart,
        topic: Option<&str>,
        registries: &Registries,
    ) -> Option<Self> {
        let subject_key = part.select_name("key_subject", "subject");
        let local_schema = table.get(part.select_name("key_schema", "schema")).map(|item| super::read_avro_file(&item));
        let subject = match (table.get(subject_key), topic) {
            (Some(item), _) => item.read_parsed("the name of a subject", |name| {
                // As a URL path segment, these names would address a different resource.
                Some(name.to_owned()).filter(|name| !matches!(name.as_str(), "" | "." | ".."))
            }),
            (None, Some(topic)) => Some(format!("{topic}-{}", part.as_str())),
            (None, None) => {
                item.report_invalid(format!("requires `{subject_key}`, because the sink has no fixed topic"))
            }
        };
        let (registry, subject) = (registries.require_confluent(item)?, subject?.into());
        let Some((text, schema)) = local_schema.map_or(Some(None), |parsed| parsed.map(Some))? else {
            return Some(AvroEncoder {
                part,
                registry,
                query: Query::Latest(subject),
                local_schema: None,
                can_register: false,
            });
        };
        let local_schema = Some(RegisteredSchema::from_local(Schema::Avro(schema)));
        Some(AvroEncoder {
            part,
            registry,
            query: Query::Register { subject, schema: text.into() },
            local_schema,
            can_register: true,
        })
    }

    /// Makes every writer behave as in a dry run.
    pub fn disable_registration(&mut self) {
        self.can_register = false;
    }

    /// With `dry_run`, nothing is registered, and a local schema has ID 0.
    pub fn create_writer(&self, dry_run: bool) -> Result<AvroWriter, Stall> {
        let local_schema = self.local_schema.clone().filter(|_| dry_run || !self.can_register);
        let registered = local_schema.map_or_else(|| self.registry.get_schema(&self.query), Ok);
        match registered {
            Ok(registered) => self.validate_schema(registered).map_err(Stall::Transient),
            Err(TranscodeError::Stall(stall)) => Err(stall),
            Err(TranscodeError::Poison(reason)) => Err(Stall::Transient(reason)),
        }
    }

    /// Verifies that the encoder can use the subject's latest schema or, with a local schema, that the subject has no
    /// rules. Blocks, and registers nothing.
    pub fn check_subject(&self) -> anyhow::Result<()> {
        if let Query::Register { subject, .. } = &self.query {
            // A subject that does not exist yet has no rules.
            let query = Query::Latest(subject.clone());
            let latest = self.registry.fetch_blocking(&query).ok().flatten();
            return latest
                .map_or(Ok(()), |latest| latest.check_rules(RuleMode::Write, &query))
                .map_err(anyhow::Error::msg);
        }
        let registered = self.registry.fetch_blocking(&self.query)?;
        registered.map_or(Ok(()), |registered| {
            self.validate_schema(Arc::new(registered)).map(drop).map_err(anyhow::Error::msg)
        })
    }

    fn validate_schema(&self, registered: Arc<RegisteredSchema>) -> Result<AvroWriter, String> {
        registered.check_rules(RuleMode::Write, &self.query)?;
        match &registered.schema {
            Schema::Avro(_) => Ok(AvroWriter(self.part, registered)),
            other => Err(format!("{} is {}, not Avro", self.query, other.get_format_name())),
        }
    }
}

impl AvroWriter {
    /// Appends valid JSON as a framed datum.
    #[inline]
    pub fn write_json(&self, json: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let (schema, part) = (self.write_framing(out), self.0.as_str());
        if !schema.is_bytes() {
            return schema.encode_json(json, out).map_err(|error| {
                format!("`{part}{}` does not match the schema: it {}", error.format_path(), error.reason())
            });
        }
        // Confluent's deserializers expect a top-level `bytes` value without a length prefix.
        let decoded = Cursor::new(json).read_string().and_then(|text| BASE64_STANDARD.decode_vec(text, out).ok());
        decoded.ok_or_else(|| format!("`{part}` does not match the schema: it must be a base64 string"))
    }

    /// Like [`AvroWriter::write_json`], for a key that has no decoder. Encodes `text` as a string, or else as JSON.
    pub fn write_text(&self, text: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let (start, mut quoted) = (out.len(), Vec::new());
        if self.write_framing(out).is_bytes() {
            out.extend_from_slice(text);
            return Ok(());
        }
        if !json::write_utf8(&mut quoted, text) {
            return Err("the key is not valid UTF-8; set `key_decoder` to decode it".into());
        }
        out.truncate(start);
        self.write_json(&quoted, out).or_else(|string_error| {
            out.truncate(start);
            let repaired = json::validate_json(text).map_err(|_| string_error)?.replace_lone_surrogates(text);
            self.write_json(repaired.as_deref().unwrap_or(text), out)
        })
    }

    #[inline]
    fn write_framing(&self, out: &mut Vec<u8>) -> &super::avro::Schema {
        let RegisteredSchema { id, schema: Schema::Avro(schema), .. } = &*self.1 else {
            unreachable!("validate_schema accepts only Avro")
        };
        out.push(0);
        out.extend_from_slice(&id.to_be_bytes());
        schema
    }
}
