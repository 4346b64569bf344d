//! The state directory and the repartition topic.

use rdkafka::Message;
use rdkafka::producer::BaseRecord;

use super::*;

const KEY_COUNT: u64 = 3000;

/// Runs a pipeline that deduplicates `KEY_COUNT` keys, which do not fit in its `state_cache`.
fn create_flushed_state(kafka: &Kafka) -> TestDirectory {
    send_ids(kafka.create_topic("in", 2, &[]).create_topic("out", 1, &[]), 2, 0..KEY_COUNT);
    let config = render_config(kafka, "", &format!("{DEDUPE_BY_KEY}{WRITE_OUT}{EXACTLY_ONCE}"));
    let directory = TestDirectory::new(&format!("{config}state_cache = '64KiB'"));
    drain_pipeline(&directory);
    directory
}

/// Sends the ids below `id_count`, and asserts that the output has each once. Returns the run's `restored_records`.
#[track_caller]
fn assert_repeats_are_dropped(kafka: &Kafka, directory: &TestDirectory, id_count: u64) -> u64 {
    send_ids(kafka, 2, 0..id_count);
    let output = directory.run_command("run p.toml --drain --json").assert_success();
    let ids = read_sorted_ids(kafka);
    assert!(ids == collect_range(0..id_count), "{} ids, expected {id_count}\n{}", ids.len(), output.stderr);
    output.parse_json()["state"]["s"]["restored_records"].as_u64().unwrap()
}

#[test]
#[ignore = "needs Kafka"]
fn restart_with_intact_directory_restores_almost_nothing() {
    let kafka = Kafka::from_env();
    let restored_count = assert_repeats_are_dropped(&kafka, &create_flushed_state(&kafka), KEY_COUNT + 10);
    assert!(restored_count < 10, "{restored_count} records were restored");
}

#[test]
#[ignore = "needs Kafka"]
fn missing_or_damaged_directory_is_rebuilt_from_the_changelog() {
    let kafka = Kafka::from_env();
    let directory = create_flushed_state(&kafka);
    for (damage, round) in ALL_DAMAGES.into_iter().zip(1..) {
        assert!(damage_unused_directories(&directory.get_path("state"), damage) > 0, "{damage:?} affected no file");
        let restored_count = assert_repeats_are_dropped(&kafka, &directory, KEY_COUNT + 10 * round);
        assert!(restored_count >= KEY_COUNT, "{restored_count} records were restored after {damage:?}");
    }
}

#[test]
#[ignore = "needs Kafka"]
fn repartition_topic_is_purged_after_a_drain_and_while_running() {
    let kafka = Kafka::from_env();
    send_ids(kafka.create_topic("in", 1, &[]), 1, 0..1000);
    let directory = create_pipeline(&kafka, &format!("{DEDUPE_BY_ID}{TO_STDOUT}"));
    assert_eq!(parse_sorted_ids(&drain_pipeline(&directory).stdout), collect_range(0..1000));
    let offsets = kafka.get_offset_range("g-s-repartition").unwrap();
    assert!(offsets.start >= 1000, "{offsets:?}");

    send_ids(&kafka, 1, 1000..2000);
    let process = directory.spawn_process("run p.toml");
    wait_until("the new records to be purged", || {
        kafka.get_offset_range("g-s-repartition").is_some_and(|current| current.start >= offsets.end + 1000)
    });
    assert_eq!(parse_sorted_ids(&process.stop().assert_success().stdout), collect_range(1000..2000));
}

#[test]
#[ignore = "needs Kafka"]
fn protobuf_value_keeps_its_original_bytes_through_a_repartition() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 2, &[]).create_topic("out", 1, &[]);
    // Encoding it again would change the order of its fields, or drop the unknown field 15.
    let encode_payment = |id: u8| vec![0x12, 2, 0xff, 0xfe, 0x78, 1, 0x08, id];
    let (producer, topic) = (kafka.create_producer(&[]), kafka.prefix_name("in"));
    for (partition, id) in (0..2).flat_map(|partition| (1..=100u8).map(move |id| (partition, id))) {
        let (key, value) = (vec![0xff, id], encode_payment(id));
        producer.send(BaseRecord::to(&topic).partition(partition).key(&key).payload(&value)).unwrap();
    }
    flush_producer(&producer);
    let directory = create_pipeline(
        &kafka,
        &format!(
            "decoder = 'protobuf'\nschema = 'payment.proto'\n{DEDUPE_BY_ID}[[step]]\nwhere.value.id.gt = 10\n\
             {WRITE_OUT}encoder = 'original'"
        ),
    );
    drain_pipeline(
        directory.write_file("payment.proto", "syntax = 'proto3'; message Payment { int32 id = 1; bytes token = 2; }"),
    );
    let records = kafka.read_records("out");
    let mut actual: Vec<_> =
        records.iter().map(|record| (record.key().unwrap().to_vec(), record.payload().unwrap().to_vec())).collect();
    actual.sort_unstable();
    assert_eq!(actual, (11..=100).map(|id| (vec![0xff, id], encode_payment(id))).collect::<Vec<_>>());
}
