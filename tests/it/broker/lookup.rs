//! Lookup tables that follow a topic.

use std::collections::BTreeSet;
use std::time::Duration;

use rdkafka::producer::{BaseRecord, Producer};

use super::*;
use crate::support::kafka::*;
use crate::support::proxy::{Proxy, ProxyOptions};
use crate::support::*;

const TABLE: &str = "[table.t]\ntype = 'kafka'\ntopic = '@table'\n";
const LOOKUP: &str = "[[step]]\nlookup = 't'\nfields = { 'value.tier' = 'value.tier' }\n";

fn send_rows(kafka: &Kafka, rows: &[(&str, Option<&str>)]) {
    let (producer, topic) = (kafka.create_producer(&[]), kafka.prefix_name("table"));
    for &(key, payload) in rows {
        producer.send(BaseRecord::<str, str> { payload, ..BaseRecord::to(&topic).key(key) }).unwrap();
    }
    flush_producer(&producer);
}

/// Returns the tier that each key gets, or `-` if it has no row.
fn look_up_tiers(kafka: &Kafka, process: &Process, keys: &[&str]) -> Vec<String> {
    let start = kafka.get_end_offset("in");
    kafka.send_records("in", keys.iter().map(|&key| (0, Some(key.to_owned()), "{}".to_owned())));
    process.wait_for_counter("emitted", start as u64 + keys.len() as u64);
    let values = parse_json_lines(&kafka.read_values("out")[start as usize..].join("\n"));
    values.iter().map(|value| value["tier"].as_str().unwrap_or("-").to_owned()).collect()
}

#[test]
#[ignore = "needs Kafka"]
fn table_follows_updates_deletes_invalid_records_and_a_recreated_topic() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[]).create_topic("table", 3, &[]);
    let (gold, silver) = (Some(r#"{"tier":"gold"}"#), Some(r#"{"tier":"silver"}"#));
    send_rows(&kafka, &[("a", gold), ("b", gold), ("c", gold), ("a", silver), ("b", None)]);
    let rest = format!("{GROUP}{READ_IN}{TABLE}{LOOKUP}on_missing = 'keep'\n{WRITE_OUT}{ADMIN}");
    let directory = kafka.create_pipeline(VALUE_ONLY, &rest);
    let process = directory.spawn_process("run p.toml");
    assert_eq!(look_up_tiers(&kafka, &process, &["a", "b", "c"]), ["silver", "-", "gold"]);

    // The miss for `x` makes the table catch up.
    send_rows(&kafka, &[("a", None), ("b", silver), ("c", Some("{hush"))]);
    look_up_tiers(&kafka, &process, &["x"]);
    assert_eq!(look_up_tiers(&kafka, &process, &["a", "b", "c"]), ["-", "silver", "-"]);
    assert_eq!(process.get_status()["tables"]["t"], serde_json::json!({ "rows": 1, "errors": 1 }));
    assert!(process.read_stderr().contains("its row is removed") && !process.read_stderr().contains("hush"));

    kafka.delete_topic("table");
    send_rows(kafka.create_topic("table", 2, &[]), &[("d", gold), ("e", gold)]);
    wait_until("the table to be reloaded", || process.get_status()["tables"]["t"]["rows"] == 2);
    assert_eq!(look_up_tiers(&kafka, &process, &["b", "d"]), ["-", "gold"]);
}

#[test]
#[ignore = "needs Kafka"]
fn key_in_the_value_follows_key_changes_and_tombstones() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[]).create_topic("table", 1, &[]);
    let build_row = |id: u32, tier: &str| format!(r#"{{"id":{id},"tier":"{tier}"}}"#);
    let rows = [build_row(1, "a"), build_row(2, "a"), build_row(3, "b"), build_row(4, "c"), build_row(4, "d")];
    let keys = ["a", "a", "b", "c", "d"];
    send_rows(&kafka, &keys.into_iter().zip(rows.iter().map(|row| Some(row.as_str()))).collect::<Vec<_>>());
    send_rows(&kafka, &[("b", None), ("c", None)]);
    let rest = format!("{GROUP}{READ_IN}{TABLE}key = 'value.id'\n{LOOKUP}on_missing = 'keep'\n{WRITE_OUT}{ADMIN}");
    let directory = kafka.create_pipeline(VALUE_ONLY, &rest);
    let process = directory.spawn_process("run p.toml");
    assert_eq!(look_up_tiers(&kafka, &process, &["1", "2", "3", "4"]), ["-", "a", "-", "d"]);
}

#[test]
#[ignore = "needs Kafka"]
fn table_and_index_on_disk_follow_updates_and_tombstones() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[]).create_topic("table", 1, &[]);
    let build_row = |id: u32, tier: &str| format!(r#"{{"id":{id},"tier":"{tier}"}}"#);
    let send_range = |ids: std::ops::Range<u32>| {
        kafka.send_records("table", ids.map(|id| (0, Some(format!("r{id}")), build_row(id, "old"))));
    };
    send_range(0..4000);
    let runtime = "[runtime]\nstate_cache = '64KiB'\nstate_directory = 'state'\n";
    let table = format!("{TABLE}key = 'value.id'\n{LOOKUP}on_missing = 'keep'\n");
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{table}{WRITE_OUT}{ADMIN}{runtime}"));
    let process = directory.spawn_process("run p.toml");
    process.wait_for_log("loaded table t with 4000 rows");
    assert!(directory.get_path("state/@tables/0").is_dir());

    let (updated_row, moved_row) = (build_row(1, "new"), build_row(9000, "moved"));
    send_rows(&kafka, &[("r1", Some(updated_row.as_str())), ("r2", None), ("r3", Some(moved_row.as_str()))]);
    // The changes are read from memory, and then from the disk after more rows have caused a flush.
    for (added_ids, row_count) in [(4000..4000, 3999), (4000..8000, 7999)] {
        send_range(added_ids);
        // The miss for `x` makes the table catch up.
        look_up_tiers(&kafka, &process, &["x"]);
        assert_eq!(look_up_tiers(&kafka, &process, &["0", "1", "2", "3", "9000"]), ["old", "new", "-", "-", "moved"]);
        assert_eq!(process.get_status()["tables"]["t"]["rows"], row_count);
    }
    process.stop().assert_success();
    assert!(!directory.get_path("state/@tables/0").exists());
}

/// The table's connection is slower than the source's, so each record arrives before its row.
#[test]
#[ignore = "needs Kafka"]
fn row_that_is_committed_before_its_record_is_found() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[]).create_topic("table", 2, &[]);
    let options = ProxyOptions { round_trip_time: Duration::from_millis(100), ..ProxyOptions::default() };
    let proxy = Proxy::start(&kafka.servers, options);
    let table = format!("{TABLE}kafka.bootstrap.servers = '{}'\n", proxy.address);
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{table}{LOOKUP}{WRITE_OUT}{ADMIN}"));
    let process = directory.spawn_process("run p.toml");
    process.wait_for_log("loaded table t with 0 rows");
    let transaction_id = kafka.prefix_name("rows");
    let (row_producer, producer) =
        (kafka.create_producer(&[("transactional.id", &transaction_id)]), kafka.create_producer(&[]));
    row_producer.init_transactions(KAFKA_TIMEOUT).unwrap();
    for index in 0..10 {
        let key = Some(index.to_string());
        row_producer.begin_transaction().unwrap();
        kafka.send_with_producer(&row_producer, "table", [(index % 2, key.clone(), format!(r#"{{"tier":{index}}}"#))]);
        row_producer.commit_transaction(KAFKA_TIMEOUT).unwrap();
        kafka.send_with_producer(&producer, "in", [(0, key, "{}".to_owned())]);
        process.wait_for_counter("records_in", index as u64 + 1);
    }
    assert_eq!(kafka.read_values("out"), (0..10).map(|index| format!(r#"{{"tier":{index}}}"#)).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs Kafka"]
fn row_behind_an_open_transaction_is_waited_for() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[]).create_topic("table", 1, &[]);
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{TABLE}{LOOKUP}{WRITE_OUT}{ADMIN}"));
    let process = directory.spawn_process("run p.toml");
    process.wait_for_log("loaded table t with 0 rows");
    let producer = kafka.create_producer(&[("transactional.id", &kafka.prefix_name("rows"))]);
    producer.init_transactions(KAFKA_TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    kafka.send_with_producer(&producer, "table", [(0, Some("other".to_owned()), "{}".to_owned())]);
    send_rows(&kafka, &[("a", Some(r#"{"tier":"gold"}"#))]);
    kafka.send_records("in", [(0, Some("a".to_owned()), "{}".to_owned())]);
    process.wait_for_log("has not reached the end of its topic");
    producer.abort_transaction(KAFKA_TIMEOUT).unwrap();
    process.wait_for_counter("emitted", 1);
    assert_eq!(kafka.read_values("out"), [r#"{"tier":"gold"}"#]);
}

/// Each key's first row is outdated, so a record that is joined against a part of the table gets it without a miss.
#[test]
#[ignore = "needs Kafka"]
fn no_record_is_joined_against_a_partly_loaded_table_across_restarts_and_rebalances() {
    const KEY_COUNT: i32 = 30_000;
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 4, &[]).create_topic("out", 4, &[]).create_topic("table", 2, &[]);
    for tier in ["old", "new"] {
        kafka.send_records(
            "table",
            (0..KEY_COUNT).map(|n| (n % 2, Some(n.to_string()), format!(r#"{{"tier":"{tier}"}}"#))),
        );
    }
    let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{TABLE}{LOOKUP}{WRITE_OUT}{ADMIN}"));
    let mut previous: Option<Process> = None;
    for round in 0..3 {
        let process = directory.spawn_process("run p.toml");
        let numbers = (0..KEY_COUNT).filter(|n| n % 3 == round);
        kafka.send_records("in", numbers.map(|n| (n % 4, Some(n.to_string()), format!(r#"{{"n":{n}}}"#))));
        wait_until("an assignment", || process.count_partitions("running") > 0);
        previous.replace(process).into_iter().for_each(|process| _ = process.stop().assert_success());
    }
    wait_until("every record", || kafka.get_committed_offsets("in", 4).iter().sum::<i64>() == i64::from(KEY_COUNT));
    let expected: BTreeSet<_> = (0..KEY_COUNT).map(|n| format!(r#"{{"n":{n},"tier":"new"}}"#)).collect();
    assert!(kafka.read_values("out").into_iter().collect::<BTreeSet<_>>() == expected);
}
