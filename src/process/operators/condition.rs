//! The `where` step: keeps the events that satisfy a condition.

use super::{Operator, StepConfig, ValueRequirements};
use crate::config::{Item, Table};
use crate::guest::Module;
use crate::process::chunk_context::{Buffers, ChunkContext, ChunkError};
use crate::process::condition::{Condition, MatchResult, TombstonePolicy};
use crate::process::event_view::EventView;
use crate::record::{Field, Scope};

#[derive(Clone, Default)]
pub struct ConditionStep {
    condition: Condition,
}

pub fn read_step(item: &Item, _: &Table, tombstones: TombstonePolicy) -> Option<Box<dyn StepConfig>> {
    let condition = Condition::read(item, Scope::Record)?.with_tombstones(tombstones);
    Some(Box::new(ConditionStep { condition }))
}

impl StepConfig for ConditionStep {
    fn build_operator(&self, _: Option<&Module>, _: &mut ValueRequirements) -> Box<dyn Operator> {
        Box::new(ConditionOperator { condition: self.condition.clone() })
    }

    fn can_modify_records(&self) -> bool {
        false
    }

    fn needs_decoding(&self, decodes_keys: bool) -> bool {
        self.condition.needs_decoding(decodes_keys)
    }

    fn collect_fields_mut(&mut self) -> Vec<&mut Field> {
        self.condition.iter_fields_mut().collect()
    }

    fn get_condition(&self) -> Option<&Condition> {
        Some(&self.condition)
    }
}

struct ConditionOperator {
    condition: Condition,
}

impl Operator for ConditionOperator {
    fn process_chunk(&self, context: &mut ChunkContext) -> Result<(), ChunkError> {
        let (batch, Buffers { pending_events, scratch, .. }) = (context.batch, &mut *context.buffers);
        pending_events.retain_mut(|pending| {
            let result = self.condition.evaluate(EventView { batch, scratch, pending });
            pending.is_delete_only |= result == MatchResult::DeleteOnly;
            result != MatchResult::No
        });
        Ok(())
    }
}
