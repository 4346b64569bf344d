//! Checks the docs against the config keys and values that the binary reports.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;

use crate::support::*;

/// The opening lines of each config table, with the pages other than config.md that document it.
const TABLES: [(&str, &[&str]); 27] = [
    ("", &["testing"]),
    ("[source]\ntype = 'kafka'", &["schemas", "telemetry"]),
    ("[source]\ntype = 'file'", &["schemas", "telemetry"]),
    ("[source]\ntype = 'http'", &["webhooks", "schemas", "telemetry"]),
    ("[schema_registry]\nurl = 'http://127.0.0.1:1'", &["schemas"]),
    ("[[step]]\nmap = 'x.wasm'", &[]),
    ("[[step]]\nlookup = 'a'\ninto = 'value'", &["tables"]),
    ("[[step]]\nhash = ['value.a']", &["steps"]),
    ("[[step]]\ncast = { 'value.a' = 'timestamp' }", &["steps"]),
    ("[[step]]\ndedupe = 'key'", &["state"]),
    ("[[step]]\nwindow = 'tumbling'", &["state"]),
    ("[[step]]\nprocess = 'x.wasm'", &["state"]),
    ("[table.a]\ntype = 'kafka'", &["tables", "schemas", "telemetry"]),
    ("[table.a]\ntype = 'file'", &["tables"]),
    ("[table.a]\ntype = 'postgres'", &["tables", "postgres"]),
    ("[mapping]", &[]),
    ("[sink.a]\ntype = 'kafka'\nencoder = 'avro-confluent'\nkey_encoder = 'avro-confluent'", &["schemas"]),
    ("[sink.a]\ntype = 'file'", &[]),
    ("[sink.a]\ntype = 'http'", &["http"]),
    ("[sink.a]\ntype = 'otlp'", &["http"]),
    ("[sink.a]\ntype = 'postgres'", &["postgres"]),
    ("[dead_letter]\ntype = 'kafka'", &[]),
    ("[delivery]", &[]),
    ("[rollout]", &[]),
    ("[runtime]", &[]),
    ("[admin]", &[]),
    ("[[case]]", &["testing"]),
];

fn read_page(name: &str) -> String {
    fs::read_to_string(get_repository_path(&format!("docs/{name}.md"))).unwrap()
}

fn find_captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|groups| groups[1].to_owned()).collect()
}

/// Returns the words in the code spans and code blocks of `page`.
fn extract_code_terms(page: &str) -> BTreeSet<String> {
    find_captures(r"([\w-]+)", &find_captures(r"`+([^`]+)`+", page).join(" ")).into_iter().collect()
}

/// Returns the list that follows `prefix` in the error report for `pipeline`.
fn parse_reported_list(pipeline: &str, prefix: &str) -> Vec<String> {
    let report = TestDirectory::new(pipeline)
        .run_command("check p.toml")
        .assert_exit_code(2)
        .assert_stderr_contains(prefix)
        .stderr;
    find_captures(r"([\w-]+)", &find_captures(&format!("{prefix}(.*)"), &report)[0])
}

fn list_accepted_keys(table: &str) -> Vec<String> {
    parse_reported_list(&format!("{table}\nqqqqqqqq = 1"), "valid keys are ")
}

#[test]
fn every_key_is_documented() {
    for (table, pages) in TABLES {
        let documented: BTreeSet<_> =
            ["config"].iter().chain(pages).flat_map(|name| extract_code_terms(&read_page(name))).collect();
        let missing: Vec<_> = list_accepted_keys(table).into_iter().filter(|key| !documented.contains(key)).collect();
        assert!(missing.is_empty(), "undocumented keys {missing:?} in {table:?}");
    }
}

#[test]
fn every_documented_key_exists() {
    let known: BTreeSet<_> = TABLES.iter().flat_map(|table| list_accepted_keys(table.0)).collect();
    for name in BTreeSet::from_iter(
        TABLES.iter().flat_map(|table| table.1).filter(|name| **name != "testing").chain(&["config"]),
    ) {
        let tables = find_captures(r"(?m)^\| (?:\S+ )?key .*\n\|-.*\n((?:\|.*\n)+)", &read_page(name)).concat();
        let keys = find_captures(r"`(\w+)", &find_captures(r"(?m)^\|([^|]*)\|", &tables).concat());
        let unknown: Vec<_> = keys.iter().filter(|key| !known.contains(*key)).collect();
        assert!(
            !keys.is_empty() && unknown.is_empty(),
            "{name}.md has no key table or documents unknown keys {unknown:?}"
        );
    }
}

#[test]
fn every_enum_value_is_documented() {
    let documented: BTreeSet<_> =
        ["config", "schemas", "telemetry"].iter().flat_map(|name| extract_code_terms(&read_page(name))).collect();
    for setting in [
        "envelope",
        "[source]\ntype",
        "[source]\ntype = 'file'\ndecoder",
        "[sink.a]\ntype",
        "[sink.a]\ntype = 'kafka'\nencoder",
        "[delivery]\nguarantee",
        "[delivery]\non_poison",
    ] {
        for value in parse_reported_list(&format!("{setting} = 'qqqqqqqq'"), "must be one of ") {
            assert!(documented.contains(&value), "undocumented value {value:?} for {setting:?}");
        }
    }
}

#[test]
fn every_link_resolves() {
    let directories =
        ["", "docs", "docs/guests"].map(|directory| fs::read_dir(get_repository_path(directory)).unwrap());
    let files = directories.into_iter().flatten().map(|entry| entry.unwrap().path());
    let code_pattern = Regex::new("(?s)```.*?```|`[^`]*`").unwrap();
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "md")) {
        let page = fs::read_to_string(&file).unwrap();
        for link in find_captures(r"\]\(([^):]+)\)", &code_pattern.replace_all(&page, "")) {
            let (path, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if path.is_empty() { file.clone() } else { file.with_file_name(path) };
            let has_heading = || {
                let to_slug = |title: &str| find_captures(r"([\w -])", title).concat().to_lowercase().replace(' ', "-");
                find_captures(r"(?m)^#+ (.*)", &fs::read_to_string(&target).unwrap())
                    .iter()
                    .any(|heading| to_slug(heading) == anchor)
            };
            assert!(
                target.exists() && (anchor.is_empty() || has_heading()),
                "broken link {link} in {}",
                file.display()
            );
        }
    }
}

#[test]
fn every_recipe_passes_its_case() {
    let recipes = find_captures(r"```toml\n([^`]+)```", &read_page("recipes"));
    assert!(recipes.len() > 1);
    for recipe in recipes {
        let pipeline = format!("{FROM_STDIN}{TO_STDOUT}{}", recipe.replace("${HASH_SECRET}", "s"));
        TestDirectory::new(&pipeline).run_command("test p.toml").assert_success().assert_stdout_contains("1 passed");
    }
}
