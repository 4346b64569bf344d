//! One column per logical type, with random values in Debezium's encodings. Postgres computes the expected texts.

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{encode_bytes, encode_optional, encode_signed_long, encode_string};
use crate::schemas::create_record_schema;
use crate::support::postgres::Postgres;

const SAMPLES_PER_COLUMN: usize = 100;
const PLACEHOLDER: &str = "__debezium_unavailable_value";
const MILLIS_PER_DAY: i64 = 86_400_000;

/// A column value as an Avro union with null, and as the JSON converter's text.
pub struct EncodedValue {
    pub avro: Vec<u8>,
    pub json: String,
}

pub struct Column {
    pub name: String,
    pub sql_type: &'static str,
    pub avro_schema: Value,
    pub connect_schema: Value,
    /// Each value with its text in Postgres. The first is NULL.
    pub samples: Vec<(EncodedValue, String)>,
    /// The value of an unchanged column that is stored out of line, if the type can be.
    pub placeholder: Option<EncodedValue>,
}

/// Returns a random value and a SQL expression that equals it.
type Generator = fn(&mut Rng) -> (EncodedValue, String);

fn create_value(avro: Vec<u8>, json: Value) -> EncodedValue {
    EncodedValue { avro: encode_optional(Some(avro)), json: json.to_string() }
}

fn create_string_value(text: &str) -> EncodedValue {
    create_value(encode_string(text), json!(text))
}

fn create_bytes_value(bytes: &[u8]) -> EncodedValue {
    create_value(encode_bytes(bytes), json!(BASE64_STANDARD.encode(bytes)))
}

/// `#` in `expression` is replaced with `number`.
fn create_integer_sample(number: i64, expression: &str) -> (EncodedValue, String) {
    (create_value(encode_signed_long(number), json!(number)), expression.replace('#', &number.to_string()))
}

fn create_string_sample(text: String) -> (EncodedValue, String) {
    (create_string_value(&text), format!("'{text}'"))
}

fn generate_date(rng: &mut Rng) -> (EncodedValue, String) {
    create_integer_sample(rng.i64(-700_000..2_900_000), "date '1970-01-01' + (#)")
}

fn generate_millisecond_time(rng: &mut Rng) -> (EncodedValue, String) {
    create_integer_sample(rng.i64(0..MILLIS_PER_DAY), "time '00:00' + interval '# milliseconds'")
}

fn generate_millisecond_timestamp(rng: &mut Rng) -> (EncodedValue, String) {
    let millis = rng.i64(-50_000 * MILLIS_PER_DAY..50_000 * MILLIS_PER_DAY);
    create_integer_sample(millis, "timestamp 'epoch' + interval '# milliseconds'")
}

/// Postgres stores microseconds, so the value is a whole number of them.
fn create_nanosecond_sample(micros: i64, expression: &str) -> (EncodedValue, String) {
    (create_integer_sample(micros * 1000, "").0, create_integer_sample(micros, expression).1)
}

fn generate_micros(rng: &mut Rng) -> i64 {
    rng.i64(-(1 << 52)..1 << 52) >> rng.u32(0..52)
}

fn generate_variable_scale_decimal(rng: &mut Rng) -> (EncodedValue, String) {
    let (unscaled, scale) = (rng.i128(..) >> rng.u32(0..128), rng.i64(-3..20));
    let (bytes, expression) = (unscaled.to_be_bytes(), format!("'{unscaled}e{}'", -scale));
    let avro = [encode_signed_long(scale), encode_bytes(&bytes)].concat();
    (create_value(avro, json!({ "scale": scale, "value": BASE64_STANDARD.encode(bytes) })), expression)
}

/// The SQL type, Connect type, logical type and generator of each column.
const COLUMN_TYPES: [(&str, &str, &str, Generator); 23] = [
    ("date", "int32", "org.apache.kafka.connect.data.Date", generate_date),
    ("time", "int32", "org.apache.kafka.connect.data.Time", generate_millisecond_time),
    ("timestamp", "int64", "org.apache.kafka.connect.data.Timestamp", generate_millisecond_timestamp),
    ("numeric(30,4)", "bytes", "org.apache.kafka.connect.data.Decimal", |rng| {
        let unscaled = rng.i64(..) >> rng.u32(0..64);
        (create_bytes_value(&unscaled.to_be_bytes()), format!("'{unscaled}e-4'"))
    }),
    ("date", "int32", "io.debezium.time.Date", generate_date),
    ("time", "int32", "io.debezium.time.Time", generate_millisecond_time),
    ("time", "int64", "io.debezium.time.MicroTime", |rng| match rng.u8(0..10) {
        0 => create_integer_sample(MILLIS_PER_DAY * 1000, "'24:00:00'"),
        _ => create_integer_sample(rng.i64(0..MILLIS_PER_DAY * 1000), "time '00:00' + interval '# microseconds'"),
    }),
    ("time", "int64", "io.debezium.time.NanoTime", |rng| {
        create_nanosecond_sample(rng.i64(0..MILLIS_PER_DAY * 1000), "time '00:00' + interval '# microseconds'")
    }),
    ("timestamp", "int64", "io.debezium.time.Timestamp", generate_millisecond_timestamp),
    ("timestamp", "int64", "io.debezium.time.MicroTimestamp", |rng| match rng.u8(0..10) {
        0 => create_integer_sample(9_223_372_036_825_200_000, "'infinity'"),
        1 => create_integer_sample(-9_223_372_036_832_400_000, "'-infinity'"),
        _ => create_integer_sample(generate_micros(rng), "timestamp 'epoch' + interval '# microseconds'"),
    }),
    ("timestamp", "int64", "io.debezium.time.NanoTimestamp", |rng| {
        create_nanosecond_sample(generate_micros(rng), "timestamp 'epoch' + interval '# microseconds'")
    }),
    ("interval", "int64", "io.debezium.time.MicroDuration", |rng| {
        create_integer_sample(generate_micros(rng), "'# microseconds'")
    }),
    ("interval", "int64", "io.debezium.time.NanoDuration", |rng| {
        create_nanosecond_sample(generate_micros(rng), "'# microseconds'")
    }),
    ("interval", "string", "io.debezium.time.Interval", |rng| {
        create_string_sample(format!("P1Y2M{}DT4H5M6.78S", rng.u8(..)))
    }),
    ("timestamptz", "string", "io.debezium.time.ZonedTimestamp", |rng| {
        create_string_sample(format!("2024-02-29T12:00:00.{:06}Z", rng.u32(0..1_000_000)))
    }),
    ("timetz", "string", "io.debezium.time.ZonedTime", |rng| {
        create_string_sample(format!("12:{:02}:00Z", rng.u8(0..60)))
    }),
    ("integer", "int32", "io.debezium.time.Year", |rng| create_integer_sample(rng.i64(1901..2156), "#")),
    ("numeric", "struct", "io.debezium.data.VariableScaleDecimal", generate_variable_scale_decimal),
    ("jsonb", "string", "io.debezium.data.Json", |rng| {
        create_string_sample(json!({ "n": [rng.i32(..), null], "s": "é\"\n" }).to_string())
    }),
    ("bit(11)", "bytes", "io.debezium.data.Bits", |rng| {
        let bits = rng.u16(0..1 << 11);
        (create_bytes_value(&bits.to_le_bytes()), bits.to_string())
    }),
    ("uuid", "string", "io.debezium.data.Uuid", |rng| {
        create_string_sample(format!("{:08x}-0000-4000-8000-000000000000", rng.u32(..)))
    }),
    ("text", "string", "", |rng| create_string_sample("é\\".repeat(rng.usize(0..5)))),
    ("bytea", "bytes", "", |rng| {
        let number = rng.u32(..);
        (create_bytes_value(&number.to_be_bytes()), format!("'\\x{number:08x}'"))
    }),
];

/// Returns the schemas that Connect's Avro converter and JSON converter write for an optional column.
fn create_schemas(name: &str, connect_type: &str, logical_type: &str) -> (Value, Value) {
    let mut connect = json!({ "field": name, "type": connect_type, "optional": true });
    let mut avro = match connect_type {
        "int32" => json!({ "type": "int" }),
        "int64" => json!({ "type": "long" }),
        "struct" => {
            connect["fields"] = json!([{ "field": "scale", "type": "int32" }, { "field": "value", "type": "bytes" }]);
            create_record_schema(logical_type, json!({ "scale": "int", "value": "bytes" }))
        }
        other => json!({ "type": other }),
    };
    let avro_attributes = match logical_type {
        "" => return (json!(["null", avro]), connect),
        "org.apache.kafka.connect.data.Date" => json!({ "logicalType": "date" }),
        "org.apache.kafka.connect.data.Time" => json!({ "logicalType": "time-millis" }),
        "org.apache.kafka.connect.data.Timestamp" => json!({ "logicalType": "timestamp-millis" }),
        "org.apache.kafka.connect.data.Decimal" => {
            json!({ "logicalType": "decimal", "precision": 30, "scale": 4, "connect.parameters": { "scale": "4" } })
        }
        "io.debezium.data.Bits" => json!({ "connect.parameters": { "length": "11" } }),
        _ => json!({}),
    };
    avro.as_object_mut().unwrap().extend(avro_attributes.as_object().unwrap().clone());
    (avro["connect.name"], connect["name"]) = (json!(logical_type), json!(logical_type));
    if let Some(parameters) = avro.get("connect.parameters") {
        connect["parameters"] = parameters.clone();
    }
    (json!(["null", avro]), connect)
}

pub fn generate_columns(database: &Postgres, rng: &mut Rng) -> Vec<Column> {
    let columns =
        COLUMN_TYPES.into_iter().enumerate().map(|(index, (sql_type, connect_type, logical_type, generate))| {
            let null = (EncodedValue { avro: encode_optional(None), json: "null".to_owned() }, "NULL".to_owned());
            let (values, expressions): (Vec<_>, Vec<_>) =
                [null].into_iter().chain((1..SAMPLES_PER_COLUMN).map(|_| generate(rng))).unzip();
            let texts: Vec<_> =
                expressions.iter().map(|expression| format_as_text(&format!("({expression})::{sql_type}"))).collect();
            let texts = database.execute_sql(&format!("SELECT {}", texts.join(", ")));
            let samples: Vec<_> = values.into_iter().zip(texts.split('|').map(str::to_owned)).collect();
            assert_eq!(samples.len(), SAMPLES_PER_COLUMN);
            let placeholder = match sql_type {
                "text" | "jsonb" => Some(create_string_value(PLACEHOLDER)),
                "bytea" => Some(create_bytes_value(PLACEHOLDER.as_bytes())),
                _ => None,
            };
            let name = format!("c{index}");
            let (avro_schema, connect_schema) = create_schemas(&name, connect_type, logical_type);
            Column { name, sql_type, avro_schema, connect_schema, samples, placeholder }
        });
    columns.collect()
}

/// Returns SQL for the quoted text of `expression`, which distinguishes NULL from an empty string.
pub fn format_as_text(expression: &str) -> String {
    format!("quote_nullable(({expression})::text)")
}
