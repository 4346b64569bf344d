//! Topics that are deleted and created again, and the offsets file that identifies them.

use serde_json::json;

use super::*;

const RESET_MESSAGE: &str = "belongs to a recreated topic; resetting the offset to 0";
const LATEST: &str = "start = 'latest'\n";

/// Replaces `@in` with a topic whose two partitions extend past every offset of the old one.
fn recreate_topic(kafka: &Kafka) {
    kafka.delete_topic("in");
    kafka.create_topic("in", 2, &[]).send_numbers("in", 2, 100..1100);
}

fn read_offsets_file(directory: &TestDirectory) -> Value {
    serde_json::from_str(&directory.read_file("p.offsets")).unwrap()
}

/// Recreates `@in`, which must have two empty partitions, while some pipelines run and others are stopped.
/// `change_leaders` is called when the pipelines have started, before they read the last records of the old topic.
fn check_recreation(kafka: &Kafka, change_leaders: impl FnOnce()) {
    kafka.send_numbers("in", 2, 0..20);
    // Each pipeline is paired with the first number that it reads.
    let create_readers = |earliest_group: &str, latest_group: &str| {
        [(create_reader(kafka, earliest_group, ""), 0_u64), (create_reader(kafka, latest_group, LATEST), 20)]
    };
    let running_readers: Vec<_> = create_readers(NO_GROUP, NO_GROUP)
        .into_iter()
        .chain(create_readers(&format_group("earliest"), &format_group("latest")))
        .collect();
    // Kafka deletes a group's offsets with the topic, so only an offsets file outlives it.
    let stopped_readers = create_readers(NO_GROUP, NO_GROUP);

    let processes: Vec<_> =
        running_readers.iter().map(|(directory, _)| directory.spawn_process("run p.toml --json")).collect();
    for process in &processes {
        wait_until("both partitions to reach offset 10", || {
            let status = process.get_status();
            status["partitions"].as_array().unwrap().iter().filter(|entry| entry["offset"] == 10).count() == 2
        });
    }
    stopped_readers.iter().for_each(|(directory, _)| _ = drain_pipeline(directory));
    change_leaders();
    kafka.send_numbers("in", 2, 20..100);
    stopped_readers.iter().for_each(|(directory, _)| _ = drain_pipeline(directory));
    for (process, (_, first_number)) in processes.iter().zip(&running_readers) {
        process.wait_for_counter("emitted", 100 - first_number);
    }

    recreate_topic(kafka);
    for (process, (directory, first_number)) in processes.into_iter().zip(&running_readers) {
        process.wait_for_counter("emitted", 1100 - first_number);
        assert_offset_resets(process.stop(), RESET_MESSAGE, 2);
        assert_eq!(read_output_numbers(directory), collect_range(*first_number..1100));
    }
    for (directory, first_number) in &stopped_readers {
        assert_offset_resets(drain_pipeline(directory), RESET_MESSAGE, 2);
        assert_eq!(read_output_numbers(directory), collect_range(*first_number..1100));
    }
    // The committed offsets now belong to the new topic.
    for (directory, _) in running_readers.iter().chain(&stopped_readers) {
        let output = drain_pipeline(directory);
        assert_eq!(output.get_record_counts(), [0; 4], "{}", output.stderr);
        assert_eq!(output.parse_json()["offsets_out_of_range"], 0, "{}", output.stderr);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn recreated_topic_is_read_from_offset_zero_while_running_and_after_downtime() {
    let kafka = Kafka::from_env();
    check_recreation(kafka.create_topic("in", 2, &[]), || {});
}

/// After a leader change, the old topic has a higher leader epoch than the new one.
pub fn check_recreation_after_leader_change(cluster: &DedicatedCluster) {
    let kafka = cluster.kafka.with_new_prefix();
    kafka.create_topic_on_nodes("in", &[&[0], &[0]], &[("min.insync.replicas", "1")]);
    check_recreation(&kafka, || {
        let topic = kafka.prefix_name("in");
        run_java_client(
            "reassign",
            &json!({"servers": kafka.servers, "topic": topic, "partition_count": 2, "node": 1}),
        );
        (0..2).for_each(|partition| kafka.wait_for_leader("in", partition, 1, 1));
    });
}

#[test]
#[ignore = "needs Kafka"]
fn offsets_file_of_version_1_resumes_and_is_rewritten_as_version_2() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).send_numbers("in", 1, 0..10);
    let (first_reader, topic) = (create_reader(&kafka, NO_GROUP, ""), kafka.prefix_name("in"));
    drain_pipeline(&first_reader);
    let offsets = read_offsets_file(&first_reader);
    let entry = &offsets["offsets"][topic.as_str()]["0"];
    assert!(offsets["version"] == 2 && entry["offset"] == 10 && entry["leader_epoch"] == 0, "{offsets}");
    assert!(entry["topic_id"].as_str().is_some_and(|topic_id| !topic_id.is_empty()), "{offsets}");

    let second_reader = create_reader(&kafka, NO_GROUP, "");
    let source = &offsets["source"];
    second_reader
        .write_file("p.offsets", format!(r#"{{"version":1,"source":{source},"offsets":{{"{topic}":{{"0":4}}}}}}"#));
    assert_eq!(drain_pipeline(&second_reader).parse_json()["offsets_out_of_range"], 0);
    assert_eq!(read_output_numbers(&second_reader), collect_range(4..10));
    assert_eq!(read_offsets_file(&second_reader), offsets);
}
