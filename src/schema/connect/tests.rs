use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::embedded::parse_schema;
use crate::json::{ScaledInteger, validate_json};
use crate::schema::RecordPart;

const LIMIT: usize = 1 << 16;

fn convert_value(name: &str, parameters: Value, value: &Value) -> Result<Value, String> {
    let schema = json!({ "type": "bytes", "name": name, "parameters": parameters }).to_string();
    let mut out = Vec::new();
    parse_schema(schema.as_bytes(), RecordPart::Key)?
        .write_root(value.to_string().as_bytes(), &mut out, LIMIT)
        .map_err(|error| error.into_message("key"))?;
    assert!(validate_json(&out).is_ok(), "{name}: {value}");
    Ok(serde_json::from_slice(&out).unwrap())
}

#[test]
fn decimals_keep_their_value_at_any_scale() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let (unscaled, scale) = (rng.i64(..) >> rng.u32(0..64), rng.i32(-8..=8));
        let value = json!({ "scale": scale, "value": BASE64_STANDARD.encode(unscaled.to_be_bytes()) });
        let text = convert_value("io.debezium.data.VariableScaleDecimal", Value::Null, &value).unwrap();
        let actual = ScaledInteger::parse(text.as_str().unwrap().as_bytes(), 8).unwrap().to_i128();
        assert_eq!(actual, Some(i128::from(unscaled) * 10_i128.pow((8 - scale) as u32)), "{value}");
    }
}

#[test]
fn bit_strings_equal_binary_formatting() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..2000 {
        let (bits, length) = (rng.u64(..) >> rng.u32(0..64), rng.usize(1..80));
        let value = json!(BASE64_STANDARD.encode(bits.to_le_bytes()));
        let actual = convert_value("io.debezium.data.Bits", json!({ "length": length.to_string() }), &value);
        assert_eq!(actual, Ok(json!(format!("{bits:0length$b}"))));
    }
}

#[test]
fn durations_round_trip_through_an_iso_8601_parser() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..2000 {
        let micros = rng.i64(..) >> rng.u32(0..64);
        let text = convert_value("io.debezium.time.MicroDuration", Value::Null, &json!(micros)).unwrap();
        let text = text.as_str().unwrap();
        let magnitude = text.replace('-', "").parse::<jiff::SignedDuration>().unwrap().as_micros();
        assert_eq!(if text.starts_with("PT-") { -magnitude } else { magnitude }, i128::from(micros));
    }
}

#[test]
fn extreme_parameters_are_errors() {
    for (name, parameters, expected) in [
        ("org.apache.kafka.connect.data.Decimal", json!({ "scale": i64::MIN }), "scale is not between"),
        ("org.apache.kafka.connect.data.Decimal", json!({ "scale": "10001" }), "scale is not between"),
        ("org.apache.kafka.connect.data.Decimal", json!([]), "has no `scale`"),
        ("io.debezium.data.Bits", json!({ "length": i64::MAX }), "is too large"),
    ] {
        let error = convert_value(name, parameters, &json!("AQ==")).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
