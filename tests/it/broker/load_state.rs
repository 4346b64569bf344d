//! Load tests of keyed state. The module's name places them in the `broker::load` suite.

use std::time::Duration;

use super::groups::run_under_load;
use super::*;
use crate::support::kafka::*;
use crate::support::state_directory::STATE_DIRECTORY;
use crate::support::*;

/// The number of keys that `run_under_load` uses.
const KEY_COUNT: u64 = 64;

/// Installs the prebuilt module `name` with a custom section that contains `variant`, which changes its digest.
fn install_variant(directory: &TestDirectory, name: &str, variant: u8) {
    let module = [std::fs::read(get_prebuilt_path(name)).unwrap(), vec![0, 3, 1, b'v', variant]].concat();
    directory.write_file("next", module).install_file("m.wasm", directory.get_path("next"));
}

fn compute_amount(order_id: u64) -> u64 {
    order_id % 97 + 1
}

#[test]
#[ignore = "needs Kafka"]
fn hundred_swaps_of_a_stateful_module_keep_every_total_exact_and_a_rollback_is_rejected() {
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 4, &[]).create_topic("out", 4, &[]);
    let step = "[[step]]\nname = 'totals'\nprocess = 'm.wasm'\n";
    let directory =
        kafka.create_pipeline(VALUE_ONLY, &format!("{GROUP}{READ_IN}{step}{WRITE_OUT}{ADMIN}{STATE_DIRECTORY}"));
    install_variant(&directory, "totals", 0);
    let process = directory.spawn_process("run p.toml");
    let wait_for_progress = || process.wait_for_counter("emitted", get_record_counts(&process.get_status())[1] + 1);
    let create_order = |order_id: u64| {
        // Limits the rate to 5,000 records a second, and so the size of the output to verify.
        if order_id.is_multiple_of(100) {
            std::thread::sleep(Duration::from_millis(20));
        }
        format!(r#"{{"order_id":{order_id},"amount":{}}}"#, compute_amount(order_id))
    };
    let sent_count = run_under_load(&kafka, 4, create_order, || {
        for swap_count in 1..=100 {
            wait_for_progress();
            install_variant(&directory, if swap_count <= 50 { "totals" } else { "totals-v2" }, swap_count % 2);
            process.wait_for_counter("swaps", swap_count.into());
        }
        install_variant(&directory, "totals", 0);
        process.wait_for_counter("refused_swaps", 1);
        process.wait_for_log("the state has version 2 and the module has `state_version` 1");
        wait_for_progress();
    });
    process.wait_for_counter("emitted", sent_count);
    let status = process.get_status();
    assert_eq!(get_record_counts(&status), [sent_count, sent_count, 0, 0]);
    assert!(status["swaps"] == 100 && status["refused_swaps"] == 1 && status["rebalances"] == 0, "{status}");

    let mut events = parse_json_lines(&kafka.read_values("out").join("\n"));
    events.sort_by_cached_key(|event| event["order_id"].as_u64());
    assert_eq!(events.len() as u64, sent_count);
    let mut totals = [0; KEY_COUNT as usize];
    for (event, order_id) in events.iter().zip(0..) {
        let total = &mut totals[(order_id % KEY_COUNT) as usize];
        *total += compute_amount(order_id);
        assert_eq!((event["order_id"].as_u64(), event["total"].as_f64()), (Some(order_id), Some(*total as f64)));
    }
    println!("{sent_count} records");
}
