//! Logs, metrics and traces, from decoding to encoding.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::records::build_record_line;
use crate::support::*;

const LOGS_AS_JSON: &str = "decoder = 'otlp_json'\nsignal = 'logs'\n";

/// Returns a logs export request in OTLP/JSON that contains `records`.
fn build_logs_request(records: Value) -> String {
    let resource = json!({ "attributes": [{ "key": "service.name", "value": { "stringValue": "shop" } }] });
    json!({ "resourceLogs": [{ "resource": resource, "scopeLogs": [{ "logRecords": records }] }] }).to_string()
}

/// Runs `records` through a pipeline that writes values to stdout. Returns its directory and the values.
fn run_records(settings: &str, records: &[Value]) -> (TestDirectory, Vec<Value>) {
    let directory =
        TestDirectory::new(&format!("envelope = 'value-only'\n{FROM_STDIN}format = 'records'\n{settings}{TO_STDOUT}"));
    let output = directory
        .run_with_stdin("run p.toml", records.iter().cloned().map(build_record_line).collect::<String>())
        .assert_success();
    (directory, parse_json_lines(&output.stdout))
}

#[test]
fn where_matches_attributes_severity_and_nanosecond_timestamps() {
    let build_log_record = |time: &str, severity: u8, status: Value| json!({ "timeUnixNano": time, "severityNumber": severity, "attributes": [{ "key": "http.status", "value": status }] });
    let request = build_logs_request(json!([
        build_log_record("1700000000000000001", 0, json!({ "intValue": "500" })),
        build_log_record("1700000000000000000", 0, json!({ "intValue": "500" })),
        build_log_record("1700000000000000001", 9, json!({ "intValue": "500" })),
        build_log_record("1700000000000000001", 0, json!({ "stringValue": "500" })),
    ]));
    let step = r#"
        [[step]]
        where = { 'value.attributes["http.status"]' = 500, 'value.resource.attributes["service.name"]' = "shop" }
        [[step]]
        where = { "value.severity_number" = { lt = 9 }, "value.time_unix_nano" = { gt = 1700000000000000000 } }
    "#;
    let (_, events) =
        run_records(&format!("{LOGS_AS_JSON}{step}"), &[json!({ "value": request }), json!({ "value": null })]);
    let expected = json!({
        "otel_signal": "logs",
        "resource": { "attributes": { "service.name": "shop" } },
        "scope": { "name": "", "attributes": {} },
        "time_unix_nano": 1_700_000_000_000_000_001u64,
        "severity_number": 0,
        "attributes": { "http.status": 500 },
    });
    assert_eq!(events, [expected]);
}

#[test]
fn each_topic_has_its_own_decoder_and_signal() {
    let settings = format!(
        "{LOGS_AS_JSON}[source.topic.'otlp.metrics']\ndecoder = 'otlp_proto'\nsignal = 'metrics'\n\
         [source.topic.spans]\ndecoder = 'otlp_json'\nsignal = 'traces'\n"
    );
    // One resource with one scope with one metric, whose name is "m".
    let metric = BASE64_STANDARD.encode(b"\x0a\x07\x12\x05\x12\x03\x0a\x01m");
    let records = [
        json!({ "topic": "logs", "value": build_logs_request(json!([{}])) }),
        json!({ "topic": "otlp.metrics", "value": { "base64": metric } }),
        json!({ "topic": "spans", "value": r#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"name":"s"}]}]}]}"# }),
    ];
    let (_, events) = run_records(&settings, &records);
    let mut actual: Vec<_> =
        events.iter().map(|event| (event["otel_signal"].as_str().unwrap(), event["name"].as_str())).collect();
    actual.sort_unstable();
    assert_eq!(actual, [("logs", None), ("metrics", Some("m")), ("traces", Some("s"))]);
}

#[test]
fn extracted_headers_become_resource_attributes() {
    let record = json!({ "headers": [["a", "1"], ["b", "2"]], "value": build_logs_request(json!([{}])) });
    let (_, events) = run_records(&format!("{LOGS_AS_JSON}extract_headers = ['a', 'missing']\n"), &[record]);
    assert_eq!(events[0]["resource"]["attributes"], json!({ "service.name": "shop", "kafka.header.a": "1" }));
}

#[test]
fn record_with_failing_events_becomes_one_dead_letter() {
    let build_log_record = |email: Value| json!({ "attributes": [{ "key": "user.email", "value": email }] });
    let (valid, invalid) =
        (build_log_record(json!({ "stringValue": "ada@example.com" })), build_log_record(json!({ "intValue": 1 })));
    let requests = [
        build_logs_request(json!([valid, invalid, valid])),
        build_logs_request(json!([invalid, invalid])),
        build_logs_request(json!([valid])),
    ];
    let records: Vec<_> =
        (0..).zip(&requests).map(|(offset, request)| json!({ "offset": offset, "value": request })).collect();
    let (directory, events) = run_records(
        &format!("{LOGS_AS_JSON}[[step]]\nmap = {:?}\n{TO_DEAD_LETTERS}", get_prebuilt_path("scrub")),
        &records,
    );
    let dead_letters: Vec<_> = parse_json_lines(&directory.read_file("dead-letters"))
        .iter()
        .map(|dead_letter| dead_letter["value"].clone())
        .collect();
    assert_eq!(dead_letters, [json!(requests[0]), json!(requests[1])]);
    assert!(!events.is_empty() && events.iter().all(|event| event["attributes"]["user.email"] == "***@example.com"));
}

#[test]
fn example_passes_its_cases() {
    let mut command = TestDirectory::new("").create_command("test");
    command.current_dir(get_repository_path("config")).arg("telemetry.toml");
    Process::start(command).wait().assert_success();
}

mod kafka {
    use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
    use opentelemetry_proto::tonic::logs::v1::LogsData;
    use prost::Message as _;
    use rdkafka::Message as _;
    use rdkafka::producer::BaseRecord;

    use super::{build_logs_request, json};
    use crate::support::kafka::{Kafka, flush_producer};
    use crate::support::{Process, create_peer_command};

    const READ_IN: &str = "group.id = '@g'\n[source]\ntype = 'kafka'\ntopics = ['@in']\n";
    const WRITE_OTLP: &str = "[sink.out]\ntype = 'kafka'\ntopic = '@out'\nencoder = 'otlp_proto'\n";

    fn send_value(kafka: &Kafka, topic: &str, value: &[u8]) {
        let (producer, topic) = (kafka.create_producer(&[]), kafka.prefix_name(topic));
        let record = BaseRecord::<(), [u8]>::to(&topic).payload(value);
        producer.send(record).map_err(|(error, _)| error).unwrap();
        flush_producer(&producer);
    }

    #[test]
    #[ignore = "needs Kafka and Python"]
    fn opentelemetry_python_data_round_trips() {
        for (decoder, extension) in [("otlp_proto", "pb"), ("otlp_json", "json")] {
            let (kafka, signals) = (Kafka::from_env(), ["logs", "metrics", "traces"]);
            let topics = signals
                .map(|signal| format!("[source.topic.'@{signal}']\ndecoder = '{decoder}'\nsignal = '{signal}'\n"));
            let settings = format!(
                "group.id = '@g'\n[source]\ntype = 'kafka'\ntopics = ['@logs', '@metrics', '@traces']\n{}\
                 [sink.out]\ntype = 'kafka'\ntopic = '@out-{{value.otel_signal}}'\nencoder = 'otlp_proto'\n",
                topics.concat()
            );
            let directory = kafka.create_pipeline("", &settings);
            let run_peer = |action: &str| {
                let mut command = create_peer_command("otlp_data.py");
                command.arg(action).arg(directory.get_path(""));
                Process::start(command).wait().assert_success();
            };
            run_peer("write");
            for signal in signals {
                kafka.create_topic(signal, 1, &[]).create_topic(&format!("out-{signal}"), 1, &[]);
                send_value(
                    &kafka,
                    signal,
                    &std::fs::read(directory.get_path(&format!("{signal}.{extension}"))).unwrap(),
                );
            }
            assert_eq!(
                directory.run_command("run p.toml --drain --json").assert_success().get_record_counts(),
                [3, 3, 0, 0]
            );
            for signal in signals {
                let written = kafka.read_records(&format!("out-{signal}"));
                assert_eq!(written.len(), 1, "expected one export request per input record");
                directory.write_file(&format!("{signal}.out"), written[0].payload().unwrap());
            }
            run_peer("compare");
        }
    }

    #[test]
    #[ignore = "needs Kafka"]
    fn text_raw_and_json_values_become_log_records() {
        for (decoder, value, body) in [
            ("'text'\ncharset = 'latin1'", &b"caf\xe9"[..], Any::StringValue("café".into())),
            ("'raw'", &b"\xff\x00"[..], Any::BytesValue(vec![0xff, 0])),
            ("'json'", &b"1.0"[..], Any::DoubleValue(1.0)),
        ] {
            let kafka = Kafka::from_env();
            send_value(kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[]), "in", value);
            kafka
                .create_pipeline("", &format!("{READ_IN}decoder = {decoder}\n{WRITE_OTLP}"))
                .run_command("run p.toml --drain")
                .assert_success();
            let request = LogsData::decode(kafka.read_records("out")[0].payload().unwrap()).unwrap();
            let record = &request.resource_logs[0].scope_logs[0].log_records[0];
            assert_eq!(record.body.clone().unwrap().value, Some(body));
            let timestamp_ms = kafka.read_records("in")[0].timestamp().to_millis().unwrap();
            assert_eq!(record.observed_time_unix_nano, timestamp_ms as u64 * 1_000_000);
        }
    }

    #[test]
    #[ignore = "needs Kafka"]
    fn json_on_a_protobuf_topic_is_dead_lettered_without_a_rebalance() {
        let kafka = Kafka::from_env();
        kafka.create_topic("in", 2, &[]).create_topic("out", 1, &[]).create_topic("dead-letters", 1, &[]);
        kafka.send_records(
            "in",
            (0..1000).map(|n| (n % 2, None, build_logs_request(json!([{ "body": { "intValue": n } }])))),
        );
        let dead_letters = "[dead_letter]\ntype = 'kafka'\ntopic = '@dead-letters'\n";
        let directory = kafka.create_pipeline(
            "",
            &format!("{READ_IN}decoder = 'otlp_proto'\nsignal = 'logs'\n{WRITE_OTLP}{dead_letters}"),
        );
        let output = directory
            .run_command("run p.toml --drain --json")
            .assert_success()
            .assert_stderr_contains("the value is JSON, not protobuf");
        assert!(
            output.get_record_counts() == [1000, 0, 0, 1000] && output.parse_json()["rebalances"] == 0,
            "{}",
            output.stdout
        );
        assert_eq!(
            (kafka.read_records("dead-letters").len(), kafka.get_committed_offsets("in", 2)),
            (1000, vec![500, 500])
        );
    }
}
