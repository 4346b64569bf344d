//! Encodes orders in each decoder's input format, with a schema inferred from a sample order.

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};
use serde_json::{Value, json};
use wasmweir::schema::avro;
use wasmweir::telemetry::{Encoding, Requests, Signal, decode_events};

pub type OrderEncoder = Box<dyn Fn(&Value) -> Vec<u8>>;

/// The top-level Protobuf message type.
pub const ORDER_MESSAGE_TYPE: &str = "Of_order";

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Avro,
    Protobuf,
    OtlpJson,
    OtlpProto,
}

impl Format {
    /// Returns the schema inferred from `sample` (empty for schemaless formats) and an encoder for that schema.
    pub fn build_encoder(self, sample: &Value) -> (String, OrderEncoder) {
        match self {
            Format::Json => (String::new(), Box::new(|order: &Value| order.to_string().into_bytes())),
            Format::OtlpJson => (String::new(), Box::new(encode_otlp_json)),
            Format::OtlpProto => (String::new(), Box::new(encode_otlp_proto)),
            Format::Avro => {
                let text = infer_avro_type("order", sample).to_string();
                let schema = avro::Schema::parse(&text, &[]).unwrap();
                let encode = move |order: &Value| {
                    let mut datum = Vec::new();
                    schema.encode_json(order.to_string().as_bytes(), &mut datum).unwrap();
                    datum
                };
                (text, Box::new(encode))
            }
            Format::Protobuf => {
                let mut messages = String::new();
                infer_proto_type("order", sample, &mut messages);
                let text = format!("syntax = \"proto3\";\n{messages}");
                let mut pool = DescriptorPool::new();
                let file = protox::file::File::from_source("order.proto", &text).unwrap();
                pool.add_file_descriptor_proto(file.into()).unwrap();
                let message = pool.get_message_by_name(ORDER_MESSAGE_TYPE).unwrap();
                let encode =
                    move |order: &Value| DynamicMessage::deserialize(message.clone(), order).unwrap().encode_to_vec();
                (text, Box::new(encode))
            }
        }
    }

    /// Returns the schema type's name in a schema registry.
    pub fn get_schema_type(self) -> &'static str {
        if matches!(self, Format::Protobuf) { "PROTOBUF" } else { "AVRO" }
    }
}

fn infer_avro_type(name: &str, value: &Value) -> Value {
    match value {
        Value::Object(members) => {
            let build_field =
                |(name, value): (&String, &Value)| json!({ "name": name, "type": infer_avro_type(name, value) });
            let fields: Vec<_> = members.iter().map(build_field).collect();
            json!({ "type": "record", "name": format!("Of_{name}"), "fields": fields })
        }
        Value::Array(items) => json!({ "type": "array", "items": infer_avro_type(name, &items[0]) }),
        Value::String(_) => json!("string"),
        number if number.is_f64() => json!("double"),
        _ => json!("int"),
    }
}

/// Returns the Protobuf type of `value`, and adds the message definitions it needs to `messages`, outermost first.
fn infer_proto_type(name: &str, value: &Value, messages: &mut String) -> String {
    match value {
        Value::Object(members) => {
            let mut fields = String::new();
            for (number, (name, value)) in (1..).zip(members) {
                fields.push_str(&format!("  {} {name} = {number};\n", infer_proto_type(name, value, messages)));
            }
            messages.insert_str(0, &format!("message Of_{name} {{\n{fields}}}\n"));
            format!("Of_{name}")
        }
        Value::Array(items) => format!("repeated {}", infer_proto_type(name, &items[0], messages)),
        Value::String(_) => "string".to_owned(),
        number if number.is_f64() => "double".to_owned(),
        _ => "int32".to_owned(),
    }
}

fn format_any_value(value: &Value) -> String {
    match value {
        Value::Object(_) => format!(r#"{{"kvlistValue":{{"values":[{}]}}}}"#, format_attributes(value)),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(format_any_value).collect();
            format!(r#"{{"arrayValue":{{"values":[{}]}}}}"#, items.join(","))
        }
        Value::String(_) => format!(r#"{{"stringValue":{value}}}"#),
        number if number.is_f64() => format!(r#"{{"doubleValue":{number}}}"#),
        number => format!(r#"{{"intValue":"{number}"}}"#),
    }
}

fn format_attributes(object: &Value) -> String {
    let format_attribute =
        |(key, value): (&String, &Value)| format!(r#"{{"key":"{key}","value":{}}}"#, format_any_value(value));
    object.as_object().unwrap().iter().map(format_attribute).collect::<Vec<_>>().join(",")
}

/// Encodes an export request with one log record, whose attributes are the fields of `order`.
fn encode_otlp_json(order: &Value) -> Vec<u8> {
    let scope = format!(r#"{{"logRecords":[{{"attributes":[{}]}}]}}"#, format_attributes(order));
    format!(r#"{{"resourceLogs":[{{"scopeLogs":[{scope}]}}]}}"#).into_bytes()
}

fn encode_otlp_proto(order: &Value) -> Vec<u8> {
    let (mut requests, mut request) = (Requests::default(), Vec::new());
    let on_event = &mut |event: &[u8]| requests.add_event(event).is_ok();
    decode_events(Encoding::OtlpJson(Signal::Logs), &encode_otlp_json(order), &[], &mut Vec::new(), on_event).unwrap();
    assert!(requests.take_request(Signal::Logs, &mut request));
    request
}
