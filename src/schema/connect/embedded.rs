//! Parses the schema that Connect's JSON converter embeds in each key and value.

use serde_json::Value;

use super::{ConnectSchema, LogicalType, Node, NodeId};
use crate::schema::RecordPart;

pub fn parse_schema(text: &[u8], part: RecordPart) -> Result<ConnectSchema, String> {
    let mut nodes = Vec::new();
    // serde_json stops at 128 levels, which bounds the recursion of `parse_type` too.
    let root = serde_json::from_slice::<Value>(text)
        .map_err(|_| "it is nested too deeply, or has a number out of range")
        .and_then(|schema| parse_type(&schema, &mut nodes))
        .map_err(|reason| format!("the {}'s `schema` is not a Kafka Connect schema: {reason}", part.as_str()))?;
    Ok(ConnectSchema::new(nodes, root, part))
}

fn parse_type(schema: &Value, nodes: &mut Vec<Node>) -> Result<NodeId, &'static str> {
    let type_name = schema["type"].as_str().ok_or("a type has no `type` string")?;
    let logical_type = schema["name"].as_str().and_then(|name| LogicalType::from_name(name, &schema["parameters"]));
    let node = match (logical_type, type_name) {
        (Some(logical_type), _) => Node::Logical(logical_type),
        (_, "array") => Node::Array(parse_type(&schema["items"], nodes)?),
        (_, "map") => Node::Map(parse_type(&schema["values"], nodes)?),
        (_, "struct") => {
            let mut fields = Vec::new();
            for field in schema["fields"].as_array().ok_or("a struct has no `fields` array")? {
                let name = field["field"].as_str().ok_or("a struct's field has no `field` string")?;
                fields.push((name, parse_type(field, nodes)?));
            }
            Node::from_fields(fields)
        }
        _ => Node::Plain { is_numeric: matches!(type_name, "int8" | "int16" | "int32" | "int64" | "float" | "double") },
    };
    nodes.push(node);
    Ok(nodes.len() - 1)
}
