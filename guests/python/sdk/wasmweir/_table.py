"""Lookup tables. They use the host's `tables` import, or the rows that a unit test has set."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from ._errors import Failure, make_type_error
from ._json import parse_json, to_json
from ._text import validate_text

_test_tables: dict[str, dict[str, str]] = {}


def _get_test_row(name: str, key: str) -> str | None:
    if name not in _test_tables:
        raise Failure(
            f"the table {name!r} cannot be read here: top-level code must not read a table, "
            "and a unit test must call wasmweir.set_table_rows first"
        )
    return _test_tables[name].get(key)


# `setup.init` replaces this with the import, which is a stub that traps during the build.
get_row_json: Callable[[str, str], str | None] = _get_test_row


class Table:
    """A lookup table that the step lists in `tables`."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = validate_text(name, "a table name")

    def get(self, key: str | int, default: Any = None) -> Any:
        """Return the row for `key`, or `default` if there is none. 42 and "42" are the same key."""
        text = get_row_json(self._name, _format_key(key))
        return default if text is None else parse_json(text)


def table(name: str) -> Table:
    """Return the lookup table called `name`."""
    return Table(name)


def set_table_rows(name: str, rows: Mapping[Any, object]) -> None:
    """Replace the rows of the table `name`, for a unit test. A built module ignores them."""
    _test_tables[name] = {_format_key(key): to_json(value) for key, value in rows.items()}


def _format_key(key: object) -> str:
    if isinstance(key, str):
        return validate_text(key, "a table key")
    if isinstance(key, int) and not isinstance(key, bool):
        return int.__repr__(key)  # The parser's subclass for `-0` overrides `__repr__`.
    # A record's `42.0` and `-0` are floats. The repr of an inexact float is its source text.
    if isinstance(key, float) and key.is_integer():
        number = Decimal(repr(key))
        if number == int(number):
            return str(int(number))
    raise make_type_error("a table key", "a string or an integer", key)
