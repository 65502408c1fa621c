"""Tells libFuzzer which branches of the runtime's Python have run, and which blocks of the native ops (coverage.c)."""

import ctypes
import gc
import re
import sys
from pathlib import Path
from types import FunctionType

import atheris
import numpy as np

from oarlock.runtime.lower.discover import import_modules

# These run alike for every model, so their branches would only cost time.
_PLUMBING = ("check", "ir", "matching", "plan", "ports", "predictor", "registry", "rewrite")


def _register(counters):
    start, stop = (ctypes.c_void_p(counters.ctypes.data + offset) for offset in (0, len(counters)))
    ctypes.CDLL(None)["__sanitizer_cov_8bit_counters_init"](start, stop)


def _native_counters():
    for name, module in sorted(sys.modules.items()):
        library = ctypes.CDLL(module.__file__) if re.match(r"oarlock\.ops\.\w+\._", name) else None
        if hasattr(library, "oarlock_blocks_run"):
            count = ctypes.c_int.in_dll(library, "oarlock_block_count").value
            yield np.frombuffer((ctypes.c_uint8 * count).in_dll(library, "oarlock_blocks_run"), np.uint8)


def _instrument_python():
    folders = tuple(str(Path(sys.modules[f"oarlock.{name}"].__file__).parent) for name in ("runtime", "ops"))
    functions = [each for each in gc.get_objects() if type(each) is FunctionType]
    patched = {}
    for function in functions:
        code = function.__code__
        if code.co_filename.startswith(folders) and Path(code.co_filename).stem not in _PLUMBING:
            if id(code) not in patched:  # tracing comparisons is no help to edits that never see the bytes
                patched[id(code)] = code, atheris.patch_code(code, trace_dataflow=False)
            function.__code__ = patched[id(code)][1]


class Coverage:
    """Of the modules that have been imported."""

    def __init__(self):
        self._taken = set()
        import_modules("oarlock.runtime.passes")  # a load imports some only once a graph needs them
        _instrument_python()
        self._branches, self._blocks = np.zeros(atheris._reserve_counter(), np.uint8), list(_native_counters())
        for counters in (self._branches, *self._blocks):
            _register(counters)

    def begin(self):
        # atheris's own hook allocates on each call, which is slow under AddressSanitizer. It also counts the calls,
        # which fills the corpus with ever larger models.
        atheris._trace_branch = self._taken.add  # not once for all, since Fuzz() installs its own
        self._taken.clear()

    def report(self):
        """At the end of an execution. libFuzzer clears the counters before the next."""
        self._branches[list(self._taken)] = 1

    def withhold(self):
        self._taken.clear()
        for counters in self._blocks:
            counters.fill(0)
