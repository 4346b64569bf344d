//! The state that a sample is processed on: a private copy of the live state, which nothing stores.

use std::collections::HashSet;

use super::{Evaluator, Generated, Outcome};
use crate::files::is_same_file;
use crate::pipeline::Spec;
use crate::pipeline::state::load_stored_state;
use crate::process::{PlanConfig, StateContext, StatefulKind, StatefulStep};
use crate::record::Batch;
use crate::source::SourceConfig;
use crate::state::{Channels, EntryType, StateError, StoreKey, TableId};

pub fn is_process_step(step: &StatefulStep) -> bool {
    matches!(step.kind, StatefulKind::Process(_))
}

/// Loads the live state for a sample of `source`. The live state of `dedupe` and `window` has already counted the
/// records of the pipeline's own source, so those steps start empty for them.
pub fn load_sample_state(spec: &Spec, source: &SourceConfig) -> anyhow::Result<StateContext> {
    let paths = source.get_file_path().zip(spec.source.get_file_path());
    let is_own_source = !matches!(source, SourceConfig::File(_)) || paths.is_some_and(|(a, b)| is_same_file(a, b));
    load_live_state(spec, source, |step| !is_own_source || is_process_step(step))
}

/// A sample from a file needs no broker, so a failure then gives a warning and an empty state.
pub fn load_live_state(
    spec: &Spec,
    source: &SourceConfig,
    is_included: impl Fn(&StatefulStep) -> bool,
) -> anyhow::Result<StateContext> {
    let create_state = || StateContext::create_offline(&spec.plan_config, Channels::Unordered);
    let mut state = create_state();
    match load_stored_state(spec, is_included, &mut state) {
        Ok(()) => Ok(state),
        Err(error) if matches!(source, SourceConfig::File(_)) => {
            tracing::warn!("{error:#}; using an empty state");
            Ok(create_state())
        }
        Err(error) => Err(error),
    }
}

/// `copy` must be empty, and have the tables of `original`.
pub fn copy_state(original: &mut StateContext, copy: &mut StateContext) -> Result<(), StateError> {
    for index in 0..original.keyed.get_layouts().len() {
        let (table, mut prefix, mut result) = (original.keyed.get_table(index), Vec::new(), Ok(()));
        *copy.keyed.get_table(index).metadata = table.metadata.clone();
        table.id().write_key(&[], &mut prefix);
        let mut entry_count = 0_u64;
        table.store.visit_entries(&prefix, |key, value| {
            copy.keyed.get_table(index).store.write_value(key.0, Some(value), true);
            entry_count += 1;
            if entry_count.is_multiple_of(64) {
                result = copy.keyed.settle_changes();
            }
            result.is_ok()
        })?;
        result?;
    }
    Ok(())
}

/// The step's key that an entry belongs to, if it is a key's state, a window or a timer.
pub fn find_step_key(store_key: StoreKey<'_>) -> Option<&[u8]> {
    match store_key.has_type(EntryType::Timer) {
        true => Some(store_key.split_timer()?.1),
        false => store_key.has_type(EntryType::Keyed).then(|| store_key.get_rest()),
    }
}

/// The keys that have a window or a timer in the live state, and that the sample has not changed. There may
/// be millions, so they are left out at the end of the sample.
pub struct UnchangedKeys(Vec<(TableId, HashSet<Vec<u8>>)>);

impl UnchangedKeys {
    pub fn from_state(config: &PlanConfig, state: &StateContext) -> Result<UnchangedKeys, StateError> {
        let mut tables = Vec::new();
        for (_, step) in config.iter_stateful_steps() {
            let (id, mut keys) = (TableId::new(&step.name), HashSet::<Vec<u8>>::new());
            state.keyed.get_store().visit_entries(&id.build_prefix(EntryType::Timer), |store_key, _| {
                keys.extend(find_step_key(store_key).map(<[u8]>::to_vec));
                true
            })?;
            tables.push((id, keys));
            // The sample changes later steps only at its end.
            if matches!(step.kind, StatefulKind::Window(_)) {
                break;
            }
        }
        tables.retain(|(_, keys)| !keys.is_empty());
        Ok(UnchangedKeys(tables))
    }

    /// As [`Evaluator::evaluate_batch`], and removes the keys that `batch` changes.
    pub fn evaluate_batch(&mut self, evaluator: &mut Evaluator, batch: &Batch) -> anyhow::Result<Vec<Outcome>> {
        let start = evaluator.get_state_mut().keyed.get_store().get_position();
        let outcomes = evaluator.evaluate_batch(batch)?;
        let store = evaluator.get_state_mut().keyed.get_store();
        for (id, keys) in &mut self.0 {
            let changes = store.iter_changes(start..store.get_position()).filter(|(key, _)| key.is_in_table(*id));
            changes.filter_map(|(store_key, _)| find_step_key(store_key)).for_each(|key| _ = keys.remove(key));
        }
        Ok(outcomes)
    }

    /// Closes every window and fires every timer. Returns the outcomes of those whose keys the sample has changed.
    pub fn finish_sample(&self, evaluator: &mut Evaluator) -> anyhow::Result<Vec<Outcome>> {
        evaluator.fire_timers_where(true, |Generated { step, key, .. }| {
            !self.0.iter().any(|(id, keys)| *id == TableId::new(step) && keys.contains(key.as_bytes()))
        })
    }
}
