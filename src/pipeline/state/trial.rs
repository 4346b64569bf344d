//! Tries a new plan on a copy of a part of the live state.

use anyhow::{anyhow, ensure};

use super::LiveStates;
use crate::guest::Runner;
use crate::process::{Plan, Processor, StatefulKind, migrate_state};
use crate::state::{EntryType, TableId, decode_value, split_expiry};

/// For each step. The latest changes come first, which are those of the sampled records.
const MAX_ENTRIES: usize = 4096;
const MAX_BYTES: usize = 16 << 20;

/// The store's keys and values.
pub type Entries = Vec<(Vec<u8>, Vec<u8>)>;

fn sample_entries(live_states: &LiveStates, step: &str) -> anyhow::Result<Entries> {
    let handles: Vec<_> = live_states.lock().iter().filter_map(std::sync::Weak::upgrade).collect();
    let (prefix, mut entries) = (TableId::new(step).build_prefix(EntryType::Keyed), Entries::new());
    for handle in &handles {
        // A slow module or a restore must not delay the swap that may end it.
        let Some(state) = handle.state.try_lock_for(std::time::Duration::from_millis(300)) else { continue };
        let (first, mut byte_count) = (entries.len(), 0);
        state.iter().try_for_each(|state| {
            state.keyed.get_store().visit_entries(&prefix, |key, value| {
                entries.push((key.0.to_vec(), value.to_vec()));
                byte_count += value.len();
                (entries.len() - first) * handles.len() < MAX_ENTRIES && byte_count * handles.len() < MAX_BYTES
            })
        })?;
    }
    Ok(entries)
}

/// Fails if a module of `new` cannot take over the state of its step. Returns the sample of all modules' states.
pub fn check_migrations(new: &Plan, old: &Plan, live_states: &LiveStates) -> anyhow::Result<Entries> {
    let mut all_entries = Entries::new();
    for (stage, step) in
        new.config.iter_stateful_steps().filter(|(_, step)| matches!(step.kind, StatefulKind::Process(_)))
    {
        let module = new.get_module(stage).expect("the processor is loaded");
        let old_module = old.config.find_stateful_step(&step.name).and_then(|(stage, _)| old.get_module(stage));
        let (label, entries) = (module.label(), sample_entries(live_states, &step.name)?);
        let Some((format, old_format)) = module.state_format.zip(old_module.and_then(|old| old.state_format)) else {
            continue;
        };
        ensure!(
            format.version <= old_format.version || format.can_migrate,
            "{label} raises `state_version` from {} to {}, but has no `migrate` function",
            old_format.version,
            format.version
        );
        let mut runner = Runner::new(module.clone());
        for (_, value) in entries.iter().filter(|_| format.version != old_format.version) {
            let state = decode_value(split_expiry(value).unwrap_or_default().1)?;
            let result = migrate_state(runner.get_or_start_instance()?, module, &state);
            let result = result.map_err(|error| error.reason).and_then(|result| result.map_err(|error| error.reason));
            result.map_err(|reason| {
                anyhow!("{label} failed on the live state: {}", crate::observe::escape_control_chars(&reason))
            })?;
        }
        all_entries.extend(entries);
    }
    Ok(all_entries)
}

/// Replaces the offline state of `processor` with `entries`. The other steps start empty, since their live state has
/// already counted the sampled records.
pub fn seed_processor(processor: &mut Processor, entries: &Entries) {
    let state = processor.reset_offline_state();
    entries.iter().for_each(|(key, value)| state.keyed.get_table(0).store.write_value(key, Some(value), true));
}
