# cython: freethreading_compatible=True
"""The one extension that links the core: runs Python calls as its tasks, and exports its table as _C_API."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject, PyTypeObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_DECREF, Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.string cimport memset

from .native._hooks cimport SCOPE_CANCELLED, SCOPE_EXPIRED, SCOPE_GOES_ON, ScopeStop, scope_cancel, scope_stop
from .native._scope cimport ScopeState, current_scope, reset_scope, set_scope
from .tasks._core cimport *
from .tasks._cpython cimport *

import functools
import itertools
import logging
import math
import operator
import os
import sys
import threading
import time
import weakref
from _thread import RLock  # never gevent's, since our threads take it too
from bisect import bisect_left, insort
from concurrent.futures import BrokenExecutor, CancelledError, InvalidStateError
from concurrent.futures import Future as StandardFuture
from concurrent.futures import TimeoutError as FutureTimeout
from heapq import heapify, heappop, heappush
from threading import Condition

from .native._scope import PRIORITIES
from .system.cores import count_cores
from .tasks import greenlets
from .tasks.stalls import describe_stall

cdef object LOGGER = logging.getLogger("concurrent.futures")
cdef object POOL_LOGGER = logging.getLogger("oarlock.threadpool")

include "tasks/context.pxi"
include "tasks/outcome.pxi"
include "tasks/future.pxi"
include "tasks/batch.pxi"
include "tasks/scope.pxi"
include "tasks/timer.pxi"
include "tasks/ticket.pxi"
include "tasks/lending.pxi"
include "tasks/bound.pxi"
include "tasks/worker.pxi"
include "tasks/waiting.pxi"
include "tasks/standard_waits.pxi"
include "tasks/map.pxi"
include "tasks/group.pxi"
include "tasks/fifo.pxi"

cdef set pools = set()  # weak references
cdef _Pool shared_pool = None, io_pool = None


cdef class _Pool:
    """The native half of ThreadPool. Each unfinished task holds a reference to it."""

    cdef Pool* core
    cdef _Bound bound  # or None
    cdef dict held  # the batch of each task that waits outside the queue
    # The critical section guards these three. A task that submits to its own pool needs none of them.
    cdef _Batch batch
    cdef bint closed
    cdef int64_t backlog  # with each worker's, the number of queued tasks
    cdef Tally tallies[3]
    cdef object __weakref__

    def __dealloc__(self):
        if self.core != NULL:
            pool_abandon(self.core)

    def _open(self, int size, _Bound bound=None):
        if self.core != NULL:
            raise RuntimeError("this pool has already been initialised")
        self.batch, self.bound, self.held = _Batch(), bound, {}
        self.core = pool_create(size, serve)
        if self.core == NULL:
            raise MemoryError()
        pools.add(weakref.ref(self, pools.discard))

    @property
    def num_threads(self):
        """How many tasks the pool runs at once, not counting those that are blocked."""
        return self.opened().size

    @property
    def _max_workers(self):
        """The standard executors' name for it, which Dask reads."""
        return self.opened().size

    @cython.final
    cdef inline Pool* opened(self) except NULL:
        if self.core == NULL:
            raise RuntimeError("ThreadPool.__init__ has not been called")
        return self.core

    @cython.final
    cdef inline bint owns_this_thread(self) noexcept:
        cdef Worker* worker = this_thread.worker
        return worker != NULL and worker.pool == self.core

    @cython.final
    cdef inline int renew_batch_after_fork(self) except -1:
        if self.batch.generation != scheduler_generation:
            batch = _Batch()
            if self.batch.generation != scheduler_generation:
                self.batch, self.backlog = batch, 0
                memset(self.tallies, 0, sizeof(self.tallies))
        return 0

    @cython.final
    cdef inline Tally* tally(self, int priority) noexcept:
        return &self.tallies[priority - PRIORITY_LOW]

    @cython.final
    cdef inline int submit_task(self, _Future future) except -1:
        if self.bound is not None and (not self.closed or self.owns_this_thread()):  # or else push() refuses it
            self.bound.admit(future, self)
        return self.push(future, False) if future.watchers is None else self.enqueue(future, False)

    @cython.final
    cdef int enqueue(self, _Future future, bint at_the_back) except -1:
        try:
            if not self.push(future, at_the_back) and was_stopped(future):
                self.count_dropped(future)
        except BaseException:
            discharge(future)
            raise
        return 0

    @cython.final
    cdef int push(self, _Future future, bint at_the_back) except -1:
        """Returns False if the future has ended since it was prepared."""
        cdef Pool* core = self.opened()
        cdef Thread* thread = &this_thread
        cdef bint from_task = thread.worker != NULL and thread.batch != NULL
        cdef bint from_own_task = from_task and thread.worker.pool == core
        cdef _Batch batch, branch = None
        cdef int priority
        cdef bint pushed
        cdef PyObject* guard = <PyObject*>future if from_own_task else <PyObject*>self
        # No Python code runs between testing `closed` and counting the task, so no shutdown or interrupt comes between.
        with cython.critical_section(<object>guard, future):
            if not from_own_task:
                self.renew_batch_after_fork()
            if from_task and not from_own_task and (<_Batch>thread.batch).holds_up_exit:
                # Exit must wait for this task, but not for all that other threads submit to this pool meanwhile.
                branch = _Batch()
                branch.ended, branch.holds_up_exit = new_future(), True
            if exiting and not from_task:
                raise RuntimeError("cannot schedule new futures after interpreter shutdown")
            if not from_own_task and self.closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if future.state != PENDING:
                return False
            if not (pool_is_staffed(core) or pool_staff(core)):
                raise no_thread()
            batch = <_Batch>thread.batch if from_own_task else self.batch
            priority = PRIORITY_NORMAL if future.watchers is None else queue_priority(future.watchers.ticket)
            Py_INCREF(future)  # the queue's reference
            if at_the_back or priority != PRIORITY_NORMAL:
                pushed = pool_inject(core, <void*>future, priority)
            else:
                pushed = pool_submit(core, <void*>future)
            if not pushed:
                Py_DECREF(future)
                raise MemoryError()
            batch.add()
            if branch is not None:
                branch.later, batch = batch, branch
            future.pool, future.batch = self, batch  # a worker needs the future's critical section to start it
            if from_own_task:
                count(&thread.worker.backlog, 1)
            else:
                self.backlog += 1
                if exiting:
                    add_shared(&exit_crossings, 1)
            if future.watchers is not None:
                self.count_arrival(future.watchers.ticket)
            if future.awaited and from_own_task:
                hurry(core, future)
            if branch is not None:
                exit_awaits.append(branch.ended)
        return True

    @cython.final
    cdef void count_arrival(self, _Ticket ticket) noexcept:
        if ticket is not None and ticket.owner is not None:
            ticket.queued_at = clock_now()
            add_shared(&self.tally(ticket.priority).queued, 1)

    @cython.final
    cdef void count_leaving(self) noexcept:
        """For a queued task that none of this pool's workers will start."""
        with cython.critical_section(self):
            self.backlog -= 1

    @cython.final
    cdef void count_dropped(self, _Future future) noexcept:
        """For a task that has ended without starting."""
        cdef _Ticket ticket
        cdef Tally* tally
        with cython.critical_section(future):
            ticket = ticket_of(future)
            tally = self.tally(PRIORITY_NORMAL if ticket is None else ticket.priority)
            if ticket is not None and ticket.queued_at:
                ticket.queued_at = 0
                add_shared(&tally.queued, -1)
            if future.state == CANCELLED_AND_NOTIFIED:
                add_shared(&tally.cancelled, 1)
            elif ticket is not None and ticket.is_stopped:
                add_shared(&tally.expired, 1)

    def _start(self, _Future future not None):
        """Queues a task that _prepare() made."""
        self.enqueue(future, False)

    def _hold(self, _Future future not None):
        """Makes shutdown and exit treat a task from _prepare() as queued, while its owner keeps it back."""
        cdef _Batch batch
        with cython.critical_section(self):
            self.renew_batch_after_fork()
            if exiting and this_thread.batch == NULL:
                raise RuntimeError("cannot schedule new futures after interpreter shutdown")
            batch = <_Batch>this_thread.batch if self.owns_this_thread() and this_thread.batch != NULL else self.batch
            self.held[future] = batch
            batch.add()
        future._when_done(self._let_go)

    def _let_go(self, future):
        (<_Batch>self.held.pop(future)).remove()

    def _close(self):
        with cython.critical_section(self):
            self.closed = True
        pool_close(self.opened())

    def _cancel_queued(self):
        cdef void* task
        cdef Pool* core = self.opened()
        for future, batch in self.held.copy().items():
            if (<_Batch>batch).generation == scheduler_generation and not future.running():
                future.cancel()
        while (task := pool_withdraw(core)) != NULL:
            take_from_queue(task).settle(CANCELLED_AND_NOTIFIED, None)  # a stale entry must not stop a run

    def _drain(self):
        """Waits for the tasks submitted so far, and for those that they submit."""
        self.opened()
        if self.owns_this_thread():
            raise RuntimeError("a task cannot wait for its own pool to shut down")
        cdef _Future ended = new_future()
        cdef _Batch later = _Batch(), earlier = None
        with cython.critical_section(self):
            self.renew_batch_after_fork()
            if not self.batch.is_empty():
                later.add()
                earlier, self.batch = self.batch, later
                earlier.ended, earlier.later = ended, later
        if earlier is not None:
            earlier.remove()
            ended.await_end(None)
        if gevent_is_loaded():
            greenlets.start_due_callbacks()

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

    def _priority_stats(self):
        cdef Worker* worker = pool_first_worker(self.opened())
        cdef int64_t queued
        with cython.critical_section(self):
            self.renew_batch_after_fork()
            queued = self.backlog
        while worker != NULL:
            queued += read_count(&worker.backlog)
            worker = worker_after(worker)
        rows = {name: tally_row(&self.tallies[<int>index]) for index, name in enumerate(PRIORITIES)}
        rows["normal"]["queued"] = max(queued - rows["low"]["queued"] - rows["high"]["queued"], 0)
        return rows


def _set_process_pools(_Pool shared not None, _Pool io not None):
    global shared_pool, io_pool
    shared_pool, io_pool = shared, io
    pool_share_time(shared.opened())


cdef void report_stalls() noexcept nogil:
    attach_thread()
    log_stalls()
    detach_thread()


cdef void log_stalls() noexcept with gil:
    cdef _Pool pool
    cdef Worker* worker
    for pool in live_pools():
        if pool_take_stall(pool.core):
            threads, worker = {}, pool_first_worker(pool.core)
            while worker != NULL:
                threads[worker.host_id] = f"worker-{worker.number}"
                worker = worker_after(worker)
            name = "AsyncIO" if pool is io_pool else "the shared pool" if pool is shared_pool else repr(pool)
            POOL_LOGGER.warning("%s", describe_stall(name, threads))


cdef dict stats_row(str name, Stats stats):
    return dict(name=name, tasks=stats.tasks, steals=stats.steals, chunks=stats.chunks, busy_seconds=stats.busy / 1e9)


cdef dict tally_row(Tally* tally):
    return dict(
        queued=add_shared(&tally.queued, 0),
        timed=add_shared(&tally.timed, 0),
        waiting_seconds=add_shared(&tally.waiting, 0) / 1e9,
        running_seconds=add_shared(&tally.running, 0) / 1e9,
        cancelled=add_shared(&tally.cancelled, 0),
        expired=add_shared(&tally.expired, 0),
        stopped=add_shared(&tally.stopped, 0),
        refused=add_shared(&tally.refused, 0),
    )


def _helper_stats():
    return [stats_row(f"helper-{n}", counters_read(helper_counters(n))) for n in range(1, permits.total)]


def _thread_priority():
    """That of the calling thread's work, with any loan."""
    return PRIORITIES[thread_priority() - PRIORITY_LOW]


def _core_limit():
    """The cores, or fewer under threadpoolctl."""
    return permits_limit()


def _set_core_limit(int limit):
    permits_set_limit(limit)


def _confine_new_threads(const int[::1] cpus):
    threads_confine(&cpus[0], len(cpus))


def _caller_stats():
    cdef Stats stats = callers_stats()
    return dict(chunks=stats.chunks, busy_seconds=stats.busy / 1e9)


cdef list live_pools():
    return [pool for reference in pools.copy() if (pool := reference()) is not None]


include "tasks/exit.pxi"
include "tasks/submit.pxi"

monitor_on_stall(report_stalls)
if not (scheduler_init(count_cores()) and fork_gate_install() and state_list_watch_forks()):
    raise MemoryError()
_CORES = permits.total
_C_API = PyCapsule_New(<void*>&scheduler_api, OARLOCK_API_CAPSULE, NULL)
