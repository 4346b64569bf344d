//! The fault suite's sink servers: how each is started, killed and read back.

use std::time::Duration;

use rdkafka::Timestamp;
use rdkafka::message::OwnedMessage;
use serde_json::Value;

use crate::broker::{VALUE_ONLY, WRITE_OUT};
use crate::support::TestDirectory;
use crate::support::endpoint::{Endpoint, Reply, Request};
use crate::support::kafka::{DedicatedCluster, Kafka};
use crate::support::postgres::Postgres;

/// A short backoff, so that members retry soon after the server restarts.
const BACKOFF: &str = "backoff = ['100ms', '500ms']\n";

/// `log` receives every event in order, and `latest` has one row per key.
const CREATE_TABLES_SQL: &str =
    "CREATE TABLE log (id bigserial, k text, v text); CREATE TABLE latest (k text PRIMARY KEY, v text)";
/// Selects the rows of `latest` that differ from their key's last row in `log`. A missing row has a NULL value.
const STALE_ROWS_SQL: &str = "
    SELECT k, latest.v FROM (SELECT DISTINCT ON (k) k, v FROM log ORDER BY k, id DESC) logged FULL JOIN latest USING (k)
    WHERE latest.v IS DISTINCT FROM logged.v";

pub enum Output {
    /// A topic on the source cluster, and that cluster's broker count.
    Topic(DedicatedCluster, usize),
    Http(Endpoint),
    Postgres(Postgres),
}

impl Output {
    pub fn start_kafka(port: u16, broker_count: usize) -> Output {
        let cluster = DedicatedCluster::start(port, broker_count);
        cluster.kafka.create_topic("out", 4, &[]);
        Output::Topic(cluster, broker_count)
    }

    /// Replies are delayed, so that a kill interrupts requests that were received but not yet acknowledged.
    pub fn start_http() -> Output {
        Output::Http(Endpoint::start(|_| Reply::from_status(200).with_delay(Duration::from_millis(10))))
    }

    pub fn start_postgres(port: u16) -> Output {
        let database = Postgres::start(port);
        database.execute_sql(CREATE_TABLES_SQL);
        Output::Postgres(database)
    }

    /// Returns the cluster for the source and the dead letters.
    pub fn get_kafka(&self) -> Kafka {
        if let Output::Topic(cluster, _) = self { cluster.kafka.clone() } else { Kafka::from_env() }
    }

    /// `rest` must have no sinks, and must end in the `[delivery]` table.
    pub fn create_pipeline(&self, kafka: &Kafka, rest: &str) -> TestDirectory {
        let sinks = match self {
            Output::Topic(..) => return kafka.create_pipeline(VALUE_ONLY, &format!("{rest}{WRITE_OUT}")),
            Output::Http(endpoint) => {
                format!("[sink.out]\ntype = 'http'\nurl = '{}'\nbatch = 20\nconcurrency = 8\n", endpoint.get_url())
            }
            Output::Postgres(database) => {
                let common_settings =
                    format!("type = 'postgres'\nurl = '{}'\ncolumns = {{ k = 'key', v = 'value' }}", database.url());
                format!(
                    "[sink.log]\n{common_settings}\ntable = 'log'\n[sink.latest]\n{common_settings}\ntable = 'latest'\nkey = 'k'\n"
                )
            }
        };
        // `sinks` bypasses `render_config`, which would replace the `@` in a URL.
        TestDirectory::new(&format!("{}{BACKOFF}{sinks}", kafka.render_config("", rest)))
    }

    pub fn kill_server(&self, rng: &mut fastrand::Rng) {
        match self {
            Output::Topic(cluster, broker_count) => cluster.kill_broker(rng.usize(..*broker_count)),
            Output::Http(endpoint) => endpoint.kill(),
            Output::Postgres(database) => database.kill(),
        }
    }

    /// Returns how long the server stays down while more faults are injected. Only a Kafka cluster remains available
    /// with a server down.
    pub fn get_downtime(&self) -> Duration {
        if matches!(self, Output::Topic(..)) { Duration::from_secs(8) } else { Duration::ZERO }
    }

    pub fn restart_server(&self) {
        match self {
            Output::Topic(cluster, _) => cluster.restart_brokers(),
            Output::Http(endpoint) => endpoint.restart(),
            Output::Postgres(database) => database.restart(),
        }
    }

    /// Returns all delivered events, in the order in which they were applied for each key.
    pub fn read_events(&self) -> Vec<OwnedMessage> {
        match self {
            Output::Topic(cluster, _) => cluster.kafka.read_records("out"),
            Output::Http(endpoint) => {
                let batches: Vec<_> = endpoint.get_accepted_requests().iter().map(Request::parse_json).collect();
                let unwrap_envelope =
                    |envelope: &Value| create_event(envelope["key"].as_str().unwrap(), &envelope["value"].to_string());
                batches.iter().flat_map(|batch| batch.as_array().unwrap()).map(unwrap_envelope).collect()
            }
            Output::Postgres(database) => {
                let rows = database.execute_sql(&format!("SELECT k, v FROM log ORDER BY id; {STALE_ROWS_SQL}"));
                rows.lines()
                    .map(|row| row.split_once('|').unwrap())
                    .map(|(key, value)| create_event(key, value))
                    .collect()
            }
        }
    }
}

fn create_event(key: &str, value: &str) -> OwnedMessage {
    OwnedMessage::new(Some(value.into()), Some(key.into()), String::new(), Timestamp::NotAvailable, 0, 0, None)
}
