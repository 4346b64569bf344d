"""String validation. The bindings trap on text that is not valid UTF-8, which fails the batch."""

from ._errors import make_type_error


def encode_text(text: object, description: str) -> bytes:
    if not isinstance(text, str):
        raise make_type_error(description, "str", text)
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{description} has an unpaired surrogate") from None


def validate_text(text: str, description: str) -> str:
    if not (isinstance(text, str) and text.isascii()):
        encode_text(text, description)
    return text


def encode_data(data: object, description: str) -> bytes:
    if isinstance(data, str):
        return encode_text(data, description)
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    raise make_type_error(description, "str or bytes", data)


def escape_surrogates(text: str) -> str:
    """Escape unpaired surrogates, so that a log or failure message never causes a trap."""
    return text.encode(errors="backslashreplace").decode()
