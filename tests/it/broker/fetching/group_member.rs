//! librdkafka keeps the group's membership, and must fetch nothing itself.

use super::*;

#[test]
#[ignore = "needs Kafka"]
fn librdkafka_fetches_no_partition_with_any_assignor() {
    for assignor in ["cooperative-sticky", "range"] {
        let kafka = Kafka::from_env();
        kafka.create_topic("in", 2, &[]).send_numbers("in", 2, 0..10);
        let settings = format!("{GROUP}partition.assignment.strategy = '{assignor}'\ndebug = 'protocol'\n");
        let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{settings}{READ_IN}{TO_STDOUT}{ADMIN}"));
        let process = directory.spawn_process("run p.toml");
        process.wait_for_counter("emitted", 10);
        process.wait_for_log("Sent OffsetCommitRequest");
        assert!(!process.stop().assert_success().stderr.contains("Sent FetchRequest"));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn check_names_the_properties_that_fetching_ignores() {
    let rest = format!("queued.min.messages = 5\nfetch.min.bytes = 5\n{READ_IN}{TO_STDOUT}");
    let output = Kafka::from_env().create_pipeline(VALUE_ONLY, &rest).run_command("check p.toml").assert_success();
    assert!(!output.assert_stderr_contains("`queued.min.messages` has no effect").stderr.contains("fetch.min.bytes"));
}
