//! Exact sums of decimal numbers.

use std::str::FromStr;

use bigdecimal::{BigDecimal, ToPrimitive};
use serde::{Deserialize, Serialize};

use crate::json;

/// An operand has at most this many digits before its decimal point, and as many after it. Every `f64` fits.
const MAX_DIGITS: i64 = 400;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Decimal {
    /// `mantissa` divided by ten to the power of `scale`.
    Small { mantissa: i128, scale: u32 },
    /// In plain notation.
    Large(String),
}

impl Decimal {
    /// `text` must be a decimal number. `None` if it has too many digits.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Decimal> {
        let digits = text.strip_prefix(b"-").unwrap_or(text);
        if digits.len() <= 18 && digits.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.')) {
            let accumulate = |sum: i64, digit: &u8| sum * 10 + i64::from(digit - b'0');
            let magnitude = digits.iter().filter(|&&byte| byte != b'.').fold(0, accumulate);
            let scale = digits.iter().rev().position(|&byte| byte == b'.').unwrap_or(0) as u32;
            return Some(Decimal::Small {
                mantissa: (if digits.len() < text.len() { -magnitude } else { magnitude }).into(),
                scale,
            });
        }
        let number = BigDecimal::from_str(str::from_utf8(text).ok().filter(|text| text.len() < 1000)?).ok()?;
        let scale = number.fractional_digit_count();
        (scale <= MAX_DIGITS && (number.digits() as i64).saturating_sub(scale) <= MAX_DIGITS)
            .then(|| Decimal::from(number))
    }

    /// The result has the larger of the two scales.
    #[inline]
    pub fn add(&self, other: &Decimal) -> Decimal {
        let add_small = || {
            let (&Decimal::Small { mantissa: a, scale: a_scale }, &Decimal::Small { mantissa: b, scale: b_scale }) =
                (self, other)
            else {
                return None;
            };
            let scale = a_scale.max(b_scale);
            let rescale = |mantissa: i128, from: u32| match scale - from {
                0 => Some(mantissa),
                exponent => mantissa.checked_mul(10i128.checked_pow(exponent)?),
            };
            Some(Decimal::Small { mantissa: rescale(a, a_scale)?.checked_add(rescale(b, b_scale)?)?, scale })
        };
        add_small().unwrap_or_else(|| {
            let (a, b) = (self.to_big(), other.to_big());
            let scale = a.fractional_digit_count().max(b.fractional_digit_count());
            Decimal::from((a + b).with_scale(scale))
        })
    }

    fn to_big(&self) -> BigDecimal {
        match self {
            Decimal::Small { mantissa, scale } => BigDecimal::new((*mantissa).into(), (*scale).into()),
            Decimal::Large(text) => BigDecimal::from_str(text).unwrap_or_default(),
        }
    }

    pub fn write_json(&self, out: &mut Vec<u8>) {
        let &Decimal::Small { mantissa, scale } = self else {
            return out.extend(self.to_big().to_plain_string().bytes());
        };
        out.extend((mantissa < 0).then_some(b'-'));
        let mut buffer = itoa::Buffer::new();
        let (digits, scale) = (buffer.format(mantissa.unsigned_abs()).as_bytes(), scale as usize);
        out.resize(out.len() + (scale + 1).saturating_sub(digits.len()), b'0');
        out.extend_from_slice(digits);
        if scale > 0 {
            out.insert(out.len() - scale, b'.');
        }
    }

    /// Writes the `f64` that is nearest to the quotient, or 17 digits if there is none.
    pub fn write_quotient(&self, divisor: u64, out: &mut Vec<u8>) {
        const MAX_EXACT: u128 = 1 << f64::MANTISSA_DIGITS;
        if let &Decimal::Small { mantissa, scale: scale @ ..16 } = self
            && let denominator = u128::from(divisor) * 10u128.pow(scale)
            && mantissa.unsigned_abs().max(denominator) <= MAX_EXACT
        {
            return json::write_float(out, mantissa as f64 / denominator as f64);
        }
        let quotient = self.to_big() / BigDecimal::from(divisor);
        match quotient.to_scientific_notation().parse::<f64>().ok().filter(|float| float.is_finite()) {
            Some(float) => json::write_float(out, float),
            None => out.extend(quotient.with_prec(17).to_scientific_notation().bytes()),
        }
    }
}

impl From<BigDecimal> for Decimal {
    fn from(number: BigDecimal) -> Decimal {
        let number = number.with_scale(number.fractional_digit_count().max(0));
        let (mantissa, scale) = number.as_bigint_and_scale();
        match mantissa.to_i128() {
            Some(mantissa) => Decimal::Small { mantissa, scale: scale as u32 },
            None => Decimal::Large(number.to_plain_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn format_sum(operands: &[impl AsRef<str>]) -> String {
        let (mut text, parse) = (Vec::new(), |operand: &str| Decimal::parse(operand.as_bytes()).unwrap());
        operands.iter().fold(parse("0"), |sum, operand| sum.add(&parse(operand.as_ref()))).write_json(&mut text);
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn sum_keeps_the_largest_scale() {
        assert_eq!(format_sum(&["0.1"; 10]), "1.0");
        assert_eq!(format_sum(&["1e2", "-100.05"]), "-0.05");
        assert_eq!(format_sum(&["1e300", "7", "-1e300"]), "7");
        assert!(Decimal::parse(b"1e401").is_none() && Decimal::parse(b"1e-99999999999999").is_none());
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn sum_is_exact_in_any_order(operands in prop::collection::vec("-?[1-9][0-9]{0,20}(\\.[0-9]{1,20})?(e-?[0-9]{1,2})?", 1..8)) {
            let expected: BigDecimal = operands.iter().map(|text| BigDecimal::from_str(text).unwrap()).sum();
            prop_assert_eq!(BigDecimal::from_str(&format_sum(&operands)).unwrap(), expected);
            prop_assert_eq!(format_sum(&operands), format_sum(&operands.iter().rev().collect::<Vec<_>>()));
        }
    }
}
