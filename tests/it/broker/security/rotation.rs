//! A SCRAM password that changes while pipelines run.

use super::*;
use crate::http_sink::join_lines;

/// Changes alice's password and restarts the broker, so no other check may run after it starts.
pub fn check_password_rotation(broker: &Broker) {
    let kafka = &broker.cluster.kafka;
    kafka.create_topic("piped", 1, &[]).create_topic("copied", 1, &[]);
    let login = format!(
        "{CA}sasl.mechanism = 'SCRAM-SHA-512'\nsasl.username = 'alice'\nsasl.password = '${{file:password}}'\n"
    );
    let sink = "[sink.out]\ntype = 'kafka'\ntopic = ";
    let directories = [
        format!("{login}{FROM_STDIN}{sink}'@piped'\n{ADMIN}"),
        format!(
            "{login}{GROUP}[source]\ntype = 'kafka'\ntopics = ['@piped']\n{sink}'@copied'\n\
             {ADMIN}{EXACTLY_ONCE}shutdown_timeout = '2s'"
        ),
    ]
    .map(|rest| broker.create_pipeline(SASL_TLS, &rest));
    let write_password = |password: &str| directories.iter().for_each(|it| _ = it.write_file("password", password));
    write_password("alice-secret");
    let [mut producer, copier] = directories.each_ref().map(|directory| directory.spawn_process("run p.toml"));
    producer.write_stdin(join_lines(0..10));
    copier.wait_for_counter("emitted", 10);

    write_password("alice-sec");
    producer.wait_for_log("rejected the new credentials of `kafka.sasl.password`");
    copier.wait_for_log("rejected the new credentials of `kafka.sasl.password`");
    producer.write_stdin(join_lines(10..20));
    copier.wait_for_counter("emitted", 20);

    let mut command = Command::new(get_repository_path("dev/kafka"));
    command.args(["java", "kafka.admin.ConfigCommand", "--bootstrap-server", &kafka.servers, "--alter"]);
    command.args(["--entity-type", "users", "--entity-name", "alice"]);
    command.args(["--add-config", "SCRAM-SHA-512=[password=rotated-secret]"]);
    Process::start(command).wait().assert_success();
    // A connection stays authenticated until it closes.
    broker.cluster.kill_broker(0);
    broker.cluster.restart_brokers();
    producer.write_stdin(join_lines(20..30));
    wait_until("a stall", || producer.count_partitions("stalled") == 1);

    write_password("rotated-secret");
    wait_until("all offsets to be committed", || kafka.get_committed_offsets("piped", 1) == [30]);
    assert_eq!(kafka.read_numbers("copied"), Vec::from_iter(0..30));
    for process in [producer, copier] {
        let log = process.stop().assert_success().stderr;
        assert!(!log.contains("-secret"), "{log}");
    }
}
