//! The `[[case]]` tables of a pipeline, each with input records and their expected outcomes.

mod expected;
mod initial_state;
mod input;
mod sequence;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use expected::Expected;
use initial_state::InitialState;
use input::{read_input, read_json_or_text};
use sequence::{Action, Entry, ManualClock, read_sequence};
use serde::Serialize;

use super::{Evaluator, Outcome};
use crate::config::{ConfigErrors, Connections, Item, Table, collect_all, suggest_name};
use crate::pipeline::Spec;
use crate::process::{Plan, StateContext};
use crate::record::Batch;
use crate::state::Channels;
use crate::table::Rows;

pub struct Case {
    name: String,
    location: String,
    entries: Vec<Entry>,
    /// False if the case has one `input` instead of a `sequence`.
    is_sequence: bool,
    /// The rows of lookup tables, by table name.
    tables: BTreeMap<String, Rows>,
    initial_states: Vec<InitialState>,
}

#[derive(Serialize)]
pub struct CaseResult {
    pub name: String,
    pub location: String,
    pub passed: bool,
    pub problems: Vec<String>,
    pub actual: Actual,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Actual {
    Single(Box<Outcome>),
    /// One outcome for each entry.
    Sequence(Vec<Outcome>),
}

impl Actual {
    /// Returns one line for each row that a Postgres sink would write or delete.
    pub fn format_rows(&self) -> Vec<String> {
        match self {
            Actual::Single(outcome) => outcome.format_rows(),
            Actual::Sequence(outcomes) => outcomes.iter().flat_map(Outcome::format_rows).collect(),
        }
    }
}

/// Resolves a project directory to its `pipeline.toml`. Any other `path` is returned unchanged.
pub fn resolve_pipeline_file(path: &Path) -> PathBuf {
    if path.is_dir() { path.join("pipeline.toml") } else { path.to_owned() }
}

pub fn load_cases(file: &Path) -> Result<(Spec, Vec<Case>), ConfigErrors> {
    load_and_validate(file, Connections::Required)
}

/// Like [`load_cases`], but connection variables may be unset. The spec is then usable only for [`run_cases`].
pub fn load_cases_offline(file: &Path) -> Result<(Spec, Vec<Case>), ConfigErrors> {
    load_and_validate(file, Connections::Optional)
}

fn load_and_validate(file: &Path, connections: Connections) -> Result<(Spec, Vec<Case>), ConfigErrors> {
    let (spec, cases) = Spec::load_with(file, connections, read_cases)?;
    let states = cases.iter().flat_map(|case| &case.initial_states);
    let errors = ConfigErrors(states.filter_map(|state| state.find_config_error(&spec.plan_config)).collect());
    errors.into_result(Some((spec, cases)))
}

fn read_cases(root: &Table) -> Option<Vec<Case>> {
    let tables = root.get("table").filter(Item::is_table).and_then(|item| item.read_table());
    let table_names: Vec<_> = tables.iter().flat_map(Table::get_entries).map(|(name, _)| name).collect();
    root.get("case").map_or(Some(Vec::new()), |item| item.read_each(|item| Case::read(item, &table_names)))
}

/// A lookup table for which a case has no rows has those of its file, or is empty.
pub fn run_cases(spec: &Spec, cases: &[Case]) -> anyhow::Result<Vec<CaseResult>> {
    let mut evaluator = Evaluator::new(Plan::new(spec.plan_config.clone(), None)?, &spec.sinks)?;
    let (tables, mut results) = (&spec.plan_config.tables, Vec::new());
    let mut has_default_rows = vec![false; tables.len()];
    for case in cases {
        for (table, has_default_rows) in tables.iter().zip(&mut has_default_rows) {
            let rows = case.tables.get(&table.name);
            if rows.is_some() || !*has_default_rows && !spec.load_file_table(&table.name)? {
                table.replace_rows(rows.cloned().unwrap_or_default());
            }
            *has_default_rows = rows.is_none();
        }
        results.push(case.run_case(&mut evaluator)?);
    }
    Ok(results)
}

impl Case {
    fn read(item: &Item, table_names: &[&str]) -> Option<Case> {
        let table = item.read_table()?;
        let name = table.read_optional("name", |item| item.read_verbatim()).unwrap_or("unnamed");
        let sequence = table.get("sequence");
        let entries = match &sequence {
            Some(sequence) => read_sequence(sequence),
            None => read_single_entry(&table).map(|entry| vec![entry]),
        };
        let tables = table.get("tables").map_or(Some(BTreeMap::new()), |item| read_tables(&item, table_names));
        let initial_states = table.get("state").map_or(Some(Vec::new()), |item| InitialState::read_all(&item));
        Some(Case {
            name: name.to_owned(),
            location: item.get_location().to_string(),
            entries: entries?,
            is_sequence: sequence.is_some(),
            tables: tables?,
            initial_states: initial_states?,
        })
    }

    /// Yields each input that is not expected to be poison, and whether it is JSON regardless of the decoder's format.
    pub fn iter_valid_inputs(&self) -> impl Iterator<Item = (&Batch, bool)> {
        self.entries.iter().filter_map(|entry| match (&entry.action, &entry.expected) {
            (_, Some(Expected::Poison(_))) => None,
            (Action::Input(input), _) => Some((&input.batch, input.is_predecoded)),
            _ => None,
        })
    }

    fn run_case(&self, evaluator: &mut Evaluator) -> anyhow::Result<CaseResult> {
        let config = &evaluator.plan().config;
        let mut clock = ManualClock::new(self.is_sequence || config.is_stateful());
        let empty_state = StateContext::create_offline(config, Channels::Discovered);
        *evaluator.get_state_mut() = empty_state;
        self.initial_states.iter().try_for_each(|state| state.write_values(evaluator))?;
        let (mut outcomes, mut problems) = (Vec::new(), Vec::new());
        for (index, entry) in self.entries.iter().enumerate() {
            let outcome = clock.run_action(&entry.action, evaluator)?;
            let label =
                if self.is_sequence { format!("entry {} ({}): ", index + 1, entry.location) } else { String::new() };
            problems.extend(entry.find_mismatches(&outcome).iter().map(|problem| format!("{label}{problem}")));
            outcomes.push(outcome);
        }
        Ok(CaseResult {
            name: self.name.clone(),
            location: self.location.clone(),
            passed: problems.is_empty(),
            problems,
            actual: if self.is_sequence {
                Actual::Sequence(outcomes)
            } else {
                Actual::Single(Box::new(outcomes.remove(0)))
            },
        })
    }
}

fn read_single_entry(table: &Table) -> Option<Entry> {
    let input = table.read_required("input", |item| read_input(&item.read_table()?, 0));
    let expected = table.read_required("expect", Expected::read);
    Some(Entry { location: table.item().get_location(), action: Action::Input(input?), expected: Some(expected?) })
}

fn read_tables(item: &Item, table_names: &[&str]) -> Option<BTreeMap<String, Rows>> {
    let read_row = |(key, item): (&str, Item)| {
        Some((Box::from(key.as_bytes()), read_json_or_text(&item)?.into_bytes().into_boxed_slice()))
    };
    let tables = collect_all(item.read_table()?.get_entries().into_iter().map(|(name, item)| {
        if !table_names.contains(&name) {
            let help = match suggest_name(name, table_names.iter().copied()) {
                Some(suggestion) => format!("did you mean `{suggestion}`?"),
                None => format!("define it in [table.{}]", name.escape_debug()),
            };
            return item.report_invalid_with_help("is not a lookup table of this pipeline", help);
        }
        let rows = collect_all(item.read_table()?.get_entries().into_iter().map(read_row))?;
        Some((name.to_owned(), rows.into_iter().collect::<Rows>()))
    }))?;
    Some(tables.into_iter().collect())
}
