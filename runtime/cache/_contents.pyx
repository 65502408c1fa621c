"""Maps a file, and checksums files and memory on the pool."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport uint64_t
from libc.stdlib cimport free, malloc
from oarlock_api cimport oarlock_api, oarlock_import
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, mmap, munmap
from posix.unistd cimport pread

import os


cdef extern from "cache/checksum.h" nogil:
    ctypedef struct ChecksumKey:
        pass
    void make_key(ChecksumKey*, uint64_t)
    void add_to_checksum(const ChecksumKey*, const char*, size_t, size_t, uint64_t*)

cdef extern from * nogil:
    int __ATOMIC_RELAXED
    size_t __atomic_fetch_add(size_t*, size_t, int)

cdef const oarlock_api* pool = oarlock_import()

cdef enum:
    PIECE = 128 << 10  # bytes. One that has been read from a file is still in the level 2 cache when it is summed
    GRAIN = 16  # pieces. No fewer are worth another core


@cython.final
cdef class Mapping:
    """A whole file as a read-only buffer. Unlike an `mmap.mmap`, it holds no descriptor open."""

    cdef void* data
    cdef size_t size

    def __cinit__(self, int descriptor):
        self.size = os.fstat(descriptor).st_size
        cdef void* data = mmap(NULL, self.size, PROT_READ, MAP_SHARED, descriptor, 0)
        if data == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        self.data = data

    def __dealloc__(self):
        if self.data:
            munmap(self.data, self.size)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, True, flags)


cdef struct Job:
    ChecksumKey key
    const char* data  # or null, to read the descriptor
    int descriptor
    size_t size, done
    uint64_t sums[2]


cdef void sum_pieces(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Job* job = <Job*>arg
    cdef char* buffer = NULL if job.data else <char*>malloc(PIECE)
    cdef size_t piece, offset, size
    for piece in range(start, stop):
        offset = piece * PIECE
        size = min(<size_t>PIECE, job.size - offset)
        if job.data:
            add_to_checksum(&job.key, job.data + offset, offset, size, job.sums)
        elif buffer and pread(job.descriptor, buffer, size, offset) == <Py_ssize_t>size:
            add_to_checksum(&job.key, buffer, offset, size, job.sums)
        else:
            break
        __atomic_fetch_add(&job.done, size, __ATOMIC_RELAXED)
    free(buffer)


cdef bytes finish(Job* job, uint64_t seed):
    cdef size_t pieces = (job.size + PIECE - 1) // PIECE
    make_key(&job.key, seed)
    job.done = job.sums[0] = job.sums[1] = 0
    with nogil:
        if pieces <= GRAIN:
            sum_pieces(job, 0, 0, pieces)
        else:
            pool.enter()
            pool.parallel_for(pieces, GRAIN, sum_pieces, job)
            pool.leave()
    if job.done != job.size:
        raise OSError("a file could not be read to its end")
    return (<char*>job.sums)[: sizeof(job.sums)]


def checksum(const unsigned char[::1] data, uint64_t seed=0):
    """16 bytes. It resists a forger only if the seed is unknown to them."""
    cdef Job job
    job.size = data.shape[0]
    job.data = <const char*>&data[0] if job.size else NULL
    return finish(&job, seed)


def checksum_of_file(int descriptor, uint64_t seed=0):
    """The same as of its bytes. It is read and not mapped, which would kill the process if it shrank meanwhile."""
    cdef Job job
    job.data, job.descriptor, job.size = NULL, descriptor, os.fstat(descriptor).st_size
    return finish(&job, seed)
