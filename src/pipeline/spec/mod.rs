//! Reads and validates a pipeline file.

mod credentials;
mod reload;
mod sinks;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use reload::FixedSettings;
use sinks::{SinkReader, limit_default_buffer};

use super::state::StateSettings;
use super::swap::RolloutSettings;
use super::tables::TableConfig;
use crate::config::{self, ConfigErrors, ConfigSnapshot, Connections, Item, Table};
use crate::files::is_same_file;
use crate::kafka::{Producer, Properties};
use crate::net::server::read_address;
use crate::process::{Decoder, Decoders, Envelope, Mapping, Plan, PlanConfig, Step};
use crate::record::{Field, Guarantee, dead_letter, is_topic_name};
use crate::runtime::{OnPoison, Policy};
use crate::schema::{Registries, Registry};
use crate::sink::{InheritedSettings, SinkConfig};
use crate::source::{self, FileConfig, Format, OffsetStore, SourceConfig, Subscription};
use crate::task::Backoff;

const MAX_STEPS_AND_SINKS: usize = 1000;
const DEFAULT_MAX_CONSECUTIVE_REJECTIONS: u32 = 100;
const DEFAULT_MAX_CONSECUTIVE_FAILURES: u32 = 100;

#[derive(Clone)]
pub struct Spec {
    pub file: PathBuf,
    /// Whether `file` can be reloaded. If false, it is only a name for messages.
    is_on_disk: bool,
    fixed_settings: FixedSettings,
    pub(super) snapshot: ConfigSnapshot,
    pub plan_config: PlanConfig,
    pub source: SourceConfig,
    /// In the order of the outputs of `plan_config`, followed by the dead-letter sink if there is one.
    pub sinks: Vec<SinkConfig>,
    /// Events per second, in the order of `sinks`. The dead-letter sink has no entry.
    pub rate_limits: Vec<Option<f64>>,
    pub(super) tables: Vec<TableConfig>,
    pub registries: Vec<Arc<Registry>>,
    pub policy: Policy,
    pub commit_interval: Duration,
    pub shutdown_timeout: Duration,
    /// The maximum time that an event may wait to be sent, after which its partition may have been reassigned.
    pub lease: Option<Duration>,
    pub workers: usize,
    pub buffer_bytes: usize,
    pub state: StateSettings,
    pub(super) rollout: RolloutSettings,
    pub admin_address: Option<String>,
}

impl Spec {
    /// Reads a pipeline file. If it is invalid, the errors also include those of its modules.
    pub fn load(file: &Path) -> Result<Spec, ConfigErrors> {
        // Mark `case` as a known key. `tools::cases` reads it.
        Spec::load_with(file, Connections::Required, |table| Some(table.get("case").is_some())).map(|(spec, _)| spec)
    }

    /// Like [`Spec::load`], with `read_extra` as a reader for additional keys.
    pub fn load_with<T>(
        file: &Path,
        connections: Connections,
        read_extra: impl FnOnce(&Table) -> Option<T>,
    ) -> Result<(Spec, T), ConfigErrors> {
        let mut partial_config = None;
        let (result, mut errors) = config::read_file(file, connections, |table| {
            Spec::read(file, table, &mut partial_config).zip(read_extra(table))
        });
        if let Some(plan_config) = partial_config.filter(|_| !errors.0.is_empty()) {
            errors.0.extend(Plan::new(plan_config, None).err().into_iter().flat_map(|plan_errors| plan_errors.0));
        }
        errors.into_result(result)
    }

    /// Reads a pipeline with `text` as the contents of `file`.
    pub fn from_text(file: &Path, text: &str) -> Result<Spec, ConfigErrors> {
        let (result, errors) = config::read_text(file, text, |table| Spec::read(file, table, &mut None));
        errors.into_result(result).map(|spec| Spec { is_on_disk: false, ..spec })
    }

    /// Stores the valid part of the plan's config in `partial_config`, even if the rest of the file is invalid.
    fn read(file: &Path, root: &Table, partial_config: &mut Option<PlanConfig>) -> Option<Spec> {
        let name = root.read_optional("name", |item| {
            item.read_parsed("letters, digits, dots, hyphens and underscores", parse_name)
        });
        let name = name.unwrap_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy().into_owned());
        let envelope = root.read_optional("envelope", |item| {
            item.read_choice(&[("wrapped", Envelope::Wrapped), ("value-only", Envelope::ValueOnly)])
        });

        let delivery = root.read_optional("delivery", Item::read_table);
        let delivery = |key| delivery.as_ref().and_then(|table| table.get(key));
        let guarantees = [
            ("at-least-once", Guarantee::AtLeastOnce),
            ("exactly-once", Guarantee::ExactlyOnce),
            ("at-most-once", Guarantee::AtMostOnce),
        ];
        let guarantee = delivery("guarantee").and_then(|item| item.read_choice(&guarantees)).unwrap_or_default();
        let commit_interval = delivery("commit_interval").and_then(|item| item.read_duration());
        let shutdown_timeout =
            delivery("shutdown_timeout").and_then(|item| item.read_duration()).unwrap_or(Duration::from_secs(10));
        let backoff =
            Backoff(delivery("backoff").and_then(|item| item.read_each(Item::read_duration)).unwrap_or_default());

        let ack_timeout =
            delivery("ack_timeout").and_then(|item| item.read_duration()).unwrap_or(Duration::from_secs(30));
        let max_deliver =
            delivery("max_deliver").and_then(|item| item.read_integer(1..=1_000_000)).map(|count| count as u32);
        let rejection_limit =
            delivery("max_consecutive_rejections").and_then(|item| item.read_integer(1..=u32::MAX.into()));
        let max_consecutive_rejections =
            Some(rejection_limit.map_or(DEFAULT_MAX_CONSECUTIVE_REJECTIONS, |count| count as u32));

        let runtime = root.read_optional("runtime", Item::read_table);
        let workers =
            runtime.as_ref().and_then(|table| table.read_optional("workers", |item| item.read_integer(1..=1024)));
        let workers =
            workers.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), |count| count as usize);
        let buffer_bytes = runtime
            .as_ref()
            .and_then(|table| table.read_optional("buffer", |item| item.read_size(1 << 20)))
            .unwrap_or(128 << 20);
        let state = StateSettings::read(runtime.as_ref());
        let rollout = RolloutSettings::read(root);
        let admin_address =
            root.read_optional("admin", |item| item.read_table()?.read_required("listen", read_address));

        let registries = root
            .read_optional("schema_registry", |item| Some(Registries::from_config(&item.read_table()?)))
            .unwrap_or_default();
        let kafka = root.get("kafka").map(|item| Properties::read(&item, guarantee)).unwrap_or_default();
        let source_table = root.read_required("source", Item::read_table);
        let decoders = source_table.as_ref().and_then(|table| Decoders::read(table, &registries));
        let offsets_file = file.with_file_name(format!("{name}.offsets"));
        let mut source =
            source_table.as_ref().and_then(|table| SourceConfig::from_table(table, &kafka, guarantee, offsets_file));

        if let (Some(Decoder::Text(charset)), Some(SourceConfig::File(FileConfig { format: Format::Lines, .. }))) =
            (decoders.as_ref().map(|decoders| &decoders.default.value), &source)
            && !charset.is_ascii_compatible()
        {
            source_table
                .as_ref()?
                .get("charset")?
                .report_invalid_with_help::<()>("cannot be split into lines", "save the file as UTF-8");
        }

        if let (Some(decoders), Some(SourceConfig::Kafka(config))) = (&decoders, &source)
            && let Some(topic) = decoders.iter_topics().find(|topic| !config.subscription.includes_topic(topic))
        {
            source_table
                .as_ref()?
                .get("topic")?
                .report_invalid::<()>(format!("has a table for {topic}, which the source does not read"));
        }

        let steps = root.read_optional("step", |item| match item.is_list() {
            true => item
                .read_list()
                .filter(|list| list.len() <= MAX_STEPS_AND_SINKS)
                .or_else(|| item.report_invalid(format!("must have at most {MAX_STEPS_AND_SINKS} entries"))),
            false => item.report_invalid_with_help("must be a list of tables", "write [[step]], with two brackets"),
        });
        // An invalid step becomes a placeholder, so that later steps keep their numbers in error messages.
        let steps: Vec<_> = steps.iter().flatten().map(|item| Step::read(item).unwrap_or_default()).collect();
        let tables = root.get("table").map(|item| TableConfig::read_all(&item, &kafka, &registries, &steps, &state));
        let (tables, all_tables) = tables.unwrap_or_default();
        let mapping = root.read_optional("mapping", Mapping::read).unwrap_or_default();
        let max_output = (buffer_bytes / 2).min(256 << 20);
        let lacks_key_decoder = decoders.as_ref().is_some_and(|decoders| !decoders.decodes_keys());
        let (decoders, envelope) = (decoders.unwrap_or_default(), envelope.unwrap_or_default());
        let plan_config = partial_config.insert(PlanConfig {
            name,
            decoders,
            steps,
            tables: all_tables,
            mapping,
            envelope,
            outputs: Vec::new(),
            max_output_bytes: max_output,
            supersession: None,
            is_replay: false,
        });
        if let Some((source, table)) = source.as_ref().zip(source_table.as_ref()).filter(|_| plan_config.is_stateful())
        {
            StateSettings::validate_source(table.item(), source);
        }
        // Readers see nothing between the commits of Kafka's transactions, so their default interval is shorter.
        let has_transactions = guarantee == Guarantee::ExactlyOnce
            || plan_config.is_stateful() && matches!(source, Some(SourceConfig::Kafka(_)));
        let commit_interval =
            commit_interval.unwrap_or(Duration::from_millis(if has_transactions { 100 } else { 1000 }));

        let inherited = InheritedSettings { kafka: &kafka, guarantee, ack_timeout };
        let reader = SinkReader {
            inherited,
            registries: &registries,
            source: source.as_ref(),
            first_properties: Default::default(),
        };
        let sinks = root.read_required("sink", |item| reader.read_sinks(item));
        let dead_letter = root.get("dead_letter").map(|item| reader.read_dead_letter(&item));
        // An HTTP client receives the error and still has the record, and one invalid request must not halt the others.
        let (default_policy, default_failure_limit) = match source {
            Some(SourceConfig::Http(_)) => (OnPoison::Skip, 0),
            _ => (OnPoison::Halt, DEFAULT_MAX_CONSECUTIVE_FAILURES),
        };
        let failure_limit =
            delivery("max_consecutive_failures").and_then(|item| item.read_integer(0..=u32::MAX.into()));
        let max_consecutive_failures =
            Some(failure_limit.map_or(default_failure_limit, |count| count as u32)).filter(|&count| count > 0);
        let on_poison = read_on_poison(delivery("on_poison"), default_policy, dead_letter.as_ref().map(Option::as_ref));
        let is_group_source = |source: &SourceConfig| matches!(source, SourceConfig::Kafka(config) if config.offset_store == OffsetStore::Group);
        if guarantee == Guarantee::ExactlyOnce && source.as_ref().is_some_and(|source| !is_group_source(source)) {
            delivery("guarantee")?
                .report_invalid::<()>("can be exactly-once only for a Kafka source with a `group.id`");
        }

        let (outputs, (mut sinks, rate_limits)): (Vec<_>, (Vec<_>, Vec<_>)) = sinks?.into_iter().unzip();
        let buffer_bytes = match runtime.as_ref().and_then(|table| table.get("buffer")) {
            Some(_) => buffer_bytes,
            None => limit_default_buffer(
                buffer_bytes,
                guarantee == Guarantee::AtLeastOnce && !plan_config.is_stateful(),
                &rate_limits,
            ),
        };
        if let Some(Some(SinkConfig::File(Some(dead_letter_path)))) = &dead_letter
            && sinks
                .iter()
                .any(|sink| matches!(sink, SinkConfig::File(Some(path)) if is_same_file(path, dead_letter_path)))
        {
            return root.get("dead_letter")?.report_invalid(
                "must not share a file with a sink: it contains records as they were before the steps",
            );
        }
        let producer = match (guarantee, &source) {
            (Guarantee::ExactlyOnce, _) => sinks.iter().find_map(SinkConfig::as_kafka).map(|sink| &sink.properties),
            (_, Some(SourceConfig::Kafka(source))) if has_transactions => Some(&source.properties),
            _ => None,
        };
        // The broker aborts a transaction that stays open for longer than this timeout.
        let transaction_timeout = producer.and_then(|properties| {
            Producer::build_properties(properties, Guarantee::ExactlyOnce).get_duration("transaction.timeout.ms")
        });
        let commit_interval = transaction_timeout.map_or(commit_interval, |timeout| commit_interval.min(timeout / 2));
        let names = outputs.iter().map(|output| format!("sink.{}", output.name));
        let names = names.chain(dead_letter.is_some().then(|| "dead_letter".to_owned())).collect();
        sinks.extend(dead_letter.map_or(Some(None), |sink| sink.map(Some))?);
        // Only at-least-once needs a lease: the broker fences transactions, and at-most-once does not retry.
        let lease = match &source {
            Some(SourceConfig::Kafka(source)) if guarantee == Guarantee::AtLeastOnce => source.compute_lease(),
            _ => None,
        };
        lease.iter().for_each(|&lease| sinks.iter_mut().for_each(|sink| sink.set_message_timeout(lease)));
        let mut plan_config = PlanConfig { outputs, ..plan_config.clone() };
        if lacks_key_decoder && plan_config.iter_fields_mut().any(|field| field.is_within_key()) {
            return root
                .get("source")?
                .report_invalid("requires a `key_decoder`, because a path refers to a field of the key");
        }
        if let Some(SourceConfig::Http(http)) = &mut source {
            plan_config.decoders.extract_headers.iter().for_each(|name| http.add_header(name));
            for field in plan_config.iter_fields_mut() {
                if let Field::Header(name) = field {
                    http.add_header(name);
                }
            }
        }
        Some(Spec {
            fixed_settings: FixedSettings::read(root),
            snapshot: root.item().create_snapshot(),
            rate_limits,
            lease,
            is_on_disk: true,
            registries: registries.list_configured(),
            file: file.to_owned(),
            plan_config,
            source: source?,
            tables,
            sinks,
            policy: Policy {
                guarantee,
                on_poison: on_poison?,
                backoff,
                max_deliver,
                max_consecutive_rejections,
                max_consecutive_failures,
                sinks: names,
            },
            commit_interval,
            shutdown_timeout,
            workers,
            buffer_bytes,
            state,
            rollout,
            admin_address,
        })
    }

    /// Makes an HTTP source keep the headers that the modules of `plan` declare.
    pub(super) fn with_declared_headers(mut self, plan: &Plan) -> Spec {
        if let SourceConfig::Http(http) = &mut self.source {
            for field in plan.iter_modules().flat_map(|(_, module)| module.declared_fields.iter().flatten()) {
                if let Field::Header(name) = field {
                    http.add_header(name);
                }
            }
        }
        self
    }

    /// Whether its source keeps every request header that the source of `other` keeps.
    pub(super) fn keeps_headers_of(&self, other: &Spec) -> bool {
        match (&self.source, &other.source) {
            (SourceConfig::Http(own), SourceConfig::Http(other)) => own.includes_headers_of(other),
            _ => true,
        }
    }

    /// Returns this pipeline with its dead letters as the source, and with separate offsets.
    pub fn into_replay(mut self) -> Option<Spec> {
        let offsets_file = self.file.with_file_name(format!("{}.replay.offsets", self.plan_config.name));
        let OnPoison::DeadLetter(_) = self.policy.on_poison else { return None };
        self.source = match self.sinks.last()? {
            SinkConfig::File(path) => SourceConfig::File(FileConfig {
                path: Some(path.clone()?),
                format: Format::Records,
                offsets_file: Some(offsets_file),
            }),
            SinkConfig::Kafka(sink) => {
                let group = sink.properties.get("group.id").or(match &self.source {
                    SourceConfig::Kafka(source) => source.properties.get("group.id"),
                    _ => None,
                });
                let properties = sink.properties.clone().without("group.instance.id");
                let (properties, store) = match group {
                    Some(group) => (properties.with("group.id", format!("{group}.replay")), OffsetStore::Group),
                    None => (properties, OffsetStore::File(offsets_file)),
                };
                let (subscription, start) =
                    (Subscription::Topics(vec![sink.topic.clone()?]), crate::kafka::OffsetSpec::Earliest);
                SourceConfig::Kafka(source::KafkaConfig {
                    properties,
                    subscription,
                    start,
                    offset_store: store,
                    reads_dead_letters: true,
                })
            }
            _ => return None,
        };
        // A replay may run concurrently with the pipeline, so it must not use the same port or transactional id.
        self.admin_address = None;
        self.plan_config.is_replay = true;
        // Dead letters that fail again do not indicate a failure of the sink or the module.
        self.policy.max_consecutive_rejections = None;
        self.policy.max_consecutive_failures = None;
        for sink in &mut self.sinks {
            if let SinkConfig::Kafka(config) = sink {
                config.properties = config.properties.clone().without("group.instance.id").without("transactional.id");
            }
        }
        Some(self)
    }

    /// The time that a revoked partition has to finish. The group waits at most `max.poll.interval.ms` for it.
    pub(super) fn get_revocation_timeout(&self) -> Duration {
        let SourceConfig::Kafka(source) = &self.source else { return self.shutdown_timeout };
        source
            .properties
            .get_duration("max.poll.interval.ms")
            .map_or(self.shutdown_timeout, |limit| self.shutdown_timeout.min(limit / 2))
    }
}

fn parse_name(text: &str) -> Option<String> {
    is_topic_name(text.as_bytes()).then(|| text.to_owned())
}

/// `dead_letter` is `Some(None)` if the table is present but invalid.
fn read_on_poison(
    item: Option<Item>,
    default_policy: OnPoison,
    dead_letter: Option<Option<&SinkConfig>>,
) -> Option<OnPoison> {
    let format = if let Some(Some(SinkConfig::Kafka(_))) = dead_letter {
        dead_letter::DeadLetterFormat::Headers
    } else {
        dead_letter::DeadLetterFormat::Line
    };
    let dead_letter_policy = OnPoison::DeadLetter(format);
    let Some(item) = item else { return Some(if dead_letter.is_some() { dead_letter_policy } else { default_policy }) };
    match (
        item.read_choice(&[("dead-letter", dead_letter_policy), ("halt", OnPoison::Halt), ("skip", OnPoison::Skip)])?,
        dead_letter,
    ) {
        (OnPoison::DeadLetter(_), None) => item.report_invalid("requires a [dead_letter] table"),
        (OnPoison::Halt | OnPoison::Skip, Some(_)) => {
            item.report_invalid("conflicts with [dead_letter], which would be unused; remove one of them")
        }
        (choice, _) => Some(choice),
    }
}
