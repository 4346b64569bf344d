"""An OTLP receiver on OpenTelemetry's generated gRPC services.

It prints its port, and then a line of JSON for each call. It requires `authorization: Bearer hush`. Some log bodies ask
for a failure: `busy` and `full` are throttled once with RetryInfo and `limited` once without, `invalid` fails its
request, and `partial` is rejected from it.
"""

import argparse
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.protobuf.json_format import MessageToDict
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2, logs_service_pb2_grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

LOCK = threading.Lock()
THROTTLED = {
    "busy": grpc.StatusCode.UNAVAILABLE,
    "full": grpc.StatusCode.RESOURCE_EXHAUSTED,
    "limited": grpc.StatusCode.RESOURCE_EXHAUSTED,
}


def report_call(request, context, code=grpc.StatusCode.OK, bodies=()):
    """Reports a call, and fails it unless `code` is OK."""
    if ("authorization", "Bearer hush") not in context.invocation_metadata():
        code = grpc.StatusCode.UNAUTHENTICATED
    call = {"code": code.name, "time": time.monotonic(), "bodies": bodies, "request": MessageToDict(request)}
    with LOCK:
        print(json.dumps(call), flush=True)
    if code != grpc.StatusCode.OK:
        context.abort(code, "hush")


def set_retry_info(context, code):
    status = status_pb2.Status(code=code.value[0], message="hush")
    status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"seconds": 1}))
    context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])


class Logs(logs_service_pb2_grpc.LogsServiceServicer):
    def Export(self, request, context):
        scopes = [scope for resource in request.resource_logs for scope in resource.scope_logs]
        bodies = [record.body.string_value for scope in scopes for record in scope.log_records]
        code = grpc.StatusCode.INVALID_ARGUMENT if "invalid" in bodies else grpc.StatusCode.OK
        if throttled := next((body for body in bodies if body in THROTTLED), None):
            code = THROTTLED.pop(throttled)
            if throttled != "limited":
                set_retry_info(context, code)
        report_call(request, context, code, bodies)
        # With nothing rejected, the message is only a warning. It is long enough to be compressed.
        partial = {"rejected_log_records": bodies.count("partial"), "error_message": "hush " * 100}
        return logs_service_pb2.ExportLogsServiceResponse(partial_success=partial)


class Metrics(metrics_service_pb2_grpc.MetricsServiceServicer):
    def Export(self, request, context):
        report_call(request, context)
        return metrics_service_pb2.ExportMetricsServiceResponse()


class Traces(trace_service_pb2_grpc.TraceServiceServicer):
    def Export(self, request, context):
        report_call(request, context)
        return trace_service_pb2.ExportTraceServiceResponse()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--tls", nargs=2, type=Path, metavar=("KEY", "CERTIFICATE"))
    parser.add_argument("--no-gzip", action="store_true", help="refuse compressed requests")
    arguments = parser.parse_args()

    options = [("grpc.so_reuseport", 0)]
    if arguments.no_gzip:
        options.append(("grpc.compression_enabled_algorithms_bitset", 1))
    compression = None if arguments.no_gzip else grpc.Compression.Gzip
    server = grpc.server(ThreadPoolExecutor(4), options=options, compression=compression)
    logs_service_pb2_grpc.add_LogsServiceServicer_to_server(Logs(), server)
    metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(Metrics(), server)
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Traces(), server)
    if arguments.tls:
        credentials = grpc.ssl_server_credentials([[path.read_bytes() for path in arguments.tls]])
        port = server.add_secure_port("127.0.0.1:0", credentials)
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
