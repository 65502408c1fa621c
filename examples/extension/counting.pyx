# cython: language_level=3, cdivision=True, freethreading_compatible=True
"""Counts on oarlock's pool from Cython: primes with a loop, and rabbits by fork-join."""

from libc.stdlib cimport calloc, free
from oarlock_api cimport oarlock_api, oarlock_import, oarlock_task

cdef const oarlock_api* pool = oarlock_import()


cdef bint is_prime(size_t number) noexcept nogil:
    cdef size_t factor = 2
    while factor * factor <= number and number % factor:
        factor += 1
    return number >= 2 and factor * factor > number


cdef void count_primes(void* totals, int lane, size_t start, size_t stop) noexcept nogil:
    cdef size_t number, found = 0
    for number in range(start, stop):
        found += is_prime(number)
    (<size_t*>totals)[lane] += found  # no other thread has this lane


def primes_below(size_t limit):
    cdef size_t* totals = <size_t*>calloc(pool.num_lanes(), sizeof(size_t))
    if totals == NULL:
        raise MemoryError()
    try:
        with nogil:
            pool.enter()
            pool.parallel_for(limit, 256, count_primes, totals)
            pool.leave()
        return sum([totals[lane] for lane in range(pool.num_lanes())])
    finally:
        free(totals)


cdef void fib_in_place(void* arg) noexcept nogil:
    cdef long* n = <long*>arg
    cdef long first = n[0] - 1, second = n[0] - 2
    cdef oarlock_task task
    if n[0] >= 2:
        pool.spawn(&task, fib_in_place, &second)
        fib_in_place(&first)
        pool.join(&task)
        n[0] = first + second


def fib(long n):
    with nogil:
        pool.enter()
        fib_in_place(&n)
        pool.leave()
    return n
