"""The state that is passed to a processor's functions."""

from datetime import datetime
from typing import Any

from ._event import to_epoch_milliseconds


class State:
    """The value and the timer of one key. It is valid only during the call that receives it."""

    __slots__ = ("_timer", "key", "time", "value")

    key: str
    time: int
    """The record's event time, or the time of the timer that fired, in Unix milliseconds."""
    value: Any
    """Any JSON value, or None if the key has none. Assign it, or mutate it in place."""

    def __init__(
        self, *, key: str = "", time: int = 0, value: Any = None, timer: int | None = None
    ) -> None:
        self.key = key
        self.time = time
        self.value = value
        self._timer = timer

    @property
    def timer(self) -> int | None:
        """The time of the key's timer in Unix milliseconds, or None."""
        return self._timer

    def set_timer(self, when: int | datetime) -> None:
        """Replace the key's timer: Unix milliseconds, or a datetime with a time zone."""
        self._timer = to_epoch_milliseconds(when)

    def clear_timer(self) -> None:
        """Remove the key's timer."""
        self._timer = None

    def clear(self) -> None:
        """Remove the key's value and timer."""
        self.value = self._timer = None

    def __repr__(self) -> str:
        return (
            f"State(key={self.key!r}, time={self.time}, value={self.value!r}, timer={self.timer})"
        )
