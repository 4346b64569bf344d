"""The templates, the example and the conformance modules."""

import hmac
import unittest
from unittest import mock

from componentize_py_types import Err, Ok
from wit_world.imports.logging import Level
from wit_world.imports.types import Data_Bytes, Data_Text, Header

from host import Instance, get_payloads, make_envelope

SECRET = '{"secret":"s3cret"}'
EMAIL_HASH = hmac.new(b"s3cret", "é@x".encode(), "sha256").hexdigest()
HASHED_EMAIL_EDIT = [("N", b"value.email"), ("F", f'"{EMAIL_HASH}"'.encode())]
UNCHANGED = ("U", None)


class TemplateTests(unittest.TestCase):
    def test_filter(self):
        instance = Instance.from_directory("template/filter", '{"min":1000}')
        verdicts = instance.select(
            *map(make_envelope, ('{"amount":1000}', '{"amount":1000.5}', "{}"))
        )
        self.assertEqual((verdicts.kept_indexes, list(verdicts.failures)), ([1], [2]))

    def test_mapper(self):
        instance = Instance.from_directory("template/mapper", SECRET)
        output = instance.transform(make_envelope('{"email":"é@x"}'), make_envelope("{}"))
        self.assertEqual(
            (output.records, list(output.failures)),
            ([[UNCHANGED, *HASHED_EMAIL_EDIT], []], [1]),
        )

    def test_decoder(self):
        self.assertEqual(
            Instance.from_directory("template/decoder").decode(b"id=7;status=a=b", b"id"),
            [Ok(['{"id":"7","status":"a=b"}']), Err("a part has no `=`")],
        )

    def test_orders_example(self):
        order = '{"order_id":"o","amount":%s,"currency":"EUR","customer":{"id":7,"country":"DE"}}'
        instance = Instance.from_directory("examples/orders")
        self.assertEqual(
            get_payloads(
                instance.transform(make_envelope(order % "1000"), make_envelope(order % "1000.50"))
            ),
            ['{"order_id":"o","customer_id":7,"country":"DE","amount":1000.5,"currency":"EUR"}'],
        )


class ConformanceTests(unittest.TestCase):
    def run_mapper(self, op, value="{}"):
        return Instance.from_directory("conformance/mapper", SECRET).transform(
            make_envelope(value, op=op)
        )

    def test_filter(self):
        values = ("null", '{"amount":1e400}', '{"amount":1}', '{"amount":true}', "{}")
        instance = Instance.from_directory("conformance/filter", '{"min":1000}')
        verdicts = instance.select(*map(make_envelope, values), make_envelope(mode="fail"))
        self.assertEqual((verdicts.kept_indexes, list(verdicts.failures)), ([0, 1], [3, 4, 5]))
        self.assertEqual(verdicts.failures[5], "asked to fail")

    def test_mapper_values(self):
        for op, value, expected in (
            ("drop", "{}", []),
            ("echo", '{"a":[-0,1E+2]}', ['{"a":[-0.0,100.0]}']),
            ("echo", "null", ["null"]),
            ("wrap", '{"text":"a","n":1.10}', ['{"n":1.1,"text":"aé✓"}']),
            ("bytes", "{}", [b"\x00\xff\x10"]),
            ("explode", '{"items":[1.10,null,[]]}', ["1.1", "null", "[]"]),
            (
                "envelope",
                "{}",
                ['{"key":null,"topic":"t","partition":3,"offset":9,"timestamp":null}'],
            ),
        ):
            with self.subTest(op):
                output = self.run_mapper(op, value)
                self.assertEqual((get_payloads(output), output.failures), (expected, {}))
        self.assertEqual(self.run_mapper("tombstone").records, [[("T", None)]])

    def test_mapper_edits(self):
        expected = {
            "keep": [],
            "hash": HASHED_EMAIL_EDIT,
            "edit": [
                *(("N", b"value.card.last4"), ("F", b'"3456"')),
                ("f", b"value.card.number"),
                *(("N", b"value.copy"), ("F", b"1e400")),
            ],
            "meta": [
                ("K", b"k2"),
                *(("N", b"a"), ("H", b"1")),
                *(("N", b"b"), ("H", b"\x00\xff")),
                ("Z", b"c"),
                ("h", b"op"),
                ("S", b"1700000000000"),
                ("E", b"renamed"),
                *(("N", b"t"), ("G", b"v")),
            ],
            "binary-key": [("K", b"\x00\x04\xd2")],
            "no-key": [("k", None)],
        }
        value = '{"card":{"number":"123456"},"n":1e400,"email":"é@x"}'
        for op, edits in expected.items():
            with self.subTest(op):
                self.assertEqual(self.run_mapper(op, value).records, [[UNCHANGED, *edits]])

    def test_mapper_fails_and_logs(self):
        self.assertEqual(self.run_mapper("fail").failures, {0: "asked to fail"})
        self.assertEqual(list(self.run_mapper("other").failures), [0])
        with mock.patch("wasmweir_component.log.log") as log:
            self.assertEqual(self.run_mapper("log").records, [[UNCHANGED]])
        log.assert_called_once_with(Level.WARN, "hello from a module")

    def test_decoder(self):
        instance = Instance.from_directory("conformance/decoder")
        lines, empty, invalid = instance.decode(b"a\n\nb\r", b"", b"\xff")
        self.assertEqual(lines, Ok(['{"topic":"t","line":"a"}', '{"topic":"t","line":"b\\r"}']))
        self.assertEqual(empty, Ok([]))
        self.assertIsInstance(invalid, Err)
        for value in (None, Data_Text("1"), Data_Bytes(b"\xff")):
            results = instance.decode(b"a", headers=[Header("fail", value)])
            self.assertEqual(results, [Err("asked to fail")])
