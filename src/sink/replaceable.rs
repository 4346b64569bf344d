//! A sink that can be replaced while the pipeline runs, as for new credentials.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::connector::{Sink, SinkRequest};

/// After this, the old sink fails the requests that it has not started, and the runtime sends them again.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);
/// After this, it also discards its queue, which a Kafka producer with a revoked password would retry forever.
const PURGE_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct ReplaceableSink(Mutex<State>);

struct State {
    sink: Box<dyn Sink>,
    /// The `cancelled` flag of each request in `sink`. The request owns the outer `Arc` until its reply.
    in_flight: Vec<Weak<Arc<AtomicBool>>>,
    /// Set during a replacement: the requests for the new sink.
    deferred: Option<Vec<SinkRequest>>,
}

impl ReplaceableSink {
    pub fn new(sink: Box<dyn Sink>) -> ReplaceableSink {
        ReplaceableSink(Mutex::new(State { sink, in_flight: Vec::new(), deferred: None }))
    }

    /// Blocks until the old sink has replied to all of its requests, so that no event overtakes another.
    pub fn replace_sink(&self, sink: Box<dyn Sink>) {
        let started = Instant::now();
        let mut state = self.0.lock();
        state.deferred = Some(Vec::new());
        while state.in_flight.iter().any(|flag| flag.strong_count() > 0) {
            if started.elapsed() > CANCEL_TIMEOUT {
                state.in_flight.iter().filter_map(Weak::upgrade).for_each(|flag| flag.store(true, Ordering::Release));
            }
            if started.elapsed() > PURGE_TIMEOUT {
                state.sink.purge_cancelled();
            }
            drop(state);
            std::thread::sleep(POLL_INTERVAL);
            state = self.0.lock();
        }
        state.sink = sink;
        for request in state.deferred.take().unwrap_or_default() {
            state.send_request(request);
        }
    }
}

impl State {
    fn send_request(&mut self, mut request: SinkRequest) {
        if let Some(deferred) = &mut self.deferred {
            return deferred.push(request);
        }
        if self.in_flight.len() == self.in_flight.capacity() {
            self.in_flight.retain(|flag| flag.strong_count() > 0);
        }
        let (flag, reply) = (Arc::new(request.cancelled.clone()), request.reply);
        self.in_flight.push(Arc::downgrade(&flag));
        request.reply = Box::new(move |result| {
            reply(result);
            drop(flag);
        });
        self.sink.send(request);
    }
}

impl Sink for Arc<ReplaceableSink> {
    fn send(&self, request: SinkRequest) {
        self.0.lock().send_request(request);
    }

    fn purge_cancelled(&self) {
        self.0.lock().sink.purge_cancelled();
    }
}
