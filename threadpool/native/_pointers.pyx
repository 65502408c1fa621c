# cython: freethreading_compatible=True
"""Runs C function pointers, from ctypes, cffi or numba, on the pool without the GIL: as loop bodies and as tasks."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject
from libc.stdint cimport INT32_MAX, SIZE_MAX, int32_t, uintptr_t

from oarlock_api cimport *

from ._hooks cimport FOREVER, SCOPE_GOES_ON, Nanos, ScopeTerms, StopCheck, clock_now, scope_stop, swap_priority, swap_stop_check
from ._scope cimport ScopeState, current_scope

import sys

from .signatures import Kind, describe

cdef extern from "Python.h":
    bint PyFunction_Check(object fn)
    bint PyMethod_Check(object fn)

cdef extern from * nogil:
    """
    #include <sys/syscall.h>

    static int on_main_thread(void) { return syscall(SYS_gettid) == getpid(); }
    """
    bint on_main_thread()
    int __ATOMIC_RELAXED
    size_t __atomic_load_n(size_t*, int)
    void __atomic_store_n(size_t*, size_t, int)

cdef extern from "native/relay.h":
    enum: RELAY_WORKS, RELAY_MAX_ARGUMENTS
    const oarlock_api* relay_pool
    void* relay_target
    void relay_word()
    void relay_real()

cdef const oarlock_api* pool = oarlock_import()
relay_pool = pool

ctypedef void (*WideBody)(size_t, size_t) noexcept nogil
ctypedef void (*NarrowBody)(int32_t, int32_t) noexcept nogil


cdef Nanos SIGNAL_CHECK = 50_000_000  # between looks for Ctrl-C, each of which takes the GIL
cdef Nanos QUICK_PIECE = 2_000_000
cdef size_t GROWTH = 16
cdef size_t GROWTH_IN_SCOPE = 2  # so that no piece outlasts two quick ones

ctypedef struct Job:
    void* body
    bint narrow
    # The rest serves a loop that Ctrl-C or a scope can stop. The first two are shared, through relaxed atomics.
    size_t piece  # the most items for one call
    size_t stopped
    Nanos signals_due  # FOREVER on a thread that handles no signals
    PyObject* interruption
    const ScopeTerms* scope  # or NULL


cdef void call_body(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Job* job = <Job*>arg
    if job.narrow:
        (<NarrowBody>job.body)(<int32_t>start, <int32_t>stop)
    else:
        (<WideBody>job.body)(start, stop)


cdef inline bint has_stopped(Job* job) noexcept nogil:
    if scope_stop(job.scope) != SCOPE_GOES_ON:
        __atomic_store_n(&job.stopped, 1, __ATOMIC_RELAXED)
    return __atomic_load_n(&job.stopped, __ATOMIC_RELAXED)


cdef void call_in_pieces(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """A call cannot be interrupted, so the pieces grow only while they are quick. Lane 0 is the caller's."""
    cdef Job* job = <Job*>arg
    cdef size_t piece, items, growth = GROWTH if job.scope == NULL else GROWTH_IN_SCOPE
    cdef Nanos before, now = clock_now()
    while start < stop and not has_stopped(job):
        piece = __atomic_load_n(&job.piece, __ATOMIC_RELAXED)
        items = min(piece, stop - start)
        call_body(job, lane, start, start + items)
        start += items
        before, now = now, clock_now()
        if items == piece and now - before < QUICK_PIECE and piece <= SIZE_MAX // GROWTH:
            __atomic_store_n(&job.piece, piece * growth, __ATOMIC_RELAXED)
        if lane == 0 and now >= job.signals_due:
            pool.block_begin()
            check_signals(job)
            pool.block_end()
            now = clock_now()
            job.signals_due = now + SIGNAL_CHECK


cdef int should_stop(void* arg) noexcept nogil:
    """Asked while the caller waits for a permit."""
    cdef Job* job = <Job*>arg
    return has_stopped(job) or (job.signals_due != FOREVER and check_signals(job))


cdef int check_signals(void* arg) noexcept with gil:
    """Returns whether a handler has raised."""
    cdef Job* job = <Job*>arg
    if job.interruption != NULL:
        return True
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        Py_INCREF(error)
        job.interruption = <PyObject*>error
        __atomic_store_n(&job.stopped, 1, __ATOMIC_RELAXED)
    return job.interruption != NULL


@cython.final
cdef class _Loop:
    cdef object owner  # keeps the code alive
    cdef void* body
    cdef bint narrow

    def __call__(self, n, grain):
        limit = INT32_MAX if self.narrow else sys.maxsize
        if n > limit:
            raise OverflowError(f"the body's start and stop hold {limit} at most, but n is {n}")
        cdef size_t items = n, least = min(grain, limit)
        cdef Job job = Job(self.body, self.narrow, least, 0, FOREVER, NULL, NULL)
        cdef ScopeState scope = current_scope()
        cdef int outer_priority = 0
        if on_main_thread():
            job.signals_due = clock_now() + SIGNAL_CHECK
        cdef bint can_stop = job.signals_due != FOREVER or scope is not None
        cdef StopCheck check = StopCheck(NULL, &job, NULL)
        if can_stop:
            check.should_stop = should_stop
        if scope is not None:
            scope.require_live()
            job.scope = check.scope = &scope.terms
            outer_priority = swap_priority(pool, scope.terms.priority)
        cdef StopCheck outer = swap_stop_check(pool, check)
        with nogil:
            pool.parallel_for(items, least, call_in_pieces if can_stop else call_body, &job)
        swap_stop_check(pool, outer)
        if scope is not None:
            swap_priority(pool, outer_priority)
        if job.interruption != NULL:
            error = <object>job.interruption
            Py_DECREF(error)
            raise error
        if job.stopped:
            raise scope.error()


@cython.final
cdef class NativeTask:
    cdef object owner, relay
    cdef tuple args
    cdef void* target

    def __call__(self):
        global relay_target
        cdef void* outer = relay_target  # converting an argument may run Python code, and so another task
        relay_target = self.target
        try:
            return self.relay(*self.args)
        finally:
            relay_target = outer


cdef object describe_quickly(fn):
    return None if PyFunction_Check(fn) or PyMethod_Check(fn) else describe(fn)


def as_loop(body):
    """None unless `body` is a C function pointer. Otherwise loop(n, grain), which runs body(start, stop) on the pool."""
    pointer = describe_quickly(body)
    if pointer is None:
        return None
    if pointer.needs_gil:
        raise TypeError("a native loop body runs without the GIL, but this one is from PyDLL or PYFUNCTYPE")
    if pointer.parameters is None:
        raise TypeError("a ctypes loop body must declare itself: set argtypes = [c_size_t, c_size_t] and restype = None")
    if pointer.result is not Kind.VOID or pointer.parameters not in ((Kind.INT64,) * 2, (Kind.INT32,) * 2):
        raise TypeError(f"a native loop body must be void(size_t start, size_t stop), but this one is {pointer}")
    cdef _Loop loop = _Loop()
    loop.owner, loop.body, loop.narrow = body, <void*><uintptr_t>pointer.address, pointer.parameters[0] is Kind.INT32
    return loop


def as_task(fn, args):
    """A callable that runs the C function pointer `fn` on `args` under a core permit, or None for an ordinary call."""
    pointer = describe_quickly(fn)
    if pointer is None or pointer.needs_gil:
        return None
    if pointer.parameters is not None:
        wanted = len(pointer.parameters)
        if len(args) < wanted or (len(args) > wanted and not pointer.may_be_variadic):
            raise TypeError(f"this native function is {pointer}, but it was given {len(args)} argument(s)")
    cdef NativeTask task = NativeTask()
    task.owner, task.args, task.target = fn, tuple(args), <void*><uintptr_t>pointer.address
    if RELAY_WORKS and len(args) <= RELAY_MAX_ARGUMENTS and pointer.takes_only_scalars(task.args):
        task.relay = pointer.with_address(<uintptr_t>relay_real if pointer.result is Kind.REAL else <uintptr_t>relay_word)
    else:
        task.relay = pointer.call  # still without the GIL, but with no permit
    return task
