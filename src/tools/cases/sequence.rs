//! The entries of a case, and the manual clock that they run on.

use super::expected::Expected;
use super::input::{Input, read_input};
use crate::config::{Item, Location, Table, collect_all};
use crate::tools::{Evaluator, Outcome};

/// 2026-01-01T00:00:00Z.
const START_MILLIS: i64 = 1_767_225_600_000;
const MAX_ADVANCE_MILLIS: u128 = 100 * 366 * 86_400_000;

pub struct Entry {
    pub location: Location,
    pub action: Action,
    pub expected: Option<Expected>,
}

pub enum Action {
    Input(Input),
    /// In milliseconds.
    Advance(i64),
    End,
}

pub struct ManualClock {
    /// `None` until the first entry, whose timestamp may be before `START_MILLIS`.
    time: Option<i64>,
    /// Whether a record without a timestamp gets the clock's time.
    sets_timestamps: bool,
}

pub fn read_sequence(item: &Item) -> Option<Vec<Entry>> {
    let (items, mut input_count) = (item.read_list()?, 0);
    if items.is_empty() {
        return item.report_invalid("must have an entry");
    }
    collect_all(items.iter().enumerate().map(|(index, item)| {
        let table = item.read_table()?;
        let expected = table.read_optional("expect", Expected::read);
        let action = read_action(&table, input_count, index + 1 == items.len())?;
        input_count += i64::from(matches!(action, Action::Input(_)));
        Some(Entry { location: item.get_location(), action, expected })
    }))
}

fn read_action(table: &Table, default_offset: i64, is_last: bool) -> Option<Action> {
    match table.get_one_of(&["input", "advance", "end"])? {
        ("input", item) => read_input(&item.read_table()?, default_offset).map(Action::Input),
        ("advance", item) => item.read_parsed("a duration from 1ms to 100 years, such as \"1m\"", |text| {
            // Lowercase the text, because `humantime` parses `M` as months.
            let millis = humantime::parse_duration(&text.to_lowercase()).ok()?.as_millis();
            (1..=MAX_ADVANCE_MILLIS).contains(&millis).then_some(Action::Advance(millis as i64))
        }),
        (_, item) if item.read_bool()? && is_last => Some(Action::End),
        (_, item) => item.report_invalid("must be true, and in the last entry"),
    }
}

impl ManualClock {
    pub fn new(sets_timestamps: bool) -> ManualClock {
        ManualClock { time: None, sets_timestamps }
    }

    /// Returns the combined outcome of the action's record, and of the windows and timers that are then due.
    pub fn run_action(&mut self, action: &Action, evaluator: &mut Evaluator) -> anyhow::Result<Outcome> {
        let previous_time = self.time.unwrap_or(START_MILLIS);
        let time = match action {
            Action::Input(input) => self.time.max(input.get_timestamp()).unwrap_or(START_MILLIS),
            Action::Advance(millis) => previous_time + millis,
            Action::End => previous_time,
        };
        self.time = Some(time);
        // The manual clock does not follow the event times in value fields, so it alone would reject them as future.
        evaluator.get_state_mut().manual_time = Some(time.max(jiff::Timestamp::now().as_millisecond()));
        let mut outcome = match action {
            Action::Input(input) => {
                let batch = input.copy_with_timestamp(input.get_timestamp().or(self.sets_timestamps.then_some(time)));
                evaluator.evaluate_batch_as(&batch, input.is_predecoded)?.remove(0)
            }
            Action::Advance(millis) => {
                evaluator.advance_time(*millis);
                Outcome::create_empty()
            }
            Action::End => Outcome::create_empty(),
        };
        for generated in evaluator.fire_timers(matches!(action, Action::End))? {
            outcome.merge_outcome(generated);
        }
        Ok(outcome)
    }
}

impl Entry {
    /// Without `expect`, only poison is a mismatch: it would otherwise be reported as a wrong result of a later entry.
    pub fn find_mismatches(&self, actual: &Outcome) -> Vec<String> {
        match &self.expected {
            Some(expected) => expected.find_mismatches(actual),
            None if actual.outcome == "poison" => vec![format!("expected no poison, got {}", actual.format_summary())],
            None => Vec::new(),
        }
    }
}
