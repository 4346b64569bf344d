//! A `where` table.

use super::event_view::EventView;
use crate::config::{Item, Location, Table, collect_all};
use crate::json::{Comparison, Constant, Predicate};
use crate::record::{Field, Scope};

const COMPARISONS: [(&str, Comparison); 4] = [
    ("gt", Comparison::Greater),
    ("gte", Comparison::GreaterOrEqual),
    ("lt", Comparison::Less),
    ("lte", Comparison::LessOrEqual),
];
const OPERATORS: [&str; 8] = ["in", "not", "gt", "gte", "lt", "lte", "exists", "matches"];

/// A conjunction of field tests and, optionally, one disjunction.
#[derive(Clone, Debug, Default)]
pub struct Condition {
    tests: Vec<(Field, Predicate)>,
    /// For each test, its path text and location in the config file.
    origins: Vec<(String, Location)>,
    /// The entries of `any`, of which one must match. Empty if there is no `any`.
    alternatives: Vec<Condition>,
    tombstones: TombstonePolicy,
}

/// How a step or sink handles a tombstone.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TombstonePolicy {
    /// As `Call`, except that a filter module is not called for a delete-only tombstone.
    #[default]
    Unspecified,
    Call,
    Pass,
    Drop,
}

impl TombstonePolicy {
    pub fn read(table: &Table) -> TombstonePolicy {
        let choices =
            [("call", TombstonePolicy::Call), ("pass", TombstonePolicy::Pass), ("drop", TombstonePolicy::Drop)];
        table.read_optional("tombstones", |item| item.read_choice(&choices)).unwrap_or_default()
    }
}

/// Ordered so that a conjunction is the minimum of its operands, and a disjunction the maximum.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MatchResult {
    No,
    /// A tombstone that fails only tests of `value.*`. The row that it deletes may have passed them.
    DeleteOnly,
    Yes,
}

impl Condition {
    pub fn read(item: &Item, scope: Scope) -> Option<Condition> {
        // TOML parses an unquoted `value.amount` as a nested table, which is part of the path and holds no operators.
        let is_path = |name: &str, item: &Item| {
            let get_entries = || item.read_table().map(|table| table.get_entries()).unwrap_or_default();
            let is_operator = |name| OPERATORS.contains(&name) || ["eq", "ne", "neq", "ge", "le"].contains(&name);
            !item.is_inline_table()
                && !name.contains(['.', '['])
                && !get_entries().iter().any(|entry| is_operator(entry.0))
        };
        let mut entries = item.flatten_table(&is_path)?;
        let any_entry = entries.iter().position(|entry| entry.0 == "any").map(|index| entries.remove(index));
        let alternatives = any_entry.map_or(Some(Vec::new()), |(_, item)| read_alternatives(&item, scope));
        let entries = collect_all(entries.into_iter().map(|(path, item)| {
            let field = Field::parse_strict(&path, scope)
                .map_err(|error| item.report_invalid::<()>(format!("has an invalid path: {error}")))
                .ok();
            let tests = read_tests(&item, field == Some(Field::Timestamp));
            let (field, origin) = (field?, (path, item.get_location()));
            Some(tests?.into_iter().map(move |test| ((field.clone(), test), origin.clone())))
        }))?;
        let (tests, origins) = entries.into_iter().flatten().unzip();
        Some(Condition { tests, origins, alternatives: alternatives?, tombstones: TombstonePolicy::Unspecified })
    }

    pub fn with_tombstones(self, tombstones: TombstonePolicy) -> Condition {
        Condition { tombstones, ..self }
    }

    pub fn iter_fields_mut(&mut self) -> Box<dyn Iterator<Item = &mut Field> + '_> {
        let nested_fields = self.alternatives.iter_mut().flat_map(Condition::iter_fields_mut);
        Box::new(self.tests.iter_mut().map(|entry| &mut entry.0).chain(nested_fields))
    }

    /// Tests that together imply the condition: its own, and those of its first alternative.
    pub fn list_sufficient_tests(&self) -> Vec<&(Field, Predicate)> {
        self.tests.iter().chain(self.alternatives.iter().take(1).flat_map(Condition::list_sufficient_tests)).collect()
    }

    pub fn alternatives(&self) -> &[Condition] {
        &self.alternatives
    }

    /// The tests outside `any`.
    pub fn tests(&self) -> &[(Field, Predicate)] {
        &self.tests
    }

    pub fn origins(&self) -> &[(String, Location)] {
        &self.origins
    }

    pub fn is_empty(&self) -> bool {
        self.tests.is_empty() && self.alternatives.is_empty()
    }

    pub fn needs_decoding(&self, decodes_keys: bool) -> bool {
        self.tests.iter().any(|entry| entry.0.is_value() || decodes_keys && matches!(entry.0, Field::Key(_)))
            || self.alternatives.iter().any(|alternative| alternative.needs_decoding(decodes_keys))
    }

    #[inline]
    pub fn evaluate(&self, view: EventView) -> MatchResult {
        if view.is_tombstone() {
            return self.evaluate_tombstone(view);
        }
        if self.matches_event(view) { MatchResult::Yes } else { MatchResult::No }
    }

    #[inline]
    fn matches_event(&self, view: EventView) -> bool {
        self.tests.iter().all(|(field, test)| view.passes_test(field, test))
            && (self.alternatives.is_empty() || self.alternatives.iter().any(|other| other.matches_event(view)))
    }

    fn evaluate_tombstone(&self, view: EventView) -> MatchResult {
        let test_results = self.tests.iter().map(|(field, test)| match view.passes_test(field, test) {
            true => MatchResult::Yes,
            false if field.is_value() => MatchResult::DeleteOnly,
            false => MatchResult::No,
        });
        let any_result = self.alternatives.iter().map(|alternative| alternative.evaluate_tombstone(view)).max();
        let tests_value_itself =
            self.tests.iter().any(|(field, _)| matches!(field, Field::Value(path, _) if path.is_empty()));
        match (self.tombstones, test_results.chain(any_result).min().unwrap_or(MatchResult::Yes)) {
            (TombstonePolicy::Pass, _) => MatchResult::Yes,
            (TombstonePolicy::Drop, _) => MatchResult::No,
            (_, MatchResult::DeleteOnly) if tests_value_itself => MatchResult::No,
            (_, result) => result,
        }
    }
}

fn read_alternatives(item: &Item, scope: Scope) -> Option<Vec<Condition>> {
    let items = item.read_list()?;
    if items.is_empty() {
        return item.report_invalid("must list at least one condition");
    }
    collect_all(items.iter().map(|item| match Condition::read(item, scope)? {
        condition if condition.is_empty() => item.report_invalid("has an empty condition, which matches every record"),
        condition => Some(condition),
    }))
}

fn read_tests(item: &Item, is_timestamp: bool) -> Option<Vec<Predicate>> {
    let read_constant = |item: &Item| {
        if is_timestamp && item.is_string() { item.read_time().map(Constant::Time) } else { item.read_constant() }
    };
    if item.is_list() {
        return item
            .report_invalid_with_help("cannot equal a list", "to match any of several values, write { in = [ … ] }");
    }
    if !item.is_table() {
        return Some(vec![Predicate::In(vec![read_constant(item)?])]);
    }
    let table = item.read_table()?;
    if table.is_empty() {
        return item.report_invalid(format!("needs one of {}", OPERATORS.join(", ")));
    }
    let mut tests = vec![
        table.get("in").map(|item| item.read_each(read_constant).map(Predicate::In)),
        table.get("not").map(|item| match item.is_list() {
            true => item.read_each(read_constant).map(|constants| Predicate::Not(vec![Predicate::In(constants)])),
            false => read_tests(&item, is_timestamp).map(Predicate::Not),
        }),
        table.get("exists").map(|item| {
            Some(if item.read_bool()? { Predicate::Exists } else { Predicate::Not(vec![Predicate::Exists]) })
        }),
        table.get("matches").map(|item| item.read_regex(regex::bytes::Regex::new).map(Predicate::Matches)),
    ];
    for (name, comparison) in COMPARISONS {
        tests
            .push(table.get(name).map(|item| Some(Predicate::Compare(comparison, read_constant(&item)?.into_bound()))));
    }
    collect_all(tests.into_iter().flatten())
}
