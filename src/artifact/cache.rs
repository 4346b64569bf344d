//! The downloaded modules of one reference, each in a file that is named by its SHA-256.
//!
//! Several processes may share the directory, so every write is an atomic rename, and every read is verified.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::reference::Reference;
use super::{Download, compute_sha256, is_gzip};

const MAX_MODULES_PER_REFERENCE: usize = 5;
/// Holds the file name of the last download, and its version on a second line.
const LATEST_POINTER: &str = "latest";
/// Holds the file name of the last module that a pipeline ran.
const RUNNING_POINTER: &str = "running";

pub struct Cache {
    directory: PathBuf,
}

pub struct CachedModule {
    pub file: PathBuf,
    pub version: Option<String>,
}

impl Cache {
    pub fn open(reference: &Reference) -> anyhow::Result<Cache> {
        let root = crate::files::find_cache_directory().context("there is no cache directory; set WASMWEIR_CACHE")?;
        Ok(Cache { directory: root.join("wasmweir-modules").join(compute_sha256(reference.get_cache_key())) })
    }

    pub fn find_latest(&self) -> Option<CachedModule> {
        self.read_pointer(LATEST_POINTER)
    }

    pub fn find_running(&self) -> Option<CachedModule> {
        self.read_pointer(RUNNING_POINTER)
    }

    /// Returns the path of the module's file.
    pub fn store_module(&self, download: &Download) -> anyhow::Result<PathBuf> {
        let extension = if is_gzip(&download.bytes) { "wasm.gz" } else { "wasm" };
        let name = format!("{}.{extension}", compute_sha256(&download.bytes));
        let (file, version) = (self.directory.join(&name), download.version.as_deref().unwrap_or_default());
        self.write_file(&name, &download.bytes)?;
        self.write_file(LATEST_POINTER, format!("{name}\n{version}").as_bytes())?;
        self.evict_modules(&file);
        Ok(file)
    }

    /// `digest` is a prefix of the module's SHA-256.
    pub fn mark_running(&self, digest: &str) -> anyhow::Result<()> {
        let name = self.list_modules().into_iter().find(|name| name.starts_with(digest));
        self.write_file(RUNNING_POINTER, name.context("the module is no longer in the cache")?.as_bytes())
    }

    fn read_pointer(&self, name: &str) -> Option<CachedModule> {
        let text = fs::read_to_string(self.directory.join(name)).ok()?;
        let mut lines = text.lines();
        let file = self.directory.join(lines.next()?);
        has_valid_digest(&file).then(|| CachedModule { file, version: lines.next().map(str::to_owned) })
    }

    /// Leaves an identical file untouched, so that its fingerprint does not change.
    fn write_file(&self, name: &str, bytes: &[u8]) -> anyhow::Result<()> {
        let path = self.directory.join(name);
        if fs::read(&path).is_ok_and(|existing| existing == bytes) {
            return Ok(());
        }
        let write = || -> io::Result<()> {
            fs::create_dir_all(&self.directory)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
            file.write_all(bytes)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}; set WASMWEIR_CACHE to a writable directory", path.display()))
    }

    fn list_modules(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| name.contains(".wasm")).collect()
    }

    /// Deletes the oldest modules, except `latest` and the running one.
    fn evict_modules(&self, latest: &Path) {
        let mut files: Vec<PathBuf> = self.list_modules().iter().map(|name| self.directory.join(name)).collect();
        let excess_count = files.len().saturating_sub(MAX_MODULES_PER_REFERENCE);
        let running = self.find_running().map(|module| module.file);
        files.retain(|file| file.as_path() != latest && Some(file) != running.as_ref());
        files.sort_by_cached_key(|file| file.metadata().and_then(|metadata| metadata.modified()).ok());
        for file in files.iter().take(excess_count) {
            // Another process may have deleted it already.
            let _ = fs::remove_file(file);
        }
    }
}

/// Whether the contents of a cached file match the digest in its name.
pub fn has_valid_digest(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    fs::read(file).is_ok_and(|bytes| name.starts_with(compute_sha256(bytes).as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eviction_keeps_the_running_and_the_latest_module() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache { directory: directory.path().to_owned() };
        let store_module = |byte: u8| cache.store_module(&Download { bytes: vec![byte], version: None }).unwrap();
        let running = store_module(0);
        cache.mark_running(&compute_sha256([0u8])[..12]).unwrap();
        let files: Vec<_> = (1..10).map(store_module).collect();
        assert_eq!(cache.list_modules().len(), MAX_MODULES_PER_REFERENCE);
        assert_eq!(cache.find_running().unwrap().file, running);
        assert_eq!(cache.find_latest().unwrap().file, files[8]);

        fs::write(&running, "corrupt").unwrap();
        assert!(cache.find_running().is_none());
    }
}
