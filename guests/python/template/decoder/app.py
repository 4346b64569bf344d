"""Decodes text such as `id=7;status=paid` into a JSON object."""

import wasmweir


@wasmweir.decoder
def decode(record: wasmweir.RawRecord, config: wasmweir.Config) -> dict[str, str]:
    fields = {}
    for part in record.value.decode().split(";"):
        name, equals, text = part.partition("=")
        if not equals:
            raise wasmweir.Failure("a part has no `=`")
        fields[name] = text
    return fields
