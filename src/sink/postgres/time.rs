//! Converts values for date and time columns. Postgres parses `1700000101` as a date in the year 170000, and discards
//! the UTC offset of a text for a column without a time zone.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::Offset;
use regex::Regex;

use crate::json::{ScaledInteger, is_decimal_number};

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const SECONDS_PER_DAY: i128 = 86_400;

/// A time of day that is followed by an offset or a zone name. `AM`, `PM` and `BC` are too short to match.
static ZONE_SUFFIX: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i-u)\d:\d\d(\.\d+)?( ?[ap]m)? *([+-]\d|[a-z]{3})").expect("the pattern is valid"));

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeType {
    Date,
    Time,
    TimeWithZone,
    Timestamp,
    TimestampWithZone,
    Interval,
}

/// The unit of a number in a date or time column: since the Unix epoch, since midnight, or as an interval's length.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeUnit {
    Days,
    /// One second divided by ten to this power.
    SecondFraction(usize),
}

impl TimeUnit {
    pub const NAMES: [(&str, TimeUnit); 9] = [
        ("days", TimeUnit::Days),
        ("seconds", TimeUnit::SecondFraction(0)),
        ("milliseconds", TimeUnit::SecondFraction(3)),
        ("microseconds", TimeUnit::SecondFraction(6)),
        ("nanoseconds", TimeUnit::SecondFraction(9)),
        ("s", TimeUnit::SecondFraction(0)),
        ("ms", TimeUnit::SecondFraction(3)),
        ("us", TimeUnit::SecondFraction(6)),
        ("ns", TimeUnit::SecondFraction(9)),
    ];

    fn to_nanos(self, number: &[u8]) -> Option<i128> {
        let (scale, factor) = match self {
            TimeUnit::Days => (9, SECONDS_PER_DAY),
            TimeUnit::SecondFraction(power) => (9 - power, 1),
        };
        ScaledInteger::parse(number, scale)?.to_i128()?.checked_mul(factor)
    }
}

/// Appends `text`, the contents of a JSON string or another JSON value. The error continues from "the value".
pub fn write_time(
    out: &mut Vec<u8>,
    text: &[u8],
    is_string: bool,
    time_type: TimeType,
    unit: Option<TimeUnit>,
) -> Result<(), &'static str> {
    let is_basic_date = is_string && time_type == TimeType::Date && unit.is_none() && text.len() == "20260729".len();
    // A 64-bit Protobuf integer is a string, so a quoted number is a number too.
    let converted = if is_decimal_number(text.trim_ascii()) && !is_basic_date {
        let unit = unit.ok_or("is a number without a unit; add the column to `units`, such as \"milliseconds\"")?;
        let formatted = unit.to_nanos(text.trim_ascii()).and_then(|nanos| format_nanos(nanos, time_type));
        Some(formatted.ok_or("is out of range for its unit in `units`")?)
    } else if matches!(time_type, TimeType::Time | TimeType::Timestamp) && !text.ends_with(b"Z") {
        convert_to_utc(&String::from_utf8_lossy(text), time_type)?
    } else {
        None
    };
    out.extend_from_slice(converted.as_ref().map_or(text, String::as_bytes));
    Ok(())
}

fn format_nanos(nanos: i128, time_type: TimeType) -> Option<String> {
    let instant = Timestamp::from_nanosecond(nanos).ok()?;
    match time_type {
        TimeType::Interval => {
            let (sign, size) = (if nanos < 0 { "-" } else { "" }, nanos.abs());
            Some(format!("{sign}{}.{:09} seconds", size / NANOS_PER_SECOND, size % NANOS_PER_SECOND))
        }
        TimeType::Time | TimeType::TimeWithZone => {
            let is_time_of_day = (0..SECONDS_PER_DAY * NANOS_PER_SECOND).contains(&nanos);
            is_time_of_day.then(|| format!("{}+00", Offset::UTC.to_datetime(instant).time()))
        }
        _ => Some(instant.to_string()),
    }
}

/// `None` if `text` has no offset.
fn convert_to_utc(text: &str, time_type: TimeType) -> Result<Option<String>, &'static str> {
    let text = text.trim();
    if !ZONE_SUFFIX.is_match(text) || text.ends_with(" UTC") || text.ends_with(" GMT") {
        return Ok(None);
    }
    let instant = (text.parse::<Timestamp>().ok())
        .or_else(|| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok())
        .or_else(|| format!("2000-01-01T{text}").parse().ok().filter(|_| time_type == TimeType::Time));
    let utc = Offset::UTC.to_datetime(instant.ok_or("has a time zone that the column would discard; use RFC 3339")?);
    Ok(Some(if time_type == TimeType::Time { utc.time().to_string() } else { utc.to_string() }))
}
