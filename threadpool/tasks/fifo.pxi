# The queue behind ThreadPoolExecutor: strictly in order, served by threads that Python starts. Part of _pool.pyx.
#
# Every push wakes a sleeper or asks for a new thread, so tasks that block still get `limit` threads between them.


@cython.final
cdef class _Sleeper:
    """What an idle thread sleeps on. It is on the heap, since gevent moves a greenlet's stack while others run."""

    cdef Latch latch
    cdef object alarm  # what a greenlet sleeps on, instead of the latch


cdef class _Fifo:
    """The critical section guards every field. A subclass supplies _add_thread(), whose thread calls _serve()."""

    cdef list arriving, leaving  # the oldest task is the last of `leaving`, or else the first of `arriving`
    cdef list sleepers  # the latest last
    cdef Py_ssize_t limit
    cdef readonly set threads
    cdef object refusal  # once closed, makes the error for a push

    def __cinit__(self):
        self.arriving, self.leaving, self.sleepers, self.threads = [], [], [], set()

    def __init__(self, limit):
        self.limit = math.ceil(min(limit, sys.maxsize))

    def qsize(self):
        with cython.critical_section(self):
            return len(self.arriving) + len(self.leaving)

    def empty(self):
        return not self.qsize()

    cdef _Future push(self, _Future future):
        cdef bint wants_thread = False
        future.hide_from_collector()
        with cython.critical_section(self):
            if self.refusal is not None:
                discharge(future)
                raise self.refusal()
            self.arriving.append(future)
            if self.sleepers:
                self.wake_one()
            else:
                wants_thread = len(self.threads) < self.limit
        if wants_thread:
            try:
                self._add_thread()
            except BaseException:
                future.cancel()
                raise
        return future

    cdef inline int wake_one(self) except -1:
        cdef _Sleeper sleeper = self.sleepers.pop()
        if sleeper.alarm is None:
            latch_count_down(&sleeper.latch, 1)
        else:
            sleeper.alarm()
        return 0

    cdef inline _Future pop(self):
        if not self.leaving:
            self.arriving, self.leaving = self.leaving, self.arriving
            self.leaving.reverse()
        return <_Future>self.leaving.pop() if self.leaving else None

    def _enrol(self, thread):
        """Counts a thread, unless that would pass the limit. Returns whether it is counted."""
        with cython.critical_section(self):
            if len(self.threads) < self.limit:
                self.threads.add(thread)
            return thread in self.threads

    def _serve(self):
        """Runs tasks until the queue is closed and empty."""
        cdef unsigned generation = scheduler_generation
        cdef _Sleeper sleeper = _Sleeper()
        cdef _Future future
        cdef bint runs_bytecode
        serving.active = True
        if gevent_is_loaded() and greenlets.in_spawned_greenlet():
            sleeper.alarm = greenlets.alarm_for_this_thread()
        while generation == scheduler_generation:  # or else a task forked, and this is the child
            with cython.critical_section(self):
                if (future := self.pop()) is None:
                    if self.refusal is not None:
                        return
                    latch_reset(&sleeper.latch, 1)
                    self.sleepers.append(sleeper)
            if future is None and sleeper.alarm is None:
                await_latch(&sleeper.latch, True, FOREVER)
            elif future is None:
                sleeper.alarm.wait(None)
            elif start_task(future):
                runs_bytecode = PyFunction_Check(future.fn)
                if future.watchers is None:
                    future.settle(FINISHED, future.call())
                else:
                    run_in_its_scope(future)
                if not runs_bytecode:
                    offer_gil()
            future = None

    def _close(self, refusal, bint overrides=False):
        """From now on a push raises refusal(), and threads end once the queue is empty."""
        with cython.critical_section(self):
            if self.refusal is None or overrides:
                self.refusal = refusal
            while self.sleepers:
                self.wake_one()

    def _withdraw(self):
        """Removes and returns the oldest task, or None."""
        with cython.critical_section(self):
            return self.pop()

    def _forget_parent(self):
        self.threads.clear()
        self.arriving, self.leaving, self.sleepers = [], [], []


cdef int run_in_its_scope(_Future future) except -1:
    """The scope is all that such a task takes from its submitter's context."""
    cdef scope owner = scope_of(future)
    if owner is None:
        return future.settle(FINISHED, future.call())
    token = set_scope(owner)
    try:
        return run_with_ticket(future)
    finally:
        reset_scope(token)


cdef class _FifoExecutor:
    """Gives ThreadPoolExecutor its submit(). The queue is a separate object, since its threads keep it alive."""

    cdef public _Fifo _fifo


cdef object serving = threading.local()


cdef bint is_pool_thread() except -1:
    return this_thread.worker != NULL or hasattr(serving, "active")
