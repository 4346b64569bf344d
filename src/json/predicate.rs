//! The predicates that `where` applies to one value.

use std::cmp::Ordering;

use super::{compare_numbers, is_decimal_number, unquote_string};

/// The value at a path.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    Missing,
    /// Valid JSON, without whitespace around it.
    Json(&'a [u8]),
    /// A key, header or name. It is untyped, so it equals the number or boolean that it parses as.
    Bytes(&'a [u8]),
    /// Milliseconds since the Unix epoch.
    Time(i64),
}

/// A literal from the config that operands are compared with.
#[derive(Clone, Debug)]
pub enum Constant {
    Text(String),
    /// The text of a JSON number.
    Number(String),
    Bool(bool),
    Time(jiff::Timestamp),
    /// Text with several interpretations. The first that the operand can be compared with applies.
    AnyOf(Vec<Constant>),
}

#[derive(Clone, Copy, Debug)]
pub enum Comparison {
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
}

#[derive(Clone, Debug)]
pub enum Predicate {
    /// Equals one of the constants.
    In(Vec<Constant>),
    Compare(Comparison, Constant),
    Matches(regex::bytes::Regex),
    Exists,
    /// The negated conjunction of the predicates.
    Not(Vec<Predicate>),
}

/// The type that a schema declares for the value at a path.
#[derive(Clone, Debug, PartialEq)]
pub enum ValueType {
    /// The schema has no such field.
    Missing,
    /// The schema allows several JSON types.
    Any,
    Boolean,
    /// A JSON number, or a string for a 64-bit Protobuf integer or an Avro decimal.
    Numeric,
    Text,
    Enum(Vec<String>),
    /// An object or an array.
    Container,
}

impl Constant {
    /// Converts to a bound for `gt`, `gte`, `lt` and `lte`. Text that parses as a number or a timestamp is ordered as
    /// one.
    pub fn into_bound(self) -> Constant {
        match self {
            Constant::Text(text) if is_decimal_number(text.as_bytes()) => {
                Constant::AnyOf(vec![Constant::Number(text.clone()), Constant::Text(text)])
            }
            Constant::Text(text) => match text.parse() {
                Ok(time) => Constant::AnyOf(vec![Constant::Time(time), Constant::Text(text)]),
                Err(_) => Constant::Text(text),
            },
            // `gt = "${MIN}"` with MIN=1000 means `gt = 1000`, which the text "n/a" must not satisfy.
            Constant::AnyOf(mut interpretations) => interpretations.swap_remove(0).into_bound(),
            other => other,
        }
    }

    fn as_number(&self) -> Option<&[u8]> {
        match self {
            Constant::Number(text) => Some(text.as_bytes()),
            Constant::Text(text) => Some(text.as_bytes()).filter(|text| is_decimal_number(text)),
            Constant::AnyOf(interpretations) => interpretations.iter().find_map(Constant::as_number),
            _ => None,
        }
    }

    /// Whether some value of `value_type` can equal this constant or, if `is_bound`, be ordered against it.
    fn is_comparable_with(&self, value_type: &ValueType, is_bound: bool) -> bool {
        match (self, value_type) {
            (Constant::AnyOf(interpretations), _) => {
                interpretations.iter().any(|constant| constant.is_comparable_with(value_type, is_bound))
            }
            (_, ValueType::Any) | (Constant::Bool(_), ValueType::Boolean) => true,
            (Constant::Text(_) | Constant::Time(_), ValueType::Text) => true,
            (Constant::Text(text), ValueType::Numeric) if matches!(&**text, "NaN" | "Infinity" | "-Infinity") => true,
            (_, ValueType::Numeric) => self.as_number().is_some(),
            (Constant::Number(_), ValueType::Text) => is_bound,
            (Constant::Text(text), ValueType::Enum(symbols)) => is_bound || symbols.contains(text),
            _ => false,
        }
    }
}

impl Predicate {
    /// `any` returns whether some value at the path passes a check: a repeated header has several values. `is_numeric`
    /// returns whether a schema types the path as a number, and is called only if the result depends on that.
    pub fn is_satisfied(
        &self,
        any: &impl Fn(&dyn Fn(Operand) -> bool) -> bool,
        is_numeric: &impl Fn() -> bool,
    ) -> bool {
        match self {
            Predicate::Not(predicates) => !predicates.iter().all(|predicate| predicate.is_satisfied(any, is_numeric)),
            Predicate::Exists => any(&|operand| !matches!(operand, Operand::Missing)),
            Predicate::In(constants) => any(&|operand| {
                constants.iter().any(|constant| {
                    operand.compare_with(constant, false) == Some(Ordering::Equal)
                        || operand.is_same_number(constant) && is_numeric()
                })
            }),
            Predicate::Compare(comparison, constant) => any(&|operand| {
                operand.compare_with(constant, true).is_some_and(|order| match comparison {
                    Comparison::Greater => order.is_gt(),
                    Comparison::GreaterOrEqual => order.is_ge(),
                    Comparison::Less => order.is_lt(),
                    Comparison::LessOrEqual => order.is_le(),
                })
            }),
            Predicate::Matches(pattern) => any(&|operand| match operand {
                Operand::Json(quoted @ [b'"', ..]) => pattern.is_match(&unquote_string(quoted)),
                Operand::Bytes(bytes) => pattern.is_match(bytes),
                _ => false,
            }),
        }
    }

    /// False if no value of `value_type` satisfies this predicate.
    pub fn is_satisfiable(&self, value_type: &ValueType) -> bool {
        match self {
            Predicate::Not(_) => true,
            Predicate::Exists => *value_type != ValueType::Missing,
            Predicate::In(constants) => constants.iter().any(|constant| constant.is_comparable_with(value_type, false)),
            Predicate::Compare(_, constant) => constant.is_comparable_with(value_type, true),
            Predicate::Matches(_) => {
                !matches!(value_type, ValueType::Missing | ValueType::Boolean | ValueType::Container)
            }
        }
    }
}

impl Operand<'_> {
    /// `None` if the types differ. With `is_ordering`, a numeric string is compared as a number.
    fn compare_with(self, constant: &Constant, is_ordering: bool) -> Option<Ordering> {
        match (self, constant) {
            (_, Constant::AnyOf(interpretations)) => {
                interpretations.iter().find_map(|constant| self.compare_with(constant, is_ordering))
            }
            (Operand::Json(number @ [b'-' | b'0'..=b'9', ..]), Constant::Number(other)) => {
                Some(compare_numbers(number, other.as_bytes()))
            }
            (Operand::Json(br#""Infinity""#), Constant::Number(_)) => Some(Ordering::Greater),
            (Operand::Json(br#""-Infinity""#), Constant::Number(_)) => Some(Ordering::Less),
            (Operand::Json([b'"', ..]), Constant::Number(_)) if !is_ordering => None,
            (Operand::Json(quoted @ [b'"', ..]), Constant::Text(_) | Constant::Time(_) | Constant::Number(_)) => {
                Operand::Bytes(&unquote_string(quoted)).compare_with(constant, is_ordering)
            }
            (Operand::Json(b"true") | Operand::Bytes(b"true"), Constant::Bool(other)) => Some(true.cmp(other)),
            (Operand::Json(b"false") | Operand::Bytes(b"false"), Constant::Bool(other)) => Some(false.cmp(other)),
            (Operand::Bytes(bytes), Constant::Text(other)) => Some(bytes.cmp(other.as_bytes())),
            (Operand::Bytes(bytes), Constant::Number(other)) => {
                // The key "007" is ordered as 7, but is not the same key as "7".
                let text = bytes.trim_ascii();
                let is_number = is_decimal_number(text) && (is_ordering || super::validate_json(text).is_ok());
                is_number.then(|| compare_numbers(text, other.as_bytes()))
            }
            (Operand::Bytes(bytes), Constant::Time(other)) => {
                Some(std::str::from_utf8(bytes).ok()?.parse::<jiff::Timestamp>().ok()?.cmp(other))
            }
            (Operand::Time(millis), Constant::Time(other)) => Some(millis.cmp(&other.as_millisecond())),
            (Operand::Time(millis), Constant::Number(other)) => {
                Some(compare_numbers(itoa::Buffer::new().format(millis).as_bytes(), other.as_bytes()))
            }
            _ => None,
        }
    }

    /// Whether the operand and `constant` are the same number, each either quoted or not.
    fn is_same_number(self, constant: &Constant) -> bool {
        let (Operand::Json([b'"', text @ .., b'"'] | text), Some(other)) = (self, constant.as_number()) else {
            return false;
        };
        is_decimal_number(text) && compare_numbers(text, other).is_eq()
    }
}
