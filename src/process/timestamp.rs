//! Converts between timestamps and their text in records.

use std::io::Write;

use jiff::Timestamp;

use crate::config::Item;
use crate::json::{self, ScaledInteger};

/// 0000-01-01T00:00:00Z, the earliest time that RFC 3339 can represent.
const MIN_NANOSECONDS: i128 = -62_167_219_200 * 1_000_000_000;

/// The unit of a time since the Unix epoch. The discriminant is the power of ten that converts it to nanoseconds.
#[derive(Clone, Copy)]
pub enum TimeUnit {
    Seconds = 9,
    Milliseconds = 6,
    Microseconds = 3,
    Nanoseconds = 0,
}

impl TimeUnit {
    pub fn read(item: &Item) -> Option<TimeUnit> {
        item.read_choice(&[
            ("seconds", TimeUnit::Seconds),
            ("milliseconds", TimeUnit::Milliseconds),
            ("microseconds", TimeUnit::Microseconds),
            ("nanoseconds", TimeUnit::Nanoseconds),
            ("s", TimeUnit::Seconds),
            ("ms", TimeUnit::Milliseconds),
            ("us", TimeUnit::Microseconds),
            ("ns", TimeUnit::Nanoseconds),
        ])
    }
}

/// Parses a time with a UTC offset, or a decimal number in `unit`. `None` if that needs rounding, or is outside the
/// range of RFC 3339.
pub fn parse_timestamp(text: &[u8], unit: TimeUnit) -> Option<Timestamp> {
    let nanoseconds = match json::is_decimal_number(text) {
        true => ScaledInteger::parse(text, unit as usize)?.to_i128()?,
        false => str::from_utf8(text).ok()?.parse::<Timestamp>().ok()?.as_nanosecond(),
    };
    let is_in_range = (MIN_NANOSECONDS..=Timestamp::MAX.as_nanosecond()).contains(&nanoseconds);
    is_in_range.then(|| Timestamp::from_nanosecond(nanoseconds))?.ok()
}

/// Appends RFC 3339 in UTC, with the fewest of 0, 3, 6 and 9 fractional digits that is exact.
pub fn write_timestamp(time: Timestamp, out: &mut Vec<u8>) {
    let precision: usize = match time.subsec_nanosecond() {
        0 => 0,
        nanoseconds if nanoseconds % 1_000_000 == 0 => 3,
        nanoseconds if nanoseconds % 1000 == 0 => 6,
        _ => 9,
    };
    write!(out, "{time:.precision$}").expect("writing to memory cannot fail");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn written_timestamp_parses_to_the_same_instant(
            seconds in -62_167_219_200i64..253_402_000_000,
            fraction in 0..1000u32,
            exponent in 0..7u32,
        ) {
            let nanoseconds = i128::from(seconds) * 1_000_000_000 + i128::from(fraction * 10u32.pow(exponent));
            let mut text = Vec::new();
            write_timestamp(parse_timestamp(nanoseconds.to_string().as_bytes(), TimeUnit::Nanoseconds).unwrap(), &mut text);
            prop_assert_eq!(parse_timestamp(&text, TimeUnit::Seconds).map(Timestamp::as_nanosecond), Some(nanoseconds));
        }
    }
}
