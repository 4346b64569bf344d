//! OTLP constructors shared by all translations.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};

use super::Result;

pub const TRACE_ID_BYTES: usize = 16;
pub const SPAN_ID_BYTES: usize = 8;

/// The name and version of an instrumentation scope.
pub type Scope = (String, String);

pub fn build_attribute(key: impl Into<String>, value: impl Into<Option<Value>>) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: value.into() }), ..Default::default() }
}

pub fn build_string_attribute(key: impl Into<String>, text: impl Into<String>) -> KeyValue {
    build_attribute(key, Value::StringValue(text.into()))
}

/// OTLP requires unique keys. The last occurrence of a key is kept.
pub fn deduplicate_attributes(mut attributes: Vec<KeyValue>) -> Vec<KeyValue> {
    if attributes.len() > 1 {
        let mut is_last: Vec<bool> = {
            let mut seen = HashSet::with_capacity(attributes.len());
            attributes.iter().rev().map(|attribute| seen.insert(attribute.key.as_str())).collect()
        };
        attributes.retain(|_| is_last.pop() == Some(true));
    }
    attributes
}

/// Pads a big-endian ID to `width` bytes with leading zeros. An absent or all-zero ID becomes empty.
pub fn normalize_id(mut id: Vec<u8>, width: usize, name: &str) -> Result<Vec<u8>> {
    let length = id.len();
    if length > width {
        return Err(format!("{name} has {length} bytes; the maximum is {width}"));
    }
    if id.iter().all(|&byte| byte == 0) {
        return Ok(Vec::new());
    }
    id.resize(width, 0);
    id.rotate_right(width - length);
    Ok(id)
}

/// Creates a span with only `trace_id` and `span_id` set. Both are required.
pub fn build_span(trace_id: Vec<u8>, span_id: Vec<u8>) -> Result<Span> {
    let require_id = |id: Vec<u8>, width: usize, name: &str| -> Result<Vec<u8>> {
        let id = normalize_id(id, width, name)?;
        if id.is_empty() { Err(format!("a span has no {name}")) } else { Ok(id) }
    };
    let trace_id = require_id(trace_id, TRACE_ID_BYTES, "trace id")?;
    Ok(Span { trace_id, span_id: require_id(span_id, SPAN_ID_BYTES, "span id")?, ..Default::default() })
}

/// A time before 1970, such as Go's zero time (year 1), becomes 0, which OTLP treats as unset.
pub fn to_unix_nanos(nanos: i128) -> Result<u64> {
    u64::try_from(nanos.max(0)).map_err(|_| "timestamp exceeds the OTLP maximum (year 2554)".into())
}

pub fn build_resource(attributes: Vec<KeyValue>) -> Option<Resource> {
    Some(Resource { attributes: deduplicate_attributes(attributes), ..Default::default() })
}

pub fn build_resource_spans(
    service: String,
    mut tags: Vec<KeyValue>,
    scopes: Vec<(Scope, Vec<Span>)>,
) -> ResourceSpans {
    // The collector's exporters write this name for a resource that has none.
    if !service.is_empty() && service != "OTLPResourceNoServiceName" {
        tags.insert(0, build_string_attribute("service.name", service));
    }
    let scope_spans = scopes.into_iter().map(|((name, version), spans)| {
        let scope = Some(InstrumentationScope { name, version, ..Default::default() });
        ScopeSpans { scope, spans, ..Default::default() }
    });
    ResourceSpans { resource: build_resource(tags), scope_spans: scope_spans.collect(), ..Default::default() }
}

/// A map that preserves the insertion order of its keys.
#[derive(Default)]
pub struct Groups<K, V> {
    indexes: HashMap<K, usize>,
    groups: Vec<(K, V)>,
}

impl<K: Clone + Eq + Hash, V: Default> Groups<K, V> {
    pub fn get_or_insert(&mut self, key: K) -> &mut V {
        let index = *self.indexes.entry(key).or_insert_with_key(|key| {
            self.groups.push((key.clone(), V::default()));
            self.groups.len() - 1
        });
        &mut self.groups[index].1
    }

    pub fn into_vec(self) -> Vec<(K, V)> {
        self.groups
    }
}
