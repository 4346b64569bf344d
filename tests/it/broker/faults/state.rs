//! Faults in a pipeline that deduplicates by id, and then counts each merchant's records in tumbling windows. Each step
//! has a repartition.
//!
//! No record is late, however the faults delay it. A chunk is acknowledged before the next is sent, so a record is at
//! most `MAX_REPEAT_DISTANCE + CHUNK_LENGTH` seconds of event time behind any other that precedes it. The rest of
//! `GRACE` covers the wall-clock time for which the input may be idle, and exceeds the timeout of `flush_producer`.

use std::collections::{BTreeSet, HashSet};

use rdkafka::Message;
use rdkafka::message::OwnedMessage;
use serde_json::{Value, json};

use super::*;

/// All times are in seconds. The event time of a record is `START_TIME` plus its id.
const START_TIME: u64 = 1_000_000_000;
const WINDOW_SIZE: u64 = 600;
const GRACE: u64 = 3600;
const MAX_REPEAT_DISTANCE: u64 = 1500;
const CHUNK_LENGTH: u64 = 40;
/// Windows close about 5 s after their records are sent, so they do so during the faults.
const CHUNK_INTERVAL: Duration = Duration::from_millis(40);
const MERCHANT_COUNT: u64 = 20;
/// Its records close the windows of all others.
const FINAL_MERCHANT: &str = "final";

/// The first `DEFAULT_FAULT_COUNT` cover each way in which a partition's state is restored.
const FIRST_FAULTS: [Fault; 10] = [
    Fault::Add,
    Fault::DamageState(Damage::OverwriteTables),
    Fault::Kill,
    Fault::DamageState(Damage::Delete),
    Fault::LongSuspend,
    Fault::KillServer,
    Fault::DamageState(Damage::OverwriteBlocks),
    Fault::Stop,
    Fault::DamageState(Damage::TruncateFiles),
    Fault::ShortSuspend,
];
const DEFAULT_FAULT_COUNT: u64 = 5;

/// A merchant and the start of a window.
type WindowId = (String, u64);
/// The count and the sum of a window's ids.
type WindowTotals = (u64, u64);

fn format_steps() -> String {
    let time = format!("time = 'value.time'\ntime_unit = 's'\ngrace = '{GRACE}s'\n");
    format!(
        "[[step]]\nname = 'unique'\ndedupe = 'value.id'\nttl = '2h'\n{time}\
         [[step]]\nname = 'counts'\nwindow = 'tumbling'\nsize = '{WINDOW_SIZE}s'\nkey = 'value.merchant'\n{time}\
         aggregate = {{ count = 'count', id_sum = {{ sum = 'value.id' }} }}\n\
         {STATE_DIRECTORY}state_cache = '1MiB'\n"
    )
}

fn format_value(id: u64, merchant: &str) -> String {
    json!({ "id": id, "merchant": merchant, "time": START_TIME + id }).to_string()
}

/// A quarter of the ids are repeated, usually in another partition.
fn generate_payments(kafka: &Kafka, stop_load: &AtomicBool) {
    let producer = kafka.create_producer(&[("message.timeout.ms", "0")]);
    let (mut rng, mut next_id) = (fastrand::Rng::with_seed(get_env_number("SEED", 1)), 0);
    let format_payment = |id: u64| format_value(id, &format!("m{}", id * 7919 % 1009 % MERCHANT_COUNT));
    while !stop_load.load(Relaxed) {
        let mut values = Vec::new();
        for id in next_id..next_id + CHUNK_LENGTH {
            let repeated_id = id.saturating_sub(rng.u64(..MAX_REPEAT_DISTANCE));
            values.push(format_payment(id));
            values.extend(id.is_multiple_of(4).then(|| format_payment(repeated_id)));
            values.extend(id.is_multiple_of(200).then(|| format!("poison {id}")));
        }
        kafka.send_with_producer(
            &producer,
            "in",
            values.into_iter().map(|value| (rng.i32(0..PARTITIONS), None, value)),
        );
        next_id += CHUNK_LENGTH;
        sleep(CHUNK_INTERVAL);
    }
    let create_final_record =
        |partition: i32| (partition, None, format_value(next_id + 24 * GRACE + partition as u64, FINAL_MERCHANT));
    kafka.send_with_producer(&producer, "in", (0..PARTITIONS).map(create_final_record));
}

fn parse_value(record: &OwnedMessage) -> Option<Value> {
    serde_json::from_slice(record.payload()?).ok()
}

fn compute_windows(input: &[OwnedMessage]) -> BTreeSet<(WindowId, WindowTotals)> {
    let (mut windows, mut seen_ids) = (BTreeMap::<WindowId, WindowTotals>::new(), HashSet::new());
    for value in input.iter().filter_map(parse_value).filter(|value| value["merchant"] != FINAL_MERCHANT) {
        let [id, time] = ["id", "time"].map(|name| value[name].as_u64().unwrap());
        if seen_ids.insert(id) {
            let window_id = (value["merchant"].as_str().unwrap().to_owned(), time - time % WINDOW_SIZE);
            let (count, id_sum) = windows.entry(window_id).or_default();
            (*count, *id_sum) = (*count + 1, *id_sum + id);
        }
    }
    windows.into_iter().collect()
}

fn parse_windows(events: &[OwnedMessage]) -> BTreeSet<(WindowId, WindowTotals)> {
    let parse_window = |event: &OwnedMessage| {
        let value = parse_value(event).unwrap();
        let start: jiff::Timestamp = value["window_start"].as_str().unwrap().parse().unwrap();
        let window_id = (value["key"].as_str().unwrap().to_owned(), start.as_second() as u64);
        (window_id, (value["count"].as_u64().unwrap(), value["id_sum"].as_u64().unwrap()))
    };
    events.iter().map(parse_window).collect()
}

/// Returns after a minute at the latest, so that the check reports the missing windows.
fn wait_for_windows(input: &[OwnedMessage], output: &Output) {
    let (expected_count, deadline) = (compute_windows(input).len(), Instant::now() + Duration::from_secs(60));
    wait_until("every window", || {
        parse_windows(&output.read_events()).len() >= expected_count || Instant::now() > deadline
    });
}

/// Asserts that every window has exact totals, and that only the invalid records are dead letters. Returns the number
/// of duplicate events and dead letters, each of which is identical to its original.
fn assert_exact_windows(output: &Output, guarantee: &str) -> usize {
    let workload =
        Workload { steps: format_steps(), generate_load: generate_payments, wait_for_output: wait_for_windows };
    let RunResult { input, dead_letters, regression_count } =
        run_workload(output, &workload, "transaction.timeout.ms = 5000", guarantee, |rng| {
            plan_mixed_faults(rng, &FIRST_FAULTS, DEFAULT_FAULT_COUNT)
        });

    let poison: BTreeSet<_> = input.iter().filter(|record| parse_value(record).is_none()).map(get_value_text).collect();
    for dead_letter in &dead_letters {
        let (value, reason) = (get_value_text(dead_letter), get_header(dead_letter, "wasmweir.dlq.reason"));
        assert!(poison.contains(&value), "unexpected dead letter {value}: {reason:?}");
    }
    assert_eq!(dead_letters.iter().map(get_value_text).collect::<BTreeSet<_>>(), poison);

    let events = output.read_events();
    let (expected, actual) = (compute_windows(&input), parse_windows(&events));
    assert!(
        actual == expected,
        "{} windows, expected {}\nfirst missing: {:?}\nfirst unexpected: {:?}",
        actual.len(),
        expected.len(),
        expected.difference(&actual).take(10).collect::<Vec<_>>(),
        actual.difference(&expected).take(10).collect::<Vec<_>>()
    );
    let distinct_events: HashSet<_> = events.iter().map(|event| (event.key(), event.payload())).collect();
    assert_eq!((distinct_events.len(), regression_count), (expected.len(), 0));

    let duplicate_count = events.len() - expected.len() + dead_letters.len() - poison.len();
    println!("{} records, {} windows, {duplicate_count} duplicates", input.len(), expected.len());
    duplicate_count
}

#[test]
#[ignore = "needs Java for a dedicated cluster"]
fn exactly_once_emits_each_exact_count_once() {
    assert_eq!(assert_exact_windows(&Output::start_kafka(20_300, 3), "exactly-once"), 0);
}

#[test]
#[ignore = "needs Kafka"]
fn at_least_once_emits_exact_counts_and_only_identical_duplicates() {
    assert_exact_windows(&Output::start_http(), "at-least-once");
}
