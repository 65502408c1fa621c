"""Runs numpy's and scipy's own tests of linear algebra under adopt(), from several threads.

    linalg_suites.py [--all]

Each test runs on one thread, since many change the process's warning filters, while two other threads check products
and factorisations that are large enough for teams. Most of the tests' own matrices are not.
"""

import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg

from oarlock.threadpool import adopt

WHOLE = ["numpy.linalg", "scipy.linalg"]
SLICE, SLICE_SIZE = ["numpy.linalg.tests.test_linalg", "scipy.linalg.tests.test_decomp"], 40
PAUSE = 0.05  # seconds between a neighbour's checks, or the tests would hardly get the cores


class Selection:
    def __init__(self, size):
        self.size = size

    def pytest_collection_modifyitems(self, items):
        # Those that are marked slow need gigabytes.
        items[:] = [item for item in items if not any(mark.name in ("slow", "xslow") for mark in item.iter_markers())]
        if self.size:
            items[:] = random.Random(0).sample(items, self.size)


def check_one(rng, linalg):
    """einsum uses no BLAS, so it is the judge."""
    size, dtype = rng.integers(100, 260), rng.choice([np.float32, np.float64, np.complex128])
    noise = rng.standard_normal((size, size)) * (1 + 1j if dtype is np.complex128 else 1)
    a, probe = (noise / size + np.eye(size)).astype(dtype), rng.standard_normal(size)
    positive = a @ a.conj().T

    def eigh():
        values, vectors = linalg.eigh(positive)
        return [vectors * values, vectors.conj().T], positive

    def svd():
        left, values, right = linalg.svd(a)
        return [left * values, right], a

    def cholesky():
        lower = linalg.cholesky(positive) if linalg is np.linalg else linalg.cholesky(positive, lower=True)
        return [lower, lower.conj().T], positive

    kinds = [
        lambda: ([a, a.conj().T], positive),
        lambda: ([a, a.T], a @ a.T),
        lambda: (linalg.qr(a), a),
        lambda: ([a, linalg.inv(a)], np.eye(size)),
        lambda: ([a, linalg.solve(a, positive)], positive),
        eigh,
        svd,
        cholesky,
    ]
    (left, right), whole = kinds[kind := rng.integers(len(kinds))]()
    error = np.einsum("ij,j", left, np.einsum("ij,j", right, probe)) - np.einsum("ij,j", whole, probe)
    assert abs(error).max() < 1e4 * np.finfo(dtype).eps, (linalg.__name__, kind, size, dtype)


def keep_checking(seed, linalg, stop):
    rng, checks = np.random.default_rng(seed), 0
    while not stop.wait(PAUSE):
        check_one(rng, linalg)
        checks += 1
    return checks


def main():
    assert sum(library.adopted for library in adopt() if library.name == "OpenBLAS") == 2
    whole, stop = "--all" in sys.argv, threading.Event()
    with ThreadPoolExecutor(2) as threads:
        neighbours = [threads.submit(keep_checking, *each, stop) for each in enumerate([np.linalg, scipy.linalg])]
        try:
            options = ["-q", "-p", "no:cacheprovider", "-c", "/dev/null", "--disable-warnings", "--pyargs"]
            status = pytest.main([*options, *(WHOLE if whole else SLICE)], [Selection(None if whole else SLICE_SIZE)])
        finally:
            stop.set()
        print(sum(neighbour.result() for neighbour in neighbours), "checks beside them")
    sys.exit(status)


if __name__ == "__main__":
    main()
