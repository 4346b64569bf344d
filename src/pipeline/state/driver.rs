//! Executes the runtime's commands for keyed state. Whatever may block runs on another thread.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use crossbeam_channel::Sender;

use super::restore::{KafkaRestorer, restore_file_state};
use super::{
    Definition, FILE_STORE_NAME, InternalTopics, LiveStates, StateHandle, find_file_state_directory, plan_tables,
};
use crate::connector::Positions;
use crate::observe::{Monitor, StateStatus};
use crate::pipeline::Spec;
use crate::pipeline::event_loop::Message;
use crate::process::{InputEnd, StateContext, StateInput, build_local_layouts};
use crate::record::{Epoch, Offsets, Partition};
use crate::runtime::{Input, StateConfig};
use crate::sink;
use crate::source::{FileConfig, Format, KafkaConfig, SourceConfig, read_stored_line};
use crate::state::{Channels, Checkpoint, Disk, KeyedState, StateDirectory, Store};
use crate::task::{BackgroundTask, RestartRequired, TransientError, Waker, spawn_thread};

const MIN_TICK_INTERVAL: Duration = Duration::from_millis(250);
/// Each partition sends a marker to every other, so ticks become less frequent with their square.
const TICK_INTERVAL_PER_MARKER: Duration = Duration::from_micros(500);
const PURGE_INTERVAL: Duration = Duration::from_secs(10);
const RESTORE_RETRY_DELAY: Duration = Duration::from_secs(1);

type Work = Box<dyn FnOnce() + Send>;

pub struct StateDriver<'a> {
    spec: Arc<Spec>,
    pub config: StateConfig,
    /// For the changelogs, and then the repartition topics.
    pub sinks: Vec<sink::KafkaConfig>,
    /// For a file: if its offsets file has the first line, the state has the records up to the second.
    pub resume_lines: Option<(i64, i64)>,
    offsets_file_line: i64,
    /// `None` for a file.
    restorer: Option<Arc<KafkaRestorer>>,
    directory: Arc<StateDirectory>,
    end: InputEnd,
    handles: HashMap<Epoch, (Partition, Arc<StateHandle>)>,
    /// A partition's previous state must be closed before the next one opens its disk.
    closing: HashMap<Partition, Weak<StateHandle>>,
    live_states: &'a LiveStates,
    memory_limit: Arc<AtomicUsize>,
    pending_commit: (Positions, Vec<(Epoch, u64)>),
    /// The committed offsets of repartition topics that have not been purged yet.
    consumed: Offsets,
    purged_at: Instant,
    /// The counters of the partitions that are no longer assigned, by step.
    retired: BTreeMap<String, StateStatus>,
    work_sender: Sender<Work>,
    sender: Sender<Message>,
}

impl<'a> StateDriver<'a> {
    /// Blocks while it checks or creates the internal topics.
    pub fn open(
        spec: &Arc<Spec>,
        drain: bool,
        monitor: &Monitor,
        live_states: &'a LiveStates,
        sender: Sender<Message>,
    ) -> anyhow::Result<StateDriver<'a>> {
        let (work_sender, work_receiver) = crossbeam_channel::unbounded::<Work>();
        for receiver in std::iter::repeat_n(work_receiver, spec.workers.max(2)) {
            spawn_thread("state", move || receiver.iter().for_each(|work| work()));
        }
        let retired = spec.plan_config.iter_stateful_steps().map(|(_, step)| {
            let StateStatus { late_records, restored_records, .. } =
                monitor.lock().state.get(&*step.name).cloned().unwrap_or_default();
            (step.name.to_string(), StateStatus { late_records, restored_records, ..StateStatus::default() })
        });
        let mut driver = StateDriver {
            spec: spec.clone(),
            config: StateConfig { tick_interval: MIN_TICK_INTERVAL, ..StateConfig::default() },
            sinks: Vec::new(),
            resume_lines: None,
            offsets_file_line: 0,
            restorer: None,
            directory: StateDirectory::create_temporary(),
            end: InputEnd::ClosesAll,
            handles: HashMap::new(),
            closing: HashMap::new(),
            live_states,
            memory_limit: Arc::default(),
            pending_commit: Default::default(),
            consumed: Offsets::new(),
            purged_at: Instant::now(),
            retired: retired.collect(),
            work_sender,
            sender,
        };
        match &spec.source {
            SourceConfig::Kafka(source) => driver.connect_to_kafka(source, drain)?,
            SourceConfig::File(FileConfig { offsets_file: Some(offsets_file), .. }) => {
                driver.offsets_file_line = read_stored_line(offsets_file)?;
                let (path, help) = (find_file_state_directory(offsets_file), driver.format_reset_help());
                driver
                    .open_file_state(&path)
                    .with_context(|| format!("cannot open the state in {}", path.display()))
                    .map_err(|error| anyhow::anyhow!("{error:#}{help}"))?;
            }
            _ => {}
        }
        Ok(driver)
    }

    fn format_reset_help(&self) -> String {
        Definition::format_reset_help(self.retired.keys().next().map_or("STEP", String::as_str), &self.spec.file)
    }

    fn open_file_state(&mut self, path: &Path) -> anyhow::Result<()> {
        (self.directory, self.end) = (StateDirectory::open_primary(path)?, InputEnd::ClosesWindows);
        if let Some(Checkpoint::File { line, stored_line }) =
            Checkpoint::read(&Store::new(Disk::open(&self.directory, FILE_STORE_NAME)?))?
        {
            self.resume_lines = (1 < stored_line && stored_line < line).then_some((stored_line, line));
        }
        Ok(())
    }

    fn connect_to_kafka(&mut self, source: &KafkaConfig, drain: bool) -> anyhow::Result<()> {
        let started_at = jiff::Timestamp::now().as_millisecond();
        self.end = if drain { InputEnd::Drain { started_at } } else { InputEnd::Never };
        let spec = self.spec.clone();
        let topics = InternalTopics::connect(&spec, source)?;
        topics.list_tables_to_create()?.into_iter().try_for_each(|table| topics.create_table(table))?;
        self.sinks = topics.build_sinks();
        let InternalTopics { layout, admin_client, properties, .. } = topics;
        let path = self.spec.state.find_directory(&layout.group);
        self.directory = StateDirectory::open_cache(&path)
            .with_context(|| format!("cannot open {}; set `state_directory` in [runtime]", path.display()))?;

        let (first_sink, repartition_topics) = (self.spec.plan_config.outputs.len(), layout.list_repartition_topics());
        let changelog_sinks = first_sink..first_sink + layout.tables.len();
        let marker_count = layout.source_partitions.len().pow(2) * repartition_topics.len();
        self.config = StateConfig {
            tick_interval: MIN_TICK_INTERVAL.max(TICK_INTERVAL_PER_MARKER.mul_f64(marker_count as f64)),
            repartition_sinks: changelog_sinks.end..first_sink + self.sinks.len(),
            changelog_sinks,
            repartition_topics,
        };
        let (directory, file) = (self.directory.clone(), self.spec.file.clone());
        self.restorer = Some(Arc::new(KafkaRestorer { layout, admin_client, properties, directory, first_sink, file }));
        Ok(())
    }

    fn run_in_background(&self, work: impl FnOnce() + Send + 'static) {
        self.work_sender.send(Box::new(work)).expect("the threads run until the driver is dropped");
    }

    pub fn get_handle(&self, epoch: Epoch) -> Arc<StateHandle> {
        self.handles[&epoch].1.clone()
    }

    fn divide_memory(&self) {
        self.memory_limit.store(self.spec.state.cache_bytes / self.handles.len().max(1), Ordering::Relaxed);
    }

    pub fn start_restore(&mut self, epoch: Epoch, partition: Partition, position: i64) {
        let handle = Arc::new(StateHandle::new(self.memory_limit.clone()));
        let stored_line = self.resume_lines.filter(|lines| lines.1 == position).map_or(position, |lines| lines.0);
        handle.stored_line.store(stored_line, Ordering::Release);
        self.handles.insert(epoch, (partition.clone(), handle.clone()));
        *self.live_states.lock() = self.handles.values().map(|entry| Arc::downgrade(&entry.1)).collect();
        self.divide_memory();
        let (previous, sender, directory) =
            (self.closing.remove(&partition), self.sender.clone(), self.directory.clone());
        let (load_state, input) = (self.build_loader(partition.clone(), position), self.describe_input(&partition));
        self.run_in_background(move || {
            previous.and_then(|previous| previous.upgrade()).inspect(|previous| previous.close());
            // Held throughout, so that `close` waits for the restore.
            let mut state = handle.state.lock();
            while !handle.is_revoked.load(Ordering::Relaxed) {
                let message = match load_state(&handle) {
                    Ok(keyed) => {
                        handle.update_statuses(state.insert(StateContext::new(keyed, input)));
                        Message::Input(Input::Restored(epoch))
                    }
                    Err(_) if handle.is_revoked.load(Ordering::Relaxed) => return,
                    Err(_) if directory.is_damaged() => Message::Wake,
                    Err(error) if error.is::<TransientError>() => {
                        tracing::warn!("cannot restore the state of {partition}: {error:#}; retrying");
                        std::thread::sleep(RESTORE_RETRY_DELAY);
                        continue;
                    }
                    Err(error) => Message::Fatal(error),
                };
                return drop(sender.send(message));
            }
        });
    }

    fn describe_input(&self, partition: &Partition) -> StateInput {
        let layout = self.restorer.as_ref().map(|restorer| &restorer.layout);
        let source_partition =
            layout.and_then(|layout| layout.source_partitions.get(layout.locate_partition(partition)?.1));
        let sink_count = self.spec.plan_config.outputs.len() + self.sinks.len();
        StateInput { partition: source_partition.unwrap_or(partition).clone(), end: self.end, sink_count }
    }

    fn build_loader(
        &self,
        partition: Partition,
        position: i64,
    ) -> impl Fn(&StateHandle) -> anyhow::Result<KeyedState> + use<> {
        let (restorer, directory, file) = (self.restorer.clone(), self.directory.clone(), self.spec.file.clone());
        let channels = match &self.spec.source {
            SourceConfig::File(FileConfig { format: Format::Records, path: Some(path), .. }) if path.is_file() => {
                Channels::Unordered
            }
            SourceConfig::File(FileConfig { format: Format::Records, .. }) => Channels::Discovered,
            _ => Channels::Fixed(1),
        };
        let (config, is_stored) = (&self.spec.plan_config, self.end == InputEnd::ClosesWindows);
        let tables: Vec<_> = plan_tables(config, 0).into_iter().zip(build_local_layouts(config, channels)).collect();
        let offsets_file_line = self.offsets_file_line;
        move |handle| match &restorer {
            Some(restorer) => restorer.restore_state(handle, &partition, position),
            None => restore_file_state(
                Store::new(Disk::open(&directory, FILE_STORE_NAME)?),
                is_stored,
                tables.clone(),
                (position, offsets_file_line),
                &file,
            ),
        }
    }

    pub fn close_partition(&mut self, epoch: Epoch) {
        let Some((partition, handle)) = self.handles.remove(&epoch) else { return };
        handle.is_revoked.store(true, Ordering::Relaxed);
        for (step, status) in handle.statuses.lock().iter() {
            add_counters(self.retired.entry(step.to_string()).or_default(), status);
        }
        self.closing.insert(partition, Arc::downgrade(&handle));
        self.divide_memory();
        self.run_in_background(move || handle.close());
    }

    /// For a file, it also stores the state, and then sends [`Message::StatePersisted`].
    pub fn start_commit(&mut self, positions: Positions, versions: Vec<(Epoch, u64)>) {
        self.pending_commit = (positions.clone(), versions.clone());
        if self.restorer.is_some() {
            return;
        }
        let handle = positions.first().map(|&(epoch, line)| (self.get_handle(epoch), line));
        let (version, sender) = (versions.first().map_or(0, |entry| entry.1), self.sender.clone());
        self.run_in_background(move || {
            let result = handle.map_or(Ok(()), |(handle, line)| handle.persist_version(version, line));
            let _ = sender.send(
                result.map_or_else(|error| Message::Fatal(error.into()), |()| Message::StatePersisted(positions)),
            );
        });
    }

    /// The last commit has succeeded.
    pub fn finish_commit(&mut self, now: Instant) {
        let (positions, versions) = std::mem::take(&mut self.pending_commit);
        for (epoch, version) in versions {
            self.handles.get(&epoch).inspect(|entry| entry.1.committed_version.store(version, Ordering::Release));
        }
        for (partition, handle, position) in
            positions.iter().filter_map(|(epoch, position)| self.handles.get(epoch).map(|it| (&it.0, &it.1, *position)))
        {
            handle.stored_line.store(position, Ordering::Release);
            if self.config.repartition_topics.iter().any(|topic| **topic == *partition.topic) {
                self.consumed.insert(partition.clone(), position);
            }
        }
        if now >= self.purged_at + PURGE_INTERVAL {
            self.purged_at = now;
            let purge = self.take_purge();
            self.run_in_background(purge);
        }
    }

    fn take_purge(&mut self) -> impl FnOnce() + use<> {
        let (consumed, restorer) = (std::mem::take(&mut self.consumed), self.restorer.clone());
        move || {
            if let Some(Err(error)) = restorer.map(|restorer| restorer.admin_client.delete_records(&consumed)) {
                tracing::warn!("cannot purge a repartition topic: {error:#}");
            }
        }
    }

    pub fn check_directory(&self) -> anyhow::Result<()> {
        match (self.directory.is_damaged(), &self.restorer) {
            (false, _) => Ok(()),
            (true, Some(_)) => bail!(RestartRequired("the state directory is damaged".into())),
            (true, None) => bail!("the stored state is damaged{}", self.format_reset_help()),
        }
    }

    pub fn collect_statuses(&self) -> BTreeMap<String, StateStatus> {
        let mut totals = self.retired.clone();
        for (_, handle) in self.handles.values() {
            for (step, status) in handle.statuses.lock().iter() {
                let Some(total) = totals.get_mut(&**step) else { continue };
                add_counters(total, status);
                (total.entries, total.bytes) = (total.entries + status.entries, total.bytes + status.bytes);
                total.restore_remaining += status.restore_remaining;
                total.watermark = total.watermark.into_iter().chain(status.watermark).min();
            }
        }
        totals
    }

    /// Closes every partition in the background.
    pub fn start_close(mut self) -> BackgroundTask<()> {
        self.handles.values().for_each(|entry| entry.1.is_revoked.store(true, Ordering::Relaxed));
        let mut handles: Vec<_> = self.closing.values().filter_map(Weak::upgrade).collect();
        handles.extend(self.handles.values().map(|entry| entry.1.clone()));
        let (purge, directory) = (self.take_purge(), self.directory.clone());
        drop(self);
        BackgroundTask::start("state", &(Arc::new(|| ()) as Waker), move || {
            handles.into_iter().for_each(|handle| handle.close());
            purge();
            drop(directory);
        })
    }
}

fn add_counters(total: &mut StateStatus, status: &StateStatus) {
    total.late_records += status.late_records;
    total.restored_records += status.restored_records;
}
