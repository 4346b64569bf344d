//! Kafka sinks whose topic has a size limit, is slow or changes, and whose producer cannot be recreated.

use std::collections::HashMap;
use std::time::Duration;

use rdkafka::Message;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::Consumer;

use super::*;
use crate::support::kafka::*;
use crate::support::proxy::{Proxy, ProxyOptions};
use crate::support::*;

const SIZE_LIMIT: [(&str, &str); 1] = [("max.message.bytes", "65536")];

/// Sends records to `@in` whose keys are `numbers`, with incompressible values of about 1,000 bytes.
fn send_large_records(kafka: &Kafka, numbers: std::ops::Range<u64>) {
    let create_value = || {
        let padding: String = std::iter::repeat_with(fastrand::alphanumeric).take(1000).collect();
        format!(r#"{{"topic":"out","padding":"{padding}"}}"#)
    };
    kafka.send_records("in", numbers.map(|n| (0, Some(n.to_string()), create_value())));
}

/// Returns the sorted keys of `@out`, and whether they increase within each partition.
fn read_output_keys(kafka: &Kafka) -> (Vec<u64>, bool) {
    let (mut keys, mut last_keys, mut is_ordered) = (Vec::new(), HashMap::new(), true);
    for record in kafka.read_records("out") {
        let key: u64 = String::from_utf8_lossy(record.key().unwrap()).parse().unwrap();
        is_ordered &= last_keys.insert(record.partition(), key).is_none_or(|last_key| last_key < key);
        keys.push(key);
    }
    keys.sort_unstable();
    (keys, is_ordered)
}

#[track_caller]
fn assert_delivered_once_in_order(kafka: &Kafka, record_count: u64) {
    let (keys, is_ordered) = read_output_keys(kafka);
    assert_eq!((keys.len() as u64, is_ordered), (record_count, true));
    assert!(keys == collect_range(0..record_count));
}

fn set_topic_config(kafka: &Kafka, topic: &str, (key, value): (&str, &str)) {
    let admin_client: AdminClient<DefaultClientContext> = kafka.create_client_config(&[]).create().unwrap();
    let name = kafka.prefix_name(topic);
    let config = AlterConfig::new(ResourceSpecifier::Topic(&name)).set(key, value);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(admin_client.alter_configs([&config], &AdminOptions::new())).unwrap();
    wait_until("the topic config to change", || kafka.get_topic_config(topic, key) == value);
}

#[test]
#[ignore = "needs Kafka"]
fn batches_fit_the_topic_size_limit() {
    let templated = "[sink.out]\ntype = 'kafka'\ntopic = '@{value.topic}'\n";
    // The sink that creates the shared producer has the default limit.
    let shared = format!("[sink.first]\ntype = 'kafka'\ntopic = '@first'\ncreate_topic = true\n{WRITE_OUT}");
    let configured = format!("{WRITE_OUT}kafka.batch.size = 500000\n");
    let cases =
        [(&*shared, ""), (&*shared, EXACTLY_ONCE), (templated, ""), (templated, EXACTLY_ONCE), (&*configured, "")];
    for (sinks, guarantee) in cases {
        let kafka = Kafka::from_env();
        send_large_records(kafka.create_topic("in", 1, &[]).create_topic("out", 3, &SIZE_LIMIT), 0..3000);
        kafka
            .create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{sinks}{guarantee}"))
            .run_command("run p.toml --drain")
            .assert_success()
            .assert_stderr_contains("reduced `batch.size` to 65536 bytes");
        assert_delivered_once_in_order(&kafka, 3000);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn batches_shrink_when_the_size_limit_is_lowered() {
    for guarantee in ["", EXACTLY_ONCE] {
        let kafka = Kafka::from_env();
        send_large_records(kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[]), 0..1);
        let rest = format!("{GROUP}linger.ms = 50\n{READ_IN}{WRITE_OUT}{ADMIN}{guarantee}");
        let directory = kafka.create_pipeline(VALUE_ONLY, &rest);
        let process = directory.spawn_process("run p.toml");
        process.wait_for_counter("emitted", 1);
        set_topic_config(&kafka, "out", SIZE_LIMIT[0]);
        send_large_records(&kafka, 1..1000);
        process.wait_for_counter("emitted", 1000);
        process.stop().assert_success().assert_stderr_contains("reduced `batch.size`");
        let (mut keys, _) = read_output_keys(&kafka);
        if guarantee.is_empty() {
            keys.dedup();
        }
        assert!(keys == collect_range(0..1000), "{guarantee}");
    }
}

/// The proxy passes about 400 kB per second, so the backlog takes longer than the lease of 5.8 s.
#[test]
#[ignore = "needs Kafka"]
fn backlog_of_a_slow_sink_does_not_time_out() {
    let kafka = Kafka::from_env();
    let options = ProxyOptions { round_trip_time: Duration::from_millis(50), ..ProxyOptions::default() };
    let proxy = Proxy::start(&kafka.servers, options);
    send_large_records(kafka.create_topic("in", 1, &[]).create_topic("out", 3, &[]), 0..3500);
    let properties =
        format!("kafka.bootstrap.servers = '{}'\nkafka.max.in.flight = 1\nkafka.batch.size = 20000\n", proxy.address);
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{WRITE_OUT}{properties}"));
    let output = directory.run_command("run p.toml --drain").assert_success();
    assert!(!output.stderr.contains("message.timeout.ms") && !output.stderr.contains("TimedOut"), "{}", output.stderr);
    assert_delivered_once_in_order(&kafka, 3500);
}

#[test]
#[ignore = "needs Kafka"]
fn new_sink_partition_is_discovered_with_default_settings() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 2, &[]).create_topic("out", 1, &[]).send_numbers("in", 2, 0..10);
    let rest = format!("{GROUP}{READ_IN}{WRITE_OUT}partition = 'source'\n{ADMIN}[delivery]\nbackoff = ['200ms']");
    let directory = kafka.create_pipeline(VALUE_ONLY, &rest);
    let process = directory.spawn_process("run p.toml");
    process.wait_for_log("has no partition 1");
    kafka.increase_partitions("out", 2);
    process.wait_for_counter("emitted", 10);
    assert_eq!(kafka.read_numbers("out"), collect_range(0..10));
}

#[test]
#[ignore = "needs Java for a dedicated cluster"]
fn sink_follows_a_recreated_topic_to_a_leader_with_a_lower_epoch() {
    let cluster = DedicatedCluster::start(19_900, 3);
    let kafka = &cluster.kafka;
    let get_leader = || {
        let metadata = kafka.create_consumer("probe").fetch_metadata(Some(&kafka.prefix_name("out")), KAFKA_TIMEOUT);
        metadata.unwrap().topics()[0].partitions().first().map_or(-1, |partition| partition.leader())
    };
    // Electing another leader increments the leader epoch.
    kafka.create_topic("out", 1, &[]);
    let wait_for_leader = || {
        let mut leader = -1;
        wait_until("a leader", || {
            leader = get_leader();
            leader >= 0
        });
        leader
    };
    let first_leader = wait_for_leader();
    cluster.kill_broker(first_leader as usize);
    wait_until("another leader", || ![-1, first_leader].contains(&get_leader()));
    cluster.restart_brokers();
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{FROM_STDIN}{WRITE_OUT}{ADMIN}"));
    let mut process = directory.spawn_process("run p.toml");
    process.write_stdin("1\n");
    process.wait_for_counter("emitted", 1);

    let cached_leader = wait_for_leader();
    wait_until("the recreated topic to have another leader", || {
        kafka.delete_topic("out");
        kafka.create_topic("out", 1, &[]);
        wait_for_leader() != cached_leader
    });
    process.write_stdin("2\n");
    process.wait_for_counter("emitted", 2);
    assert_eq!(kafka.read_numbers("out"), [2]);
}

#[test]
#[ignore = "needs Java for a dedicated cluster"]
fn failure_to_recreate_the_producer_is_logged_and_retried() {
    let (cluster, pki_directory) = DedicatedCluster::start_secured(19_630);
    let mut kafka = cluster.kafka.create_topic("out", 1, &[]).clone();
    kafka.servers = "127.0.0.1:19632".into();
    let properties = "security.protocol = 'ssl'\nssl.ca.location = 'ca.pem'\nmessage.timeout.ms = 3000\n";
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{properties}{FROM_STDIN}{WRITE_OUT}{ADMIN}"));
    let mut process = directory.install_file("ca.pem", pki_directory.join("ca.pem")).spawn_process("run p.toml");
    process.write_stdin("1\n");
    process.wait_for_counter("emitted", 1);

    // The event times out, and the new producer cannot load its CA file.
    std::fs::remove_file(directory.get_path("ca.pem")).unwrap();
    cluster.kill_broker(0);
    process.write_stdin("2\n");
    process.wait_for_log("cannot recreate the Kafka producer");
    directory.install_file("ca.pem", pki_directory.join("ca.pem"));
    cluster.restart_brokers();
    process.wait_for_counter("emitted", 2);
    assert_eq!(cluster.kafka.read_numbers("out").last(), Some(&2));
}
