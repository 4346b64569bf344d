//! Replaces a payment's card number with its last four digits.

use serde::Deserialize;
use wasmweir_sdk::{Event, Value};

#[derive(Deserialize)]
struct Payment {
    card: String,
}

fn redact_card(Value(payment): Value<Payment>) -> Event {
    let last4 = payment.card.char_indices().nth_back(3).map_or("", |(offset, _)| &payment.card[offset..]);
    Event::unchanged().set("value.card", format!("**** {last4}"))
}

wasmweir_sdk::mapper!(redact_card);
