use crate::support::*;

fn check_config(pipeline: &str) -> ProcessOutput {
    TestDirectory::new(pipeline).run_command("check p.toml")
}

const KAFKA: &str = "[kafka]\nbootstrap.servers = '127.0.0.1:1'\n";
const FROM_KAFKA: &str = "[source]\ntype = 'kafka'\ntopics = ['in']\n";

#[test]
fn reports_all_errors_with_line_numbers_and_suggestions() {
    let report = check_config(
        r#"envelope = "value_only"
[kafka]
bootstrap.servers = "${WASMWEIR_TEST_UNSET}"
group.idd = "g"
enable.auto.commit = true
[source]
type = "kafka"
topic = ["a"]
[[step]]
where = { "vlaue.a" = 1, "value.b" = { gtt = 1 } }
[[step]]
filter = "missing.wasm"
timeout = "soon"
[mapping]
key = "vlaue.id"
[sink.out]
type = "kafak"
topic = "b"
[delivry]
"#,
    )
    .assert_exit_code(2);
    let errors: Vec<_> = report.stderr.split("error: ").skip(1).collect();
    let expected = [
        (1, "did you mean \"value-only\""),
        (3, "WASMWEIR_TEST_UNSET is not set"),
        (4, "did you mean `group.id`"),
        (5, "at-most-once"),
        (8, "did you mean `topics`"),
        (10, "did you mean `value.a`"),
        (10, "did you mean `gt`"),
        (12, "cannot read missing.wasm"),
        (13, "such as \"300ms\""),
        (15, "did you mean `value.id`"),
        (17, "did you mean \"kafka\""),
        (19, "did you mean `delivery`"),
    ];
    assert_eq!(errors.len(), expected.len(), "{}", report.stderr);
    for (error, (line, message)) in errors.iter().zip(expected) {
        assert!(
            error.starts_with(&format!("p.toml:{line}: ")) && error.contains(message),
            "expected {message:?} at line {line}, got: {error}"
        );
    }
}

#[test]
fn syntax_error_does_not_hide_later_errors() {
    check_config(&format!("name = oops\nenvelop = 'wrapped'\n{FROM_STDIN}{TO_STDOUT}"))
        .assert_exit_code(2)
        .assert_stderr_contains("p.toml:1: invalid TOML")
        .assert_stderr_contains("p.toml:2:");
}

#[test]
fn rejects_unsafe_kafka_properties_unless_at_most_once() {
    for property in
        ["acks = 0", "'request.required.acks' = 1", "enable.auto.commit = 'TRUE'", "enable.idempotence = false"]
    {
        let pipeline = format!("{KAFKA}{property}\n{FROM_KAFKA}[sink.out]\ntype = 'kafka'\ntopic = 'out'\n");
        check_config(&pipeline).assert_exit_code(2).assert_stderr_contains("p.toml:3:");
        check_config(&format!("{pipeline}[delivery]\nguarantee = 'at-most-once'\n")).assert_success();
    }
}

#[test]
fn rejects_invalid_combinations() {
    let exactly_once = "[delivery]\nguarantee = 'exactly-once'\n";
    for (pipeline, message) in [
        (format!("{KAFKA}{FROM_KAFKA}[sink.a]\ntype = 'kafka'\ntopic = 'in'"), "a topic that the source reads"),
        (
            format!("{KAFKA}group.id = 'g'\n{FROM_KAFKA}kafka.bootstrap.servers = 'b:1'\n{TO_STDOUT}"),
            "`group.id` of [kafka] unused",
        ),
        (
            format!("{KAFKA}group.id = 'g'\n[source]\ntype = 'kafka'\nassign.t.0 = 1\n{TO_STDOUT}"),
            "conflicts with `group.id`",
        ),
        (format!("{KAFKA}{FROM_KAFKA}topic_pattern = 'a.*'\n{TO_STDOUT}"), "set only one of"),
        (format!("{KAFKA}auto.offset.reset = 'latest'\n{FROM_KAFKA}start = 'earliest'\n{TO_STDOUT}"), "contradicts"),
        (format!("{KAFKA}{FROM_KAFKA}[sink.a]\ntype = 'kafka'\ntopic = 'b'\n{exactly_once}"), "with a `group.id`"),
        (format!("{KAFKA}group.id = 'g'\n{FROM_KAFKA}{TO_STDOUT}{exactly_once}"), "must be of type \"kafka\""),
        (
            format!("{FROM_STDIN}{TO_STDOUT}{TO_DEAD_LETTERS}[delivery]\non_poison = 'skip'"),
            "conflicts with [dead_letter], which would be unused",
        ),
        (format!("{FROM_KAFKA}{TO_STDOUT}"), "set `bootstrap.servers`"),
        (format!("{FROM_STDIN}[sink]\ntype = 'null'"), "[sink.out]"),
        (format!("{FROM_STDIN}{TO_STDOUT}[step]\nfilter = 'a.wasm'"), "[[step]]"),
        (FROM_STDIN.to_owned(), "requires `sink`"),
        (format!("{FROM_STDIN}[sink.a]\ntyp = 'null'"), "did you mean `type`"),
        (
            format!("{FROM_STDIN}[sink.a]\ntype = 'file'\npath = './dead-letters'\n{TO_DEAD_LETTERS}"),
            "must not share a file with a sink",
        ),
        (format!("{FROM_STDIN}decoder = 'text'\ncharset = 'utf-16le'\n{TO_STDOUT}"), "cannot be split into lines"),
        (format!("{FROM_STDIN}{TO_STDOUT}[sink.out.where.value.a]\ngt = 1\nltt = 9"), "did you mean `lt`"),
        (format!("{FROM_STDIN}{TO_STDOUT}where.'value.a > 1' = true"), "is not a path"),
        (format!("{FROM_STDIN}{TO_STDOUT}[mapping]\nid = '$.value.id'"), "is not a path"),
    ] {
        check_config(&pipeline).assert_exit_code(2).assert_stderr_contains(message);
    }
}

#[test]
fn error_reports_contain_no_secrets() {
    let directory = TestDirectory::new(&format!(
        "{KAFKA}sasl.pasword = 'hunter2'\nsecurity.protocol = '${{file:secret}}'\nlinger.ms = '${{file:secret}}'\n\
         sasl.password = hunter2\nssl.key.password = 'hun${{ter2'\n{FROM_KAFKA}start = '${{file:secret}}'\n{TO_STDOUT}"
    ));
    let report = directory.write_file("secret", "hunter2\n").run_command("check p.toml").assert_exit_code(2);
    assert!(report.stderr.matches("error: ").count() >= 6 && !report.stderr.contains("ter2"), "{}", report.stderr);
}

#[test]
fn accepts_bom_and_crlf() {
    let pipeline =
        format!("\u{feff}envelope = 'Value-Only'\n\n{FROM_STDIN}decoder = 'JSON'\n{TO_STDOUT}").replace('\n', "\r\n");
    assert_eq!(
        TestDirectory::new(&pipeline).run_with_stdin("run p.toml", "\u{feff}1\r\n\r\n \r\n2").assert_success().stdout,
        "1\n2\n"
    );
}

#[test]
fn resolves_paths_relative_to_the_config_file_and_interpolates_variables() {
    let directory = TestDirectory::new("");
    std::fs::create_dir(directory.get_path("sub")).unwrap();
    let pipeline =
        format!("[source]\ntype = 'file'\npath = '${{INPUT}}'\n[runtime]\nworkers = '${{WORKERS:-2}}'\n{TO_STDOUT}");
    directory.write_file("sub/p.toml", pipeline).write_file("sub/in.txt", "7\n");
    let mut command = directory.create_command("run sub/p.toml");
    command.env("INPUT", "in.txt");
    Process::start(command)
        .wait()
        .assert_success()
        .assert_stdout_contains(r#""topic":"in.txt","partition":0,"offset":1"#);
}

#[test]
fn example_configs_are_valid_and_pass_their_cases() {
    for entry in std::fs::read_dir(get_repository_path("config")).unwrap() {
        let file = entry.unwrap().path();
        if file.extension().is_none_or(|extension| extension != "toml") {
            continue;
        }
        let has_cases = std::fs::read_to_string(&file).unwrap().contains("[[case]]");
        let directory = TestDirectory::new("");
        let mut command = directory.create_command(if has_cases { "test" } else { "check" });
        command.arg(file).envs([
            ("BOOTSTRAP", "127.0.0.1:1"),
            ("IN", "a"),
            ("OUT", "b"),
            ("GROUP", "g"),
            ("TOKEN", "t"),
            ("SECRET", "s"),
            ("REGISTRY", "http://127.0.0.1:1"),
        ]);
        command.envs(["API_KEY", "API_SECRET", "REGISTRY_KEY", "REGISTRY_SECRET"].map(|name| (name, "k")));
        Process::start(command).wait().assert_success();
    }
}

#[test]
fn interpolated_values_are_literals_and_compare_numerically() {
    let tables =
        "[[step]]\nwhere.value.gt = '${MIN:-9}'\n[mapping]\nkey = '${file:a}'\nheaders.h = '{value} ${file:b}'\n";
    let directory = TestDirectory::new(&format!("{FROM_STDIN}{tables}{TO_STDOUT}"));
    let output = directory
        .write_file("a", "key.secret")
        .write_file("b", "{x}}")
        .run_with_stdin("run p.toml", "8\n10\n")
        .assert_success();
    assert_eq!(
        (output.get_stdout_lines().len(), &output.parse_json()["key"], &output.parse_json()["headers"]["h"]),
        (1, &"key.secret".into(), &"10 {x}}".into())
    );
}
