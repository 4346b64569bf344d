"""JSON parsing and serialization that preserve the source text of unmodified numbers.

Most numbers round-trip in Python. The others (`1.10`, `1e400`, `-0`) are parsed as subclasses of
float or int that store their source text; arithmetic on them returns a plain number.
"""

import json
import re
from _json import encode_basestring, make_encoder
from decimal import Decimal
from math import isfinite
from typing import Any, NoReturn

from ._text import validate_text


class _ExactFloat(float):
    __slots__ = ("text",)
    text: str

    def __repr__(self) -> str:
        return self.text


class _NegativeZero(int):
    def __repr__(self) -> str:
        return "-0"


def parse_float(text: str) -> float:
    number = float(text)
    if repr(number) == text:
        return number
    exact = _ExactFloat(number)
    exact.text = text
    return exact


def _parse_int(text: str) -> int:
    return _NegativeZero() if text == "-0" else int(text)


_decode_exact_floats = json.JSONDecoder(parse_float=parse_float).decode
_decode_negative_zero = json.JSONDecoder(parse_float=parse_float, parse_int=_parse_int).decode
# A false positive, such as a match inside a string, only costs time.
_find_negative_zero = re.compile(r"-0(?![0-9.eE])").search


def parse_json(text: str) -> Any:
    """Parse like `json.loads`, but preserve each number's source text for `to_json`."""
    return (_decode_negative_zero if _find_negative_zero(text) else _decode_exact_floats)(text)


def _reject_unserializable(value: object) -> NoReturn:
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


# The C encoder of `json.dumps`, created once instead of on every call.
_encode = make_encoder(
    None, _reject_unserializable, encode_basestring, None, ":", ",", False, False, False
)
_are_scalar_types = frozenset({str, int, float, bool, type(None)}).issuperset


def to_json(value: object) -> str:
    """Write compact JSON, with members in order and non-ASCII text unescaped."""
    text = _write_object(value) if type(value) is dict else _write_value(value)
    return text if text.isascii() else validate_text(text, "the value")


def _write_value(value: object) -> str:
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, dict):
        return _write_object(value)
    if isinstance(value, (_ExactFloat, _NegativeZero)):
        return repr(value)
    if isinstance(value, (list, tuple)):
        # The C encoder ignores a number's stored text, so it only gets arrays of plain scalars.
        if not _are_scalar_types(map(type, value)):
            return f"[{','.join([_write_value(item) for item in value])}]"
    elif isinstance(value, Decimal):
        if not value.is_finite():
            raise ValueError("a Decimal that is not finite cannot be written as JSON")
        return str(value)
    return "".join(_encode(value, 0))


def _write_object(members: dict[Any, Any]) -> str:
    # In WebAssembly this is as fast as the C encoder, which would need the types checked first.
    parts = []
    for name, item in members.items():  # Raises for a projection.
        item_type = type(item)
        if item_type is str:
            text = encode_basestring(item)
        elif item_type is int or (item_type is float and isfinite(item)):
            text = repr(item)
        elif item_type is bool:
            text = "true" if item else "false"
        else:
            text = "null" if item is None else _write_value(item)
        # The C encoder converts a name that is not a str.
        key = encode_basestring(name) if type(name) is str else "".join(_encode({name: 0}, 0))[1:-3]
        parts.append(f"{key}:{text}")
    return f"{{{','.join(parts)}}}"
