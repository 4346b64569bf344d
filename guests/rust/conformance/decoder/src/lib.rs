use serde::Serialize;
use wasmweir_sdk::{Encoded, Result};

#[derive(Serialize)]
struct Line {
    topic: String,
    line: String,
}

fn decode_lines(record: Encoded) -> Result<Vec<Line>> {
    if record.headers.iter().any(|(name, _)| name == "fail") {
        return Err("asked to fail".into());
    }
    let lines = str::from_utf8(&record.value)?.split('\n').filter(|line| !line.is_empty());
    Ok(lines.map(|line| Line { topic: record.topic.clone(), line: line.to_owned() }).collect())
}

wasmweir_sdk::decoder!(decode_lines);
