//! Where partitions without a stored offset start, and where a drain ends. All functions block on requests.

use anyhow::Context;

use super::{KafkaConfig, OffsetStore, Subscription};
use crate::kafka::{AdminClient, Fetcher, OffsetSpec};
use crate::record::{Checkpoints, Offsets, Partition};

/// Resolves `start` for the partitions that exist now. A partition that it omits is read from its first record.
/// `is_first_run` returns whether the pipeline has no stored offset for any partition.
pub fn resolve_start_offsets(
    admin_client: &AdminClient,
    fetcher: &Fetcher,
    config: &KafkaConfig,
    partitions: &[Partition],
    is_first_run: impl FnOnce() -> anyhow::Result<bool>,
) -> anyhow::Result<Checkpoints> {
    let offsets = match (&config.offset_store, &config.subscription, config.start) {
        (&OffsetStore::Tail { record_count }, ..) => find_tail_offsets(admin_client, partitions, record_count)?,
        (OffsetStore::Range(_), ..) => Offsets::new(),
        (_, Subscription::Assign(start_offsets), _) => start_offsets.clone(),
        (.., start) if start != OffsetSpec::Earliest && is_first_run()? => {
            admin_client.list_offsets(partitions, start).context("cannot resolve `start`")?
        }
        _ => Offsets::new(),
    };
    add_topic_ids(fetcher, offsets.into_iter().map(|(partition, offset)| (partition, offset.into())).collect())
}

pub fn add_topic_ids(fetcher: &Fetcher, mut checkpoints: Checkpoints) -> anyhow::Result<Checkpoints> {
    if !checkpoints.is_empty() {
        let topic_ids = fetcher.fetch_topic_ids(checkpoints.keys())?;
        checkpoints.iter_mut().for_each(|(partition, it)| it.topic_id = topic_ids.get(&partition.topic).copied());
    }
    Ok(checkpoints)
}

/// Returns the offsets at which a drain ends.
pub fn fetch_drain_ends(admin_client: &AdminClient, partitions: &[Partition]) -> anyhow::Result<Offsets> {
    let high_watermarks =
        AdminClient::new(&admin_client.properties().clone().with("isolation.level", "read_uncommitted"))?
            .list_offsets(partitions, OffsetSpec::Latest)?;
    let end_offsets = admin_client.list_offsets(partitions, OffsetSpec::Latest)?;
    for (partition, end) in end_offsets.iter().filter(|&(partition, end)| *end < high_watermarks[partition]) {
        tracing::info!("{partition} has an open transaction, so it is drained to its last stable offset, {end}");
    }
    Ok(end_offsets)
}

/// Returns the start offsets of about the last `count` records, distributed evenly over the partitions that have
/// enough.
fn find_tail_offsets(admin_client: &AdminClient, partitions: &[Partition], count: usize) -> anyhow::Result<Offsets> {
    let earliest_offsets = admin_client.list_offsets(partitions, OffsetSpec::Earliest)?;
    let mut end_offsets: Vec<_> = admin_client.list_offsets(partitions, OffsetSpec::Latest)?.into_iter().collect();
    end_offsets.sort_by_key(|(partition, end)| end - earliest_offsets[partition]);
    let (mut remaining, partition_count) = (count as u64, end_offsets.len());
    let start_offsets = end_offsets.into_iter().enumerate().map(|(index, (partition, end))| {
        let record_count = remaining
            .div_ceil((partition_count - index) as u64)
            .min((end - earliest_offsets[&partition]).max(0) as u64);
        remaining -= record_count;
        // The last offset may be a transaction marker instead of a record.
        let start = (end - record_count as i64 - i64::from(record_count > 0)).max(earliest_offsets[&partition]);
        (partition, start)
    });
    Ok(start_offsets.collect())
}
