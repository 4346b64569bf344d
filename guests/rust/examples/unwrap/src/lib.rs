//! Extracts the `after` row from a Debezium change event, and replaces its email with a keyed hash.

use serde::Deserialize;
use wasmweir_sdk::{Event, Json, Value, hmac_sha256};

/// Debezium's placeholder for an unchanged text column whose value is not in the database's log.
const UNAVAILABLE_VALUE: &str = "__debezium_unavailable_value";

#[derive(Deserialize)]
struct Change {
    op: String,
    after: Option<Json>,
}

#[derive(Deserialize)]
struct Config {
    secret: String,
}

fn unwrap_change(Value(change): Value<Change>, config: &Config) -> Result<Event, &'static str> {
    // A delete has no `after` row. Debezium emits its own tombstone only if `tombstones.on.delete` is set.
    if change.op == "d" {
        return Ok(Event::tombstone());
    }
    let mut row = change.after.ok_or("`after` is missing in a change event that is not a delete")?;
    if let Json::Object(columns) = &mut row {
        columns.retain(|_, column| !matches!(column, Json::String(text) if text.as_str() == UNAVAILABLE_VALUE));
        if let Some(Json::String(email)) = columns.get_mut("email") {
            *email = hmac_sha256(&config.secret, email.to_lowercase());
        }
    }
    Ok(Event::new(row))
}

wasmweir_sdk::mapper!(unwrap_change);
