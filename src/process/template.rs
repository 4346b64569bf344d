//! Text rendered from a record: a path, a literal, or a template that contains `{path}`.

use super::event_view::EventView;
use crate::config::Item;
use crate::json;
use crate::record::{Field, Scope};

#[derive(Clone, Debug)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Literal(String),
    /// Also has the path text, for error messages.
    Field(Field, String),
}

impl Template {
    /// A string is a path if it starts with an envelope field, a template if it contains `{path}`, else a literal.
    pub fn read(item: &Item, scope: Scope) -> Option<Template> {
        if item.is_table() {
            return item
                .read_table()?
                .read_required("literal", Item::read_scalar)
                .map(|text| Template(vec![Part::Literal(text)]));
        }
        if !item.is_string() {
            return Some(Template(vec![Part::Literal(item.read_scalar()?)]));
        }
        // Classify the text before `${…}` substitution: a substituted value may be a secret, and must stay literal.
        let (verbatim, text) = (item.read_verbatim()?, item.read_template()?);
        let verbatim = verbatim.trim_start_matches([' ', '$', '.']);
        let (root, rest) = verbatim.split_at(verbatim.find(['.', '[']).unwrap_or(verbatim.len()));
        // Short names are too similar for fuzzy matching, unless more path segments follow.
        let is_similar = |field: &&str| {
            strsim::osa_distance(&root.trim_end().to_lowercase(), field)
                <= usize::from(field.len() > 4 || !rest.is_empty())
        };
        let parsed = match scope.get_root_names().iter().any(is_similar) && !text.contains('{') {
            true => Field::parse_strict(&text, scope).map(|field| Template(vec![Part::Field(field, text)])),
            false => Template::parse(&text, scope),
        };
        parsed.map_or_else(
            |error| {
                item.report_invalid_with_help(
                    format!("is not a valid path or template: {error}"),
                    "for fixed text, write { literal = \"…\" }",
                )
            },
            Some,
        )
    }

    /// Parses text with any number of `{path}` placeholders. `{{` and `}}` are escaped braces.
    pub fn parse(text: &str, scope: Scope) -> Result<Template, String> {
        let (mut parts, mut literal, mut rest) = (Vec::new(), String::new(), text);
        while let Some(index) = rest.find(['{', '}']) {
            literal += &rest[..index];
            rest = &rest[index..];
            if rest.starts_with("{{") || rest.starts_with("}}") {
                literal += &rest[..1];
                rest = &rest[2..];
                continue;
            }
            let (path, after) =
                rest.strip_prefix('{').and_then(|rest| rest.split_once('}')).ok_or("unmatched brace")?;
            parts.push(Part::Literal(std::mem::take(&mut literal)));
            parts.push(Part::Field(Field::parse_strict(path.trim(), scope)?, path.trim().to_owned()));
            rest = after;
        }
        parts.push(Part::Literal(literal + rest));
        Ok(Template(parts))
    }

    /// The text, if it is the same for every record.
    pub fn as_literal(&self) -> Option<&str> {
        match &self.0[..] {
            [Part::Literal(text)] => Some(text),
            _ => None,
        }
    }

    /// Renders the text with `placeholder` in place of each path.
    pub fn render_with_placeholder(&self, placeholder: &str) -> String {
        self.0.iter().map(|part| if let Part::Literal(text) = part { text } else { placeholder }).collect()
    }

    /// False if no record renders as `text`.
    pub fn can_render(&self, text: &str) -> bool {
        self.0.iter().all(|part| if let Part::Literal(literal) = part { text.contains(literal) } else { true })
    }

    pub(super) fn is_single_path(&self) -> bool {
        matches!(self.0[..], [Part::Field(..)])
    }

    pub(super) fn iter_fields(&self) -> impl Iterator<Item = &Field> {
        self.0.iter().filter_map(|part| if let Part::Field(field, _) = part { Some(field) } else { None })
    }

    pub(super) fn iter_fields_mut(&mut self) -> impl Iterator<Item = &mut Field> {
        self.0.iter_mut().filter_map(|part| if let Part::Field(field, _) = part { Some(field) } else { None })
    }

    /// Appends JSON to `out`, and overwrites `buffer`. A single path keeps its type, and a template is a string. Either
    /// is `null` if a path is missing or null. Fails for a key or header that JSON cannot represent.
    #[inline]
    pub(super) fn write_json(&self, view: EventView, buffer: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<(), String> {
        for part in &self.0 {
            if let Part::Field(field, path) = part
                && !field.is_value()
                && view.is_binary(field)
            {
                return Err(format!("`{}` is not valid UTF-8", path.escape_debug()));
            }
        }
        match &self.0[..] {
            [Part::Field(field, _)] => view.write_json(field, out),
            _ => match self.render_text(view, buffer) {
                Ok(()) => json::write_string(out, buffer),
                Err(_) => out.extend_from_slice(b"null"),
            },
        }
        Ok(())
    }

    /// Replaces the contents of `out`. A missing or null path writes nothing, and the first such path is the error.
    pub(super) fn render_text(&self, view: EventView, out: &mut Vec<u8>) -> Result<(), &str> {
        out.clear();
        let mut result = Ok(());
        for part in &self.0 {
            match part {
                Part::Literal(text) => out.extend_from_slice(text.as_bytes()),
                Part::Field(field, path) if !view.write_text(field, out) => result = result.and(Err(path.as_str())),
                Part::Field(..) => {}
            }
        }
        result
    }
}
