//! Probation, rollbacks, shadow periods, and the halt after consecutive failures.

use serde_json::{Value, json};

use crate::records::build_record_line;
use crate::support::*;

/// `redact` needs the card, and `pseudonymize` needs the email. `conformance-mapper` fails on all of these.
const PAYMENT: &str = "{\"card\":\"12345\",\"email\":\"a\"}\n";
const CARD_ONLY: &str = "{\"card\":\"12345\"}\n";
const EMAIL_ONLY: &str = "{\"email\":\"a\"}\n";
const REDACTED: &str = "**** 2345";
const HASHED: &str = "\"customer\"";
const STEP: &str = "[[step]]\nmap = 'm.wasm'\nconfig.secret = 's'\n";

struct Pipeline {
    directory: TestDirectory,
    process: Process,
    record_count: u64,
}

/// `tables` directly follows the `[source]` table.
fn create_directory(tables: &str, module: &str) -> TestDirectory {
    let directory = TestDirectory::new(&format!(
        "envelope = 'value-only'\n{FROM_STDIN}{tables}\n{TO_STDOUT}{TO_DEAD_LETTERS}{ADMIN}"
    ));
    directory.install_file("m.wasm", get_prebuilt_path(module));
    directory
}

impl Pipeline {
    fn start(directory: TestDirectory) -> Pipeline {
        let process = directory.spawn_process("run p.toml");
        wait_until("the pipeline to be ready", || process.get_status()["ready"] == true);
        Pipeline { directory, process, record_count: 0 }
    }

    /// Starts with `redact`, and swaps to `pseudonymize` after one record.
    fn start_and_swap(tables: &str) -> Pipeline {
        let mut pipeline = Pipeline::start(create_directory(&format!("{STEP}{tables}"), "redact"));
        pipeline.process_lines(PAYMENT);
        pipeline.deploy_module("pseudonymize", "swaps", 1);
        pipeline
    }

    /// Waits until `lines` have completed, and returns their events.
    #[track_caller]
    fn process_lines(&mut self, lines: &str) -> String {
        let previous_length = self.process.read_stdout().len();
        self.process.write_stdin(lines);
        self.record_count += lines.lines().count() as u64;
        self.process.wait_for_counter("records_in", self.record_count);
        self.process.read_stdout()[previous_length..].to_owned()
    }

    #[track_caller]
    fn deploy_module(&self, name: &str, counter: &str, minimum: u64) {
        self.directory.install_file("m.wasm", get_prebuilt_path(name));
        self.process.wait_for_counter(counter, minimum);
    }

    fn list_history(&self, field: &str) -> Vec<String> {
        let status = self.process.get_status();
        let entries = status["module_history"]["step 1"].as_array().unwrap();
        entries.iter().map(|entry| entry[field].as_str().unwrap().to_owned()).collect()
    }

    fn count_dead_letters(&self) -> usize {
        self.directory.read_file("dead-letters").lines().count()
    }
}

fn extract_numbers(events: &str, field: &str) -> Vec<u64> {
    parse_json_lines(events).iter().map(|event| event[field].as_f64().unwrap() as u64).collect()
}

#[test]
fn digest_that_has_run_needs_no_trial_and_is_not_rolled_back() {
    let mut pipeline = Pipeline::start_and_swap("");
    assert!(pipeline.process_lines(EMAIL_ONLY).contains(HASHED));
    pipeline.deploy_module("redact", "swaps", 2);
    assert_eq!(pipeline.process_lines(&EMAIL_ONLY.repeat(20)), "");
    assert!(pipeline.process_lines(PAYMENT).contains(REDACTED));
    assert_eq!(pipeline.list_history("event"), ["loaded", "swapped", "swapped"]);
}

#[test]
fn rollback_retries_the_failed_records_in_order() {
    let mut pipeline = Pipeline::start_and_swap("");
    let format_line = |n: u64| {
        let email = if n < 500 || n.is_multiple_of(3) { ",\"email\":\"a\"" } else { "" };
        format!("{{\"n\":{n},\"card\":\"12345\"{email}}}\n")
    };
    let events = pipeline.process_lines(&(0..3000).map(format_line).collect::<String>());
    assert_eq!(extract_numbers(&events, "n"), Vec::from_iter(0..3000u64));
    pipeline.process.wait_for_counter("rolled_back_swaps", 1);
    assert!(pipeline.process_lines(PAYMENT).contains(REDACTED));
    assert_eq!(pipeline.count_dead_letters(), 0);
    assert_eq!(pipeline.list_history("event"), ["loaded", "swapped", "rolled_back", "restored"]);
    let digests = pipeline.list_history("digest");
    assert_eq!((&digests[0], &digests[1]), (&digests[3], &digests[2]));
    assert!(pipeline.process.get_admin_response("/metrics").1.contains(r#"swaps_total{result="rolled_back"} 1"#));

    // The file is still there, and has to pass the trial again.
    pipeline.process.send_signal("HUP");
    pipeline.process.wait_for_counter("refused_swaps", 1);
}

#[test]
fn few_regressions_and_shared_failures_cause_no_rollback() {
    let mut pipeline = Pipeline::start_and_swap("[rollout]\nprobation = '1ms'");
    let events = pipeline.process_lines(&[PAYMENT, CARD_ONLY, "{}\n".repeat(30).as_str(), EMAIL_ONLY].concat());
    assert_eq!(events.lines().map(|event| event.contains(HASHED)).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(pipeline.count_dead_letters(), 30);

    pipeline.process_lines(&PAYMENT.repeat(1000));
    pipeline.process.wait_for_log("passed their probation");
    assert_eq!(pipeline.process_lines(&CARD_ONLY.repeat(20)), "");
    assert_eq!((pipeline.count_dead_letters(), &pipeline.process.get_status()["rolled_back_swaps"]), (50, &json!(0)));
}

#[test]
fn swap_of_another_step_does_not_load_a_rolled_back_module() {
    let directory = create_directory(&format!("[[step]]\nmap = 'first.wasm'\n{STEP}"), "redact");
    directory.install_file("first.wasm", get_prebuilt_path("misbehaving"));
    let mut pipeline = Pipeline::start(directory);
    pipeline.deploy_module("pseudonymize", "swaps", 1);
    pipeline.process_lines(&CARD_ONLY.repeat(10));
    pipeline.process.wait_for_counter("rolled_back_swaps", 1);
    pipeline.directory.install_file("first.wasm", get_prebuilt_path("redact"));
    pipeline.process.wait_for_counter("swaps", 2);
    assert!(pipeline.process_lines(PAYMENT).contains(REDACTED));
}

#[test]
fn rejected_module_halts_at_its_first_failure_after_a_restart() {
    let mut pipeline = Pipeline::start(create_directory(STEP, "redact"));
    pipeline.process_lines(PAYMENT);
    pipeline.deploy_module("conformance-mapper", "refused_swaps", 1);
    assert_eq!(pipeline.list_history("event"), ["loaded", "refused"]);
    let Pipeline { directory, process, .. } = pipeline;
    process.stop().assert_success();
    directory
        .run_with_stdin("run p.toml", PAYMENT.repeat(3))
        .assert_exit_code(1)
        .assert_stderr_contains("an earlier run rejected this module");
    assert_eq!(directory.read_file("dead-letters"), "");

    let mut pipeline = Pipeline::start(directory);
    pipeline.process.send_signal("HUP");
    pipeline.process.wait_for_counter("swaps", 1);
    pipeline.process_lines(PAYMENT);
    assert_eq!(pipeline.count_dead_letters(), 1);
}

#[test]
fn consecutive_failures_halt_a_run_but_not_a_replay() {
    let directory = create_directory(&format!("[[step]]\nwhere.value.email = 'a'\n{STEP}"), "conformance-mapper");
    // Records that do not reach the module do not interrupt its failures.
    let input = [PAYMENT, "{\"email\":\"b\"}\n", "not JSON\n"].concat().repeat(200);
    directory
        .run_with_stdin("run p.toml", input)
        .assert_exit_code(1)
        .assert_stderr_contains("at offset 298: unknown op; the module has failed on 100 consecutive records");
    assert_eq!(directory.read_file("dead-letters").lines().count(), 2 * 99);

    directory.run_with_stdin("run p.toml", PAYMENT.repeat(99)).assert_success();
    assert_eq!(directory.run_command("replay p.toml --json").assert_success().get_record_counts(), [297, 0, 0, 297]);
}

#[test]
fn only_consecutive_module_failures_count_towards_the_limit() {
    let interrupted = [EMAIL_ONLY, EMAIL_ONLY, PAYMENT].concat().repeat(500);
    for (limit, input, expected_exit_code) in [
        (3, EMAIL_ONLY.repeat(3), 1),
        (3, interrupted, 0),
        (3, "not JSON\n".repeat(200), 0),
        (0, EMAIL_ONLY.repeat(200), 0),
    ] {
        create_directory(&format!("{STEP}[delivery]\nmax_consecutive_failures = {limit}"), "redact")
            .run_with_stdin("run p.toml", input)
            .assert_exit_code(expected_exit_code);
    }
}

#[test]
fn shadow_period_reports_differences_before_the_swap() {
    let mut pipeline = Pipeline::start(create_directory(&format!("{STEP}[rollout]\nshadow = '2s'"), "redact"));
    pipeline.directory.install_file("m.wasm", get_prebuilt_path("pseudonymize"));
    pipeline.process.wait_for_log("started a shadow period");
    assert!(!pipeline.process_lines(&[PAYMENT, EMAIL_ONLY, "{}\n", PAYMENT].concat()).contains(HASHED));
    pipeline.process.wait_for_counter("swaps", 1);
    pipeline.process.wait_for_log("3 of 4 records differ");
    let differences = json!({ "poison → emitted": 1, "sink.out value": 2 });
    assert_eq!(pipeline.process.get_status()["shadow"]["differences"], differences);
    assert!(pipeline.process_lines(PAYMENT).contains(HASHED));
}

#[test]
fn failure_in_the_shadow_period_rejects_the_swap() {
    let mut pipeline = Pipeline::start(create_directory(&format!("{STEP}[rollout]\nshadow = '1h'"), "redact"));
    pipeline.directory.install_file("m.wasm", get_prebuilt_path("pseudonymize"));
    pipeline.process.wait_for_log("started a shadow period");
    assert!(pipeline.process_lines(CARD_ONLY).contains(REDACTED));
    pipeline.process.wait_for_counter("refused_swaps", 1);
    assert_eq!(pipeline.list_history("event"), ["loaded", "refused"]);
}

/// `totals-v2` and `conformance-processor` have the same state. `totals` has an older `state_version`.
fn start_processor(module: &str, tables: &str) -> Pipeline {
    let step = format!("format = 'records'\n[[step]]\nname = 'totals'\nprocess = 'm.wasm'\n{tables}");
    Pipeline::start(create_directory(&step, module))
}

/// Each record adds 1 to the total. `conformance-processor` fails on it unless `operation` is `add`.
fn build_orders(operation: &str, count: usize) -> String {
    let value = r#"{"order_id":1,"amount":1,"n":1}"#;
    build_record_line(json!({ "key": "k", "value": value, "headers": [["op", operation]] })).repeat(count)
}

#[test]
fn shadow_period_and_rollback_count_each_record_once_in_the_state() {
    let mut pipeline = start_processor("totals-v2", "[rollout]\nshadow = '1s'");
    pipeline.process_lines(&build_orders("add", 5));
    pipeline.directory.install_file("m.wasm", get_prebuilt_path("conformance-processor"));
    pipeline.process.wait_for_log("started a shadow period");
    pipeline.process_lines(&build_orders("add", 5));
    pipeline.process.wait_for_counter("swaps", 1);
    let orders = [build_orders("add", 4), build_orders("fail", 1)].concat();
    let events = pipeline.process_lines(&orders.repeat(2));
    assert_eq!(events.matches("order_id").count(), 2, "only the failed records may use the predecessor");
    pipeline.process_lines(&orders.repeat(20));
    pipeline.process.wait_for_counter("rolled_back_swaps", 1);
    pipeline.process_lines(&orders);
    assert_eq!(extract_numbers(&pipeline.process.read_stdout(), "total"), Vec::from_iter(1..=125u64));
}

#[test]
fn no_rollback_lowers_the_state_version() {
    let mut pipeline = start_processor("totals", "");
    pipeline.process_lines(&build_orders("add", 1));
    pipeline.deploy_module("conformance-processor", "swaps", 1);
    let events = pipeline.process_lines(&[build_orders("fail", 20), build_orders("add", 1)].concat());
    assert_eq!((extract_numbers(&events, "total"), pipeline.count_dead_letters()), (vec![2], 20));
    assert_eq!(pipeline.process.get_status()["probation"], Value::Bool(false));
    pipeline.deploy_module("totals", "refused_swaps", 1);
    pipeline.process.wait_for_log("which is older");
}
