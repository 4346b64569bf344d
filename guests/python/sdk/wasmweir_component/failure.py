"""Formats an exception as a record's failure message."""

from traceback import walk_tb

from wasmweir import Failure
from wasmweir._text import escape_surrogates

_MAX_MESSAGE_LENGTH = 300


def format_error(error: BaseException) -> str:
    """Return a message such as `KeyError: 'card' (app.py:12)`."""
    if isinstance(error, MemoryError):
        # This record may not be the cause. A trap makes the host retry on a new instance.
        raise error
    text = _get_message(error)
    if isinstance(error, Failure) and text:
        return text
    message = f"{type(error).__name__}: {text}" if text else type(error).__name__
    if isinstance(error, ModuleNotFoundError):
        message += "; import it at the top of app.py"
    return message + _format_location(error)


def _get_message(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:  # The user's own `__str__` failed.
        return ""
    return escape_surrogates(
        text if len(text) <= _MAX_MESSAGE_LENGTH else text[:_MAX_MESSAGE_LENGTH] + "..."
    )


def _format_location(error: BaseException) -> str:
    """Format the innermost `app.py` line in the traceback of `error`."""
    line_numbers = [
        line_number
        for frame, line_number in walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == "app"
    ]
    return f" (app.py:{line_numbers[-1]})" if line_numbers else ""
