"""Imports what the standard library would otherwise import on first use.

A component has no file system, so only modules imported at build time are available.
"""

import sys
from importlib import import_module

_MODULES = (
    "_strptime",  # datetime.strptime
    "ast",  # tracebacks
    "copy",  # dataclasses.asdict
    "difflib",  # tracebacks
    "hashlib",  # hmac.new
    "heapq",  # Counter.most_common
    "pickle",  # batches and events
    "tokenize",  # tracebacks
    "unicodedata",  # \N{...} in patterns
    "warnings",
)

_ENCODINGS = (
    *("ascii", "latin_1", "utf_8_sig", "idna", "punycode", "unicode_escape"),
    *(f"utf_{bits}{order}" for bits in (16, 32) for order in ("", "_be", "_le")),
    *(f"cp{page}" for page in ("037", 437, 500, 850, *range(1250, 1259))),
    *(f"iso8859_{part}" for part in (1, 2, 5, 7, 9, 15)),
)


def preload_modules() -> None:
    for name in _MODULES:
        import_module(name)
    for name in _ENCODINGS:
        import_module(f"encodings.{name}")
    if sys.version_info >= (3, 12):
        import_module("_pylong")  # arithmetic on very large integers
