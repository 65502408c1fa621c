"""Reads a file's weights on the cores that are idle, and lends those to the packing too."""

from libc.errno cimport EINTR, errno
from libc.string cimport strerror
from oarlock_api cimport oarlock_api, oarlock_import
from posix.unistd cimport pread

from ...ops.base._spreading cimport Range, spread_with
from ...threadpool.native._hooks cimport likely_lanes


cdef extern from "<fenv.h>" nogil:
    ctypedef struct fenv_t:
        pass
    int fegetenv(fenv_t*)
    int fesetenv(const fenv_t*)

cdef extern from * nogil:
    int __ATOMIC_RELAXED
    void __atomic_store_n(int*, int, int)

cdef const oarlock_api* pool = oarlock_import()

cdef enum:
    PIECE = 64 << 10  # bytes. Most of the time goes to the faults of fresh pages, so this much is worth another core
    CUT_SHORT = -1


cdef struct Loop:
    Range body
    void* job
    fenv_t mode  # the caller's, which keeps denormals


cdef void in_callers_mode(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Loop* loop = <Loop*>arg
    cdef fenv_t own
    fegetenv(&own)
    fesetenv(&loop.mode)
    loop.body(loop.job, lane, start, stop)
    fesetenv(&own)


cdef void on_idle_cores(Range body, void* job, size_t count, size_t item_bytes) noexcept nogil:
    """A busy process would only make each of a model's many weights wait for a permit."""
    if count < 2 or count * item_bytes < 2 * PIECE or likely_lanes(pool) < 2:
        body(job, 0, 0, count)
        return
    cdef Loop loop
    loop.body, loop.job = body, job
    fegetenv(&loop.mode)
    pool.enter()
    pool.parallel_for(count, (PIECE + item_bytes - 1) // item_bytes, in_callers_mode, &loop)
    pool.leave()


spread_with(on_idle_cores)


cdef struct Reading:
    int descriptor, fault
    size_t offset, size
    char* target


cdef void read_pieces(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Reading* reading = <Reading*>arg
    cdef size_t done = start * PIECE, end = min(stop * PIECE, reading.size)
    cdef Py_ssize_t count
    while done < end:
        count = pread(reading.descriptor, reading.target + done, end - done, reading.offset + done)
        if count > 0:
            done += count
        elif count == 0 or errno != EINTR:
            __atomic_store_n(&reading.fault, errno if count else CUT_SHORT, __ATOMIC_RELAXED)
            return


def read_into(int descriptor, size_t offset, unsigned char[::1] target):
    """Whether the file had enough to fill the target, which is not empty."""
    cdef Reading reading = Reading(descriptor, 0, offset, target.shape[0], <char*>&target[0])
    with nogil:
        on_idle_cores(read_pieces, &reading, (reading.size + PIECE - 1) // PIECE, PIECE)
    if reading.fault > 0:
        raise OSError(reading.fault, strerror(reading.fault).decode())
    return not reading.fault
