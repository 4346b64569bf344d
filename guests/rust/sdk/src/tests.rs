//! Compares the SDK with reference results, mainly the reader and writer with serde_json.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::reader::Reader;
use crate::writer::to_string;
use crate::{Json, Raw};

fn read_json<'a, T: Deserialize<'a>>(text: &'a str) -> serde_json::Result<T> {
    T::deserialize(&mut Reader::new(text))
}

fn arbitrary_value() -> impl Strategy<Value = Value> {
    let text = || prop_oneof!["[a-z\"\\\\\\]},\n]{0,20}", any::<String>()];
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    scalar.prop_recursive(4, 40, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn arbitrary_values_match_serde_json(value in arbitrary_value()) {
        let compact = value.to_string();
        prop_assert_eq!(&to_string(&value).unwrap(), &compact);
        for text in [&compact, &format!("{value:#}")] {
            prop_assert_eq!(&read_json::<Value>(text).unwrap(), &value);
            prop_assert_eq!(&to_string(&read_json::<Json>(text).unwrap()).unwrap(), &compact);
            let pair = format!("[ {text} ,{text}]");
            let (first, second) = read_json::<(&Raw, &Raw)>(&pair).unwrap();
            prop_assert_eq!([first.get(), second.get()], [text, text]);
        }
    }

    #[test]
    fn number_rounding_matches_serde_json(text in r"-?(0|[1-9][0-9]{0,21})(\.[0-9]{1,17})?([eE][-+]?[0-9]{1,3})?") {
        prop_assert_eq!(read_json::<f64>(&text).ok().map(f64::to_bits), serde_json::from_str(&text).ok().map(f64::to_bits));
        prop_assert_eq!(read_json::<i64>(&text).ok(), serde_json::from_str(&text).ok());
        prop_assert_eq!(read_json::<u64>(&text).ok(), serde_json::from_str(&text).ok());
    }
}

#[derive(Serialize, Deserialize)]
enum Shape {
    Unit,
    Newtype(u128),
    Tuple(char, f32),
    Struct { r#type: () },
}

#[derive(Serialize, Deserialize)]
struct DataModel<'a> {
    #[serde(rename = "a \"name\"")]
    shapes: Vec<Shape>,
    by_number: BTreeMap<i32, Option<bool>>,
    #[serde(borrow)]
    sdk_raw: Vec<&'a Raw>,
    raw_in_map: BTreeMap<String, &'a Raw>,
    serde_json_raw: Box<RawValue>,
}

#[test]
fn enums_maps_and_raw_values_match_serde_json() {
    let text = r#"{"a \"name\"":["Unit",{"Newtype":18446744073709551616},{"Tuple":["é",0.1]},{"Struct":{"type":null}}],
        "by_number":{"-1":null,"2":true},"sdk_raw":[1.10,"\u0041"],
        "raw_in_map":{"a":{"b":1e400}},"serde_json_raw":[1.0E2]}"#;
    let compact = text.replace("\n        ", "");
    for value in [read_json::<DataModel>(text).unwrap(), serde_json::from_str(text).unwrap()] {
        assert_eq!(to_string(&value).unwrap(), compact);
        assert_eq!(serde_json::to_string(&value).unwrap(), compact);
    }
    assert_eq!(to_string(&(f64::NAN, json!({}))).unwrap(), "[null,{}]");
    assert!(to_string(&BTreeMap::from([([1], 1)])).is_err() && read_json::<(u8,)>("[1,2]").is_err());
}

#[test]
fn hashes_match_their_test_vectors() {
    assert!(crate::sha256("abc").starts_with("ba7816bf8f01cfea"));
    let expected = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
    assert_eq!(crate::hmac_sha256("Jefe", "what do ya want for nothing?"), expected);
}
