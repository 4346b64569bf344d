import copy
import json
import pickle
import unittest

import wasmweir
from host import Instance, get_payloads, make_envelope, map_record
from wasmweir import emit, emit_bytes, unchanged

READS = ["value.id", "value.customer.id", "value.address", "value.items[0].sku", 'value["a.b"].c']
VALUE = '{"id":1,"customer":{"id":2},"address":{"zip":3},"items":[{"sku":4}],"a.b":{"c":5}}'

LOSSY_MAPPERS = {
    "identity": emit,
    "without emit": lambda value: value,
    "dict": lambda value: emit(dict(value)),
    "spread": lambda value: emit({**value, "x": 1}),
    "union": lambda value: emit(value | {"x": 1}),
    "reversed union": lambda value: emit({"x": 1} | value),
    "method": lambda value: emit(value.copy()),
    "copy": lambda value: emit(copy.copy(value)),
    "deepcopy": lambda value: emit(copy.deepcopy(value)),
    "comprehension": lambda value: emit({k: v for k, v in value.items() if k != "id"}),
    "loop": lambda value: emit({name: value[name] for name in value}),
    "wrapped": lambda value: emit({"data": [value]}),
    "in a tuple": lambda value: emit((1, (value,))),
    "popitem": lambda value: emit(value.popitem()),
    "pickle": lambda value: emit_bytes(pickle.dumps(value)),
    "as a field": lambda value: unchanged().set_field("value.old", value),
}


class ProjectionGuardTests(unittest.TestCase):
    def assert_rejected(self, function, value=VALUE, reads=READS):
        output = map_record(function, value, reads)
        self.assertEqual(output.kept_indexes, [])
        self.assertRegex(output.failures[0], "field edits.*drop the `reads` declaration")

    def test_rejects_projection_and_its_copies(self):
        for name, function in LOSSY_MAPPERS.items():
            for value in (VALUE, "{}"):
                with self.subTest(name, value=value):
                    self.assert_rejected(function, value)

    def test_rejects_projection_serialized_to_bytes(self):
        self.assert_rejected(lambda value: emit_bytes(json.dumps(value).encode()))

    def test_rejects_nested_projection(self):
        self.assert_rejected(lambda value: emit(value["customer"]))
        self.assert_rejected(lambda value: emit(value["a.b"]))

    def test_rejects_headers_only_if_projected(self) -> None:
        for reads, expected in (
            (["headers.a"], []),
            (['headers["a"]'], []),
            (["headers.a", "headers"], ['{"a":"1","b":"2"}']),
        ):
            mapper = wasmweir.mapper(reads=reads)(lambda record, _: emit(record.headers))
            output = Instance(mapper).transform(make_envelope(a="1", b="2"))
            self.assertEqual(
                (get_payloads(output), bool(output.failures)), (expected, not expected)
            )

    def test_allows_projected_header_lookup(self) -> None:
        mapper = wasmweir.mapper(reads=["headers.a"])(lambda record, _: emit(record.headers["a"]))
        self.assertEqual(get_payloads(Instance(mapper).transform(make_envelope(a="1"))), ['"1"'])

    def test_allows_array_on_declared_path(self) -> None:
        output = map_record(lambda value: emit(value["items"]), '{"items":[{"a":1},2]}', READS)
        self.assertEqual(get_payloads(output), ['[{"a":1},2]'])

    def test_allows_new_object_equal_to_projection(self):
        output = map_record(lambda value: emit({"id": value["id"]}), '{"id":1}', ["value.id"])
        self.assertEqual(get_payloads(output), ['{"id":1}'])

    def test_allows_fully_declared_value(self):
        output = map_record(lambda value: emit(value["address"]), VALUE, READS)
        self.assertEqual(get_payloads(output), ['{"zip":3}'])
        for reads in (None, ["value"], ["value.id", "value"]):
            self.assertEqual(get_payloads(map_record(emit, VALUE, reads)), [VALUE])

    def test_passes_value_of_unexpected_type_to_function(self):
        for value in ("null", '"text"', "[]", '{"items":[],"customer":7}'):
            self.assertEqual(map_record(lambda _: unchanged(), value, READS).kept_indexes, [0])
