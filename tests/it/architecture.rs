//! Enforces the import rules of docs/architecture.md.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::*;

const FOUNDATION: &str = "compression config connector files json observe protowire record state table task";

/// Each module, with those that it may import besides the foundation.
const LAYERS: [(&str, &str); 13] = [
    ("net", ""),
    ("schema", "net"),
    ("telemetry", ""),
    ("kafka", "net"),
    ("artifact", "net"),
    ("guest", "artifact"),
    ("process", "schema telemetry guest"),
    ("source", "net kafka schema telemetry"),
    ("sink", "net kafka schema telemetry"),
    ("runtime", ""),
    ("pipeline", "net artifact schema telemetry kafka guest process source sink runtime"),
    ("tools", "net schema telemetry kafka guest process source sink runtime pipeline"),
    ("cli", "net artifact schema telemetry kafka guest process source sink runtime pipeline tools"),
];

fn list_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| list_files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Returns the top-level module, the path and the first capture of each match of `pattern` in `src`, outside comments.
fn find_in_source(pattern: &str) -> Vec<(String, String, String)> {
    let (root, pattern, mut matches) = (get_repository_path("src"), Regex::new(pattern).unwrap(), Vec::new());
    for file in list_files(root.as_ref()) {
        let path = file.strip_prefix(&root).unwrap().to_str().unwrap();
        let module = path.split(['/', '.']).next().unwrap();
        for line in fs::read_to_string(&file).unwrap().lines().filter(|line| !line.trim_start().starts_with("//")) {
            matches.extend(pattern.captures_iter(line).map(|groups| (module.into(), path.into(), groups[1].into())));
        }
    }
    matches
}

#[test]
fn modules_import_only_lower_layers() {
    let imports = find_in_source(r"\bcrate::(\{|\w+)");
    assert!(imports.len() > 100);
    for (module, path, imported) in imports {
        let layer = LAYERS.iter().find(|layer| layer.0 == module).map_or("", |layer| layer.1);
        let mut allowed = FOUNDATION.split(' ').chain(layer.split(' ')).chain([module.as_str(), "seeded"]);
        assert!(allowed.any(|name| name == imported), "src/{path} imports crate::{imported}");
    }
}

#[test]
fn libraries_stay_behind_their_modules() {
    for (pattern, owners) in [
        (r"\b(unsafe)\b", &["kafka"][..]),
        // The demo runs librdkafka's mock cluster.
        (r"\b(rdkafka)::", &["kafka", "tools"]),
        (r"\b(wasmtime\w*)::", &["guest"]),
        (r"\b(oci_client)::", &["artifact"]),
        (r"\b(clap)::", &["cli", "tools", "observe"]),
        (r"\b(SslConnector::builder)", &["net"]),
    ] {
        let uses = find_in_source(pattern);
        assert!(!uses.is_empty(), "{pattern} matches nothing");
        uses.iter()
            .for_each(|(module, path, name)| assert!(owners.contains(&module.as_str()), "src/{path} uses {name}"));
    }
    assert_eq!(find_in_source(r"pub use (rdkafka)"), []);
}

#[test]
fn runtime_has_no_clock_threads_or_io() {
    let pattern = r"(::now\(|\.elapsed\(|\bthread|std::(?:fs|io|net)|tokio|tracing::|Rng::new|fastrand::[a-z]|Hash(?:Map|Set)|Atomic)";
    let mut uses = find_in_source(pattern);
    uses.retain(|(module, path, _)| module == "runtime" && !path.starts_with("runtime/simulation/"));
    assert_eq!(uses, []);
}
