//! Change events on a real broker. config/debezium.toml writes them to a compacted topic.

mod columns;
mod mirror;

use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use rdkafka::Message;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::schemas::create_record_schema;
use crate::support::kafka::*;
use crate::support::registry::{Registry, frame_with_id};
use crate::support::*;

const SECRET: &str = "pepper";

/// Runs wasmweir on the unmodified config/debezium.toml.
fn run_example(arguments: &str, settings: &[(&str, String)]) -> ProcessOutput {
    let mut command = TestDirectory::new("").create_command(arguments);
    command.current_dir(get_repository_path("config")).arg("debezium.toml");
    command.env("SECRET", SECRET).envs(settings.iter().cloned());
    Process::start(command).wait()
}

/// Encodes an Avro int or long.
fn encode_signed_long(number: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint(((number << 1) ^ (number >> 63)) as u64, &mut bytes);
    bytes
}

fn encode_long(number: usize) -> Vec<u8> {
    encode_signed_long(number as i64)
}

fn encode_bytes(bytes: &[u8]) -> Vec<u8> {
    [encode_long(bytes.len()), bytes.to_vec()].concat()
}

fn encode_string(text: &str) -> Vec<u8> {
    encode_bytes(text.as_bytes())
}

/// Encodes a union of null and one other type.
fn encode_optional(datum: Option<Vec<u8>>) -> Vec<u8> {
    datum.map_or(encode_long(0), |datum| [encode_long(1), datum].concat())
}

fn encode_customer(id: usize, name: &str, email: Option<&str>) -> Vec<u8> {
    [encode_long(id), encode_string(name), encode_optional(email.map(encode_string))].concat()
}

fn encode_change(schema: u32, op: &str, before: Option<Vec<u8>>, after: Option<Vec<u8>>) -> Option<Vec<u8>> {
    Some(frame_with_id(schema, &[encode_optional(before), encode_optional(after), encode_string(op)].concat()))
}

fn create_change_schema(columns: Value) -> Value {
    let (before, after) = (json!(["null", create_record_schema("shop.Value", columns)]), json!(["null", "shop.Value"]));
    create_record_schema("shop.Envelope", json!({ "before": before, "after": after, "op": "string" }))
}

fn hash_email(email: &str) -> String {
    let key = PKey::hmac(SECRET.as_bytes()).unwrap();
    let hash = Signer::new(MessageDigest::sha256(), &key).unwrap().sign_oneshot_to_vec(email.as_bytes()).unwrap();
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn example_passes_its_test_cases() {
    run_example("test", &[]).assert_success();
}

#[test]
#[ignore = "needs Kafka"]
fn change_events_become_rows_with_one_key_per_customer() {
    let (kafka, registry) = (Kafka::from_env(), Registry::start());
    let add_key_schema =
        |id: &str| registry.add_avro_schema("in-key", &create_record_schema("shop.Key", json!({ "id": id })));
    let add_value_schema = |columns: Value| registry.add_avro_schema("in-value", &create_change_schema(columns));
    let (old_key_schema_id, new_key_schema_id) = (add_key_schema("int"), add_key_schema("long"));
    let old_schema_id = add_value_schema(json!({ "id": "int", "name": "string" }));
    let new_schema_id = add_value_schema(json!({ "id": "long", "name": "string", "email": ["null", "string"] }));
    let (producer, topic) = (kafka.create_topic("in", 4, &[]).create_producer(&[]), kafka.prefix_name("in"));
    let send_record = |id: usize, key_schema: u32, value: Option<Vec<u8>>| {
        let key = frame_with_id(key_schema, &encode_long(id));
        let mut record = BaseRecord::<[u8], [u8]>::to(&topic).partition(id as i32 % 4).key(&key[..]);
        record.payload = value.as_deref();
        producer.send(record).map_err(|(error, _)| error).unwrap();
    };
    for id in 0..20 {
        let updated = Some(encode_customer(id, "Ada L", Some(&format!("Ada{id}@Example.com"))));
        send_record(
            id,
            old_key_schema_id,
            encode_change(old_schema_id, "c", None, Some([encode_long(id), encode_string("Ada")].concat())),
        );
        send_record(id, new_key_schema_id, encode_change(new_schema_id, "u", None, updated.clone()));
        if id < 5 {
            send_record(id, new_key_schema_id, encode_change(new_schema_id, "d", updated, None));
            send_record(id, new_key_schema_id, None);
        }
    }
    send_record(0, new_key_schema_id, encode_change(new_schema_id, "t", None, None));
    flush_producer(&producer);

    let settings = [
        ("BOOTSTRAP", kafka.servers.clone()),
        ("REGISTRY", registry.get_url()),
        ("GROUP", kafka.prefix_name("g")),
        ("IN", kafka.prefix_name("in")),
        ("OUT", kafka.prefix_name("out")),
    ];
    assert_eq!(run_example("run --drain --json", &settings).assert_success().get_record_counts(), [51, 50, 1, 0]);
    assert_eq!(kafka.get_topic_config("out", "cleanup.policy"), "compact");
    assert_eq!(
        registry.get_request_paths().len(),
        10,
        "expected 4 schema fetches and 2 registrations, each with a rule check before and after"
    );

    let [key_schema_id, row_schema_id] =
        ["out-key", "out-value"].map(|subject| registry.get_version_ids(&kafka.prefix_name(subject))[0]);
    let written = kafka.read_records("out");
    assert_eq!(written.len(), 50);
    for id in 0..20 {
        let (key, email) =
            (frame_with_id(key_schema_id, &encode_long(id)), hash_email(&format!("ada{id}@example.com")));
        let history = written.iter().filter(|record| record.key() == Some(&key[..]));
        let versions = [encode_customer(id, "Ada", None), encode_customer(id, "Ada L", Some(&email))];
        let mut expected = versions.map(|row| Some(frame_with_id(row_schema_id, &row))).to_vec();
        // A delete event becomes a tombstone, and Debezium's own tombstone follows it.
        expected.resize(if id < 5 { 4 } else { 2 }, None);
        assert_eq!(history.map(|record| record.payload().map(<[u8]>::to_vec)).collect::<Vec<_>>(), expected);
    }
}
