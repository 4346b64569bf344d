//! Fetches whole record batches for the assigned partitions, on the async runtime.
//!
//! ```text
//! Unrouted --router finds the leader--> Validating --the log still has the offset--> Fetching
//!     ^------------------------ any error, or a new leader ------------------------------'
//! ```
//!
//! Every error leads back through validation, which is the one place that detects a recreated topic, a truncated log
//! and an offset that is out of range.

mod broker;
mod budget;
mod metadata;
mod partition;
mod request;
mod router;
mod settings;
mod validation;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use budget::Budget;
use parking_lot::Mutex;
use partition::{Mode, PartitionFetch};
use settings::FetchSettings;
pub use settings::warn_about_ignored_properties;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use uuid::Uuid;

use super::wire::{Address, Connector};
use super::{OffsetSpec, Properties};
use crate::connector::SourceEvent;
use crate::net;
use crate::record::{Checkpoint, Epoch, Partition};
use crate::task::{TransientError, Waker};

/// The offset of a partition that is to be read from its first record, wherever that is.
pub const UNKNOWN_OFFSET: i64 = -1;

pub struct FetcherOptions {
    /// Where a partition continues if its offset is past the end of its log.
    pub reset_to: OffsetSpec,
    /// See [`Budget`].
    pub prefetch_bytes: usize,
    pub waker: Waker,
}

pub enum FetchEvent {
    Source(SourceEvent),
    /// The partition is no longer fetched. It must be added again, with a new epoch.
    Reset(OffsetReset),
}

/// A log that no longer has the records before the fetch offset.
pub struct OffsetReset {
    pub partition: Partition,
    /// Completes a sentence whose subject is the partition.
    pub reason: String,
    pub checkpoint: Checkpoint,
    /// The last stable offset of the log as it is now.
    pub end_offset: i64,
}

/// No method blocks, except [`Fetcher::fetch_topic_ids`]. Dropping it closes its connections.
pub struct Fetcher {
    shared: Arc<Shared>,
    router: AbortHandle,
}

struct Shared {
    settings: FetchSettings,
    connector: Arc<Connector>,
    reset_to: OffsetSpec,
    budget: Arc<Budget>,
    waker: Waker,
    /// Notified when a partition needs a leader.
    needs_route: Notify,
    state: Mutex<State>,
    /// If both are locked, `state` is locked first.
    known_brokers: Mutex<BTreeMap<i32, Address>>,
}

#[derive(Default)]
struct State {
    partitions: BTreeMap<Epoch, PartitionFetch>,
    events: Vec<(Epoch, FetchEvent)>,
}

impl Fetcher {
    pub fn start(properties: &Properties, options: FetcherOptions) -> anyhow::Result<Fetcher> {
        let shared = Arc::new(Shared {
            settings: FetchSettings::new(properties)?,
            connector: Arc::new(Connector::new(properties)?),
            reset_to: options.reset_to,
            budget: Arc::new(Budget::new(options.prefetch_bytes)),
            waker: options.waker,
            needs_route: Notify::new(),
            state: Mutex::default(),
            known_brokers: Mutex::default(),
        });
        Ok(Fetcher { router: net::get_runtime().spawn(router::run_router(shared.clone())).abort_handle(), shared })
    }

    /// Returns the IDs of the topics of `partitions`. Brokers before Kafka 2.8 have none.
    pub fn fetch_topic_ids<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a Partition>,
    ) -> anyhow::Result<BTreeMap<Arc<str>, Uuid>> {
        let topics = partitions.into_iter().map(|partition| partition.topic.clone()).collect();
        let metadata = net::get_runtime().block_on(metadata::MetadataClient::new(&self.shared).fetch_metadata(&topics));
        Ok(metadata.map_err(TransientError)?.list_topic_ids())
    }

    /// Starts to fetch `partition` at `checkpoint`, up to `drain_end` if that is given.
    pub fn add_partition(&self, epoch: Epoch, partition: Partition, checkpoint: &Checkpoint, drain_end: Option<i64>) {
        self.shared.state.lock().partitions.insert(epoch, PartitionFetch::new(partition, checkpoint, drain_end));
        self.shared.needs_route.notify_one();
    }

    pub fn remove_partition(&self, epoch: Epoch) {
        self.pause_partition(epoch);
        self.shared.state.lock().partitions.remove(&epoch);
    }

    /// Discards the partition's responses in flight, and its events that have not been taken.
    pub fn pause_partition(&self, epoch: Epoch) {
        let mut state = self.shared.state.lock();
        state.events.retain(|(owner, event)| {
            *owner != epoch || matches!(event, FetchEvent::Source(SourceEvent::Availability { .. }))
        });
        state.partitions.get_mut(&epoch).into_iter().for_each(|fetch| fetch.set_mode(Mode::Paused));
    }

    pub fn resume_at(&self, epoch: Epoch, offset: i64) {
        self.pause_partition(epoch);
        self.shared.state.lock().partitions.get_mut(&epoch).into_iter().for_each(|fetch| fetch.seek_to(offset));
        self.shared.needs_route.notify_one();
        self.shared.budget.changed.notify_waiters();
    }

    pub fn take_events(&self) -> impl Iterator<Item = (Epoch, FetchEvent)> + use<> {
        std::mem::take(&mut self.shared.state.lock().events).into_iter()
    }

    /// Returns what to store for `offset`, which must not be past the records that have been fetched.
    pub fn get_checkpoint(&self, epoch: Epoch, offset: i64) -> Option<(Partition, Checkpoint)> {
        let state = self.shared.state.lock();
        state.partitions.get(&epoch).map(|fetch| (fetch.partition.clone(), fetch.get_checkpoint(offset)))
    }

    /// The end of the drain, or else the last known high watermark.
    pub fn get_end_offset(&self, epoch: Epoch) -> Option<i64> {
        let state = self.shared.state.lock();
        state.partitions.get(&epoch).filter(|fetch| fetch.next_offset != UNKNOWN_OFFSET)?.get_end_offset()
    }

    /// The high watermark, if the last fetches have confirmed it.
    pub fn get_recent_end(&self, epoch: Epoch) -> Option<i64> {
        let (offset, time) = self.shared.state.lock().partitions.get(&epoch)?.high_watermark?;
        (time.elapsed() < self.shared.settings.max_wait + Duration::from_millis(500)).then_some(offset)
    }

    /// Lists the partitions whose high watermark is older than `max_age`, because they are paused or have a backlog.
    pub fn list_stale_partitions(&self, max_age: Duration) -> Vec<Partition> {
        let state = self.shared.state.lock();
        let stale = state.partitions.values().filter(|fetch| fetch.has_stale_watermark(max_age));
        stale.map(|fetch| fetch.partition.clone()).collect()
    }

    pub fn update_end_offset(&self, epoch: Epoch, end_offset: i64) {
        if let Some(fetch) = self.shared.state.lock().partitions.get_mut(&epoch) {
            fetch.high_watermark = fetch.high_watermark.map(|(known, time)| (known.max(end_offset), time));
        }
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.router.abort();
    }
}

/// Identifies the state of a partition when a request was sent. The response is discarded if that has changed.
#[derive(Clone, Copy)]
struct RequestToken {
    epoch: Epoch,
    version: u64,
}

impl Shared {
    /// Applies a response to a partition, unless `token` is stale. An error makes the partition look for its leader again.
    fn update_partition(
        &self,
        token: RequestToken,
        update: impl FnOnce(&mut PartitionFetch, &mut Vec<FetchEvent>) -> Result<(), String>,
    ) {
        let (state, mut events) = (&mut *self.state.lock(), Vec::new());
        let Some(fetch) = state.partitions.get_mut(&token.epoch).filter(|fetch| fetch.version == token.version) else {
            return;
        };
        if let Err(cause) = update(fetch, &mut events) {
            self.settings.log_debug(format_args!("{}: {cause}", fetch.partition));
            let cause = fetch.record_failure(cause, self.settings.error_backoff, Instant::now());
            events.extend(
                cause.map(|cause| {
                    FetchEvent::Source(SourceEvent::Availability { epoch: token.epoch, cause: Some(cause) })
                }),
            );
            self.needs_route.notify_one();
        }
        state.events.extend(events.into_iter().map(|event| (token.epoch, event)));
    }

    /// Called once after all partitions of a response are updated.
    fn publish_events(&self) {
        if !self.state.lock().events.is_empty() {
            (self.waker)();
        }
    }
}
