//! Removes a payment's card number, and replaces its email with a deterministic pseudonym.

use serde::Deserialize;
use wasmweir_sdk::{Event, Value, hmac_sha256};

#[derive(Deserialize)]
struct Payment {
    email: String,
}

#[derive(Deserialize)]
struct Config {
    secret: String,
}

fn pseudonymize_payment(Value(payment): Value<Payment>, config: &Config) -> Event {
    let customer = hmac_sha256(&config.secret, payment.email.to_lowercase());
    Event::unchanged().remove("value.card").remove("value.email").set("value.customer", &customer[..16])
}

wasmweir_sdk::mapper!(pseudonymize_payment);
