"""Replaces each record's email address with a keyed hash, and leaves other fields unchanged."""

import wasmweir


# The record contains only the paths in `reads`. Omit `reads` to get all fields, which is slower.
@wasmweir.mapper(reads=["value.email"], config={"secret": str})
def redact(record: wasmweir.Record, config: wasmweir.Config) -> wasmweir.Event:
    token = wasmweir.hmac_sha256(config["secret"], record.value["email"])
    return wasmweir.unchanged().set_field("value.email", token)
