//! The workloads that each variant is measured under, and their records.

use std::fmt;

use serde_json::{Map, Value, json};

use crate::support;

pub const RECORD_SIZES: [usize; 3] = [100, 1000, 100_000];
const MAX_DEPTH: usize = 24;
/// Records repeat after this many bytes.
const DISTINCT_RECORD_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub struct Workload {
    /// Approximate size of a record as JSON, in bytes.
    pub record_size: usize,
    pub is_nested: bool,
    /// Whether all records pass the filter. If false, 1% do.
    pub is_unfiltered: bool,
    pub step_count: usize,
    pub partition_count: usize,
}

impl Workload {
    /// For each record size, yields 8 of the 16 combinations of the other four fields: a half-factorial design that
    /// covers every combination of any three.
    pub fn iter_all() -> impl Iterator<Item = Workload> {
        RECORD_SIZES.into_iter().flat_map(|record_size| {
            (0..16u8).filter(|bits| bits.count_ones().is_multiple_of(2)).map(move |bits| Workload {
                record_size,
                is_nested: bits & 1 != 0,
                is_unfiltered: bits & 2 != 0,
                step_count: if bits & 4 == 0 { 1 } else { 3 },
                partition_count: if bits & 8 == 0 { 1 } else { 200 },
            })
        })
    }

    pub fn passes_filter(&self, record_index: usize) -> bool {
        self.is_unfiltered || record_index.is_multiple_of(100)
    }

    /// Calls `encode` once per distinct order. Orders that pass the filter have an `amount` over 1000.
    pub fn generate_records(&self, record_count: usize, encode: impl Fn(&Value) -> Vec<u8>) -> Vec<Vec<u8>> {
        let mut encoded_orders = std::collections::HashMap::new();
        let generate_record = |index: usize| {
            let (order_id, passes_filter) =
                (index % (DISTINCT_RECORD_BYTES / self.record_size), self.passes_filter(index));
            encoded_orders
                .entry((order_id, passes_filter))
                .or_insert_with(|| encode(&self.generate_order(order_id, passes_filter)))
                .clone()
        };
        (0..record_count).map(generate_record).collect()
    }

    /// Generates the five fields that the orders module reads, padded to `record_size` with other fields. All orders
    /// of one workload have the same fields, so the schema can be inferred from any of them.
    pub fn generate_order(&self, order_id: usize, passes_filter: bool) -> Value {
        let rng = &mut fastrand::Rng::with_seed(order_id as u64);
        let full_order = support::generate_order(rng, order_id as i64);
        let mut order = json!({
            "order_id": order_id,
            "amount": f64::from(rng.u32(100..100_000) + 100_000 * u32::from(passes_filter)) / 100.0,
            "currency": full_order["currency"],
            "customer": { "id": full_order["customer"]["id"], "country": full_order["customer"]["country"] },
        });
        // A flat field takes about 22 bytes, and a nesting level about 37.
        let padding_bytes = self.record_size - RECORD_SIZES[0];
        if self.is_nested {
            let (chain_count, depth) = ((padding_bytes / 37 / MAX_DEPTH).max(1), (padding_bytes / 37).min(MAX_DEPTH));
            order["parts"] = (0..chain_count).map(|_| generate_nested_object(rng, depth)).collect();
        } else {
            for index in 0..padding_bytes / 22 {
                let text = index.is_multiple_of(2).then(|| support::generate_words(rng, 3));
                order[format!("f{index}")] = text.map_or_else(|| rng.u32(..1_000_000).into(), Value::from);
            }
        }
        order
    }
}

/// Generates `depth` nested objects with a number in the innermost.
fn generate_nested_object(rng: &mut fastrand::Rng, depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, level| {
        Map::from_iter([("note".to_owned(), support::generate_words(rng, 3).into()), (format!("n{level}"), inner)])
            .into()
    })
}

/// Formats the workload as Markdown table columns.
impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let nesting = if self.is_nested { "nested" } else { "flat" };
        let pass_percent = if self.is_unfiltered { 100 } else { 1 };
        write!(f, "{nesting:7} | {pass_percent:5}% | {:5} | {:10}", self.step_count, self.partition_count)
    }
}
