//! Paths such as `value.items[0].sku` and `headers["a.b"]`.

use super::MAX_DEPTH;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Segment {
    Member(String),
    Element(usize),
}

/// A segment of a path that can match several values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PatternSegment {
    Exact(Segment),
    /// `[*]`: every element of an array.
    Wildcard,
}

impl PatternSegment {
    pub fn into_exact(self) -> Result<Segment, PathError> {
        match self {
            PatternSegment::Exact(segment) => Ok(segment),
            PatternSegment::Wildcard => Err(PathError::Wildcard),
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error("a member name is empty; expected a path such as value.customer.id")]
    EmptyName,
    #[error("brackets must contain an index or a quoted name, as in value.items[0] or headers[\"a.b\"]")]
    InvalidBracket,
    #[error("the path is more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("`[*]` is valid only in the `remove`, `cast` and `hash` steps")]
    Wildcard,
}

pub fn parse_path(text: &str) -> Result<Vec<Segment>, PathError> {
    parse_pattern(text)?.into_iter().map(PatternSegment::into_exact).collect()
}

/// Parses a path that may contain `[*]`.
pub fn parse_pattern(text: &str) -> Result<Vec<PatternSegment>, PathError> {
    let (first, mut rest) = parse_name(text)?;
    let mut segments = vec![first];
    while !rest.is_empty() {
        let segment;
        (segment, rest) = match (rest.strip_prefix('.'), rest.strip_prefix('[')) {
            (Some(after), _) => parse_name(after)?,
            (_, Some(after)) => parse_bracket(after).ok_or(PathError::InvalidBracket)?,
            _ => return Err(PathError::InvalidBracket),
        };
        if segments.len() > MAX_DEPTH {
            return Err(PathError::TooDeep);
        }
        segments.push(segment);
    }
    Ok(segments)
}

fn parse_name(text: &str) -> Result<(PatternSegment, &str), PathError> {
    match text.split_at(text.find(['.', '[', ']']).unwrap_or(text.len())) {
        ("", _) => Err(PathError::EmptyName),
        (name, rest) => Ok((PatternSegment::Exact(Segment::Member(name.to_owned())), rest)),
    }
}

fn parse_bracket(text: &str) -> Option<(PatternSegment, &str)> {
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
        let name = strings.next()?.ok()?;
        return Some((PatternSegment::Exact(Segment::Member(name)), text[strings.byte_offset()..].strip_prefix(']')?));
    }
    match text.split_once(']')? {
        ("*", rest) => Some((PatternSegment::Wildcard, rest)),
        (digits, rest) => Some((PatternSegment::Exact(Segment::Element(digits.parse().ok()?)), rest)),
    }
}
