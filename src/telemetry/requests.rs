//! Batches events and non-telemetry values into OTLP requests.

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;

use super::schema::{self, Field, Kind};
use super::to_proto::{DUPLICATE_MEMBER, Dialect, Encoder, UNKNOWN_FIELD, enter_object};
use super::tree::{NodeId, ROOT, Tree};
use super::wire::{self, Value, Values, Width};
use super::{Result, Signal};
use crate::json::{Cursor, ValidationError};

/// The event members that determine which request, resource and scope its item belongs to.
const GROUPING_KEYS: [&str; 3] = [schema::SIGNAL, schema::RESOURCE.name, schema::SCOPE.name];
/// The header of a group with an empty resource or scope.
const EMPTY_HEADER: &[u8] = b"\x0a\x00";

/// Builds one `Export*ServiceRequest` per signal. Items are grouped by resource and scope, in insertion order.
#[derive(Default)]
pub struct Requests {
    trees: [Tree; 3],
    /// The signal of the previous event if it began with the [`GROUPING_KEYS`] members. `prefix` then has their text.
    signal: Option<Signal>,
    prefix: Vec<u8>,
    resource: GroupHeader,
    scope: GroupHeader,
    /// The scope node of the previous event, while it is valid for the next event.
    current_scope: Option<NodeId>,
    scratch: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum Body<'a> {
    /// Valid JSON. A string becomes a string body, an object a key-value list, and so on.
    Json(&'a [u8]),
    Bytes(&'a [u8]),
}

/// Whether a valid JSON value is an object with an `otel_signal` member.
pub fn is_event(json: &[u8]) -> bool {
    let mut json = Cursor::new(json);
    if json.enter_container(b'{') {
        while let Some(name) = json.next_member() {
            if *name == *schema::SIGNAL.as_bytes() {
                return true;
            }
            json.read_value();
        }
    }
    false
}

impl Requests {
    /// `json` must be valid JSON and may have been edited by a module. An error names the invalid path and adds
    /// nothing.
    pub fn add_event(&mut self, json: &[u8]) -> Result<Signal, String> {
        self.encode_event(json).map_err(|error| error.into_message("value"))
    }

    fn encode_event(&mut self, text: &[u8]) -> Result<Signal> {
        // Consecutive events usually share their resource and scope, so a matching prefix is not parsed again.
        let (signal, mut json, is_past_grouping_keys) = match (self.signal, text.strip_prefix(self.prefix.as_slice())) {
            (Some(signal), Some(rest)) => (signal, Cursor::new(rest), true),
            _ => {
                let (signal, json) = self.read_grouping_keys(text)?;
                (signal, json, self.signal.is_some())
            }
        };
        let (tree, fields) = (
            &mut self.trees[signal as usize],
            signal.get_resources_field().get_child_field().get_child_field().get_fields(),
        );
        let item = tree.encode_item(|out| {
            Encoder { out, dialect: Dialect::Event }.encode_members(fields, &mut json, &mut |name, json| {
                json.read_value();
                match find_grouping_key(name) {
                    Some(_) if is_past_grouping_keys => Err(DUPLICATE_MEMBER.into()),
                    Some(_) => Ok(()),
                    None => Err(UNKNOWN_FIELD.into()),
                }
            })
        })?;
        let scope = *self.current_scope.get_or_insert_with(|| {
            let resource = tree.get_or_insert_group(ROOT, &self.resource.encoded);
            tree.get_or_insert_group(resource, &self.scope.encoded)
        });
        tree.attach_item(scope, item);
        Ok(signal)
    }

    /// Returns the signal and a cursor inside the event, positioned before the first field of the item.
    fn read_grouping_keys<'j>(&mut self, text: &'j [u8]) -> Result<(Signal, Cursor<'j>)> {
        (self.signal, self.current_scope) = (None, None);
        let mut json = Cursor::new(text);
        enter_object(&mut json)?;
        let (first_member, mut grouping_values, mut member_count, mut prefix) =
            (json, [None; GROUPING_KEYS.len()], 0, None);
        while let Some(name) = json.next_member() {
            let value = json.read_value();
            if find_grouping_key(&name).is_some_and(|index| grouping_values[index].replace(value).is_some()) {
                return Err(ValidationError::from(DUPLICATE_MEMBER).with_member(&name));
            }
            member_count += 1;
            if member_count == GROUPING_KEYS.len() && grouping_values.iter().all(Option::is_some) {
                prefix = Some(value.as_ptr_range().end.addr() - text.as_ptr().addr());
            }
        }
        let [signal, resource, scope] = grouping_values.map(|value| value.unwrap_or(&b"null"[..]));
        let signal = Cursor::new(signal).read_string().and_then(|name| Signal::from_name(&name));
        let signal = signal.ok_or_else(|| {
            ValidationError::from(r#"must be "logs", "metrics" or "traces""#).with_member(schema::SIGNAL)
        })?;
        for (header, field, text) in
            [(&mut self.resource, &schema::RESOURCE, resource), (&mut self.scope, &schema::SCOPE, scope)]
        {
            header.update(field, text, &mut self.scratch).map_err(|error| error.with_member(field.name))?;
        }
        let Some(length) = prefix else { return Ok((signal, first_member)) };
        self.signal = Some(signal);
        text[..length].clone_into(&mut self.prefix);
        Ok((signal, Cursor::new(&text[length..])))
    }

    /// Adds a log record with `body`. `observed_millis` is the record timestamp, and `resource_attributes` are the only
    /// attributes of its resource.
    pub fn add_log(
        &mut self,
        body: Body,
        observed_millis: Option<i64>,
        resource_attributes: &[(String, String)],
    ) -> Result<(), String> {
        let tree = &mut self.trees[Signal::Logs as usize];
        let item = tree.encode_item(|out| {
            if let Some(nanos) = observed_millis.and_then(|millis| u64::try_from(millis).ok()?.checked_mul(1_000_000)) {
                wire::write_field(out, schema::OBSERVED_TIME, Value::Number(Width::Fixed64, nanos));
            }
            match body {
                Body::Json(json) => Encoder { out, dialect: Dialect::Plain }.encode_value(
                    schema::BODY,
                    Kind::Any,
                    true,
                    &mut Cursor::new(json),
                ),
                Body::Bytes(bytes) => {
                    let start = wire::begin_field(out, schema::BODY);
                    wire::write_field(out, schema::BYTES_VALUE, Value::Bytes(bytes));
                    wire::end_field(out, start);
                    Ok(())
                }
            }
        });
        let item = item.map_err(|error| error.into_message("value"))?;
        let attributes = resource_attributes.iter().map(|(key, text)| {
            let value = Some(AnyValue { value: Some(any_value::Value::StringValue(text.clone())) });
            KeyValue { key: key.clone(), value, ..KeyValue::default() }
        });
        let resource = Resource { attributes: attributes.collect(), ..Resource::default() };
        self.scratch.clear();
        prost::encoding::message::encode(schema::HEADER as u32, &resource, &mut self.scratch);
        let resource = tree.get_or_insert_group(ROOT, &self.scratch);
        let scope = tree.get_or_insert_group(resource, EMPTY_HEADER);
        tree.attach_item(scope, item);
        Ok(())
    }

    /// Merges a request written by [`Requests::take_request`].
    pub fn add_request(&mut self, signal: Signal, request: &[u8]) {
        let (tree, header) = (&mut self.trees[signal as usize], &mut self.scratch);
        for resource in Values::new(request, schema::RESOURCES).flat_map(Value::as_bytes) {
            let parent = tree.get_or_insert_group(ROOT, extract_header(resource, header));
            for scope in Values::new(resource, schema::CHILDREN).flat_map(Value::as_bytes) {
                let group = tree.get_or_insert_group(parent, extract_header(scope, header));
                for item in Values::new(scope, schema::CHILDREN) {
                    let item = tree.copy_item(item);
                    tree.attach_item(group, item);
                }
            }
        }
    }

    /// Appends the protobuf request for `signal` to `out` and clears it. Returns false and writes nothing if it is
    /// empty.
    pub fn take_request(&mut self, signal: Signal, out: &mut Vec<u8>) -> bool {
        let tree = &mut self.trees[signal as usize];
        let has_items = tree.write_request(out);
        tree.clear();
        self.current_scope = None;
        has_items
    }

    pub fn clear(&mut self) {
        self.trees.iter_mut().for_each(Tree::clear);
        self.current_scope = None;
    }
}

fn find_grouping_key(name: &[u8]) -> Option<usize> {
    GROUPING_KEYS.iter().position(|key| key.as_bytes() == name)
}

fn extract_header<'a>(group: &[u8], header: &'a mut Vec<u8>) -> &'a [u8] {
    header.clear();
    copy_fields(group, [schema::HEADER, schema::SCHEMA_URL.tag], header);
    header
}

/// Copies fields in the order of `tags`, so that equal groups have identical encodings.
fn copy_fields(message: &[u8], tags: impl IntoIterator<Item = usize>, out: &mut Vec<u8>) {
    for tag in tags {
        Values::new(message, tag).for_each(|value| wire::write_field(out, tag, value));
    }
}

/// Caches the JSON text of the most recent resource or scope and its encoded group header.
#[derive(Default)]
struct GroupHeader {
    text: Vec<u8>,
    encoded: Vec<u8>,
    schema_url: Vec<u8>,
}

impl GroupHeader {
    fn update(&mut self, field: &Field, text: &[u8], scratch: &mut Vec<u8>) -> Result<()> {
        if self.text == text {
            return Ok(());
        }
        scratch.clear();
        self.schema_url.clear();
        if text != b"null" {
            let (mut json, mut seen_fields) = (Cursor::new(text), 0);
            let mut url_encoder = Encoder { out: &mut self.schema_url, dialect: Dialect::Event };
            enter_object(&mut json)?;
            Encoder { out: scratch, dialect: Dialect::Event }.encode_members(
                field.get_fields(),
                &mut json,
                &mut |name, json| {
                    let is_url = name == schema::SCHEMA_URL.name.as_bytes();
                    if is_url {
                        url_encoder.encode_member(&schema::SCHEMA_URL, json, &mut seen_fields)
                    } else {
                        Err(UNKNOWN_FIELD.into())
                    }
                },
            )?;
        }
        self.encoded.clear();
        let start = wire::begin_field(&mut self.encoded, field.tag);
        copy_fields(scratch, field.get_fields().iter().map(|field| field.tag), &mut self.encoded);
        wire::end_field(&mut self.encoded, start);
        self.encoded.extend_from_slice(&self.schema_url);
        text.clone_into(&mut self.text);
        Ok(())
    }
}
