//! A `[table.NAME]` of the pipeline file.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::LoaderState;
use crate::config::{Item, Table};
use crate::json::Segment;
use crate::kafka::{OffsetSpec, Properties};
use crate::pipeline::state::StateSettings;
use crate::process::{Decoders, Step};
use crate::record::{Field, Guarantee, Scope, TOPIC_NAME_RULE, is_topic_name};
use crate::schema::Registries;
use crate::sink::PostgresQuery;
use crate::source::{KafkaConfig, OffsetStore, Subscription};
use crate::table::{LookupTable, TableStorage};

const DEFAULT_REFRESH: Duration = Duration::from_secs(60);
/// Within `state_directory`. No consumer group of a stateful pipeline can have this name.
const DIRECTORY_NAME: &str = "@tables";

#[derive(Clone)]
pub struct TableConfig {
    pub table: Arc<LookupTable>,
    pub(super) source: TableSource,
    pub(super) storage: Arc<TableStorage>,
    /// The running loader, which the clones of this config share.
    pub(super) loader: Arc<Mutex<Weak<LoaderState>>>,
}

#[derive(Clone)]
pub(super) enum TableSource {
    Kafka(Box<KafkaTable>),
    File(FileTable),
    Postgres { query: Box<PostgresQuery>, key: KeyPath, refresh: Duration },
}

#[derive(Clone)]
pub(super) struct KafkaTable {
    pub source: KafkaConfig,
    pub decoders: Decoders,
    pub key: Field,
}

#[derive(Clone)]
pub(super) struct FileTable {
    pub path: PathBuf,
    pub key: KeyPath,
    /// The members of a row that `lookup` steps read.
    pub columns: Vec<String>,
}

/// A path within a row's value.
#[derive(Clone)]
pub(super) struct KeyPath {
    pub text: String,
    pub segments: Vec<Segment>,
}

impl TableConfig {
    /// Also returns a table for each name, so that an invalid config causes no further error in the steps.
    pub fn read_all(
        item: &Item,
        kafka: &Properties,
        registries: &Registries,
        steps: &[Step],
        state: &StateSettings,
    ) -> (Vec<TableConfig>, Vec<Arc<LookupTable>>) {
        let read_config = |((name, item), lookup_table): (&(&str, Item), &Arc<LookupTable>)| {
            if !is_topic_name(name.as_bytes()) {
                return item.report_invalid("must be named with letters, digits, dots, hyphens and underscores");
            }
            let table = item.read_table()?;
            let source = match table.read_type(&["kafka", "file", "postgres"])? {
                "kafka" => TableSource::Kafka(Box::new(KafkaTable::read(&table, kafka, registries)?)),
                "file" => {
                    let (path, key) = (table.read_required("path", Item::read_path), KeyPath::read(&table));
                    let columns = steps.iter().flat_map(|step| step.list_table_columns(name)).map(str::to_owned);
                    TableSource::File(FileTable { path: path?, key: key?, columns: columns.collect() })
                }
                _ => {
                    let (query, key) = (PostgresQuery::from_table(&table), KeyPath::read(&table));
                    let refresh = table.read_optional("refresh", Item::read_duration).unwrap_or(DEFAULT_REFRESH);
                    TableSource::Postgres { query: Box::new(query?), key: key?, refresh }
                }
            };
            let storage = Arc::new(TableStorage::new(state.find_directory(DIRECTORY_NAME), state.cache_bytes));
            Some(TableConfig { table: lookup_table.clone(), source, storage, loader: Arc::default() })
        };
        let entries = item.read_table().map(|table| table.get_entries()).unwrap_or_default();
        let tables: Vec<_> = entries.iter().map(|(name, _)| Arc::new(LookupTable::new(name))).collect();
        (entries.iter().zip(&tables).filter_map(read_config).collect(), tables)
    }

    pub fn is_kafka(&self) -> bool {
        matches!(self.source, TableSource::Kafka(_))
    }

    /// Takes the credentials of `new`, and blocks to test them.
    pub fn rotate_credentials(&mut self, new: &TableConfig) -> anyhow::Result<()> {
        match (&mut self.source, &new.source) {
            (TableSource::Kafka(own), TableSource::Kafka(new)) => {
                own.source.properties.rotate_credentials(&new.source.properties)
            }
            (TableSource::Postgres { query, .. }, TableSource::Postgres { query: new, .. }) => {
                query.rotate_credentials(new)
            }
            _ => Ok(()),
        }
    }

    /// Makes the running loader load the table again with this config. The previous rows stay in use until then.
    pub fn restart_loader(&self) {
        if let Some(state) = self.loader.lock().upgrade() {
            *state.next_source.lock() = Some(self.source.clone());
        }
    }

    /// A CSV file's header is checked against the columns that the steps named at the start.
    pub fn has_columns_of(&self, other: &TableConfig) -> bool {
        match (&self.source, &other.source) {
            (TableSource::File(own), TableSource::File(other)) => {
                other.columns.iter().all(|it| own.columns.contains(it))
            }
            _ => true,
        }
    }
}

impl KafkaTable {
    fn read(table: &Table, shared_properties: &Properties, registries: &Registries) -> Option<KafkaTable> {
        let topic = table.read_required("topic", |item| {
            item.read_parsed(TOPIC_NAME_RULE, |name| is_topic_name(name.as_bytes()).then(|| name.to_owned()))
        });
        let properties = shared_properties.resolve_for_table(table, Guarantee::AtLeastOnce);
        let decoders = Decoders::read_without_overrides(table, registries);
        let key = table.get("key").map_or(Some(Field::Key(Vec::new())), |item| {
            match Field::parse_in_config(&item, &item.read_string()?)? {
                key if key.is_within_key() && !decoders.as_ref()?.decodes_keys() => {
                    item.report_invalid("is a path within the key, which needs a `key_decoder`")
                }
                key => Some(key),
            }
        });
        let source = KafkaConfig {
            properties: properties?,
            subscription: Subscription::Topics(vec![topic?]),
            start: OffsetSpec::Earliest,
            offset_store: OffsetStore::Discard,
            reads_dead_letters: false,
        };
        Some(KafkaTable { source, decoders: decoders?, key: key? })
    }
}

impl KeyPath {
    fn read(table: &Table) -> Option<KeyPath> {
        let item = table.get_required("key")?;
        let text = item.read_string()?;
        match Field::parse_strict(&text, Scope::Record) {
            Ok(Field::Value(segments, _)) if !segments.is_empty() => Some(KeyPath { text, segments }),
            _ => item.report_invalid("must be a path to a column, such as \"value.id\" or 'value[\"Customer ID\"]'"),
        }
    }
}
