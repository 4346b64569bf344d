//! Avro, Protobuf and JSON Schema: framing, registry clients and transcoding to JSON text.

pub mod avro;
mod connect;
mod encoder;
mod framing;
mod label;
pub mod protobuf;
mod registry;
mod transcoder;

pub use connect::ConnectSchema;
pub use encoder::{AvroEncoder, AvroWriter};
pub use registry::{Registries, Registry};
pub use transcoder::{DecodeMetadata, Format, PartialValue, SchemaIndex, Transcoder};

use crate::task::Stall;

/// The error of a reader whose JSON output exceeds its `limit`.
pub const TOO_LARGE: &str = "the decoded JSON exceeds half of `runtime.buffer`";

/// Why a value cannot be decoded or encoded.
#[derive(Debug)]
pub enum TranscodeError {
    Poison(String),
    Stall(Stall),
}

impl From<String> for TranscodeError {
    fn from(reason: String) -> TranscodeError {
        TranscodeError::Poison(reason)
    }
}

/// Selects a record's key or its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecordPart {
    Key,
    Value,
}

impl RecordPart {
    pub fn as_str(self) -> &'static str {
        self.select_name("key", "value")
    }

    /// Returns the name of the header in which Confluent's serializers can put the framing.
    pub fn get_schema_header(self) -> &'static [u8] {
        self.select_name("__key_schema_id", "__value_schema_id").as_bytes()
    }

    pub fn select_name(self, for_key: &'static str, for_value: &'static str) -> &'static str {
        if self == RecordPart::Key { for_key } else { for_value }
    }
}

/// Reads the Avro schema file that `item` names. Returns its text and the parsed schema.
fn read_avro_file(item: &crate::config::Item) -> Option<(String, avro::Schema)> {
    // Only Confluent's registry accepts comments, so the text is registered without them.
    let parsed =
        avro::strip_comments(&item.read_file_text()?).and_then(|text| Ok((avro::Schema::parse(&text, &[])?, text)));
    parsed.map_or_else(
        |error| item.report_invalid(format!("is not an Avro schema: {error}")),
        |(schema, text)| Some((text, schema)),
    )
}
