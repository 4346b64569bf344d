//! Reads records from a source without joining a group or committing offsets.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;

use crate::connector::{Retention, SourceEvent};
use crate::record::{Batch, stored};
use crate::source::{OpenOptions, SourceConfig};

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const BATCH_BYTES: usize = 256 << 10;

/// Passes at most `count` records to `on_batch`: the latest of a Kafka source, or the first of a file. Returns the
/// record count.
pub fn sample_records(
    source: &SourceConfig,
    count: usize,
    on_batch: impl FnMut(&Batch) -> anyhow::Result<()>,
) -> anyhow::Result<usize> {
    read_without_commit(&source.clone().into_sample_source(count), count, on_batch)
}

/// Reads at most `count` records, from the stored offsets of `source` to its current end. Returns the record count.
pub fn read_without_commit(
    source: &SourceConfig,
    count: usize,
    mut on_batch: impl FnMut(&Batch) -> anyhow::Result<()>,
) -> anyhow::Result<usize> {
    let (wake_sender, wake_receiver) = crossbeam_channel::bounded(1);
    let waker = Arc::new(move || _ = wake_sender.try_send(()));
    let mut source = source.open(OpenOptions::for_reader(true, waker))?;
    let (mut unfinished, record_count, mut last_event_time) = (BTreeSet::new(), Cell::new(0), Instant::now());
    let mut failure = None;
    let mut accept_batch = |mut batch: Batch| {
        batch.truncate(batch.len().min(count - record_count.get()));
        record_count.set(record_count.get() + batch.len());
        if batch.is_empty() { Ok(()) } else { on_batch(&batch) }
    };
    loop {
        let mut events = Vec::new();
        let has_more = source.poll_events(BATCH_BYTES, &mut events)?;
        for event in events {
            match event {
                SourceEvent::Assigned { epoch, .. } => _ = unfinished.insert(epoch),
                SourceEvent::EndOfPartition(epoch) => _ = unfinished.remove(&epoch),
                SourceEvent::Records(batch) => accept_batch(batch)?,
                SourceEvent::EncodedRecords(batch) if record_count.get() < count => {
                    batch.decode_all(BATCH_BYTES, &mut accept_batch)?
                }
                SourceEvent::Availability { cause, .. } => {
                    failure = cause;
                    continue;
                }
                SourceEvent::Revoked { epochs, .. } => {
                    for epoch in &epochs {
                        unfinished.remove(epoch);
                    }
                    source.release_revoked()?;
                }
                _ => {}
            }
            last_event_time = Instant::now();
        }
        if record_count.get() == count || source.is_assignment_stable() && unfinished.is_empty() {
            return Ok(record_count.get());
        }
        // The timeout does not apply to a pipe, which may be idle indefinitely.
        ensure!(
            last_event_time.elapsed() < IDLE_TIMEOUT || source.retention() != Retention::Rewindable,
            "no records received from Kafka for {IDLE_TIMEOUT:?}{}",
            failure.map(|cause| format!(": {cause}")).unwrap_or_default()
        );
        if !has_more {
            let _ = wake_receiver.recv_timeout(Duration::from_millis(50));
        }
    }
}

/// Writes at most `count` records in the `records` format. Returns the record count.
pub fn capture_records(source: &SourceConfig, count: usize, output: &mut dyn Write) -> anyhow::Result<usize> {
    let record_count = sample_records(source, count, |batch| {
        let mut lines = Vec::new();
        for index in 0..batch.len() {
            stored::write_record(&mut lines, batch, index, None);
            lines.push(b'\n');
        }
        Ok(output.write_all(&lines)?)
    })?;
    output.flush()?;
    Ok(record_count)
}
