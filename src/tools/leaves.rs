//! Compares JSON texts leaf by leaf, so that a difference can be shown by its path.

use std::collections::BTreeMap;
use std::fmt;

use console::style;
use serde::Serialize;
use serde_json::value::RawValue;

use super::truncate_for_terminal;
use crate::json::{compare_numbers, unquote_string};

const MAX_PATH_LENGTH: usize = 300;

/// Maps each path to the JSON text of its scalar or empty container.
pub type Leaves = BTreeMap<String, String>;

#[derive(Debug, Serialize)]
pub struct Change {
    pub path: String,
    pub before: Option<Box<RawValue>>,
    pub after: Option<Box<RawValue>>,
}

/// `json` must be valid JSON. `path` is the prefix of all returned paths.
pub fn collect_leaves(path: &str, json: &str) -> Leaves {
    let mut leaves = Leaves::new();
    insert_leaves(path, json.trim(), &mut leaves);
    leaves
}

fn insert_leaves(path: &str, json: &str, leaves: &mut Leaves) {
    // Each leaf stores its full path, so a subtree whose path exceeds `MAX_PATH_LENGTH` is treated as one leaf.
    if path.len() > MAX_PATH_LENGTH {
        return drop(leaves.insert(path.to_owned(), json.to_owned()));
    }
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).unwrap_or_default();
    let elements: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
    if members.is_empty() && elements.is_empty() {
        let is_container = json.starts_with(['{', '[']);
        leaves.insert(path.to_owned(), if is_container { json.split_whitespace().collect() } else { json.to_owned() });
    }
    for (name, value) in members {
        let is_bare_key = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        let path = match (is_bare_key, path) {
            (true, "") => name,
            (true, _) => format!("{path}.{name}"),
            (false, _) => format!("{path}[{}]", serde_json::Value::from(name)),
        };
        insert_leaves(&path, value.get(), leaves);
    }
    for (index, value) in elements.iter().enumerate() {
        insert_leaves(&format!("{path}[{index}]"), value.get(), leaves);
    }
}

/// Numbers and strings are compared by value, not by their JSON text.
pub fn diff_leaves(before: &Leaves, after: &Leaves) -> Vec<Change> {
    let is_equal = |a: &[u8], b: &[u8]| match (a[0], b[0]) {
        (b'-' | b'0'..=b'9', b'-' | b'0'..=b'9') => compare_numbers(a, b).is_eq(),
        (b'"', b'"') => unquote_string(a) == unquote_string(b),
        _ => a == b,
    };
    let to_raw_value = |text: Option<&String>| RawValue::from_string(text?.clone()).ok();
    let mut paths: Vec<_> = before.keys().chain(after.keys().filter(|path| !before.contains_key(*path))).collect();
    paths.sort();
    let changed = paths.into_iter().filter(|&path| {
        !before.get(path).zip(after.get(path)).is_some_and(|(a, b)| is_equal(a.as_bytes(), b.as_bytes()))
    });
    changed
        .map(|path| Change {
            path: path.clone(),
            before: to_raw_value(before.get(path)),
            after: to_raw_value(after.get(path)),
        })
        .collect()
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let path = truncate_for_terminal(&self.path);
        let [before, after] =
            [&self.before, &self.after].map(|text| text.as_ref().map(|text| truncate_for_terminal(text.get())));
        match (before, after) {
            (Some(before), Some(after)) => {
                write!(f, "{} {path}: {} → {}", style("~").yellow(), style(before).red(), style(after).green())
            }
            (Some(before), None) => write!(f, "{} {path}: {}", style("-").red(), style(before).red()),
            (_, after) => write!(f, "{} {path}: {}", style("+").green(), style(after.unwrap_or_default()).green()),
        }
    }
}
