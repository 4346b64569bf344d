//! Updates the status, and logs what operators need to know. Each such event is logged and counted here only.

use std::collections::HashMap;
use std::time::Duration;

use crate::observe::{Monitor, PartitionState, PartitionStatus, Throttle, TimeLag, escape_control_chars};
use crate::process::{Plan, PlanConfig};
use crate::record::resume::EntryKind;
use crate::record::{Epoch, Partition, RecordOutcome, Stage};
use crate::runtime::{CompletedRecords, OnPoison, Policy, Report};

const LOG_PERIOD: Duration = Duration::from_secs(10);

pub struct Reporter {
    monitor: Monitor,
    /// For the names of stages, which a swap does not change.
    plan_config: PlanConfig,
    policy: Policy,
    time_lags: HashMap<Epoch, TimeLag>,
    poison_throttle: Throttle,
    stall_throttle: Throttle,
    commit_throttle: Throttle,
}

impl Reporter {
    pub fn new(monitor: Monitor, plan: &Plan, policy: Policy) -> Reporter {
        Reporter {
            monitor,
            plan_config: plan.config.clone(),
            policy,
            time_lags: HashMap::new(),
            poison_throttle: Throttle::new(10, LOG_PERIOD),
            stall_throttle: Throttle::new(10, LOG_PERIOD),
            commit_throttle: Throttle::new(1, LOG_PERIOD),
        }
    }

    pub fn record_timings(&self, timings: &[(Stage, Duration)]) {
        let mut status = self.monitor.lock();
        for &(stage, duration) in timings {
            status.get_stage_mut(&self.plan_config.get_stage_name(stage)).seconds += duration.as_secs_f64();
        }
    }

    pub fn record_completed(&mut self, completed: &CompletedRecords) {
        let batch = &completed.batch;
        if let Some(last) = completed.range.clone().next_back() {
            self.time_lags.entry(batch.epoch).or_default().record_completed(batch.messages.get(last).timestamp());
        }
        let mut counts = Vec::<(RecordOutcome, u64)>::with_capacity(4);
        // A record is counted once: where it ends. Window results and timers are no input, unless they fail.
        let is_counted = |outcome: &&RecordOutcome| match outcome {
            RecordOutcome::Repartitioned => false,
            outcome => !completed.batch.is_generated() || matches!(outcome, RecordOutcome::Poison(_)),
        };
        for &outcome in completed.outcomes.iter().filter(is_counted) {
            match counts.iter_mut().find(|entry| entry.0 == outcome) {
                Some(entry) => entry.1 += 1,
                None => counts.push((outcome, 1)),
            }
        }
        let counted = completed.range.clone().zip(&completed.outcomes).filter(|(_, outcome)| is_counted(outcome));
        let byte_count: usize = counted.map(|(index, _)| completed.batch.messages.get(index).size_bytes()).sum();
        let mut status = self.monitor.lock();
        status.bytes_in += byte_count as u64;
        if let Some(EntryKind::WindowResult | EntryKind::Timer) = completed.batch.entry.as_ref().map(|entry| entry.kind)
        {
            *status.timer_results.get_or_insert(0) += completed.range.len() as u64;
        }
        for (outcome, count) in counts {
            status.records_in += count;
            match outcome {
                RecordOutcome::Repartitioned => {}
                RecordOutcome::Emitted => status.emitted += count,
                RecordOutcome::Unconfirmed => status.unconfirmed += count,
                RecordOutcome::Filtered(stage) => {
                    status.filtered += count;
                    status.get_stage_mut(&self.plan_config.get_stage_name(stage)).filtered += count;
                }
                RecordOutcome::Poison(stage) => {
                    status.poison += count;
                    status.get_stage_mut(&self.plan_config.get_stage_name(stage)).poison += count;
                }
            }
        }
        for delivery in &completed.deliveries {
            let stage = status.get_stage_mut(&self.policy.sinks[delivery.sink]);
            stage.events_out += delivery.event_count as u64;
            stage.bytes_out += delivery.byte_count as u64;
        }
        drop(status);
        let action = if self.policy.on_poison == OnPoison::Skip { "skipped" } else { "dead-lettered" };
        for poison in &completed.poisons {
            if let Some(suffix) = self.poison_throttle.admit_line() {
                tracing::warn!(
                    topic = &*batch.topic,
                    partition = batch.partition,
                    offset = batch.positions[poison.record].offset,
                    stage = self.find_stage(&poison.stage),
                    module = poison.module,
                    "{}; the record was {action}{suffix}",
                    poison.describe_failure(batch)
                );
            }
        }
    }

    pub fn publish_partitions(&mut self, mut partitions: Vec<(Epoch, PartitionStatus)>, buffered_bytes: usize) {
        partitions.sort_by(|(_, a), (_, b)| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        let lag_seconds = self.measure_time_lags(&partitions);
        let partitions: Vec<_> = partitions.into_iter().map(|(_, partition)| partition).collect();
        let mut status = self.monitor.lock();
        (status.partitions, status.lag_seconds) = (partitions, lag_seconds);
        status.buffered_bytes = buffered_bytes as u64;
    }

    /// Also drops the estimates of partitions that are no longer assigned.
    fn measure_time_lags(&mut self, partitions: &[(Epoch, PartitionStatus)]) -> Vec<(Partition, f64)> {
        let (previous, now) = (std::mem::take(&mut self.time_lags), jiff::Timestamp::now().as_millisecond());
        let mut lag_seconds = Vec::new();
        for (epoch, status) in partitions {
            let mut time_lag = previous.get(epoch).copied().unwrap_or_default();
            if let Some(offset_lag) = status.lag {
                let partition = Partition { topic: status.topic.as_str().into(), index: status.partition };
                lag_seconds.push((partition, time_lag.measure_seconds(offset_lag, now)));
            }
            self.time_lags.insert(*epoch, time_lag);
        }
        lag_seconds
    }

    pub fn handle_report(&mut self, report: Report) {
        match report {
            // The swap that ends a halt has its own log line.
            Report::StateChanged { previous: PartitionState::Halted, state: PartitionState::Running, .. } => {}
            Report::StateChanged { state: PartitionState::Restoring, .. } => {}
            Report::StateChanged {
                partition,
                previous: PartitionState::Restoring,
                state: PartitionState::Running,
                ..
            } => {
                tracing::debug!("restored the state of {}", escape_control_chars(&partition.to_string()));
            }
            Report::StateChanged { partition, state, cause, is_corrupt, .. } => {
                self.log_state(&partition, state, &cause.unwrap_or_default(), is_corrupt)
            }
            Report::CommitFailed { reason, is_repeated } => {
                self.monitor.lock().failed_commits += 1;
                // A single failure is normal during a rebalance.
                if is_repeated && self.commit_throttle.admit_line().is_some() {
                    tracing::warn!("the offset commit failed, and will be retried: {reason}");
                }
            }
            Report::RebalanceStarted => self.monitor.lock().rebalances += 1,
            Report::OffsetOutOfRange => self.monitor.lock().offsets_out_of_range += 1,
            Report::HandoverIncomplete(partition) => tracing::warn!(
                topic = &*partition.topic,
                partition = partition.index,
                "{}: a sink did not catch up within half of `shutdown_timeout`, so some events will be delivered again",
                escape_control_chars(&partition.to_string())
            ),
        }
    }

    fn log_state(&mut self, partition: &Partition, state: PartitionState, cause: &str, is_corrupt: bool) {
        let name = escape_control_chars(&partition.to_string()).into_owned();
        let (offset, stage) = (self.find_offset(partition), self.find_stage(cause));
        let (topic, partition) = (&*partition.topic, partition.index);
        self.monitor.lock().stalls += u64::from(state == PartitionState::Stalled);
        if state == PartitionState::Halted {
            let help = match self.policy.on_poison {
                _ if is_corrupt => "repair the log on the broker or elect another leader, then send SIGHUP",
                OnPoison::Halt => "deploy a fixed module, or restart with a [dead_letter] table",
                _ => "fix the cause, then deploy a module or send SIGHUP",
            };
            return tracing::error!(
                topic,
                partition,
                offset,
                stage,
                "{cause}\n  {name} is halted at that record, which is not committed\n  help: {help}"
            );
        }
        match self.stall_throttle.admit_line() {
            Some(suffix) if state == PartitionState::Stalled => {
                tracing::warn!(
                    topic,
                    partition,
                    offset,
                    stage,
                    "{name} is stalled, and will be retried: {cause}{suffix}"
                )
            }
            Some(suffix) => tracing::info!(topic, partition, offset, "{name} has resumed{suffix}"),
            None => {}
        }
    }

    /// Returns the first uncompleted offset of `partition` in the published status.
    fn find_offset(&self, partition: &Partition) -> Option<i64> {
        let (status, key) = (self.monitor.lock(), (&*partition.topic, partition.index));
        let index = status.partitions.binary_search_by(|other| (other.topic.as_str(), other.partition).cmp(&key));
        index.ok().map(|index| status.partitions[index].offset)
    }

    /// Returns the stage that `text` starts with, as the metrics name it: `step 2` for `step 2 (redact.wasm) failed`.
    fn find_stage<'a>(&self, text: &'a str) -> Option<&'a str> {
        let mut words = text.split([' ', ':']);
        match words.next()? {
            "step" => text.get(.."step ".len() + words.next()?.len()),
            name @ ("decode" | "output") => Some(name),
            name => self.policy.sinks.iter().any(|sink| sink == name).then_some(name),
        }
    }
}
