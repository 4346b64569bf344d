//! The `totals` example with a new type of state, and a migration from the old one. Its output is the same.

use serde::{Deserialize, Serialize};
use wasmweir_sdk::{Event, Raw, Result, State, Value};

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

#[derive(Default, Deserialize, Serialize)]
struct Account {
    total: f64,
}

fn add_order(Value(order): Value<Order>, state: &mut State<Account>) -> Event {
    let account = state.value.get_or_insert_default();
    account.total += order.amount;
    Event::new(Summary { order_id: order.order_id, total: account.total })
}

/// In version 1, the state is the total itself.
fn migrate_total(total: f64, version: u32) -> Result<Account> {
    if version == 1 { Ok(Account { total }) } else { Err(format!("unknown state version {version}").into()) }
}

wasmweir_sdk::processor!(add_order, state_version = 2, migrate = migrate_total);
