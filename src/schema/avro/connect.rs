//! Recovers the Kafka Connect schema that Connect's Avro converter wrote an Avro schema from.

use super::Schema;
use super::node::{Node, NodeId};
use crate::schema::RecordPart;
use crate::schema::connect::{self, ConnectSchema};

impl Schema {
    /// The result describes the decoded JSON, and has the same node IDs.
    pub(in crate::schema) fn to_connect_schema(&self, part: RecordPart) -> ConnectSchema {
        let strip_optional = |id: NodeId| if let Node::Optional { inner, .. } = &self.nodes[id] { *inner } else { id };
        let nodes = self.nodes.iter().enumerate().map(|(id, node)| match (node, self.connect_types.get(&id)) {
            (Node::Decimal(_), _) | (Node::Int | Node::Long | Node::Float | Node::Double, None) => {
                connect::Node::Plain { is_numeric: true }
            }
            (_, Some(logical_type)) => connect::Node::Logical(*logical_type),
            (Node::Array(item), _) => connect::Node::Array(strip_optional(*item)),
            (Node::Map(item), _) => connect::Node::Map(strip_optional(*item)),
            (Node::Record(fields), _) => connect::Node::from_fields(
                fields.entries.iter().map(|field| (&*field.name, strip_optional(field.item.id))),
            ),
            _ => connect::Node::Plain { is_numeric: false },
        });
        ConnectSchema::new(nodes.collect(), strip_optional(self.root), part)
    }
}
