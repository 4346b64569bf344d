//! Single-threaded decoding time of each telemetry encoding, and an OTLP logs pipeline compared with prost alone.

#[path = "support/telemetry_samples.rs"]
mod telemetry_samples;

use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use opentelemetry_proto::tonic::logs::v1::LogsData;
use prost::Message;
use serde_json::{Value, json};
use wasmweir::pipeline::Spec;
use wasmweir::process::{Plan, Processor};
use wasmweir::record::{Batch, Epoch, Output, RecordPosition};
use wasmweir::telemetry::{Encoding, Requests, Signal, decode_events};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LOGS_PER_REQUEST: u64 = 100;
const RECORD_COUNT: i64 = 16;

fn build_string_attribute(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}

/// Generates an export request with one service's access logs, 20% of them at DEBUG severity.
fn generate_logs_json(seed: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let build_log_record = |index: u64| {
        let (severity_number, severity_text) =
            [(5, "DEBUG"), (9, "INFO"), (9, "INFO"), (9, "INFO"), (17, "ERROR")][rng.usize(..5)];
        let (time, order_id) = (1_700_000_000_000_000_000 + index * 1_234_567, rng.u32(..1_000_000));
        json!({
            "timeUnixNano": time.to_string(),
            "observedTimeUnixNano": (time + 50_000).to_string(),
            "severityNumber": severity_number,
            "severityText": severity_text,
            "body": {
                "stringValue": format!("handled a request for order {order_id} after checking stock and payment"),
            },
            "attributes": [
                build_string_attribute("http.request.method", "GET"),
                build_string_attribute("url.path", &format!("/api/orders/{order_id}")),
                build_string_attribute("user.id", &format!("u-{}", rng.u32(..100_000))),
                { "key": "http.response.status_code", "value": { "intValue": "200" } },
                { "key": "duration_ms", "value": { "doubleValue": f64::from(rng.u32(..50_000)) / 100.0 } },
            ],
            "flags": 1,
            "traceId": format!("{:032x}", rng.u128(..)),
            "spanId": format!("{:016x}", rng.u64(..)),
        })
    };
    let scope = json!({
        "scope": { "name": "shop.http", "version": "1.4.0" },
        "logRecords": (0..LOGS_PER_REQUEST).map(build_log_record).collect::<Vec<_>>(),
    });
    let attributes = [
        build_string_attribute("service.name", "checkout"),
        build_string_attribute("service.version", "2.31.0"),
        build_string_attribute("deployment.environment.name", "production"),
        build_string_attribute("k8s.namespace.name", "shop"),
        build_string_attribute("k8s.pod.name", &format!("checkout-7d9f8b6c5-{seed:05}")),
        build_string_attribute("telemetry.sdk.language", "java"),
    ];
    json!({ "resourceLogs": [{ "resource": { "attributes": attributes }, "scopeLogs": [scope] }] })
        .to_string()
        .into_bytes()
}

fn generate_logs_proto(seed: u64) -> Vec<u8> {
    let (mut requests, mut request) = (Requests::default(), Vec::new());
    let on_event = &mut |event: &[u8]| requests.add_event(event).is_ok();
    decode_events(Encoding::OtlpJson(Signal::Logs), &generate_logs_json(seed), &[], &mut Vec::new(), on_event).unwrap();
    assert!(requests.take_request(Signal::Logs, &mut request));
    LogsData::decode(request.as_slice()).unwrap().encode_to_vec()
}

/// Reports throughput in decoded events.
fn bench_decoders(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decode");
    for (name, encoding, record) in [
        ("otlp_proto", Encoding::OtlpProto(Signal::Logs), generate_logs_proto(1)),
        ("otlp_json", Encoding::OtlpJson(Signal::Logs), generate_logs_json(1)),
        ("jaeger_proto", Encoding::JaegerProto, telemetry_samples::generate_jaeger_proto()),
        ("jaeger_json", Encoding::JaegerJson, telemetry_samples::generate_jaeger_json()),
        ("zipkin_proto", Encoding::ZipkinProto, telemetry_samples::generate_zipkin_proto()),
        ("zipkin_json", Encoding::ZipkinJson, telemetry_samples::generate_zipkin_json()),
        ("zipkin_thrift", Encoding::ZipkinThrift, telemetry_samples::generate_zipkin_thrift()),
        ("azure_resource_logs", Encoding::AzureResourceLogs, telemetry_samples::generate_azure_resource_logs()),
    ] {
        let mut scratch = Vec::new();
        let mut count_events = || {
            let mut event_count = 0u64;
            let on_event = &mut |event: &[u8]| {
                black_box(event);
                event_count += 1;
                true
            };
            decode_events(encoding, &record, &[], &mut scratch, on_event).unwrap();
            event_count
        };
        group.throughput(Throughput::Elements(count_events()));
        group.bench_function(name, |bencher| bencher.iter(&mut count_events));
    }
}

fn bench_otlp_pipeline(criterion: &mut Criterion) {
    let mut batch = Batch::new(Epoch::allocate_next(), "otlp_logs".into(), 0);
    let records: Vec<_> = (0..RECORD_COUNT).map(|offset| generate_logs_proto(offset as u64)).collect();
    for (offset, record) in (0..).zip(&records) {
        batch.push(RecordPosition { offset, source_offset: offset }, None, Some(record.as_slice()), None);
    }
    let mut group = criterion.benchmark_group("otlp logs");
    group.throughput(Throughput::Elements(RECORD_COUNT as u64 * LOGS_PER_REQUEST));

    let mut output = Vec::new();
    group.bench_function("bare prost decode and encode", |bencher| {
        bencher.iter(|| {
            for record in &records {
                output.clear();
                LogsData::decode(record.as_slice()).unwrap().encode(&mut output).unwrap();
                black_box(&output);
            }
        });
    });

    let directory = tempfile::tempdir().unwrap();
    let pipeline_path = directory.path().join("pipeline.toml");
    let pipeline = "[source]\ntype = 'file'\npath = '-'\ndecoder = 'otlp_proto'\nsignal = 'logs'\n\
                    [[step]]\nwhere.value.severity_number.gte = 9\n\
                    [sink.out]\ntype = 'null'\nencoder = 'otlp_proto'\n";
    std::fs::write(&pipeline_path, pipeline).unwrap();
    let plan = Plan::new(Spec::load(&pipeline_path).unwrap().plan_config, None).unwrap();
    let (mut processor, mut output) = (Processor::new(Arc::new(plan)).unwrap(), Output::default());
    group.bench_function("decode, where and encode", |bencher| {
        bencher.iter(|| {
            processor.process_batch(&batch, &mut output, |output| assert!(output.poisons.is_empty())).unwrap()
        });
    });
}

criterion_group!(benches, bench_decoders, bench_otlp_pipeline);
criterion_main!(benches);
