//! Reads the committed records of changelog partitions.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use crossbeam_channel::Receiver;
use uuid::Uuid;

use crate::connector::SourceEvent;
use crate::kafka::{FetchEvent, Fetcher, FetcherOptions, OffsetSpec, Properties};
use crate::record::{Batch, Checkpoint, Epoch, Partition};
use crate::task::TransientError;

const BATCH_BYTES: usize = 1 << 20;
const PREFETCH_BYTES: usize = 8 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct ChangelogReader {
    fetcher: Fetcher,
    wake_receiver: Receiver<()>,
}

impl ChangelogReader {
    pub fn start(properties: &Properties) -> anyhow::Result<ChangelogReader> {
        let (wake_sender, wake_receiver) = crossbeam_channel::bounded(1);
        let waker = Arc::new(move || _ = wake_sender.try_send(()));
        let options = FetcherOptions { reset_to: OffsetSpec::Earliest, prefetch_bytes: PREFETCH_BYTES, waker };
        let properties = properties.clone().with("isolation.level", "read_committed").with_source_defaults();
        Ok(ChangelogReader { fetcher: Fetcher::start(&properties, options)?, wake_receiver })
    }

    /// `None` with brokers before Kafka 2.8.
    pub fn fetch_topic_id(&self, partition: &Partition) -> anyhow::Result<Option<Uuid>> {
        Ok(self.fetcher.fetch_topic_ids([partition])?.into_values().next())
    }

    /// Reads `partition` from `start` to at least `end`, which waits for open transactions to finish. Calls `on_progress`
    /// with each batch and the offset after it, and with an empty batch while it waits. An error from that ends the read.
    pub fn read_partition(
        &self,
        partition: &Partition,
        start: &Checkpoint,
        end: i64,
        mut on_progress: impl FnMut(&Batch, i64) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (epoch, mut position) = (Epoch::allocate_next(), start.offset);
        let empty = Batch::new(epoch, partition.topic.clone(), partition.index);
        self.fetcher.add_partition(epoch, partition.clone(), start, None);
        let mut read_to_end = || {
            while position < end {
                let _ = self.wake_receiver.recv_timeout(POLL_INTERVAL);
                for (_, event) in self.fetcher.take_events() {
                    match event {
                        FetchEvent::Source(SourceEvent::EncodedRecords(records)) => {
                            position = records.positions.end;
                            records.decode_all(BATCH_BYTES, |batch| {
                                on_progress(&batch, batch.positions[batch.len() - 1].source_offset + 1)
                            })?;
                        }
                        FetchEvent::Source(SourceEvent::Skipped { position: skipped, .. }) => position = skipped,
                        FetchEvent::Source(SourceEvent::Availability { cause: Some(cause), .. }) => {
                            bail!(TransientError(format!("cannot read {partition}: {cause}")))
                        }
                        FetchEvent::Reset(reset) => bail!(TransientError(format!("{partition} {}", reset.reason))),
                        FetchEvent::Source(_) => {}
                    }
                }
                on_progress(&empty, position)?;
            }
            Ok(())
        };
        let result = read_to_end();
        self.fetcher.remove_partition(epoch);
        result
    }
}
