import logging
import subprocess
import sys
import unittest
from unittest import mock

from componentize_py_types import Err
from wit_world.imports.logging import Level

import wasmweir
from host import ROOT, Instance, build_component, map_record


def make_accept_all_filter(**options):
    return wasmweir.filter(**options)(lambda record, config: True)


class DeclarationTests(unittest.TestCase):
    def test_init_returns_declared_paths(self):
        self.assertIsNone(Instance(make_accept_all_filter()).reads)
        self.assertEqual(Instance(make_accept_all_filter(reads=())).reads, [])
        self.assertEqual(Instance(make_accept_all_filter(reads=("key",))).reads, ["key"])

    def test_invalid_declaration_fails_build(self):
        for invalid_declaration, message in (
            (build_component, "it has 0"),
            (
                lambda: build_component(one=make_accept_all_filter(), two=make_accept_all_filter()),
                "it has 2",
            ),
            (lambda: make_accept_all_filter(reads="value.amount"), "a list of paths"),
            (lambda: wasmweir.decoder(reads=["value"]), "no `reads`"),
        ):
            with self.subTest(message), self.assertRaisesRegex(TypeError, message):
                invalid_declaration()

    def test_decorated_function_remains_callable(self):
        function = wasmweir.mapper(lambda record, config: wasmweir.emit(record.value + 1))
        self.assertEqual(function(wasmweir.Record(value=1), {}), wasmweir.emit(2))


class ConfigTests(unittest.TestCase):
    def test_init_reports_all_config_errors(self):
        function = make_accept_all_filter(config={"min": float, "secret": str})
        Instance(function, '{"min":1,"secret":"","other":1}')
        Instance(function, '{"min":1.50,"secret":""}')
        for config, message in (
            ("{", "config cannot be parsed as JSON"),
            ("[]", "config must be a table"),
            ('{"min":true}', "config.min must be a number; config.secret is missing"),
            ('{"min":1,"secret":2}', "config.secret must be str"),
        ):
            with self.subTest(config):
                with self.assertRaises(Err) as caught:
                    Instance(function, config)
                self.assertEqual(caught.exception.value, message)


class LoggingTests(unittest.TestCase):
    def test_forwards_each_log_level_to_host(self):
        def log_each_level(_):
            for level in (logging.DEBUG, logging.INFO, logging.WARNING, logging.CRITICAL):
                logging.getLogger("app").log(level, "%s", "é\ud800")

        build_component(function=make_accept_all_filter())
        with mock.patch("wasmweir_component.log.log") as log:
            map_record(log_each_level)
        self.assertEqual(log.call_args_list, [mock.call(level, "é\\ud800") for level in Level])


NO_RUNTIME_IMPORTS_SCRIPT = r"""
import sys
sys.modules["_hashlib"] = None  # The component has no OpenSSL.
import collections, datetime, hmac, re, traceback
import host, wasmweir
instance = host.Instance(wasmweir.mapper(lambda record, config: wasmweir.emit(record.value)))
sys.meta_path.clear()

hmac.new(b"k", b"m", "sha256").hexdigest()
wasmweir.hmac_sha256(b"\xff", "m")
wasmweir.sha256(b"\xff")
assert not instance.transform(host.make_envelope("1e400"), host.make_envelope("1")).failures
datetime.datetime.strptime("2026-07-29", "%Y-%m-%d").strftime("%B")
for encoding in ("cp1252", "latin-1", "iso-8859-15", "utf-16", "utf-8-sig", "cp037", "idna"):
    "é".encode(encoding)
collections.Counter("abb").most_common(1)
re.compile(r"\N{EM DASH}")
try:
    wasmweir.emitt
except AttributeError:
    traceback.format_exc()
"""


class PreloadTests(unittest.TestCase):
    def test_common_calls_import_nothing_at_run_time(self):
        subprocess.run(
            [sys.executable, "-c", NO_RUNTIME_IMPORTS_SCRIPT], cwd=ROOT / "tests", check=True
        )
