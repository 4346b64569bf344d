//! A whole pipeline: its spec, the driver of its runtime, hot swap and the admin endpoints.

mod admin;
mod credentials;
mod event_loop;
mod rate_limits;
mod report;
mod sinks;
mod spec;
pub mod state;
mod swap;
mod tables;
mod workers;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::bail;
use credentials::Credentials;
use event_loop::EventLoop;
pub use spec::Spec;
use swap::PlanStore;
pub use tables::TableLoaders;

use crate::connector::Source;
use crate::kafka::AuthenticationError;
use crate::observe::{Monitor, PartitionState, Status, Throttle};
use crate::process::Plan;
use crate::source::{OpenOptions, SourceConfig};
use crate::task::{RestartRequired, TransientError, spawn_thread};

/// A caller waits for a drain, so it fails if the cluster is unreachable for this long at the start.
const DRAIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Opens a pipeline's source, at the start and again after an error that requires a restart.
pub type OpenSource<'a> = dyn Fn(&SourceConfig, OpenOptions) -> anyhow::Result<Box<dyn Source>> + 'a;

/// Controls and monitors a running pipeline from any thread.
#[derive(Clone, Default)]
pub struct Control {
    stop: Arc<AtomicBool>,
    reload: Arc<AtomicBool>,
    monitor: Monitor,
}

impl Control {
    /// Makes the pipeline finish its requests in flight, commit and return.
    pub fn stop(&self) {
        self.stop.store(true, Ordering::Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// Makes the pipeline reload its modules, steps and mapping, and retry halted partitions.
    pub fn reload(&self) {
        self.reload.store(true, Ordering::Relaxed);
    }

    pub fn status(&self) -> Status {
        self.monitor.lock().clone()
    }
}

/// Runs a pipeline on the calling thread until it is stopped or its source ends. With `drain`, a Kafka source ends at
/// its current end offsets.
///
/// A module that cannot be loaded returns [`ConfigErrors`](crate::config::ConfigErrors).
pub fn run(spec: &Spec, drain: bool, control: &Control) -> anyhow::Result<()> {
    run_with_source(spec, drain, control, &SourceConfig::open)
}

/// As [`run`], with another source than that of `spec`.
pub fn run_with_source(spec: &Spec, drain: bool, control: &Control, open_source: &OpenSource) -> anyhow::Result<()> {
    control.monitor.lock().name = spec.plan_config.name.clone();
    let _admin = spec
        .admin_address
        .as_deref()
        .map(|listen| admin::AdminServer::start(listen, control.monitor.clone()))
        .transpose()?;
    let (table_loaders, started) = (TableLoaders::start(&spec.tables, &control.monitor), Instant::now());
    let fingerprints = swap::read_fingerprints(&spec.plan_config);
    let plan = Arc::new(Plan::new(spec.plan_config.clone(), None)?);
    let spec = &spec.clone().with_declared_headers(&plan);
    let plan_store = Arc::new(PlanStore::new(spec, plan, &control.monitor)?);
    let watched = (spec.clone(), control.clone(), plan_store.clone());
    spawn_thread("swap", move || swap::watch_modules(&watched.0, &watched.1, &watched.2, fingerprints));

    let (start_offsets, credentials) = (Arc::default(), Credentials::start(spec));
    let can_retry = || !drain || started.elapsed() < DRAIN_CONNECT_TIMEOUT;
    let reached_end = table_loaders.wait_until_loaded(|| control.is_stopping(), can_retry)?
        && run_with_restarts(spec, drain, control, &credentials, || {
            EventLoop::open(spec, drain, control, &plan_store, &credentials, open_source, Arc::clone(&start_offsets))
        })?;
    let is_pipe =
        matches!(&spec.source, SourceConfig::File(file) if file.path.as_ref().is_none_or(|path| !path.is_file()));
    match control.status().count_partitions(PartitionState::Halted) {
        0 if drain && !reached_end => bail!("stopped before the drain was complete"),
        1 if is_pipe => bail!("the lines from the halt on have not been delivered; pipe them in again"),
        1 if reached_end => bail!("a partition has halted"),
        halted_count @ 2.. if reached_end => bail!("{halted_count} partitions have halted"),
        _ => Ok(()),
    }
}

/// Opens a new event loop after each recoverable error, and for new credentials. Returns true if it reached the end of
/// the source.
fn run_with_restarts<'a>(
    spec: &Spec,
    drain: bool,
    control: &Control,
    credentials: &Credentials,
    open_event_loop: impl Fn() -> anyhow::Result<EventLoop<'a>>,
) -> anyhow::Result<bool> {
    let (mut failure_count, mut has_opened) = (0, false);
    let (started, mut throttle) = (Instant::now(), Throttle::new(2, Duration::from_secs(20)));
    loop {
        let result = open_event_loop().and_then(|event_loop| {
            (failure_count, has_opened, control.monitor.lock().ready) = (0, true, true);
            event_loop.run_to_exit()
        });
        control.monitor.lock().ready = false;
        // Credentials that are rejected at the start are a config error. Those that have worked may work again.
        let is_recoverable = |error: &anyhow::Error| {
            error.is::<RestartRequired>()
                || error.is::<TransientError>()
                || has_opened && error.is::<AuthenticationError>()
        };
        let is_timed_out = drain && !has_opened && started.elapsed() > DRAIN_CONNECT_TIMEOUT;
        let has_new_credentials = credentials.needs_restart() && !control.is_stopping();
        match result {
            Ok(false) if has_new_credentials => continue,
            // The stop times out if the old credentials can no longer commit.
            Err(error) if has_new_credentials => {
                tracing::warn!("{error:#}; reconnecting with the new credentials");
                continue;
            }
            Err(error) if is_recoverable(&error) && !is_timed_out => {
                throttle.admit_line().into_iter().for_each(|_| tracing::warn!("{error:#}; retrying"));
            }
            result => return result,
        }
        failure_count += 1;
        let retry_at = Instant::now() + spec.policy.backoff.compute_delay(failure_count, &mut fastrand::Rng::new());
        while Instant::now() < retry_at && !control.is_stopping() {
            std::thread::sleep(Duration::from_millis(20));
        }
        if control.is_stopping() {
            return Ok(false);
        }
    }
}
