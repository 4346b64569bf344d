//! Parses the JSON of Debezium's messages.

use std::borrow::Cow;

use crate::json::{self, Cursor};

const NOT_A_CHANGE_EVENT: &str = "the value is not a Debezium change event: it has no `op` string";

type Text<'a> = Cow<'a, [u8]>;

pub struct ChangeEvent<'a> {
    pub change: Change<'a>,
    pub origin: Origin<'a>,
}

/// `after` and `before` are JSON objects.
pub enum Change<'a> {
    Upsert {
        after: &'a [u8],
    },
    Delete {
        before: Option<&'a [u8]>,
    },
    /// The null value that follows a delete event. After compaction, it is the only record of the delete.
    Tombstone,
    Truncate,
    /// A schema change, heartbeat, transaction boundary or logical decoding message.
    Metadata,
}

/// The operation, and where in the source database it happened.
#[derive(Default)]
pub struct Origin<'a> {
    pub operation: Text<'a>,
    pub database: Option<Text<'a>>,
    pub schema: Option<Text<'a>>,
    pub table: Option<Text<'a>>,
    log_file: Option<Text<'a>>,
    log_position: Option<Text<'a>>,
}

impl<'a> ChangeEvent<'a> {
    /// `payload` is valid JSON without surrounding whitespace, and is `null` for a tombstone.
    pub fn parse(payload: &'a [u8], topic: &'a str) -> Result<ChangeEvent<'a>, &'static str> {
        if payload == b"null" {
            return Ok(ChangeEvent { change: Change::Tombstone, origin: Origin::from_topic(topic) });
        }
        let ([operation, before, after, source], _) = find_members(payload, ["op", "before", "after", "source"]);
        let Some(operation) = operation.and_then(|json| Cursor::new(json).read_string()) else {
            let metadata = ChangeEvent { change: Change::Metadata, origin: Origin::default() };
            return is_metadata(payload).then_some(metadata).ok_or(NOT_A_CHANGE_EVENT);
        };
        let [before, after] = [before, after].map(|row| row.filter(|row| row[0] == b'{'));
        let change = match &*operation {
            b"c" | b"r" | b"u" => Change::Upsert {
                after: after.ok_or("`after` is missing or is not an object in a change event that is not a delete")?,
            },
            b"d" => Change::Delete { before },
            b"t" => Change::Truncate,
            b"m" => Change::Metadata,
            _ => return Err("`op` in the change event is not one of c, r, u, d, t and m"),
        };
        Ok(ChangeEvent { change, origin: Origin::from_source(operation, source.unwrap_or(b"null")) })
    }
}

impl<'a> Origin<'a> {
    fn from_source(operation: Text<'a>, source: &'a [u8]) -> Origin<'a> {
        let (members, _) = find_members(source, ["db", "schema", "table", "file", "pos", "lsn", "commit_lsn", "scn"]);
        let [database, schema, table, log_file, file_offset, lsn, commit_lsn, scn] = members.map(|json| match json? {
            b"null" => None,
            quoted @ [b'"', ..] => Some(json::unquote_string(quoted)),
            other => Some(Cow::Borrowed(other)),
        });
        let log_position = file_offset.or(lsn).or(commit_lsn).or(scn);
        Origin { operation, database, schema, table, log_file, log_position }
    }

    /// A tombstone has no `source`, so its table comes from Debezium's default topic name, `prefix.schema.table`.
    fn from_topic(topic: &'a str) -> Origin<'a> {
        let mut parts = topic.rsplitn(3, '.').map(|part| Cow::Borrowed(part.as_bytes()));
        let (table, schema) = match (parts.next(), parts.next(), parts.next()) {
            (table, schema, Some(_)) => (table, schema),
            _ => (None, None),
        };
        Origin { operation: Cow::Borrowed(b"d"), schema, table, ..Origin::default() }
    }

    /// Appends `file:position` for a binlog, the position alone for other logs, or nothing if it is unknown.
    pub fn write_position(&self, out: &mut Vec<u8>) {
        let Some(position) = &self.log_position else { return };
        if let Some(file) = &self.log_file {
            out.extend_from_slice(file);
            out.push(b':');
        }
        out.extend_from_slice(position);
    }
}

/// Returns the schema and the payload of the JSON converter's wrapper. Other JSON is a payload without a schema.
pub fn split_schema_wrapper(json: &[u8]) -> (Option<&[u8]>, &[u8]) {
    // The first name rules out most other JSON without a scan.
    let mut cursor = Cursor::new(json);
    let is_candidate = cursor.enter_container(b'{')
        && cursor.next_member().is_some_and(|name| matches!(&*name, b"schema" | b"payload"));
    match is_candidate.then(|| find_members(json, ["schema", "payload"])) {
        Some(([Some(b"null"), Some(payload)], 2)) => (None, payload),
        Some(([Some(schema @ [b'{', ..]), Some(payload)], 2)) => (Some(schema), payload),
        _ => (None, json.trim_ascii()),
    }
}

/// Each kind of message is identified by more than one member, so that a row with a column named `ddl` is not.
fn is_metadata(payload: &[u8]) -> bool {
    let ([source, ddl, table_changes, status, event_count, time], member_count) =
        find_members(payload, ["source", "ddl", "tableChanges", "status", "event_count", "ts_ms"]);
    let is_schema_change = matches!(source, Some([b'{', ..])) && ddl.or(table_changes).is_some();
    let is_transaction_boundary = matches!(status, Some(b"\"BEGIN\"" | b"\"END\"")) && event_count.is_some();
    let is_heartbeat = time.is_some() && member_count == 1;
    is_schema_change || is_transaction_boundary || is_heartbeat
}

/// Returns the values of the members `names`, and the number of all members. JSON that is not an object has none.
fn find_members<'a, const N: usize>(json: &'a [u8], names: [&str; N]) -> ([Option<&'a [u8]>; N], usize) {
    let (mut values, mut member_count) = ([None; N], 0);
    for (name, value) in Cursor::new(json).iter_members() {
        if let Some(index) = names.iter().position(|candidate| candidate.as_bytes() == &*name) {
            values[index] = Some(value);
        }
        member_count += 1;
    }
    (values, member_count)
}
