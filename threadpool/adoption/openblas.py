"""Adopts the OpenBLAS of numpy's and scipy's wheels. openblas_jobs.c then runs its jobs."""

import ctypes
import itertools
import os
import platform
import re
from typing import Any

from . import _bridges
from .binaries import Variable, address_of, variables, version_numbers
from .report import Library

OLDEST, NEWEST = (0, 3, 28), (0, 3, 31)  # the first has the first hook; openblas_jobs.c relies on their job's layout
SYMBOLS = ["exec_blas_async", "exec_blas_async_wait", "blas_num_threads", *(f"{kind}laswp_plus" for kind in "sdcz")]
# For each type, what may be done to an operand: nothing, transposing, conjugating, or both.
FORMS = {"s": "nt", "d": "nt", "c": "ntrc", "z": "ntrc"}
PTHREADS = 1  # from openblas_get_parallel
IDLE_CYCLES = 1 << 19  # how long its own threads spin after an LU: about 0.2 ms, where they would spin for 100
LOCK = re.compile(r"(\w+\.)?(level3_lock|level3_wakeup|alloc_lock|server_lock|exec_queue_lock)(\.\d+)?")
FREE_THREADS = re.compile(r"(\w+\.)?CPU_AVAILABLE(\.\d+)?")


def adopt(path: str, library: ctypes.CDLL) -> Library:
    def function(name: str) -> Any:
        names = [f"{prefix}openblas_{name}{suffix}" for prefix in ("scipy_", "") for suffix in ("64_", "")]
        return next((library[name] for name in names if hasattr(library, name)), None)

    if not (get_config := function("get_config")):
        return Library("OpenBLAS", "", path, False, "it does not tell its version")
    get_config.restype = ctypes.c_char_p
    config = get_config().decode().split()
    version, set_hook = "".join(config[1:2]), function("set_threads_callback_function")
    if config[:1] != ["OpenBLAS"]:  # old ones give only their options
        return Library("OpenBLAS", "", path, False, "it does not tell its version")

    if not set_hook:
        return Library("OpenBLAS", version, path, False, "it has no hook for its threads, which came in 0.3.28")
    if not OLDEST <= version_numbers(version)[:3] <= NEWEST:
        return Library("OpenBLAS", version, path, False, "this version is not known")
    if platform.machine() != "x86_64":  # each processor has its own kernels, buffer sizes and threaded routines
        return Library("OpenBLAS", version, path, False, "only its build for x86-64 is known")
    # Other builds have options that the hook mishandles, and that they do not report, such as CONSISTENT_FPCSR.
    if not (
        get_config.__name__.startswith("scipy_")
        and function("get_parallel")() == PTHREADS
        and f"MAX_THREADS={_bridges.OPENBLAS_THREADS}" in config
        and all(hasattr(library, name) for name in SYMBOLS)
    ):
        return Library("OpenBLAS", version, path, False, "it is not the build of numpy's and scipy's wheels")
    if not _bridges.add_openblas(*(address_of(library, name) for name in SYMBOLS)):
        return Library("OpenBLAS", version, path, False, "the process has too many copies")

    if function("get_num_threads")() > _bridges.LANES:
        function("set_num_threads")(_bridges.LANES)
    set_hook(ctypes.c_void_p(_bridges.OPENBLAS_HOOK))
    _add_products(library)
    detail = "runs on our threads, except for LU"
    if not _tame_own_threads(path, library):
        detail += ", after which its own threads spin, as the file has no symbols"
    if (threads := function("get_num_threads")()) < _bridges.LANES:
        detail += f"; its own setting keeps it to {threads} of them"
    return Library("OpenBLAS", version, path, True, detail)


def _add_products(library: ctypes.CDLL) -> None:
    for kind, forms in FORMS.items():
        for left, right in itertools.product(forms, repeat=2):
            names = f"{kind}gemm_thread_{left}{right}", f"{kind}gemm_{left}{right}"
            if all(hasattr(library, name) for name in names):
                _bridges.add_openblas_product(*(address_of(library, name) for name in names))


def _tame_own_threads(path: str, library: ctypes.CDLL) -> bool:
    """Shortens their spin, and mends exit and a forked child. Its public way to the first must stop the threads, which
    hangs any LU in progress, and it has none to the others."""
    found = list(variables(path))
    offsets = {variable.name: variable.offset for variable in found}
    landmarks = ("blas_cpu_number", "blas_server_avail")
    if not offsets.keys() >= {"thread_timeout", *landmarks}:
        return False
    base, *others = {address_of(library, name) - offsets[name] for name in landmarks}
    if others:  # the file has been replaced since it was loaded
        return False
    timeout = ctypes.c_uint.from_address(base + offsets["thread_timeout"])
    timeout.value = min(timeout.value, IDLE_CYCLES)

    # Its destructor joins its threads and unmaps its buffers, even while a daemon thread is in a call. With this flag
    # clear it does nothing. The library stays loaded for good, so only exit would run it.
    for variable in found:
        if variable.name == "gotoblas_initialized":
            ctypes.memset(base + variable.offset, 0, variable.size)

    zeroed = [variable for variable in found if LOCK.fullmatch(variable.name) or variable.name == "blas_server_avail"]
    counts = [variable for variable in found if FREE_THREADS.fullmatch(variable.name)]
    os.register_at_fork(after_in_child=lambda: _forget_other_threads(base, zeroed, counts))
    return True


def _forget_other_threads(base: int, zeroed: list[Variable], counts: list[Variable]) -> None:
    """A thread that was in a product at the fork has left its locks held, and the child would wait for ever."""
    for variable in zeroed:
        ctypes.memset(base + variable.offset, 0, variable.size)
    for variable in counts:
        ctypes.c_long.from_address(base + variable.offset).value = _bridges.OPENBLAS_THREADS
