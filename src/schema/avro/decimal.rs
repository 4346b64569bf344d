//! Decimals, which are big-endian two's complement with an implied point.

use std::f64::consts::LOG10_2;
use std::iter::repeat_n;

use num_bigint::BigInt;

use super::wire::write_count;
use crate::json::ScaledInteger;

/// Limits a value to about 9,800 digits, because radix conversion takes quadratic time.
pub const MAX_BYTES: usize = 4096;
/// Slightly more digits than [`MAX_BYTES`] can represent. Also the maximum scale.
pub const MAX_DIGITS: usize = 10_000;

#[derive(Clone, Copy)]
pub struct Decimal {
    precision: usize,
    scale: usize,
    /// The size in bytes, if the base type is `fixed`.
    pub size: Option<usize>,
}

impl Decimal {
    /// Returns `None` if the parameters are invalid or exceed the limits.
    pub fn new(precision: usize, scale: usize, size: Option<usize>) -> Option<Decimal> {
        let is_size_sufficient =
            size.is_none_or(|size| size <= MAX_BYTES && precision as f64 <= (size as f64 * 8.0 - 1.0) * LOG10_2);
        let precision = precision.min(MAX_DIGITS);
        (is_size_sufficient && precision > 0 && scale <= precision).then_some(Decimal { precision, scale, size })
    }

    /// Appends a JSON string. As in Java, the precision is not checked on reading.
    pub fn write_json(self, out: &mut Vec<u8>, bytes: &[u8]) {
        let is_negative = is_negative(bytes);
        out.push(b'"');
        if is_negative {
            out.push(b'-');
        }
        if bytes.len() <= 16 {
            let number = bytes.iter().fold(-i128::from(is_negative), |number, &byte| (number << 8) | i128::from(byte));
            self.write_digits(out, itoa::Buffer::new().format(number.unsigned_abs()).as_bytes());
        } else {
            self.write_digits(out, BigInt::from_signed_bytes_be(bytes).magnitude().to_string().as_bytes());
        }
        out.push(b'"');
    }

    fn write_digits(self, out: &mut Vec<u8>, digits: &[u8]) {
        let (integer_part, fraction) = digits.split_at(digits.len().saturating_sub(self.scale));
        if integer_part.is_empty() {
            out.push(b'0');
        }
        out.extend_from_slice(integer_part);
        if self.scale > 0 {
            out.push(b'.');
            out.extend(repeat_n(b'0', self.scale - fraction.len()));
            out.extend_from_slice(fraction);
        }
    }

    /// Appends the datum for a number's text, unless a digit would be lost.
    pub fn encode_text(self, out: &mut Vec<u8>, text: &[u8]) -> Option<()> {
        let digits = ScaledInteger::parse(text, self.scale).filter(|scaled| scaled.digit_count <= self.precision)?;
        match digits.to_i128() {
            Some(number) => {
                let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
                self.write_datum(out, &number.to_be_bytes()[(sign_bits as usize - 1) / 8..])
            }
            None => self.write_datum(out, &digits.to_bigint()?.to_signed_bytes_be()),
        }
    }

    fn write_datum(self, out: &mut Vec<u8>, minimal_bytes: &[u8]) -> Option<()> {
        let padding = self.size.unwrap_or(MAX_BYTES).checked_sub(minimal_bytes.len())?;
        match self.size {
            Some(_) => out.extend(repeat_n(if is_negative(minimal_bytes) { 0xFF_u8 } else { 0 }, padding)),
            None => write_count(out, minimal_bytes.len()),
        }
        out.extend_from_slice(minimal_bytes);
        Some(())
    }

    pub fn describe_expected(self) -> String {
        let (integer_digits, fraction_digits) = (self.precision - self.scale, self.scale);
        format!("a decimal number with at most {integer_digits} digits before the point and {fraction_digits} after it")
    }
}

fn is_negative(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(|&byte| byte >= 0x80)
}
