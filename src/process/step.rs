//! A `[[step]]` table of any kind.

use super::condition::{Condition, TombstonePolicy};
use super::operators::{ConditionStep, STEP_KINDS, StepConfig};
use super::stateful::StatefulStep;
use crate::config::Item;
use crate::guest::ModuleConfig;

#[derive(Clone)]
pub struct Step {
    key: &'static str,
    pub(super) config: Box<dyn StepConfig>,
}

/// A `where` step that accepts every record.
impl Default for Step {
    fn default() -> Step {
        Step { key: "where", config: Box::new(ConditionStep::default()) }
    }
}

impl Step {
    pub fn read(item: &Item) -> Option<Step> {
        let table = item.read_table()?;
        let keys: Vec<_> = STEP_KINDS.iter().map(|kind| kind.key).collect();
        let selected = table.get_one_of(&keys);
        let tombstones = TombstonePolicy::read(&table);
        let Some((key, value)) = selected else {
            // Reading a key marks it as known, so that only the missing or ambiguous kind is reported.
            STEP_KINDS.iter().flat_map(|kind| kind.option_keys).for_each(|&key| drop(table.get(key)));
            return None;
        };
        let kind = STEP_KINDS.iter().find(|kind| kind.key == key)?;
        Some(Step { key, config: (kind.read)(&value, &table, tombstones)? })
    }

    /// The config key that selects the step's kind, such as `where`.
    pub fn key(&self) -> &'static str {
        self.key
    }

    pub fn as_stateful(&self) -> Option<&StatefulStep> {
        self.config.as_stateful()
    }

    /// Whether the step can change keys or values.
    pub fn can_modify_records(&self) -> bool {
        self.config.can_modify_records()
    }

    pub fn get_condition(&self) -> Option<&Condition> {
        self.config.get_condition()
    }

    /// The top-level fields that the step reads from the rows of the lookup table `table_name`.
    pub fn list_table_columns(&self, table_name: &str) -> Vec<&str> {
        match self.config.get_table_name() {
            Some((name, _)) if name == table_name => self.config.list_table_columns(),
            _ => Vec::new(),
        }
    }

    pub fn get_module_config(&self) -> Option<&ModuleConfig> {
        self.config.get_module_config()
    }

    pub fn get_module_config_mut(&mut self) -> Option<&mut ModuleConfig> {
        self.config.get_module_config_mut()
    }
}
