"""The `filter` and `mapper` interfaces: a pickle of columns in, binary operations out."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable
from itertools import repeat, starmap
from typing import Any

from wasmweir import Event, Failure, Record
from wasmweir._errors import make_type_error
from wasmweir._event import encode_operation
from wasmweir._input import OversizedInteger, Projection, reject_projection
from wasmweir._record import UninitializedRecord

from .failure import format_error
from .setup import Module

_EXPECTED_RESULT = "an event, such as wasmweir.emit(value) or wasmweir.unchanged()"


class Filter:
    def __init__(self, module: Module) -> None:
        self._module = module

    def select(self, batch: bytes) -> str:
        records = read_records(batch, projects_headers=False)
        function, config = add_integer_check(self._module.function), self._module.config
        outputs: list[bytes] = []
        for record in records:
            try:
                verdict = function(record, config)
                if verdict is False:
                    outputs.append(b"")
                elif verdict is True:
                    outputs.append(b"U")
                else:
                    raise make_type_error("a filter's result", "bool", verdict)
            except BaseException as error:
                outputs.append(encode_failure(error))
        return join_outputs(outputs)


class Mapper:
    def __init__(self, module: Module) -> None:
        self._module = module

    def transform(self, batch: bytes) -> str:
        records = read_records(batch, projects_headers=self._module.projects_headers)
        function, config = add_integer_check(self._module.function), self._module.config
        outputs: list[bytes] = []
        for record in records:
            try:
                result = function(record, config)
                if result is None:
                    outputs.append(b"")
                elif type(result) is Event:
                    outputs.append(result._operations)
                else:
                    outputs.append(join_events(result, "mapper"))
            except BaseException as error:
                outputs.append(encode_failure(error))
        return join_outputs(outputs)


def read_records(batch: bytes, *, projects_headers: bool) -> list[UninitializedRecord]:
    """Build the records in native loops, which run no bytecode per record."""
    OversizedInteger.is_in_batch = False
    record_count, columns = pickle.loads(batch)
    if projects_headers:  # The host uses `Projection` only within `value`.
        columns["headers"] = map(Projection, map(dict.items, columns["headers"]))
    records = list(starmap(UninitializedRecord, repeat((), record_count)))
    for name, column in columns.items():
        deque(map(setattr, records, repeat(name), column), maxlen=0)
    return records


def add_integer_check(function: Callable[..., object]) -> Callable[..., object]:
    """Return `function`, with a check if the latest batch has an oversized integer."""

    def check_and_call(record: Record, *arguments: object) -> object:
        pending_values: list[Any] = [vars(record)]
        while pending_values:
            value = pending_values.pop()
            if isinstance(value, OversizedInteger):
                raise Failure("the record has an integer with too many digits for Python")
            if isinstance(value, dict | list):
                pending_values += dict.values(value) if isinstance(value, dict) else value
        return function(record, *arguments)

    return check_and_call if OversizedInteger.is_in_batch else function


def join_events(result: object, kind: str) -> bytes:
    if isinstance(result, Projection):
        reject_projection()
    if isinstance(result, dict | str | bytes) or not isinstance(result, Iterable):
        raise make_type_error(f"a {kind}'s result", _EXPECTED_RESULT, result)
    operations = []
    for item in result:
        if not isinstance(item, Event):
            raise make_type_error(f"each of a {kind}'s results", _EXPECTED_RESULT, item)
        operations.append(item._operations)
    return b"".join(operations)


def encode_failure(error: BaseException) -> bytes:
    return encode_operation(b"!", format_error(error).encode())


def join_outputs(outputs: list[bytes]) -> str:
    """End each record with `.`, and return Latin-1 text: componentize-py leaks returned bytes."""
    outputs.append(b"")
    return b".".join(outputs).decode("latin-1")
