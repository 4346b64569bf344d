//! The Postgres sink, tested against Debian's PostgreSQL server.

use std::ops::Range;

use serde_json::{Value, json};

use crate::records::build_record_line;
use crate::support::postgres::Postgres;
use crate::support::*;

/// Creates a pipeline that reads the `records` format from stdin. `sink` holds additional sink keys, optionally
/// followed by `[delivery]` and its keys.
pub fn create_pipeline(url: &str, sink: &str) -> TestDirectory {
    let (sink, delivery) = sink.split_once("[delivery]").unwrap_or((sink, ""));
    TestDirectory::new(&format!(
        "{FROM_STDIN}format = 'records'\n{TO_DEAD_LETTERS}[delivery]\nbackoff = ['20ms']\n{delivery}\n\
         [sink.db]\ntype = 'postgres'\nurl = '{url}'\n{sink}\n"
    ))
}

pub fn build_row(value: &str) -> String {
    build_record_line(json!({ "value": value }))
}

pub fn build_rows(values: &[&str]) -> String {
    values.iter().copied().map(build_row).collect()
}

pub fn build_numbered_rows(ids: Range<usize>) -> String {
    ids.map(|id| build_row(&json!({ "id": id }).to_string())).collect()
}

pub fn build_tombstone(key: Option<&str>) -> String {
    build_record_line(json!({ "key": key, "value": null }))
}

/// Runs a pipeline to completion and returns the dead letter reasons. Asserts that neither they nor the log contain
/// "hush", which marks sensitive values.
#[track_caller]
pub fn deliver_records(database: &Postgres, sink: &str, input: &str) -> Vec<String> {
    let directory = create_pipeline(&database.url(), sink);
    let log = directory.run_with_stdin("run p.toml", input).assert_success().stderr;
    let get_reason = |dead_letter: &Value| dead_letter["failure"]["reason"].as_str().unwrap().to_owned();
    let reasons: Vec<_> = parse_json_lines(&directory.read_file("dead-letters")).iter().map(get_reason).collect();
    assert!(!format!("{log}{reasons:?}").contains("hush"), "{log}{reasons:?}");
    reasons
}

#[track_caller]
pub fn assert_reasons(reasons: &[String], expected: &[&str]) {
    let all_match = reasons.len() == expected.len()
        && reasons.iter().zip(expected).all(|(reason, substring)| reason.contains(substring));
    assert!(all_match, "expected reasons containing {expected:#?}, got {reasons:#?}");
}

#[test]
#[ignore = "needs Postgres"]
fn values_and_identifiers_are_written_unchanged() {
    let database = Postgres::start(19450);
    database.execute_sql(
        "CREATE TABLE types (id int GENERATED ALWAYS AS IDENTITY, orderid bigint, n numeric, ok bool, at timestamptz,
            j jsonb, s jsonb, tags text[], grid int[], b bytea, t text, d text DEFAULT 'default',
            e text DEFAULT 'default', twice bigint GENERATED ALWAYS AS (orderid * 2) STORED)",
    );
    let value = r#"{"orderId":21.0,"n":12345678901234567890.10,"ok":true,"at":"2026-07-29T12:00:00+02:00","j":{"a":[1]},
        "s":"x","tags":["a,\"b",null,"NULL"],"grid":[[1],[2]],"b":"/wA=","t":"\\N\t\\.\né",
        "e":null,"twice":1,"extra":1}"#;
    let expected = "21|12345678901234567890.10|t|2026-07-29 10:00:00+00|{\"a\": [1]}|\"x\"|{\"a,\\\"b\",NULL,\"NULL\"}|\
                    {{1},{2}}|\\xff00|\\N\t\\.\né|default||42";
    // A small batch uses INSERT, and a large batch uses COPY.
    for count in [1, 3000] {
        assert_reasons(&deliver_records(&database, "table = 'Types'", &build_row(value).repeat(count)), &[]);
        assert_eq!(
            database.execute_sql("SELECT DISTINCT orderid, n, ok, at, j, s, tags, grid, b, t, d, e, twice FROM types"),
            expected
        );
    }
    assert_eq!(database.execute_sql("SELECT count(DISTINCT id) FROM types"), "3001");

    database.execute_sql(
        r#"CREATE SCHEMA "My Schema"; CREATE TABLE "My Schema"."a""; b.c" ("select" text PRIMARY KEY, "x"") --" text)"#,
    );
    let sink = r#"table = 'My Schema."a""; b.c"'
        key = 'select'
        columns = { select = 'key', 'x") --' = 'value.inner.text' }"#;
    let build_record = |key: &str| {
        build_record_line(json!({ "key": key, "value": r#"{"inner":{"text":"'); DROP TABLE types; --"}}"# }))
    };
    assert_reasons(
        &deliver_records(
            &database,
            sink,
            &(build_record("$1'") + &build_record("gone") + &build_tombstone(Some("gone"))),
        ),
        &[],
    );
    assert_eq!(database.execute_sql(r#"TABLE "My Schema"."a""; b.c""#), "$1'|'); DROP TABLE types; --");
}

#[test]
#[ignore = "needs Postgres"]
fn last_event_per_key_determines_the_row() {
    let database = Postgres::start(19451);
    database.execute_sql("CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL, b int, c int DEFAULT 7)");
    let upsert = |input: String| deliver_records(&database, "table = 't'\nkey = 'id'", &input);
    let first = build_rows(&[r#"{"id":1,"a":1,"b":1}"#, r#"{"id":"1","a":2}"#]) + &build_tombstone(Some("1"));
    let second = build_rows(&[
        r#"{"id":1,"a":3}"#,
        r#"{"id":2,"a":1,"b":1,"c":1}"#,
        r#"{"id":"02","a":2}"#,
        r#"{"id":3,"a":1}"#,
    ]);
    assert_reasons(&upsert(first + &second), &[]);
    assert_eq!(database.execute_sql("TABLE t ORDER BY id"), "1|3||7\n2|2|1|1\n3|1||7");

    // An absent field leaves its column unchanged, and null clears it.
    let changes = build_rows(&[r#"{"id":1,"b":5}"#, r#"{"id":2,"b":null}"#, r#"{"id":4,"b":1}"#, r#"{"a":1}"#]);
    let reasons = upsert(changes + &build_tombstone(Some("3")) + &build_tombstone(None) + &build_tombstone(Some("\0")));
    assert_reasons(&reasons, &["23502, column `a`", "event has no value for the key", "tombstone has no value", "NUL"]);
    assert_eq!(database.execute_sql("TABLE t ORDER BY id"), "1|3|5|7\n2|2||1");

    database.execute_sql("CREATE TABLE u (id uuid, part int, n int, UNIQUE (part, id))");
    let ids = ["a", "A", "a", "A"].map(|digit| digit.repeat(32));
    let input: String = (0..4).map(|n| build_row(&json!({ "id": ids[n], "part": 0, "n": n }).to_string())).collect();
    assert_reasons(&deliver_records(&database, "table = 'u'\nkey = ['id', 'part']", &input), &[]);
    assert_eq!(database.execute_sql("SELECT n FROM u"), "3");
}

#[test]
#[ignore = "needs Postgres"]
fn only_the_invalid_row_is_poison_and_its_values_are_not_logged() {
    let database = Postgres::start(19452);
    database.execute_sql(
        "CREATE TABLE t (id int PRIMARY KEY, s varchar(6) CONSTRAINT polite CHECK (s <> 'hush'),
            n int, j jsonb, v tsvector);
        CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not %', NEW.s; END $$;
        CREATE TRIGGER veto BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.s = 'hush!') EXECUTE FUNCTION veto()",
    );
    let invalid_rows = [
        (r#"{"id":-1,"s":"hush\u0000"}"#, "column `s` has a NUL"),
        (r#"{"id":-2,"s":"hush hush"}"#, "too long (SQLSTATE 22001), in column `s`"),
        (r#"{"id":-3,"s":"hush"}"#, "constraint `polite`"),
        (r#"{"id":-4,"n":"hush"}"#, "(SQLSTATE 22P02), in column `n`"),
        (r#"{"id":-5,"j":"hush\u0000"}"#, "in column `j`"),
        (r#"{"id":-6,"v":"hush:"}"#, "in column `v`"),
        (r#"{"id":-7,"s":"hush!"}"#, "P0001"),
        (r#"["hush"]"#, "not an object"),
        (r#"{"other":"hush"}"#, "has no value for"),
    ];
    let input: String = invalid_rows
        .iter()
        .enumerate()
        .map(|(n, case)| build_row(case.0) + &build_numbered_rows(n * 400..n * 400 + 400))
        .collect();
    for sink in ["table = 't'", "table = 't'\nkey = 'id'"] {
        assert_reasons(&deliver_records(&database, sink, &input), &invalid_rows.map(|case| case.1));
        assert_eq!(database.execute_sql("SELECT count(*), min(id) FROM t; TRUNCATE t"), "3600|0");
    }
}

#[test]
#[ignore = "needs Postgres"]
fn missing_table_new_column_and_crash_lose_no_rows() {
    let database = Postgres::start(19453);
    let directory = create_pipeline(&database.url(), "table = 't'\nkey = 'id'");
    let mut process = directory.spawn_process("run p.toml --json");
    let has_rows = |count: usize| database.execute_sql("SELECT count(*) FROM t").parse::<usize>().unwrap() >= count;
    process.write_stdin(build_numbered_rows(0..1));
    process.wait_for_log("the table does not exist");
    database.execute_sql("CREATE TABLE t (id int PRIMARY KEY)");
    wait_until("the first row", || has_rows(1));

    database.execute_sql("ALTER TABLE t ADD late text");
    process.write_stdin(build_row(r#"{"id":1,"late":"seen"}"#));
    wait_until("the second row", || has_rows(2));
    assert_eq!(database.execute_sql("SELECT late FROM t WHERE id = 1"), "seen");

    // Kill the server after some rows are committed, during the statement that writes row 7000.
    database.execute_sql(
        "CREATE TABLE initial_start_time AS SELECT pg_postmaster_start_time() AS at;
        CREATE FUNCTION nap() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN PERFORM pg_sleep(600) FROM initial_start_time WHERE at = pg_postmaster_start_time(); RETURN NEW; END $$;
        CREATE TRIGGER nap BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id = 7000) EXECUTE FUNCTION nap()",
    );
    process.write_stdin(build_numbered_rows(2..10_000));
    wait_until("the slow row", || {
        database.execute_sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1"
    });
    database.kill();
    process.write_stdin(build_numbered_rows(10_000..12_000));
    database.restart();
    drop(process.child.stdin.take());
    assert_eq!(process.wait().assert_success().get_record_counts(), [12_000, 12_000, 0, 0]);
    assert_eq!(database.execute_sql("SELECT count(*) FROM t"), "12000");
}

#[test]
#[ignore = "needs Postgres"]
fn slow_table_gets_smaller_batches() {
    let database = Postgres::start(19460);
    database.execute_sql(
        "CREATE TABLE t (id int);
        CREATE FUNCTION nap() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.05); RETURN NEW; END $$;
        CREATE TRIGGER nap BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION nap()",
    );
    assert_reasons(
        &deliver_records(&database, "table = 't'\n[delivery]ack_timeout = '1s'", &build_numbered_rows(0..30)),
        &[],
    );
    database.execute_sql("ALTER ROLE CURRENT_USER SET statement_timeout = '1s'");
    assert_reasons(&deliver_records(&database, "table = 't'", &build_numbered_rows(30..60)), &[]);
    assert_eq!(database.execute_sql("SELECT count(DISTINCT id) FROM t"), "60");
}

#[test]
#[ignore = "needs Postgres"]
fn partial_update_checks_constraints_against_existing_columns() {
    let database = Postgres::start(19461);
    database.execute_sql("CREATE TABLE t (id int PRIMARY KEY, qty int DEFAULT 0, sent int CHECK (sent <= qty)); INSERT INTO t VALUES (1, 9, 0)");
    assert_reasons(&deliver_records(&database, "table = 't'\nkey = 'id'", &build_row(r#"{"id":1,"sent":3}"#)), &[]);
    assert_eq!(database.execute_sql("TABLE t"), "1|9|3");
}

#[test]
#[ignore = "needs Postgres"]
fn copy_reads_password_file_and_filters_tombstones_without_a_key() {
    let (database, directory) = (Postgres::start(19462), TestDirectory::new(""));
    database.execute_sql("CREATE TABLE t (id int)");
    let mut url = url::Url::parse(&database.url()).unwrap();
    directory.write_file("password", format!("{}\r\n", url.password().unwrap()));
    url.set_password(None).unwrap();
    let input = build_numbered_rows(0..2) + &build_record_line(json!({ "key": { "base64": "/w==" }, "value": null }));
    let output = directory
        .run_with_stdin(&format!("copy file:-?format=records {url}?table=t&password_file=password --json"), input);
    assert_eq!(output.assert_success().get_record_counts(), [3, 2, 1, 0]);
    assert_eq!(database.execute_sql("SELECT count(*) FROM t"), "2");
}

#[test]
#[ignore = "needs Postgres"]
fn timed_out_commit_is_cancelled() {
    let database = Postgres::start(19454);
    // Only the first commit hangs.
    database.execute_sql(
        "CREATE TABLE t (id int); CREATE SEQUENCE tries;
        CREATE FUNCTION nap() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN IF nextval('tries') = 1 THEN PERFORM pg_sleep(600); END IF; RETURN NEW; END $$;
        CREATE CONSTRAINT TRIGGER nap AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION nap()",
    );
    let directory = create_pipeline(&database.url(), "table = 't'\n[delivery]ack_timeout = '2s'");
    directory.run_with_stdin("run p.toml", build_numbered_rows(0..1)).assert_success();
    assert_eq!(database.execute_sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"), "0");
    assert_eq!(database.execute_sql("SELECT DISTINCT id, last_value > 1 FROM t, tries"), "0|t");
}

#[test]
#[ignore = "needs Postgres"]
fn reports_connection_and_table_errors() {
    let database = Postgres::start(19455);
    database.execute_sql(
        "CREATE TABLE t (id int PRIMARY KEY, tls bool); CREATE TABLE locked (id int);
        REVOKE INSERT ON locked FROM wasmweir;
        CREATE FUNCTION tls() RETURNS bool RETURN (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid());
        ALTER TABLE t ALTER tls SET DEFAULT tls()",
    );
    let (url, ca) = (database.url(), database.get_ca_path().display().to_string());
    let trusted_ca = format!("table = 't'\nca_file = '{ca}'");
    create_pipeline(&url, "table = 't'").run_with_stdin("run p.toml", build_numbered_rows(0..1)).assert_success();
    create_pipeline(&url, &trusted_ca).run_with_stdin("run p.toml", build_numbered_rows(1..2)).assert_success();
    create_pipeline(&format!("{url}?sslmode=verify-full&sslrootcert={ca}"), "table = 't'")
        .run_with_stdin("run p.toml", build_numbered_rows(2..3))
        .assert_success();
    assert_eq!(database.execute_sql("SELECT tls FROM t ORDER BY id"), "f\nt\nt");

    let check_connection = |url: &str, sink: &str| {
        let ProcessOutput { exit_code, stdout, stderr } =
            create_pipeline(url, sink).run_command("check p.toml --connect");
        assert!(!format!("{stdout}{stderr}").contains("hush"), "{stdout}{stderr}");
        ProcessOutput { exit_code, stderr: stdout + &stderr, stdout: String::new() }
    };
    let wrong_password = url.replace("loopback-only", "hush");
    check_connection(&wrong_password, "table = 't'\npassword = 'loopback-only'")
        .assert_success()
        .assert_stderr_contains("table public.t at 127.0.0.1:19455");
    let other_database = Postgres::start(19456);
    let other_ca = format!("table = 't'\nca_file = '{}'", other_database.get_ca_path().display());
    for (url, sink, message) in [
        (url.clone(), "table = 'none'", "the table does not exist"),
        (url.clone(), "table = 't'\nkey = 'tls'", "no primary key or unique index"),
        (url.clone(), "table = 't'\ncolumns = { none = 'key' }", "no writable column `none`"),
        (url.clone(), "table = 'locked'", "lacks the INSERT privilege"),
        (format!("{url}?options=-c%20default_transaction_read_only%3Don"), "table = 't'", "read-only"),
        (format!("{url}?sslmode=require"), "table = 't'", "certificate is not trusted"),
        (url.clone(), other_ca.as_str(), "certificate is not trusted"),
        (url.replace("127.0.0.1", "localhost") + "?hostaddr=127.0.0.1", trusted_ca.as_str(), "hostname mismatch"),
        (wrong_password.clone(), "table = 't'", "password authentication failed"),
    ] {
        check_connection(&url, sink).assert_exit_code(1).assert_stderr_contains(message);
    }

    let directory = create_pipeline(&wrong_password, "table = 't'");
    let mut process = directory.spawn_process("run p.toml");
    process.write_stdin(build_numbered_rows(3..4));
    let count_auth_failures = || {
        std::fs::read_to_string(database.get_ca_path().with_file_name("log"))
            .unwrap()
            .matches("FATAL:  password")
            .count()
    };
    wait_until("several authentication attempts", || count_auth_failures() > 5);
    process.wait_for_log("password authentication failed");
    let log = process.read_stderr();
    assert!(log.matches("password authentication failed").count() == 1 && !log.contains("hush"), "{log}");
}

const MIRROR: &str = "table = '{topic}'\nuse_primary_key = true";

/// A `value` of `None` is a tombstone.
fn build_change(table: &str, key: &str, value: Option<&str>) -> String {
    build_record_line(json!({ "topic": table, "key": key, "value": value }))
}

/// Builds a record of the default topic, with its table in the header `table`.
fn build_header_change(table: &str, key: &str, value: Option<&str>) -> String {
    build_record_line(json!({ "headers": [["table", table]], "key": key, "value": value }))
}

#[test]
#[ignore = "needs Postgres"]
fn template_writes_each_table_by_its_primary_key_in_order() {
    let database = Postgres::start(19463);
    database.execute_sql(
        r#"CREATE TABLE parent (id int PRIMARY KEY, at date);
        CREATE TABLE child (a int, b text, at int, parent int REFERENCES parent ON DELETE CASCADE, PRIMARY KEY (b, a));
        CREATE TABLE "public.x""; --" (code text PRIMARY KEY)"#,
    );
    let changes = [
        ("parent", "1", Some(r#"{"id":1}"#)),
        ("parent", "2", Some(r#"{"id":2,"at":0}"#)),
        ("child", "", Some(r#"{"a":0,"b":"x","at":5,"parent":1}"#)),
        ("child", "", Some(r#"{"a":0,"b":"y","parent":2}"#)),
        ("public.x\"; --", "", Some(r#"{"code":"c"}"#)),
        ("child", "", Some(r#"{"a":0,"b":"x","parent":2}"#)),
        ("parent", "1", None),
        ("child", r#"{"a":0,"b":"y"}"#, None),
        ("child", r#"{"a":0}"#, None),
        ("parent", "", Some(r#"{"id":"hush"}"#)),
    ];
    let input: String = changes.iter().map(|&(table, key, value)| build_header_change(table, key, value)).collect();
    let sink = "table = '{headers.table}'\nuse_primary_key = true\nunits.at = 'days'";
    assert_reasons(&deliver_records(&database, sink, &input), &["key column `b`", "public.parent rejected the row"]);
    assert_eq!(database.execute_sql("TABLE parent"), "2|1970-01-01");
    assert_eq!(database.execute_sql("TABLE child"), "0|x|5|2");
    assert_eq!(database.execute_sql(r#"TABLE "public.x""; --""#), "c");
}

#[test]
#[ignore = "needs Postgres"]
fn template_writes_more_tables_than_one_transaction_holds() {
    let database = Postgres::start(19464);
    let tables: Vec<_> = (0..300).map(|index| format!("t{index}")).collect();
    let join_statements = |prefix: &str, suffix: &str, separator: &str| {
        tables.iter().map(|table| [prefix, table.as_str(), suffix].concat()).collect::<Vec<_>>().join(separator)
    };
    database.execute_sql(&join_statements("CREATE TABLE ", " (n int)", ";"));
    let round: String = tables.iter().map(|table| build_header_change(table, "", Some(r#"{"n":1}"#))).collect();
    assert_reasons(&deliver_records(&database, "table = 'public.{headers.table}'", &round.repeat(3)), &[]);
    assert_eq!(database.execute_sql(&join_statements("SELECT count(*) FROM ", "", " UNION ")), "3");
}

#[test]
#[ignore = "needs Postgres"]
fn unusable_table_stalls_its_events_until_it_is_fixed() {
    let database = Postgres::start(19465);
    database.execute_sql("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int NOT NULL)");
    let directory = create_pipeline(&database.url(), MIRROR);
    let mut process = directory.spawn_process("run p.toml --json");
    process.write_stdin(["a", "b", "b"].map(|table| build_change(table, "", Some(r#"{"id":1}"#))).concat());
    process.wait_for_log("the table has no primary key");
    wait_until("the row of the usable table", || database.execute_sql("TABLE a") == "1");
    database.execute_sql("ALTER TABLE b ADD PRIMARY KEY (id)");
    drop(process.child.stdin.take());
    assert_eq!(process.wait().assert_success().get_record_counts(), [3, 3, 0, 0]);
    assert_eq!(database.execute_sql("TABLE b"), "1");

    let mut process = directory.spawn_process("run p.toml");
    process.write_stdin(build_change("pg_settings", "", Some(r#"{"name":"a"}"#)));
    process.wait_for_log("a template cannot name a system table");
}

#[test]
#[ignore = "needs Postgres"]
fn replay_compares_rows_within_their_table() {
    let database = Postgres::start(19466);
    database.execute_sql(
        "CREATE TABLE a (id int PRIMARY KEY, v int CONSTRAINT not_two CHECK (v <> 2)); CREATE TABLE b (LIKE a INCLUDING ALL)",
    );
    let directory = create_pipeline(&database.url(), &MIRROR.replace("topic", "headers.table"));
    let rows = [("a", 1, 2), ("b", 1, 2), ("a", 1, 3), ("b", 2, 3)].into_iter().enumerate();
    let input = rows.map(|(offset, (table, id, v))| {
        let value = json!({ "id": id, "v": v }).to_string();
        build_record_line(json!({ "offset": offset, "headers": [["table", table]], "value": value }))
    });
    directory.write_file("p.toml", directory.read_file("p.toml").replace("path = '-'", "path = 'in'"));
    directory.write_file("in", input.collect::<String>());
    assert_eq!(directory.run_command("run p.toml --json").assert_success().get_record_counts(), [4, 2, 0, 2]);
    database.execute_sql("ALTER TABLE a DROP CONSTRAINT not_two; ALTER TABLE b DROP CONSTRAINT not_two");
    assert_eq!(directory.run_command("replay p.toml --json").assert_success().parse_json()["superseded"], 1);
    assert_eq!(database.execute_sql("TABLE a"), "1|3");
    assert_eq!(database.execute_sql("TABLE b ORDER BY id"), "1|2\n2|3");
}

#[test]
#[ignore = "needs Postgres"]
fn lookup_query_is_exact_read_only_and_never_partial() {
    let database = Postgres::start(19467);
    database.execute_sql("CREATE SEQUENCE s");
    let run_lookup = |query: &str| {
        let directory = TestDirectory::new(&format!(
            "envelope = 'value-only'\n{FROM_STDIN}{TO_STDOUT}[table.t]\ntype = 'postgres'\nurl = '{}'\nkey = 'value.id'\n\
             query = {query:?}\n[[step]]\nlookup = 't'\nkey = 'value.id'\ninto = 'value.row'",
            database.url()
        ));
        directory.run_with_stdin("inspect p.toml", "{\"id\":1}\n")
    };
    run_lookup("SELECT 1 AS id, 12345678901234567890.10 AS result, NULL AS n; -- it's exact")
        .assert_success()
        .assert_stdout_contains(r#"{"id":1,"row":{"id":1,"result":12345678901234567890.10,"n":null}}"#);
    for (query, message) in [
        ("SELECT nextval('s') AS id", "SQLSTATE 25006"),
        ("SELECT id, 1 / (5000 - id) FROM generate_series(1, 9000) id", "SQLSTATE 22012"),
        ("SELECT * FROM missing", "relation \"missing\" does not exist"),
    ] {
        assert_eq!(run_lookup(query).assert_exit_code(1).assert_stderr_contains(message).stdout, "");
    }
}
