//! Replaces connection settings that cannot be interpolated, for a command that connects to no source or sink.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::expand::expand_references;

const PLACEHOLDER: &str = "unset-variable";
const CREDENTIAL_KEYS: [&str; 4] = ["username", "password", "token", "region"];
const ADDRESS_KEYS: [&str; 3] = ["url", "endpoint", "listen"];
const TLS_FILE_KEYS: [&str; 3] = ["ca_file", "cert_file", "key_file"];
/// The keys of a `kafka` table that may set its brokers.
const BROKER_KEYS: [&str; 4] = ["bootstrap.servers", "metadata.broker.list", "properties_file", "credentials_file"];

/// `directory` is the base of `${file:…}` paths.
pub fn replace_unresolved_settings(root: &mut DeTable, directory: &Path) {
    for (name, value) in root.iter_mut() {
        let (name, DeValue::Table(table)) = (&**name.get_ref(), value.get_mut()) else { continue };
        match name {
            "kafka" => replace_kafka_settings(table, directory),
            "source" | "dead_letter" | "schema_registry" | "admin" => replace_connection(table, directory),
            "sink" | "table" => {
                for (_, value) in table.iter_mut() {
                    if let DeValue::Table(table) = value.get_mut() {
                        replace_connection(table, directory);
                    }
                }
            }
            _ => {}
        }
    }
}

fn is_unresolved(value: &Spanned<DeValue>, directory: &Path) -> bool {
    match value.get_ref() {
        DeValue::String(text) => {
            expand_references(text, |path| directory.join(path), |name| std::env::var(name).ok(), |_, value, _| value)
                .is_err()
        }
        DeValue::Array(values) => values.iter().any(|value| is_unresolved(value, directory)),
        DeValue::Table(table) => table.values().any(|value| is_unresolved(value, directory)),
        _ => false,
    }
}

/// Replaces the address and the credentials together, so that a schema registry is never sent a placeholder.
fn replace_connection(table: &mut DeTable, directory: &Path) {
    let mut keys = CREDENTIAL_KEYS.into_iter().chain(ADDRESS_KEYS).chain(TLS_FILE_KEYS);
    let is_incomplete = keys.any(|key| table.get(key).is_some_and(|value| is_unresolved(value, directory)));
    let kind = table.get("type").and_then(|kind| kind.get_ref().as_str());
    let scheme = if kind.is_some_and(|kind| kind.eq_ignore_ascii_case("postgres")) { "postgres" } else { "https" };
    for (name, value) in table.iter_mut() {
        match (&**name.get_ref(), value.get_mut()) {
            ("kafka", DeValue::Table(kafka)) => replace_kafka_settings(kafka, directory),
            ("headers", DeValue::Table(headers)) => replace_headers(headers, directory),
            _ if !is_incomplete => {}
            ("listen", value) => *value = DeValue::String("127.0.0.1:0".into()),
            ("url" | "endpoint", value) => *value = DeValue::String(format!("{scheme}://{PLACEHOLDER}.invalid").into()),
            (name, value) if CREDENTIAL_KEYS.contains(&name) => *value = DeValue::String(PLACEHOLDER.into()),
            _ => {}
        }
    }
    for key in TLS_FILE_KEYS.into_iter().filter(|_| is_incomplete) {
        table.remove(key);
    }
}

fn replace_headers(headers: &mut DeTable, directory: &Path) {
    for (_, value) in headers.iter_mut().filter(|(_, value)| is_unresolved(value, directory)) {
        *value.get_mut() = DeValue::String(PLACEHOLDER.into());
    }
}

/// Keeps only the brokers and the group, on which the validity of other settings depends.
fn replace_kafka_settings(table: &mut DeTable, directory: &Path) {
    if !table.values().any(|value| is_unresolved(value, directory)) {
        return;
    }
    let mut settings = Vec::new();
    flatten_table(std::mem::take(table), "", &mut settings);
    for (name, value) in settings {
        let (name, text) = match name.as_str() {
            "group.id" => ("group.id", PLACEHOLDER.to_owned()),
            // The two clusters of a mirror stay distinct.
            name if BROKER_KEYS.contains(&name) => ("bootstrap.servers", build_broker_placeholder(value.get_ref())),
            _ => continue,
        };
        table.insert(Spanned::new(value.span(), name.into()), Spanned::new(value.span(), DeValue::String(text.into())));
    }
}

fn build_broker_placeholder(value: &DeValue) -> String {
    let first = value.as_array().and_then(|values| values.first()).map_or(value, Spanned::get_ref);
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(first.as_str());
    format!("{PLACEHOLDER}-{hash:x}.invalid:9092")
}

fn flatten_table<'a>(table: DeTable<'a>, prefix: &str, out: &mut Vec<(String, Spanned<DeValue<'a>>)>) {
    for (name, value) in table {
        let (name, span) = (format!("{prefix}{}", name.get_ref()), value.span());
        match value.into_inner() {
            DeValue::Table(table) => flatten_table(table, &format!("{name}."), out),
            value => out.push((name, Spanned::new(span, value))),
        }
    }
}
