//! Reads sinks and the dead letter, and checks them against the rest of the pipeline.

use std::cell::OnceCell;

use super::{MAX_STEPS_AND_SINKS, parse_name};
use crate::config::{Item, collect_all};
use crate::files::is_same_file;
use crate::kafka::Properties;
use crate::process::{Encoder, Framing, OutputConfig, Template};
use crate::record::{Guarantee, Scope, TOPIC_NAME_RULE};
use crate::schema::Registries;
use crate::sink::{InheritedSettings, RateLimit, SinkConfig};
use crate::source::SourceConfig;

/// A quarter of the buffer may be in flight, which is then about one second of small events.
const BUFFER_BYTES_PER_EVENT_RATE: f64 = 1024.0;

/// A sink, and its `rate_limit` in events per second.
type SinkEntry = (SinkConfig, Option<f64>);

pub struct SinkReader<'a> {
    pub inherited: InheritedSettings<'a>,
    pub source: Option<&'a SourceConfig>,
    pub registries: &'a Registries,
    /// The properties of the first Kafka sink.
    pub first_properties: OnceCell<Properties>,
}

impl SinkReader<'_> {
    pub fn read_sinks(&self, item: &Item) -> Option<Vec<(OutputConfig, SinkEntry)>> {
        let entries = if item.is_table() { item.read_table()?.get_entries() } else { Vec::new() };
        if entries.is_empty() || entries.len() > MAX_STEPS_AND_SINKS || entries.iter().any(|entry| !entry.1.is_table())
        {
            return item.report_invalid_with_help("must be a table of named sinks", "write a table such as [sink.out]");
        }
        collect_all(entries.iter().map(|(name, item)| self.read_sink(name, item)))
    }

    fn read_sink(&self, name: &str, item: &Item) -> Option<(OutputConfig, SinkEntry)> {
        let table = item.read_table()?;
        let kind = table.read_type(&SinkConfig::KINDS);
        let framing = Framing::read(kind.unwrap_or_default(), &table);
        let topic = (kind == Some("kafka")).then(|| table.read_required("topic", read_topic)).flatten();
        let literal_topic = topic.as_ref().map(|topic| topic.as_literal().map(str::to_owned));
        let fixed_topic = literal_topic.clone().flatten();
        let mut output = OutputConfig::read(name, &table, framing, fixed_topic.as_deref(), self.registries);
        output.topic = topic.filter(|topic| topic.as_literal().is_none());
        let destination = if output.table.is_some() { Some(None) } else { literal_topic };
        let mut config = kind.and_then(|kind| {
            SinkConfig::from_table(kind, &table, self.inherited, destination, output.framing.get_column_names())
        });
        let rate_limit = table.read_optional("rate_limit", RateLimit::read_rate);
        if let (Some(SinkConfig::Http(http)), Framing::Request(headers)) = (&mut config, &output.framing) {
            http.has_templated_headers = output.framing.has_templated_headers();
            http.set_literal_headers(
                headers.iter().filter_map(|(name, template)| Some((name.as_str(), template.as_literal()?))),
            );
        }
        parse_name(name)
            .or_else(|| item.report_invalid("must be named with letters, digits, dots, hyphens and underscores"))?;
        if matches!((&config, &output.encoder), (Some(SinkConfig::Http(http)), Encoder::Original) if http.is_batched())
        {
            return table
                .get("batch")?
                .report_invalid("produces a JSON array, but the output of `encoder = \"original\"` may not be JSON");
        }
        Some((output, (self.validate_sink(item, config?)?, rate_limit)))
    }

    pub fn read_dead_letter(&self, item: &Item) -> Option<SinkConfig> {
        let table = item.read_table()?;
        let kind = table.read_type(&["kafka", "file"])?;
        let read_literal_topic =
            |item: &Item| item.read_parsed(&format!("a fixed name: {TOPIC_NAME_RULE}"), parse_name).map(Some);
        let topic = (kind == "kafka").then(|| table.read_required("topic", read_literal_topic)).flatten();
        let mut sink = SinkConfig::from_table(kind, &table, self.inherited, topic, None)?;
        if let SinkConfig::Kafka(config) = &mut sink {
            // The record may have failed because of its size, so only the dead-letter topic's own limit applies.
            config.max_bytes = None;
        }
        self.validate_sink(item, sink)
    }

    fn validate_sink(&self, item: &Item, sink: SinkConfig) -> Option<SinkConfig> {
        let is_transactional = self.inherited.guarantee == Guarantee::ExactlyOnce;
        let reason = match (&sink, self.source) {
            _ if is_transactional && sink.as_kafka().is_none() => "must be of type \"kafka\" under exactly-once",
            (SinkConfig::Kafka(config), _)
                if is_transactional
                    && *self.first_properties.get_or_init(|| config.properties.clone()) != config.properties =>
            {
                "must have the same Kafka properties as the other sinks, since under exactly-once they share one producer"
            }
            (SinkConfig::Kafka(config), Some(SourceConfig::Kafka(source)))
                if config.properties.get_servers() == source.properties.get_servers()
                    && config
                        .topic
                        .as_ref()
                        .is_some_and(|topic| source.subscription.list_named_topics().contains(&topic.as_str())) =>
            {
                "writes to a topic that the source reads, which would cause an infinite loop"
            }
            (SinkConfig::Kafka(config), Some(SourceConfig::Http(_))) if config.keep_partition => {
                "cannot have `partition = \"source\"`, because an HTTP source has no partitions"
            }
            (SinkConfig::File(Some(path)), Some(source))
                if source.get_file_path().is_some_and(|source_path| is_same_file(source_path, path)) =>
            {
                "writes to the file that the source reads"
            }
            (SinkConfig::File(Some(path)), _) if is_same_file(path, &item.get_location().file) => {
                "writes to the pipeline file"
            }
            _ => return Some(sink),
        };
        item.report_invalid(reason)
    }
}

/// Reduces the default buffer unless requests `can_cancel`. The buffered events are then sent in one burst: under
/// exactly-once in each transaction, and under at-most-once or with state in a shutdown.
pub fn limit_default_buffer(default_bytes: usize, can_cancel: bool, rate_limits: &[Option<f64>]) -> usize {
    let rates = rate_limits.iter().flatten().filter(|_| !can_cancel);
    rates.map(|rate| ((rate * BUFFER_BYTES_PER_EVENT_RATE) as usize).max(1 << 20)).fold(default_bytes, usize::min)
}

fn read_topic(item: &Item) -> Option<Template> {
    let template = Template::parse(&item.read_template()?, Scope::Event);
    let template =
        template.map_or_else(|error| item.report_invalid(format!("is not a valid template: {error}")), Some)?;
    parse_name(&template.render_with_placeholder("x"))
        .or_else(|| item.report_invalid(format!("is invalid: {TOPIC_NAME_RULE}")))?;
    Some(template)
}
