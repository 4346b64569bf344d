//! Drives the whole runtime from a seed: a simulated source, workers and sinks respond in random order, faults are
//! injected, and the invariants are checked after every input.

mod invariants;
mod sink_latency;
mod sinks;
mod source;
mod state;
mod state_invariants;
mod tests;
mod workers;

use std::time::{Duration, Instant};

use fastrand::Rng;
use invariants::History;
use sinks::{CHANGELOG_SINK, DEAD_LETTER_SINK, REPARTITION_SINK, SimulatedSinks};
use source::{MARKER_ID, REPARTITION_TOPIC, RecordKind, SimulatedSource};
use state::SimulatedState;
use workers::SimulatedWorkers;

use super::{Command, Exit, Input, Job, Now, OnPoison, Policy, Runtime, RuntimeConfig, StateConfig};
use crate::connector::{Retention, SourceEvent};
use crate::record::Guarantee;
use crate::task::{Backoff, Stall};

/// Faults are injected during this many steps. The run must then finish within `MAX_STEPS`.
const FAULTY_STEPS: usize = 1500;
const MAX_STEPS: usize = 300_000;

#[derive(Clone, Copy, Debug)]
struct Scenario {
    guarantee: Guarantee,
    on_poison: OnPoison,
    retention: Retention,
    /// The only faults are rebalances, stops, swaps and, with state, aborted transactions.
    is_graceful: bool,
    is_stateful: bool,
}

impl Scenario {
    /// A file's state has neither a changelog nor a repartition topic.
    fn has_internal_topics(self) -> bool {
        self.is_stateful && self.retention == Retention::Rewindable
    }
}

/// The source of all randomness.
struct FaultInjector {
    rng: Rng,
    is_enabled: bool,
    is_graceful: bool,
    fault_count: u64,
}

impl FaultInjector {
    /// Whether to inject a fault that must repeat no event, which has a probability of `per_mille`.
    fn inject_graceful_fault(&mut self, per_mille: u16) -> bool {
        let is_injected = self.is_enabled && self.rng.u16(..1000) < per_mille;
        self.fault_count += u64::from(is_injected);
        is_injected
    }

    fn inject_fault(&mut self, per_mille: u16) -> bool {
        !self.is_graceful && self.inject_graceful_fault(per_mille)
    }
}

struct Simulation {
    scenario: Scenario,
    seed: u64,
    config: RuntimeConfig,
    runtime: Runtime,
    now: Now,
    timer: Option<Instant>,
    plan_version: u64,
    faults: FaultInjector,
    source: SimulatedSource,
    workers: SimulatedWorkers,
    sinks: SimulatedSinks,
    state: SimulatedState,
    history: History,
    exit: Option<Exit>,
}

impl Simulation {
    fn new(scenario: Scenario, seed: u64) -> Simulation {
        let mut rng = Rng::with_seed(seed);
        let sink_count = DEAD_LETTER_SINK + usize::from(matches!(scenario.on_poison, OnPoison::DeadLetter(_)));
        let config = RuntimeConfig {
            policy: Policy {
                guarantee: scenario.guarantee,
                on_poison: scenario.on_poison,
                backoff: Backoff(if rng.bool() { vec![Duration::from_millis(5)] } else { Vec::new() }),
                sinks: vec![String::new(); sink_count],
                ..Policy::default()
            },
            retention: scenario.retention,
            is_unbounded: false,
            is_drain: true,
            worker_count: rng.usize(1..=3),
            buffer_bytes: 32 << rng.usize(10..18),
            commit_interval: Duration::from_millis(rng.u64(5..200)),
            shutdown_timeout: Duration::from_secs(30),
            handover_timeout: Duration::from_secs(30),
            state: scenario.is_stateful.then(|| StateConfig {
                tick_interval: Duration::from_millis(rng.u64(100..1000)),
                changelog_sinks: CHANGELOG_SINK..CHANGELOG_SINK + 1,
                repartition_sinks: REPARTITION_SINK..REPARTITION_SINK + 1,
                repartition_topics: vec![REPARTITION_TOPIC.to_owned()],
            }),
        };
        let now = Now { monotonic: Instant::now(), wall: jiff::Timestamp::UNIX_EPOCH };
        Simulation {
            scenario,
            seed,
            source: SimulatedSource::generate(scenario, config.buffer_bytes, &mut rng),
            runtime: Runtime::new(config.clone(), 0, seed, now),
            config,
            now,
            timer: Some(now.monotonic),
            plan_version: 0,
            faults: FaultInjector { rng, is_enabled: true, is_graceful: scenario.is_graceful, fault_count: 0 },
            workers: SimulatedWorkers::default(),
            sinks: SimulatedSinks::new(scenario),
            state: SimulatedState::default(),
            history: History::default(),
            exit: None,
        }
    }

    /// Runs until a drain has reached the end of every partition, and checks the result.
    fn run_to_end(&mut self) {
        // With state, a run takes more steps to reach its final ticks.
        let faulty_steps = FAULTY_STEPS * if self.scenario.is_stateful { self.faults.rng.usize(1..=4) } else { 1 };
        for step in 0..MAX_STEPS {
            self.faults.is_enabled = step < faulty_steps;
            self.run_step();
            match self.exit.take() {
                Some(Exit::EndOfInput) => return self.assert_final_state(),
                Some(_) => self.restart_process(),
                None if self.faults.inject_fault(2) => self.restart_process(),
                None => {}
            }
        }
        panic!("the drain did not finish: {:?}", self.runtime.iter_statuses().collect::<Vec<_>>());
    }

    fn run_step(&mut self) {
        let is_long_pause = self.faults.inject_fault(5) || !self.faults.is_enabled && self.is_waiting_for_timer();
        self.now.monotonic += Duration::from_millis(self.faults.rng.u64(..if is_long_pause { 8000 } else { 3 }));
        let (faults, source) = (&mut self.faults, &mut self.source);
        let input = match faults.rng.u8(..100) {
            _ if faults.inject_graceful_fault(2) => Some(Input::Stop { is_failure: false }),
            _ if faults.inject_graceful_fault(8) => {
                self.plan_version += 1;
                Some(Input::Polled { events: source.poll_events(faults), plan_version: self.plan_version })
            }
            0..15 => Some(source.poll_events(faults))
                .filter(|events| !events.is_empty())
                .map(|events| Input::Polled { events, plan_version: self.plan_version }),
            15..35 => self.workers.finish_job(source, &mut self.state, faults),
            35..37 => self.state.finish_restore(faults),
            37..60 => self.sinks.write_request(source, faults),
            60..85 => self.sinks.take_reply(faults),
            85..92 => self.finish_commit(),
            92..97 => self.timer.take_if(|timer| self.now.monotonic >= *timer).map(|_| Input::TimerFired),
            _ => (source.is_fully_assigned() && self.runtime.is_waiting_for_assignment())
                .then_some(Input::AssignmentStable),
        };
        input.into_iter().for_each(|input| self.handle_input(input));
    }

    fn is_waiting_for_timer(&self) -> bool {
        let is_idle = self.workers.is_idle() && self.sinks.is_idle() && !self.source.has_pending_commit();
        is_idle && self.timer.is_some_and(|timer| timer > self.now.monotonic)
    }

    fn finish_commit(&mut self) -> Option<Input> {
        if self.sinks.finish_abort() {
            return Some(Input::AbortFinished);
        }
        let can_fail = self.source.has_pending_commit() && (self.scenario.is_stateful || !self.scenario.is_graceful);
        let is_failure = can_fail && self.faults.inject_graceful_fault(150);
        let result = if is_failure { Err("injected".to_owned()) } else { Ok(()) };
        if !self.apply_pending_commit(!is_failure) {
            return None;
        }
        if self.config.is_transactional() && self.config.can_rewind() {
            return Some(Input::TransactionFinished(result));
        }
        self.sinks.reopen_transaction();
        Some(Input::Polled { events: vec![SourceEvent::Committed(result)], plan_version: self.plan_version })
    }

    /// Returns false if no commit is pending.
    fn apply_pending_commit(&mut self, is_success: bool) -> bool {
        let is_pending = self.source.finish_commit(is_success);
        if is_pending && is_success {
            self.sinks.commit_transaction();
            self.state.finish_commit();
            for (partition, log) in self.source.logs.iter_mut().enumerate() {
                log.is_drained = self.sinks.writes[REPARTITION_SINK].contains_key(&(partition, MARKER_ID));
            }
            if self.scenario.is_stateful {
                self.assert_commit_is_atomic();
            }
        }
        is_pending
    }

    /// Everything in flight is lost, except that a pending commit may have succeeded.
    fn restart_process(&mut self) {
        let is_success = self.faults.rng.bool();
        self.apply_pending_commit(is_success);
        self.source.reopen();
        self.sinks.reopen();
        self.state.reopen();
        self.workers = SimulatedWorkers::default();
        self.runtime = Runtime::new(self.config.clone(), self.plan_version, self.faults.rng.u64(..), self.now);
        self.timer = Some(self.now.monotonic);
    }

    fn handle_input(&mut self, input: Input) {
        let (mut commands, is_timer) = (Vec::new(), matches!(input, Input::TimerFired));
        let stalled_epoch = match &input {
            Input::Processed(id, Err(Stall::Transient(_))) => Some(id.epoch),
            _ => None,
        };
        self.runtime.handle_input(self.now, input, &mut commands);
        for command in commands {
            let is_retry = matches!(&command, Command::Process(job) if Some(job.id.epoch) == stalled_epoch);
            assert!(!is_retry, "a stalled job is retried without a backoff");
            self.assert_command_is_valid(&command);
            self.execute_command(command);
        }
        let is_timer_due = self.timer.is_some_and(|timer| timer <= self.now.monotonic);
        assert!(!is_timer || !is_timer_due || self.exit.is_some(), "a timer that has fired is still due");
        self.assert_invariants();
    }

    fn execute_command(&mut self, command: Command) {
        match command {
            Command::Fetch { max_bytes } => self.source.can_fetch = max_bytes > 0,
            Command::Pause(epoch) => self.source.pause_partition(epoch),
            Command::Seek(epoch, position) => self.source.resume_at(epoch, position),
            Command::StopReading => self.source.is_stopped = true,
            Command::Unassign(epochs) => self.source.release_revoked(&epochs),
            Command::Restore { epoch, partition, position } => {
                assert_eq!(position, self.source.logs[partition.index as usize].committed.unwrap_or(0));
                self.state.start_restore(epoch, partition.index as usize);
            }
            Command::Process(job) => self.submit_job(job),
            Command::CancelJob(id) => self.workers.cancel_job(id),
            Command::Send(request) => self.sinks.queue_request(request),
            Command::CancelSends { epoch, sink } => self.sinks.cancel_requests(epoch, sink),
            Command::Commit(positions) => self.source.start_commit(&positions),
            Command::BeginTransaction => self.sinks.begin_transaction(),
            Command::CommitTransaction(positions, versions) => {
                self.sinks.close_transaction();
                self.state.start_commit(versions, !self.config.can_rewind());
                self.source.start_commit(&positions);
            }
            Command::AbortTransaction => self.sinks.start_abort(),
            Command::Complete(completed) => self.record_completed(&completed),
            Command::SetTimer(timer) => self.timer = timer,
            Command::Exit(exit) => self.exit = Some(exit),
            Command::PurgeSinks | Command::Report(_) => {}
        }
    }

    fn submit_job(&mut self, job: Job) {
        let partition = self.source.find_partition(job.id.epoch).expect("the command has been validated");
        assert_eq!(job.versions.is_some(), self.scenario.is_stateful);
        let entries = job.versions.map(|versions| self.state.roll_back(job.id.epoch, versions));
        entries.iter().for_each(|entries| self.assert_job_continues_state(&job, partition, entries));
        self.workers.submit_job(job, partition, entries);
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failed with SEED={} in {:?}", self.seed, self.scenario);
        }
    }
}
