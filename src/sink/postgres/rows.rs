//! Converts events to rows of text, and groups the rows into few statements.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::sql::format_identifier;
use super::target::Target;
use super::value::{self, ColumnKind};
use crate::json::{Cursor, Span};
use crate::record::Message;

/// Limits on the number of unmapped members that are logged, and on the length of each name.
const MAX_IGNORED_MEMBERS: usize = 32;
const MAX_NAME_BYTES: usize = 64;

/// The JSON members that have been logged as having no column.
#[derive(Default)]
pub struct IgnoredMembers(BTreeSet<Vec<u8>>);

impl IgnoredMembers {
    fn warn_once(&mut self, name: &[u8], target: &Target) {
        let name = &name[..name.len().min(MAX_NAME_BYTES)];
        if self.0.len() < MAX_IGNORED_MEMBERS && !self.0.contains(name) {
            let member = format_identifier(&String::from_utf8_lossy(name));
            tracing::warn!("{} has no column for the member {member}, which is ignored", target.name);
            self.0.insert(name.to_owned());
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Absent,
    Null,
    Text(Span),
}

pub struct Rows<'a> {
    pub target: &'a Target,
    text: Vec<u8>,
    /// In row-major order, one per target column.
    cells: Vec<Cell>,
    is_tombstone: Vec<bool>,
    /// For each column, whether the current row has a member of exactly its name.
    is_exact: Vec<bool>,
    lowercase: Vec<u8>,
}

/// Rows that one statement can write.
#[derive(Debug, PartialEq)]
pub struct RowGroup {
    pub rows: Vec<usize>,
    /// The columns for which any of the rows has a member.
    pub columns: Vec<usize>,
    /// For each target column, whether it is absent in any of the rows. With a key, NULL in such a column means absent.
    pub has_absent: Vec<bool>,
}

impl<'a> Rows<'a> {
    pub fn new(target: &'a Target) -> Rows<'a> {
        let (text, cells, is_tombstone, lowercase) = Default::default();
        Rows { target, text, cells, is_tombstone, is_exact: vec![false; target.columns.len()], lowercase }
    }

    pub fn len(&self) -> usize {
        self.is_tombstone.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.text.len() + size_of_val(&self.cells[..])
    }

    fn get_row(&self, row: usize) -> &[Cell] {
        let width = self.target.columns.len();
        &self.cells[row * width..][..width]
    }

    /// Appends an event, or returns the reason that it cannot be converted to a row.
    pub fn push(&mut self, message: Message, ignored: &mut IgnoredMembers) -> Result<(), String> {
        let (start, is_tombstone) = (self.cells.len(), message.value().is_none());
        self.cells.resize(start + self.target.columns.len(), Cell::Absent);
        let json = message.value().or(message.key()).unwrap_or(b"null");
        self.parse_row(start, json, is_tombstone, ignored).inspect_err(|_| self.cells.truncate(start))?;
        self.is_tombstone.push(is_tombstone);
        Ok(())
    }

    fn parse_row(
        &mut self,
        start: usize,
        json: &[u8],
        is_tombstone: bool,
        ignored: &mut IgnoredMembers,
    ) -> Result<(), String> {
        let (target, mut cursor, mut index_hint) = (self.target, Cursor::new(json), 0);
        if cursor.enter_container(b'{') {
            self.is_exact.fill(false);
            while let Some(name) = cursor.next_member() {
                let value = cursor.read_value();
                match target.find_column(&name, index_hint, &mut self.lowercase) {
                    Some((column, is_exact)) => {
                        index_hint = column + 1;
                        if (is_exact || !self.is_exact[column]) && (!is_tombstone || target.key.contains(&column)) {
                            self.is_exact[column] = is_exact;
                            self.cells[start + column] = self.convert_cell(column, value)?;
                        }
                    }
                    None if is_tombstone => {}
                    None => ignored.warn_once(&name, target),
                }
            }
        } else if !is_tombstone {
            let found = if cursor.peek_byte() == b'[' { "a JSON array, " } else { "" };
            return Err(format!("the value is {found}not an object, so it has no members for the columns"));
        } else if let [column] = target.key[..] {
            self.cells[start + column] = self.convert_cell(column, cursor.read_value())?;
        }
        let row = &self.cells[start..];
        if let Some(&column) = target.key.iter().find(|&&column| !matches!(row[column], Cell::Text(_))) {
            let subject = if is_tombstone { "tombstone" } else { "event" };
            return Err(format!(
                "the {subject} has no value for the key column {}",
                format_identifier(&target.columns[column].name)
            ));
        }
        if let Some(column) =
            target.version_column.filter(|&column| !is_tombstone && !matches!(row[column], Cell::Text(_)))
        {
            return Err(format!(
                "the event has no value for the `version_column` {}",
                format_identifier(&target.columns[column].name)
            ));
        }
        if row.iter().all(|&cell| cell == Cell::Absent) {
            return Err(format!("the event has no value for any column of {}", target.name));
        }
        Ok(())
    }

    #[inline]
    fn convert_cell(&mut self, column: usize, json: &[u8]) -> Result<Cell, String> {
        if json == b"null" {
            return Ok(Cell::Null);
        }
        let (column, start) = (&self.target.columns[column], self.text.len());
        value::write_value(&mut self.text, json, column.kind, column.is_array)
            .map_err(|reason| format!("the value for column {} {reason}", format_identifier(&column.name)))?;
        Ok(Cell::Text(Span::new(start, self.text.len())))
    }

    /// Whether the texts alone prove that no two rows have the same key, which saves a query.
    pub fn has_distinct_keys(&self) -> bool {
        let [index] = self.target.key[..] else { return false };
        let (column, mut keys) = (&self.target.columns[index], HashSet::with_capacity(self.len()));
        // No other text has the same value as a canonical one.
        let is_canonical = |text: &[u8]| match column.kind {
            _ if column.is_array => false,
            ColumnKind::Integer => text == b"0" || !text.starts_with(b"0") && text.iter().all(u8::is_ascii_digit),
            _ => column.declared_type == "text" && column.collation.is_empty(),
        };
        (0..self.len()).all(|row| self.get_text(row, index).is_some_and(|text| is_canonical(text) && keys.insert(text)))
    }

    /// Reduces each key to its last tombstone and the fewest rows that are equivalent to its later events. `duplicates`
    /// has the rows of each key that has several, the highest version first. Returns the rows to delete, and rounds of
    /// rows to write, in each of which a key occurs once.
    pub fn deduplicate(&mut self, duplicates: &[Vec<usize>]) -> (Vec<usize>, Vec<Vec<usize>>) {
        let (mut is_first_round, mut rounds) = (vec![true; self.len()], vec![Vec::new()]);
        for rows in duplicates {
            let tombstone = rows.iter().copied().filter(|&row| self.is_tombstone[row]).max();
            rows.iter().for_each(|&row| is_first_round[row] = Some(row) == tombstone);
            let upserts = self.merge_upserts(rows.iter().copied().filter(|&row| Some(row) > tombstone).collect());
            rounds.resize(rounds.len().max(upserts.len()), Vec::new());
            rounds.iter_mut().skip(1).zip(upserts.iter().skip(1)).for_each(|(round, &row)| round.push(row));
            upserts.first().into_iter().for_each(|&row| is_first_round[row] = true);
        }
        let deleted;
        (deleted, rounds[0]) =
            (0..self.len()).filter(|&row| is_first_round[row]).partition(|&row| self.is_tombstone[row]);
        (deleted, rounds)
    }

    /// `rows` have the same key, the highest version first. Returns the rows to write, in order.
    fn merge_upserts(&mut self, mut rows: Vec<usize>) -> Vec<usize> {
        let Some(&newest) = rows.first() else { return rows };
        rows.sort_unstable();
        if self.target.ignores_conflicts {
            return vec![rows[0]];
        }
        if self.target.version_column.is_some() {
            // If the newest omits a column that another sets, only the stored version decides which of them apply.
            let is_overwritten = |&row: &usize| {
                self.get_row(row)
                    .iter()
                    .zip(self.get_row(newest))
                    .all(|(&old, &new)| old == Cell::Absent || new != Cell::Absent)
            };
            return if rows.iter().all(is_overwritten) { vec![newest] } else { rows };
        }
        let width = self.target.columns.len();
        for pair in rows.windows(2) {
            for column in 0..width {
                if self.cells[pair[1] * width + column] == Cell::Absent {
                    self.cells[pair[1] * width + column] = self.cells[pair[0] * width + column];
                }
            }
        }
        rows.split_off(rows.len() - 1)
    }

    /// Groups `rows` by statement. NULL can represent an absent member, so most rows share a statement. It cannot if
    /// the column has a default, or if an update must distinguish it from an explicit null.
    pub fn group_rows(&self, rows: &[usize]) -> Vec<RowGroup> {
        let (columns, updates) = (&self.target.columns, !self.target.key.is_empty());
        let has_null = |column: usize| rows.iter().any(|&row| self.get_row(row)[column] == Cell::Null);
        let grouping_columns: Vec<_> =
            (0..columns.len()).filter(|&column| columns[column].has_default || updates && has_null(column)).collect();
        let (mut groups, mut group_indexes) = (Vec::<Vec<usize>>::new(), HashMap::<Vec<bool>, usize>::new());
        let mut absences = Vec::new();
        for &row in rows {
            absences.clear();
            absences.extend(grouping_columns.iter().map(|&column| self.get_row(row)[column] == Cell::Absent));
            if let Some(&position) = group_indexes.get(&absences) {
                groups[position].push(row);
            } else {
                group_indexes.insert(absences.clone(), groups.len());
                groups.push(vec![row]);
            }
        }
        groups.into_iter().map(|rows| self.build_row_group(rows)).collect()
    }

    fn build_row_group(&self, rows: Vec<usize>) -> RowGroup {
        let mut absent = vec![0; self.target.columns.len()];
        for &row in &rows {
            absent
                .iter_mut()
                .zip(self.get_row(row))
                .for_each(|(count, &cell)| *count += usize::from(cell == Cell::Absent));
        }
        let columns = (0..absent.len()).filter(|&column| absent[column] < rows.len()).collect();
        RowGroup { rows, columns, has_absent: absent.iter().map(|&count| count > 0).collect() }
    }

    #[inline]
    pub fn get_text(&self, row: usize, column: usize) -> Option<&[u8]> {
        if let Cell::Text(span) = self.get_row(row)[column] { span.get_slice(&self.text) } else { None }
    }

    /// Returns one column of `rows` as a parameter of type `text[]`.
    pub fn to_text_array(&self, rows: &[usize], column: usize) -> Vec<Option<Cow<'_, str>>> {
        rows.iter().map(|&row| self.get_text(row, column).map(String::from_utf8_lossy)).collect()
    }

    /// Encodes `rows` in COPY's text format.
    pub fn to_copy_text(&self, rows: &[usize], columns: &[usize]) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.text.len() / self.len() * rows.len() + 3 * rows.len() * columns.len());
        for &row in rows {
            for (position, &column) in columns.iter().enumerate() {
                if let Some(text) = self.get_text(row, column) {
                    let start = out.len();
                    out.extend_from_slice(text);
                    // Without an early exit, the compiler vectorizes this loop.
                    if text.iter().fold(false, |any, &byte| any | (byte < b' ') | (byte == b'\\')) {
                        value::escape_in_place(&mut out, start, get_copy_escape);
                    }
                } else {
                    out.extend_from_slice(b"\\N");
                }
                out.push(if position + 1 == columns.len() { b'\n' } else { b'\t' });
            }
        }
        out
    }
}

fn get_copy_escape(byte: u8) -> Option<u8> {
    match byte {
        b'\\' => Some(b'\\'),
        b'\n' => Some(b'n'),
        b'\r' => Some(b'r'),
        b'\t' => Some(b't'),
        _ => None,
    }
}
