//! Two output sinks, a changelog, a repartition topic and a dead-letter sink. Like Kafka, they may write events that
//! follow one that failed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::source::{RecordId, SimulatedSource};
use super::state::Entries;
use super::{FaultInjector, RecordKind, Scenario};
use crate::connector::{SendFailure, SinkError};
use crate::record::{Epoch, Guarantee};
use crate::runtime::{Input, OnPoison, SendCommand};

pub const OUTPUT_SINK_COUNT: usize = 2;
pub const CHANGELOG_SINK: usize = 2;
pub const REPARTITION_SINK: usize = 3;
pub const DEAD_LETTER_SINK: usize = 4;
const SINK_COUNT: usize = 5;

/// The visible writes of one record to one sink.
#[derive(Clone, Copy, Default)]
pub struct Writes {
    pub count: usize,
    /// The sequence number of the last one, among all writes.
    pub sequence: usize,
    pub plan_version: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum TransactionState {
    None,
    Open,
    Committing,
    Aborting,
}

pub struct SimulatedSinks {
    scenario: Scenario,
    queues: [VecDeque<SendCommand>; SINK_COUNT],
    replies: Vec<Input>,
    /// The epoch, sink and generation of the latest requests, and of those that have failed or were cancelled.
    generations: BTreeMap<(Epoch, usize), u64>,
    cancelled: BTreeSet<(Epoch, usize, u64)>,
    transaction: TransactionState,
    /// The sink, record and plan version of each write that is not visible yet.
    uncommitted: Vec<(usize, RecordId, i64)>,
    write_count: usize,
    pub writes: [BTreeMap<RecordId, Writes>; SINK_COUNT],
    /// The visible entries of each partition's changelog.
    pub changelogs: BTreeMap<usize, Entries>,
    /// Valid records that an injected fault has denied, which may make them poison.
    pub denied_by_fault: BTreeSet<RecordId>,
}

impl SimulatedSinks {
    pub fn new(scenario: Scenario) -> SimulatedSinks {
        let (queues, replies, generations, cancelled, uncommitted, writes, denied_by_fault) = Default::default();
        let transaction = TransactionState::None;
        SimulatedSinks {
            scenario,
            queues,
            replies,
            generations,
            cancelled,
            transaction,
            uncommitted,
            write_count: 0,
            writes,
            changelogs: BTreeMap::new(),
            denied_by_fault,
        }
    }

    pub fn is_transactional(&self, sink: usize) -> bool {
        self.scenario.guarantee == Guarantee::ExactlyOnce || matches!(sink, CHANGELOG_SINK | REPARTITION_SINK)
    }

    pub fn is_idle(&self) -> bool {
        self.transaction != TransactionState::Aborting && !(0..SINK_COUNT).any(|sink| self.has_requests(sink))
    }

    fn has_requests(&self, sink: usize) -> bool {
        let is_from_sink = |reply: &Input| matches!(reply, Input::Acknowledged { sink: other, .. } if *other == sink);
        !self.queues[sink].is_empty() || self.replies.iter().any(is_from_sink)
    }

    pub fn queue_request(&mut self, request: SendCommand) {
        assert!(
            !self.is_transactional(request.sink) || self.transaction == TransactionState::Open,
            "a send is outside a transaction"
        );
        assert!(!request.range.is_empty() && (!request.is_isolated || request.range.len() == 1));
        self.generations.insert((request.id.epoch, request.sink), request.generation);
        self.queues[request.sink].push_back(request);
    }

    pub fn cancel_requests(&mut self, epoch: Epoch, sink: usize) {
        self.cancelled.insert((epoch, sink, self.generations[&(epoch, sink)]));
    }

    pub fn take_reply(&mut self, faults: &mut FaultInjector) -> Option<Input> {
        faults.rng.choice(0..self.replies.len()).map(|index| self.replies.swap_remove(index))
    }

    /// Writes the oldest request of a random sink and queues its reply. Sometimes it returns a progress report.
    pub fn write_request(&mut self, source: &SimulatedSource, faults: &mut FaultInjector) -> Option<Input> {
        let sinks: Vec<_> = (0..SINK_COUNT).filter(|&sink| !self.queues[sink].is_empty()).collect();
        let request = self.queues[faults.rng.choice(sinks)?].pop_front()?;
        let (id, sink) = (request.id, request.sink);
        let mut failure = self.choose_failure(&request, source, faults);
        let acknowledged_end = failure.as_ref().map_or(request.range.end, |failure| failure.index);
        (request.range.start..acknowledged_end).for_each(|index| self.write_event(&request, index));
        if let Some(failure) = &mut failure {
            // The next request may already have started, and then overtakes this one.
            self.cancelled.extend(faults.rng.bool().then_some((id.epoch, sink, request.generation)));
            let can_write_more = matches!(failure.error, SinkError::Retriable(_) | SinkError::BatchRejected);
            for index in (failure.index..request.range.end).filter(|_| can_write_more) {
                if !is_rejected(&request, index, source) && faults.inject_fault(250) {
                    self.write_event(&request, index);
                    failure.maybe_written.push(index);
                    failure.acknowledged.extend((index > failure.index && faults.rng.bool()).then_some(index));
                }
            }
        }
        self.replies.push(Input::Acknowledged { id, sink, result: failure.map_or(Ok(()), Err) });
        let acknowledged_end = faults.rng.usize(request.range.start..=acknowledged_end);
        (faults.rng.u8(..4) == 0).then_some(Input::Progressed { id, sink, acknowledged_end })
    }

    fn choose_failure(
        &mut self,
        request: &SendCommand,
        source: &SimulatedSource,
        faults: &mut FaultInjector,
    ) -> Option<SendFailure> {
        let (range, reason) = (request.range.clone(), || "injected".to_owned());
        let rejected = range.clone().find(|&index| is_rejected(request, index, source));
        let index = faults.rng.usize(range.start..rejected.map_or(range.end, |index| index + 1));
        let can_deny = request.is_isolated
            && request.sink == 0
            && !self.is_transactional(request.sink)
            && self.scenario.on_poison != OnPoison::Halt;
        let error = match rejected.map(|index| source.get_kind(get_record_id(request, index))) {
            _ if self.cancelled.contains(&(request.id.epoch, request.sink, request.generation)) => {
                return Some(SendFailure::new(range.start, SinkError::Cancelled));
            }
            _ if faults.inject_fault(80) => SinkError::Retriable(reason()),
            _ if request.sink == CHANGELOG_SINK && faults.inject_graceful_fault(30) => SinkError::Rejected(reason()),
            _ if faults.inject_fault(20) => {
                SinkError::Unacknowledged { reason: reason(), is_isolated: request.is_isolated }
            }
            None if can_deny && faults.inject_fault(100) => {
                self.denied_by_fault.insert(get_record_id(request, index));
                SinkError::Denied { reason: reason(), needs_proof: true }
            }
            None => return None,
            Some(RecordKind::Rejected | RecordKind::Oversized) if range.len() == 1 => SinkError::Rejected(reason()),
            Some(_) if request.is_isolated => SinkError::Denied { reason: reason(), needs_proof: true },
            Some(_) => SinkError::BatchRejected,
        };
        Some(SendFailure::new(index, error))
    }

    fn write_event(&mut self, request: &SendCommand, index: usize) {
        let plan_version = request.events.messages.get(index).timestamp().expect("every event has a timestamp");
        let write = (request.sink, get_record_id(request, index), plan_version);
        if self.is_transactional(request.sink) {
            assert_eq!(self.transaction, TransactionState::Open, "a write is outside a transaction");
            self.uncommitted.push(write);
        } else {
            self.publish_write(write);
        }
    }

    fn publish_write(&mut self, (sink, record, plan_version): (usize, RecordId, i64)) {
        self.write_count += 1;
        let writes = self.writes[sink].entry(record).or_default();
        *writes = Writes { count: writes.count + 1, sequence: self.write_count, plan_version };
        if sink == CHANGELOG_SINK {
            self.changelogs.entry(record.0).or_default().push(record.1);
        }
    }

    pub fn begin_transaction(&mut self) {
        assert_eq!(std::mem::replace(&mut self.transaction, TransactionState::Open), TransactionState::None);
    }

    pub fn close_transaction(&mut self) {
        let has_requests = (0..SINK_COUNT).any(|sink| self.is_transactional(sink) && self.has_requests(sink));
        assert!(!has_requests, "a transaction was committed with requests in flight");
        assert_eq!(std::mem::replace(&mut self.transaction, TransactionState::Committing), TransactionState::Open);
    }

    /// A file's commit has failed, and may be repeated.
    pub fn reopen_transaction(&mut self) {
        if self.transaction == TransactionState::Committing {
            self.transaction = TransactionState::Open;
        }
    }

    /// Makes the uncommitted writes visible.
    pub fn commit_transaction(&mut self) {
        std::mem::take(&mut self.uncommitted).into_iter().for_each(|write| self.publish_write(write));
        self.transaction = TransactionState::None;
    }

    pub fn start_abort(&mut self) {
        let previous = std::mem::replace(&mut self.transaction, TransactionState::Aborting);
        assert!(matches!(previous, TransactionState::Open | TransactionState::Committing), "no transaction is open");
        self.uncommitted.clear();
    }

    /// Returns false if no abort is pending.
    pub fn finish_abort(&mut self) -> bool {
        let is_aborting = self.transaction == TransactionState::Aborting;
        if is_aborting {
            self.transaction = TransactionState::None;
        }
        is_aborting
    }

    pub fn reopen(&mut self) {
        (self.queues, self.replies, self.uncommitted) = Default::default();
        self.transaction = TransactionState::None;
    }
}

fn get_record_id(request: &SendCommand, index: usize) -> RecordId {
    let value = request.events.messages.get(index).value().and_then(|value| value.try_into().ok());
    (request.events.partition as usize, i64::from_le_bytes(value.expect("every value is an id")))
}

fn is_rejected(request: &SendCommand, index: usize, source: &SimulatedSource) -> bool {
    matches!(
        (request.sink, source.get_kind(get_record_id(request, index))),
        (0, RecordKind::Rejected | RecordKind::Denied) | (REPARTITION_SINK, RecordKind::Oversized)
    )
}
