"""Sends the standard `logging` package's output to the host's log."""

import logging

from wit_world.imports.logging import Level, log

from wasmweir._text import escape_surrogates


class _HostHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log(_to_host_level(record.levelno), escape_surrogates(self.format(record)))


def _to_host_level(level_number: int) -> Level:
    if level_number >= logging.ERROR:
        return Level.ERROR
    if level_number >= logging.WARNING:
        return Level.WARN
    return Level.INFO if level_number >= logging.INFO else Level.DEBUG


def log_to_host() -> None:
    """Call this only at run time: during the build, the host's `log` is a stub that traps."""
    logging.basicConfig(format="%(message)s", handlers=[_HostHandler()], force=True)
