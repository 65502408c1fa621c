# Future: a task's call and its state. Part of _pool.pyx.
#
# A future's critical section guards its fields. That is the GIL where there is one, and like the GIL it is lost
# whenever Python code runs, so none comes between a test of the state and its store. The lock that
# concurrent.futures.wait() expects is made on first use, and from then on changes are made under it too.

cdef enum:
    PENDING, RUNNING, CANCELLED, CANCELLED_AND_NOTIFIED, FINISHED
    INTERRUPTED  # only for settle(): cancels a task that may be running, and leaves its thread to call release()

cdef enum:
    RUNS_ELSEWHERE = 0xFFFF

cdef tuple STATE_NAMES = ("PENDING", "RUNNING", "CANCELLED", "CANCELLED_AND_NOTIFIED", "FINISHED")

cpdef enum _Needs:  # how many of its inputs must end before a future can
    EVERY, EVERY_UNLESS_ONE_FAILS, ANY


@cython.final
cdef class _Watchers:
    """What only some futures need."""

    cdef list callbacks
    cdef list waiters
    cdef object lock
    cdef object condition
    cdef list inputs  # the futures that this one waits for, until it ends
    cdef _Needs needs
    cdef Worker* sleeper  # a worker that has given up its seat to wait for this future
    cdef _Ticket ticket
    cdef object stopper  # what cancel() calls if the task is running
    cdef object borrower  # what is told of each priority that is lent to it

    def __cinit__(self):
        self.callbacks = []
        self.waiters = []


cdef class _Future:
    cdef Latch latch
    cdef unsigned generation  # scheduler_generation when it was made: any other value means a fork since
    cdef unsigned char state
    cdef unsigned char managed  # the scheduler made it and will end it, unlike a Future() that a user made
    cdef unsigned char logs_unread  # an exception that nobody reads is logged
    cdef unsigned char lone_argument  # `args` is the one argument itself
    cdef unsigned char awaited  # a worker has gone to sleep for it
    cdef unsigned char nesting  # how many waits for when_all lead to its task, counted up to RECURSION_NESTING
    cdef unsigned short runner  # from runner_number, once a worker has started it
    cdef object outcome  # the result, or a _Failure; fixed once the state is FINISHED
    cdef _Watchers watchers
    # The call, until it starts.
    cdef object fn
    cdef object args  # a tuple, which ends with the values for `names`
    cdef tuple names
    cdef object context  # from snapshot_context
    # Until the task ends. None unless a ThreadPool has queued it.
    cdef _Pool pool
    cdef _Batch batch

    def __cinit__(self):
        latch_reset(&self.latch, 1)
        self.generation = scheduler_generation

    def __init__(self):
        pass

    def __setattr__(self, name, value):
        self.show_to_collector()
        PyObject_GenericSetAttr(self, name, value)

    def wait(self, timeout=None):
        """Waits until the task has finished or been cancelled, and returns whether it has. Never raises its error.

        Unlike the other waits it outlasts the caller's scope, so it can wait for cancelled work to wind up.
        """
        return self.await_end(timeout)

    def get(self, timeout=None):
        """The same as result()."""
        return self.result(timeout)

    def result(self, timeout=None):
        """Waits for the task, and returns what it returned or raises what it raised."""
        self.require_outcome(timeout)
        if is_failure(self.outcome):
            raise (<_Failure>self.outcome).read()
        return self.outcome

    def exception(self, timeout=None):
        """Waits for the task, and returns what it raised, or None."""
        self.require_outcome(timeout)
        return (<_Failure>self.outcome).read() if is_failure(self.outcome) else None

    def done(self):
        return self.current_state() >= CANCELLED

    def running(self):
        return self.current_state() == RUNNING

    def cancelled(self):
        return self.current_state() in (CANCELLED, CANCELLED_AND_NOTIFIED)

    def cancel(self):
        """Cancels the task unless it has started, or stops a model's run. Returns whether it is now cancelled."""
        cdef bint is_stoppable
        # A user's own Future() tells its waiters only in set_running_or_notify_cancel, as the standard one does.
        if not self.settle(CANCELLED_AND_NOTIFIED if self.managed else CANCELLED, None):
            with cython.critical_section(self):
                is_stoppable = self.watchers is not None and self.watchers.stopper is not None
            if is_stoppable:
                self.settle(INTERRUPTED, None)
        return self.current_state() in (CANCELLED, CANCELLED_AND_NOTIFIED)

    def add_done_callback(self, fn):
        """Calls fn(future) on the thread that finishes or cancels the task, or at once if that has happened."""
        if PyFunction_Check(fn) and fn.__module__ == "asyncio.tasks":  # asyncio.wait needs a call on its event loop
            from oarlock.threadpool.tasks.awaiting import OnRunningLoop
            fn = OnRunningLoop(fn)
        elif self.current_state() < CANCELLED:
            if scopes_are_used:
                fn = _InScope(fn)
            if gevent_is_loaded():
                fn = greenlets.keep_on_this_thread(fn)
        self._when_done(fn)

    def remove_done_callback(self, fn):
        """Takes back every callback that equals fn and has not been called, and returns how many there were."""
        cdef _Watchers watchers = self.watched()
        with cython.critical_section(self):
            callbacks = watchers.callbacks[:]
        return sum([self._remove_done_callback(callback) for callback in callbacks if callback == fn])

    def _when_done(self, fn):
        """add_done_callback, for a function that is safe on any thread."""
        cdef _Watchers watchers = self.watched()
        with cython.critical_section(self):
            if self.state < CANCELLED:
                watchers.callbacks.append(fn)
                return
        self.call_back(fn)

    def _remove_done_callback(self, fn):
        cdef _Watchers watchers = self.watched()
        cdef Py_ssize_t index
        with cython.critical_section(self):
            for index in reversed(range(len(watchers.callbacks))):
                if watchers.callbacks[index] is fn:
                    del watchers.callbacks[index]
                    return True
        return False

    def _depend_on(self, list inputs, _Needs needs):
        """Tells a waiter which tasks it is really waiting for."""
        cdef _Watchers watchers = self.watched()
        with cython.critical_section(self):
            if self.state < CANCELLED:
                watchers.inputs, watchers.needs = inputs, needs

    def _stop_with(self, stopper):
        """Lets cancel() succeed while the task runs. It then calls stopper(), which must make the task end soon."""
        cdef _Watchers watchers = self.watched()
        with cython.critical_section(self):
            if self.state < CANCELLED:
                watchers.stopper = stopper

    def _when_lent(self, borrower):
        """For a future that waits in a queue of its owner's. A waiter that lends it a priority calls borrower(that)."""
        cdef _Watchers watchers = self.watched()
        with cython.critical_section(self):
            if self.state < CANCELLED:
                watchers.borrower = borrower

    def _lend(self, int priority):
        """For a borrower whose work this task does."""
        lend(self, priority)

    def _begin_await(self):
        """Returns the future that an await should wait for: this one, or in a scope one that also ends if that stops."""
        cdef scope owner = this_scope()
        cdef int priority = priority_to_lend(owner)
        if priority > PRIORITY_LOW:
            lend(self, priority)
        return self if owner is None else follow_in_scope(self, owner)

    def _wake(self, ended):
        self.settle(FINISHED, None)

    def set_running_or_notify_cancel(self):
        cdef int found
        with self._condition:
            with cython.critical_section(self):
                found = self.state
                if found == PENDING or found == CANCELLED:
                    self.state = RUNNING if found == PENDING else CANCELLED_AND_NOTIFIED
            if found == CANCELLED:
                self.tell_waiters()
            elif found != PENDING:
                LOGGER.critical("Future %s in unexpected state: %s", id(self), STATE_NAMES[found])
                raise RuntimeError("Future in unexpected state")
        return found == PENDING

    def set_result(self, result):
        if not self.settle(FINISHED, result):
            raise InvalidStateError(f"{self._state}: {self!r}")

    def set_exception(self, exception):
        if not self._finish(None, exception):
            raise InvalidStateError(f"{self._state}: {self!r}")

    def _finish(self, result, error=None):
        """Sets the error if there is one, or else the result. Returns False if the future has already ended."""
        if error is None:
            return self.settle(FINISHED, result)
        cdef _Failure outcome = failure(error, self.logs_unread)
        cdef scope owner = scope_of(self)
        if owner is not None and owner.has_caused(outcome):
            outcome.read()
        return self.settle(FINISHED, outcome)

    # The attributes that concurrent.futures reads, and that code which builds futures by hand writes.

    @property
    def _state(self):
        return STATE_NAMES[self.current_state()]

    @_state.setter
    def _state(self, name):
        cdef int state = STATE_NAMES.index(name)
        with cython.critical_section(self):
            if self.managed or state < self.state:
                raise InvalidStateError(f"cannot set the state of this future to {name}")
            if self.state < CANCELLED <= state:
                latch_count_down(&self.latch, 1)
            self.state = state

    @property
    def _result(self):
        with cython.critical_section(self):
            return None if is_failure(self.outcome) else self.outcome

    @_result.setter
    def _result(self, result):
        with cython.critical_section(self):
            if not is_failure(self.outcome):
                self.outcome = result

    @property
    def _exception(self):
        with cython.critical_section(self):
            return (<_Failure>self.outcome).error if is_failure(self.outcome) else None

    @_exception.setter
    def _exception(self, error):
        outcome = None if error is None else failure(error, False)
        with cython.critical_section(self):
            if outcome is not None or is_failure(self.outcome):
                self.outcome = outcome

    @property
    def _waiters(self):
        return _Waiters(self)

    @property
    def _done_callbacks(self):
        cdef _Watchers watchers = self.watched()
        with cython.critical_section(self):
            return watchers.callbacks

    @property
    def _condition(self):
        cdef _Watchers watchers = self.watched()
        with cython.critical_section(self):
            if watchers.condition is None:
                lock = RLock()
                condition = Condition(lock)
                if watchers.condition is None:  # another thread may have run meanwhile
                    watchers.lock, watchers.condition = lock, condition
            return watchers.condition

    cdef _Watchers watched(self):
        self.current_state()
        with cython.critical_section(self):
            if self.watchers is None:
                watchers = _Watchers()
                if self.watchers is None:  # allocating can collect garbage, and so switch threads
                    self.watchers = watchers
                self.show_to_collector()
            return self.watchers

    # A queued future is alive whatever refers to it, and most finished ones hold nothing that could lead back to them.
    # Hiding those spares the cycle collector from walking every one, again and again, while a long queue builds up.

    @cython.final
    cdef inline void hide_from_collector(self) noexcept:
        if HAS_GIL and self.watchers is None:
            PyObject_GC_UnTrack(<void*>self)

    @cython.final
    cdef inline void show_to_collector(self) noexcept:
        if HAS_GIL and not PyObject_GC_IsTracked(self):
            PyObject_GC_Track(<void*>self)

    @cython.final
    cdef inline int current_state(self) except -1:
        if self.generation != scheduler_generation:
            self.adopt_after_fork()
        with cython.critical_section(self):
            return self.state

    @cython.final
    cdef int adopt_after_fork(self) except -1:
        with cython.critical_section(self):
            if self.generation == scheduler_generation:
                return 0
            self.generation = scheduler_generation
            if self.watchers is not None:
                self.watchers.sleeper = NULL
                self.watchers.lock = self.watchers.condition = None  # may be held by a thread that is gone
            if not self.managed:
                return 0
            self.watchers = None  # the callbacks are for the parent to call
        self.settle(FINISHED, failure(left_in_parent(), False))
        return 0

    @cython.final
    cdef int settle(self, int state, outcome) except -1:
        """Ends the future, and returns True; or False if it has ended, or has started and so cannot be cancelled."""
        cdef _Watchers watchers
        cdef bint ended = False
        lock = None
        if self.generation != scheduler_generation:
            self.adopt_after_fork()
        with cython.critical_section(self):
            watchers = self.watchers
            if watchers is None or (lock := watchers.lock) is None:
                ended = self.record(state, outcome)
        try:
            if lock is not None:
                with lock:
                    with cython.critical_section(self):
                        ended = self.record(state, outcome)
                    if ended:
                        self.tell_waiters()
            if ended and watchers is not None:
                self.tell_watchers(watchers, state == INTERRUPTED)
        finally:  # even after an interrupt, or shutdown would wait for this task for ever
            if ended and state != INTERRUPTED:
                self.release()
            elif is_failure(outcome):
                (<_Failure>outcome).unread = False
        return ended

    @cython.final
    cdef int tell_watchers(self, _Watchers watchers, bint is_interrupted) except -1:
        with cython.critical_section(self):
            callbacks, watchers.callbacks = watchers.callbacks, []
            stopper, watchers.stopper, watchers.inputs = watchers.stopper, None, None
            borrower, watchers.borrower = watchers.borrower, None  # freed outside the critical section
        if is_interrupted and stopper is not None:
            stopper()
        discharge(self)  # first, since a callback may submit, and so need the room
        for callback in callbacks:
            self.call_back(callback)
        return 0

    @cython.final
    cdef inline bint record(self, int state, outcome) noexcept:
        if self.state > (RUNNING if state >= FINISHED else PENDING):
            return False
        self.outcome, self.state = outcome, CANCELLED_AND_NOTIFIED if state == INTERRUPTED else state
        if PyObject_IS_GC(outcome):
            self.show_to_collector()
        if self.watchers is not None and self.watchers.sleeper != NULL:
            worker_take_seat_back(self.watchers.sleeper)
        latch_count_down(&self.latch, 1)
        return True

    @cython.final
    cdef inline int release(self) except -1:
        cdef _Batch batch
        if not self.runner and self.pool is not None:
            self.count_as_dropped()
        with cython.critical_section(self):
            batch, self.batch = self.batch, None
            self.pool = None
            if self.fn is not None or self.args is not None:
                self.fn = self.args = self.names = self.context = None
        return 0 if batch is None else batch.remove()

    @cython.final
    cdef void count_as_dropped(self) noexcept:
        cdef _Pool pool
        with cython.critical_section(self):
            if self.runner or self.pool is None or self.batch.generation != scheduler_generation:
                return
            pool, self.pool = self.pool, None
        pool.count_leaving()
        pool.count_dropped(self)

    @cython.final
    cdef int tell_waiters(self) except -1:
        for waiter in self.watchers.waiters:
            if self.state == CANCELLED_AND_NOTIFIED:
                waiter.add_cancelled(self)
            elif self.state == FINISHED:
                (waiter.add_exception if is_failure(self.outcome) else waiter.add_result)(self)
        self.watchers.condition.notify_all()
        return 0

    @cython.final
    cdef int call_back(self, callback) except -1:
        try:
            callback(self)
        except BaseException as error:
            if not (isinstance(error, Exception) or is_pool_thread()):
                raise
            LOGGER.exception("exception calling callback for %r", self)
        return 0

    @cython.final
    cdef inline bint start(self) noexcept:
        """Whoever gets True must make the call, and settle the future."""
        with cython.critical_section(self):
            if self.state != PENDING:
                return False
            self.state = RUNNING
            return True

    @cython.final
    cdef int fail_unstarted(self, _Failure outcome) except -1:
        if not self.start():
            outcome.read()
        elif not self.settle(FINISHED, outcome):
            self.release()
        return 0

    @cython.final
    cdef inline object take_context(self):
        with cython.critical_section(self):
            context, self.context = self.context, None
        return context

    @cython.final
    cdef inline object call(self):
        """Makes the call, and returns its outcome. The arguments are freed before a waiter can see that."""
        cdef tuple names
        with cython.critical_section(self):
            fn, args, names = self.fn, self.args, self.names
            self.fn = self.args = self.names = None
            if self.state != RUNNING:  # someone has called set_result(), or stopped it
                return None
        cdef Nanos start = trace_begin()
        cdef PyObject* returned = call_with_one(fn, args) if self.lone_argument else call_with_tuple(fn, args, names)
        outcome = outcome_of(returned, self.logs_unread)
        if start:
            trace_task(start, fn)
        return outcome

    @cython.final
    cdef inline bint await_outcome(self, timeout) except -1:
        """Raises if the caller's scope stops first."""
        return self.current_state() >= CANCELLED or run_or_sleep(self, timeout, True)

    @cython.final
    cdef inline bint await_end(self, timeout) except -1:
        return self.current_state() >= CANCELLED or run_or_sleep(self, timeout, False)

    @cython.final
    cdef inline int require_outcome(self, timeout) except -1:
        if not self.await_outcome(timeout):
            raise FutureTimeout()
        if self.state != FINISHED:
            raise CancelledError()
        return 0


class Future(_Future, StandardFuture):
    """The outcome of a task: a concurrent.futures.Future that is also awaitable.

    The standard library's waits take it as it is, and so do asyncio's. Ctrl-C interrupts a wait, and leaves the task
    running. `cancel()`, or cancelling an await, stops a task that has not started, or a predictor's run at any time.
    Waiters then wake at once, and a queued task's arguments are freed. A done callback runs on the thread that ends the
    task, and its errors go to the `concurrent.futures` logger.

    Dropping a future leaves its task to run. If nobody has read its exception by then, that is logged as an error on
    the `oarlock.threadpool` logger.
    """

    __module__ = "oarlock.threadpool"

    def then(self, fn, /):
        """Returns the Future of fn(result), which runs on the shared pool, in the caller's context.

        A failure or a cancellation skips fn, and passes on. A future that fn returns is not unwrapped.
        """
        return chain_futures(self, fn)

    def __await__(self):
        from oarlock.threadpool.tasks.awaiting import await_future
        return await_future(self)


cdef object future_type = Future
cdef object chain_futures = None


def _set_then(then):
    """Supplies Future.then, which interface/compose.py builds from this module's tasks."""
    global chain_futures
    chain_futures = then


cdef inline _Future new_future():
    cdef _Future future = <_Future>allocate_as(<PyTypeObject*>_Future, future_type, ())
    future.managed = True
    return future


def _promise():
    """A future in the caller's scope, which other futures' callbacks will end."""
    cdef _Future future = new_future()
    future.logs_unread = True
    join_scope(future)
    return future


cdef inline int join_scope(_Future future) except -1:
    cdef scope owner = this_scope()
    return 0 if owner is None else owner.enrol(future)


cdef void trace_task(Nanos start, fn) noexcept:
    if PyMethod_Check(fn) and type(fn.__self__) is _Map:
        fn = (<_Map>fn.__self__).fn
    while type(fn) is partial_type:
        fn = fn.func
    name = getattr(fn, "__qualname__", None)
    encoded = (name if isinstance(name, str) else type(fn).__qualname__).encode(errors="replace")
    trace_end(start, TRACE_TASK, encoded)


cdef object left_in_parent():
    return BrokenExecutor("this task was left in the parent process by a fork")
