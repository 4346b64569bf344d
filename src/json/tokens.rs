//! The tokens of valid JSON, in order.

use super::scan::find_value_end;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    /// One of `{`, `}`, `[` and `]`.
    Bracket(u8),
    /// A member's name, with its quotes.
    Name(&'a [u8]),
    /// A string with its quotes, a number or a literal.
    Scalar(&'a [u8]),
}

pub fn iter_tokens(valid_json: &[u8]) -> impl Iterator<Item = Token<'_>> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let start = offset + valid_json[offset..].iter().position(|byte| !matches!(byte, 0..=b' ' | b',' | b':'))?;
        if let bracket @ (b'{' | b'}' | b'[' | b']') = valid_json[start] {
            offset = start + 1;
            return Some(Token::Bracket(bracket));
        }
        offset = find_value_end(valid_json, start);
        let (text, rest) = (&valid_json[start..offset], valid_json[offset..].trim_ascii_start());
        Some(if rest.first() == Some(&b':') { Token::Name(text) } else { Token::Scalar(text) })
    })
}
