//! The Kafka, file and HTTP sources.

mod file;
mod filtered;
mod http;
mod kafka;
mod offset_admin;
mod offsets_file;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use file::{FileConfig, Format};
pub use filtered::{FilteredSource, RecordFilter, select_records};
pub use kafka::{KafkaConfig, OffsetRange, OffsetStore, Subscription};
pub use offset_admin::{Bounds, OffsetAdmin};
pub use offsets_file::{read_stored_line, try_lock_offsets_file};

pub use self::http::{HttpConfig, NoBacklog};
use crate::config::Table;
use crate::connector::Source;
use crate::kafka::Properties;
use crate::record::{Checkpoints, Guarantee};
use crate::task::Waker;

#[derive(Clone)]
pub enum SourceConfig {
    Kafka(KafkaConfig),
    File(FileConfig),
    Http(HttpConfig),
}

pub struct OpenOptions {
    /// Stop at the current end of the input.
    pub drain: bool,
    /// Topics that the pipeline writes on the source's cluster.
    pub own_topics: Vec<String>,
    /// The limit on encoded records that have been fetched and not yet processed.
    pub prefetch_bytes: usize,
    /// Set by the first source that a run opens, so that one which is opened after an error has the same `start`.
    pub start_offsets: Arc<OnceLock<Checkpoints>>,
    /// Also read by a Kafka source. A drain does not end them.
    pub repartition_topics: Vec<String>,
    /// If a file's offsets file has the first line, it starts at the second, up to which the state has been stored.
    pub resume_lines: Option<(i64, i64)>,
    pub waker: Waker,
}

impl OpenOptions {
    /// For a tool that reads a source without running a pipeline.
    pub fn for_reader(drain: bool, waker: Waker) -> OpenOptions {
        let (own_topics, start_offsets, repartition_topics, resume_lines) = Default::default();
        OpenOptions {
            drain,
            own_topics,
            prefetch_bytes: 16 << 20,
            start_offsets,
            repartition_topics,
            resume_lines,
            waker,
        }
    }
}

impl SourceConfig {
    /// `default_offsets_file` is used by a Kafka source that has no consumer group.
    pub fn from_table(
        table: &Table,
        shared_properties: &Properties,
        guarantee: Guarantee,
        default_offsets_file: PathBuf,
    ) -> Option<SourceConfig> {
        match table.read_type(&["kafka", "file", "http"])? {
            "kafka" => KafkaConfig::from_table(table, shared_properties, guarantee, default_offsets_file)
                .map(SourceConfig::Kafka),
            "http" => HttpConfig::from_table(table).map(SourceConfig::Http),
            _ => FileConfig::from_table(table).map(SourceConfig::File),
        }
    }

    /// Returns a config that samples about `count` recent records, joins no group and stores no offsets.
    pub fn into_sample_source(self, count: usize) -> SourceConfig {
        match self {
            SourceConfig::Kafka(config) => {
                SourceConfig::Kafka(KafkaConfig { offset_store: OffsetStore::Tail { record_count: count }, ..config })
            }
            SourceConfig::File(config) => SourceConfig::File(FileConfig { offsets_file: None, ..config }),
            SourceConfig::Http(config) => SourceConfig::Http(config),
        }
    }

    pub fn get_file_path(&self) -> Option<&Path> {
        if let SourceConfig::File(config) = self { config.path.as_deref() } else { None }
    }

    pub fn open(&self, options: OpenOptions) -> anyhow::Result<Box<dyn Source>> {
        Ok(match self {
            SourceConfig::Kafka(config) => Box::new(kafka::KafkaSource::open(config, options)?),
            SourceConfig::File(config) => {
                Box::new(file::FileSource::open(config, options.resume_lines, options.waker)?)
            }
            SourceConfig::Http(config) => Box::new(http::HttpSource::open(config, options)?),
        })
    }
}
