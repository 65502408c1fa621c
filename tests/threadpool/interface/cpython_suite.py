"""Runs CPython's own thread-pool and future tests, from this interpreter's `test` package, against our classes."""

import concurrent.futures
import importlib
import os
import pkgutil
import sys
import unittest

from oarlock.threadpool import Future, ThreadPoolExecutor

SWAP = """\
import concurrent.futures, oarlock.threadpool
concurrent.futures.ThreadPoolExecutor = oarlock.threadpool.ThreadPoolExecutor
"""
# These sleep for seconds, or fail if a loaded machine is late, so only `make check-all` runs them.
SLOW = {
    "test_all_completed",
    "test_cancel_futures",
    "test_duplicate_futures",
    "test_first_completed",
    "test_first_completed_some_already_completed",
    "test_first_exception",
    "test_first_exception_one_already_failed",
    "test_first_exception_some_already_complete",
    "test_future_times_out",
    "test_hang_global_shutdown_lock",
    "test_idle_thread_reuse",
    "test_map_timeout",
    "test_timeout",
    "test_zero_timeout",
}


def swap_in_child_interpreters():
    from test.support import script_helper

    run = script_helper.assert_python_ok

    def run_swapped(option, code):
        # Passing any variable turns off isolated mode, which could hide oarlock. `exec` keeps the code's own order of
        # imports, on which the order of exit hooks depends.
        swapped = code.replace("from concurrent.futures import", f"exec({SWAP!r}); from concurrent.futures import")
        return run(option, swapped, OARLOCK_SWAPPED="1")

    script_helper.assert_python_ok = run_swapped


def cases(suite):
    for entry in suite:
        yield from cases(entry) if isinstance(entry, unittest.TestSuite) else [entry]


def load():
    package = importlib.import_module("test.test_concurrent_futures")
    parts = [part.name for part in pkgutil.iter_modules(getattr(package, "__path__", []))]
    modules = [importlib.import_module(f"{package.__name__}.{part}") for part in parts if part.startswith("test_")]
    for module in modules or [package]:
        for case in cases(unittest.defaultTestLoader.loadTestsFromModule(module)):
            if getattr(case, "executor_type", None) is ThreadPoolExecutor or type(case).__name__ == "FutureTests":
                yield case


def main():
    concurrent.futures.ThreadPoolExecutor = ThreadPoolExecutor
    concurrent.futures.Future = concurrent.futures._base.Future = Future
    swap_in_child_interpreters()
    whole = int(os.environ.get("OARLOCK_TEST_EFFORT", "1")) > 1
    chosen = [case for case in load() if whole or case.id().rpartition(".")[2] not in SLOW]
    result = unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(chosen))
    sys.exit(not (result.wasSuccessful() and result.testsRun > 40))


if __name__ == "__main__":
    main()
