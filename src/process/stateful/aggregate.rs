//! The `aggregate` table of a window. No result depends on the order in which the events arrive.

use serde::{Deserialize, Serialize};

use super::decimal::Decimal;
use super::dedupe::shorten_key;
use super::distinct_set::DistinctSet;
use super::settings::read_path;
use super::{EventError, KeyedEvent};
use crate::config::{Item, collect_all};
use crate::json::{self, compare_numbers, is_decimal_number};
use crate::process::event_view::EventView;
use crate::process::table_rows::write_lookup_key;
use crate::record::Field;
use crate::state::{StateError, Table};

const FUNCTIONS: [(&str, Function); 8] = [
    ("count", Function::Count),
    ("sum", Function::Sum),
    ("avg", Function::Average),
    ("min", Function::Min),
    ("max", Function::Max),
    ("first", Function::First),
    ("last", Function::Last),
    ("count_distinct", Function::CountDistinct),
];
const RESERVED_NAMES: [&str; 3] = ["key", "window_start", "window_end"];

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Count,
    Sum,
    Average,
    Min,
    Max,
    First,
    Last,
    CountDistinct,
}

#[derive(Clone)]
pub struct Aggregate {
    pub name: String,
    function: Function,
    /// `None` counts every event.
    pub operand: Option<(Field, String)>,
}

/// The event time, and then the record's partition and offset.
type EventOrder = (i64, i32, i64);

#[derive(Clone, Serialize, Deserialize)]
pub enum Accumulator {
    /// Every operand has been null.
    Empty,
    Count(u64),
    Sum {
        sum: Decimal,
        count: u64,
    },
    /// For `min` and `max`.
    Number(Vec<u8>),
    /// For `first` and `last`.
    Json(EventOrder, Vec<u8>),
    Set(DistinctSet),
}

impl Aggregate {
    pub fn read_all(item: &Item) -> Option<Vec<Aggregate>> {
        let entries = item.read_table()?.get_entries();
        if entries.is_empty() {
            return item.report_invalid_with_help("must have an entry", "such as { count = \"count\" }");
        }
        collect_all(entries.iter().map(|(name, item)| Aggregate::read(name, item)))
    }

    fn read(name: &str, item: &Item) -> Option<Aggregate> {
        if RESERVED_NAMES.contains(&name) {
            return item.report_invalid("has the name of a field that every window has");
        }
        let (function, operand) = match item.is_table() {
            true => {
                let (key, path) = item.read_table()?.get_one_of(&FUNCTIONS.map(|function| function.0))?;
                (FUNCTIONS.iter().find(|function| function.0 == key)?.1, Some(read_path(&path)?))
            }
            false => {
                let expected = "\"count\", or a function of a path such as { sum = \"value.amount\" }";
                (
                    item.read_parsed(expected, |text| text.eq_ignore_ascii_case("count").then_some(Function::Count))?,
                    None,
                )
            }
        };
        Some(Aggregate { name: name.to_owned(), function, operand })
    }

    /// Such as `sum(value.amount)`.
    pub fn describe_function(&self) -> String {
        format!("{}({})", FUNCTIONS[self.function as usize].0, self.operand.as_ref().map_or("", |operand| &operand.1))
    }

    /// Replaces `buffer` with the operand. Returns false if it is missing or null.
    #[inline]
    pub fn read_operand(&self, view: EventView, buffer: &mut Vec<u8>) -> Result<bool, String> {
        buffer.clear();
        let Some((field, name)) = &self.operand else { return Ok(true) };
        if self.function == Function::CountDistinct {
            let is_present = write_lookup_key(view, field, buffer);
            shorten_key(buffer);
            return Ok(is_present);
        }
        view.write_json(field, buffer);
        if buffer == b"null" || matches!(self.function, Function::Count | Function::First | Function::Last) {
            return Ok(buffer != b"null");
        }
        // The JSON of a schema's 64-bit integer or decimal may be a string.
        if buffer[0] == b'"' && view.has_numeric_type(field) {
            *buffer = json::unquote_string(buffer).into_owned();
        }
        match is_decimal_number(buffer) {
            true => Ok(true),
            false => Err(format!(
                "`{}` is not a number, which {} requires",
                name.escape_debug(),
                FUNCTIONS[self.function as usize].0
            )),
        }
    }

    #[inline]
    pub fn add_event(
        &self,
        accumulator: &mut Accumulator,
        table: &mut Table,
        event: KeyedEvent,
        buffer: &mut Vec<u8>,
    ) -> Result<(), EventError> {
        if !self.read_operand(event.view, buffer)? {
            return Ok(());
        }
        let parse_operand = || {
            let describe_error =
                || format!("the operand of {} has too many digits", self.describe_function().escape_debug());
            Decimal::parse(buffer).ok_or_else(describe_error)
        };
        let single = match self.function {
            Function::Count => Accumulator::Count(1),
            Function::Sum | Function::Average => Accumulator::Sum { sum: parse_operand()?, count: 1 },
            Function::Min | Function::Max if json::validate_json(buffer).is_ok() => Accumulator::Number(buffer.clone()),
            Function::Min | Function::Max => {
                let mut text = Vec::new();
                parse_operand()?.write_json(&mut text);
                Accumulator::Number(text)
            }
            Function::First | Function::Last => {
                Accumulator::Json((event.time, event.view.batch.partition, event.view.get_offset()), buffer.clone())
            }
            Function::CountDistinct => {
                let mut set =
                    if let Accumulator::Set(set) = accumulator { std::mem::take(set) } else { DistinctSet::default() };
                set.add_value(table, buffer)?;
                *accumulator = Accumulator::Set(set);
                return Ok(());
            }
        };
        Ok(self.merge_accumulator(accumulator, table, single)?)
    }

    #[inline]
    pub fn merge_accumulator(
        &self,
        target: &mut Accumulator,
        table: &mut Table,
        other: Accumulator,
    ) -> Result<(), StateError> {
        use Accumulator::{Count, Json, Number, Set, Sum};
        match (&mut *target, other) {
            (Count(count), Count(other)) => *count += other,
            (Sum { sum, count }, Sum { sum: other, count: other_count }) => {
                (*sum, *count) = (sum.add(&other), *count + other_count)
            }
            (Number(text), Number(other)) => {
                let order = compare_numbers(&other, text);
                let order = if self.function == Function::Max { order.reverse() } else { order };
                if order.then_with(|| other.cmp(text)).is_lt() {
                    *text = other;
                }
            }
            (Json(order, _), Json(other_order, json)) => {
                if (other_order < *order) == (self.function == Function::First) {
                    *target = Json(other_order, json);
                }
            }
            (Set(set), Set(other)) => set.merge_set(table, other)?,
            (_, Accumulator::Empty) => {}
            (_, other) => *target = other,
        }
        Ok(())
    }

    pub fn write_result(&self, accumulator: &Accumulator, out: &mut Vec<u8>) {
        match accumulator {
            Accumulator::Empty if matches!(self.function, Function::Count | Function::CountDistinct) => out.push(b'0'),
            Accumulator::Empty => out.extend_from_slice(b"null"),
            Accumulator::Count(count) | Accumulator::Set(DistinctSet { count, .. }) => json::write_integer(out, *count),
            Accumulator::Sum { sum, count } if self.function == Function::Average => sum.write_quotient(*count, out),
            Accumulator::Sum { sum, .. } => sum.write_json(out),
            Accumulator::Number(json) | Accumulator::Json(_, json) => json::write_compact(out, json),
        }
    }
}
