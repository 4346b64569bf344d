//! The error for a value that does not match a schema.

use std::borrow::Cow;

/// Limits of [`ValidationError::into_message`] and [`ValidationError::with_member`], which bound the message size.
const MAX_PATH_SEGMENTS: usize = 16;
const MAX_NAME_BYTES: usize = 64;

/// A path and a reason. Each `with_*` method prepends a path segment as the error propagates, so success does not
/// allocate. Boxed, so that a `Result` fits in registers.
#[derive(Debug, PartialEq, Eq)]
pub struct ValidationError(Box<Details>);

#[derive(Debug, PartialEq, Eq)]
struct Details {
    reason: Cow<'static, str>,
    /// Innermost first.
    segments: Vec<String>,
}

impl From<&'static str> for ValidationError {
    #[cold]
    fn from(reason: &'static str) -> ValidationError {
        ValidationError::new(reason)
    }
}

impl ValidationError {
    /// `reason` is the predicate of a sentence whose subject is the path, such as `must be a string`.
    #[cold]
    pub fn new(reason: impl Into<Cow<'static, str>>) -> ValidationError {
        ValidationError(Box::new(Details { reason: reason.into(), segments: Vec::new() }))
    }

    /// Prepends a member name from the input. It is truncated to 64 bytes, and quoted unless it matches `\w+` in ASCII.
    #[cold]
    pub fn with_member(self, name: impl AsRef<[u8]>) -> ValidationError {
        let name = name.as_ref();
        let name = String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]);
        let is_plain = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        self.with_segment(if is_plain { format!(".{name}") } else { format!("[{name:?}]") })
    }

    /// Prepends a name from a schema, in full. It is quoted only if the path syntax requires it.
    #[cold]
    pub fn with_field(self, name: &str) -> ValidationError {
        let needs_quotes = name.is_empty() || name.contains(['.', '[', ']']) || name.contains(char::is_control);
        let segment = if needs_quotes { format!("[{}]", serde_json::Value::from(name)) } else { format!(".{name}") };
        self.with_segment(segment)
    }

    #[cold]
    pub fn with_index(self, index: usize) -> ValidationError {
        self.with_segment(format!("[{index}]"))
    }

    /// Prepends `[*]` in place of a key that is record content.
    #[cold]
    pub fn with_wildcard(self) -> ValidationError {
        self.with_segment("[*]".to_owned())
    }

    fn with_segment(mut self, segment: String) -> ValidationError {
        self.0.segments.push(segment);
        self
    }

    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    /// Returns the complete path without a root, such as `.items[2].qty`.
    pub fn format_path(&self) -> String {
        self.0.segments.iter().rev().map(String::as_str).collect()
    }

    /// Formats `root`, the first 16 path segments and the reason as a sentence.
    pub fn into_message(self, root: &str) -> String {
        let Details { reason, segments } = *self.0;
        let ellipsis = if segments.len() > MAX_PATH_SEGMENTS { "…" } else { "" };
        let path = root.to_owned() + &segments.into_iter().rev().take(MAX_PATH_SEGMENTS).collect::<String>();
        format!("{}{ellipsis} {reason}", if path.is_empty() { "the input" } else { path.trim_start_matches('.') })
    }
}
