//! Threads, wake-ups, cancellation and retries.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use crate::record::CorruptData;

/// Called from any thread when there is something to poll for. It must not block.
pub type Waker = Arc<dyn Fn() + Send + Sync>;

/// Starts a thread with a `name` that profilers and `top` show.
pub fn spawn_thread<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    // A module runs on the thread's stack, and may use 1 MiB of it.
    let builder = std::thread::Builder::new().name(name.to_owned()).stack_size(4 << 20);
    builder.spawn(work).expect("the operating system could not create a thread")
}

/// Blocking work on its own thread. If this handle is dropped, the work continues and its result is discarded.
pub struct BackgroundTask<T>(Receiver<T>);

impl<T: Send + 'static> BackgroundTask<T> {
    /// `waker` is called when the result is available.
    pub fn start(name: &str, waker: &Waker, work: impl FnOnce() -> T + Send + 'static) -> BackgroundTask<T> {
        let ((sender, receiver), waker) = (crossbeam_channel::bounded(1), waker.clone());
        spawn_thread(name, move || {
            if sender.send(work()).is_ok() {
                waker();
            }
        });
        BackgroundTask(receiver)
    }

    /// Returns the result once, without blocking.
    pub fn take_result(&self) -> Option<T> {
        self.0.try_recv().ok()
    }

    pub fn wait_for_result(&self, timeout: Duration) -> Option<T> {
        self.0.recv_timeout(timeout).ok()
    }
}

/// Lets the runtime take a worker back from a module call that does not return.
#[derive(Clone, Debug, Default)]
pub struct JobControl {
    pub cancelled: Arc<AtomicBool>,
    /// An earlier call with these records timed out, so each call takes one record.
    pub is_isolated: bool,
}

/// An error after which the caller should back off and retry.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TransientError(pub String);

/// An error that leaves a client unusable. The pipeline reopens its source and sinks, and resumes from its offsets.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RestartRequired(pub String);

/// Why records cannot be processed now.
#[derive(Debug, thiserror::Error)]
pub enum Stall {
    #[error("{}", .0.reason)]
    SchemaPending(PendingSchema),
    /// A module call with several records timed out. The records before `end_position` must be processed one per call.
    #[error("{reason}")]
    CallTimeout { reason: String, end_position: i64 },
    /// A retry would read the same bytes, so the partition halts.
    #[error(transparent)]
    Corrupt(#[from] CorruptData),
    #[error("the job was cancelled")]
    Cancelled,
    #[error("{0}")]
    Transient(String),
}

/// A schema lookup that will have a result within a bounded time.
#[derive(Debug)]
pub struct PendingSchema {
    pub since: Instant,
    pub reason: String,
}

impl Stall {
    pub const SCHEMA_POLL_INTERVAL: Duration = Duration::from_millis(5);
}

/// The delays between attempts: a list whose last entry repeats or, if it is empty, exponential with jitter.
#[derive(Clone, Debug, Default)]
pub struct Backoff(pub Vec<Duration>);

impl Backoff {
    pub fn compute_delay(&self, failure_count: u32, rng: &mut fastrand::Rng) -> Duration {
        let listed = self.0.get(failure_count.saturating_sub(1) as usize).or(self.0.last()).copied();
        listed.unwrap_or_else(|| Duration::from_millis(50 << failure_count.min(7)).mul_f64(0.75 + rng.f64() / 2.0))
    }
}
