use serde::Deserialize;
use wasmweir_sdk::Value;

/// Declare only the fields that you need: the host omits the rest, which is much faster.
#[derive(Deserialize)]
struct Payment {
    amount: f64,
}

/// The step's `config` table.
#[derive(Deserialize)]
struct Config {
    min: f64,
}

fn filter_payment(Value(payment): Value<Payment>, config: &Config) -> bool {
    payment.amount > config.min
}

wasmweir_sdk::filter!(filter_payment);
