//! Records and batches of extreme sizes.

use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord};
use serde_json::json;

use super::*;

const OVERSIZED_BYTES: usize = 110 << 20;
const OVERSIZED_REASON: &str = "exceeds `receive.message.max.bytes`";
const OMITTED_HEADER: &str = "wasmweir.omitted.bytes";

/// Creates a zstd producer that puts all the records that it gets within two seconds into one batch.
fn create_single_batch_producer(kafka: &Kafka) -> BaseProducer {
    kafka.create_producer(&[
        ("compression.type", "zstd"),
        ("message.max.bytes", "200000000"),
        ("batch.size", "200000000"),
        ("batch.num.messages", "1000000"),
        ("linger.ms", "2000"),
    ])
}

#[test]
#[ignore = "needs Kafka"]
fn record_with_100_001_headers_is_processed() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).send_numbers("in", 1, 0..1);
    let (producer, topic) = (kafka.create_producer(&[]), kafka.prefix_name("in"));
    let headers =
        (0..100_001).fold(OwnedHeaders::new(), |headers, _| headers.insert(Header { key: "h", value: Some("v") }));
    let record = BaseRecord::<(), str>::to(&topic).partition(0).payload("1").headers(headers);
    producer.send(record).map_err(|(error, _)| error).unwrap();
    flush_producer(&producer);
    kafka.send_numbers("in", 1, 2..3);

    let directory = create_reader(&kafka, NO_GROUP, "");
    assert_eq!(drain_pipeline(&directory).get_record_counts(), [3, 3, 0, 0]);
    assert_eq!(read_output_numbers(&directory), [0, 1, 2]);
    let records = parse_json_lines(&directory.run_command("capture p.toml").assert_success().stdout);
    assert_eq!(records[1]["headers"].as_array().unwrap().len(), 100_001);
}

#[test]
#[ignore = "needs Kafka"]
fn zstd_batch_larger_than_the_buffer_is_delivered_whole() {
    let kafka = Kafka::from_env();
    // JSON allows the trailing spaces, which make the batch 25 MB.
    let padding = " ".repeat(1000);
    let records = (0..25_000).map(|n| (0, None, format!("{n}{padding}")));
    kafka.create_topic("in", 1, &[]).send_with_producer(&create_single_batch_producer(&kafka), "in", records);
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{READ_IN}{TO_FILE}[runtime]\nbuffer = '2MiB'\n"));
    assert_eq!(drain_pipeline(&directory).get_record_counts(), [25_000, 25_000, 0, 0]);
    let output = directory.read_file("out");
    assert!(output.lines().map(|line| line.split(' ').next().unwrap().parse::<u64>().unwrap()).eq(0..25_000));
}

#[test]
#[ignore = "needs Kafka"]
fn record_over_receive_message_max_bytes_is_poison() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 2, &[]).create_topic("dead-letters", 1, &[]).send_numbers("in", 2, 0..2);
    // Partition 0 has the values 0, 2, the oversized one, 4 and 6. The middle three share a batch.
    let batch = ["2".to_owned(), "x".repeat(OVERSIZED_BYTES), "4".to_owned()];
    let records = batch.map(|value| (0, Some("key".to_owned()), value));
    kafka.send_with_producer(&create_single_batch_producer(&kafka), "in", records);
    kafka.send_numbers("in", 2, 6..8);
    assert_eq!(kafka.get_end_offset("in"), 5);

    check_file_dead_letter(&kafka);
    check_kafka_dead_letter(&kafka);
    check_halt_without_dead_letter(&kafka);
}

/// The decoder accepts an empty value, so a replay of the dead letter as an ordinary record would emit it.
fn create_raw_reader(kafka: &Kafka, kafka_settings: &str, dead_letter_table: &str) -> TestDirectory {
    let tables =
        format!("{kafka_settings}{READ_IN}decoder = 'raw'\n{TO_FILE}encoder = 'original'\n{dead_letter_table}");
    kafka.create_pipeline("", &tables)
}

/// Runs the pipeline and then replays it. Each run writes one dead letter.
fn drain_and_replay(directory: &TestDirectory) {
    assert_eq!(drain_pipeline(directory).get_record_counts(), [7, 6, 0, 1]);
    assert_eq!(directory.run_command("replay p.toml --json").assert_success().get_record_counts(), [1, 0, 0, 1]);
    assert_eq!(read_output_numbers(directory), [0, 1, 2, 4, 6, 7]);
}

fn check_file_dead_letter(kafka: &Kafka) {
    let directory = create_raw_reader(kafka, NO_GROUP, TO_DEAD_LETTERS);
    drain_and_replay(&directory);
    let dead_letters = parse_json_lines(&directory.read_file("dead-letters"));
    assert_eq!(dead_letters.len(), 2);
    for dead_letter in &dead_letters {
        let fields = ["topic", "partition", "offset", "key", "value"].map(|name| dead_letter[name].clone());
        assert_eq!(fields, [json!(kafka.prefix_name("in")), json!(0), json!(2), Value::Null, json!("")]);
        let headers = dead_letter["headers"].as_array().unwrap();
        assert!(headers.len() == 1 && headers[0][0] == OMITTED_HEADER, "{dead_letter}");
        assert!(headers[0][1].as_str().unwrap().parse::<usize>().unwrap() >= OVERSIZED_BYTES, "{dead_letter}");
    }
    assert!(dead_letters[0]["failure"]["reason"].as_str().unwrap().contains(OVERSIZED_REASON), "{}", dead_letters[0]);
}

fn check_kafka_dead_letter(kafka: &Kafka) {
    drain_and_replay(&create_raw_reader(kafka, &format_group("dead-letter"), WRITE_DEAD_LETTERS));
    let dead_letters = kafka.read_records("dead-letters");
    assert_eq!(dead_letters.len(), 2);
    for dead_letter in &dead_letters {
        let coordinates = ["topic", "partition", "offset"]
            .map(|name| get_header(dead_letter, &format!("wasmweir.dlq.{name}")).unwrap());
        assert_eq!(coordinates, [kafka.prefix_name("in"), "0".to_owned(), "2".to_owned()]);
        assert_eq!((dead_letter.key(), dead_letter.payload()), (None, Some(&b""[..])));
        let header_names = dead_letter.headers().unwrap().iter().map(|header| header.key);
        let other_names: Vec<_> = header_names.filter(|name| !name.starts_with("wasmweir.dlq.")).collect();
        assert_eq!(other_names, [OMITTED_HEADER]);
    }
    let reason = get_header(&dead_letters[0], "wasmweir.dlq.reason").unwrap();
    assert!(reason.contains(OVERSIZED_REASON), "{reason}");
}

fn check_halt_without_dead_letter(kafka: &Kafka) {
    let directory = create_raw_reader(kafka, GROUP, "");
    directory
        .run_command("run p.toml --drain")
        .assert_exit_code(1)
        .assert_stderr_contains("in[0] at offset 2")
        .assert_stderr_contains(OVERSIZED_REASON);
    assert_eq!(read_output_numbers(&directory), [0, 1, 2, 7]);
    assert_eq!(kafka.get_committed_offsets("in", 2), [2, 2]);
}
