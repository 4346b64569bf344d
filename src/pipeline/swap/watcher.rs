//! The thread that takes each changed module through its rollout, and the only one that publishes plans.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::ensure;

use super::history::{list_changed_modules, report_modules};
use super::probation::Verdict;
use super::rejections::{RejectedModules, delete_rejection, has_rejection, store_rejection};
use super::shadow::Shadow;
use super::trial::run_trial;
use super::{PlanStore, Probation};
use crate::artifact;
use crate::files::FileFingerprint;
use crate::observe::{ModuleEvent, ShadowStatus};
use crate::pipeline::state::check_migrations;
use crate::pipeline::workers::{PlanVersion, ProcessorPool};
use crate::pipeline::{Control, Spec};
use crate::process::{Plan, PlanConfig, Step};
use crate::record::Stage;

/// A file counts as fully written once its fingerprint is equal in two consecutive polls.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

type Fingerprints = Vec<(Stage, FileFingerprint)>;

struct Watcher<'a> {
    spec: &'a Spec,
    control: &'a Control,
    store: &'a PlanStore,
    /// The fingerprints of the last poll, of the last attempt to load, and of the last swap.
    observed: Fingerprints,
    loaded: Fingerprints,
    published: Fingerprints,
    /// The files that have been rolled back and have not changed since. A swap of another module does not load them.
    rolled_back: Fingerprints,
    /// The modules that have run without a regression.
    known_digests: HashSet<(Stage, String)>,
    shadow: Option<(Candidate, Shadow)>,
    /// Unmapping a large module takes milliseconds, so this thread drops the last reference instead of a worker.
    retired: Vec<Arc<ProcessorPool>>,
}

/// A plan that has not been published yet.
struct Candidate {
    plan: Arc<Plan>,
    /// From before its modules were read.
    fingerprints: Fingerprints,
    is_reload: bool,
    /// It only returns to modules that have already run.
    is_known: bool,
}

/// Also starts the polls of references that are due.
pub fn read_fingerprints(plan_config: &PlanConfig) -> Fingerprints {
    plan_config
        .iter_modules()
        .map(|(stage, module)| (stage, artifact::poll_fingerprint(&module.path, module.poll_interval)))
        .collect()
}

/// Runs until all other references to `store` are dropped. `loaded` has the fingerprints from before the running
/// modules were read.
pub fn watch_modules(spec: &Spec, control: &Control, store: &Arc<PlanStore>, loaded: Fingerprints) {
    let mut watcher = Watcher {
        spec,
        control,
        store,
        observed: loaded.clone(),
        published: loaded.clone(),
        loaded,
        rolled_back: Vec::new(),
        known_digests: HashSet::new(),
        shadow: None,
        retired: Vec::new(),
    };
    while Arc::strong_count(store) > 1 {
        std::thread::sleep(POLL_INTERVAL);
        watcher.retired.retain(|processors| Arc::strong_count(processors) > 1);
        watcher.apply_verdict();
        if let Err(error) = watcher.poll_modules().and_then(|()| watcher.advance_shadow()) {
            let message = format!("{error:#}").replace("error: ", "");
            tracing::error!("rejected the swap; the current plan keeps running: {message}");
            control.monitor.lock().refused_swaps += 1;
        }
    }
}

impl Watcher<'_> {
    /// Starts a rollout after a change of a module, or a reload.
    fn poll_modules(&mut self) -> anyhow::Result<()> {
        let current = self.store.get_latest();
        let watched = self.shadow.as_ref().map_or(&current.plan, |(candidate, _)| &candidate.plan);
        let previous = std::mem::replace(&mut self.observed, read_fingerprints(&watched.config));
        let is_reload = self.control.reload.swap(false, Ordering::Relaxed);
        if is_reload {
            artifact::request_polls();
        }
        if !is_reload && (self.observed != previous || self.observed == self.loaded) {
            return Ok(());
        }
        self.loaded = self.observed.clone();
        self.rolled_back.retain(|file| self.observed.contains(file));
        let is_reload = self.stop_shadow().is_some_and(|candidate| candidate.is_reload) || is_reload;
        match self.load_candidate(&current.plan, is_reload)? {
            Some(candidate) => self.start_rollout(candidate, &current.plan),
            None => Ok(()),
        }
    }

    /// Returns `None` if nothing has changed.
    fn load_candidate(&self, current: &Plan, is_reload: bool) -> anyhow::Result<Option<Candidate>> {
        let spec = self.spec;
        let config = if is_reload { spec.reload_plan_config(&current.config)? } else { current.config.clone() };
        let fingerprints = read_fingerprints(&config);
        let retained: Vec<Stage> = self.rolled_back.iter().filter(|_| !is_reload).map(|file| file.0).collect();
        // The compiler uses every thread of its pool, so limit it to half of the cores and leave the rest to workers.
        let thread_count = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        let compiler_pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count).stack_size(4 << 20).build()?;
        let plan = Arc::new(compiler_pool.install(|| Plan::with_retained_modules(config, Some(current), &retained))?);
        let changed = list_changed_digests(&plan, current);
        if !is_reload && changed.is_empty() {
            return Ok(None);
        }
        ensure!(
            spec.keeps_headers_of(&spec.clone().with_declared_headers(&plan)),
            "a module declares a request header that the HTTP source does not keep, which requires a restart"
        );
        let is_known = has_same_steps(&plan, current)
            && !changed.is_empty()
            && changed.iter().all(|digest| self.known_digests.contains(digest));
        Ok(Some(Candidate { plan, fingerprints, is_reload, is_known }))
    }

    fn start_rollout(&mut self, candidate: Candidate, current: &Arc<Plan>) -> anyhow::Result<()> {
        let entries = check_migrations(&candidate.plan, current, &self.store.live_states)?;
        // The module that it replaces may accept more records only because it is wrong.
        if candidate.is_known {
            return self.publish_candidate(candidate);
        }
        run_trial(&candidate.plan, current, &self.store.list_samples(0).0, &entries)
            .inspect_err(|_| self.reject_modules(&candidate.plan, current, ModuleEvent::Refused))?;
        let has_new_module = !list_changed_modules(&candidate.plan, current).is_empty();
        let Some(duration) = self.spec.rollout.shadow.filter(|_| has_new_module) else {
            return self.publish_candidate(candidate);
        };
        let shadow = Shadow::start(&candidate.plan, current, entries, self.store, duration)?;
        for (_, module) in list_changed_modules(&candidate.plan, current) {
            tracing::info!(module = module.digest(), "started a shadow period of {duration:?} for {}", module.label());
        }
        (self.loaded, self.observed) = (candidate.fingerprints.clone(), candidate.fingerprints.clone());
        self.shadow = Some((candidate, shadow));
        Ok(())
    }

    fn advance_shadow(&mut self) -> anyhow::Result<()> {
        let Some((_, shadow)) = &mut self.shadow else { return Ok(()) };
        let result = shadow.compare_samples(self.store);
        if result.is_ok() && !shadow.has_ended() {
            self.control.monitor.lock().shadow = Some(shadow.status.clone());
            return Ok(());
        }
        let Some(candidate) = self.stop_shadow() else { return Ok(()) };
        result.inspect_err(|_| {
            self.reject_modules(&candidate.plan, &self.store.get_latest().plan, ModuleEvent::Refused)
        })?;
        self.publish_candidate(candidate)
    }

    /// Reports the differences so far.
    fn stop_shadow(&mut self) -> Option<Candidate> {
        let (candidate, shadow) = self.shadow.take()?;
        tracing::info!("the shadow period has ended: {}", shadow.format_report());
        self.control.monitor.lock().shadow = Some(ShadowStatus { running: false, ..shadow.status });
        Some(candidate)
    }

    fn publish_candidate(&mut self, candidate: Candidate) -> anyhow::Result<()> {
        let current = self.store.get_latest();
        let processors = Arc::new(ProcessorPool::new(candidate.plan.clone(), self.spec.workers)?);
        // A plan with regressions is no rollback target, so its own predecessor remains that.
        let suspect = current.get_probation().filter(|probation| probation.has_regressions());
        let predecessor = suspect.as_ref().map_or(&current.processors, |probation| &probation.predecessor);
        self.update_known_digests(&current, &predecessor.plan);
        let changed_modules = list_changed_modules(&candidate.plan, &current.plan);
        let probation = match self.spec.rollout.probation {
            Some(duration) if !candidate.is_known && can_roll_back(&candidate.plan, &predecessor.plan) => {
                let max_regressions = self.spec.rollout.max_regressions;
                match changed_modules.last() {
                    None => current.get_probation(),
                    Some(&(stage, _)) => {
                        Some(Arc::new(Probation::new(predecessor.clone(), duration, max_regressions, stage)))
                    }
                }
            }
            _ => None,
        };
        let accepted = if candidate.is_reload { candidate.plan.iter_modules().collect() } else { changed_modules };
        accepted.iter().for_each(|(_, module)| delete_rejection(&self.spec.file, module.digest()));
        if candidate.is_reload {
            self.rolled_back.clear();
            tracing::info!("reloaded the steps and the mapping");
        }
        self.publish_version(processors, probation, ModuleEvent::Swapped);
        (self.loaded, self.observed) = (candidate.fingerprints.clone(), candidate.fingerprints.clone());
        self.published = candidate.fingerprints;
        self.control.monitor.lock().swaps += 1;
        Ok(())
    }

    /// `current` is about to be replaced. Its modules count as known unless they are absent from `trusted`.
    fn update_known_digests(&mut self, current: &PlanVersion, trusted: &Plan) {
        let suspects = list_changed_digests(&current.plan, trusted);
        for (stage, module) in current.plan.iter_modules() {
            let entry = (stage, module.digest().to_owned());
            if !suspects.contains(&entry) && !current.rejected_modules.contains_digest(module.digest()) {
                self.known_digests.insert(entry);
            }
        }
    }

    /// Ends the probation of the current plan, if it has a verdict.
    fn apply_verdict(&mut self) {
        let current = self.store.get_latest();
        let Some(probation) = current.get_probation() else { return };
        match probation.poll_verdict() {
            None => {}
            Some(Verdict::Accept) => {
                current.end_probation();
                self.control.monitor.lock().probation = false;
                tracing::info!("the new modules have passed their probation");
            }
            Some(Verdict::RollBack { cause }) => self.roll_back(&current.plan, &probation.predecessor, &cause),
        }
    }

    fn roll_back(&mut self, plan: &Plan, predecessor: &Arc<ProcessorPool>, cause: &str) {
        tracing::error!("rolled back the swap: {cause}\n  help: deploy a fixed module, or send SIGHUP to try it again");
        self.reject_modules(plan, &predecessor.plan, ModuleEvent::RolledBack);
        for entry in list_changed_digests(plan, &predecessor.plan) {
            self.rolled_back.extend(self.published.iter().filter(|file| file.0 == entry.0).copied());
            self.known_digests.remove(&entry);
        }
        // A candidate in its shadow period starts again, against the predecessor.
        if let Some(candidate) = self.stop_shadow() {
            self.loaded = self.published.clone();
            self.control.reload.fetch_or(candidate.is_reload, Ordering::Relaxed);
        }
        self.publish_version(predecessor.clone(), None, ModuleEvent::Restored);
        self.control.monitor.lock().rolled_back_swaps += 1;
    }

    /// Records `event` for the modules of `plan` that `retained` does not run in any stage.
    fn reject_modules(&self, plan: &Plan, retained: &Plan, event: ModuleEvent) {
        // A file that is still on disk after its rejection explains the failure, so the other modules are not blamed.
        let has_earlier_cause = list_changed_modules(plan, retained)
            .iter()
            .any(|(_, module)| has_rejection(&self.spec.file, module.digest()));
        for (stage, module) in plan.iter_modules() {
            if retained.iter_modules().all(|(_, other)| other.digest() != module.digest()) {
                if !has_earlier_cause {
                    store_rejection(&self.spec.file, module.digest());
                }
                self.control.monitor.lock().add_module_event(plan.config.get_stage_name(stage), module.digest(), event);
            }
        }
    }

    fn publish_version(
        &mut self,
        processors: Arc<ProcessorPool>,
        probation: Option<Arc<Probation>>,
        event: ModuleEvent,
    ) {
        let (current, is_on_probation) = (self.store.get_latest(), probation.is_some());
        let mut version = PlanVersion::new(current.number + 1, processors, probation);
        if !self.spec.plan_config.is_replay {
            version.rejected_modules = RejectedModules::find(&self.spec.file, &version.plan);
        }
        let version = Arc::new(version);
        *self.store.latest.lock() = version.clone();
        report_modules(&version.plan, Some(current.plan.as_ref()), event, &self.control.monitor);
        self.control.monitor.lock().probation = is_on_probation;
        // A rollback makes a retired pool current again, and a second entry would keep it alive.
        self.retired.retain(|retired| !Arc::ptr_eq(retired, &current.processors));
        self.retired.push(current.processors.clone());
    }
}

/// The stages and digests of [`list_changed_modules`].
fn list_changed_digests(plan: &Plan, other: &Plan) -> Vec<(Stage, String)> {
    list_changed_modules(plan, other).into_iter().map(|(stage, module)| (stage, module.digest().to_owned())).collect()
}

fn has_same_steps(plan: &Plan, other: &Plan) -> bool {
    plan.config.steps.iter().map(Step::key).eq(other.config.steps.iter().map(Step::key))
}

/// A rollback must not bypass a step that has been added, and each plan must be able to read the state of the other.
fn can_roll_back(plan: &Plan, predecessor: &Plan) -> bool {
    let list_state_versions = |plan: &Plan| -> Vec<u32> {
        plan.iter_modules().filter_map(|(_, module)| module.state_format).map(|format| format.version).collect()
    };
    has_same_steps(plan, predecessor) && list_state_versions(plan) == list_state_versions(predecessor)
}
