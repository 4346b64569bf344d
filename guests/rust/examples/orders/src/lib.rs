//! Keeps orders with an amount over 1000, and projects each to five fields.

use serde::{Deserialize, Serialize};
use wasmweir_sdk::{Event, Raw, Value};

// Pass-through fields are `Raw`, which is neither parsed nor copied.
#[derive(Deserialize)]
struct Order<'a> {
    order_id: &'a Raw,
    amount: f64,
    currency: &'a Raw,
    #[serde(borrow)]
    customer: Customer<'a>,
}

#[derive(Deserialize)]
struct Customer<'a> {
    #[serde(borrow)]
    id: &'a Raw,
    country: &'a Raw,
}

#[derive(Serialize)]
struct Summary<'a> {
    order_id: &'a Raw,
    customer_id: &'a Raw,
    country: &'a Raw,
    amount: f64,
    currency: &'a Raw,
}

fn summarize_order(Value(order): Value<Order>) -> Option<Event> {
    let Order { order_id, amount, currency, customer } = order;
    (amount > 1000.0).then(|| {
        Event::new(Summary { order_id, customer_id: customer.id, country: customer.country, amount, currency })
    })
}

wasmweir_sdk::mapper!(summarize_order);
