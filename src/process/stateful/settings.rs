//! The settings of the `dedupe`, `window` and `process` steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::StatefulOperator;
use super::window::Window;
use crate::config::{Item, Location, Table};
use crate::guest::{Kind, Module, ModuleConfig};
use crate::process::condition::TombstonePolicy;
use crate::process::module_input::ModuleInput;
use crate::process::operators::{Operator, StepConfig, ValueRequirements};
use crate::process::timestamp::TimeUnit;
use crate::record::Field;

pub const DEDUPE_KEYS: &[&str] = &["name", "ttl", "time", "time_unit", "grace", "repartition"];
pub const WINDOW_KEYS: &[&str] =
    &["name", "key", "size", "advance", "gap", "aggregate", "on_late", "time", "time_unit", "grace", "repartition"];
pub const PROCESS_KEYS: &[&str] = &["name", "key", "ttl", "time", "time_unit", "grace", "repartition"];

const DEFAULT_GRACE_MILLIS: i64 = 60_000;
const MAX_MILLIS: u128 = 100 * 366 * 86_400_000;
/// It is a part of topic names.
const MAX_NAME_BYTES: usize = 100;

#[derive(Clone)]
pub struct StatefulStep {
    pub name: Arc<str>,
    pub location: Location,
    pub kind: StatefulKind,
    pub key: Vec<Field>,
    /// `key` as it is written in the config.
    pub key_names: Vec<String>,
    /// The `repartition` setting.
    pub repartition: Option<bool>,
    pub(super) time: Option<(Field, String)>,
    pub(super) time_unit: Option<TimeUnit>,
    /// In milliseconds, as is `ttl`.
    pub(super) grace: i64,
    pub(super) ttl: Option<i64>,
    /// Never `Unspecified`.
    pub(super) tombstones: TombstonePolicy,
}

#[derive(Clone)]
pub enum StatefulKind {
    Dedupe,
    Window(Window),
    Process(ModuleConfig),
}

pub fn read_dedupe(paths: &Item, table: &Table, tombstones: TombstonePolicy) -> Option<Box<dyn StepConfig>> {
    let ttl = table.read_required("ttl", read_positive_millis);
    // Deleting a key twice is harmless, and dropping its only delete is not.
    let tombstones = resolve_policy(tombstones, TombstonePolicy::Pass);
    let step = read_common(table, Some(paths.clone()), Some(StatefulKind::Dedupe), tombstones)?;
    Some(Box::new(StatefulStep { ttl: Some(ttl?), ..step }))
}

pub fn read_window(shape: &Item, table: &Table, tombstones: TombstonePolicy) -> Option<Box<dyn StepConfig>> {
    let kind = Window::read(shape, table).map(StatefulKind::Window);
    Some(Box::new(read_common(table, table.get("key"), kind, resolve_policy(tombstones, TombstonePolicy::Drop))?))
}

pub fn read_process(file: &Item, table: &Table, tombstones: TombstonePolicy) -> Option<Box<dyn StepConfig>> {
    let kind = ModuleConfig::read(Kind::Processor, file, table).map(StatefulKind::Process);
    let ttl = table.read_optional("ttl", read_positive_millis);
    let step = read_common(table, table.get("key"), kind, resolve_policy(tombstones, TombstonePolicy::Call))?;
    Some(Box::new(StatefulStep { ttl, ..step }))
}

fn resolve_policy(policy: TombstonePolicy, default: TombstonePolicy) -> TombstonePolicy {
    if policy == TombstonePolicy::Unspecified { default } else { policy }
}

fn read_common(
    table: &Table,
    key: Option<Item>,
    kind: Option<StatefulKind>,
    tombstones: TombstonePolicy,
) -> Option<StatefulStep> {
    let is_valid_name = |name: &&str| crate::record::is_topic_name(name.as_bytes()) && name.len() <= MAX_NAME_BYTES;
    let name = table.read_required("name", |item| {
        let expected = format!("at most {MAX_NAME_BYTES} letters, digits, dots, hyphens and underscores");
        item.read_parsed(&expected, |name| Some(name).filter(is_valid_name).map(Arc::from))
    });
    let key =
        key.map_or(Some(vec![(Field::Key(Vec::new()), "key".to_owned())]), |item| match item.read_each(read_path)? {
            paths if paths.is_empty() => item.report_invalid("must have a path"),
            paths => Some(paths),
        });
    let time = table.read_optional("time", read_path);
    let time_unit = table.read_optional("time_unit", |item| match table.get("time") {
        Some(_) => TimeUnit::read(item),
        None => item.report_invalid("requires `time`"),
    });
    let grace = table.read_optional("grace", |item| read_millis(item, 0)).unwrap_or(DEFAULT_GRACE_MILLIS);
    let repartition = table.read_optional("repartition", Item::read_bool);
    let (key, key_names) = key?.into_iter().unzip();
    let location = table.item().get_location();
    let (name, kind) = (name?, kind?);
    Some(StatefulStep {
        name,
        location,
        kind,
        key,
        key_names,
        repartition,
        time,
        time_unit,
        grace,
        ttl: None,
        tombstones,
    })
}

pub(super) fn read_path(item: &Item) -> Option<(Field, String)> {
    let text = item.read_string()?;
    Some((Field::parse_in_config(item, &text)?, text))
}

pub(super) fn read_positive_millis(item: &Item) -> Option<i64> {
    read_millis(item, 1)
}

fn read_millis(item: &Item, min_millis: u128) -> Option<i64> {
    item.read_parsed(
        &format!("whole milliseconds from {min_millis}ms to 100 years, such as \"30s\" or \"7d\""),
        |text| {
            // Lowercase the text, because `humantime` parses `M` as months.
            let duration = humantime::parse_duration(&text.to_lowercase()).ok()?;
            let is_valid =
                (min_millis..=MAX_MILLIS).contains(&duration.as_millis()) && duration.as_nanos() % 1_000_000 == 0;
            is_valid.then_some(duration.as_millis() as i64)
        },
    )
}

impl StatefulStep {
    /// `None` if the step has no `time` setting.
    pub fn get_time_field(&self) -> Option<&Field> {
        self.time.as_ref().map(|time| &time.0)
    }

    /// The settings that give the stored state its meaning, by name.
    pub fn describe_settings(&self) -> BTreeMap<String, String> {
        let mut settings = match &self.kind {
            StatefulKind::Dedupe => vec![("kind", "dedupe".to_owned())],
            StatefulKind::Window(window) => window.describe_settings(),
            StatefulKind::Process(_) => vec![("kind", "process".to_owned())],
        };
        settings.push(("key", self.key_names.join(", ")));
        settings.push(("time", self.time.as_ref().map_or("timestamp", |time| &time.1).to_owned()));
        settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

impl StepConfig for StatefulStep {
    fn build_operator(&self, module: Option<&Module>, requirements: &mut ValueRequirements) -> Box<dyn Operator> {
        requirements.needs_json |= module.is_some();
        let module_input = module.map(|module| ModuleInput::new(module, requirements));
        Box::new(StatefulOperator { step: self.clone(), module_input })
    }

    fn can_modify_records(&self) -> bool {
        !matches!(self.kind, StatefulKind::Dedupe)
    }

    fn collect_fields_mut(&mut self) -> Vec<&mut Field> {
        let mut fields: Vec<_> = self.key.iter_mut().chain(self.time.as_mut().map(|time| &mut time.0)).collect();
        if let StatefulKind::Window(window) = &mut self.kind {
            fields.extend(window.iter_fields_mut());
        }
        fields
    }

    fn get_module_config(&self) -> Option<&ModuleConfig> {
        if let StatefulKind::Process(config) = &self.kind { Some(config) } else { None }
    }

    fn get_module_config_mut(&mut self) -> Option<&mut ModuleConfig> {
        if let StatefulKind::Process(config) = &mut self.kind { Some(config) } else { None }
    }

    fn as_stateful(&self) -> Option<&StatefulStep> {
        Some(self)
    }
}
