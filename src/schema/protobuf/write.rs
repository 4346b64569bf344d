//! Writes indexed messages as JSON. A value that a later one overrides is not validated.

use std::cell::RefCell;
use std::ops::Range;

use super::program::{Field, FieldSelection, Kind, Message, Program, Shape};
use super::wire::{self, DecodeError, Entry, build_error};
use super::{MAX_DEPTH, Reader};
use crate::json::{write_base64, write_float, write_integer, write_utf8};
use crate::protowire::{self, TOO_DEEP};
use crate::schema::TOO_LARGE;

/// The capacity of each scratch list that a thread retains between messages.
const RETAINED_CAPACITY: usize = 1 << 14;

thread_local! {
    static SCRATCH: RefCell<(Vec<Entry>, Vec<Pair>)> = const { RefCell::new((Vec::new(), Vec::new())) };
}

/// A map's key, and the entries of its value.
#[derive(Clone)]
struct Pair {
    key: Entry,
    value: Range<usize>,
}

/// Fails when `out` is longer than `max_length`.
pub fn write_json(reader: &Reader, input: &[u8], out: &mut Vec<u8>, max_length: usize) -> Result<(), DecodeError> {
    if u32::try_from(input.len()).is_err() {
        return Err(TOO_LARGE.into());
    }
    SCRATCH.with_borrow_mut(|(tape, pairs)| {
        tape.push(Entry { bits: input.len() as u64, ..Entry::default() });
        let program = &*reader.program;
        let mut writer = Writer { program, input, tape, pairs, out, max_length, depth: 0 };
        let written = writer.write_message(&program.messages[reader.root], 0..1, &reader.selection);
        let result = written.and_then(|()| writer.check_size());
        tape.clear();
        tape.shrink_to(RETAINED_CAPACITY);
        pairs.clear();
        pairs.shrink_to(RETAINED_CAPACITY);
        result
    })
}

/// Every `Range` parameter of its methods indexes `tape`.
pub struct Writer<'a> {
    pub program: &'a Program,
    pub input: &'a [u8],
    /// The entries of all open messages, outermost first.
    pub tape: &'a mut Vec<Entry>,
    /// The pairs of all open maps, outermost first.
    pairs: &'a mut Vec<Pair>,
    pub out: &'a mut Vec<u8>,
    max_length: usize,
    depth: usize,
}

impl Writer<'_> {
    /// Writes the message that results from merging `parts`.
    pub fn write_message(
        &mut self,
        message: &Message,
        parts: Range<usize>,
        selection: &FieldSelection,
    ) -> Result<(), DecodeError> {
        let entries = self.enter_message(message, parts)?;
        let start = entries.start;
        if let Some(well_known_type) = message.well_known_type {
            self.write_well_known(well_known_type, message, entries, selection)?;
        } else {
            self.out.push(b'{');
            self.write_members(message, entries, selection)?;
            self.write_closing_bracket(b'}');
        }
        self.leave_message(start);
        Ok(())
    }

    #[inline]
    pub fn enter_message(&mut self, message: &Message, parts: Range<usize>) -> Result<Range<usize>, DecodeError> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(build_error(&message.name, TOO_DEEP));
        }
        wire::index_fields(self.tape, self.input, message, parts)
    }

    #[inline]
    pub fn leave_message(&mut self, start: usize) {
        self.depth -= 1;
        self.tape.truncate(start);
    }

    /// Each member is followed by a comma. A field without presence is always written: its absence on the wire means
    /// its default value, which must overwrite an older value in a keyed sink.
    #[inline]
    pub fn write_members(
        &mut self,
        message: &Message,
        mut entries: Range<usize>,
        selection: &FieldSelection,
    ) -> Result<(), DecodeError> {
        for (slot, first_field) in message.fields.iter().enumerate() {
            let is_on_wire = self.tape[entries.clone()]
                .first()
                .is_some_and(|entry| usize::from(message.fields[usize::from(entry.field)].slot) == slot);
            let (index, run) = match is_on_wire {
                true => self.find_first_slot(message, entries.clone()),
                false if first_field.shape == Shape::Explicit || !selection.get_field(slot).is_written() => continue,
                false => (slot, entries.start..entries.start),
            };
            entries.start = run.end;
            let (field, selection) = (&message.fields[index], selection.get_field(index));
            let start = self.out.len();
            if selection.is_written() {
                field.label.write_to(self.out);
            }
            self.write_field(message, field, run, selection)?;
            self.end_item(start, selection)?;
        }
        Ok(())
    }

    /// Returns the index of the field in the first slot of `entries`, and its entries. In a oneof, the last member
    /// wins.
    #[inline]
    pub fn find_first_slot(&self, message: &Message, entries: Range<usize>) -> (usize, Range<usize>) {
        let mut index = usize::from(self.tape[entries.start].field);
        let mut run = entries.start..entries.start + 1;
        for entry in &self.tape[run.end..entries.end] {
            let next = usize::from(entry.field);
            if next != index {
                if message.fields[next].slot != message.fields[index].slot {
                    break;
                }
                (index, run.start) = (next, run.end);
            }
            run.end += 1;
        }
        (index, run)
    }

    /// For a message of two fields and no oneof: the first field's last entry, and all those of the second.
    pub fn split_two_fields(&self, entries: Range<usize>) -> (Entry, Range<usize>) {
        let middle = entries.start + self.tape[entries.clone()].partition_point(|entry| entry.field == 0);
        (self.get_last_entry(entries.start..middle), middle..entries.end)
    }

    #[inline]
    pub fn get_last_entry(&self, run: Range<usize>) -> Entry {
        self.tape[run].last().copied().unwrap_or_default()
    }

    /// Writes the default value if `run` is empty.
    #[inline(always)]
    pub fn write_field(
        &mut self,
        owner: &Message,
        field: &Field,
        run: Range<usize>,
        selection: &FieldSelection,
    ) -> Result<(), DecodeError> {
        match field.shape {
            Shape::Implicit | Shape::Explicit => self.write_singular(owner, field, run, selection),
            Shape::List => self.write_list(owner, field, run, selection),
            Shape::Map(id) => self.write_map(id, run, selection),
        }
    }

    #[inline(always)]
    fn write_singular(
        &mut self,
        owner: &Message,
        field: &Field,
        run: Range<usize>,
        selection: &FieldSelection,
    ) -> Result<(), DecodeError> {
        let program = self.program;
        match field.kind {
            Kind::Message(id) => self.write_message(&program.messages[id], run, selection),
            _ => self.write_scalar(owner, field, self.get_last_entry(run), selection),
        }
    }

    #[inline(never)]
    fn write_list(
        &mut self,
        owner: &Message,
        field: &Field,
        run: Range<usize>,
        selection: &FieldSelection,
    ) -> Result<(), DecodeError> {
        self.out.push(b'[');
        for index in run {
            let (entry, start) = (self.tape[index], self.out.len());
            if !entry.is_packed {
                self.write_singular(owner, field, index..index + 1, selection)?;
                self.end_item(start, selection)?;
                continue;
            }
            let mut packed = protowire::Reader::with_range(self.input, entry.get_payload_range());
            while !packed.is_at_end() {
                let element = packed
                    .read_value(field.number, field.wire_type, MAX_DEPTH)
                    .map_err(|cause| build_field_error(owner, field, cause))?;
                self.write_scalar(owner, field, element.into(), selection)?;
                self.end_item(start, selection)?;
            }
        }
        self.write_closing_bracket(b']');
        Ok(())
    }

    /// Sorting makes duplicate keys adjacent, and the output deterministic.
    #[inline(never)]
    fn write_map(&mut self, id: usize, run: Range<usize>, selection: &FieldSelection) -> Result<(), DecodeError> {
        let (program, input) = (self.program, self.input);
        let pair_type = &program.messages[id];
        let (key_field, value_field) = (&pair_type.fields[0], &pair_type.fields[1]);
        let (tape_start, first) = (self.tape.len(), self.pairs.len());
        for index in run {
            let entries = wire::index_fields(self.tape, input, pair_type, index..index + 1)?;
            let (key, value) = self.split_two_fields(entries);
            self.pairs.push(Pair { key, value });
        }
        let get_sort_key = |pair: &Pair| match key_field.kind {
            Kind::String => (0, &input[pair.key.get_payload_range()]),
            kind => (kind.normalize_bits(pair.key.bits), &input[..0]),
        };
        self.pairs[first..].sort_unstable_by_key(|pair| (get_sort_key(pair), pair.value.start, pair.value.end));

        let is_quoted = matches!(key_field.kind, Kind::String | Kind::Int64 | Kind::Uint64 | Kind::Sint64);
        let quote: &[u8] = if is_quoted { b"" } else { b"\"" };
        self.out.push(b'{');
        for index in first..self.pairs.len() {
            let (pair, start) = (self.pairs[index].clone(), self.out.len());
            if self.pairs.get(index + 1).is_some_and(|next| get_sort_key(next) == get_sort_key(&pair)) {
                continue;
            }
            self.out.extend_from_slice(quote);
            self.write_scalar(pair_type, key_field, pair.key, selection)?;
            self.out.extend_from_slice(quote);
            self.out.push(b':');
            self.write_singular(pair_type, value_field, pair.value, selection)?;
            self.end_item(start, selection)?;
        }
        self.write_closing_bracket(b'}');
        self.pairs.truncate(first);
        self.tape.truncate(tape_start);
        Ok(())
    }

    #[inline(always)]
    pub fn write_scalar(
        &mut self,
        owner: &Message,
        field: &Field,
        entry: Entry,
        selection: &FieldSelection,
    ) -> Result<(), DecodeError> {
        let (out, bits) = (&mut *self.out, entry.bits);
        match field.kind {
            Kind::String => {
                let text = &self.input[entry.get_payload_range()];
                let is_valid = if selection.is_written() {
                    write_utf8(out, text)
                } else {
                    text.is_ascii() || simdutf8::basic::from_utf8(text).is_ok()
                };
                if !is_valid {
                    return Err(build_field_error(owner, field, "a string is not UTF-8"));
                }
            }
            _ if !selection.is_written() => {}
            Kind::Double => write_float(out, f64::from_bits(bits)),
            Kind::Float => write_float(out, f32::from_bits(bits as u32)),
            Kind::Int32 => write_integer(out, bits as i32),
            Kind::Uint32 => write_integer(out, bits as u32),
            Kind::Sint32 => write_integer(out, decode_zigzag(u64::from(bits as u32))),
            Kind::Int64 => write_quoted(out, bits as i64),
            Kind::Uint64 => write_quoted(out, bits),
            Kind::Sint64 => write_quoted(out, decode_zigzag(bits)),
            Kind::Bool if bits == 0 => out.extend_from_slice(b"false"),
            Kind::Bool => out.extend_from_slice(b"true"),
            Kind::Bytes => write_base64(out, &self.input[entry.get_payload_range()]),
            Kind::Enum(id) => match self.program.enums[id].get_name(bits as i32) {
                Some(name) => out.extend_from_slice(name),
                None => write_integer(out, bits as i32),
            },
            Kind::Null => out.extend_from_slice(b"null"),
            Kind::Message(_) => unreachable!("a message is never a packed element or a map key"),
        }
        Ok(())
    }

    /// Ends a member or element with a comma or, if it is not selected, truncates `out` to `start`.
    #[inline]
    fn end_item(&mut self, start: usize, selection: &FieldSelection) -> Result<(), DecodeError> {
        if selection.is_written() {
            self.out.push(b',');
            return self.check_size();
        }
        self.out.truncate(start);
        Ok(())
    }

    /// `bracket` replaces a trailing comma.
    #[inline]
    pub fn write_closing_bracket(&mut self, bracket: u8) {
        match self.out.last_mut() {
            Some(last) if *last == b',' => *last = bracket,
            _ => self.out.push(bracket),
        }
    }

    #[inline]
    fn check_size(&self) -> Result<(), DecodeError> {
        if self.out.len() > self.max_length { Err(TOO_LARGE.into()) } else { Ok(()) }
    }
}

#[cold]
fn build_field_error(owner: &Message, field: &Field, cause: &str) -> DecodeError {
    build_error(&format!("{}.{}", owner.name, field.name), cause)
}

#[inline]
fn decode_zigzag(bits: u64) -> i64 {
    (bits >> 1) as i64 ^ -((bits & 1) as i64)
}

#[inline]
fn write_quoted(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.push(b'"');
    write_integer(out, number);
    out.push(b'"');
}
