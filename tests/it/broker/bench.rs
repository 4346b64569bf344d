//! `bench --end-to-end`.

use parking_lot::Mutex;
use rdkafka::consumer::Consumer;

use super::*;
use crate::support::endpoint::*;
use crate::support::kafka::*;
use crate::support::*;

/// Benchmark topics have no per-test prefix, so only one benchmark may run at a time.
static BENCH_LOCK: Mutex<()> = Mutex::new(());

fn list_bench_topics(kafka: &Kafka) -> Vec<String> {
    let metadata = kafka.create_consumer("probe").fetch_metadata(None, KAFKA_TIMEOUT).unwrap();
    let names = metadata.topics().iter().map(|topic| topic.name().to_owned());
    names.filter(|name| name.starts_with("wasmweir-bench-")).collect()
}

/// Runs `test` under `BENCH_LOCK`, and waits until the topics that it created are deleted.
fn run_with_cleanup_check(test: impl FnOnce(&Kafka, &dyn Fn() -> usize)) {
    let (_guard, kafka) = (BENCH_LOCK.lock(), Kafka::from_env());
    let existing_topics = list_bench_topics(&kafka);
    let count_new_topics = || list_bench_topics(&kafka).iter().filter(|name| !existing_topics.contains(name)).count();
    test(&kafka, &count_new_topics);
    wait_until("the benchmark topics to be deleted", || count_new_topics() == 0);
}

#[test]
#[ignore = "needs Kafka"]
fn backlog_run_does_not_touch_configured_topics_or_sinks() {
    run_with_cleanup_check(|kafka, _| {
        kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[]).create_topic("dead-letters", 1, &[]).send_numbers(
            "in",
            1,
            0..3,
        );
        let endpoint = Endpoint::start(|_| Reply::from_status(200));
        let url = endpoint.get_url();
        let rest = format!(
            "{GROUP}{READ_IN}[[step]]\nwhere.value.gt = 1\n{WRITE_OUT}encoder = 'avro-confluent'\nschema = 'n.avsc'\n\
             [sink.file]\ntype = 'file'\npath = 'out'\n[sink.hook]\ntype = 'http'\nurl = '{url}'\n\
             [schema_registry]\nurl = '{url}'\n{WRITE_DEAD_LETTERS}"
        );
        let directory = kafka.create_pipeline(VALUE_ONLY, &rest);
        directory.write_file("n.avsc", "\"int\"").write_file("values", "1\n2\n3\nx\n");
        let report = directory
            .run_command("bench p.toml --end-to-end --records 4000 --input values --lines --json")
            .assert_success()
            .parse_json();
        assert!(get_record_counts(&report).iter().all(|&count| count > 0), "{report}");
        assert_eq!(report["stages"][3]["stage"], "Kafka and the rest");
        assert_eq!(
            [kafka.get_end_offset("in"), kafka.get_end_offset("out"), kafka.get_end_offset("dead-letters")],
            [3, 0, 0]
        );
        assert_eq!(kafka.get_committed_offsets("in", 1), [-1]);
        assert!(endpoint.get_requests().is_empty() && !directory.get_path("out").exists());
    });
}

#[test]
#[ignore = "needs Kafka"]
fn fixed_rate_run_measures_end_to_end_latency_with_transactions() {
    run_with_cleanup_check(|kafka, _| {
        let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{WRITE_OUT}{EXACTLY_ONCE}"));
        let report = directory
            .run_command("bench p.toml --end-to-end --rate 200 --duration 5s --json")
            .assert_success()
            .parse_json();
        let get_latency = |name: &str| report["end_to_end_latency"][name].as_u64().unwrap();
        assert!((1..=1201).contains(&get_latency("samples")) && get_latency("p50") <= get_latency("max"), "{report}");
        assert_eq!(kafka.get_partition_count("out"), None);
    });
}

#[test]
#[ignore = "needs Kafka"]
fn interrupted_run_deletes_its_topics() {
    run_with_cleanup_check(|kafka, count_new_topics| {
        let directory = TestDirectory::new(&format!("{FROM_STDIN}{TO_STDOUT}"));
        let servers = &kafka.servers;
        let arguments = format!("bench p.toml --end-to-end --brokers {servers} --rate 10 --duration 10m");
        let process = directory.spawn_process(&format!("{arguments} --log-level info"));
        process.wait_for_log("wasmweir-bench-");
        assert_eq!(count_new_topics(), 3);
        process.send_signal("INT");
        assert_eq!(process.wait().assert_exit_code(1).assert_stderr_contains("interrupted").stdout, "");
    });
}
