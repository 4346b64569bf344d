//! The decoder settings for a source's values and keys.

use std::collections::HashMap;

use encoding_rs::Encoding;

use crate::config::{Item, Table, collect_all};
use crate::guest::{Kind, ModuleConfig};
use crate::record::{TOPIC_NAME_RULE, is_topic_name};
use crate::schema::{Format, RecordPart, Registries};
use crate::telemetry::{self, Signal};

const BASIC_DECODERS: [&str; 4] = ["json", "auto", "raw", "text"];
const OTLP_DECODERS: [&str; 2] = ["otlp_proto", "otlp_json"];
const OTHER_TELEMETRY_DECODERS: [(&str, telemetry::Encoding); 6] = [
    ("jaeger_proto", telemetry::Encoding::JaegerProto),
    ("jaeger_json", telemetry::Encoding::JaegerJson),
    ("zipkin_proto", telemetry::Encoding::ZipkinProto),
    ("zipkin_json", telemetry::Encoding::ZipkinJson),
    ("zipkin_thrift", telemetry::Encoding::ZipkinThrift),
    ("azure_resource_logs", telemetry::Encoding::AzureResourceLogs),
];

#[derive(Clone, Default)]
pub enum Decoder {
    #[default]
    Json,
    /// JSON if the bytes are valid JSON, otherwise as `Raw`.
    Auto,
    /// A base64 string.
    Raw,
    Text(&'static Encoding),
    Schema(Format),
    Telemetry(telemetry::Encoding),
    Module(ModuleConfig),
}

/// The decoders for the records of one topic.
#[derive(Clone, Default)]
pub struct TopicDecoders {
    pub value: Decoder,
    pub key: Option<Decoder>,
    /// Whether decoded values are Debezium change events, which are replaced with their rows.
    pub unwraps_debezium: bool,
}

#[derive(Clone, Default)]
pub struct Decoders {
    /// For topics without a `[source.topic.NAME]` table. Only this value decoder can be a module.
    pub default: TopicDecoders,
    by_topic: HashMap<String, TopicDecoders>,
    /// Names of the headers that are added to telemetry as resource attributes.
    pub extract_headers: Vec<String>,
}

impl Decoders {
    /// Reads the decoders for all topics, and leaves the `topic` key to the caller.
    pub fn read_without_overrides(source: &Table, registries: &Registries) -> Option<Decoders> {
        let value = source.get("decoder").map_or(Some(Decoder::Json), |item| {
            if !item.is_table() {
                return Decoder::read(&item, source, RecordPart::Value, registries);
            }
            let table = item.read_table()?;
            ModuleConfig::read(Kind::Decoder, &table.get_required("module")?, &table).map(Decoder::Module)
        });
        let default = TopicDecoders::read(source, value, &TopicDecoders::default(), registries)?;
        Some(Decoders { default, ..Decoders::default() })
    }

    pub fn read(source: &Table, registries: &Registries) -> Option<Decoders> {
        let default = Decoders::read_without_overrides(source, registries).map(|decoders| decoders.default);
        let topics = source.read_optional("topic", |item| match item.is_table() {
            true => Some(item.read_table()?.get_entries()),
            false => item.report_invalid_with_help(
                "must contain one table per topic that overrides the decoders",
                "did you mean `topics`?",
            ),
        });
        let fallback = default.clone().unwrap_or_default();
        let by_topic = collect_all(topics.unwrap_or_default().into_iter().map(|(topic, item)| {
            let table = item.read_table()?;
            let value = table.get("decoder").map(|item| Decoder::read(&item, &table, RecordPart::Value, registries));
            let decoders =
                TopicDecoders::read(&table, value.unwrap_or(Some(fallback.value.clone())), &fallback, registries);
            is_topic_name(topic.as_bytes())
                .then_some(())
                .or_else(|| item.report_invalid(format!("is invalid: {TOPIC_NAME_RULE}")))?;
            Some((topic.to_owned(), decoders?))
        }));
        let extract_headers =
            source.read_optional("extract_headers", |item| item.read_each(Item::read_string)).unwrap_or_default();
        Some(Decoders { default: default?, by_topic: by_topic?.into_iter().collect(), extract_headers })
    }

    #[inline]
    pub fn get_for_topic(&self, topic: &str) -> &TopicDecoders {
        self.by_topic.get(topic).unwrap_or(&self.default)
    }

    /// Decodes the records of `alias` with the decoders of `topic`.
    pub fn add_topic_alias(&mut self, topic: &str, alias: String) {
        let overridden = self.by_topic.get(topic).cloned();
        self.by_topic.extend(overridden.map(|decoders| (alias, decoders)));
    }

    /// The topics that override the default decoders.
    pub fn iter_topics(&self) -> impl Iterator<Item = &str> {
        self.by_topic.keys().map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = &TopicDecoders> {
        self.by_topic.values().chain([&self.default])
    }

    pub fn decodes_keys(&self) -> bool {
        self.iter().any(|decoders| decoders.key.is_some() || decoders.unwraps_debezium)
    }

    pub fn unwraps_debezium(&self) -> bool {
        self.iter().any(|decoders| decoders.unwraps_debezium)
    }
}

impl TopicDecoders {
    /// With `unwrap`, keys default to the registry format of the values. Unwrapping parses JSON keys itself.
    pub fn get_key_decoder(&self) -> Option<&Decoder> {
        let is_framed = matches!(&self.value, Decoder::Schema(format) if !matches!(format, Format::Unframed(..)));
        self.key.as_ref().or((self.unwraps_debezium && is_framed).then_some(&self.value))
    }

    fn read(
        table: &Table,
        value: Option<Decoder>,
        inherited: &TopicDecoders,
        registries: &Registries,
    ) -> Option<TopicDecoders> {
        let key = table.get("key_decoder").map(|item| Decoder::read(&item, table, RecordPart::Key, registries));
        let settings = [
            ("charset", "decoder", &["text"][..]),
            ("signal", "decoder", &OTLP_DECODERS),
            ("schema", "decoder", &["avro", "protobuf"]),
            ("message", "decoder", &["protobuf"]),
            ("key_charset", "key_decoder", &["text"]),
            ("key_schema", "key_decoder", &["avro", "protobuf"]),
            ("key_message", "key_decoder", &["protobuf"]),
        ];
        for (setting, decoder_key, decoder_names) in settings {
            let is_decoder_valid = if decoder_key == "decoder" { value.is_some() } else { !matches!(key, Some(None)) };
            if let (false, Some(item), true) = (table.is_known_key(setting), table.get(setting), is_decoder_valid) {
                item.report_invalid::<()>(format!(
                    "is only for `{decoder_key} = \"{}\"`",
                    decoder_names.join("\"` or `\"")
                ));
            }
        }
        let unwraps_debezium = table
            .read_optional("unwrap", |item| item.read_choice(&[("debezium", true), ("none", false)]))
            .unwrap_or(inherited.unwraps_debezium);
        let (value, key) = (value?, key.map_or(Some(inherited.key.clone()), |key| key.map(Some))?);
        if unwraps_debezium && !value.supports_unwrap() {
            return table.get("decoder").or(table.get("unwrap"))?.report_invalid(
                "is invalid: `unwrap = \"debezium\"` requires a JSON or Avro decoder, or a decoder module",
            );
        }
        Some(TopicDecoders { value, key, unwraps_debezium })
    }
}

impl Decoder {
    /// Protobuf omits null columns, which a sink could not distinguish from unavailable ones.
    fn supports_unwrap(&self) -> bool {
        match self {
            Decoder::Json | Decoder::Module(_) => true,
            Decoder::Schema(format) => !format.is_protobuf(),
            _ => false,
        }
    }

    /// `item` names the decoder, and `table` holds its settings.
    fn read(item: &Item, table: &Table, side: RecordPart, registries: &Registries) -> Option<Decoder> {
        let telemetry = OTLP_DECODERS
            .into_iter()
            .chain(OTHER_TELEMETRY_DECODERS.map(|(name, _)| name))
            .filter(|_| side == RecordPart::Value);
        let names: Vec<_> =
            BASIC_DECODERS.into_iter().chain(Format::NAMES).chain(telemetry).map(|name| (name, name)).collect();
        let read_signal = || {
            table.read_required("signal", |item| item.read_choice(&Signal::ALL.map(|signal| (signal.as_str(), signal))))
        };
        Some(match item.read_choice(&names)? {
            "json" => Decoder::Json,
            "auto" => Decoder::Auto,
            "raw" => Decoder::Raw,
            "text" => Decoder::Text(table.get(side.select_name("key_charset", "charset")).map_or(
                Some(encoding_rs::UTF_8),
                |item| {
                    item.read_parsed("a charset such as \"utf-8\", \"utf-16le\" or \"windows-1252\"", |label| {
                        Encoding::for_label_no_replacement(label.as_bytes())
                    })
                },
            )?),
            "otlp_proto" => Decoder::Telemetry(telemetry::Encoding::OtlpProto(read_signal()?)),
            "otlp_json" => Decoder::Telemetry(telemetry::Encoding::OtlpJson(read_signal()?)),
            name => match OTHER_TELEMETRY_DECODERS.iter().find(|entry| entry.0 == name) {
                Some(&(_, encoding)) => Decoder::Telemetry(encoding),
                None => Decoder::Schema(Format::from_config(name, item, table, side, registries)?),
            },
        })
    }
}

/// Returns the resource attributes for the `headers` whose `names` are listed in `extract_headers`.
pub(super) fn extract_header_attributes<'a>(
    names: &[String],
    headers: impl DoubleEndedIterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
) -> Vec<(String, String)> {
    let to_attribute = |name: &String| {
        let value = headers.clone().rfind(|header| header.0 == name.as_bytes())?.1?;
        Some((format!("kafka.header.{name}"), String::from_utf8_lossy(value).into_owned()))
    };
    names.iter().filter_map(to_attribute).collect()
}
