import json
import math
import sys
import unittest
from datetime import UTC, datetime
from decimal import Decimal

from componentize_py_types import Err

import wasmweir
from host import Instance, convert_pickle_to_json, format_operations, make_envelope, map_record
from wasmweir import emit


def run_functions(*functions, text=None, timer=None):
    """Call each `function(state)` for one record of the same key, in one batch."""
    processor = wasmweir.processor(lambda record, state, config: functions[record.value](state))
    records = [("a", 0, make_envelope(str(index))) for index in range(len(functions))]
    return Instance(processor).process(*records, states={"a": (text, timer)})


def emit_state(state):
    return emit([state.value, state.timer])


def make_setter(value):
    return lambda state: setattr(state, "value", value)


def do_nothing(*_):
    return None


class StateTests(unittest.TestCase):
    def test_writes_only_changes(self):
        output = run_functions(
            do_nothing,
            lambda state: state.value.append(2),
            lambda state: state.set_timer(datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)),
            lambda state: state.set_timer(1000),
            *map(make_setter, (1, 1, 1.0, True)),
            wasmweir.State.clear,
            wasmweir.State.clear,
            text="[1]",
        )
        self.assertEqual(
            format_operations(output),
            ["", "V[1,2]", "W1000", "", "V1", "", "V1.0", "Vtrue", "Vnull w", ""],
        )

    def test_next_record_gets_value_as_if_it_were_stored(self):
        shared = []
        output = run_functions(
            make_setter({1: (shared, shared)}),
            lambda state: state.value["1"][0].append(Decimal("1.10")),
            emit_state,
        )
        self.assertEqual(format_operations(output)[2], 'J[{"1":[[1.10],[]]},null]')
        self.assertEqual(shared, [])

    def test_keeps_exact_numbers(self):
        output = run_functions(
            lambda state: state.value.append(2**64 + 1), text="[1e400,0.10000000000000000001]"
        )
        self.assertEqual(
            format_operations(output), ["V[1e400,0.10000000000000000001,18446744073709551617]"]
        )

    def test_stores_changes_of_generator_and_keeps_earlier_events(self):
        def append_twice(state):
            for item in (1, 2):
                yield emit(state.value)
                state.value.append(item)

        output = run_functions(append_twice, text="[]")
        self.assertEqual(format_operations(output), ["J[] J[1] V[1,2]"])

    def test_failure_restores_state_for_later_records(self):
        for message, fail in (
            ("ZeroDivisionError", lambda state: 1 / 0),
            ("a processor's result must be an event", lambda state: 1),
            ("Out of range float", lambda state: emit({"n": math.nan})),
            ("set cannot be written", lambda state: emit([{1}])),
            ("unpaired surrogate", lambda state: emit("\ud800")),
            ("must be int or datetime", lambda state: state.set_timer(1.5)),
            ("AttributeError", lambda state: setattr(state, "timer", 1)),
            ("state.value cannot be stored", make_setter(math.inf)),
            ("state.value cannot be stored: bytes", make_setter([b""])),
            ("state.value cannot be stored", lambda state: state.value.append(state.value)),
        ):

            def mutate_and_fail(state, fail=fail):
                state.value.append(3)
                state.set_timer(9)
                return fail(state)

            with self.subTest(message):
                output = run_functions(
                    lambda state: state.value.append(2),
                    mutate_and_fail,
                    emit_state,
                    text="[1]",
                    timer=5,
                )
                self.assertEqual(format_operations(output), ["V[1,2]", "", "J[[1,2],5]"])
                self.assertIn(message, output.failures[1])

    def test_rejects_projection_in_state(self):
        for select in (lambda r: r.value, lambda r: {"a": [r.value]}, lambda r: r.headers):

            @wasmweir.processor(reads=["value.id", "headers.a"])
            def store(record, state, config, select=select):
                state.value = select(record)

            output = Instance(store).process(("a", 0, make_envelope('{"id":1}')))
            self.assertRegex(output.failures[0], "state.value .* only the paths in `reads`")

    def test_oversized_integer_fails_only_its_record(self):
        values = ("1", "9" * (sys.get_int_max_str_digits() + 1), "2")
        processor = wasmweir.processor(lambda record, state, config: emit(record.value))
        output = Instance(processor).process(*(("a", 0, make_envelope(text)) for text in values))
        self.assertEqual(format_operations(output), ["J1", "", "J2"])
        self.assertIn("too many digits", output.failures[1])

    def test_pickling_is_enabled_after_batch(self):
        run_functions(emit_state)
        [[(code, operand)]] = map_record(emit, "[1]").records
        self.assertEqual((code, convert_pickle_to_json(operand)), ("P", "[1]"))


class DeclarationTests(unittest.TestCase):
    def test_defaults(self):
        instance = Instance(wasmweir.processor(do_nothing))
        migration = instance.create_migration()
        self.assertEqual((migration.get_state_version(), migration.can_migrate()), (1, False))
        with self.assertRaises(Err):
            migration.migrate(1, "1")
        self.assertIn("`on_timer`", instance.fire_timer("a", 5, "1").failures[0])

    def test_rejects_invalid_state_version(self):
        for version in (0, 2**32, "2", 2.0, True):
            with self.subTest(version), self.assertRaisesRegex(TypeError, "state_version"):
                wasmweir.processor(state_version=version)

    def test_rejects_second_timer_or_migrate_function(self):
        processor = wasmweir.processor(do_nothing)
        for decorator in (processor.on_timer, processor.migrate):
            self.assertIs(decorator(do_nothing), do_nothing)
            with self.assertRaisesRegex(TypeError, "only one"):
                decorator(do_nothing)

    def test_processor_remains_callable(self):
        processor = wasmweir.processor(lambda record, state, config: emit_state(state))
        state = wasmweir.State(value=1, timer=2)
        self.assertEqual(processor(wasmweir.Record(), state, {}), emit([1, 2]))


class ModuleTests(unittest.TestCase):
    def test_template(self):
        instance = Instance.from_directory("template/processor", '{"limit":1000}')
        payments = (("a", 400), ("b", 900), ("a", 700))
        output = instance.process(
            *((key, 7, make_envelope(f'{{"amount":{amount}}}')) for key, amount in payments)
        )
        self.assertEqual(
            format_operations(output),
            ["V400 W3600007", "V900 W3600007", 'J{"account":"a","total":1100} V1100'],
        )
        self.assertEqual(format_operations(instance.fire_timer("a", 9, "1100")), ["Vnull"])

    def test_totals_example(self):
        record = ("a", 0, make_envelope('{"order_id":"o","amount":1.5}'))
        output = Instance.from_directory("examples/totals").process(record, record)
        self.assertEqual(
            format_operations(output),
            ['J{"order_id":"o","total":1.5} V1.5', 'J{"order_id":"o","total":3.0} V3.0'],
        )

    def test_conformance_operations(self):
        steps = (
            ("get", {}, 'J{"key":"é","time":7,"state":null,"timer":null}'),
            ("add", {"n": 1}, 'J{"total":1} V{"total":1}'),
            ("timer", {"at": 9}, "W9"),
            ("fail", {}, ""),
            ("get", {}, 'J{"key":"é","time":7,"state":{"total":1},"timer":9}'),
            ("timer", {}, "w"),
            ("set", {"state": 9007199254740993}, "V9007199254740993"),
            ("keep", {}, 'U V{"total":0}'),
            ("clear", {}, "Vnull"),
        )
        output = Instance.from_directory("conformance/processor").process(
            *(("é", 7, make_envelope(json.dumps(value), op=op)) for op, value, _ in steps)
        )
        self.assertEqual(format_operations(output), [expected for _, _, expected in steps])
        self.assertEqual(output.failures, {3: "requested failure"})

    def test_conformance_timer_and_migration(self):
        instance = Instance.from_directory("conformance/processor")
        self.assertEqual(
            format_operations(instance.fire_timer("a", 9, "1")),
            ['J{"key":"a","time":9,"state":1,"timer":null} Vnull'],
        )
        migration = instance.create_migration()
        self.assertEqual((migration.get_state_version(), migration.can_migrate()), (2, True))
        self.assertEqual(migration.migrate(1, "1e400"), '{"total":1e400}')
        with self.assertRaises(Err) as caught:
            migration.migrate(0, "7")
        self.assertEqual(caught.exception.value, "unknown state version 0")
