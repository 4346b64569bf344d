//! Embeds the templates of `wasmweir new`, without the files that a build or a linter has left among them.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

const LANGUAGES: [&str; 6] = ["rust", "python", "javascript", "typescript", "go", "c"];
/// The names that `.gitignore` excludes. A package has no repository to ask.
const UNTRACKED_NAMES: [&str; 4] = ["target", "__pycache__", "node_modules", "Cargo.lock"];

fn main() -> io::Result<()> {
    let directories = LANGUAGES.map(|language| format!("guests/{language}/template"));
    let mut files = Vec::new();
    for directory in directories.into_iter().chain(["guests/project".to_owned()]) {
        println!("cargo::rerun-if-changed={directory}");
        collect_files(Path::new(&directory), &mut files)?;
    }
    files.sort();
    let mut entries = String::new();
    for file in files {
        let _ = writeln!(entries, "({file:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {file:?}))),");
    }
    let output_directory = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(output_directory.join("template_files.rs"), format!("&[{entries}]"))
}

fn collect_files(directory: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name().to_string_lossy().into_owned()))?;
        let is_hidden = name.starts_with('.') && !name.ends_with(".in");
        match path.is_dir() {
            _ if is_hidden || UNTRACKED_NAMES.contains(&name.as_str()) => {}
            true => collect_files(&path, files)?,
            false => files.push(path),
        }
    }
    Ok(())
}
