//! The `filter` step: keeps the events that a module selects.

use super::{Operator, StepConfig, ValueRequirements};
use crate::config::{Item, Table};
use crate::guest::{Kind, Module, ModuleConfig};
use crate::process::chunk_context::{ChunkContext, ChunkError};
use crate::process::condition::TombstonePolicy;
use crate::process::module_input::ModuleInput;
use crate::process::pending_event::PendingEvent;

#[derive(Clone)]
struct FilterStep {
    module_config: ModuleConfig,
    tombstones: TombstonePolicy,
}

pub fn read_step(file: &Item, table: &Table, tombstones: TombstonePolicy) -> Option<Box<dyn StepConfig>> {
    Some(Box::new(FilterStep { module_config: ModuleConfig::read(Kind::Filter, file, table)?, tombstones }))
}

impl StepConfig for FilterStep {
    fn build_operator(&self, module: Option<&Module>, requirements: &mut ValueRequirements) -> Box<dyn Operator> {
        let input = ModuleInput::new(module.expect("the filter module is loaded"), requirements);
        Box::new(FilterOperator { input, tombstones: self.tombstones })
    }

    fn can_modify_records(&self) -> bool {
        false
    }

    fn get_module_config(&self) -> Option<&ModuleConfig> {
        Some(&self.module_config)
    }

    fn get_module_config_mut(&mut self) -> Option<&mut ModuleConfig> {
        Some(&mut self.module_config)
    }
}

struct FilterOperator {
    input: ModuleInput,
    tombstones: TombstonePolicy,
}

impl Operator for FilterOperator {
    fn process_chunk(&self, context: &mut ChunkContext) -> Result<(), ChunkError> {
        // A delete-only tombstone bypasses the filter, which could only test its missing value.
        let route = |tombstone: &PendingEvent| match self.tombstones {
            TombstonePolicy::Unspecified if tombstone.is_delete_only => TombstonePolicy::Pass,
            other => other,
        };
        context.call_module(route, |context, instance, inputs| {
            if context.is_over_limit() {
                return Ok(());
            }
            let (kept_indexes, failures) =
                self.input.with_encoded(context, inputs, |records| instance.call_filter(records, inputs.len()))?;
            context.buffers.next_events.extend(kept_indexes.iter().map(|&index| inputs[index as usize]));
            context.record_reported_failures(inputs, failures);
            Ok(())
        })
    }
}
