//! Field tables of the OTLP messages, and the member names that events add.

use Kind::{Any, Attributes, Base64, Id, Message, Text};
use Rule::{Always, Implicit, OneOf, Optional, Repeated};

use super::Signal;
use super::number::Number;

/// The member that identifies a value as an event and names its signal.
pub const SIGNAL: &str = "otel_signal";
/// Type markers: the sole member of an object that represents bytes or a non-finite double.
pub const BYTES_MARKER: &str = "$bytes";
pub const DOUBLE_MARKER: &str = "$double";

/// Whether `key` is a type marker with one or more leading `$`. Events escape such a key with an additional `$`.
#[inline]
pub fn is_marker_like(key: &[u8]) -> bool {
    let dollar_count = key.iter().take_while(|&&byte| byte == b'$').count();
    dollar_count > 0 && [BYTES_MARKER, DOUBLE_MARKER].iter().any(|marker| marker.as_bytes() == &key[dollar_count - 1..])
}

pub struct Field {
    pub tag: usize,
    pub name: &'static str,
    pub rule: Rule,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    /// Omitted when it has the default value.
    Implicit,
    /// Written even when absent, so that filters can test it.
    Always,
    /// Explicit presence: the default value is distinct from an absent field.
    Optional,
    /// Optional, and mutually exclusive with the other `OneOf` fields of the message.
    OneOf,
    Repeated,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Number(Number),
    Text,
    Base64,
    /// An ID that is empty or has this many bytes. Hex in JSON.
    Id(usize),
    Message(&'static [Field]),
    /// An `AnyValue`, which is a plain JSON value in events.
    Any,
    /// A list of `KeyValue`, which is an object in events.
    Attributes,
}

impl Field {
    /// Ignores case and underscores: OTLP/JSON uses `traceId` for `trace_id`, and the collector accepts both.
    #[inline]
    pub fn matches_name(&self, name: &[u8]) -> bool {
        // The first letter rules out most other fields.
        if name.first().is_some_and(|&first| first != b'_' && first | 0x20 != self.name.as_bytes()[0]) {
            return false;
        }
        let normalized = name.iter().filter(|&&byte| byte != b'_').map(u8::to_ascii_lowercase);
        self.name.bytes().filter(|&byte| byte != b'_').eq(normalized)
    }

    /// The fields of this field's message type, or an empty slice for other kinds.
    pub fn get_fields(&self) -> &'static [Field] {
        if let Message(fields) = self.kind { fields } else { &[] }
    }

    /// For a repeated resource or scope field, the repeated field nested in each element.
    pub fn get_child_field(&self) -> &'static Field {
        &self.get_fields()[1]
    }
}

impl Signal {
    /// The only field of a request.
    pub(super) fn get_resources_field(self) -> &'static Field {
        &REQUESTS[self as usize]
    }
}

const fn define_field(tag: usize, name: &'static str, rule: Rule, kind: Kind) -> Field {
    Field { tag, name, rule, kind }
}

const BOOL: Kind = Kind::Number(Number::Bool);
const UINT32: Kind = Kind::Number(Number::Uint32);
const SINT32: Kind = Kind::Number(Number::Sint32);
const FIXED32: Kind = Kind::Number(Number::Fixed32);
const INT64: Kind = Kind::Number(Number::Int64);
const UINT64: Kind = Kind::Number(Number::Uint64);
const FIXED64: Kind = Kind::Number(Number::Fixed64);
const SFIXED64: Kind = Kind::Number(Number::Sfixed64);
const DOUBLE: Kind = Kind::Number(Number::Double);
const TRACE_ID: Kind = Id(16);
const SPAN_ID: Kind = Id(8);

const SEVERITIES: &[&str] = &[
    "UNSPECIFIED",
    "TRACE",
    "TRACE2",
    "TRACE3",
    "TRACE4",
    "DEBUG",
    "DEBUG2",
    "DEBUG3",
    "DEBUG4",
    "INFO",
    "INFO2",
    "INFO3",
    "INFO4",
    "WARN",
    "WARN2",
    "WARN3",
    "WARN4",
    "ERROR",
    "ERROR2",
    "ERROR3",
    "ERROR4",
    "FATAL",
    "FATAL2",
    "FATAL3",
    "FATAL4",
];
const SEVERITY: Kind = Kind::Number(Number::Enum("SEVERITY_NUMBER_", SEVERITIES));
const SPAN_KIND: Kind =
    Kind::Number(Number::Enum("SPAN_KIND_", &["UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"]));
const STATUS_CODE: Kind = Kind::Number(Number::Enum("STATUS_CODE_", &["UNSET", "OK", "ERROR"]));
const TEMPORALITY: Kind =
    Kind::Number(Number::Enum("AGGREGATION_TEMPORALITY_", &["UNSPECIFIED", "DELTA", "CUMULATIVE"]));

// Field numbers common to all signals. A group is a resource or scope (its header) with its children.
pub const RESOURCES: usize = 1;
pub const HEADER: usize = 1;
pub const CHILDREN: usize = 2;
pub const RESOURCE: Field = define_field(HEADER, "resource", Always, Message(RESOURCE_FIELDS));
pub const SCOPE: Field = define_field(HEADER, "scope", Always, Message(SCOPE_FIELDS));
pub const SCHEMA_URL: Field = define_field(3, "schema_url", Implicit, Text);

/// Indexed by [`Signal`].
const REQUESTS: &[Field] = &[
    define_field(RESOURCES, "resource_logs", Repeated, Message(RESOURCE_LOGS)),
    define_field(RESOURCES, "resource_metrics", Repeated, Message(RESOURCE_METRICS)),
    define_field(RESOURCES, "resource_spans", Repeated, Message(RESOURCE_SPANS)),
];
const RESOURCE_LOGS: &[Field] =
    &[RESOURCE, define_field(CHILDREN, "scope_logs", Repeated, Message(SCOPE_LOGS)), SCHEMA_URL];
const RESOURCE_METRICS: &[Field] =
    &[RESOURCE, define_field(CHILDREN, "scope_metrics", Repeated, Message(SCOPE_METRICS)), SCHEMA_URL];
const RESOURCE_SPANS: &[Field] =
    &[RESOURCE, define_field(CHILDREN, "scope_spans", Repeated, Message(SCOPE_SPANS)), SCHEMA_URL];
const SCOPE_LOGS: &[Field] = &[SCOPE, define_field(CHILDREN, "log_records", Repeated, Message(LOG_RECORD)), SCHEMA_URL];
const SCOPE_METRICS: &[Field] = &[SCOPE, define_field(CHILDREN, "metrics", Repeated, Message(METRIC)), SCHEMA_URL];
const SCOPE_SPANS: &[Field] = &[SCOPE, define_field(CHILDREN, "spans", Repeated, Message(SPAN)), SCHEMA_URL];

// Field numbers of `AnyValue`, `ArrayValue`, `KeyValueList` and `KeyValue`.
pub const STRING_VALUE: usize = 1;
pub const BOOL_VALUE: usize = 2;
pub const INT_VALUE: usize = 3;
pub const DOUBLE_VALUE: usize = 4;
pub const ARRAY_VALUE: usize = 5;
pub const KVLIST_VALUE: usize = 6;
pub const BYTES_VALUE: usize = 7;
pub const VALUES: usize = 1;
pub const KEY: usize = 1;
pub const VALUE: usize = 2;

// Field numbers of `LogRecord` that are set when wrapping a non-telemetry value.
pub const BODY: usize = 5;
pub const OBSERVED_TIME: usize = 11;

pub const ANY_VALUE: &[Field] = &[
    define_field(STRING_VALUE, "string_value", OneOf, Text),
    define_field(BOOL_VALUE, "bool_value", OneOf, BOOL),
    define_field(INT_VALUE, "int_value", OneOf, INT64),
    define_field(DOUBLE_VALUE, "double_value", OneOf, DOUBLE),
    define_field(ARRAY_VALUE, "array_value", OneOf, Message(ARRAY)),
    define_field(KVLIST_VALUE, "kvlist_value", OneOf, Message(KVLIST)),
    define_field(BYTES_VALUE, "bytes_value", OneOf, Base64),
];

const ARRAY: &[Field] = &[define_field(VALUES, "values", Repeated, Any)];

const KVLIST: &[Field] = &[define_field(VALUES, "values", Implicit, Attributes)];

pub const KEY_VALUE: &[Field] =
    &[define_field(KEY, "key", Implicit, Text), define_field(VALUE, "value", Optional, Any)];

const RESOURCE_FIELDS: &[Field] = &[
    define_field(1, "attributes", Always, Attributes),
    define_field(2, "dropped_attributes_count", Implicit, UINT32),
    define_field(3, "entity_refs", Repeated, Message(ENTITY_REF)),
];

const ENTITY_REF: &[Field] = &[
    define_field(1, "schema_url", Implicit, Text),
    define_field(2, "type", Implicit, Text),
    define_field(3, "id_keys", Repeated, Text),
    define_field(4, "description_keys", Repeated, Text),
];

const SCOPE_FIELDS: &[Field] = &[
    define_field(1, "name", Always, Text),
    define_field(2, "version", Implicit, Text),
    define_field(3, "attributes", Always, Attributes),
    define_field(4, "dropped_attributes_count", Implicit, UINT32),
];

const LOG_RECORD: &[Field] = &[
    define_field(1, "time_unix_nano", Implicit, FIXED64),
    define_field(OBSERVED_TIME, "observed_time_unix_nano", Implicit, FIXED64),
    define_field(2, "severity_number", Always, SEVERITY),
    define_field(3, "severity_text", Implicit, Text),
    define_field(12, "event_name", Implicit, Text),
    define_field(BODY, "body", Optional, Any),
    define_field(6, "attributes", Always, Attributes),
    define_field(7, "dropped_attributes_count", Implicit, UINT32),
    define_field(8, "flags", Implicit, FIXED32),
    define_field(9, "trace_id", Implicit, TRACE_ID),
    define_field(10, "span_id", Implicit, SPAN_ID),
];

const SPAN: &[Field] = &[
    define_field(1, "trace_id", Implicit, TRACE_ID),
    define_field(2, "span_id", Implicit, SPAN_ID),
    define_field(3, "trace_state", Implicit, Text),
    define_field(4, "parent_span_id", Implicit, SPAN_ID),
    define_field(16, "flags", Implicit, FIXED32),
    define_field(5, "name", Always, Text),
    define_field(6, "kind", Always, SPAN_KIND),
    define_field(7, "start_time_unix_nano", Implicit, FIXED64),
    define_field(8, "end_time_unix_nano", Implicit, FIXED64),
    define_field(9, "attributes", Always, Attributes),
    define_field(10, "dropped_attributes_count", Implicit, UINT32),
    define_field(11, "events", Repeated, Message(SPAN_EVENT)),
    define_field(12, "dropped_events_count", Implicit, UINT32),
    define_field(13, "links", Repeated, Message(LINK)),
    define_field(14, "dropped_links_count", Implicit, UINT32),
    define_field(15, "status", Always, Message(STATUS)),
];

const SPAN_EVENT: &[Field] = &[
    define_field(1, "time_unix_nano", Implicit, FIXED64),
    define_field(2, "name", Always, Text),
    define_field(3, "attributes", Always, Attributes),
    define_field(4, "dropped_attributes_count", Implicit, UINT32),
];

const LINK: &[Field] = &[
    define_field(1, "trace_id", Implicit, TRACE_ID),
    define_field(2, "span_id", Implicit, SPAN_ID),
    define_field(3, "trace_state", Implicit, Text),
    define_field(4, "attributes", Always, Attributes),
    define_field(5, "dropped_attributes_count", Implicit, UINT32),
    define_field(6, "flags", Implicit, FIXED32),
];

const STATUS: &[Field] = &[define_field(3, "code", Always, STATUS_CODE), define_field(2, "message", Implicit, Text)];

const METRIC: &[Field] = &[
    define_field(1, "name", Always, Text),
    define_field(2, "description", Implicit, Text),
    define_field(3, "unit", Implicit, Text),
    define_field(5, "gauge", OneOf, Message(GAUGE)),
    define_field(7, "sum", OneOf, Message(SUM)),
    define_field(9, "histogram", OneOf, Message(HISTOGRAM)),
    define_field(10, "exponential_histogram", OneOf, Message(EXPONENTIAL_HISTOGRAM)),
    define_field(11, "summary", OneOf, Message(SUMMARY)),
    define_field(12, "metadata", Implicit, Attributes),
];

const GAUGE: &[Field] = &[define_field(1, "data_points", Repeated, Message(NUMBER_POINT))];

const SUM: &[Field] = &[
    define_field(1, "data_points", Repeated, Message(NUMBER_POINT)),
    define_field(2, "aggregation_temporality", Always, TEMPORALITY),
    define_field(3, "is_monotonic", Always, BOOL),
];

const HISTOGRAM: &[Field] = &[
    define_field(1, "data_points", Repeated, Message(HISTOGRAM_POINT)),
    define_field(2, "aggregation_temporality", Always, TEMPORALITY),
];

const EXPONENTIAL_HISTOGRAM: &[Field] = &[
    define_field(1, "data_points", Repeated, Message(EXPONENTIAL_POINT)),
    define_field(2, "aggregation_temporality", Always, TEMPORALITY),
];

const SUMMARY: &[Field] = &[define_field(1, "data_points", Repeated, Message(SUMMARY_POINT))];

const NUMBER_POINT: &[Field] = &[
    define_field(7, "attributes", Always, Attributes),
    define_field(2, "start_time_unix_nano", Implicit, FIXED64),
    define_field(3, "time_unix_nano", Implicit, FIXED64),
    define_field(4, "as_double", OneOf, DOUBLE),
    define_field(6, "as_int", OneOf, SFIXED64),
    define_field(5, "exemplars", Repeated, Message(EXEMPLAR)),
    define_field(8, "flags", Implicit, UINT32),
];

const HISTOGRAM_POINT: &[Field] = &[
    define_field(9, "attributes", Always, Attributes),
    define_field(2, "start_time_unix_nano", Implicit, FIXED64),
    define_field(3, "time_unix_nano", Implicit, FIXED64),
    define_field(4, "count", Always, FIXED64),
    define_field(5, "sum", Optional, DOUBLE),
    define_field(11, "min", Optional, DOUBLE),
    define_field(12, "max", Optional, DOUBLE),
    define_field(6, "bucket_counts", Repeated, FIXED64),
    define_field(7, "explicit_bounds", Repeated, DOUBLE),
    define_field(8, "exemplars", Repeated, Message(EXEMPLAR)),
    define_field(10, "flags", Implicit, UINT32),
];

const EXPONENTIAL_POINT: &[Field] = &[
    define_field(1, "attributes", Always, Attributes),
    define_field(2, "start_time_unix_nano", Implicit, FIXED64),
    define_field(3, "time_unix_nano", Implicit, FIXED64),
    define_field(4, "count", Always, FIXED64),
    define_field(5, "sum", Optional, DOUBLE),
    define_field(12, "min", Optional, DOUBLE),
    define_field(13, "max", Optional, DOUBLE),
    define_field(6, "scale", Implicit, SINT32),
    define_field(7, "zero_count", Implicit, FIXED64),
    define_field(14, "zero_threshold", Implicit, DOUBLE),
    define_field(8, "positive", Optional, Message(BUCKETS)),
    define_field(9, "negative", Optional, Message(BUCKETS)),
    define_field(11, "exemplars", Repeated, Message(EXEMPLAR)),
    define_field(10, "flags", Implicit, UINT32),
];

const BUCKETS: &[Field] =
    &[define_field(1, "offset", Implicit, SINT32), define_field(2, "bucket_counts", Repeated, UINT64)];

const SUMMARY_POINT: &[Field] = &[
    define_field(7, "attributes", Always, Attributes),
    define_field(2, "start_time_unix_nano", Implicit, FIXED64),
    define_field(3, "time_unix_nano", Implicit, FIXED64),
    define_field(4, "count", Always, FIXED64),
    define_field(5, "sum", Always, DOUBLE),
    define_field(6, "quantile_values", Repeated, Message(QUANTILE)),
    define_field(8, "flags", Implicit, UINT32),
];

const QUANTILE: &[Field] = &[define_field(1, "quantile", Always, DOUBLE), define_field(2, "value", Always, DOUBLE)];

const EXEMPLAR: &[Field] = &[
    define_field(7, "filtered_attributes", Implicit, Attributes),
    define_field(2, "time_unix_nano", Implicit, FIXED64),
    define_field(3, "as_double", OneOf, DOUBLE),
    define_field(6, "as_int", OneOf, SFIXED64),
    define_field(5, "trace_id", Implicit, TRACE_ID),
    define_field(4, "span_id", Implicit, SPAN_ID),
];
