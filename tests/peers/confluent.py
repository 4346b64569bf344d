"""Runs Confluent's serializers and deserializer against the schema registry at URL.

`avro URL`, `protobuf URL` and `json URL` print lines of a `records` file: each sample with the schema id in a prefix,
and again with it in a header. `read URL FILE` prints the deserialized Avro keys and values of such lines.
"""

import base64
import importlib
import json
import sys
import tempfile
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
    prefix_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from grpc_tools import protoc

PROTO_FILES = {
    "money.proto": "message Money { string currency_code = 1; sint64 cents = 2; }",
    "order.proto": """
        import "money.proto";
        import "google/protobuf/timestamp.proto";
        message Key { int32 id = 1; }
        message Order {
          enum State { NEW = 0; PAID = 1; }
          map<string, int32> counts = 1;
          message Line { string sku = 1; }
          Money total = 2;
          google.protobuf.Timestamp placed_at = 3;
          State state = 4;
          repeated Line lines = 5;
          bytes token = 6;
        }
    """,
}


def build_record_schema(name, **fields):
    return json.dumps(
        {
            "type": "record",
            "name": name,
            "fields": [{"name": field_name, "type": field_type} for field_name, field_type in fields.items()],
        }
    )


def generate_avro_samples(client, settings):
    money = build_record_schema(
        "shop.Money", amount={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    )
    client.register_schema("money", Schema(money, "AVRO"))
    order = build_record_schema(
        "shop.Order",
        id={"type": "string", "logicalType": "uuid"},
        total="shop.Money",
        placed_at=["null", {"type": "long", "logicalType": "timestamp-micros"}],
        days={"type": "array", "items": {"type": "int", "logicalType": "date"}},
        state={"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]},
        counts={"type": "map", "values": "long"},
        code=["null", "int", "string"],
        token="bytes",
    )
    value = {
        "id": UUID(int=1),
        "total": {"amount": Decimal("-1.28")},
        "placed_at": datetime(2024, 2, 29, 12, 0, 0, 1, UTC),
        "days": [date(1969, 12, 31)],
        "state": "PAID",
        "counts": {"é": 2**53 + 1},
        "code": "x",
        "token": b"\xff",
    }
    key = AvroSerializer(client, '"int"', conf=settings), 7
    order = Schema(order, "AVRO", [SchemaReference("shop.Money", "money", 1)])
    for schema, sample in [(order, value), ('"bytes"', b"hi")]:
        yield key, (AvroSerializer(client, schema, conf=settings), sample)


def generate_protobuf_samples(client, settings):
    with tempfile.TemporaryDirectory() as output_directory:
        for name, text in PROTO_FILES.items():
            Path(output_directory, name).write_text(f'syntax = "proto3"; package shop; {text}')
        well_known_directory = Path(protoc.__file__).with_name("_proto")
        options = [f"-I{output_directory}", f"-I{well_known_directory}", f"--python_out={output_directory}"]
        assert protoc.main(["protoc", *options, *PROTO_FILES]) == 0
        sys.path.append(output_directory)
        order_pb2 = importlib.import_module("order_pb2")
    order = order_pb2.Order(
        counts={"é": 2},
        total={"currency_code": "EUR", "cents": -128},
        placed_at={"seconds": 1, "nanos": 5_000_000},
        state="PAID",
        lines=[{"sku": "a"}, {}],
        token=b"\xff",
    )
    for value in [order, order_pb2.Order.Line(sku="nested"), order_pb2.Order()]:
        yield [
            (ProtobufSerializer(type(message), client, settings), message) for message in (order_pb2.Key(id=7), value)
        ]


def generate_json_samples(client, settings):
    serializer = JSONSerializer('{"title": "Thing", "type": "object"}', client, conf=settings)
    yield (serializer, {"id": 7}), (serializer, {"name": "é", "big": 2**64 - 1})


def encode_binary_field(data):
    return {"base64": base64.b64encode(data).decode()}


def print_serialized(client, generate_samples):
    for framing in [prefix_schema_id_serializer, header_schema_id_serializer]:
        for key, value in generate_samples(client, {"schema.id.serializer": framing}):
            line, headers = {}, []
            for field, (serializer, sample) in [(MessageField.KEY, key), (MessageField.VALUE, value)]:
                line[field.value] = encode_binary_field(
                    serializer(sample, SerializationContext("orders", field, headers))
                )
            print(json.dumps({**line, "headers": [[name, encode_binary_field(data)] for name, data in headers]}))


def print_deserialized(client, input_path):
    deserializer = AvroDeserializer(client)
    for line in map(json.loads, Path(input_path).read_text().splitlines()):
        for field in [MessageField.KEY, MessageField.VALUE]:
            data = base64.b64decode(line[field.value]["base64"])
            print(ascii(deserializer(data, SerializationContext("out", field))))


def main():
    action, url, *remaining_arguments = sys.argv[1:]
    client = SchemaRegistryClient({"url": url})
    if action == "read":
        print_deserialized(client, *remaining_arguments)
    else:
        generators = {
            "avro": generate_avro_samples,
            "protobuf": generate_protobuf_samples,
            "json": generate_json_samples,
        }
        print_serialized(client, generators[action])


if __name__ == "__main__":
    main()
