//! Decides when offsets are committed: on their own, or in a transaction with the events.

use std::time::{Duration, Instant};

use super::task::PartitionTask;
use super::task_manager::{Counter, TaskManager};
use super::{Command, Context, Report, RuntimeConfig};
use crate::connector::Positions;
use crate::record::Guarantee;

/// After a successful transaction, the size limit is at least this.
const MIN_TRANSACTION_BYTES: usize = 256 << 10;
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// ```text
/// plain:         Idle -> Committing -> Idle
/// transactional: Idle -> Open -> Closing -> Committing -> Idle
///                        any failure -> Aborting -> Unwinding -> Idle, and the same events are sent again
///                        a file's failed commit -> Closing
/// ```
enum Phase {
    Idle,
    Open,
    /// No more batches are enlisted, and the enlisted ones are not all acknowledged yet.
    Closing,
    Committing(Positions),
    Aborting,
    /// Requests of the aborted transaction are still in flight.
    Unwinding,
}

pub struct Committer {
    is_transactional: bool,
    phase: Phase,
    next_commit_at: Instant,
    retry_at: Instant,
    /// A request in the open transaction has failed, or one of its partitions has been revoked.
    abort_required: bool,
    /// The size limit of a transaction. It is halved after an abort, which may have been a transaction timeout.
    max_bytes: usize,
    /// How many more bytes may be enlisted in the open transaction.
    available_bytes: usize,
    /// Why the last commit failed, if it did.
    pub failure: Option<String>,
}

impl Committer {
    pub fn new(context: &Context) -> Committer {
        Committer {
            is_transactional: context.config.is_transactional(),
            phase: Phase::Idle,
            next_commit_at: context.now + context.config.commit_interval,
            retry_at: context.now,
            abort_required: false,
            max_bytes: usize::MAX,
            available_bytes: 0,
            failure: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle)
    }

    /// Releases and sends the events of `task`, as far as the transaction, if there is one, permits.
    pub fn send_events(&mut self, task: &mut PartitionTask, context: &mut Context) {
        task.release_batches();
        if matches!(self.phase, Phase::Open) && !self.abort_required {
            task.enlist_batches(&mut self.available_bytes, context);
        }
        task.send_requests(matches!(self.phase, Phase::Open | Phase::Closing) && !self.abort_required, context);
    }

    /// The events that were sent since the last commit must not become visible.
    pub fn require_abort(&mut self) {
        self.abort_required |= matches!(self.phase, Phase::Open | Phase::Closing);
    }

    pub fn finish_commit(&mut self, result: Result<(), String>, tasks: &mut TaskManager, context: &mut Context) {
        // With `enable.auto.commit`, librdkafka also reports its own commits.
        let Phase::Committing(positions) = &self.phase else { return };
        let Err(reason) = result else {
            for &(epoch, position) in positions {
                tasks.modify_task(epoch).into_iter().for_each(|task| task.record_commit(position));
            }
            (self.phase, self.failure) = (Phase::Idle, None);
            self.max_bytes = self.max_bytes.saturating_mul(2).max(MIN_TRANSACTION_BYTES);
            return;
        };
        let is_repeated = self.failure.replace(reason.clone()).is_some();
        context.emit(Command::Report(Report::CommitFailed { reason, is_repeated }));
        self.retry_at = context.now + RETRY_DELAY;
        self.phase = match (self.is_transactional, context.config.can_rewind()) {
            (false, _) => Phase::Idle,
            (true, true) => self.abort_transaction(tasks, context),
            // A file's state is stored before its offset and cannot be undone, so the same commit is repeated.
            (true, false) => Phase::Closing,
        };
    }

    pub fn finish_abort(&mut self) {
        self.phase = Phase::Unwinding;
    }

    /// Moves to the next phase if it can, and returns whether it did. `force_commit` skips the commit interval.
    /// `requests_in_flight` are the transactional ones, including those of revoked partitions.
    pub fn advance_phase(
        &mut self,
        tasks: &mut TaskManager,
        context: &mut Context,
        force_commit: bool,
        requests_in_flight: usize,
    ) -> bool {
        let now = context.now;
        let is_due = force_commit
            || now >= self.next_commit_at
            || tasks.get_total(Counter::NeverCommitted) > 0
            || context.config.policy.guarantee == Guarantee::AtMostOnce;
        self.phase = match self.phase {
            Phase::Idle | Phase::Closing if now < self.retry_at => return false,
            Phase::Idle if !self.is_transactional && is_due && tasks.needs_commit() => {
                self.next_commit_at = now + context.config.commit_interval;
                start_commit(tasks, context, Command::Commit)
            }
            // A transaction that stayed open during a backoff could time out.
            Phase::Idle if self.is_transactional && tasks.get_total(Counter::BackingOff) == 0 => {
                if !tasks.has_output() && !tasks.needs_commit() {
                    return false;
                }
                context.emit(Command::BeginTransaction);
                (self.next_commit_at, self.available_bytes) = (now + context.config.commit_interval, self.max_bytes);
                tasks.modify_tasks_with_output(|_| {});
                Phase::Open
            }
            Phase::Open | Phase::Closing if self.abort_required => self.abort_transaction(tasks, context),
            Phase::Open if is_due || self.available_bytes == 0 => Phase::Closing,
            Phase::Closing if requests_in_flight == 0 && tasks.get_total(Counter::Undelivered) == 0 => {
                let versions = tasks.collect_state_versions();
                start_commit(tasks, context, |positions| Command::CommitTransaction(positions, versions))
            }
            Phase::Unwinding if requests_in_flight == 0 => {
                tasks.modify_tasks_with_output(|task| task.requeue_aborted_events(context));
                Phase::Idle
            }
            _ => return false,
        };
        true
    }

    /// When [`Committer::advance_phase`] may next succeed without any other input.
    pub fn next_timer(&self, tasks: &TaskManager, now: Instant) -> Option<Instant> {
        let timers = match self.phase {
            Phase::Idle if tasks.needs_commit() || self.is_transactional => [self.retry_at, self.next_commit_at],
            Phase::Open => [self.next_commit_at; 2],
            Phase::Closing => [self.retry_at; 2],
            _ => return None,
        };
        timers.into_iter().filter(|&timer| timer > now).min()
    }

    fn abort_transaction(&mut self, tasks: &mut TaskManager, context: &mut Context) -> Phase {
        (self.abort_required, self.max_bytes) = (false, ((self.max_bytes - self.available_bytes) / 2).max(1));
        tasks.modify_tasks_with_output(|task| task.cancel_requests(RuntimeConfig::is_transactional_sink, context));
        context.emit(Command::AbortTransaction);
        Phase::Aborting
    }
}

fn start_commit(tasks: &TaskManager, context: &mut Context, command: impl FnOnce(Positions) -> Command) -> Phase {
    let positions = tasks.collect_commit_positions();
    context.emit(command(positions.clone()));
    Phase::Committing(positions)
}
