//! `replay` reads every dead letter, and does not overwrite newer rows.

use serde_json::json;

use crate::postgres::{build_row, build_tombstone, create_pipeline};
use crate::records::build_record_line;
use crate::support::postgres::Postgres;
use crate::support::*;

#[test]
fn large_record_of_nul_bytes_is_replayed() {
    let build_config = |decoder: &str| {
        format!(
            "[source]\ntype = 'file'\npath = 'in'\ndecoder = '{decoder}'\n[sink.out]\ntype = 'null'\nencoder = 'original'\n{TO_DEAD_LETTERS}"
        )
    };
    let directory = TestDirectory::new(&build_config("json"));
    directory.write_file("in", [&vec![0; 45 << 20][..], b"\n{later\n"].concat());
    assert_eq!(directory.run_command("run p.toml --json").assert_success().get_record_counts(), [2, 0, 0, 2]);
    assert!(directory.get_path("dead-letters").metadata().unwrap().len() < 61 << 20);
    assert_eq!(
        directory
            .write_file("p.toml", build_config("raw"))
            .run_command("replay p.toml --json")
            .assert_success()
            .get_record_counts(),
        [2, 2, 0, 0]
    );
}

#[test]
fn dead_letter_line_over_256_mib_from_release_0_1_is_replayed() {
    let directory = TestDirectory::new(&format!(
        "{FROM_STDIN}decoder = 'raw'\n[sink.out]\ntype = 'null'\nencoder = 'original'\n{TO_DEAD_LETTERS}"
    ));
    directory.write_file(
        "dead-letters",
        build_record_line(json!({ "value": "@" })).replace('@', &"\\u0000".repeat(45 << 20)),
    );
    assert_eq!(directory.run_command("replay p.toml --json").assert_success().parse_json()["bytes_in"], 45 << 20);
}

#[test]
#[ignore = "needs Postgres"]
fn superseded_dead_letters_do_not_reach_a_keyed_table() {
    let database = Postgres::start(19470);
    database.execute_sql("CREATE TABLE t (id int PRIMARY KEY, v int CONSTRAINT not_two CHECK (v <> 2))");
    let directory =
        create_pipeline(&database.url(), "table = 't'\nkey = 'id'\n[sink.log]\ntype = 'file'\npath = 'log'");
    let from_stdin = directory.read_file("p.toml");
    let from_file = from_stdin.replace("path = '-'", "path = 'in'");
    let rows = [(1, 2), (2, 2), (3, 2), (1, 3)].map(|(id, v)| build_row(&json!({ "id": id, "v": v }).to_string()));
    let records = rows.into_iter().chain([build_tombstone(Some("2"))]).enumerate();
    let input: String = records.map(|(n, line)| line.replace("\"offset\":9", &format!("\"offset\":{n}"))).collect();
    assert_eq!(
        directory
            .write_file("p.toml", &from_file)
            .write_file("in", &input)
            .run_command("run p.toml --json")
            .assert_success()
            .get_record_counts(),
        [5, 2, 0, 3]
    );
    database.execute_sql("ALTER TABLE t DROP CONSTRAINT not_two");

    directory
        .write_file("p.toml", &from_stdin)
        .run_command("replay p.toml")
        .assert_exit_code(1)
        .assert_stderr_contains("cannot be read again")
        .assert_stderr_contains("--force");
    directory
        .write_file("p.toml", &from_file)
        .write_file("in", "")
        .run_command("replay p.toml")
        .assert_exit_code(1)
        .assert_stderr_contains("no longer retains the record");
    assert_eq!(database.execute_sql("TABLE t"), "1|3");

    let status = directory
        .write_file("in", &input)
        .write_file("log", "")
        .run_command("replay p.toml --json")
        .assert_success()
        .parse_json();
    assert_eq!((&status["superseded"], database.execute_sql("TABLE t ORDER BY id").as_str()), (&json!(2), "1|3\n3|2"));
    assert_eq!(directory.read_file("log").lines().count(), 3);

    std::fs::remove_file(directory.get_path("p.replay.offsets")).unwrap();
    directory.write_file("p.toml", &from_stdin).run_command("replay p.toml --force").assert_success();
    assert_eq!(database.execute_sql("TABLE t ORDER BY id"), "1|2\n2|2\n3|2");
}
