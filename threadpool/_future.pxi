# Future: a task's call, its outcome, and waiting for it. Part of _pool.pyx.
#
# The GIL guards every field: each change of state is made with no Python code between its test and its store. The
# lock that concurrent.futures.wait() expects is made on first use, and from then on changes are made under it too.

cdef enum State:
    PENDING, RUNNING, CANCELLED, CANCELLED_AND_NOTIFIED, FINISHED

cdef tuple STATE_NAMES = ("PENDING", "RUNNING", "CANCELLED", "CANCELLED_AND_NOTIFIED", "FINISHED")

cdef int MAX_INLINE_DEPTH = 32  # leaves most of Python's recursion limit to the tasks themselves
cdef Nanos SIGNAL_CHECK = 50 * MILLISECOND  # a signal may be delivered to some other thread, and not end our sleep


@cython.final
cdef class _Watchers:
    """What only some futures need."""

    cdef list callbacks
    cdef list waiters
    cdef object lock
    cdef object condition

    def __cinit__(self):
        self.callbacks = []
        self.waiters = []


cdef class _Future:
    cdef State state
    cdef Latch latch
    cdef unsigned generation
    cdef bint failed
    cdef object outcome  # the result, or the exception if failed
    cdef _Watchers watchers
    # The call, until it starts.
    cdef object fn
    cdef tuple args
    cdef dict kwargs
    cdef object context
    # Until the task ends. None in a future that no pool made.
    cdef _Pool pool
    cdef _Batch batch

    def __cinit__(self):
        latch_reset(&self.latch, 1)
        self.generation = scheduler_generation

    def __init__(self):
        pass

    def wait(self, timeout=None):
        """Waits until the task has finished or been cancelled, and returns whether it has. Raises none of its errors."""
        return self.await_outcome(timeout)

    def get(self, timeout=None):
        """The same as result()."""
        return self.result(timeout)

    def result(self, timeout=None):
        """Waits for the task, and returns what it returned or raises what it raised."""
        self.require_outcome(timeout)
        if self.failed:
            raise self.outcome
        return self.outcome

    def exception(self, timeout=None):
        """Waits for the task, and returns what it raised, or None."""
        self.require_outcome(timeout)
        return self.outcome if self.failed else None

    def done(self):
        return self.current_state() >= CANCELLED

    def running(self):
        return self.current_state() == RUNNING

    def cancelled(self):
        return self.current_state() in (CANCELLED, CANCELLED_AND_NOTIFIED)

    def cancel(self):
        """Cancels the task unless it has started, and returns whether it is now cancelled."""
        if self.current_state() == PENDING:
            # A bare future leaves the notice to set_running_or_notify_cancel, as the standard one does.
            self.settle(CANCELLED if self.pool is None else CANCELLED_AND_NOTIFIED, None, False)
        return self.state in (CANCELLED, CANCELLED_AND_NOTIFIED)

    def add_done_callback(self, fn):
        """Calls fn(future) on the thread that finishes or cancels the task, or at once if that has happened."""
        cdef _Watchers watchers = self.watched()
        if self.state < CANCELLED:
            watchers.callbacks.append(fn)
        else:
            self.call_back(fn)

    def set_running_or_notify_cancel(self):
        with self._condition:
            if self.state == PENDING:
                self.state = RUNNING
                return True
            if self.state != CANCELLED:
                raise RuntimeError("Future in unexpected state")
            self.state = CANCELLED_AND_NOTIFIED
            self.tell_waiters()
            return False

    def set_result(self, result):
        if not self.settle(FINISHED, result, False):
            raise InvalidStateError(f"{self._state}: {self!r}")

    def set_exception(self, exception):
        if not self.settle(FINISHED, exception, exception is not None):
            raise InvalidStateError(f"{self._state}: {self!r}")

    # The attributes that concurrent.futures reads.

    @property
    def _state(self):
        return STATE_NAMES[<int>self.current_state()]

    @property
    def _result(self):
        return None if self.failed else self.outcome

    @property
    def _exception(self):
        return self.outcome if self.failed else None

    @property
    def _waiters(self):
        return self.watched().waiters

    @property
    def _done_callbacks(self):
        return self.watched().callbacks

    @property
    def _condition(self):
        cdef _Watchers watchers = self.watched()
        if watchers.condition is None:
            lock = RLock()
            condition = Condition(lock)
            if watchers.condition is None:  # another thread may have run meanwhile
                watchers.lock, watchers.condition = lock, condition
        return watchers.condition

    cdef _Watchers watched(self):
        self.current_state()
        if self.watchers is None:
            watchers = _Watchers()
            if self.watchers is None:  # allocating can collect garbage, and so switch threads
                self.watchers = watchers
        return self.watchers

    cdef int current_state(self) except -1:
        if self.generation != scheduler_generation:
            self.adopt_after_fork()
        return self.state

    cdef int adopt_after_fork(self) except -1:
        self.generation = scheduler_generation
        if self.watchers is not None:
            self.watchers.lock = self.watchers.condition = None  # may be held by a thread that is gone
        if self.pool is not None:
            self.watchers = None  # the callbacks are for the parent to call
            self.settle(FINISHED, BrokenExecutor("this task was left in the parent process by a fork"), True)
        return 0

    cdef int settle(self, State state, outcome, bint failed) except -1:
        """Ends the future, and returns True; or False if it has ended, or has started and so cannot be cancelled."""
        self.current_state()
        cdef _Batch batch = self.batch
        cdef bint ended = False
        try:
            if self.watchers is None or self.watchers.lock is None:
                ended = self.record(state, outcome, failed)
            else:
                with self.watchers.lock:
                    ended = self.record(state, outcome, failed)
                    if ended:
                        self.tell_waiters()
            if ended and self.watchers is not None:
                callbacks, self.watchers.callbacks = self.watchers.callbacks, []
                for callback in callbacks:
                    self.call_back(callback)
        finally:  # even after an interrupt, or shutdown would wait for this task for ever
            if ended:
                self.fn = self.args = self.kwargs = self.context = self.pool = self.batch = None
                if batch is not None:
                    batch.remove()
        return ended

    cdef bint record(self, State state, outcome, bint failed) noexcept:
        if self.state > (RUNNING if state == FINISHED else PENDING):
            return False
        self.state, self.outcome, self.failed = state, outcome, failed
        latch_count_down(&self.latch, 1)
        return True

    cdef int tell_waiters(self) except -1:
        for waiter in self.watchers.waiters:
            if self.state == CANCELLED_AND_NOTIFIED:
                waiter.add_cancelled(self)
            elif self.state == FINISHED:
                (waiter.add_exception if self.failed else waiter.add_result)(self)
        self.watchers.condition.notify_all()
        return 0

    cdef int call_back(self, callback) except -1:
        try:
            callback(self)
        except BaseException as error:
            if this_thread.worker == NULL and not isinstance(error, Exception):
                raise
            LOGGER.exception("exception calling callback for %r", self)
        return 0

    cdef int run(self) except -1:
        """Runs a pending task, on a worker."""
        cdef Thread* thread = &this_thread
        cdef void* outer = thread.task
        cdef bint failed = False
        self.state = RUNNING
        fn, args, kwargs, context, batch = self.fn, self.args, self.kwargs, self.context, self.batch
        self.fn = self.args = self.kwargs = self.context = None
        count(&thread.worker.counters.tasks, 1)
        thread.task = <void*>batch
        thread.task_depth += 1
        try:
            PyContext_Enter(context)
            try:
                try:
                    outcome = PyObject_Call(fn, args, NULL if kwargs is None else <PyObject*>kwargs)
                except BaseException as error:
                    outcome, failed = error, True
                fn = args = kwargs = None  # freed before a waiter can see that the task has ended
                self.settle(FINISHED, outcome, failed)
            finally:
                PyContext_Exit(context)
        finally:
            thread.task = outer
            thread.task_depth -= 1
        return 0

    cdef int may_run_here(self) except -1:
        cdef Thread* thread = &this_thread
        if self.pool is None or not self.pool.owns_this_thread():
            return False
        if thread.blocks or not 0 < thread.task_depth < MAX_INLINE_DEPTH:
            return False
        events = loaded_modules.get("asyncio.events")
        running_loop = None if events is None else getattr(events, "_get_running_loop", None)  # it may be half imported
        # The state is tested last, since the rest could run Python code.
        return (running_loop is None or running_loop() is None) and self.state == PENDING

    cdef int run_or_sleep(self, timeout) except -1:
        if timeout is None and self.state == PENDING and self.may_run_here():
            self.run()
            drop_ended_tasks()
            return True
        cdef Nanos end = deadline(timeout), left
        cdef Nanos longest = SIGNAL_CHECK if this_thread.worker == NULL else FOREVER
        cdef bint spins = True
        if end <= clock_now():
            return False
        thread_wait_begin()
        try:
            while self.current_state() < CANCELLED and (left := end - clock_now()) > 0:
                with nogil:
                    if not (spins and thread_spin_on(&self.latch)):
                        latch_sleep(&self.latch, min(left, longest))
                spins = False
                PyErr_CheckSignals()
        finally:
            thread_wait_end()
        return self.state >= CANCELLED

    cdef bint await_outcome(self, timeout) except -1:
        return self.current_state() >= CANCELLED or self.run_or_sleep(timeout)

    cdef int require_outcome(self, timeout) except -1:
        if not self.await_outcome(timeout):
            raise FutureTimeout()
        if self.state != FINISHED:
            raise CancelledError()
        return 0


class Future(_Future, StandardFuture):
    """The outcome of a task: a concurrent.futures.Future, with wait() and get(). Dropping it leaves the task to run."""

    __module__ = "oarlock.threadpool"


cdef object future_type = Future


cdef inline _Future new_future():
    return _Future.__new__(future_type)


cdef Nanos deadline(timeout) except -1:
    if timeout is None:
        return FOREVER
    cdef double seconds = timeout
    if seconds > 1e9:
        return FOREVER
    return clock_now() + (<Nanos>(seconds * SECOND) if seconds > 0 else 0)
