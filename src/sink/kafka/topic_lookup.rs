//! Checks and creates topics on background threads, and holds the requests that wait for the result.

use std::collections::VecDeque;
use std::sync::Arc;

use super::target::{CheckFailure, Target};
use crate::connector::{SinkError, SinkRequest};
use crate::task::{BackgroundTask, Waker};

/// The maximum number of lookup threads per producer.
const MAX_LOOKUPS: usize = 8;

/// A request that has not been passed to the producer.
pub struct WaitingRequest {
    pub target: Arc<Target>,
    pub request: SinkRequest,
    /// The events before this index have passed [`WaitingRequest::check_events`].
    checked_end: usize,
    /// Set if the lookup for the event at `checked_end` has failed.
    lookup_error: Option<SinkError>,
}

impl WaitingRequest {
    pub fn new(target: Arc<Target>, request: SinkRequest) -> WaitingRequest {
        WaitingRequest { target, checked_end: request.range.start, request, lookup_error: None }
    }

    /// Returns the first event that cannot be enqueued. After a lookup, it resumes at the event that needed it.
    pub fn check_events(&mut self) -> Option<(usize, CheckFailure)> {
        if let Some(error) = self.lookup_error.take() {
            return Some((self.checked_end, CheckFailure::Error(error)));
        }
        let unchecked = self.checked_end..self.request.range.end;
        let (index, failure) = self.target.find_first_failure(&self.request.events, unchecked)?;
        self.checked_end = index;
        Some((index, failure))
    }
}

/// The requests of one partition, in order. The first needs a topic lookup.
struct BlockedPartition {
    first: WaitingRequest,
    later: Vec<WaitingRequest>,
}

impl BlockedPartition {
    fn get_topic(&self) -> &str {
        self.first.target.get_topic(&self.first.request.events, self.first.checked_end)
    }

    fn into_requests(self) -> impl DoubleEndedIterator<Item = WaitingRequest> {
        std::iter::once(self.first).chain(self.later)
    }
}

struct Lookup {
    target: Arc<Target>,
    topic: String,
    task: BackgroundTask<anyhow::Result<()>>,
}

#[derive(Default)]
pub struct TopicLookups {
    /// At most one per topic.
    running: Vec<Lookup>,
    /// In the order in which they were blocked, which is the order in which their lookups start.
    blocked: Vec<BlockedPartition>,
}

impl TopicLookups {
    pub fn has_blocked_requests(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// Blocks the partition of `waiting`, whose check has returned [`CheckFailure::UnknownTopic`].
    pub fn block_partition(&mut self, waiting: WaitingRequest) {
        self.blocked.push(BlockedPartition { first: waiting, later: Vec::new() });
    }

    /// Queues `waiting` behind the earlier requests of its partition if that is blocked, and otherwise returns it.
    pub fn queue_if_blocked(&mut self, waiting: WaitingRequest) -> Option<WaitingRequest> {
        let cancelled = &waiting.request.cancelled;
        match self.blocked.iter_mut().find(|partition| Arc::ptr_eq(&partition.first.request.cancelled, cancelled)) {
            Some(partition) => {
                partition.later.push(waiting);
                None
            }
            None => Some(waiting),
        }
    }

    /// A partition's requests share their `cancelled` flag and the first has the earliest deadline, so only the first
    /// is checked.
    pub fn fail_cancelled_requests(&mut self) {
        for partition in self.blocked.extract_if(.., |partition| partition.first.request.is_cancelled()) {
            partition.into_requests().for_each(|waiting| waiting.request.fail_unwritten(SinkError::Cancelled));
        }
    }

    /// Moves the requests whose lookup has completed to the front of `queue`, which may have later requests of the same
    /// partitions.
    pub fn unblock_partitions(&mut self, queue: &mut VecDeque<WaitingRequest>) {
        self.running.retain(|lookup| {
            let Some(result) = lookup.task.take_result() else { return true };
            let error = result.err().map(|error| SinkError::Retriable(format!("{error:#}")));
            for mut partition in self.blocked.extract_if(.., |partition| partition.get_topic() == lookup.topic) {
                // Another sink may have different `create_topic` settings, so it needs its own lookup.
                if Arc::ptr_eq(&partition.first.target, &lookup.target) {
                    partition.first.lookup_error = error.clone();
                }
                partition.into_requests().rev().for_each(|waiting| queue.push_front(waiting));
            }
            false
        });
    }

    /// Starts the lookups that blocked partitions need, up to [`MAX_LOOKUPS`]. Each calls `waker` when it completes.
    pub fn start_lookups(&mut self, waker: &Waker) {
        for partition in &self.blocked {
            if self.running.len() >= MAX_LOOKUPS {
                return;
            }
            let (target, topic) = (&partition.first.target, partition.get_topic());
            if self.running.iter().all(|lookup| lookup.topic != topic) {
                let (task_target, task_topic) = (target.clone(), topic.to_owned());
                let task =
                    BackgroundTask::start("topic-lookup", waker, move || task_target.ensure_topic_exists(&task_topic));
                self.running.push(Lookup { target: target.clone(), topic: topic.to_owned(), task });
            }
        }
    }
}
