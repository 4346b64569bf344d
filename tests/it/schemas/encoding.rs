//! The `avro-confluent` encoder, writing to librdkafka's mock cluster.

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::*;
use crate::support::kafka::KAFKA_TIMEOUT;
use crate::support::registry::{create_error_reply, frame_with_guid};

pub const KEY_AND_VALUE_ENCODERS: &str = "encoder = 'avro-confluent'\nkey_encoder = 'avro-confluent'\n";
const FROM_FILE: &str = "encoder = 'avro-confluent'\nschema = 'row.avsc'\n";

/// A mock cluster with the topic `out`.
pub struct MockTopic(MockCluster<'static, DefaultProducerContext>);

impl MockTopic {
    pub fn start() -> MockTopic {
        let broker = MockCluster::new(1).unwrap();
        broker.create_topic("out", 1, 1).unwrap();
        MockTopic(broker)
    }

    /// Creates a pipeline that writes to this topic. `settings` is appended to `[schema_registry]`, and `sink` to
    /// `[sink.out]`.
    pub fn create_pipeline(&self, registry: &Registry, source: &str, settings: &str, sink: &str) -> TestDirectory {
        let (table, servers) = (format_registry_table(registry), self.0.bootstrap_servers());
        let kafka_sink = format!("[kafka]\nbootstrap.servers = '{servers}'\n[sink.out]\ntype = 'kafka'\ntopic = 'out'");
        create_pipeline_without_sink(source, &format!("{table}{settings}\n{kafka_sink}\n{sink}"))
    }

    pub fn read_records(&self) -> Vec<OwnedMessage> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.0.bootstrap_servers()).set("group.id", "reader");
        let consumer: BaseConsumer = config.set("enable.auto.commit", "false").create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_offset("out", 0, Offset::Beginning).unwrap();
        consumer.assign(&partitions).unwrap();
        let (_, end_offset) = consumer.fetch_watermarks("out", 0, KAFKA_TIMEOUT).unwrap();
        (0..end_offset).map(|_| consumer.poll(KAFKA_TIMEOUT).unwrap().unwrap().detach()).collect()
    }

    /// Returns the keys and values in the `records` file format.
    pub fn read_keys_and_values(&self) -> Vec<Value> {
        let to_json = |record: &OwnedMessage| {
            let (key, value) = (record.key().map(encode_binary), record.payload().map(encode_binary));
            json!({ "key": key, "value": value })
        };
        self.read_records().iter().map(to_json).collect()
    }

    fn read_values(&self) -> Vec<Vec<u8>> {
        self.read_records().iter().map(|record| record.payload().unwrap().to_vec()).collect()
    }
}

fn create_row_schema() -> Value {
    create_record_schema("Row", json!({ "n": "int", "note": ["null", "string"] }))
}

fn format_text_records(values: &[&str]) -> String {
    values.iter().map(|value| build_record_line(json!({ "value": value }))).collect()
}

#[test]
fn encoder_uses_latest_subject_versions_and_preserves_tombstones() {
    let (registry, topic) = (Registry::start(), MockTopic::start());
    registry.add_avro_schema("out-value", &create_record_schema("Row", json!({ "n": "int" })));
    let (row_id, key) = (
        registry.add_avro_schema("out-value", &create_row_schema()),
        registry.add_avro_schema("out-key", &json!("string")),
    );
    let records = [json!({ "key": "7", "value": r#"{"note":"a","n":1}"# }), json!({ "key": "7", "value": null })];
    let input = format_records(&records) + &format_text_records(&[r#"{"n":2}"#]);
    topic
        .create_pipeline(&registry, "", "", KEY_AND_VALUE_ENCODERS)
        .run_with_stdin("run p.toml", input)
        .assert_success();
    let key = encode_binary(frame_with_id(key, b"\x027"));
    let expected = [
        json!({ "key": key, "value": encode_binary(frame_with_id(row_id, b"\x02\x02\x02a")) }),
        json!({ "key": key, "value": null }),
        json!({ "key": null, "value": encode_binary(frame_with_id(row_id, &[4, 0])) }),
    ];
    assert_eq!(topic.read_keys_and_values(), expected);
    assert_eq!(
        registry.get_request_paths(),
        ["/subjects/out-key/versions/latest", "/subjects/out-value/versions/latest"]
    );
}

#[test]
fn only_run_registers_a_schema_file() {
    let (registry, topic) = (Registry::start(), MockTopic::start());
    registry.add_avro_schema("other", &json!("int"));
    let directory = topic.create_pipeline(&registry, "", "", &format!("{FROM_FILE}subject = 'shop/rows'"));
    directory
        .write_file("row.avsc", create_row_schema().to_string())
        .write_file("input", format_text_records(&[r#"{"n":1}"#]));
    directory.run_command("inspect p.toml --input input").assert_success().assert_stdout_contains("1 event");
    directory.run_command("check p.toml --connect").assert_success();
    assert!(registry.get_version_ids("shop/rows").is_empty());
    for _ in 0..2 {
        directory.run_with_stdin("run p.toml", directory.read_file("input")).assert_success();
    }
    assert_eq!(
        (registry.get_version_ids("shop/rows"), topic.read_values()),
        (vec![2], vec![frame_with_id(2, &[2, 0]); 2])
    );
}

#[test]
fn schema_mismatch_is_poison_and_reports_path_without_contents() {
    let (registry, topic) = (Registry::start(), MockTopic::start());
    let id = registry.add_avro_schema(
        "out-value",
        &create_record_schema("Order", json!({ "rows": { "type": "array", "items": create_row_schema() } })),
    );
    registry.add_avro_schema("out-key", &create_record_schema("Key", json!({ "id": "int" })));
    let values = [r#"{"rows":[{"n":1},{"n":"hush"}]}"#, "{}", r#"{"rows":[],"extra":"hush"}"#, r#"{"rows":[]}"#];
    let input =
        format_text_records(&values) + &format_records(&[json!({ "key": r#"{"id":"hush"}"#, "value": values[3] })]);
    let directory = topic.create_pipeline(&registry, "", "", KEY_AND_VALUE_ENCODERS);
    assert!(!directory.run_with_stdin("run p.toml", input).assert_success().stderr.contains("hush"));
    assert_eq!(topic.read_values(), [frame_with_id(id, &[0])]);
    let reasons = [
        "`value.rows[1].n` does not match the schema: it must be an integer",
        "`value.rows` does not match the schema: it is missing",
        "`value.extra` does not match the schema: it is not a field",
        "`key.id` does not match",
    ];
    assert_reasons(&directory, &reasons);
}

#[test]
fn missing_subject_or_rejected_schema_stalls() {
    let (registry, topic) = (Registry::start(), MockTopic::start());
    let directory = topic.create_pipeline(&registry, "", "", &format!("{FROM_FILE}key_encoder = 'avro-confluent'"));
    let mut process = directory.write_file("row.avsc", create_row_schema().to_string()).spawn_process("run p.toml");
    process.write_stdin(format_records(&[json!({ "key": "1", "value": r#"{"n":1}"# })]));
    wait_for_stall(&process, "subject out-key");
    let key = registry.add_avro_schema("out-key", &json!("long"));
    process.wait_for_counter("emitted", 1);
    assert_eq!(topic.read_records()[0].key(), Some(&frame_with_id(key, &[2])[..]));

    registry.inject_fault(|| create_error_reply(409, 409));
    let directory = topic.create_pipeline(&registry, "", "", FROM_FILE);
    let mut process = directory.write_file("row.avsc", create_row_schema().to_string()).spawn_process("run p.toml");
    process.write_stdin(format_text_records(&[r#"{"n":1}"#]));
    wait_for_stall(&process, "not compatible with the subject's earlier versions");
    registry.clear_fault();
    process.wait_for_counter("emitted", 1);
}

#[test]
fn new_subject_version_applies_after_ttl() {
    let (registry, topic) = (Registry::start(), MockTopic::start());
    let old_id = registry.add_avro_schema("out-value", &json!("int"));
    let directory = topic.create_pipeline(&registry, "", "ttl = '10ms'", "encoder = 'avro-confluent'");
    let (mut process, mut sent_count) = (directory.spawn_process("run p.toml"), 0);
    let mut send_and_read_value = || {
        sent_count += 1;
        process.write_stdin(format_text_records(&["1"]));
        process.wait_for_counter("emitted", sent_count);
        topic.read_values().pop().unwrap()
    };
    assert_eq!(send_and_read_value(), frame_with_id(old_id, &[2]));
    let new_id = registry.add_avro_schema("out-value", &json!("long"));
    wait_until("the new schema id", || send_and_read_value() == frame_with_id(new_id, &[2]));
}

#[test]
fn schema_id_header_is_kept_only_with_original_bytes() {
    let registry = Registry::start();
    let id = registry.add_avro_schema("out-value", &json!("bytes"));
    let record = json!({ "headers": [["__value_schema_id", encode_binary(frame_with_guid(id, &[]))]], "value": "hi" });
    for (encoder, value, has_header) in
        [("original", b"hi".to_vec(), true), ("avro-confluent", frame_with_id(id, b"hi"), false)]
    {
        let topic = MockTopic::start();
        let directory = topic.create_pipeline(&registry, AVRO, "", &format!("encoder = '{encoder}'"));
        directory.run_with_stdin("run p.toml", build_record_line(record.clone())).assert_success();
        let written = topic.read_records().remove(0);
        let header = kafka::get_header(&written, "__value_schema_id");
        assert_eq!((written.payload(), header.is_some()), (Some(&value[..]), has_header));
    }
}
