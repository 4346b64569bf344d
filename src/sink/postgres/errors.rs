//! Classifies and describes Postgres errors. The server's messages quote row values, so they are not included.

use std::error::Error as _;

use tokio_postgres::Error;
use tokio_postgres::error::{DbError, Severity};

use super::PostgresConfig;
use super::sql::format_identifier;
use crate::observe::escape_control_chars;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorScope {
    Row,
    /// The row, if other rows are accepted: a row security policy can reject one row or all of them.
    Policy,
    /// The row, if one of its values alone is rejected with the same SQLSTATE.
    Ambiguous,
    Server,
}

/// Keyed by SQLSTATE or its class. The first matching prefix is used.
const SQLSTATE_DESCRIPTIONS: &[(&str, &str)] = &[
    ("08", "the connection failed"),
    ("0A", "the table does not support this kind of write"),
    ("21", "a statement matched more rows than it allows"),
    ("22001", "a value is too long"),
    ("22003", "a number is out of range"),
    ("22007", "a date or time is malformed"),
    ("22008", "a date or time is out of range"),
    ("2200H", "a sequence has reached its maximum"),
    ("22P02", "a value is not valid for its type"),
    ("22P05", "a character cannot be stored"),
    ("22", "a value is not valid"),
    ("23502", "a required value is null or absent"),
    ("23503", "a foreign key is violated"),
    ("23505", "a unique constraint is violated"),
    ("23514", "a check constraint is violated, or no partition accepts the row"),
    ("23", "a constraint is violated"),
    ("25006", "the database is read-only"),
    ("25P03", "the transaction was left idle for longer than `ack_timeout`"),
    ("40P01", "there was a deadlock"),
    ("40", "the transaction conflicted with another"),
    ("42501", "a privilege is missing, or a row security policy forbids it"),
    ("42601", "the syntax is invalid"),
    ("42703", "a column does not exist"),
    ("42P01", "a table does not exist"),
    ("42P10", "no unique index matches `key`"),
    ("44", "the view's check option is violated"),
    ("53100", "the server's disk is full"),
    ("53", "the server is out of resources"),
    ("54", "a limit of the server is exceeded"),
    ("55P03", "a lock was not granted in time"),
    ("57014", "the statement was cancelled or timed out"),
    ("57", "the server is shutting down, or has ended the session"),
    ("P0", "a trigger or function raised an exception"),
];

pub fn classify_scope(error: &DbError) -> ErrorScope {
    match error.code().code() {
        // An exhausted sequence, and transaction ID wraparound protection.
        "2200H" => ErrorScope::Server,
        "54000" if matches!(error.routine(), Some("GetNewTransactionId" | "GetNewMultiXactId")) => ErrorScope::Server,
        // A missing privilege has the same SQLSTATE. Unlike the message, the routine's name is not translated.
        "42501" if error.routine() == Some("ExecWithCheckOptions") => ErrorScope::Policy,
        code if ["21", "22", "23", "44", "54", "P0"].iter().any(|class| code.starts_with(class)) => ErrorScope::Row,
        // Types such as tsvector, ltree and geometry report bad input with these.
        "42601" | "XX000" => ErrorScope::Ambiguous,
        _ => ErrorScope::Server,
    }
}

/// Returns the server's error if the transaction is aborted and the session continues. After any other error the
/// outcome of a commit is unknown.
pub fn as_statement_error(error: &Error) -> Option<&DbError> {
    // Class 08 may come from a proxy that has lost its connection to the server.
    error
        .as_db_error()
        .filter(|error| error.parsed_severity() == Some(Severity::Error) && !error.code().code().starts_with("08"))
}

/// `table` is empty without a template, or if the error concerns no single table.
pub fn format_write_error(config: &PostgresConfig, table: &str, reason: &str) -> String {
    let name = Some(config.get_lookup_names(table)[0]).filter(|name| !name.is_empty()).unwrap_or("the database");
    format!("cannot write to {} at {}: {reason}", escape_control_chars(name), config.server.address)
}

pub fn describe_db_error(error: &DbError) -> String {
    let code = error.code().code();
    let description = SQLSTATE_DESCRIPTIONS
        .iter()
        .find(|(prefix, _)| code.starts_with(prefix))
        .map_or("the server failed", |entry| entry.1);
    let names = [("column", error.column()), ("constraint", error.constraint())].into_iter();
    let names: String =
        names.filter_map(|(kind, name)| Some(format!(", {kind} {}", format_identifier(name?)))).collect();
    format!("{description} (SQLSTATE {}{names})", escape_control_chars(code))
}

pub fn describe_error(error: &Error) -> String {
    error.as_db_error().map_or_else(|| describe_connect_error(error), describe_db_error)
}

/// Includes the server's message, which is safe before any row has been sent.
pub fn describe_connect_error(error: &Error) -> String {
    // The innermost source of a TLS error omits the reason that certificate verification failed.
    let text = match (error.as_db_error(), error.source()) {
        (Some(db_error), _) => db_error.message().to_owned(),
        (None, Some(source)) => source.to_string(),
        (None, None) => error.to_string(),
    };
    match text.rsplit_once(": ") {
        Some((_, reason)) if text.contains("certificate verify failed") => {
            format!("the server's certificate is not trusted: {reason}; check the host name and `ca_file`")
        }
        _ if text == "server does not support TLS" => {
            "the server does not support TLS; to connect without it, add sslmode=disable to `url`".into()
        }
        _ => escape_control_chars(&text).into_owned(),
    }
}
