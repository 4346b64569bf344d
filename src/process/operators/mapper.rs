//! The `map` step: replaces each event with the events that a module returns for it.

use std::time::{Duration, Instant};

use super::{Operator, StepConfig, ValueRequirements};
use crate::config::{Item, Table};
use crate::guest::{Event, Kind, MapperOutput, Module, ModuleConfig};
use crate::process::chunk_context::{ChunkContext, ChunkError};
use crate::process::condition::TombstonePolicy;
use crate::process::edits::apply_event;
use crate::process::module_input::ModuleInput;
use crate::process::pending_event::PendingEvent;

#[derive(Clone)]
struct MapperStep {
    module_config: ModuleConfig,
    tombstones: TombstonePolicy,
}

pub fn read_step(file: &Item, table: &Table, tombstones: TombstonePolicy) -> Option<Box<dyn StepConfig>> {
    Some(Box::new(MapperStep { module_config: ModuleConfig::read(Kind::Mapper, file, table)?, tombstones }))
}

impl StepConfig for MapperStep {
    fn build_operator(&self, module: Option<&Module>, requirements: &mut ValueRequirements) -> Box<dyn Operator> {
        // Field edits read the JSON view even if the module declares no path within the value.
        requirements.needs_json = true;
        let input = ModuleInput::new(module.expect("the mapper module is loaded"), requirements);
        Box::new(MapperOperator { input, tombstones: self.tombstones, timeout: self.module_config.timeout })
    }

    fn can_modify_records(&self) -> bool {
        true
    }

    fn get_module_config(&self) -> Option<&ModuleConfig> {
        Some(&self.module_config)
    }

    fn get_module_config_mut(&mut self) -> Option<&mut ModuleConfig> {
        Some(&mut self.module_config)
    }
}

struct MapperOperator {
    input: ModuleInput,
    tombstones: TombstonePolicy,
    timeout: Duration,
}

impl Operator for MapperOperator {
    fn process_chunk(&self, context: &mut ChunkContext) -> Result<(), ChunkError> {
        // A mapper may change the key of a delete, so it also receives delete-only tombstones.
        let route = |_: &PendingEvent| self.tombstones;
        context.call_module(route, |context, instance, inputs| {
            if context.is_over_limit() {
                return Ok(());
            }
            let MapperOutput { bytes, events, failures, .. } =
                self.input.with_encoded(context, inputs, |records| instance.call_mapper(records, inputs.len()))?;
            for parent_events in events.chunk_by(|a, b| a.index == b.index) {
                let parent = &inputs[parent_events[0].index as usize];
                if let Err(reason) = apply_events(context, parent, parent_events, &bytes, self.timeout) {
                    context.record_module_failure(parent, reason, false);
                }
            }
            context.record_reported_failures(inputs, failures);
            Ok(())
        })
    }
}

#[inline]
pub fn apply_events(
    context: &mut ChunkContext,
    parent: &PendingEvent,
    events: &[Event],
    bytes: &[u8],
    timeout: Duration,
) -> Result<(), String> {
    // Each edited event rescans the whole value on the host, which the module's call timeout does not cover.
    let deadline = (events.len() > 1).then(|| Instant::now() + timeout);
    for event in events {
        if context.is_over_limit() {
            break;
        }
        let pending = apply_event(context, parent, event, bytes)?;
        context.buffers.next_events.push(pending);
        if !event.edits.is_empty() && deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return Err(
                "applying edits exceeded `timeout`; to emit many events from a large record, build new values".into()
            );
        }
    }
    Ok(())
}
