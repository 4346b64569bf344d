"""The component that componentize-py builds around the user's `app.py`.

This runs at build time, and the component starts from a snapshot of the result. componentize-py
then calls the names here that match the exported interfaces: `Setup` and, for example, `Mapper`.
"""

import gc
import logging
from functools import partial
from importlib import import_module

from wit_world import exports

from .preload import preload_modules
from .setup import Module

preload_modules()
# The host's log level filters the output, unless the app sets its own level.
logging.getLogger().setLevel(logging.DEBUG)

_module = Module(import_module("app"))
_kind = _module.declaration.kind
if not hasattr(exports, _kind.title()):
    raise TypeError(f"app.py defines a {_kind}, but `kind` in module.toml is different")

# Only this kind's adapters are imported: the decoder's needs bindings that only its world has.
_adapters = import_module(".batch" if _kind in ("filter", "mapper") else f".{_kind}", __name__)
globals()["Setup"] = lambda: _module
for _interface in ("Processor", "Migration") if _kind == "processor" else (_kind.title(),):
    globals()[_interface] = partial(getattr(_adapters, _interface), _module)

# Exclude the snapshot from cycle collection, and collect rarely: reference counting frees batches.
gc.collect()
gc.freeze()
gc.set_threshold(20_000)
