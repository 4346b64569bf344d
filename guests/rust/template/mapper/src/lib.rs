use serde::Deserialize;
use wasmweir_sdk::{Event, Value, hmac_sha256};

/// Declare only the fields that you need: the host omits the rest, which is much faster.
#[derive(Deserialize)]
struct User {
    email: String,
}

/// The step's `config` table.
#[derive(Deserialize)]
struct Config {
    secret: String,
}

fn hash_email(Value(user): Value<User>, config: &Config) -> Event {
    Event::unchanged().set("value.email", hmac_sha256(&config.secret, user.email))
}

wasmweir_sdk::mapper!(hash_email);
