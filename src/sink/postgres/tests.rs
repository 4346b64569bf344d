use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use tokio_postgres::config::SslMode;

use super::PostgresConfig;
use super::config::parse_table_name;
use super::query::trim_statement;
use super::rows::{IgnoredMembers, Rows};
use super::target::{Column, Target};
use super::value::{self, ColumnKind};
use crate::record::Messages;

fn build_target(names: &[&str], key: &[usize]) -> Target {
    let column = |name: &&str| Column {
        name: (*name).to_owned(),
        kind: ColumnKind::Other,
        is_array: false,
        declared_type: "text".into(),
        cast_type: "text".into(),
        collation: String::new(),
        has_default: name.starts_with("default"),
        is_always_identity: false,
    };
    let mut target = Target::new("public", "t", names.iter().map(column).collect());
    target.key = key.to_vec();
    target
}

/// `None` is a tombstone for the key 1.
fn build_rows<'a>(target: &'a Target, values: &[Option<&str>]) -> Result<Rows<'a>, String> {
    let (mut messages, mut rows) = (Messages::default(), Rows::new(target));
    for (index, value) in values.iter().enumerate() {
        messages.push(Some(b"1"), value.map(str::as_bytes), None);
        rows.push(messages.get(index), &mut IgnoredMembers::default())?;
    }
    Ok(rows)
}

#[test]
fn converts_json_values_to_postgres_text() {
    for (json, kind, is_array, expected) in [
        (r#""a\"\n""#, ColumnKind::Other, false, Ok("a\"\n")),
        (r#""a""#, ColumnKind::Json, false, Ok(r#""a""#)),
        ("1.10", ColumnKind::Other, false, Ok("1.10")),
        ("12.00", ColumnKind::Integer, false, Ok("12")),
        ("12.01", ColumnKind::Integer, false, Ok("12.01")),
        (r#""/wAQ""#, ColumnKind::Bytes, false, Ok(r"\xff0010")),
        (r#"["/w==", null]"#, ColumnKind::Bytes, true, Ok(r#"{"\\xff",NULL}"#)),
        (r#"[["NULL"], ["\"\\"]]"#, ColumnKind::Other, true, Ok(r#"{{"NULL"},{"\"\\"}}"#)),
        (r#"[[1],"a"]"#, ColumnKind::Json, true, Ok(r#"{"[1]","\"a\""}"#)),
        ("[]", ColumnKind::Integer, true, Ok("{}")),
        ("1", ColumnKind::Integer, true, Err("is not an array")),
        (r#""?""#, ColumnKind::Bytes, false, Err("is not a base64 string")),
        (r#"["\u0000"]"#, ColumnKind::Other, true, Err("has a NUL character, which Postgres cannot store")),
    ] {
        let mut out = Vec::new();
        let result = value::write_value(&mut out, json.as_bytes(), kind, is_array);
        assert_eq!(result.map(|()| str::from_utf8(&out).unwrap()), expected, "{json}");
    }
}

#[test]
fn exact_column_name_overrides_case_insensitive_match() {
    let target = build_target(&["id", "ab", "AB"], &[]);
    let values = [r#"{"id":1,"ID":2,"Ab":3}"#, r#"{"ID":2,"id":1,"AB":"\t\\"}"#, r#"{"Id":3}"#].map(Some);
    let lines = build_rows(&target, &values).unwrap().to_copy_text(&[0, 1, 2], &[0, 1, 2]);
    assert_eq!(str::from_utf8(&lines).unwrap(), "1\t\\N\t\\N\n1\t\\N\t\\t\\\\\n3\t\\N\t\\N\n");
    assert!(build_rows(&target, &[Some(r#"{"x":1}"#)]).is_err_and(|reason| reason.contains("any column")));
}

#[test]
fn groups_rows_unless_null_cannot_represent_absent_member() {
    let values = [r#"{"k":1,"a":1}"#, r#"{"k":2,"b":null}"#, r#"{"k":3}"#, r#"{"k":4,"default":1}"#].map(Some);
    for (key, expected) in [(vec![], vec![vec![0, 1, 2], vec![3]]), (vec![0], vec![vec![0, 2], vec![1], vec![3]])] {
        let target = build_target(&["k", "a", "b", "default"], &key);
        let groups = build_rows(&target, &values).unwrap().group_rows(&[0, 1, 2, 3]);
        assert_eq!(groups.into_iter().map(|row_group| row_group.rows).collect::<Vec<_>>(), expected);
    }
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    /// An event is a tombstone, or sets one of two columns to its index.
    #[test]
    fn deduplication_is_equivalent_to_sequential_writes(events in prop::collection::vec(0..3usize, 1..8)) {
        let target = build_target(&["k", "c1", "c2"], &[0]);
        let texts: Vec<_> =
            events.iter().zip(0..).map(|(column, n)| format!(r#"{{"k":1,"c{column}":{n}}}"#)).collect();
        let values: Vec<_> =
            texts.iter().zip(&events).map(|(text, &column)| (column > 0).then_some(text.as_str())).collect();
        let mut rows = build_rows(&target, &values).unwrap();
        let (deleted, written) = rows.deduplicate(&[(0..events.len()).collect()]);
        let find_last = |kind: usize| events.iter().rposition(|&column| column == kind);
        let cell = |column: usize| {
            find_last(column).filter(|&n| Some(n) > find_last(0)).map_or("\\N".into(), |n| n.to_string())
        };
        let expected = if events.ends_with(&[0]) { String::new() } else { format!("{}\t{}\n", cell(1), cell(2)) };
        prop_assert_eq!(deleted, Vec::from_iter(find_last(0)));
        prop_assert_eq!(rows.to_copy_text(&written.concat(), &[1, 2]), expected.into_bytes());
    }
}

#[test]
fn parses_table_name_as_written_and_case_folded() {
    assert_eq!(parse_table_name("Sales.Orders").unwrap(), [r#""Sales"."Orders""#, r#""sales"."orders""#]);
    assert_eq!(parse_table_name(r#""A.""b""#).unwrap(), [r#""A.""b""#; 2]);
    for name in ["", "a.", "a.b.c", "\"a", "a\"; --"] {
        assert_eq!(parse_table_name(name), None, "{name}");
    }
}

fn parse_config(url: &str) -> Result<PostgresConfig, String> {
    let text = format!("url = '{url}'\ntable = 't'");
    let (config, errors) = crate::config::read_text(Path::new("p.toml"), &text, |table| {
        PostgresConfig::from_table(table, false, None, Duration::MAX)
    });
    errors.into_result(config).map_err(|errors| format!("{errors:?}"))
}

#[test]
fn requires_tls_unless_server_is_local_or_sslmode_overrides() {
    for (url, mode) in [
        ("postgres://u@localhost/d", SslMode::Disable),
        ("postgres://u@[::1]:5433/d", SslMode::Disable),
        ("postgres:///d?host=/run/postgresql&sslmode=require", SslMode::Disable),
        ("postgres://u@localhost/d?sslrootcert=system", SslMode::Require),
        ("postgres://u@localhost/d?hostaddr=192.0.2.1", SslMode::Require),
        ("postgres://u@localhost,db.invalid/d", SslMode::Require),
        ("postgresql://u@db.invalid/d?sslmode=prefer", SslMode::Prefer),
    ] {
        assert_eq!(parse_config(url).unwrap().server.config.get_ssl_mode(), mode, "{url}");
    }
}

#[test]
fn error_does_not_quote_invalid_url() {
    for url in ["postgres://u:a@secret@db/d", "postgres://u:secret/d", "postgres://db?password=a&secret=b", "secret"] {
        assert!(parse_config(url).is_err_and(|errors| !errors.contains("secret")), "{url}");
    }
}

#[test]
fn only_canonical_key_texts_are_known_to_be_distinct() {
    for (declared_type, keys, expected) in [
        ("text", [r#""a""#, r#""A""#], true),
        ("text", [r#""a""#, r#""\u0061""#], false),
        ("citext", [r#""a""#, r#""A""#], false),
        ("bigint", ["0", "10"], true),
        ("bigint", ["7", "7.0"], false),
        ("bigint", ["7", r#""07""#], false),
        ("bigint", ["7", r#"" 7""#], false),
        ("bigint", ["0", "-0"], false),
    ] {
        let mut target = build_target(&["id"], &[0]);
        target.columns[0].declared_type = declared_type.into();
        target.columns[0].kind = if declared_type == "bigint" { ColumnKind::Integer } else { ColumnKind::Other };
        let values = keys.map(|key| format!(r#"{{"id":{key}}}"#));
        let rows = build_rows(&target, &values.each_ref().map(|value| Some(value.as_str()))).unwrap();
        assert_eq!(rows.has_distinct_keys(), expected, "{declared_type} {keys:?}");
    }
}

#[test]
fn trims_semicolons_and_comments_after_a_statement() {
    for (query, expected) in [
        ("SELECT 1", "SELECT 1"),
        ("SELECT 1 ; -- it's done; \n;", "SELECT 1"),
        ("SELECT 1; /* a /* nested */ ' */", "SELECT 1"),
        ("SELECT '--;', \"/*\";", "SELECT '--;', \"/*\""),
        (r"SELECT E'a''\';--', '\';", r"SELECT E'a''\';--', '\'"),
        ("SELECT $a$ $$;--$a$, b$c$;", "SELECT $a$ $$;--$a$, b$c$"),
        ("SELECT 1 -- a\n+ 2 -- b", "SELECT 1 -- a\n+ 2"),
        ("SELECT 1 /* unclosed", "SELECT 1 /* unclosed"),
        (" ; -- nothing", ""),
    ] {
        assert_eq!(trim_statement(query), expected);
    }
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn trimming_keeps_any_string_literal(text in r#"[;'"$/*\\\n Eé-]{0,12}"#, suffix in r"(;| |--x'\n|/\*;\*/){0,4}") {
        let statement = format!("SELECT '{}'", text.replace('\'', "''"));
        let query = format!("{statement}{suffix}");
        prop_assert_eq!(trim_statement(&query), statement.as_str());
        prop_assert!(text.starts_with(trim_statement(&text)));
    }
}
