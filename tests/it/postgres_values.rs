//! Deletes, nulls, zeros, times and versions in a Postgres table.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::postgres::{
    assert_reasons, build_numbered_rows, build_row, build_rows, build_tombstone, create_pipeline, deliver_records,
};
use crate::records::build_record_line;
use crate::support::postgres::Postgres;

const KEYED_TABLE: &str = "table = 't'\nkey = 'id'\n";

#[test]
#[ignore = "needs Postgres"]
fn protobuf_defaults_and_unset_fields_overwrite_older_values() {
    let database = Postgres::start(19471);
    database.execute_sql("CREATE TABLE t (id text PRIMARY KEY, balance bigint, active bool, roles text[], note text)");
    let schema = "syntax = 'proto3'; message Account { string id = 1; int64 balance = 2; bool active = 3; \
                  repeated string roles = 4; optional string note = 5; }";
    let explicit_columns =
        ["id", "balance", "active", "roles", "note"].map(|name| format!("columns.{name} = 'value.{name}'\n"));
    for columns in [String::new(), explicit_columns.concat()] {
        let directory = create_pipeline(&database.url(), &format!("{KEYED_TABLE}{columns}"));
        let config =
            directory.read_file("p.toml").replace("format =", "decoder = 'protobuf'\nschema = 'a.proto'\nformat =");
        directory.write_file("p.toml", config).write_file("a.proto", schema);
        for (message, expected) in [
            (&b"\x0a\x01x\x10\x64\x18\x01\x22\x05admin\x2a\x01n"[..], "x|100|t|{admin}|n"),
            (b"\x0a\x01x", "x|0|f|{}|"),
        ] {
            directory
                .run_with_stdin(
                    "run p.toml",
                    build_record_line(json!({ "value": { "base64": BASE64_STANDARD.encode(message) } })),
                )
                .assert_success();
            assert_eq!(database.execute_sql("TABLE t"), expected);
        }
    }
}

#[test]
#[ignore = "needs Postgres"]
fn tombstone_deletes_through_a_condition_and_with_a_json_key() {
    let database = Postgres::start(19472);
    database.execute_sql("CREATE TABLE t (id text PRIMARY KEY, region text)");
    let condition = "where = { 'value.region' = 'eu' }";
    for sink in [format!("{KEYED_TABLE}{condition}"), format!("{KEYED_TABLE}[[step]]\n{condition}")] {
        for key in ["A1", r#"{"id":"A1"}"#, r#""A1""#] {
            assert_reasons(&deliver_records(&database, &sink, &build_row(r#"{"id":"A1","region":"eu"}"#)), &[]);
            assert_eq!(database.execute_sql("TABLE t"), "A1|eu");
            assert_reasons(&deliver_records(&database, &sink, &build_tombstone(Some(key))), &[]);
            assert_eq!(database.execute_sql("TABLE t"), "", "{key}");
        }
    }
    assert_reasons(
        &deliver_records(&database, KEYED_TABLE, &build_tombstone(Some(r#"{"other":1}"#))),
        &["no value for the key column"],
    );
}

#[test]
#[ignore = "needs Postgres"]
fn null_parent_clears_a_column_and_an_omitted_one_does_not() {
    let database = Postgres::start(19473);
    database.execute_sql("CREATE TABLE t (id int PRIMARY KEY, customer text, item text)");
    let sink = format!(
        "{KEYED_TABLE}columns = {{ id = 'value.id', customer = 'value.customer.id', item = 'value.items[0]' }}"
    );
    for (value, expected) in [
        (r#"{"id":1,"customer":{"id":"c7"},"items":["a"]}"#, "1|c7|a"),
        (r#"{"id":1,"customer":{}}"#, "1|c7|a"),
        (r#"{"id":1,"customer":null}"#, "1||a"),
        (r#"{"id":1,"items":[]}"#, "1||"),
    ] {
        assert_reasons(&deliver_records(&database, &sink, &build_row(value)), &[]);
        assert_eq!(database.execute_sql("TABLE t"), expected, "{value}");
    }
}

#[test]
#[ignore = "needs Postgres"]
fn number_in_a_time_column_needs_a_unit_and_offsets_become_utc() {
    let database = Postgres::start(19479);
    for (column_type, unit, value, expected) in [
        ("timestamptz", "", "1700000101", Err("without a unit")),
        ("timestamptz", "", r#""1700000101""#, Err("without a unit")),
        ("time", "", "120000", Err("without a unit")),
        ("date[]", "", "[19782]", Err("without a unit")),
        ("interval", "", "90000000", Err("without a unit")),
        ("timestamptz", "seconds", "1700000101.5", Ok("2023-11-14 22:15:01.5+00")),
        ("timestamp", "ms", r#""-1""#, Ok("1969-12-31 23:59:59.999")),
        ("time", "milliseconds", "120000", Ok("00:02:00")),
        ("time", "seconds", "120000", Err("out of range")),
        ("date", "days", "19782", Ok("2024-02-29")),
        ("date", "", r#""20240229""#, Ok("2024-02-29")),
        ("interval", "us", "-90000000", Ok("-00:01:30")),
        ("timestamp", "", r#""2026-07-29T10:00:00+09:00""#, Ok("2026-07-29 01:00:00")),
        ("timestamp", "", r#""2026-07-29 10:00:00.5-03""#, Ok("2026-07-29 13:00:00.5")),
        ("timestamp", "", r#""Wed, 29 Jul 2026 10:00:00 +0900""#, Ok("2026-07-29 01:00:00")),
        ("timestamp", "", r#""2026-07-29 10:00:00 JST""#, Err("time zone")),
        ("timestamp", "", r#""2026-07-29 10:00 PM""#, Ok("2026-07-29 22:00:00")),
        ("time", "", r#""10:00:00+09:00""#, Ok("01:00:00")),
    ] {
        database.execute_sql(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (at {column_type})"));
        let units = if unit.is_empty() { String::new() } else { format!("units.at = '{unit}'") };
        let reasons =
            deliver_records(&database, &format!("table = 't'\n{units}"), &build_row(&format!(r#"{{"at":{value}}}"#)));
        assert_reasons(&reasons, expected.err().as_slice());
        assert_eq!(database.execute_sql("TABLE t"), expected.unwrap_or_default(), "{value}");
    }
}

#[test]
#[ignore = "needs Postgres"]
fn version_column_and_on_conflict_give_the_same_rows_in_one_transaction_as_in_many() {
    let database = Postgres::start(19475);
    database.execute_sql("CREATE TABLE t (id int PRIMARY KEY, v int, a int NOT NULL, b int)");
    let events = [
        build_row(r#"{"id":1,"v":10,"a":1}"#),
        build_row(r#"{"id":1,"v":9,"a":2}"#),
        build_row(r#"{"id":2,"v":5,"a":1}"#),
        build_row(r#"{"id":2,"v":4,"b":4}"#),
        build_row(r#"{"id":2,"v":6,"a":6}"#),
        build_row(r#"{"id":3,"v":9,"a":1}"#),
        build_tombstone(Some("3")),
        build_row(r#"{"id":3,"v":1,"a":2}"#),
        build_row(r#"{"id":3,"v":1,"a":3}"#),
    ];
    for (setting, expected) in
        [("version_column = 'v'", "1|10|1|\n2|6|6|\n3|1|3|"), ("on_conflict = 'ignore'", "1|10|1|\n2|5|1|\n3|1|2|")]
    {
        for chunk_size in [1, events.len()] {
            for chunk in events.chunks(chunk_size) {
                assert_reasons(&deliver_records(&database, &format!("{KEYED_TABLE}{setting}"), &chunk.concat()), &[]);
            }
            assert_eq!(database.execute_sql("TABLE t ORDER BY id; TRUNCATE t"), expected, "{setting} {chunk_size}");
        }
    }
    assert_reasons(
        &deliver_records(&database, &format!("{KEYED_TABLE}version_column = 'v'"), &build_row(r#"{"id":1,"a":1}"#)),
        &["version_column"],
    );
    assert_reasons(&deliver_records(&database, "table = 't'\non_conflict = 'ignore'", &events[0].repeat(300)), &[]);
    assert_eq!(database.execute_sql("TABLE t"), "1|10|1|");
}

#[test]
#[ignore = "needs Postgres"]
fn exhausted_sequence_is_a_stall() {
    let database = Postgres::start(19476);
    database.execute_sql(
        "CREATE SEQUENCE s MAXVALUE 2; SELECT setval('s', 2); CREATE TABLE t (id int, n int DEFAULT nextval('s'))",
    );
    let directory = create_pipeline(&database.url(), "table = 't'");
    let mut process = directory.spawn_process("run p.toml --json");
    process.write_stdin(build_numbered_rows(0..3));
    drop(process.child.stdin.take());
    process.wait_for_log("SQLSTATE 2200H");
    database.execute_sql("ALTER SEQUENCE s NO MAXVALUE");
    assert_eq!(process.wait().assert_success().get_record_counts(), [3, 3, 0, 0]);
}

#[test]
#[ignore = "needs Postgres"]
fn row_security_is_poison_for_one_row_and_a_stall_for_all() {
    let database = Postgres::start(19477);
    database.execute_sql("CREATE TABLE t (id int); ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY");
    let directory = create_pipeline(&database.url(), "table = 't'");
    let mut process = directory.spawn_process("run p.toml --json");
    process.write_stdin(build_rows(&[r#"{"id":1}"#, r#"{"id":2}"#, r#"{"id":3}"#]));
    drop(process.child.stdin.take());
    process.wait_for_log("it accepts no later event either");
    assert_eq!(directory.read_file("dead-letters"), "");
    database.execute_sql("CREATE POLICY odd ON t USING (true) WITH CHECK (id % 2 = 1)");
    assert_eq!(process.wait().assert_success().get_record_counts(), [3, 2, 0, 1]);
    assert_eq!(database.execute_sql("SELECT DISTINCT id FROM t ORDER BY id"), "1\n3");
}

#[test]
fn url_accepts_libpq_parameters_and_names_an_unknown_one() {
    let check_url = |query: &str| {
        create_pipeline(&format!("postgres://u@127.0.0.1/d?{query}"), "table = 't'").run_command("check p.toml")
    };
    check_url("gssencmode=disable&client_encoding=UTF8").assert_success();
    check_url("application_name=a&pool_size=5").assert_exit_code(2).assert_stderr_contains("`pool_size`");
    check_url("client_encoding=latin1").assert_exit_code(2).assert_stderr_contains("client_encoding of utf8");
}
