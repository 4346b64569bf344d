//! The `[rollout]` table.

use std::time::Duration;

use crate::config::{Item, Table};

#[derive(Clone, Copy)]
pub struct RolloutSettings {
    /// How long a new module runs beside the current one before it takes over.
    pub shadow: Option<Duration>,
    /// The minimum time for which a new module can be rolled back. `None` disables automatic rollbacks.
    pub probation: Option<Duration>,
    /// A module on probation is rolled back once it has failed on this many records that its predecessor processes.
    pub max_regressions: usize,
}

impl RolloutSettings {
    pub fn read(root: &Table) -> RolloutSettings {
        let table = root.read_optional("rollout", Item::read_table);
        let get_item = |key| table.as_ref().and_then(|table| table.get(key));
        let shadow = get_item("shadow").and_then(|item| item.read_duration());
        let has_auto_rollback = get_item("auto_rollback").and_then(|item| item.read_bool()).unwrap_or(true);
        let probation = get_item("probation").and_then(|item| item.read_duration()).unwrap_or(Duration::from_secs(300));
        let max_regressions = get_item("max_regressions").and_then(|item| item.read_integer(1..=1000)).unwrap_or(10);
        RolloutSettings {
            shadow,
            probation: has_auto_rollback.then_some(probation),
            max_regressions: max_regressions as usize,
        }
    }
}
