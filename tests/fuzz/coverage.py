"""Tells libFuzzer which branches of the runtime's Python have run, and which blocks of the native ops (coverage.c)."""

import ctypes
import gc
import sys
from pathlib import Path
from types import FunctionType

import atheris
import numpy as np

# These run alike for every model, so their branches would only cost time.
_PLUMBING = ("check", "ir", "matching", "plan", "ports", "predictor", "registry", "rewrite")


def _register(start, count):
    ctypes.CDLL(None)["__sanitizer_cov_8bit_counters_init"](ctypes.c_void_p(start), ctypes.c_void_p(start + count))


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
        # atheris's own hook allocates on each call, which is slow under AddressSanitizer. It also counts the calls,
        # which fills the corpus with ever larger models.
        self._taken = set()
        atheris._trace_branch = self._taken.add
        _instrument_python()
        self._counters = np.zeros(atheris._reserve_counter(), np.uint8)
        _register(self._counters.ctypes.data, len(self._counters))
        for name, module in sorted(sys.modules.items()):
            library = ctypes.CDLL(module.__file__) if name.startswith("oarlock.ops._") else None
            if hasattr(library, "oarlock_blocks_run"):
                start = ctypes.addressof(ctypes.c_char.in_dll(library, "oarlock_blocks_run"))
                _register(start, ctypes.c_int.in_dll(library, "oarlock_block_count").value)

    def clear(self):
        self._taken.clear()

    def report(self):
        self._counters[list(self._taken)] = 1
