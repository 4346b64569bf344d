//! Peak memory for backlogs that exceed 512 MiB when decompressed.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use super::*;

const ZSTD: (&str, &str) = ("compression.type", "zstd");

/// Reads `@in`, whose values must start with their offset and a space, into a pipe. The pipe's reader blocks after
/// `unblocked_count` records until the partition stalls, and then reads the rest.
fn assert_bounded_memory(kafka: &Kafka, unblocked_count: usize, record_count: usize) {
    assert_eq!(kafka.get_end_offset("in"), record_count as i64);
    let directory =
        kafka.create_pipeline("", &format!("{READ_IN}decoder = 'raw'\n{TO_STDOUT}encoder = 'original'\n{ADMIN}"));
    let mut process = Process::start_with_stdout(directory.create_command("run p.toml"), Some(Stdio::piped()));
    let stdout = BufReader::with_capacity(1 << 16, process.child.stdout.take().unwrap());
    // The channel has no capacity, so the thread reads the pipe only while the test receives lines.
    let (sender, receiver) = mpsc::sync_channel::<String>(0);
    std::thread::spawn(move || stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let receive_records = |offsets: std::ops::Range<usize>| {
        for offset in offsets {
            let line = receiver.recv_timeout(KAFKA_TIMEOUT).unwrap_or_else(|error| panic!("offset {offset}: {error}"));
            assert_eq!(line.split_once(' ').unwrap().0, offset.to_string());
        }
    };

    receive_records(0..unblocked_count);
    wait_until("the partition to stall", || process.count_partitions("stalled") == 1);
    // Allows time for any further prefetching.
    std::thread::sleep(Duration::from_secs(2));
    let blocked_mib = process.get_peak_rss_mib();
    assert!(blocked_mib < 512, "peak RSS is {blocked_mib} MiB while the sink is blocked");

    receive_records(unblocked_count..record_count);
    process.wait_for_counter("emitted", record_count as u64);
    let final_mib = process.get_peak_rss_mib();
    assert!(final_mib < 512, "peak RSS is {final_mib} MiB after all records are delivered");
    process.stop().assert_success();
    assert_eq!(receiver.iter().count(), 0, "records were repeated");
}

#[test]
#[ignore = "needs Kafka"]
fn headers_of_200_kb_stay_under_512_mib() {
    const RECORD_COUNT: usize = 3000;
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]);
    let (producer, topic) = (kafka.create_producer(&[ZSTD]), kafka.prefix_name("in"));
    // The padding makes the values exceed the capacity of the pipe and of its reader.
    let (header_value, padding) = ("h".repeat(200_000), "x".repeat(200));
    for offset in 0..RECORD_COUNT {
        let headers = OwnedHeaders::new().insert(Header { key: "large", value: Some(&header_value) });
        let value = format!("{offset} {padding}");
        let record = BaseRecord::<(), _>::to(&topic).partition(0).payload(&value).headers(headers);
        producer.send(record).map_err(|(error, _)| error).unwrap();
        if offset % 500 == 499 {
            flush_producer(&producer);
        }
    }
    assert_bounded_memory(&kafka, 0, RECORD_COUNT);
}

#[test]
#[ignore = "needs Kafka"]
fn compressible_8_mb_records_after_incompressible_ones_stay_under_512_mib() {
    const INCOMPRESSIBLE_COUNT: usize = 400;
    const RECORD_COUNT: usize = INCOMPRESSIBLE_COUNT + 75;
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]);
    let (producer, padding) = (kafka.create_producer(&[ZSTD, ("batch.size", "16384")]), "x".repeat(8_000_000));
    let incompressible_records =
        (0..INCOMPRESSIBLE_COUNT).map(|offset| (0, None, format!("{offset} {}", generate_random_text(10_000))));
    kafka.send_with_producer(&producer, "in", incompressible_records);
    for offset in INCOMPRESSIBLE_COUNT..RECORD_COUNT {
        kafka.send_with_producer(&producer, "in", [(0, None, format!("{offset} {padding}"))]);
    }
    assert_bounded_memory(&kafka, INCOMPRESSIBLE_COUNT, RECORD_COUNT);
}
