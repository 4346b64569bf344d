//! The `[kafka]` tables: Kafka property names, validated and forwarded to librdkafka.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::NativeClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaType;

use super::catalog::{NAMES, get_canonical_name};
use super::client::Client;
use super::security::{self, Setting, Settings};
use super::{AdminClient, Guarantee};
use crate::config::{Item, Table, suggest_name};

const SERVERS: &str = "metadata.broker.list";

/// Contains secrets, so it does not implement `Debug`. Aliases are stored under their canonical name.
#[derive(Clone, Default, PartialEq)]
pub struct Properties {
    values: BTreeMap<String, String>,
    /// A config error prevented reading a file or a security setting, so a missing property may in fact be set.
    is_partial: bool,
    /// Whether the credentials file, if there is one, has an `ssl` block.
    credentials_use_tls: Option<bool>,
}

impl Properties {
    /// Reads one `kafka` table and the files that it references.
    pub fn read(table: &Item, guarantee: Guarantee) -> Properties {
        let settings = Settings::read(table);
        let (mut values, mut is_partial) = (BTreeMap::new(), settings.is_partial);
        for (name, setting) in &settings.by_name {
            let canonical_name = get_canonical_name(name).or_else(|| report_unknown_property(setting));
            let value = canonical_name.and_then(|name| {
                security::normalize_value(name, setting)
                    .filter(|value| validate_property(name, value, guarantee, setting).is_some())
            });
            is_partial |= value.is_none() && security::is_security_property(name);
            // A property with an invalid value still counts as set, so that it is not also reported as missing.
            values.extend(canonical_name.map(|name| (name.to_owned(), value.unwrap_or_default())));
        }
        Properties { values, is_partial, credentials_use_tls: settings.credentials_use_tls }
    }

    /// Returns the properties of the source or sink in `table`: `self`, overridden by its own `kafka` table. A table
    /// that sets `bootstrap.servers` inherits nothing, so that credentials are never sent to another cluster.
    pub fn resolve_for_table(&self, table: &Table, guarantee: Guarantee) -> Option<Properties> {
        let mut overrides = table.get("kafka").map(|item| Properties::read(&item, guarantee)).unwrap_or_default();
        if overrides.get(SERVERS).is_none() {
            overrides = self.with_overrides(overrides);
        }
        // An empty security property only serves to override an inherited value.
        overrides
            .values
            .retain(|name, value| !security::is_security_property(name) || !value.is_empty() && !overrides.is_partial);
        match (overrides.get(SERVERS).is_some(), overrides.is_partial) {
            (false, false) => table
                .item()
                .report_invalid_with_help("has no Kafka brokers configured", "set `bootstrap.servers` in [kafka]"),
            (has_servers, true) => has_servers.then_some(overrides),
            (true, false) => {
                let use_tls = overrides.credentials_use_tls.take();
                security::resolve_protocol(overrides, use_tls)
                    .map_or_else(|error| table.item().report_invalid(error), Some)
            }
        }
    }

    fn with_overrides(&self, overrides: Properties) -> Properties {
        let mut values = self.values.clone();
        values.retain(|name, _| !security::is_overridden(name, |other_key| overrides.values.contains_key(other_key)));
        values.extend(overrides.values);
        Properties {
            values,
            is_partial: self.is_partial || overrides.is_partial,
            // `Some(true)` is the maximum: overriding the credentials does not disable inherited TLS.
            credentials_use_tls: self.credentials_use_tls.max(overrides.credentials_use_tls),
        }
    }

    /// Takes the TLS and SASL properties of `new`. Blocks to test them on the cluster.
    pub fn rotate_credentials(&mut self, new: &Properties) -> anyhow::Result<()> {
        // Credentials are never sent to another cluster.
        anyhow::ensure!(
            self.get_servers() == new.get_servers(),
            "`bootstrap.servers` has changed, which requires a restart"
        );
        self.values.retain(|name, _| !security::is_security_property(name));
        self.values.extend(new.values.clone().into_iter().filter(|(name, _)| security::is_security_property(name)));
        AdminClient::new(self)?.get_cluster_id().map(drop)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(get_canonical_name(name)?).map(String::as_str)
    }

    pub fn get_duration(&self, name: &str) -> Option<Duration> {
        self.get(name)?.parse().ok().map(Duration::from_millis)
    }

    pub fn get_servers(&self) -> &str {
        self.get(SERVERS).unwrap_or_default()
    }

    pub fn list_names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    /// Adds the defaults in which a source differs from librdkafka.
    pub fn with_source_defaults(self) -> Properties {
        // A resumed partition waits for the fetch in flight.
        self.with_default("fetch.wait.max.ms", 100).with_default("topic.metadata.refresh.interval.ms", 5_000)
    }

    pub(super) fn resolve_defaults(&self) -> anyhow::Result<ResolvedProperties> {
        // The error would include the rejected value.
        let native = self.to_client_config().create_native_config().ok();
        native.map(ResolvedProperties).ok_or_else(|| anyhow::anyhow!("the Kafka client rejected its properties"))
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Properties {
        self.values.insert(
            get_canonical_name(name).expect("name must be a librdkafka property").to_owned(),
            value.to_string(),
        );
        self
    }

    pub fn with_default(self, name: &str, value: impl ToString) -> Properties {
        if self.get(name).is_some() { self } else { self.with(name, value) }
    }

    pub fn without(mut self, name: &str) -> Properties {
        self.values.remove(get_canonical_name(name).expect("name must be a librdkafka property"));
        self
    }

    /// Checks that librdkafka accepts this combination of properties, for a consumer or a producer. Opens no
    /// connection.
    pub fn validate_offline(&self, is_consumer: bool) -> anyhow::Result<()> {
        let kind = if is_consumer { RDKafkaType::RD_KAFKA_CONSUMER } else { RDKafkaType::RD_KAFKA_PRODUCER };
        let mut offline = self.clone().without(SERVERS).without(security::METHOD).with(security::RELOGIN, 0);
        offline.values.retain(|_, value| !value.is_empty());
        Client::new(&offline, kind).map(drop)
    }

    pub(super) fn to_client_config(&self) -> ClientConfig {
        let values = self.clone().with_default("client.id", "wasmweir").values;
        let mut config: ClientConfig =
            values.into_iter().filter(|(name, _)| !security::is_wasmweir_property(name)).collect();
        let is_debug_enabled = self.get("debug").is_some();
        config.set_log_level(if is_debug_enabled {
            rdkafka::config::RDKafkaLogLevel::Debug
        } else {
            // Broker disconnects are logged only at this level.
            rdkafka::config::RDKafkaLogLevel::Info
        });
        config
    }
}

/// Properties as librdkafka normalizes them, with its defaults for those that are not set.
pub(super) struct ResolvedProperties(NativeClientConfig);

impl ResolvedProperties {
    pub fn get_text(&self, name: &str) -> String {
        self.0.get(name).unwrap_or_default().trim_end_matches('\0').to_owned()
    }

    /// Returns the default of `T` for a value that it cannot represent, such as -1.
    pub fn get_parsed<T: FromStr + Default>(&self, name: &str) -> T {
        self.get_text(name).parse().unwrap_or_default()
    }

    pub fn get_duration(&self, name: &str) -> Duration {
        Duration::from_millis(self.get_parsed(name))
    }
}

fn report_unknown_property<T>(setting: &Setting) -> Option<T> {
    let names = NAMES.keys().map(String::as_str).chain(security::FILE_KEYS);
    let help = match suggest_name(&setting.name.replace(['_', '-'], "."), names) {
        Some(suggestion) => format!("did you mean `{suggestion}`?"),
        None => {
            "see librdkafka's CONFIGURATION.md for valid names; some Java client properties are not supported".into()
        }
    };
    setting.report_invalid_with_help("is not a Kafka property", help)
}

fn validate_property(name: &str, value: &str, guarantee: Guarantee, setting: &Setting) -> Option<()> {
    if security::is_wasmweir_property(name) || security::is_security_property(name) && value.is_empty() {
        return Some(());
    }
    let native = match ClientConfig::new().set(name, value).create_native_config() {
        Ok(native) => native,
        // librdkafka's message quotes the value or one list entry, which may be a secret.
        Err(KafkaError::ClientConfig(_, reason, ..)) => {
            let parts = std::iter::once(value).chain(value.split(',').map(str::trim));
            let reason = parts.fold(reason, |reason, part| reason.replace(&format!("\"{part}\""), "…"));
            return setting.report_invalid(format!("is rejected by the Kafka client: {}", reason.trim()));
        }
        Err(_) => return setting.report_invalid("must not contain a NUL character"),
    };
    if name == SERVERS && value.trim().is_empty() {
        return setting.report_invalid("must not be empty");
    }
    let risk = match (name, ResolvedProperties(native).get_text(name).as_str()) {
        ("delivery.report.only.error", "true") => {
            return setting.report_invalid("is set by wasmweir, which requires these events");
        }
        ("transactional.id", _) if guarantee != Guarantee::ExactlyOnce => {
            return setting.report_invalid_with_help(
                "applies only to transactions",
                "set `guarantee = \"exactly-once\"` in [delivery]",
            );
        }
        ("isolation.level", "read_uncommitted") if guarantee == Guarantee::ExactlyOnce => {
            return setting.report_invalid("would read records of aborted transactions, which violates `exactly-once`");
        }
        ("enable.auto.commit", "true") => "would commit records before they are delivered",
        ("request.required.acks", acks) if acks != "-1" => {
            "would count events as delivered before all replicas have them"
        }
        ("enable.idempotence", "false") => "would allow retries to reorder events",
        _ => return Some(()),
    };
    if guarantee == Guarantee::AtMostOnce {
        return Some(());
    }
    setting.report_invalid_with_help(
        risk,
        "remove it, or set `guarantee = \"at-most-once\"` in [delivery] if records may be lost",
    )
}
