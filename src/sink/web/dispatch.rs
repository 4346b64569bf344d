//! One task per sink, which keeps its HTTP requests in flight.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::MissedTickBehavior;

use super::client::RequestFailure;
use super::scheduler::{OrderingScope, ScheduledEvent, Scheduler};
use crate::connector::{Sink, SinkError, SinkRequest};
use crate::net;
use crate::sink::lease::ActiveTimeClock;

/// The maximum number of HTTP requests in flight, one per partition, if `concurrency` is not set.
const DEFAULT_CONCURRENCY: usize = 64;
/// The maximum delay that an endpoint can request.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// Interval between checks for cancelled requests and for the end of a `retry_after` delay.
const TICK_INTERVAL: Duration = Duration::from_millis(25);
const REPORT_INTERVAL: Duration = Duration::from_millis(200);
const MAX_RECEIVE_COUNT: usize = 1024;

pub trait Protocol: Send + Sync + 'static {
    /// The ordering guarantee if `concurrency` is set.
    const ORDERING: OrderingScope;

    fn can_batch(&self, first: &ScheduledEvent, next: &ScheduledEvent) -> bool;

    /// Sends `events` in one HTTP request. A failure is classified as if the request had only one event.
    fn send_events(&self, events: &[ScheduledEvent]) -> impl Future<Output = Result<(), RequestFailure>> + Send;
}

struct Dispatcher(UnboundedSender<SinkRequest>);

impl Sink for Dispatcher {
    fn send(&self, request: SinkRequest) {
        self.0.send(request).expect("the dispatcher task must outlive the sink");
    }
}

pub fn start_dispatcher<P: Protocol>(
    protocol: P,
    concurrency: Option<usize>,
    max_batch_events: usize,
) -> Box<dyn Sink> {
    let scheduler =
        Scheduler::new(if concurrency.is_some() { P::ORDERING } else { OrderingScope::Partition }, max_batch_events);
    let (sender, receiver) = mpsc::unbounded_channel();
    net::get_runtime().spawn(run_dispatcher(protocol, scheduler, concurrency.unwrap_or(DEFAULT_CONCURRENCY), receiver));
    Box::new(Dispatcher(sender))
}

async fn run_dispatcher<P: Protocol>(
    protocol: P,
    mut scheduler: Scheduler,
    max_in_flight: usize,
    mut receiver: UnboundedReceiver<SinkRequest>,
) {
    let (mut in_flight, mut received, mut is_open) = (FuturesUnordered::new(), Vec::new(), true);
    let (mut paused_until, mut clock) = (None::<Instant>, ActiveTimeClock::start());
    let (mut ticks, mut reports) = (tokio::time::interval(TICK_INTERVAL), tokio::time::interval(REPORT_INTERVAL));
    reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while is_open || !in_flight.is_empty() {
        paused_until = paused_until.filter(|&until| Instant::now() < until);
        while paused_until.is_none()
            && in_flight.len() < max_in_flight
            && let Some(batch) = scheduler.next_batch(|first, next| protocol.can_batch(first, next))
        {
            in_flight.push(send_batch(&protocol, batch));
        }
        tokio::select! {
            Some((batch, result)) = in_flight.next() => {
                if let Err(RequestFailure { retry_after: Some(delay), .. }) = &result {
                    paused_until = paused_until.max(Some(Instant::now() + MAX_RETRY_AFTER.min(*delay)));
                }
                scheduler.complete_batch(&batch, &result);
            }
            count = receiver.recv_many(&mut received, MAX_RECEIVE_COUNT), if is_open => {
                if scheduler.is_empty() {
                    clock = ActiveTimeClock::start();
                }
                received.drain(..).for_each(|request| scheduler.add_request(request));
                if count == 0 {
                    is_open = false;
                    scheduler.cancel_all();
                }
            }
            _ = reports.tick(), if !scheduler.is_empty() => scheduler.report_progress(),
            _ = ticks.tick(), if !scheduler.is_empty() => {
                scheduler.extend_leases(clock.take_elapsed());
                scheduler.remove_cancelled();
            }
        }
    }
}

async fn send_batch<P: Protocol>(
    protocol: &P,
    batch: Vec<ScheduledEvent>,
) -> (Vec<ScheduledEvent>, Result<(), RequestFailure>) {
    let result = match batch[0].is_cancelled() {
        true => Err(RequestFailure::unwritten(SinkError::Cancelled)),
        false => protocol.send_events(&batch).await,
    };
    (batch, result)
}
