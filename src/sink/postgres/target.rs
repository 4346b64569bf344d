//! The table's definition from the catalog, and the mapping from JSON members to columns.

use std::collections::HashMap;

use anyhow::{Context, bail, ensure};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row};

use super::config::{ConflictAction, PostgresConfig};
use super::sql::{format_identifier, quote_identifier};
use super::time::TimeType;
use super::value::ColumnKind;
use crate::observe::escape_control_chars;

const TABLE_SQL: &str = "
    SELECT nspname::text, relname::text, relkind IN ('r', 'p') AS is_table,
        NOT (relrowsecurity OR relhasrules) AS is_plain,
        relhastriggers, nspname IN ('pg_catalog', 'information_schema') AS is_system,
        ARRAY(SELECT attname::text FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey)
            WHERE conrelid = c.oid AND contype = 'p' ORDER BY attnum) AS primary_key,
        has_table_privilege(c.oid, 'DELETE') AS may_delete
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = $1 AND relkind IN ('r', 'p', 'v', 'f')";

/// `layers` recurses from a column's type through its domains, and from an array to its element type.
const COLUMNS_SQL: &str = "
    SELECT attname::text AS name, attnum, format_type(atttypid, atttypmod) AS declared, base, leaf, is_array, rounds,
        atthasdef OR attidentity <> '' OR domain_default AS has_default,
        attidentity = 'a' AS is_always_identity,
        coalesce((SELECT ' COLLATE ' || oid::regcollation FROM pg_collation
            WHERE oid = attcollation AND NOT collisdeterministic), '') AS collate_clause,
        has_column_privilege(attrelid, attnum, 'INSERT') AS may_insert,
        has_column_privilege(attrelid, attnum, 'UPDATE') AS may_update,
        has_column_privilege(attrelid, attnum, 'SELECT') AS may_select
    FROM pg_attribute, LATERAL (
        WITH RECURSIVE layers(id, depth, inside) AS (
            SELECT atttypid, 0, false
            UNION ALL
            SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, depth + 1, inside OR typtype <> 'd'
            FROM layers JOIN pg_type ON oid = id WHERE typtype = 'd' OR typcategory = 'A' AND NOT inside
        )
        SELECT min(format_type(id, -1)) FILTER (WHERE typtype <> 'd' AND NOT inside) AS base,
            (array_agg(id ORDER BY depth DESC))[1] AS leaf, bool_or(inside) AS is_array,
            bool_and(typcategory IN ('N', 'D', 'T')) AS rounds,
            bool_or(typdefault IS NOT NULL AND NOT inside) AS domain_default
        FROM layers JOIN pg_type ON oid = id
    ) types
    WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum";

/// Whether ON CONFLICT has an index for these columns.
const UNIQUE_INDEX_SQL: &str = "
    SELECT EXISTS (
        SELECT FROM pg_index, LATERAL (SELECT (indkey::int2[])[0:indnkeyatts - 1] AS columns) k
        WHERE indrelid = $1 AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL
            AND columns @> $2 AND columns <@ $2
    )";

#[derive(Default)]
pub struct Target {
    /// The name for error and log messages.
    pub name: String,
    pub sql_name: String,
    /// All columns except generated ones.
    pub columns: Vec<Column>,
    pub key: Vec<usize>,
    pub version_column: Option<usize>,
    pub ignores_conflicts: bool,
    /// COPY does not support views, rules or row security.
    pub supports_copy: bool,
    pub can_delete: bool,
    /// Also true for both tables of a foreign key.
    pub has_triggers: bool,
    by_exact_name: HashMap<Vec<u8>, usize>,
    /// `None` if the lowercase name matches several columns.
    by_folded_name: HashMap<Vec<u8>, Option<usize>>,
}

pub struct Column {
    pub name: String,
    pub kind: ColumnKind,
    pub is_array: bool,
    pub declared_type: String,
    /// The type that its text is cast to. It has no length, because a cast truncates a value that an assignment
    /// rejects.
    pub cast_type: String,
    /// A COLLATE clause, if the collation is nondeterministic.
    pub collation: String,
    pub has_default: bool,
    pub is_always_identity: bool,
}

impl Column {
    fn from_row(row: &Row, is_table: bool) -> Column {
        let kind = match Type::from_oid(row.get("leaf")) {
            Some(Type::JSON | Type::JSONB) => ColumnKind::Json,
            Some(Type::BYTEA) => ColumnKind::Bytes,
            Some(Type::INT2 | Type::INT4 | Type::INT8) => ColumnKind::Integer,
            Some(Type::DATE) => ColumnKind::Time(TimeType::Date, None),
            Some(Type::TIME) => ColumnKind::Time(TimeType::Time, None),
            Some(Type::TIMETZ) => ColumnKind::Time(TimeType::TimeWithZone, None),
            Some(Type::TIMESTAMP) => ColumnKind::Time(TimeType::Timestamp, None),
            Some(Type::TIMESTAMPTZ) => ColumnKind::Time(TimeType::TimestampWithZone, None),
            Some(Type::INTERVAL) => ColumnKind::Time(TimeType::Interval, None),
            _ => ColumnKind::Other,
        };
        // A view does not expose the defaults of its base table.
        let has_default = row.get::<_, bool>("has_default") || !is_table;
        Column {
            name: row.get("name"),
            kind,
            is_array: row.get("is_array"),
            declared_type: row.get("declared"),
            cast_type: row.get("base"),
            collation: row.get("collate_clause"),
            has_default,
            is_always_identity: row.get("is_always_identity"),
        }
    }
}

impl Target {
    pub fn new(schema: &str, table: &str, columns: Vec<Column>) -> Target {
        let (mut by_exact_name, mut by_folded_name) = (HashMap::new(), HashMap::new());
        for (index, column) in columns.iter().enumerate() {
            by_exact_name.insert(column.name.clone().into_bytes(), index);
            let entry = by_folded_name.entry(column.name.to_ascii_lowercase().into_bytes());
            entry.and_modify(|other| *other = None).or_insert(Some(index));
        }
        let name = escape_control_chars(&format!("{schema}.{table}")).into_owned();
        let sql_name = format!("{}.{}", quote_identifier(schema), quote_identifier(table));
        Target { name, sql_name, columns, by_exact_name, by_folded_name, ..Target::default() }
    }

    /// Loads the definition of the table with OID `id`. The error is a [`tokio_postgres::Error`], or else the reason
    /// that the sink cannot write to the table.
    pub async fn load(client: &Client, config: &PostgresConfig, id: Option<u32>) -> anyhow::Result<Target> {
        let table = client.query_typed_opt(TABLE_SQL, &[(&id, Type::OID)]).await?;
        let (table, is_template) = (table.context("the table does not exist")?, config.table.is_none());
        // An unqualified name is looked up in pg_catalog first.
        ensure!(!(is_template && table.get::<_, bool>("is_system")), "a template cannot name a system table");
        let is_table: bool = table.get("is_table");
        let rows = client.query_typed(COLUMNS_SQL, &[(&id, Type::OID)]).await?;
        let columns = rows.iter().map(|row| Column::from_row(row, is_table)).collect();
        let mut target = Target::new(table.get("nspname"), table.get("relname"), columns);
        target.ignores_conflicts = config.on_conflict == ConflictAction::Ignore;
        target.supports_copy = is_table && !target.ignores_conflicts && table.get::<_, bool>("is_plain");
        target.can_delete = table.get("may_delete");
        target.has_triggers = table.get("relhastriggers");
        let primary_key: Vec<String> = table.get("primary_key");
        ensure!(!(config.uses_primary_key && primary_key.is_empty()), "the table has no primary key");
        target.key = target.resolve_columns(if config.uses_primary_key { &primary_key } else { &config.key })?;
        target.version_column = target.resolve_columns(config.version_column.as_slice())?.pop();
        if let Some(column) = target.version_column.filter(|column| target.key.contains(column)) {
            bail!("the `version_column` {} is part of `key`", format_identifier(&target.columns[column].name));
        }
        for (name, unit) in &config.units {
            // The tables of a template have different columns.
            let index = match target.resolve_columns(std::slice::from_ref(name)) {
                Err(_) if is_template => continue,
                columns => columns?[0],
            };
            match &mut target.columns[index].kind {
                ColumnKind::Time(_, column_unit) => *column_unit = Some(*unit),
                _ if is_template => {}
                _ => bail!("the column {} in `units` is not a date, time or interval", format_identifier(name)),
            }
        }
        let listed = target.resolve_columns(config.columns.as_deref().unwrap_or_default())?;
        if let Some(&column) = target.key.iter().find(|&column| !listed.is_empty() && !listed.contains(column)) {
            bail!("the key column {} is not in `columns`", format_identifier(&target.columns[column].name));
        }

        let privileges: &[_] = match (target.key.is_empty(), target.ignores_conflicts) {
            (true, _) => &["insert"],
            (false, true) => &["insert", "select"],
            (false, false) => &["insert", "update", "select"],
        };
        for &privilege in privileges {
            let is_granted = |row: &Row| row.get::<_, bool>(format!("may_{privilege}").as_str());
            let mut required = listed.iter().filter(|&column| privilege != "update" || !target.key.contains(column));
            if !rows.iter().any(is_granted) || !required.all(|&column| is_granted(&rows[column])) {
                bail!("the user lacks the {} privilege", privilege.to_uppercase());
            }
        }
        if is_table && !target.key.is_empty() {
            let attribute_numbers: Vec<i16> = target.key.iter().map(|&column| rows[column].get("attnum")).collect();
            let found = client
                .query_typed_one(UNIQUE_INDEX_SQL, &[(&id, Type::OID), (&attribute_numbers, Type::INT2_ARRAY)])
                .await?;
            if !found.get::<_, bool>(0) {
                ensure!(!config.uses_primary_key, "the table's primary key is deferrable or not valid");
                bail!("the table has no primary key or unique index on exactly the columns of `key`");
            }
        }
        // Keys that round to the same value at the column's precision are equal.
        for &column in target.key.iter().filter(|&&column| rows[column].get::<_, bool>("rounds")) {
            target.columns[column].cast_type = rows[column].get("declared");
        }
        Ok(target)
    }

    fn resolve_columns(&self, names: &[String]) -> anyhow::Result<Vec<usize>> {
        let mut found = Vec::new();
        for name in names {
            match self.find_column(name.as_bytes(), 0, &mut Vec::new()) {
                Some((column, _)) if !found.contains(&column) => found.push(column),
                Some(_) => bail!("the column {} is named twice", format_identifier(name)),
                None => bail!("the table has no writable column {}", format_identifier(name)),
            }
        }
        Ok(found)
    }

    /// Returns the column named `name`, or else the only case-insensitive match, and whether the match is exact.
    /// `index_hint` is tried first, because members are usually in column order. `lowercase` is a scratch buffer.
    #[inline]
    pub fn find_column(&self, name: &[u8], index_hint: usize, lowercase: &mut Vec<u8>) -> Option<(usize, bool)> {
        if self.columns.get(index_hint).is_some_and(|column| column.name.as_bytes() == name) {
            return Some((index_hint, true));
        }
        self.by_exact_name.get(name).map(|&column| (column, true)).or_else(|| {
            lowercase.clear();
            lowercase.extend(name.iter().map(u8::to_ascii_lowercase));
            self.by_folded_name.get(lowercase.as_slice()).copied().flatten().map(|column| (column, false))
        })
    }
}
