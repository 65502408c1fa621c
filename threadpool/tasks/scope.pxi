# scope: the deadline, priority and cancellation that a request's work shares. Part of _pool.pyx.
#
# A scope takes in the terms of its parent as it is entered, so nothing walks up to read them. Only cancelling walks down.

cdef object scope_numbers = itertools.count(1)
cdef bint scopes_are_used = False


@cython.final
@cython.trashcan(True)  # a task that opens a scope and submits itself again makes a long chain of parents
cdef class scope(ScopeState):
    """A `with` block whose tasks and runs share a deadline, a priority, and one way to cancel them all.

    `timeout` is in seconds from the start of the block. `priority` is "low", "normal" or "high", and by default that of
    the enclosing scope. `name` shows in errors and traces. Work that is started in the block stays in the scope after
    it: leaving neither waits nor cancels. A scope can be entered once.
    """

    cdef object timeout, token
    cdef bint has_priority
    cdef scope parent  # kept alive, so that cancelling passes through it
    # The critical section guards these.
    cdef bint entered
    cdef bint is_timed  # the timer knows of its deadline
    cdef dict members  # its unfinished futures, as an ordered set
    cdef set children  # weak references, or None before the first
    cdef object __weakref__

    def __cinit__(self, timeout=None, priority=None, *, name=None):
        if timeout is not None and not hasattr(timeout, "__float__"):
            raise TypeError(f"timeout is {timeout!r}; expected a number of seconds, or None")
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout is {timeout!r}; expected a number of seconds, or None")
        if priority is not None and priority not in PRIORITIES:
            raise ValueError(f"priority is {priority!r}; expected 'low', 'normal' or 'high'")
        self.timeout, self.has_priority, self.members = timeout, priority is not None, {}
        self.name = f"scope {next(scope_numbers)}" if name is None else str(name)
        self.terms.deadline = FOREVER
        self.terms.priority = PRIORITY_NORMAL if priority is None else PRIORITY_LOW + PRIORITIES.index(priority)

    def __enter__(self):
        global scopes_are_used
        scopes_are_used = True
        with cython.critical_section(self):
            if self.entered:
                raise RuntimeError("a scope can be entered only once")
            self.entered = True
        self.terms.deadline = deadline(self.timeout)
        if (parent := this_scope()) is not None:
            self.nest_in(parent)
        self.token = set_scope(self)
        return self

    def __exit__(self, kind, error, traceback):
        cdef scope innermost = this_scope()
        try:
            reset_scope(self.token)
        except (TypeError, ValueError):  # it has no token, or one from another context
            raise RuntimeError(f"{self.name} must be left once, by the thread or asyncio task that entered it") from None
        self.token = None
        # A generator's block can outlast the one round it. That one's scope must not come back, for nothing would end it.
        if not self.holds(innermost):
            set_scope(innermost)

    def __repr__(self):
        state = ("live", "cancelled", "expired")[<int>scope_stop(&self.terms)]
        return f"<{self.name}: {state}, {self.priority} priority>"

    @staticmethod
    def current():
        """The scope that the calling code is in, or None."""
        return this_scope()

    @property
    def priority(self):
        """Its own, or the one that it took from the enclosing scope."""
        return PRIORITIES[self.terms.priority - PRIORITY_LOW]

    @property
    def cancelled(self):
        """Whether it, or a scope round it, was cancelled before it expired."""
        return scope_stop(&self.terms) == SCOPE_CANCELLED

    @property
    def expired(self):
        """Whether its deadline came before any cancelling."""
        return scope_stop(&self.terms) == SCOPE_EXPIRED

    @property
    def remaining(self):
        """The seconds to its deadline, which stop at 0; or None if it has none."""
        return None if self.terms.deadline == FOREVER else <double>max(self.terms.deadline - clock_now(), 0) / SECOND

    def check(self):
        """Raises CancelledError or TimeoutError if it has been cancelled or has expired. For a long Python task."""
        self.require_live()

    def cancel(self):
        """Drops its queued work, stops its runs and wakes its waiters, and those of the scopes within it.

        Any thread may call it, at any time. It does not wait for running tasks.
        """
        cdef list found = [self]
        cdef scope each
        for each in found:  # every flag comes first, so that no callback can hold up the stopping of a run
            with cython.critical_section(each):
                if scope_stop(&each.terms) == SCOPE_GOES_ON:
                    scope_cancel(&each.terms)
                children = each.children
            if children:
                found += [child for reference in children.copy() if (child := reference()) is not None]
        permits_recall_stopped()
        for each in found:
            each.drop_members()

    cdef int nest_in(self, scope parent) except -1:
        self.parent = parent
        self.terms.deadline = min(self.terms.deadline, parent.terms.deadline)
        if not self.has_priority:
            self.terms.priority = parent.terms.priority
        children = set()
        with cython.critical_section(parent):
            if parent.children is None:
                parent.children = children
            children = parent.children
        children.add(weakref.ref(self, children.discard))
        with cython.critical_section(parent):  # so either cancel() finds this child, or this finds the flag
            if scope_stop(&parent.terms) == SCOPE_CANCELLED:
                scope_cancel(&self.terms)
        return 0

    cdef int enrol(self, _Future future) except -1:
        """Makes a new future one of the scope's, until it ends. If the scope has stopped, that is at once."""
        cdef _Ticket ticket = ticket_for(future)
        cdef bint was_timed
        ticket.owner, ticket.priority = self, self.terms.priority
        with cython.critical_section(self):
            self.members[future] = None
            was_timed, self.is_timed = self.is_timed, True
        if scope_stop(&self.terms) != SCOPE_GOES_ON:
            return self.drop(future)
        if self.terms.deadline != FOREVER:
            if not was_timed:
                timer.add(self)
            timer.keep_running()
        return 0

    cdef int dismiss(self, _Future future) except -1:
        with cython.critical_section(self):
            self.members.pop(future, None)
        return 0

    cdef int drop_members(self) except -1:
        with cython.critical_section(self):
            members = self.members.copy()
        for future in members:
            self.drop(future)
        return 0

    cdef int drop(self, _Future future) except -1:
        """For a scope that has stopped. A running task is left to find that out."""
        if future.current_state() >= CANCELLED:
            return self.dismiss(future)  # a fork ends a future without telling its scope
        ticket_for(future).is_stopped = True
        if scope_stop(&self.terms) == SCOPE_CANCELLED:
            future.cancel()
        elif future.current_state() == PENDING:
            future.fail_unstarted(failure(self.error(), False))
        return 0

    cdef bint has_caused(self, outcome) noexcept:
        """Whether an outcome is the error with which this scope stops work. Nobody need read that."""
        if not is_failure(outcome):
            return False
        cdef ScopeStop stop = scope_stop(&self.terms)
        kind = CancelledError if stop == SCOPE_CANCELLED else TimeoutError
        return stop != SCOPE_GOES_ON and isinstance((<_Failure>outcome).error, kind)

    cdef bint holds(self, scope other) noexcept:
        while other is not None and other is not self:
            other = other.parent
        return other is self


cdef inline scope this_scope():
    return <scope>current_scope()


@cython.final
cdef class _InScope:
    """A done callback that runs in the scope that added it, or in none, whoever ends the future. It equals its function."""

    cdef object fn
    cdef scope owner

    def __cinit__(self, fn):
        self.fn, self.owner = fn, this_scope()

    def __eq__(self, other):
        return self.fn == other

    def __call__(self, future):
        token = None if this_scope() is self.owner else set_scope(self.owner)
        try:
            self.fn(future)
        finally:
            if token is not None:
                reset_scope(token)


cdef _Future follow_in_scope(_Future future, scope owner):
    """A future for a waiter to sleep on: it ends with `future`, or when the scope stops. Cancel it afterwards."""
    cdef _Future signal = new_future()
    cdef _Watchers watchers = future.watched()
    cdef bint has_ended
    wake = signal._wake
    signal._depend_on([future], EVERY)
    signal.watchers.callbacks.append(partial_type(_stop_following, future, wake))
    owner.enrol(signal)
    with cython.critical_section(future, signal):
        has_ended = future.state >= CANCELLED
        if not has_ended and signal.state < CANCELLED:
            watchers.callbacks.insert(0, wake)  # no slow callback may come between the future's end and its waiter
    if has_ended:
        wake(future)
    return signal


def _stop_following(_Future future, wake, signal):
    future._remove_done_callback(wake)


def _leave_scopes():
    """For a new thread, which from Python 3.14 may have its starter's context."""
    if this_scope() is not None:
        set_scope(None)


def _free_multiprocessing_child():
    """A process pool forks its workers during one request, and they then serve others. Only such a child runs this hook."""
    if this_scope() is not None and (util := loaded_modules.get("multiprocessing.util")) is not None:
        util.register_after_fork(scope, _start_afresh)


def _start_afresh(_):
    _leave_scopes()
    if thread_priority() != PRIORITY_NORMAL:
        thread_swap_priority(PRIORITY_NORMAL)


os.register_at_fork(after_in_child=_free_multiprocessing_child)
