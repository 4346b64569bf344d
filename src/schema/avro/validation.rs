//! Errors for JSON values that do not match an Avro schema.

use std::fmt::Display;

use super::node::{NameTable, NodeId};
use crate::json::ValidationError;

/// The maximum length of an unknown member's name in an error.
const MAX_NAME_BYTES: usize = 64;
/// The maximum number of union branches that an error lists.
const MAX_LISTED_BRANCHES: usize = 8;

#[cold]
pub fn build_type_error(expected: impl Display) -> ValidationError {
    ValidationError::new(format!("must be {expected}"))
}

/// A `name` that is not a valid field name is probably record content, so it is omitted.
pub fn build_unknown_member_error(name: &[u8]) -> ValidationError {
    let error = ValidationError::new("is not a field in the schema");
    let is_valid_name = matches!(name.first(), Some(b'a'..=b'z' | b'A'..=b'Z' | b'_'))
        && name.len() <= MAX_NAME_BYTES
        && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_valid_name { error.with_member(name) } else { error.with_wildcard() }
}

pub fn build_union_error(branches: &NameTable<NodeId>) -> ValidationError {
    let mut names: Vec<&str> = branches.entries.iter().take(MAX_LISTED_BRANCHES).map(|branch| &*branch.name).collect();
    names.extend((branches.entries.len() > MAX_LISTED_BRANCHES).then_some("..."));
    build_type_error(format!("a value of a branch of the union [{}]", names.join(", ")))
}
