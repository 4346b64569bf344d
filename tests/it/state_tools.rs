//! Stateful pipelines without a broker: `run` on a file, `test`, `inspect`, `diff`, `bench` and `replay`.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::records::build_record_line;
use crate::support::*;

const FROM_FILE: &str = "envelope = 'value-only'\n[source]\ntype = 'file'\npath = 'in'\n";
const TO_FILE: &str = "[sink.out]\ntype = 'file'\npath = 'out'\n";
const EVENT_TIME: &str = "time = 'value.t'\ntime_unit = 's'\n";
const TUMBLING: &str = "window = 'tumbling'\nsize = '10s'\n";
const COUNT_AND_SUM: &str = "n = 'count', sum = { sum = 'value.v' }";

fn build_window_step(shape: &str, aggregates: &str) -> String {
    format!("[[step]]\nname = 'w'\n{shape}key = 'value.k'\n{EVENT_TIME}aggregate = {{ {aggregates} }}\n")
}

fn build_dedupe_step() -> String {
    format!("[[step]]\nname = 'seen'\ndedupe = 'value.order_id'\nttl = '100s'\n{EVENT_TIME}")
}

fn build_totals_step(module: &str) -> String {
    format!("[[step]]\nname = 'totals'\nprocess = {:?}\nkey = 'value.k'\n", get_prebuilt_path(module))
}

/// Each event has a key, a time in seconds and the JSON of a value.
fn format_events(events: &[(&str, u32, &str)]) -> String {
    events.iter().map(|(key, time, value)| format!("{{\"k\":\"{key}\",\"t\":{time},\"v\":{value}}}\n")).collect()
}

fn format_order(order_id: u32, time: u32, amount: f64) -> String {
    format!("{}\n", json!({ "k": "a", "order_id": order_id, "t": time, "amount": amount }))
}

/// `start` and `end` are seconds of the first minute of 1970.
fn format_result(key: &str, start: u32, end: u32, aggregates: &str) -> String {
    let [start, end] = [start, end].map(|second| format!("1970-01-01T00:00:{second:02}Z"));
    format!("{{\"key\":\"{key}\",\"window_start\":\"{start}\",\"window_end\":\"{end}\",{aggregates}}}\n")
}

fn create_pipeline(steps: &str, input: &str) -> TestDirectory {
    let directory = TestDirectory::new(&format!("{FROM_FILE}{steps}{TO_FILE}{TO_DEAD_LETTERS}"));
    directory.write_file("in", input);
    directory
}

/// Returns the record counts, and everything that the sink has received so far.
fn run_pipeline(directory: &TestDirectory) -> ([u64; 4], String) {
    (directory.run_command("run p.toml --json").assert_success().get_record_counts(), directory.read_file("out"))
}

fn list_poison_reasons(directory: &TestDirectory) -> Vec<String> {
    let dead_letters = parse_json_lines(&directory.read_file("dead-letters"));
    dead_letters.iter().map(|line| line["failure"]["reason"].as_str().unwrap().to_owned()).collect()
}

/// Returns the values that the first sink would receive, as lines.
fn collect_inspected_values(output: &ProcessOutput) -> String {
    let outcomes = parse_json_lines(&output.stdout);
    let events = outcomes.iter().flat_map(|outcome| outcome["events"].as_array().unwrap());
    events.map(|event| format!("{}\n", event["deliveries"][0]["value"].as_str().unwrap().trim_end())).collect()
}

fn run_cases(steps: &str, cases: &str) -> ProcessOutput {
    TestDirectory::new(&format!("{FROM_FILE}{steps}{TO_FILE}{cases}")).run_command("test p.toml")
}

#[test]
fn tumbling_window_includes_its_start_and_excludes_its_end() {
    let input = format_events(&[("a", 0, "1"), ("a", 10, "2"), ("b", 5, "4"), ("a", 9, "8"), ("a", 30, "16")]);
    let expected = [
        format_result("a", 0, 10, r#""n":2,"sum":9"#),
        format_result("b", 0, 10, r#""n":1,"sum":4"#),
        format_result("a", 10, 20, r#""n":1,"sum":2"#),
        format_result("a", 30, 40, r#""n":1,"sum":16"#),
    ];
    let directory = create_pipeline(&build_window_step(TUMBLING, COUNT_AND_SUM), &input);
    assert_eq!(run_pipeline(&directory), ([5, 0, 5, 0], expected.concat()));
}

#[test]
fn hopping_window_counts_an_event_in_each_overlapping_window() {
    let step = build_window_step("window = 'hopping'\nsize = '10s'\nadvance = '5s'\n", COUNT_AND_SUM);
    let expected = [
        format_result("a", 5, 15, r#""n":1,"sum":1"#),
        format_result("a", 10, 20, r#""n":2,"sum":3"#),
        format_result("a", 15, 25, r#""n":1,"sum":2"#),
    ];
    let directory = create_pipeline(&step, &format_events(&[("a", 12, "1"), ("a", 15, "2")]));
    assert_eq!(run_pipeline(&directory).1, expected.concat());
}

#[test]
fn out_of_order_event_merges_two_sessions() {
    let step = build_window_step("window = 'session'\ngap = '5s'\n", COUNT_AND_SUM);
    let input = format_events(&[("a", 1, "1"), ("a", 9, "2"), ("a", 5, "4"), ("a", 14, "8")]);
    let expected = [format_result("a", 1, 14, r#""n":3,"sum":7"#), format_result("a", 14, 19, r#""n":1,"sum":8"#)];
    assert_eq!(run_pipeline(&create_pipeline(&step, &input)).1, expected.concat());
}

#[test]
fn aggregates_skip_nulls_and_include_zeros() {
    let functions = ["count", "sum", "avg", "min", "max", "first", "last", "count_distinct"];
    let aggregates = functions.map(|function| format!("{function} = {{ {function} = 'value.v' }}")).join(", ");
    let input = format_events(&[
        ("a", 4, "0.2"),
        ("a", 5, "0.1"),
        ("a", 1, "null"),
        ("a", 2, "0"),
        ("a", 3, "0.2"),
        ("b", 1, "null"),
    ]) + "{\"k\":\"b\",\"t\":2}\n";
    let expected = [
        r#""n":5,"count":4,"sum":0.5,"avg":0.125,"min":0,"max":0.2,"first":0,"last":0.1,"count_distinct":3"#,
        r#""n":2,"count":0,"sum":null,"avg":null,"min":null,"max":null,"first":null,"last":null,"count_distinct":0"#,
    ];
    let directory = create_pipeline(&build_window_step(TUMBLING, &format!("n = 'count', {aggregates}")), &input);
    assert_eq!(
        run_pipeline(&directory).1,
        format_result("a", 0, 10, expected[0]) + &format_result("b", 0, 10, expected[1])
    );
}

#[test]
fn poison_leaves_a_window_unchanged() {
    let step = build_window_step(TUMBLING, COUNT_AND_SUM) + "grace = '0s'\n";
    let input = [
        format_events(&[("a", 11, "1"), ("a", 50, "\"many\""), ("a", 9, "2"), ("a", 4_000_000_000, "4")]),
        "{\"t\":12,\"v\":8}\n{\"k\":\"a\",\"v\":16}\n".to_owned(),
        format_events(&[("a", 12, "32")]),
    ];
    let directory = create_pipeline(&step, &input.concat());
    assert_eq!(run_pipeline(&directory), ([7, 0, 2, 5], format_result("a", 10, 20, r#""n":2,"sum":33"#)));
    let causes =
        ["is not a number", "is late", "over an hour ahead", "key `value.k` is missing", "`value.t` is missing"];
    let reasons = list_poison_reasons(&directory);
    assert_eq!(reasons.len(), causes.len());
    reasons.iter().zip(causes).for_each(|(reason, cause)| assert!(reason.contains(cause), "{reason}"));
}

#[test]
fn dedupe_drops_repeats_within_the_ttl() {
    let orders = [(0, 0), (1, 1), (0, 99), (0, 100), (1, 2)].map(|(id, time)| format_order(id, time, 0.5));
    let expected = format!("{}{}{}", orders[0], orders[1], orders[3]);
    assert_eq!(run_pipeline(&create_pipeline(&build_dedupe_step(), &orders.concat())), ([5, 3, 2, 0], expected));
}

#[test]
fn record_that_is_poison_at_a_later_step_is_not_remembered() {
    let steps = build_dedupe_step() + "[[step]]\ncast = { 'value.v' = 'integer' }\n";
    let orders = ["0.5", "1", "2"].map(|value| format!("{{\"order_id\":1,\"t\":1,\"v\":{value}}}\n"));
    assert_eq!(run_pipeline(&create_pipeline(&steps, &orders.concat())), ([3, 1, 1, 1], orders[1].clone()));
}

#[test]
fn tombstones_pass_dedupe_and_are_not_counted_by_a_window() {
    let order = json!({ "key": "a", "value": r#"{"k":"a","order_id":0,"t":0,"v":0}"# });
    let (tombstone, null_id) = (json!({ "key": "a", "value": null }), json!({ "value": r#"{"order_id":null,"t":1}"# }));
    let input: String =
        [&order, &tombstone, &tombstone, &order, &null_id].map(|it| build_record_line(it.clone())).concat();
    let steps = format!("format = 'records'\n{}", build_dedupe_step());
    let directory = TestDirectory::new(&format!("{FROM_FILE}{steps}[sink.out]\ntype = 'null'\n{TO_DEAD_LETTERS}"));
    assert_eq!(run_pipeline(directory.write_file("in", &input)).0, [5, 3, 1, 1]);
    assert!(list_poison_reasons(&directory)[0].contains("missing or null"));

    let directory = create_pipeline(&(steps + &build_window_step(TUMBLING, COUNT_AND_SUM)), &input);
    assert_eq!(run_pipeline(&directory), ([5, 0, 4, 1], format_result("a", 0, 10, r#""n":1,"sum":0"#)));
}

/// Runs `seen` and `totals` over order 1, with an `offsets_file`.
fn create_stored_state() -> TestDirectory {
    let steps = format!("offsets_file = 'offsets'\n{}{}", build_dedupe_step(), build_totals_step("totals"));
    let directory = create_pipeline(&steps, &format_order(1, 1, 0.5));
    assert_eq!(run_pipeline(&directory), ([1, 1, 0, 0], "{\"order_id\":1,\"total\":0.5}\n".to_owned()));
    directory
}

/// Appends a repeat of order 1 and order 2 to the source of `create_stored_state`, and expects its state.
fn assert_resumes_with_stored_state(directory: &TestDirectory) {
    directory.write_file("in", directory.read_file("in") + &format_order(1, 2, 0.5) + &format_order(2, 3, 2.0));
    let expected = "{\"order_id\":1,\"total\":0.5}\n{\"order_id\":2,\"total\":2.5}\n";
    assert_eq!(run_pipeline(directory), ([2, 1, 1, 0], expected.to_owned()));
}

#[test]
fn offsets_file_resumes_with_the_state() {
    assert_resumes_with_stored_state(&create_stored_state());
}

#[test]
fn tools_read_the_stored_state_without_changing_it() {
    let directory = create_stored_state();
    directory.write_file("sample", format_order(1, 2, 0.5) + &format_order(2, 3, 8.0) + &format_order(3, 4, 1.0));
    let output = directory.run_command("inspect p.toml --input sample --lines --json").assert_success();
    assert_eq!(collect_inspected_values(&output), "{\"order_id\":2,\"total\":8.5}\n{\"order_id\":3,\"total\":9.5}\n");
    // `seen` starts empty for the pipeline's own source.
    directory.run_command("inspect p.toml").assert_success().assert_stdout_contains("offset 1: 1 event");

    directory.install_file("v2.wasm", get_prebuilt_path("totals-v2"));
    let diff = directory.run_command("diff p.toml --step 2 --with v2.wasm --input sample --lines --json");
    let report = diff.assert_success().parse_json();
    assert_eq!([&report["records"], &report["changed"], &report["still_poison"]], [3, 0, 0]);

    directory.run_command("bench p.toml --duration 100ms --workers 1 --input sample --lines").assert_success();
    assert_eq!(directory.run_command("capture p.toml").assert_success().get_stdout_lines().len(), 1);
    assert_resumes_with_stored_state(&directory);
}

#[test]
fn unresponsive_broker_is_a_warning_for_a_sample_from_a_file() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let directory = TestDirectory::new(&format!(
        "envelope = 'value-only'\n[kafka]\nbootstrap.servers = '{}'\ngroup.id = 'g'\n\
         [source]\ntype = 'kafka'\ntopics = ['in']\n[runtime]\nstate_directory = 'state'\n{}{TO_FILE}",
        listener.local_addr().unwrap(),
        build_dedupe_step()
    ));
    directory.write_file("sample", format_order(1, 1, 0.5).repeat(2));
    let output = directory.run_command("inspect p.toml --input sample --lines --json").assert_success();
    assert_eq!(collect_inspected_values(&output.assert_stderr_contains("empty state")), format_order(1, 1, 0.5));
    assert!(!directory.get_path("state").exists());
}

#[test]
fn inspect_shows_the_window_results_of_a_run() {
    let input = format_events(&[("a", 1, "1"), ("b", 2, "2"), ("a", 3, "4")]);
    let directory = create_pipeline(&build_window_step(TUMBLING, COUNT_AND_SUM), &input);
    directory
        .run_command("inspect p.toml")
        .assert_success()
        .assert_stdout_contains("filtered by step 1 (window)")
        .assert_stdout_contains("window of w for key b ending at 1970-01-01T00:00:10Z: 1 event");
    let output = directory.run_command("inspect p.toml --json").assert_success();
    assert_eq!(output.parse_json()["generated"], json!({ "kind": "window", "step": "w", "key": "b", "time": 10_000 }));
    assert_eq!(collect_inspected_values(&output), run_pipeline(&directory).1);
}

#[test]
fn inspect_shows_only_the_stored_timers_of_the_sampled_keys() {
    let step = format!(
        "format = 'records'\noffsets_file = 'offsets'\n[[step]]\nname = 'p'\nprocess = {:?}\n",
        get_prebuilt_path("conformance-processor")
    );
    let build_record = |key: &str, operation: &str, value: Value| {
        let headers = [["op", operation]];
        build_record_line(json!({ "key": key, "timestamp": 1000, "headers": headers, "value": value.to_string() }))
    };
    let directory =
        create_pipeline(&step, &["a", "b"].map(|key| build_record(key, "timer", json!({ "at": 9000 }))).concat());
    assert_eq!(run_pipeline(&directory), ([2, 0, 2, 0], String::new()));
    directory.write_file("sample", build_record("b", "add", json!({ "n": 1 })));
    let output = directory.run_command("inspect p.toml --input sample --json").assert_success();
    assert_eq!(
        collect_inspected_values(&output),
        "{\"total\":1}\n{\"key\":\"b\",\"time\":9000,\"state\":{\"total\":1},\"timer\":null}\n"
    );
}

#[test]
fn diff_compares_window_results() {
    let mapper = format!("[[step]]\nmap = {:?}\nconfig.secret = 's'\n", get_prebuilt_path("redact"));
    let steps = mapper + &build_window_step(TUMBLING, "cards = { count = 'value.card' }");
    let input = r#"{"k":"a","t":1,"card":"4242","email":"a@example.com"}"#.to_owned() + "\n";
    let directory = create_pipeline(&steps, &input.repeat(2));
    directory
        .install_file("new.wasm", get_prebuilt_path("pseudonymize"))
        .run_command("diff p.toml --step 1 --with new.wasm")
        .assert_success()
        .assert_stdout_contains("window of w for key a")
        .assert_stdout_contains("value.cards")
        .assert_stdout_contains("0 of 2 records would change")
        .assert_stdout_contains("1 of 1 window results and timers would change");
}

#[test]
fn bench_resets_the_state_and_closes_windows_on_every_pass() {
    let run_bench = |directory: &TestDirectory, arguments: &str| {
        let command = format!("bench p.toml --duration 100ms --workers 2 --json{arguments}");
        directory.run_command(&command).assert_success().parse_json()
    };
    let input: String = (0..200).map(|id| format_order(id, id, 0.5)).collect();
    let [total, emitted, ..] = get_record_counts(&run_bench(&create_pipeline(&build_dedupe_step(), &input), ""));
    assert_eq!(emitted, total);

    let directory = create_pipeline(&build_window_step(TUMBLING, COUNT_AND_SUM), &input);
    let report = run_bench(&directory, "");
    let last_stage = report["stages"].as_array().unwrap().last().unwrap();
    assert_eq!((&last_stage["stage"], &report["poison"]), (&json!("output"), &json!(0)));
    assert!(last_stage["nanoseconds_per_record"].as_f64().unwrap() > 0.0, "{report}");
    assert_eq!(run_bench(&directory, " --size 50")["poison"], 0);
}

#[test]
fn sequence_runs_on_a_manual_clock_and_an_empty_state() {
    let step = "[[step]]\nname = 'w'\nwindow = 'tumbling'\nsize = '1m'\ngrace = '10s'\n\
                aggregate = { n = 'count', last = { last = 'value' } }\n";
    let case = r#"[[case]]
sequence = [
  { input = { key = "a", value = 1 }, expect = "filtered" },
  { input = { key = "a", value = 2 } },
  { advance = "69s", expect = "filtered" },
  { advance = "1s", expect.value = { key = "a", window_start = "2026-01-01T00:00:00Z", window_end = "2026-01-01T00:01:00Z", n = 2, last = 2 } },
  { input = { key = "a", timestamp = "2026-01-01T00:00:59Z", value = 3 }, expect.poison = "is late" },
  { input = { key = "b", value = 4 } },
  { input = { key = "c", timestamp = "2026-01-01T00:05:00Z", value = 5 }, expect.key = "b" },
  { input = { key = "d", value = 6 } },
  { end = true, expect = [{ key = "c" }, { key = "d" }] },
]
"#;
    run_cases(step, &case.repeat(2)).assert_success().assert_stdout_contains("2 passed, 0 failed");
}

#[test]
fn failure_names_its_entry() {
    let cases = r#"[[case]]
sequence = [
  { input.value = { order_id = 1, t = "2026-03-02T10:00:00Z" }, expect = "emitted" },
  { input.value = { order_id = 1, t = "2026-03-02T10:00:01Z" }, expect = "emitted" },
  { input.value = { t = 1 } },
]
[[case]]
name = "single"
input.value = { order_id = 1, t = 1 }
expect = "filtered"
"#;
    let output = run_cases(&build_dedupe_step(), cases)
        .assert_exit_code(1)
        .assert_stdout_contains("entry 2 (p.toml:17): expected the record to be emitted, got filtered by step 1")
        .assert_stdout_contains("entry 3 (p.toml:18): expected no poison, got poison at step 1")
        .assert_stdout_contains("\n    expected the record to be filtered, got 1 event\n");
    assert!(!output.stdout.contains("entry 1"));
}

#[test]
fn case_starts_with_the_given_state() {
    let build_case = |state: &str| {
        format!(
            "[[case]]\nstate.totals = {{ {state} }}\n\
             input = {{ timestamp = '2026-06-01T00:00:00Z', value = {{ k = 'a', order_id = 1, amount = 2 }} }}\n\
             expect.value = {{ order_id = 1, total = 7.5 }}\n"
        )
    };
    let cases = build_case("version = 1, values = { a = 5.5 }") + &build_case("values.a = { total = 5.5 }");
    let step = build_totals_step("totals-v2") + "ttl = '1h'\n";
    run_cases(&step, &cases).assert_success().assert_stdout_contains("2 passed");
}

#[test]
fn invalid_sequence_is_a_config_error() {
    for (case, message) in [
        ("sequence = []", "must have an entry"),
        ("sequence = [{ expect = 'filtered' }]", "requires one of `input`, `advance`, `end`"),
        ("sequence = [{ advance = '-1m' }]", "must be a duration"),
        ("sequence = [{ end = true }, { advance = '1m' }]", "in the last entry"),
        ("sequence = [{ end = true }]\nexpect = 'filtered'", "is not a known key"),
        ("sequence = [{ end = true }]\nstate.seen.values = {}", "is not the name of a `process` step"),
    ] {
        run_cases(&build_dedupe_step(), &format!("[[case]]\n{case}\n"))
            .assert_exit_code(2)
            .assert_stderr_contains(message);
    }
}

/// Dead-letters one record and one window result. Returns the directory, and the window step.
fn create_dead_letters() -> (TestDirectory, String) {
    let window = build_window_step(TUMBLING, COUNT_AND_SUM);
    let input = format_events(&[("a", 1, "0.5"), ("a", 2, "\"many\"")]);
    let directory = create_pipeline(&format!("{window}[[step]]\ncast = {{ 'value.sum' = 'integer' }}\n"), &input);
    assert_eq!(run_pipeline(&directory).1, "");
    assert_eq!(list_poison_reasons(&directory).len(), 2);
    (directory, window)
}

#[test]
fn replay_delivers_window_results_and_rejects_other_records() {
    let (directory, window) = create_dead_letters();
    directory.write_file("p.toml", format!("{FROM_FILE}{window}{TO_FILE}{TO_DEAD_LETTERS}"));
    let output = directory.run_command("replay p.toml --json").assert_success();
    assert_eq!((output.get_record_counts(), &output.parse_json()["unreplayable"]), ([2, 1, 0, 1], &json!(1)));
    output.assert_stderr_contains("1 of 2 dead letters cannot be replayed");
    assert!(list_poison_reasons(&directory)[2].contains("a replay has no state"));

    directory.run_command("replay p.toml").assert_exit_code(1).assert_stderr_contains("nothing was replayed");
    assert_eq!(list_poison_reasons(&directory).len(), 3);
    assert_eq!(directory.read_file("out"), format_result("a", 0, 10, r#""n":1,"sum":0.5"#));
}

#[test]
fn replay_of_a_window_result_to_a_keyed_sink_requires_force() {
    let ((directory, window), listener) = (create_dead_letters(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("postgres://user@{}/db", listener.local_addr().unwrap());
    let sink = format!("[sink.db]\ntype = 'postgres'\nurl = '{url}'\ntable = 't'\nkey = 'key'\n");
    directory
        .write_file("p.toml", format!("{FROM_FILE}{window}{sink}{TO_DEAD_LETTERS}"))
        .run_command("replay p.toml")
        .assert_exit_code(1)
        .assert_stderr_contains("whether later window results have superseded")
        .assert_stderr_contains("--force");
    assert_eq!(list_poison_reasons(&directory).len(), 2);
}
