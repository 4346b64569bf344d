"""Mapper output events, held as the binary operations of the flat interface.

Arguments are serialized eagerly, so later mutation has no effect and a failure names the caller's
line.
"""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from struct import Struct
from types import SimpleNamespace
from typing import NoReturn, Self

from ._errors import make_type_error
from ._json import to_json
from ._text import encode_data, encode_text

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)

# An operation's code and the length of its operand.
_PREFIX = Struct("<cI")
_pack_prefix = _PREFIX.pack


def encode_operation(code: bytes, operand: bytes) -> bytes:
    return _pack_prefix(code, len(operand)) + operand


class Event:
    """An output event, created by `emit`, `emit_bytes`, `unchanged` or `tombstone`.

    It inherits the record's key, headers and timestamp. Each method adds an edit to this event
    and returns it; edits apply in order.
    """

    # There is no `__init__`, because it would add a Python call per event.
    __slots__ = ("_operations",)
    _operations: bytes

    def set_field(self, path: str, value: object) -> Self:
        """Set the field at `path`, such as `value.card.last4`, to a JSON value."""
        return self._append_named_edit(encode_text(path, "a path"), b"F", to_json(value).encode())

    def remove_field(self, path: str) -> Self:
        """Remove the field at `path`, such as `value.card.number`."""
        return self._append_edit(b"f", encode_text(path, "a path"))

    def set_key(self, key: str | bytes | None) -> Self:
        """Replace the key; None removes it."""
        if key is None:
            self._operations += b"k"
            return self
        return self._append_edit(b"K", encode_data(key, "a key"))

    def set_header(self, name: str, value: str | bytes | None) -> Self:
        """Set a header; None gives it a null value."""
        encoded_name = encode_text(name, "a header's name")
        if value is None:
            return self._append_edit(b"Z", encoded_name)
        return self._append_named_edit(encoded_name, b"H", encode_data(value, "a header's value"))

    def remove_header(self, name: str) -> Self:
        """Remove a header."""
        return self._append_edit(b"h", encode_text(name, "a header's name"))

    def set_timestamp(self, when: int | datetime) -> Self:
        """Set the timestamp: milliseconds since the Unix epoch, or a datetime with a time zone."""
        return self._append_edit(b"S", b"%d" % to_epoch_milliseconds(when))

    def set_name(self, name: str) -> Self:
        """Set the event's name."""
        return self._append_edit(b"E", encode_text(name, "an event's name"))

    def set_tag(self, name: str, value: str) -> Self:
        """Set a tag."""
        return self._append_named_edit(
            encode_text(name, "a tag's name"), b"G", encode_text(value, "a tag's value")
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Event):
            return NotImplemented
        return self._normalize_operations() == other._normalize_operations()

    def __repr__(self) -> str:
        return f"Event({self._normalize_operations()!r})"

    def _append_edit(self, code: bytes, operand: bytes) -> Self:
        self._operations += _pack_prefix(code, len(operand)) + operand
        return self

    def _append_named_edit(self, name: bytes, code: bytes, operand: bytes) -> Self:
        self._operations += (
            _pack_prefix(b"N", len(name)) + name + _pack_prefix(code, len(operand)) + operand
        )
        return self

    def _normalize_operations(self) -> bytes:
        """Replace a pickle with its JSON, so that `emit((1,))` equals `emit([Decimal(1)])`."""
        operations = self._operations
        if operations.startswith(b"P"):
            end = _PREFIX.size + _PREFIX.unpack_from(operations)[1]
            with suppress(TypeError, ValueError):
                json = to_json(pickle.loads(operations[_PREFIX.size : end]))
                return encode_operation(b"J", json.encode()) + operations[end:]
        return operations


class _BuiltinPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> NoReturn:
        """Reject `value`. The C pickler calls this for all but the exact built-in types."""
        raise TypeError


# The pickler's output: one chunk, or several for a pickle over 64 KiB.
_chunks: list[bytes] = []


def _create_dump_function() -> Callable[[object], object]:
    pickler = _BuiltinPickler(SimpleNamespace(write=_chunks.append), protocol=4)
    pickler.fast = True  # Disables the memo.
    return pickler.dump


_dump = _create_dump_function()


@contextmanager
def disable_pickling() -> Iterator[None]:
    """Make `emit` write JSON, which validates the value. Only the host validates a pickle."""
    global _dump
    original_dump, _dump = _dump, id  # `id` is a native function that writes no chunks.
    try:
        yield
    finally:
        _dump = original_dump


def emit(value: object) -> Event:
    """Create an event with a new JSON value."""
    global _dump
    try:
        _dump(value)
    except Exception as error:
        _chunks.clear()
        if type(error) is not TypeError:
            # A cyclic value corrupts the depth counter that the pickler uses to detect cycles.
            _dump = _create_dump_function()
    if not _chunks:
        return _create_event(encode_operation(b"J", to_json(value).encode()))
    # This runs for most records, so `_create_event` and `encode_operation` are inlined.
    data = _chunks.pop()
    if _chunks:
        data = b"".join([*_chunks, data])
        _chunks.clear()
    event = Event()
    event._operations = _pack_prefix(b"P", len(data)) + data
    return event


def emit_bytes(value: bytes | bytearray | memoryview) -> Event:
    """Create an event whose value is these bytes."""
    if not isinstance(value, bytes | bytearray | memoryview):
        raise make_type_error("the value", "bytes", value)
    return _create_event(encode_operation(b"B", bytes(value)))


def unchanged() -> Event:
    """Create an event with the record's original value, including fields not in `reads`."""
    return _create_event(b"U")


def tombstone() -> Event:
    """Create an event with no value."""
    return _create_event(b"T")


def _create_event(operations: bytes) -> Event:
    event = Event()
    event._operations = operations
    return event


def to_epoch_milliseconds(when: object) -> int:
    if isinstance(when, datetime):
        if when.utcoffset() is None:
            raise ValueError("a timestamp's datetime must have a time zone")
        return (when - _EPOCH) // _MILLISECOND
    if not isinstance(when, int) or isinstance(when, bool):
        raise make_type_error("a timestamp", "int or datetime", when)
    if not -(2**63) <= when < 2**63:
        raise ValueError("a timestamp must fit in 64 bits")
    return when
