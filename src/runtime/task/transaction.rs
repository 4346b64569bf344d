//! Which of a partition's batches take part in a transaction.
//!
//! A sink without transactions acknowledges a batch before it is enlisted, so that no transaction waits for such a sink,
//! and an abort repeats none of its events. Under at-most-once, it gets the batch after the commit instead.

use super::PartitionTask;
use super::batch::{BatchState, InFlightBatch, TransactionState};
use crate::record::Guarantee;
use crate::runtime::{Context, RuntimeConfig};

fn can_enlist(batch: &InFlightBatch, config: &RuntimeConfig) -> bool {
    match config.policy.guarantee {
        Guarantee::AtMostOnce => batch.state >= BatchState::Processed,
        _ => batch.state == BatchState::Released && batch.is_delivered_to(false, config),
    }
}

impl PartitionTask {
    pub(super) fn find_pending_batch(&self) -> Option<&InFlightBatch> {
        self.batches.iter().find(|batch| batch.transaction == TransactionState::Pending)
    }

    pub(super) fn iter_enlisted(&self) -> impl Iterator<Item = &InFlightBatch> {
        let prefix = self.batches.iter().take_while(|batch| batch.transaction != TransactionState::Pending);
        prefix.filter(|batch| batch.transaction == TransactionState::Enlisted)
    }

    /// Whether it has batches or requests for a transaction.
    pub(super) fn has_transactional_output(&self, config: &RuntimeConfig) -> bool {
        let mut windows = self.windows.iter().enumerate();
        self.is_transactional
            && (self.iter_enlisted().next().is_some()
                || self.find_pending_batch().is_some_and(|batch| can_enlist(batch, config))
                || windows.any(|(sink, window)| window.requests_in_flight > 0 && config.is_transactional_sink(sink)))
    }

    /// Adds batches to the open transaction in order, until they have used up `available_bytes`.
    pub fn enlist_batches(&mut self, available_bytes: &mut usize, context: &Context) {
        for batch in self.batches.iter_mut().skip_while(|batch| batch.transaction != TransactionState::Pending) {
            if *available_bytes == 0 || !can_enlist(batch, &context.config) {
                break;
            }
            batch.transaction = TransactionState::Enlisted;
            *available_bytes = available_bytes.saturating_sub(batch.size_bytes());
        }
    }

    /// After an abort, with no request in flight: every event of the transaction must be sent again.
    pub fn requeue_aborted_events(&mut self, context: &Context) {
        for batch in self.batches.iter_mut().filter(|batch| batch.transaction == TransactionState::Enlisted) {
            batch.transaction = TransactionState::Pending;
            let outputs = batch.outputs.iter_mut().filter(|output| context.config.is_transactional_sink(output.sink));
            outputs.for_each(|output| output.rewind_to(0));
        }
    }

    pub fn find_enlisted_version(&self) -> Option<u64> {
        Some(self.iter_enlisted().last()?.versions?.result)
    }

    pub fn record_commit(&mut self, position: i64) {
        self.committed = self.committed.max(Some(position));
        let prefix = self.batches.iter_mut().take_while(|batch| batch.transaction != TransactionState::Pending);
        prefix.for_each(|batch| batch.transaction = TransactionState::Committed);
    }
}
