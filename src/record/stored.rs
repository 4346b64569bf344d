//! The `records` file format: one JSON object per line, versioned and lossless.

use anyhow::{Context, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::{Batch, Epoch, RecordPosition};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    version: u32,
    topic: String,
    partition: i32,
    offset: i64,
    /// Milliseconds since the Unix epoch.
    timestamp: Option<i64>,
    key: Option<Bytes>,
    #[serde(default)]
    headers: Vec<(Bytes, Option<Bytes>)>,
    /// Required although it may be null: an omitted `value` must not be read as a tombstone.
    #[serde(deserialize_with = "Option::deserialize")]
    value: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<Failure>,
}

/// The failure that caused a record to be dead-lettered.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub time: String,
    pub stage: String,
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
}

/// Bytes as JSON: a string, or `{"base64": …}` if they are not UTF-8 or escapes would more than double a long text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Bytes {
    Text(String),
    Binary { base64: String },
}

impl Bytes {
    pub fn new(bytes: &[u8]) -> Bytes {
        // `\u0000` takes six bytes.
        let escape_bytes = || 5 * bytes.iter().filter(|byte| **byte < b' ' && !b"\t\n\r".contains(byte)).count();
        match str::from_utf8(bytes) {
            Ok(text) if bytes.len() <= 1024 || escape_bytes() <= bytes.len() => Bytes::Text(text.to_owned()),
            _ => Bytes::Binary { base64: BASE64_STANDARD.encode(bytes) },
        }
    }

    pub fn into_vec(self) -> anyhow::Result<Vec<u8>> {
        match self {
            Bytes::Text(text) => Ok(text.into_bytes()),
            Bytes::Binary { base64 } => BASE64_STANDARD.decode(base64).ok().context("the line contains invalid base64"),
        }
    }
}

/// Appends one record, without a line ending.
pub fn write_record(out: &mut Vec<u8>, batch: &Batch, index: usize, failure: Option<Failure>) {
    let message = batch.messages.get(index);
    let line = Line {
        version: VERSION,
        topic: batch.topic.to_string(),
        partition: batch.partition,
        offset: batch.positions[index].offset,
        timestamp: message.timestamp(),
        key: message.key().map(Bytes::new),
        headers: message.headers().map(|(name, value)| (Bytes::new(name), value.map(Bytes::new))).collect(),
        value: message.value().map(Bytes::new),
        failure,
    };
    serde_json::to_writer(out, &line).expect("writing to memory cannot fail");
}

/// Parses the line `text` and appends its record to `batches`.
pub fn read_record(text: &[u8], epoch: Epoch, source_offset: i64, batches: &mut Vec<Batch>) -> anyhow::Result<()> {
    let Some(line) = serde_json::from_slice::<Line>(text).ok().filter(|line| line.version == VERSION) else {
        bail!("not in the records format: {}", describe_invalid_line(text));
    };
    let decode_optional = |bytes: Option<Bytes>| bytes.map(Bytes::into_vec).transpose();
    let (key, value) = (decode_optional(line.key)?, decode_optional(line.value)?);
    let headers = line.headers.into_iter().map(|(name, value)| Ok((name.into_vec()?, decode_optional(value)?)));
    let headers = headers.collect::<anyhow::Result<Vec<_>>>()?;
    let batch = Batch::get_last_or_push(batches, epoch, &line.topic, line.partition);
    batch.push(RecordPosition { offset: line.offset, source_offset }, key.as_deref(), value.as_deref(), line.timestamp);
    headers.iter().for_each(|(name, value)| batch.messages.push_header(name, value.as_deref()));
    Ok(())
}

/// Describes why `text` is invalid. serde's error is not used because it could include record contents.
fn describe_invalid_line(text: &[u8]) -> String {
    use serde_json::Value;
    fn is_deserializable<'a, T: Deserialize<'a>>(value: &'a Value) -> bool {
        T::deserialize(value).is_ok()
    }
    if text.trim_ascii_start().starts_with(b"[") {
        return "found a JSON array; the file requires one object per line, which `jq -c '.[]'` writes".into();
    }
    let Ok(line) = serde_json::from_slice::<Value>(text) else { return "invalid JSON".into() };
    match line["version"].as_u64() {
        None => return "`version` is missing; plain values require `format = \"lines\"`, or --lines".into(),
        Some(version) if version != u64::from(VERSION) => {
            return format!("unsupported version {version}; expected version {VERSION}");
        }
        Some(_) => {}
    }
    let bytes = "a string, {\"base64\": …} or null";
    let rules = [
        ("topic", line["topic"].is_string(), "a string"),
        ("partition", is_deserializable::<i32>(&line["partition"]), "an integer"),
        ("offset", is_deserializable::<i64>(&line["offset"]), "an integer"),
        ("timestamp", is_deserializable::<Option<i64>>(&line["timestamp"]), "milliseconds or null"),
        ("key", is_deserializable::<Option<Bytes>>(&line["key"]), bytes),
        ("value", line.get("value").is_some_and(is_deserializable::<Option<Bytes>>), bytes),
        (
            "headers",
            line.get("headers").is_none_or(is_deserializable::<Vec<(Bytes, Option<Bytes>)>>),
            "a list of [name, value]",
        ),
    ];
    let violation = rules.iter().find(|rule| !rule.1).map(|(name, _, expected)| format!("`{name}` must be {expected}"));
    violation.unwrap_or("unknown or duplicate field".into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn generate_bytes() -> impl Strategy<Value = Vec<u8>> {
        prop_oneof![any::<Vec<u8>>(), "(?s).{0,8}".prop_map(String::into_bytes)]
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn any_record_round_trips(
            key in prop::option::of(generate_bytes()),
            value in prop::option::of(generate_bytes()),
            headers in prop::collection::vec((generate_bytes(), prop::option::of(generate_bytes())), 0..4),
            timestamp in prop::option::of(0..=i64::MAX),
            offset in any::<i64>(),
        ) {
            let mut batch = Batch::new(Epoch::allocate_next(), "t".into(), 3);
            batch.push(RecordPosition { offset, source_offset: 1 }, key.as_deref(), value.as_deref(), timestamp);
            headers.iter().for_each(|(name, value)| batch.messages.push_header(name, value.as_deref()));
            let (mut line, mut restored) = (Vec::new(), Vec::new());
            write_record(&mut line, &batch, 0, None);
            prop_assert!(!line.contains(&b'\n'));
            read_record(&line, batch.epoch, 1, &mut restored).unwrap();
            prop_assert_eq!(format!("{restored:?}"), format!("{:?}", [batch]));
        }
    }

    #[test]
    fn rejects_unsupported_version() {
        let error = read_record(br#"{"version":2,"other":1}"#, Epoch::allocate_next(), 1, &mut Vec::new()).unwrap_err();
        assert!(error.to_string().contains("version 2"), "{error}");
    }
}
