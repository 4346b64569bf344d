//! `copy` to and from topics.

use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use super::*;
use crate::http_source::HttpSourceClient;
use crate::support::kafka::*;
use crate::support::*;

fn format_topic_url(kafka: &Kafka, topic: &str) -> String {
    format!("kafka://{}?topic={}", kafka.servers, kafka.prefix_name(topic))
}

/// Formats every field of each record, sorted by partition and offset.
fn describe_records(kafka: &Kafka, topic: &str) -> Vec<String> {
    let mut records = kafka.read_records(topic);
    records.sort_by_key(|record| (record.partition(), record.offset()));
    let descriptions = records.iter().map(|record| {
        let headers =
            record.headers().map(|headers| headers.iter().map(|header| (header.key, header.value)).collect::<Vec<_>>());
        format!(
            "{:?}",
            (record.partition(), record.offset(), record.timestamp(), record.key(), record.payload(), headers)
        )
    });
    descriptions.collect()
}

#[test]
#[ignore = "needs Kafka"]
fn copy_preserves_bytes_and_partitions() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 3, &[]).create_topic("narrow", 1, &[]);
    let (producer, topic, now) =
        (kafka.create_producer(&[]), kafka.prefix_name("in"), jiff::Timestamp::now().as_millisecond());
    let byte_values: [Option<&[u8]>; 5] = [None, Some(b""), Some(b"\0\xFF\n"), Some(b"\xEF\xBB\xBF{ }"), Some(b"null")];
    for n in 0..25 {
        let headers = ["z", "a", "z", "z", "b"].into_iter().zip(byte_values);
        let headers = headers.fold(OwnedHeaders::new(), |headers, (key, value)| headers.insert(Header { key, value }));
        let record = BaseRecord::<[u8], [u8]>::to(&topic).partition(n as i32 % 3).timestamp(now - 1000 * n as i64);
        producer
            .send(BaseRecord { key: byte_values[n / 5], payload: byte_values[n % 5], ..record.headers(headers) })
            .unwrap();
    }
    flush_producer(&producer);
    let (directory, source_url) = (TestDirectory::new(""), format_topic_url(&kafka, "in"));
    let output = directory
        .run_command(&format!("copy {source_url} {}&create_topic=true --drain --json", format_topic_url(&kafka, "out")))
        .assert_success();
    assert_eq!(output.get_record_counts(), [25, 25, 0, 0]);
    assert_eq!(describe_records(&kafka, "out"), describe_records(&kafka, "in"));

    directory
        .run_command(&format!("copy {source_url} {} --drain", format_topic_url(&kafka, "narrow")))
        .assert_success();
    assert_eq!(kafka.read_records("narrow").len(), 25);
    directory
        .run_command(&format!("copy {source_url} {source_url} --drain"))
        .assert_exit_code(2)
        .assert_stderr_contains("would cause an infinite loop");
}

#[test]
#[ignore = "needs Kafka"]
fn second_run_resumes_only_with_an_offset_store() {
    let (kafka, directory) = (Kafka::from_env(), TestDirectory::new(""));
    kafka.create_topic("in", 2, &[]).send_numbers("in", 2, 0..10);
    let run_copy = |extra_query: &str| {
        parse_sorted_numbers(
            &directory
                .run_command(&format!("copy {}{extra_query} - --drain", format_topic_url(&kafka, "in")))
                .assert_success()
                .stdout,
        )
    };
    assert_eq!(run_copy(""), collect_range(0..10));
    assert_eq!(std::fs::read_dir(directory.get_path("")).unwrap().count(), 1, "copy created a file next to p.toml");
    let offset_options = [format!("&group_id={}", kafka.prefix_name("g")), "&offsets_file=mine".to_owned()];
    offset_options.iter().for_each(|option| assert_eq!(run_copy(option), collect_range(0..10)));
    kafka.send_numbers("in", 2, 10..20);
    offset_options.iter().for_each(|option| assert_eq!(run_copy(option), collect_range(10..20)));
    assert_eq!(run_copy(""), collect_range(0..20));
}

#[test]
#[ignore = "needs Kafka"]
fn accepted_webhook_is_in_kafka_after_sigkill() {
    let (kafka, directory) = (Kafka::from_env(), TestDirectory::new(""));
    kafka.create_topic("out", 1, &[]);
    let process = directory.spawn_process(&format!(
        "copy http://127.0.0.1:0/?token=t&key_header=x-key {}",
        format_topic_url(&kafka, "out")
    ));
    let client = HttpSourceClient::from_process(&process);
    for n in 0..20 {
        client.send_request("POST /", "Authorization: Bearer t\r\nX-Key: k\r\n", n.to_string()).assert_status(202);
    }
    drop(process);
    assert_eq!(kafka.read_numbers("out"), collect_range(0..20));
    let first_record = &kafka.read_records("out")[0];
    assert_eq!(first_record.key(), Some(&b"k"[..]));
    assert_eq!(
        (get_header(first_record, "x-key"), get_header(first_record, "authorization")),
        (Some("k".to_owned()), None)
    );
}
