//! Log contents that no producer can write, placed directly in a broker's segment files.

use std::fs;
use std::os::unix::fs::FileExt;

use serde_json::json;

use super::reference::*;
use super::*;

pub fn check_legacy_formats_match_librdkafka(cluster: &DedicatedCluster) {
    const BASE_TIMESTAMP: i64 = 1_500_000_000_000;
    let kafka = cluster.kafka.with_new_prefix();
    let (topic, mut segments) = (kafka.prefix_name("legacy"), Vec::new());
    for (magic, log_append_time) in [(0, None), (1, None), (1, Some(BASE_TIMESTAMP + 5000))] {
        for codec in ["none", "gzip", "snappy", "lz4"] {
            let path = cluster.get_segment_path(0, &topic, segments.len() as i32);
            segments.push(json!({"path": path, "magic": magic, "codec": codec, "log_append_time": log_append_time}));
        }
    }
    let partition_count = segments.len();
    kafka.create_topic("legacy", partition_count as i32, &[("retention.ms", "-1")]);
    (0..partition_count as i32).for_each(|partition| kafka.wait_for_leader("legacy", partition, 0, 1));
    // From the third batch on, offsets have gaps as after compaction.
    let entries: Vec<_> = (0..100_usize)
        .map(|index| {
            let offset = index + index.saturating_sub(50) / 3;
            json!({"offset": offset, "record": generate_record(index, BASE_TIMESTAMP)})
        })
        .collect();
    let batches: Vec<_> = entries.chunks(25).collect();

    // After SIGKILL, log recovery rebuilds the indexes from the segments.
    cluster.kill_broker(0);
    run_java_client("write-segments", &json!({"segments": segments, "batches": batches}));
    cluster.restart_brokers();
    // Each partition continues in the current format, as after a broker upgrade.
    kafka.send_numbers("legacy", partition_count as i32, 0..2 * partition_count as u64);
    assert_matches_librdkafka(&kafka, "legacy", READ_COMMITTED, partition_count * 102, 62);
}

pub fn check_corrupt_batch_halts_its_partition(cluster: &DedicatedCluster) {
    const BATCH_HEADER_BYTES: u64 = 61;
    let kafka = cluster.kafka.with_new_prefix();
    kafka.create_topic("in", 2, &[]).send_numbers("in", 2, 0..20);
    let path = cluster.get_segment_path(0, &kafka.prefix_name("in"), 0);
    let segment = fs::File::options().read(true).write(true).open(path).unwrap();
    // The next batch of partition 0 starts at offset 10, and the sixth byte of its first record is in the key.
    let position = segment.metadata().unwrap().len() + BATCH_HEADER_BYTES + 5;
    kafka.send_numbers("in", 2, 20..40);
    kafka.send_numbers("in", 2, 40..60);
    // The broker keeps running, because log recovery would truncate the segment at the corrupt batch.
    let mut byte = [0_u8];
    segment.read_exact_at(&mut byte, position).unwrap();
    segment.write_all_at(&[byte[0] ^ 1], position).unwrap();

    let directory = create_reader(&kafka, GROUP, "");
    let process = directory.spawn_process("run p.toml");
    wait_for_partition_state(&process, 0, "halted", "CRC");
    kafka.send_numbers("in", 2, 60..80);
    process.wait_for_counter("emitted", 50);
    assert_eq!(wait_for_partition_state(&process, 0, "halted", "CRC")["offset"], 10);
    process.stop().assert_success();
    let expected: Vec<u64> = (0..80_u64).filter(|n| *n < 20 || n % 2 == 1).collect();
    assert_eq!(read_output_numbers(&directory), expected);

    directory.run_command("run p.toml --drain").assert_exit_code(1).assert_stderr_contains("CRC");
    assert_eq!((read_output_numbers(&directory), kafka.get_committed_offsets("in", 2)), (expected, vec![10, 40]));
}
