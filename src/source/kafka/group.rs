//! A source's consumer group, as the store of its offsets.

use crate::kafka::GroupMember;
use crate::record::{Checkpoint, Checkpoints, Partition};

pub struct Group {
    pub member: GroupMember,
    pub cluster_id: String,
}

impl Group {
    /// Returns `checkpoints` in the form that is committed.
    pub fn add_cluster_id(&self, mut checkpoints: Checkpoints) -> Checkpoints {
        checkpoints.values_mut().for_each(|checkpoint| checkpoint.cluster_id = Some(self.cluster_id.clone()));
        checkpoints
    }

    /// Returns the committed offsets of `partitions`. If the group has none, it first commits `start_offsets` for every
    /// partition, so that no other member or later run resolves `start` again. Blocks.
    pub fn fetch_offsets(&self, partitions: &[Partition], start_offsets: &Checkpoints) -> anyhow::Result<Checkpoints> {
        if !start_offsets.is_empty()
            && self.member.fetch_committed_offsets(start_offsets.keys())?.is_empty()
            && let Err(error) = self.member.commit_sync(&self.add_cluster_id(start_offsets.clone()))
        {
            tracing::warn!("cannot commit the start offsets yet: {error}");
        }
        let mut checkpoints = self.member.fetch_committed_offsets(partitions)?;
        for checkpoint in checkpoints.values_mut().filter(|it| it.cluster_id.as_ref() != Some(&self.cluster_id)) {
            *checkpoint = Checkpoint::from(checkpoint.offset);
        }
        Ok(checkpoints)
    }
}
