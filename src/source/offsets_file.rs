//! The offsets of a source that has no consumer group.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use anyhow::{Context, bail};
use crossbeam_channel::{Receiver, Sender};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::record::{Checkpoint, Checkpoints, Partition};
use crate::task::{Waker, spawn_thread};

const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Contents<T = Checkpoint> {
    version: u32,
    /// Identifies the input: a cluster ID, or the length and CRC-32 of the file prefix that was read.
    source: String,
    /// By topic and partition. Version 1 has only the offset, as an integer.
    offsets: BTreeMap<String, BTreeMap<i32, T>>,
}

pub struct OffsetsFile {
    path: PathBuf,
    /// `None` if there is no file yet.
    pub source_id: Option<String>,
    pub offsets: Checkpoints,
    /// Declared before `_lock`, so that a write in flight ends before the lock is released.
    writer: WriterThread,
    /// The operating system releases the lock if the process crashes.
    _lock: File,
}

/// Writes the file in the background, in the order of the requests. Dropping it waits for the pending writes.
struct WriterThread {
    requests: Option<Sender<Contents>>,
    results: Receiver<anyhow::Result<()>>,
    thread: Option<JoinHandle<()>>,
}

impl WriterThread {
    fn start(path: PathBuf, waker: Waker) -> WriterThread {
        let (requests, request_receiver) = crossbeam_channel::unbounded::<Contents>();
        let (result_sender, results) = crossbeam_channel::unbounded();
        let thread = spawn_thread("offsets-file", move || {
            for contents in request_receiver {
                let _ = result_sender.send(replace_file(&path, &contents));
                waker();
            }
        });
        WriterThread { requests: Some(requests), results, thread: Some(thread) }
    }
}

impl Drop for WriterThread {
    fn drop(&mut self) {
        self.requests = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Returns `None` if another process has the lock.
pub fn try_lock_offsets_file(path: &Path) -> anyhow::Result<Option<File>> {
    let lock = File::create(path.with_added_extension("lock"))?;
    match lock.try_lock() {
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        result => Ok(result.map(|()| Some(lock))?),
    }
}

/// The line that the offsets file of a file source has, or 1.
pub fn read_stored_line(path: &Path) -> anyhow::Result<i64> {
    let (_, offsets) = load_file(path).with_context(|| format!("cannot open the offsets file {}", path.display()))?;
    Ok(offsets.values().next().map_or(1, |checkpoint| checkpoint.offset))
}

impl OffsetsFile {
    /// `waker` is called when the result of [`OffsetsFile::start_write`] is available.
    pub fn open(path: &Path, waker: Waker) -> anyhow::Result<OffsetsFile> {
        let open = || {
            let lock = try_lock_offsets_file(path)?
                .context("the file is locked by another process; to share partitions, set `group.id`")?;
            let (source_id, offsets) = load_file(path)?;
            let writer = WriterThread::start(path.to_owned(), waker);
            anyhow::Ok(OffsetsFile { path: path.to_owned(), source_id, offsets, writer, _lock: lock })
        };
        open().with_context(|| format!("cannot open the offsets file {}", path.display()))
    }

    /// Returns the source ID and the offsets at `path`. It needs no lock, because the file is replaced atomically.
    pub fn read_offsets(path: &Path) -> anyhow::Result<(Option<String>, Checkpoints)> {
        load_file(path).with_context(|| format!("cannot read the offsets file {}", path.display()))
    }

    /// Blocks until the file is synced. Must not be called after [`OffsetsFile::start_write`].
    pub fn write_offsets(&mut self, changes: Checkpoints) -> anyhow::Result<()> {
        let contents = self.merge_offsets(changes);
        replace_file(&self.path, &contents)
    }

    /// Starts a background write, whose result [`OffsetsFile::take_write_result`] returns.
    pub fn start_write(&mut self, changes: Checkpoints) {
        let contents = self.merge_offsets(changes);
        if let Some(requests) = &self.writer.requests {
            requests.send(contents).expect("the writer thread runs until it is dropped");
        }
    }

    pub fn take_write_result(&self) -> Option<Result<(), String>> {
        self.writer.results.try_recv().ok().map(|result| result.map_err(|error| format!("{error:#}")))
    }

    /// Applies `changes` to `offsets`, and returns the new contents of the file.
    fn merge_offsets(&mut self, changes: Checkpoints) -> Contents {
        self.offsets.extend(changes);
        let mut contents =
            Contents { version: VERSION, source: self.source_id.clone().unwrap_or_default(), offsets: BTreeMap::new() };
        for (partition, checkpoint) in &self.offsets {
            contents
                .offsets
                .entry(partition.topic.to_string())
                .or_default()
                .insert(partition.index, checkpoint.clone());
        }
        contents
    }
}

fn load_file(path: &Path) -> anyhow::Result<(Option<String>, Checkpoints)> {
    let text = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok((None, Checkpoints::new())),
        text => text?,
    };
    let document: serde_json::Value =
        serde_json::from_slice(crate::json::strip_bom(&text)).context("the file is corrupt")?;
    match document["version"].as_u64() {
        Some(1) => load_document::<i64>(document),
        Some(version) if version != u64::from(VERSION) => {
            bail!("unsupported format version {version}; expected 1 to {VERSION}")
        }
        _ => load_document::<Checkpoint>(document),
    }
}

fn load_document<T: DeserializeOwned + Into<Checkpoint>>(
    document: serde_json::Value,
) -> anyhow::Result<(Option<String>, Checkpoints)> {
    let contents: Contents<T> = serde_json::from_value(document).context("the file is corrupt")?;
    let mut offsets = Checkpoints::new();
    for (topic, partitions) in contents.offsets {
        for (index, entry) in partitions {
            let checkpoint: Checkpoint = entry.into();
            anyhow::ensure!(checkpoint.offset >= 0, "the file contains a negative offset");
            offsets.insert(Partition { topic: topic.as_str().into(), index }, checkpoint);
        }
    }
    Ok((Some(contents.source), offsets))
}

/// Replaces the file atomically: a crash or a full disk leaves either the old or the new contents.
fn replace_file(path: &Path, contents: &Contents) -> anyhow::Result<()> {
    let write = || {
        let temporary_path = path.with_added_extension("next");
        let mut file = File::create(&temporary_path)?;
        file.write_all((serde_json::to_string_pretty(contents)? + "\n").as_bytes())?;
        file.sync_all()?;
        fs::rename(&temporary_path, path)?;
        crate::files::sync_parent_directory(path)
    };
    write().with_context(|| format!("cannot write the offsets file {}", path.display()))
}
