//! Encodes a pending event for one sink.

use std::cell::OnceCell;

use sha2::{Digest, Sha256};

use super::decoder::extract_header_attributes;
use super::event_view::EventView;
use super::output_config::{Encoder, Envelope, Framing, OutputConfig};
use super::pending_event::{BytesRef, PendingEvent};
use super::{Plan, Template, row};
use crate::json::{self, Span};
use crate::record::{Events, Field, TOPIC_NAME_RULE, is_topic_name};
use crate::schema::{AvroWriter, RecordPart};
use crate::telemetry::{self, Body, Requests, Signal};

/// Telemetry is smaller as Protobuf than as JSON, so a request built from this much JSON fits in a Kafka message.
const MAX_OTLP_BATCH_JSON_BYTES: usize = 768 << 10;

pub(super) struct EventEncoder<'a> {
    pub plan: &'a Plan,
    pub output_config: &'a OutputConfig,
    /// For the key and for the value.
    pub writers: &'a [Option<AvroWriter>; 2],
    pub text: &'a mut Vec<u8>,
    /// Computed once for all events of the record.
    pub record_digest: &'a OnceCell<String>,
    pub events: &'a mut Events,
}

/// Events of one record that are encoded as one OTLP request per signal.
pub(super) struct OtlpBatch {
    pub first: PendingEvent,
    json_bytes: usize,
}

impl EventEncoder<'_> {
    #[inline]
    pub fn push_event(&mut self, view: EventView) -> Result<(), String> {
        match &self.output_config.framing {
            Framing::Message | Framing::Telemetry => {
                let value = if view.is_tombstone() { Span::NONE } else { self.write_value(view)? };
                self.push_message(view, value)
            }
            Framing::Line => self.push_line(view),
            Framing::Request(headers) => self.push_request(view, headers),
            Framing::Row(columns) => self.push_row(view, columns.as_deref()),
        }
    }

    #[inline]
    fn write_value(&mut self, view: EventView) -> Result<Span, String> {
        let (plan, out) = (self.plan, self.events.messages.buffer_mut());
        let start = out.len();
        match (&self.output_config.encoder, &self.writers[1]) {
            (_, Some(avro)) => avro.write_json(view.get_value(), out)?,
            (Encoder::Original, _) => {
                out.extend_from_slice(view.pending.raw.map_or(b"null", |raw| view.get_bytes(raw)))
            }
            (Encoder::Event, _) => write_event(plan, view, out),
            _ => write_data(plan, view, out),
        }
        Ok(Span::new(start, out.len()))
    }

    #[inline]
    fn push_message(&mut self, view: EventView, value: Span) -> Result<(), String> {
        let (pending, name) = (view.pending, &self.output_config.name);
        let key = match (&self.writers[0], view.get_key()) {
            (Some(avro), Some(key)) => {
                self.text.clear();
                match pending.key_json {
                    Some(json) => avro.write_json(view.get_bytes(json), self.text)?,
                    None => avro.write_text(key, self.text)?,
                }
                Some(&self.text[..])
            }
            (_, key) => key,
        };
        self.events.messages.push_written(key, value, pending.timestamp);
        self.events.records.push(pending.record_index);
        // Consumers prefer the schema id in a header, so that header is removed when the bytes are re-encoded.
        let is_stale = |header: &[u8]| {
            let is_unmodified = |text| matches!(text, Some(BytesRef::Input(_)) | None);
            header == RecordPart::Value.get_schema_header()
                && !(matches!(self.output_config.encoder, Encoder::Original) && is_unmodified(pending.raw))
                || header == RecordPart::Key.get_schema_header()
                    && !(self.writers[0].is_none() && is_unmodified(pending.key))
        };
        for (name, value) in view.iter_pairs(pending.headers).filter(|header| !is_stale(header.0)) {
            self.events.messages.push_header(name, value);
        }
        if let Some(template) = &self.output_config.topic {
            template
                .render_text(view, self.text)
                .map_err(|path| format!("the topic of sink.{name} {}", describe_missing_path(view, path)))?;
            if !is_topic_name(self.text) {
                return Err(format!("the topic of sink.{name} is invalid: {TOPIC_NAME_RULE}"));
            }
            self.events.push_topic(self.text);
        }
        Ok(())
    }

    #[inline]
    fn push_line(&mut self, view: EventView) -> Result<(), String> {
        let mut value = self.write_value(view)?;
        let out = self.events.messages.buffer_mut();
        if memchr::memchr(b'\n', &out[value.range()]).is_some() {
            let multiline = out.split_off(value.range().start);
            if !is_json(self.output_config, view) {
                return Err(format!(
                    "the value contains a line break, but sink.{} writes one event per line",
                    self.output_config.name
                ));
            }
            // Within JSON, a line break can only be whitespace.
            value = Span::from_written(out, |out| json::write_compact(out, &multiline));
        }
        self.events.messages.push_written(None, value, None);
        self.events.records.push(view.pending.record_index);
        Ok(())
    }

    fn push_request(&mut self, view: EventView, headers: &[(String, Template)]) -> Result<(), String> {
        let value = self.write_value(view)?;
        let EventEncoder { plan, output_config, text, events, record_digest, .. } = self;
        events.messages.push_written(view.get_key(), value, None);
        events.records.push(view.pending.record_index);
        let mut push_header = |name: &str, value: &[u8]| {
            if value.iter().any(|byte| byte.is_ascii_control() && *byte != b'\t') {
                return Err(format!("the header {name} of sink.{} contains a control character", output_config.name));
            }
            events.messages.push_header(name.as_bytes(), Some(value));
            Ok(())
        };
        let find_template = |name: &str| headers.iter().find(|header| header.0 == name).map(|header| &header.1);
        // The sink requires these two headers first, in this order.
        let leading = ["content-type", "idempotency-key"];
        let others = headers.iter().filter(|header| !leading.contains(&header.0.as_str()));
        for (name, template) in leading
            .map(|name| (name, find_template(name)))
            .into_iter()
            .chain(others.map(|header| (&*header.0, Some(&header.1))))
        {
            text.clear();
            match template {
                Some(template) if template.render_text(view, text).is_ok() || !leading.contains(&name) => {}
                _ if name == leading[0] => {
                    text.clear();
                    text.extend_from_slice(if is_json(output_config, view) {
                        b"application/json"
                    } else {
                        b"application/octet-stream"
                    });
                }
                _ => {
                    text.clear();
                    view.write_text(&Field::Id, text);
                    // Topic, partition and offset are not unique on stdin, in a rewritten file or in a recreated topic.
                    if view.pending.id.is_none() {
                        text.push(b'-');
                        text.extend_from_slice(
                            record_digest.get_or_init(|| hash_record(plan, output_config, view)).as_bytes(),
                        );
                    }
                }
            }
            push_header(name, text)?;
        }
        Ok(())
    }

    fn push_row(&mut self, view: EventView, columns: Option<&[(String, Field)]>) -> Result<(), String> {
        let (text, is_tombstone) = (&mut *self.text, view.is_tombstone());
        if let Some(template) = &self.output_config.table {
            let name = &self.output_config.name;
            template.render_name(view, text).map_err(|reason| format!("the table of sink.{name} {reason}"))?;
            self.events.push_topic(text);
        }
        text.clear();
        row::write_row(view, columns, self.output_config.has_row_key(), text)?;
        let row = Some(&text[..]);
        self.events.messages.push(row.filter(|_| is_tombstone), row.filter(|_| !is_tombstone), None);
        self.events.records.push(view.pending.record_index);
        Ok(())
    }

    /// Adds an event to `requests`. Flushes `otlp_batch` first if the event cannot share a message with it.
    pub fn add_to_otlp_batch(
        &mut self,
        view: EventView,
        requests: &mut Requests,
        otlp_batch: &mut Option<OtlpBatch>,
    ) -> Result<(), String> {
        let (pending, value) = (view.pending, view.get_value());
        match otlp_batch.take() {
            None => requests.clear(),
            Some(current)
                if current.json_bytes + value.len() <= MAX_OTLP_BATCH_JSON_BYTES
                    && self.can_share_message(view, &current.first) =>
            {
                *otlp_batch = Some(current)
            }
            Some(current) => self.flush_otlp_batch(EventView { pending: &current.first, ..view }, requests)?,
        }
        let Some(raw) = pending.raw else { return self.push_event(view) };
        if telemetry::is_event(value) {
            requests.add_event(value)?;
        } else {
            let body = if pending.raw_is_binary { Body::Bytes(view.get_bytes(raw)) } else { Body::Json(value) };
            let attributes =
                extract_header_attributes(&self.plan.config.decoders.extract_headers, view.iter_pairs(pending.headers));
            requests.add_log(body, pending.timestamp, &attributes)?;
        }
        otlp_batch.get_or_insert(OtlpBatch { first: *pending, json_bytes: 0 }).json_bytes += value.len();
        Ok(())
    }

    fn can_share_message(&mut self, view: EventView, first: &PendingEvent) -> bool {
        let other = EventView { pending: first, ..view };
        let has_same_topic = |template: &Template| {
            let mut topic = Vec::new();
            template.render_text(view, &mut topic).is_ok()
                && template.render_text(other, self.text).is_ok()
                && topic == *self.text
        };
        // Tracing tools show one message per event.
        !self.plan.is_tracing
            && view.pending.raw.is_some()
            && (matches!(self.output_config.framing, Framing::Telemetry)
                || view.get_key() == other.get_key()
                    && view.iter_pairs(view.pending.headers).eq(view.iter_pairs(first.headers))
                    && self.output_config.topic.as_ref().is_none_or(has_same_topic))
    }

    /// Writes one message per signal in `requests`, with the key and headers of `view`.
    pub fn flush_otlp_batch(&mut self, view: EventView, requests: &mut Requests) -> Result<(), String> {
        for signal in Signal::ALL {
            let request =
                Span::from_written(self.events.messages.buffer_mut(), |out| _ = requests.take_request(signal, out));
            match self.output_config.framing {
                _ if request.range().is_empty() => {}
                Framing::Telemetry => {
                    self.events.messages.push_written(Some(signal.as_str().as_bytes()), request, None);
                    self.events.records.push(view.pending.record_index);
                }
                _ => self.push_message(view, request)?,
            }
        }
        Ok(())
    }
}

/// The reason that a sink's template cannot be rendered for `view`.
pub(super) fn describe_missing_path(view: EventView, path: &str) -> String {
    let help = if view.is_tombstone() { " from a tombstone; `tombstones = \"drop\"` filters those" } else { "" };
    format!("requires `{path}`, which is missing{help}")
}

/// Returns 128 bits, in hex, of the SHA-256 of the pipeline name, the sink name and the source record.
fn hash_record(plan: &Plan, output_config: &OutputConfig, view: EventView) -> String {
    let message = view.batch.messages.get(view.pending.record_index as usize);
    let timestamp = message.timestamp().unwrap_or(-1).to_be_bytes();
    let names = [plan.config.name.as_bytes(), output_config.name.as_bytes(), &timestamp].map(Some);
    let headers = message.headers().flat_map(|(name, value)| [Some(name), value]);
    let mut hasher = Sha256::new();
    for part in names.into_iter().chain([message.key(), message.value()]).chain(headers) {
        hasher.update(part.map_or(u64::MAX, |bytes| bytes.len() as u64).to_be_bytes());
        hasher.update(part.unwrap_or_default());
    }
    hex::encode(&hasher.finalize()[..16])
}

#[inline]
fn is_json(output_config: &OutputConfig, view: EventView) -> bool {
    !matches!(output_config.encoder, Encoder::Original) || view.pending.raw_is_json || view.pending.raw.is_none()
}

#[inline]
fn write_data(plan: &Plan, view: EventView, out: &mut Vec<u8>) {
    match plan.config.envelope {
        Envelope::Wrapped => plan.envelope.write_envelope(view, out),
        Envelope::ValueOnly => out.extend_from_slice(view.get_value()),
    }
}

fn write_event(plan: &Plan, view: EventView, out: &mut Vec<u8>) {
    out.extend_from_slice(b"{\"id\":");
    view.write_json(&Field::Id, out);
    out.extend_from_slice(b",\"name\":");
    view.write_json(&Field::Name, out);
    out.extend_from_slice(b",\"app\":");
    json::write_string(out, plan.config.name.as_bytes());
    out.extend_from_slice(b",\"tags\":");
    view.write_json(&Field::Tags, out);
    out.extend_from_slice(b",\"data\":");
    write_data(plan, view, out);
    out.push(b'}');
}
