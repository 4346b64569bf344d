//! Builds a pipeline from two URLs by generating a config file's text and parsing it with the regular config reader.

mod endpoint;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::Context;
use endpoint::{Direction, Endpoint};
use tempfile::TempDir;
use toml::{Table, Value};

use crate::config::{ConfigError, ConfigErrors, Location};
use crate::kafka::{AdminClient, Properties};
use crate::pipeline::Spec;
use crate::sink::SinkConfig;
use crate::source::{KafkaConfig, OffsetStore, SourceConfig};

/// Placeholder config file name. It has no directory, so relative paths resolve against the working directory.
const CONFIG_NAME: &str = "the command line";
/// Maximum attempts for a topic metadata request. Each attempt has a timeout of a few seconds.
const MAX_METADATA_ATTEMPTS: usize = 4;

/// The `[[step]]` table of one module.
pub type Step = Table;

pub struct CopyJob {
    pub spec: Spec,
    /// Holds the offsets file for the duration of a copy that has no `group_id` or `offsets_file`.
    _offsets_directory: Option<TempDir>,
}

impl CopyJob {
    /// For a Kafka-to-Kafka copy, fetches the partition counts from both clusters.
    pub fn new(from: &str, to: &str, steps: Vec<Step>) -> anyhow::Result<CopyJob> {
        let (from, to) = (Endpoint::parse(Direction::From, from), Endpoint::parse(Direction::To, to));
        let (has_offsets_file, has_partition_count) = (from.has_key("offsets_file"), to.has_key("partitions"));
        // A mapper may change a record's key, and therefore its target partition.
        let can_keep_partition = !to.has_key("partition") && !steps.iter().any(|step| step.contains_key("map"));
        let mut spec = build_spec(from, to, steps)?;
        let mut _offsets_directory = None;
        if let SourceConfig::Kafka(source) = &mut spec.source {
            if matches!(source.offset_store, OffsetStore::File(_)) && !has_offsets_file {
                let directory =
                    TempDir::with_prefix("wasmweir-copy-").context("cannot create a temporary directory")?;
                source.offset_store = OffsetStore::File(directory.path().join("offsets"));
                tracing::info!(
                    "offsets are not persisted without `group_id` or `offsets_file`; a later run will not resume"
                );
                _offsets_directory = Some(directory);
            }
            if let Some(SinkConfig::Kafka(sink)) = spec.sinks.first_mut()
                && let Some(partition_count) = fetch_source_partition_count(source)?
            {
                if let Some(new_topic) = sink.create.as_mut().filter(|_| !has_partition_count) {
                    new_topic.partitions = partition_count;
                }
                let existing = fetch_partition_count(&sink.properties, sink.topic.as_deref().unwrap_or_default())?;
                sink.keep_partition |= can_keep_partition
                    && existing.or(sink.create.as_ref().map(|new_topic| new_topic.partitions)) == Some(partition_count);
            }
        }
        Ok(CopyJob { spec, _offsets_directory })
    }
}

/// Returns the partition count if `source` subscribes to exactly one topic and that topic exists.
fn fetch_source_partition_count(source: &KafkaConfig) -> anyhow::Result<Option<i32>> {
    match source.subscription.list_named_topics()[..] {
        [topic] => fetch_partition_count(&source.properties, topic),
        _ => Ok(None),
    }
}

fn fetch_partition_count(properties: &Properties, topic: &str) -> anyhow::Result<Option<i32>> {
    let cluster = AdminClient::new(properties)?;
    let fetch_topics = || cluster.fetch_partition_counts(Some(topic));
    Ok((1..MAX_METADATA_ATTEMPTS).find_map(|_| fetch_topics().ok()).map_or_else(fetch_topics, Ok)?.get(topic).copied())
}

fn build_spec(from: Endpoint, to: Endpoint, steps: Vec<Step>) -> Result<Spec, ConfigErrors> {
    let has_secret = from.has_secret || to.has_secret;
    Spec::from_text(Path::new(CONFIG_NAME), &generate_config(from, to, steps)?).map_err(|errors| {
        let mut errors = translate_errors(errors);
        errors.0.iter_mut().filter(|_| has_secret).for_each(redact_property_name);
        errors
    })
}

/// Redacts the name of an unknown Kafka property, which may be the remainder of a password that contains `&`.
/// The matched texts must equal the messages in `kafka::properties` and `kafka::security::java`.
fn redact_property_name(error: &mut ConfigError) {
    let Some((_, reason)) = error.message.rsplit_once("` ") else { return };
    if reason == "is not a Kafka property" || reason.starts_with("is only for Java clients") {
        error.message = format!("a parameter with a dot in its name {reason}; in a value, write %26 for &");
    }
}

/// Generates the TOML text of the pipeline config.
fn generate_config(mut from: Endpoint, mut to: Endpoint, steps: Vec<Step>) -> Result<String, ConfigErrors> {
    ConfigErrors(from.errors.drain(..).chain(to.errors.drain(..)).collect()).into_result(Some(()))?;
    let mut config = Table::new();
    config.insert("name".into(), "copy".into());
    // Postgres rows and HTTP batch arrays require JSON.
    let sends_json = to.has_type("postgres") || to.has_key("batch");
    if sends_json {
        config.insert("envelope".into(), "value-only".into());
    } else if !to.has_key("encoder") {
        to.set("encoder", "original");
    }
    if !from.has_key("decoder") && !sends_json && steps.is_empty() {
        // A file sink writes one value per line, so it must know whether a line break is JSON whitespace. An HTTP sink
        // must know whether the body is JSON to set its content type.
        from.set("decoder", if to.has_type("file") || to.has_type("http") { "auto" } else { "raw" });
    }
    config.insert("source".into(), from.table.into());
    config.insert("step".into(), Value::Array(steps.into_iter().map(Value::Table).collect()));
    config.insert("sink".into(), Table::from_iter([("out".to_owned(), Value::Table(to.table))]).into());
    config.iter_mut().for_each(|(_, value)| escape_variables(value));
    Ok(config.to_string())
}

/// Escapes `${…}`: the shell has already expanded variables, so any that remain are literal text.
fn escape_variables(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace("${", "$${"),
        Value::Array(values) => values.iter_mut().for_each(escape_variables),
        Value::Table(table) => table.iter_mut().for_each(|(_, value)| escape_variables(value)),
        _ => {}
    }
}

/// Rewrites config errors to refer to the URLs and their parameters instead of the generated config file.
pub fn translate_errors(errors: ConfigErrors) -> ConfigErrors {
    ConfigErrors(errors.0.into_iter().map(translate_error).collect())
}

fn translate_error(ConfigError { message, help, .. }: ConfigError) -> ConfigError {
    let help = help.filter(|help| !help.contains('[') && !help.contains("topic_pattern"));
    let url_error =
        [(Direction::From, "`source"), (Direction::To, "`sink.out")].into_iter().find_map(|(direction, table)| {
            let (key, rest) = message.strip_prefix(table)?.split_once('`')?;
            let key = key.strip_prefix(".kafka").unwrap_or(key).trim_start_matches('.');
            let subject = match key {
                "" | "url" => "the URL".to_owned(),
                "listen" | "bootstrap.servers" => "the address".to_owned(),
                "path" => "the path".to_owned(),
                "topics" => "`topic`".to_owned(),
                "headers.authorization" => "the token".to_owned(),
                key => format!("`{key}`"),
            };
            Some((direction.to_location(), subject + rest))
        });
    let (location, message) = url_error
        .unwrap_or_else(|| (Location { file: CONFIG_NAME.into(), line: 0 }, message.replacen("`step.", "`--", 1)));
    ConfigError { location, message, help }
}
