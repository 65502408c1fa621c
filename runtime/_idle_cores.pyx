"""Gives the cores that are idle to the loops that read and pack weights."""

from oarlock_api cimport oarlock_api, oarlock_import

from ..ops.base._kernel cimport restore_float_mode, set_float_mode
from ..ops.base._spreading cimport Range, spread_with
from ..threadpool.native._hooks cimport likely_lanes

cdef const oarlock_api* pool = oarlock_import()

cdef enum:
    LEAST_SHARE = 64 << 10  # bytes. Most of the time goes to the faults of fresh pages, so this much is worth another core


cdef struct Loop:
    Range body
    void* job


cdef void keeping_denormals(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Loop* loop = <Loop*>arg
    mode = set_float_mode(False)
    loop.body(loop.job, lane, start, stop)
    restore_float_mode(mode)


cdef void on_idle_cores(Range body, void* job, size_t count, size_t item_bytes) noexcept nogil:
    """A busy process would only make each of a model's many weights wait for a permit."""
    cdef Loop loop = Loop(body, job)
    if count < 2 or count * item_bytes < 2 * LEAST_SHARE or likely_lanes(pool) < 2:
        keeping_denormals(&loop, 0, 0, count)
        return
    pool.enter()
    pool.parallel_for(count, (LEAST_SHARE + item_bytes - 1) // item_bytes, keeping_denormals, &loop)
    pool.leave()


def lend_idle_cores():
    spread_with(on_idle_cores)
