//! The `state` of a case: the values that a `process` step starts with.

use super::input::read_json_or_text;
use crate::config::{ConfigError, Item, Location, collect_all};
use crate::process::{ModuleState, PlanConfig};
use crate::state::{EntryType, NO_EXPIRY, StateEntry, encode_value};
use crate::tools::Evaluator;
use crate::tools::sample_state::is_process_step;

/// Later than any event time, so that no `ttl` passes, whichever times the case uses.
const UPDATED_AT: i64 = i64::MAX / 2;

pub struct InitialState {
    step: String,
    location: Location,
    /// `None` for the module's `state_version`.
    version: Option<u32>,
    /// Each key with its JSON.
    values: Vec<(String, String)>,
}

impl InitialState {
    pub fn read_all(item: &Item) -> Option<Vec<InitialState>> {
        let entries = item.read_table()?.get_entries();
        collect_all(entries.into_iter().map(|(step, item)| InitialState::read(step, &item)))
    }

    fn read(step: &str, item: &Item) -> Option<InitialState> {
        let table = item.read_table()?;
        let version = table.read_optional("version", |item| item.read_integer(0..=u32::MAX.into()));
        let entries = table.read_required("values", Item::read_table)?.get_entries();
        let values =
            collect_all(entries.into_iter().map(|(key, item)| Some((key.to_owned(), read_json_or_text(&item)?))))?;
        let version = version.map(|version| version as u32);
        Some(InitialState { step: step.to_owned(), location: item.get_location(), version, values })
    }

    pub fn find_config_error(&self, config: &PlanConfig) -> Option<ConfigError> {
        let steps = config.iter_stateful_steps().filter(|(_, step)| is_process_step(step));
        let names: Vec<&str> = steps.map(|(_, step)| &*step.name).collect();
        (!names.contains(&self.step.as_str())).then(|| ConfigError {
            location: self.location.clone(),
            message: format!("`case.state.{}` is not the name of a `process` step", self.step.escape_debug()),
            help: (!names.is_empty()).then(|| format!("the `process` steps are {}", names.join(", "))),
        })
    }

    pub fn write_values(&self, evaluator: &mut Evaluator) -> anyhow::Result<()> {
        let plan = evaluator.plan();
        let module = plan.config.find_stateful_step(&self.step).and_then(|(stage, _)| plan.get_module(stage));
        let format = module.and_then(|module| module.state_format).expect("the step is a `process` step");
        let (version, keyed) = (self.version.unwrap_or(format.version), &mut evaluator.get_state_mut().keyed);
        let index = keyed.find_table(&self.step).expect("each stateful step has a table");
        let (mut table, mut entry) = (keyed.get_table(index), StateEntry::default());
        for (key, value) in self.values.iter().filter(|(_, value)| value != "null") {
            let state = ModuleState { version, timer: None, updated_at: UPDATED_AT, value };
            table.load_entry(EntryType::Keyed, key.as_bytes(), &mut entry)?;
            table.save_entry(&mut entry, NO_EXPIRY, |out| encode_value(&state, out));
        }
        Ok(())
    }
}
