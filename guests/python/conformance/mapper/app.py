"""The mapper that every language's SDK must run with the same results."""

import logging

import wasmweir
from wasmweir import Event

log = logging.getLogger(__name__)


@wasmweir.mapper(config={"secret": str})
def transform(record: wasmweir.Record, config: wasmweir.Config) -> Event | list[Event] | None:
    value = record.value
    match record.headers.get("op"):
        case "keep":
            return wasmweir.unchanged()
        case "drop":
            return None
        case "echo":
            return wasmweir.emit(value)
        case "wrap":
            return wasmweir.emit({"n": value["n"], "text": value["text"] + "é✓"})
        case "bytes":
            return wasmweir.emit_bytes(b"\x00\xff\x10")
        case "tombstone":
            return wasmweir.tombstone()
        case "explode":
            return [wasmweir.emit(item) for item in value["items"]]
        case "edit":
            return (
                wasmweir.unchanged()
                .set_field("value.card.last4", value["card"]["number"][-4:])
                .remove_field("value.card.number")
                .set_field("value.copy", value["n"])
            )
        case "hash":
            token = wasmweir.hmac_sha256(config["secret"], value["email"])
            return wasmweir.unchanged().set_field("value.email", token)
        case "sha256":
            return wasmweir.emit(wasmweir.sha256(value["text"]))
        case "table":
            row = wasmweir.table(value["table"]).get(value["key"])
            return wasmweir.tombstone() if row is None else wasmweir.emit(row)
        case "meta":
            return (
                wasmweir.unchanged()
                .set_key("k2")
                .set_header("a", "1")
                .set_header("b", b"\x00\xff")
                .set_header("c", None)
                .remove_header("op")
                .set_timestamp(1_700_000_000_000)
                .set_name("renamed")
                .set_tag("t", "v")
            )
        case "binary-key":
            return wasmweir.unchanged().set_key(b"\x00\x04\xd2")
        case "no-key":
            return wasmweir.unchanged().set_key(None)
        case "envelope":
            return wasmweir.emit(
                {
                    "key": record.key,
                    "topic": record.topic,
                    "partition": record.partition,
                    "offset": record.offset,
                    "timestamp": record.timestamp,
                }
            )
        case "log":
            log.warning("hello from a module")
            return wasmweir.unchanged()
        case "fail":
            raise wasmweir.Failure("asked to fail")
        case _:
            raise wasmweir.Failure("unknown op")
