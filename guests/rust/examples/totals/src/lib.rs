//! Emits the running total of its key for each order.

use serde::{Deserialize, Serialize};
use wasmweir_sdk::{Event, Raw, State, Value};

#[derive(Deserialize)]
struct Order<'a> {
    #[serde(borrow)]
    order_id: &'a Raw,
    amount: f64,
}

#[derive(Serialize)]
struct Summary<'a> {
    order_id: &'a Raw,
    total: f64,
}

fn add_order(Value(order): Value<Order>, state: &mut State<f64>) -> Event {
    let total = state.value.get_or_insert(0.0);
    *total += order.amount;
    Event::new(Summary { order_id: order.order_id, total: *total })
}

wasmweir_sdk::processor!(add_order);
