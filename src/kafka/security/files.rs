//! Reads `properties_file` (Java client properties) and `credentials_file` (JSON).

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs::{UTF_8, WINDOWS_1252};
use java_properties::{LineContent, PropertiesIter};
use serde_json::Value;

use super::{MECHANISM, PROTOCOL, Setting};
use crate::config::{Item, collect_all};

/// Several times the size of a trust store with every public root certificate.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// The keys of a credentials file, and the properties that they set.
const CREDENTIAL_KEYS: [(&str, &str); 8] = [
    ("sasl.username", "sasl.username"),
    ("sasl.password", "sasl.password"),
    ("sasl.mechanism", MECHANISM),
    ("ssl.ca_location", "ssl.ca.location"),
    ("ssl.certificate_location", "ssl.certificate.location"),
    ("ssl.key_location", "ssl.key.location"),
    ("ssl.key_password", "ssl.key.password"),
    ("security_protocol", PROTOCOL),
];

pub fn read_file(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("file size exceeds {}", bytesize::ByteSize(MAX_FILE_BYTES))));
    }
    Ok(bytes)
}

pub fn format_read_error(error: io::Error) -> String {
    format!("names a file that cannot be read: {error}")
}

fn read_text_file(item: &Item) -> Option<(PathBuf, String)> {
    let file = item.track_file(item.read_path()?);
    let bytes = read_file(&file).map_or_else(|error| item.report_invalid(format_read_error(error)), Some)?;
    // A byte order mark overrides this encoding.
    let encoding = if std::str::from_utf8(&bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    Some((file, encoding.decode(&bytes).0.into_owned()))
}

pub fn read_properties_file<'a>(item: &Item<'a>) -> Option<Vec<Setting<'a>>> {
    let (file, text) = read_text_file(item)?;
    // Trailing whitespace would corrupt a value or a line continuation. The parser drops a final line that ends with a
    // continuation, so a newline is appended.
    let lines: Vec<_> = text.lines().map(str::trim_end).collect();
    let text = lines.join("\n") + "\n";
    collect_all(PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8).filter_map(|line| match line {
        Ok(line) => {
            let (LineContent::KVPair(name, value), line_number) = (line.content(), line.line_number()) else {
                return None;
            };
            // On a malformed line the parsed name may be part of a password, so it is not reported.
            let is_name = name.contains('.') && name.chars().all(|c| c.is_ascii_lowercase() || "._".contains(c));
            let location = if is_name && !value.is_empty() {
                format!("`{name}` on line {line_number}")
            } else {
                format!("line {line_number}")
            };
            Some(Some(Setting::from_file(item, &file, location, name, value)))
        }
        Err(error) => {
            let line_number = error.line_number().unwrap_or(1);
            // The parser also processes escapes in comments.
            let is_comment = lines.get(line_number - 1).is_some_and(|line| line.trim_start().starts_with(['#', '!']));
            let message = format!("names {}, where line {line_number} has an invalid `\\u` escape", file.display());
            (!is_comment).then(|| item.report_invalid_with_help(message, "write a backslash as `\\\\`"))
        }
    }))
}

/// Returns the settings, and whether the file has an `ssl` block.
pub fn read_credentials_file<'a>(item: &Item<'a>) -> Option<(Vec<Setting<'a>>, bool)> {
    let (file, text) = read_text_file(item)?;
    let root = match serde_json::from_str(&text) {
        Ok(Value::Object(root)) => root,
        Ok(_) => return item.report_invalid(format!("names {}, which must contain a JSON object", file.display())),
        Err(error) => return item.report_invalid(format!("names {}, which is not JSON: {error}", file.display())),
    };
    let mut entries = Vec::new();
    for (key, value) in &root {
        match value {
            Value::Object(block) if key == "sasl" || key == "ssl" => {
                entries.extend(block.iter().map(|(inner, value)| (format!("{key}.{inner}"), value)));
            }
            _ => entries.push((key.clone(), value)),
        }
    }
    let create_setting = |key: &str| Setting::from_file(item, &file, format!("`{}`", key.escape_debug()), key, "");
    let mut settings = collect_all(entries.iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| {
        match (CREDENTIAL_KEYS.iter().find(|entry| entry.0 == key), value.as_str()) {
            (Some((_, name)), Some(value)) => Some(create_setting(key).derive_setting(name, value)),
            (Some(_), None) => create_setting(key).report_invalid("must be a string"),
            (None, _) if key == "sasl" || key == "ssl" => create_setting(key).report_invalid("must be an object"),
            (None, _) => {
                let keys = CREDENTIAL_KEYS.map(|entry| entry.0).join(", ");
                create_setting(key).report_invalid_with_help("is not a known key", format!("valid keys are {keys}"))
            }
        }
    }))?;
    let has_block = |key: &str| root.get(key).is_some_and(Value::is_object);
    if has_block("sasl") {
        settings.push(create_setting("sasl").derive_implied_setting(MECHANISM, "SCRAM-SHA-256"));
    }
    Some((settings, has_block("ssl")))
}
