//! The measured decoders, guests and sinks. Each variant is the baseline pipeline with one component replaced.

use std::path::{Path, PathBuf};

use crate::formats::{Format, ORDER_MESSAGE_TYPE};
use crate::services::PostgresTable;
use crate::workload::Workload;

/// Schema id 1. The Protobuf header also selects the schema's first message.
const CONFLUENT_HEADER: &[u8] = &[0, 0, 0, 0, 1];
const CONFLUENT_PROTOBUF_HEADER: &[u8] = &[0, 0, 0, 0, 1, 0];
/// Header version 3, no compression, and a schema version id.
const GLUE_HEADER: &[u8] = &[3, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1];

#[derive(Clone)]
pub struct PipelineVariant {
    pub name: String,
    pub format: Format,
    /// The header prepended to each value.
    pub framing: &'static [u8],
    /// This and the following fields are TOML fragments.
    source: String,
    /// Passes every record. Inserted `step_count - 1` times before `filter_step`.
    passthrough_step: String,
    filter_step: String,
    sink: String,
}

fn get_prebuilt_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("guests/prebuilt/{name}.wasm"))
}

impl PipelineVariant {
    /// Builds the baseline: the JSON decoder, a `where` step and the null sink.
    pub fn build_baseline() -> PipelineVariant {
        PipelineVariant {
            name: "plain".to_owned(),
            format: Format::Json,
            framing: &[],
            source: String::new(),
            passthrough_step: format!("filter = {:?}\nconfig.min = 0", get_prebuilt_path("large")),
            filter_step: "where.value.amount.gt = 1000".to_owned(),
            sink: "type = 'null'".to_owned(),
        }
    }

    /// The first word of `name` is the `decoder` setting.
    fn build_decoder_variant(name: &str, format: Format, framing: &'static [u8], settings: &str) -> PipelineVariant {
        let source = format!("decoder = '{}'\n{settings}", name.split(' ').next().unwrap_or(name));
        PipelineVariant { name: format!("decoder {name}"), format, framing, source, ..Self::build_baseline() }
    }

    /// Replaces both steps, for values without the top-level `amount` that the Rust filter reads.
    fn with_conditions(self, passthrough: &str, filter: &str) -> PipelineVariant {
        PipelineVariant { passthrough_step: passthrough.to_owned(), filter_step: filter.to_owned(), ..self }
    }

    /// Filters on a header. The condition also references the value, so that every record is decoded.
    fn with_header_filter(self) -> PipelineVariant {
        self.with_conditions("where.value.exists = true", "where = { value.exists = true, headers.op = 'keep' }")
    }

    fn build_otlp_variant(name: &str, format: Format) -> PipelineVariant {
        Self::build_decoder_variant(name, format, &[], "signal = 'logs'")
            .with_conditions("where.value.attributes.amount.gt = 0", "where.value.attributes.amount.gt = 1000")
    }

    pub fn build_decoder_variants() -> Vec<PipelineVariant> {
        let source = format!("decoder.module = {:?}", get_prebuilt_path("conformance-decoder"));
        vec![
            Self::build_decoder_variant("auto", Format::Json, &[], ""),
            Self::build_decoder_variant("raw", Format::Json, &[], "").with_header_filter(),
            Self::build_decoder_variant("text", Format::Json, &[], "").with_header_filter(),
            Self::build_decoder_variant("avro", Format::Avro, &[], "schema = 'order.avsc'"),
            Self::build_decoder_variant(
                "protobuf",
                Format::Protobuf,
                &[],
                &format!("schema = 'order.proto'\nmessage = '{ORDER_MESSAGE_TYPE}'"),
            ),
            Self::build_decoder_variant("avro-confluent", Format::Avro, CONFLUENT_HEADER, ""),
            Self::build_decoder_variant("protobuf-confluent", Format::Protobuf, CONFLUENT_PROTOBUF_HEADER, ""),
            Self::build_decoder_variant("json-schema-confluent", Format::Json, CONFLUENT_HEADER, ""),
            Self::build_decoder_variant("glue (Avro)", Format::Avro, GLUE_HEADER, ""),
            Self::build_otlp_variant("otlp_proto", Format::OtlpProto),
            Self::build_otlp_variant("otlp_json", Format::OtlpJson),
            PipelineVariant { name: "decoder module".to_owned(), source, ..Self::build_baseline() }
                .with_header_filter(),
        ]
    }

    /// `modules` are builds of `guests/*/examples/orders`, each as `NAME=FILE`.
    pub fn build_guest_variants(modules: &[&String]) -> Vec<PipelineVariant> {
        let build_variant = |name: &str, filter_step: String| PipelineVariant {
            name: format!("guest {name}"),
            filter_step,
            ..Self::build_baseline()
        };
        let mut guests = vec![
            build_variant("rust filter", format!("filter = {:?}\nconfig.min = 1000", get_prebuilt_path("large"))),
            build_variant("rust mapper", format!("map = {:?}", get_prebuilt_path("orders"))),
        ];
        for module in modules {
            let (name, path) = module.split_once('=').expect("module argument must have the form NAME=FILE");
            guests.push(build_variant(name, format!("map = {:?}", std::path::absolute(path).unwrap())));
        }
        guests
    }

    pub fn build_sink_variants(
        server_url: &str,
        kafka: Option<&str>,
        postgres: Option<&PostgresTable>,
    ) -> Vec<PipelineVariant> {
        let build_variant =
            |name: &str, sink: String| PipelineVariant { name: format!("sink {name}"), sink, ..Self::build_baseline() };
        let (http, otlp) =
            (format!("type = 'http'\nurl = '{server_url}'"), format!("type = 'otlp'\nendpoint = '{server_url}'"));
        let mut sinks = vec![
            build_variant("file", "type = 'file'\npath = 'events.jsonl'".to_owned()),
            build_variant("http", format!("{http}\nconcurrency = 16")),
            build_variant("http, in batches", format!("{http}\nbatch = 1000")),
            build_variant("otlp over gRPC", format!("{otlp}\nprotocol = 'grpc'")),
            build_variant("otlp over HTTP", format!("{otlp}\nprotocol = 'http'")),
        ];
        sinks.extend(kafka.map(|servers| {
            let topic = "topic = 'wasmweir-matrix'\ncreate_topic = true\npartitions = 200\npartition = 'source'";
            let retention = "topic_config.retention.ms = '60000'";
            build_variant(
                "kafka",
                format!("type = 'kafka'\nkafka.bootstrap.servers = {servers:?}\n{topic}\n{retention}"),
            )
        }));
        sinks.extend(postgres.map(|PostgresTable { url, table }| {
            let columns = "columns = { id = 'offset', body = 'value' }";
            build_variant("postgres", format!("type = 'postgres'\nurl = {url:?}\ntable = '{table}'\n{columns}"))
        }));
        sinks
    }

    pub fn render_pipeline(&self, workload: Workload, server_url: &str) -> String {
        let PipelineVariant { source, passthrough_step, filter_step, sink, .. } = self;
        let passthrough_steps = format!("[[step]]\n{passthrough_step}\n").repeat(workload.step_count - 1);
        let registry = match self.framing {
            GLUE_HEADER => format!("region = 'eu-west-1'\nendpoint = '{server_url}/registry/glue'"),
            _ => format!("url = '{server_url}/registry'"),
        };
        format!(
            "envelope = 'value-only'\n[schema_registry]\n{registry}\n[source]\ntype = 'file'\npath = '-'\n{source}\n\
             {passthrough_steps}[[step]]\n{filter_step}\n[sink.out]\n{sink}\n"
        )
    }
}
