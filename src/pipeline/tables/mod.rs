//! Loads each lookup table on its own thread, and keeps it current.

mod config;
mod csv;
mod file;
mod kafka;
mod snapshot;
mod text;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

pub use config::TableConfig;
use config::TableSource;
use parking_lot::Mutex;
use snapshot::Snapshot;

use super::Spec;
use crate::config::ConfigErrors;
use crate::observe::{Monitor, TableStatus, Throttle};
use crate::table::{LookupTable, RowStore, TableStorage};
use crate::task::{Backoff, TransientError, spawn_thread};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The tables are kept current until this is dropped, which also removes their files.
pub struct TableLoaders(Vec<Arc<LoaderState>>);

struct LoaderState {
    storage: Arc<TableStorage>,
    is_loaded: AtomicBool,
    /// The latest error before the first load.
    error: Mutex<Option<anyhow::Error>>,
    /// Set to interrupt the loader, which then continues with this source.
    next_source: Mutex<Option<TableSource>>,
}

impl Drop for LoaderState {
    fn drop(&mut self) {
        self.storage.remove_files();
    }
}

/// What a loader's thread writes to. It stops when `state` is dropped.
struct Loader {
    table: Arc<LookupTable>,
    storage: Arc<TableStorage>,
    state: Weak<LoaderState>,
    monitor: Monitor,
    throttle: Throttle,
    failure_count: u32,
}

impl Spec {
    /// Blocks until every table is loaded. Fails at the first error.
    pub fn load_tables(&self) -> anyhow::Result<TableLoaders> {
        let loaders = TableLoaders::start(&self.tables, &Monitor::default());
        loaders.wait_until_loaded(|| false, || false).map(|_| loaders)
    }

    /// Reads every table that is a file.
    pub fn check_file_tables(&self) -> Result<(), ConfigErrors> {
        let errors = self.tables.iter().filter_map(|config| match &config.source {
            TableSource::File(file) => file.read_rows(&config.storage, &mut false).err(),
            _ => None,
        });
        ConfigErrors(errors.collect()).into_result(Some(()))
    }

    /// Loads the table once if it is a file, and returns whether it is.
    pub fn load_file_table(&self, name: &str) -> anyhow::Result<bool> {
        let config = self.tables.iter().find(|config| config.table.name == name);
        let Some(TableConfig { table, source: TableSource::File(file), storage, .. }) = config else {
            return Ok(false);
        };
        table.replace_rows(file.read_rows(storage, &mut false).map_err(file::convert_error)?);
        Ok(true)
    }
}

impl TableLoaders {
    pub(super) fn start(configs: &[TableConfig], monitor: &Monitor) -> TableLoaders {
        let start_loader = |config: &TableConfig| {
            let mut running = config.loader.lock();
            running.upgrade().unwrap_or_else(|| {
                let (is_loaded, error, next_source) = Default::default();
                let state = Arc::new(LoaderState { storage: config.storage.clone(), is_loaded, error, next_source });
                let source = config.source.clone();
                *running = Arc::downgrade(&state);
                let loader = Loader {
                    table: config.table.clone(),
                    storage: config.storage.clone(),
                    state: running.clone(),
                    monitor: monitor.clone(),
                    throttle: Throttle::new(5, Duration::from_secs(20)),
                    failure_count: 0,
                };
                spawn_thread("table", move || loader.run(source));
                state
            })
        };
        TableLoaders(configs.iter().map(start_loader).collect())
    }

    /// Returns false if `is_stopping` ends the wait. A transient error is logged while `can_retry`.
    pub(super) fn wait_until_loaded(
        &self,
        is_stopping: impl Fn() -> bool,
        can_retry: impl Fn() -> bool,
    ) -> anyhow::Result<bool> {
        let mut throttle = Throttle::new(2, Duration::from_secs(20));
        while !self.0.iter().all(|state| state.is_loaded.load(Ordering::Acquire)) {
            for error in self.0.iter().filter_map(|state| state.error.lock().take()) {
                if !(error.is::<TransientError>() && can_retry()) {
                    return Err(error);
                }
                throttle.admit_line().into_iter().for_each(|_| tracing::warn!("{error:#}; retrying"));
            }
            if is_stopping() {
                return Ok(false);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(true)
    }
}

impl Loader {
    fn run(mut self, mut source: TableSource) {
        let storage = self.storage.clone();
        storage.remove_stale_directories();
        while let Some(next_source) = self.state.upgrade().map(|state| state.next_source.lock().take()) {
            source = next_source.unwrap_or(source);
            let result = match &source {
                TableSource::Kafka(config) => kafka::follow_topic(config, &mut self),
                TableSource::File(config) => config.watch_file(&mut self),
                TableSource::Postgres { query, key, refresh } => {
                    let mut snapshot = Snapshot::new(key, &storage);
                    let mut add_row = |json: &[u8]| {
                        let number = snapshot.rows.count_rows() + 1;
                        snapshot
                            .add_json_row(json)
                            .map_err(|reason| anyhow::anyhow!("row {number} of `query` {reason}"))
                    };
                    query.read_rows(&mut add_row).map(|()| {
                        self.publish_rows(snapshot.rows);
                        self.sleep_while_running(*refresh);
                    })
                }
            };
            if let Err(error) = result {
                self.report_failure(error);
                self.sleep_while_running(
                    Backoff::default().compute_delay(self.failure_count, &mut fastrand::Rng::new()),
                );
            }
        }
    }

    /// Whether the current source is still needed.
    fn is_running(&self) -> bool {
        self.state.upgrade().is_some_and(|state| state.next_source.lock().is_none())
    }

    fn sleep_while_running(&self, duration: Duration) {
        let started = Instant::now();
        while let Some(remaining) = duration.checked_sub(started.elapsed()).filter(|_| self.is_running()) {
            std::thread::sleep(remaining.min(Duration::from_secs(1)));
        }
    }

    fn publish_rows(&mut self, rows: RowStore) {
        let Some(state) = self.state.upgrade() else { return };
        let row_count = rows.count_rows();
        self.table.replace_rows(rows);
        self.update_status(0);
        if std::mem::take(&mut self.failure_count) > 0 || !state.is_loaded.load(Ordering::Acquire) {
            tracing::info!("loaded table {} with {row_count} rows", self.table.name);
        }
        state.is_loaded.store(true, Ordering::Release);
    }

    /// A load has failed as a whole.
    fn report_failure(&mut self, error: anyhow::Error) {
        let Some(state) = self.state.upgrade() else { return };
        self.failure_count += 1;
        if state.is_loaded.load(Ordering::Acquire) {
            self.report_error(format!("cannot reload, so the previous rows are kept: {error:#}"));
        } else {
            *state.error.lock() = Some(error.context(format!("cannot load table {}", self.table.name)));
        }
    }

    fn report_error(&mut self, message: String) {
        self.update_status(1);
        if self.throttle.admit_line().is_some() {
            tracing::error!("table {}: {message}", self.table.name);
        }
    }

    fn update_status(&self, added_errors: u64) {
        let rows = self.table.count_rows().unwrap_or(0) as u64;
        let mut monitor = self.monitor.lock();
        let status = monitor.tables.entry(self.table.name.clone()).or_default();
        *status = TableStatus { rows, errors: status.errors + added_errors };
    }
}
