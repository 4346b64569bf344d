import copy
import json
import random
import unittest
from collections import OrderedDict
from decimal import Decimal
from http import HTTPStatus

from wasmweir import parse_json, to_json

NUMBERS = (
    *("9007199254740993", "18446744073709551616", "0.10000000000000000001", "1.10", "1e400"),
    *("-0", "-0.0", "-0e1", "1E+2", "1.0", "0.00001", "12.5", "0", "-7"),
)


class NumberTests(unittest.TestCase):
    def test_unmodified_number_round_trips(self):
        for number in NUMBERS:
            for template in ("%s", "[%s]", '{"a":%s,"b":"x"}', '{"a":[1,{"b":%s}]}'):
                text = template % number
                with self.subTest(text):
                    self.assertEqual(to_json(parse_json(text)), text)
                    self.assertEqual(to_json(copy.deepcopy(parse_json(text))), text)

    def test_fraction_of_any_length_round_trips(self):
        rng = random.Random(1)
        for _ in range(20_000):
            integer_part = rng.randrange(10 ** rng.randrange(19))
            fraction = "".join(rng.choices("0000123456789", k=rng.randrange(1, 19)))
            text = f"{rng.choice(('', '-'))}{integer_part}.{fraction}"
            self.assertEqual(to_json(parse_json(text)), text)

    def test_exact_number_behaves_as_builtin_number(self):
        for text in NUMBERS:
            with self.subTest(text):
                exact, plain = parse_json(text), json.loads(text)
                self.assertIsInstance(exact, type(plain))
                self.assertEqual((exact, hash(exact)), (plain, hash(plain)))
                self.assertIs(type(exact + 1), type(plain))

    def test_arithmetic_discards_source_text(self):
        self.assertEqual(to_json([parse_json("1.10") * 2, parse_json("-0") + 1]), "[2.2,1]")

    def test_preserves_negative_zero_surrounded_by_whitespace(self):
        self.assertEqual(to_json(parse_json("[ -0\n]")), "[-0]")

    def test_decimal_conversion_is_exact(self):
        self.assertEqual(to_json({"a": Decimal(str(parse_json("1.10"))) * 3}), '{"a":3.30}')


class SerializationTests(unittest.TestCase):
    def test_output_is_compact_ordered_and_unescaped(self):
        value = {"z": 'é✓<>&\u2028"\\\n\x00', "a": [True, None]}
        self.assertEqual(to_json(value), '{"z":"é✓<>&\u2028\\"\\\\\\n\\u0000","a":[true,null]}')

    def test_flat_and_nested_values_match_json_dumps(self):
        flat = {1: 2, None: 0.5, False: "x"}
        for value in (flat, {**flat, "a": (1, [])}, OrderedDict(a=HTTPStatus.OK), {}, [[], {}]):
            with self.subTest(value):
                self.assertEqual(to_json(value), json.dumps(value, separators=(",", ":")))

    def test_every_member_type_matches_json_dumps(self):
        value = dict(enumerate(("x", 1, 1e22, -0.0, True, False, None, {}, [], HTTPStatus.OK)))
        self.assertEqual(to_json(value), json.dumps(value, separators=(",", ":")))

    def test_equal_keys_of_different_types_serialize_differently(self):
        serialized = [to_json({name: 0}) for name in (1, True, 1.0, "1")]
        self.assertEqual(serialized, ['{"1":0}', '{"true":0}', '{"1.0":0}', '{"1":0}'])

    def test_rejects_unserializable_values(self):
        cyclic_list = []
        cyclic_list.append(cyclic_list)
        nan, inf = float("nan"), float("inf")
        for value in (
            nan,
            [inf],
            {"a": nan},
            {"a": -inf},
            Decimal(nan),
            {1},
            b"x",
            {(): 1},
            cyclic_list,
        ):
            with (
                self.subTest(type(value)),
                self.assertRaises((TypeError, ValueError, RuntimeError)),
            ):
                to_json(value)

    def test_rejects_unpaired_surrogate_without_quoting_it(self):
        for value in ("\ud800", {"\ud800": 1}, [["\ud800"]]):
            with self.assertRaisesRegex(ValueError, "^the value has an unpaired surrogate$"):
                to_json(value)

    def test_maximum_depth_value_round_trips(self):
        for text in ('{"a":[' * 128 + "1.10" + "]}" * 128, '{"a":' * 256 + "1.10" + "}" * 256):
            self.assertEqual(to_json(parse_json(text)), text)
