//! The runtime: a deterministic state machine that tracks every record in flight, and so decides what to fetch, process,
//! send and commit. It has no threads, clock or I/O: a driver feeds it [`Input`]s and executes its [`Command`]s.
//!
//! Each assignment of a partition is a `PartitionTask`, identified by an epoch. An input with a stale epoch is ignored.
//! An input updates only the tasks that it affects. A stop and a new plan affect all of them.

mod committer;
mod config;
mod protocol;
mod quota;
#[cfg(test)]
mod simulation;
mod sink_latency;
mod task;
mod task_manager;

use std::time::Instant;

use committer::Committer;
pub use config::{OnPoison, Policy, RuntimeConfig, StateConfig};
use fastrand::Rng;
pub use protocol::{
    Command, CompletedRecords, CorrelationId, Delivery, Exit, Input, Job, JobInput, JobOutput, Now, Report,
    SendCommand, StateVersions,
};
use quota::BufferQuota;
use sink_latency::SinkLatency;
use task::PartitionTask;
use task_manager::{Counter, TaskManager};

use crate::connector::{Retention, SendFailure, SinkError, SourceEvent};
use crate::observe::PartitionStatus;
use crate::record::Epoch;

pub struct Runtime {
    context: Context,
    tasks: TaskManager,
    committer: Committer,
    jobs_in_flight: usize,
    requests_in_flight: usize,
    /// The part of `requests_in_flight` that belongs to a transaction.
    transactional_requests: usize,
    sink_latency: SinkLatency,
    /// The partitions that the group has revoked, and when they are unassigned at the latest.
    revocation: Option<(Vec<Epoch>, Instant)>,
    /// The arguments of the last `Fetch` and `SetTimer` commands.
    fetch_bytes: usize,
    timer: Option<Instant>,
}

/// What the tasks and the committer share while one input is handled.
struct Context {
    config: RuntimeConfig,
    now: Instant,
    wall_time: jiff::Timestamp,
    rng: Rng,
    plan_version: u64,
    partition_count: usize,
    quota: BufferQuota,
    shutdown: Option<Shutdown>,
    /// No partition expects more records, so periodic ticks stop.
    is_input_exhausted: bool,
    commands: Vec<Command>,
}

#[derive(Clone, Copy)]
struct Shutdown {
    deadline: Instant,
    is_failure: bool,
}

impl Context {
    fn emit(&mut self, command: Command) {
        self.commands.push(command);
    }

    /// Lines from a pipe cannot be read again, so a stop waits for as long as they are being delivered.
    fn record_progress(&mut self) {
        if let Some(shutdown) =
            self.shutdown.as_mut().filter(|it| !it.is_failure && self.config.retention == Retention::None)
        {
            shutdown.deadline = self.now + self.config.shutdown_timeout;
        }
    }
}

impl Runtime {
    /// `seed` determines the jitter of backoff delays.
    pub fn new(config: RuntimeConfig, plan_version: u64, seed: u64, now: Now) -> Runtime {
        let tasks = TaskManager::default();
        let context = Context {
            quota: tasks.compute_quota(&config, false),
            config,
            now: now.monotonic,
            wall_time: now.wall,
            rng: Rng::with_seed(seed),
            plan_version,
            partition_count: 0,
            shutdown: None,
            is_input_exhausted: false,
            commands: Vec::new(),
        };
        Runtime {
            committer: Committer::new(&context),
            context,
            tasks,
            jobs_in_flight: 0,
            requests_in_flight: 0,
            transactional_requests: 0,
            sink_latency: SinkLatency::new(now.monotonic),
            revocation: None,
            fetch_bytes: 0,
            timer: None,
        }
    }

    /// Appends the commands that `input` causes. The first input should be [`Input::TimerFired`], which starts fetching.
    pub fn handle_input(&mut self, now: Now, input: Input, commands: &mut Vec<Command>) {
        (self.context.now, self.context.wall_time) = (now.monotonic, now.wall);
        self.sink_latency.advance_time(now.monotonic, self.requests_in_flight);
        let is_assignment_stable = matches!(input, Input::AssignmentStable);
        self.apply_input(input);
        while self.update_dirty_task() || self.finish_revocation() || self.dispatch_job() || self.advance_committer() {}
        if let Some(exit) = self.find_exit(is_assignment_stable) {
            self.context.emit(Command::Exit(exit));
        }
        self.update_fetch_and_timer();
        commands.append(&mut self.context.commands);
    }

    /// Whether all assigned partitions are complete, so that the run ends unless the source assigns more.
    pub fn is_waiting_for_assignment(&self) -> bool {
        self.is_input_exhausted()
            && self.tasks.get_total(Counter::NonEmpty) == 0
            && self.committer.is_idle()
            && !self.tasks.needs_commit()
    }

    pub fn buffered_bytes(&self) -> usize {
        self.context.quota.used_bytes()
    }

    /// The status of every partition, without its lag.
    pub fn iter_statuses(&self) -> impl Iterator<Item = (Epoch, PartitionStatus)> {
        self.tasks.iter().map(|task| (task.epoch, task.get_status(&self.context)))
    }

    /// No future job uses an older plan than this. It visits every task.
    pub fn find_oldest_plan_version(&self) -> u64 {
        self.tasks.iter().filter_map(PartitionTask::find_oldest_plan_version).min().unwrap_or(self.context.plan_version)
    }

    fn apply_input(&mut self, input: Input) {
        let context = &mut self.context;
        match input {
            Input::Polled { events, plan_version } => {
                if std::mem::replace(&mut context.plan_version, plan_version) != plan_version {
                    self.tasks.mark_all_dirty();
                }
                events.into_iter().for_each(|event| self.apply_source_event(event));
            }
            Input::AssignmentStable => {}
            Input::Restored(epoch) => {
                self.tasks.modify_task(epoch).into_iter().for_each(|task| task.finish_restore(context));
            }
            Input::Processed(id, result) => {
                self.jobs_in_flight -= 1;
                if let Some(task) = self.tasks.modify_task(id.epoch) {
                    task.finish_job(id.id, result, context);
                }
            }
            Input::Progressed { id, sink, acknowledged_end } => {
                if let Some(task) = self.tasks.modify_task(id.epoch) {
                    task.record_request_progress(id.id, sink, acknowledged_end, context.now);
                }
            }
            Input::Acknowledged { id, sink, result } => {
                self.requests_in_flight -= 1;
                self.sink_latency.record_reply(result.is_err());
                if context.config.is_transactional_sink(sink) {
                    self.transactional_requests -= 1;
                    if result.is_err() {
                        self.committer.require_abort();
                    }
                }
                if let Err(SendFailure { error: SinkError::Closed(reason), .. }) = &result {
                    context.emit(Command::Exit(Exit::SinkClosed(reason.clone())));
                }
                if let Some(task) = self.tasks.modify_task(id.epoch) {
                    task.finish_request(id.id, sink, result, context);
                }
            }
            Input::TransactionFinished(result) => self.committer.finish_commit(result, &mut self.tasks, context),
            Input::AbortFinished => self.committer.finish_abort(),
            Input::Stop { is_failure } if context.shutdown.is_none() => {
                context.shutdown =
                    Some(Shutdown { deadline: context.now + context.config.shutdown_timeout, is_failure });
                context.emit(Command::StopReading);
                self.tasks.mark_all_dirty();
            }
            Input::Stop { .. } => {}
            Input::TimerFired => {
                self.timer = None;
                self.tasks.mark_due_timers_dirty(context.now);
            }
        }
    }

    fn apply_source_event(&mut self, event: SourceEvent) {
        let (context, tasks) = (&mut self.context, &mut self.tasks);
        match event {
            SourceEvent::Assigned { epoch, partition, position, is_committed } => {
                tasks.insert(PartitionTask::new(epoch, partition, position, is_committed, context));
            }
            SourceEvent::Records(batch) => {
                if let Some(task) = tasks.modify_task(batch.epoch) {
                    task.push_batch(batch, context.now);
                }
            }
            SourceEvent::EncodedRecords(batch) => {
                if let Some(task) = tasks.modify_task(batch.epoch) {
                    task.push_encoded_batch(batch, context.now);
                }
            }
            SourceEvent::Availability { epoch, cause } => {
                if let Some(task) = tasks.modify_task(epoch) {
                    task.source_failure = cause;
                }
            }
            SourceEvent::Skipped { epoch, position } => {
                tasks.modify_task(epoch).into_iter().for_each(|task| task.skip_to(position));
            }
            SourceEvent::EndOfPartition(epoch) => {
                tasks.modify_task(epoch).into_iter().for_each(PartitionTask::record_end)
            }
            // A file's transaction ends with the write of its offsets.
            SourceEvent::Committed(_) if context.config.is_transactional() && context.config.can_rewind() => {}
            SourceEvent::Committed(result) => self.committer.finish_commit(result, tasks, context),
            SourceEvent::OffsetOutOfRange => context.emit(Command::Report(Report::OffsetOutOfRange)),
            SourceEvent::Revoked { epochs, is_lost } => {
                if self.revocation.is_none() {
                    context.emit(Command::Report(Report::RebalanceStarted));
                }
                let deadline = context.now + context.config.handover_timeout;
                for &epoch in epochs.iter().filter(|_| !is_lost) {
                    tasks.modify_task(epoch).into_iter().for_each(|task| task.revoke(deadline, context));
                }
                self.revocation = Some((epochs, deadline));
                // Nothing more may be sent or committed for partitions that may have a new owner.
                if is_lost {
                    self.unassign_revoked();
                }
            }
        }
    }

    fn update_dirty_task(&mut self) -> bool {
        // Judged only when every summary is current.
        if !self.tasks.has_dirty_tasks() && self.context.config.state.is_some() {
            let is_exhausted = self.is_input_exhausted();
            if std::mem::replace(&mut self.context.is_input_exhausted, is_exhausted) && !is_exhausted {
                self.tasks.mark_all_dirty();
            }
        }
        let (context, committer) = (&mut self.context, &mut self.committer);
        // A slow partition may occupy all workers only while it is the only one.
        if (context.partition_count > 1) != (self.tasks.len() > 1) {
            self.tasks.mark_all_dirty();
        }
        (context.partition_count, context.quota) =
            (self.tasks.len(), self.tasks.compute_quota(&context.config, self.sink_latency.is_slow()));
        self.tasks.update_dirty_task(|task| {
            task.complete_records(context);
            task.apply_deadlines(context);
            let first_command = context.commands.len();
            committer.send_events(task, context);
            for command in &context.commands[first_command..] {
                if let Command::Send(SendCommand { sink, .. }) = command {
                    self.requests_in_flight += 1;
                    self.transactional_requests += usize::from(context.config.is_transactional_sink(*sink));
                }
            }
            // A batch without events is complete as soon as it is released.
            task.complete_records(context);
            task.update_state(context);
            task.queue_tick(context);
            task.summarize(context)
        })
    }

    fn finish_revocation(&mut self) -> bool {
        let is_finished = |(_, deadline): &(_, Instant)| {
            self.context.now >= *deadline || self.tasks.get_total(Counter::HandingOver) == 0
        };
        let is_finished = self.revocation.as_ref().is_some_and(is_finished);
        if is_finished {
            self.unassign_revoked();
        }
        is_finished
    }

    fn unassign_revoked(&mut self) {
        let epochs = self.revocation.take().map(|(epochs, _)| epochs).unwrap_or_default();
        let mut has_abandoned_events = false;
        for task in epochs.iter().filter_map(|&epoch| self.tasks.remove(epoch)) {
            has_abandoned_events |= task.close(&mut self.context);
        }
        if has_abandoned_events {
            self.committer.require_abort();
            self.context.emit(Command::PurgeSinks);
        }
        self.context.emit(Command::Unassign(epochs));
    }

    /// Each worker runs one job and has one queued.
    fn has_free_worker(&self) -> bool {
        self.jobs_in_flight < 2 * self.context.config.worker_count
    }

    fn dispatch_job(&mut self) -> bool {
        let next = self.tasks.find_next_runnable(self.context.quota).filter(|_| self.has_free_worker());
        let Some(task) = next.and_then(|epoch| self.tasks.modify_task(epoch)) else { return false };
        self.jobs_in_flight += usize::from(task.start_job_or_resume(&mut self.context));
        true
    }

    fn advance_committer(&mut self) -> bool {
        // With transactions, only a commit frees the buffer.
        let is_blocked_by_quota =
            self.context.config.is_transactional() && self.has_free_worker() && self.tasks.has_queued_tasks();
        let force_commit = self.is_input_exhausted() || self.revocation.is_some() || is_blocked_by_quota;
        self.committer.advance_phase(&mut self.tasks, &mut self.context, force_commit, self.transactional_requests)
    }

    fn is_input_exhausted(&self) -> bool {
        let Context { config, shutdown, .. } = &self.context;
        (config.is_drain || !config.can_rewind() || shutdown.is_some())
            && self.tasks.get_total(Counter::Unfinished) == 0
            // A halted partition sends no marker that could end the drain of a repartition topic.
            && (self.tasks.get_total(Counter::AwaitingMarkers) == 0 || self.tasks.get_total(Counter::Halted) > 0)
    }

    fn find_exit(&self, is_assignment_stable: bool) -> Option<Exit> {
        match self.context.shutdown {
            Some(_) if self.is_waiting_for_assignment() => Some(Exit::Stopped),
            Some(shutdown) if self.context.now >= shutdown.deadline => {
                let stall = self.tasks.iter().find_map(|task| task.find_stall_reason(&self.context));
                Some(Exit::TimedOut { cause: stall.or_else(|| self.committer.failure.clone()) })
            }
            None if is_assignment_stable && self.is_waiting_for_assignment() => Some(Exit::EndOfInput),
            _ => None,
        }
    }

    fn update_fetch_and_timer(&mut self) {
        // Batches that wait for a worker would leave the CPU cache.
        let max_bytes = if self.has_free_worker() { self.context.quota.available_bytes() } else { 0 };
        if std::mem::replace(&mut self.fetch_bytes, max_bytes) != max_bytes {
            self.context.emit(Command::Fetch { max_bytes });
        }
        let timers = [
            self.tasks.next_timer(),
            self.committer.next_timer(&self.tasks, self.context.now),
            self.revocation.as_ref().map(|(_, deadline)| *deadline),
            self.context.shutdown.map(|shutdown| shutdown.deadline),
        ];
        let timer = timers.into_iter().flatten().min();
        if std::mem::replace(&mut self.timer, timer) != timer {
            self.context.emit(Command::SetTimer(timer));
        }
    }
}
