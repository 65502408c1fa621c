# A call that waits for its turn, the track that it waits in, and a batch of such calls. Part of _line.pyx.

cdef enum Stage:
    OUTSIDE  # it has no place in a track: not yet, no longer, or because it needs none
    WAITING
    PROMISED  # a submitted call that has a turn, and whose task is in the pool's queue
    RUNNING
    JOINED


@cython.final
cdef class Call:
    """Its line's lock guards its place in a track or a batch, and its own critical section the taking of `queued_at`."""

    cdef Line line
    cdef list arrays, buffers
    cdef object control
    cdef ScopeState scope
    cdef Nanos deadline, queued_at  # the last is 0 unless it counts as queued
    cdef int level  # its own priority, under which it is counted
    cdef int rank  # that, or a higher one that it was lent while it waited or was in a batch
    cdef size_t elements
    cdef unsigned forks
    cdef bint is_submitted, is_retry, is_shed
    cdef Stage stage
    cdef Track track
    cdef Batch batch
    cdef object shapes  # equal for the calls that it can join, or None
    # A submitted call's is its task. For another, the result is its outputs from a batch, or None for a turn of its own.
    cdef object future
    cdef object room  # a future that holds a place under the bound
    cdef object alarm  # a future that fails at the call's own timeout

    def __call__(self, future):
        """The callback of a submitted call's future. A run that was cancelled keeps its turn until it has stopped."""
        self.line.leave(self, False)

    def borrow(self, int priority):
        self.line.promote(self, priority - PRIORITY_LOW)

    def time_out(self, alarm):
        if not alarm.cancelled():
            fail_quietly(self.future, TimeoutError("the run has passed its timeout"))

    cdef inline ScopeStop scope_stop(self) noexcept:
        return scope_stop(NULL if self.scope is None else &self.scope.terms)

    cdef inline Nanos time_left(self, Nanos now) noexcept:
        return FOREVER if self.deadline == FOREVER else self.deadline - now

    cdef inline bint has_own_deadline(self) noexcept:
        return self.deadline < (FOREVER if self.scope is None else self.scope.terms.deadline)

    cdef Fate fate_unstarted(self) noexcept:
        if self.is_shed:
            return SHED
        return EXPIRED if self.scope_stop() != SCOPE_CANCELLED and self.time_left(clock_now()) <= 0 else CANCELLED

    cdef object refusal(self):
        """The error of a call that is not started, since it has stopped or is hopeless."""
        if self.scope is not None and (error := self.scope.error()) is not None:
            return error
        if self.is_shed:
            return TimeoutError("the run was not started, since by recent runs it could not end before its timeout")
        return TimeoutError("the run has passed its timeout")

    cdef int drop(self) except -1:
        if self.scope_stop() == SCOPE_CANCELLED and (future := self.future) is not None:
            future.cancel()
            return 0
        return fail_quietly(self.future, self.refusal())

    cdef int set_alarm(self) except -1:
        """A scope's timer ends the futures that are in it. This is for a timeout that comes sooner."""
        if self.has_own_deadline():
            self.alarm = alarm = Context().run(_promise_within, seconds_to(self.deadline))
            alarm._when_done(self.time_out)
        return 0

    cdef int give_up_room(self) except -1:
        if (room := self.room) is not None:
            room.cancel()
        return 0

    cdef int clear_alarm(self) except -1:
        if (alarm := self.alarm) is not None:
            alarm.cancel()
        return 0


@cython.final
cdef class Track:
    """The calls of one priority whose sizes are within a factor of eight. Others share the cores with them in slices."""

    cdef object waiting  # an ordered set
    cdef Py_ssize_t waiting_threads  # those that were not submitted
    cdef set running  # calls and batches
    cdef Py_ssize_t promised

    def __cinit__(self):
        self.waiting, self.running = OrderedDict(), set()

    cdef inline bint has_turn(self, bint is_submitted) noexcept:
        """A thread does not wait for a task that has yet to start: that may be queued behind the thread's own."""
        return len(self.running) + (self.promised if is_submitted else 0) < TURNS


@cython.final
cdef class Batch:
    cdef list members
    cdef Track track
    cdef object control
    cdef object task  # None until the pool has taken it
    cdef Py_ssize_t wanted_by  # the members that have not left

    cdef int rank(self) except -1:
        return max([(<Call>call).rank for call in self.members])


cdef int fail_quietly(future, error) except -1:
    """As with a scope's errors, nobody need read this one."""
    if future is not None and future._finish(None, error):
        future.exception()
    return 0


cdef object seconds_to(Nanos deadline):
    return None if deadline == FOREVER else max(deadline - clock_now(), 0) * 1e-9


def _promise_within(seconds):
    with scope(seconds):
        return _promise()
