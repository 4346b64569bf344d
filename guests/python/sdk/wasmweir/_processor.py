"""The decorators that declare a processor: a mapper with a state per key."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar, overload

from ._declare import Config, Declaration, MapperResult, validate_paths
from ._record import Record
from ._state import State

_Result = TypeVar("_Result", bound=MapperResult)
_TimerFunction = TypeVar("_TimerFunction", bound=Callable[[State, Config], MapperResult])
_MigrateFunction = TypeVar("_MigrateFunction", bound=Callable[[Any, int], object])


class Processor(Generic[_Result]):
    """A function marked with `@wasmweir.processor`. A unit test can call it directly."""

    def __init__(
        self,
        function: Callable[[Record, State, Config], _Result],
        declaration: Declaration,
        state_version: int,
    ) -> None:
        self.__wasmweir__ = declaration
        self.function = function
        self.state_version = state_version
        self.timer_function: Callable[[State, Config], object] | None = None
        self.migrate_function: Callable[[Any, int], object] | None = None

    def __call__(self, record: Record, state: State, config: Config) -> _Result:
        return self.function(record, state, config)

    def on_timer(self, function: _TimerFunction) -> _TimerFunction:
        """Mark the `function(state, config)` that is called when a key's timer fires."""
        if self.timer_function is not None:
            raise TypeError("a processor can have only one `on_timer` function")
        self.timer_function = function
        return function

    def migrate(self, function: _MigrateFunction) -> _MigrateFunction:
        """Mark the `function(value, version)` that converts a value of a lower `state_version`."""
        if self.migrate_function is not None:
            raise TypeError("a processor can have only one `migrate` function")
        self.migrate_function = function
        return function


@overload
def processor(function: Callable[[Record, State, Config], _Result], /) -> Processor[_Result]: ...


@overload
def processor(
    *,
    reads: Iterable[str] | None = None,
    config: Mapping[str, type] | None = None,
    state_version: int = 1,
) -> Callable[[Callable[[Record, State, Config], _Result]], Processor[_Result]]: ...


def processor(
    function: Callable[[Record, State, Config], _Result] | None = None,
    /,
    *,
    reads: Iterable[str] | None = None,
    config: Mapping[str, type] | None = None,
    state_version: int = 1,
) -> object:
    """Mark a `function(record, state, config)` that returns what a mapper returns.

    `reads` and `config` are as for a mapper. Increase `state_version` when the format of
    `state.value` changes.
    """
    if type(state_version) is not int or not 1 <= state_version < 2**32:
        raise TypeError(f"`state_version` must be an int from 1 to {2**32 - 1}")
    declaration = Declaration("processor", validate_paths(reads), config or {})

    def create_processor(
        function: Callable[[Record, State, Config], _Result],
    ) -> Processor[_Result]:
        return Processor(function, declaration, state_version)

    return create_processor if function is None else create_processor(function)
