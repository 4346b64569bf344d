//! The `demo`, `inspect`, `capture`, `diff`, `test`, `new` and `build` commands.

use serde_json::json;

use crate::support::*;

fn create_payments_pipeline() -> TestDirectory {
    let steps = format!(
        "[[step]]\nfilter = {:?}\nconfig.min = 10\n[[step]]\nmap = 'm.wasm'\nconfig.secret = 's'\n",
        get_prebuilt_path("large")
    );
    let directory = TestDirectory::new(&format!(
        "envelope = 'value-only'\n[source]\ntype = 'file'\npath = 'in'\n{steps}[sink.out]\ntype = 'file'\npath = 'out'\n"
    ));
    let input =
        "{\"amount\":11,\"card\":\"12345\",\"email\":\"a\"}\n{\"amount\":1}\n{\"amount\":12,\"card\":\"9\"}\nx\n";
    directory
        .install_file("m.wasm", get_prebuilt_path("redact"))
        .install_file("new.wasm", get_prebuilt_path("pseudonymize"))
        .write_file("in", input);
    directory
}

#[test]
fn demo_runs_to_completion() {
    let output = TestDirectory::new("")
        .run_command("demo")
        .assert_success()
        .assert_stdout_contains("**** 4242")
        .assert_stdout_contains("filtered")
        .assert_stdout_contains("\"customer\"")
        .assert_stdout_contains("0 poison")
        .assert_stdout_contains(r#""window_end":"2026-01-01T10:01:00Z","count":2,"total":0.30}"#);
    assert_eq!(output.stderr, "");
}

#[test]
fn inspect_shows_each_stage_and_sends_nothing() {
    let directory = create_payments_pipeline();
    directory
        .run_command("inspect p.toml")
        .assert_success()
        .assert_stdout_contains(r#"~ value.card: "12345" → "**** 2345""#)
        .assert_stdout_contains("in[0] at offset 2: filtered by step 1 (large.wasm)")
        .assert_stdout_contains("in[0] at offset 4: poison at decode");
    let outcomes = parse_json_lines(&directory.run_command("inspect p.toml --json -n 2").assert_success().stdout);
    assert_eq!(outcomes.iter().map(|outcome| &outcome["outcome"]).collect::<Vec<_>>(), ["emitted", "filtered"]);
    assert_eq!(outcomes[0]["events"][0]["deliveries"][0]["value"], r#"{"amount":11,"card":"**** 2345","email":"a"}"#);
    assert!(!directory.get_path("out").exists());
}

#[test]
fn diff_reports_changes_from_another_module_on_captured_records() {
    let directory = create_payments_pipeline();
    directory.run_command("capture p.toml -o saved").assert_success().assert_stderr_contains("saved 4 records");
    directory.write_file("in", "");
    let run_diff = |arguments: &str| directory.run_command(&format!("diff p.toml --input saved --step {arguments}"));
    let report = run_diff("2 --with new.wasm --json").assert_success().parse_json();
    assert_eq!(
        (&report["records"], &report["changed"], &report["outcomes"]),
        (&json!(4), &json!(2), &json!({ "emitted → poison": 1 }))
    );
    assert_eq!(report["paths"], json!({ "value.card": 1, "value.customer": 1, "value.email": 1 }));
    run_diff("2 --with new.wasm")
        .assert_success()
        .assert_stdout_contains("- value.email: \"a\"")
        .assert_stdout_contains("2 of 4 records would change");
    run_diff("2 --with m.wasm --exit-code").assert_success().assert_stdout_contains("0 of 4");
    run_diff("2 --with new.wasm --exit-code").assert_exit_code(1).assert_stdout_contains("2 of 4");
    run_diff("3 --with m.wasm").assert_exit_code(2).assert_stderr_contains("there is no step 3");
}

#[test]
fn test_command_reports_mismatches_per_case() {
    let directory = create_payments_pipeline();
    directory.run_command("test p.toml").assert_exit_code(2).assert_stderr_contains("has no cases");
    let cases = r#"
        [[case]]
        name = "right"
        input = { key = "k", value = { amount = 11.50, card = "12345" } }
        expect = { value = { card = "**** 2345", amount = 11.5 }, key = "k", sinks = ["out"] }
        [[case]]
        name = "wrong value"
        input = { text = '{"amount":11,"card":"12345"}' }
        expect = { value = { amount = 12 } }
        [[case]]
        name = "wrong outcome"
        input = { value = { amount = 1 } }
        expect = { poison = "why" }"#;
    directory.write_file("p.toml", directory.read_file("p.toml") + cases);
    directory
        .run_command("test p.toml")
        .assert_exit_code(1)
        .assert_stdout_contains("✓ right")
        .assert_stdout_contains("value.amount: expected 12, got 11")
        .assert_stdout_contains("value.card: expected nothing, got \"**** 2345\"")
        .assert_stdout_contains("got filtered by step 1")
        .assert_stdout_contains("1 passed, 2 failed");
    assert_eq!(
        directory.run_command("test p.toml --json").assert_exit_code(1).parse_json()["cases"][1]["passed"],
        false
    );
}

#[test]
fn new_rejects_a_non_empty_directory_and_build_names_the_missing_toolchain() {
    let directory = TestDirectory::new("");
    for (language, help) in [
        ("rust", "rustup"),
        ("python", "pip install"),
        ("javascript", "Node.js"),
        ("typescript", "Node.js"),
        ("go", "go.dev"),
        ("c", "clang"),
    ] {
        directory.run_command(&format!("new {language}-module --lang {language} --kind mapper")).assert_success();
        let mut build = directory.create_command(&format!("build {language}-module"));
        build.env("PATH", directory.get_path("nothing"));
        Process::start(build)
            .wait()
            .assert_exit_code(1)
            .assert_stderr_contains("is not on PATH")
            .assert_stderr_contains(help);
    }
    directory.run_command("new c-module --lang go").assert_exit_code(2).assert_stderr_contains("is not empty");
    directory.run_command("new 1st --lang go").assert_exit_code(2).assert_stderr_contains("must start with a letter");
    directory.run_command("build").assert_exit_code(2).assert_stderr_contains("`wasmweir new`");
}

const TO_POSTGRES: &str = "[sink.db]\ntype = 'postgres'\nurl = 'postgres://127.0.0.1:1/d'\n";

fn run_cases(pipeline: &str) -> ProcessOutput {
    TestDirectory::new(pipeline).run_command("test p.toml")
}

#[test]
fn test_and_inspect_show_postgres_rows_and_keys() {
    let cases = r#"
        [[case]]
        input = { text = '{"ID":0,"n":null}' }
        expect = { table = "sales.t", row_key = { id = 0 }, row = '{"n":null,"ID":0}' }
        [[case]]
        input = { key = '{"id":"A"}', tombstone = true }
        expect = { row_key = { id = "B" } }"#;
    let directory = TestDirectory::new(&format!("{FROM_STDIN}{TO_POSTGRES}table = 'sales.t'\nkey = 'id'\n{cases}"));
    directory
        .run_command("test p.toml")
        .assert_exit_code(1)
        .assert_stdout_contains(r#"sink.db: upsert sales.t, key {"id":0}, row {"ID":0,"n":null}"#)
        .assert_stdout_contains(r#"sink.db: delete sales.t, key {"id":"A"}"#)
        .assert_stdout_contains(r#"row_key.id: expected "B", got "A""#)
        .assert_stdout_contains("1 passed, 1 failed");
    directory
        .run_with_stdin("inspect p.toml", "{\"id\":7}\n{\"id\":null}\n[]\n")
        .assert_success()
        .assert_stdout_contains(r#"upsert sales.t, key {"id":7}, row {"id":7}"#)
        .assert_stdout_contains("poison at sink.db: the event has no value for the key column `id`")
        .assert_stdout_contains("poison at sink.db: the value is a JSON array, not an object");
    assert_eq!(
        directory.run_with_stdin("inspect p.toml --json", "{\"id\":7}\n").parse_json()["events"][0]["deliveries"][0]["row"],
        json!({ "operation": "upsert", "table": "sales.t", "key": r#"{"id":7}"# })
    );
}

#[test]
fn test_fails_a_delete_that_the_postgres_sink_would_reject() {
    let case = "[[case]]\ninput = { key = '7', tombstone = true }\nexpect = { tombstone = true }";
    for (key, reason) in [("key = 'id'", "the key column `id`"), ("use_primary_key = true", "the primary key")] {
        let pipeline = format!("{FROM_STDIN}{TO_POSTGRES}table = 't'\n{key}\ncolumns.id = 'value.id'\n{case}");
        run_cases(&pipeline)
            .assert_exit_code(1)
            .assert_stdout_contains(&format!("poison at sink.db: the tombstone has no value for {reason}"));
        run_cases(&pipeline.replace("value.id", "key")).assert_success().assert_stdout_contains("1 passed");
    }
}

#[test]
fn table_template_quotes_each_identifier() {
    let render_table = |template: &str, name: &str| {
        let directory = TestDirectory::new(&format!("{FROM_STDIN}{TO_POSTGRES}table = '{template}'"));
        let output = directory.run_with_stdin("inspect p.toml --json", format!("{}\n", json!({ "t": name })));
        let outcome = output.assert_success().parse_json();
        outcome["reason"]
            .as_str()
            .or(outcome["events"][0]["deliveries"][0]["row"]["table"].as_str())
            .unwrap()
            .to_owned()
    };
    let invalid = "the table of sink.db is invalid: an identifier is 1 to 63 bytes of UTF-8 without NUL";
    for (template, name, expected) in [
        ("s.x_{value.t}", "Orders", "s.x_Orders"),
        ("{value.t}", "a.b", r#""a.b""#),
        ("s.{value.t}", r#"a"."b"#, r#""s"."a"".""b""#),
        (r#""a.{value.t}".{value["t"]}"#, "b", r#""a.b"."b""#),
        (r#""a{b""#, "fixed", r#""a{b""#),
        ("{value.t}", "x".repeat(63).as_str(), "x".repeat(63).as_str()),
        ("{value.t}", "é".repeat(32).as_str(), invalid),
        ("{value.t}", "", invalid),
        ("{value.t}", "a\0", invalid),
        ("{value.u}", "a", "the table of sink.db requires `value.u`, which is missing"),
    ] {
        assert_eq!(render_table(template, name), expected);
    }
    for (settings, message) in [
        ("table = '{vlaue.t}'", "did you mean `value.t`"),
        ("table = 'a.b.{topic}'", "is not a valid template"),
        ("table = 't'\nkey = 'id'\nuse_primary_key = true", "conflicts with `key`"),
    ] {
        let directory = TestDirectory::new(&format!("{FROM_STDIN}{TO_POSTGRES}{settings}"));
        directory.run_command("check p.toml").assert_exit_code(2).assert_stderr_contains(message);
    }
}

#[test]
fn test_needs_no_connection_variables() {
    let pipeline = r#"
        [kafka]
        bootstrap.servers = "${WASMWEIR_TEST_UNSET}"
        group.id = "g"
        security.protocol = "${WASMWEIR_TEST_UNSET}"
        sasl.password = "${file:missing}"
        [source]
        type = "kafka"
        topics = ["in"]
        [sink.mirror]
        type = "kafka"
        topic = "in"
        kafka.bootstrap.servers = "${WASMWEIR_TEST_UNSET_TARGET}"
        [sink.db]
        type = "postgres"
        url = "${WASMWEIR_TEST_UNSET}"
        ca_file = "${WASMWEIR_TEST_UNSET}"
        table = "t"
        [sink.hook]
        type = "http"
        url = "${WASMWEIR_TEST_UNSET}/events"
        headers.Authorization = "Bearer ${WASMWEIR_TEST_UNSET}"
        [[case]]
        input = { value = { id = 1 } }
        expect = { sinks = ["mirror", "db", "hook"], row = { id = 1 } }
    "#;
    run_cases(pipeline).assert_success().assert_stdout_contains("1 passed, 0 failed");
    TestDirectory::new(pipeline).run_command("check p.toml").assert_exit_code(2).assert_stderr_contains("is not set");
    for setting in ["[[step]]\nwhere.'value.id'", "[mapping]\nkey", "[sink.db.where]\n'value.id'"] {
        run_cases(&format!("{pipeline}{setting} = '${{WASMWEIR_TEST_UNSET}}'"))
            .assert_exit_code(2)
            .assert_stderr_contains("WASMWEIR_TEST_UNSET is not set");
    }
}

#[test]
fn case_rows_replace_a_lookup_table_for_that_case_only() {
    let build_pipeline = |table: &str, default_tier: &str| {
        let build_case = |tables: &str, tier: &str| {
            format!("[[case]]\n{tables}\ninput.value.id = 42\nexpect.json = '{{\"id\":42,\"tier\":{tier}}}'\n")
        };
        let cases = [
            build_case("tables.customers = { 42 = { tier = 'gold' } }", "\"gold\""),
            build_case("", default_tier),
            build_case("tables.customers = {}", "null"),
            build_case("tables.customers.42 = '{\"tier\":0}'", "0"),
            build_case("", default_tier),
        ];
        format!(
            "{FROM_STDIN}{TO_STDOUT}[table.customers]\n{table}\n[[step]]\nlookup = 'customers'\nkey = 'value.id'\n\
             fields = {{ 'value.tier' = 'value.tier' }}\non_missing = 'keep'\n{}",
            cases.concat()
        )
    };
    let directory = TestDirectory::new(&build_pipeline("type = 'file'\npath = 'c.csv'\nkey = 'value.id'", "\"basic\""));
    directory.write_file("c.csv", "id,tier\n42,basic\n7,gold\n");
    directory.run_command("test p.toml").assert_success().assert_stdout_contains("5 passed");
    directory.run_command("check p.toml --connect").assert_success().assert_stderr_contains("table.customers: 2 rows");
    directory.run_with_stdin("inspect p.toml", "{\"id\":7}\n").assert_success().assert_stdout_contains("\"gold\"");

    let pipeline =
        build_pipeline("type = 'kafka'\ntopic = 'c'\nkafka.bootstrap.servers = '${WASMWEIR_TEST_UNSET}'", "null");
    run_cases(&pipeline).assert_success().assert_stdout_contains("5 passed");
    run_cases(&pipeline.replace("tables.customers.42", "tables.custmers.42"))
        .assert_exit_code(2)
        .assert_stderr_contains("p.toml:29: `case.tables.custmers` is not a lookup table")
        .assert_stderr_contains("did you mean `customers`");
}
