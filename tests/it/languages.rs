//! Conformance of modules in every language: they pass guests/conformance and match the output of the Rust modules.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::records::build_record_line;
use crate::support::*;

const KINDS: [&str; 4] = ["filter", "mapper", "decoder", "processor"];
const BATCH_SIZE: usize = 30;

/// Runs the conformance cases for `kind` and returns the sink deliveries.
fn run_conformance_cases(kind: &str, module: &Path) -> Vec<Value> {
    let directory = TestDirectory::new("");
    let name = format!("{kind}.{}", if module.extension().unwrap() == "gz" { "wasm.gz" } else { "wasm" });
    let cases = std::fs::read_to_string(get_repository_path(&format!("guests/conformance/{kind}.toml"))).unwrap();
    directory.install_file(&name, module).write_file("p.toml", cases.replace(&format!("{kind}.wasm"), &name));
    let output = directory.run_command("test p.toml").assert_success();
    assert!(kind != "mapper" || output.stderr.contains("hello from a module"), "{}", output.stderr);
    let results = directory.run_command("test p.toml --json").stdout;
    // Only the deliveries are parsed: other numbers in the report are out of range for serde_json.
    let deliveries = results
        .split("\"deliveries\":")
        .skip(1)
        .map(|rest| serde_json::Deserializer::from_str(rest).into_iter().next().unwrap().unwrap());
    let mut all_deliveries: Vec<Value> = deliveries.collect();

    // The cases run one record at a time. In a batch, a failure must not affect the other records.
    let (valid_record, invalid_record) = match kind {
        "filter" => (json!({ "value": r#"{"amount":2000}"# }), json!({ "value": "{}" })),
        "mapper" => (
            json!({ "headers": [["op", "explode"]], "value": r#"{"items":[1.5,2]}"# }),
            json!({ "headers": [["op", "fail"]] }),
        ),
        "processor" => ["add", "fail"]
            .map(|op| json!({ "key": "a", "timestamp": 1000, "headers": [["op", op]], "value": r#"{"n":1}"# }))
            .into(),
        _ => (json!({ "value": "a\nb" }), json!({ "headers": [["fail", null]] })),
    };
    let batch: String = (0..BATCH_SIZE)
        .map(|n| build_record_line(if n % 7 == 3 { invalid_record.clone() } else { valid_record.clone() }))
        .collect();
    let arguments = format!("inspect p.toml --input - -n {BATCH_SIZE} --json");
    let outcomes = parse_json_lines(&directory.run_with_stdin(&arguments, batch).assert_success().stdout);
    assert!(outcomes.iter().map(|outcome| outcome["outcome"] == "poison").eq((0..BATCH_SIZE).map(|n| n % 7 == 3)));
    all_deliveries.extend(outcomes.iter().map(|outcome| outcome["events"].clone()));
    all_deliveries
}

#[track_caller]
fn assert_conforms(kind: &str, module: &Path) {
    assert_eq!(
        run_conformance_cases(kind, module),
        run_conformance_cases(kind, &get_prebuilt_path(&format!("conformance-{kind}"))),
        "{}",
        module.display()
    );
}

/// Runs the cases for `sha256` and table reads, and then reads many rows of increasing size in batches.
fn assert_imports_conform(mapper: &Path) {
    let cases = std::fs::read_to_string(get_repository_path("guests/conformance/imports.toml")).unwrap();
    let directory = TestDirectory::new(&cases);
    directory
        .install_file("mapper.wasm", mapper)
        .install_file("customers.jsonl", get_repository_path("guests/conformance/customers.jsonl"))
        .run_command("test p.toml")
        .assert_success()
        .assert_stdout_contains("0 failed");

    let build_row = |id: usize| {
        let padding = "x".repeat(if id.is_multiple_of(100) { id * 200 } else { 0 });
        format!("{{\"id\":{id},\"padding\":\"{padding}\"}}\n")
    };
    let build_record = |id: usize| {
        let value = format!(r#"{{"table":"customers","key":{id}}}"#);
        build_record_line(json!({ "headers": [["op", "table"]], "value": value }))
    };
    let (rows, records): (String, String) = (0..2000).map(|id| (build_row(id), build_record(id))).unzip();
    let (settings, _) = cases.split_once("[sink.out]").unwrap();
    let settings = settings.replace(r#"path = "-""#, "path = '-'\nformat = 'records'");
    directory.write_file("customers.jsonl", &rows).write_file("p.toml", format!("{settings}{TO_STDOUT}"));
    let output = directory.run_with_stdin("run p.toml", records).assert_success();
    assert!(output.stdout == rows, "{} changed the rows", mapper.display());
}

#[test]
fn module_computes_hashes_and_reads_tables() {
    assert_imports_conform(&get_prebuilt_path("conformance-mapper"));
}

#[test]
fn edits_reach_the_sink_byte_for_byte() {
    let all_deliveries = run_conformance_cases("mapper", &get_prebuilt_path("conformance-mapper"));
    let find_by_key = |key: Value| {
        all_deliveries.iter().find(|deliveries| deliveries[0]["key"] == key).map(|deliveries| deliveries[0].clone())
    };
    let edited = find_by_key(json!("k2")).unwrap();
    assert_eq!(edited["headers"], json!([["other", "kept"], ["a", "1"], ["b", { "base64": "AP8=" }], ["c", null]]));
    assert_eq!(edited["timestamp"], 1_700_000_000_000i64);
    assert!(find_by_key(json!({ "base64": "AATS" })).is_some() && find_by_key(json!("k")).is_none());
}

#[test]
fn failed_record_does_not_change_the_state_within_a_batch() {
    let all_deliveries = run_conformance_cases("processor", &get_prebuilt_path("conformance-processor"));
    let batch_events = &all_deliveries[all_deliveries.len() - BATCH_SIZE..];
    let totals: Vec<u64> =
        batch_events.iter().filter_map(|events| events[0]["envelope"]["value"]["total"].as_u64()).collect();
    assert_eq!(totals, Vec::from_iter(1..=26));
}

#[test]
fn modules_compiled_for_version_1_still_run() {
    for name in ["rust-filter", "rust-mapper", "rust-decoder", "c-mapper"] {
        assert_conforms(
            name.split_once('-').unwrap().1,
            &get_repository_path(&format!("tests/fixtures/v1/{name}.wasm.gz")),
        );
    }
}

/// A project created by `wasmweir new`, outside the checkout.
struct Project(TestDirectory);

impl Project {
    fn new(language: &str, kind: &str) -> Project {
        let directory = TestDirectory::new("");
        directory.run_command(&format!("new my-module --lang {language} --kind {kind}")).assert_success();
        Project(directory)
    }

    fn copy_sources(&self, source: &str) -> &Project {
        assert!(
            Command::new("cp")
                .arg("-R")
                .arg(get_repository_path(source).join("."))
                .arg(self.0.get_path("my-module"))
                .status()
                .unwrap()
                .success()
        );
        self
    }

    fn build_module(&self) -> std::path::PathBuf {
        let mut command = self.0.create_command("build my-module");
        command.env("PATH", std::env::var("GUEST_PATH").expect("GUEST_PATH has the toolchains; dev/test sets it"));
        command
            .env("CARGO_TARGET_DIR", std::env::var("GUEST_TARGET_DIR").unwrap())
            .env_remove("RUSTC")
            .env_remove("CARGO");
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        self.0.get_path(String::from_utf8(output.stdout).unwrap().trim())
    }
}

/// Runs the orders example on `chunk_count` chunks of `chunk_size` records. Returns the peak memory in MiB after each
/// chunk.
fn run_orders(module: &Path, chunk_count: u64, chunk_size: u64) -> Vec<u64> {
    let directory = TestDirectory::new(&format!(
        "{FROM_STDIN}[[step]]\nmap = {module:?}\n[sink.out]\ntype = 'null'\n[runtime]\nworkers = 1\n{ADMIN}"
    ));
    let build_order = |n: u64| {
        format!(
            r#"{{"order_id":{n},"amount":{}.25,"currency":"€","customer":{{"id":"c-{n}","country":"DE"}},"note":"x"}}"#,
            n % 2000
        ) + "\n"
    };
    let first_outcome =
        directory.run_with_stdin("inspect p.toml --json", build_order(1500)).assert_success().parse_json();
    assert_eq!(
        first_outcome["events"][0]["envelope"]["value"],
        json!({ "order_id": 1500, "customer_id": "c-1500", "country": "DE", "amount": 1500.25, "currency": "€" })
    );
    let mut process = Process::start_with_stdout(directory.create_command("run p.toml"), Some(Stdio::null()));
    let peaks = (0..chunk_count).map(|chunk_index| {
        process.write_stdin(
            (chunk_index * chunk_size..(chunk_index + 1) * chunk_size).map(build_order).collect::<String>(),
        );
        process.wait_for_counter("records_in", (chunk_index + 1) * chunk_size);
        process.get_peak_rss_mib()
    });
    let peaks = peaks.collect();
    assert_eq!(
        get_record_counts(&process.get_status()),
        [chunk_count * chunk_size, chunk_count * chunk_size / 2, chunk_count * chunk_size / 2, 0]
    );
    peaks
}

fn assert_builds_and_conforms(language: &str) {
    for kind in KINDS {
        let project = Project::new(language, kind);
        project.build_module();
        project.0.run_command("test my-module").assert_success().assert_stdout_contains("0 failed");
        let output = project.0.run_command("run my-module/pipeline.toml").assert_success();
        match kind {
            "processor" => assert_eq!(output.get_stdout_lines(), [r#"{"account":"a-1","total":1100}"#]),
            _ => assert_eq!(output.get_stdout_lines().len(), 2),
        }
        let module = project.copy_sources(&format!("guests/{language}/conformance/{kind}")).build_module();
        assert_conforms(kind, &module);
        if kind == "mapper" {
            assert_imports_conform(&module);
        }
    }
    run_orders(
        &Project::new(language, "mapper").copy_sources(&format!("guests/{language}/examples/orders")).build_module(),
        1,
        20_000,
    );
}

fn assert_memory_is_stable(language: &str) {
    let peaks = run_orders(
        &Project::new(language, "mapper").copy_sources(&format!("guests/{language}/examples/orders")).build_module(),
        50,
        100_000,
    );
    println!("{language}: {} MiB resident after 1 million records, {} MiB after 5 million", peaks[9], peaks[49]);
    assert!(peaks[49] <= peaks[9] + 16, "{peaks:?}");
}

macro_rules! for_each_language {
    ($($language:ident),*) => {
        mod toolchains {
            $(#[test]
            #[ignore = "needs the language's toolchain"]
            fn $language() {
                super::assert_builds_and_conforms(stringify!($language));
            })*
        }

        mod endurance {
            $(#[test]
            #[ignore = "needs the language's toolchain and takes minutes"]
            fn $language() {
                super::assert_memory_is_stable(stringify!($language));
            })*
        }
    };
}

for_each_language!(rust, python, javascript, typescript, go, c);

mod toolchains_invoked_directly {
    use super::*;

    fn run_shell(directory: &Path, script: &str) {
        let output = Command::new("sh").args(["-ec", script]).current_dir(directory).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    #[test]
    #[ignore = "needs jco"]
    fn spidermonkey_module_conforms() {
        let project = Project::new("javascript", "mapper");
        run_shell(
            &project.copy_sources("guests/javascript/conformance/mapper").0.get_path("my-module"),
            "esbuild module.js --bundle --format=esm '--external:wasmweir:*' --outfile=build/bundle.js
             jco componentize build/bundle.js --wit wit --world-name mapper-module --disable http fetch-event --out m.wasm",
        );
        let module = project.0.get_path("my-module/m.wasm");
        assert_conforms("mapper", &module);
        assert_imports_conform(&module);
    }

    #[test]
    #[ignore = "needs clang"]
    fn module_works_without_an_sdk() {
        let directory = TestDirectory::new(&format!(
            "envelope = 'value-only'\n{FROM_STDIN}[[step]]\nfilter = 'm.wasm'\n{TO_STDOUT}"
        ));
        let build = "clang --target=wasm32-wasi -Xclang -O2 -mexec-model=reactor module.c bindings.c -o";
        run_shell(
            &get_repository_path("guests/c/examples/no-sdk"),
            &format!("{build} {:?}", directory.get_path("m.wasm")),
        );
        directory.run_command("build m.wasm --kind filter").assert_success();
        assert_eq!(
            directory
                .run_with_stdin("run p.toml", "{\"amount\":5}\n{\"a\":1,\"amount\":5e3}\n")
                .assert_success()
                .stdout,
            "{\"a\":1,\"amount\":5e3}\n"
        );
    }
}
