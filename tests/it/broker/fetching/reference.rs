//! Generates test records, and compares what wasmweir reads with what librdkafka's consumer reads.

use base64::prelude::{BASE64_STANDARD, Engine};
use rdkafka::consumer::BaseConsumer;
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::{Message, Offset};
use serde::Serialize;
use serde_json::json;

use super::*;

pub const READ_COMMITTED: &str = "read_committed";
pub const READ_UNCOMMITTED: &str = "read_uncommitted";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Record {
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

/// A record with its partition and offset.
type LogEntry = ((i64, i64), Record);

/// Returns a record whose fields cycle through null, empty, binary and compressible bytes. Its timestamp is within one
/// second of `base_timestamp`, and does not increase monotonically with `index`.
pub fn generate_record(index: usize, base_timestamp: i64) -> Record {
    let generate_bytes = |variant: usize| match variant % 5 {
        0 => None,
        1 => Some(Vec::new()),
        2 => Some(vec![0, 0xFF, b'\n', index as u8]),
        3 => Some(index.to_string().into_bytes()),
        _ => Some(format!("text {index} ").repeat(40).into_bytes()),
    };
    let header_names = ["z", "é", "z", ""].into_iter().take(index % 7).enumerate();
    Record {
        timestamp: Some(base_timestamp + (index * 337 % 1000) as i64),
        key: generate_bytes(index / 5),
        value: generate_bytes(index),
        headers: header_names.map(|(position, name)| (name.to_owned(), generate_bytes(index + position))).collect(),
    }
}

fn convert_message(message: &OwnedMessage) -> LogEntry {
    let headers = message.headers().into_iter().flat_map(|headers| headers.iter());
    let record = Record {
        timestamp: message.timestamp().to_millis(),
        key: message.key().map(<[u8]>::to_vec),
        value: message.payload().map(<[u8]>::to_vec),
        headers: headers.map(|header| (header.key.to_owned(), header.value.map(<[u8]>::to_vec))).collect(),
    };
    ((i64::from(message.partition()), message.offset()), record)
}

fn get_coordinates(line: &Value) -> (i64, i64) {
    (line["partition"].as_i64().unwrap(), line["offset"].as_i64().unwrap())
}

/// Parses a line of the `records` format.
fn parse_captured_line(line: &Value) -> LogEntry {
    let parse_bytes = |field: &Value| match field {
        Value::Null => None,
        Value::String(text) => Some(text.clone().into_bytes()),
        _ => Some(BASE64_STANDARD.decode(field["base64"].as_str().unwrap()).unwrap()),
    };
    let headers = line["headers"].as_array().unwrap().iter();
    let record = Record {
        timestamp: line["timestamp"].as_i64(),
        key: parse_bytes(&line["key"]),
        value: parse_bytes(&line["value"]),
        headers: headers.map(|header| (header[0].as_str().unwrap().to_owned(), parse_bytes(&header[1]))).collect(),
    };
    (get_coordinates(line), record)
}

/// Returns the envelope of a record under the `raw` decoder, with the timestamp in milliseconds and without the topic.
fn build_envelope(((partition, offset), record): &LogEntry) -> Value {
    let convert_to_text = |bytes: &Option<Vec<u8>>| json!(bytes.as_deref().map(String::from_utf8_lossy));
    let headers: serde_json::Map<String, Value> =
        record.headers.iter().map(|(name, value)| (name.clone(), convert_to_text(value))).collect();
    json!({
        "partition": partition,
        "offset": offset,
        "timestamp": record.timestamp,
        "key": convert_to_text(&record.key),
        "headers": headers,
        "value": record.value.as_ref().map(|value| BASE64_STANDARD.encode(value)),
    })
}

/// Converts an emitted envelope to the form of `build_envelope`.
fn normalize_envelope(mut envelope: Value) -> Value {
    let timestamp = envelope["timestamp"].as_str().map(|text| text.parse::<jiff::Timestamp>().unwrap());
    envelope["timestamp"] = json!(timestamp.map(|timestamp| timestamp.as_millisecond()));
    envelope.as_object_mut().unwrap().remove("topic");
    envelope
}

/// Returns the records from `start_offset` of each partition, ordered by partition.
fn read_with_librdkafka(kafka: &Kafka, topic: &str, isolation_level: &str, start_offset: i64) -> Vec<LogEntry> {
    let group = kafka.prefix_name("reference");
    let settings = [
        ("group.id", group.as_str()),
        ("isolation.level", isolation_level),
        ("check.crcs", "true"),
        ("enable.auto.commit", "false"),
        ("enable.partition.eof", "true"),
        ("fetch.wait.max.ms", "20"),
    ];
    let consumer: BaseConsumer = kafka.create_client_config(&settings).create().unwrap();
    let messages = kafka.read_with_consumer(&consumer, topic, Offset::Offset(start_offset));
    let mut entries: Vec<_> = messages.iter().map(convert_message).collect();
    entries.sort_by_key(|((partition, _), _)| *partition);
    entries
}

#[track_caller]
fn assert_same_elements<T: PartialEq + std::fmt::Debug>(actual: &[T], expected: &[T], description: &str) {
    for index in 0..actual.len().max(expected.len()) {
        assert_eq!(actual.get(index), expected.get(index), "element {index} of {description}");
    }
}

/// Asserts that librdkafka reads `expected_count` records from `topic`, and that wasmweir reads the same ones.
/// `capture` shows their exact bytes. `run` shows them after the workers, from offset 0 and from `inner_offset`, which
/// should be inside a batch.
pub fn assert_matches_librdkafka(
    kafka: &Kafka,
    topic: &str,
    isolation_level: &str,
    expected_count: usize,
    inner_offset: i64,
) {
    let description = format!("topic {topic} with {isolation_level}");
    let create_pipeline = |kafka_settings: &str, subscription: &str| {
        let source = format!("[source]\ntype = 'kafka'\ndecoder = 'raw'\n{subscription}\n");
        kafka.create_pipeline("", &format!("isolation.level = '{isolation_level}'\n{kafka_settings}{source}{TO_FILE}"))
    };
    let expected = read_with_librdkafka(kafka, topic, isolation_level, 0);
    assert_eq!(expected.len(), expected_count, "librdkafka's record count for {description}");
    let output = create_pipeline("", &format!("topics = ['@{topic}']")).run_command("capture p.toml -n 1000000");
    let mut captured: Vec<_> =
        parse_json_lines(&output.assert_success().stdout).iter().map(parse_captured_line).collect();
    // The sort is stable, so it preserves the order within a partition.
    captured.sort_by_key(|((partition, _), _)| *partition);
    assert_same_elements(&captured, &expected, &format!("the capture of {description}"));

    let partition_count = kafka.get_partition_count(topic).unwrap();
    let inner_expected = read_with_librdkafka(kafka, topic, isolation_level, inner_offset);
    // The small fetch size makes responses end in a partial batch.
    for (start_offset, kafka_settings, entries) in
        [(0, "max.partition.fetch.bytes = 4096\n", &expected), (inner_offset, "", &inner_expected)]
    {
        let offsets: Vec<_> = (0..partition_count).map(|partition| format!("{partition} = {start_offset}")).collect();
        let directory =
            create_pipeline(kafka_settings, &format!("assign = {{ @{topic} = {{ {} }} }}", offsets.join(", ")));
        drain_pipeline(&directory);
        let mut envelopes: Vec<_> =
            parse_json_lines(&directory.read_file("out")).into_iter().map(normalize_envelope).collect();
        envelopes.sort_by_key(|envelope| get_coordinates(envelope).0);
        let expected_envelopes: Vec<_> = entries.iter().map(build_envelope).collect();
        assert_same_elements(&envelopes, &expected_envelopes, &format!("{description} from offset {start_offset}"));
    }
}
