"""The record types passed to a module's function."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any


class Record:
    """A decoded record. With `reads`, it has only the fields that those paths start with."""

    key: Any
    """Text or None; any JSON value if the source has a `key_decoder`."""
    headers: dict[str, str | None]
    topic: str
    partition: int
    offset: int
    timestamp: str | None
    """RFC 3339, accepted by `datetime.fromisoformat`."""
    value: Any
    """Parsed JSON; None for a tombstone."""

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    def __repr__(self) -> str:
        return f"Record({', '.join(f'{name}={item!r}' for name, item in vars(self).items())})"

    if not TYPE_CHECKING:  # A visible `__getattr__` makes type checkers accept any attribute.

        def __getattr__(self, name: str) -> object:
            if name in Record.__annotations__:
                raise AttributeError(f"record.{name} is missing: add it to `reads`")
            raise AttributeError(f"a record has no field {name!r}")


class UninitializedRecord(Record):
    """A record that the SDK populates. Its constructor runs no Python bytecode."""

    __init__ = object.__init__


@dataclass(slots=True)
class RawRecord:
    """An undecoded Kafka record. For a repeated header name, `headers` has the last value."""

    topic: str
    value: bytes
    headers: dict[str, bytes | None] = field(default_factory=dict)
