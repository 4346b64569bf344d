//! The stored offsets of a Kafka source, in its group or its offsets file.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::group::Group;
use super::{KafkaConfig, OffsetStore, check_cluster_id, open_offsets_file};
use crate::kafka::{AdminClient, GroupMember, OffsetSpec};
use crate::record::{Checkpoints, Offsets, Partition};
use crate::source::offset_admin::{Bounds, OffsetAdmin, RESET_CONTEXT, to_checkpoints};
use crate::source::offsets_file::OffsetsFile;

pub struct KafkaOffsetAdmin {
    config: KafkaConfig,
    admin_client: AdminClient,
    cluster_id: String,
    partitions: Vec<Partition>,
}

impl KafkaOffsetAdmin {
    pub fn connect(config: &KafkaConfig, own_topics: &[String]) -> anyhow::Result<KafkaOffsetAdmin> {
        let admin_client = AdminClient::new(&config.properties)?;
        let (cluster_id, partition_counts) =
            (admin_client.get_cluster_id()?, admin_client.fetch_partition_counts(None)?);
        config.subscription.validate_topics(&partition_counts, own_topics)?;
        let partitions = config.subscription.select_partitions(&partition_counts, own_topics);
        Ok(KafkaOffsetAdmin { config: config.clone(), admin_client, cluster_id, partitions })
    }

    /// `None` if the group stores the offsets.
    fn get_offsets_file(&self) -> Option<&Path> {
        if let OffsetStore::File(path) = &self.config.offset_store { Some(path) } else { None }
    }

    fn get_group_id(&self) -> &str {
        self.config.properties.get("group.id").unwrap_or_default()
    }

    /// It never subscribes, so it is no member, and the coordinator accepts its commits only for an empty group.
    fn connect_to_group(&self) -> anyhow::Result<Group> {
        let properties = self.config.properties.clone().without("group.instance.id");
        Ok(Group { member: GroupMember::new(&properties, Arc::new(|| ()))?, cluster_id: self.cluster_id.clone() })
    }

    fn commit_to_group(&self, checkpoints: Checkpoints) -> anyhow::Result<()> {
        let (group_id, member_count) = (self.get_group_id(), self.count_members()?.unwrap_or(0));
        ensure!(
            member_count == 0,
            "cannot reset the offsets of group {group_id}, which has active members ({member_count})\n  \
             help: stop every replica; a static or crashed member remains until `session.timeout.ms` has passed"
        );
        let group = self.connect_to_group()?;
        let checkpoints = group.add_cluster_id(checkpoints);
        group.member.commit_sync(&checkpoints).with_context(|| format!("cannot commit to group {group_id}"))?;
        // librdkafka reports an error only if the commit has failed for every partition.
        let committed = group.member.fetch_committed_offsets(checkpoints.keys())?;
        for (partition, checkpoint) in &checkpoints {
            let is_stored = committed.get(partition).is_some_and(|stored| stored.offset == checkpoint.offset);
            ensure!(is_stored, "group {group_id} does not have the new offset of {partition}; others may have changed");
        }
        Ok(())
    }
}

impl OffsetAdmin for KafkaOffsetAdmin {
    fn describe_store(&self) -> String {
        match self.get_offsets_file() {
            Some(path) => format!("file {}", path.display()),
            None => format!("group {}", self.get_group_id()),
        }
    }

    fn fetch_bounds(&self) -> anyhow::Result<Bounds> {
        let starts = self.admin_client.list_offsets(&self.partitions, OffsetSpec::Earliest)?;
        let ends = self.admin_client.list_offsets(&self.partitions, OffsetSpec::Latest)?;
        let bounds = starts.into_iter().map(|(partition, start)| {
            let end = ends[&partition].max(start);
            (partition, start..end)
        });
        Ok(bounds.collect())
    }

    fn find_offsets_at(&self, bounds: &Bounds, time: jiff::Timestamp) -> anyhow::Result<Offsets> {
        let mut offsets = self.admin_client.list_offsets(bounds.keys(), OffsetSpec::At(time))?;
        offsets.iter_mut().for_each(|(partition, offset)| *offset = bounds[partition].end.min(*offset));
        Ok(offsets)
    }

    fn read_checkpoints(&self) -> anyhow::Result<Checkpoints> {
        let Some(path) = self.get_offsets_file() else {
            return self.connect_to_group()?.fetch_offsets(&self.partitions, &Checkpoints::new());
        };
        let (stored_id, checkpoints) = OffsetsFile::read_offsets(path)?;
        check_cluster_id(path, stored_id.as_deref(), &self.cluster_id)?;
        Ok(checkpoints)
    }

    fn count_members(&self) -> anyhow::Result<Option<usize>> {
        let has_group = self.get_offsets_file().is_none();
        has_group.then(|| self.admin_client.count_group_members(self.get_group_id())).transpose()
    }

    fn write_offsets(&self, offsets: &Offsets) -> anyhow::Result<()> {
        let Some(path) = self.get_offsets_file() else { return self.commit_to_group(to_checkpoints(offsets)) };
        let mut file = open_offsets_file(path, &self.cluster_id, Arc::new(|| ())).context(RESET_CONTEXT)?;
        file.source_id = Some(self.cluster_id.clone());
        file.write_offsets(to_checkpoints(offsets))
    }
}
