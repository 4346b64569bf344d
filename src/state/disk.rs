//! The embedded store. It is written only by bulk loads of sorted entries, each of which is atomic and durable.

use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use fjall::config::{BloomConstructionPolicy, FilterPolicy, FilterPolicyEntry, PartitioningPolicy, PinningPolicy};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, Slice};
use parking_lot::Mutex;

use super::StateError;

const BLOCK_CACHE_BYTES: u64 = 16 << 20;
/// Its presence makes the next process delete the database.
const DAMAGE_MARKER: &str = "damaged";

/// One database, which the stores of a process share.
pub struct StateDirectory {
    /// A temporary one is created by the first write.
    database: Mutex<Option<Database>>,
    temporary_directory: OnceLock<tempfile::TempDir>,
    /// `None` if it is temporary.
    path: Option<PathBuf>,
    is_damaged: AtomicBool,
    /// Declared last, so that it is released after the database has closed.
    _lock: Option<File>,
}

/// The part of a directory that belongs to one store.
pub struct Disk {
    /// `None` until it has been written.
    keyspace: Option<Keyspace>,
    name: String,
    directory: Arc<StateDirectory>,
}

fn open_database(path: &Path) -> fjall::Result<Database> {
    Database::builder(path).cache_size(BLOCK_CACHE_BYTES).worker_threads(1).open()
}

fn create_private_directory(path: &Path) -> std::io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

impl StateDirectory {
    /// For state that ends with the process.
    pub fn create_temporary() -> Arc<StateDirectory> {
        StateDirectory::new(None, None, None)
    }

    /// Opens the only copy of a state.
    pub fn open_primary(path: &Path) -> anyhow::Result<Arc<StateDirectory>> {
        create_private_directory(path)?;
        Ok(StateDirectory::new(Some(open_database(path)?), Some(path.to_owned()), None))
    }

    /// Opens a cache of changelogs in the first subdirectory of `root` that no other replica uses. A damaged one is emptied.
    pub fn open_cache(root: &Path) -> anyhow::Result<Arc<StateDirectory>> {
        create_private_directory(root)?;
        let mut index = 0;
        let (path, lock) = loop {
            let lock = File::create(root.join(format!("{index}.lock")))?;
            match lock.try_lock() {
                Err(fs::TryLockError::WouldBlock) => index += 1,
                result => break result.map(|()| (root.join(index.to_string()), lock))?,
            }
        };
        // The marker stays if opening a damaged database ends the process.
        let marker = root.join(format!("{index}.{DAMAGE_MARKER}"));
        let intact = (!marker.exists()).then(|| File::create(&marker).ok().and_then(|_| open_database(&path).ok()));
        let database = match intact.flatten() {
            Some(database) => database,
            None => {
                tracing::warn!("{} is damaged, so its state is rebuilt from the changelog", path.display());
                fs::remove_dir_all(&path).or_else(|error| if path.exists() { Err(error) } else { Ok(()) })?;
                open_database(&path).context("cannot create the database")?
            }
        };
        fs::remove_file(marker)?;
        Ok(StateDirectory::new(Some(database), Some(path), Some(lock)))
    }

    fn new(database: Option<Database>, path: Option<PathBuf>, lock: Option<File>) -> Arc<StateDirectory> {
        let (temporary_directory, is_damaged) = Default::default();
        Arc::new(StateDirectory { database: Mutex::new(database), temporary_directory, path, is_damaged, _lock: lock })
    }

    /// Whether a read has failed. A cache must then be opened again.
    pub fn is_damaged(&self) -> bool {
        self.is_damaged.load(Ordering::Relaxed)
    }

    #[cold]
    fn report_damage(&self, error: fjall::Error) -> StateError {
        if let Some(path) = self.path.as_ref().filter(|_| self._lock.is_some()) {
            let _ = File::create(path.with_extension(DAMAGE_MARKER));
        }
        self.is_damaged.store(true, Ordering::Relaxed);
        StateError(format!("its directory is damaged: {error}"))
    }

    fn get_database(&self) -> fjall::Result<Database> {
        let mut database = self.database.lock();
        if let Some(database) = &*database {
            return Ok(database.clone());
        }
        let directory = tempfile::Builder::new().prefix("wasmweir-state-").tempdir()?;
        let path = self.temporary_directory.get_or_init(|| directory).path();
        Ok(database.insert(open_database(path)?).clone())
    }

    fn open_keyspace(&self, name: &str) -> fjall::Result<Keyspace> {
        // Most reads are of absent keys, which a filter in memory answers with 1.5 bytes for each key.
        let filter = FilterPolicyEntry::Bloom(BloomConstructionPolicy::BitsPerKey(12.0));
        self.get_database()?.keyspace(name, || {
            KeyspaceCreateOptions::default()
                .filter_policy(FilterPolicy::all(filter))
                .filter_block_pinning_policy(PinningPolicy::all(true))
                .filter_block_partitioning_policy(PartitioningPolicy::all(false))
        })
    }
}

impl Disk {
    pub fn open(directory: &Arc<StateDirectory>, name: &str) -> Result<Disk, StateError> {
        let exists = directory.database.lock().as_ref().is_some_and(|database| database.keyspace_exists(name));
        let keyspace = exists.then(|| directory.open_keyspace(name)).transpose();
        let keyspace = keyspace.map_err(|error| directory.report_damage(error))?;
        Ok(Disk { keyspace, name: name.to_owned(), directory: directory.clone() })
    }

    pub fn create_temporary() -> Disk {
        Disk { keyspace: None, name: "state".to_owned(), directory: StateDirectory::create_temporary() }
    }

    #[inline]
    pub fn get_value(&self, key: &[u8]) -> Result<Option<Slice>, StateError> {
        let Some(keyspace) = &self.keyspace else { return Ok(None) };
        keyspace.get(key).map_err(|error| self.directory.report_damage(error))
    }

    /// The entries from `start` on, in order, as long as their keys start with `prefix`.
    pub fn iter_entries<'a>(
        &'a self,
        start: &[u8],
        prefix: &'a [u8],
    ) -> impl Iterator<Item = Result<(Slice, Slice), StateError>> + use<'a> {
        let (_, end) = fjall::util::prefix_to_range(prefix);
        let range = (std::ops::Bound::Included(Slice::from(start)), end);
        let entries = self.keyspace.as_ref().map(|keyspace| keyspace.range(range)).into_iter().flatten();
        entries.map(|entry| entry.into_inner().map_err(|error| self.directory.report_damage(error)))
    }

    /// `entries` must have distinct keys in ascending order. `None` deletes a key.
    pub fn write_entries<'a>(
        &mut self,
        entries: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
    ) -> Result<(), StateError> {
        let write = || {
            let keyspace = match &mut self.keyspace {
                Some(keyspace) => keyspace,
                empty => empty.insert(self.directory.open_keyspace(&self.name)?),
            };
            let mut ingestion = keyspace.start_ingestion()?;
            for (key, value) in entries {
                match value {
                    Some(value) => ingestion.write(key, value)?,
                    None => ingestion.write_tombstone(key)?,
                }
            }
            ingestion.finish()
        };
        write().map_err(|error| match error {
            fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => {
                StateError(format!("cannot write to its directory: {error}"))
            }
            other => self.directory.report_damage(other),
        })
    }

    pub fn delete_entries(&mut self) -> Result<(), StateError> {
        let Some(keyspace) = self.keyspace.take() else { return Ok(()) };
        let result = self.directory.get_database().and_then(|database| database.delete_keyspace(keyspace));
        result.map_err(|error| self.directory.report_damage(error))
    }
}
