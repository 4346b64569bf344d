use serde::{Deserialize, Serialize};
use wasmweir_sdk::{Event, Json, Record, Result, hmac_sha256, log, sha256, table};

#[derive(Deserialize)]
struct Config {
    secret: String,
}

#[derive(Serialize)]
struct Wrapped<'a> {
    n: &'a Json,
    text: String,
}

#[derive(Serialize)]
struct Envelope {
    key: Option<String>,
    topic: String,
    partition: i32,
    offset: i64,
    timestamp: Option<String>,
}

fn require_string(json: &Json) -> Result<&str> {
    Ok(json.as_str().ok_or("expected a string")?)
}

fn map_record(record: Record, config: &Config) -> Result<Vec<Event>> {
    let (value, unchanged) = (&record.value, Event::unchanged());
    Ok(vec![match record.header("op").unwrap_or_default() {
        "keep" => unchanged,
        "drop" => return Ok(Vec::new()),
        "echo" => Event::new(value),
        "wrap" => Event::new(Wrapped { n: &value["n"], text: format!("{}é✓", require_string(&value["text"])?) }),
        "bytes" => Event::bytes([0x00, 0xff, 0x10]),
        "tombstone" => Event::tombstone(),
        "explode" => return Ok(value["items"].as_array().ok_or("expected an array")?.iter().map(Event::new).collect()),
        "edit" => {
            let number = require_string(&value["card"]["number"])?;
            let last4 = &number[number.len().saturating_sub(4)..];
            unchanged.set("value.card.last4", last4).remove("value.card.number").set("value.copy", &value["n"])
        }
        "hash" => unchanged.set("value.email", hmac_sha256(&config.secret, require_string(&value["email"])?)),
        "sha256" => Event::new(sha256(require_string(&value["text"])?)),
        "table" => match table(require_string(&value["table"])?).get::<Json>(&value["key"])? {
            Some(row) => Event::new(row),
            None => Event::tombstone(),
        },
        "meta" => {
            let with_headers =
                unchanged.key("k2").header("a", "1").header("b", [0x00, 0xff]).null_header("c").remove_header("op");
            with_headers.timestamp(1_700_000_000_000).name("renamed").tag("t", "v")
        }
        "binary-key" => unchanged.key([0x00, 0x04, 0xd2]),
        "no-key" => unchanged.no_key(),
        "envelope" => {
            let Record { key, topic, partition, offset, timestamp, .. } = record;
            Event::new(Envelope { key, topic, partition, offset, timestamp })
        }
        "log" => {
            log::warn("hello from a module");
            unchanged
        }
        "fail" => return Err("asked to fail".into()),
        _ => return Err("unknown op".into()),
    }])
}

wasmweir_sdk::mapper!(map_record);
