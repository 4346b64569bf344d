//! The `lookup` step, with tables from files and Postgres.

use serde_json::{Value, json};

use crate::records::build_record_line;
use crate::support::postgres::Postgres;
use crate::support::*;

const FILE_TABLE: &str = "type = 'file'\npath = 'customers'\nkey = 'value.id'";
const COPY_TIER: &str = "key = 'value.customer'\nfields = { 'value.tier' = 'value.tier' }";

fn create_pipeline(table: &str, step: &str, rest: &str) -> TestDirectory {
    TestDirectory::new(&format!(
        "envelope = 'value-only'\n{FROM_STDIN}{rest}\n[table.customers]\n{table}\n\
         [[step]]\nlookup = 'customers'\n{step}\n{TO_STDOUT}{TO_DEAD_LETTERS}"
    ))
}

/// Sends records until one gets `expected` as its tier.
fn wait_for_tier(process: &mut Process, customer: u32, expected: &str) {
    let mut sent_count = process.read_stdout().lines().count() as u64;
    wait_until(&format!("the tier {expected}"), || {
        process.write_stdin(format!("{{\"customer\":{customer}}}\n"));
        sent_count += 1;
        process.wait_for_counter("emitted", sent_count);
        parse_json_lines(&process.read_stdout()).last().unwrap()["tier"] == expected
    });
}

#[test]
fn number_and_text_keys_match_and_copied_numbers_keep_their_text() {
    let directory = create_pipeline(FILE_TABLE, COPY_TIER, "");
    let rows = "{\"id\":42,\"tier\":1.10}\n\n{\"id\":\"7\",\"tier\":0}\n{\"id\":0}\n{\"id\":\"007\",\"tier\":\"\"}\n";
    let input = ["\"42\"", "42.0", "7", "0", "\"007\""].map(|key| format!("{{\"customer\":{key}}}\n")).concat();
    let output = directory.write_file("customers", rows).run_with_stdin("run p.toml", input).assert_success();
    let expected = [
        r#"{"customer":"42","tier":1.10}"#,
        r#"{"customer":42.0,"tier":1.10}"#,
        r#"{"customer":7,"tier":0}"#,
        r#"{"customer":0,"tier":null}"#,
        r#"{"customer":"007","tier":""}"#,
    ];
    assert_eq!(output.get_stdout_lines(), expected);
}

#[test]
fn on_missing_applies_to_absent_rows_and_keys_and_tombstones_pass() {
    let values = [json!(r#"{"customer":1}"#), json!(r#"{"customer":"hush"}"#), json!("{}"), Value::Null];
    let input = values.map(|value| build_record_line(json!({ "key": "k", "value": value }))).concat();
    let found = r#"{"customer":1,"row":{"id":"1","tier":"gold"}}"#;
    for (on_missing, expected, poison_count) in [
        ("", vec![found, "null"], 2),
        ("on_missing = 'drop'", vec![found, "null"], 0),
        ("on_missing = 'keep'", vec![found, r#"{"customer":"hush","row":null}"#, r#"{"row":null}"#, "null"], 0),
        ("on_missing = 'drop'\ntombstones = 'drop'", vec![found], 0),
    ] {
        let step = format!("key = 'value.customer'\ninto = 'value.row'\n{on_missing}");
        let directory = create_pipeline(FILE_TABLE, &step, "format = 'records'");
        directory.write_file("customers", "id,tier\n1,gold\n");
        let output = directory.run_with_stdin("run p.toml", &input).assert_success();
        assert_eq!(
            (output.get_stdout_lines(), directory.read_file("dead-letters").lines().count()),
            (expected, poison_count)
        );
        assert!(!output.stderr.contains("hush"));
    }
}

#[test]
fn csv_is_read_as_spreadsheets_save_it() {
    let encode_utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for contents in [
        b"id,tier\n007,\"a,;\"\"\nb\"\n8,\n".to_vec(),
        "\u{feff}id;tier\r\n007;\"a,;\"\"\nb\"\r\n\r\n;\r\n8;".into(),
        b"Customers, 2026\n\nTier\t ID \t\n\"a,;\"\"\nb\"\t007\t\n\t8\t\n\t\t\n".to_vec(),
        b"tier, id\n\"a,;\"\"\nb\", 007\n, 8\n".to_vec(),
        b"sep=;\rid;tier\r007;\"a,;\"\"\nb\"\r8;\r".to_vec(),
        encode_utf16("\u{feff}id\ttier\r\n007\t\"a,;\"\"\nb\"\r\n8\t\r\n"),
    ] {
        let directory = create_pipeline(FILE_TABLE, COPY_TIER, "");
        directory.write_file("customers", contents);
        let output =
            directory.run_with_stdin("run p.toml", "{\"customer\":\"007\"}\n{\"customer\":8}\n{\"customer\":7}\n");
        let expected = [json!({ "customer": "007", "tier": "a,;\"\nb" }), json!({ "customer": 8, "tier": "" })];
        assert_eq!(parse_json_lines(&output.assert_success().stdout), expected);
    }
}

#[test]
fn check_reports_the_line_of_an_invalid_table_file() {
    let directory = create_pipeline(FILE_TABLE, COPY_TIER, "");
    directory.run_command("check p.toml").assert_exit_code(2).assert_stderr_contains("cannot read the table's file");
    for (contents, location, message) in [
        ("id,tier\r\n1,\"a\nb\"\r\n\r\n1,c\r\n", "customers:5", "repeats the key `value.id`"),
        ("{\"id\":1}\n\n{\"id\":\"1\"}\n", "customers:3", "repeats the key `value.id`"),
        ("{\"id\":1}\n{\"id\":null}\n", "customers:2", "has no value for the key `value.id`"),
        ("{\"id\":1}\n{\"id\":2\n", "customers:2", "is not JSON"),
        ("[{\"id\":1}]", "customers:1", "is a JSON array"),
        ("\n\ncustomer,tier\n1,a\n", "customers:3", "has no column `id`"),
        ("id,level\n1,a\n", "customers:1", "has no column `tier`"),
        ("id,tier,tier\n1,a,b\n", "customers:1", "repeats the column `tier`"),
        ("id,Tier,TIER\n1,a,b\n", "customers:1", "ambiguous in letter case"),
        ("id,tier\n1,a\n2\n", "customers:3", "has 1 cells, but the header has 2"),
        ("id,tier\n1,a,b\n", "customers:2", "has 3 cells, but the header has 2"),
        ("id,tier\n,a\n", "customers:2", "has no value for the key"),
        ("id,tier\n1,\"a\n2,b\n", "customers:2", "a quoted cell is not closed"),
        ("id, tier\n1, \"a\"\n", "customers:2", "must follow its separator directly"),
        ("", "customers:1", "the file is empty"),
    ] {
        let output = directory.write_file("customers", contents).run_command("check p.toml").assert_exit_code(2);
        output.assert_stderr_contains(location).assert_stderr_contains(message);
    }
    directory
        .run_with_stdin("run p.toml", "")
        .assert_exit_code(1)
        .assert_stderr_contains("cannot load table customers");
}

#[test]
fn unknown_table_is_a_config_error() {
    let directory = TestDirectory::new(&format!("{FROM_STDIN}[[step]]\nlookup = 'a'\ninto = 'value.a'\n{TO_STDOUT}"));
    let output = directory.run_command("check p.toml").assert_exit_code(2);
    output.assert_stderr_contains("p.toml:5").assert_stderr_contains("there is no [table.a]");
}

#[test]
fn changed_file_is_reloaded_and_a_truncated_one_keeps_the_rows() {
    let directory = create_pipeline(FILE_TABLE, COPY_TIER, ADMIN);
    let mut process = directory.write_file("customers", "id,tier\n1,gold\n").spawn_process("run p.toml");
    wait_for_tier(&mut process, 1, "gold");
    directory.write_file("customers", "id,tier\n1,sil");
    process.wait_for_log("the previous rows are kept");
    wait_for_tier(&mut process, 1, "gold");
    assert!(process.get_admin_response("/metrics").1.contains("wasmweir_table_errors_total{table=\"customers\"} 1"));
    directory.write_file("customers", "id,tier\n1,silver\n2,gold\n");
    wait_for_tier(&mut process, 1, "silver");
    assert_eq!(process.get_status()["tables"], json!({ "customers": { "rows": 2, "errors": 1 } }));
    directory.write_file("p.toml", directory.read_file("p.toml").replace("= 'value.tier'", "= 'value.region'"));
    process.send_signal("HUP");
    process.wait_for_log("`step.fields` has changed, which requires a restart");
}

const SMALL_CACHE: &str = "[runtime]\nstate_cache = '64KiB'\nstate_directory = 'state'\n";

/// A CSV file of more than one chunk of the reader, whose last key exceeds the store's limit.
fn build_large_csv(tier: &str) -> String {
    let rows: String = (0..2000).map(|id| format!("{id},{tier},{}\n", "€".repeat(180))).collect();
    format!("id,tier,note\n{rows}{},{tier},\n", "k".repeat(70_000))
}

fn count_table_directories(directory: &TestDirectory) -> usize {
    let entries = std::fs::read_dir(directory.get_path("state/@tables")).unwrap();
    entries.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count()
}

#[test]
fn table_on_disk_is_reloaded_and_removed_at_exit() {
    let directory = create_pipeline(FILE_TABLE, COPY_TIER, &format!("{ADMIN}{SMALL_CACHE}"));
    let mut process = directory.write_file("customers", build_large_csv("gold")).spawn_process("run p.toml");
    wait_for_tier(&mut process, 1, "gold");
    assert_eq!(count_table_directories(&directory), 1);

    directory.write_file("customers", build_large_csv("bronze") + "0,bronze,\n");
    process.wait_for_log("customers:2003: the row repeats the key");
    wait_for_tier(&mut process, 1, "gold");
    directory.write_file("customers", build_large_csv("silver"));
    wait_for_tier(&mut process, 1, "silver");
    assert_eq!(process.get_status()["tables"]["customers"]["rows"], 2001);

    let expected_count = process.read_stdout().lines().count() + 2001;
    let keys = (0..2000).map(|id| id.to_string()).chain(["k".repeat(70_000)]);
    process.write_stdin(keys.map(|key| format!("{{\"customer\":\"{key}\"}}\n")).collect::<String>());
    process.wait_for_counter("emitted", expected_count as u64);
    let records = parse_json_lines(&process.stop().assert_success().stdout);
    assert!(records[expected_count - 2001..].iter().all(|record| record["tier"] == "silver"));
    assert_eq!(count_table_directories(&directory), 0);
}

#[test]
fn start_removes_the_table_files_of_a_crashed_process_but_not_of_a_running_one() {
    let directory = create_pipeline(FILE_TABLE, COPY_TIER, SMALL_CACHE);
    let process = directory.write_file("customers", build_large_csv("gold")).spawn_process("run p.toml");
    process.wait_for_log("loaded table customers");
    directory.write_file("small", "id,tier\n1,gold\n");
    let small_pipeline = directory.read_file("p.toml").replace("path = 'customers'", "path = 'small'");
    directory.write_file("small.toml", small_pipeline.replace(TO_DEAD_LETTERS, ""));
    directory.run_command("run small.toml").assert_success();
    // Sends SIGKILL.
    drop(process);
    assert_eq!(count_table_directories(&directory), 1);
    directory.run_command("run small.toml").assert_success();
    assert_eq!(count_table_directories(&directory), 0);
}

#[test]
fn only_a_large_table_needs_a_writable_state_directory() {
    let directory = create_pipeline(FILE_TABLE, COPY_TIER, SMALL_CACHE);
    directory.write_file("state", "").write_file("customers", "id,tier\n1,gold\n");
    directory.run_command("run p.toml").assert_success();
    let output = directory.write_file("customers", build_large_csv("gold")).run_command("run p.toml");
    output.assert_exit_code(1).assert_stderr_contains("set `state_directory` in [runtime]");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn query_is_refreshed_and_an_outage_keeps_the_rows() {
    let database = Postgres::start(19_490);
    database.execute_sql("CREATE TABLE customers (id bigint, tier text); INSERT INTO customers VALUES (1, 'gold')");
    let table = format!(
        "type = 'postgres'\nurl = '{}'\nquery = 'SELECT * FROM customers;'\nkey = 'value.id'\nrefresh = '100ms'",
        database.url()
    );
    let directory = create_pipeline(&table, COPY_TIER, ADMIN);
    database.kill();
    let mut process = directory.spawn_process("run p.toml");
    process.wait_for_log("cannot load table customers");
    assert!(process.get_admin_response("/readyz").0.contains("503"));
    database.restart();
    wait_for_tier(&mut process, 1, "gold");
    database.execute_sql("UPDATE customers SET tier = 'silver'");
    wait_for_tier(&mut process, 1, "silver");
    database.execute_sql("INSERT INTO customers VALUES (1, 'bronze')");
    process.wait_for_log("row 2 of `query` repeats the key");
    database.kill();
    process.wait_for_log("the previous rows are kept");
    wait_for_tier(&mut process, 1, "silver");
}
