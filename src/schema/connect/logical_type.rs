//! Converts the logical types of Kafka Connect and Debezium from their JSON encoding to readable JSON.

use std::io::Write;
use std::iter::repeat_n;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::json::{self, Cursor, parse_whole_number};
use crate::schema::avro::decimal::{self, Decimal};
use crate::schema::avro::time::Time;

/// The numbers that Debezium's Postgres connector sends for `infinity` and `-infinity`.
const INFINITE_DATES: [i64; 2] = [-2_147_472_692, -2_147_472_691];
const INFINITE_TIMESTAMPS: [i64; 2] = [9_223_372_036_825_200_000, -9_223_372_036_832_400_000];
/// The `length` parameter of a `BIT VARYING` column without a maximum length.
const UNBOUNDED_BIT_LENGTH: i64 = i32::MAX as i64;

/// The error continues from the path of the value.
type ConversionResult = Result<(), &'static str>;

#[derive(Clone, Copy)]
pub enum LogicalType {
    /// A date or timestamp, and the numbers that represent its infinities.
    Calendar(Time, Option<[i64; 2]>),
    /// Has the number of fractional second digits, as does `Duration`.
    TimeOfDay(u32),
    Duration(u32),
    /// Has the scale, unless the schema lacks it.
    Decimal(Option<i64>),
    VariableScaleDecimal,
    Json,
    /// Has the minimum number of bits.
    Bits(usize),
}

impl LogicalType {
    /// Returns `None` for a type that needs no conversion. `parameters` is the schema's object of string parameters.
    pub fn from_name(name: &str, parameters: &Value) -> Option<LogicalType> {
        let get_parameter = |name: &str| match &parameters[name] {
            Value::String(text) => text.parse::<i64>().ok(),
            other => other.as_i64(),
        };
        let build_calendar =
            |avro_name: &str, infinities| Some(LogicalType::Calendar(Time::from_logical_type(avro_name)?, infinities));
        match name {
            "org.apache.kafka.connect.data.Date" | "io.debezium.time.Date" => {
                build_calendar("date", Some(INFINITE_DATES))
            }
            "org.apache.kafka.connect.data.Timestamp" => build_calendar("timestamp-millis", Some(INFINITE_TIMESTAMPS)),
            "io.debezium.time.Timestamp" => build_calendar("local-timestamp-millis", Some(INFINITE_TIMESTAMPS)),
            "io.debezium.time.MicroTimestamp" => build_calendar("local-timestamp-micros", Some(INFINITE_TIMESTAMPS)),
            "io.debezium.time.NanoTimestamp" => build_calendar("local-timestamp-nanos", None),
            "org.apache.kafka.connect.data.Time" | "io.debezium.time.Time" => Some(LogicalType::TimeOfDay(3)),
            "io.debezium.time.MicroTime" => Some(LogicalType::TimeOfDay(6)),
            "io.debezium.time.NanoTime" => Some(LogicalType::TimeOfDay(9)),
            "io.debezium.time.MicroDuration" => Some(LogicalType::Duration(6)),
            "io.debezium.time.NanoDuration" => Some(LogicalType::Duration(9)),
            "org.apache.kafka.connect.data.Decimal" => Some(LogicalType::Decimal(get_parameter("scale"))),
            "io.debezium.data.VariableScaleDecimal" => Some(LogicalType::VariableScaleDecimal),
            "io.debezium.data.Json" => Some(LogicalType::Json),
            "io.debezium.data.Bits" => {
                let length = get_parameter("length").filter(|&length| length != UNBOUNDED_BIT_LENGTH);
                Some(LogicalType::Bits(length.and_then(|length| length.try_into().ok()).unwrap_or(0)))
            }
            _ => None,
        }
    }

    pub fn is_decimal(self) -> bool {
        matches!(self, LogicalType::Decimal(_) | LogicalType::VariableScaleDecimal)
    }

    /// Appends the converted form of `json`, which is not `null`. `limit` bounds the padding of a bit string.
    pub fn write_json(self, json: &[u8], out: &mut Vec<u8>, limit: usize) -> ConversionResult {
        let parse_integer = || parse_whole_number(json).ok_or("must be a 64-bit integer, as its schema specifies");
        let read_string = || Cursor::new(json).read_string().ok_or("must be a string, as its schema specifies");
        match (self, json[0]) {
            // The Avro decoder has already converted a time that also has an Avro logical type. The JSON converter
            // writes a decimal as a number if `decimal.format` is `NUMERIC`.
            (LogicalType::Calendar(..) | LogicalType::TimeOfDay(_), b'"')
            | (LogicalType::Decimal(_), b'-' | b'0'..=b'9') => out.extend_from_slice(json),
            (LogicalType::Calendar(time, infinities), _) => match (parse_integer()?, infinities) {
                (number, Some([positive, _])) if number == positive => out.extend_from_slice(b"\"infinity\""),
                (number, Some([_, negative])) if number == negative => out.extend_from_slice(b"\"-infinity\""),
                (number, _) => time.write_json(out, number),
            },
            (LogicalType::TimeOfDay(digits), _) => write_time_of_day(parse_integer()?, digits, out),
            (LogicalType::Duration(digits), _) => write_duration(parse_integer()?, digits, out),
            (LogicalType::Decimal(scale), _) => {
                write_decimal(&read_string()?, scale.ok_or("is a decimal whose schema has no `scale`")?, out)?
            }
            (LogicalType::VariableScaleDecimal, _) => write_variable_scale_decimal(json, out)?,
            (LogicalType::Json, _) => {
                let document = read_string()?;
                json::validate_json(&document).map_err(|_| "must contain valid JSON, as its schema specifies")?;
                out.extend_from_slice(document.trim_ascii());
            }
            (LogicalType::Bits(length), _) => write_bits(&read_string()?, length.min(limit), out)?,
        }
        Ok(())
    }
}

/// Returns the sign, and the hours, minutes, seconds and fraction of a number with `digits` fractional second digits.
fn split_duration(number: i64, digits: u32) -> (&'static str, [u64; 4]) {
    let (magnitude, units_per_second) = (number.unsigned_abs(), 10_u64.pow(digits));
    let seconds = magnitude / units_per_second;
    (if number < 0 { "-" } else { "" }, [seconds / 3600, seconds / 60 % 60, seconds % 60, magnitude % units_per_second])
}

/// The hours are not limited to one day: Postgres has the time `24:00:00`, and MySQL has `-838:59:59`.
fn write_time_of_day(number: i64, digits: u32, out: &mut Vec<u8>) {
    let ((sign, [hours, minutes, seconds, fraction]), width) = (split_duration(number, digits), digits as usize);
    _ = write!(out, "\"{sign}{hours:02}:{minutes:02}:{seconds:02}.{fraction:0width$}\"");
}

/// Writes ISO 8601. Each component has the sign, because Postgres rejects a sign before the `P`.
fn write_duration(number: i64, digits: u32, out: &mut Vec<u8>) {
    let ((sign, [hours, minutes, seconds, fraction]), width) = (split_duration(number, digits), digits as usize);
    out.extend_from_slice(b"\"PT");
    for (count, unit) in [(hours, 'H'), (minutes, 'M')] {
        if count > 0 {
            _ = write!(out, "{sign}{count}{unit}");
        }
    }
    _ = write!(out, "{sign}{seconds}.{fraction:0width$}S\"");
}

/// `base64` encodes the unscaled value as big-endian two's complement. A negative `scale` appends zeros.
fn write_decimal(base64: &[u8], scale: i64, out: &mut Vec<u8>) -> ConversionResult {
    let mut buffer = [0; decimal::MAX_BYTES];
    let length = BASE64_STANDARD.decode_slice(base64, &mut buffer).ok().filter(|&length| length > 0);
    let bytes = &buffer[..length.ok_or("must be a decimal of 1 to 4,096 bytes in base64")?];
    let shift = usize::try_from(scale.unsigned_abs()).unwrap_or(usize::MAX);
    let (fraction_digits, zero_count) = if scale < 0 { (0, shift) } else { (shift, 0) };
    let decimal = Decimal::new(decimal::MAX_DIGITS, fraction_digits, None).filter(|_| shift <= decimal::MAX_DIGITS);
    decimal.ok_or("is a decimal whose scale is not between -10,000 and 10,000")?.write_json(out, bytes);
    if zero_count > 0 && bytes.iter().any(|&byte| byte != 0) {
        out.pop();
        out.extend(repeat_n(b'0', zero_count));
        out.push(b'"');
    }
    Ok(())
}

fn write_variable_scale_decimal(json: &[u8], out: &mut Vec<u8>) -> ConversionResult {
    let (mut scale, mut base64) = (None, None);
    for (name, value) in Cursor::new(json).iter_members() {
        match &*name {
            b"scale" => scale = parse_whole_number(value),
            b"value" => base64 = Cursor::new(value).read_string(),
            _ => {}
        }
    }
    let (base64, scale) = base64.zip(scale).ok_or("must be an object with an integer `scale` and a string `value`")?;
    write_decimal(&base64, scale, out)
}

/// `base64` encodes the bits in little-endian order. Writes the most significant bit first, and at least `length` bits.
fn write_bits(base64: &[u8], length: usize, out: &mut Vec<u8>) -> ConversionResult {
    // The decoded bytes are stored temporarily at the end of `out`, which avoids an allocation.
    let start = out.len();
    BASE64_STANDARD.decode_vec(base64, out).map_err(|_| "must be a bit string in base64")?;
    let end = out.len();
    let last_nonzero = out[start..].iter().rposition(|&byte| byte != 0);
    let bit_count = last_nonzero.map_or(0, |index| index * 8 + out[start + index].ilog2() as usize + 1);
    out.push(b'"');
    out.extend(repeat_n(b'0', length.saturating_sub(bit_count)));
    for index in (0..bit_count).rev() {
        out.push(b'0' + ((out[start + index / 8] >> (index % 8)) & 1));
    }
    out.push(b'"');
    out.drain(start..end);
    Ok(())
}
