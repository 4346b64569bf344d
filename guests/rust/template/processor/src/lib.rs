use serde::{Deserialize, Serialize};
use wasmweir_sdk::{Event, Number, Result, State, Value};

const HOUR_MILLIS: i64 = 60 * 60 * 1000;

/// Declare only the fields that you need: the host omits the rest, which is much faster.
#[derive(Deserialize)]
struct Payment {
    amount: f64,
}

/// The step's `config` table.
#[derive(Deserialize)]
struct Config {
    limit: f64,
}

#[derive(Serialize)]
struct Alert<'a> {
    account: &'a str,
    total: Number,
}

/// Each key has its own state. Its value may have any type that serde can serialize and deserialize.
fn add_payment(Value(payment): Value<Payment>, state: &mut State<f64>, config: &Config) -> Result<Option<Event>> {
    if state.value.is_none() {
        state.set_timer(state.time + HOUR_MILLIS);
    }
    let total = state.value.unwrap_or(0.0) + payment.amount;
    state.value = Some(total);
    if total <= config.limit {
        return Ok(None);
    }
    Ok(Some(Event::new(Alert { account: state.key, total: Number::from_f64(total)? })))
}

fn reset_total(state: &mut State<f64>) {
    state.clear();
}

wasmweir_sdk::processor!(add_payment, on_timer = reset_total);
