//! Applies rotated secrets and certificates to a running pipeline.
//!
//! A thread polls the files. After a change it parses the pipeline's original text again, and verifies the credentials
//! of each affected connection. Only if all are valid does it replace any, so a failure leaves the pipeline as it is.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;

use super::Spec;
use super::event_loop::find_source_cluster;
use crate::config::SecretFile;
use crate::connector::Sink;
use crate::observe::Throttle;
use crate::record::Guarantee;
use crate::sink::{KafkaConfig, ReplaceableSink, Sinks};
use crate::task::{Backoff, spawn_thread};

/// A file counts as fully written once its contents are equal in two consecutive polls.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The current credentials of a pipeline. Its files are watched until this is dropped.
pub struct Credentials {
    state: Mutex<State>,
    needs_restart: AtomicBool,
}

struct State {
    spec: Arc<Spec>,
    /// The open sinks by index. Those without a secret file are not wrapped, and never upgrade.
    sinks: Vec<Weak<ReplaceableSink>>,
}

impl Credentials {
    pub fn start(spec: &Spec) -> Arc<Credentials> {
        let state = Mutex::new(State { spec: Arc::new(spec.clone()), sinks: Vec::new() });
        let credentials = Arc::new(Credentials { state, needs_restart: AtomicBool::new(false) });
        if !spec.snapshot.secret_files.is_empty() {
            let (watched, spec) = (Arc::downgrade(&credentials), spec.clone());
            spawn_thread("credentials", move || watch_files(&watched, spec));
        }
        credentials
    }

    /// Whether the event loop must stop and be opened again. That is the only way to replace a Kafka source or a
    /// transactional producer, and it loses nothing because Kafka can be read again.
    pub fn needs_restart(&self) -> bool {
        self.needs_restart.load(Ordering::Relaxed)
    }

    /// The pipeline with its current credentials, for a new event loop.
    pub fn take_current_spec(&self) -> Arc<Spec> {
        let state = self.state.lock();
        self.needs_restart.store(false, Ordering::Relaxed);
        state.spec.clone()
    }

    /// Opens the sinks of `spec`, which is from [`Credentials::take_current_spec`], and then `internal_sinks`.
    pub fn open_sinks(&self, spec: &Arc<Spec>, internal_sinks: &[KafkaConfig]) -> anyhow::Result<Sinks> {
        let mut state = self.state.lock();
        self.needs_restart.fetch_or(!Arc::ptr_eq(spec, &state.spec), Ordering::Relaxed);
        let mut sinks = Sinks::open(&spec.sinks, internal_sinks, spec.policy.guarantee, find_source_cluster(spec)?)?;
        state.sinks = sinks.all.iter().map(|_| Weak::new()).collect();
        let replaceable = spec.find_affected_sinks(&spec.snapshot.secret_files);
        let wrap_sink = |(index, sink): (usize, Box<dyn Sink>)| -> Box<dyn Sink> {
            if !replaceable.contains(&index) {
                return sink;
            }
            let sink = Arc::new(ReplaceableSink::new(sink));
            state.sinks[index] = Arc::downgrade(&sink);
            Box::new(sink)
        };
        sinks.all = sinks.all.into_iter().enumerate().map(wrap_sink).collect();
        Ok(sinks)
    }

    /// Gives the connections of `running` that use the `changed` files the credentials of `reloaded`. Blocks.
    fn rotate_credentials(&self, running: &Spec, reloaded: &Spec, changed: &[SecretFile]) -> anyhow::Result<Spec> {
        let next = running.verify_credentials(reloaded, changed)?;
        let sink_indexes = next.find_affected_sinks(changed);
        let is_transactional = next.policy.guarantee == Guarantee::ExactlyOnce;
        let configs: Vec<_> =
            sink_indexes.iter().filter(|_| !is_transactional).map(|&index| next.sinks[index].clone()).collect();
        let has_kafka_sink = configs.iter().any(|config| config.as_kafka().is_some());
        let source_cluster = if has_kafka_sink { find_source_cluster(&next)? } else { None };
        let opened = Sinks::open(&configs, &[], next.policy.guarantee, source_cluster).context("cannot open a sink")?;

        next.apply_shared_credentials(reloaded, changed);
        let open_sinks = {
            let mut state = self.state.lock();
            state.spec = Arc::new(next.clone());
            state.sinks.clone()
        };
        // Before the restart, so that a stalled sink does not make the stop time out.
        for (&index, sink) in sink_indexes.iter().zip(opened.all) {
            if let Some(open_sink) = open_sinks.get(index).and_then(Weak::upgrade) {
                open_sink.replace_sink(sink);
            }
        }
        if next.is_kafka_source_affected(changed) || is_transactional && !sink_indexes.is_empty() {
            self.needs_restart.store(true, Ordering::Relaxed);
        }
        Ok(next)
    }
}

/// A version of the files that differs from the running one.
struct Candidate {
    reloaded: anyhow::Result<Spec>,
    /// The server may accept a new password only later, so a failed rotation is retried.
    retry_at: Instant,
    failure_count: u32,
    throttle: Throttle,
}

fn watch_files(credentials: &Weak<Credentials>, mut running: Spec) {
    let read_digests = |spec: &Spec| spec.snapshot.secret_files.iter().map(SecretFile::read_digest).collect::<Vec<_>>();
    let (mut observed, mut pending) = (Vec::new(), None::<Candidate>);
    loop {
        std::thread::sleep(POLL_INTERVAL);
        let Some(credentials) = credentials.upgrade() else { return };
        let previous = std::mem::replace(&mut observed, read_digests(&running));
        let files = running.snapshot.secret_files.iter().zip(&observed);
        let changed: Vec<_> =
            files.filter(|(file, digest)| file.digest != **digest).map(|(file, _)| file.clone()).collect();
        if changed.is_empty() || observed != previous {
            pending = None;
            continue;
        }
        let candidate = pending.get_or_insert_with(|| Candidate {
            reloaded: running.reload_secret_files(),
            retry_at: Instant::now(),
            failure_count: 0,
            throttle: Throttle::new(1, Duration::from_secs(60)),
        });
        // A file may have changed again while it was parsed.
        if Instant::now() < candidate.retry_at || read_digests(&running) != observed {
            continue;
        }
        let result = match &candidate.reloaded {
            Ok(reloaded) => credentials.rotate_credentials(&running, reloaded, &changed),
            Err(error) => Err(anyhow::anyhow!(format!("{error:#}").replace("error: ", ""))),
        };
        match result {
            Ok(next) => {
                tracing::info!("applied the new credentials of {}", format_keys(&changed));
                (running, pending) = (next, None);
            }
            Err(error) => {
                if candidate.throttle.admit_line().is_some() {
                    let keys = format_keys(&changed);
                    tracing::error!("rejected the new credentials of {keys}; the current ones stay in use: {error:#}");
                }
                candidate.failure_count += 1;
                let delay = Backoff::default().compute_delay(candidate.failure_count + 3, &mut fastrand::Rng::new());
                candidate.retry_at = Instant::now() + delay;
                // The cause may be a file that is not watched yet, such as a key store that a properties file names.
                if candidate.reloaded.is_err() {
                    candidate.reloaded = running.reload_secret_files();
                }
            }
        }
    }
}

fn format_keys(files: &[SecretFile]) -> String {
    let mut keys: Vec<_> = files.iter().map(|file| format!("`{}`", file.key)).collect();
    keys.sort_unstable();
    keys.dedup();
    keys.join(", ")
}
