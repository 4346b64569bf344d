//! Exact comparison and scaling of decimal numbers, at any precision and in any notation.

use std::cmp::Ordering;

use num_bigint::{BigInt, Sign};

/// Any decimal number of this many digits survives a round trip through `f64`.
const MAX_EXACT_DIGITS: usize = 15;
const POWERS_OF_TEN: [f64; MAX_EXACT_DIGITS + 1] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ParsedNumber {
    /// Written without a fraction or an exponent, and not as `-0`.
    Integer(i64),
    /// The nearest value, which may be infinite.
    Float(f64),
}

/// `text` must be a JSON number.
#[inline]
pub fn parse_number(text: &[u8]) -> ParsedNumber {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let (mut magnitude, mut scale, is_negative) = (0, 0, digits.len() < text.len());
    if digits.len() > MAX_EXACT_DIGITS {
        return parse_long_number(text);
    }
    for (index, &byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => magnitude = magnitude * 10 + i64::from(byte - b'0'),
            b'.' => scale = digits.len() - index - 1,
            _ => return parse_long_number(text),
        }
    }
    if scale == 0 && !(is_negative && magnitude == 0) {
        return ParsedNumber::Integer(if is_negative { -magnitude } else { magnitude });
    }
    // Both operands are exact, so their quotient is rounded correctly.
    let float = magnitude as f64 / POWERS_OF_TEN[scale];
    ParsedNumber::Float(if is_negative { -float } else { float })
}

fn parse_long_number(text: &[u8]) -> ParsedNumber {
    let text = str::from_utf8(text).expect("a JSON number is ASCII");
    text.parse()
        .map_or_else(|_| ParsedNumber::Float(text.parse().expect("a JSON number is a float")), ParsedNumber::Integer)
}

/// Whether the shortest text of the nearest `f64` has the same value as `text`, which must be a JSON number.
#[inline]
pub fn is_exact_as_float(text: &[u8]) -> bool {
    if text.len() <= MAX_EXACT_DIGITS && text.iter().all(|&byte| byte <= b'9') {
        return true;
    }
    let float = match parse_long_number(text) {
        ParsedNumber::Integer(integer) => integer as f64,
        ParsedNumber::Float(float) => float,
    };
    float.is_finite() && compare_numbers(zmij::Buffer::new().format_finite(float).as_bytes(), text).is_eq()
}

/// Whether `text` is a decimal number. Unlike in JSON, a `+` sign, leading zeros, `.5` and `5.` are accepted.
pub fn is_decimal_number(text: &[u8]) -> bool {
    fn strip_sign(text: &[u8]) -> &[u8] {
        text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text)
    }
    let (mantissa, exponent) = split_exponent(strip_sign(text));
    let digit_count = mantissa.iter().filter(|byte| byte.is_ascii_digit()).count();
    let is_integer = |digits: &[u8]| !digits.is_empty() && digits.iter().all(u8::is_ascii_digit);
    digit_count > 0
        && digit_count + usize::from(mantissa.contains(&b'.')) == mantissa.len()
        && (exponent.is_empty() || is_integer(strip_sign(&exponent[1..])))
}

/// The value of `text` if it is an integer, in any notation: `1000`, `1000.0` or `1e3`.
pub fn parse_whole_number(text: &[u8]) -> Option<i64> {
    let plain = str::from_utf8(text).ok()?.parse::<i64>().ok();
    plain.or_else(|| i64::try_from(ScaledInteger::parse(text, 0)?.to_i128()?).ok())
}

/// A decimal number multiplied by a power of ten, with no fraction left.
pub struct ScaledInteger<'a> {
    decimal: Decimal<'a>,
    /// The significant digits and the zeros that follow them.
    pub digit_count: usize,
}

impl<'a> ScaledInteger<'a> {
    /// `text` times ten to the power of `scale`. `None` if `text` is not a number, or the product has a fraction.
    pub fn parse(text: &'a [u8], scale: usize) -> Option<Self> {
        let decimal = Decimal::new(Some(text).filter(|text| is_decimal_number(text))?);
        let digit_count = match decimal.sign {
            0 => 0,
            _ => usize::try_from(decimal.magnitude.saturating_add(scale as i64)).ok()?,
        };
        (decimal.iter_digits().count() <= digit_count).then_some(ScaledInteger { decimal, digit_count })
    }

    fn iter_digit_values(&self) -> impl Iterator<Item = u8> {
        self.decimal.iter_digits().map(|byte| byte - b'0').chain(std::iter::repeat(0)).take(self.digit_count)
    }

    /// `None` above 38 digits.
    pub fn to_i128(&self) -> Option<i128> {
        let accumulate = || self.iter_digit_values().fold(0, |sum, digit| sum * 10 + i128::from(digit));
        (self.digit_count <= 38).then(|| accumulate() * i128::from(self.decimal.sign))
    }

    /// The caller must bound `digit_count` first.
    pub fn to_bigint(&self) -> Option<BigInt> {
        let sign = if self.decimal.sign < 0 { Sign::Minus } else { Sign::Plus };
        BigInt::from_radix_be(sign, &self.iter_digit_values().collect::<Vec<_>>(), 10)
    }
}

/// The second part starts with `e` or `E`, or is empty.
fn split_exponent(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| byte | 0x20 == b'e').unwrap_or(text.len()))
}

/// Compares the texts of two decimal numbers by value.
pub fn compare_numbers(a: &[u8], b: &[u8]) -> Ordering {
    let (a, b) = (Decimal::new(a), Decimal::new(b));
    a.sign.cmp(&b.sign).then_with(|| {
        let order = a.magnitude.cmp(&b.magnitude).then_with(|| a.iter_digits().cmp(b.iter_digits()));
        if a.sign < 0 { order.reverse() } else { order }
    })
}

/// `sign × 0.digits × 10^magnitude`, with no zeros at either end of the digits.
struct Decimal<'a> {
    sign: i8,
    magnitude: i64,
    /// May contain the decimal point.
    significant: &'a [u8],
}

impl<'a> Decimal<'a> {
    fn new(text: &'a [u8]) -> Self {
        let (mantissa, exponent) = split_exponent(text);
        let is_nonzero = |byte: &u8| matches!(byte, b'1'..=b'9');
        let (Some(first), Some(last)) = (mantissa.iter().position(is_nonzero), mantissa.iter().rposition(is_nonzero))
        else {
            return Decimal { sign: 0, magnitude: 0, significant: &[] };
        };
        let point = mantissa.iter().position(|&byte| byte == b'.').unwrap_or(mantissa.len());
        let power = exponent
            .iter()
            .filter(|byte| byte.is_ascii_digit())
            .fold(0i64, |power, digit| power.saturating_mul(10).saturating_add(i64::from(digit - b'0')));
        let power = if exponent.contains(&b'-') { -power } else { power };
        Decimal {
            sign: if text[0] == b'-' { -1 } else { 1 },
            magnitude: (point as i64 - first as i64 + i64::from(first > point)).saturating_add(power),
            significant: &mantissa[first..=last],
        }
    }

    fn iter_digits(&self) -> impl Iterator<Item = &u8> {
        self.significant.iter().filter(|&&byte| byte != b'.')
    }
}
