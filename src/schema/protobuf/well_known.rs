//! The `google.protobuf` types that have a special JSON mapping.

use std::ops::Range;

use jiff::SignedDuration;

use super::program::{FieldSelection, Kind, Message, WellKnownType};
use super::wire::{DecodeError, build_error};
use super::write::Writer;
use crate::json::write_integer;

const SECONDS_PER_DAY: i64 = 86_400;
/// The years 1 to 9999.
const TIMESTAMP_SECONDS: Range<i64> = -62_135_596_800..253_402_300_800;
/// Ten thousand years.
const MAX_DURATION_SECONDS: u64 = 315_576_000_000;
const NANOS_RANGE: Range<i32> = 0..1_000_000_000;

impl Writer<'_> {
    #[inline(never)]
    pub fn write_well_known(
        &mut self,
        well_known_type: WellKnownType,
        message: &Message,
        entries: Range<usize>,
        selection: &FieldSelection,
    ) -> Result<(), DecodeError> {
        let to_error = |cause: &str| build_error(&message.name, cause);
        match well_known_type {
            WellKnownType::Wrapper => self.write_field(message, &message.fields[0], entries, selection),
            WellKnownType::Value if entries.is_empty() => {
                self.out.extend_from_slice(b"null");
                Ok(())
            }
            WellKnownType::Value => {
                let (index, run) = self.find_first_slot(message, entries);
                let field = &message.fields[index];
                // "NaN" would be indistinguishable from a string value.
                if field.kind == Kind::Double && !f64::from_bits(self.get_last_entry(run.clone()).bits).is_finite() {
                    return Err(to_error("a number is not finite"));
                }
                self.write_field(message, field, run, selection)
            }
            WellKnownType::Timestamp | WellKnownType::Duration => {
                let (seconds, nanos) = self.split_two_fields(entries);
                let (seconds, nanos) = (seconds.bits as i64, self.get_last_entry(nanos).bits as i32);
                let write = if well_known_type == WellKnownType::Timestamp { write_timestamp } else { write_duration };
                write(self.out, seconds, nanos).ok_or_else(|| to_error("the time is out of range"))
            }
            WellKnownType::FieldMask => {
                let paths = self.tape[entries].iter().map(|entry| &self.input[entry.get_payload_range()]);
                write_field_mask(self.out, paths).ok_or_else(|| to_error("a path is not in snake case"))
            }
            WellKnownType::Any => self.write_any(message, entries, selection),
        }
    }

    fn write_any(
        &mut self,
        any: &Message,
        entries: Range<usize>,
        selection: &FieldSelection,
    ) -> Result<(), DecodeError> {
        let (program, input) = (self.program, self.input);
        let (url, values) = self.split_two_fields(entries);
        // `value` is a `bytes` field, so its last entry wins and entries are not merged.
        let parts = values.start.max(values.end.saturating_sub(1))..values.end;
        if url.bits == 0 && self.get_last_entry(parts.clone()).bits == 0 {
            self.out.extend_from_slice(b"{}");
            return Ok(());
        }
        let inner = str::from_utf8(&input[url.get_payload_range()])
            .ok()
            .and_then(|url| program.find_message(url.rsplit_once('/')?.1));
        self.out.extend_from_slice(b"{\"@type\":");
        self.write_scalar(any, &any.fields[0], url, selection)?;
        self.out.push(b',');
        if let Some(inner) = inner.filter(|inner| inner.well_known_type.is_none()) {
            let entries = self.enter_message(inner, parts)?;
            self.write_members(inner, entries.clone(), selection)?;
            self.leave_message(entries.start);
        } else {
            self.out.extend_from_slice(b"\"value\":");
            match inner {
                Some(inner) => self.write_message(inner, parts, selection)?,
                // A schema rarely imports the types that its `Any` fields contain.
                None => self.write_scalar(any, &any.fields[1], self.get_last_entry(parts), selection)?,
            }
        }
        self.write_closing_bracket(b'}');
        Ok(())
    }
}

fn write_timestamp(out: &mut Vec<u8>, seconds: i64, nanos: i32) -> Option<()> {
    if !TIMESTAMP_SECONDS.contains(&seconds) || !NANOS_RANGE.contains(&nanos) {
        return None;
    }
    let time = seconds.rem_euclid(SECONDS_PER_DAY);
    let date = jiff::civil::date(1970, 1, 1).checked_add(SignedDuration::from_secs(seconds - time)).ok()?;
    write_digits::<4>(out, b'"', date.year() as u32);
    write_digits::<2>(out, b'-', date.month() as u32);
    write_digits::<2>(out, b'-', date.day() as u32);
    write_digits::<2>(out, b'T', time as u32 / 3600);
    write_digits::<2>(out, b':', time as u32 / 60 % 60);
    write_digits::<2>(out, b':', time as u32 % 60);
    write_fraction(out, nanos.unsigned_abs());
    out.extend_from_slice(b"Z\"");
    Some(())
}

fn write_duration(out: &mut Vec<u8>, seconds: i64, nanos: i32) -> Option<()> {
    let signs_differ = seconds.signum() * i64::from(nanos.signum()) < 0;
    if seconds.unsigned_abs() > MAX_DURATION_SECONDS || !NANOS_RANGE.contains(&nanos.saturating_abs()) || signs_differ {
        return None;
    }
    out.push(b'"');
    if seconds < 0 || nanos < 0 {
        out.push(b'-');
    }
    write_integer(out, seconds.unsigned_abs());
    write_fraction(out, nanos.unsigned_abs());
    out.extend_from_slice(b"s\"");
    Some(())
}

fn write_fraction(out: &mut Vec<u8>, nanos: u32) {
    match nanos {
        0 => {}
        _ if nanos.is_multiple_of(1_000_000) => write_digits::<3>(out, b'.', nanos / 1_000_000),
        _ if nanos.is_multiple_of(1000) => write_digits::<6>(out, b'.', nanos / 1000),
        _ => write_digits::<9>(out, b'.', nanos),
    }
}

fn write_digits<const WIDTH: usize>(out: &mut Vec<u8>, prefix: u8, mut number: u32) {
    let mut digits = [b'0'; WIDTH];
    for digit in digits.iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
    out.push(prefix);
    out.extend_from_slice(&digits);
}

/// Writes `paths` in camel case, joined by commas. Returns `None` if a path's conversion is not reversible.
fn write_field_mask<'a>(out: &mut Vec<u8>, paths: impl Iterator<Item = &'a [u8]>) -> Option<()> {
    out.push(b'"');
    for (index, path) in paths.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        let mut bytes = path.iter().copied();
        while let Some(byte) = bytes.next() {
            out.push(match byte {
                b'_' => bytes.next().filter(u8::is_ascii_lowercase)?.to_ascii_uppercase(),
                b'a'..=b'z' | b'0'..=b'9' | b'.' | b'*' => byte,
                _ => return None,
            });
        }
    }
    out.push(b'"');
    Some(())
}
