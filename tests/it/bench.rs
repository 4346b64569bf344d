//! The `bench` command without a broker. No assertion depends on the measured throughput.

use serde_json::{Value, json};

use crate::support::endpoint::*;
use crate::support::*;

const FROM_UNREACHABLE_KAFKA: &str =
    "[kafka]\nbootstrap.servers = '127.0.0.1:1'\n[source]\ntype = 'kafka'\ntopics = ['in']\n";
const TO_NULL: &str = "[sink.out]\ntype = 'null'\n";

fn run_bench(directory: &TestDirectory, arguments: &str) -> ProcessOutput {
    directory.run_command(format!("bench p.toml --duration 100ms --workers 1 {arguments}").trim())
}

fn build_filter_step() -> String {
    format!("[[step]]\nfilter = {:?}\nconfig.min = 1000\n", get_prebuilt_path("large"))
}

/// Returns the fractions of emitted, filtered and poison records, rounded to tenths.
fn get_outcome_tenths(report: &Value) -> [u64; 3] {
    let [total, rest @ ..] = get_record_counts(report);
    rest.map(|count| (count * 10 + total / 2) / total)
}

fn list_stage_names(report: &Value) -> Vec<&str> {
    report["stages"].as_array().unwrap().iter().map(|stage| stage["stage"].as_str().unwrap()).collect()
}

#[test]
fn example_needs_no_broker_or_environment_variables() {
    let directory = TestDirectory::new("");
    let mut command = directory.create_command("bench --duration 100ms");
    command.arg(get_repository_path("config/orders.toml"));
    ["BOOTSTRAP", "GROUP", "IN", "OUT"].iter().for_each(|name| _ = command.env_remove(name));
    let mut output = Process::start(command).wait().assert_success();
    for expected in
        ["2 test cases", "50% emitted, 50% filtered, 0% poison", "CPU-second", "p99", "█", "is the slowest stage"]
    {
        output = output.assert_stdout_contains(expected);
    }
    assert_eq!(output.stderr, "");
}

#[test]
fn reported_measurements_are_consistent() {
    let directory = TestDirectory::new(&format!("{FROM_STDIN}{}{TO_NULL}", build_filter_step()));
    directory.write_file(
        "in",
        "{\"amount\":2000}\n{\"amount\":10.5}\n{\"amount\":11.5}\n{\"amount\":true}\n{\"amount\":3000}\n",
    );
    let report = run_bench(&directory, "--input in --lines --json").assert_success().parse_json();
    assert_eq!(report["input"], json!({ "origin": "file", "records": 5, "mean_bytes": 15 }));
    assert_eq!(
        (get_outcome_tenths(&report), list_stage_names(&report)),
        ([4, 4, 2], vec!["decode", "step 1 (large.wasm)", "output"])
    );
    assert_eq!(report["stages"][2]["records_in"], report["emitted"]);
    assert!(report["caveats"].to_string().contains("poison at step 1 (large.wasm)"), "{report}");

    let get_number = |pointer: &str| report.pointer(pointer).and_then(Value::as_f64).unwrap();
    let is_one = |ratio: f64| (ratio - 1.0).abs() < 1e-6;
    assert!(is_one(get_number("/records_per_second") * get_number("/seconds") / get_number("/records_in")), "{report}");
    assert!(is_one(get_number("/megabytes_per_second") * 1e6 / 15.0 / get_number("/records_per_second")), "{report}");
    assert!(is_one((0..3).map(|index| get_number(&format!("/stages/{index}/share"))).sum()), "{report}");
    assert!(get_number("/records_per_cpu_second") > 0.0 && get_number("/peak_memory_bytes") > 1e6, "{report}");
    assert!(
        ["p50", "p90", "p99", "p999", "max"]
            .map(|percentile| get_number(&format!("/processing_latency/{percentile}")))
            .is_sorted()
    );
}

#[test]
fn reads_a_capture_or_the_source_without_side_effects() {
    let registry = Endpoint::start(|_| Reply::from_status(500));
    let directory = TestDirectory::new(&format!(
        "[schema_registry]\nurl = '{}'\n[source]\ntype = 'file'\npath = 'in'\noffsets_file = 'offsets'\n\
         [sink.file]\ntype = 'file'\npath = 'out'\n{TO_DEAD_LETTERS}\
         [sink.avro]\ntype = 'kafka'\ntopic = 't'\nkafka.bootstrap.servers = '127.0.0.1:1'\n\
         encoder = 'avro-confluent'\nschema = 'number.avsc'\n",
        registry.get_url()
    ));
    directory.write_file("number.avsc", "\"int\"").write_file("in", "1\nx\n");
    assert_eq!(get_outcome_tenths(&run_bench(&directory, "--json").assert_success().parse_json()), [5, 0, 5]);
    directory.run_command("capture p.toml -n 1 -o saved").assert_success();
    assert_eq!(
        get_outcome_tenths(&run_bench(&directory, "--input saved --json").assert_success().parse_json()),
        [10, 0, 0]
    );
    assert!(["out", "dead-letters", "offsets"].iter().all(|name| !directory.get_path(name).exists()));
    assert!(registry.get_requests().is_empty());
}

#[test]
fn generated_records_have_the_referenced_fields_and_are_labelled_synthetic() {
    let tenant_step = "[[step]]\nwhere = { 'headers.tenant' = 'acme', 'value.items[1].sku' = { exists = true } }\n";
    let directory = TestDirectory::new(&format!(
        "{FROM_UNREACHABLE_KAFKA}{tenant_step}[[step]]\nmap = {:?}\n{TO_NULL}",
        get_prebuilt_path("orders")
    ));
    run_bench(&directory, "")
        .assert_success()
        .assert_stdout_contains("generated records")
        .assert_stdout_contains("are synthetic");
    let report = run_bench(&directory, "--size 1KB --json").assert_success().parse_json();
    let [total, emitted, _, poison] = get_record_counts(&report);
    assert!(emitted > 0 && emitted < total && poison == 0, "{report}");
    assert!((1000..1050).contains(&report["input"]["mean_bytes"].as_u64().unwrap()), "{report}");
    assert!(!directory.get_path("p.offsets").exists());
}

#[test]
fn generator_corrects_a_wrongly_inferred_field_type() {
    let directory = TestDirectory::new(&format!(
        "{FROM_UNREACHABLE_KAFKA}[schema_registry]\nurl = 'http://127.0.0.1:1'\n[mapping]\nkey = 'value.id'\n\
         [sink.out]\ntype = 'kafka'\ntopic = 'out'\nencoder = 'avro-confluent'\nschema = 'row.avsc'\n"
    ));
    directory.write_file("row.avsc", r#"{"type":"record","name":"Row","fields":[{"name":"id","type":"int"}]}"#);
    assert_eq!(get_outcome_tenths(&run_bench(&directory, "--size 1 --json").assert_success().parse_json()), [10, 0, 0]);
}

#[test]
fn recommends_declaring_paths_and_moving_where_first() {
    let bench_steps = |steps: &[&str]| {
        let build_case =
            |n| format!("[[case]]\ninput = {{ headers.op = 'keep', value.amount = {n} }}\nexpect = 'emitted'\n");
        let directory = TestDirectory::new(&format!(
            "{FROM_UNREACHABLE_KAFKA}{}{TO_NULL}{}{}",
            steps.concat(),
            build_case(2000),
            build_case(3000)
        ));
        run_bench(&directory, "").assert_success()
    };
    let mapper_without_paths: &str =
        &format!("[[step]]\nmap = {:?}\nconfig.secret = 's'\n", get_prebuilt_path("conformance-mapper"));
    let filter_step: &str = &build_filter_step();
    let where_step = "[[step]]\nwhere = { 'value.amount' = 2000 }\n";
    bench_steps(&[mapper_without_paths, where_step])
        .assert_stdout_contains("declare their paths")
        .assert_stdout_contains("Unless it tests what a mapper writes");
    bench_steps(&[filter_step, where_step])
        .assert_stdout_contains("step 2 (where) drops 50%")
        .assert_stdout_contains("Move it before step 1 (large.wasm)");
    let optimal_stdout = bench_steps(&[where_step, filter_step]).stdout;
    assert!(!optimal_stdout.contains("declare") && !optimal_stdout.contains("before step"), "{optimal_stdout}");
}

#[test]
fn regression_against_the_baseline_exits_with_1() {
    let directory = TestDirectory::new(&format!("{FROM_STDIN}{TO_NULL}"));
    run_bench(&directory, "--save base.json").assert_success();
    let saved: Value = serde_json::from_str(&directory.read_file("base.json")).unwrap();
    let write_baseline = |changes: &[(&str, Value)]| {
        let mut changed = saved.clone();
        changes.iter().for_each(|(name, value)| changed[*name] = value.clone());
        directory.write_file("base.json", changed.to_string())
    };
    let write_baseline_rate =
        |rate: f64| write_baseline(&[("records_per_second", json!(rate)), ("records_per_cpu_second", json!(rate))]);
    run_bench(write_baseline_rate(1.0), "--baseline base.json")
        .assert_success()
        .assert_stdout_contains("No regression");
    run_bench(write_baseline_rate(1e15), "--baseline base.json --tolerance 100%").assert_success();
    let baseline_before = directory.read_file("base.json");
    let report = run_bench(&directory, "--baseline base.json --save base.json --json")
        .assert_exit_code(1)
        .assert_stderr_contains("was not overwritten")
        .parse_json();
    assert_eq!((&report["baseline"]["regressed"], directory.read_file("base.json")), (&json!(true), baseline_before));

    let assert_rejected = |directory: &TestDirectory, message: &str| {
        run_bench(directory, "--baseline base.json").assert_exit_code(2).assert_stderr_contains(message)
    };
    assert_rejected(write_baseline(&[("version", json!(2))]), "unsupported report version 2");
    assert_rejected(write_baseline(&[("end_to_end", json!(true))]), "a different --end-to-end");
    assert_rejected(write_baseline(&[("records_per_second", json!("many"))]), "not a report");
    assert_rejected(directory.write_file("base.json", "{"), "base.json as a baseline: the file is not valid JSON");
}

#[test]
fn html_report_is_self_contained_and_escapes_names() {
    let directory =
        TestDirectory::new(&format!("{FROM_STDIN}[[step]]\nfilter = '<i>&.wasm'\nconfig.min = 1000\n{TO_NULL}"));
    run_bench(directory.install_file("<i>&.wasm", get_prebuilt_path("large")), "--html page.html").assert_success();
    let page = directory.read_file("page.html");
    assert!(page.contains("step 1 (&lt;i&gt;&amp;.wasm)") && page.contains("prefers-color-scheme: dark"), "{page}");
    assert_eq!(page.matches("<svg").count(), 3);
    for forbidden in ["<i>", "<script", "src=", "href=", "url(", "NaN"] {
        assert!(!page.contains(forbidden), "unexpected {forbidden} in {page}");
    }
}

#[test]
fn rejects_invalid_arguments_before_running() {
    let directory = TestDirectory::new(&format!("{FROM_STDIN}{TO_NULL}"));
    directory.write_file("empty", "").write_file("plain", "{}\n");
    for (arguments, message) in [
        ("--input missing", "cannot read missing"),
        ("--input empty", "the input has no records"),
        ("--input plain", "--lines"),
        ("--size 0", "from 1 to 16MiB"),
        ("--save p.toml", "is an input of this run"),
        ("--html nowhere/page.html", "an existing directory"),
        ("--rate 5", "--end-to-end"),
        ("--end-to-end", "needs --brokers"),
    ] {
        run_bench(&directory, arguments).assert_exit_code(2).assert_stderr_contains(message);
    }
    directory.write_file("p.toml", format!("{FROM_STDIN}decoder = 'zipkin_json'\n{TO_NULL}"));
    run_bench(&directory, "")
        .assert_exit_code(2)
        .assert_stderr_contains("cannot be generated")
        .assert_stderr_contains("wasmweir capture");
    directory.write_file("p.toml", format!("{FROM_UNREACHABLE_KAFKA}decoder = 'json-schema-confluent'\n{TO_NULL}"));
    run_bench(&directory, "").assert_success().assert_stdout_contains("instead of schema-encoded bytes");
    run_bench(&directory, "--end-to-end").assert_exit_code(2).assert_stderr_contains("needs schema-encoded records");
}
