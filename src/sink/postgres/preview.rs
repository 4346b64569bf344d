//! What the sink would do with an event, as far as that is known without the table's definition.

use serde::Serialize;

use super::PostgresConfig;
use super::rows::{IgnoredMembers, Rows};
use super::target::{Column, Target};
use super::value::ColumnKind;
use crate::json::{self, Cursor};
use crate::record::Message;

#[derive(Debug, PartialEq, Serialize)]
pub struct RowPreview {
    /// `insert`, `upsert` or `delete`.
    pub operation: &'static str,
    pub table: String,
    /// The key columns as JSON text. `None` for an insert, and for an upsert by primary key.
    pub key: Option<String>,
}

impl PostgresConfig {
    /// `table` is the name that a template has rendered. The error is the reason that the sink would reject `message`.
    pub fn preview_row(&self, message: Message, table: Option<&str>) -> Result<RowPreview, String> {
        let table = remove_needless_quotes(self.get_lookup_names(table.unwrap_or_default())[0]);
        let (operation, key) = match (message.value(), message.key().unwrap_or(b"null")) {
            (None, key) if self.uses_primary_key => ("delete", Some(check_primary_key(key)?)),
            (None, key) => ("delete", self.extract_key(message, key, &table)?),
            (Some(row), _) => {
                let is_keyed = self.uses_primary_key || !self.key.is_empty();
                (if is_keyed { "upsert" } else { "insert" }, self.extract_key(message, row, &table)?)
            }
        };
        Ok(RowPreview { operation, table, key })
    }

    /// Converts `message` as the sink does, for a table that has a JSON column for each member of `row`.
    fn extract_key(&self, message: Message, row: &[u8], table: &str) -> Result<Option<String>, String> {
        let required = || self.key.iter().chain(&self.version_column);
        let members = Cursor::new(row).iter_members().map(|member| String::from_utf8_lossy(&member.0).into_owned());
        let others = members.filter(|member| !required().any(|name| name.eq_ignore_ascii_case(member)));
        let mut target = Target::new("", "", required().cloned().chain(others).map(build_json_column).collect());
        target.name = table.to_owned();
        target.key = (0..self.key.len()).collect();
        target.version_column = self.version_column.as_ref().map(|_| self.key.len());
        let (mut rows, mut key) = (Rows::new(&target), Vec::new());
        rows.push(message, &mut IgnoredMembers::default())?;
        for (column, name) in self.key.iter().enumerate() {
            key.push(if column == 0 { b'{' } else { b',' });
            json::write_string(&mut key, name.as_bytes());
            key.push(b':');
            key.extend_from_slice(rows.get_text(0, column).unwrap_or_default());
        }
        Ok((!key.is_empty()).then(|| format!("{}}}", String::from_utf8_lossy(&key))))
    }
}

/// Rejects a tombstone's `key` if it cannot match any primary key.
fn check_primary_key(key: &[u8]) -> Result<String, String> {
    if key == b"null" || key.starts_with(b"{") && Cursor::new(key).iter_members().all(|member| member.1 == b"null") {
        return Err("the tombstone has no value for the primary key".into());
    }
    Ok(String::from_utf8_lossy(key).into_owned())
}

fn build_json_column(name: String) -> Column {
    Column {
        name,
        kind: ColumnKind::Json,
        is_array: false,
        declared_type: "json".into(),
        cast_type: "json".into(),
        collation: String::new(),
        has_default: false,
        is_always_identity: false,
    }
}

/// Returns `sales.orders` for `"sales"."orders"`, and `quoted_name` if a part has punctuation other than `_`.
fn remove_needless_quotes(quoted_name: &str) -> String {
    let parts: Vec<_> = quoted_name[1..quoted_name.len() - 1].split("\".\"").collect();
    let is_word = |part: &&str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
    if parts.iter().all(is_word) { parts.join(".") } else { quoted_name.to_owned() }
}
