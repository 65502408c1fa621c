"""Adopts GNU's OpenMP runtime, and numba through it. openmp_regions.c then brackets each parallel region."""

import ctypes
import os
import re
from pathlib import Path
from typing import Any

from . import _bridges
from .binaries import address_of, version_numbers
from .report import Library

FUNCTIONS = ("GOMP_parallel", "omp_get_max_threads", "omp_in_parallel")
# How often an idle thread polls: libgomp's default, which is milliseconds; its default on a crowded machine, which it
# keeps beside the first; and ours, which is about as long as a helper spins.
DEFAULT_SPINS, CROWDED_SPINS, SPINS = 300_000, 100, 5_000
NEWEST = (6, 0, 1)  # the latest symbol version, GCC 16's, in which those values are known to be the spin counts


class Runtime:
    """One copy of libgomp."""

    def __init__(self, path: str, library: ctypes.CDLL) -> None:
        self._path, self._wrapper, self._users = path, 0, 0
        self._searched: set[str] = set()
        # Intel's and LLVM's runtimes are often installed under GNU's name.
        if hasattr(library, "__kmpc_fork_call") or not all(hasattr(library, name) for name in FUNCTIONS):
            self._refusal = "it is not a runtime of GNU's that is known"
            return
        self._parallel, *others = (address_of(library, name) for name in FUNCTIONS)
        self._wrapper = _bridges.wrap_openmp(self._parallel, *others)
        if not self._wrapper:
            self._refusal = "the process has too many copies"
            return
        if library.omp_get_max_threads() > _bridges.LANES:
            library.omp_set_num_threads(_bridges.LANES)
        # It reads its settings once, as it loads, and has no function or symbol for this one.
        self._spins = _is_known(path) and _bridges.find_variable(os.fsencode(path), DEFAULT_SPINS, CROWDED_SPINS)
        if self._spins:
            ctypes.c_uint64.from_address(self._spins).value = SPINS

    def take_regions_of(self, paths: list[str]) -> None:
        for path in paths:
            if self._wrapper and path not in self._searched and path != self._path:
                self._searched.add(path)
                if _bridges.redirect(os.fsencode(path), self._parallel, self._wrapper):
                    self._users += 1

    def report(self) -> Library:
        if not self._wrapper:
            return Library("OpenMP", "", self._path, False, self._refusal)
        idle = "soon sleep" if self._spins else "spin as OMP_WAIT_POLICY and GOMP_SPINCOUNT say"
        detail = f"regions take permits, and idle threads {idle} (libraries that use it so far: {self._users})"
        return Library("OpenMP", "", self._path, True, detail)


def _is_known(path: str) -> bool:
    try:
        versions = re.findall(rb"GOMP_([\d.]+)\0", Path(path).read_bytes())
    except OSError:  # it has been deleted since it was loaded
        return False
    return bool(versions) and all(version_numbers(version.decode()) <= NEWEST for version in versions)


def limit_later_runtimes() -> None:
    """They would count the CPUs, and know nothing of a quota. Only this variable reaches every thread."""
    if len(os.sched_getaffinity(0)) > _bridges.LANES:
        os.environ.setdefault("OMP_NUM_THREADS", str(_bridges.LANES))


def report_numba(numba: Any, openmp_is_adopted: bool) -> Library:
    try:
        layer = numba.threading_layer()
    except ValueError:
        adopted, detail = False, "it has started no threads yet, and will be adopted if it chooses OpenMP"
    else:
        adopted = layer == "omp" and openmp_is_adopted
        detail = "runs on OpenMP" if adopted else f"its threading layer, {layer}, has no hook; GNU's omp has"
    return Library("numba", numba.__version__, numba.__file__, adopted, detail)
