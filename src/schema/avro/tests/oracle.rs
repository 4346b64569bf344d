//! Differential tests against apache-avro, corrupted datums, and sample datums from other implementations.

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use num_bigint::BigInt;
use proptest::prelude::{any, proptest};
use serde_json::{Value, json};

use super::{
    build_decimal_type, build_logical_type, build_record_type, decode_datum, encode_json, parse_hex, parse_schema,
    read_datum,
};
use crate::json::{FieldMask, Segment, validate_json};
use crate::schema::TOO_LARGE;
use crate::seeded;

const FIELDS: [&str; 4] = ["a", "b", "c", "a_name_too_long_for_a_short_label"];

fn choose_one<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// Every type except a union is generated as a JSON object.
fn generate_type(rng: &mut Rng, depth: usize) -> Value {
    let name = format!("shop.T{}", rng.u64(..));
    match rng.u8(..if depth == 0 { 10 } else { 16 }) {
        0..3 => json!({"type": choose_one(rng, &["null", "boolean", "int", "long", "float", "double", "bytes"])}),
        3 => json!({"type": "string"}),
        4 => json!({"type": "enum", "name": name, "symbols": FIELDS}),
        5 => json!({"type": "fixed", "name": name, "size": rng.u8(1..5)}),
        6 => json!({"type": "fixed", "name": name, "size": 16, "logicalType": "uuid"}),
        7 if rng.bool() => build_decimal_type(60, rng.usize(..8)),
        7 => json!({"type": "fixed", "name": name, "size": 9, "logicalType": "decimal", "precision": 20, "scale": 3}),
        8 => choose_one(
            rng,
            &[
                build_logical_type("int", "date"),
                build_logical_type("int", "time-millis"),
                build_logical_type("long", "time-micros"),
            ],
        ),
        9 => {
            let (local, unit) = (choose_one(rng, &["", "local-"]), choose_one(rng, &["millis", "micros", "nanos"]));
            build_logical_type("long", &format!("{local}timestamp-{unit}"))
        }
        10 => json!({"type": "array", "items": generate_field(rng, depth - 1)}),
        11 => json!({"type": "map", "values": generate_field(rng, depth - 1)}),
        _ => generate_record(rng, &name, depth - 1),
    }
}

fn generate_record(rng: &mut Rng, name: &str, depth: usize) -> Value {
    let names = &FIELDS[rng.usize(..3)..];
    build_record_type(name, &names.iter().map(|&name| (name, generate_field(rng, depth))).collect::<Vec<_>>())
}

fn generate_field(rng: &mut Rng, depth: usize) -> Value {
    if rng.u8(..3) > 0 {
        return generate_type(rng, depth);
    }
    let mut branches = if rng.u8(..4) > 0 { vec![json!({"type": "null"})] } else { Vec::new() };
    for _ in 0..choose_one(rng, &[1_u8, 1, 3]) {
        let new = generate_type(rng, depth);
        let has_same = |existing: &Value, key: &str| existing.get(key).is_some() && existing[key] == new[key];
        if !branches.iter().any(|existing| has_same(existing, "type") || has_same(existing, "logicalType")) {
            branches.push(new);
        }
    }
    rng.shuffle(&mut branches);
    Value::Array(branches)
}

fn generate_text(rng: &mut Rng) -> String {
    let special_characters = ['"', '\\', '\n', '\0', '\x7F', 'é', '😀'];
    (0..rng.usize(..40))
        .map(|_| if rng.u8(..30) == 0 { choose_one(rng, &special_characters) } else { rng.alphanumeric() })
        .collect()
}

fn generate_bytes(rng: &mut Rng, length: usize) -> Vec<u8> {
    (0..length).map(|_| rng.u8(..)).collect()
}

/// Returns a value of type `kind` for apache-avro to write, and its expected JSON.
fn generate_value(rng: &mut Rng, kind: &Value) -> (Avro, Value) {
    if let Value::Array(branches) = kind {
        let index = rng.usize(..branches.len());
        let (avro, value) = generate_value(rng, &branches[index]);
        let is_null = |branch: &Value| branch["type"] == "null";
        let is_unwrapped = is_null(&branches[index]) || (branches.len() == 2 && branches.iter().any(is_null));
        let name = branches[index].get("name").unwrap_or(&branches[index]["type"]).as_str().unwrap();
        return (Avro::Union(index as u32, Box::new(avro)), if is_unwrapped { value } else { json!({name: value}) });
    }
    let number = rng.i64(..) >> rng.u32(..64);
    match (kind["type"].as_str().unwrap(), kind["logicalType"].as_str()) {
        (_, Some("decimal")) => {
            let (precision, scale) = (kind["precision"].as_u64().unwrap(), kind["scale"].as_u64().unwrap() as usize);
            let digits: String = (0..rng.u64(1..=precision)).map(|_| rng.digit(10)).collect();
            let size: BigInt = digits.parse().unwrap();
            let mut text = format!("{size:0>width$}", width = scale + 1);
            if scale > 0 {
                text.insert(text.len() - scale, '.');
            }
            let (sign, number) = if size.bits() > 0 && rng.bool() { ("-", -size) } else { ("", size) };
            let decimal = apache_avro::Decimal::new(number.to_signed_bytes_be()).unwrap();
            (Avro::Decimal(decimal), json!(format!("{sign}{text}")))
        }
        (_, Some("uuid")) => {
            let uuid = uuid::Uuid::from_u128(rng.u128(..));
            (Avro::Fixed(16, uuid.as_bytes().to_vec()), json!(uuid.to_string()))
        }
        // An int and a long have the same encoding.
        (_, Some(name)) => {
            let number = match name {
                "date" => number % 700_000,
                "time-millis" => number.rem_euclid(86_400_000),
                "time-micros" => number.rem_euclid(86_400_000_000),
                _ if name.ends_with("millis") => number % 60_000_000_000_000,
                _ => number % 60_000_000_000_000_000,
            };
            (Avro::Long(number), format_time(name, number))
        }
        ("null", _) => (Avro::Null, Value::Null),
        ("boolean", _) => (Avro::Boolean(number < 0), json!(number < 0)),
        ("int", _) => (Avro::Int(number as i32), json!(number as i32)),
        ("long", _) => (Avro::Long(number), json!(number)),
        ("float", _) => {
            let float = (number % 1_000_000) as f32 / 7.0;
            (Avro::Float(float), parse_json(&serde_json::to_string(&float).unwrap()))
        }
        ("double", _) => (Avro::Double(number as f64 / 7.0), json!(number as f64 / 7.0)),
        ("string", _) => {
            let text = generate_text(rng);
            (Avro::String(text.clone()), json!(text))
        }
        ("bytes", _) => {
            let bytes = generate_bytes(rng, number.rem_euclid(80) as usize);
            (Avro::Bytes(bytes.clone()), json!(BASE64_STANDARD.encode(bytes)))
        }
        ("fixed", _) => {
            let bytes = generate_bytes(rng, kind["size"].as_u64().unwrap() as usize);
            (Avro::Fixed(bytes.len(), bytes.clone()), json!(BASE64_STANDARD.encode(bytes)))
        }
        ("enum", _) => {
            let index = rng.usize(..FIELDS.len());
            (Avro::Enum(index as u32, FIELDS[index].into()), json!(FIELDS[index]))
        }
        ("array", _) => {
            let (avro, values) = (0..rng.usize(..4)).map(|_| generate_value(rng, &kind["items"])).unzip();
            (Avro::Array(avro), Value::Array(values))
        }
        ("map", _) => {
            let entries: Vec<_> = (0..rng.usize(..4)).map(|_| (generate_text(rng), &kind["values"])).collect();
            let (avro, values) = generate_members(rng, entries);
            (Avro::Map(avro.into_iter().collect()), values)
        }
        _ => {
            let (avro, values) = generate_members(rng, iter_fields(kind).collect());
            (Avro::Record(avro), values)
        }
    }
}

fn generate_members(rng: &mut Rng, kinds: Vec<(String, &Value)>) -> (Vec<(String, Avro)>, Value) {
    let (mut members, mut object) = (Vec::new(), serde_json::Map::new());
    for (name, kind) in kinds {
        let (avro, value) = generate_value(rng, kind);
        members.push((name.clone(), avro));
        object.insert(name, value);
    }
    (members, Value::Object(object))
}

fn iter_fields(kind: &Value) -> impl Iterator<Item = (String, &Value)> {
    kind["fields"].as_array().unwrap().iter().map(|field| (field["name"].as_str().unwrap().to_owned(), &field["type"]))
}

/// Formats with jiff's printer, independently of the code under test.
fn format_time(name: &str, number: i64) -> Value {
    let (digits, nanos): (usize, i128) = match name.rsplit('-').next().unwrap() {
        "date" => (0, 86_400_000_000_000),
        "millis" => (3, 1_000_000),
        "micros" => (6, 1000),
        _ => (9, 1),
    };
    let text = format!("{:.digits$}", jiff::Timestamp::from_nanosecond(i128::from(number) * nanos).unwrap());
    Value::from(match name.split('-').next().unwrap() {
        "date" => &text[..10],
        "time" => &text[11..text.len() - 1],
        "local" => &text[..text.len() - 1],
        _ => &text[..],
    })
}

fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn reverse_members(value: &Value) -> Value {
    match value {
        Value::Object(members) => {
            members.iter().rev().map(|(name, value)| (name.clone(), reverse_members(value))).collect()
        }
        Value::Array(items) => items.iter().map(reverse_members).collect(),
        _ => value.clone(),
    }
}

fn corrupt_datum(rng: &mut Rng, datum: &[u8]) -> Vec<u8> {
    let (mut datum, index, length) = (datum.to_vec(), rng.usize(..=datum.len()), rng.usize(..24));
    match rng.u8(..6) {
        0 => datum = generate_bytes(rng, length),
        1 => datum.truncate(index),
        2 => datum = [datum[..index].to_vec(), vec![0xFF; length / 2], datum[index..].to_vec()].concat(),
        3 if index < datum.len() => datum[index] = rng.u8(..),
        4 if index < datum.len() => datum[index] ^= 1_u8 << rng.u8(..8),
        _ => {}
    }
    datum
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn agrees_with_apache_avro(seed in any::<u64>()) {
        let rng = &mut Rng::with_seed(seed);
        let kind = if rng.bool() { generate_field(rng, 3) } else { generate_record(rng, "Top", 3) };
        let schema = parse_schema(&kind);
        let reference_schema = apache_avro::Schema::parse_str(&kind.to_string()).unwrap();
        let (avro, value) = generate_value(rng, &kind);
        let writer = GenericDatumWriter::builder(&reference_schema).validate(false).build().unwrap();
        let datum = writer.write_value_to_vec(avro).unwrap();

        let text = decode_datum(&schema, &datum).unwrap();
        assert_eq!(parse_json(&text), parse_json(&value.to_string()), "{kind}");
        assert_eq!(encode_json(&schema, &text).unwrap(), datum, "{kind}");

        let reader = GenericDatumReader::builder(&reference_schema).build().unwrap();
        let reordered = encode_json(&schema, &serde_json::to_string_pretty(&reverse_members(&value)).unwrap()).unwrap();
        let read_with_reference = |mut bytes: &[u8]| (reader.read_value(&mut bytes).unwrap(), bytes.len());
        assert_eq!(read_with_reference(&reordered), read_with_reference(&datum), "{kind}");
    }

    #[test]
    fn corrupted_datums_decode_consistently_for_any_field_mask(seed in any::<u64>()) {
        let rng = &mut Rng::with_seed(seed);
        let kind = generate_record(rng, "Top", 3);
        let schema = parse_schema(&kind);
        let datum = encode_json(&schema, &generate_value(rng, &kind).1.to_string()).unwrap();
        let paths: Vec<Vec<&str>> =
            (0..rng.usize(..4)).map(|_| (0..rng.usize(1..4)).map(|_| choose_one(rng, &FIELDS)).collect()).collect();
        let mut field_mask = FieldMask::EMPTY;
        for path in &paths {
            field_mask.add(&path.iter().map(|&name| Segment::Member(name.to_owned())).collect::<Vec<_>>());
        }
        let (full, partial) = (schema.create_reader(&FieldMask::All), schema.create_reader(&field_mask));
        for _ in 0..20 {
            let (datum, limit) = (corrupt_datum(rng, &datum), rng.usize(..300));
            let full_json = read_datum(&full, &datum, usize::MAX);
            let partial_json = read_datum(&partial, &datum, usize::MAX);
            assert_eq!(full_json.as_ref().err(), partial_json.as_ref().err(), "{kind}");
            let (Ok(full_json), Ok(partial_json)) = (full_json, partial_json) else { continue };
            validate_json(full_json.as_bytes()).unwrap();
            let limited = if full_json.len() <= limit { Ok(full_json.clone()) } else { Err(TOO_LARGE.to_owned()) };
            assert_eq!(read_datum(&full, &datum, limit), limited, "{kind}");
            let (full_json, partial_json) = (parse_json(&full_json), parse_json(&partial_json));
            for path in &paths {
                let pointer = format!("/{}", path.join("/"));
                assert_eq!(full_json.pointer(&pointer), partial_json.pointer(&pointer), "{kind}");
            }
        }
    }

    #[test]
    fn json_of_another_type_is_rejected_or_encodes_to_valid_datum(seed in any::<u64>()) {
        let rng = &mut Rng::with_seed(seed);
        let schema = parse_schema(&generate_field(rng, 2));
        for _ in 0..10 {
            let other = generate_field(rng, 2);
            match encode_json(&schema, &generate_value(rng, &other).1.to_string()) {
                Ok(datum) => assert!(decode_datum(&schema, &datum).is_ok(), "{other}"),
                Err(error) => assert!(error.contains(" must be ") || error.contains(" is "), "{error}"),
            }
        }
    }
}

/// Converts a value from the samples' notation to the expected JSON. All of their unions are of null and one type.
fn convert_sample(kind: &Value, value: &Value) -> Value {
    if let Value::Array(branches) = kind {
        return convert_sample(&branches[usize::from(branches[0] == "null")], value);
    }
    match (kind.get("type").unwrap_or(kind).as_str().unwrap(), value) {
        ("bytes" | "fixed", Value::Object(notation)) => match notation.get("$hex") {
            Some(digits) => json!(BASE64_STANDARD.encode(parse_hex(digits.as_str().unwrap()))),
            None => notation["$decimal"].clone(),
        },
        ("float", Value::Number(wide)) => parse_json(&format!("{:?}", wide.as_f64().unwrap() as f32)),
        (_, Value::Number(number)) => {
            kind["logicalType"].as_str().map_or(value.clone(), |name| format_time(name, number.as_i64().unwrap()))
        }
        ("array", Value::Array(items)) => items.iter().map(|item| convert_sample(&kind["items"], item)).collect(),
        ("map", Value::Object(entries)) => {
            entries.iter().map(|(key, item)| (key.clone(), convert_sample(&kind["values"], item))).collect()
        }
        ("record", Value::Object(_)) => {
            iter_fields(kind).map(|(name, kind)| (name.clone(), convert_sample(kind, &value[&name]))).collect()
        }
        _ => value.clone(),
    }
}

#[test]
#[ignore = "needs the sample corpus"]
fn sample_datums_round_trip() {
    let samples = std::env::var("SAMPLES").expect("SAMPLES must name the sample directory");
    let mut count = 0;
    for entry in std::fs::read_dir(format!("{samples}/avro-datums")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_none_or(|extension| extension != "json") {
            continue;
        }
        let file = parse_json(&std::fs::read_to_string(&path).unwrap());
        let schema = parse_schema(&file["schema"]);
        for sample in file["datums"].as_array().unwrap() {
            let datum = parse_hex(sample["hex"].as_str().unwrap());
            let text = decode_datum(&schema, &datum).unwrap();
            assert_eq!(text, convert_sample(&file["schema"], &sample["value"]).to_string(), "{path:?}");
            assert_eq!(encode_json(&schema, &text).unwrap(), datum, "{path:?}");
            count += 1;
        }
    }
    assert!(count > 200, "only {count} datums");
}
