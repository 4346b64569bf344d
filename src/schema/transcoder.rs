//! Transcodes framed or unframed Avro, Protobuf and JSON Schema values to JSON text.

use std::collections::HashMap;
use std::sync::Arc;

use super::connect::{ConnectSchema, SchemaCache};
use super::protobuf::Selector;
use super::registry::{Query, RegisteredSchema, Registries, Registry, RuleMode, Schema};
use super::{RecordPart, TranscodeError, avro, framing, protobuf};
use crate::config::{Item, Table};
use crate::json::{self, FieldMask, Segment, ValueType};
use crate::task::Stall;

/// A worker clears its reader cache when it has more entries than this.
const MAX_READERS: usize = 4096;

#[derive(Clone)]
pub enum Format {
    AvroConfluent(Arc<Registry>),
    ProtobufConfluent(Arc<Registry>),
    JsonConfluent,
    Glue(Arc<Registry>),
    /// The schema comes from a local file.
    Unframed(Arc<RegisteredSchema>, Selector),
}

impl Format {
    pub const NAMES: [&str; 6] =
        ["avro-confluent", "protobuf-confluent", "json-schema-confluent", "glue", "avro", "protobuf"];

    /// `name` is the value of `item`, and one of [`Format::NAMES`].
    pub fn from_config(
        name: &str,
        item: &Item,
        table: &Table,
        part: RecordPart,
        registries: &Registries,
    ) -> Option<Format> {
        let build_unframed = |schema, message| Format::Unframed(RegisteredSchema::from_local(schema), message);
        let schema_key = part.select_name("key_schema", "schema");
        Some(match name {
            "avro-confluent" => Format::AvroConfluent(registries.require_confluent(item)?),
            "protobuf-confluent" => Format::ProtobufConfluent(registries.require_confluent(item)?),
            "json-schema-confluent" => Format::JsonConfluent,
            "glue" => Format::Glue(registries.require_glue(item)?),
            "avro" => {
                build_unframed(Schema::Avro(table.read_required(schema_key, super::read_avro_file)?.1), Selector::Only)
            }
            _ => {
                let (file, message_item) =
                    (table.get_required(schema_key), table.get(part.select_name("key_message", "message")));
                let (file, message) = (
                    file?,
                    message_item
                        .as_ref()
                        .map_or(Some(Selector::Only), |item| item.read_string().map(Selector::Named))?,
                );
                let schema = protobuf::Schema::from_file(&file.read_path()?);
                let schema = schema.map_or_else(
                    |error| file.report_invalid(format!("cannot be loaded as a Protobuf schema: {error}")),
                    Some,
                )?;
                if let Err(error) = schema.create_reader(&message, &FieldMask::All) {
                    return message_item
                        .unwrap_or(file)
                        .report_invalid(format!("does not identify exactly one message type: {error}"));
                }
                build_unframed(Schema::Protobuf(schema), message)
            }
        })
    }

    pub fn is_protobuf(&self) -> bool {
        match self {
            Format::ProtobufConfluent(_) => true,
            Format::Unframed(registered, _) => matches!(registered.schema, Schema::Protobuf(_)),
            _ => false,
        }
    }

    /// The type at `path`, if the schema comes from a file and so is known before any record is read.
    pub fn find_type(&self, path: &[Segment]) -> Option<ValueType> {
        let Format::Unframed(registered, message) = self else { return None };
        match &registered.schema {
            Schema::Avro(schema) => Some(schema.find_type(path)),
            Schema::Protobuf(schema) => Some(schema.create_reader(message, &FieldMask::EMPTY).ok()?.find_type(path)),
            Schema::Json => None,
        }
    }
}

/// One worker's readers, for values or for keys.
pub struct Transcoder {
    field_mask: FieldMask,
    readers: Vec<ReaderSet>,
    /// Indexes into `readers`, keyed by the address of the schema, which its `ReaderSet` keeps alive.
    reader_indexes: HashMap<(usize, Selector), usize>,
    /// The most recently used schema and index into `readers`. Consecutive records usually share a schema.
    last_schema: Option<(Query, Arc<RegisteredSchema>)>,
    last_reader_index: usize,
    indexes: Vec<usize>,
    decompressed: Vec<u8>,
    connect_schemas: SchemaCache,
}

struct ReaderSet {
    schema: Arc<RegisteredSchema>,
    message: Selector,
    full: Reader,
    /// `None` if the schema is JSON Schema or all fields are requested.
    partial: Option<Reader>,
}

enum Reader {
    Avro(avro::Reader),
    Protobuf(protobuf::Reader),
    Json,
}

/// The state needed to fully decode a partially decoded value. Valid until the next [`Transcoder::start_chunk`].
#[derive(Clone, Copy)]
pub struct PartialValue {
    reader_index: u16,
    framing_length: u16,
}

/// Identifies the schema of a decoded value until the next [`Transcoder::start_chunk`].
#[derive(Clone, Copy, PartialEq)]
pub struct SchemaIndex(SchemaLocation);

#[derive(Clone, Copy, PartialEq)]
enum SchemaLocation {
    /// An index into `Transcoder::readers`.
    Reader(u16),
    /// An index into `Transcoder::connect_schemas`.
    Connect(u16),
    Unknown,
}

impl SchemaIndex {
    /// For a test case, whose JSON represents the output of a schema that is not available.
    pub const UNKNOWN: SchemaIndex = SchemaIndex(SchemaLocation::Unknown);

    fn from_reader(reader_index: usize) -> SchemaIndex {
        SchemaIndex(SchemaLocation::Reader(reader_index as u16))
    }
}

/// Describes the text that [`Transcoder::to_json`] wrote.
#[derive(Default)]
pub struct DecodeMetadata {
    pub schema: Option<SchemaIndex>,
    /// Set if the text has only the requested fields.
    pub partial: Option<PartialValue>,
}

impl Transcoder {
    pub fn new(field_mask: FieldMask) -> Transcoder {
        let (readers, reader_indexes, indexes, decompressed) = Default::default();
        Transcoder {
            field_mask,
            readers,
            reader_indexes,
            last_schema: None,
            last_reader_index: 0,
            indexes,
            decompressed,
            connect_schemas: SchemaCache::default(),
        }
    }

    /// Starts a chunk of a few hundred records in one format, within which a schema's expiry is not checked again.
    pub fn start_chunk(&mut self) {
        self.last_schema = None;
        self.connect_schemas.clear_if_full();
        if self.readers.len() > MAX_READERS {
            *self = Transcoder::new(self.field_mask.clone());
        }
    }

    /// Appends the requested fields of a value. For JSON Schema, the caller must validate the text. `header` is the
    /// value of the header that [`RecordPart::get_schema_header`] names.
    #[inline]
    pub fn to_json(
        &mut self,
        format: &Format,
        header: Option<&[u8]>,
        bytes: &[u8],
        out: &mut Vec<u8>,
        limit: usize,
    ) -> Result<DecodeMetadata, TranscodeError> {
        let (reader_index, body) = match format {
            Format::Unframed(schema, message) => {
                (self.resolve_reader(schema, |last| last == message, || message.clone())?, bytes)
            }
            Format::Glue(registry) => {
                let (query, is_compressed, mut body) = framing::split_glue(bytes)?;
                let schema = self.resolve_schema(registry, query)?;
                if !is_compressed {
                    (self.resolve_glue_reader(&schema, &mut body)?, body)
                } else {
                    let mut decompressed = std::mem::take(&mut self.decompressed);
                    framing::decompress_body(body, limit, &mut decompressed)?;
                    let mut body = &decompressed[..];
                    let reader_index = self.resolve_glue_reader(&schema, &mut body)?;
                    self.readers[reader_index].full.to_json(body, out, limit)?;
                    self.decompressed = decompressed;
                    return Ok(DecodeMetadata { schema: Some(SchemaIndex::from_reader(reader_index)), partial: None });
                }
            }
            _ => {
                let add_header_context =
                    |reason| if header.is_some() { format!("in the schema ID header: {reason}") } else { reason };
                let (query, mut rest) =
                    framing::split_confluent(header.unwrap_or(bytes)).map_err(add_header_context)?;
                if let Format::ProtobufConfluent(_) = format {
                    framing::read_message_indexes(&mut rest, &mut self.indexes).map_err(add_header_context)?;
                }
                let body = if header.is_some() { bytes } else { rest };
                let Some(reader_index) = self.resolve_confluent_reader(format, query, body, out)? else {
                    return Ok(DecodeMetadata::default());
                };
                (reader_index, body)
            }
        };
        let ReaderSet { full, partial, .. } = &self.readers[reader_index];
        partial.as_ref().unwrap_or(full).to_json(body, out, limit)?;
        let partial_value =
            PartialValue { reader_index: reader_index as u16, framing_length: (bytes.len() - body.len()) as u16 };
        Ok(DecodeMetadata {
            schema: Some(SchemaIndex::from_reader(reader_index)),
            partial: partial.is_some().then_some(partial_value),
        })
    }

    /// Whether `schema` types the field at `path` as a number.
    pub fn is_numeric(&self, schema: SchemaIndex, path: &[Segment]) -> bool {
        if let Some(connect_schema) = self.get_connect_schema(Some(schema)) {
            return connect_schema.is_numeric(path);
        }
        match self.get_reader_set(schema).map(|readers| (&readers.schema.schema, &readers.full)) {
            None => true,
            Some((Schema::Avro(schema), _)) => schema.find_type(path) == ValueType::Numeric,
            Some((_, Reader::Protobuf(reader))) => reader.find_type(path) == ValueType::Numeric,
            Some(_) => false,
        }
    }

    /// The reader of `schema`, if it is a Protobuf schema.
    pub fn get_protobuf_reader(&self, schema: SchemaIndex) -> Option<&protobuf::Reader> {
        let Reader::Protobuf(reader) = &self.get_reader_set(schema)?.full else { return None };
        Some(reader)
    }

    fn get_reader_set(&self, schema: SchemaIndex) -> Option<&ReaderSet> {
        let SchemaLocation::Reader(index) = schema.0 else { return None };
        self.readers.get(usize::from(index))
    }

    /// Returns the schema of a change event's key or row, given the schema that it was decoded with and the JSON of
    /// the schema that it embeds. `part` must be the same in every call.
    pub fn resolve_connect_schema(
        &mut self,
        decoded_with: Option<SchemaIndex>,
        embedded: Option<&[u8]>,
        part: RecordPart,
    ) -> Result<Option<SchemaIndex>, String> {
        let index = match (embedded, decoded_with) {
            (Some(text), _) => self.connect_schemas.resolve_embedded(text, part)?,
            (None, Some(SchemaIndex(SchemaLocation::Reader(reader_index)))) => {
                match &self.readers[usize::from(reader_index)].schema.schema {
                    Schema::Avro(schema) => self.connect_schemas.resolve_avro(reader_index, schema, part)?,
                    Schema::Protobuf(_) if part == RecordPart::Value => {
                        return Err("the value is Protobuf, which `unwrap` does not support".into());
                    }
                    _ => return Ok(decoded_with),
                }
            }
            _ => return Ok(decoded_with),
        };
        Ok(Some(SchemaIndex(SchemaLocation::Connect(index))))
    }

    /// Takes a result of [`Transcoder::resolve_connect_schema`].
    pub fn get_connect_schema(&self, schema: Option<SchemaIndex>) -> Option<&ConnectSchema> {
        let SchemaLocation::Connect(index) = schema?.0 else { return None };
        Some(self.connect_schemas.get_schema(index))
    }

    /// Appends all fields of a value that [`Transcoder::to_json`] decoded partially.
    pub fn decode_full_value(
        &self,
        partial: PartialValue,
        bytes: &[u8],
        out: &mut Vec<u8>,
        limit: usize,
    ) -> Result<(), String> {
        let body = &bytes[usize::from(partial.framing_length)..];
        self.readers[usize::from(partial.reader_index)].full.to_json(body, out, limit)
    }

    /// Returns an index into `readers`, or `None` if the value needs no reader and has been written to `out`.
    #[inline]
    fn resolve_confluent_reader(
        &mut self,
        format: &Format,
        query: Query,
        body: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<usize>, TranscodeError> {
        let (Format::AvroConfluent(registry) | Format::ProtobufConfluent(registry)) = format else {
            out.extend_from_slice(json::strip_bom(body));
            return Ok(None);
        };
        let schema = self.resolve_schema(registry, query.clone())?;
        match (format, &schema.schema) {
            // Confluent's serializers write a top-level `bytes` value without a length prefix.
            (Format::AvroConfluent(_), Schema::Avro(avro)) if avro.is_bytes() => {
                json::write_base64(out, body);
                Ok(None)
            }
            (Format::AvroConfluent(_), Schema::Avro(_)) => {
                Ok(Some(self.resolve_reader(&schema, |_| true, || Selector::Only)?))
            }
            (Format::ProtobufConfluent(_), Schema::Protobuf(_)) => {
                let indexes = std::mem::take(&mut self.indexes);
                let is_same =
                    |last: &Selector| matches!(last, Selector::Indexes(last_indexes) if *last_indexes == indexes);
                let reader_index = self.resolve_reader(&schema, is_same, || Selector::Indexes(indexes.clone()))?;
                self.indexes = indexes;
                Ok(Some(reader_index))
            }
            (_, other) => {
                Err(format!("{query} is {}, which this decoder does not support", other.get_format_name()).into())
            }
        }
    }

    fn resolve_glue_reader(&mut self, schema: &Arc<RegisteredSchema>, body: &mut &[u8]) -> Result<usize, String> {
        let message = match schema.schema {
            Schema::Protobuf(_) => Selector::Sorted(framing::read_message_index(body)? as usize),
            _ => Selector::Only,
        };
        self.resolve_reader(schema, |last| *last == message, || message.clone())
    }

    #[inline]
    fn resolve_schema(
        &mut self,
        registry: &Arc<Registry>,
        query: Query,
    ) -> Result<Arc<RegisteredSchema>, TranscodeError> {
        match &self.last_schema {
            Some((last, schema)) if *last == query => Ok(schema.clone()),
            _ => {
                let schema = registry.get_schema(&query)?;
                schema
                    .check_rules(RuleMode::Read, &query)
                    .map_err(|reason| TranscodeError::Stall(Stall::Transient(reason)))?;
                Ok(self.last_schema.insert((query, schema)).1.clone())
            }
        }
    }

    /// Returns the index in `readers` for a schema and message type, and creates the entry if it is missing.
    /// `is_message` avoids building a selector for each record.
    #[inline]
    fn resolve_reader(
        &mut self,
        schema: &Arc<RegisteredSchema>,
        is_message: impl FnOnce(&Selector) -> bool,
        message: impl FnOnce() -> Selector,
    ) -> Result<usize, String> {
        let is_same = |last: &ReaderSet| Arc::ptr_eq(&last.schema, schema) && is_message(&last.message);
        if self.readers.get(self.last_reader_index).is_some_and(is_same) {
            return Ok(self.last_reader_index);
        }
        let key = (Arc::as_ptr(schema).addr(), message());
        if !self.reader_indexes.contains_key(&key) {
            let create_reader = |field_mask: &FieldMask| match &schema.schema {
                Schema::Avro(avro) => Ok(Reader::Avro(avro.create_reader(field_mask))),
                Schema::Protobuf(protobuf) => protobuf.create_reader(&key.1, field_mask).map(Reader::Protobuf),
                Schema::Json => Ok(Reader::Json),
            };
            let can_skip = self.field_mask != FieldMask::All && !matches!(schema.schema, Schema::Json);
            let (full, partial) =
                (create_reader(&FieldMask::All)?, can_skip.then(|| create_reader(&self.field_mask)).transpose()?);
            self.reader_indexes.insert(key.clone(), self.readers.len());
            self.readers.push(ReaderSet { schema: schema.clone(), message: key.1.clone(), full, partial });
        }
        self.last_reader_index = self.reader_indexes[&key];
        Ok(self.last_reader_index)
    }
}

impl Reader {
    #[inline]
    fn to_json(&self, body: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), String> {
        match self {
            Reader::Avro(reader) => reader.to_json(body, out, limit),
            Reader::Protobuf(reader) => reader.to_json(body, out, limit),
            Reader::Json => {
                out.extend_from_slice(json::strip_bom(body));
                Ok(())
            }
        }
    }
}
