//! Measures the CPU time of each decoder, guest language and sink under each workload, and prints the slowest first.
//!
//! ```text
//! cargo bench --bench matrix -- [WORD]... [LANGUAGE=orders.wasm]...
//! ```
//!
//! Each `WORD` selects the variants whose name contains it. `KAFKA` and `POSTGRES` enable those sinks: set them to the
//! address that `dev/kafka start` or `dev/postgres start` prints.
//!
//! A measurement covers one worker and all threads of one sink. `benches/race` also covers the source and the runtime.

mod formats;
mod measurement;
mod services;
#[path = "../support/mod.rs"]
mod support;
mod variant;
mod workload;

use std::collections::HashSet;
use std::env;

use anyhow::Context;
use measurement::{Harness, Measurement};
use services::{MockServer, PostgresTable};
use variant::PipelineVariant;
use workload::{RECORD_SIZES, Workload};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Dummy credentials for Glue requests to the loopback server. No other credential source is queried.
const ENVIRONMENT_VARIABLES: [(&str, &str); 4] = [
    ("AWS_ACCESS_KEY_ID", "AKIDTEST"),
    ("AWS_SECRET_ACCESS_KEY", "aws-test-secret"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("NO_PROXY", "127.0.0.1"),
];

struct ResultRow<'a> {
    variant: &'a str,
    workload: Workload,
    measurement: Measurement,
}

#[allow(unsafe_code, reason = "AWS's credential chain reads the process's environment")]
fn set_environment() {
    for (name, value) in ENVIRONMENT_VARIABLES {
        // SAFETY: no other thread has started.
        unsafe { env::set_var(name, value) };
    }
}

fn main() -> anyhow::Result<()> {
    set_environment();
    let arguments: Vec<_> = env::args().skip(1).collect();
    let is_smoke_test = !arguments.iter().any(|argument| argument == "--bench");
    let (modules, name_filters): (Vec<&String>, Vec<&String>) =
        arguments.iter().filter(|argument| !argument.starts_with('-')).partition(|argument| argument.contains('='));

    let server = MockServer::start();
    let (kafka, postgres) = (read_sink_address("KAFKA"), read_sink_address("POSTGRES").map(PostgresTable::create));
    let sinks = PipelineVariant::build_sink_variants(&server.url, kafka.as_deref(), postgres.as_ref());
    let mut variants =
        [PipelineVariant::build_decoder_variants(), PipelineVariant::build_guest_variants(&modules), sinks].concat();
    variants.retain(|variant| {
        name_filters.is_empty() || name_filters.iter().any(|name_filter| variant.name.contains(name_filter.as_str()))
    });
    variants.insert(0, PipelineVariant::build_baseline());

    let (mut harness, mut rows) = (Harness { server: &server, is_smoke_test, previous_plan: None }, Vec::new());
    for variant in &variants {
        eprintln!("{}", variant.name);
        for workload in Workload::iter_all().step_by(if is_smoke_test { 5 } else { 1 }) {
            let describe_case = || format!("{}, {} bytes: {workload}", variant.name, workload.record_size);
            rows.push(ResultRow {
                variant: &variant.name,
                workload,
                measurement: harness.measure_variant(variant, workload).with_context(describe_case)?,
            });
        }
    }

    rows.sort_by(|a, b| b.measurement.ns_per_record.total_cmp(&a.measurement.ns_per_record));
    let select_rows = |size: usize| rows.iter().filter(move |row| row.workload.record_size == size);
    for size in RECORD_SIZES {
        print_table(&format!("All measurements, for {size} bytes of JSON"), select_rows(size), &rows);
    }
    for size in RECORD_SIZES {
        let mut seen_variants = HashSet::new();
        let slowest_rows = select_rows(size).filter(|row| seen_variants.insert(row.variant));
        print_table(&format!("Slowest workload of each variant, for {size} bytes of JSON"), slowest_rows, &rows);
    }
    println!(
        "`plain` is the baseline: the json decoder, a `where` step and the null sink. \
         Workloads with 3 steps prepend 2 steps that pass every record."
    );
    Ok(())
}

fn read_sink_address(variable: &str) -> Option<String> {
    env::var(variable).inspect_err(|_| eprintln!("skipping a sink: {variable} is not set")).ok()
}

fn print_table<'a, 'b: 'a>(title: &str, rows: impl Iterator<Item = &'a ResultRow<'b>>, all_rows: &[ResultRow]) {
    println!("### {title}\n");
    let workload_columns = "nesting | passes | steps | partitions";
    println!("| {:29} | {workload_columns} |   bytes |   CPU ns/record |   ns/byte | times plain |", "variant");
    println!("|---|---|--:|--:|--:|--:|--:|--:|--:|");
    for ResultRow { variant, workload, measurement } in rows {
        let baseline = all_rows
            .iter()
            .find(|row| row.variant == "plain" && row.workload == *workload)
            .expect("the baseline is measured under every workload");
        let (bytes, nanos) = (measurement.bytes_per_record, measurement.ns_per_record);
        let (ns_per_byte, ratio) = (nanos / bytes, nanos / baseline.measurement.ns_per_record);
        println!("| {variant:29} | {workload} | {bytes:7.0} | {nanos:15.0} | {ns_per_byte:9.2} | {ratio:11.1} |");
    }
    println!();
}
