//! The Postgres sink's configuration.

use std::sync::Arc;
use std::time::Duration;

use super::server::Server;
use super::session::{Fence, Session};
use super::sql::quote_identifier;
use super::target::Target;
use super::time::TimeUnit;
use crate::config::{Item, Table, collect_all};

#[derive(Clone)]
pub struct PostgresConfig {
    /// Empty for a sink that only inserts, or that `uses_primary_key`.
    pub(super) key: Vec<String>,
    pub(super) uses_primary_key: bool,
    pub(super) on_conflict: ConflictAction,
    /// An event updates a row only if its value in this column is at least the row's.
    pub(super) version_column: Option<String>,
    /// For date and time columns that take numbers.
    pub(super) units: Vec<(String, TimeUnit)>,
    /// `None` for "auto".
    pub(super) columns: Option<Vec<String>>,
    /// The quoted table name: in its original letter case, and case-folded as by Postgres. `None` for a template, whose
    /// events each have a quoted name.
    pub(super) table: Option<[String; 2]>,
    pub(super) server: Server,
    pub(super) ack_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ConflictAction {
    Update,
    Ignore,
}

impl PostgresConfig {
    /// `columns` has the column names if they are listed. The caller has parsed `table` if it `is_template`.
    pub fn from_table(
        table: &Table,
        is_template: bool,
        columns: Option<Vec<String>>,
        ack_timeout: Duration,
    ) -> Option<PostgresConfig> {
        let name = table.read_required("table", |item| match is_template {
            true => Some(None),
            false => item.read_parsed("a name such as orders or sales.orders", parse_table_name).map(Some),
        });
        let key = table.get("key").map_or(Some(Vec::new()), |item| read_key(&item, columns.as_deref()));
        let uses_primary_key = table.read_optional("use_primary_key", |item| match item.read_bool()? {
            true if table.get("key").is_some() => item.report_invalid("conflicts with `key`: set only one of them"),
            is_enabled => Some(is_enabled),
        });
        let uses_primary_key = uses_primary_key.unwrap_or(false);
        let is_keyed = uses_primary_key || table.get("key").is_some();
        let actions = [("update", ConflictAction::Update), ("ignore", ConflictAction::Ignore)];
        let on_conflict = table.read_optional("on_conflict", |item| match item.read_choice(&actions)? {
            ConflictAction::Update if !is_keyed => {
                item.report_invalid("can be \"update\" only with `key` or `use_primary_key`")
            }
            action => Some(action),
        });
        let on_conflict = on_conflict.unwrap_or(ConflictAction::Update);
        let version_column = table.read_optional("version_column", |item| match is_keyed {
            true if on_conflict == ConflictAction::Ignore => {
                item.report_invalid("has no effect with `on_conflict = \"ignore\"`")
            }
            true if !item.is_string() => item.report_invalid("must name one column"),
            true => read_key(item, columns.as_deref())?.pop(),
            false => item.report_invalid("needs `key` or `use_primary_key`"),
        });
        let units = table.read_optional("units", read_units).unwrap_or_default();
        let server = Server::from_table(table)?;
        Some(PostgresConfig {
            key: key?,
            uses_primary_key,
            on_conflict,
            version_column,
            units,
            columns,
            table: name?,
            server,
            ack_timeout,
        })
    }

    pub fn rotate_credentials(&mut self, new: &PostgresConfig) -> anyhow::Result<()> {
        self.server.rotate_credentials(&new.server)
    }

    /// Connects and checks the table, its columns, its unique key and the privileges. It blocks, and writes nothing.
    pub fn check_connection(&self) -> anyhow::Result<String> {
        let address = &self.server.address;
        if self.table.is_none() {
            Session::begin(None, self, Fence::random(), &[]).map_err(anyhow::Error::msg)?;
            return Ok(format!("{address} is reachable; each table is checked when an event names it"));
        }
        let target = self.fetch_target("")?;
        let lacks_delete_privilege = !target.key.is_empty() && !target.can_delete;
        let note =
            if lacks_delete_privilege { " (without the DELETE privilege, so a tombstone would stall)" } else { "" };
        Ok(format!("table {} at {address}{note}", target.name))
    }

    /// Returns the key columns of the sink's table, or of the `table` that its template has rendered. It blocks.
    pub fn fetch_key_columns(&self, table: Option<&str>) -> anyhow::Result<Vec<String>> {
        let target = self.fetch_target(table.unwrap_or_default())?;
        Ok(target.key.iter().map(|&column| target.columns[column].name.clone()).collect())
    }

    fn fetch_target(&self, table: &str) -> anyhow::Result<Arc<Target>> {
        let session = Session::begin(None, self, Fence::random(), &[table]).map_err(anyhow::Error::msg)?;
        let index = session.catalog.find_index(table).expect("the first table of a transaction is loaded");
        Ok(session.catalog.targets[index.map_err(anyhow::Error::msg)?].clone())
    }

    /// Returns the quoted names to look up, in order, for an event's `table`, which is empty without a template.
    pub(super) fn get_lookup_names<'a>(&'a self, table: &'a str) -> [&'a str; 2] {
        self.table.as_ref().map_or([table; 2], |names| names.each_ref().map(String::as_str))
    }
}

fn read_units(item: &Item) -> Option<Vec<(String, TimeUnit)>> {
    collect_all(
        item.read_table()?
            .get_entries()
            .iter()
            .map(|(column, unit)| Some((column.to_string(), unit.read_choice(&TimeUnit::NAMES)?))),
    )
}

fn read_key(item: &Item, columns: Option<&[String]>) -> Option<Vec<String>> {
    let key = item.read_each(Item::read_string)?;
    if key.is_empty() || key.iter().any(String::is_empty) {
        return item.report_invalid("must name one or more columns");
    }
    let is_listed = |name: &str| columns.is_none_or(|all| all.iter().any(|column| column.eq_ignore_ascii_case(name)));
    if key.iter().all(|name| is_listed(name)) {
        Some(key)
    } else {
        item.report_invalid("names a column that is not in `columns`")
    }
}

/// Parses `table` or `schema.table`, either part of which may be in double quotes.
pub(super) fn parse_table_name(text: &str) -> Option<[String; 2]> {
    let part = r#"("(?:[^"\x00]|"")+"|[^".\x00]+)"#;
    let captures = regex::Regex::new(&format!(r"^(?:{part}\.)?{part}$")).ok()?.captures(text)?;
    Some([str::to_owned as fn(&str) -> String, str::to_ascii_lowercase].map(|fold| {
        let parts = captures.iter().skip(1).flatten().map(|part| part.as_str());
        let quoted =
            parts.map(|part| if part.starts_with('"') { part.to_owned() } else { quote_identifier(&fold(part)) });
        quoted.collect::<Vec<_>>().join(".")
    }))
}
