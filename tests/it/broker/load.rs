//! Load tests, which need exclusive use of the machine.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rdkafka::Message;

use super::*;
use crate::support::kafka::*;
use crate::support::*;

#[test]
#[ignore = "needs Kafka"]
fn zstd_backlog_of_3_gb_with_blocked_sink_stays_under_512_mib() {
    for (partitions, bytes) in [(64, 100_000), (200, 10_000)] {
        let kafka = Kafka::from_env();
        kafka.create_topic("in", partitions, &[]);
        let (producer, value) = (
            kafka.create_producer(&[("compression.type", "zstd"), ("linger.ms", "50")]),
            format!("\"{}\"", "x".repeat(bytes)),
        );
        let records_per_partition = 3_000_000_000 / bytes / partitions as usize + 1;
        (0..partitions).for_each(|partition| {
            kafka.send_with_producer(
                &producer,
                "in",
                (0..records_per_partition).map(|_| (partition, None, value.clone())),
            )
        });

        let directory = kafka.create_pipeline("", &format!("{GROUP}{READ_IN}{TO_STDOUT}{ADMIN}"));
        let process = Process::start_with_stdout(directory.create_command("run p.toml"), Some(Stdio::piped()));
        wait_until("a partition to stall", || process.count_partitions("stalled") > 0);
        std::thread::sleep(std::time::Duration::from_secs(8));
        println!("{partitions} partitions, blocked: {} MiB", process.get_peak_rss_mib());
        assert!(
            process.get_peak_rss_mib() < 512 && process.get_status()["buffered_bytes"].as_u64().unwrap() <= 128 << 20
        );
        drop(process);

        // Fetch sizes grow when the sink is not blocked.
        let directory = kafka.create_pipeline(
            "",
            &format!("{READ_IN}decoder = 'raw'\n[sink.out]\ntype = 'null'\nencoder = 'original'\n{ADMIN}"),
        );
        let process = directory.spawn_process("run p.toml");
        process.wait_for_counter("emitted", records_per_partition as u64 * partitions as u64);
        println!("{partitions} partitions, unblocked: {} MiB", process.get_peak_rss_mib());
        assert!(process.get_peak_rss_mib() < 512);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn fan_out_into_blocked_sink_stays_within_buffer_limit() {
    let kafka = Kafka::from_env();
    let value = format!(r#"{{"do":"fan-out","n":1000,"padding":"{}"}}"#, "x".repeat(1000));
    kafka.create_topic("in", 32, &[]).send_records("in", (0..20_000).map(|n| (n % 32, None, value.clone())));
    let directory = kafka.create_pipeline(
        "",
        &format!("{GROUP}{READ_IN}[[step]]\nmap = {:?}\n{TO_STDOUT}{ADMIN}", get_prebuilt_path("misbehaving")),
    );
    let process = Process::start_with_stdout(directory.create_command("run p.toml"), Some(Stdio::piped()));
    wait_until("a partition to stall", || process.count_partitions("stalled") > 0);
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert!(
        process.get_peak_rss_mib() < 400 && process.get_status()["buffered_bytes"].as_u64().unwrap() <= 128 << 20,
        "{}",
        process.get_peak_rss_mib()
    );
}

#[test]
#[ignore = "needs Kafka"]
fn full_fetch_queue_causes_no_one_second_pauses() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[("message.timestamp.type", "LogAppendTime")]);
    kafka.send_records("in", (0..1_000_000).map(|n| (0, None, format!(r#"{{"n":{},"padding":"{n:080}"}}"#, n % 100))));
    kafka
        .create_pipeline("", &format!("{GROUP}{READ_IN}[[step]]\nwhere.value.n = 0\n{WRITE_OUT}"))
        .run_command("run p.toml --drain")
        .assert_success();
    let timestamps: Vec<_> =
        kafka.read_records("out").iter().map(|record| record.timestamp().to_millis().unwrap()).collect();
    // A full fetch queue would cause dozens of gaps. A busy machine may cause one.
    assert_eq!(
        (timestamps.len(), timestamps.windows(2).filter(|pair| pair[1] - pair[0] >= 800).nth(1)),
        (10_000, None)
    );
}

/// Returns the `redact` example module, patched to write `version` in place of `****`.
fn build_versioned_mapper(version: u64) -> Vec<u8> {
    let mut module = std::fs::read(get_prebuilt_path("redact")).unwrap();
    let index = module.windows(5).position(|bytes| bytes == b"**** ").unwrap();
    module[index..index + 4].copy_from_slice(format!("{version:04}").as_bytes());
    module
}

#[test]
#[ignore = "needs Kafka"]
fn hundred_swaps_under_load_cause_no_loss_duplicates_or_reordering() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 4, &[]).create_topic("out", 4, &[]);
    let step = "[[step]]\nmap = 'm.wasm'\nconfig.secret = ''\n";
    let directory =
        kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{step}{WRITE_OUT}partition = 'source'\n{ADMIN}"));
    let install_module =
        |module: &[u8]| _ = directory.write_file("next", module).install_file("m.wasm", directory.get_path("next"));
    install_module(&build_versioned_mapper(0));
    let process = directory.spawn_process("run p.toml");
    let (sent_count, is_done) = (AtomicU64::new(0), AtomicBool::new(false));
    let get_backlog = || sent_count.load(Relaxed).saturating_sub(get_record_counts(&process.get_status())[0]);
    let mut swaps_with_backlog = 0;
    std::thread::scope(|scope| {
        let _stop_guard = SetOnDrop(&is_done);
        scope.spawn(|| {
            let producer = kafka.create_producer(&[]);
            while !is_done.load(Relaxed) {
                wait_until("the backlog to fall below 30,000 records", || {
                    get_backlog() < 30_000 || is_done.load(Relaxed)
                });
                let numbers = sent_count.load(Relaxed)..sent_count.load(Relaxed) + 10_000;
                kafka.send_with_producer(
                    &producer,
                    "in",
                    numbers.map(|n| ((n % 4) as i32, None, format!(r#"{{"n":{n},"card":""}}"#))),
                );
                sent_count.fetch_add(10_000, Relaxed);
            }
        });
        process.wait_for_counter("emitted", 1);
        let always_failing = std::fs::read(get_prebuilt_path("conformance-mapper")).unwrap();
        let mut invalid_modules =
            [b"not a module".to_vec(), build_versioned_mapper(0)[..5000].to_vec(), always_failing].into_iter().zip(1..);
        for version in 1..=100 {
            if let Some((module, rejected_count)) = (version % 25 == 0).then(|| invalid_modules.next()).flatten() {
                install_module(&module);
                process.wait_for_counter("refused_swaps", rejected_count);
            }
            install_module(&build_versioned_mapper(version));
            process.wait_for_counter("swaps", version);
            swaps_with_backlog += u32::from(get_backlog() > 0);
        }
    });
    let sent_count = sent_count.into_inner();
    process.wait_for_counter("emitted", sent_count);
    assert_eq!(
        (get_record_counts(&process.get_status()), &process.get_status()["rebalances"]),
        ([sent_count, sent_count, 0, 0], &0.into())
    );

    let mut partitions = HashMap::<_, Vec<_>>::new();
    for record in kafka.read_records("out") {
        let text = get_value_text(&record);
        let (n, version) = text[r#"{"n":"#.len()..].split_once(r#","card":""#).unwrap();
        partitions
            .entry(record.partition() as u64)
            .or_default()
            .push((n.parse::<u64>().unwrap(), version[..4].parse::<u8>().unwrap()));
    }
    assert_eq!(partitions.len(), 4);
    for (&partition, events) in &partitions {
        assert!(events.iter().map(|event| event.0).eq((partition..sent_count).step_by(4)));
        assert!(events.is_sorted_by_key(|event| event.1), "module versions are interleaved within a partition");
    }
    let versions: std::collections::HashSet<_> = partitions.values().flatten().map(|event| event.1).collect();
    println!("{sent_count} records, {} versions seen, a backlog at {swaps_with_backlog} swaps", versions.len());
    assert!(versions.len() > 80 && swaps_with_backlog > 80);
}
