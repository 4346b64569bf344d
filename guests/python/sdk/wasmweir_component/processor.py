"""The `processor` and `migration` interfaces."""

import json
from collections.abc import Callable, Iterable
from itertools import repeat
from math import isfinite
from typing import Any, NoReturn

from componentize_py_types import Err

import wasmweir
from wasmweir import Config, Event, Failure, State, parse_json, to_json
from wasmweir._event import disable_pickling, encode_operation

from .batch import add_integer_check, encode_failure, join_events, join_outputs, read_records
from .failure import format_error
from .setup import Module

# Marks a value that the next record must parse from its JSON. That restores it after a failure,
# and converts it as storage does (a tuple to a list), so batch boundaries never affect a result.
_UNPARSED = object()


class Processor:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._processor: wasmweir.Processor[Any] = module.function

    def process(self, batch: bytes, states: str) -> str:
        is_timer_batch, entries, key_indexes, times = json.loads(states)
        records: Iterable[object]
        function: Callable[..., object]
        if is_timer_batch:
            records, function = repeat(None), self._call_timer_function
        else:
            records = read_records(batch, projects_headers=self._module.projects_headers)
            function = add_integer_check(self._processor.function)
        # An event must fail here, not in the host, or the key's next record would get its state.
        with disable_pickling():
            calls = zip(records, key_indexes, times, strict=False)
            return join_outputs(_run_calls(function, calls, entries, self._module.config))

    def _call_timer_function(self, _record: None, state: State, config: Config) -> object:
        return (self._processor.timer_function or _reject_timer)(state, config)


def _reject_timer(*_: object) -> NoReturn:
    raise Failure("a timer fired, but app.py has no function marked with `on_timer`")


def _run_calls(
    function: Callable[..., object],
    calls: Iterable[tuple[object, int, int]],
    entries: list[Any],
    config: Config,
) -> list[bytes]:
    """Return the operations of each call: a record, the index of its key in `entries`, a time."""
    entries = [(key, text or "null", _UNPARSED, timer) for key, text, timer in entries]
    state = State()
    outputs: list[bytes] = []
    for record, key_index, state.time in calls:
        key, old_text, value, old_timer = entries[key_index]
        try:
            state.key = key
            state.value = parse_json(old_text) if value is _UNPARSED else value
            state._timer = old_timer
            result = function(record, state, config)
            if result is None:
                output = b""
            elif type(result) is Event:
                output = result._operations
            else:
                output = join_events(result, "processor")

            value, timer = state.value, state._timer
            if type(value) is int or (type(value) is float and isfinite(value)):
                text = repr(value)
            elif value is None:
                text = "null"
            else:
                text, value = _serialize_state(value), _UNPARSED
            if text != old_text:
                output += encode_operation(b"V", text.encode())
            if timer != old_timer:
                output += b"w" if timer is None else encode_operation(b"W", b"%d" % timer)
            entries[key_index] = key, text, value, timer
        except BaseException as error:
            output = encode_failure(error)
        outputs.append(output)
    return outputs


def _serialize_state(value: object) -> str:
    try:
        return to_json(value)
    except (TypeError, ValueError, RecursionError) as error:
        # The traceback has no line of `app.py`, so the message must name the value.
        raise Failure(f"state.value cannot be stored: {error}") from None


class Migration:
    def __init__(self, module: Module) -> None:
        self._processor: wasmweir.Processor[Any] = module.function

    def get_state_version(self) -> int:
        return self._processor.state_version

    def can_migrate(self) -> bool:
        return self._processor.migrate_function is not None

    def migrate(self, version: int, state: str) -> str:
        function = self._processor.migrate_function
        if function is None:
            raise Err("app.py has no function marked with `migrate`")
        try:
            return _serialize_state(function(parse_json(state), version))
        except BaseException as error:
            raise Err(format_error(error)) from None
