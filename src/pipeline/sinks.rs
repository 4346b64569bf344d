//! Executes the runtime's sink and transaction commands, and turns their results into inputs.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crossbeam_channel::Sender;

use super::event_loop::Message;
use super::rate_limits::RateLimits;
use crate::connector::{Sink, SinkRequest, TransactionOffsets};
use crate::kafka::TransactionError;
use crate::observe::Histogram;
use crate::record::Epoch;
use crate::runtime::{Input, SendCommand};
use crate::sink::Transactions;
use crate::task::{RestartRequired, spawn_thread};

pub struct SinkDriver {
    sinks: Vec<Box<dyn Sink>>,
    /// One for each sink.
    latencies: Vec<Histogram>,
    transactions: Option<Transactions>,
    pub rate_limits: RateLimits,
    /// The current generation of each partition and sink, with the flag that its requests share.
    cancellations: HashMap<(Epoch, usize), (u64, Arc<AtomicBool>)>,
    sender: Sender<Message>,
}

impl SinkDriver {
    pub fn new(
        sinks: Vec<Box<dyn Sink>>,
        latencies: Vec<Histogram>,
        transactions: Option<Transactions>,
        rate_limits: RateLimits,
        sender: Sender<Message>,
    ) -> SinkDriver {
        let sinks = rate_limits.wrap_sinks(sinks);
        SinkDriver { sinks, latencies, transactions, rate_limits, cancellations: HashMap::new(), sender }
    }

    pub fn send_request(&mut self, command: SendCommand, lease_deadline: Option<Instant>) {
        let SendCommand { id, sink, generation, events, range, is_isolated } = command;
        let entry = self.cancellations.entry((id.epoch, sink)).or_default();
        if entry.0 != generation {
            *entry = (generation, Arc::default());
        }
        let (progress_sender, reply_sender) = (self.sender.clone(), self.sender.clone());
        let (latency, sent_at) = (self.latencies[sink].clone(), Instant::now());
        self.sinks[sink].send(SinkRequest {
            events,
            range,
            is_isolated,
            cancelled: entry.1.clone(),
            lease_deadline,
            report_progress: Box::new(move |acknowledged_end| {
                let _ = progress_sender.send(Message::Input(Input::Progressed { id, sink, acknowledged_end }));
            }),
            reply: Box::new(move |result| {
                if result.is_ok() {
                    latency.observe(sent_at.elapsed().as_secs_f64());
                }
                let _ = reply_sender.send(Message::Input(Input::Acknowledged { id, sink, result }));
            }),
        });
    }

    pub fn cancel_requests(&self, epoch: Epoch, sink: usize) {
        if let Some((_, cancelled)) = self.cancellations.get(&(epoch, sink)) {
            cancelled.store(true, Ordering::Release);
        }
    }

    pub fn purge_cancelled(&self) {
        self.sinks.iter().for_each(|sink| sink.purge_cancelled());
    }

    pub fn remove_partition(&mut self, epoch: Epoch) {
        (0..self.sinks.len()).for_each(|sink| _ = self.cancellations.remove(&(epoch, sink)));
    }

    pub fn cancel_all(&self) {
        self.cancellations.values().for_each(|(_, cancelled)| cancelled.store(true, Ordering::Release));
    }

    /// False in a stateful pipeline with a file source, whose transactions have no events.
    pub fn has_transactions(&self) -> bool {
        self.transactions.is_some()
    }

    pub fn begin_transaction(&self) -> Result<(), RestartRequired> {
        self.get_transactions().begin().map_err(require_restart)
    }

    /// `offsets` is `None` while the process is not a member of its group.
    pub fn commit_transaction(&self, offsets: Option<TransactionOffsets>) {
        let rate_limits = self.rate_limits.clone();
        self.run_in_background("commit", move |transactions| {
            let not_a_member = || TransactionError::Abort("this process is not a member of its group".into());
            match offsets.ok_or_else(not_a_member).and_then(|offsets| transactions.commit(offsets)) {
                Ok(()) => {
                    rate_limits.wait_for_capacity();
                    Ok(Input::TransactionFinished(Ok(())))
                }
                Err(TransactionError::Abort(reason)) => Ok(Input::TransactionFinished(Err(reason))),
                Err(unknown_outcome) => Err(unknown_outcome),
            }
        });
    }

    pub fn abort_transaction(&self) {
        if !self.has_transactions() {
            return drop(self.sender.send(Message::Input(Input::AbortFinished)));
        }
        self.run_in_background("abort", |transactions| transactions.abort().map(|()| Input::AbortFinished));
    }

    fn get_transactions(&self) -> &Transactions {
        self.transactions.as_ref().expect("the caller has checked `has_transactions`")
    }

    fn run_in_background(
        &self,
        name: &str,
        call: impl FnOnce(&Transactions) -> Result<Input, TransactionError> + Send + 'static,
    ) {
        let (transactions, sender) = (self.get_transactions().clone(), self.sender.clone());
        spawn_thread(name, move || {
            let result = call(&transactions).map_err(require_restart);
            let _ = sender.send(result.map_or_else(|error| Message::Fatal(error.into()), Message::Input));
        });
    }
}

/// Only the group's offsets can determine whether such a transaction was committed.
fn require_restart(error: TransactionError) -> RestartRequired {
    RestartRequired(format!("a transaction failed: {error}"))
}
