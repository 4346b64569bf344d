//! Follower fetching, leaderless partitions and log truncation, on a cluster of three nodes.

use super::*;

const ONE_IN_SYNC_REPLICA: (&str, &str) = ("min.insync.replicas", "1");

pub fn check_client_rack_selects_follower(cluster: &DedicatedCluster) {
    let kafka = cluster.kafka.with_new_prefix();
    kafka.create_topic_on_nodes("in", &[&[0, 1, 2]], &[]).send_numbers("in", 1, 0..100);
    kafka.wait_for_leader("in", 0, 0, 3);
    let directory = create_reader(&kafka, "client.rack = 'rack-2'\ndebug = 'fetch'\n", "");
    let process = directory.spawn_process("run p.toml");
    process.wait_for_counter("emitted", 100);
    kafka.send_numbers("in", 1, 100..200);
    process.wait_for_counter("emitted", 200);
    process.stop().assert_success().assert_stderr_contains("fetching from replica 2");
    assert_eq!(read_output_numbers(&directory), collect_range(0..200));

    let directory = create_reader(&kafka, "client.rack = 'rack-2'\n", "");
    let output = drain_pipeline(&directory);
    assert!(!output.stderr.contains("fetching from replica"), "{}", output.stderr);
    assert_eq!(read_output_numbers(&directory), collect_range(0..200));
}

pub fn check_leaderless_partition_stalls_alone(cluster: &DedicatedCluster) {
    let kafka = cluster.kafka.with_new_prefix();
    kafka.create_topic_on_nodes("in", &[&[0], &[1], &[2]], &[ONE_IN_SYNC_REPLICA]).send_numbers("in", 3, 0..30);
    // The first pipeline starts before the outage. Its group also creates `__consumer_offsets`, which needs every node.
    let directories = [format_group("before"), format_group("during"), NO_GROUP.to_owned()]
        .map(|group| create_reader(&kafka, &group, ""));
    let mut processes = vec![directories[0].spawn_process("run p.toml")];
    processes[0].wait_for_counter("emitted", 30);

    cluster.kill_broker(1);
    kafka.wait_for_leader("in", 1, -1, 1);
    processes.extend(directories[1..].iter().map(|directory| directory.spawn_process("run p.toml")));
    for process in &processes {
        process.wait_for_counter("emitted", 20);
        wait_for_partition_state(process, 1, "stalled", "no leader");
        wait_until("the other two partitions to be running", || process.count_partitions("running") == 2);
    }

    cluster.restart_brokers();
    kafka.send_numbers("in", 3, 30..60);
    for (process, directory) in processes.into_iter().zip(&directories) {
        process.wait_for_counter("emitted", 60);
        wait_until("all partitions to be running", || process.count_partitions("running") == 3);
        process.stop().assert_success();
        assert_eq!(read_output_numbers(directory), collect_range(0..60));
    }
}

/// A pipeline that reads `@in` into a file or, under exactly-once, into a topic of its own.
struct Pipeline {
    directory: TestDirectory,
    output_topic: Option<String>,
}

impl Pipeline {
    fn create_at_least_once(kafka: &Kafka, kafka_settings: &str) -> Pipeline {
        Pipeline { directory: create_reader(kafka, kafka_settings, ""), output_topic: None }
    }

    fn create_exactly_once(kafka: &Kafka, name: &str) -> Pipeline {
        kafka.create_topic(name, 1, &[]);
        let (group, sink) = (format_group(name), WRITE_OUT.replace("@out", &format!("@{name}")));
        let directory = kafka.create_pipeline(VALUE_ONLY, &format!("{group}{READ_IN}{sink}{ADMIN}{EXACTLY_ONCE}"));
        Pipeline { directory, output_topic: Some(name.to_owned()) }
    }

    fn read_numbers(&self, kafka: &Kafka) -> Vec<u64> {
        match &self.output_topic {
            Some(topic) => kafka.read_numbers(topic),
            None => read_output_numbers(&self.directory),
        }
    }

    /// The output of a transaction becomes visible shortly after its commit.
    #[track_caller]
    fn assert_output_reaches(&self, kafka: &Kafka, expected_count: u64) {
        wait_until(&format!("{expected_count} events"), || self.read_numbers(kafka).len() as u64 >= expected_count);
        assert_eq!(
            self.read_numbers(kafka),
            collect_range(0..expected_count),
            "{}",
            self.directory.read_file("p.toml")
        );
    }
}

/// Both replicas have the numbers 0 to 99. Only the old leader has 100 to 149, and the new leader writes 150 to 249 at
/// offsets 100 to 199.
pub fn check_unclean_election_resets_offsets(cluster: &DedicatedCluster) {
    const RESET_MESSAGE: &str = "was truncated; resetting the offset to 100";
    let kafka = &cluster.kafka.with_new_prefix();
    kafka.create_topic_on_nodes("in", &[&[0, 1]], &[ONE_IN_SYNC_REPLICA, ("unclean.leader.election.enable", "true")]);
    kafka.wait_for_leader("in", 0, 0, 2);
    kafka.send_numbers("in", 1, 0..100);
    let create_pipelines = |name: &str| {
        vec![
            Pipeline::create_at_least_once(kafka, NO_GROUP),
            Pipeline::create_at_least_once(kafka, &format_group(name)),
            Pipeline::create_exactly_once(kafka, &format!("{name}-exactly-once")),
        ]
    };
    let (mut running_pipelines, stopped_pipelines) = (create_pipelines("running"), create_pipelines("stopped"));
    // With several groups, some coordinator is very likely on each broker that is killed.
    running_pipelines.extend((0..4).map(|index| Pipeline::create_exactly_once(kafka, &format!("failover-{index}"))));
    running_pipelines.push(Pipeline::create_at_least_once(kafka, NO_GROUP));
    let processes: Vec<_> =
        running_pipelines.iter().map(|pipeline| pipeline.directory.spawn_process("run p.toml --json")).collect();
    running_pipelines.iter().for_each(|pipeline| pipeline.assert_output_reaches(kafka, 100));

    cluster.kill_broker(1);
    kafka.wait_for_leader("in", 0, 0, 1);
    kafka.send_numbers("in", 1, 100..150);
    stopped_pipelines.iter().for_each(|pipeline| _ = drain_pipeline(&pipeline.directory));
    running_pipelines.iter().chain(&stopped_pipelines).for_each(|pipeline| pipeline.assert_output_reaches(kafka, 150));

    // The last pipeline is suspended until the new log extends past its offset, so that offset is never out of range.
    let suspended_process = processes.last().unwrap();
    suspended_process.send_signal("STOP");
    // The controller has no quorum until node 1 is back. It then fences node 0, and elects the out-of-sync replica.
    cluster.kill_broker(0);
    cluster.start_broker(1);
    kafka.wait_for_leader("in", 0, 1, 1);
    kafka.send_numbers("in", 1, 150..250);
    suspended_process.send_signal("CONT");

    for (process, pipeline) in processes.into_iter().zip(&running_pipelines) {
        process.wait_for_counter("emitted", 250);
        assert_offset_resets(process.stop(), RESET_MESSAGE, 1);
        pipeline.assert_output_reaches(kafka, 250);
    }
    for pipeline in &stopped_pipelines {
        assert_offset_resets(drain_pipeline(&pipeline.directory), RESET_MESSAGE, 1);
        pipeline.assert_output_reaches(kafka, 250);
    }
}
