"""Loads a module as componentize-py does, and calls it as the host does, without WebAssembly.

The bindings are the generated ones, which `lint` puts on the path.
"""

import hashlib
import hmac
import json
import pickle
import pickletools
import re
import struct
import sys
from dataclasses import dataclass, field
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from wit_world.exports.decoder import Encoded
from wit_world.imports import crypto

import wasmweir

ROOT = Path(__file__).parent.parent


Tree = dict[str, "Tree | None"]
"""The members of a projection. None marks a leaf."""

Operation = tuple[str, bytes | None]

# `str.encode` rejects a bytes argument, which componentize-py would leak.
crypto.sha256 = lambda message: hashlib.sha256(str.encode(message.value)).hexdigest()
crypto.hmac_sha256 = lambda secret, message: hmac.new(
    str.encode(secret.value), str.encode(message.value), "sha256"
).hexdigest()


class NumberText(str):
    """The source text of a JSON number."""


def build_tree(paths: list[str]) -> Tree:
    tree: Tree = {}
    for path in paths:
        segments = re.findall(r'\["(.*?)"\]|([^.[]+)', re.split(r"\[\d", path)[0])
        names = [quoted or plain for quoted, plain in segments]
        *parent_names, leaf_name = names[:1] if names[0] == "key" else names
        node = tree
        for name in parent_names:
            if node is not None:
                node = node.setdefault(name, {})
        if node is not None:
            node[leaf_name] = None
    return tree


def pickle_text(text: str) -> bytes:
    return pickle.BINUNICODE + struct.pack("<I", len(text.encode())) + text.encode()


def pickle_number(text: str) -> bytes:
    if text != "-0" and re.fullmatch(r"-?\d+", text):
        if -(2**63) <= Decimal(text) < 2**63:
            return pickle.LONG1 + struct.pack("<Bq", 8, int(text))
    elif Decimal(repr(float(text))) == Decimal(text):
        return pickle.BINFLOAT + struct.pack(">d", float(text))
    function = pickle.GLOBAL + b"wasmweir._input\nparse_number\n"
    return function + pickle_text(text) + pickle.TUPLE1 + pickle.REDUCE


def pickle_value(value: Any, tree: Tree | None, is_guarded: bool) -> bytes:
    if isinstance(value, str):
        return pickle_number(value) if isinstance(value, NumberText) else pickle_text(value)
    if isinstance(value, list):
        items = b"".join([pickle_value(item, None, False) for item in value])
        return pickle.EMPTY_LIST + pickle.MARK + items + pickle.APPENDS
    if not isinstance(value, dict):
        return {None: pickle.NONE, True: pickle.NEWTRUE, False: pickle.NEWFALSE}[value]
    container = pickle.EMPTY_DICT
    if tree is not None and is_guarded:
        projection_type = pickle.GLOBAL + b"wasmweir._input\nProjection\n"
        container = projection_type + pickle.EMPTY_TUPLE + pickle.NEWOBJ
    members = [
        pickle_text(name) + pickle_value(item, tree and tree[name], is_guarded)
        for name, item in value.items()
        if tree is None or name in tree
    ]
    return container + pickle.MARK + b"".join(members) + pickle.SETITEMS


def pickle_batch(envelopes: tuple[str, ...], reads: list[str] | None, is_mapper: bool) -> bytes:
    records = [json.loads(text, parse_int=NumberText, parse_float=NumberText) for text in envelopes]
    tree = dict.fromkeys(wasmweir.Record.__annotations__) if reads is None else build_tree(reads)
    batch = pickle.PROTO + b"\x04" + pickle_number(str(len(records))) + pickle.EMPTY_DICT
    for name, subtree in tree.items():
        is_guarded = is_mapper and name == "value"
        column = b"".join(pickle_value(record.get(name), subtree, is_guarded) for record in records)
        batch += pickle_text(name) + pickle.EMPTY_LIST + pickle.MARK + column
        batch += pickle.APPENDS + pickle.SETITEM
    return batch + pickle.TUPLE2 + pickle.STOP


@dataclass
class Output:
    records: list[list[Operation]] = field(default_factory=list)
    """The operations of each record. A failed record has none."""
    failures: dict[int, str] = field(default_factory=dict)

    @property
    def kept_indexes(self) -> list[int]:
        return [index for index, operations in enumerate(self.records) if operations]


def parse_output(text: str, record_count: int) -> Output:
    data, position = text.encode("latin-1"), 0
    output, operations = Output(), []
    while position < len(data):
        code, operand = chr(data[position]), None
        position += 1
        if code not in ".UTkw":
            assert code in "!JBPNFfKHZhSEGVW", code
            end = position + 4 + struct.unpack_from("<I", data, position)[0]
            operand, position = data[position + 4 : end], end
        if code == ".":
            output.records.append([] if len(output.records) in output.failures else operations)
            operations = []
        elif code == "!":
            output.failures[len(output.records)] = operand.decode()
        else:
            operations.append((code, operand))
    assert (len(output.records), operations) == (record_count, [])
    return output


def convert_pickle_to_json(data: bytes) -> str:
    opcodes = [opcode.name for opcode, _, _ in pickletools.genops(data)]
    assert data.startswith(pickle.PROTO + b"\x04") and opcodes.count("PROTO") == 1
    assert not {"MEMOIZE", "BINGET", "STACK_GLOBAL"}.intersection(opcodes)
    return json.dumps(
        pickle.loads(data), separators=(",", ":"), ensure_ascii=False, allow_nan=False
    )


def build_component(**names):
    """Return the component for an `app.py` with these globals."""
    app = ModuleType("app")
    vars(app).update(names)
    sys.modules["app"] = app
    sys.modules.pop("wasmweir_component", None)
    return import_module("wasmweir_component")


def make_envelope(value="null", **headers):
    """`value` is JSON text, so that a test controls the formatting of its numbers."""
    return (
        f'{{"key":null,"headers":{json.dumps(headers)},"topic":"t","partition":3,"offset":9,'
        f'"timestamp":null,"value":{value}}}'
    )


class Instance:
    def __init__(self, function, config="{}"):
        self._component = build_component(function=function)
        self.reads = self._component.Setup().init(config)

    @classmethod
    def from_source(cls, source, config="{}"):
        names = {"__name__": "app"}
        exec(compile(source, "app.py", "exec"), names)
        (function,) = (item for item in names.values() if hasattr(item, "__wasmweir__"))
        return cls(function, config)

    @classmethod
    def from_directory(cls, directory, config="{}"):
        return cls.from_source((ROOT / directory / "app.py").read_text(encoding="utf-8"), config)

    def select(self, *envelopes: str) -> Output:
        batch = pickle_batch(envelopes, self.reads, is_mapper=False)
        return parse_output(self._component.Filter().select(batch), len(envelopes))

    def transform(self, *envelopes: str) -> Output:
        batch = pickle_batch(envelopes, self.reads, is_mapper=True)
        return parse_output(self._component.Mapper().transform(batch), len(envelopes))

    def process(self, *records: tuple[str, int, str], states=None) -> Output:
        """Each record is a key, a time and an envelope. `states` has keys' JSON and timers."""
        keys, times, envelopes = zip(*records, strict=True)
        distinct_keys = list(dict.fromkeys(keys))
        entries = [[key, *(states or {}).get(key, (None, None))] for key in distinct_keys]
        states_json = json.dumps([False, entries, list(map(distinct_keys.index, keys)), times])
        batch = pickle_batch(envelopes, self.reads, is_mapper=True)
        return parse_output(self._component.Processor().process(batch, states_json), len(records))

    def fire_timer(self, key: str, time: int, value_json: str | None) -> Output:
        states_json = json.dumps([True, [[key, value_json, None]], [0], [time]])
        return parse_output(self._component.Processor().process(b"", states_json), 1)

    def create_migration(self):
        return self._component.Migration()

    def decode(self, *values, headers=()):
        records = [Encoded(list(headers), value) for value in values]
        return self._component.Decoder().decode("t", records)


def map_record(function, value="null", reads=None):
    """Run `function(value)` as a mapper over one record."""
    mapper = wasmweir.mapper(reads=reads)(lambda record, config: function(record.value))
    return Instance(mapper).transform(make_envelope(value))


def format_operations(output: Output) -> list[str]:
    """Return the operations of each record as text, such as `U V1`."""
    return [
        " ".join(code + (operand or b"").decode() for code, operand in operations)
        for operations in output.records
    ]


def get_payloads(output: Output) -> list[str | bytes]:
    """Return each new value, as JSON text or as bytes."""
    converters = {"P": convert_pickle_to_json, "J": bytes.decode, "B": bytes}
    return [
        converters[code](operand)
        for operations in output.records
        for code, operand in operations
        if code in converters
    ]
