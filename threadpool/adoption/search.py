"""Finds the libraries that have threads, now and after each import that can bring one, and adopts each once."""

import os
import re
import sys
import threading
from importlib.machinery import ExtensionFileLoader, ModuleSpec

from ..native.import_watch import after_import
from . import _bridges, joblib_backend, openblas, opencv, openmp
from .binaries import reopen
from .report import Library

# Each module's adopter, and an attribute that it has only once it is ready.
MODULES = {"cv2": (opencv.adopt, "getNumThreads"), "joblib": (joblib_backend.adopt, "register_parallel_backend")}
OPENBLAS, GNU_OPENMP = re.compile(r"lib(scipy_)?openblas"), re.compile(r"libgomp\b")
WITHOUT_HOOK = {
    "OpenMP": re.compile(r"lib(omp|iomp5)\b"),
    "MKL": re.compile(r"libmkl_rt\b"),
    "BLIS": re.compile(r"libblis\b"),
    "oneTBB": re.compile(r"libtbb\b"),
}

# Nothing is imported under the lock, since a thread that waits for it may be in the middle of that very import.
_lock = threading.RLock()
_seen: set[str] = set()
_reports: dict[str, Library] = {}
_runtimes: list[openmp.Runtime] = []
_watching = False


def adopt() -> list[Library]:
    global _watching
    with _lock:
        if not _watching:
            _watching = True
            openmp.limit_later_runtimes()
            after_import(_may_bring_threads, lambda _: _search())
        _search()
        runtimes = [runtime.report() for runtime in _runtimes]
        found = [library._replace(path=os.path.normpath(library.path)) for library in [*_reports.values(), *runtimes]]
    if hasattr(numba := sys.modules.get("numba"), "threading_layer"):
        only_gnu = all(library.adopted for library in found if library.name == "OpenMP")
        found.append(openmp.report_numba(numba, only_gnu))
    return found


def _may_bring_threads(spec: ModuleSpec) -> bool:
    return spec.name in MODULES or isinstance(spec.loader, ExtensionFileLoader)


def _search() -> None:
    with _lock:
        paths = list(map(os.fsdecode, _bridges.library_paths()))
        for path in paths:
            if path not in _seen:
                _seen.add(path)
                _adopt_binary(path)
        for runtime in _runtimes:
            runtime.take_regions_of(paths)
        for name, (adopt_module, last_attribute) in MODULES.items():
            module = sys.modules.get(name)
            if name not in _reports and hasattr(module, last_attribute) and hasattr(module, "__version__"):
                _reports[name] = adopt_module(module)


def _adopt_binary(path: str) -> None:
    file = os.path.basename(path)
    if OPENBLAS.match(file) and (library := reopen(path)):
        _reports[path] = openblas.adopt(path, library)
    elif GNU_OPENMP.match(file) and (library := reopen(path)):
        _runtimes.append(openmp.Runtime(path, library))
    for name, pattern in WITHOUT_HOOK.items():
        if pattern.match(file):
            _reports[path] = Library(name, "", path, False, "it has no hook for its threads that is known")


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


# A child that was forked during a search would find the loader's lock held, and hang in its next import.
os.register_at_fork(before=lambda: _lock.acquire(), after_in_parent=lambda: _lock.release(), after_in_child=_renew_lock)
