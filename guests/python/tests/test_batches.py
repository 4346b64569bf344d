import unittest
from collections import OrderedDict
from decimal import Decimal
from http import HTTPStatus

import wasmweir
from host import Instance, get_payloads, make_envelope, map_record
from wasmweir import emit


class InputTests(unittest.TestCase):
    def test_batch_without_records_or_columns(self) -> None:
        instance = Instance(wasmweir.filter(reads=[])(lambda record, _: True))
        self.assertEqual(instance.select().records, [])
        self.assertEqual(instance.select(make_envelope(), make_envelope()).kept_indexes, [0, 1])

    def test_number_keeps_its_exact_value(self) -> None:
        for text in (
            *("9007199254740993", "-18446744073709551616", "0.10000000000000000001", "1.10"),
            *("9007199254740993.0", "1e400", "1e-400", "1E+2", "-0", "1e23"),
        ):
            with self.subTest(text):
                output = map_record(lambda value: [emit(value), emit(Decimal(str(value)))], text)
                self.assertEqual(list(map(Decimal, get_payloads(output))), [Decimal(text)] * 2)


class EmitTests(unittest.TestCase):
    def assert_emits(self, value: object, expected_code: str, expected_json: str) -> None:
        output = map_record(lambda _: emit(value))
        self.assertEqual([code for code, _ in output.records[0]], [expected_code])
        self.assertEqual(get_payloads(output), [expected_json])

    def test_builtin_types_are_pickled_without_memo(self) -> None:
        shared = ["é", (1.5, None)]
        self.assert_emits([shared, {1: shared}], "P", '[["é",[1.5,null]],{"1":["é",[1.5,null]]}]')

    def test_other_types_are_written_as_json(self) -> None:
        self.assert_emits([Decimal("1.10")], "J", "[1.10]")
        self.assert_emits({"a": OrderedDict(b=HTTPStatus.OK)}, "J", '{"a":{"b":200}}')
        self.assertEqual(
            map_record(lambda _: emit([len])).failures,
            {0: "TypeError: builtin_function_or_method cannot be written as JSON"},
        )

    def test_large_value_does_not_affect_next_event(self) -> None:
        text = "x" * 200_000
        self.assert_emits([text, text], "P", f'["{text}","{text}"]')
        self.assert_emits(1, "P", "1")
        self.assert_emits([text, Decimal(1)], "J", f'["{text}",1]')
        self.assert_emits(2, "P", "2")

    def test_cyclic_value_does_not_affect_next_event(self) -> None:
        cyclic_list: list[object] = []
        cyclic_list.append(cyclic_list)
        for _ in range(3):
            self.assertIn("RecursionError", map_record(lambda _: emit(cyclic_list)).failures[0])
            self.assert_emits([[1]], "P", "[[1]]")

    def test_maximum_depth_value_round_trips(self) -> None:
        for number in ("1", "1e400"):
            text = '{"a":[' * 128 + number + "]}" * 128
            self.assertEqual(get_payloads(map_record(emit, text)), [text])

    def test_later_mutation_does_not_affect_event(self) -> None:
        value = [1]
        event = emit(value)
        value.append(2)
        self.assertEqual(event, emit([1]))

    def test_events_compare_by_json_and_edits(self) -> None:
        self.assertEqual(emit((1,)).set_key("k"), emit([Decimal(1)]).set_key(b"k"))
        self.assertNotEqual(emit(1), emit(1).set_key("k"))
        self.assertNotEqual(emit(1), emit(True))
        self.assertNotEqual(emit(float("nan")), emit(None))
        self.assertIn('{"a":1}', repr(emit({"a": 1})))
