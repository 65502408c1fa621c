"""What the process holds between rounds, and whether that is flat."""

import ctypes
import gc
import itertools
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import psutil

LIBC = ctypes.CDLL(None)
MB = 1e6


class MallocInfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "free", "top")
    ]


def heap_in_use():
    LIBC.mallinfo2.restype = MallocInfo
    info = LIBC.mallinfo2()
    return (info.uordblks + info.hblkhd) / MB


@dataclass(frozen=True)
class Gauge:
    name: str
    read: Callable[[], float]
    allowed: float  # growth, over all the rounds after the warm-up
    needs_rest: bool = False  # it means little until idle arenas and spare threads have gone


RSS = Gauge("RSS, MB", lambda: psutil.Process().memory_info().rss / MB, 16, needs_rest=True)
# Python's table of interned strings doubles once as names come and go, by 0.96 or 1.92 MB, at no particular time.
HEAP = Gauge("malloc, MB", heap_in_use, 3)
GAUGES = [
    RSS,
    *([HEAP] if hasattr(LIBC, "mallinfo2") else []),  # glibc 2.33 and later
    Gauge("Python blocks", sys.getallocatedblocks, 5000),
    Gauge("threads", lambda: psutil.Process().num_threads(), 4, needs_rest=True),
    Gauge("open files", lambda: psutil.Process().num_fds(), 2),
]


def read_gauges():
    """With the bounded caches of Python, numpy and the C library in the same state each time."""
    for size in range(1, 1024):  # numpy keeps up to seven freed buffers of each of these sizes
        [np.empty(size, np.uint8) for _ in range(7)]
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
    gc.collect()
    if hasattr(LIBC, "malloc_trim"):
        LIBC.malloc_trim(0)
    return {gauge: gauge.read() for gauge in GAUGES}


def after_warm_up(values):
    return values[len(values) // 3 :]


def growth(calls, readings):
    """The rise of the Theil-Sen line through the readings after the warm-up, against the calls made by then.

    Its slope is the median of those between all pairs, so over a quarter of the readings can be wild."""
    points = after_warm_up(list(zip(calls, readings, strict=True)))
    slope = statistics.median((y1 - y0) / (x1 - x0) for (x0, y0), (x1, y1) in itertools.combinations(points, 2))
    return slope * (points[-1][0] - points[0][0])
