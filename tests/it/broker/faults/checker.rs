//! Verifies a run from its input and output only, independently of wasmweir's implementation.
//!
//! Each input record is `{"n":…,"amount":…}` or poison. The pipeline keeps records with `amount` over 1000.

use std::collections::{HashMap, HashSet};

use rdkafka::Message;
use rdkafka::message::OwnedMessage;
use serde_json::Value;

#[derive(Debug, Default, PartialEq)]
pub struct DeliveryStats {
    pub records: usize,
    pub missing: usize,
    /// Events and dead letters that the input does not account for.
    pub unexpected: usize,
    /// Events whose first delivery came after a later event with the same key.
    pub out_of_order: usize,
    /// Keys whose last delivered event is not their newest.
    pub stale_keys: usize,

    pub duplicates: usize,
}

fn parse_record(record: &OwnedMessage) -> Option<(u64, bool)> {
    let value: Value = serde_json::from_slice(record.payload()?).ok()?;
    Some((value["n"].as_u64()?, value["amount"].as_u64()? > 1000))
}

pub fn check_delivery(input: &[OwnedMessage], events: &[OwnedMessage], dead_letters: &[OwnedMessage]) -> DeliveryStats {
    let mut stats = DeliveryStats { records: input.len(), ..DeliveryStats::default() };
    let expected: HashMap<_, _> = input
        .iter()
        .filter_map(|record| parse_record(record).filter(|(_, is_kept)| *is_kept).map(|(n, _)| (n, record)))
        .collect();
    let (mut seen, mut newest, mut last) = (HashSet::new(), HashMap::new(), HashMap::new());
    for event in events {
        let is_expected = |(n, _): &(u64, bool)| {
            expected.get(n).is_some_and(|record| (record.key(), record.payload()) == (event.key(), event.payload()))
        };
        let Some((n, _)) = parse_record(event).filter(is_expected) else {
            stats.unexpected += 1;
            continue;
        };
        last.insert(event.key(), n);
        let newest = newest.entry(event.key()).or_insert(n);
        match seen.insert(n) {
            true if n < *newest => {
                println!(
                    "record {n} is first delivered at offset {} of partition {}, after record {newest}",
                    event.offset(),
                    event.partition()
                );
                stats.out_of_order += 1;
            }
            true => *newest = n,
            false => stats.duplicates += 1,
        }
    }
    stats.missing = expected.len() - seen.len();
    stats.stale_keys = last.iter().filter(|(key, n)| **n < newest[*key]).count();

    let poison: HashSet<_> =
        input.iter().filter(|record| parse_record(record).is_none()).map(Message::payload).collect();
    let dead_lettered: HashSet<_> = dead_letters.iter().map(Message::payload).collect();
    stats.missing += poison.difference(&dead_lettered).count();
    stats.unexpected += dead_lettered.difference(&poison).count();
    stats.duplicates += dead_letters.len() - dead_lettered.len();
    stats
}

#[test]
fn checker_detects_each_violation_type() {
    use rdkafka::Timestamp;

    let create_record = |n: &u64| {
        OwnedMessage::new(
            Some(format!(r#"{{"n":{n},"amount":2000}}"#).into()),
            Some("k".into()),
            "t".into(),
            Timestamp::NotAvailable,
            0,
            0,
            None,
        )
    };
    let create_records = |numbers: &[u64]| numbers.iter().map(create_record).collect::<Vec<_>>();
    let check_numbers = |numbers: &[u64]| check_delivery(&create_records(&[1, 2, 3]), &create_records(numbers), &[]);
    let create_baseline = || DeliveryStats { records: 3, ..DeliveryStats::default() };
    assert_eq!(check_numbers(&[1, 2, 3]), create_baseline());
    assert_eq!(check_numbers(&[1, 3]), DeliveryStats { missing: 1, ..create_baseline() });
    assert_eq!(check_numbers(&[1, 2, 3, 4]), DeliveryStats { unexpected: 1, ..create_baseline() });
    assert_eq!(check_numbers(&[2, 1, 3]), DeliveryStats { out_of_order: 1, ..create_baseline() });
    assert_eq!(check_numbers(&[1, 2, 3, 2]), DeliveryStats { stale_keys: 1, duplicates: 1, ..create_baseline() });
}
