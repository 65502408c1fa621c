# cython: freethreading_compatible=True
"""The native side of adoption, for the Python that finds the libraries. Addresses pass as integers."""

from libc.stdint cimport uint64_t, uintptr_t
from libc.stdlib cimport free

from oarlock_api cimport *

cdef extern from "adoption/bridges.h":
    """
    const oarlock_api *bridge_pool;
    """
    const oarlock_api* bridge_pool
    int pthread_atfork(void (*prepare)() noexcept, void (*parent)() noexcept, void (*child)() noexcept)

    enum: OPENBLAS_MAX_THREADS
    bint openblas_add_copy(void* start, void* wait, int* threads, void** swap_rows)
    void openblas_add_product(void* threaded_driver, void* serial)
    void openblas_run_jobs()
    void openblas_after_fork() noexcept

    void opencv_expect(unsigned major)
    bint opencv_has_taken_plugin()

    void* openmp_wrap(void* parallel, void* max_threads, void* in_parallel)

    char* loaded_paths(size_t* size) nogil
    int loaded_redirect(const char* path, void* original, void* replacement) nogil
    uint64_t* loaded_find_variable(const char* path, uint64_t value, uint64_t beside) nogil

bridge_pool = oarlock_import()
if pthread_atfork(NULL, NULL, openblas_after_fork):
    raise MemoryError

LANES = bridge_pool.num_lanes()
OPENBLAS_THREADS = OPENBLAS_MAX_THREADS
OPENBLAS_HOOK = <uintptr_t>&openblas_run_jobs


def add_openblas(uintptr_t start, uintptr_t wait, uintptr_t threads, *swap_rows):
    cdef uintptr_t[4] addresses = swap_rows
    return openblas_add_copy(<void*>start, <void*>wait, <int*>threads, <void**>addresses)


def add_openblas_product(uintptr_t threaded_driver, uintptr_t serial):
    openblas_add_product(<void*>threaded_driver, <void*>serial)


def expect_opencv(unsigned major):
    opencv_expect(major)


def opencv_is_adopted():
    return opencv_has_taken_plugin()


def wrap_openmp(uintptr_t parallel, uintptr_t max_threads, uintptr_t in_parallel):
    return <uintptr_t>openmp_wrap(<void*>parallel, <void*>max_threads, <void*>in_parallel)


def library_paths():
    cdef size_t size
    with nogil:
        paths = loaded_paths(&size)
    if paths == NULL:
        raise MemoryError
    try:
        return paths[:size].split(b"\0")[:-1]
    finally:
        free(paths)


def redirect(const char* path, uintptr_t original, uintptr_t replacement):
    with nogil:
        places = loaded_redirect(path, <void*>original, <void*>replacement)
    return places


def find_variable(const char* path, uint64_t value, uint64_t beside):
    with nogil:
        found = loaded_find_variable(path, value, beside)
    return <uintptr_t>found
