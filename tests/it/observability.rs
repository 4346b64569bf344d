//! Process and sink metrics, and the fields of JSON logs. `dev/test deploy` checks the lag with a real Prometheus.

use serde_json::{Value, json};

use crate::support::*;

#[track_caller]
fn get_sample(metrics: &str, series: &str) -> f64 {
    let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("expected {series} in metrics:\n{metrics}")).parse().unwrap()
}

/// Returns the topic, partition, offset and stage of the first line whose message contains `text`.
#[track_caller]
fn find_log_fields(log: &str, text: &str) -> Value {
    let line = parse_json_lines(log).into_iter().find(|line| line["message"].as_str().unwrap().contains(text));
    let line = line.unwrap_or_else(|| panic!("expected {text:?} in the log:\n{log}"));
    json!([line["topic"], line["partition"], line["offset"], line["stage"]])
}

#[test]
fn metrics_report_the_build_the_process_and_sink_latency() {
    let directory = TestDirectory::new(&format!("{FROM_STDIN}{TO_STDOUT}{TO_DEAD_LETTERS}{ADMIN}"));
    let mut process = directory.spawn_process("run p.toml");
    for request_count in 1..=2 {
        process.write_stdin("1\n");
        process.wait_for_counter("records_in", request_count);
    }
    let metrics = process.get_admin_response("/metrics").1;
    assert!(metrics.contains(concat!("wasmweir_build_info{version=\"", env!("CARGO_PKG_VERSION"), "\",revision=")));
    assert!(get_sample(&metrics, "process_cpu_seconds_total") > 0.0);
    #[cfg(target_os = "linux")]
    {
        let resident_mib = get_sample(&metrics, "process_resident_memory_bytes") as u64 >> 20;
        assert!((1..=2 * process.get_peak_rss_mib()).contains(&resident_mib), "{resident_mib} MiB");
    }
    assert_eq!(get_sample(&metrics, r#"wasmweir_sink_latency_seconds_bucket{le="+Inf",stage="sink.out"}"#), 2.0);
    assert_eq!(get_sample(&metrics, r#"wasmweir_sink_latency_seconds_count{stage="dead_letter"}"#), 0.0);
    assert!(get_sample(&metrics, r#"wasmweir_sink_latency_seconds_sum{stage="sink.out"}"#) > 0.0);
}

#[test]
fn poison_record_has_fields_only_in_json_logs() {
    let directory = TestDirectory::new(&format!("{FROM_STDIN}{TO_STDOUT}{TO_DEAD_LETTERS}"));
    let log = directory.run_with_stdin("run p.toml --log-format json", "1\nx\n").assert_success().stderr;
    assert_eq!(find_log_fields(&log, "dead-lettered"), json!(["stdin", 0, 2, "decode"]));
    directory.run_with_stdin("run p.toml", "1\nx\n").assert_stderr_contains("the record was dead-lettered\n");
}

#[test]
fn halt_has_fields_in_json_logs() {
    let directory = TestDirectory::new(&format!(
        "{FROM_STDIN}[[step]]\nfilter = 'large.wasm'\nconfig = {{ min = 1 }}\n{TO_STDOUT}"
    ));
    directory.install_file("large.wasm", get_prebuilt_path("large"));
    let output = directory.run_with_stdin("run p.toml --log-format json", "{\"amount\":5}\n{}\n").assert_exit_code(1);
    assert_eq!(find_log_fields(&output.stderr, "is halted"), json!(["stdin", 0, 2, "step 1"]));
}

#[test]
fn stall_has_fields_in_json_logs() {
    let directory = TestDirectory::new(&format!("{FROM_STDIN}[sink.out]\ntype = 'http'\nurl = 'http://127.0.0.1:1'"));
    let mut process = directory.spawn_process("run p.toml --log-format json");
    process.write_stdin("1\n");
    process.wait_for_log("is stalled");
    assert_eq!(find_log_fields(&process.read_stderr(), "is stalled"), json!(["stdin", 0, 1, "sink.out"]));
}

#[test]
fn librdkafka_writes_only_through_the_log() {
    let directory = TestDirectory::new(&format!(
        "[kafka]\nbootstrap.servers = '127.0.0.1:1'\ndebug = 'broker'\n{FROM_STDIN}\
         [sink.out]\ntype = 'kafka'\ntopic = 'out'"
    ));
    let process = directory.spawn_process("run p.toml --log-format json");
    process.wait_for_log("Connection refused");
    // Parsing fails on any line that librdkafka has written itself.
    let lines = parse_json_lines(&process.stop().stderr);
    assert!(lines.iter().any(|line| line["message"].as_str().unwrap().starts_with("Kafka: CONNECT")), "{lines:?}");
}
