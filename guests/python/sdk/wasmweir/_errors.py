"""Errors that a module or the SDK raises explicitly."""


class Failure(Exception):
    """Fails the record with exactly this message. Any other exception fails it too."""


def make_type_error(description: str, expected: str, actual: object) -> TypeError:
    """Report only the type of `actual`, because its value may be record data."""
    return TypeError(f"{description} must be {expected}, not {type(actual).__name__}")
