//! Reads a file or stdin, one record per line.

mod offset_admin;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use crossbeam_channel::{Receiver, Sender, TryRecvError};
pub use offset_admin::FileOffsetAdmin;
use parking_lot::Mutex;

use super::offsets_file::OffsetsFile;
use crate::config::{Item, Table};
use crate::connector::{Positions, Retention, Source, SourceEvent};
use crate::files::Blocking;
use crate::record::{Batch, Checkpoint, Epoch, Partition, RecordPosition, stored};
use crate::task::{Waker, spawn_thread};

const MAX_LINE_BYTES: u64 = 256 << 20;
/// Escaping makes a stored record up to six times as large as its data.
const MAX_STORED_RECORD_BYTES: u64 = 2 << 30;
const BATCH_BYTES: usize = 256 << 10;
/// After a stop, a reader thread that sends nothing for this long is assumed to be blocked on its input.
const STOP_IDLE_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub struct FileConfig {
    /// `None` for stdin.
    pub path: Option<PathBuf>,
    pub format: Format,
    /// If `None`, each run reads the whole file.
    pub offsets_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// One value per line.
    Lines,
    Records,
}

impl FileConfig {
    pub fn from_table(table: &Table) -> Option<FileConfig> {
        let format = table.read_optional("format", |item| {
            item.read_choice(&[("lines", Format::Lines), ("records", Format::Records)])
        });
        let path = table.read_required("path", Item::read_path_or_dash);
        let offsets_file = table.read_optional("offsets_file", |item| match path {
            Some(None) => item.report_invalid("is not supported with stdin, which is not seekable"),
            _ => item.read_path(),
        });
        Some(FileConfig { path: path?, format: format.unwrap_or(Format::Lines), offsets_file })
    }

    fn get_partition(&self) -> Partition {
        let name = self.path.as_ref().and_then(|path| path.file_name());
        Partition { topic: name.map_or("stdin".into(), |name| name.to_string_lossy()).into(), index: 0 }
    }
}

pub struct FileSource {
    epoch: Epoch,
    partition: Partition,
    /// The reader thread disconnects at the end of the input.
    batches: Receiver<anyhow::Result<Batch>>,
    shared: Arc<SharedState>,
    offsets_file: Option<OffsetsFile>,
    pending_events: Vec<SourceEvent>,
    waker: Waker,
    /// `None` if the input is not a regular file.
    size: Option<u64>,
    is_named_file: bool,
    /// Whether `EndOfPartition` has been emitted.
    is_finished: bool,
    /// The time of the stop or of the last batch after it. `None` before a stop.
    last_activity: Option<Instant>,
}

#[derive(Default)]
struct SharedState {
    progress: Mutex<ReadProgress>,
    is_stopped: AtomicBool,
}

impl FileSource {
    pub fn open(config: &FileConfig, resume_lines: Option<(i64, i64)>, waker: Waker) -> anyhow::Result<FileSource> {
        let name = config.path.as_ref().map_or("stdin".into(), |path| path.display().to_string());
        let partition = config.get_partition();
        let stdin = || std::io::stdin().as_fd().try_clone_to_owned().map(File::from);
        let file =
            config.path.as_ref().map_or_else(stdin, File::open).with_context(|| format!("cannot read {name}"))?;
        // Lines appended after this point, such as a replay's own dead letters, are left for the next run.
        let size = Some(file.metadata()?).filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
        let input = Blocking(file).take(size.unwrap_or(u64::MAX));
        let mut offsets_file =
            config.offsets_file.as_deref().map(|path| OffsetsFile::open(path, waker.clone())).transpose()?;
        let position = match (&mut offsets_file, &config.path) {
            (Some(offsets), Some(path)) if size.is_some() => find_resume_line(offsets, File::open(path)?, &partition)?,
            (Some(_), _) => bail!("{name} is not a regular file, which `offsets_file` requires"),
            _ => 1,
        };
        let position = resume_lines.filter(|lines| lines.0 == position).map_or(position, |lines| lines.1);

        let (epoch, shared) = (Epoch::allocate_next(), Arc::new(SharedState::default()));
        let (sender, batches) = crossbeam_channel::bounded(2);
        let reader = LineReader {
            epoch,
            topic: partition.topic.clone(),
            format: config.format,
            first_line: position,
            shared: shared.clone(),
        };
        let reader_waker = waker.clone();
        spawn_thread("file-source", move || {
            if let Err(error) = reader.read_batches(input, &sender, &reader_waker) {
                let _ = sender.send(Err(error.context(format!("cannot read {name}"))));
            }
            drop(sender);
            reader_waker();
        });
        let pending_events =
            vec![SourceEvent::Assigned { epoch, partition: partition.clone(), position, is_committed: true }];
        Ok(FileSource {
            epoch,
            partition,
            batches,
            shared,
            offsets_file,
            pending_events,
            waker,
            size,
            is_named_file: size.is_some() && config.path.is_some(),
            is_finished: false,
            last_activity: None,
        })
    }

    fn end_partition(&mut self, events: &mut Vec<SourceEvent>) {
        self.is_finished = true;
        events.push(SourceEvent::EndOfPartition(self.epoch));
    }
}

/// Returns the stored line number, or 1 if the file no longer starts with the bytes that were read.
fn find_resume_line(offsets: &mut OffsetsFile, file: File, partition: &Partition) -> anyhow::Result<i64> {
    if let Some(line) = verify_stored_line(offsets.source_id.as_deref(), offsets.offsets.get(partition), file)? {
        return Ok(line);
    }
    tracing::warn!("{} does not match the checksum in `offsets_file`; reading from line 1", partition.topic);
    offsets.write_offsets([(partition.clone(), 1.into())].into())?;
    Ok(1)
}

/// Returns the line to continue at, or `None` if `file` does not start with the bytes that `source_id` identifies.
fn verify_stored_line(source_id: Option<&str>, stored: Option<&Checkpoint>, file: File) -> anyhow::Result<Option<i64>> {
    let stored_line = stored.map_or(1, |checkpoint| checkpoint.offset);
    let length = source_id.and_then(|source_id| source_id.split_once(':')?.0.parse().ok()).unwrap_or(0);
    let mut input = BufReader::new(file).take(length);
    let (progress, is_line_complete) = ReadProgress::read_to_end(&mut input)?;
    if stored_line > 1 && source_id != Some(progress.format_source_id().as_str()) {
        return Ok(None);
    }
    // The last line was incomplete when it was read, and has grown since.
    let has_grown = !is_line_complete && !matches!(input.into_inner().fill_buf()?, [] | [b'\r' | b'\n', ..]);
    Ok(Some(stored_line.min(progress.line_count as i64 + i64::from(!has_grown)).max(1)))
}

/// The size and checksum of the file prefix that has been read.
#[derive(Clone, Default)]
struct ReadProgress {
    line_count: u64,
    byte_count: u64,
    checksum: crc32fast::Hasher,
}

impl ReadProgress {
    /// Also returns whether the last line has a line ending.
    fn read_to_end(input: &mut impl BufRead) -> std::io::Result<(ReadProgress, bool)> {
        let (mut progress, mut line, mut is_line_complete) = (ReadProgress::default(), Vec::new(), true);
        while input.read_until(b'\n', &mut line)? > 0 {
            progress.add_line(&line);
            is_line_complete = line.ends_with(b"\n");
            line.clear();
        }
        Ok((progress, is_line_complete))
    }

    fn add_line(&mut self, line: &[u8]) {
        self.line_count += u64::from(!line.is_empty());
        self.byte_count += line.len() as u64;
        self.checksum.update(line);
    }

    fn format_source_id(&self) -> String {
        format!("{}:{:08x}", self.byte_count, self.checksum.clone().finalize())
    }
}

struct LineReader {
    epoch: Epoch,
    topic: Arc<str>,
    format: Format,
    first_line: i64,
    shared: Arc<SharedState>,
}

/// Reads one byte at a time after a stop, so that no part of the next line is consumed from a pipe and discarded.
struct StoppableInput<'a, R> {
    input: R,
    shared: &'a SharedState,
}

impl<R: Read> Read for StoppableInput<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = if self.shared.is_stopped.load(Ordering::Relaxed) { buffer.len().min(1) } else { buffer.len() };
        self.input.read(&mut buffer[..length])
    }
}

impl LineReader {
    fn read_batches(
        &self,
        input: impl Read,
        sender: &Sender<anyhow::Result<Batch>>,
        waker: &Waker,
    ) -> anyhow::Result<()> {
        let mut input = BufReader::with_capacity(BATCH_BYTES, StoppableInput { input, shared: &self.shared });
        let (mut batches, mut line, mut progress, mut size_bytes) =
            (Vec::new(), Vec::new(), ReadProgress::default(), 0);
        for line_number in 1.. {
            line.clear();
            let read = self.read_line(&mut input, &mut line);
            let result = read
                .and_then(|_| self.parse_line(&line, line_number, &mut batches))
                .with_context(|| format!("line {line_number}"));
            progress.add_line(&line);
            size_bytes += line.len() + size_of::<[RecordPosition; 3]>();
            // Send the buffered batches before a read that may block.
            let may_block = memchr::memchr(b'\n', input.buffer()).is_none();
            if may_block || size_bytes >= BATCH_BYTES || result.is_err() {
                *self.shared.progress.lock() = progress.clone();
                size_bytes = 0;
                for batch in batches.drain(..) {
                    sender.send(Ok(batch))?;
                    waker();
                }
            }
            result?;
            if line.is_empty() || input.buffer().is_empty() && self.shared.is_stopped.load(Ordering::Relaxed) {
                break;
            }
        }
        Ok(())
    }

    fn read_line(&self, input: &mut impl BufRead, line: &mut Vec<u8>) -> anyhow::Result<()> {
        let mut limit = MAX_LINE_BYTES;
        input.take(limit).read_until(b'\n', line)?;
        if self.format == Format::Records && line.starts_with(br#"{"version":"#) && line.len() as u64 == limit {
            limit = MAX_STORED_RECORD_BYTES;
            if !line.ends_with(b"\n") {
                input.take(limit - MAX_LINE_BYTES).read_until(b'\n', line)?;
            }
        }
        ensure!((line.len() as u64) < limit, "the line exceeds {} MiB", limit >> 20);
        Ok(())
    }

    fn parse_line(&self, line: &[u8], line_number: i64, batches: &mut Vec<Batch>) -> anyhow::Result<()> {
        let is_utf16 = line_number == 1 && matches!(line, [0xFF, 0xFE, _, 0, ..] | [0xFE, 0xFF, 0, ..]);
        ensure!(!is_utf16, "the encoding is UTF-16; save the file as UTF-8");
        let line = if line_number == 1 { crate::json::strip_bom(line) } else { line };
        let text = line.strip_suffix(b"\n").unwrap_or(line);
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        if line_number < self.first_line || text.trim_ascii_start().is_empty() {
            return Ok(());
        }
        match self.format {
            Format::Records => stored::read_record(text, self.epoch, line_number, batches),
            Format::Lines => {
                let record_position = RecordPosition { offset: line_number, source_offset: line_number };
                Batch::get_last_or_push(batches, self.epoch, &self.topic, 0).push(
                    record_position,
                    None,
                    Some(text),
                    None,
                );
                Ok(())
            }
        }
    }
}

impl Source for FileSource {
    fn poll_events(&mut self, max_bytes: usize, events: &mut Vec<SourceEvent>) -> anyhow::Result<bool> {
        events.append(&mut self.pending_events);
        events.extend(self.offsets_file.as_ref().and_then(OffsetsFile::take_write_result).map(SourceEvent::Committed));
        if max_bytes > 0 && !self.is_finished {
            match self.batches.try_recv() {
                Ok(Ok(batch)) => {
                    self.last_activity = self.last_activity.map(|_| Instant::now());
                    events.push(SourceEvent::Records(batch));
                    return Ok(true);
                }
                Ok(Err(error)) => {
                    self.end_partition(events);
                    return Err(error);
                }
                Err(TryRecvError::Disconnected) => self.end_partition(events),
                Err(TryRecvError::Empty) => {
                    if self.last_activity.is_some_and(|time| time.elapsed() > STOP_IDLE_TIMEOUT) {
                        self.end_partition(events);
                    }
                }
            }
        }
        Ok(!self.is_finished && !self.batches.is_empty())
    }

    fn start_commit(&mut self, positions: Positions) {
        if let Some(file) = &mut self.offsets_file {
            file.source_id = Some(self.shared.progress.lock().format_source_id());
            file.start_write(
                positions.iter().map(|&(_, position)| (self.partition.clone(), position.into())).collect(),
            );
        } else {
            self.pending_events.push(SourceEvent::Committed(Ok(())));
            (self.waker)();
        }
    }

    fn stop_reading(&mut self) {
        self.shared.is_stopped.store(true, Ordering::Relaxed);
        self.last_activity = Some(Instant::now());
    }

    /// A pipe is at its end whenever no line is waiting.
    fn get_recent_end(&self, _: Epoch) -> Option<i64> {
        (self.is_unbounded() && self.batches.is_empty()).then_some(0)
    }

    fn is_unbounded(&self) -> bool {
        self.size.is_none()
    }

    fn retention(&self) -> Retention {
        if self.is_named_file { Retention::NextRun } else { Retention::None }
    }

    fn is_assignment_stable(&self) -> bool {
        self.pending_events.is_empty()
    }

    /// Extrapolated from the average line length so far.
    fn get_end_position(&self, _: Epoch) -> Option<i64> {
        let ReadProgress { line_count, byte_count, .. } = *self.shared.progress.lock();
        Some((u128::from(line_count) * u128::from(self.size?)).checked_div(byte_count.into())? as i64 + 1)
    }
}
