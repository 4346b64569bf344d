//! The definitions of a transaction's tables, cached for later transactions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio_postgres::{Client, Error, Row};

use super::PostgresConfig;
use super::errors::format_write_error;
use super::target::Target;
use crate::connector::SinkRequest;

/// Each table takes several entries of the server's shared lock table.
const MAX_TRANSACTION_TABLES: usize = 256;
/// Each load takes several round trips, and all of them must finish within the timeout of [`super::Session::begin`].
const MAX_TRANSACTION_LOADS: usize = 16;
const MAX_CACHED_TABLES: usize = 4096;

/// Tables are named as by [`get_event_table`].
#[derive(Default)]
pub struct Catalog {
    /// The tables that the current transaction can write to.
    pub targets: Vec<Arc<Target>>,
    /// For each table of the current transaction, its index in `targets` or the reason that it cannot be written to.
    indexes: BTreeMap<String, Result<usize, String>>,
    /// Each definition has the table's fingerprint at the time it was loaded.
    cache: HashMap<String, (Option<String>, Arc<Target>)>,
}

/// Returns the quoted name that the sink's template has rendered, or an empty string if it has no template.
#[inline]
pub fn get_event_table(request: &SinkRequest, event_index: usize) -> &str {
    request.events.get_topic(event_index).unwrap_or_default()
}

/// Returns the first distinct tables of `group`, in order of first use.
pub fn list_tables(group: &[SinkRequest]) -> Vec<&str> {
    let (mut tables, mut previous) = (Vec::new(), None);
    for table in group.iter().flat_map(|request| request.range.clone().map(|index| get_event_table(request, index))) {
        if previous.replace(table) != Some(table) && !tables.contains(&table) {
            tables.push(table);
            if table.is_empty() || tables.len() == MAX_TRANSACTION_TABLES {
                break;
            }
        }
    }
    tables
}

impl Catalog {
    /// Returns `None` if `table` is left for a later transaction.
    #[inline]
    pub fn find_index(&self, table: &str) -> Option<Result<usize, String>> {
        self.indexes.get(table).cloned()
    }

    /// Replaces `targets` with a non-empty prefix of `tables`. `rows` has the `id` and `fingerprint` of each.
    pub async fn load_targets(
        &mut self,
        client: &Client,
        config: &PostgresConfig,
        tables: &[&str],
        rows: &[Row],
    ) -> Result<(), Error> {
        self.targets.clear();
        self.indexes.clear();
        let mut load_count = 0;
        for (&table, row) in tables.iter().zip(rows) {
            let fingerprint: Option<String> = row.get("fingerprint");
            let target = match self.cache.get(table).filter(|cached| cached.0 == fingerprint).cloned() {
                Some((_, target)) => Ok(target),
                None if load_count == MAX_TRANSACTION_LOADS => break,
                None => {
                    load_count += 1;
                    match Target::load(client, config, row.get("id")).await.map_err(|error| error.downcast::<Error>()) {
                        Ok(target) => Ok(self.cache_target(table, fingerprint, target)),
                        Err(Ok(query_error)) => return Err(query_error),
                        Err(Err(reason)) => Err(format_write_error(config, table, &reason.to_string())),
                    }
                }
            };
            let index = target.map(|target| {
                self.targets.push(target);
                self.targets.len() - 1
            });
            self.indexes.insert(table.to_owned(), index);
        }
        Ok(())
    }

    fn cache_target(&mut self, table: &str, fingerprint: Option<String>, target: Target) -> Arc<Target> {
        if self.cache.len() == MAX_CACHED_TABLES {
            self.clear_cache();
        }
        let target = Arc::new(target);
        self.cache.insert(table.to_owned(), (fingerprint, target.clone()));
        target
    }

    pub fn clear_cache(&mut self) {
        self.cache.clear();
    }
}
