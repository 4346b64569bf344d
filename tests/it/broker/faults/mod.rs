//! Fault injection under load: group members are killed, suspended, added and stopped, and the servers that they write
//! to are killed and restarted. `FAULTS` sets the number of faults per run, and `SEED` the random seed.

mod checker;
mod leases;
mod output;
mod state;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use checker::{DeliveryStats, check_delivery};
use output::Output;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::BaseRecord;

use super::*;
use crate::support::kafka::*;
use crate::support::state_directory::*;
use crate::support::*;

const PARTITIONS: i32 = 6;
const SESSION_TIMEOUT: Duration = Duration::from_secs(3);
const RECORDS_PER_SECOND: u64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Stop,
    Add,
    ShortSuspend,
    /// Exceeds the session timeout, so that the member resumes as a zombie.
    LongSuspend,
    /// Kills a broker, the HTTP endpoint or Postgres.
    KillServer,
    /// Stops a member, damages its state directory, and restarts it.
    DamageState(Damage),
}

const ALL_FAULTS: [Fault; 6] =
    [Fault::Add, Fault::Kill, Fault::LongSuspend, Fault::KillServer, Fault::Stop, Fault::ShortSuspend];

/// Returns the consumer group keys of `[kafka]`.
fn format_group_settings() -> String {
    format!("group.id = '@g'\nsession.timeout.ms = {}\nheartbeat.interval.ms = 300\n", SESSION_TIMEOUT.as_millis())
}

struct FaultInjector<'a> {
    output: &'a Output,
    directory: TestDirectory,
    rng: fastrand::Rng,
    members: Vec<Process>,
    /// `None` while all servers are running.
    server_killed_at: Option<Instant>,
}

impl FaultInjector<'_> {
    fn add_member(&mut self) {
        self.members.push(self.directory.spawn_process("run p.toml --json"));
    }

    fn stop_member(&mut self, index: usize) {
        let output = self.members.swap_remove(index).stop();
        assert!(matches!(output.exit_code, 0 | 1), "{output:?}");
    }

    fn inject_fault(&mut self, fault: Fault) {
        let target_index = self.rng.usize(..self.members.len());
        for member in &mut self.members {
            assert_eq!(member.child.try_wait().unwrap(), None, "a member exited unexpectedly");
            get_record_counts(&member.get_status());
        }
        // 3 in 4 faults wait until the member has records in flight. The rest hit the previous fault's rebalance.
        if self.rng.u8(..4) > 0 {
            let (get_records_in, deadline) = (
                || get_record_counts(&self.members[target_index].get_status())[0],
                Instant::now() + Duration::from_secs(15),
            );
            let before = get_records_in();
            wait_until("the target member to process a record", || {
                get_records_in() > before || Instant::now() > deadline
            });
        }
        match fault {
            Fault::Add if self.members.len() < 4 => self.add_member(),
            Fault::Kill => drop(self.members.swap_remove(target_index)),
            Fault::Stop | Fault::Add => self.stop_member(target_index),
            Fault::DamageState(damage) => {
                self.stop_member(target_index);
                damage_unused_directories(&self.directory.get_path("state"), damage);
                self.add_member();
            }
            Fault::ShortSuspend | Fault::LongSuspend => {
                let member = &self.members[target_index];
                member.send_signal("STOP");
                sleep(if fault == Fault::LongSuspend {
                    SESSION_TIMEOUT + SESSION_TIMEOUT / 2
                } else {
                    Duration::from_millis(self.rng.u64(100..1000))
                });
                member.send_signal("CONT");
            }
            Fault::KillServer => {
                self.restart_killed_server();
                self.output.kill_server(&mut self.rng);
                self.server_killed_at = Some(Instant::now());
            }
        }
        while self.members.len() < 2 {
            self.add_member();
        }
        sleep(Duration::from_millis(self.rng.u64(100..1000)));
        if self.server_killed_at.is_some_and(|since| since.elapsed() > self.output.get_downtime()) {
            self.restart_killed_server();
        }
    }

    fn restart_killed_server(&mut self) {
        if self.server_killed_at.take().is_some() {
            self.output.restart_server();
        }
    }
}

/// Sends records until `stop_load` is set. Each key is used for only 1-2 seconds, so that a stale last value is not
/// overwritten before the check.
fn generate_load(kafka: &Kafka, stop_load: &AtomicBool) {
    let (producer, topic) =
        (kafka.create_producer(&[("message.timeout.ms", "0"), ("linger.ms", "20")]), kafka.prefix_name("in"));
    for first in (0..).step_by(RECORDS_PER_SECOND as usize / 50).take_while(|_| !stop_load.load(Relaxed)) {
        for n in first..first + RECORDS_PER_SECOND / 50 {
            let value = if n % 500 == 0 {
                format!("poison {n}")
            } else {
                format!(r#"{{"n":{n},"amount":{}}}"#, n * 7919 % 4000)
            };
            producer.send(BaseRecord::to(&topic).key(&format!("{}-{}", n / 3000, n % 30)).payload(&value)).unwrap();
            producer.poll(Duration::ZERO);
        }
        sleep(Duration::from_millis(20));
    }
    flush_producer(&producer);
}

/// Returns the number of committed offsets sampled, and how many were lower than the previous sample.
fn watch_offsets(kafka: &Kafka, stop_watcher: &AtomicBool) -> (u64, u64) {
    let consumer: rdkafka::consumer::BaseConsumer = kafka
        .create_client_config(&[("group.id", &kafka.prefix_name("g")), ("isolation.level", "read_uncommitted")])
        .create()
        .unwrap();
    let (mut previous, mut sample_count, mut regression_count) = ([0; PARTITIONS as usize], 0, 0);
    while !stop_watcher.load(Relaxed) {
        let list = consumer.committed_offsets(
            kafka.build_partition_list("in", 0..PARTITIONS, Offset::Invalid),
            Duration::from_secs(1),
        );
        for entry in list.iter().flat_map(|list| list.elements()) {
            if let (Offset::Offset(offset), previous) = (entry.offset(), &mut previous[entry.partition() as usize]) {
                (sample_count, regression_count) = (sample_count + 1, regression_count + u64::from(offset < *previous));
                *previous = offset;
            }
        }
        consumer.poll(Duration::from_millis(50));
    }
    (sample_count, regression_count)
}

/// A pipeline and its input.
struct Workload {
    steps: String,
    /// Sends records to `@in` until the flag is set.
    generate_load: fn(&Kafka, &AtomicBool),
    /// Called with the input once it is committed, to wait for the events that are emitted later.
    wait_for_output: fn(&[OwnedMessage], &Output),
}

struct RunResult {
    input: Vec<OwnedMessage>,
    dead_letters: Vec<OwnedMessage>,
    /// The number of times that a committed offset decreased.
    regression_count: u64,
}

fn run_workload(
    output: &Output,
    workload: &Workload,
    kafka_settings: &str,
    guarantee: &str,
    plan_faults: impl FnOnce(&mut fastrand::Rng) -> Vec<Fault>,
) -> RunResult {
    let kafka = &output.get_kafka();
    kafka.create_topic("in", PARTITIONS, &[]).create_topic("dead-letters", 1, &[]);
    let rest = format!(
        "{}{kafka_settings}\n{READ_IN}{}{WRITE_DEAD_LETTERS}{ADMIN}\
         [delivery]\nguarantee = '{guarantee}'\ncommit_interval = '200ms'\nshutdown_timeout = '5s'\n",
        format_group_settings(),
        workload.steps,
    );
    let (directory, rng) = (output.create_pipeline(kafka, &rest), fastrand::Rng::with_seed(get_env_number("SEED", 1)));
    let mut injector = FaultInjector { output, directory, rng, members: Vec::new(), server_killed_at: None };
    let (faults, stop_load, stop_watcher) =
        (plan_faults(&mut injector.rng), AtomicBool::new(false), AtomicBool::new(false));
    let (input, (sample_count, regression_count)) = std::thread::scope(|scope| {
        let _stop_guards = (SetOnDrop(&stop_load), SetOnDrop(&stop_watcher));
        let (load_generator, watcher) = (
            scope.spawn(|| (workload.generate_load)(kafka, &stop_load)),
            scope.spawn(|| watch_offsets(kafka, &stop_watcher)),
        );
        injector.add_member();
        injector.members[0].wait_for_counter("records_in", 1000);
        faults.iter().for_each(|&fault| injector.inject_fault(fault));
        injector.restart_killed_server();
        stop_load.store(true, Relaxed);
        load_generator.join().unwrap();
        let input = kafka.read_records("in");
        wait_until("every record to be committed", || {
            kafka.get_committed_offsets("in", PARTITIONS).iter().sum::<i64>() == input.len() as i64
        });
        (workload.wait_for_output)(&input, output);
        injector.members.drain(..).for_each(|member| _ = member.stop().get_record_counts());
        stop_watcher.store(true, Relaxed);
        (input, watcher.join().unwrap())
    });
    let mut fault_counts = BTreeMap::new();
    faults.iter().for_each(|fault| *fault_counts.entry(fault).or_insert(0) += 1);
    println!(
        "{guarantee}: {} faults {fault_counts:?}\n{regression_count} offset regressions in {sample_count} samples",
        faults.len()
    );
    assert!(sample_count > 0);
    RunResult { input, dead_letters: kafka.read_records("dead-letters"), regression_count }
}

/// Runs a filter. Returns the checker's result, and the number of times that a committed offset decreased.
fn run_with_faults(
    output: &Output,
    kafka_settings: &str,
    guarantee: &str,
    plan_faults: impl FnOnce(&mut fastrand::Rng) -> Vec<Fault>,
) -> (DeliveryStats, u64) {
    let steps = format!("[[step]]\nfilter = {:?}\nconfig.min = 1000\n", get_prebuilt_path("large"));
    let workload = Workload { steps, generate_load, wait_for_output: |_, _| () };
    let RunResult { input, dead_letters, regression_count } =
        run_workload(output, &workload, kafka_settings, guarantee, plan_faults);
    let stats = check_delivery(&input, &output.read_events(), &dead_letters);
    println!("{stats:?}");
    (stats, regression_count)
}

/// Returns each of `kinds` in order, followed by random faults.
fn plan_mixed_faults(rng: &mut fastrand::Rng, kinds: &[Fault], default_fault_count: u64) -> Vec<Fault> {
    let random_faults = std::iter::repeat_with(|| {
        *rng.choice(&[kinds, &[Fault::Kill, Fault::Add, Fault::Stop, Fault::Add]].concat()).unwrap()
    });
    kinds.iter().copied().chain(random_faults).take(get_env_number("FAULTS", default_fault_count) as usize).collect()
}

#[track_caller]
fn assert_at_least_once(output: &Output, default_fault_count: u64) {
    let (stats, regression_count) =
        run_with_faults(output, "", "at-least-once", |rng| plan_mixed_faults(rng, &ALL_FAULTS, default_fault_count));
    assert_eq!(
        [stats.missing, stats.unexpected, stats.out_of_order, stats.stale_keys, regression_count as usize],
        [0; 5]
    );
}

#[test]
#[ignore = "needs Java for a dedicated cluster"]
fn at_least_once_loses_no_records() {
    assert_at_least_once(&Output::start_kafka(19_200, 3), 10);
}

#[test]
#[ignore = "needs Kafka"]
fn http_sink_loses_no_records() {
    assert_at_least_once(&Output::start_http(), 6);
}

#[test]
#[ignore = "needs Kafka and Postgres"]
fn postgres_sink_loses_no_records() {
    assert_at_least_once(&Output::start_postgres(19_470), 6);
}

#[test]
#[ignore = "needs Kafka"]
fn resumed_producer_reconnects_and_continues() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).create_topic("out", 1, &[]).send_numbers("in", 1, 0..10);
    let directory =
        kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{WRITE_OUT}kafka.debug = 'broker'\n{ADMIN}"));
    let member = directory.spawn_process("run p.toml");
    member.wait_for_counter("emitted", 10);
    let count_disconnects = || member.read_stderr().matches("UP -> DOWN").count();
    let before = count_disconnects();
    member.send_signal("STOP");
    sleep(Duration::from_secs(2));
    member.send_signal("CONT");
    wait_until("the connection to be dropped", || count_disconnects() > before);
    kafka.send_numbers("in", 1, 10..20);
    member.wait_for_counter("emitted", 20);
    assert_eq!(kafka.read_numbers("out"), collect_range(0..20));
}

#[test]
#[ignore = "needs Java for a dedicated cluster"]
fn requests_unread_by_broker_are_not_appended_after_their_retries() {
    let (source, target) = (Kafka::from_env(), DedicatedCluster::start(19_700, 3));
    source.create_topic("in", 1, &[]).send_numbers("in", 1, 0..1);
    let (topic, servers) = (target.kafka.create_topic("out", 1, &[]).prefix_name("out"), &target.kafka.servers);
    let sink = format!("topic = '{topic}'\nkafka.bootstrap.servers = '{servers}'\nkafka.message.timeout.ms = 1500\n");
    let directory =
        source.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}[sink.out]\ntype = 'kafka'\n{sink}{ADMIN}"));
    let (member, producer) = (directory.spawn_process("run p.toml"), source.create_producer(&[]));
    member.wait_for_counter("emitted", 1);

    // Until the follower leaves the ISR, the leader cannot respond to a request, so it reads no further requests.
    let metadata = target.kafka.create_consumer("probe").fetch_metadata(Some(&topic), KAFKA_TIMEOUT).unwrap();
    target.kill_broker((metadata.topics()[0].partitions()[0].leader() as usize + 1) % 3);
    for n in 1..=4 {
        source.send_with_producer(&producer, "in", [(0, None, n.to_string())]);
        sleep(Duration::from_millis(100));
    }
    member.wait_for_counter("emitted", 5);
    let written = target.kafka.read_values("out").concat();
    let attempts: Vec<_> = written.split('1').skip(1).collect();
    assert!(attempts.len() > 1 && attempts.iter().all(|attempt| "234".starts_with(attempt)), "{written}");
    assert!(written.ends_with('4'), "{written}");
}

#[test]
#[ignore = "needs Java for a dedicated cluster"]
fn exactly_once_has_no_loss_or_duplicates() {
    let output = Output::start_kafka(19_300, 3);
    let (stats, regression_count) = run_with_faults(&output, "transaction.timeout.ms = 5000", "exactly-once", |rng| {
        plan_mixed_faults(rng, &ALL_FAULTS, 10)
    });
    assert_eq!((&stats, regression_count), (&DeliveryStats { records: stats.records, ..DeliveryStats::default() }, 0));
}

#[test]
#[ignore = "needs Java for a dedicated cluster"]
fn checker_detects_loss_from_early_commit() {
    // At-most-once commits before sending, and `linger.ms` keeps many records unsent when the member is killed.
    let (stats, _) =
        run_with_faults(&Output::start_kafka(19_400, 1), "linger.ms = 2000", "at-most-once", |_| vec![Fault::Kill; 3]);
    assert!(stats.missing > 0 && stats.duplicates == 0);
}

#[test]
#[ignore = "needs Java for a dedicated cluster"]
fn cluster_outage_stalls_and_sigterm_still_exits() {
    let (source, target) = (Kafka::from_env(), DedicatedCluster::start(19_500, 1));
    source.create_topic("in", 2, &[]).send_numbers("in", 2, 0..100);
    target.kafka.create_topic("out", 1, &[]);
    let sink = format!(
        "[sink.out]\ntype = 'kafka'\ntopic = '{}'\nkafka.bootstrap.servers = '{}'\n",
        target.kafka.prefix_name("out"),
        target.kafka.servers
    );
    let mirror = source.create_pipeline(
        VALUE_ONLY,
        &format!("{GROUP}max.poll.interval.ms = 6000\n{READ_IN}{sink}{TO_DEAD_LETTERS}{ADMIN}"),
    );
    let reader = target.kafka.create_pipeline(
        "",
        &format!("{GROUP}{}{TO_STDOUT}{ADMIN}[delivery]\nshutdown_timeout = '1s'", READ_IN.replace("@in", "@out")),
    );
    let (mirror_process, reader_process) = (mirror.spawn_process("run p.toml"), reader.spawn_process("run p.toml"));
    reader_process.wait_for_counter("emitted", 100);

    target.kill_broker(0);
    source.send_numbers("in", 2, 100..200);
    assert!(!reader_process.stop().stderr.contains("shutdown timed out"));
    let late_reader = reader.spawn_process("run p.toml");
    late_reader.wait_for_log("no response from Kafka");
    assert!(
        late_reader.get_admin_response("/readyz").0.contains("503")
            && late_reader.get_admin_response("/healthz").0.contains("200")
    );
    wait_until("a partition to stall", || mirror_process.count_partitions("stalled") == 2);
    sleep(Duration::from_secs(10));
    assert_eq!(source.get_committed_offsets("in", 2), [50, 50]);

    target.restart_brokers();
    mirror_process.wait_for_counter("emitted", 200);
    assert!(mirror_process.get_status()["rebalances"] == 0 && mirror_process.get_status()["poison"] == 0);
    late_reader.wait_for_counter("emitted", 100);
    assert_eq!(target.kafka.read_numbers("out"), collect_range(0..200));
}
