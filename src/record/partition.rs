//! Partitions, their offsets, and the delivery guarantee that orders commits against sends.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: Arc<str>,
    pub index: i32,
}

/// An offset or a timestamp for each partition.
pub type Offsets = BTreeMap<Partition, i64>;

/// A stored offset, with what identifies the log that it refers to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The next offset to read.
    pub offset: i64,
    /// The leader epoch of the record before `offset`. It reveals a log that has been truncated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader_epoch: Option<i32>,
    /// It reveals a topic that has been deleted and created again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<Uuid>,
    /// Set in a group's commits, which a replication tool may copy to a cluster with other epochs and IDs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
}

pub type Checkpoints = BTreeMap<Partition, Checkpoint>;

impl From<i64> for Checkpoint {
    fn from(offset: i64) -> Checkpoint {
        Checkpoint { offset, ..Checkpoint::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Guarantee {
    #[default]
    AtLeastOnce,
    ExactlyOnce,
    AtMostOnce,
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}[{}]", self.topic, self.index)
    }
}
