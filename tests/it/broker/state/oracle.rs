//! Compares the output of stateful pipelines with that of SQL queries in Postgres.
//!
//! Each test runs every kind of pipeline, alternately with and without a repartition. So each case runs once live
//! and once as a backfill, and once each on one replica and on three. `SEED` selects the input and the combinations.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::oracle_cases::{Case, format_schema_sql, list_cases};
use super::oracle_input::*;
use super::*;
use crate::support::postgres::Postgres;

const GUARANTEES: [&str; 3] = ["at-least-once", "exactly-once", "at-most-once"];

struct Oracle {
    payments: Vec<Payment>,
    late_count: u64,
    /// Each case with its expected rows.
    cases: Vec<(Case, Vec<String>)>,
}

static ORACLE: LazyLock<Oracle> = LazyLock::new(|| {
    let (database, payments) = (Postgres::start(19_485), generate_payments(get_env_number("SEED", 1)));
    database.execute_sql(&format!("{CREATE_TABLE_SQL}; {}", format_schema_sql()));
    // The length of a command's argument is limited.
    for chunk in payments.chunks(1000).chain([&create_final_payments()[..]]) {
        let rows: Vec<_> = chunk.iter().map(|payment| payment.to_sql_row()).collect();
        database.execute_sql(&format!("INSERT INTO input VALUES {}", rows.join(",")));
    }
    let late_count = database.execute_sql("SELECT count(*) - (SELECT count(*) FROM on_time) FROM input");
    let run_query = |case: Case| {
        let rows = normalize_rows(&database.execute_sql(&case.query));
        assert!(rows.len() > 50, "{} has only {} expected rows", case.name, rows.len());
        (case, rows)
    };
    Oracle {
        payments,
        late_count: late_count.parse().unwrap(),
        cases: list_cases().into_iter().map(run_query).collect(),
    }
});

/// Sorts JSON objects and their fields, and converts numbers to doubles so that `1` equals `1.0`.
fn normalize_rows(lines: &str) -> Vec<String> {
    let normalize_row = |row: &Value| {
        let fields = row.as_object().unwrap().iter();
        let fields = fields.map(|(name, value)| (name, value.as_f64().map_or_else(|| value.clone(), Value::from)));
        serde_json::to_string(&fields.collect::<BTreeMap<_, _>>()).unwrap()
    };
    let mut rows: Vec<_> = parse_json_lines(lines).iter().map(normalize_row).collect();
    rows.sort_unstable();
    rows
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The input is produced while the replicas run.
    Live,
    /// The input is produced first, and the replicas run with `--drain`.
    Backfill,
}

/// The replicas of one case. They have their own group and output topic.
struct Run {
    case: &'static Case,
    expected: &'static [String],
    guarantee: &'static str,
    kafka: Kafka,
    replicas: Vec<Process>,
    _directory: TestDirectory,
}

impl Run {
    fn start(input: &Kafka, case_index: usize, mode: Mode, replica_count: usize) -> Run {
        // No guarantee loses or repeats an event without a crash.
        let guarantee = GUARANTEES[(case_index / 2 + mode as usize) % GUARANTEES.len()];
        let ((case, expected), kafka) = (&ORACLE.cases[case_index], input.with_new_prefix());
        kafka.create_topic("out", 1, &[]);
        let config =
            render_config(&kafka, "", &format!("{}{WRITE_OUT}[delivery]\nguarantee = '{guarantee}'", case.steps));
        let directory = TestDirectory::new(&config.replace(&kafka.prefix_name("in"), &input.prefix_name("in")));
        let arguments = if mode == Mode::Live { "run p.toml --json" } else { "run p.toml --json --drain" };
        let replicas = (0..replica_count).map(|_| directory.spawn_process(arguments)).collect();
        Run { case, expected, guarantee, kafka, replicas, _directory: directory }
    }

    /// Returns at `deadline` at the latest, so that `check_output` reports the missing rows.
    fn wait_for_output(&self, deadline: Instant) {
        wait_until("the output", || {
            let get_event_count = |replica: &Process| replica.get_status()["stages"]["sink.out"]["events_out"].as_u64();
            self.replicas.iter().filter_map(get_event_count).sum::<u64>() >= self.expected.len() as u64
                || Instant::now() > deadline
        });
    }

    /// Waits for the replicas to exit.
    fn check_output(self) {
        let name = format!("{} under {}", self.case.name, self.guarantee);
        let outputs: Vec<_> = self.replicas.into_iter().map(|replica| replica.wait().assert_success()).collect();
        let actual = normalize_rows(&self.kafka.read_values("out").join("\n"));
        let list_difference = |rows: &[String], others: &[String]| -> Vec<String> {
            rows.iter().filter(|row| others.binary_search(row).is_err()).take(5).cloned().collect()
        };
        assert!(
            actual == self.expected,
            "{name}: {} rows, expected {}\nfirst missing: {:#?}\nfirst unexpected: {:#?}\n{}",
            actual.len(),
            self.expected.len(),
            list_difference(self.expected, &actual),
            list_difference(&actual, self.expected),
            outputs.iter().map(|output| output.stderr.as_str()).collect::<String>()
        );
        if let [output] = &outputs[..]
            && self.case.drops_late_records
        {
            assert_eq!(output.parse_json()["state"]["s"]["late_records"], ORACLE.late_count, "{name}");
        }
    }
}

fn send_payments(kafka: &Kafka, chunk_interval: Duration) {
    let producer = kafka.create_producer(&[]);
    for chunk in ORACLE.payments.chunks(CHUNK_LENGTH).chain([&create_final_payments()[..]]) {
        kafka.send_with_producer(&producer, "in", chunk.iter().map(|payment| payment.to_record()));
        std::thread::sleep(chunk_interval);
    }
}

fn assert_output_equals_sql(mode: Mode, replica_count: usize) {
    assert!(ORACLE.late_count > 0);
    let parity = get_env_number("SEED", 1) as usize + mode as usize + replica_count / 2;
    let kind_count = ORACLE.cases.len() / 2;
    let case_indexes = (0..kind_count).map(|kind| kind + kind_count * ((kind + parity) % 2));
    let input = Kafka::from_env();
    input.create_topic("in", PARTITION_COUNT, &[]);
    if mode == Mode::Backfill {
        send_payments(&input, Duration::ZERO);
    }
    let runs: Vec<_> = case_indexes.map(|index| Run::start(&input, index, mode, replica_count)).collect();
    if mode == Mode::Live {
        let replicas = || runs.iter().flat_map(|run| &run.replicas);
        replicas().for_each(|replica| wait_until("an assignment", || replica.count_partitions("running") > 0));
        // The input lasts for over 2 s, so that the empty partition becomes idle and windows close meanwhile.
        send_payments(&input, Duration::from_millis(70));
        let deadline = Instant::now() + Duration::from_secs(60);
        runs.iter().for_each(|run| run.wait_for_output(deadline));
        replicas().for_each(|replica| replica.send_signal("TERM"));
    }
    runs.into_iter().for_each(Run::check_output);
}

#[test]
#[ignore = "needs Kafka and Postgres"]
fn live_output_of_one_replica_equals_sql() {
    assert_output_equals_sql(Mode::Live, 1);
}

#[test]
#[ignore = "needs Kafka and Postgres"]
fn live_output_of_three_replicas_equals_sql() {
    assert_output_equals_sql(Mode::Live, 3);
}

#[test]
#[ignore = "needs Kafka and Postgres"]
fn backfill_output_of_one_replica_equals_sql() {
    assert_output_equals_sql(Mode::Backfill, 1);
}

#[test]
#[ignore = "needs Kafka and Postgres"]
fn backfill_output_of_three_replicas_equals_sql() {
    assert_output_equals_sql(Mode::Backfill, 3);
}
