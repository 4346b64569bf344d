//! Masks all but the domain of the `user.email` attribute of a log record or a span.

use serde::Deserialize;
use wasmweir_sdk::{Event, Value};

#[derive(Deserialize)]
struct Item {
    /// `None` for a metric, which has no top-level attributes.
    attributes: Option<Attributes>,
}

#[derive(Deserialize)]
struct Attributes {
    #[serde(rename = "user.email")]
    email: Option<String>,
}

fn scrub_email(Value(item): Value<Item>) -> Event {
    let Some(email) = item.attributes.and_then(|attributes| attributes.email) else { return Event::unchanged() };
    let domain = email.rfind('@').map_or("", |offset| &email[offset..]);
    Event::unchanged().set(r#"value.attributes["user.email"]"#, format!("***{domain}"))
}

wasmweir_sdk::mapper!(scrub_email);
