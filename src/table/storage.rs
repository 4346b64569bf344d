//! The temporary files of a lookup table. Processes may share the root, so each table locks a numbered directory in it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::state::{StateDirectory, StateError};

/// The memtable has 32-bit offsets.
const MAX_MEMORY_BYTES: usize = 3 << 30;

pub struct TableStorage {
    root: PathBuf,
    /// For each `RowStore`.
    pub(super) memory_limit: usize,
    /// It exists only while a database does, so a small table needs no writable directory.
    directory: Mutex<Weak<LockedDirectory>>,
}

/// The files of one `RowStore`. The fields are dropped in this order.
pub(super) struct TemporaryDatabase {
    pub directory: Arc<StateDirectory>,
    _files: TempDir,
    _parent: Arc<LockedDirectory>,
}

/// Dropping it removes the directory. The lock file stays, because another process may have opened it.
struct LockedDirectory {
    path: PathBuf,
    _lock: File,
}

impl TableStorage {
    pub fn new(root: PathBuf, memory_limit: usize) -> TableStorage {
        TableStorage { root, memory_limit: memory_limit.min(MAX_MEMORY_BYTES), directory: Mutex::default() }
    }

    /// Removes the directories that no process has locked, which remain after a crash.
    pub fn remove_stale_directories(&self) {
        for entry in fs::read_dir(&self.root).into_iter().flatten().flatten() {
            if entry.path().is_dir() {
                drop(LockedDirectory::try_lock(entry.path()));
            }
        }
    }

    /// Removes the table's files even if they are open, because a process exits without dropping its threads' rows.
    pub fn remove_files(&self) {
        if let Some(directory) = std::mem::take(&mut *self.directory.lock()).upgrade() {
            directory.remove_files();
        }
    }

    pub(super) fn create_database(&self) -> Result<Arc<TemporaryDatabase>, StateError> {
        let create = || -> anyhow::Result<TemporaryDatabase> {
            let parent = self.lock_directory()?;
            let files = tempfile::Builder::new().prefix("rows-").tempdir_in(&parent.path)?;
            let directory = StateDirectory::open_primary(files.path())?;
            Ok(TemporaryDatabase { directory, _files: files, _parent: parent })
        };
        create().map(Arc::new).map_err(|error| {
            StateError(format!("cannot write to {}: {error}; set `state_directory` in [runtime]", self.root.display()))
        })
    }

    fn lock_directory(&self) -> io::Result<Arc<LockedDirectory>> {
        let mut current = self.directory.lock();
        if let Some(directory) = current.upgrade() {
            return Ok(directory);
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.root)?;
        let mut index = 0u32;
        let directory = loop {
            match LockedDirectory::try_lock(self.root.join(index.to_string()))? {
                Some(directory) => break Arc::new(directory),
                None => index += 1,
            }
        };
        directory.remove_files();
        fs::DirBuilder::new().mode(0o700).create(&directory.path)?;
        *current = Arc::downgrade(&directory);
        Ok(directory)
    }
}

impl LockedDirectory {
    /// Returns `None` if another table has the lock.
    fn try_lock(path: PathBuf) -> io::Result<Option<LockedDirectory>> {
        let lock = File::create(path.with_extension("lock"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(LockedDirectory { path, _lock: lock })),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }

    /// A running compaction may add a file during an attempt.
    fn remove_files(&self) {
        let _ = fs::remove_dir_all(&self.path).or_else(|_| fs::remove_dir_all(&self.path));
    }
}

impl Drop for LockedDirectory {
    fn drop(&mut self) {
        self.remove_files();
    }
}
