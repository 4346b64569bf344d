//! A topic with its consumer group, or a file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

use super::{FaultInjector, Scenario};
use crate::connector::{Positions, Retention, SourceEvent};
use crate::record::{
    Batch, CorruptData, DecodeRecords, DecodedBatch, EncodedBatch, Epoch, Guarantee, Partition, RecordPosition,
};
use crate::runtime::OnPoison;

/// The position after each log. In a topic it is further than the last record, as after a transaction marker.
pub const END_POSITION: i64 = 125;
/// The id of a timer is this plus the offset of the record that sets it.
pub const FIRST_TIMER_ID: i64 = 1000;
/// The id of a marker, and of the placeholder record of a tick that fires no timer.
pub const MARKER_ID: i64 = 2000;
pub const REPARTITION_TOPIC: &str = "repartition";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecordKind {
    Valid,
    Filtered,
    Undecodable,
    /// A module call with this record times out.
    Slow,
    /// The first sink rejects it as invalid.
    Rejected,
    /// The first sink rejects it with an error that needs proof.
    Denied,
    /// The repartition sink rejects it.
    Oversized,
}

/// A partition's index, and an offset or the id of a timer.
pub type RecordId = (usize, i64);

pub struct Log {
    /// The offsets have gaps.
    pub records: BTreeMap<i64, RecordKind>,
    /// The timers that its records set, by id.
    pub timers: BTreeMap<i64, RecordKind>,
    /// It belongs to a repartition topic, so the source reports no end.
    pub is_repartitioned: bool,
    /// Its final marker has been committed.
    pub is_drained: bool,
    pub committed: Option<i64>,
    assignment: Option<Assignment>,
}

struct Assignment {
    epoch: Epoch,
    position: i64,
    is_paused: bool,
    has_sent_end: bool,
}

struct EncodedRecords {
    batch: Batch,
    /// How many records one call decodes.
    max_count: usize,
}

impl DecodeRecords for EncodedRecords {
    fn decode_records(&self, positions: Range<i64>, _: usize) -> Result<DecodedBatch, CorruptData> {
        let mut batch = Batch::new(self.batch.epoch, self.batch.topic.clone(), self.batch.partition);
        for &position in self.batch.positions.iter().filter(|position| positions.contains(&position.offset)) {
            batch.push(position, None, Some(&position.offset.to_le_bytes()), None);
        }
        let mut decoded = DecodedBatch { batch: Arc::new(batch), next_position: positions.end };
        decoded.truncate(self.max_count);
        Ok(decoded)
    }
}

pub struct SimulatedSource {
    pub scenario: Scenario,
    pub logs: Vec<Log>,
    pub can_fetch: bool,
    pub is_stopped: bool,
    can_rewind: bool,
    is_revoking: bool,
    pending_commit: Option<Vec<RecordId>>,
}

impl SimulatedSource {
    pub fn generate(scenario: Scenario, buffer_bytes: usize, rng: &mut Rng) -> SimulatedSource {
        use RecordKind::*;
        let can_rewind = scenario.retention == Retention::Rewindable;
        let kinds = match scenario {
            Scenario { is_graceful: true, .. } => &[Filtered, Undecodable][..],
            // A halt may leave no later event as proof, and transactional sinks return no denials.
            Scenario { on_poison: OnPoison::Halt, .. } | Scenario { guarantee: Guarantee::ExactlyOnce, .. } => {
                &[Filtered, Undecodable, Slow, Rejected]
            }
            // The proof must fit in the buffer beside the denied events.
            _ if buffer_bytes < 512 << 10 => &[Filtered, Undecodable, Slow, Rejected],
            _ => &[Filtered, Undecodable, Slow, Rejected, Denied],
        };
        let has_oversized = scenario.has_internal_topics() && !scenario.is_graceful;
        let kinds = [kinds, if has_oversized { &[Oversized] } else { &[] }].concat();
        let partition_count = if can_rewind { rng.usize(1..=4) } else { 1 };
        let generate_log = |index| {
            // The last records are valid, so that each denial has a later event as proof.
            let (mut records, rarity) =
                (BTreeMap::from_iter((110..120).map(|offset| (offset, Valid))), 8 << rng.usize(..6));
            // A file skips no positions at its end.
            records.extend((!can_rewind).then_some((END_POSITION - 1, Valid)));
            let choose_kind = |rng: &mut Rng| {
                *kinds.get(rng.usize(..rarity)).unwrap_or(if rng.u8(..8) == 0 { &Filtered } else { &Valid })
            };
            for offset in 0..110 {
                let kind = choose_kind(rng);
                records.extend((rng.u8(..5) > 0).then_some((offset, kind)));
            }
            let offsets = records.iter().filter(|&(offset, &kind)| offset % 4 == 0 && kind == Valid);
            let timers = offsets
                .filter(|_| scenario.is_stateful)
                .map(|(&offset, _)| (FIRST_TIMER_ID + offset, if offset < 110 { choose_kind(rng) } else { Valid }))
                .collect();
            let is_repartitioned = scenario.has_internal_topics() && index > 0 && rng.bool();
            Log { records, timers, is_repartitioned, is_drained: false, committed: None, assignment: None }
        };

        let logs = (0..partition_count).map(generate_log).collect();
        SimulatedSource {
            scenario,
            logs,
            can_fetch: false,
            is_stopped: false,
            can_rewind,
            is_revoking: false,
            pending_commit: None,
        }
    }

    pub fn get_kind(&self, (partition, id): RecordId) -> RecordKind {
        match id {
            MARKER_ID => RecordKind::Filtered,
            FIRST_TIMER_ID.. => self.logs[partition].timers[&id],
            _ => self.logs[partition].records[&id],
        }
    }

    /// A record that fails in a worker leaves the state unchanged. A timer is removed even then.
    pub fn changes_state(&self, record @ (_, id): RecordId) -> bool {
        match id {
            FIRST_TIMER_ID.. => id != MARKER_ID,
            _ => !matches!(self.get_kind(record), RecordKind::Undecodable | RecordKind::Slow),
        }
    }

    /// Whether the reader of a repartition topic has seen the final marker of each writer once it is at `position`.
    pub fn has_read_all_markers(&self, partition: usize, position: i64) -> bool {
        self.logs[partition].is_repartitioned
            && position == END_POSITION
            && self.logs.iter().all(|log| log.is_repartitioned || log.is_drained)
    }

    /// The index of the partition, unless `epoch` is stale.
    pub fn find_partition(&self, epoch: Epoch) -> Option<usize> {
        self.logs.iter().position(|log| log.assignment.as_ref().is_some_and(|assignment| assignment.epoch == epoch))
    }

    pub fn is_fully_assigned(&self) -> bool {
        !self.is_revoking && self.logs.iter().all(|log| log.assignment.is_some())
    }

    pub fn has_pending_commit(&self) -> bool {
        self.pending_commit.is_some()
    }

    pub fn poll_events(&mut self, faults: &mut FaultInjector) -> Vec<SourceEvent> {
        if self.can_rewind && !self.is_revoking && faults.inject_graceful_fault(40) {
            let epochs = self.logs.iter().filter_map(|log| Some(log.assignment.as_ref()?.epoch));
            let epochs = epochs.filter(|_| faults.rng.bool()).collect();
            self.is_revoking = true;
            return vec![SourceEvent::Revoked { epochs, is_lost: faults.inject_fault(300) }];
        }
        (0..faults.rng.usize(1..4))
            .filter_map(|_| self.poll_partition(faults.rng.usize(..self.logs.len()), faults))
            .collect()
    }

    fn poll_partition(&mut self, index: usize, faults: &mut FaultInjector) -> Option<SourceEvent> {
        let log = &mut self.logs[index];
        let Some(assignment) = &mut log.assignment else {
            // The group coordinator handles a pending commit before it returns the committed offset.
            if self.is_revoking || self.is_stopped || self.pending_commit.is_some() {
                return None;
            }
            let (epoch, position) = (Epoch::allocate_next(), log.committed.unwrap_or(0));
            log.assignment = Some(Assignment { epoch, position, is_paused: false, has_sent_end: false });
            let topic = if log.is_repartitioned { REPARTITION_TOPIC } else { "t" };
            let partition = Partition { topic: topic.into(), index: index as i32 };
            return Some(SourceEvent::Assigned { epoch, partition, position, is_committed: log.committed.is_some() });
        };
        let epoch = assignment.epoch;
        // Records that were fetched before a pause may still arrive.
        if assignment.has_sent_end
            || assignment.is_paused && !faults.inject_fault(100)
            || self.is_stopped && self.can_rewind
        {
            return None;
        }
        if self.is_stopped || assignment.position == END_POSITION {
            assignment.has_sent_end = true;
            return (!log.is_repartitioned).then_some(SourceEvent::EndOfPartition(epoch));
        }
        if !self.can_fetch {
            return None;
        }
        let mut batch = Batch::new(epoch, "t".into(), index as i32);
        for (&offset, _) in log.records.range(assignment.position..).take(faults.rng.usize(1..12)) {
            batch.push(RecordPosition { offset, source_offset: offset }, None, Some(&offset.to_le_bytes()), None);
        }
        let start = assignment.position;
        assignment.position = batch.positions.last().map_or(END_POSITION, |position| position.offset + 1);
        Some(if self.can_rewind && faults.rng.bool() {
            let data = Arc::new(EncodedRecords { batch, max_count: faults.rng.usize(1..16) });
            SourceEvent::EncodedRecords(EncodedBatch {
                epoch,
                positions: start..assignment.position,
                size_bytes: 100,
                data,
            })
        } else if batch.is_empty() {
            SourceEvent::Skipped { epoch, position: END_POSITION }
        } else {
            SourceEvent::Records(batch)
        })
    }

    fn get_rewindable_assignment(&mut self, epoch: Epoch) -> Option<&mut Assignment> {
        let partition = self.find_partition(epoch).filter(|_| self.can_rewind)?;
        self.logs[partition].assignment.as_mut()
    }

    pub fn pause_partition(&mut self, epoch: Epoch) {
        self.get_rewindable_assignment(epoch).into_iter().for_each(|assignment| assignment.is_paused = true);
    }

    pub fn resume_at(&mut self, epoch: Epoch, position: i64) {
        if let Some(assignment) = self.get_rewindable_assignment(epoch) {
            assert!(assignment.is_paused, "a partition was resumed without a pause");
            *assignment = Assignment { epoch, position, is_paused: false, has_sent_end: false };
        }
    }

    pub fn release_revoked(&mut self, epochs: &[Epoch]) {
        assert!(std::mem::take(&mut self.is_revoking), "partitions were unassigned without a revocation");
        self.logs
            .iter_mut()
            .for_each(|log| _ = log.assignment.take_if(|assignment| epochs.contains(&assignment.epoch)));
    }

    pub fn start_commit(&mut self, positions: &Positions) {
        let resolve = |&(epoch, position)| (self.find_partition(epoch).expect("a stale epoch was committed"), position);
        let positions = positions.iter().map(resolve).collect();
        assert!(self.pending_commit.replace(positions).is_none(), "two commits are pending");
    }

    /// Returns false if no commit is pending.
    pub fn finish_commit(&mut self, is_success: bool) -> bool {
        let Some(positions) = self.pending_commit.take() else { return false };
        for (partition, position) in positions.into_iter().filter(|_| is_success) {
            assert!(self.logs[partition].committed.replace(position) <= Some(position), "the committed offset fell");
        }
        true
    }

    pub fn reopen(&mut self) {
        self.logs.iter_mut().for_each(|log| log.assignment = None);
        (self.can_fetch, self.is_stopped, self.is_revoking) = (false, false, false);
    }
}
