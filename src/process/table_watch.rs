//! A row and the record that refers to it are often produced together. So after a miss, a job waits until the table
//! has caught up with its topic, and processes the chunk again if the table has changed.

use std::time::{Duration, Instant};

use crate::table::LookupTable;
use crate::task::Stall;

/// How long a worker waits for a table, before the partition stalls.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);

/// A table's counters at the start of a job. The misses of other workers cause a harmless catch-up.
pub struct TableWatch<'a> {
    table: &'a LookupTable,
    version: u64,
    miss_count: u64,
    has_caught_up: bool,
}

impl TableWatch<'_> {
    pub fn new(table: &LookupTable) -> Result<TableWatch<'_>, Stall> {
        table.count_rows().ok_or_else(|| Stall::Transient(format!("table {} is not loaded yet", table.name)))?;
        Ok(TableWatch { table, version: table.get_version(), miss_count: table.get_miss_count(), has_caught_up: false })
    }
}

/// Returns whether the last chunk must be processed again. Its records were fetched before `job_start`.
pub fn needs_retry(watches: &mut [TableWatch], job_start: Instant) -> Result<bool, Stall> {
    // A failed read has become a poison record, or an error that a module may have ignored.
    watches.iter().try_for_each(|watch| watch.table.check_reads(job_start))?;
    let mut has_changed = false;
    for watch in watches.iter_mut().filter(|it| !it.has_caught_up && it.table.get_miss_count() != it.miss_count) {
        if !watch.table.wait_for_catch_up(job_start, CATCH_UP_TIMEOUT) {
            let name = &watch.table.name;
            return Err(Stall::Transient(format!(
                "table {name} lacks a row, and has not reached the end of its topic"
            )));
        }
        watch.has_caught_up = true;
        has_changed |= watch.table.get_version() != watch.version;
    }
    Ok(has_changed)
}
