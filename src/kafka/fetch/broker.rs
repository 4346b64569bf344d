//! The task that validates and fetches the partitions of one broker.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::partition::{PartitionFetch, Route};
use super::request::{FetchPlan, FetchTarget};
use super::validation::{self, Validation};
use super::{RequestToken, Shared};
use crate::kafka::wire::LazyConnection;
use crate::record::Epoch;

/// Without a backlog, fetches start at least this far apart, so that steady traffic arrives in fewer, larger batches.
const MIN_FETCH_INTERVAL: Duration = Duration::from_millis(5);

struct Broker {
    shared: Arc<Shared>,
    id: i32,
    connection: Option<LazyConnection>,
}

pub async fn run_broker(shared: Arc<Shared>, id: i32) {
    let mut broker = Broker { shared: shared.clone(), id, connection: None };
    loop {
        let mut changed = pin!(shared.budget.changed.notified());
        changed.as_mut().enable();
        let validations = broker.list_validations();
        if !validations.is_empty() {
            broker.validate_partitions(&validations).await;
        }
        let (plan, started) = (broker.plan_fetch(), Instant::now());
        if plan.targets.is_empty() {
            changed.await;
            continue;
        }
        let has_progress = broker.fetch_partitions(&plan).await;
        if !has_progress && plan.has_blocked_partition {
            let _ = tokio::time::timeout(shared.settings.max_wait.max(MIN_FETCH_INTERVAL), changed).await;
        } else if !has_progress || !plan.has_backlog {
            tokio::time::sleep_until((started + MIN_FETCH_INTERVAL).into()).await;
        }
    }
}

impl Broker {
    fn list_validations(&self) -> Vec<Validation> {
        let state = self.shared.state.lock();
        let is_selected = |fetch: &PartitionFetch| {
            fetch.get_broker() == Some(self.id) && matches!(fetch.route, Route::Validating { .. })
        };
        let create_validation = |(&epoch, fetch): (&Epoch, &PartitionFetch)| Validation {
            token: fetch.create_token(epoch),
            partition: fetch.partition.clone(),
            checkpoint: fetch.get_checkpoint(fetch.next_offset),
        };
        state.partitions.iter().filter(|(_, fetch)| is_selected(fetch)).map(create_validation).collect()
    }

    fn plan_fetch(&self) -> FetchPlan {
        let (state, budget) = (self.shared.state.lock(), &self.shared.budget);
        let mut plan = FetchPlan {
            max_bytes: budget.compute_response_bytes(self.shared.known_brokers.lock().len()),
            ..FetchPlan::default()
        };
        for (&epoch, fetch) in state.partitions.iter().filter(|(_, fetch)| fetch.get_broker() == Some(self.id)) {
            let Route::Fetching { leader_epoch, .. } = fetch.route else { continue };
            plan.has_backlog |= fetch.has_backlog();
            plan.avoids_followers |= fetch.avoids_followers();
            if budget.can_fetch(&fetch.usage, fetch.has_backlog(), state.partitions.len()) {
                plan.targets.push(FetchTarget::new(epoch, fetch, leader_epoch));
            } else {
                plan.has_blocked_partition = true;
            }
        }
        // The broker fills a response in this order, and exceeds the size limits only for its first batch.
        plan.targets.sort_by_key(|target| target.served_at);
        plan
    }

    fn get_connection(&mut self) -> Result<&mut LazyConnection, String> {
        let brokers = self.shared.known_brokers.lock();
        let address = brokers.get(&self.id).ok_or_else(|| format!("broker {} has left the cluster", self.id))?;
        self.connection.take_if(|connection| connection.address != *address);
        Ok(self.connection.get_or_insert_with(|| LazyConnection::new(self.shared.connector.clone(), address.clone())))
    }

    async fn validate_partitions(&mut self, validations: &[Validation]) {
        let (shared, id) = (self.shared.clone(), self.id);
        let states = async {
            let requests =
                async |connection: &mut _| validation::fetch_log_states(&shared, connection, id, validations).await;
            self.get_connection()?.run_requests(shared.connector.request_timeout, requests).await
        };
        match states.await {
            Ok(states) => {
                for (Validation { token, .. }, state) in validations.iter().zip(states) {
                    shared.update_partition(*token, |fetch, events| {
                        validation::apply_log_state(fetch, token.epoch, &state?, events)
                    });
                }
            }
            Err(cause) => self.fail_partitions(validations.iter().map(|validation| validation.token), &cause),
        }
        shared.publish_events();
    }

    /// Returns whether any partition has advanced.
    async fn fetch_partitions(&mut self, plan: &FetchPlan) -> bool {
        let shared = self.shared.clone();
        let response = async {
            let timeout = shared.connector.request_timeout + shared.settings.max_wait;
            let request = async |connection: &mut _| plan.send_request(&shared.settings, connection).await;
            self.get_connection()?.run_requests(timeout, request).await
        };
        let (has_progress, throttle) = match response.await {
            Ok(response) => (plan.apply_response(&shared, &response), response.get_throttle()),
            Err(cause) => {
                self.fail_partitions(plan.targets.iter().map(|target| target.token), &cause);
                (false, None)
            }
        };
        shared.publish_events();
        if let Some(throttle) = throttle {
            shared.settings.log_debug(format_args!("broker {} throttles fetches for {throttle:?}", self.id));
            tokio::time::sleep(throttle).await;
        }
        has_progress
    }

    fn fail_partitions(&self, tokens: impl Iterator<Item = RequestToken>, cause: &str) {
        tokens.for_each(|token| self.shared.update_partition(token, |_, _| Err(cause.to_owned())));
    }
}
