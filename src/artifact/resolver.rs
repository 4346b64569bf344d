//! Resolves each reference to a file in the cache, and polls for changes.
//!
//! The resolutions are process-wide, so every plan of a command has the same module until a poll finds another.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;

use super::cache::{Cache, has_valid_digest};
use super::download::download_module;
use super::reference::Reference;
use super::registry::pull_module;
use super::transport::TRANSFER_TIMEOUT;
use crate::files::{FileFingerprint, read_fingerprint};
use crate::net::get_runtime;
use crate::task::spawn_thread;

/// By the module's path. The lock is never held during I/O.
static RESOLUTIONS: LazyLock<Mutex<HashMap<PathBuf, Resolution>>> = LazyLock::new(Mutex::default);

struct Resolution {
    reference: Reference,
    file: PathBuf,
    /// When the last fetch ended. `None` makes a poll due.
    fetched_at: Option<Instant>,
    is_polling: bool,
    /// The error of the last fetch, so that an outage is logged once.
    error: Option<String>,
}

/// Returns the file to load for `path`. The first call for a reference fetches it, and falls back to the cache.
pub fn resolve_path(path: &Path) -> anyhow::Result<PathBuf> {
    let Some(reference) = Reference::from_path(path)? else { return Ok(path.to_owned()) };
    let resolved = RESOLUTIONS.lock().get(path).map(|resolution| resolution.file.clone());
    if let Some(file) = resolved.filter(|file| has_valid_digest(file)) {
        return Ok(file);
    }
    let (file, error) = match fetch_module(&reference) {
        Ok(file) => (file, None),
        Err(error) => {
            // The latest download may be a module that the pipeline has rejected.
            let cache = Cache::open(&reference)?;
            let Some(cached) = cache.find_running().or_else(|| cache.find_latest()) else { return Err(error) };
            tracing::warn!("cannot fetch {reference}; using the cached module: {error:#}");
            (cached.file, Some(format!("{error:#}")))
        }
    };
    let resolution =
        Resolution { reference, file: file.clone(), fetched_at: Some(Instant::now()), is_polling: false, error };
    RESOLUTIONS.lock().insert(path.to_owned(), resolution);
    Ok(file)
}

/// Returns the fingerprint of the file that `path` resolves to now. If `path` is a reference that was last fetched
/// `interval` ago, this starts a poll in the background, whose result a later call returns.
pub fn poll_fingerprint(path: &Path, interval: Duration) -> FileFingerprint {
    let file = RESOLUTIONS.lock().get_mut(path).map(|resolution| {
        let is_due = resolution.fetched_at.is_none_or(|fetched_at| fetched_at.elapsed() >= interval);
        if is_due && !resolution.is_polling && !resolution.reference.is_pinned() {
            resolution.is_polling = true;
            let (path, reference) = (path.to_owned(), resolution.reference.clone());
            spawn_thread("module-poll", move || poll_reference(&path, &reference));
        }
        resolution.file.clone()
    });
    read_fingerprint(file.as_deref().unwrap_or(path))
}

/// Makes a poll of every reference due.
pub fn request_polls() {
    RESOLUTIONS.lock().values_mut().for_each(|resolution| resolution.fetched_at = None);
}

/// Records the module with `digest` as the one to start with if `path` cannot be fetched. Does nothing for a file.
pub fn mark_running(path: &Path, digest: &str) {
    if let Ok(Some(reference)) = Reference::from_path(path)
        && let Err(error) = Cache::open(&reference).and_then(|cache| cache.mark_running(digest))
    {
        tracing::warn!("cannot record the running version of {reference}: {error:#}");
    }
}

fn poll_reference(path: &Path, reference: &Reference) {
    let result = fetch_module(reference);
    let error = result.as_ref().err().map(|error| format!("{error:#}"));
    let previous_error = RESOLUTIONS.lock().get_mut(path).and_then(|resolution| {
        if let Ok(file) = result {
            resolution.file = file;
        }
        (resolution.fetched_at, resolution.is_polling) = (Some(Instant::now()), false);
        std::mem::replace(&mut resolution.error, error.clone())
    });
    if error != previous_error {
        match error {
            Some(error) => tracing::warn!("cannot poll {reference}; the current module keeps running: {error}"),
            None => tracing::info!("polling {reference} succeeds again"),
        }
    }
}

/// Returns the cached file of the module that `reference` names now, and downloads it if necessary.
fn fetch_module(reference: &Reference) -> anyhow::Result<PathBuf> {
    let cache = Cache::open(reference)?;
    let cached = match cache.find_latest() {
        Some(cached) if reference.is_pinned() => return Ok(cached.file),
        cached => cached,
    };
    let version = cached.as_ref().and_then(|cached| cached.version.as_deref());
    let transfer = async {
        match reference {
            Reference::Oci(image) => pull_module(image, version).await,
            Reference::Http { url, sha256 } => download_module(url, sha256.as_deref(), version).await,
        }
    };
    let result = get_runtime().block_on(async { tokio::time::timeout(TRANSFER_TIMEOUT, transfer).await });
    match result.with_context(|| format!("the download timed out after {TRANSFER_TIMEOUT:?}"))?? {
        Some(download) => cache.store_module(&download),
        None => cached.map(|cached| cached.file).context("the module is unchanged, but it is not in the cache"),
    }
}
