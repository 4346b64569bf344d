//! Reads CSV as spreadsheets save it. The header is the first row with the columns that the pipeline names, which
//! also determines the separator. Each row becomes a JSON object of strings.

use std::collections::HashSet;
use std::io::{BufRead, Read};

use csv::{ByteRecord, Reader, ReaderBuilder};

use super::config::FileTable;
use super::file::LineError;
use super::snapshot::Snapshot;
use super::text::TextReader;
use crate::json::{self, Segment};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows may precede the header.
const MAX_TITLE_ROWS: usize = 100;
/// A row after the text. The parser accepts an unclosed quote, which would include this row in a cell.
const END_ROW: &[u8] = b"\n\xff";

struct Header {
    separator: u8,
    row_index: usize,
    line: usize,
    cells: Vec<String>,
    /// Each separator is followed by a space, which then belongs to no cell.
    is_padded: bool,
}

/// `head` is the start of `text`, in which the header is searched.
pub fn read_csv(
    head: &str,
    text: &mut TextReader,
    config: &FileTable,
    snapshot: &mut Snapshot,
) -> Result<(), LineError> {
    let key_column = match &config.key.segments[..] {
        [Segment::Member(name)] => name,
        _ => return Err((1, format!("the key `{}` is nested, but a CSV file has only columns", config.key.text))),
    };
    let columns: Vec<_> = [key_column].into_iter().chain(&config.columns).map(String::as_str).collect();
    let header = find_header(head.as_bytes(), &columns)?;
    let names = header.resolve_names(&columns).map_err(|reason| (header.line, reason))?;
    let (mut reader, mut record, mut row) = (open_reader(text, header.separator), ByteRecord::new(), Vec::new());
    for row_index in 0.. {
        reader.read_byte_record(&mut record).expect("a `TextReader` cannot fail");
        let build_error = |reason: String| (find_line(TextReader::open(&config.path), &record), reason);
        if record.as_slice() == &END_ROW[1..] {
            break;
        } else if record.as_slice().ends_with(END_ROW) {
            return Err(build_error("a quoted cell is not closed".to_owned()));
        } else if row_index > header.row_index && !record.as_slice().trim_ascii().is_empty() {
            write_row(&names, &record, header.is_padded, &mut row).map_err(build_error)?;
            snapshot.add_json_row(&row).map_err(|reason| build_error(format!("the row {reason}")))?;
        }
    }
    Ok(())
}

fn open_reader(text: impl Read, separator: u8) -> Reader<impl Read> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.chain(END_ROW))
}

/// The reader's position is before the blank lines that it has skipped.
fn find_line(text: impl BufRead, record: &ByteRecord) -> usize {
    let start = record.position().map_or(0, |position| position.byte());
    let bytes = (0u64..).zip(text.bytes().map_while(Result::ok));
    let before = bytes.take_while(|&(offset, byte)| offset < start || matches!(byte, b'\r' | b'\n'));
    let (lf_count, cr_count) = before.fold((0usize, 0usize), |(lf_count, cr_count), (_, byte)| {
        (lf_count + usize::from(byte == b'\n'), cr_count + usize::from(byte == b'\r'))
    });
    1 + lf_count.max(cr_count)
}

fn is_same_name(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

/// Returns the first row with the most of `columns`, which must be all of them.
fn find_header(text: &[u8], columns: &[&str]) -> Result<Header, LineError> {
    let candidates = SEPARATORS.into_iter().flat_map(|separator| {
        let records = open_reader(text, separator).into_byte_records().map_while(Result::ok);
        records.take(MAX_TITLE_ROWS + 1).enumerate().map(move |(row_index, record)| {
            let cells = record.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect();
            let is_padded = record.iter().skip(1).all(|cell| cell.starts_with(b" "));
            Header { separator, row_index, line: find_line(text, &record), cells, is_padded }
        })
    });
    let list_missing = |header: &Header| {
        let is_missing = |column: &&str| !header.cells.iter().any(|cell| is_same_name(cell, column));
        columns.iter().copied().filter(is_missing).collect::<Vec<_>>()
    };
    let header = candidates
        .min_by_key(|header| (list_missing(header).len(), header.line, std::cmp::Reverse(header.cells.len())))
        .expect("there is at least the end row");
    match list_missing(&header).first() {
        Some(column) => Err((header.line, format!("the header has no column `{}`", column.escape_debug()))),
        None => Ok(header),
    }
}

impl Header {
    /// Returns each column's member name. One of `columns` that differs only in letter case replaces it.
    fn resolve_names(&self, columns: &[&str]) -> Result<Vec<String>, String> {
        let mut names = self.cells.clone();
        for &column in columns {
            let matches: Vec<_> = (0..names.len()).filter(|&index| is_same_name(&names[index], column)).collect();
            match matches[..] {
                _ if self.cells.iter().any(|cell| cell == column) => {}
                [index] if !columns.contains(&names[index].as_str()) || names[index] == column => {
                    names[index] = column.to_owned()
                }
                _ => return Err(format!("the column `{}` is ambiguous in letter case", column.escape_debug())),
            }
        }
        while names.pop_if(|name| name.is_empty()).is_some() {}
        let mut seen_names = HashSet::new();
        match names.iter().find(|name| !name.is_empty() && !seen_names.insert(*name)) {
            Some(name) => Err(format!("the header repeats the column `{}`", name.escape_debug())),
            None => Ok(names),
        }
    }
}

/// Omits the columns that have no name.
fn write_row(names: &[String], record: &ByteRecord, is_padded: bool, out: &mut Vec<u8>) -> Result<(), String> {
    if record.len() < names.len() || record.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
        return Err(format!("the row has {} cells, but the header has {}", record.len(), names.len()));
    }
    out.clear();
    for (index, (name, cell)) in names.iter().zip(record).enumerate().filter(|(_, (name, _))| !name.is_empty()) {
        let is_stripped = is_padded && index > 0 && cell.starts_with(b" ");
        let cell = &cell[usize::from(is_stripped)..];
        if is_stripped && cell.starts_with(b"\"") {
            return Err("a quoted cell must follow its separator directly, without a space".to_owned());
        }
        out.push(if out.is_empty() { b'{' } else { b',' });
        json::write_string(out, name.as_bytes());
        out.push(b':');
        json::write_string(out, cell);
    }
    out.push(b'}');
    Ok(())
}
