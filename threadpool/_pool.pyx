"""The one extension that links the core: runs Python calls as its tasks, and exports its table as _C_API."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_DECREF, Py_INCREF

from ._core cimport *

import logging
import sys
import time
import weakref
from concurrent.futures import BrokenExecutor, CancelledError, InvalidStateError
from concurrent.futures import Future as StandardFuture
from concurrent.futures import TimeoutError as FutureTimeout
from threading import Condition, RLock

from ._cores import count_cores

cdef extern from "Python.h":
    object PyObject_Call(object fn, object args, PyObject* kwargs)
    bint PyFunction_Check(object fn)
    object PyContext_CopyCurrent()
    int PyContext_Enter(object context) except -1
    int PyContext_Exit(object context) except -1

cdef object LOGGER = logging.getLogger("concurrent.futures")
cdef dict loaded_modules = sys.modules
# Only bytecode offers the GIL to a thread that has asked for it, and a batch of built-in calls runs none.
cdef object offer_gil = eval("lambda: None", {})

include "_future.pxi"

cdef set pools = set()  # weak references
cdef Py_ssize_t unfinished = 0  # tasks, over all pools; valid only through count_unfinished
cdef unsigned unfinished_generation = 0
cdef bint exiting = False


cdef inline Py_ssize_t count_unfinished(int change) noexcept:
    global unfinished, unfinished_generation
    if unfinished_generation != scheduler_generation:
        unfinished, unfinished_generation = 0, scheduler_generation
    unfinished += change
    return unfinished


@cython.final
cdef class _Batch:
    """The tasks submitted to a pool between two calls of drain(), and all that those submit to it in turn."""

    cdef Py_ssize_t size
    cdef unsigned generation
    cdef _Future ended  # set by drain
    cdef _Batch later  # which counts this batch as one of its tasks

    def __cinit__(self):
        self.generation = scheduler_generation

    cdef inline void add(self) noexcept:
        self.size += 1
        count_unfinished(1)

    cdef int remove(self) except -1:
        if self.generation != scheduler_generation:
            return 0
        count_unfinished(-1)
        cdef _Batch batch = self, later
        batch.size -= 1
        while batch.size == 0 and batch.later is not None:
            batch.ended.record(FINISHED, None, False)
            later, batch.later = batch.later, None
            batch = later
            batch.size -= 1
        return 0


cdef class _Pool:
    """The native half of ThreadPool. Each unfinished task holds a reference to it."""

    cdef Pool* core
    cdef _Batch batch
    cdef bint closed
    cdef object __weakref__

    def __dealloc__(self):
        if self.core != NULL:
            pool_abandon(self.core)

    def _open(self, int size):
        if self.core != NULL:
            raise RuntimeError("this pool has already been initialised")
        self.batch = _Batch()
        self.core = pool_create(size, serve)
        if self.core == NULL:
            raise MemoryError()
        pools.add(weakref.ref(self, pools.discard))

    @property
    def num_threads(self):
        """How many tasks the pool runs at once, not counting those that are blocked."""
        return self.opened().size

    def submit(self, fn, /, *args, **kwargs):
        """Schedules fn(*args, **kwargs), and returns its Future."""
        return self.spawn(fn, args, kwargs)

    def Run(self, fn, /, *args, **kwargs):
        """The same as submit()."""
        return self.spawn(fn, args, kwargs)

    cdef Pool* opened(self) except NULL:
        if self.core == NULL:
            raise RuntimeError("ThreadPool.__init__ has not been called")
        return self.core

    cdef inline bint owns_this_thread(self) noexcept:
        cdef Worker* worker = this_thread.worker
        return worker != NULL and worker.pool == self.core

    cdef int renew_batch_after_fork(self) except -1:
        if self.batch.generation != scheduler_generation:
            batch = _Batch()
            if self.batch.generation != scheduler_generation:
                self.batch = batch
        return 0

    cdef _Future spawn(self, fn, tuple args, dict kwargs):
        cdef Pool* core = self.opened()
        cdef _Future future = new_future()
        future.fn, future.args, future.context = fn, args, PyContext_CopyCurrent()
        if kwargs:
            future.kwargs = kwargs
        self.renew_batch_after_fork()

        # No Python code runs from here on, so neither a shutdown nor an interrupt can come between these steps.
        cdef Thread* thread = &this_thread
        cdef bint from_task = thread.worker != NULL and thread.task != NULL
        cdef bint from_own_task = from_task and thread.worker.pool == core
        if exiting and not from_task:
            raise RuntimeError("cannot schedule new futures after interpreter shutdown")
        if self.closed and not from_own_task:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if not pool_submit(core, <void*>future):
            raise MemoryError()
        Py_INCREF(future)  # the queue's; no worker takes a task without the GIL
        future.pool = self
        future.batch = <_Batch>thread.task if from_own_task else self.batch
        future.batch.add()
        return future

    def _close(self):
        self.closed = True
        pool_close(self.opened())

    def _cancel_queued(self):
        cdef void* task
        while (task := pool_withdraw(self.opened())) != NULL:
            take_from_queue(task).cancel()

    def _drain(self):
        """Waits for the tasks submitted so far, and for those that they submit."""
        self.opened()
        if self.owns_this_thread():
            raise RuntimeError("a task cannot wait for its own pool to shut down")
        cdef _Future ended = new_future()
        cdef _Batch later = _Batch()
        self.renew_batch_after_fork()
        if self.batch.size:
            later.size = 1
            self.batch.ended, self.batch.later = ended, later
            self.batch = later
            ended.await_outcome(None)

    def _join(self):
        """Waits for a closed pool's threads."""
        while pool_count_threads(self.opened()):
            time.sleep(0.0002)

    def _worker_stats(self):
        cdef Worker* worker = pool_first_worker(self.opened())
        rows = []
        while worker != NULL:
            rows.append(stats_row(f"worker-{worker.number}", counters_read(&worker.counters)))
            worker = worker_after(worker)
        return rows


cdef inline _Future take_from_queue(void* task):
    cdef _Future future = <_Future>task
    Py_DECREF(future)
    return future


cdef void serve(Worker* worker) noexcept with gil:
    # One thread state lasts for the whole of this call.
    cdef bint called
    cdef void* task
    while True:
        with nogil:
            called = worker_await_tasks(worker)
        if not called:
            return
        while (task := worker_next_task(worker)) != NULL:
            run_queued(take_from_queue(task))


cdef void run_queued(_Future future) noexcept:
    if future.state != PENDING:  # cancelled, or run by a task that waited for it
        return
    cdef bint runs_bytecode = PyFunction_Check(future.fn)
    future.run()
    if not runs_bytecode:
        offer_gil()


cdef int drop_ended_tasks() except -1:
    """Clears this worker's newest entries of tasks that were run in place, or a recursion would keep them all."""
    cdef Worker* worker
    cdef void* task
    while (worker := this_thread.worker) != NULL and (task := deque_pop(&worker.deque)) != NULL:
        if (<_Future>task).state == PENDING:
            pool_submit(worker.pool, task)  # cannot fail: its slot is still there
            break
        take_from_queue(task)
    return 0


cdef _Pool singleton = None


def _set_singleton(_Pool pool not None):
    global singleton
    singleton = pool


def Async(fn, /, *args, **kwargs):
    """Schedules fn(*args, **kwargs) on ThreadPool.GetInstance(), and returns its Future."""
    return singleton.spawn(fn, args, kwargs)


@cython.final
cdef class blocking:
    """Marks a wait in a task, as `with blocking():`, so that the pool starts another task in its place at once."""

    cdef list threads  # one for each open `with`

    def __cinit__(self):
        self.threads = []

    def __init__(self):
        pass

    def __enter__(self):
        self.threads.append(PyThread_get_thread_ident())
        thread_block_begin()

    def __exit__(self, kind, error, traceback):
        thread = PyThread_get_thread_ident()
        if thread not in self.threads:
            raise RuntimeError("blocking() must end on the thread where it began")
        self.threads.remove(thread)
        thread_block_end()


cdef dict stats_row(str name, Stats stats):
    return dict(name=name, tasks=stats.tasks, steals=stats.steals, chunks=stats.chunks, busy_seconds=stats.busy / 1e9)


def _helper_stats():
    return [stats_row(f"helper-{lane}", helper_stats(lane)) for lane in range(1, permits.total)]


def _caller_stats():
    cdef Stats stats = callers_stats()
    return dict(chunks=stats.chunks, busy_seconds=stats.busy / 1e9)


cdef list live_pools():
    return [pool for reference in pools.copy() if (pool := reference()) is not None]


def _drain_all():
    for pool in live_pools():
        pool._drain()


def _stop_all():
    """Finishes every task and ends every worker, so that none asks for the GIL while the interpreter is torn down."""
    global exiting
    exiting = True
    try:
        while count_unfinished(0):  # a task may submit to a pool that has been drained
            _drain_all()
            time.sleep(0)
        for pool in live_pools():
            pool._close()
        while workers_alive():
            time.sleep(0.0002)
    finally:
        permits_stop_waiting()


if not scheduler_init(count_cores()):
    raise MemoryError()
_CORES = permits.total
_C_API = PyCapsule_New(<void*>&scheduler_api, OARLOCK_API_CAPSULE, NULL)
