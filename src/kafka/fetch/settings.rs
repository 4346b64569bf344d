//! The librdkafka properties that the fetcher applies, and those that it does not.

use std::fmt;
use std::time::Duration;

use crate::kafka::Properties;
use crate::kafka::wire::Address;

const MAX_REPLICA_LEASE: Duration = Duration::from_secs(300);

const USE_BUFFER: &str = "has no effect: `runtime.buffer` limits prefetching";
const ONLY_OTHER_CONNECTIONS: &str = "has no effect on the connections that fetch records";

/// Each is a property's name, or a prefix that ends with a dot.
const IGNORED_PROPERTIES: [(&str, &str); 19] = [
    ("queued.min.messages", USE_BUFFER),
    ("queued.max.messages.kbytes", USE_BUFFER),
    ("fetch.queue.backoff.ms", USE_BUFFER),
    ("max.poll.records", USE_BUFFER),
    ("consume.callback.max.messages", USE_BUFFER),
    ("check.crcs", "has no effect: every batch's CRC is verified"),
    ("api.version.", ONLY_OTHER_CONNECTIONS),
    ("broker.address.ttl", ONLY_OTHER_CONNECTIONS),
    ("broker.version.fallback", ONLY_OTHER_CONNECTIONS),
    ("client.dns.lookup", ONLY_OTHER_CONNECTIONS),
    ("connections.max.idle.ms", ONLY_OTHER_CONNECTIONS),
    ("metadata.recovery.", ONLY_OTHER_CONNECTIONS),
    ("plugin.library.paths", ONLY_OTHER_CONNECTIONS),
    ("retry.backoff.", ONLY_OTHER_CONNECTIONS),
    ("socket.max.fails", ONLY_OTHER_CONNECTIONS),
    ("ssl.engine.", ONLY_OTHER_CONNECTIONS),
    ("topic.blacklist", ONLY_OTHER_CONNECTIONS),
    ("topic.metadata.propagation.max.ms", ONLY_OTHER_CONNECTIONS),
    ("topic.metadata.refresh.fast.", ONLY_OTHER_CONNECTIONS),
];

pub struct FetchSettings {
    pub bootstrap_servers: Vec<Address>,
    pub rack: String,
    pub is_read_committed: bool,
    pub max_wait: Duration,
    pub min_bytes: i32,
    /// `None` if it follows from the budget.
    pub max_bytes: Option<i32>,
    pub max_partition_bytes: i32,
    pub max_record_bytes: usize,
    pub error_backoff: Duration,
    pub metadata_interval: Duration,
    /// How long a follower is fetched from before the leader selects a replica again.
    pub replica_lease: Duration,
    is_debug_enabled: bool,
}

impl FetchSettings {
    pub fn new(properties: &Properties) -> anyhow::Result<FetchSettings> {
        let values = properties.clone().with_source_defaults().resolve_defaults()?;
        Ok(FetchSettings {
            bootstrap_servers: Address::parse_list(properties.get_servers()),
            rack: values.get_text("client.rack"),
            is_read_committed: values.get_text("isolation.level") == "read_committed",
            max_wait: values.get_duration("fetch.wait.max.ms"),
            min_bytes: values.get_parsed("fetch.min.bytes"),
            max_bytes: properties.get("fetch.max.bytes").map(|_| values.get_parsed("fetch.max.bytes")),
            max_partition_bytes: values.get_parsed("fetch.message.max.bytes"),
            max_record_bytes: values.get_parsed("receive.message.max.bytes"),
            error_backoff: values.get_duration("fetch.error.backoff.ms"),
            // Zero and -1 disable the periodic refresh.
            metadata_interval: Some(values.get_duration("topic.metadata.refresh.interval.ms"))
                .filter(|interval| !interval.is_zero())
                .unwrap_or(Duration::from_secs(u32::MAX.into())),
            replica_lease: values.get_duration("metadata.max.age.ms").min(MAX_REPLICA_LEASE),
            is_debug_enabled: values.get_text("debug").split(',').any(|context| context == "fetch"),
        })
    }

    /// Like librdkafka's debug lines, it is logged at the default level if `debug` includes `fetch`.
    pub fn log_debug(&self, message: fmt::Arguments) {
        let format_line = || crate::observe::escape_control_chars(&message.to_string()).into_owned();
        if self.is_debug_enabled {
            tracing::info!("Kafka: {}", format_line());
        } else {
            tracing::debug!("Kafka: {}", format_line());
        }
    }
}

/// `properties` are those of a source.
pub fn warn_about_ignored_properties(properties: &Properties) {
    if properties.get("enable.auto.commit").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        tracing::warn!("the Kafka property `enable.auto.commit` has no effect: `guarantee` decides when to commit");
    }
    for name in properties.list_names() {
        let is_match = |pattern: &str| name == pattern || pattern.ends_with('.') && name.starts_with(pattern);
        if let Some((_, explanation)) = IGNORED_PROPERTIES.iter().find(|(pattern, _)| is_match(pattern)) {
            tracing::warn!("the Kafka property `{name}` {explanation}");
        }
    }
}
