//! Fair rotation among partitions.

use super::*;

#[test]
#[ignore = "needs Kafka"]
fn backlog_with_slow_module_does_not_starve_other_partitions() {
    const BACKLOG_COUNT: i32 = 60_000;
    let kafka = Kafka::from_env();
    let slow_value = format!(r#"{{"do":"sleep","n":2,"padding":"{}"}}"#, "x".repeat(200));
    kafka.create_topic("in", 8, &[]).send_with_producer(
        &kafka.create_producer(&[("batch.num.messages", "500")]),
        "in",
        (0..BACKLOG_COUNT).map(|n| (n % 6, None, slow_value.clone())),
    );
    let step = format!("[[step]]\nmap = {:?}\n", get_prebuilt_path("misbehaving"));
    let directory =
        kafka.create_pipeline(VALUE_ONLY, &format!("{READ_IN}{step}{TO_FILE}{ADMIN}[runtime]\nworkers = 2\n"));
    let process = directory.spawn_process("run p.toml");
    process.wait_for_counter("emitted", 1000);

    kafka.send_records("in", [6, 7].map(|partition| (partition, None, r#"{"do":"pass"}"#.to_owned())));
    let preceding_count = wait_for("the records of partitions 6 and 7", || {
        let output = directory.read_file("out");
        let position = memchr::memmem::find_iter(output.as_bytes(), "pass").nth(1)?;
        Some(output[..position].lines().count() - 1)
    });
    assert!(
        preceding_count < BACKLOG_COUNT as usize / 2,
        "{preceding_count} of {BACKLOG_COUNT} backlog records were delivered first"
    );
}
