"""The `decoder` interface."""

from collections.abc import Iterator

from componentize_py_types import Err, Ok, Result
from wit_world.exports.decoder import Encoded
from wit_world.imports.types import Data, Data_Text

from wasmweir import RawRecord, to_json

from .failure import format_error
from .setup import Module


class Decoder:
    def __init__(self, module: Module) -> None:
        self._module = module

    def decode(self, topic: str, records: list[Encoded]) -> list[Result[list[str], str]]:
        function, config = self._module.function, self._module.config
        results: list[Result[list[str], str]] = []
        for record in records:
            headers = {header.name: _to_bytes(header.value) for header in record.headers}
            try:
                results.append(
                    Ok(_serialize_values(function(RawRecord(topic, record.value, headers), config)))
                )
            except BaseException as error:
                results.append(Err(format_error(error)))
        return results


def _serialize_values(result: object) -> list[str]:
    if result is None:  # Usually a missing `return`, not an intended JSON null.
        raise TypeError("a decoder must return a value or yield values, not return None")
    if isinstance(result, Iterator):
        return [to_json(value) for value in result]
    return [to_json(result)]


def _to_bytes(data: Data | None) -> bytes | None:
    if data is None:
        return None
    return data.value.encode() if isinstance(data, Data_Text) else data.value
