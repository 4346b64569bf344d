//! Reads a TOML file and reports all of its errors at once, each with its line and a suggestion.
//!
//! A reader returns `None` only after it has recorded an error, and callers continue to validate the other keys.
//! Messages never include the file's lines or the value of a `${…}`, since either may be a secret.

mod errors;
mod expand;
mod item;
mod offline;
mod secrets;
mod table;
mod url_quote;

use std::cell::RefCell;
use std::ops::Range;
use std::path::{Path, PathBuf};

pub use errors::{ConfigError, ConfigErrors, Location, suggest_name};
pub use item::Item;
pub use secrets::{ConfigSnapshot, SecretFile};
pub use table::Table;
use toml::de::{DeTable, DeValue};

/// How to read a connection setting that cannot be interpolated, as when its variable is unset.
#[derive(Clone, Copy, PartialEq)]
pub enum Connections {
    /// It is an error.
    Required,
    /// It is replaced with a placeholder.
    Optional,
}

/// The file being read and the errors recorded so far.
struct Document<'a> {
    file: &'a Path,
    text: &'a str,
    line_starts: Vec<usize>,
    errors: RefCell<Vec<ConfigError>>,
    secret_files: RefCell<Vec<SecretFile>>,
}

impl Document<'_> {
    fn locate_span(&self, span: &Range<usize>) -> Location {
        Location { file: self.file.to_owned(), line: self.line_starts.partition_point(|&start| start <= span.start) }
    }

    fn report_error(&self, span: &Range<usize>, message: String, help: Option<String>) {
        self.errors.borrow_mut().push(ConfigError { location: self.locate_span(span), message, help });
    }

    fn get_directory(&self) -> PathBuf {
        self.file.parent().unwrap_or(Path::new("")).to_owned()
    }
}

/// Calls `read` with the file's root table. Its result is returned even if there are errors, so that the caller can
/// continue validation.
pub fn read_file<T>(
    file: &Path,
    connections: Connections,
    read: impl FnOnce(&Table) -> Option<T>,
) -> (Option<T>, ConfigErrors) {
    match std::fs::read_to_string(file) {
        Ok(text) => read_document(file, &text, connections, read),
        Err(error) => {
            let location = Location { file: file.to_owned(), line: 0 };
            let help = (error.kind() == std::io::ErrorKind::InvalidData).then(|| "save it as UTF-8".to_owned());
            (
                None,
                ConfigErrors(vec![ConfigError { location, message: format!("cannot read the file: {error}"), help }]),
            )
        }
    }
}

/// Like [`read_file`], with `text` as the contents of `file`.
pub fn read_text<T>(file: &Path, text: &str, read: impl FnOnce(&Table) -> Option<T>) -> (Option<T>, ConfigErrors) {
    read_document(file, text, Connections::Required, read)
}

fn read_document<T>(
    file: &Path,
    text: &str,
    connections: Connections,
    read: impl FnOnce(&Table) -> Option<T>,
) -> (Option<T>, ConfigErrors) {
    let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(offset, _)| offset + 1)).collect();
    let document = Document { file, text, line_starts, errors: RefCell::default(), secret_files: RefCell::default() };
    let (mut root, syntax_errors) = DeTable::parse_recoverable(text);
    for error in syntax_errors {
        document.report_error(&error.span().unwrap_or(0..0), format!("invalid TOML: {}", error.message()), None);
    }
    if connections == Connections::Optional {
        offline::replace_unresolved_settings(root.get_mut(), &document.get_directory());
    }
    let root = toml::Spanned::new(0..0, DeValue::Table(root.into_inner()));
    let value = Item::new_root(&document, &root).read_table().and_then(|table| read(&table));
    let mut errors = document.errors.take();
    errors.sort_by_key(|error| error.location.line);
    // Further errors on the line of a syntax error are caused by it, so they are dropped.
    errors.dedup_by(|later, first| {
        later.location == first.location
            && (first.message.starts_with("invalid TOML") || first.message == later.message)
    });
    (value, ConfigErrors(errors))
}

/// Like collecting into an `Option<Vec<T>>`, but does not short-circuit, so that every reader reports its errors.
pub fn collect_all<T>(results: impl IntoIterator<Item = Option<T>>) -> Option<Vec<T>> {
    results.into_iter().collect::<Vec<_>>().into_iter().collect()
}
