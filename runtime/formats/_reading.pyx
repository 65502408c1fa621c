"""Reads parts of a file into arrays, in pieces that any number of threads may take."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.errno cimport EINTR, errno
from libc.string cimport strerror
from oarlock_api cimport oarlock_api, oarlock_import
from posix.unistd cimport pread

from ...ops.base._spreading cimport spread
from ...threadpool.native._hooks cimport StopCheck, likely_lanes, swap_stop_check


cdef extern from * nogil:
    int __ATOMIC_RELAXED
    size_t __atomic_fetch_add(size_t*, size_t, int)
    size_t __atomic_load_n(size_t*, int)
    void __atomic_store_n(size_t*, size_t, int)

cdef extern from "<sched.h>" nogil:
    ctypedef struct cpu_set_t:
        pass
    int sched_getcpu()
    int sched_getaffinity(int, size_t, cpu_set_t*)
    int sched_setaffinity(int, size_t, const cpu_set_t*)
    void CPU_CLR(int, cpu_set_t*)

cdef const oarlock_api* pool = oarlock_import()

cdef enum:
    PIECE = 256 << 10  # bytes
    PAGE = 4096
    CUT_SHORT = 1 << 16  # no errno


cdef struct Piece:
    size_t offset, size
    char* target


cdef struct Pieces:
    int descriptor
    size_t count, taken, fault
    Piece* each


cdef bint read_next(Pieces* pieces) noexcept nogil:
    """False if none was left."""
    cdef size_t index = __atomic_fetch_add(&pieces.taken, 1, __ATOMIC_RELAXED), done = 0, page
    cdef Py_ssize_t count
    if index >= pieces.count:
        return False
    cdef Piece piece = pieces.each[index]
    # A page that faults inside pread does so under a lock that every other thread needs, to import or to allocate.
    for page in range((piece.size + PAGE - 1) // PAGE):
        piece.target[page * PAGE] = 0
    while done < piece.size:
        count = pread(pieces.descriptor, piece.target + done, piece.size - done, piece.offset + done)
        if count > 0:
            done += count
        elif count == 0 or errno != EINTR:
            __atomic_store_n(&pieces.fault, errno if count else CUT_SHORT, __ATOMIC_RELAXED)
            break
    return True


cdef void read_some(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    while start < stop and read_next(<Pieces*>arg):
        start += 1


cdef int is_all_taken(void* arg) noexcept nogil:
    cdef Pieces* pieces = <Pieces*>arg
    return __atomic_load_n(&pieces.taken, __ATOMIC_RELAXED) >= pieces.count


cdef void leave_cpu(int cpu) noexcept nogil:
    """Linux leaves two busy threads on one CPU if the others look busy, as they do while numpy's new threads spin."""
    cdef cpu_set_t allowed, others
    if cpu >= 0 and sched_getcpu() == cpu and sched_getaffinity(0, sizeof(allowed), &allowed) == 0:
        others = allowed
        CPU_CLR(cpu, &others)
        if sched_setaffinity(0, sizeof(others), &others) == 0:
            sched_setaffinity(0, sizeof(allowed), &allowed)


@cython.final
cdef class Reading:
    cdef Pieces pieces
    cdef list parts  # which own the memory
    cdef size_t busy_cpu  # plus one, once it is known

    def __cinit__(self, int descriptor, list parts):
        """Each part is an offset in the file, and a vector of bytes that is not empty."""
        cdef unsigned char[::1] target
        cdef size_t offset, start, size
        self.parts, self.pieces.descriptor = parts, descriptor
        self.pieces.each = <Piece*>PyMem_Calloc(sum([len(array) // PIECE + 1 for _, array in parts]), sizeof(Piece))
        if self.pieces.each == NULL:
            raise MemoryError
        for offset, target in parts:
            size = target.shape[0]
            for start in range(0, size, PIECE):
                self.pieces.each[self.pieces.count] = Piece(offset + start, min(size - start, <size_t>PIECE), <char*>&target[start])
                self.pieces.count += 1

    def __dealloc__(self):
        PyMem_Free(self.pieces.each)

    def read_alone(self):
        """For a thread of its own: on one core, for as long as pieces are left."""
        with nogil:
            # The loader waits for this thread, so it leaves the line for a permit once nothing is left to read.
            outer = swap_stop_check(pool, StopCheck(is_all_taken, &self.pieces, NULL))
            pool.enter()
            while read_next(&self.pieces):
                leave_cpu(<int>__atomic_load_n(&self.busy_cpu, __ATOMIC_RELAXED) - 1)
                pool.checkpoint()
            pool.leave()
            swap_stop_check(pool, outer)

    def keep_off_this_cpu(self):
        __atomic_store_n(&self.busy_cpu, sched_getcpu() + 1, __ATOMIC_RELAXED)

    def read_rest(self):
        """On the idle cores. A thread in `read_alone` may still be reading its last piece afterwards."""
        cdef size_t taken = min(__atomic_load_n(&self.pieces.taken, __ATOMIC_RELAXED), self.pieces.count)
        with nogil:
            spread(read_some, &self.pieces, self.pieces.count - taken, PIECE)

    def abandon(self):
        __atomic_store_n(&self.pieces.taken, self.pieces.count, __ATOMIC_RELAXED)

    def was_whole(self):
        """Once no thread reads: whether the file had enough. Raises OSError if the system refused."""
        if self.pieces.fault not in (0, CUT_SHORT):
            raise OSError(self.pieces.fault, strerror(self.pieces.fault).decode())
        return not self.pieces.fault


def has_idle_core():
    return likely_lanes(pool) > 1
