"""Generates telemetry with OpenTelemetry's Python packages, covering every metric and attribute type.

`write DIRECTORY` writes SIGNAL.pb and SIGNAL.json for each signal.
`compare DIRECTORY` fails unless each SIGNAL.out decodes to the same message as SIGNAL.pb.
"""

import base64
import difflib
import json
import math
import sys
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.logs import SeverityNumber
from opentelemetry.metrics import Observation
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import AlwaysOnExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation, View
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

ATTRIBUTES = {
    "string": 'é "\n😀',
    "empty": "",
    "true": True,
    "false": False,
    "zero": 0,
    "int.min": -(2**63),
    "int.max": 2**63 - 1,
    "integral.double": 1.0,
    "subnormal": 5e-324,
    "infinite": -math.inf,
    "nan": math.nan,
    "bytes": b"\xff\x00",
    "strings": ["a", "b"],
    "mixed": [1, 1.0, None, [True]],
    "no.items": [],
    "map": {"$bytes": "not bytes", "inner": {"n": 1}, "no.members": {}},
    "none": None,
}
VALUE_TYPES = [f"{name}_value" for name in ("string", "bool", "int", "double", "bytes", "array", "kvlist")]
METRIC_TYPES = {"gauge", "sum", "histogram", "exponential_histogram", "summary"}
RESOURCES = [Resource({"service.name": name, **ATTRIBUTES}, "https://example.com/1") for name in ("shop", "bank")]
SCOPE = {"version": "1.0", "schema_url": "https://example.com/2", "attributes": {"scope.n": 1}}
REMOTE_SPAN_CONTEXT = trace.SpanContext(
    2**127 + 1, 2**63 + 1, True, trace.TraceFlags(1), trace.TraceState([("vendor", "x")])
)


def build_logs_request():
    exporter = InMemoryLogRecordExporter()
    for resource in RESOURCES:
        provider = LoggerProvider(resource)
        provider.add_log_record_processor(SimpleLogRecordProcessor(exporter))
        for body in ATTRIBUTES.values():
            provider.get_logger("full", **SCOPE).emit(
                timestamp=1_700_000_000_000_000_001,
                severity_number=SeverityNumber.WARN,
                severity_text="WARN",
                event_name="paid",
                body=body,
                attributes=ATTRIBUTES,
            )
        provider.get_logger("bare").emit()
    return encode_logs(exporter.get_finished_logs())


def build_metrics_request():
    reader = InMemoryMetricReader()
    views = [View(instrument_name="exponential", aggregation=ExponentialBucketHistogramAggregation(max_size=8))]
    provider = MeterProvider([reader], RESOURCES[0], AlwaysOnExemplarFilter(), views=views)
    meter = provider.get_meter("full", **SCOPE)
    meter.create_counter("counter", "By", "A monotonic sum").add(2**53 + 1, ATTRIBUTES)
    meter.create_up_down_counter("balance").add(-1.5)
    meter.create_gauge("level").set(0)
    meter.create_observable_gauge("observed", [lambda _: [Observation(1.0), Observation(-0.5, {"n": 2})]])
    for name in ("explicit", "exponential"):
        histogram = meter.create_histogram(name, "ms")
        for amount in (0, 0.25, 7, 12_000):
            histogram.record(amount, {"route": "/pay"})
    request = encode_metrics(reader.get_metrics_data())

    # The SDK has no instrument for summaries, negative buckets or values that are not finite.
    metric_list = request.resource_metrics[0].scope_metrics[0].metrics
    quantiles = [{"quantile": 0.0, "value": 0.0}, {"quantile": 0.99, "value": math.inf}]
    metric_list.add(name="summary", summary={"data_points": [{"count": 2**64 - 1, "quantile_values": quantiles}]})
    point = {"scale": -2, "zero_threshold": 0.5, "flags": 1, "negative": {"offset": -3, "bucket_counts": [1, 0]}}
    metric_list.add(
        name="negative",
        metadata=[{"key": "origin", "value": {"string_value": "bridge"}}],
        exponential_histogram={"aggregation_temporality": 1, "data_points": [point]},
    )
    assert {metric.WhichOneof("data") for metric in metric_list} == METRIC_TYPES
    return request


def build_traces_request():
    exporter = InMemorySpanExporter()
    for resource in RESOURCES:
        provider = TracerProvider(resource=resource, span_limits=SpanLimits(max_events=1, max_links=1))
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        tracer = provider.get_tracer("full", *SCOPE.values())
        for kind in trace.SpanKind:
            span = tracer.start_span(
                kind.name, None, kind, ATTRIBUTES, [trace.Link(REMOTE_SPAN_CONTEXT, ATTRIBUTES)] * 2
            )
            span.add_event("dropped")
            span.add_event("kept", ATTRIBUTES)
            span.set_status(trace.StatusCode.ERROR, "declined")
            span.end()
        provider.get_tracer("bare").start_span("").end()
    return encode_spans(exporter.get_finished_spans())


def convert_ids_to_hex(members):
    """OTLP/JSON encodes ids as hex, whereas Protobuf's JSON mapping uses base64."""
    id_fields = ("traceId", "spanId", "parentSpanId")
    return {name: base64.b64decode(value).hex() if name in id_fields else value for name, value in members.items()}


def write_request(path_stem, build_request):
    # An active span gives logs and exemplars trace ids, and spans a parent.
    with trace.use_span(trace.NonRecordingSpan(REMOTE_SPAN_CONTEXT)):
        request = build_request()
    assert all(name in str(request) for name in VALUE_TYPES)
    path_stem.with_suffix(".pb").write_bytes(request.SerializeToString())
    text = json.dumps(MessageToDict(request, use_integers_for_enums=True))
    path_stem.with_suffix(".json").write_text(json.dumps(json.loads(text, object_hook=convert_ids_to_hex)))


def set_default_submessages(message):
    """Marks as present the submessages for which OTLP treats absent and empty as equivalent."""
    for field in message.DESCRIPTOR.fields:
        if field.message_type and field.name in ("resource", "scope", "status", "value"):
            getattr(message, field.name).SetInParent()
    for field, value in message.ListFields():
        if field.message_type:
            for submessage in value if field.is_repeated else [value]:
                set_default_submessages(submessage)
    return message


def compare_round_trip(path_stem, message_type):
    # Compare the text format, because NaN != NaN.
    sent, received = (
        str(set_default_submessages(message_type.FromString(path_stem.with_suffix(suffix).read_bytes())))
        for suffix in (".pb", ".out")
    )
    if sent != received:
        sys.exit(
            "\n".join(
                difflib.unified_diff(sent.splitlines(), received.splitlines(), path_stem.name, "received", lineterm="")
            )
        )


def main():
    action, directory = sys.argv[1], Path(sys.argv[2])
    for signal, build_request, message_type in [
        ("logs", build_logs_request, LogsData),
        ("metrics", build_metrics_request, MetricsData),
        ("traces", build_traces_request, TracesData),
    ]:
        actions = {"write": (write_request, build_request), "compare": (compare_round_trip, message_type)}
        run_action, argument = actions[action]
        run_action(directory / signal, argument)


if __name__ == "__main__":
    main()
