//! The settings of a sink that need no I/O: which events it accepts, and how they are encoded.

use super::condition::{Condition, MatchResult, TombstonePolicy};
use super::event_view::EventView;
use super::table_template::TableTemplate;
use super::template::Template;
use crate::config::{Item, Table, collect_all};
use crate::record::{Field, Scope};
use crate::schema::{AvroEncoder, RecordPart, Registries};

/// The HTTP client sets these from the URL and the body.
const TRANSPORT_HEADERS: [&str; 5] = ["host", "content-length", "transfer-encoding", "connection", "upgrade"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Envelope {
    #[default]
    Wrapped,
    ValueOnly,
}

#[derive(Clone, Default)]
pub enum Encoder {
    /// The value, wrapped or not according to `envelope`.
    #[default]
    Json,
    /// `{"id","name","app","tags","data"}`.
    Event,
    /// The value bytes from the source, or from the last module that replaced them.
    Original,
    Avro(AvroEncoder),
    /// One request for a record's events of one signal.
    OtlpProto,
}

/// How a sink represents the key, headers and value of an event.
#[derive(Clone)]
pub enum Framing {
    /// All are preserved, as is the timestamp. The value may be a tombstone.
    Message,
    /// Only the value, without line breaks.
    Line,
    /// An HTTP body with these headers, after its content type and idempotency key.
    Request(Vec<(String, Template)>),
    /// A JSON object with one member per listed column, or the value itself. For a tombstone it is the message key.
    Row(Option<Vec<(String, Field)>>),
    /// An OTLP request, whose key is the name of its signal.
    Telemetry,
}

#[derive(Clone)]
pub struct OutputConfig {
    pub name: String,
    pub encoder: Encoder,
    pub key_encoder: Option<AvroEncoder>,
    pub framing: Framing,
    /// Set only if the topic depends on the event.
    pub topic: Option<Template>,
    /// Set only if a Postgres sink's table depends on the event. An event has its quoted name as the topic.
    pub table: Option<TableTemplate>,
    condition: Condition,
    /// The `key` of a Postgres sink.
    pub key_columns: Vec<String>,
    /// A Postgres sink takes its key columns from each table.
    pub uses_primary_key: bool,
}

impl Framing {
    /// Reads the `headers` or `columns` of a sink whose `type` is `kind`.
    pub fn read(kind: &str, table: &Table) -> Framing {
        match kind {
            "file" => Framing::Line,
            "http" => Framing::Request(table.read_optional("headers", read_headers).unwrap_or_default()),
            "postgres" => Framing::Row(table.read_optional("columns", read_columns).flatten()),
            "otlp" => Framing::Telemetry,
            _ => Framing::Message,
        }
    }

    /// Whether some HTTP header depends on the event.
    pub fn has_templated_headers(&self) -> bool {
        let Framing::Request(headers) = self else { return false };
        headers.iter().any(|(name, template)| name != "idempotency-key" && template.as_literal().is_none())
    }

    /// The column names, if `columns` lists them.
    pub fn get_column_names(&self) -> Option<Vec<String>> {
        let Framing::Row(Some(columns)) = self else { return None };
        Some(columns.iter().map(|column| column.0.clone()).collect())
    }
}

fn read_headers(item: &Item) -> Option<Vec<(String, Template)>> {
    let entries = item.flatten_table(&|_, item| !item.is_inline_table())?;
    collect_all(entries.into_iter().map(|(name, item)| {
        let name =
            http::HeaderName::try_from(name).ok().or_else(|| item.report_invalid("is not a valid HTTP header name"))?;
        if TRANSPORT_HEADERS.contains(&name.as_str()) {
            return item.report_invalid("is set by the HTTP client");
        }
        let template = Template::read(&item, Scope::Event)?;
        http::HeaderValue::from_bytes(template.render_with_placeholder("x").as_bytes()).map_or_else(
            |_| item.report_invalid("must not contain a line break or other control character"),
            |_| Some((name.to_string(), template)),
        )
    }))
}

fn read_columns(item: &Item) -> Option<Option<Vec<(String, Field)>>> {
    if !item.is_table() {
        return item.read_choice(&[("auto", None)]);
    }
    let columns = collect_all(item.read_table()?.get_entries().into_iter().map(|(name, item)| {
        let field = Field::parse_strict(item.read_verbatim()?, Scope::Event);
        Some((
            name.to_owned(),
            field.map_or_else(|error| item.report_invalid(format!("has an invalid path: {error}")), Some)?,
        ))
    }))?;
    if columns.is_empty() { item.report_invalid("must list at least one column") } else { Some(Some(columns)) }
}

impl OutputConfig {
    pub fn new(name: &str, encoder: Encoder, framing: Framing) -> OutputConfig {
        OutputConfig {
            name: name.to_owned(),
            encoder,
            key_encoder: None,
            framing,
            topic: None,
            table: None,
            condition: Condition::default(),
            key_columns: Vec::new(),
            uses_primary_key: false,
        }
    }

    /// Reads `where` and the encoders from a sink's table. `topic` is the sink's, if it has a fixed one.
    pub fn read(
        name: &str,
        table: &Table,
        framing: Framing,
        topic: Option<&str>,
        registries: &Registries,
    ) -> OutputConfig {
        let read_avro = |item: &Item, side| AvroEncoder::from_config(item, table, side, topic, registries);
        let names = ["json", "event", "original", "avro-confluent", "otlp_proto"].map(|name| (name, name));
        // The last two encoders produce binary values, which only message sinks support.
        let names = if matches!(framing, Framing::Message) { &names[..] } else { &names[..3] };
        let encoder = match framing {
            Framing::Row(_) => None,
            Framing::Telemetry => Some(Encoder::OtlpProto),
            _ => table.read_optional("encoder", |item| match item.read_choice(names)? {
                "json" => Some(Encoder::Json),
                "event" => Some(Encoder::Event),
                "original" => Some(Encoder::Original),
                "otlp_proto" => Some(Encoder::OtlpProto),
                _ => read_avro(item, RecordPart::Value).map(Encoder::Avro),
            }),
        };
        let key_encoder = matches!(framing, Framing::Message).then(|| table.get("key_encoder")).flatten();
        let key_encoder = key_encoder.and_then(|item| {
            item.read_choice(&[("avro-confluent", ())]).and_then(|()| read_avro(&item, RecordPart::Key))
        });
        let condition = table.read_optional("where", |item| Condition::read(item, Scope::Event)).unwrap_or_default();
        let condition = condition.with_tombstones(TombstonePolicy::read(table));
        let mut config =
            OutputConfig { condition, key_encoder, ..OutputConfig::new(name, encoder.unwrap_or_default(), framing) };
        if matches!(config.framing, Framing::Row(_)) {
            config.table = table.read_optional("table", TableTemplate::read);
            config.key_columns =
                table.read_optional("key", |item| item.read_each(Item::read_string)).unwrap_or_default();
            config.uses_primary_key = table.read_optional("use_primary_key", Item::read_bool).unwrap_or(false);
        }
        config
    }

    /// Whether a Postgres sink keeps one row per key.
    #[inline]
    pub fn has_row_key(&self) -> bool {
        self.uses_primary_key || !self.key_columns.is_empty()
    }

    pub fn condition(&self) -> &Condition {
        &self.condition
    }

    pub fn get_avro_encoders(&self) -> [Option<&AvroEncoder>; 2] {
        [self.key_encoder.as_ref(), if let Encoder::Avro(encoder) = &self.encoder { Some(encoder) } else { None }]
    }

    /// Whether the value of `header` may contain a credential, and so must not be displayed.
    pub fn is_sensitive_header(&self, header: &[u8]) -> bool {
        let Framing::Request(headers) = &self.framing else { return false };
        headers
            .iter()
            .any(|(name, template)| name.as_bytes() == header && !template.render_with_placeholder("").is_empty())
    }

    #[inline]
    pub(super) fn accepts_event(&self, view: EventView) -> bool {
        let result = self.condition.evaluate(view);
        if !view.is_tombstone() {
            // An event is delete-only here if a mapper set a value on a delete-only tombstone.
            return result == MatchResult::Yes && !view.pending.is_delete_only;
        }
        match self.framing {
            Framing::Message => result != MatchResult::No,
            Framing::Row(_) => result != MatchResult::No && self.has_row_key(),
            Framing::Line | Framing::Request(_) => result == MatchResult::Yes && !view.pending.is_delete_only,
            Framing::Telemetry => false,
        }
    }

    pub(super) fn has_condition(&self) -> bool {
        !self.condition.is_empty()
    }

    /// Whether the sink needs the whole value as JSON, and not only the paths that it references.
    #[inline]
    pub(super) fn needs_whole_value(&self) -> bool {
        !matches!(self.encoder, Encoder::Original) && !matches!(self.framing, Framing::Row(Some(_)))
    }

    pub(super) fn iter_fields_mut(&mut self) -> impl Iterator<Item = &mut Field> {
        let framing_fields: Vec<_> = match &mut self.framing {
            Framing::Request(headers) => headers.iter_mut().flat_map(|header| header.1.iter_fields_mut()).collect(),
            Framing::Row(columns) => columns.iter_mut().flatten().map(|column| &mut column.1).collect(),
            _ => Vec::new(),
        };
        self.condition
            .iter_fields_mut()
            .chain(self.topic.iter_mut().flat_map(Template::iter_fields_mut))
            .chain(self.table.iter_mut().flat_map(TableTemplate::iter_fields_mut))
            .chain(framing_fields)
    }
}
