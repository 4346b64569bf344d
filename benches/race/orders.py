"""Generates and encodes the input orders, and verifies the output records."""

import io
import random
import sys
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import fastavro
import orjson

Json = dict[str, Any]

WORDS = "gift express fragile leave at door call before delivery weekend office parcel locker".split()  # noqa: SIM905
COUNTRIES = ("US", "DE", "FR", "GB", "JP", "BR", "IN", "CA")
AMOUNT_THRESHOLD = 1000


def compute_expected_output(order_id: int, seed: int) -> Json:
    """Derives the job's output from `order_id` and `seed`, so that verification needs no lookup table."""
    hash_bits = (order_id + seed) * 0x9E3779B97F4A7C15 % 2**64 >> 11
    return {
        "order_id": order_id,
        "customer_id": f"c-{hash_bits % 100_000:06d}",
        "country": COUNTRIES[hash_bits >> 17 & 7],
        "amount": (hash_bits >> 20) % 200_001 / 100,
        "currency": ("USD", "EUR", "GBP")[(hash_bits >> 40) % 3],
    }


def generate_order(order_id: int, seed: int, rng: random.Random) -> Json:
    expected = compute_expected_output(order_id, seed)
    return {
        "order_id": order_id,
        "ts": 1_700_000_000_000 + order_id,
        "amount": expected["amount"],
        "currency": expected["currency"],
        "status": rng.choice(["created", "paid", "shipped"]),
        "customer": {
            "id": expected["customer_id"],
            "email": f"user{expected['customer_id'][3:]}@example.com",
            "country": expected["country"],
        },
        "items": [generate_item(rng) for _ in range(2)],
        "trace_id": f"{rng.getrandbits(128):032x}",
        "note": " ".join(rng.choices(WORDS, k=9)),
    }


def generate_item(rng: random.Random) -> Json:
    return {"sku": f"SKU-{rng.randrange(99_999):05d}", "qty": rng.randrange(1, 9), "price": rng.randrange(50_000) / 100}


def encode_plain(value: Json, _rng: random.Random) -> bytes:
    return orjson.dumps(value)


def encode_large(value: Json, rng: random.Random) -> bytes:
    """Adds items until the record is about ten times as large."""
    return orjson.dumps(value | {"items": value["items"] + [generate_item(rng) for _ in range(78)]})


# `encode_awkward` applies each escape to 25% of the orders. The first three affect fields that the job reads.
ESCAPES = [
    (b'"amount"', rb'"\u0061mount"'),
    (b'"customer"', rb'"cust\u006fmer"'),
    (b'"c-', rb'"c\u002d'),
    (b'"trace_id"', rb'"trace\u005fid"'),
    ("é".encode(), rb"\u00e9"),
]


def encode_awkward(value: Json, rng: random.Random) -> bytes:
    """Encodes `value` with shuffled members, escapes, and the job's field names repeated at other depths."""

    def shuffle_members(members: Json) -> Json:
        return dict(rng.sample(list(members.items()), len(members)))

    history = {"payments": [{"refund": {"amount": 1e6, "customer": {"id": None, "seen": [[1], []]}}}]}
    overrides = {
        "note": f'"{value["note"]}"\n\tcafé \\',
        "customer": shuffle_members(value["customer"]),
        "history": history,
    }
    text = orjson.dumps(
        shuffle_members(value | overrides | {"items": [shuffle_members(entry) for entry in value["items"]]})
    )
    for unescaped, escaped in ESCAPES:
        if rng.random() < 0.25:
            text = text.replace(unescaped, escaped)
    return text


def build_avro_record(name: str, /, **fields: str | Json) -> Json:
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key, "type": field_type} for key, field_type in fields.items()],
    }


AVRO_SCHEMA = build_avro_record(
    "Order",
    order_id="long",
    ts="long",
    amount="double",
    currency="string",
    status="string",
    customer=build_avro_record("Customer", id="string", email="string", country="string"),
    items={"type": "array", "items": build_avro_record("Item", sku="string", qty="int", price="double")},
    trace_id="string",
    note="string",
)
PARSED_SCHEMA = fastavro.parse_schema(AVRO_SCHEMA)


def encode_avro(value: Json, _rng: random.Random) -> bytes:
    """Encodes `value` in Confluent's wire format with schema id 1."""
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, PARSED_SCHEMA, value)
    return b"\0\0\0\0\1" + buffer.getvalue()


OrderEncoder = Callable[[Json, random.Random], bytes]


@cache
def count_expected_outputs(record_count: int, seed: int) -> int:
    """Returns how many of the first `record_count` orders pass the job's filter."""
    return sum(compute_expected_output(order_id, seed)["amount"] > AMOUNT_THRESHOLD for order_id in range(record_count))


def verify_outputs(outputs: Iterable[bytes], record_count: int, seed: int, *, exactly_once: bool = False) -> None:
    seen_ids: set[int] = set()
    for output in outputs:
        actual = orjson.loads(output)
        order_id = actual["order_id"]
        if (
            not 0 <= order_id < record_count
            or actual != compute_expected_output(order_id, seed)
            or actual["amount"] <= AMOUNT_THRESHOLD
        ):
            sys.exit(f"unexpected output record: {actual}")
        if exactly_once and order_id in seen_ids:
            sys.exit(f"order {order_id} was written twice")
        seen_ids.add(order_id)
    if len(seen_ids) != count_expected_outputs(record_count, seed):
        sys.exit(f"{len(seen_ids)} distinct outputs, expected {count_expected_outputs(record_count, seed)}")
