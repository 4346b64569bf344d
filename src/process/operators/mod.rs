//! The stages of a plan. To add a step kind, implement [`StepConfig`] and [`Operator`] in a new file, and list its
//! reader in [`STEP_KINDS`].

mod condition;
mod decode;
mod field_edits;
mod filter;
mod lookup;
mod mapper;
mod output;

pub use condition::ConditionStep;
pub use decode::{DecodeOperator, decode_value_again};
pub use field_edits::add_unset_fields;
pub use mapper::apply_events;
pub use output::OutputOperator;

use self::field_edits::{cast, explode, hash, remove, rename, select, set};
use super::chunk_context::{ChunkContext, ChunkError};
use super::condition::{Condition, TombstonePolicy};
use super::stateful::{self, StatefulStep};
use crate::config::{Item, Location, Table};
use crate::guest::{Module, ModuleConfig};
use crate::json::{FieldMask, PathExtractor};
use crate::record::Field;

pub const STEP_KINDS: &[StepKind] = &[
    StepKind { key: "where", option_keys: &[], read: condition::read_step },
    StepKind { key: "filter", option_keys: ModuleConfig::OPTION_KEYS, read: filter::read_step },
    StepKind { key: "map", option_keys: ModuleConfig::OPTION_KEYS, read: mapper::read_step },
    StepKind { key: "lookup", option_keys: lookup::OPTION_KEYS, read: lookup::read_step },
    StepKind { key: "select", option_keys: &[], read: select::read_step },
    StepKind { key: "set", option_keys: &[], read: set::read_step },
    StepKind { key: "rename", option_keys: &[], read: rename::read_step },
    StepKind { key: "remove", option_keys: &[], read: remove::read_step },
    StepKind { key: "cast", option_keys: cast::OPTION_KEYS, read: cast::read_step },
    StepKind { key: "hash", option_keys: hash::OPTION_KEYS, read: hash::read_step },
    StepKind { key: "explode", option_keys: &[], read: explode::read_step },
    StepKind { key: "dedupe", option_keys: stateful::DEDUPE_KEYS, read: stateful::read_dedupe },
    StepKind { key: "window", option_keys: stateful::WINDOW_KEYS, read: stateful::read_window },
    StepKind { key: "process", option_keys: stateful::PROCESS_KEYS, read: stateful::read_process },
];

pub struct StepKind {
    /// The key that selects this kind in a `[[step]]` table.
    pub key: &'static str,
    /// The other keys that `read` accepts. They are not reported as unknown in a step whose kind is missing.
    pub option_keys: &'static [&'static str],
    pub read: StepReader,
}

/// Takes the value of the kind's key, the `[[step]]` table, and the step's `tombstones` setting.
pub type StepReader = fn(&Item, &Table, TombstonePolicy) -> Option<Box<dyn StepConfig>>;

/// The runtime form of a stage. It is immutable and shared by all workers; mutable state is in the context.
pub trait Operator: Send + Sync {
    /// Replaces `context.buffers.pending_events` with the output of the stage, in record order.
    fn process_chunk(&self, context: &mut ChunkContext) -> Result<(), ChunkError>;
}

/// The settings of one step.
pub trait StepConfig: CloneStepConfig + Send + Sync {
    /// Called after the paths of `collect_fields_mut` are bound. `module` is loaded from `get_module_config`.
    fn build_operator(&self, module: Option<&Module>, requirements: &mut ValueRequirements) -> Box<dyn Operator>;

    /// Whether the step can change keys or values, so that the source's schemas no longer describe them.
    fn can_modify_records(&self) -> bool;

    /// Leading steps that return false run before the decode stage.
    fn needs_decoding(&self, _decodes_keys: bool) -> bool {
        true
    }

    /// The paths that the settings refer to.
    fn collect_fields_mut(&mut self) -> Vec<&mut Field> {
        Vec::new()
    }

    fn get_condition(&self) -> Option<&Condition> {
        None
    }

    /// The lookup table that the step reads, and where the config names it.
    fn get_table_name(&self) -> Option<(&str, &Location)> {
        None
    }

    /// The top-level fields that the step reads from the rows of its lookup table.
    fn list_table_columns(&self) -> Vec<&str> {
        Vec::new()
    }

    fn get_module_config(&self) -> Option<&ModuleConfig> {
        None
    }

    fn get_module_config_mut(&mut self) -> Option<&mut ModuleConfig> {
        None
    }

    fn as_stateful(&self) -> Option<&StatefulStep> {
        None
    }
}

/// Makes `Box<dyn StepConfig>` cloneable. Deriving `Clone` implements it.
pub trait CloneStepConfig {
    fn clone_boxed(&self) -> Box<dyn StepConfig>;
}

impl<T: StepConfig + Clone + 'static> CloneStepConfig for T {
    fn clone_boxed(&self) -> Box<dyn StepConfig> {
        Box::new(self.clone())
    }
}

impl Clone for Box<dyn StepConfig> {
    fn clone(&self) -> Self {
        (**self).clone_boxed()
    }
}

/// What the stages of a plan read of a value, and therefore what the decode stage must produce.
pub struct ValueRequirements {
    pub extractor: PathExtractor,
    pub mask: FieldMask,
    /// Whether a binary value needs its base64 JSON view.
    pub needs_json: bool,
}

impl ValueRequirements {
    /// Ignores a `field` outside the value.
    pub fn add_field(&mut self, field: &Field) {
        if let Field::Value(path, _) = field {
            self.mask.add(path);
            self.needs_json = true;
        }
    }
}
