//! Applies the sinks' `rate_limit`s as the delivery guarantee requires.
//!
//! Delaying the events of a transaction would make it time out. So under exactly-once they are sent at once, and the
//! next transaction is delayed instead.

use std::sync::Arc;

use super::Spec;
use crate::connector::Sink;
use crate::record::Guarantee;
use crate::runtime::{Command, Report};
use crate::sink::{RateLimit, RateLimitedSink};

#[derive(Clone)]
pub struct RateLimits {
    /// By sink index.
    limits: Vec<Option<Arc<RateLimit>>>,
    guarantee: Guarantee,
    is_stateful: bool,
    is_stopping: bool,
}

impl RateLimits {
    /// The internal sinks follow the plan's outputs, and have no limit.
    pub fn new(spec: &Spec, internal_sink_count: usize) -> RateLimits {
        let mut limits: Vec<_> = spec.rate_limits.iter().map(|rate| rate.map(RateLimit::new).map(Arc::new)).collect();
        let output_count = spec.plan_config.outputs.len().min(limits.len());
        limits.splice(output_count..output_count, vec![None; internal_sink_count]);
        let (guarantee, is_stateful) = (spec.policy.guarantee, spec.plan_config.is_stateful());
        RateLimits { limits, guarantee, is_stateful, is_stopping: false }
    }

    pub fn wrap_sinks(&self, sinks: Vec<Box<dyn Sink>>) -> Vec<Box<dyn Sink>> {
        let wrap_sink = |(index, sink): (usize, Box<dyn Sink>)| -> Box<dyn Sink> {
            match self.get_limit(index).filter(|_| self.guarantee != Guarantee::ExactlyOnce) {
                Some(limit) => Box::new(RateLimitedSink::start(sink, limit.clone())),
                None => sink,
            }
        };
        sinks.into_iter().enumerate().map(wrap_sink).collect()
    }

    /// With state or without at-least-once, a shutdown or rebalance must deliver the processed records within its
    /// timeout, so it suspends the limits.
    pub fn observe_command(&mut self, command: &Command) {
        match command {
            _ if self.guarantee == Guarantee::AtLeastOnce && !self.is_stateful => {}
            Command::Send(send) if self.guarantee == Guarantee::ExactlyOnce => {
                self.get_limit(send.sink).into_iter().for_each(|limit| limit.record_events(send.range.len()));
            }
            Command::AbortTransaction => self.limits.iter().flatten().for_each(|limit| limit.discard_events()),
            Command::StopReading => {
                self.is_stopping = true;
                self.set_suspended(true);
            }
            Command::Report(Report::RebalanceStarted) => self.set_suspended(true),
            Command::Unassign(_) => self.set_suspended(self.is_stopping),
            _ => {}
        }
    }

    /// Blocks until the next transaction may begin.
    pub fn wait_for_capacity(&self) {
        let limits = self.limits.iter().flatten().filter(|_| self.guarantee == Guarantee::ExactlyOnce);
        limits.for_each(|limit| limit.wait_for_capacity());
    }

    fn get_limit(&self, sink: usize) -> Option<&Arc<RateLimit>> {
        self.limits.get(sink)?.as_ref()
    }

    fn set_suspended(&self, is_suspended: bool) {
        self.limits.iter().flatten().for_each(|limit| limit.set_suspended(is_suspended));
    }
}
