//! Appends events to a file or stdout, one per line.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use crate::connector::{SendFailure, Sink, SinkError, SinkRequest};
use crate::files::{Blocking, sync_parent_directory};
use crate::json::{self, SyntaxErrorKind};
use crate::task::spawn_thread;

/// Queued requests share one write and one sync, up to this size.
const MAX_GROUP_BYTES: usize = 4 << 20;
const STDOUT_PATH: &str = "/dev/stdout";

/// A file's device and inode.
type FileId = (u64, u64);

/// A lock for each output. A pipe writes only 4 KiB atomically, and `flock` does not exclude two
/// sinks that share stdout's file description.
static WRITE_LOCKS: Mutex<BTreeMap<FileId, Arc<Mutex<()>>>> = Mutex::new(BTreeMap::new());

pub struct FileSink(Sender<SinkRequest>);

impl FileSink {
    pub fn open(path: Option<&Path>) -> anyhow::Result<FileSink> {
        let mut writer = Writer { path: path.map(Path::to_owned), file: None };
        // Opening a named pipe blocks until it has a reader, so that is left to the writer thread.
        if !path.is_some_and(|path| path.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo())) {
            writer.append_lines(b"").with_context(|| format!("cannot write to {}", writer.get_display_name()))?;
        }
        let (sender, receiver) = crossbeam_channel::unbounded();
        spawn_thread("file-sink", move || writer.run(&receiver));
        Ok(FileSink(sender))
    }
}

impl Sink for FileSink {
    fn send(&self, request: SinkRequest) {
        self.0.send(request).expect("the writer thread must outlive the sink");
    }
}

struct Writer {
    path: Option<PathBuf>,
    file: Option<File>,
}

impl Writer {
    fn get_display_name(&self) -> String {
        self.path.as_ref().map_or("stdout".into(), |path| path.display().to_string())
    }

    fn run(&mut self, requests: &Receiver<SinkRequest>) {
        let mut text = Vec::new();
        while let Ok(first) = requests.recv() {
            let mut group = Vec::new();
            text.clear();
            text.shrink_to(MAX_GROUP_BYTES * 2);
            for request in std::iter::once(first).chain(requests.try_iter()) {
                if request.is_cancelled() {
                    request.fail_unwritten(SinkError::Cancelled);
                    continue;
                }
                for index in request.range.clone() {
                    text.extend_from_slice(request.events.messages.get(index).value().unwrap_or_default());
                    text.push(b'\n');
                }
                group.push(request);
                if text.len() >= MAX_GROUP_BYTES {
                    break;
                }
            }
            let error = self.append_lines(&text).err().map(|error| match error.kind() {
                ErrorKind::BrokenPipe if self.path.is_none() => SinkError::Closed("stdout has been closed".into()),
                _ => SinkError::Retriable(format!("cannot write to {}: {error}", self.get_display_name())),
            });
            // Only a write to a regular file can be undone.
            let path = self.path.as_deref().unwrap_or(Path::new(STDOUT_PATH));
            let may_be_written = error.is_some() && path.exists() && !path.is_file();
            for request in group {
                let maybe_written = if may_be_written { request.range.clone().collect() } else { Vec::new() };
                let failure = error
                    .clone()
                    .map(|error| SendFailure { maybe_written, ..SendFailure::new(request.range.start, error) });
                request.send_reply(failure.map_or(Ok(()), Err));
            }
        }
    }

    /// Writes and syncs complete lines. A write to a regular file is rolled back if it fails.
    fn append_lines(&mut self, text: &[u8]) -> io::Result<()> {
        // The file is reopened after a failure, and after a rename such as by log rotation.
        let is_current = |file: &File| match &self.path {
            Some(path) => {
                path.metadata().is_ok_and(|at_path| file.metadata().is_ok_and(|opened| opened.ino() == at_path.ino()))
            }
            None => true,
        };
        let mut file = match self.file.take().filter(is_current) {
            Some(file) => file,
            None => self.open_file()?,
        };
        let metadata = file.metadata()?;
        let lock = WRITE_LOCKS.lock().entry((metadata.dev(), metadata.ino())).or_default().clone();
        let _guard = lock.lock();
        if metadata.is_file() {
            // Other processes may share the file, and a repair or rollback must not touch their lines.
            file.lock()?;
            let result = self.append_or_roll_back(&mut file, text);
            file.unlock()?;
            result?;
        } else if self.path.is_none() && io::IsTerminal::is_terminal(&file) {
            crate::observe::log::PROGRESS.suspend(|| Blocking(&file).write_all(text))?;
        } else {
            Blocking(&file).write_all(text)?;
        }
        self.file = Some(file);
        Ok(())
    }

    fn append_or_roll_back(&self, file: &mut File, text: &[u8]) -> io::Result<()> {
        // A shell opens stdout write-only, and with `>` not in append mode.
        let reader = if self.path.is_some() { file.try_clone() } else { File::open(STDOUT_PATH) };
        file.seek(SeekFrom::End(0))?;
        reader.map_or(Ok(()), |reader| repair_last_line(&reader, file))?;
        let length = file.seek(SeekFrom::End(0))?;
        file.write_all(text).and_then(|()| file.sync_data()).inspect_err(|_| drop(file.set_len(length)))
    }

    fn open_file(&self) -> io::Result<File> {
        let Some(path) = &self.path else { return Ok(io::stdout().as_fd().try_clone_to_owned()?.into()) };
        let is_special = path.metadata().is_ok_and(|metadata| !metadata.is_file());
        let file = File::options().read(!is_special).append(true).create(true).open(path)?;
        if !is_special {
            sync_parent_directory(path)?;
        }
        Ok(file)
    }
}

/// Makes `file`, which `reader` reads, end with a complete line. Truncated JSON is removed: it results from a crash
/// during a write, so its event is unacknowledged and will be redelivered. Any other content is kept.
fn repair_last_line(reader: &File, file: &mut File) -> io::Result<()> {
    let length = file.metadata()?.len();
    let mut size = 1;
    let line = loop {
        let mut tail = vec![0; size.min(length) as usize];
        reader.read_exact_at(&mut tail, length.saturating_sub(size))?;
        match memchr::memrchr(b'\n', &tail) {
            Some(newline) => break tail.split_off(newline + 1),
            None if size >= length => break tail,
            None => size = (size * 2).max(1 << 16),
        }
    };
    if line.is_empty() {
        return Ok(());
    }
    // The truncation may be inside a UTF-8 character.
    let valid_length = str::from_utf8(&line).map_or_else(|error| error.valid_up_to(), str::len);
    let is_truncated =
        json::validate_json(&line[..valid_length]).is_err_and(|error| error.kind == SyntaxErrorKind::UnexpectedEnd);
    if is_truncated && matches!(line[0], b'{' | b'[' | b'"') {
        tracing::warn!("removed {} bytes of a partially written event", line.len());
        return file.set_len(length - line.len() as u64);
    }
    file.write_all(b"\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append_to_contents(contents: &[u8]) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, contents).unwrap();
        Writer { path: Some(file.path().into()), file: None }.append_lines(b"[]\n").unwrap();
        std::fs::read_to_string(&file).unwrap()
    }

    #[test]
    fn removes_last_line_truncated_at_any_byte() {
        let line = r#"{"a":[true,-1.5e+3,null],"é✓":"\u00e9\ud83d\ude00\n"}"#.as_bytes();
        for length in 0..line.len() {
            assert_eq!(append_to_contents(&[b"1\n", &line[..length]].concat()), "1\n[]\n", "truncated at {length}");
        }
    }

    #[test]
    fn keeps_complete_last_line_without_newline() {
        assert_eq!(append_to_contents(b"{\"a\":1}"), "{\"a\":1}\n[]\n");
        assert_eq!(append_to_contents(b"1\nsome notes"), "1\nsome notes\n[]\n");
    }
}
