//! Executes the statements that write the events of one transaction.

use std::pin::pin;

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error, Row};

use super::catalog::{Catalog, get_event_table};
use super::rows::{IgnoredMembers, RowGroup, Rows};
use super::sql;
use crate::connector::{SinkError, SinkRequest};

/// The rows of all tables are flushed when they have this total size.
const MAX_PENDING_BYTES: usize = 16 << 20;
/// For fewer rows, COPY's extra round trips cost more than it saves.
const MIN_COPY_ROWS: usize = 256;
/// The server parses one chunk while the next is encoded.
const COPY_CHUNK_ROWS: usize = 1024;

/// The first event of a group that a transaction does not write.
pub struct UnwrittenEvent {
    pub request_index: usize,
    pub event_index: usize,
    /// `None` if its table is left for the next transaction.
    pub error: Option<SinkError>,
}

/// What the session needs to know after a statement has failed.
#[derive(Default)]
pub struct ExecutorState {
    /// The table of the latest statement, for error messages.
    pub last_table: String,
    /// A COPY has failed. After an early failure the client library mismatches the server's responses.
    pub is_desynchronized: bool,
}

pub struct StatementExecutor<'a> {
    pub client: &'a Client,
    pub state: &'a mut ExecutorState,
}

impl StatementExecutor<'_> {
    /// Writes the events of `group`, up to the first that has no table or cannot be converted to a row.
    pub async fn write_events(
        &mut self,
        group: &[SinkRequest],
        catalog: &Catalog,
        ignored: &mut IgnoredMembers,
    ) -> Result<Option<UnwrittenEvent>, Error> {
        let mut pending: Vec<_> = catalog.targets.iter().map(|target| Rows::new(target)).collect();
        let (mut pending_bytes, mut last_with_triggers, mut unwritten) = (0, None::<usize>, None);
        'group: for (request_index, request) in group.iter().enumerate() {
            for event_index in request.range.clone() {
                let stop_with = |error| Some(UnwrittenEvent { request_index, event_index, error });
                let table = match catalog.find_index(get_event_table(request, event_index)) {
                    Some(Ok(table)) => table,
                    other => {
                        unwritten = stop_with(other.and_then(Result::err).map(SinkError::Retriable));
                        break 'group;
                    }
                };
                // Foreign keys and triggers observe the order of the writes to different tables.
                if pending[table].target.has_triggers
                    && let Some(previous) = last_with_triggers.replace(table).filter(|&previous| previous != table)
                {
                    pending_bytes -= pending[previous].size_bytes();
                    self.flush_rows(&mut pending[previous]).await?;
                }
                pending_bytes -= pending[table].size_bytes();
                if let Err(reason) = pending[table].push(request.events.messages.get(event_index), ignored) {
                    unwritten = stop_with(Some(SinkError::Rejected(reason)));
                    break 'group;
                }
                pending_bytes += pending[table].size_bytes();
                if pending_bytes >= MAX_PENDING_BYTES {
                    self.flush_tables(&mut pending).await?;
                    pending_bytes = 0;
                }
            }
        }
        self.flush_tables(&mut pending).await?;
        Ok(unwritten)
    }

    async fn flush_tables(&mut self, pending: &mut [Rows<'_>]) -> Result<(), Error> {
        for rows in pending {
            self.flush_rows(rows).await?;
        }
        Ok(())
    }

    /// Writes the rows in `pending`, and leaves it empty.
    async fn flush_rows(&mut self, pending: &mut Rows<'_>) -> Result<(), Error> {
        if pending.len() == 0 {
            return Ok(());
        }
        let (client, target, mut duplicates) = (self.client, pending.target, Vec::new());
        let mut rows = std::mem::replace(pending, Rows::new(target));
        self.state.last_table.clone_from(&target.name);
        if !target.key.is_empty() && rows.len() > 1 && !rows.has_distinct_keys() {
            let all: Vec<_> = (0..rows.len()).collect();
            let columns: Vec<_> = target.key.iter().copied().chain(target.version_column).collect();
            for row in
                execute_query(client, &sql::build_duplicate_query(target, &columns), &rows, &all, &columns).await?
            {
                duplicates.push(row.get::<_, Vec<i32>>(0).into_iter().map(|index| index as usize).collect());
            }
        }
        let (deleted, rounds) = rows.deduplicate(&duplicates);
        if !deleted.is_empty() {
            execute_query(client, &sql::build_delete(target), &rows, &deleted, &target.key).await?;
        }
        for row_group in rounds.iter().flat_map(|round| rows.group_rows(round)) {
            if target.key.is_empty() && target.supports_copy && row_group.rows.len() >= MIN_COPY_ROWS {
                self.copy_rows(&rows, &row_group).await?;
            } else {
                execute_query(
                    client,
                    &sql::build_insert(target, &row_group),
                    &rows,
                    &row_group.rows,
                    &row_group.columns,
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn copy_rows(&mut self, rows: &Rows<'_>, row_group: &RowGroup) -> Result<(), Error> {
        self.state.is_desynchronized = true;
        let statement = sql::build_copy(rows.target, &row_group.columns);
        let mut input = pin!(self.client.copy_in::<_, Bytes>(statement.as_str()).await?);
        for chunk in row_group.rows.chunks(COPY_CHUNK_ROWS) {
            input.send(Bytes::from(rows.to_copy_text(chunk, &row_group.columns))).await?;
        }
        input.as_mut().finish().await?;
        self.state.is_desynchronized = false;
        Ok(())
    }
}

/// Executes `statement` with one array parameter for each of `columns`, holding the rows at `row_indexes`.
pub async fn execute_query(
    client: &Client,
    statement: &str,
    rows: &Rows<'_>,
    row_indexes: &[usize],
    columns: &[usize],
) -> Result<Vec<Row>, Error> {
    let arrays: Vec<_> = columns.iter().map(|&column| rows.to_text_array(row_indexes, column)).collect();
    let parameters: Vec<_> = arrays.iter().map(|array| (array as &(dyn ToSql + Sync), Type::TEXT_ARRAY)).collect();
    client.query_typed(statement, &parameters).await
}
