//! A table that follows a Kafka topic.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;

use super::Loader;
use super::config::KafkaTable;
use crate::connector::SourceEvent;
use crate::kafka::{AdminClient, OffsetSpec};
use crate::process::{RowChange, RowDecoder};
use crate::record::{Batch, Offsets, Partition};
use crate::source::{OpenOptions, SourceConfig};
use crate::state::StateError;
use crate::table::RowStore;
use crate::task::{TransientError, Waker};

const BATCH_BYTES: usize = 1 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// For a table whose key is not the record's: a tombstone has only the record's key, and an update may change the row's.
#[derive(Default)]
struct KeyIndex {
    keys_by_record_key: RowStore,
    record_keys_by_key: RowStore,
}

/// Reads the topic from its start, publishes the rows once it has reached the end, and then applies each change.
/// After an error, the previous rows stay in use until another call has read the topic again.
pub fn follow_topic(config: &KafkaTable, loader: &mut Loader) -> anyhow::Result<()> {
    let (wake_sender, wake_receiver) = crossbeam_channel::bounded(1);
    let waker: Waker = Arc::new(move || _ = wake_sender.try_send(()));
    let mut source = SourceConfig::Kafka(config.source.clone()).open(OpenOptions::for_reader(false, waker.clone()))?;
    // Committed rows may follow an open transaction, so the end is the high watermark and not the last stable offset.
    let admin_client = AdminClient::new(&config.source.properties.clone().with("isolation.level", "read_uncommitted"))?;
    let list_offsets = |spec| {
        let topic = config.source.subscription.list_named_topics()[0];
        let Some(&count) = admin_client.fetch_partition_counts(Some(topic))?.get(topic) else {
            bail!(TransientError(format!("topic {topic} has been deleted")));
        };
        let partitions: Vec<_> = (0..count).map(|index| Partition { topic: topic.into(), index }).collect();
        admin_client.list_offsets(&partitions, spec)
    };
    let mut decoder = RowDecoder::new(config.decoders.clone(), config.key.clone())?;
    let (mut positions, mut partitions) = (list_offsets(OffsetSpec::Earliest)?, HashMap::new());
    let (mut index, mut unpublished_rows) = (KeyIndex::default(), Some(RowStore::default()));
    // A time, and the end offsets after it.
    let mut target: Option<(Instant, Offsets)> = Some((Instant::now(), list_offsets(OffsetSpec::Latest)?));
    while loader.is_running() {
        if target.is_none() && loader.table.is_catch_up_requested() {
            let now = Instant::now();
            // The readers stall and ask again.
            target = list_offsets(OffsetSpec::Latest).ok().map(|end_offsets| (now, end_offsets));
        }
        let mut events = Vec::new();
        source.poll_events(BATCH_BYTES, &mut events)?;
        for event in events {
            match event {
                SourceEvent::Assigned { epoch, partition, .. } => _ = partitions.insert(epoch, partition),
                SourceEvent::Skipped { epoch, position } => _ = positions.insert(partitions[&epoch].clone(), position),
                SourceEvent::EncodedRecords(batch) => {
                    positions.insert(partitions[&batch.epoch].clone(), batch.positions.end);
                    batch.decode_all(BATCH_BYTES, |batch| {
                        let changes = decode_with_retries(&mut decoder, &batch, loader);
                        let keyless_count = match &mut unpublished_rows {
                            Some(rows) => index.apply_changes(changes, rows)?,
                            // Another loader may have taken over.
                            None if !loader.is_running() => 0,
                            None => {
                                loader.table.update_rows(&loader.storage, |rows| index.apply_changes(changes, rows))?
                            }
                        };
                        let index_stores = [&mut index.keys_by_record_key, &mut index.record_keys_by_key];
                        for store in index_stores.into_iter().chain(unpublished_rows.as_mut()) {
                            store.shrink_memory(&loader.storage)?;
                        }
                        if keyless_count > 0 {
                            let partition = &partitions[&batch.epoch];
                            loader.report_error(format!("{keyless_count} records of {partition} lack the `key`"));
                        }
                        Ok(())
                    })?;
                    loader.update_status(0);
                }
                SourceEvent::Availability { epoch, cause: Some(cause) } => {
                    loader.report_error(format!("cannot read {}: {cause}", partitions[&epoch]));
                }
                SourceEvent::Revoked { .. } => {
                    bail!(TransientError("the topic has been deleted, recreated or truncated".into()))
                }
                _ => {}
            }
        }
        // An interrupted loader has skipped changes, so its rows are incomplete.
        if !loader.is_running() {
            break;
        }
        let is_reached = |(_, end_offsets): &mut (Instant, Offsets)| {
            end_offsets.iter().all(|(partition, end)| positions.get(partition).unwrap_or(&0) >= end)
        };
        if let Some((time, _)) = target.take_if(is_reached) {
            // First, so that a miss in the new rows can request a catch-up.
            if let Some(rows) = unpublished_rows.take() {
                loader.table.enable_catch_up(waker.clone());
                loader.publish_rows(rows);
            }
            loader.table.report_catch_up(time);
            if loader.table.is_catch_up_requested() {
                continue;
            }
        }
        let _ = wake_receiver.recv_timeout(POLL_INTERVAL);
    }
    Ok(())
}

/// Waits while a schema registry is unavailable.
fn decode_with_retries(decoder: &mut RowDecoder, batch: &Batch, loader: &mut Loader) -> Vec<RowChange> {
    while loader.is_running() {
        match decoder.decode_changes(batch, &mut |reason| loader.report_error(format!("{reason}; its row is removed")))
        {
            Ok(changes) => return changes,
            Err(stall) => loader.report_error(format!("{stall}; retrying")),
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Vec::new()
}

impl KeyIndex {
    /// Returns the number of values that have no key, and therefore become no row.
    fn apply_changes(&mut self, changes: Vec<RowChange>, rows: &mut RowStore) -> Result<usize, StateError> {
        let mut keyless_count = 0;
        for RowChange { record_key, key, value } in changes {
            if let Some(record_key) = &record_key {
                self.remove_row(record_key, rows)?;
            }
            match (key, value) {
                (Some(key), Some(value)) => {
                    if let Some(record_key) = record_key {
                        self.keys_by_record_key.write_value(&record_key, Some(&key[..]))?;
                        self.record_keys_by_key.write_value(&key, Some(&record_key[..]))?;
                    }
                    rows.write_value(&key, Some(&value[..]))?;
                }
                (Some(key), None) => _ = rows.write_value(&key, None)?,
                (None, value) => keyless_count += usize::from(value.is_some()),
            }
        }
        Ok(keyless_count)
    }

    /// Removes the row that `record_key` has written, unless a record with another key has replaced it.
    fn remove_row(&mut self, record_key: &[u8], rows: &mut RowStore) -> Result<(), StateError> {
        let Some(key) = self.keys_by_record_key.get_value(record_key)?.map(Cow::into_owned) else { return Ok(()) };
        self.keys_by_record_key.write_value(record_key, None)?;
        if self.record_keys_by_key.get_value(&key)?.as_deref() == Some(record_key) {
            self.record_keys_by_key.write_value(&key, None)?;
            rows.write_value(&key, None)?;
        }
        Ok(())
    }
}
