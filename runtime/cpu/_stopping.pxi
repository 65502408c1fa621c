# How a run is stopped early: by its deadline, from another thread, or by Ctrl-C.

from cpython.exc cimport PyErr_CheckSignals
from posix.time cimport CLOCK_MONOTONIC_COARSE

import sys
import threading
from contextlib import suppress

cdef extern from * nogil:
    """
    #include <pthread.h>
    #include <sys/syscall.h>
    #include <unistd.h>

    /* Only the process's first thread runs Python's signal handlers. A fork makes the forking thread that one. */
    static _Thread_local int thread_kind; /* 1 for the first thread, -1 for another, 0 until it is known */
    static void forget_thread_kind(void) { thread_kind = 0; }
    __attribute__((constructor)) static void watch_main_thread(void) { pthread_atfork(NULL, NULL, forget_thread_kind); }

    static int is_main_thread(void)
    {
        if (!thread_kind) thread_kind = syscall(SYS_gettid) == getpid() ? 1 : -1;
        return thread_kind > 0;
    }
    """
    bint is_main_thread()

cdef double SIGNAL_CHECK = 0.05  # seconds between looks for Ctrl-C, each of which takes the GIL
cdef Stop NEVER_STOP = Stop(INFINITY, 0)
cdef size_t abandoned = 0  # Ctrl-C is ending the process, which would wait for the runs of its other threads


@cython.final
cdef class RunControl:
    """Stops the runs that it is given to: with TimeoutError after `timeout` seconds, or with CancelledError."""

    cdef Stop stop

    def __init__(self, double timeout=INFINITY):
        self.stop.deadline = now() + timeout

    @property
    def cancelled(self):
        return __atomic_load_n(&self.stop.cancelled, __ATOMIC_RELAXED) != 0

    @cancelled.setter
    def cancelled(self, bint value):
        __atomic_store_n(&self.stop.cancelled, value, __ATOMIC_RELAXED)


def _abandon_runs_after_ctrl_c():
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        __atomic_store_n(&abandoned, 1, __ATOMIC_RELAXED)


# These hooks run last first, so this one comes before the pool's, which waits for its tasks.
with suppress(RuntimeError):  # the main thread has ended already
    threading._register_atexit(_abandon_runs_after_ctrl_c)


cdef inline int stop_as(Ctx* ctx, int status, const char* reason) noexcept nogil:
    fail(ctx, "%s", reason)
    ctx.status = status
    return status


cdef inline int check_stop(Ctx* ctx, const Frame* frame) noexcept nogil:
    """For any thread that works on the run."""
    if __atomic_load_n(<size_t*>&frame.stop.cancelled, __ATOMIC_RELAXED):
        return stop_as(ctx, CANCELLED, "the run was cancelled")
    if __atomic_load_n(&abandoned, __ATOMIC_RELAXED) and frame.signals_due == INFINITY:
        return stop_as(ctx, CANCELLED, "the process is ending after Ctrl-C")
    if frame.stop.deadline != INFINITY and now() >= frame.stop.deadline:
        return stop_as(ctx, TIMED_OUT, "the run has passed its timeout")
    return OK


cdef inline int check_stop_and_signals(Frame* frame) noexcept nogil:
    """For the run's own thread, outside any parallel loop: a signal's handler may do anything."""
    if frame.signals_due != INFINITY and frame.ctx.status == OK:
        look_for_signals(frame)
    return check_stop(&frame.ctx, frame) if frame.ctx.status == OK else frame.ctx.status


cdef void look_for_signals(Frame* frame) noexcept nogil:
    cdef double moment = read_clock(CLOCK_MONOTONIC_COARSE)
    if moment < frame.signals_due:
        return
    if frame.signals_due:
        pool.block_begin()
        handle_signals(frame)
        pool.block_end()
        moment = read_clock(CLOCK_MONOTONIC_COARSE)
    frame.signals_due = moment + SIGNAL_CHECK


cdef int should_stop(void* arg) noexcept nogil:
    """Asked now and then while the run's thread waits for admission or for a permit."""
    cdef Frame* frame = <Frame*>arg
    if frame.signals_due != INFINITY and frame.ctx.status == OK:
        handle_signals(frame)
    return frame.ctx.status != OK or check_stop(&frame.ctx, frame) != OK


cdef inline StopCheck suspend_stop_check() noexcept nogil:
    """Before Python code, which may switch greenlets and so move the frame that the check points to."""
    return swap_stop_check(pool, StopCheck(NULL, NULL))


cdef void handle_signals(Frame* frame) noexcept with gil:
    cdef StopCheck own = suspend_stop_check()
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        stop_with(frame, error, True)
    swap_stop_check(pool, own)


cdef void stop_with(Frame* frame, error, bint interrupted) noexcept:
    Py_INCREF(error)
    frame.exception, frame.interrupted = <void*>error, interrupted
    message = (str(error) or type(error).__name__).encode(errors="replace")
    stop_as(&frame.ctx, NO_MEMORY if isinstance(error, MemoryError) else FAILED, message)
