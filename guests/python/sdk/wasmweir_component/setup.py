"""The `setup` interface: the user's function and its config."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from componentize_py_types import Err
from wit_world.imports import crypto, tables
from wit_world.imports.types import Data_Text

from wasmweir import Config, Failure, _crypto, _table, parse_json
from wasmweir._declare import Declaration

from .log import log_to_host


class Module:
    def __init__(self, app: ModuleType) -> None:
        functions = [
            item
            for item in vars(app).values()
            if isinstance(getattr(item, "__wasmweir__", None), Declaration)
        ]
        if len(functions) != 1:
            raise TypeError(
                "app.py must have one function marked with @wasmweir.filter, @wasmweir.mapper, "
                f"@wasmweir.processor or @wasmweir.decoder, and it has {len(functions)}"
            )
        self.function: Any = functions[0]
        self.declaration: Declaration = functions[0].__wasmweir__
        self.config: Config = {}
        reads = self.declaration.reads or []
        self.projects_headers = "headers" not in reads and any(
            path.startswith("headers") for path in reads
        )

    def init(self, config: str) -> list[str] | None:
        log_to_host()
        _enable_host_crypto()
        _table.get_row_json = _get_host_row
        try:
            table = parse_json(config)
        except (ValueError, RecursionError):
            raise Err("config cannot be parsed as JSON") from None
        if not isinstance(table, dict):
            raise Err("config must be a table")
        if errors := _validate_config(table, self.declaration.config):
            raise Err("; ".join(errors))
        self.config = table
        return self.declaration.reads


def _enable_host_crypto() -> None:
    _crypto.host_sha256 = lambda message: crypto.sha256(Data_Text(message))
    _crypto.host_hmac_sha256 = lambda secret, message: crypto.hmac_sha256(
        Data_Text(secret), Data_Text(message)
    )


def _get_host_row(name: str, key: str) -> str | None:
    try:
        return tables.get(name, key)
    except Err as error:
        raise Failure(error.value) from None


def _validate_config(table: Config, required: Mapping[str, type]) -> list[str]:
    errors = []
    for key, expected in required.items():
        if key not in table:
            errors.append(f"config.{key} is missing")
        elif not _matches_type(table[key], expected):
            name = "a number" if expected is float else getattr(expected, "__name__", expected)
            errors.append(f"config.{key} must be {name}")
    return errors


def _matches_type(value: object, expected: type) -> bool:
    # A bool is not accepted as a number; an int is accepted as a float.
    if expected in (int, float):
        return isinstance(value, (int, expected)) and not isinstance(value, bool)
    return isinstance(value, expected)
