//! Finds each partition's leader, and runs one task for each broker.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use tokio::task::JoinSet;

use super::metadata::{Leader, MetadataClient};
use super::partition::{Mode, PartitionFetch, Route};
use super::{Shared, broker};

/// Runs until it is aborted, which also aborts the brokers' tasks.
pub async fn run_router(shared: Arc<Shared>) {
    let (mut client, mut tasks, mut started_brokers) = (MetadataClient::new(&shared), JoinSet::new(), BTreeSet::new());
    loop {
        wait_until_due(&shared, Instant::now() + shared.settings.metadata_interval).await;
        let (tokens, topics): (Vec<_>, BTreeSet<_>) = {
            let state = shared.state.lock();
            let reading = state.partitions.iter().filter(|(_, fetch)| fetch.mode == Mode::Reading);
            reading.map(|(&epoch, fetch)| (fetch.create_token(epoch), fetch.partition.topic.clone())).unzip()
        };
        if topics.is_empty() {
            continue;
        }
        let metadata = client.fetch_metadata(&topics).await;
        if let Ok(metadata) = &metadata {
            shared.known_brokers.lock().clone_from(&metadata.brokers);
            for &id in metadata.brokers.keys().filter(|&&id| started_brokers.insert(id)) {
                tasks.spawn(broker::run_broker(shared.clone(), id));
            }
        }
        for token in tokens {
            shared.update_partition(token, |fetch, _| {
                let leader = metadata.as_ref().map_err(String::clone);
                apply_leader(fetch, leader.and_then(|metadata| metadata.find_leader(&fetch.partition)))
            });
        }
        shared.budget.changed.notify_waiters();
        shared.publish_events();
    }
}

/// Returns at `refresh_at`, or when the backoff of an unrouted partition has passed.
async fn wait_until_due(shared: &Shared, refresh_at: Instant) {
    loop {
        let get_retry_time = |fetch: &PartitionFetch| match fetch.route {
            Route::Unrouted { retry_at } if fetch.mode == Mode::Reading => Some(retry_at),
            _ => None,
        };
        let due_at = shared.state.lock().partitions.values().filter_map(get_retry_time).fold(refresh_at, Instant::min);
        if Instant::now() >= due_at {
            return;
        }
        let _ = tokio::time::timeout_at(due_at.into(), shared.needs_route.notified()).await;
    }
}

/// A partition that has a broker is moved only by newer metadata, which ends its wait for a broker that is frozen.
fn apply_leader(fetch: &mut PartitionFetch, leader: Result<Leader, String>) -> Result<(), String> {
    let is_newer = match (fetch.route, &leader) {
        (Route::Unrouted { .. }, _) => true,
        (_, Err(_)) => false,
        (Route::Validating { leader }, Ok(new)) => new.broker != leader,
        (Route::Fetching { leader, leader_epoch, .. }, Ok(new)) => {
            new.epoch > leader_epoch
                || new.epoch == leader_epoch && new.broker != leader
                || new.topic_id != fetch.topic_id
        }
    };
    if is_newer {
        fetch.set_route(Route::Validating { leader: leader?.broker });
    }
    Ok(())
}
