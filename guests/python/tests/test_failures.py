import sys
import unittest
from datetime import UTC, datetime

from componentize_py_types import Ok

import wasmweir
from host import Instance, get_payloads, make_envelope, map_record
from wasmweir import Event, emit, emit_bytes, unchanged


def make_raising_function(error):
    def raise_error(_):
        raise error

    return raise_error


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError


class ExceptionTests(unittest.TestCase):
    def test_exception_fails_only_its_record_and_reports_line(self):
        instance = Instance.from_source(
            "import wasmweir\n"
            "@wasmweir.filter\n"
            "def keep(record, config):\n"
            "    return record.value['card'] > 1\n"
        )
        verdicts = instance.select(
            make_envelope('{"card":2}'), make_envelope("{}"), make_envelope('{"card":3}')
        )
        self.assertEqual(verdicts.kept_indexes, [0, 2])
        self.assertEqual(verdicts.failures, {1: "KeyError: 'card' (app.py:4)"})

    def test_exception_message_is_bounded_valid_utf8(self):
        for error, message in (
            (SystemExit(1), "SystemExit: 1"),
            (UnprintableError(), "UnprintableError"),
            (ValueError("\ud800"), "ValueError: \\ud800"),
            (wasmweir.Failure("x" * 9000), "x" * 300 + "..."),
            (
                ModuleNotFoundError("csv"),
                "ModuleNotFoundError: csv; import it at the top of app.py",
            ),
        ):
            self.assertEqual(map_record(make_raising_function(error)).failures, {0: message})

    def test_memory_error_propagates_to_host(self):
        with self.assertRaises(MemoryError):
            map_record(make_raising_function(MemoryError()))

    def test_failed_generator_emits_no_partial_output(self):
        def emit_then_raise(_):
            yield emit(1)
            raise ValueError

        output = map_record(emit_then_raise)
        self.assertEqual((output.kept_indexes, output.failures), ([], {0: "ValueError"}))

    def test_undeclared_field_raises_instead_of_returning_none(self):
        keep = wasmweir.filter(reads=["key"])(lambda record, config: record.value is None)
        self.assertIn("add it to `reads`", Instance(keep).select('{"key":"k"}').failures[0])


class InvalidResultTests(unittest.TestCase):
    def test_filter_must_return_bool(self):
        instance = Instance(wasmweir.filter(lambda record, config: record.value))
        verdicts = instance.select(*map(make_envelope, ("true", "false", "1", "null", '"secret"')))
        self.assertEqual(verdicts.kept_indexes, [0])
        self.assertEqual(list(verdicts.failures), [2, 3, 4])
        self.assertEqual(verdicts.failures[4], "TypeError: a filter's result must be bool, not str")

    def test_rejects_invalid_results_and_arguments(self):
        invalid_mappers = (
            *(lambda _, result=result: result for result in ({}, "", b"", 1, True, [None], [{}])),
            lambda _: Event({"secret": 1}),
            lambda _: unchanged().set_field("value.a", "secret\ud800"),
            lambda _: emit_bytes("secret"),
            lambda _: emit_bytes(3),
            lambda _: unchanged().set_field(1, 1),
            lambda _: unchanged().remove_field(None),
            lambda _: unchanged().set_key(7),
            lambda _: unchanged().set_key("secret\ud800"),
            lambda _: unchanged().set_header("a", 1),
            lambda _: unchanged().set_header(b"secret", "b"),
            lambda _: unchanged().remove_header(None),
            lambda _: unchanged().set_timestamp(2**63),
            lambda _: unchanged().set_timestamp(-(2**63) - 1),
            lambda _: unchanged().set_timestamp(1.5),
            lambda _: unchanged().set_timestamp(True),
            lambda _: unchanged().set_timestamp(datetime(2026, 1, 1)),
            lambda _: unchanged().set_name(None),
            lambda _: unchanged().set_tag("a", 1),
            lambda _: emit(wasmweir.hmac_sha256("key", None)),
            lambda _: emit(wasmweir.sha256("secret\ud800")),
        )
        for index, invalid_mapper in enumerate(invalid_mappers):
            with self.subTest(index):
                output = map_record(invalid_mapper)
                self.assertEqual(output.kept_indexes, [])
                self.assertRegex(output.failures[0], "^(TypeError|ValueError)")
                self.assertNotIn("secret", output.failures[0])

    def test_converts_aware_datetime_to_timestamp(self):
        timestamp = datetime(2023, 11, 14, 22, 13, 20, 123999, tzinfo=UTC)
        output = map_record(lambda _: unchanged().set_timestamp(timestamp))
        self.assertEqual(output.records, [[("U", None), ("S", b"1700000000123")]])

    def test_decoder_list_is_one_value_and_none_is_error(self):
        results = {b"list": [1, 2], b"none": None, b"bytes": b""}
        instance = Instance(wasmweir.decoder(lambda record, config: results[record.value]))
        as_list, as_none, as_bytes = instance.decode(*results)
        self.assertEqual(as_list, Ok(["[1,2]"]))
        self.assertIn("not return None", as_none.value)
        self.assertEqual(as_bytes.value, "TypeError: bytes cannot be written as JSON")


class OversizedIntegerTests(unittest.TestCase):
    def test_oversized_integer_fails_only_its_record(self) -> None:
        digits = "9" * sys.get_int_max_str_digits()
        batch = [make_envelope(f'{{"a":[{text}]}}') for text in ("1", digits + "9", digits)]
        expected_failures = {1: "the record has an integer with too many digits for Python"}

        mapper = wasmweir.mapper(reads=["value.a"])(lambda record, _: emit(record.value["a"]))
        output = Instance(mapper).transform(*batch)
        self.assertEqual(get_payloads(output), ["[1]", f"[{digits}]"])
        self.assertEqual(output.failures, expected_failures)

        verdicts = Instance(wasmweir.filter(lambda record, _: True)).select(*batch)
        self.assertEqual((verdicts.kept_indexes, verdicts.failures), ([0, 2], expected_failures))
