//! The right-hand sides of `select` and `set`: paths, templates and literals, and objects and arrays of them.

use crate::config::{Item, collect_all};
use crate::json::{self, Cursor, Segment};
use crate::process::event_view::EventView;
use crate::process::template::Template;
use crate::record::{Field, Scope};

const UNAVAILABLE_ERROR: &str = "the result needs a column that is unavailable in this change event; set \
    `REPLICA IDENTITY FULL` on the source table";

/// JSON text with placeholders. Nesting and member names are resolved when the config is read.
#[derive(Clone, Default)]
pub struct Expression {
    placeholders: Vec<Placeholder>,
    /// The constant JSON text after the last placeholder.
    suffix: Vec<u8>,
}

#[derive(Clone)]
struct Placeholder {
    /// The constant JSON text before it.
    prefix: Vec<u8>,
    template: Template,
    /// The member that contains it, if the expression is an object.
    member: Option<Segment>,
}

impl Expression {
    pub fn read(item: &Item) -> Option<Expression> {
        let mut expression = Expression::default();
        expression.append_item(item)?;
        Some(expression)
    }

    fn append_item(&mut self, item: &Item) -> Option<()> {
        if item.is_list() {
            return self.append_container(b"[]", item.read_list()?.into_iter().map(|item| (None, item)).collect());
        }
        if item.is_table() {
            let entries = item.read_table()?.get_entries();
            let [("literal", literal)] = &entries[..] else {
                return self
                    .append_container(b"{}", entries.into_iter().map(|(name, item)| (Some(name), item)).collect());
            };
            self.suffix.extend_from_slice(literal.read_json()?.as_bytes());
        } else if item.is_string() {
            let template = Template::read(item, Scope::Record)?;
            match template.as_literal() {
                Some(text) => json::write_string(&mut self.suffix, text.as_bytes()),
                None => self.placeholders.push(Placeholder {
                    prefix: std::mem::take(&mut self.suffix),
                    template,
                    member: None,
                }),
            }
        } else {
            self.suffix.extend_from_slice(item.read_json()?.as_bytes());
        }
        Some(())
    }

    /// An entry has a name if the container is an object.
    fn append_container(&mut self, brackets: &[u8; 2], entries: Vec<(Option<&str>, Item)>) -> Option<()> {
        self.suffix.push(brackets[0]);
        collect_all(entries.iter().enumerate().map(|(index, (name, item))| {
            self.suffix.extend((index > 0).then_some(b','));
            if let Some(name) = name {
                json::write_string(&mut self.suffix, name.as_bytes());
                self.suffix.push(b':');
            }
            let first_index = self.placeholders.len();
            self.append_item(item)?;
            // The outermost container assigns last.
            let member = name.map(|name| Segment::Member(name.to_owned()));
            self.placeholders[first_index..].iter_mut().for_each(|placeholder| placeholder.member = member.clone());
            Some(())
        }))?;
        self.suffix.push(brackets[1]);
        Some(())
    }

    pub fn is_constant(&self) -> bool {
        self.placeholders.is_empty()
    }

    pub fn iter_fields_mut(&mut self) -> impl Iterator<Item = &mut Field> {
        self.placeholders.iter_mut().flat_map(|placeholder| placeholder.template.iter_fields_mut())
    }

    /// Whether a template builds text from paths, in the member `name` or, with `None`, anywhere.
    pub fn has_template(&self, name: Option<&str>) -> bool {
        self.placeholders.iter().any(|Placeholder { template, member, .. }| {
            let is_selected = name.is_none_or(|name| matches!(member, Some(Segment::Member(member)) if member == name));
            is_selected && template.iter_fields().any(Field::is_value) && !template.is_single_path()
        })
    }

    /// Whether the expression reads only columns that a partial row omits.
    pub fn is_unavailable(&self, view: EventView) -> Result<bool, String> {
        Ok(view.pending.is_partial_row && are_unavailable(self.placeholders.iter(), view)?)
    }

    /// Returns the members that read only columns that a partial row omits.
    #[inline]
    pub fn list_unavailable_members(&self, view: EventView) -> Result<Vec<&Segment>, String> {
        let mut members = Vec::new();
        if view.pending.is_partial_row {
            for placeholders in self.placeholders.chunk_by(|a, b| a.member == b.member) {
                if are_unavailable(placeholders.iter(), view)? {
                    members.push(placeholders[0].member.as_ref().ok_or(UNAVAILABLE_ERROR)?);
                }
            }
        }
        Ok(members)
    }

    /// Appends to `out`, and overwrites `buffer`. The error is the reason why the record is poison.
    #[inline]
    pub fn write_json(&self, view: EventView, buffer: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<(), String> {
        for Placeholder { prefix, template, .. } in &self.placeholders {
            out.extend_from_slice(prefix);
            template.write_json(view, buffer, out)?;
        }
        out.extend_from_slice(&self.suffix);
        Ok(())
    }
}

/// Fails if only some of the columns are omitted, since the result could be neither written nor omitted without loss.
fn are_unavailable<'a>(placeholders: impl Iterator<Item = &'a Placeholder>, view: EventView) -> Result<bool, String> {
    let (mut has_omitted, mut has_present) = (false, false);
    for field in placeholders.flat_map(|placeholder| placeholder.template.iter_fields()) {
        if let Field::Value(path, _) = field {
            let is_omitted = path.is_empty() || Cursor::new(view.get_value()).is_omitted(&path[..1]);
            (has_omitted, has_present) = (has_omitted || is_omitted, has_present || path.is_empty() || !is_omitted);
        }
    }
    if has_omitted && has_present { Err(UNAVAILABLE_ERROR.into()) } else { Ok(has_omitted) }
}
