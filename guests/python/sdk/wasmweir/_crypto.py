"""Hash functions. They use the host's `crypto` import if possible, and otherwise `hashlib`."""

import hashlib
import hmac
from collections.abc import Callable

from ._text import encode_data, validate_text

# None outside a component, and during the build, where an import is a stub that traps.
host_sha256: Callable[[str], str] | None = None
host_hmac_sha256: Callable[[str, str], str] | None = None


def sha256(text: str | bytes) -> str:
    """Return the SHA-256 of `text` in lowercase hex. A str is hashed as UTF-8."""
    message = _decode_utf8(text, "text to hash")
    if host_sha256 and message is not None:
        return host_sha256(message)
    return hashlib.sha256(encode_data(text, "text to hash")).hexdigest()


def hmac_sha256(secret: str | bytes, text: str | bytes) -> str:
    """Return the HMAC-SHA256 of `text` in lowercase hex. A str is hashed as UTF-8."""
    key, message = _decode_utf8(secret, "the secret"), _decode_utf8(text, "text to hash")
    if host_hmac_sha256 and key is not None and message is not None:
        return host_hmac_sha256(key, message)
    return hmac.digest(
        encode_data(secret, "the secret"), encode_data(text, "text to hash"), "sha256"
    ).hex()


def _decode_utf8(data: str | bytes, description: str) -> str | None:
    """Return None unless `data` is UTF-8: componentize-py leaks bytes passed to an import."""
    if isinstance(data, str):
        return validate_text(data, description)
    try:
        return encode_data(data, description).decode()
    except UnicodeDecodeError:
        return None
