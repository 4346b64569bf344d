//! Each test runs consecutive seeds until it has injected `FAULTS` faults. `SEED` sets the first seed.

use super::{Scenario, Simulation};
use crate::connector::Retention;
use crate::record::Guarantee;
use crate::record::dead_letter::DeadLetterFormat;
use crate::runtime::OnPoison;

const DEFAULT_FAULT_COUNT: u64 = 3000;
const DEFAULT_STATEFUL_FAULT_COUNT: u64 = 1500;

fn read_variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("the variable must be a number"))
}

/// A rewindable source without state, with every kind of fault.
fn create_scenario(guarantee: Guarantee) -> Scenario {
    Scenario {
        guarantee,
        on_poison: OnPoison::Halt,
        retention: Retention::Rewindable,
        is_graceful: false,
        is_stateful: false,
    }
}

fn create_stateful_scenario(guarantee: Guarantee) -> Scenario {
    Scenario { is_stateful: true, ..create_scenario(guarantee) }
}

/// The seed replaces the poison policy of `scenario`.
fn run_simulations(scenario: Scenario) {
    let policies = [OnPoison::DeadLetter(DeadLetterFormat::Headers), OnPoison::Skip, OnPoison::Halt];
    let (first_seed, mut run_count, mut fault_count) = (read_variable("SEED").unwrap_or(0), 0, 0);
    let default_count = if scenario.is_stateful { DEFAULT_STATEFUL_FAULT_COUNT } else { DEFAULT_FAULT_COUNT };
    while fault_count < read_variable("FAULTS").unwrap_or(default_count) {
        let seed = first_seed + run_count;
        let on_poison = policies[seed as usize % policies.len()];
        let mut simulation = Simulation::new(Scenario { on_poison, ..scenario }, seed);
        simulation.run_to_end();
        (run_count, fault_count) = (run_count + 1, fault_count + simulation.faults.fault_count);
    }
    println!("{fault_count} faults in {run_count} runs");
}

#[test]
fn at_least_once_loses_nothing_and_ends_in_order() {
    run_simulations(create_scenario(Guarantee::AtLeastOnce));
}

#[test]
fn at_least_once_loses_nothing_from_a_source_that_cannot_rewind() {
    run_simulations(Scenario { retention: Retention::NextRun, ..create_scenario(Guarantee::AtLeastOnce) });
}

#[test]
fn at_least_once_repeats_nothing_across_graceful_handovers() {
    run_simulations(Scenario { is_graceful: true, ..create_scenario(Guarantee::AtLeastOnce) });
}

#[test]
fn exactly_once_writes_each_event_once_and_in_order() {
    run_simulations(create_scenario(Guarantee::ExactlyOnce));
}

#[test]
fn at_most_once_repeats_nothing() {
    run_simulations(create_scenario(Guarantee::AtMostOnce));
}

#[test]
fn state_counts_each_record_once_under_at_least_once() {
    run_simulations(create_stateful_scenario(Guarantee::AtLeastOnce));
}

#[test]
fn state_counts_each_record_once_under_exactly_once() {
    run_simulations(create_stateful_scenario(Guarantee::ExactlyOnce));
}

#[test]
fn state_counts_each_record_once_under_at_most_once() {
    run_simulations(create_stateful_scenario(Guarantee::AtMostOnce));
}

#[test]
fn state_of_a_file_counts_each_record_once_under_at_least_once() {
    run_simulations(Scenario { retention: Retention::NextRun, ..create_stateful_scenario(Guarantee::AtLeastOnce) });
}

#[test]
fn state_of_a_file_counts_each_record_once_under_at_most_once() {
    run_simulations(Scenario { retention: Retention::NextRun, ..create_stateful_scenario(Guarantee::AtMostOnce) });
}

#[test]
fn state_repeats_no_event_across_aborts_and_graceful_handovers() {
    run_simulations(Scenario { is_graceful: true, ..create_stateful_scenario(Guarantee::AtLeastOnce) });
}
