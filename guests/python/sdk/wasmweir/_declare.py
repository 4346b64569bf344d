"""The decorators that declare a module's handler function."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload

from ._errors import make_type_error
from ._event import Event
from ._record import RawRecord, Record
from ._text import validate_text

Config = dict[str, Any]
"""The step's `config` table."""

MapperResult = Event | Iterable[Event] | None

_Function = TypeVar("_Function", bound=Callable[..., object])


@dataclass(frozen=True)
class Declaration:
    """A decorator's arguments, stored on the function as `__wasmweir__`."""

    kind: str
    reads: list[str] | None
    config: Mapping[str, type]


class _Decorator(Generic[_Function]):
    def __init__(self, kind: str) -> None:
        self._kind = kind

    @overload
    def __call__(self, function: _Function, /) -> _Function: ...

    @overload
    def __call__(
        self, /, *, reads: Iterable[str] | None = None, config: Mapping[str, type] | None = None
    ) -> Callable[[_Function], _Function]: ...

    def __call__(
        self,
        function: _Function | None = None,
        /,
        *,
        reads: Iterable[str] | None = None,
        config: Mapping[str, type] | None = None,
    ) -> _Function | Callable[[_Function], _Function]:
        """Mark the module's function.

        `reads` lists the only paths that the function accesses; other fields are not parsed.
        `config` gives the type of each key that the step's `config` table must have.
        """
        if self._kind == "decoder" and reads is not None:
            raise TypeError("a decoder receives raw bytes, so it accepts no `reads` option")
        declaration = Declaration(self._kind, validate_paths(reads), config or {})

        def attach_declaration(function: _Function) -> _Function:
            vars(function)["__wasmweir__"] = declaration
            return function

        return attach_declaration if function is None else attach_declaration(function)


def validate_paths(reads: Iterable[str] | None) -> list[str] | None:
    if reads is None:
        return None
    if isinstance(reads, str):
        raise make_type_error("`reads`", "a list of paths", reads)
    return [validate_text(path, "a path") for path in reads]


filter = _Decorator[Callable[[Record, Config], bool]]("filter")
"""Marks a function that returns True to keep a record and False to drop it."""

mapper = _Decorator[Callable[[Record, Config], MapperResult]]("mapper")
"""Marks a function that returns an event, several (a list, or by `yield`), or None to drop."""

decoder = _Decorator[Callable[[RawRecord, Config], object]]("decoder")
"""Marks a function that returns one JSON value per record, or yields any number of them."""
