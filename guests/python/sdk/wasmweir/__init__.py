"""Write a wasmweir filter, mapper, processor or decoder as one function of one record.

    @wasmweir.filter(reads=["value.amount"])
    def keep(record, config):
        return record.value["amount"] > config["min"]

This package needs no WebAssembly, so a unit test can call the function directly.
"""

from ._crypto import hmac_sha256, sha256
from ._declare import Config, decoder, filter, mapper
from ._errors import Failure
from ._event import Event, emit, emit_bytes, tombstone, unchanged
from ._json import parse_json, to_json
from ._processor import Processor, processor
from ._record import RawRecord, Record
from ._state import State
from ._table import Table, set_table_rows, table

__all__ = [
    "Config",
    "Event",
    "Failure",
    "Processor",
    "RawRecord",
    "Record",
    "State",
    "Table",
    "decoder",
    "emit",
    "emit_bytes",
    "filter",
    "hmac_sha256",
    "mapper",
    "parse_json",
    "processor",
    "set_table_rows",
    "sha256",
    "table",
    "to_json",
    "tombstone",
    "unchanged",
]
