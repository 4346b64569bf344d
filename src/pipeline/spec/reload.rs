//! SIGHUP applies a changed file atomically: new steps with old decoders would filter the wrong records.

use std::collections::BTreeMap;

use super::Spec;
use crate::config::{ConfigError, ConfigErrors, Item, Location, Table};
use crate::pipeline::state::plan_tables;
use crate::process::PlanConfig;
use crate::source::SourceConfig;

const RELOADABLE_KEYS: [&str; 3] = ["step", "mapping", "case"];

/// A fingerprint of every setting that only a restart applies, by dotted key.
#[derive(Clone, Default)]
pub struct FixedSettings(BTreeMap<String, (String, Location)>);

impl FixedSettings {
    pub fn read(root: &Table) -> FixedSettings {
        let is_fixed = |key: &str| !RELOADABLE_KEYS.contains(&key.split('.').next().unwrap_or(key));
        let entries = root.item().flatten_table(&|_, _| true).unwrap_or_default().into_iter();
        let fingerprint = |key: &str, item: &Item| match key.rsplit('.').next() {
            Some("schema" | "key_schema") if item.is_string() => {
                format!("{:?}", item.read_path().map(|path| std::fs::read(path).ok()))
            }
            _ => item.compute_fingerprint(),
        };
        let fixed = entries.filter(|(key, _)| is_fixed(key));
        FixedSettings(fixed.map(|(key, item)| (key.clone(), (fingerprint(&key, &item), item.get_location()))).collect())
    }
}

impl Spec {
    /// Returns `running` with the file's current steps and mapping. Fails if any other setting has changed.
    pub(in crate::pipeline) fn reload_plan_config(&self, running: &PlanConfig) -> Result<PlanConfig, ConfigErrors> {
        if !self.is_on_disk {
            return Ok(running.clone());
        }
        let reloaded = Spec::load(&self.file)?;
        let (old, new) = (&self.fixed_settings.0, &reloaded.fixed_settings.0);
        let changed =
            new.iter().filter(|(key, (value, _))| old.get(*key).is_none_or(|(old_value, _)| old_value != value));
        let mut changed: Vec<_> = changed.map(|(key, (_, location))| (key.as_str(), location.clone())).collect();
        let whole_file = || Location { file: self.file.clone(), line: 0 };
        changed.extend(old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.as_str(), whole_file())));
        // The source keeps only the headers that the config named at the start.
        if changed.is_empty() && !self.keeps_headers_of(&reloaded) {
            changed.push(("source.headers", whole_file()));
        }
        if changed.is_empty() && !self.tables.iter().zip(&reloaded.tables).all(|(old, new)| old.has_columns_of(new)) {
            changed.push(("step.fields", whole_file()));
        }
        let topic_count = match &self.source {
            SourceConfig::Kafka(source) => source.subscription.list_named_topics().len(),
            _ => 0,
        };
        if plan_tables(running, topic_count) != plan_tables(&reloaded.plan_config, topic_count) {
            let message = "the stateful steps or their partitioning have changed, which requires a restart".to_owned();
            return Err(ConfigErrors(vec![ConfigError { location: whole_file(), message, help: None }]));
        }
        let errors = changed.into_iter().map(|(key, location)| ConfigError {
            location,
            message: format!("`{}` has changed, which requires a restart", key.escape_debug()),
            help: None,
        });
        let PlanConfig { steps, mapping, .. } = reloaded.plan_config;
        ConfigErrors(errors.collect()).into_result(Some(PlanConfig { steps, mapping, ..running.clone() }))
    }
}
