//! Parses schema text. It accepts whatever a registry may store, so neither names nor defaults are validated.

use std::collections::HashMap;

use serde_json::Value;

use super::Schema;
use super::decimal::Decimal;
use super::node::{Field, NameTable, Node, NodeId};
use super::time::Time;
use crate::json::parse_whole_number;
use crate::schema::connect::LogicalType;

/// Applies to a schema and its references together. Full names count too, because each one repeats its namespace.
const MAX_SCHEMA_BYTES: usize = 16 << 20;

pub fn parse_schema(text: &str, references: &[&str]) -> Result<Schema, String> {
    let mut parser = Parser::default();
    for reference in references {
        parser.parse_document(reference).map_err(|error| format!("in a referenced schema: {error}"))?;
    }
    let root = parser.parse_document(text)?;
    Ok(Schema { nodes: parser.nodes.into(), root, connect_types: parser.connect_types })
}

/// Replaces comments, which Java's parser accepts, with spaces, and removes a byte order mark.
pub fn strip_comments(text: &str) -> Result<String, String> {
    let json = json_comments::CommentSettings::c_style().strip_comments(crate::json::strip_bom(text.as_bytes()));
    std::io::read_to_string(json).map_err(|_| "the text is not valid JSON: a comment or string is malformed".into())
}

#[derive(Default)]
struct Parser {
    nodes: Vec<Node>,
    /// The union branch name of each node.
    names: Vec<String>,
    defined: HashMap<String, NodeId>,
    connect_types: HashMap<NodeId, LogicalType>,
    size: usize,
}

impl Parser {
    fn parse_document(&mut self, text: &str) -> Result<NodeId, String> {
        self.count_bytes(text.len())?;
        // serde_json stops at 128 levels, which bounds the recursion here too.
        let schema: Value = serde_json::from_str(&strip_comments(text)?)
            .map_err(|error| format!("the text is not valid JSON: {error}"))?;
        self.parse_type(&schema, "")
    }

    fn parse_type(&mut self, schema: &Value, namespace: &str) -> Result<NodeId, String> {
        let kind = match (schema, &schema["type"]) {
            (Value::String(name), _) => return self.resolve_name(name, schema, namespace),
            (Value::Array(branches), _) => return self.parse_union(branches, namespace),
            (_, Value::String(kind)) => kind.as_str(),
            (_, inner @ (Value::Object(_) | Value::Array(_))) => return self.parse_type(inner, namespace),
            _ => return Err("a type must be a name, a list of types or an object with a \"type\"".into()),
        };
        let node = match kind {
            "record" | "error" | "enum" | "fixed" => return self.define_named_type(kind, schema, namespace),
            "array" => {
                Node::Array(self.parse_type(schema.get("items").ok_or("an array has no \"items\"")?, namespace)?)
            }
            "map" => Node::Map(self.parse_type(schema.get("values").ok_or("a map has no \"values\"")?, namespace)?),
            _ => return self.resolve_name(kind, schema, namespace),
        };
        Ok(self.add_node(kind, node))
    }

    /// Resolves a primitive type or a previously defined named type.
    fn resolve_name(&mut self, name: &str, schema: &Value, namespace: &str) -> Result<NodeId, String> {
        let time = schema["logicalType"].as_str().and_then(Time::from_logical_type);
        let node = match name {
            "null" => Node::Null,
            "boolean" => Node::Boolean,
            "int" => time.filter(|time| time.is_int()).map_or(Node::Int, Node::Time),
            "long" => time.filter(|time| !time.is_int()).map_or(Node::Long, Node::Time),
            "float" => Node::Float,
            "double" => Node::Double,
            "bytes" => parse_decimal(schema, None).unwrap_or(Node::Bytes),
            "string" => Node::String,
            _ => {
                // As in Java, a short name that is not in `namespace` falls back to the null namespace.
                let full_name = self.build_full_name(name, namespace)?;
                let id = self.defined.get(&full_name).or_else(|| self.defined.get(name));
                return id.copied().ok_or_else(|| format!("the type {full_name:?} is not defined"));
            }
        };
        let id = self.add_node(name, node);
        self.record_connect_type(id, schema);
        Ok(id)
    }

    /// A name may be redefined, such as by two references with the same type. Later uses get the later definition.
    fn define_named_type(&mut self, kind: &str, schema: &Value, namespace: &str) -> Result<NodeId, String> {
        let name = schema["name"].as_str().ok_or_else(|| format!("a type of the kind {kind:?} has no \"name\""))?;
        let name = self.build_full_name(name, schema["namespace"].as_str().unwrap_or(namespace))?;
        if name == "null" {
            return Err("a type is named \"null\"".into());
        }
        // A record is defined before its fields are parsed, so that they can reference it.
        let id = self.add_node(&name, Node::Null);
        self.defined.insert(name.clone(), id);
        let node = match kind {
            "enum" => parse_enum(schema, &name)?,
            "fixed" => parse_fixed(schema)
                .ok_or_else(|| format!("the fixed {name:?} requires a non-negative integer as its \"size\""))?,
            _ => self.parse_record(schema, &name)?,
        };
        self.nodes[id] = node;
        self.record_connect_type(id, schema);
        Ok(id)
    }

    fn parse_record(&mut self, schema: &Value, name: &str) -> Result<Node, String> {
        let namespace = name.rsplit_once('.').map_or("", |parts| parts.0);
        let mut fields = Vec::new();
        for field in schema["fields"].as_array().ok_or_else(|| format!("the record {name:?} has no \"fields\""))? {
            let (Some(field_name), Some(kind)) = (field["name"].as_str(), field.get("type")) else {
                return Err(format!("each field of {name:?} requires a \"name\" and a \"type\""));
            };
            let default = field.get("default").map(|default| default.to_string().into_boxed_str());
            fields.push((field_name, Field { id: self.parse_type(kind, namespace)?, default }));
        }
        let fields = NameTable::new(fields, ",", ":");
        fields.map(Node::Record).map_err(|field| format!("the record {name:?} has the field {field:?} twice"))
    }

    fn parse_union(&mut self, branches: &[Value], namespace: &str) -> Result<NodeId, String> {
        let ids = branches.iter().map(|branch| self.parse_type(branch, namespace)).collect::<Result<Vec<_>, _>>()?;
        if ids.iter().any(|&id| matches!(self.nodes[id], Node::Optional { .. } | Node::Union(_))) {
            return Err("a union contains another union".into());
        }
        let branches = NameTable::new(ids.iter().map(|&id| (self.names[id].as_str(), id)).collect(), "{", ":")
            .map_err(|name| format!("a union has the branch {name:?} twice"))?;
        let node = match branches.find_index(b"null", 0) {
            Some(null_index) if ids.len() == 2 => Node::Optional {
                null_index,
                inner: ids[1 - null_index],
                name: self.names[ids[1 - null_index]].as_str().into(),
            },
            _ => Node::Union(branches),
        };
        Ok(self.add_node("union", node))
    }

    fn build_full_name(&mut self, name: &str, namespace: &str) -> Result<String, String> {
        let (namespace, name) = name.rsplit_once('.').unwrap_or((namespace, name));
        self.count_bytes(namespace.len() + name.len())?;
        Ok(if namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") })
    }

    fn add_node(&mut self, name: &str, node: Node) -> NodeId {
        self.nodes.push(node);
        self.names.push(name.to_owned());
        self.nodes.len() - 1
    }

    fn record_connect_type(&mut self, id: NodeId, schema: &Value) {
        let name = schema["connect.name"].as_str().unwrap_or(self.names[id].as_str());
        let logical_type = LogicalType::from_name(name, &schema["connect.parameters"]);
        self.connect_types.extend(logical_type.map(|logical_type| (id, logical_type)));
    }

    fn count_bytes(&mut self, bytes: usize) -> Result<(), String> {
        self.size += bytes;
        if self.size > MAX_SCHEMA_BYTES {
            return Err(format!("the schema and its references exceed {} MiB", MAX_SCHEMA_BYTES >> 20));
        }
        Ok(())
    }
}

fn parse_enum(schema: &Value, name: &str) -> Result<Node, String> {
    let symbols: Vec<(&str, ())> = schema["symbols"]
        .as_array()
        .and_then(|symbols| symbols.iter().map(|symbol| symbol.as_str().map(|text| (text, ()))).collect())
        .ok_or_else(|| format!("the enum {name:?} requires a list of strings as its \"symbols\""))?;
    let symbols = NameTable::new(symbols, "", "");
    symbols.map(Node::Enum).map_err(|symbol| format!("the enum {name:?} has the symbol {symbol:?} twice"))
}

fn parse_fixed(schema: &Value) -> Option<Node> {
    let size = parse_count(&schema["size"])?;
    if size == 16 && schema["logicalType"] == "uuid" {
        return Some(Node::Uuid);
    }
    parse_decimal(schema, Some(size)).or(Some(Node::Fixed(size)))
}

fn parse_decimal(schema: &Value, size: Option<usize>) -> Option<Node> {
    if schema["logicalType"] != "decimal" {
        return None;
    }
    let scale = schema.get("scale").map_or(Some(0), parse_count)?;
    Decimal::new(parse_count(&schema["precision"])?, scale, size).map(Node::Decimal)
}

/// Some generators write a precision, scale or size as `"6"` or `6.0`.
fn parse_count(value: &Value) -> Option<usize> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    parse_whole_number(text.trim().as_bytes())?.try_into().ok()
}
