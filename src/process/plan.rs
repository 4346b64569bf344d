//! The processing settings of a pipeline, and their compiled form.

use std::sync::Arc;

use super::operators::{DecodeOperator, Operator, OutputOperator, ValueRequirements};
use super::projection::Projection;
use super::step::Step;
use super::{Decoder, Decoders, Envelope, Mapping, OutputConfig, StatefulKind, StatefulStep, Supersession};
use crate::config::{ConfigError, ConfigErrors};
use crate::guest::{Module, ModuleConfig};
use crate::json::{FieldMask, PathExtractor};
use crate::record::{Field, Stage};
use crate::state::TableId;
use crate::table::LookupTable;

#[derive(Clone)]
pub struct PlanConfig {
    /// The pipeline's name.
    pub name: String,
    pub decoders: Decoders,
    pub steps: Vec<Step>,
    /// The caller loads them. Records stall until it has.
    pub tables: Vec<Arc<LookupTable>>,
    pub mapping: Mapping,
    pub envelope: Envelope,
    pub outputs: Vec<OutputConfig>,
    /// The maximum memory that processing one record may use.
    pub max_output_bytes: usize,
    /// Set for a replay with keyed sinks.
    pub supersession: Option<Arc<Supersession>>,
    /// The records are dead letters, and there is no state.
    pub is_replay: bool,
}

/// Immutable, and shared by all workers. A hot swap creates a new one.
pub struct Plan {
    /// Every path in it is bound to `extractor`.
    pub config: PlanConfig,
    pub(super) extractor: PathExtractor,
    /// Has no paths: key paths are rare, and are looked up on demand.
    pub(super) key_extractor: PathExtractor,
    /// The parts of a value that are decoded until a sink needs the whole value.
    pub(super) value_mask: FieldMask,
    pub(super) decodes_keys: bool,
    /// The decoder module, if any, and then the modules of the steps.
    modules: Vec<(Stage, Arc<Module>)>,
    /// In execution order.
    pub(super) operators: Vec<(Stage, Box<dyn Operator>)>,
    pub(super) envelope: Projection,
    /// False if values only pass through, so that binary values need no base64 encoding.
    pub(super) needs_value_json: bool,
    pub(super) is_tracing: bool,
    /// Events are discarded, so no schema is registered for them.
    pub(super) is_dry_run: bool,
}

impl PlanConfig {
    pub fn find_table(&self, name: &str) -> Option<&Arc<LookupTable>> {
        self.tables.iter().find(|table| table.name == name)
    }

    /// Each module's stage and settings.
    pub fn iter_modules(&self) -> impl Iterator<Item = (Stage, &ModuleConfig)> {
        let decoder = if let Decoder::Module(module_config) = &self.decoders.default.value {
            Some((Stage::Decode, module_config))
        } else {
            None
        };
        let steps = self.steps.iter().enumerate();
        decoder
            .into_iter()
            .chain(steps.filter_map(|(index, step)| Some((Stage::Step(index as u16), step.get_module_config()?))))
    }

    pub fn iter_stateful_steps(&self) -> impl Iterator<Item = (Stage, &StatefulStep)> {
        let steps = self.steps.iter().enumerate();
        steps.filter_map(|(index, step)| Some((Stage::Step(index as u16), step.as_stateful()?)))
    }

    pub fn find_stateful_step(&self, name: &str) -> Option<(Stage, &StatefulStep)> {
        self.iter_stateful_steps().find(|(_, step)| *step.name == *name)
    }

    pub fn is_stateful(&self) -> bool {
        self.iter_stateful_steps().next().is_some()
    }

    pub(super) fn has_window_before(&self, name: &str) -> bool {
        let mut earlier = self.iter_stateful_steps().take_while(|(_, step)| *step.name != *name);
        earlier.any(|(_, step)| matches!(step.kind, StatefulKind::Window(_)))
    }

    /// Every referenced path, except those that modules declare.
    pub fn iter_fields_mut(&mut self) -> impl Iterator<Item = &mut Field> {
        let steps = self.steps.iter_mut().flat_map(|step| step.config.collect_fields_mut());
        steps
            .chain(self.mapping.iter_fields_mut())
            .chain(self.outputs.iter_mut().flat_map(OutputConfig::iter_fields_mut))
    }

    /// The stage name used in metrics: `decode`, `step 2`, `output`, `sink.large`.
    pub fn get_stage_name(&self, stage: Stage) -> String {
        match stage {
            Stage::Decode => "decode".to_owned(),
            Stage::Step(index) => format!("step {}", index + 1),
            Stage::Output => "output".to_owned(),
            Stage::Sink(index) => self
                .outputs
                .get(usize::from(index))
                .map_or("repartition".to_owned(), |output| format!("sink.{}", output.name)),
        }
    }
}

impl Plan {
    /// Loads the modules, and reuses the compiled code of those that `previous` has.
    pub fn new(config: PlanConfig, previous: Option<&Plan>) -> Result<Plan, ConfigErrors> {
        Plan::with_retained_modules(config, previous, &[])
    }

    /// As [`Plan::new`], but the stages in `retained` keep their modules from `previous`, whatever their files contain.
    pub fn with_retained_modules(
        mut config: PlanConfig,
        previous: Option<&Plan>,
        retained: &[Stage],
    ) -> Result<Plan, ConfigErrors> {
        let decodes_keys = config.decoders.decodes_keys();
        check_table_names(&config)?;
        check_step_names(&config)?;
        let modules = load_modules(&config, previous, retained, decodes_keys)?;

        let needs_whole_value = config.outputs.iter().any(OutputConfig::needs_whole_value);
        let mut requirements = ValueRequirements {
            extractor: PathExtractor::default(),
            mask: FieldMask::EMPTY,
            needs_json: needs_whole_value,
        };
        for field in config.iter_fields_mut() {
            field.bind_extractor(&mut requirements.extractor);
            requirements.add_field(field);
        }

        let mut operators: Vec<(Stage, Box<dyn Operator>)> = Vec::new();
        for (index, step) in config.steps.iter().enumerate() {
            let stage = Stage::Step(index as u16);
            let module = modules.iter().find(|entry| entry.0 == stage).map(|entry| &*entry.1);
            operators.push((stage, step.config.build_operator(module, &mut requirements)));
        }
        // Unwrapping rewrites keys and headers, and turns deletes into tombstones, so no step can precede it.
        let unwraps = config.decoders.unwraps_debezium();
        let decode_index =
            config.steps.iter().take_while(|step| !unwraps && !step.config.needs_decoding(decodes_keys)).count();
        operators.insert(decode_index, (Stage::Decode, Box::new(DecodeOperator)));
        operators.push((Stage::Output, Box::new(OutputOperator)));

        // If every decoded value is emitted whole, partial decoding would only add work. With `unwrap`, the mask
        // describes the row instead of the change event that is decoded.
        let emits_every_value = needs_whole_value
            && decode_index == config.steps.len()
            && !config.outputs.iter().all(OutputConfig::has_condition);
        if emits_every_value || unwraps {
            requirements.mask = FieldMask::All;
        }
        let envelope = Projection::new(None, &mut requirements.extractor);
        Ok(Plan {
            config,
            extractor: requirements.extractor,
            key_extractor: PathExtractor::default(),
            value_mask: requirements.mask,
            decodes_keys,
            modules,
            operators,
            envelope,
            needs_value_json: requirements.needs_json,
            is_tracing: false,
            is_dry_run: false,
        })
    }

    /// For events that are discarded: no schema is registered.
    pub fn into_dry_run(self) -> Plan {
        Plan { is_dry_run: true, ..self }
    }

    /// A dry run that fully decodes every value, for tools that read stage traces.
    pub fn with_tracing(self) -> Plan {
        Plan { needs_value_json: true, is_tracing: true, value_mask: FieldMask::All, ..self.into_dry_run() }
    }

    /// The index in `operators` of a stateful step.
    pub(super) fn find_operator(&self, name: &str) -> Option<usize> {
        let (stage, _) = self.config.find_stateful_step(name)?;
        self.operators.iter().position(|operator| operator.0 == stage)
    }

    pub fn iter_modules(&self) -> impl Iterator<Item = (Stage, &Arc<Module>)> {
        self.modules.iter().map(|(stage, module)| (*stage, module))
    }

    pub fn get_module(&self, stage: Stage) -> Option<&Arc<Module>> {
        self.iter_modules().find(|module| module.0 == stage).map(|module| module.1)
    }

    /// The stage name used in messages: `step 2 (redact.wasm)`.
    pub fn get_stage_label(&self, stage: Stage) -> String {
        match (stage, self.get_module(stage)) {
            (_, Some(module)) => module.label().to_owned(),
            (Stage::Step(index), None) => {
                format!("{} ({})", self.config.get_stage_name(stage), self.config.steps[usize::from(index)].key())
            }
            _ => self.config.get_stage_name(stage),
        }
    }
}

fn check_table_names(config: &PlanConfig) -> Result<(), ConfigErrors> {
    let names = config.steps.iter().filter_map(|step| step.config.get_table_name());
    let errors = names.filter(|(name, _)| config.find_table(name).is_none()).map(|(name, location)| ConfigError {
        location: location.clone(),
        message: format!("there is no [table.{}]", name.escape_debug()),
        help: None,
    });
    ConfigErrors(errors.collect()).into_result(Some(()))
}

fn check_step_names(config: &PlanConfig) -> Result<(), ConfigErrors> {
    let steps: Vec<_> = config.iter_stateful_steps().map(|(_, step)| (TableId::new(&step.name), step)).collect();
    let repeated =
        steps.iter().enumerate().filter(|(index, step)| steps[..*index].iter().any(|other| other.0 == step.0));
    let errors = repeated.map(|(_, (_, step))| ConfigError {
        location: step.location.clone(),
        message: format!("the `name` {} identifies the state of an earlier step too", step.name),
        help: None,
    });
    ConfigErrors(errors.collect()).into_result(Some(()))
}

fn load_modules(
    config: &PlanConfig,
    previous: Option<&Plan>,
    retained: &[Stage],
    decodes_keys: bool,
) -> Result<Vec<(Stage, Arc<Module>)>, ConfigErrors> {
    let mut cached_modules: Vec<_> =
        previous.into_iter().flat_map(|plan| plan.iter_modules().map(|(_, module)| module.clone())).collect();
    let (mut loaded, mut errors) = (Vec::new(), ConfigErrors::default());
    for (stage, module_config) in config.iter_modules() {
        if let Some(module) = previous.filter(|_| retained.contains(&stage)).and_then(|plan| plan.get_module(stage)) {
            loaded.push((stage, module.clone()));
            continue;
        }
        let module = Module::load(module_config, &config.get_stage_name(stage), &config.tables, &cached_modules)
            .and_then(|module| {
                let needs_decoder = module.declared_fields.iter().flatten().any(Field::is_within_key);
                anyhow::ensure!(
                    decodes_keys || !needs_decoder,
                    "{} reads a path within the key, which needs a `key_decoder`",
                    module.label()
                );
                Ok(module)
            });
        match module.map(Arc::new) {
            Ok(module) => {
                cached_modules.push(module.clone());
                loaded.push((stage, module));
            }
            Err(error) => {
                let message = crate::observe::escape_control_chars(&format!("{error:#}")).into_owned();
                errors.0.push(ConfigError { location: module_config.location.clone(), message, help: None });
            }
        }
    }
    errors.into_result(Some(loaded))
}
