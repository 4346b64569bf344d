import unittest
from unittest import mock

from componentize_py_types import Err
from wit_world.imports import tables

import wasmweir
from host import get_payloads, map_record
from wasmweir import _table


def look_up(key):
    return wasmweir.emit(wasmweir.table("customers").get(key, "missing"))


class HostTests(unittest.TestCase):
    def test_passes_the_key_as_text_and_keeps_exact_numbers(self) -> None:
        row = '{"id":9007199254740993,"rate":0.10000000000000000001}'
        for key, expected in (
            ("42", "42"),
            ('"42"', "42"),
            ("42.0", "42"),
            ("-0", "0"),
            ('"é"', "é"),
        ):
            with mock.patch.object(tables, "get", return_value=row) as get:
                self.assertEqual(get_payloads(map_record(look_up, key)), [row])
            get.assert_called_once_with("customers", expected)

    def test_returns_the_default_only_for_a_miss(self) -> None:
        for row, expected in ((None, '"missing"'), ("null", "null"), ("0", "0")):
            with mock.patch.object(tables, "get", return_value=row):
                self.assertEqual(get_payloads(map_record(look_up, "1")), [expected])

    def test_fails_the_record_with_the_host_error(self) -> None:
        with mock.patch.object(tables, "get", side_effect=Err("not listed")):
            self.assertEqual(map_record(look_up, "1").failures, {0: "not listed"})

    def test_rejects_other_key_types(self) -> None:
        for key in ("true", "null", "1.5", "1.00000000000000000001", "1e400", "[1]"):
            self.assertIn("must be a string or an integer", map_record(look_up, key).failures[0])


@mock.patch.object(_table, "get_row_json", _table._get_test_row)
class WithoutHostTests(unittest.TestCase):
    def test_reads_the_rows_that_a_test_sets(self) -> None:
        wasmweir.set_table_rows("customers", {42: {"tier": "gold"}})
        self.assertEqual(wasmweir.table("customers").get("42"), {"tier": "gold"})
        self.assertIsNone(wasmweir.table("customers").get(43))

    def test_rejects_a_table_without_rows(self) -> None:
        with self.assertRaisesRegex(wasmweir.Failure, "top-level code must not read a table"):
            wasmweir.table("orders").get(1)
