//! Single-threaded time of each stage, for orders of about 370 bytes. `MODULE` is the path of an additional mapper.

mod support;

use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use wasmweir::json::{PathExtractor, Span, parse_path};
use wasmweir::pipeline::Spec;
use wasmweir::process::{Plan, Processor};
use wasmweir::record::{Batch, Epoch, Output, RecordPosition};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn generate_order_batch(record_count: i64) -> Batch {
    let (mut batch, mut rng) = (Batch::new(Epoch::allocate_next(), "orders".into(), 0), fastrand::Rng::with_seed(1));
    for offset in 0..record_count {
        let (order, position) =
            (support::generate_order(&mut rng, offset), RecordPosition { offset, source_offset: offset });
        let key = order["customer"]["id"].as_str().map(str::as_bytes);
        batch.push(position, key, Some(order.to_string().as_bytes()), Some(1_700_000_000_000 + offset));
        batch.messages.push_header(b"op", Some(b"keep"));
    }
    batch
}

fn bench_scanner(criterion: &mut Criterion) {
    let batch = generate_order_batch(1024);
    let iter_values = || (0..batch.len()).filter_map(|index| batch.messages.get(index).value());
    let mut group = criterion.benchmark_group("scan");
    group.throughput(Throughput::Elements(batch.len() as u64));
    group.bench_function("serde_json validates", |bencher| {
        bencher.iter(|| {
            iter_values().filter(|value| serde_json::from_slice::<serde::de::IgnoredAny>(value).is_ok()).count()
        });
    });
    for (name, paths) in
        [("validate", &[][..]), ("pick five", &["order_id", "amount", "currency", "customer.id", "customer.country"])]
    {
        let mut extractor = PathExtractor::default();
        paths.iter().for_each(|path| _ = extractor.add_path(&parse_path(path).unwrap()));
        let mut spans = vec![Span::NONE; extractor.node_count()];
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                for value in iter_values() {
                    spans.fill(Span::NONE);
                    black_box(extractor.extract_spans(value, &mut spans).unwrap());
                }
            });
        });
    }
}

/// Each pipeline runs the stage in its name, in addition to decoding JSON and writing the original bytes.
fn bench_stages(criterion: &mut Criterion) {
    let get_prebuilt_path =
        |name: &str| Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("guests/prebuilt/{name}.wasm"));
    let original_encoder = "encoder = 'original'\n";
    let mut pipelines = vec![
        ("decode json", "", original_encoder.to_owned()),
        ("decode raw", "decoder = 'raw'", format!("{original_encoder}where.value.exists = true")),
        ("decode text", "decoder = 'text'", original_encoder.to_owned()),
        ("where", "", format!("{original_encoder}[[step]]\nwhere.value.amount.gt = 1000")),
        (
            "filter",
            "",
            format!("{original_encoder}[[step]]\nfilter = {:?}\nconfig.min = 1000", get_prebuilt_path("large")),
        ),
        ("map", "", format!("{original_encoder}[[step]]\nmap = {:?}", get_prebuilt_path("orders"))),
        (
            "mapping",
            "",
            format!(
                "{original_encoder}[mapping]\nkey = 'value.customer.id'\nheaders.route = '{{topic}}.{{value.status}}'"
            ),
        ),
        ("encode wrapped", "", String::new()),
        ("encode event", "", "encoder = 'event'".to_owned()),
    ];
    pipelines.extend(
        std::env::var("MODULE")
            .map(|path| ("map with MODULE", "", format!("{original_encoder}[[step]]\nmap = {path:?}"))),
    );

    let (directory, batch) = (tempfile::tempdir().unwrap(), generate_order_batch(1024));
    let mut group = criterion.benchmark_group("stage");
    group.throughput(Throughput::Elements(batch.len() as u64));
    for (name, source, remaining_config) in pipelines {
        let pipeline_path = directory.path().join("pipeline.toml");
        std::fs::write(
            &pipeline_path,
            format!("[source]\ntype = 'file'\npath = '-'\n{source}\n[sink.out]\ntype = 'null'\n{remaining_config}"),
        )
        .unwrap();
        let plan = Plan::new(Spec::load(&pipeline_path).unwrap().plan_config, None).unwrap();
        let (mut processor, mut output) = (Processor::new(Arc::new(plan)).unwrap(), Output::default());
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                processor.process_batch(&batch, &mut output, |output| assert!(output.poisons.is_empty())).unwrap()
            });
        });
    }
}

criterion_group!(benches, bench_scanner, bench_stages);
criterion_main!(benches);
