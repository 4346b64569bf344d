//! Round trips of keys, headers, timestamps and tombstones through Kafka.

use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use serde_json::json;

use super::*;
use crate::records::build_record_line;
use crate::support::kafka::*;
use crate::support::*;

#[test]
#[ignore = "needs Kafka"]
fn reads_every_compression_codec() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]);
    for (codec, first) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().zip((0..).step_by(1000)) {
        let producer = kafka.create_producer(&[("compression.type", codec), ("linger.ms", "100")]);
        kafka.send_with_producer(&producer, "in", (first..first + 1000).map(|n| (0, None, n.to_string())));
    }
    let output = kafka
        .create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{TO_STDOUT}"))
        .run_command("run p.toml --drain")
        .assert_success();
    assert_eq!(parse_sorted_numbers(&output.stdout), collect_range(0..5000));
}

#[test]
#[ignore = "needs Kafka"]
fn every_decoder_distinguishes_tombstone_empty_value_and_null() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]);
    let (producer, topic) = (kafka.create_producer(&[]), kafka.prefix_name("in"));
    for payload in [None, Some(""), Some("null")] {
        producer.send(BaseRecord { payload, ..BaseRecord::to(&topic).key("k") }).unwrap();
    }
    flush_producer(&producer);
    let read_payloads = |topic: &str| {
        kafka
            .read_records(topic)
            .iter()
            .map(|record| record.payload().map(|_| get_value_text(record)))
            .collect::<Vec<_>>()
    };
    let to_payload = |text: &str| Some(text.to_owned());
    for (decoder, expected) in [
        ("json", vec![None, to_payload("null")]),
        ("auto", vec![None, to_payload("\"\""), to_payload("null")]),
        ("raw", vec![None, to_payload("\"\""), to_payload("\"bnVsbA==\"")]),
        ("text", vec![None, to_payload("\"\""), to_payload("\"null\"")]),
    ] {
        let format_sink = |name: &str, encoder| {
            format!(
                "[sink.{name}]\ntype = 'kafka'\ntopic = '@{name}'\nencoder = '{encoder}'\ncreate_topic = true\npartitions = 1\n"
            )
        };
        let copy_topic = format!("{decoder}-copy");
        let rest = format!(
            "{READ_IN}decoder = '{decoder}'\n{}{}{TO_DEAD_LETTERS}",
            format_sink(decoder, "json"),
            format_sink(&copy_topic, "original")
        );
        kafka.create_pipeline(VALUE_ONLY, &rest).run_command("run p.toml --drain").assert_success();
        assert_eq!(read_payloads(decoder), expected, "{decoder}");
        assert_eq!(
            read_payloads(&copy_topic),
            if decoder == "json" { expected } else { read_payloads("in") },
            "{decoder}"
        );
    }
}

#[test]
#[ignore = "needs Kafka"]
fn events_and_dead_letters_preserve_keys_headers_and_timestamps() {
    let kafka = Kafka::from_env();
    kafka
        .create_topic("in", 1, &[("retention.ms", "-1")])
        .create_topic("out", 1, &[("retention.ms", "-1")])
        .create_topic("dead-letters", 1, &[]);
    let headers: [(&str, Option<&[u8]>); 5] =
        [("a", None), ("b", Some(b"")), ("h", Some(b"1")), ("h", Some(b"2")), ("b", Some(b"\xA1\x01\x30"))];
    let (producer, topic, key) = (kafka.create_producer(&[]), kafka.prefix_name("in"), 1234u64.to_be_bytes());
    let input_timestamps = [-1, 1, 253_402_300_800_000, i64::MAX];
    for (timestamp, value) in
        input_timestamps.map(|time| (time, r#"{"card":"1"}"#)).into_iter().chain([(1000, "poison")])
    {
        let owned =
            headers.iter().fold(OwnedHeaders::new(), |owned, &(key, value)| owned.insert(Header { key, value }));
        producer.send(BaseRecord::to(&topic).key(&key).payload(value).headers(owned).timestamp(timestamp)).unwrap();
        flush_producer(&producer);
    }
    let started = jiff::Timestamp::now().as_millisecond();
    let step = format!("[[step]]\nmap = {:?}\n", get_prebuilt_path("redact"));
    kafka
        .create_pipeline("", &format!("{GROUP}{READ_IN}{step}{WRITE_OUT}{WRITE_DEAD_LETTERS}"))
        .run_command("run p.toml --drain")
        .assert_success();

    let (events, dead_letters) = (kafka.read_records("out"), kafka.read_records("dead-letters"));
    for record in events.iter().chain(&dead_letters) {
        assert_eq!(record.key(), Some(&key[..]));
        assert_eq!(
            record.headers().unwrap().iter().take(5).map(|header| (header.key, header.value)).collect::<Vec<_>>(),
            headers
        );
    }
    let output_timestamps: Vec<_> =
        events.iter().chain(&dead_letters).map(|record| record.timestamp().to_millis().unwrap()).collect();
    assert!(
        output_timestamps[0] >= started
            && output_timestamps[1..4] == input_timestamps[1..]
            && output_timestamps[4] >= started,
        "{output_timestamps:?}"
    );
    let details = ["topic", "partition", "offset", "timestamp", "stage"]
        .map(|name| get_header(&dead_letters[0], &format!("wasmweir.dlq.{name}")).unwrap());
    assert_eq!(
        (details, get_value_text(&dead_letters[0])),
        ([&topic, "0", "4", "1000", "decode"].map(String::from), "poison".into())
    );
}

#[test]
#[ignore = "needs Kafka"]
fn non_utf8_header_name_and_empty_key_are_preserved() {
    let kafka = Kafka::from_env();
    kafka.create_topic("out", 1, &[]).create_topic("copy", 1, &[]);
    let now = jiff::Timestamp::now().as_millisecond();
    let record = json!({ "key": "", "headers": [[{ "base64": "/w==" }, "x"], ["", null]], "timestamp": now, "partition": 0, "offset": 0 });
    let format_source = |topic: &str| READ_IN.replace("@in", topic);
    kafka
        .create_pipeline(VALUE_ONLY, &format!("{FROM_STDIN}format = 'records'\n{WRITE_OUT}"))
        .run_with_stdin("run p.toml", build_record_line(record.clone()))
        .assert_success();
    kafka
        .create_pipeline(VALUE_ONLY, &format!("{}{}", format_source("@out"), WRITE_OUT.replace("@out", "@copy")))
        .run_command("run p.toml --drain")
        .assert_success();
    // The rdkafka crate panics on a non-UTF-8 header name, so wasmweir reads the topic.
    let mut captured = kafka
        .create_pipeline("", &format!("{}{TO_STDOUT}", format_source("@copy")))
        .run_command("capture p.toml")
        .assert_success()
        .parse_json();
    captured["topic"] = json!("t");
    assert_eq!([captured], *parse_json_lines(&build_record_line(record)));
}

#[test]
#[ignore = "needs Kafka"]
fn key_partitioning_matches_java_client() {
    let kafka = Kafka::from_env();
    kafka.create_topic("out", 15, &[]);
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{FROM_STDIN}[mapping]\nkey = 'value.k'\n{WRITE_OUT}"));
    directory.run_with_stdin("run p.toml", "{\"k\":\"TT0124\"}\n{\"k\":\"\"}\n{}\n").assert_success();
    let keyed: Vec<_> = kafka
        .read_records("out")
        .iter()
        .filter(|record| record.key().is_some())
        .map(|record| (record.partition(), get_value_text(record)))
        .collect();
    assert_eq!((keyed, kafka.read_records("out").len()), (vec![(10, "{\"k\":\"TT0124\"}".into())], 3));
}

#[test]
#[ignore = "needs Kafka"]
fn topic_template_creates_topics_and_preserves_partitions() {
    let kafka = Kafka::from_env();
    let values = [r#"{"to":"a"}"#, r#"{"to":"b"}"#, "{}", r#"{"to":"no good"}"#, r#"{"to":"in"}"#, r#"{"to":"a"}"#];
    kafka.create_topic("in", 3, &[]).send_records("in", values.map(|value| (2, Some("k".into()), value.into())));
    let sink = "[sink.out]\ntype = 'kafka'\ntopic = '@{value.to}'\npartition = 'source'\ncreate_topic = true\npartitions = 3\ntopic_config.retention.ms = 12345678\n";
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{sink}{TO_DEAD_LETTERS}"));
    assert_eq!(
        directory
            .run_command("run p.toml --drain --json")
            .assert_success()
            .assert_stderr_contains("requires `value.to`")
            .assert_stderr_contains("invalid")
            .assert_stderr_contains("is a source topic of the pipeline")
            .get_record_counts(),
        [6, 3, 0, 3]
    );
    let read_partitions = |topic| kafka.read_records(topic).iter().map(Message::partition).collect::<Vec<_>>();
    assert_eq!(
        (read_partitions("a"), read_partitions("b"), kafka.get_topic_config("b", "retention.ms")),
        (vec![2, 2], vec![2], "12345678".into())
    );
}
