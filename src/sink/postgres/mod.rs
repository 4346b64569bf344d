//! Inserts events into Postgres tables, or upserts one row per key. Also runs the query of a lookup table.

mod catalog;
mod config;
mod errors;
mod executor;
mod preview;
mod query;
mod rows;
mod server;
mod session;
mod sql;
mod target;
#[cfg(test)]
mod tests;
mod time;
mod value;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub use config::PostgresConfig;
use crossbeam_channel::{Receiver, Sender};
use executor::UnwrittenEvent;
pub use preview::RowPreview;
pub use query::PostgresQuery;
use rows::IgnoredMembers;
use session::{Fence, Session, TransactionOutcome, block_on_with_timeout};
use tokio_postgres::error::{DbError, SqlState};

use crate::connector::{SendFailure, Sink, SinkError, SinkRequest};
use crate::task::spawn_thread;

/// Queued requests share one transaction, up to this size.
const MAX_GROUP_BYTES: usize = 4 << 20;
/// For this long after a timeout each transaction has one partition, so that its slow rows fail no other partition.
const ISOLATION_PERIOD: Duration = Duration::from_secs(60);

pub struct PostgresSink {
    sender: Sender<SinkRequest>,
    dropped: Arc<AtomicBool>,
}

impl PostgresSink {
    /// The sink connects on the first request.
    pub fn open(config: &PostgresConfig) -> anyhow::Result<PostgresSink> {
        let ((sender, receiver), dropped) = (crossbeam_channel::unbounded(), Arc::<AtomicBool>::default());
        let mut writer = Writer {
            config: config.clone(),
            dropped: dropped.clone(),
            fence: Fence::random(),
            session: None,
            ignored: IgnoredMembers::default(),
            last_timeout: None,
            pending_groups: Vec::new(),
        };
        spawn_thread("postgres-sink", move || writer.run(&receiver));
        Ok(PostgresSink { sender, dropped })
    }
}

impl Sink for PostgresSink {
    fn send(&self, request: SinkRequest) {
        self.sender.send(request).expect("the writer thread must outlive the sink");
    }
}

impl Drop for PostgresSink {
    fn drop(&mut self) {
        self.dropped.store(true, Ordering::Release);
    }
}

struct Writer {
    config: PostgresConfig,
    dropped: Arc<AtomicBool>,
    fence: Fence,
    session: Option<Session>,
    ignored: IgnoredMembers,
    last_timeout: Option<Instant>,
    /// A stack of groups to write before any new request, each in its own transaction.
    pending_groups: Vec<Vec<SinkRequest>>,
}

impl Writer {
    fn run(&mut self, requests: &Receiver<SinkRequest>) {
        let mut deferred = None;
        while let Some(first) = deferred.take().or_else(|| requests.recv().ok()) {
            let isolates_partitions = self.last_timeout.is_some_and(|time| time.elapsed() < ISOLATION_PERIOD);
            let (mut bytes, mut group) = (compute_size_bytes(&first), vec![first]);
            for request in requests.try_iter() {
                let is_other_partition = isolates_partitions && !Arc::ptr_eq(&request.cancelled, &group[0].cancelled);
                if bytes >= MAX_GROUP_BYTES || request.is_isolated || group[0].is_isolated || is_other_partition {
                    deferred = Some(request);
                    break;
                }
                bytes += compute_size_bytes(&request);
                group.push(request);
            }
            self.pending_groups.push(group);
            while let Some(group) = self.pending_groups.pop() {
                self.write_group(group);
            }
        }
    }

    fn fail_cancelled_requests(&self, group: &mut Vec<SinkRequest>) {
        let dropped = self.dropped.load(Ordering::Acquire);
        // `extract_if` is lazy, which matters because failing a request cancels the later requests of its partition.
        for request in group.extract_if(.., |request| dropped || request.is_cancelled()) {
            request.fail_unwritten(SinkError::Cancelled);
        }
    }

    /// Attempts one transaction. Each request gets its reply, or is returned to `pending_groups`.
    fn write_group(&mut self, mut group: Vec<SinkRequest>) {
        self.fail_cancelled_requests(&mut group);
        if group.is_empty() {
            return;
        }
        let started = Session::begin(self.session.take(), &self.config, self.fence, &catalog::list_tables(&group));
        let mut session = match started {
            Ok(session) => session,
            Err(reason) => return fail_group(group, &SinkError::Retriable(reason), false),
        };
        self.fail_cancelled_requests(&mut group);
        match block_on_with_timeout(self.config.ack_timeout, session.write_group(&mut group, &mut self.ignored)) {
            Some(Ok(TransactionOutcome::Cancelled)) => {
                self.session = session.roll_back(self.config.ack_timeout);
                self.pending_groups.push(group);
            }
            Some(Ok(TransactionOutcome::Committed(unwritten))) => {
                self.session = Some(session);
                self.acknowledge_group(group, unwritten);
            }
            Some(Err(error)) => match errors::as_statement_error(&error) {
                Some(db_error) => self.handle_db_error(group, session, db_error),
                None => {
                    let (address, cause) = (&self.config.server.address, errors::describe_error(&error));
                    let reason = format!("lost the connection to {address}: {cause}");
                    fail_group(group, &SinkError::Retriable(reason), session.is_committing);
                }
            },
            None => {
                self.last_timeout = Some(Instant::now());
                let reason = format!("{} did not respond within `ack_timeout`", self.config.server.address);
                let is_isolated = group.iter().map(|request| request.range.len()).sum::<usize>() == 1;
                fail_group(group, &SinkError::Unacknowledged { reason, is_isolated }, session.is_committing);
            }
        }
    }

    /// The events before `unwritten` are committed.
    fn acknowledge_group(&mut self, group: Vec<SinkRequest>, unwritten: Option<UnwrittenEvent>) {
        let mut requests = group.into_iter();
        let committed_count = unwritten.as_ref().map_or(usize::MAX, |unwritten| unwritten.request_index);
        requests.by_ref().take(committed_count).for_each(|request| request.send_reply(Ok(())));
        let Some(UnwrittenEvent { event_index, error, .. }) = unwritten else { return };
        let mut remaining: Vec<_> = requests.collect();
        match error {
            Some(error) => remaining.remove(0).send_reply(Err(SendFailure::new(event_index, error))),
            None => {
                remaining[0].range.start = event_index;
                (remaining[0].report_progress)(event_index);
            }
        }
        self.pending_groups.push(remaining);
    }

    /// Handles a statement that the server rejected. No event of `group` is written.
    fn handle_db_error(&mut self, mut group: Vec<SinkRequest>, session: Session, db_error: &DbError) {
        let (name, scope) = (session.executor_state.last_table.clone(), errors::classify_scope(db_error));
        let reason = errors::describe_db_error(db_error);
        let address = &self.config.server.address;
        let retriable = SinkError::Retriable(format!("cannot write to {name} at {address}: {reason}"));
        // After a server error, reconnect: the new connection may reach another server, as after a failover.
        if scope != errors::ErrorScope::Server {
            self.session = session.roll_back(self.config.ack_timeout);
        }
        let error = match &group[..] {
            // Bisect the group, so that only the request that fails by itself gets the error.
            [_, _, ..] => {
                let later = group.split_off(group.len() / 2);
                return self.pending_groups.extend([later, group]);
            }
            // Fewer rows may be within the server's `statement_timeout`.
            [request] if db_error.code() == &SqlState::QUERY_CANCELED && !request.is_isolated => {
                SinkError::BatchRejected
            }
            _ if scope == errors::ErrorScope::Server => retriable,
            [request] if request.is_isolated => {
                let rejection = format!("{name} rejected the row: {reason}");
                let search = self
                    .session
                    .as_ref()
                    .map(|session| session.find_invalid_column(request, db_error, &mut self.ignored));
                match search.and_then(|search| block_on_with_timeout(self.config.ack_timeout, search)).flatten() {
                    Some(column) => {
                        SinkError::Denied { reason: format!("{rejection}, in column {column}"), needs_proof: false }
                    }
                    None if scope == errors::ErrorScope::Ambiguous => retriable,
                    // After a crash, a table without `key` rejects every repeated row this way.
                    None if db_error.code() == &SqlState::UNIQUE_VIOLATION => SinkError::Rejected(rejection),
                    None => SinkError::Denied { reason: rejection, needs_proof: scope == errors::ErrorScope::Policy },
                }
            }
            _ => SinkError::BatchRejected,
        };
        fail_group(group, &error, false);
    }
}

fn compute_size_bytes(request: &SinkRequest) -> usize {
    request.range.clone().map(|index| request.events.messages.get(index).size_bytes()).sum()
}

fn fail_group(group: Vec<SinkRequest>, error: &SinkError, may_be_committed: bool) {
    for request in group {
        let maybe_written = if may_be_committed { request.range.clone().collect() } else { Vec::new() };
        let failure = SendFailure { maybe_written, ..SendFailure::new(request.range.start, error.clone()) };
        request.send_reply(Err(failure));
    }
}
