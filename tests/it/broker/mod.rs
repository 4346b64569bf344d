//! Tests against real Apache Kafka. In configs, `@` expands to the test's unique name prefix.

mod bench;
mod copying;
mod debezium;
mod deletes;
mod draining;
mod faults;
mod fetching;
mod groups;
mod incidents;
mod load;
mod load_state;
mod lookup;
mod poison;
mod producing;
mod rate_limit;
mod security;
mod shapes;
mod starting;
mod state;
mod state_command;
mod transactions;
mod webhooks;

/// Short timeouts, so that the group detects membership changes quickly.
const GROUP: &str = "group.id = '@g'\nsession.timeout.ms = 6000\nheartbeat.interval.ms = 200\n";
const READ_IN: &str = "[source]\ntype = 'kafka'\ntopics = ['@in']\n";
const WRITE_OUT: &str = "[sink.out]\ntype = 'kafka'\ntopic = '@out'\n";
const WRITE_DEAD_LETTERS: &str = "[dead_letter]\ntype = 'kafka'\ntopic = '@dead-letters'\n";
const VALUE_ONLY: &str = "envelope = 'value-only'";
const EXACTLY_ONCE: &str = "[delivery]\nguarantee = 'exactly-once'\n";

fn parse_sorted_numbers(text: &str) -> Vec<u64> {
    let mut numbers: Vec<_> = text.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

fn collect_range(numbers: std::ops::Range<u64>) -> Vec<u64> {
    numbers.collect()
}
