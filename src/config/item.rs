//! One value of the config file, with a reader for each type.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use toml::Spanned;
use toml::de::DeValue;

use super::expand::{Quote, expand_references};
use super::secrets::{ConfigSnapshot, SecretFile, is_credential_key};
use super::url_quote::{quote_for_url, quote_for_url_list};
use super::{Document, Location, Table, collect_all, suggest_name};
use crate::json::{self, Constant};

#[derive(Clone)]
pub struct Item<'a> {
    document: &'a Document<'a>,
    value: &'a Spanned<DeValue<'a>>,
    /// The dotted key of this value. Empty for the root table.
    key: String,
}

impl<'a> Item<'a> {
    pub(super) fn new_root(document: &'a Document<'a>, value: &'a Spanned<DeValue<'a>>) -> Self {
        Item { document, value, key: String::new() }
    }

    pub fn get_location(&self) -> Location {
        self.document.locate_span(&self.value.span())
    }

    /// Records an error and returns `None`. `reason` follows the key in the message, as in "must be a string".
    pub fn report_invalid<T>(&self, reason: impl Display) -> Option<T> {
        self.report_error(reason, None)
    }

    pub fn report_invalid_with_help<T>(&self, reason: impl Display, help: impl Display) -> Option<T> {
        self.report_error(reason, Some(help.to_string()))
    }

    fn report_error<T>(&self, reason: impl Display, help: Option<String>) -> Option<T> {
        let subject = if self.key.is_empty() { "the file".to_owned() } else { format!("`{}`", self.key) };
        self.document.report_error(&self.value.span(), format!("{subject} {reason}"), help);
        None
    }

    fn report_type_mismatch<T>(&self, expected: &str) -> Option<T> {
        self.report_invalid(format!("must be {expected}, and its type is {}", self.value.get_ref().type_str()))
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    /// Whether the table is written as `{ … }`, rather than with a dotted key or a header.
    pub fn is_inline_table(&self) -> bool {
        self.document.text[self.value.span()].starts_with('{')
    }

    pub fn is_list(&self) -> bool {
        self.value.get_ref().is_array()
    }

    pub fn is_string(&self) -> bool {
        self.value.get_ref().is_str()
    }

    /// Reads a string without interpolation, for test data and messages.
    pub fn read_verbatim(&self) -> Option<&'a str> {
        self.value.get_ref().as_str().or_else(|| self.report_type_mismatch("a string"))
    }

    pub fn read_string(&self) -> Option<String> {
        self.read_expanded(|_, value, _| value)
    }

    /// A URL, in which each interpolated value is percent-encoded for its component.
    pub fn read_url_text(&self) -> Option<String> {
        self.read_expanded(quote_for_url)
    }

    /// As [`Item::read_url_text`], for a comma-separated list.
    pub fn read_url_list_text(&self) -> Option<String> {
        self.read_expanded(quote_for_url_list)
    }

    /// A text that differs between two reads of the file if this value does, other than by a rotated credential. It may
    /// contain secrets.
    pub fn compute_fingerprint(&self) -> String {
        match self.value.get_ref() {
            DeValue::String(text) if is_credential_key(&self.key) => format!("{text:?}"),
            DeValue::String(_) => format!("{:?}", self.read_string()),
            DeValue::Array(_) => format!("{:?}", self.read_each(|item| Some(item.compute_fingerprint()))),
            _ => self.document.text[self.value.span()].to_owned(),
        }
    }

    /// Reads a template. Braces in interpolated values are doubled, so that they stay literal.
    pub fn read_template(&self) -> Option<String> {
        self.read_expanded(|_, value, _| value.replace('{', "{{").replace('}', "}}"))
    }

    fn read_expanded(&self, quote: Quote) -> Option<String> {
        let expanded = expand_references(
            self.read_verbatim()?,
            |path| self.track_file(self.document.get_directory().join(path)),
            |name| std::env::var(name).ok(),
            quote,
        );
        for error in expanded.as_ref().err().into_iter().flatten() {
            self.report_invalid::<()>(format!("cannot be interpolated: {error}"));
        }
        expanded.ok()
    }

    /// Reads a string, number or boolean as text, so that numbers and booleans can also come from `${…}`.
    pub fn read_scalar(&self) -> Option<String> {
        match self.value.get_ref() {
            DeValue::String(_) => self.read_string(),
            DeValue::Integer(number) => match i128::from_str_radix(number.as_str(), number.radix()) {
                Ok(number) => Some(number.to_string()),
                Err(_) if number.radix() == 10 => Some(number.as_str().trim_start_matches('+').to_owned()),
                Err(_) => self.report_invalid("is too large"),
            },
            DeValue::Float(number) => Some(number.as_str().trim_start_matches('+').to_owned()),
            DeValue::Boolean(value) => Some(value.to_string()),
            DeValue::Datetime(time) => Some(time.to_string()),
            _ => self.report_type_mismatch("a string, number or boolean"),
        }
    }

    /// Reads a scalar with `parse`. `expected` describes the valid values in the error message.
    pub fn read_parsed<T>(&self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        parse(self.read_scalar()?.trim()).or_else(|| self.report_invalid(format!("must be {expected}")))
    }

    pub fn read_bool(&self) -> Option<bool> {
        self.read_parsed("true or false", |text| text.to_lowercase().parse().ok())
    }

    pub fn read_integer(&self, range: RangeInclusive<i64>) -> Option<i64> {
        let expected = match *range.end() {
            i64::MAX => format!("an integer of at least {}", range.start()),
            end => format!("an integer from {} to {end}", range.start()),
        };
        self.read_parsed(&expected, |text| text.parse().ok().filter(|number| range.contains(number)))
    }

    pub fn read_duration(&self) -> Option<Duration> {
        let valid_range = Duration::from_millis(1)..=Duration::from_secs(30 * 86_400);
        self.read_parsed("a duration from 1ms to 30d, such as \"300ms\" or \"1m\"", |text| {
            // Lowercase the text, because `humantime` parses `M` as months.
            humantime::parse_duration(&text.to_lowercase()).ok().filter(|duration| valid_range.contains(duration))
        })
    }

    pub fn read_size(&self, min_bytes: usize) -> Option<usize> {
        self.read_parsed(
            &format!("a size of at least {}, such as \"64MiB\"", bytesize::ByteSize(min_bytes as u64)),
            |text| usize::try_from(text.parse::<bytesize::ByteSize>().ok()?.0).ok().filter(|&size| size >= min_bytes),
        )
    }

    /// Reads a path, resolved against the config file's directory.
    pub fn read_path(&self) -> Option<PathBuf> {
        match self.read_string()? {
            path if path.is_empty() => self.report_invalid("must not be empty"),
            path => Some(self.document.get_directory().join(path)),
        }
    }

    /// Records that this value depends on the file at `path`, so that it is watched if this is a credential. Must
    /// precede the read, so that no change is missed. Returns `path`.
    pub fn track_file(&self, path: PathBuf) -> PathBuf {
        self.document.secret_files.borrow_mut().extend(SecretFile::new(&self.key, path.clone()));
        path
    }

    /// The document's text, and the secret files that its readers have tracked so far.
    pub fn create_snapshot(&self) -> ConfigSnapshot {
        ConfigSnapshot { text: self.document.text.into(), secret_files: self.document.secret_files.borrow().clone() }
    }

    /// Reads the contents of the file at this path.
    pub fn read_file_bytes(&self) -> Option<Vec<u8>> {
        std::fs::read(self.track_file(self.read_path()?))
            .map_or_else(|error| self.report_invalid(format!("names a file that cannot be read: {error}")), Some)
    }

    /// Like [`Item::read_file_bytes`], for UTF-8 text.
    pub fn read_file_text(&self) -> Option<String> {
        let text = String::from_utf8(json::strip_bom(&self.read_file_bytes()?).to_vec());
        text.ok().or_else(|| self.report_invalid_with_help("names a file that is not UTF-8", "save it as UTF-8"))
    }

    /// Reads a path. Returns `Some(None)` for `-`, which means stdin or stdout.
    pub fn read_path_or_dash(&self) -> Option<Option<PathBuf>> {
        if self.read_string()? == "-" { Some(None) } else { self.read_path().map(Some) }
    }

    pub fn read_regex<T>(&self, compile: impl FnOnce(&str) -> Result<T, regex::Error>) -> Option<T> {
        // Only the last line of the message has the cause. The others quote the pattern.
        let format_cause =
            |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        compile(&self.read_string()?).map_or_else(
            |error| self.report_invalid(format!("is not a regular expression: {}", format_cause(error))),
            Some,
        )
    }

    /// Reads one of the names in `choices`, ignoring ASCII case.
    pub fn read_choice<T: Clone>(&self, choices: &[(&'static str, T)]) -> Option<T> {
        let text = self.read_string()?;
        let names = choices.iter().map(|choice| choice.0);
        let found = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(text.trim()));
        found.map(|choice| choice.1.clone()).or_else(|| {
            let list = names.clone().map(|name| format!("\"{name}\"")).collect::<Vec<_>>().join(", ");
            let help = suggest_name(&text, names).map(|suggestion| format!("did you mean \"{suggestion}\"?"));
            self.report_error(format!("must be one of {list}"), help)
        })
    }

    pub fn read_list(&self) -> Option<Vec<Item<'a>>> {
        let values = self.value.get_ref().as_array().or_else(|| self.report_type_mismatch("a list"))?;
        Some(values.iter().map(|value| Item { value, ..self.clone() }).collect())
    }

    /// Reads each element of a list. Any other value is read as a list of one element.
    pub fn read_each<T>(&self, read: impl FnMut(&Item<'a>) -> Option<T>) -> Option<Vec<T>> {
        let items = if self.is_list() { self.read_list()? } else { vec![self.clone()] };
        collect_all(items.iter().map(read))
    }

    pub fn read_table(&self) -> Option<Table<'a>> {
        let table = self.value.get_ref().as_table().or_else(|| self.report_type_mismatch("a table"))?;
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        let entries = entries.into_iter().map(|(name, value)| {
            let name: &str = name.get_ref();
            let dot = if self.key.is_empty() { "" } else { "." };
            (name, Item { document: self.document, value, key: format!("{}{dot}{}", self.key, name.escape_debug()) })
        });
        Some(Table::new(self.clone(), entries.collect()))
    }

    /// Returns the values of a table by dotted key, so that `a.b = 1` and `"a.b" = 1` are equivalent. Recurses into the
    /// nested tables for which `should_descend` returns true.
    pub fn flatten_table(&self, should_descend: &dyn Fn(&str, &Item) -> bool) -> Option<Vec<(String, Item<'a>)>> {
        let mut flat = Vec::new();
        for (name, item) in self.read_table()?.get_entries() {
            if item.is_table() && should_descend(name, &item) {
                flat.extend(
                    item.flatten_table(should_descend)?
                        .into_iter()
                        .map(|(rest, item)| (format!("{name}.{rest}"), item)),
                );
            } else {
                flat.push((name.to_owned(), item));
            }
        }
        Some(flat)
    }

    /// Reads the constant of a predicate.
    pub fn read_constant(&self) -> Option<Constant> {
        match self.value.get_ref() {
            DeValue::Boolean(value) => Some(Constant::Bool(*value)),
            DeValue::Integer(_) | DeValue::Float(_) => self.read_json().map(Constant::Number),
            DeValue::Datetime(_) => self.read_time().map(Constant::Time),
            DeValue::String(source_text) if source_text.starts_with("${") => {
                let text = self.read_string()?;
                let typed = match serde_json::from_str::<&serde_json::value::RawValue>(&text).map(|json| json.get()) {
                    Ok(word @ ("true" | "false")) => Some(Constant::Bool(word == "true")),
                    Ok(number) if !number.starts_with(['"', '[', '{', 'n']) => {
                        Some(Constant::Number(number.to_owned()))
                    }
                    _ => None,
                };
                // The typed interpretation comes first: as text, "10" would sort before "9".
                Some(Constant::AnyOf(typed.into_iter().chain([Constant::Text(text)]).collect()))
            }
            _ => self.read_scalar().map(Constant::Text),
        }
    }

    pub fn read_time(&self) -> Option<jiff::Timestamp> {
        self.read_parsed("a timestamp with a UTC offset, such as \"2026-07-29T10:00:00Z\"", |text| text.parse().ok())
    }

    /// Reads the value as JSON text, preserving the digits of numbers and the order of keys.
    pub fn read_json(&self) -> Option<String> {
        self.read_json_with(&Item::read_string)
    }

    /// Like [`Item::read_json`], without interpolation.
    pub fn read_verbatim_json(&self) -> Option<String> {
        self.read_json_with(&|item| item.read_verbatim().map(str::to_owned))
    }

    fn read_json_with(&self, read_string: &dyn Fn(&Item<'a>) -> Option<String>) -> Option<String> {
        let quote_string = |text: &str| serde_json::Value::from(text).to_string();
        match self.value.get_ref() {
            DeValue::String(_) => Some(quote_string(&read_string(self)?)),
            DeValue::Datetime(time) => Some(quote_string(&time.to_string())),
            DeValue::Array(_) => {
                Some(format!("[{}]", self.read_each(|item| item.read_json_with(read_string))?.join(",")))
            }
            DeValue::Table(_) => {
                let entries = self.read_table()?.get_entries().into_iter();
                let members = entries
                    .map(|(name, item)| Some(format!("{}:{}", quote_string(name), item.read_json_with(read_string)?)));
                Some(format!("{{{}}}", collect_all(members)?.join(",")))
            }
            _ => self.read_parsed("a finite number", |text| {
                json::validate_json(text.as_bytes()).ok().map(|_| text.to_owned())
            }),
        }
    }
}
