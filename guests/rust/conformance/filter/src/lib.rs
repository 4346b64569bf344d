use serde::Deserialize;
use wasmweir_sdk::{Number, Result};

#[derive(Deserialize)]
struct Input {
    headers: Headers,
    value: Option<Payment>,
}

#[derive(Deserialize)]
struct Headers {
    mode: Option<String>,
}

#[derive(Deserialize)]
struct Payment {
    amount: Number,
}

#[derive(Deserialize)]
struct Config {
    min: f64,
}

fn filter_payment(record: Input, config: &Config) -> Result<bool> {
    if record.headers.mode.as_deref() == Some("fail") {
        return Err("asked to fail".into());
    }
    Ok(record.value.is_none_or(|payment| payment.amount > config.min))
}

wasmweir_sdk::filter!(filter_payment);
