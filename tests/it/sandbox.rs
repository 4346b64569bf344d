//! A module failure affects only the record that caused it.

use std::io::Write;

use serde_json::Value;
use wasmweir::guest::Kind;

use crate::support::*;

fn create_misbehaving_pipeline(settings: &str) -> TestDirectory {
    let step = format!("[[step]]\nmap = {:?}\n{settings}\n", get_prebuilt_path("misbehaving"));
    TestDirectory::new(&format!("envelope = 'value-only'\n{FROM_STDIN}{step}{TO_STDOUT}{TO_DEAD_LETTERS}"))
}

/// Runs `poison_record` between valid records, asserts that it is the only dead letter, and returns the reason.
#[track_caller]
fn get_poison_reason(directory: &TestDirectory, poison_record: &str) -> String {
    let build_valid_records =
        |range: std::ops::Range<u32>| range.map(|n| format!("{{\"n\":{n}}}\n")).collect::<String>();
    let output = directory
        .run_with_stdin(
            "run p.toml",
            format!("{}{poison_record}\n{}", build_valid_records(0..40), build_valid_records(40..80)),
        )
        .assert_success();
    assert_eq!(output.stdout, build_valid_records(0..80));
    let dead_letters = parse_json_lines(&directory.read_file("dead-letters"));
    assert_eq!(dead_letters.iter().map(|dead_letter| &dead_letter["value"]).collect::<Vec<_>>(), [poison_record]);
    assert_eq!(dead_letters[0]["failure"]["module"].as_str().unwrap().len(), 12);
    dead_letters[0]["failure"]["reason"].as_str().unwrap().to_owned()
}

#[test]
fn misbehaving_module_fails_only_the_offending_record() {
    for (action, expected) in [
        ("trap", "last words"),
        ("recurse", "trap"),
        ("hoard", "`memory` of 16.0 MiB"),
        ("hoard-handles", "resource table"),
        ("exit", "Exited"),
        ("bad-index", "index 4294967295"),
        ("bad-failure", "index 4294967295"),
        ("half-fail", "half of it failed"),
        ("bad-json", "not one JSON value"),
        ("two-values", "not one JSON value"),
        ("smuggle", "cannot set `value.a`"),
        ("bad-path", "must start with `value`"),
        ("set-in-scalar", "not an object"),
    ] {
        let actual =
            get_poison_reason(&create_misbehaving_pipeline("memory = '16MiB'"), &format!(r#"{{"do":"{action}"}}"#));
        assert!(actual.contains(expected), "{action}: {actual}");
    }
}

#[test]
fn infinite_loop_and_sleep_time_out() {
    for poison_record in [r#"{"do":"loop"}"#, r#"{"do":"sleep","n":3600000}"#] {
        assert!(
            get_poison_reason(&create_misbehaving_pipeline("timeout = '500ms'"), poison_record)
                .contains("`timeout` of 500ms")
        );
    }
    assert_eq!(
        create_misbehaving_pipeline("")
            .run_with_stdin("run p.toml --json", r#"{"do":"sleep","n":5}"#)
            .assert_success()
            .get_record_counts(),
        [1, 1, 0, 0]
    );
}

#[test]
fn consecutive_timeouts_halt_despite_a_dead_letter_sink() {
    let directory = create_misbehaving_pipeline("timeout = '50ms'\n[runtime]\nworkers = 1");
    directory
        .run_with_stdin("run p.toml", "{\"do\":\"loop\"}\n".repeat(100))
        .assert_exit_code(1)
        .assert_stderr_contains("offset 3")
        .assert_stderr_contains("the module is considered broken");
    assert_eq!(directory.read_file("dead-letters").lines().count(), 2);
}

#[test]
fn module_has_no_file_network_or_environment_access() {
    let capabilities = create_misbehaving_pipeline("")
        .run_with_stdin("run p.toml", r#"{"do":"look-around"}"#)
        .assert_success()
        .parse_json();
    assert_eq!(
        capabilities,
        serde_json::json!({ "directories": 0, "variables": 0, "arguments": 0, "sockets": [false, false] })
    );
}

#[test]
fn module_logs_are_rate_limited_and_cannot_forge_lines() {
    let output = create_misbehaving_pipeline("timeout = '1m'")
        .run_with_stdin("run p.toml", r#"{"do":"flood","n":20000}"#)
        .assert_success()
        .assert_stderr_contains("step 1 (misbehaving.wasm): flood");
    assert!(output.stderr.lines().count() < 4000 && !output.stderr.contains("\nINFO forged"));
}

#[test]
fn events_are_emitted_in_record_order() {
    let input = "{\"n\":1}\n{\"do\":\"out-of-order\"}\n{\"n\":2}\n";
    assert_eq!(create_misbehaving_pipeline("").run_with_stdin("run p.toml", input).assert_success().stdout, input);
}

#[test]
fn leaking_module_is_recycled_without_failing_a_record() {
    // Each partition change starts a new batch, and therefore a new module call.
    let lines = (0..2000).map(|n| crate::records::build_record_line(serde_json::json!({ "partition": n % 2 })));
    let directory = create_misbehaving_pipeline("memory = '4MiB'\nconfig.mode = 'leak-each-call'");
    directory.write_file(
        "p.toml",
        directory.read_file("p.toml").replacen("path = '-'", "path = '-'\nformat = 'records'", 1),
    );
    assert_eq!(
        directory.run_with_stdin("run p.toml --json", lines.collect::<String>()).assert_success().get_record_counts(),
        [2000, 2000, 0, 0]
    );
}

#[test]
fn million_records_run_within_16_mib() {
    let directory = create_misbehaving_pipeline("memory = '16MiB'");
    directory.write_file("p.toml", directory.read_file("p.toml").replace(TO_STDOUT, "[sink.out]\ntype = 'null'\n"));
    let input = "{\"n\":1234567890123456}\n".repeat(1_000_000);
    assert_eq!(
        directory.run_with_stdin("run p.toml --json", input).assert_success().get_record_counts(),
        [1_000_000, 1_000_000, 0, 0]
    );
}

#[test]
fn only_the_record_whose_fan_out_exceeds_the_buffer_is_poison() {
    let poison_record = format!(r#"{{"do":"fan-out","n":100000,"padding":"{}"}}"#, "x".repeat(100_000));
    let directory = create_misbehaving_pipeline("[runtime]\nbuffer = '8MiB'");
    let output = directory
        .run_with_stdin("run p.toml", format!("1\n{poison_record}\n2\n"))
        .assert_success()
        .assert_stderr_contains("half of `runtime.buffer`");
    assert_eq!((output.stdout.as_str(), directory.read_file("dead-letters").lines().count()), ("1\n2\n", 1));
}

/// Builds a filter from WAT, with `allocate` as the body of `cabi_realloc` and `select` as the body of `select`.
fn build_wat_filter(allocate: &str, select: &str) -> Vec<u8> {
    let core = wat::parse_str(format!(
        r#"(module (memory (export "memory") 1)
            (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) {allocate})
            (func (export "wasmweir:guest/setup@1.0.0#init") (param i32 i32) (result i32) i32.const 0)
            (func (export "wasmweir:guest/filter@1.0.0#select") (param i32 i32) (result i32) {select}))"#
    ));
    wasmweir::tools::build::componentize(core.unwrap(), Kind::Filter).unwrap()
}

#[test]
fn out_of_bounds_pointers_are_rejected() {
    // Only the two-byte config allocation gets a valid address.
    let end_of_memory = "(select (i32.const 64) (i32.const 65536) (i32.eq (local.get 3) (i32.const 2)))";
    let out_of_bounds_list = "(i64.store (i32.const 16) (i64.const 0x7fffffff0000fff0)) i32.const 16";
    for module in [
        build_wat_filter(end_of_memory, "i32.const 16"),
        build_wat_filter("i32.const 64", out_of_bounds_list),
        build_wat_filter("i32.const 64", "i32.const 65532"),
    ] {
        let directory = TestDirectory::new(&format!("{FROM_STDIN}[[step]]\nfilter = 'm.wasm'\n{TO_STDOUT}"));
        directory
            .write_file("m.wasm", module)
            .run_with_stdin("run p.toml", "1")
            .assert_exit_code(1)
            .assert_stderr_contains("offset 1: the module violated the guest ABI");
    }
}

#[test]
fn incompatible_module_file_is_rejected_with_the_reason() {
    let mapper = std::fs::read(get_prebuilt_path("redact")).unwrap();
    let with_unknown_import = r#"(component (import "acme:mail/send" (instance (export "send" (func))))
        (instance $none) (export "wasmweir:guest/setup@1.0.0" (instance $none)) (export "wasmweir:guest/filter@1.0.0" (instance $none)))"#;
    for (module, reason) in [
        (wat::parse_str("(module)").unwrap(), "a core module"),
        (wat::parse_str("(component)").unwrap(), "does not implement the world `filter-module`"),
        (wat::parse_str(with_unknown_import).unwrap(), "acme:mail/send"),
        (mapper.clone(), "the module is a mapper, but a filter is required"),
        (mapper[..mapper.len() / 2].to_vec(), "corrupt or truncated"),
        (b"<html>".to_vec(), "not a WebAssembly file"),
        (Vec::new(), "empty"),
        (std::fs::read(get_prebuilt_path("large")).unwrap(), "rejected its `config`: missing field `min`"),
    ] {
        let directory = TestDirectory::new(&format!("{FROM_STDIN}[[step]]\nfilter = 'm.wasm'\n{TO_STDOUT}"));
        directory
            .write_file("m.wasm", module)
            .run_command("check p.toml")
            .assert_exit_code(2)
            .assert_stderr_contains("p.toml:5")
            .assert_stderr_contains(reason);
    }
}

/// Checks a pipeline with the table `customers`, and a filter whose `init` returns the result of reading that table.
fn check_table_read_in_init(step_settings: &str) -> ProcessOutput {
    let core = wat::parse_str(
        r#"(module
            (import "wasmweir:guest/tables@1.0.0" "get" (func $get (param i32 i32 i32 i32 i32)))
            (memory (export "memory") 1)
            (data (i32.const 32) "customers")
            (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) i32.const 64)
            (func (export "wasmweir:guest/setup@1.0.0#init") (param i32 i32) (result i32)
                (call $get (i32.const 32) (i32.const 9) (i32.const 32) (i32.const 1) (i32.const 0))
                i32.const 0)
            (func (export "wasmweir:slots/filter@1.0.0#select") (param i32 i32) (result i32) unreachable))"#,
    );
    let table = "[table.customers]\ntype = 'file'\npath = 'customers.jsonl'\nkey = 'value.id'\n";
    TestDirectory::new(&format!("{FROM_STDIN}[[step]]\nfilter = 'm.wasm'\n{step_settings}\n{table}{TO_STDOUT}"))
        .write_file("customers.jsonl", "{\"id\":\"c\"}\n")
        .write_file("m.wasm", wasmweir::tools::build::componentize(core.unwrap(), Kind::Filter).unwrap())
        .run_command("check p.toml")
}

#[test]
fn table_read_during_init_is_rejected() {
    check_table_read_in_init("tables = ['customers']")
        .assert_exit_code(2)
        .assert_stderr_contains("p.toml:5")
        .assert_stderr_contains("a table cannot be read during initialization");
}

#[test]
fn undefined_table_name_is_rejected() {
    check_table_read_in_init("tables = ['customer']")
        .assert_exit_code(2)
        .assert_stderr_contains("p.toml:5")
        .assert_stderr_contains(r#"there is no [table.customer]; did you mean "customers"?"#);
}

#[test]
fn gzipped_module_loads_and_its_compiled_code_is_cached() {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&build_wat_filter("i32.const 64", "i32.const 16")).unwrap();
    let directory = TestDirectory::new(&format!("{FROM_STDIN}[[step]]\nfilter = 'm.wasm.gz'\n{TO_STDOUT}"));
    let mut command =
        directory.write_file("m.wasm.gz", encoder.finish().unwrap()).create_command("check p.toml --json");
    command.env("WASMWEIR_CACHE", "cache");
    assert_eq!(Process::start(command).wait().assert_success().parse_json()["modules"][0]["reads"], Value::Null);
    assert!(std::fs::read_dir(directory.get_path("cache/wasmweir-compile-cache")).unwrap().next().is_some());
}

#[test]
fn fan_out_is_passed_to_the_next_module_in_chunks() {
    let second_step =
        format!("[[step]]\nmap = {:?}\nconfig.secret = ''\nmemory = '8MiB'", get_prebuilt_path("conformance-mapper"));
    let directory = create_misbehaving_pipeline(&second_step);
    directory.write_file(
        "p.toml",
        directory.read_file("p.toml").replacen("path = '-'", "path = '-'\nformat = 'records'", 1),
    );
    let value = format!(r#"{{"do":"fan-out","n":300,"padding":"{}"}}"#, "x".repeat(100_000));
    let record = crate::records::build_record_line(serde_json::json!({ "value": value, "headers": [["op", "drop"]] }));
    assert_eq!(
        directory.run_with_stdin("run p.toml --json", record).assert_success().get_record_counts(),
        [1, 0, 1, 0]
    );
}

#[test]
fn timeout_is_reported_immediately_and_a_swap_cancels_the_call() {
    let step = "[[step]]\nmap = 'm.wasm'\ntimeout = '2s'\nconfig.secret = 's'";
    let directory = TestDirectory::new(&format!("{FROM_STDIN}{step}\n{TO_STDOUT}{TO_DEAD_LETTERS}{ADMIN}"));
    let mut process = directory.install_file("m.wasm", get_prebuilt_path("misbehaving")).spawn_process("run p.toml");
    let build_record = |n| format!("{{\"do\":\"{}\",\"email\":\"a\"}}\n", if n % 10 == 0 { "loop" } else { "" });
    process.write_stdin((0..1000).map(build_record).collect::<String>());
    process.wait_for_log("its records are retried one per call");
    assert_eq!(process.count_partitions("stalled"), 1);
    directory.install_file("m.wasm", get_prebuilt_path("pseudonymize"));
    // Without the swap, the module timeouts would exceed the timeout of this wait.
    process.wait_for_counter("records_in", 1000);
}

#[test]
fn sigterm_cancels_a_call_that_does_not_return() {
    let step = format!("[[step]]\nmap = {:?}\ntimeout = '1h'", get_prebuilt_path("misbehaving"));
    let directory = TestDirectory::new(&format!("[source]\ntype = 'file'\npath = 'in'\n{step}\n{TO_STDOUT}{ADMIN}"));
    let process = directory.write_file("in", "{\"do\":\"loop\"}\n").spawn_process("run p.toml --json");
    wait_until("the record to be buffered", || process.get_status()["buffered_bytes"].as_u64() > Some(0));
    assert_eq!(process.stop().assert_success().get_record_counts(), [0; 4]);
}

#[test]
fn compile_cache_cleanup_keeps_unrelated_files() {
    let directory = create_misbehaving_pipeline("");
    std::fs::create_dir(directory.get_path("modules")).unwrap();
    let mut command = directory.write_file("modules/mine.wasm", "mine").create_command("run p.toml");
    command.env("WASMWEIR_CACHE", ".");
    let _process = Process::start(command);
    let has_cleaned_up = || {
        let entries = std::fs::read_dir(directory.get_path("wasmweir-compile-cache")).into_iter().flatten();
        entries.flatten().any(|entry| entry.file_name().to_string_lossy().starts_with(".cleanup"))
    };
    wait_until("Wasmtime's cleanup", has_cleaned_up);
    assert_eq!(std::fs::read_dir(directory.get_path("modules")).unwrap().count(), 1);
    assert_eq!(directory.read_file("modules/mine.wasm"), "mine");
}
