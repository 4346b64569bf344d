//! Builds the statements that write rows. Their parameters are text arrays, one per column.

use super::rows::RowGroup;
use super::target::{Column, Target};
use crate::observe::escape_control_chars;

pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Formats an identifier for an error or log message.
pub fn format_identifier(name: &str) -> String {
    format!("`{}`", escape_control_chars(name))
}

fn join_columns(columns: &[usize], separator: &str, format_column: impl Fn(usize) -> String) -> String {
    columns.iter().map(|&column| format_column(column)).collect::<Vec<_>>().join(separator)
}

fn format_column_names(target: &Target, columns: &[usize]) -> String {
    join_columns(columns, ", ", |column| quote_identifier(&target.columns[column].name))
}

fn format_aliases(columns: &[usize]) -> String {
    join_columns(columns, ", ", |column| format!("c{column}"))
}

/// Builds a query that converts the parameters to rows: `n` is the row index from 0, and `c3` is the table's column 3.
fn build_source_query(target: &Target, columns: &[usize]) -> String {
    let values = columns.iter().zip(1..).map(|(&column, parameter)| {
        let Column { cast_type, collation, .. } = &target.columns[column];
        format!("unnest(${parameter})::{cast_type}{collation} AS c{column}")
    });
    format!("SELECT generate_series(0, cardinality($1) - 1) AS n, {}", values.collect::<Vec<_>>().join(", "))
}

fn build_key_condition(target: &Target) -> String {
    join_columns(&target.key, " AND ", |column| {
        format!("t.{} = s.c{column}", quote_identifier(&target.columns[column].name))
    })
}

/// Builds a query for the rows that share a key. Only the server can compare keys, because different texts may be equal
/// values. For each such key it returns the row indexes, the highest version first.
pub fn build_duplicate_query(target: &Target, columns: &[usize]) -> String {
    let (source, key) = (build_source_query(target, columns), format_aliases(&target.key));
    let order = target.version_column.map(|column| format!(" ORDER BY c{column} DESC, n DESC")).unwrap_or_default();
    format!("SELECT array_agg(n{order}) FROM ({source}) s GROUP BY {key} HAVING count(*) > 1")
}

pub fn build_delete(target: &Target) -> String {
    format!(
        "DELETE FROM {} t USING ({}) s WHERE {}",
        target.sql_name,
        build_source_query(target, &target.key),
        build_key_condition(target)
    )
}

pub fn build_copy(target: &Target, columns: &[usize]) -> String {
    format!("COPY {} ({}) FROM STDIN", target.sql_name, format_column_names(target, columns))
}

/// Builds an insert, or an upsert if the target has a key.
pub fn build_insert(target: &Target, row_group: &RowGroup) -> String {
    let (table, columns) = (&target.sql_name, &row_group.columns);
    let (source, column_names, values) =
        (build_source_query(target, columns), format_column_names(target, columns), format_aliases(columns));
    let insert = format!("INSERT INTO {table} AS t ({column_names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM s");
    if target.key.is_empty() {
        let conflict = if target.ignores_conflicts { " ON CONFLICT DO NOTHING" } else { "" };
        return format!("WITH s AS ({source}) {insert}{conflict}");
    }
    let is_updatable = |column: &usize| {
        !target.ignores_conflicts && !target.key.contains(column) && !target.columns[*column].is_always_identity
    };
    // Whether the stored row has a higher version than the new row: in `s`, and in `excluded`.
    let [is_stale, is_excluded_stale] = target.version_column.map_or(["false"; 2].map(String::from), |column| {
        let name = quote_identifier(&target.columns[column].name);
        [format!("(t.{name} > s.c{column}) IS TRUE"), format!("(t.{name} > excluded.{name}) IS TRUE")]
    });
    let updated_columns: Vec<_> = columns.iter().copied().filter(is_updatable).collect();
    let build_assignments = |new: &dyn Fn(usize, &str) -> String| {
        join_columns(&updated_columns, ", ", |column| {
            let name = quote_identifier(&target.columns[column].name);
            let new = new(column, &name);
            if row_group.has_absent[column] {
                format!("{name} = coalesce({new}, t.{name})")
            } else {
                format!("{name} = {new}")
            }
        })
    };
    let (action, existing) = if updated_columns.is_empty() {
        ("NOTHING".to_owned(), format!("SELECT s.n FROM {table} t, s WHERE {}", build_key_condition(target)))
    } else {
        let from_source = build_assignments(&|column, _| format!("s.c{column}"));
        (
            format!(
                "UPDATE SET {} WHERE NOT {is_excluded_stale}",
                build_assignments(&|_, name| format!("excluded.{name}"))
            ),
            format!(
                "UPDATE {table} t SET {from_source} FROM s WHERE {} AND NOT {is_stale} RETURNING s.n",
                build_key_condition(target)
            ),
        )
    };
    let conflict = format!("ON CONFLICT ({}) DO {action}", format_column_names(target, &target.key));
    // Postgres checks constraints before it detects a conflict, so rows with an absent column try an update first.
    if row_group.has_absent.contains(&true) {
        let is_new = format!(
            "n NOT IN (SELECT n FROM old) AND NOT EXISTS (SELECT FROM {table} t WHERE {} AND {is_stale})",
            build_key_condition(target)
        );
        format!("WITH s AS ({source}), old AS ({existing}) {insert} WHERE {is_new} {conflict}")
    } else {
        format!("WITH s AS ({source}) {insert} {conflict}")
    }
}

/// Builds a query that fails if `column` would reject the single value in the parameter. Unlike a cast,
/// `json_to_record` does not truncate text.
pub fn build_value_check(column: &Column) -> String {
    let Column { cast_type, declared_type, .. } = column;
    format!(
        "SELECT $1[1]::{cast_type} IS NULL, v IS NULL \
         FROM json_to_record(json_build_object('v', $1[1])) r(v {declared_type})"
    )
}
