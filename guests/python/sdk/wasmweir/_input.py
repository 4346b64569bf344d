"""The two names that the host's input pickle refers to: `Projection` and `parse_number`."""

from typing import Any, NoReturn

from ._json import parse_float


def reject_projection(*_: object) -> NoReturn:
    raise ValueError(
        "this value contains only the paths in `reads`, so it cannot be emitted, copied or "
        "iterated: use field edits, as in wasmweir.unchanged().set_field(...), "
        "or drop the `reads` declaration"
    )


class Projection(dict[str, Any]):
    """An object that contains only the members declared in a mapper's `reads`.

    Comparing output with input cannot detect data loss: the intentional `{"id": value["id"]}`
    equals the accidental `dict(value)`. Every copy iterates, so a projection rejects iteration.
    """

    __slots__ = ()
    # Overriding `__iter__` makes `dict(x)` and `{**x}` call `keys`.
    __iter__ = __reversed__ = __or__ = keys = values = items = popitem = copy = reject_projection


class OversizedInteger:
    """Replaces an integer over Python's digit limit, because raising would fail the whole batch."""

    is_in_batch = False


def parse_number(text: str) -> int | float | OversizedInteger:
    """Parse a JSON number that neither an `i64` nor an `f64` represents exactly."""
    if not text.removeprefix("-").isdigit():
        return parse_float(text)
    try:
        return int(text)
    except ValueError:
        OversizedInteger.is_in_batch = True
        return OversizedInteger()
