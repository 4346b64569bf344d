"""The decoder that every language's SDK must run with the same results."""

from collections.abc import Iterator

import wasmweir


@wasmweir.decoder
def decode(record: wasmweir.RawRecord, config: wasmweir.Config) -> Iterator[dict[str, str]]:
    if "fail" in record.headers:
        raise wasmweir.Failure("asked to fail")
    for line in record.value.decode().split("\n"):
        if line:
            yield {"topic": record.topic, "line": line}
