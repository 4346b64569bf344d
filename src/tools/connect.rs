//! `check --connect`: probes every external system that a pipeline uses, without modifying it.

use anyhow::{anyhow, bail, ensure};
use serde::Serialize;

use crate::kafka::{AdminClient, Properties};
use crate::observe::escape_control_chars;
use crate::pipeline::Spec;
use crate::pipeline::state::probe_internal_topics;
use crate::sink::SinkConfig;
use crate::source::SourceConfig;

#[derive(Serialize)]
pub struct ProbeResult {
    /// The config table that was probed.
    pub part: String,
    pub ok: bool,
    pub message: String,
}

type Probe<'a> = Box<dyn FnOnce() -> anyhow::Result<String> + Send + 'a>;

/// Runs all probes concurrently, so that an unresponsive system does not delay the others.
pub fn probe_connections(spec: &Spec) -> Vec<ProbeResult> {
    let mut probes: Vec<(&str, Probe)> = vec![("source", Box::new(|| probe_source(&spec.source)))];
    for registry in &spec.registries {
        probes.push((
            "schema_registry",
            Box::new(move || registry.check_connection().map(|()| format!("{registry} is reachable"))),
        ));
    }
    for (index, (name, config)) in spec.policy.sinks.iter().zip(&spec.sinks).enumerate() {
        let encoders = spec.plan_config.outputs.get(index).map(|output| output.get_avro_encoders()).unwrap_or_default();
        let probe = move || {
            probe_sink(config).and_then(|message| {
                encoders.iter().flatten().try_for_each(|encoder| encoder.check_subject()).map(|()| message)
            })
        };
        probes.push((name, Box::new(probe)));
    }
    std::thread::scope(|scope| {
        let threads: Vec<_> = probes.into_iter().map(|(part, probe)| (part, scope.spawn(probe))).collect();
        let state_thread = scope.spawn(|| probe_state(spec));
        let table_results = probe_tables(spec);
        let results = threads
            .into_iter()
            .map(|(part, thread)| ProbeResult::new(part, thread.join().expect("a probe does not panic")));
        results.chain(table_results).chain(state_thread.join().expect("a probe does not panic")).collect()
    })
}

impl ProbeResult {
    fn new(part: &str, result: anyhow::Result<String>) -> ProbeResult {
        let (ok, message) = (result.is_ok(), result.unwrap_or_else(|error| format!("{error:#}")));
        ProbeResult { part: part.to_owned(), ok, message: escape_control_chars(&message).into_owned() }
    }
}

/// Loads the lookup tables. Returns the row count of each, or the first error.
fn probe_tables(spec: &Spec) -> Vec<ProbeResult> {
    let _tables = match spec.load_tables() {
        Ok(tables) => tables,
        Err(error) => return vec![ProbeResult::new("table", Err(error))],
    };
    let results = spec.plan_config.tables.iter().map(|table| {
        let message = format!("{} rows", table.count_rows().unwrap_or(0));
        ProbeResult::new(&format!("table.{}", table.name), Ok(message))
    });
    results.collect()
}

fn probe_state(spec: &Spec) -> Vec<ProbeResult> {
    // A result is one line.
    let join_help = |error: anyhow::Error| anyhow!(format!("{error:#}").replace("\n  help: ", "; "));
    let results = probe_internal_topics(spec).into_iter();
    results.map(|(part, result)| ProbeResult::new(&part, result.map_err(join_help))).collect()
}

fn probe_source(config: &SourceConfig) -> anyhow::Result<String> {
    match (config, config.get_file_path()) {
        (SourceConfig::Kafka(config), _) => {
            let (admin_client, named_topics) =
                (AdminClient::new(&config.properties)?, config.subscription.list_named_topics());
            let mut topics = admin_client.fetch_partition_counts(None)?;
            topics.retain(|topic, _| config.subscription.includes_topic(topic));
            for topic in named_topics.into_iter().filter(|topic| !topics.contains_key(*topic)) {
                // For a request by name, the broker distinguishes an unauthorized topic from a missing one.
                ensure!(!admin_client.fetch_partition_counts(Some(topic))?.is_empty(), "topic {topic} does not exist");
            }
            let partitions: i32 = topics.values().sum();
            Ok(format!(
                "{} has {partitions} partitions to read, in {} topics",
                describe_cluster(&config.properties),
                topics.len()
            ))
        }
        (_, Some(path)) => match path.metadata() {
            Ok(_) => Ok(format!("{} exists", path.display())),
            Err(error) => bail!("cannot read {}: {error}", path.display()),
        },
        _ => Ok("nothing to connect to".into()),
    }
}

fn probe_sink(config: &SinkConfig) -> anyhow::Result<String> {
    match config {
        SinkConfig::Kafka(config) => {
            let (partition_counts, cluster) = (
                AdminClient::new(&config.properties)?.fetch_partition_counts(config.topic.as_deref())?,
                describe_cluster(&config.properties),
            );
            match &config.topic {
                None => Ok(format!("{cluster} is reachable")),
                Some(topic) if !partition_counts.is_empty() => Ok(format!("{cluster} has topic {topic}")),
                Some(topic) if config.create.is_some() => {
                    Ok(format!("{cluster} is reachable; topic {topic} will be created"))
                }
                Some(topic) => bail!("topic {topic} does not exist; create it, or set `create_topic = true`"),
            }
        }
        SinkConfig::Http(config) => config.check_connection(),
        SinkConfig::Otlp(config) => config.check_connection(),
        SinkConfig::Postgres(config) => config.check_connection(),
        SinkConfig::File(Some(path)) => {
            ensure!(
                std::path::absolute(path)?.with_file_name("").is_dir(),
                "the parent directory is missing for {}",
                path.display()
            );
            Ok(format!("the parent directory exists for {}", path.display()))
        }
        SinkConfig::File(None) | SinkConfig::Null => Ok("nothing to connect to".into()),
    }
}

fn describe_cluster(properties: &Properties) -> String {
    format!("Kafka at {}", properties.get_servers())
}
