//! Per-record limits. Two input bytes can decode to a struct of hundreds, so elements are counted before allocation.

use super::Result;

/// Maximum number of spans or log records in one record.
pub const MAX_EVENTS: usize = 100_000;
/// Maximum number of fields and list elements in one record, at any depth.
pub const MAX_ITEMS: usize = 1_000_000;

#[derive(Default)]
pub struct LimitCounter {
    event_count: usize,
    item_count: usize,
}

impl LimitCounter {
    pub fn count_event(&mut self) -> Result<()> {
        increment_counter(&mut self.event_count, MAX_EVENTS, "spans or log records")
    }

    pub fn count_item(&mut self) -> Result<()> {
        increment_counter(&mut self.item_count, MAX_ITEMS, "fields and list elements")
    }
}

#[inline]
fn increment_counter(counter: &mut usize, limit: usize, unit: &str) -> Result<()> {
    *counter += 1;
    if *counter > limit { Err(format!("the record has more than {limit} {unit}")) } else { Ok(()) }
}
