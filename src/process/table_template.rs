//! A Postgres sink's `table` with `{path}` placeholders. The config fixes the number of identifiers, so that a record
//! supplies only text within one.

use regex::Regex;

use super::encode::describe_missing_path;
use super::event_view::EventView;
use super::template::Template;
use crate::config::Item;
use crate::record::{Field, Scope};

/// Postgres truncates a longer identifier, which could then name another table.
const MAX_IDENTIFIER_BYTES: usize = 63;
/// Two quoted identifiers in which every byte is doubled, and a dot.
const MAX_NAME_BYTES: usize = 2 * (2 * MAX_IDENTIFIER_BYTES + 2) + 1;

/// The schema, if there is one, and the table.
#[derive(Clone)]
pub struct TableTemplate(Vec<Template>);

impl TableTemplate {
    /// Returns `None` without an error if `item` is a fixed name.
    pub fn read(item: &Item) -> Option<TableTemplate> {
        let text = item.is_string().then(|| item.read_template())??;
        match Template::parse(&text, Scope::Event) {
            Ok(template) if template.as_literal().is_some() => None,
            // A brace in a quoted name needs no escaping.
            Err(_) if text.trim_end().ends_with('"') => None,
            parsed => match parsed.and_then(|_| TableTemplate::parse(text.trim())) {
                Ok(template) => Some(template),
                Err(error) => item.report_invalid(format!("is not a valid template: {error}")),
            },
        }
    }

    fn parse(text: &str) -> Result<TableTemplate, String> {
        let braces = r"\{\{|\}\}|\{[^{}][^}]*\}";
        let part = format!(r#"("(?:{braces}|""|[^"{{}}\x00])+"|(?:{braces}|[^".{{}}\x00])+)"#);
        let pattern = Regex::new(&format!(r"^(?:{part}\.)?{part}$")).expect("the pattern is valid");
        let captures = pattern.captures(text).ok_or("expected a name such as {topic} or sales.{topic}")?;
        let parse_identifier = |part: &str| {
            let unquoted = part.strip_prefix('"').and_then(|part| part.strip_suffix('"'));
            let text = unquoted.map_or_else(|| part.to_owned(), |text| text.replace("\"\"", "\""));
            let template = Template::parse(&text, Scope::Event)?;
            match template.render_with_placeholder("").len() > MAX_IDENTIFIER_BYTES {
                true => Err(format!("an identifier is longer than {MAX_IDENTIFIER_BYTES} bytes")),
                false => Ok(template),
            }
        };
        let identifiers = captures.iter().skip(1).flatten().map(|part| parse_identifier(part.as_str()));
        identifiers.collect::<Result<_, String>>().map(TableTemplate)
    }

    pub(super) fn iter_fields_mut(&mut self) -> impl Iterator<Item = &mut Field> {
        self.0.iter_mut().flat_map(Template::iter_fields_mut)
    }

    /// Replaces the contents of `out` with the quoted name. The error continues from "the table".
    pub(super) fn render_name(&self, view: EventView, out: &mut Vec<u8>) -> Result<(), String> {
        let (mut name, mut length) = ([0u8; MAX_NAME_BYTES], 0usize);
        let mut append = |bytes: &[u8]| {
            name[length..][..bytes.len()].copy_from_slice(bytes);
            length += bytes.len();
        };
        for (template, opening) in self.0.iter().zip(["\"", ".\""]) {
            template.render_text(view, out).map_err(|path| describe_missing_path(view, path))?;
            if !(1..=MAX_IDENTIFIER_BYTES).contains(&out.len()) || out.contains(&0) || str::from_utf8(out).is_err() {
                return Err(format!(
                    "is invalid: an identifier is 1 to {MAX_IDENTIFIER_BYTES} bytes of UTF-8 without NUL"
                ));
            }
            append(opening.as_bytes());
            for byte in out.chunks(1) {
                append(if byte[0] == b'"' { "\"\"".as_bytes() } else { byte });
            }
            append(b"\"");
        }
        out.clear();
        out.extend_from_slice(&name[..length]);
        Ok(())
    }
}
