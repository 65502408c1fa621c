# How a run is stopped early: by its deadline, from another thread, by its scope, or by Ctrl-C.

from cpython.exc cimport PyErr_CheckSignals
from posix.time cimport CLOCK_MONOTONIC_COARSE

from ...threadpool.native._hooks cimport SCOPE_CANCELLED, SCOPE_GOES_ON, TRACE_SCOPE, ScopeStop, scope_stop, swap_priority
from ...threadpool.native._scope cimport ScopeState, current_scope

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
cdef size_t PIECE_COST = 1 << 22  # between one thread's looks at a scope or a control, in a loop: about 1 ms
cdef Stop NEVER_STOP = Stop(INFINITY, 0)
cdef size_t abandoned = 0  # Ctrl-C is ending the process, which would wait for the runs of its other threads


@cython.final
@cython.no_gc  # a future is in `waits` only until it ends
cdef class RunControl:
    """Stops the runs that it is given to: with TimeoutError after `timeout` seconds, or with CancelledError.

    A run also heeds the scope of the thread that makes it, with or without one of these.
    """

    cdef Stop stop
    cdef set waits  # from cancel_with, or None. The critical section orders an addition with a cancellation

    def __init__(self, double timeout=INFINITY):
        self.stop.deadline = INFINITY if timeout == INFINITY else now() + timeout

    @property
    def cancelled(self):
        return __atomic_load_n(&self.stop.cancelled, __ATOMIC_RELAXED) != 0

    @cancelled.setter
    def cancelled(self, bint value):
        with cython.critical_section(self):
            __atomic_store_n(&self.stop.cancelled, value, __ATOMIC_RELAXED)
            waits = self.waits
        if value and waits:
            for future in waits.copy():
                future.cancel()

    def cancel(self):
        self.cancelled = True

    def cancel_with(self, future):
        """For a run that sleeps on `future` before it starts, and so cannot look at this: cancelling ends that too."""
        cdef set fresh = set()  # not in the critical section, since allocating can switch threads
        with cython.critical_section(self):
            if self.waits is None:
                self.waits = fresh
            self.waits.add(future)
        future._when_done(self.waits.discard)
        if self.cancelled:
            future.cancel()


def raise_if_stopped(RunControl control):
    """For code outside a program's steps. It heeds `control`, which may be None, and the caller's scope."""
    cdef ScopeState scope = current_scope()
    cdef const char* reason = NULL
    cdef int status = reason_to_stop(
        &NEVER_STOP if control is None else &control.stop, NULL if scope is None else &scope.terms, &reason
    )
    if status != OK:
        raise error_class(status)(reason.decode())


cdef int execute_in_scope(Program program, Frame* frame, ScopeState scope) except -1:
    scope.require_live()
    frame.scope = &scope.terms
    cdef Nanos traced = trace.begin()
    cdef int outer = swap_priority(pool, scope.terms.priority)
    with nogil:
        program.execute(frame)
    swap_priority(pool, outer)
    if traced:
        label = scope.label()
        trace.end(traced, TRACE_SCOPE, label)
    return 0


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


cdef inline int reason_to_stop(const Stop* stop, const ScopeTerms* scope, const char** reason) noexcept nogil:
    """Returns the run's status, and sets `reason` unless that is OK."""
    cdef ScopeStop verdict = scope_stop(scope)
    if verdict == SCOPE_CANCELLED:
        reason[0] = "the run's scope was cancelled"
        return CANCELLED
    if verdict != SCOPE_GOES_ON:
        reason[0] = "the run's scope has passed its timeout"
        return TIMED_OUT
    if __atomic_load_n(<size_t*>&stop.cancelled, __ATOMIC_RELAXED):
        reason[0] = "the run was cancelled"
        return CANCELLED
    if stop.deadline != INFINITY and now() >= stop.deadline:
        reason[0] = "the run has passed its timeout"
        return TIMED_OUT
    return OK


cdef inline int check_stop(Ctx* ctx, const Frame* frame) noexcept nogil:
    """For any thread that works on the run."""
    cdef const char* reason = NULL
    cdef int status = reason_to_stop(frame.stop, frame.scope, &reason)
    if status != OK:
        return stop_as(ctx, status, reason)
    if __atomic_load_n(&abandoned, __ATOMIC_RELAXED) and frame.signals_due == INFINITY:
        return stop_as(ctx, CANCELLED, "the process is ending after Ctrl-C")
    return OK


cdef struct Pieces:  # a long loop's body, as a run that can be stopped calls it
    RangeFn body
    void* job
    const Frame* frame
    size_t each  # items
    size_t cut_short  # any lane may set it. The pool's join orders it, so its accesses are relaxed


cdef inline bint needs_pieces(const Frame* frame, size_t items, size_t cost) noexcept nogil:
    return (frame.scope != NULL or frame.stop != &NEVER_STOP) and <double>items * cost > 2 * PIECE_COST


cdef void run_pieces(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """Unlike the end of a slice, a look between pieces makes no lane wait for another."""
    cdef Pieces* pieces = <Pieces*>arg
    cdef const char* reason
    cdef size_t end
    while start < stop:
        if reason_to_stop(pieces.frame.stop, pieces.frame.scope, &reason) != OK:
            __atomic_store_n(&pieces.cut_short, 1, __ATOMIC_RELAXED)
            return
        end = stop if stop - start < 2 * pieces.each else start + pieces.each
        pieces.body(pieces.job, lane, start, end)
        start = end


cdef void end_pieces(Frame* frame, const Pieces* pieces) noexcept nogil:
    if pieces.cut_short and frame.ctx.status == OK and check_stop(&frame.ctx, frame) == OK:
        stop_as(&frame.ctx, CANCELLED, "the run was cancelled")  # and its control has been reset since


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
    return swap_stop_check(pool, StopCheck(NULL, NULL, NULL))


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
