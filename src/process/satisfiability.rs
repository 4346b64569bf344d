//! Finds conditions that no record can pass, given a schema from a file.

use super::condition::Condition;
use super::{Decoder, OutputConfig, PlanConfig, Step};
use crate::config::{ConfigError, ConfigErrors};
use crate::json::ValueType;
use crate::record::Field;

/// Only conditions before the first step that can modify records are checked: its output has no schema.
pub fn find_unsatisfiable_conditions(config: &PlanConfig) -> ConfigErrors {
    let modifier_index = config.steps.iter().position(|step| step.config.can_modify_records());
    let steps = config.steps[..modifier_index.unwrap_or(config.steps.len())].iter();
    let step_conditions = steps.filter_map(Step::get_condition);
    let sink_conditions = config.outputs.iter().map(OutputConfig::condition).filter(|_| modifier_index.is_none());
    let conditions = step_conditions
        .map(|condition| (condition, true))
        .chain(sink_conditions.map(|condition| (condition, !config.mapping.sets_key())));
    ConfigErrors(
        conditions.flat_map(|(condition, has_source_key)| check_condition(config, condition, has_source_key)).collect(),
    )
}

fn check_condition(config: &PlanConfig, condition: &Condition, has_source_key: bool) -> Vec<ConfigError> {
    let errors = condition.tests().iter().zip(condition.origins()).filter_map(|((field, test), (path, location))| {
        let types = config.decoders.iter().map(|decoders| match (field, &decoders.value, &decoders.key) {
            (Field::Value(path, _), Decoder::Schema(format), _) => format.find_type(path),
            (Field::Key(path), _, Some(Decoder::Schema(format))) if has_source_key => format.find_type(path),
            _ => None,
        });
        let types = types.collect::<Option<Vec<_>>>()?;
        let value_type = types.first().filter(|_| !types.iter().any(|value_type| test.is_satisfiable(value_type)))?;
        let message =
            format!("the condition on `{}` can never hold: {}", path.escape_debug(), describe_type(value_type));
        Some(ConfigError { location: location.clone(), message, help: None })
    });
    // `any` can hold if one of its alternatives can.
    let alternative_errors = condition.alternatives().iter().map(|alternative| {
        Some(check_condition(config, alternative, has_source_key)).filter(|errors| !errors.is_empty())
    });
    errors.chain(alternative_errors.collect::<Option<Vec<_>>>().into_iter().flatten().flatten()).collect()
}

fn describe_type(value_type: &ValueType) -> String {
    let name = match value_type {
        ValueType::Missing | ValueType::Any => return "the schema has no such field".into(),
        ValueType::Boolean => "a boolean".into(),
        ValueType::Numeric => "a number".into(),
        ValueType::Text => "a string".into(),
        ValueType::Enum(symbols) => format!("an enum of {}", symbols.join(", ").escape_debug()),
        ValueType::Container => "an object or array".into(),
    };
    format!("the schema types it as {name}")
}
