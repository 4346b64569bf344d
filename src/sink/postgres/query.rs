//! Reads the result of a lookup table's query as JSON objects.

use std::pin::pin;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::TryStreamExt;
use regex::Regex;
use tokio::time::timeout;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};

use super::errors;
use super::server::Server;
use crate::config::Table;
use crate::net::get_runtime;
use crate::task::TransientError;

/// The longest wait for the first or next row.
const INACTIVITY_TIMEOUT: Duration = Duration::from_secs(300);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
/// With a positive `extra_float_digits`, floating-point numbers are not rounded.
const BEGIN_SQL: &str = "BEGIN READ ONLY; SET LOCAL extra_float_digits = 3";
/// Rollback, insufficient resources, an unavailable lock, and operator intervention.
const TRANSIENT_SQLSTATES: [&str; 4] = ["40", "53", "55P03", "57"];
/// One token of SQL, or the start of a block comment or dollar-quoted string.
const TOKEN_PATTERN: &str = r#"(?xs)^(?:
    --[^\r\n]* | /\* | [eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | \$(?:[^\W\d]\w*)?\$ | \w[\w$]* | .
)"#;

#[derive(Clone)]
pub struct PostgresQuery {
    server: Server,
    statement: String,
}

impl PostgresQuery {
    /// Parses `url`, `password`, the TLS files and `query`.
    pub fn from_table(table: &Table) -> Option<PostgresQuery> {
        let server = Server::from_table(table);
        let statement = table.read_required("query", |item| match trim_statement(&item.read_string()?) {
            "" => item.report_invalid("must be a query such as \"SELECT * FROM customers\""),
            query => Some(format!("SELECT row_to_json(result.*)::text FROM ({query}) result")),
        });
        Some(PostgresQuery { server: server?, statement: statement? })
    }

    pub fn rotate_credentials(&mut self, new: &PostgresQuery) -> anyhow::Result<()> {
        self.server.rotate_credentials(&new.server)
    }

    /// Blocks while it passes each row to `on_row`, as a JSON object. After an error, those rows may be incomplete.
    pub fn read_rows(&self, on_row: &mut dyn FnMut(&[u8]) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let connection = self.server.connect_blocking().map_err(TransientError)?;
        get_runtime().block_on(self.stream_rows(&connection.client, on_row))
    }

    async fn stream_rows(
        &self,
        client: &Client,
        on_row: &mut dyn FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.wait_for_response(client, client.batch_execute(BEGIN_SQL)).await?;
        let request = client.query_typed_raw(&self.statement, std::iter::empty::<(i32, Type)>());
        let mut rows = pin!(self.wait_for_response(client, request).await?);
        // The stream ends only after the server has completed the query. A closed connection is an error.
        while let Some(row) = self.wait_for_response(client, rows.try_next()).await? {
            on_row(row.try_get::<_, &str>(0)?.as_bytes())?;
        }
        Ok(())
    }

    async fn wait_for_response<T>(
        &self,
        client: &Client,
        response: impl Future<Output = Result<T, Error>>,
    ) -> anyhow::Result<T> {
        if let Ok(result) = timeout(INACTIVITY_TIMEOUT, response).await {
            return result.map_err(|error| self.convert_error(&error));
        }
        // The server detects a closed connection only when it sends a row, so retries would accumulate queries.
        let _ = timeout(CANCEL_TIMEOUT, client.cancel_token().cancel_query(self.server.tls.clone())).await;
        Err(TransientError(format!("{} sent no row for {INACTIVITY_TIMEOUT:?}", self.server.address)).into())
    }

    fn convert_error(&self, error: &Error) -> anyhow::Error {
        let address = &self.server.address;
        let Some(db_error) = errors::as_statement_error(error) else {
            let cause = errors::describe_error(error);
            return TransientError(format!("lost the connection to {address}: {cause}")).into();
        };
        // An error with a position is from the parser, so its message quotes no row.
        let cause = match db_error.position() {
            Some(_) => errors::describe_connect_error(error),
            None => errors::describe_db_error(db_error),
        };
        let message = format!("`query` failed at {address}: {cause}");
        let is_transient = TRANSIENT_SQLSTATES.iter().any(|prefix| db_error.code().code().starts_with(prefix));
        if is_transient { TransientError(message).into() } else { anyhow!(message) }
    }
}

/// Removes the semicolons, comments and whitespace after the last token of `query`, so that it can be a subquery.
pub(super) fn trim_statement(query: &str) -> &str {
    let token_pattern = Regex::new(TOKEN_PATTERN).expect("the pattern is valid");
    let (mut offset, mut end) = (0, 0);
    while let Some(token) = token_pattern.find(&query[offset..]).map(|found| found.as_str()) {
        offset += token.len();
        let body_length = match token.as_bytes() {
            b"/*" => find_comment_end(&query.as_bytes()[offset..]),
            [b'$', .., b'$'] => query[offset..].find(token).map(|index| index + token.len()),
            _ => Some(0),
        };
        // The server reports an unclosed comment or string.
        let Some(body_length) = body_length else { return query };
        offset += body_length;
        if !matches!(token.trim(), "" | ";" | "/*") && !token.starts_with("--") {
            end = offset;
        }
    }
    &query[..end]
}

/// Returns the offset after the `*/` that closes an open comment. Comments nest.
fn find_comment_end(text: &[u8]) -> Option<usize> {
    let (mut depth, mut offset) = (1, 0);
    while depth > 0 {
        (depth, offset) = match text.get(offset..offset + 2)? {
            b"/*" => (depth + 1, offset + 2),
            b"*/" => (depth - 1, offset + 2),
            _ => (depth, offset + 1),
        };
    }
    Some(offset)
}
