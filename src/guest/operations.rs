//! Parses the output of the flat interface: see docs/guests/flat-interface.md.

use std::ops::Range;

use super::bindings::exports::wasmweir::guest::mapper::Field;
use super::output::{Event, MapperOutput, Payload, StateChange};
use super::pickle::PickleConverter;
use super::{Data, Edit, Failure, Header};
use crate::json::Span;

/// An operation of one byte takes about 50 on the host.
const MAX_EVENTS_AND_EDITS: usize = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Binary,
    Lines,
}

enum ParseError {
    /// Fails the current record.
    Operand(String),
    /// Fails the call.
    Grammar(&'static str),
}

struct Parser<'a> {
    input: &'a [u8],
    framing: Framing,
    offset: usize,
    record_index: u32,
    /// The operand of the last `N`.
    name: Option<String>,
    /// Its `bytes` are the payloads that had to be converted, which will follow `input`.
    output: MapperOutput,
    has_failed: bool,
    item_count: usize,
    converter: PickleConverter,
}

pub fn parse_operations(mut input: Vec<u8>, framing: Framing, record_count: usize) -> Result<MapperOutput, String> {
    let mut parser = Parser {
        input: &input,
        framing,
        offset: 0,
        record_index: 0,
        name: None,
        output: MapperOutput { events: Vec::with_capacity(record_count), ..MapperOutput::default() },
        has_failed: false,
        item_count: 0,
        converter: PickleConverter::default(),
    };
    while let Some(&code) = parser.input.get(parser.offset).filter(|_| (parser.record_index as usize) < record_count) {
        parser.offset += 1;
        match parser.parse_operation(code) {
            Ok(()) => {}
            Err(ParseError::Operand(message)) => parser.fail_record(message),
            Err(ParseError::Grammar(reason)) => return Err(format!("its output has {reason}")),
        }
    }
    if (parser.record_index as usize, parser.offset) != (record_count, input.len()) {
        return Err(format!("its output does not have the {record_count} records of the batch"));
    }
    let output = parser.output;
    input.extend_from_slice(&output.bytes);
    Ok(MapperOutput { bytes: input, ..output })
}

impl Parser<'_> {
    #[inline]
    fn parse_operation(&mut self, code: u8) -> Result<(), ParseError> {
        match code {
            b'.' => (self.record_index, self.has_failed) = (self.record_index + 1, false),
            b'!' => return Err(ParseError::Operand(self.read_text()?)),
            b'N' => self.name = Some(self.read_text()?),
            b'U' | b'T' | b'J' | b'B' | b'P' => {
                self.count_item()?;
                let value = self.read_payload(code)?;
                self.output.events.push(Event { index: self.record_index, value, edits: Vec::new() });
            }
            b'V' | b'Q' | b'W' | b'w' => {
                self.count_item()?;
                let change = self.read_state_change(code)?;
                self.output.state_changes.push((self.record_index, change));
            }
            _ => {
                self.count_item()?;
                let edit = self.read_edit(code)?;
                match self.output.events.last_mut().filter(|event| event.index == self.record_index) {
                    Some(event) => event.edits.push(edit),
                    None if self.has_failed => {}
                    None => return Err(ParseError::Grammar("an edit without an event")),
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn count_item(&mut self) -> Result<(), ParseError> {
        self.item_count += 1;
        (self.item_count <= MAX_EVENTS_AND_EDITS)
            .then_some(())
            .ok_or(ParseError::Grammar("over 2 million events and edits"))
    }

    #[cold]
    fn fail_record(&mut self, message: String) {
        if !std::mem::replace(&mut self.has_failed, true) {
            self.output.failures.push(Failure { index: self.record_index, message });
        }
    }

    #[inline]
    fn read_payload(&mut self, code: u8) -> Result<Payload, ParseError> {
        let start = self.input.len() + self.output.bytes.len();
        let convert_span = |parser: &Self| Span::new(start, parser.input.len() + parser.output.bytes.len());
        Ok(match (code, self.framing) {
            (b'U', _) => Payload::Unchanged,
            (b'T', _) => Payload::Tombstone,
            (b'J', _) => Payload::Json(self.read_operand().map(|range| Span::new(range.start, range.end))?),
            (b'B', _) => {
                let bytes = self.read_bytes()?;
                self.output.bytes.extend(bytes);
                Payload::Bytes(convert_span(self))
            }
            (_, Framing::Binary) => {
                let pickle = &self.input[self.read_operand()?];
                self.converter
                    .write_json(pickle, &mut self.output.bytes)
                    .map_err(|reason| ParseError::Operand(reason.into()))?;
                Payload::Json(convert_span(self))
            }
            (_, Framing::Lines) => return Err(ParseError::Grammar("an unknown operation")),
        })
    }

    #[inline]
    fn read_state_change(&mut self, code: u8) -> Result<StateChange, ParseError> {
        Ok(match code {
            b'w' => StateChange::Timer(None),
            b'W' => StateChange::Timer(Some(self.read_time()?)),
            _ => match self.read_payload(if code == b'V' { b'J' } else { b'P' })? {
                Payload::Json(span) => StateChange::Value(span),
                _ => unreachable!("both operations give JSON"),
            },
        })
    }

    fn read_time(&mut self) -> Result<i64, ParseError> {
        self.read_text()?.parse().map_err(|_| ParseError::Operand("a timestamp must be a 64-bit integer".into()))
    }

    fn read_edit(&mut self, code: u8) -> Result<Edit, ParseError> {
        Ok(match code {
            b'F' => {
                let json = self.read_operand().and_then(|range| convert_to_text(&self.input[range]))?;
                Edit::SetField(Field { path: self.take_name()?, json })
            }
            b'f' => Edit::RemoveField(self.read_text()?),
            b'K' => Edit::SetKey(Some(Data::Bytes(self.read_bytes()?))),
            b'k' => Edit::SetKey(None),
            b'H' => Edit::SetHeader(Header { value: Some(Data::Bytes(self.read_bytes()?)), name: self.take_name()? }),
            b'Z' => Edit::SetHeader(Header { name: self.read_text()?, value: None }),
            b'h' => Edit::RemoveHeader(self.read_text()?),
            b'S' => Edit::SetTimestamp(self.read_time()?),
            b'E' => Edit::SetName(self.read_text()?),
            b'G' => {
                let value = self.read_text()?;
                Edit::SetTag((self.take_name()?, value))
            }
            _ => return Err(ParseError::Grammar("an unknown operation")),
        })
    }

    fn take_name(&mut self) -> Result<String, ParseError> {
        // The name itself may be what has failed.
        self.name.take().or(self.has_failed.then(String::new)).ok_or(ParseError::Grammar("an edit without a name"))
    }

    #[inline]
    fn read_operand(&mut self) -> Result<Range<usize>, ParseError> {
        let rest = &self.input[self.offset..];
        let (prefix_bytes, length, suffix_bytes) = match self.framing {
            Framing::Binary => (4, rest.first_chunk().map(|length| u32::from_le_bytes(*length) as usize), 0),
            Framing::Lines => (0, memchr::memchr(b'\n', rest), 1),
        };
        let length = length.filter(|length| prefix_bytes + length <= rest.len());
        let start = self.offset + prefix_bytes;
        let end = start + length.ok_or(ParseError::Grammar("a truncated operand"))?;
        self.offset = end + suffix_bytes;
        Ok(start..end)
    }

    fn read_bytes(&mut self) -> Result<Vec<u8>, ParseError> {
        let operand = &self.input[self.read_operand()?];
        let bytes = match (self.framing, operand) {
            (Framing::Binary, _) => Ok(operand.to_vec()),
            (Framing::Lines, [b'[', ..]) => serde_json::from_slice(operand),
            (Framing::Lines, _) => serde_json::from_slice(operand).map(String::into_bytes),
        };
        bytes.map_err(|_| {
            ParseError::Operand("the module returned text that is not valid Unicode, or invalid bytes".into())
        })
    }

    fn read_text(&mut self) -> Result<String, ParseError> {
        String::from_utf8(self.read_bytes()?).map_err(|_| build_text_error())
    }
}

fn convert_to_text(bytes: &[u8]) -> Result<String, ParseError> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|_| build_text_error())
}

fn build_text_error() -> ParseError {
    ParseError::Operand("the module returned text that is not UTF-8".into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Describes each event as its index, its payload and its edits, and each failure as its index.
    fn describe_output(input: &[u8], framing: Framing, record_count: usize) -> Result<Vec<String>, String> {
        let MapperOutput { bytes, events, failures, .. } = parse_operations(input.to_vec(), framing, record_count)?;
        let events = events.iter().map(|Event { index, value, edits }| match value {
            Payload::Json(span) | Payload::Bytes(span) => {
                format!("{index} {} {edits:?}", bytes[span.range()].escape_ascii())
            }
            other => format!("{index} {other:?} {edits:?}"),
        });
        Ok(events.chain(failures.iter().map(|failure| format!("{} failed", failure.index))).collect())
    }

    #[test]
    fn both_framings_give_the_same_output() {
        let binary = b"J\x02\0\0\0{}N\x01\0\0\0aH\x01\0\0\0\xffk..B\x01\0\0\0\nS\x02\0\0\x0012.!\0\0\0\0.";
        let lines = b"J{}\nN\"a\"\nH[255]\nk..B\"\\n\"\nS\"12\"\n.!\"\"\n.";
        let output = describe_output(binary, Framing::Binary, 4).unwrap();
        assert_eq!(describe_output(lines, Framing::Lines, 4).unwrap(), output);
        assert_eq!(output[1..], ["2 \\n [Edit::SetTimestamp(12)]", "3 failed"]);
    }

    #[test]
    fn invalid_operand_fails_its_record_and_invalid_grammar_fails_the_call() {
        let output = describe_output(b"UN\"\\ud800\"\nF1\n.T.", Framing::Lines, 2).unwrap();
        assert_eq!(output[1..], ["1 Tombstone []", "0 failed"]);
        for input in ["", "..", ".U", "U", "k.", "UF1\n.", "J1", "?.", "P1\n."] {
            assert!(describe_output(input.as_bytes(), Framing::Lines, 1).is_err(), "{input}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(5000))]

        #[test]
        fn arbitrary_output_gives_only_valid_spans_and_indexes(
            input in proptest::collection::vec(prop::sample::select(&b"...UTJBPNFfKkHZhSEGVQWw!\0\0\0\0\0\x01\x02\n\"1"[..]), 0..24),
            framing in prop::sample::select(&[Framing::Binary, Framing::Lines][..]),
            record_count in 0..4usize,
        ) {
            for line in describe_output(&input, framing, record_count).unwrap_or_default() {
                prop_assert!(line[..1].parse::<usize>().unwrap() < record_count);
            }
        }
    }
}
