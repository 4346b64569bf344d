//! One Postgres connection and its transactions.

use std::time::Duration;

use tokio_postgres::Error;
use tokio_postgres::error::DbError;
use tokio_postgres::types::{ToSql, Type};

use super::catalog::{Catalog, get_event_table};
use super::executor::{ExecutorState, StatementExecutor, UnwrittenEvent, execute_query};
use super::rows::{IgnoredMembers, Rows};
use super::server::Connection;
use super::{PostgresConfig, errors, sql};
use crate::connector::SinkRequest;
use crate::net::get_runtime;
use crate::sink::lease::measure_active_time;

/// The timeout for connecting and beginning a transaction, if `ack_timeout` is shorter.
const MIN_BEGIN_TIMEOUT: Duration = Duration::from_secs(15);

/// Acquires the fence, enables synchronous commit, and returns each table's OID and a fingerprint of its definition.
/// The idle timeout ends the transaction if this process is suspended, so that its locks do not block the next owner.
/// The lock timeout is short because all partitions share this connection.
const PREPARE_TRANSACTION_SQL: &str = "
    SELECT id,
        (SELECT string_agg(attrelid || ':' || xmin, ' ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = id)
            || concat(' ', (SELECT relhastriggers FROM pg_class WHERE oid = id),
                (SELECT indexrelid FROM pg_index WHERE indrelid = id AND indisprimary)) AS fingerprint,
        current_setting('transaction_read_only')::bool AS is_read_only,
        pg_advisory_xact_lock($1, $2)::text,
        CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END,
        CASE current_setting('lock_timeout') WHEN '0' THEN set_config('lock_timeout', '2s', true) END,
        set_config('idle_in_transaction_session_timeout', $5::text, true)
    FROM (
        SELECT n, coalesce(to_regclass(original), to_regclass(folded))::oid AS id
        FROM unnest($3, $4) WITH ORDINALITY AS names(original, folded, n)
    ) found
    ORDER BY n";

/// Terminates the backends of this sink's earlier connections, which may never detect the disconnect.
const TERMINATE_STALE_SESSIONS_SQL: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE locktype = 'advisory' AND classid = $1::oid AND objid = $2::oid AND objsubid = 2";

/// An advisory lock that each transaction of one sink holds, so that an abandoned transaction cannot commit after a
/// newer one.
#[derive(Clone, Copy)]
pub struct Fence(i32, i32);

impl Fence {
    pub fn random() -> Fence {
        Fence(fastrand::i32(0..), fastrand::i32(0..))
    }
}

pub enum TransactionOutcome {
    /// The events before the first unwritten one are committed.
    Committed(Option<UnwrittenEvent>),
    /// A request was cancelled during the write, and the transaction is still open.
    Cancelled,
}

pub struct Session {
    connection: Connection,
    pub catalog: Catalog,
    pub executor_state: ExecutorState,
    /// COMMIT has been sent for the latest transaction.
    pub is_committing: bool,
}

/// Returns `None` if `timeout` elapses.
pub fn block_on_with_timeout<T>(timeout: Duration, future: impl Future<Output = T>) -> Option<T> {
    get_runtime().block_on(async { tokio::time::timeout(timeout, future).await.ok() })
}

impl Session {
    /// Begins a transaction that writes to `tables`, on `previous` if it is still connected. It blocks.
    pub fn begin(
        previous: Option<Session>,
        config: &PostgresConfig,
        fence: Fence,
        tables: &[&str],
    ) -> Result<Session, String> {
        let address = &config.server.address;
        let future = async {
            let mut session = match previous.filter(|session| !session.connection.client.is_closed()) {
                Some(session) => session,
                None => Session::connect(config, fence).await?,
            };
            session.begin_transaction(config, fence, tables).await?;
            Ok::<_, String>(session)
        };
        block_on_with_timeout(config.ack_timeout.max(MIN_BEGIN_TIMEOUT), future)
            .unwrap_or_else(|| Err(format!("{address} did not respond before the timeout")))
    }

    async fn connect(config: &PostgresConfig, fence: Fence) -> Result<Session, String> {
        let connection = config.server.connect().await?;
        // Without the privilege for this, the transaction waits for the fence instead.
        let _ = connection
            .client
            .query_typed(TERMINATE_STALE_SESSIONS_SQL, &[(&fence.0, Type::INT4), (&fence.1, Type::INT4)])
            .await;
        let (catalog, executor_state) = Default::default();
        Ok(Session { connection, catalog, executor_state, is_committing: false })
    }

    async fn begin_transaction(
        &mut self,
        config: &PostgresConfig,
        fence: Fence,
        tables: &[&str],
    ) -> Result<(), String> {
        self.is_committing = false;
        let [original, folded]: [Vec<&str>; 2] =
            [0, 1].map(|index: usize| tables.iter().map(|table| config.get_lookup_names(table)[index]).collect());
        let idle_millis = i32::try_from(config.ack_timeout.as_millis()).unwrap_or(i32::MAX);
        let parameters: [(&(dyn ToSql + Sync), Type); 5] = [
            (&fence.0, Type::INT4),
            (&fence.1, Type::INT4),
            (&original, Type::TEXT_ARRAY),
            (&folded, Type::TEXT_ARRAY),
            (&idle_millis, Type::INT4),
        ];
        let format_error = |reason: &str| errors::format_write_error(config, "", reason);
        let describe_error = |error: Error| format_error(&errors::describe_error(&error));
        let client = &self.connection.client;
        client.batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED").await.map_err(describe_error)?;
        let rows = client.query_typed(PREPARE_TRANSACTION_SQL, &parameters).await.map_err(describe_error)?;
        if rows.first().is_some_and(|row| row.get("is_read_only")) {
            return Err(format_error("the database is read-only; it may be a standby"));
        }
        self.catalog.load_targets(client, config, tables, &rows).await.map_err(describe_error)?;
        // Without a template no event can be written, and a new connection may reach another server.
        self.catalog.find_index("").transpose().map(drop)
    }

    pub async fn write_group(
        &mut self,
        group: &mut [SinkRequest],
        ignored: &mut IgnoredMembers,
    ) -> Result<TransactionOutcome, Error> {
        let mut executor = StatementExecutor { client: &self.connection.client, state: &mut self.executor_state };
        let (result, active_time) = measure_active_time(executor.write_events(group, &self.catalog, ignored)).await;
        group.iter_mut().for_each(|request| request.extend_lease(active_time));
        let unwritten = result?;
        // The rows are now locked. So if this process still owns the partitions, the next owner's writes are ordered
        // after these.
        if group.iter().any(SinkRequest::is_cancelled) {
            return Ok(TransactionOutcome::Cancelled);
        }
        self.is_committing = true;
        self.connection.client.batch_execute("COMMIT").await?;
        Ok(TransactionOutcome::Committed(unwritten))
    }

    /// Rolls back the transaction, and returns the session if it is reusable. It blocks.
    pub fn roll_back(mut self, timeout: Duration) -> Option<Session> {
        self.catalog.clear_cache();
        let is_reusable = !self.executor_state.is_desynchronized
            && block_on_with_timeout(timeout, self.connection.client.batch_execute("ROLLBACK"))?.is_ok();
        is_reusable.then_some(self)
    }

    /// Finds the column whose value was rejected. The server does not name it for a value that its type cannot parse.
    pub async fn find_invalid_column(
        &self,
        isolated_request: &SinkRequest,
        db_error: &DbError,
        ignored: &mut IgnoredMembers,
    ) -> Option<String> {
        if db_error.column().or(db_error.constraint()).is_some() {
            return None;
        }
        let (client, event_index) = (&self.connection.client, isolated_request.range.start);
        let table = self.catalog.find_index(get_event_table(isolated_request, event_index))?.ok()?;
        let mut rows = Rows::new(&self.catalog.targets[table]);
        rows.push(isolated_request.events.messages.get(event_index), ignored).ok()?;
        for &index in &rows.group_rows(&[0]).first()?.columns {
            let column = &rows.target.columns[index];
            let result = execute_query(client, &sql::build_value_check(column), &rows, &[0], &[index]).await;
            if result.is_err_and(|error| error.code() == Some(db_error.code())) {
                return Some(sql::format_identifier(&column.name));
            }
        }
        None
    }
}
