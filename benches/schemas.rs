//! Single-threaded Avro and Protobuf conversion time, compared with the apache-avro and prost-reflect crates.
//! An order is about 370 bytes as JSON.

mod support;

use std::hint::black_box;

use apache_avro::reader::datum::GenericDatumReader;
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput, criterion_group, criterion_main};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use wasmweir::json::{FieldMask, parse_path};
use wasmweir::schema::{avro, protobuf};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ORDER_COUNT: i64 = 1024;
const MAX_OUTPUT_BYTES: usize = 1 << 20;

const AVRO_SCHEMA: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "order_id", "type": "long"},
    {"name": "ts", "type": "long"},
    {"name": "amount", "type": "double"},
    {"name": "currency", "type": "string"},
    {"name": "status", "type": "string"},
    {"name": "customer", "type": {"type": "record", "name": "Customer", "fields": [
        {"name": "id", "type": "string"}, {"name": "email", "type": "string"}, {"name": "country", "type": "string"}]}},
    {"name": "items", "type": {"type": "array", "items": {"type": "record", "name": "Item", "fields": [
        {"name": "sku", "type": "string"}, {"name": "qty", "type": "int"}, {"name": "price", "type": "double"}]}}},
    {"name": "trace_id", "type": "string"},
    {"name": "note", "type": "string"}]}"#;

const PROTOBUF_SCHEMA: &str = r#"syntax = "proto3";
    message Order {
        message Customer { string id = 1; string email = 2; string country = 3; }
        message Item { string sku = 1; int32 qty = 2; double price = 3; }
        int64 order_id = 1; int64 ts = 2; double amount = 3; string currency = 4; string status = 5;
        Customer customer = 6; repeated Item items = 7; string trace_id = 8; string note = 9;
    }"#;

fn generate_orders() -> impl Iterator<Item = serde_json::Value> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..ORDER_COUNT).map(move |order_id| support::generate_order(&mut rng, order_id))
}

fn build_field_masks() -> [(&'static str, FieldMask); 2] {
    let mut five_paths = FieldMask::EMPTY;
    for path in ["order_id", "amount", "currency", "customer.id", "customer.country"] {
        five_paths.add(&parse_path(path).unwrap());
    }
    [("direct", FieldMask::All), ("direct, five paths", five_paths)]
}

fn bench_conversion(
    group: &mut BenchmarkGroup<'_, WallTime>,
    name: &str,
    inputs: &[Vec<u8>],
    convert: impl Fn(&[u8], &mut Vec<u8>),
) {
    let mut output = Vec::new();
    group.throughput(Throughput::Elements(inputs.len() as u64));
    group.bench_function(name, |bencher| {
        bencher.iter(|| {
            for input in inputs {
                output.clear();
                convert(input, &mut output);
                black_box(&output);
            }
        });
    });
}

fn bench_avro(criterion: &mut Criterion) {
    let schema = avro::Schema::parse(AVRO_SCHEMA, &[]).unwrap();
    let json_orders: Vec<_> = generate_orders().map(|order| order.to_string().into_bytes()).collect();
    let mut datums = vec![Vec::new(); json_orders.len()];
    json_orders.iter().zip(&mut datums).for_each(|(json, datum)| schema.encode_json(json, datum).unwrap());

    let mut group = criterion.benchmark_group("avro");
    let reference_schema = apache_avro::Schema::parse_str(AVRO_SCHEMA).unwrap();
    let reference_reader = GenericDatumReader::builder(&reference_schema).build().unwrap();
    bench_conversion(&mut group, "through apache-avro", &datums, |mut datum, output| {
        let value = serde_json::Value::try_from(reference_reader.read_value(&mut datum).unwrap()).unwrap();
        serde_json::to_writer(output, &value).unwrap();
    });
    for (name, field_mask) in build_field_masks() {
        let reader = schema.create_reader(&field_mask);
        bench_conversion(&mut group, name, &datums, |datum, output| {
            reader.to_json(datum, output, MAX_OUTPUT_BYTES).unwrap()
        });
    }
    bench_conversion(&mut group, "encode", &json_orders, |json, output| schema.encode_json(json, output).unwrap());
}

fn bench_protobuf(criterion: &mut Criterion) {
    let mut pool = DescriptorPool::new();
    pool.add_file_descriptor_proto(protox::file::File::from_source("order.proto", PROTOBUF_SCHEMA).unwrap().into())
        .unwrap();
    let descriptor = pool.get_message_by_name("Order").unwrap();
    let messages: Vec<_> = generate_orders()
        .map(|order| DynamicMessage::deserialize(descriptor.clone(), order).unwrap().encode_to_vec())
        .collect();

    let mut group = criterion.benchmark_group("protobuf");
    let options = SerializeOptions::new().use_proto_field_name(true);
    bench_conversion(&mut group, "through prost-reflect", &messages, |message, output| {
        let decoded = DynamicMessage::decode(descriptor.clone(), message).unwrap();
        decoded.serialize_with_options(&mut serde_json::Serializer::new(output), &options).unwrap();
    });
    let schema = protobuf::Schema::parse(PROTOBUF_SCHEMA, &[]).unwrap();
    for (name, field_mask) in build_field_masks() {
        let reader = schema.create_reader(&protobuf::Selector::Only, &field_mask).unwrap();
        bench_conversion(&mut group, name, &messages, |message, output| {
            reader.to_json(message, output, MAX_OUTPUT_BYTES).unwrap()
        });
    }
}

criterion_group!(benches, bench_avro, bench_protobuf);
criterion_main!(benches);
