//! A consumer group that follows a tag of docker-registry under load.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use rdkafka::Message;
use serde_json::Value;

use super::registry::{Registry, copy_with_skopeo};
use super::*;
use crate::support::kafka::*;

const PARTITION_COUNT: u64 = 6;
const BATCH_SIZE: u64 = 100 * PARTITION_COUNT;

fn list_partitions(process: &Process) -> Vec<Value> {
    process.get_status()["partitions"].as_array().unwrap().clone()
}

#[track_caller]
fn wait_for_records(processes: &[Process], record_count: u64) {
    let is_complete = |partition: Value| partition["offset"].as_u64() >= Some(record_count / PARTITION_COUNT);
    wait_until("every partition to advance", || processes.iter().flat_map(list_partitions).all(is_complete));
}

#[test]
#[ignore = "needs Kafka, docker-registry and skopeo"]
fn replicas_under_load_swap_reject_and_roll_back_without_loss_or_rebalance() {
    let (kafka, publisher) = (Kafka::from_env(), Replica::new("m.wasm", ""));
    kafka.create_topic("in", PARTITION_COUNT as i32, &[]).create_topic("out", PARTITION_COUNT as i32, &[]);
    let registry = Registry::start(&publisher.0, &[]);
    let tag = format!("oci://{}/team/payments:stable", registry.host);
    let version_1 = publisher.push_module("redact", &tag).assert_success().stdout.trim().to_owned();
    let tables = format!(
        "group.id = '@g'\nheartbeat.interval.ms = 200\n[source]\ntype = 'kafka'\ntopics = ['@in']\n\
         [[step]]\nmap = '{tag}'\nconfig.secret = 's'\npoll_interval = '100ms'\n\
         [sink.out]\ntype = 'kafka'\ntopic = '@out'\npartition = 'source'\n{TO_DEAD_LETTERS}{ADMIN}"
    );
    let replicas = [(); 3].map(|()| Replica::new(&tag, ""));
    let processes = replicas.each_ref().map(|replica| {
        replica.0.write_file("p.toml", kafka.render_config("envelope = 'value-only'", &tables));
        replica.start_pipeline()
    });
    wait_until("a balanced group", || processes.iter().all(|process| list_partitions(process).len() == 2));
    let list_rebalances = || processes.each_ref().map(|process| process.get_status()["rebalances"].clone());
    let initial_rebalances = list_rebalances();

    let (sent_count, has_card, is_done) = (AtomicU64::new(0), AtomicBool::new(true), AtomicBool::new(false));
    // The producer may have started one more batch, so the second is the first that follows this call.
    let wait_for_new_records = || wait_for_records(&processes, sent_count.load(SeqCst) + 2 * BATCH_SIZE);
    let wait_for_replicas = |counter: &str, minimum: u64| {
        processes.iter().for_each(|process| process.wait_for_counter(counter, minimum));
        wait_for_new_records();
    };
    std::thread::scope(|scope| {
        let _stop_guard = SetOnDrop(&is_done);
        scope.spawn(|| {
            let producer = kafka.create_producer(&[]);
            while !is_done.load(SeqCst) {
                let (first, card) = (sent_count.load(SeqCst), if has_card.load(SeqCst) { "card" } else { "iban" });
                let records = (first..first + BATCH_SIZE).map(|n| {
                    ((n % PARTITION_COUNT) as i32, None, format!(r#"{{"n":{n},"{card}":"12345","email":"a"}}"#))
                });
                kafka.send_with_producer(&producer, "in", records);
                sent_count.fetch_add(BATCH_SIZE, SeqCst);
                // Limits the rate of the load.
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        wait_for_new_records();
        publisher.push_module("pseudonymize", &tag).assert_success();
        wait_for_replicas("swaps", 1);

        // Version 3 fails on every record.
        publisher.push_module("conformance-mapper", &tag).assert_success();
        wait_for_replicas("refused_swaps", 1);

        // Version 4 passes its trial, and fails once the records have no card.
        let mut version_4 = read_module("redact");
        let index = version_4.windows(5).position(|bytes| bytes == b"**** ").unwrap();
        version_4[index..index + 4].copy_from_slice(b"####");
        publisher.0.write_file("m.wasm", version_4);
        publisher.run_command(&format!("push m.wasm {tag}")).assert_success();
        wait_for_replicas("swaps", 2);
        has_card.store(false, SeqCst);
        wait_for_replicas("rolled_back_swaps", 1);
        has_card.store(true, SeqCst);
        wait_for_new_records();

        // Version 1 would fail a trial on the records without a card.
        copy_with_skopeo(&publisher.0, &version_1, &tag);
        wait_for_replicas("swaps", 3);
    });
    let sent_count = sent_count.load(SeqCst);
    wait_for_records(&processes, sent_count);
    assert_eq!(list_rebalances(), initial_rebalances);
    for status in processes.iter().map(Process::get_status) {
        let history = status["module_history"]["step 1"].as_array().unwrap();
        let events: Vec<_> = history.iter().map(|entry| entry["event"].as_str().unwrap()).collect();
        assert_eq!(events, ["loaded", "swapped", "refused", "swapped", "rolled_back", "restored", "swapped"]);
        assert!(status["poison"] == 0 && status["modules"][0]["digest"] == history[0]["digest"], "{status}");
    }

    let records = kafka.read_records("out");
    for partition in 0..PARTITION_COUNT {
        let events: Vec<_> =
            records.iter().filter(|record| record.partition() as u64 == partition).map(get_value_text).collect();
        let numbers = events.iter().map(|event| serde_json::from_str::<Value>(event).unwrap()["n"].as_u64().unwrap());
        assert!(numbers.eq((partition..sent_count).step_by(PARTITION_COUNT as usize)), "partition {partition}");
        let find_marker =
            |event: &String| [REDACTED, HASHED, "####"].into_iter().find(|marker| event.contains(*marker));
        let mut versions: Vec<_> = events.iter().map(|event| find_marker(event).unwrap()).collect();
        versions.dedup();
        // Concurrent jobs may alternate between the two versions of a rollback.
        assert!(versions.starts_with(&[REDACTED, HASHED, "####"]), "partition {partition}: {versions:?}");
        assert!(versions.ends_with(&["####", HASHED, REDACTED]), "partition {partition}: {versions:?}");
    }
}
