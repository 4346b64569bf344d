//! Damages the state directory of a stopped replica.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// The `[runtime]` table of a stateful pipeline. More keys can be appended.
pub const STATE_DIRECTORY: &str = "[runtime]\nstate_directory = 'state'\n";

/// A quarter of the way into a table file of this size is a data block.
const MIN_LARGE_TABLE_BYTES: u64 = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Damage {
    Delete,
    /// Overwrites 32 bytes of each large table file, so that the store opens and a later read fails.
    OverwriteBlocks,
    OverwriteTables,
    TruncateFiles,
}

pub const ALL_DAMAGES: [Damage; 4] =
    [Damage::Delete, Damage::OverwriteBlocks, Damage::OverwriteTables, Damage::TruncateFiles];

fn list_entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn list_files(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() { list_entries(&path).into_iter().flat_map(list_files).collect() } else { vec![path] }
}

/// Returns whether `damage` applies to the file at `path`.
fn damage_file(path: &Path, damage: Damage) -> bool {
    let file = File::options().write(true).open(path).unwrap();
    let (length, is_table) = (file.metadata().unwrap().len(), path.parent().unwrap().ends_with("tables"));
    let write_garbage = |offset: u64, byte_count: u64| {
        let mut garbage = vec![0; byte_count as usize];
        fastrand::Rng::with_seed(length).fill(&mut garbage);
        file.write_all_at(&garbage, offset).unwrap();
    };
    match damage {
        Damage::Delete => fs::remove_file(path).unwrap(),
        Damage::OverwriteBlocks if is_table && length >= MIN_LARGE_TABLE_BYTES => write_garbage(length / 4, 32),
        Damage::OverwriteTables if is_table => write_garbage(0, length),
        Damage::TruncateFiles => file.set_len(length / 2).unwrap(),
        _ => return false,
    }
    true
}

/// Damages each replica's directory under `state_directory` that no process has locked. Returns the number of files
/// affected.
pub fn damage_unused_directories(state_directory: &Path, damage: Damage) -> usize {
    let entries = list_entries(state_directory).into_iter().flat_map(|group_directory| list_entries(&group_directory));
    let mut file_count = 0;
    for directory in entries.filter(|path| path.is_dir()) {
        // Holding the lock prevents a starting replica from opening the directory.
        let lock = File::open(directory.with_extension("lock")).unwrap();
        if lock.try_lock().is_ok() {
            file_count += list_files(directory.clone()).iter().filter(|path| damage_file(path, damage)).count();
            if damage == Damage::Delete {
                fs::remove_dir_all(directory).unwrap();
            }
        }
    }
    file_count
}
