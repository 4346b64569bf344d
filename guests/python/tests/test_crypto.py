import hashlib
import hmac
import unittest
from itertools import product
from unittest import mock

from wit_world.imports import crypto
from wit_world.imports.types import Data_Text

import wasmweir
from host import Instance
from wasmweir import _crypto

# Each argument, with the bytes that it represents.
ARGUMENTS = (("", b""), ("é", b"\xc3\xa9"), (b"\xc3\xa9", b"\xc3\xa9"), (b"\xff", b"\xff"))


class CryptoTests(unittest.TestCase):
    def setUp(self) -> None:
        Instance(wasmweir.filter(lambda record, config: True))

    def assert_matches_standard_library(self) -> None:
        for (secret, secret_bytes), (text, text_bytes) in product(ARGUMENTS, repeat=2):
            self.assertEqual(wasmweir.sha256(text), hashlib.sha256(text_bytes).hexdigest())
            expected = hmac.new(secret_bytes, text_bytes, "sha256").hexdigest()
            self.assertEqual(wasmweir.hmac_sha256(secret, text), expected)

    def test_matches_standard_library_with_host(self) -> None:
        self.assert_matches_standard_library()

    def test_matches_standard_library_without_host(self) -> None:
        with mock.patch.multiple(_crypto, host_sha256=None, host_hmac_sha256=None):
            self.assert_matches_standard_library()

    def test_passes_utf8_bytes_to_host_as_text(self) -> None:
        with mock.patch.multiple(crypto, sha256=mock.DEFAULT, hmac_sha256=mock.DEFAULT) as imports:
            wasmweir.sha256(b"m")
            wasmweir.hmac_sha256(b"k", "m")
        imports["sha256"].assert_called_once_with(Data_Text("m"))
        imports["hmac_sha256"].assert_called_once_with(Data_Text("k"), Data_Text("m"))
