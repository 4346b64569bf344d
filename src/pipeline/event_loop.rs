//! The driver of the runtime: it reads the clock, polls the source, and executes commands.
//!
//! Its thread blocks only on its own channel, so the process stays in its consumer group whatever modules and sinks do.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use crossbeam_channel::Receiver;

use super::credentials::Credentials;
use super::rate_limits::RateLimits;
use super::report::Reporter;
use super::sinks::SinkDriver;
use super::state::StateDriver;
use super::swap::PlanStore;
use super::workers::{PlanVersion, Work, WorkerPool};
use super::{Control, OpenSource, Spec};
use crate::connector::{Positions, Retention, Source, SourceEvent};
use crate::kafka::AdminClient;
use crate::observe::PartitionStatus;
use crate::record::Checkpoints;
use crate::runtime::{
    Command, CorrelationId, Exit, Input, Job, JobInput, JobOutput, Now, OnPoison, Report, Runtime, RuntimeConfig,
};
use crate::sink::{Sinks, TopicPredicate};
use crate::source::{OpenOptions, SourceConfig};
use crate::task::{BackgroundTask, JobControl, Waker};

/// How often the source, the stop flag and the plan are polled when nothing wakes the loop.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Publishing the status visits every partition, so with many of them it is done less often than `POLL_INTERVAL`.
const PUBLISH_INTERVAL_PER_PARTITION: Duration = Duration::from_micros(500);
/// Leaving the group does not finish while the brokers are unreachable.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub enum Message {
    /// The source has something to poll.
    Wake,
    Input(Input),
    /// A file's state is durable, so its offsets can follow.
    StatePersisted(Positions),
    Fatal(anyhow::Error),
}

pub struct EventLoop<'a> {
    spec: &'a Spec,
    control: &'a Control,
    plan_store: &'a PlanStore,
    credentials: &'a Credentials,
    runtime: Runtime,
    source: Box<dyn Source>,
    sinks: SinkDriver,
    /// Set if the pipeline has a stateful step.
    state: Option<StateDriver<'a>>,
    workers: WorkerPool,
    reporter: Reporter,
    receiver: Receiver<Message>,
    /// The latest plan, and the older ones that batches in flight are bound to.
    plans: BTreeMap<u64, Arc<PlanVersion>>,
    job_cancellations: HashMap<CorrelationId, Arc<AtomicBool>>,
    commands: Vec<Command>,
    /// Logged once the status shows them.
    state_changes: Vec<Report>,
    fetch_bytes: usize,
    timer: Option<Instant>,
    publish_at: Instant,
    has_more_records: bool,
    /// A command may have given the source an event to return.
    needs_poll: bool,
    is_stopping: bool,
    source_error: Option<anyhow::Error>,
    exit: Option<Exit>,
}

impl<'a> EventLoop<'a> {
    pub fn open(
        spec: &'a Spec,
        drain: bool,
        control: &'a Control,
        plan_store: &'a PlanStore,
        credentials: &'a Credentials,
        open_source: &OpenSource,
        start_offsets: Arc<OnceLock<Checkpoints>>,
    ) -> anyhow::Result<EventLoop<'a>> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        let (wake_sender, worker_sender) = (sender.clone(), sender.clone());
        let waker: Waker = Arc::new(move || drop(wake_sender.send(Message::Wake)));
        let current = credentials.take_current_spec();
        let is_stateful = spec.plan_config.is_stateful() && !spec.plan_config.is_replay;
        let open_state =
            || StateDriver::open(&current, drain, &control.monitor, &plan_store.live_states, sender.clone());
        let state = is_stateful.then(open_state).transpose()?;
        let (mut policy, output_count) = (spec.policy.clone(), spec.plan_config.outputs.len());
        let internal_sinks = state.as_ref().map_or(&[][..], |state| &state.sinks);
        policy.sinks.splice(output_count..output_count, internal_sinks.iter().filter_map(|sink| sink.topic.clone()));
        let Sinks { mut all, transactions, own_topics } = credentials.open_sinks(&current, internal_sinks)?;
        let rate_limits = RateLimits::new(spec, internal_sinks.len());
        // The dead-letter sink is the last.
        all[output_count..].rotate_right(internal_sinks.len());
        let options = OpenOptions {
            drain,
            own_topics,
            prefetch_bytes: RuntimeConfig::compute_waiting_bytes(spec.buffer_bytes),
            start_offsets,
            repartition_topics: state.as_ref().map(|state| state.config.repartition_topics.clone()).unwrap_or_default(),
            resume_lines: state.as_ref().and_then(|state| state.resume_lines),
            waker,
        };
        let source = open_source(&current.source, options)?;
        let config = RuntimeConfig {
            policy: policy.clone(),
            state: state.as_ref().map(|state| state.config.clone()),
            retention: source.retention(),
            is_unbounded: source.is_unbounded(),
            is_drain: drain,
            worker_count: spec.workers,
            buffer_bytes: spec.buffer_bytes,
            commit_interval: spec.commit_interval,
            shutdown_timeout: spec.shutdown_timeout,
            handover_timeout: spec.get_revocation_timeout(),
        };
        let (version, now) = (plan_store.get_latest(), read_clock());
        let sink_latencies = control.monitor.lock().register_sinks(&policy.sinks);
        Ok(EventLoop {
            spec,
            control,
            plan_store,
            credentials,
            runtime: Runtime::new(config, version.number, fastrand::u64(..), now),
            source,
            sinks: SinkDriver::new(all, sink_latencies, transactions, rate_limits, sender),
            state,
            workers: WorkerPool::start(spec.workers, move |id, result| {
                let _ = worker_sender.send(Message::Input(Input::Processed(id, result)));
            }),
            reporter: Reporter::new(control.monitor.clone(), &version.plan, policy),
            receiver,
            plans: [(version.number, version)].into(),
            job_cancellations: HashMap::new(),
            commands: Vec::new(),
            state_changes: Vec::new(),
            fetch_bytes: 0,
            timer: Some(now.monotonic),
            publish_at: now.monotonic,
            has_more_records: true,
            needs_poll: true,
            is_stopping: false,
            source_error: None,
            exit: None,
        })
    }

    /// Returns true if it reached the end of the source, and false if it was stopped.
    pub fn run_to_exit(mut self) -> anyhow::Result<bool> {
        let result = self.process_inputs().and_then(|exit| self.interpret_exit(exit));
        self.publish_status(Instant::now());
        self.sinks.cancel_all();
        self.job_cancellations.values().for_each(|cancelled| cancelled.store(true, Ordering::Relaxed));
        let EventLoop { source, sinks, state, source_error, .. } = self;
        let (state_close, started) = (state.map(StateDriver::start_close), Instant::now());
        let close = BackgroundTask::start("close", &(Arc::new(|| ()) as Waker), move || drop((sinks, source)));
        if close.wait_for_result(CLOSE_TIMEOUT).is_none() {
            tracing::warn!("closing the source and sinks timed out after {CLOSE_TIMEOUT:?}");
        }
        state_close.and_then(|close| close.wait_for_result(CLOSE_TIMEOUT.saturating_sub(started.elapsed())));
        source_error.map_or(result, Err)
    }

    fn process_inputs(&mut self) -> anyhow::Result<Exit> {
        loop {
            let mut message =
                match std::mem::take(&mut self.needs_poll) || self.has_more_records && self.fetch_bytes > 0 {
                    true => self.receiver.try_recv().ok(),
                    false => self
                        .receiver
                        .recv_deadline(self.timer.into_iter().fold(Instant::now() + POLL_INTERVAL, Instant::min))
                        .ok(),
                };
            let now = read_clock();
            // First, since a process that was suspended learns here that it must send nothing more for its partitions.
            self.poll_source(now)?;
            if !self.is_stopping && (self.control.is_stopping() || self.credentials.needs_restart()) {
                self.is_stopping = true;
                self.handle_input(now, Input::Stop { is_failure: false })?;
            }
            while let Some(next) = message {
                match next {
                    Message::Wake => {}
                    Message::Input(input) => self.handle_input(now, input)?,
                    Message::StatePersisted(positions) => {
                        self.source.start_commit(positions);
                        self.needs_poll = true;
                    }
                    Message::Fatal(error) => return Err(error),
                }
                message = self.receiver.try_recv().ok();
                // The source may have sent this wake-up after it was polled.
                self.needs_poll |= matches!(message, Some(Message::Wake));
            }
            if self.timer.take_if(|timer| now.monotonic >= *timer).is_some() {
                self.handle_input(now, Input::TimerFired)?;
            }
            if self.runtime.is_waiting_for_assignment() && !self.needs_poll && self.source.is_assignment_stable() {
                self.handle_input(now, Input::AssignmentStable)?;
            }
            self.state.iter().try_for_each(StateDriver::check_directory)?;
            if let Some(exit) = self.exit.take() {
                return Ok(exit);
            }
            if now.monotonic >= self.publish_at || !self.state_changes.is_empty() {
                self.publish_status(now.monotonic);
            }
        }
    }

    fn poll_source(&mut self, now: Now) -> anyhow::Result<()> {
        let mut events = Vec::new();
        let result = self.source.poll_events(self.fetch_bytes, &mut events);
        self.has_more_records = matches!(result, Ok(true));
        // Read after the poll, so that the records which follow a swap use the new plan.
        let latest = self.plan_store.get_latest();
        let plan_version = latest.number;
        if self.plans.insert(plan_version, latest).is_none() || !events.is_empty() {
            self.handle_input(now, Input::Polled { events, plan_version })?;
        }
        let Err(error) = result else { return Ok(()) };
        self.source_error.get_or_insert(error);
        self.handle_input(now, Input::Stop { is_failure: true })
    }

    fn handle_input(&mut self, now: Now, input: Input) -> anyhow::Result<()> {
        if let Input::Processed(id, result) = &input {
            self.job_cancellations.remove(id);
            if let Ok(JobOutput { decoded, output }) = result {
                self.reporter.record_timings(&output.timings);
                let batches = decoded.iter().map(|decoded| &decoded.batch);
                batches.filter(|batch| !batch.is_empty()).for_each(|batch| self.plan_store.add_sample(batch));
            }
        }
        if let Some(state) = &mut self.state {
            let is_committed = |event: &SourceEvent| matches!(event, SourceEvent::Committed(Ok(())));
            match &input {
                Input::TransactionFinished(Ok(())) => state.finish_commit(now.monotonic),
                Input::Polled { events, .. } if !self.sinks.has_transactions() && events.iter().any(is_committed) => {
                    state.finish_commit(now.monotonic);
                }
                _ => {}
            }
        }
        let mut commands = std::mem::take(&mut self.commands);
        self.runtime.handle_input(now, input, &mut commands);
        let result = commands.drain(..).try_for_each(|command| self.execute_command(command, now.monotonic));
        self.commands = commands;
        result
    }

    fn execute_command(&mut self, command: Command, now: Instant) -> anyhow::Result<()> {
        self.needs_poll |=
            matches!(command, Command::Seek(..) | Command::StopReading | Command::Unassign(_) | Command::Commit(_));
        self.sinks.rate_limits.observe_command(&command);
        match command {
            Command::Fetch { max_bytes } => self.fetch_bytes = max_bytes,
            Command::Pause(epoch) => self.source.pause_partition(epoch),
            Command::Seek(epoch, position) => self.source.resume_at(epoch, position),
            Command::StopReading => self.source.stop_reading(),
            Command::Unassign(epochs) => {
                for epoch in epochs {
                    self.sinks.remove_partition(epoch);
                    self.state.iter_mut().for_each(|state| state.close_partition(epoch));
                }
                self.source.release_revoked()?;
            }
            Command::Restore { epoch, partition, position } => {
                self.state.as_mut().expect("the pipeline is stateful").start_restore(epoch, partition, position);
            }
            Command::Process(job) => self.submit_job(job),
            Command::CancelJob(id) => self.job_cancellations[&id].store(true, Ordering::Relaxed),
            Command::Send(command) => self.sinks.send_request(command, self.spec.lease.map(|lease| now + lease)),
            Command::CancelSends { epoch, sink } => self.sinks.cancel_requests(epoch, sink),
            Command::PurgeSinks => self.sinks.purge_cancelled(),
            Command::Commit(positions) => self.source.start_commit(positions),
            Command::BeginTransaction if self.sinks.has_transactions() => self.sinks.begin_transaction()?,
            Command::BeginTransaction => {}
            Command::CommitTransaction(positions, versions) => {
                if self.sinks.has_transactions() {
                    self.sinks.commit_transaction(self.source.get_transaction_offsets(&positions));
                }
                if let Some(state) = &mut self.state {
                    state.start_commit(positions, versions);
                }
            }
            Command::AbortTransaction => self.sinks.abort_transaction(),
            Command::Complete(completed) => {
                self.reporter.record_completed(&completed);
                let skipped = if self.spec.policy.on_poison == OnPoison::Skip { &completed.poisons[..] } else { &[] };
                self.source.acknowledge_records(&completed.batch, completed.range, skipped);
            }
            Command::SetTimer(timer) => self.timer = timer,
            Command::Report(report @ Report::StateChanged { .. }) => self.state_changes.push(report),
            Command::Report(report) => self.reporter.handle_report(report),
            Command::Exit(exit) => _ = self.exit.get_or_insert(exit),
        }
        Ok(())
    }

    fn submit_job(&mut self, job: Job) {
        if let JobInput::Records { batch, range } = &job.input
            && range.start == 0
        {
            self.plan_store.add_sample(batch);
        }
        let control = JobControl { cancelled: Arc::default(), is_isolated: job.is_isolated };
        self.job_cancellations.insert(job.id, control.cancelled.clone());
        let (version, epoch) = (self.plans[&job.plan_version].clone(), job.id.epoch);
        let state = self.state.as_ref().map(|state| state.get_handle(epoch));
        let recent_end = matches!(job.input, JobInput::Tick(_)).then(|| self.source.get_recent_end(epoch)).flatten();
        let tick_interval = self.state.as_ref().map(|state| state.config.tick_interval).unwrap_or_default();
        self.workers.submit_job(Work { job, control, version, state, recent_end, tick_interval });
    }

    /// Also releases the plans that no batch is bound to any more.
    fn publish_status(&mut self, now: Instant) {
        let statuses = self.runtime.iter_statuses().map(|(epoch, status)| {
            let lag = self.source.get_end_position(epoch).map(|end| (end - status.offset).max(0) as u64);
            (epoch, PartitionStatus { lag, ..status })
        });
        let statuses: Vec<_> = statuses.collect();
        self.publish_at = now + POLL_INTERVAL.max(PUBLISH_INTERVAL_PER_PARTITION * statuses.len() as u32);
        self.reporter.publish_partitions(statuses, self.runtime.buffered_bytes());
        if let Some(statuses) = self.state.as_ref().map(StateDriver::collect_statuses) {
            self.control.monitor.lock().state = statuses;
        }
        self.state_changes.drain(..).for_each(|report| self.reporter.handle_report(report));
        if self.plans.len() > 1 {
            self.plans = self.plans.split_off(&self.runtime.find_oldest_plan_version());
        }
    }

    fn interpret_exit(&self, exit: Exit) -> anyhow::Result<bool> {
        match exit {
            Exit::EndOfInput => Ok(true),
            Exit::Stopped => Ok(false),
            Exit::SinkClosed(reason) => Err(anyhow!(reason)),
            Exit::TimedOut { cause } => {
                let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
                let outcome =
                    if self.source.retention() == Retention::Rewindable { "; they will be read again" } else { "" };
                Err(anyhow!("some records were not delivered and committed within `shutdown_timeout`{cause}{outcome}"))
            }
        }
    }
}

fn read_clock() -> Now {
    Now { monotonic: Instant::now(), wall: jiff::Timestamp::now() }
}

/// The id of the source's cluster and the topics that it reads there, if a sink could write to them.
pub fn find_source_cluster(spec: &Spec) -> anyhow::Result<Option<(String, TopicPredicate)>> {
    let SourceConfig::Kafka(config) = &spec.source else { return Ok(None) };
    if !spec.sinks.iter().any(|sink| sink.as_kafka().is_some()) && !spec.plan_config.is_stateful() {
        return Ok(None);
    }
    let (cluster_id, subscription) =
        (AdminClient::new(&config.properties)?.get_cluster_id()?, config.subscription.clone());
    Ok(Some((cluster_id, Arc::new(move |topic: &str| subscription.includes_topic(topic)))))
}
