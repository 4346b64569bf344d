//! Dates, times of day and timestamps, as numbers and as ISO 8601 text.

use std::ops::RangeInclusive;

use jiff::fmt::temporal::{DateTimeParser, Pieces};
use jiff::{SignedDuration, civil};

use crate::json::write_integer;

const EPOCH: civil::Date = civil::Date::constant(1970, 1, 1);
const SECONDS_PER_DAY: i64 = 86_400;
/// The days from 0000-01-01 to 9999-12-31, whose year has four digits.
const DAY_RANGE: RangeInclusive<i64> = -719_528..=2_932_896;

#[derive(Clone, Copy)]
pub struct Time {
    kind: Kind,
    /// The number of fractional second digits.
    digits: usize,
    units_per_second: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Date,
    TimeOfDay,
    Instant,
    Local,
}

impl Time {
    pub fn from_logical_type(logical_type: &str) -> Option<Time> {
        let (kind, digits) = match logical_type {
            "date" => (Kind::Date, 0),
            "time-millis" => (Kind::TimeOfDay, 3),
            "time-micros" => (Kind::TimeOfDay, 6),
            "timestamp-millis" => (Kind::Instant, 3),
            "timestamp-micros" => (Kind::Instant, 6),
            "timestamp-nanos" => (Kind::Instant, 9),
            "local-timestamp-millis" => (Kind::Local, 3),
            "local-timestamp-micros" => (Kind::Local, 6),
            "local-timestamp-nanos" => (Kind::Local, 9),
            _ => return None,
        };
        Some(Time { kind, digits, units_per_second: 10_i64.pow(digits as u32) })
    }

    /// Whether the base type is `int` instead of `long`.
    #[inline]
    pub fn is_int(self) -> bool {
        matches!((self.kind, self.digits), (Kind::Date, _) | (Kind::TimeOfDay, 3))
    }

    /// Appends a JSON string, or the plain number if it is out of range.
    pub fn write_json(self, out: &mut Vec<u8>, number: i64) {
        if self.write_text(out, number).is_none() {
            write_integer(out, number);
        }
    }

    fn write_text(self, out: &mut Vec<u8>, number: i64) -> Option<()> {
        let (seconds, fraction) = (number.div_euclid(self.units_per_second), number.rem_euclid(self.units_per_second));
        let days = if self.kind == Kind::Date { number } else { seconds.div_euclid(SECONDS_PER_DAY) };
        if !DAY_RANGE.contains(&days) || (self.kind == Kind::TimeOfDay && days != 0) {
            return None;
        }
        let date = EPOCH.checked_add(SignedDuration::from_secs(days * SECONDS_PER_DAY)).ok()?;
        let second = seconds.rem_euclid(SECONDS_PER_DAY) as u32;
        let mut text = *b"0000-00-00T00:00:00.000000000Z";
        fill_digits(&mut text[..4], date.year() as u32);
        fill_digits(&mut text[5..7], date.month() as u32);
        fill_digits(&mut text[8..10], date.day() as u32);
        fill_digits(&mut text[11..13], second / 3600);
        fill_digits(&mut text[14..16], second / 60 % 60);
        fill_digits(&mut text[17..19], second % 60);
        let end = 20 + self.digits;
        fill_digits(&mut text[20..end], fraction as u32);
        text[end] = b'Z';
        out.push(b'"');
        out.extend_from_slice(match self.kind {
            Kind::Date => &text[..10],
            Kind::TimeOfDay => &text[11..end],
            Kind::Instant => &text[..=end],
            Kind::Local => &text[..end],
        });
        out.push(b'"');
        Some(())
    }

    /// Returns `None` if `text` has other components or more precision than the type.
    pub fn parse(self, text: &[u8]) -> Option<i64> {
        let since_epoch = match self.kind {
            Kind::TimeOfDay => parse_time_of_day(text)?.duration_since(civil::Time::midnight()),
            _ => {
                let pieces = Pieces::parse(text).ok()?;
                let (time, offset) = match (self.kind, pieces.time(), pieces.to_numeric_offset()) {
                    (Kind::Date | Kind::Local, None, None) => (civil::Time::midnight(), 0),
                    (Kind::Local, Some(time), None) => (time, 0),
                    (Kind::Instant, Some(time), Some(offset)) => (time, i64::from(offset.seconds())),
                    _ => return None,
                };
                let local = pieces.date().to_datetime(time).duration_since(EPOCH.to_datetime(civil::Time::midnight()));
                local - SignedDuration::from_secs(offset)
            }
        };
        let unit = if self.kind == Kind::Date {
            SECONDS_PER_DAY * 1_000_000_000
        } else {
            1_000_000_000 / self.units_per_second
        };
        let (nanos, unit) = (since_epoch.as_nanos(), i128::from(unit));
        i64::try_from(nanos / unit).ok().filter(|&number| i128::from(number) * unit == nanos)
    }

    pub fn describe_expected(self) -> String {
        let example = match self.kind {
            Kind::Date => return "a date such as \"2026-07-29\", or an integer number of days".into(),
            Kind::TimeOfDay => "10:00:00",
            Kind::Instant => "2026-07-29T10:00:00Z",
            Kind::Local => "2026-07-29T10:00:00",
        };
        format!("a time such as \"{example}\" with at most {} fractional digits, or an integer", self.digits)
    }
}

#[inline]
fn fill_digits(digits: &mut [u8], mut number: u32) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

fn parse_time_of_day(text: &[u8]) -> Option<civil::Time> {
    // jiff would also accept a date or an offset, and discard it.
    let is_time_only = text.get(2) == Some(&b':') && text.iter().all(|byte| matches!(byte, b'0'..=b':' | b'.'));
    DateTimeParser::new().parse_time(text).ok().filter(|_| is_time_only)
}
